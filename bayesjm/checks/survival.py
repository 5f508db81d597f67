"""Statistics of the event times: the Kaplan-Meier curve, and the hazard by a marker's last reading.

A flexible baseline reproduces the whole cohort's curve whatever the association is. Only a comparison between
subjects with high and low readings can show that an association is missing.
"""

from dataclasses import dataclass

import numpy as np

from bayesjm.checks.residuals import even_cut
from bayesjm.checks.timeline import Timeline
from bayesjm.data.cohort import Cohort
from bayesjm.data.kaplan_meier import KaplanMeier, at_risk
from bayesjm.spec.model import Spec

_INTERVALS = 8


def kaplan_meier(cohort: Cohort, cause: int, times: np.ndarray, count: int) -> np.ndarray:
    """(data set, time), with the other causes as censoring."""
    records = zip(*(a.reshape(count, -1) for a in (cohort.stop, cohort.cause == cause, cohort.entry)), strict=True)
    return np.array([KaplanMeier(*record).survival(times) for record in records])


@dataclass(frozen=True)
class Halves:
    """From each visit to the next, a subject is high or low: above or below the median reading at about that time."""

    marker: int
    timeline: Timeline
    cuts: np.ndarray  # for each interval of the timeline

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, marker: int) -> "Halves":
        timeline = Timeline.of(spec, cohort, marker, spec.time, _INTERVALS)
        visit, reading = _readings(cohort, marker)
        interval = timeline.bin(cohort)[visit]
        return cls(marker, timeline, np.array([even_cut(reading[interval == j]) for j in range(len(timeline.centres))]))

    def log_hazard_ratio(self, cohort: Cohort, cause: int, count: int) -> np.ndarray:
        """(data set, 1): of high to low, as log (O₁ / E₁) - log (O₀ / E₀) from the log-rank test's counts."""
        visit, reading = _readings(cohort, self.marker)
        high = reading > self.cuts[self.timeline.bin(cohort)[visit]]
        subject = cohort.subject[visit]
        time = cohort.visits[self.timeline.name].to_numpy()[visit]
        last = np.diff(subject, append=len(cohort)) > 0
        start = np.maximum(time, cohort.entry[subject])
        stop = np.where(last, cohort.stop[subject], np.roll(time, -1))
        # A reading at the time of the event does not count: the event ends the interval before it.
        event = (stop == cohort.stop[subject]) & (cohort.cause[subject] == cause)
        kept = np.flatnonzero(start < stop)
        data_sets = np.split(kept, np.searchsorted(subject[kept], np.arange(1, count) * (len(cohort) // count)))
        return np.array([[_log_ratio(start[own], stop[own], event[own], high[own])] for own in data_sets])


def _readings(cohort: Cohort, marker: int) -> tuple[np.ndarray, np.ndarray]:
    visit = np.flatnonzero(~np.isnan(cohort.y[:, marker]))
    return visit, cohort.y[visit, marker] / cohort.trials[visit, marker].clip(min=1)


def _log_ratio(start: np.ndarray, stop: np.ndarray, event: np.ndarray, high: np.ndarray) -> float:
    """A half is added to each count, so that a group with no events has a finite ratio."""
    times = stop[event]
    expected_high = np.sum(at_risk(times, stop[high], start[high]) / at_risk(times, stop, start))
    observed = np.array([np.sum(event & ~high), np.sum(event & high)])
    expected = np.array([len(times) - expected_high, expected_high])
    low_ratio, high_ratio = (observed + 0.5) / (expected + 0.5)
    return float(np.log(high_ratio / low_ratio))

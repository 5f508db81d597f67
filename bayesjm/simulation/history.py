"""What is known of a subject when a window opens, as the terms of a regression for attendance or censoring."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesjm.data.cohort import Cohort
from bayesjm.simulation.schedule import Schedule

TESTED = 5  # of each marker's terms in `History.of_readings`, the first so many are tested for dependence
_LATENESS_KNOTS = np.array([-2, -1, -0.5, 0, 0.5, 1, 2, 3])  # log₂ of the wait over the usual gap
_COVARIATES = 8  # principal components
_MOST_LEVELS = 20  # of a categorical covariate among them
_QUANTILES = (np.arange(40) + 0.5) / 40


@dataclass(frozen=True)
class Scales:
    """What is learned from the observed data, and serves every replicate alike."""

    schedule: Schedule
    covariates: np.ndarray  # (component, subject)
    normal_scores: list[tuple[np.ndarray, np.ndarray]]  # for each marker: values, and their scores

    @classmethod
    def of(cls, cohort: Cohort, schedule: Schedule) -> "Scales":
        normal_scores = []
        for own in cohort.measurements:
            values = np.sort(own.values)
            knots = np.unique(np.quantile(values, np.r_[0, _QUANTILES, 1], method="nearest"))
            mid_rank = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / 2
            normal_scores.append((knots, special.ndtri(mid_rank / len(values))))
        return cls(schedule, _components(cohort, schedule), normal_scores)

    def readings(self, cohort: Cohort, marker: int) -> np.ndarray:
        """(visit,): a marker's normal scores, so that no extreme count or unit of measurement rules a regression.

        Readings that are repeated at one time have no order, so each stands for their mean.
        """
        own = cohort.measurements[marker]
        scores = np.full(len(cohort.subject), np.nan)
        scores[own.visit] = np.interp(own.values, *self.normal_scores[marker])
        if not self.schedule.has_repeats:
            return scores
        occasion = [cohort.subject, cohort.visits[self.schedule.column].to_numpy()]
        return pd.Series(scores).groupby(occasion).transform("mean").to_numpy()


def _components(cohort: Cohort, schedule: Schedule) -> np.ndarray:
    """The leading principal components of the subjects' fixed covariates and times of starting."""
    parts = [schedule.clock_start]
    for _, values in cohort.subjects.items():
        if values.dtype != "category":
            parts.append(values.to_numpy())
        elif values.nunique() <= _MOST_LEVELS:
            parts.append(pd.get_dummies(values, dtype=float).to_numpy())
    columns = np.column_stack(parts)
    columns = np.nan_to_num(columns - np.nanmean(columns, axis=0))
    sd = columns.std(axis=0)
    vectors, sizes, _ = np.linalg.svd(columns / np.where(sd > 0, sd, 1), full_matrices=False)
    return vectors.T[sizes > 1e-6 * np.sqrt(len(cohort))][:_COVARIATES] * np.sqrt(len(cohort))


class History:
    """Of the cohort so many times over, as the windows go by. Arrays are (marker, subject)."""

    def __init__(self, scales: Scales, copies: int) -> None:
        self.schedule = schedule = scales.schedule
        self.covariates = np.tile(scales.covariates, copies)
        first_window = np.tile(np.minimum(schedule.first_window, schedule.windows - 1), copies)
        shape = len(scales.normal_scores), len(first_window)
        self.first_window = first_window
        self.last_window = np.full(shape, -2)
        self.last_clock = np.broadcast_to(schedule.centres[first_window], shape).copy()
        self.count = np.zeros(shape)
        self.first = np.zeros(shape)
        self.last = np.zeros(shape)
        self.change = np.zeros(shape)
        self.mean = np.zeros(shape)

    def record(self, marker: int, window: int, who: np.ndarray, clock: np.ndarray, reading: np.ndarray) -> None:
        """The subjects `who` had the marker measured in this window."""
        at = marker, who
        new = self.count[at] == 0
        self.count[at] += 1
        self.first[marker, who[new]] = reading[new]
        self.change[at] = np.where(new, 0, reading - self.last[at])
        self.last[at] = reading
        self.mean[at] += (reading - self.mean[at]) / self.count[at]
        self.last_window[at] = window
        self.last_clock[at] = clock

    def terms(self, marker: int, window: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For a decision about this marker: the terms that hold no reading, and then those that do."""
        wait = self.schedule.centres[window] - self.last_clock[marker]
        lateness = np.log2(np.maximum(wait / self.schedule.usual_gaps[window], 1e-3))
        return self.of_visits(marker, window, lateness), self.of_readings(window, lateness)

    def of_visits(self, marker: int, window: int, lateness: np.ndarray) -> list[np.ndarray]:
        """How long ago and how often the subject was seen, and who the subject is."""
        knots = _LATENESS_KNOTS[:, None]
        ramps = np.clip((lateness - knots[:-1]) / np.diff(knots, axis=0), 0, 1) - (knots[:-1] < 0)
        windows_spanned = np.maximum(self.last_window[marker] - self.first_window, 0) + 1
        regularity = np.log((self.count[marker] + 1) / (windows_spanned + 1))
        return [
            np.ones(len(lateness)),
            *ramps,
            regularity,
            *(self.last_window == window),
            *(self.last_window == window - 1),
            *(self.count == 0),
            *self.covariates,
        ]

    def of_readings(self, window: int, lateness: np.ndarray) -> list[np.ndarray]:
        """Each term is there for every marker. The last reading enters as a broken line, and may fade with time."""
        early = np.clip(lateness, -2, 0)
        late = np.clip(lateness, 0, 2)
        progress = window / self.schedule.windows - 0.5
        last = self.last
        tested = [last, np.abs(last), self.change, self.first, self.mean]
        bends = [np.maximum(last - 1, 0), np.minimum(last + 1, 0)]
        interactions = [last * early, last * late, self.mean * late, last * progress]
        return [row for term in (*tested, *bends, *interactions) for row in term]

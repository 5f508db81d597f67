"""How long a replicated subject is followed, and when it is seen.

A replicate must carry as much information as the real record would have, had the subject lived that long. One that
kept only the observed visits would carry less, and a check against it would raise false alarms.
"""

from dataclasses import replace

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.inference.kaplan_meier import KaplanMeier


class FollowUp:
    def __init__(self, cohort: Cohort, time_column: str) -> None:
        self.time_column, self.end = time_column, cohort.stop.max()
        self.censoring = KaplanMeier(cohort.stop, cohort.cause == 0, cohort.entry)

        # The wait after a subject's last visit is a censored gap. Leaving it out would favour short gaps, and
        # would miss the subjects who stop coming.
        time = cohort.visits[time_column].to_numpy()
        self.last_time = time.max()
        last = np.diff(cohort.subject, append=len(cohort)) > 0
        gap = np.where(last, np.minimum(cohort.stop, self.last_time)[cohort.subject], np.roll(time, -1)) - time
        self.gaps = KaplanMeier(gap[gap > 0], ~last[gap > 0])

    def censoring_times(self, observed: Cohort, rng: np.random.Generator) -> np.ndarray:
        """A censored subject keeps its time. One whose event hid it draws it, given that it is the later."""
        hidden = np.minimum(self.censoring.draw(rng, observed.stop), self.end)
        return np.where(observed.cause == 0, observed.stop, hidden)

    def visits(self, observed: Cohort, stop: np.ndarray, cause: np.ndarray, rng: np.random.Generator) -> Cohort:
        """The observed visits up to `stop`, and new ones for the subjects who outlive their observed records."""
        time = observed.visits[self.time_column].to_numpy()
        missed = time > stop[observed.subject]
        # One who fails before any visit still needs values for the covariates that change: the first visit's.
        needed = (np.diff(observed.subject, prepend=-1) > 0) & (len(observed.visits.columns) > 1)
        kept, kept_time = np.flatnonzero(~missed | needed), np.minimum(time, stop[observed.subject])
        subject, new_time = self._further_visits(observed, time, stop, rng)

        # A new visit holds the last one's covariates. It measures the markers that a random follow-up visit did.
        first, last = observed.start[subject], observed.start[subject + 1] - 1
        pattern = np.append(kept, rng.integers(np.minimum(first + 1, last), last + 1))
        visit = np.append(kept, last)
        order = np.argsort(visit, kind="stable")
        result = observed.keep_visits(visit[order])
        visits = result.visits.assign(**{self.time_column: np.append(kept_time[kept], new_time)[order]})
        y, trials = observed.y[pattern[order]], observed.trials[pattern[order]]
        y[missed[pattern[order]]] = np.nan
        return replace(result, visits=visits, y=y, trials=trials, stop=stop, cause=cause)

    def _further_visits(
        self, observed: Cohort, time: np.ndarray, stop: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        subject = np.flatnonzero((stop > observed.stop) & (np.diff(observed.start) > 0))
        now = time[observed.start[subject + 1] - 1]
        waited = observed.stop[subject] - now  # no visit fell in this time
        subjects, times = [subject[:0]], [now[:0]]
        while len(subject):
            now = now + self.gaps.draw(rng, waited)
            seen = now <= np.minimum(stop[subject], self.last_time * (1 + 1e-9))
            subject, now, waited = subject[seen], now[seen], np.zeros(seen.sum())
            subjects.append(subject)
            times.append(now)
        return np.concatenate(subjects), np.concatenate(times)

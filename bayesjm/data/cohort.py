"""Validated records of a set of subjects, as arrays in one canonical order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd


def expand(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the ranges ``first[i] : first[i] + count[i]``. Returns the owner i of each element, and its value."""
    owner = np.repeat(np.arange(len(count)), count)
    return owner, np.arange(len(owner)) + (first - np.cumsum(count) + count)[owner]


@dataclass(frozen=True)
class Cohort:
    """Subjects sorted by id, and their visits sorted by subject and time.

    Covariates are float64 or categorical. A subject may have no visits, and a visit may have no response.
    """

    ids: pd.Index
    subjects: pd.DataFrame  # (subject, column): the covariates that never change within a subject
    visits: pd.DataFrame  # (visit, column): time, and the covariates that do change
    subject: np.ndarray  # (visit,): position in ids
    y: np.ndarray  # (visit, marker): NaN where missing
    trials: np.ndarray  # (visit, marker): 1 but for a binomial marker
    source: np.ndarray  # (visit,): position in the user's table; -1 for a row made from event_data
    entry: np.ndarray  # (subject,): 0 without delayed entry
    stop: np.ndarray  # (subject,): the time of the event or censoring; 0 without an event model
    cause: np.ndarray  # (subject,): 0 if censored, else 1 + position in Event.causes

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def start(self) -> np.ndarray:
        """Subject i's visits are ``start[i] : start[i + 1]``."""
        return np.searchsorted(self.subject, np.arange(len(self) + 1))

    def at_risk(self, time: np.ndarray) -> np.ndarray:
        """The number who entered before each time and were still followed at it."""
        return np.searchsorted(np.sort(self.entry), time) - np.searchsorted(np.sort(self.stop), time)

    def frame(self, visit: np.ndarray | None = None) -> pd.DataFrame:
        """Every covariate at the given visits, or at all of them."""
        visit = np.arange(len(self.subject)) if visit is None else visit
        return self._join(self.subject[visit], visit, list(self.visits))

    def just_before(self, subject: np.ndarray, time_column: str, time: np.ndarray) -> pd.DataFrame:
        """The covariates that the hazard reads. A value holds from just after its visit, as in counting processes."""
        frame = self.at(subject, time_column, np.nextafter(time, -np.inf))
        frame[time_column] = time
        return frame

    def at(self, subject: np.ndarray, time_column: str, time: np.ndarray) -> pd.DataFrame:
        """Every covariate at any times. One that changes holds its last value, and its first before that."""
        varying = [column for column in self.visits if column != time_column]
        visit = self.last_visit(subject, time_column, time) if varying else subject[:0]
        if varying:  # a subject with no visits has missing values, not those of its neighbour
            visit = np.where(self.start[subject] < self.start[subject + 1], visit, -1)
        frame = self._join(subject, visit, varying)
        frame[time_column] = time
        return frame

    def last_visit(self, subject: np.ndarray, time_column: str, time: np.ndarray) -> np.ndarray:
        """Each subject's last visit at or before the time, or else the first."""
        # Complex numbers sort by their real part and then the imaginary one, with no rounding of either.
        keys = self.subject + 1j * self.visits[time_column].to_numpy()
        return np.maximum(np.searchsorted(keys, subject + 1j * time, side="right") - 1, self.start[subject])

    def take(self, subject: np.ndarray) -> "Cohort":
        """The cohort of the given subjects, in the given order. They may repeat."""
        owner, visit = expand(self.start[subject], np.diff(self.start)[subject])
        return replace(
            self.keep_visits(visit),
            ids=self.ids[subject],
            subjects=self.subjects.take(subject).reset_index(drop=True),
            subject=owner,
            entry=self.entry[subject],
            stop=self.stop[subject],
            cause=self.cause[subject],
        )

    def repeat(self, count: int) -> "Cohort":
        """The whole cohort so many times over."""
        return self.take(np.tile(np.arange(len(self)), count))

    def keep_visits(self, visit: np.ndarray) -> "Cohort":
        """The same subjects with the visits at these positions, which must not decrease."""
        return replace(
            self,
            visits=self.visits.take(visit).reset_index(drop=True),
            subject=self.subject[visit],
            y=self.y[visit],
            trials=self.trials[visit],
            source=self.source[visit],
        )

    def _join(self, subject: np.ndarray, visit: np.ndarray, varying: list[str]) -> pd.DataFrame:
        columns = {name: values.array.take(subject) for name, values in self.subjects.items()}
        columns |= {name: self.visits[name].array.take(visit, allow_fill=True) for name in varying}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(subject)), copy=False)

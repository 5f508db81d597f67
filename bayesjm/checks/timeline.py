"""Intervals of time, or of what stands in for it, in which a marker's visits are summarised."""

from dataclasses import dataclass

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.labels import few
from bayesjm.simulation.schedule import time_column
from bayesjm.spec.model import Spec

_FEWEST_VISITS = 10  # in an interval, on average


@dataclass(frozen=True)
class Timeline:
    column: str | None  # None if nothing says when a visit was: the order of the rows must not matter
    edges: np.ndarray  # between the intervals
    centres: np.ndarray

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, marker: int, column: str | None, bins: int) -> "Timeline":
        column = _choose(spec, cohort, column)
        return cls(column, *intervals(_times(cohort, column)[~np.isnan(cohort.y[:, marker])], bins))

    @property
    def name(self) -> str:
        return self.column or "all visits"

    def bin(self, cohort: Cohort) -> np.ndarray:
        """Each visit's interval."""
        return np.searchsorted(self.edges, _times(cohort, self.column))


def intervals(time: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges between at most `bins` intervals that hold about equally many of the times, and the mean in each."""
    time = np.sort(time)
    values = np.unique(time)
    bins = min(bins, max(len(time) // _FEWEST_VISITS, 2))
    # Cut halfway between observed values, so that the visits of one scheduled time stay together.
    edges = (values[1:] + values[:-1]) / 2
    if len(values) > bins:
        below = np.searchsorted(time, edges)
        wanted = np.arange(1, bins) * len(time) / bins
        edges = edges[np.unique([np.argmin(np.abs(below - each)) for each in wanted])]
    where = np.searchsorted(edges, time)
    return edges, np.bincount(where, time) / np.bincount(where)


def _choose(spec: Spec, cohort: Cohort, column: str | None) -> str | None:
    changing = list(cohort.visits.select_dtypes("number"))
    numeric = changing + list(cohort.subjects.select_dtypes("number"))
    if column is not None and column not in numeric:
        raise ValueError(f"time must be a numeric covariate of the model ({few(numeric, 20)}), not {column!r}.")
    return column or time_column(spec, cohort)


def _times(cohort: Cohort, column: str | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(cohort.subject))
    return cohort.visits[column].to_numpy() if column in cohort.visits else cohort.frame()[column].to_numpy()

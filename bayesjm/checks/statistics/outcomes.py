"""What the statistics of the markers and of the events share. Their intervals come from the observed data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesjm.checks.statistics.base import Comparison, Statistic
from bayesjm.data.cohort import Cohort
from bayesjm.plots import checks as plots
from bayesjm.spec.model import Spec

_FEWEST_VISITS = 10  # in an interval, on average


@dataclass(frozen=True)
class Study:
    """The model and the observed data, and how the markers are to be followed."""

    spec: Spec
    cohort: Cohort
    time: str | None  # None if nothing says when a visit was: the order of the rows must not matter
    bins: int

    def visits(self, marker: int) -> np.ndarray:
        return self.cohort.measurements[marker].visit


class OfOutcome(Statistic):
    """A statistic of the check of the observations."""

    section: int  # of the table and the plot: the marker's index, or the number of markers for the events
    applies = True  # whether this model and these data have it
    axis: str | None = None  # of a curve over time: what its `times` are
    times: np.ndarray

    @classmethod
    def each(cls, study: Study) -> list[Self]:
        """One for each marker or cause, whether it applies or not."""
        raise NotImplementedError

    def usable(self, values: np.ndarray) -> np.ndarray:
        """A replicate with no visit in an interval gets the others' mean there."""
        return np.where(np.isnan(values), np.nanmean(values, axis=0), values)

    def table(self, test: Comparison) -> pd.DataFrame:
        return test.band().set_index(pd.Index(self.times, name="time"))

    def draw(self, test: Comparison, ax: Axes) -> None:
        if self.axis and len(self.times) > 1:
            plots.curve(ax, self.table(test), self.axis, self.quantity)
        else:
            test.histogram(ax)


def visit_times(cohort: Cohort, column: str | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(cohort.subject))
    return cohort.visits[column].to_numpy() if column in cohort.visits else cohort.frame()[column].to_numpy()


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


def even_cut(values: np.ndarray) -> float:
    """The value for which "at most" and "above" are nearest to equally common. Without ties it is the median."""
    levels, sizes = np.unique(values, return_counts=True)
    return float(levels[np.argmin(np.abs(np.cumsum(sizes) - len(values) / 2))])

"""Statistics of the residuals' joint behaviour: serial correlation, and variance that differs between people."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesjm.checks.timeline import intervals
from bayesjm.data.cohort import Cohort
from bayesjm.simulation.schedule import time_column
from bayesjm.spec.model import Spec

_FURTHEST = 6  # the variogram pairs visits up to so many apart
_LAGS = 6
_FEWEST_PAIRS = 20
_MOST_LEVELS = 8  # of a covariate whose groups are compared
_FEWEST_VISITS = 10  # in a group


def means(values: np.ndarray, cell: np.ndarray, count: int, width: int = 1) -> np.ndarray:
    """(data set, point) means, where `cell` is data set × width + point. NaN where a replicate has no value."""
    sums = np.bincount(cell, values, count * width)
    sizes = np.bincount(cell, minlength=count * width)
    return np.divide(sums, sizes, out=np.full(len(sums), np.nan), where=sizes > 0).reshape(count, width)


@dataclass(frozen=True)
class Variogram:
    """The mean squared difference of two residuals of one subject, by the time between them."""

    column: str
    edges: np.ndarray  # between the intervals of lag
    centres: np.ndarray

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, marker: int) -> "Variogram | None":
        """None if the visits have no order, or too few lags to compare."""
        column = time_column(spec, cohort)
        if column is None:
            return None
        lag = _pairs(cohort, column, marker)[2]
        if len(lag) < _FEWEST_PAIRS:
            return None
        # Lags that differ only by rounding must stay together.
        lag = lag.round(6 - int(np.log10(lag.max() or 1)))
        edges, centres = intervals(lag, _LAGS)
        return cls(column, edges, centres) if len(edges) else None

    def measure(self, cohort: Cohort, marker: int, residual: np.ndarray, count: int) -> np.ndarray:
        """(data set, lag), relative to the mean over all pairs, so that a wrong variance alone does not show here."""
        earlier, later, lag = _pairs(cohort, self.column, marker)
        data_set = cohort.subject[later] // (len(cohort) // count)
        cell = data_set * len(self.centres) + np.searchsorted(self.edges, lag)
        square = (residual[later] - residual[earlier]) ** 2
        return means(square, cell, count, len(self.centres)) / np.maximum(means(square, data_set, count), 1e-300)


def _pairs(cohort: Cohort, column: str, marker: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The earlier and the later visit of each pair, and the time between them."""
    time = cohort.visits[column].to_numpy()
    visit = np.flatnonzero(~np.isnan(cohort.y[:, marker]))
    subject = cohort.subject[visit]
    if np.any((np.diff(time[visit]) <= 0) & (np.diff(subject) == 0)):
        # The data's rows at one time are in order of their values, and a replicate's are not. So shuffle such rows.
        shuffle = np.random.default_rng(0).random(len(visit))
        visit = visit[np.lexsort([shuffle, time[visit], subject])]
    firsts = {apart: np.flatnonzero(subject[apart:] == subject[:-apart]) for apart in range(1, _FURTHEST + 1)}
    earlier = visit[np.concatenate(list(firsts.values()))]
    later = visit[np.concatenate([first + apart for apart, first in firsts.items()])]
    return earlier, later, time[later] - time[earlier]


@dataclass(frozen=True)
class Groups:
    """The visits by each covariate of a marker in turn: by its levels, or on either side of its median."""

    rules: tuple[tuple[str, str, object], ...]  # for each group: a column, and "=", "≤" or ">", and a value

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, marker: int) -> "Groups | None":
        frame = cohort.frame(np.flatnonzero(~np.isnan(cohort.y[:, marker])))
        names = dict.fromkeys(name for design in spec.markers[marker].designs for name in design.variables)
        names.pop(time_column(spec, cohort) or "", None)  # the variance over time has its own statistic
        rules: list[tuple[str, str, object]] = []
        for name in names:
            values = frame[name]
            if values.dtype == "category" or values.nunique() == 2:
                sizes = values.value_counts().nlargest(_MOST_LEVELS).sort_index()
                own = [(name, "=", level) for level in sizes.index]
            else:
                cut = even_cut(values.to_numpy())
                own = [(name, "≤", cut), (name, ">", cut)]
            own = [rule for rule in own if _members(frame, *rule).sum() >= _FEWEST_VISITS]
            rules += own if len(own) > 1 else []
        return cls(tuple(rules)) if rules else None

    @property
    def labels(self) -> list[str]:
        return [
            f"{name} {sign} {f'{value:.4g}' if isinstance(value, float) else value}" for name, sign, value in self.rules
        ]

    def measure(self, cohort: Cohort, marker: int, residual: np.ndarray, count: int) -> np.ndarray:
        """(data set, group): the mean squared residual, relative to that of all visits."""
        visit = np.flatnonzero(~np.isnan(cohort.y[:, marker]))
        frame = cohort.frame(visit)
        data_set = cohort.subject[visit] // (len(cohort) // count)
        square = residual[visit] ** 2
        members = [_members(frame, *rule) for rule in self.rules]
        return np.hstack([means(square[m], data_set[m], count) for m in members]) / means(square, data_set, count)


def _members(frame: pd.DataFrame, name: str, sign: str, value: object) -> np.ndarray:
    return {"=": frame[name].eq, "≤": frame[name].le, ">": frame[name].gt}[sign](value).to_numpy()


def even_cut(values: np.ndarray) -> float:
    """The value for which "at most" and "above" are nearest to equally common. Without ties it is the median."""
    levels, sizes = np.unique(values, return_counts=True)
    return float(levels[np.argmin(np.abs(np.cumsum(sizes) - len(values) / 2))])


def variance_between_subjects(cohort: Cohort, marker: int, residual: np.ndarray, count: int) -> np.ndarray:
    """(data set, 1): the correlation between the sizes of two residuals of one subject."""
    visit = np.flatnonzero(~np.isnan(cohort.y[:, marker]))
    subject = cohort.subject[visit]
    data_set = subject // (len(cohort) // count)
    size = np.abs(residual[visit])
    size -= means(size, data_set, count)[data_set, 0]
    visits, total, squares = (np.bincount(subject, w, len(cohort)).reshape(count, -1) for w in (None, size, size**2))
    # Over a subject's pairs, Σ a_j a_k = (Σ a)² - Σ a². Each subject counts as its visits, and not as its pairs.
    products = np.sum((total**2 - squares) / np.maximum(visits - 1, 1), axis=1)
    return (products / np.maximum(np.sum(squares * (visits > 1), axis=1), 1e-300))[:, None]

"""The statistics of the empirical Bayes estimates, and each subject's part in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special, stats

from bayesjm.checks.interface import GRID, EmpiricalBayes
from bayesjm.checks.statistics.base import Comparison, Statistic
from bayesjm.plots import checks as plots

type Function = Callable[[np.ndarray], Any]

_LEAST_DENSITY = 0.004  # in population SDs. A normal's is 0.018 at the ends of the grid
_QUANTILE_POINTS = 80
_CANDIDATES = 100  # subjects who are left out in turn from a user's statistic


@dataclass(frozen=True)
class EffectOptions:
    """What the statistics of one check share."""

    labels: tuple[str, ...]
    sd: np.ndarray  # of each effect in the population
    subjects: int
    normal: bool
    tail_multiple: float
    groups: int


class OfEffect(Statistic):
    """A statistic of one examined effect, or of several."""

    default = False  # whether it is used unless others are asked for
    arity = 1  # the number of effects that it is of
    departures: tuple[str, str]  # the words for a low value and for a high one

    def __init__(self, options: EffectOptions, *effects: int) -> None:
        self.options = options
        self.effects = effects
        self.effect = effects[0]
        self.sd = options.sd[self.effect]
        self.label = ", ".join(options.labels[each] for each in effects)

    def estimates(self, found: EmpiricalBayes) -> np.ndarray:
        """(data set, subject)."""
        return np.ascontiguousarray(found.mean[..., self.effect])

    def directions(self, found: EmpiricalBayes) -> np.ndarray:
        return found.directions(self.effect)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        """(data set, subject): how much each subject raises the statistic. By default no few subjects move it."""
        return 0 * self.estimates(found)

    def contributions(self, observed: EmpiricalBayes, test: Comparison) -> np.ndarray:
        """(subject,): how far each pushes the statistic in the direction that it departs."""
        return (1 if test.high else -1) * self.parts(observed)[0]

    def finding(self, test: Comparison) -> str:
        figures = f"{test.observed[0]:.2g} against about {test.expected[0]:.2g}"
        return f"For {self.label}, {self.departures[test.high]} than expected: {figures}"

    def remedy(self, test: Comparison) -> str | None:
        """The distribution to try first if this statistic is flagged."""
        return None


class TailCount(OfEffect):
    """The count beyond a line, plus a fraction that breaks ties by how near the next subject comes to the line."""

    name = "tail_count"
    default = True
    scale = "ranks"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        size = self._size(found)
        return np.sum(size > 1, axis=1) + 0.999 * np.max(size * (size <= 1), axis=1)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        size = self._size(found)
        return size * (size > 1)

    def shown(self, test: Comparison) -> np.ndarray:
        return np.floor(test.values[:, 0])

    def finding(self, test: Comparison) -> str:
        row = test.summary()
        beyond = f"beyond {self.options.tail_multiple:g} SD"
        if abs(row["observed"] - row["expected"]) < 0.5:  # the tie-break decided it
            side = "further out" if test.high else "further in"
            text = f"{beyond} is as expected, but the next estimate lies {side} than is usual"
        else:
            text = f"of estimates {beyond} is {row['observed']:.0f}, where about {row['expected']:.1f} is expected"
        return f"For {self.label}, the count {text}"

    def _size(self, found: EmpiricalBayes) -> np.ndarray:
        return np.abs(self.estimates(found)) / (self.options.tail_multiple * found.sd[self.effect])


class Skewness(OfEffect):
    name = "skewness"
    default = True
    departures = "the estimates lean more to the left", "the estimates lean more to the right"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        z = _standardise(self.estimates(found))
        return np.mean(z**2 * z, axis=1)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        return _standardise(self.estimates(found)) ** 3 / self.options.subjects

    def remedy(self, test: Comparison) -> str:
        return "skewnormal"


class Kurtosis(OfEffect):
    name = "kurtosis"
    departures = "the estimates have lighter tails", "the estimates have heavier tails"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return np.mean((_standardise(self.estimates(found)) ** 2) ** 2, axis=1) - 3

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        return _standardise(self.estimates(found)) ** 4 / self.options.subjects

    def remedy(self, test: Comparison) -> str | None:
        return "t" if test.high else None


class Spread(OfEffect):
    """The interquartile range, scaled to equal a normal's SD. The SD itself is a thing that every fit matches."""

    name = "spread"
    departures = "the middle half of the estimates is narrower", "the middle half of the estimates is wider"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return stats.iqr(self.estimates(found), axis=1, scale="normal")


class Correlation(OfEffect):
    """Spearman's. Pearson's is matched by any fit that has a correlation."""

    name = "correlation"
    arity = 2
    departures = "the estimates' rank correlation is lower", "the estimates' rank correlation is higher"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return self.parts(found).sum(axis=1)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        u, v = (_standardise(stats.rankdata(found.mean[..., each], axis=1)) for each in self.effects)
        return u * v / u.shape[1]

    def directions(self, found: EmpiricalBayes) -> np.ndarray:
        u, v = (found.mean[..., each] for each in self.effects)
        return np.mean([u * v, u * u, v * v], axis=2).T


class ByGroup(OfEffect):
    """Subjects fall into groups by their estimates. One who was never measured is in no group."""

    power = 1  # of the residuals

    def means(self, found: EmpiricalBayes) -> np.ndarray:
        """(group, data set)."""
        weights, residuals = self._weighted(found)
        return np.sum(weights * residuals, axis=2)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        weights, residuals = self._weighted(found)
        return (weights[-1] - weights[0]) * (residuals - self.means(found).mean(axis=0)[:, None])

    def _weighted(self, found: EmpiricalBayes) -> tuple[np.ndarray, np.ndarray]:
        """(group, data set, subject) weights, which sum to 1 over subjects, and each subject's mean residual."""
        groups = self.options.groups
        residuals = found.subject_residuals[self.power - 1, found.marker[self.effect]]
        seen = ~np.isnan(residuals)
        rank = np.argsort(np.argsort(np.where(seen, self.estimates(found), np.inf), axis=1), axis=1)
        group = (2 * rank + 1) * groups // np.maximum(2 * seen.sum(axis=1, keepdims=True), 1)
        member = seen & (group == np.arange(groups)[:, None, None])
        return member / np.maximum(member.sum(axis=2, keepdims=True), 1), np.nan_to_num(residuals)


class ResidualByGroup(ByGroup):
    name = "residual_by_group"
    default = True
    departures = "residuals rise less with the estimate", "residuals rise more with the estimate"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        means = self.means(found)
        return means[-1] - means[0]


class ResidualSpreadByGroup(ByGroup):
    name = "residual_spread_by_group"
    power = 2
    departures = "residuals spread more among the low estimates", "residuals spread more among the high estimates"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        spreads = np.sqrt(self.means(found))
        return spreads[-1] - spreads[0]


class Gradient(OfEffect):
    """The subjects' mean conditional density, which is the gradient function times the population's density."""

    name = "gradient"
    default = True
    weight = 3  # it answers to any departure, so it counts as much as the three classical statistics together
    alternative = "greater"
    scale = "root"
    curve = True
    density = True
    points = np.full(len(GRID), True)  # those that are compared

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return found.density[:, :, self.effect].mean(axis=1)

    def usable(self, values: np.ndarray) -> np.ndarray:
        """A skewed distribution may have next to no mass at one end of the grid, and nothing can be judged there."""
        self.points = values.mean(axis=0) > _LEAST_DENSITY
        return values[:, self.points]

    def contributions(self, observed: EmpiricalBayes, test: Comparison) -> np.ndarray:
        """Each point at which mass is missing shares its part of the statistic among the subjects who may lie there."""
        density = observed.density[0, :, self.effect][:, self.points]
        weight = test.values.mean(axis=0)
        missing = np.maximum(test.z[0], 0) ** 2 * weight / weight.sum()
        return density @ (missing / np.maximum(density.sum(axis=0), 1e-300))

    def finding(self, test: Comparison) -> str:
        z = test.z[0]
        ratio = test.observed / test.expected
        said = [
            f"{amount} mass near {GRID[self.points][at]:+g} SD, where the gradient function is {ratio[at]:.2f}"
            for amount, at, size in [("too little", np.argmax(z), z.max()), ("too much", np.argmin(z), -z.min())]
            if size > min(2, np.abs(z).max() / 2)
        ]
        return f"For {self.label}, the fitted distribution has " + ", and ".join(said)

    def table(self, test: Comparison) -> pd.DataFrame:
        grid = GRID[self.points]
        population = stats.norm.pdf(grid) if self.options.normal else test.expected
        return test.band().div(population, axis=0).set_index(pd.Index(self.sd * grid, name="b"))

    def draw(self, test: Comparison, ax: Axes) -> None:
        plots.curve(ax, self.table(test), "value of the effect", "above 1: mass is missing", reference=1)


class Custom(OfEffect):
    """A user's function of one effect's estimates."""

    floor = 0.02  # a user may ask for the SD, which the fit determines but a quadratic follows only this closely

    def __init__(self, name: str, function: Function, options: EffectOptions, effect: int) -> None:
        super().__init__(options, effect)
        self.name = name
        self.function = function
        self.departures = f"{name} is lower", f"{name} is higher"

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        results = [np.asarray(self.function(b.copy())) for b in self.estimates(found)]
        if not all(value.shape == () and value.dtype.kind in "biuf" and np.isfinite(value) for value in results):
            raise ValueError(f"The statistic {self.name!r} must return one finite number for an array of estimates.")
        return np.array(results, float)

    def parts(self, found: EmpiricalBayes) -> np.ndarray:
        """For the first data set: leave out, in turn, the subjects furthest from the centre."""
        b = self.estimates(found)[0]
        parts = np.zeros((1, len(b)))
        whole = float(self.function(b.copy()))
        for i in np.argsort(-np.abs(b - b.mean()))[:_CANDIDATES]:
            parts[0, i] = whole - float(self.function(np.delete(b, i)))
        return parts


class Quantiles(OfEffect):
    """The order statistics of a Q-Q plot: all of them, or some that are evenly spaced on the normal scale."""

    name = "_quantiles"
    weight = 0

    @property
    def ranks(self) -> np.ndarray:
        subjects = self.options.subjects
        levels = special.ndtr(np.linspace(1, -1, _QUANTILE_POINTS) * special.ndtri(0.5 / subjects))
        return np.arange(subjects) if subjects <= _QUANTILE_POINTS else np.unique((levels * subjects).astype(int))

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return np.sort(self.estimates(found), axis=1)[:, self.ranks]

    def table(self, test: Comparison) -> pd.DataFrame:
        normal = special.ndtri((self.ranks + 0.5) / self.options.subjects)
        return test.band().set_index(pd.Index(normal, name="normal_quantile"))

    def draw(self, test: Comparison, ax: Axes) -> None:
        plots.curve(ax, self.table(test), "normal quantile", "empirical Bayes estimate", style="o")


class GroupMeans(ByGroup):
    """Every group's mean residual, of which `ResidualByGroup` tests the first and the last."""

    name = "_group_means"
    weight = 0

    def measure(self, found: EmpiricalBayes) -> np.ndarray:
        return self.means(found).T

    def table(self, test: Comparison) -> pd.DataFrame:
        return test.band(simultaneous=False).set_index(pd.RangeIndex(1, self.options.groups + 1, name="group"))

    def draw(self, test: Comparison, ax: Axes) -> None:
        plots.group_means(ax, self.table(test))


def _standardise(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300)

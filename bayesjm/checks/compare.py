"""The observed value of each statistic among its replicates, and what all checks report of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special, stats

from bayesjm import html
from bayesjm.checks import ranks
from bayesjm.checks.adjust import FLOOR, Adjustment
from bayesjm.checks.replicates import Key, Measured

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESAMPLES = 24


@dataclass(frozen=True)
class Rule:
    """How a statistic is compared."""

    alternative: str = "two-sided"
    scale: str = "own"  # on which it is regressed: its own, its square "root", or the normal scores of its "ranks"
    curve: bool = False  # it has several points, and its statistic is their mean squared standardised departure
    density: bool = False  # the curve is one, and weights its own points
    share: float = 1.0  # of the overall test. With none, it is only drawn
    floor: float = FLOOR
    tolerance: float = 0.0  # of a curve: the data's gaps up to this, or a tenth of the curve's range if less, pass

    @property
    def tested(self) -> bool:
        return self.share > 0


CURVE = Rule("greater", curve=True)


@dataclass(frozen=True)
class Comparison:
    """(data set, point) arrays: the observed data, and then the replicates, moved to the observed score."""

    rule: Rule
    values: np.ndarray
    working: np.ndarray  # the same on the scale of the regression

    @cached_property
    def z(self) -> np.ndarray:
        """0 at a point that does not vary."""
        varies = np.ptp(self.working, axis=0) > 0
        return varies * (self.working - self.working.mean(axis=0)) / np.where(varies, self.working.std(axis=0), 1)

    @cached_property
    def statistic(self) -> np.ndarray:
        """(data set,): what is ranked."""
        weights = self.values.mean(axis=0) if self.rule.density else None
        if not self.rule.curve:
            return self.working[:, 0]
        squares = self.z**2
        squares[0, np.abs(self.values[0] - self.values[1:].mean(axis=0)) < self.tolerance] = 0
        return np.average(squares, axis=1, weights=weights)

    @property
    def tolerance(self) -> float:
        return min(self.rule.tolerance, float(np.ptp(self.values[0])) / 10)

    @cached_property
    def p_value(self) -> float:
        return float(ranks.p_values(self.statistic, self.rule.alternative)[0])

    @property
    def flagged(self) -> bool:
        return self.p_value <= ranks.LEVEL

    @property
    def high(self) -> bool:
        return bool(self.statistic[0] > np.median(self.statistic))

    @property
    def fixed(self) -> bool:
        """Whether all data sets with these estimates have the same value."""
        return not self.z.any()

    def band(self, *, simultaneous: bool = True) -> pd.DataFrame:
        """A row for each point, with a 95% band."""
        observed = self.values[0]
        replicates = self.values[1:]
        lower, upper = np.quantile(replicates, [0.025, 0.975], axis=0)
        if simultaneous:
            lower, upper = ranks.envelope(self.values)
        expected = replicates.mean(axis=0)
        if self.tolerance:
            lower = np.minimum(lower, expected - self.tolerance)
            upper = np.maximum(upper, expected + self.tolerance)
        return pd.DataFrame({"observed": observed, "expected": expected, "lower": lower, "upper": upper})


def compare(measured: Measured, rules: Mapping[str, Rule], adjustment: Adjustment | None) -> dict[Key, Comparison]:
    """Compare the statistics that have a rule. Refitted replicates need no adjustment."""
    values = {key: each for key, each in measured.values.items() if key[0] in rules}
    chosen = {key: _rule_for(rules[key[0]], each) for key, each in values.items()}
    working = {key: _to_working(each, chosen[key].scale) for key, each in values.items()}
    moved = dict(working)
    for label, leads in measured.leads.items():
        if adjustment and (keys := [key for key in values if key[1] == label]):
            widths = [working[key].shape[1] for key in keys]
            floor = np.repeat([chosen[key].floor for key in keys], widths)
            together = adjustment.move(np.hstack([working[key] for key in keys]), leads, floor)
            moved.update(zip(keys, np.hsplit(together, np.cumsum(widths)[:-1]), strict=True))
    return {key: _comparison(chosen[key], values[key], working[key], moved[key]) for key in values}


def _rule_for(rule: Rule, values: np.ndarray) -> Rule:
    """A statistic with many ties is "discrete": its replicates move only to values that it can take."""
    tied = values.shape[1] == 1 and np.sum(values == values[0]) > max(0.2 * len(values), 8)
    return replace(rule, scale="discrete") if tied else rule


def _to_working(values: np.ndarray, scale: str) -> np.ndarray:
    if scale == "ranks":
        return ranks.normal_scores(values)
    if scale == "discrete":
        return special.ndtri((stats.rankdata(values, axis=0) - 0.5) / len(values))
    return np.sqrt(values) if scale == "root" else values


def _comparison(rule: Rule, values: np.ndarray, working: np.ndarray, moved: np.ndarray) -> Comparison:
    if rule.scale in ("own", "root"):
        return Comparison(rule, moved if rule.scale == "own" else np.maximum(moved, 0) ** 2, moved)
    levels, first = np.unique(working, return_index=True)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, moved)
    return Comparison(rule, values[first, 0][nearest], levels[nearest] if rule.scale == "discrete" else moved)


def overall_p_value(comparisons: Mapping[Key, Comparison]) -> float:
    depths = [ranks.depths(each.statistic, each.rule.alternative) / each.rule.share for each in comparisons.values()]
    return float(ranks.overall(np.column_stack(depths))[0])


class Check:
    """What the checks have in common."""

    _about: str  # the name of the summary's second level

    def __init__(self, measured: Measured, rules: Mapping[str, Rule], *, adjust: bool, seed: int) -> None:
        self._measured = measured
        self._rules = rules
        self._seed = seed
        self._adjustment = Adjustment(measured.score) if adjust else None
        self._comparisons = compare(measured, rules, self._adjustment)
        self._tests = {key: each for key, each in self._comparisons.items() if each.rule.tested}

    @property
    def replicates(self) -> int:
        """The number of replicated data sets."""
        return len(self._measured.score) - 1

    @cached_property
    def p_value(self) -> float:
        """One p-value for the whole set: how often a replicate's most unusual statistic is as unusual as the data's."""
        return overall_p_value(self._tests)

    @property
    def p_value_mcse(self) -> float:
        """The Monte Carlo standard error of `p_value`."""
        return float(self._errors[-1])

    @property
    def p_values(self) -> pd.Series:
        """Each statistic's own p-value, with no allowance for their number."""
        return pd.Series([each.p_value for each in self._tests.values()], self._index, name="p_value")

    @property
    def reading(self) -> list[str]:
        """Paragraphs on what the check does and does not show. They name no subject."""
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """A row for each statistic.

        ``expected`` is the replicates' mean. 95% of them lie between ``lower`` and ``upper``, with the rest on the
        side or sides that are tested. ``mcse`` is the Monte Carlo standard error of ``p_value``.
        """
        levels = {"two-sided": [0.025, 0.975], "greater": [0, 0.95], "less": [0.05, 1]}
        rows = [
            (values[0], values[1:].mean(), *np.quantile(values[1:], levels[each.rule.alternative], method="nearest"))
            for values, each in zip(self.statistics().to_numpy().T, self._tests.values(), strict=True)
        ]
        table = pd.DataFrame(rows, self._index, ["observed", "expected", "lower", "upper"])
        return table.assign(p_value=self.p_values, mcse=self._errors[:-1])

    def statistics(self) -> pd.DataFrame:
        """A column for each statistic. Row 0 is the observed data, and the others are the replicates, as compared."""
        columns = [each.statistic if each.rule.curve else each.values[:, 0] for each in self._tests.values()]
        whole = [np.floor(c) if key[0] == "tail_count" else c for key, c in zip(self._tests, columns, strict=True)]
        return pd.DataFrame(np.column_stack(whole), columns=self._index)

    def __repr__(self) -> str:
        formats = {"p_value": "{:.3f}".format, "mcse": "{:.3f}".format}
        table = self.summary().to_string(float_format="{:.3g}".format, formatters=formats)
        return "\n\n".join([table, *(fill(paragraph, 100, break_on_hyphens=False) for paragraph in self.reading)])

    def _repr_html_(self) -> str:
        return html.join(html.table(self.summary()), html.paragraphs(self.reading))

    def plot(self) -> "Figure":
        raise NotImplementedError

    @property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_tuples(list(self._tests), names=["statistic", self._about])

    @cached_property
    def _errors(self) -> np.ndarray:
        """Each statistic's and then the whole set's. The regression adds to the binomial error, so resample both."""
        pairs = [(each.p_value, each.rule.alternative) for each in self._tests.values()] + [(self.p_value, "greater")]
        binomial = [ranks.monte_carlo_error(p, self.replicates, alternative) for p, alternative in pairs]
        rules = {name: rule for name, rule in self._rules.items() if rule.tested}
        rng = np.random.default_rng(self._seed)
        resampled = []
        for _ in range(_RESAMPLES):
            measured = self._measured.take(np.append(0, 1 + rng.integers(self.replicates, size=self.replicates)))
            tests = compare(measured, rules, self._adjustment and Adjustment(measured.score))
            resampled.append([*(each.p_value for each in tests.values()), overall_p_value(tests)])
        varies = [not each.fixed for each in self._tests.values()] + [True]
        return np.maximum(binomial, np.std(resampled, axis=0, ddof=1)) * varies

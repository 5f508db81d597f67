"""The check of the distribution of the random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special, stats

from bayesjm.checks import ranks, reading
from bayesjm.checks.compare import Check, Comparison, Rule
from bayesjm.checks.estimates import GRID
from bayesjm.checks.examined import Examined
from bayesjm.checks.refit import refit
from bayesjm.checks.replicates import Measured, Workers, replicate
from bayesjm.checks.statistics import (
    GROUP_MEANS,
    NAMES,
    QUANTILES,
    Effect,
    Request,
    Statistics,
    quantile_ranks,
    read_statistics,
)
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.effects.shapes import DISTRIBUTIONS
from bayesjm.simulation.simulator import Simulator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = "score", "refit"
_OWN_FLOOR = 0.02  # a user may ask for the SD, which the fit determines but a quadratic follows only this closely
_LEAST_DENSITY = 0.004  # in population SDs. A normal's is 0.018 at the ends of the grid


def check_random_effects(
    problem: Problem,
    theta: np.ndarray,
    thetas: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
    *,
    statistics: Request | None = None,
    alternative: str | Mapping[str, str] = "two-sided",
    tail_multiple: float = 1.5,
    groups: int = 3,
    method: str = "score",
    visits: str = "history",
) -> "RandomEffectsCheck":
    """`theta` is the estimate, and `thetas` has a draw for each replicate. Refitting uses only their number."""
    _validate(problem, tail_multiple, groups, method)
    examined = Examined.of(problem.likelihood.spec, problem.cohort)
    chosen = read_statistics(statistics, len(examined.labels))
    measure = Statistics(problem.likelihood, examined, chosen, tail_multiple, groups)
    rules = _rules(list(chosen), alternative)
    simulator = Simulator(problem.likelihood, problem.cohort, visits)
    if method == "refit":
        theta, measured = refit(problem, simulator, measure, theta, len(thetas), rng, workers)
    else:
        measured = replicate(problem, simulator, measure, theta, thetas, rng, workers)
    failures = len(thetas) + 1 - len(measured.score)
    seed = int(rng.integers(2**63))
    return RandomEffectsCheck(
        problem, theta, measure, measured, rules, method, failures, reading.visits(simulator), seed
    )


def _validate(problem: Problem, tail_multiple: float, groups: int, method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be 'score' or 'refit', not {method!r}.")
    if not (isinstance(tail_multiple, Real) and 0 < tail_multiple < np.inf):
        raise ValueError(f"tail_multiple must be a positive number of SDs, not {tail_multiple!r}.")
    cohort = problem.cohort
    measured = min(len(np.unique(cohort.subject[seen])) for seen in ~np.isnan(cohort.y.T))
    if not (isinstance(groups, Integral) and 2 <= groups <= measured):
        raise ValueError(f"groups must be a whole number from 2 to the {measured} measured subjects, not {groups!r}.")


def _rules(names: list[str], alternative: str | Mapping[str, str]) -> dict[str, Rule]:
    sided = [name for name in names if name != "gradient"]
    given = dict(alternative) if isinstance(alternative, Mapping) else dict.fromkeys(sided, alternative)
    for name in given.keys() - set(sided):
        raise ValueError(f"alternative names {name!r}, which is not among this check's statistics with sides, {sided}.")
    for side in given.values() if isinstance(alternative, Mapping) else [alternative]:
        if side not in ranks.ALTERNATIVES:
            raise ValueError(f"alternative must be 'two-sided', 'greater' or 'less', not {side!r}.")
    rules = {name: Rule(given.get(name, "two-sided"), "ranks" if name == "tail_count" else "own") for name in sided}
    rules |= {name: replace(rule, floor=_OWN_FLOOR) for name, rule in rules.items() if name not in NAMES}
    drawn = dict.fromkeys((QUANTILES, GROUP_MEANS), Rule(share=0))
    # The gradient answers to any departure, so it counts as much as the three classical statistics together.
    return rules | drawn | {"gradient": Rule("greater", "root", curve=True, density=True, share=3)}


class RandomEffectsCheck(Check):
    """The result of `Fit.check_random_effects`. Print it for the table and its reading."""

    _about = "effect"

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        measure: Statistics,
        measured: Measured,
        rules: Mapping[str, Rule],
        method: str,
        failures: int,
        visits: str,
        seed: int,
    ) -> None:
        self._problem = problem
        self._theta = theta
        self._measure = measure
        self._failures = failures
        self._labels = measure.examined.labels
        self.method = method
        self._visits = visits
        # A skewed distribution may have next to no mass at one end of the grid, and nothing can be judged there.
        curves = {key: values for key, values in measured.values.items() if key[0] == "gradient"}
        self._points = {key[1]: values.mean(axis=0) > _LEAST_DENSITY for key, values in curves.items()}
        values = measured.values | {key: values[:, self._points[key[1]]] for key, values in curves.items()}
        super().__init__(Measured(values, measured.leads, measured.score), rules, adjust=method == "score", seed=seed)

    @property
    def reading(self) -> list[str]:
        """Paragraphs on what the check does and does not show. They name no subject."""
        spec = self._problem.likelihood.spec
        options = self._measure
        grids = {label: GRID[points] for label, points in self._points.items()}
        model = f"the fitted model, with its {DISTRIBUTIONS[spec.distribution].phrase}"
        return [
            reading.verdict(self, self._tests, model, refitted=self.method == "refit"),
            *reading.findings(self._tests, grids, options.tail_multiple, self.p_value),
            *reading.meaning(self._tests, spec, self.p_value),
            *reading.sight(self._labels, self._effects[0].estimates),
            self._visits,
            *reading.cautions(self._tests, self._adjustment, self._failures, self.replicates),
        ]

    def estimates(self) -> pd.DataFrame:
        """The empirical Bayes estimates that were checked: a row for each id and a column for each examined effect."""
        ids = self._problem.cohort.ids.rename("id")
        return pd.DataFrame(self._effects[0].estimates.mean[0], ids, pd.Index(self._labels, name="effect"))

    def quantiles(self) -> pd.DataFrame:
        """The sorted estimates by effect and ``normal_quantile``, with a simultaneous 95% envelope for each effect."""
        count = len(self._problem.cohort)
        at = special.ndtri((quantile_ranks(count) + 0.5) / count)
        bands = [self._comparisons[QUANTILES, label].band() for label in self._labels]
        return self._stack([band.set_index(pd.Index(at, name="normal_quantile")) for band in bands])

    def group_means(self) -> pd.DataFrame:
        """The mean residual by effect and ``group``, from the lowest estimates up, each with its 95% band."""
        index = pd.RangeIndex(1, self._measure.groups + 1, name="group")
        bands = [self._comparisons[GROUP_MEANS, label].band(simultaneous=False) for label in self._labels]
        return self._stack([band.set_index(index) for band in bands])

    def gradient(self) -> pd.DataFrame:
        """The gradient function by effect and value ``b``, with a simultaneous 95% envelope for each effect.

        It is above 1 where the fitted distribution has too little mass. With a distribution other than the normal,
        or with delayed entry, the density that it is relative to is the replicates' mean.
        """
        if not self._points:
            raise ValueError("This check was run without the statistic 'gradient'.")
        known = self._problem.likelihood.spec.distribution == "normal" and self._problem.entry_rows is None
        bands = []
        for label, sd in zip(self._labels, self._effects[0].estimates.sd, strict=True):
            band = self._comparisons["gradient", label].band()
            grid = GRID[self._points[label]]
            band = band.div(stats.norm.pdf(grid) if known else band["expected"], axis=0)
            bands.append(band.set_index(pd.Index(sd * grid, name="b")))
        return self._stack(bands)

    def subjects(self, top: int = 5, *, flagged_only: bool = True) -> pd.DataFrame:
        """The subjects who push each flagged statistic (p ≤ 0.05) furthest in the direction that it departs.

        The columns are ``statistic``, ``effect``, ``id``, the subject's ``estimate`` and its ``contribution``, which
        compares subjects within one statistic. No subject is listed for a lack, such as too few in the tails. A
        subject on this list is one whose record is worth reading, and not for that reason one to delete.
        """
        if not (isinstance(top, Integral) and top > 0):
            raise ValueError(f"top must be a positive whole number, not {top!r}.")
        rows = []
        estimates = self.estimates()
        for (name, label), test in self._tests.items():
            if test.flagged or not flagged_only:
                parts = self._parts(name, label, test)
                own = estimates.get(label, estimates.iloc[:, 0] * np.nan)
                first = [i for i in np.argsort(-parts, kind="stable")[:top] if parts[i] > 0]
                rows += [(name, label, own.index[i], own.iloc[i], parts[i]) for i in first]
        return pd.DataFrame(rows, columns=["statistic", "effect", "id", "estimate", "contribution"])

    def plot(self, kind: str | Sequence[str] | None = None, *, effects: str | Sequence[str] | None = None) -> "Figure":
        """A row of panels for each effect.

        Parameters
        ----------
        kind
            Any of ``"qq"``, ``"gradient"``, ``"residuals"`` and ``"p_values"``, which are all drawn by default, and
            ``"histograms"`` for each statistic among its replicates.
        effects
            The effects to draw, if not all.
        """
        from bayesjm.plots.checks import plot_random_effects

        return plot_random_effects(self, kind, effects)

    @cached_property
    def _effects(self) -> list[Effect]:
        return self._measure.effects(self._problem.cohort, self._theta, 1)

    def _stack(self, bands: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(dict(zip(self._labels, bands, strict=True)), names=["effect"]).reset_index()

    def _parts(self, name: str, label: str, test: Comparison) -> np.ndarray:
        sign = 1 if test.high else -1
        if name == "correlation":
            return sign * self._measure.correlations(self._effects)[label][0]
        effect = self._effects[self._labels.index(label)]
        if name != "gradient":
            return sign * effect.parts(name, self._measure.chosen[name])
        # Each point at which mass is missing shares its part of the statistic among the subjects who may lie there.
        density = effect.estimates.density[0, :, effect.index][:, self._points[label]]
        weight = test.values.mean(axis=0)
        missing = np.maximum(test.z[0], 0) ** 2 * weight / weight.sum()
        return density @ (missing / np.maximum(density.sum(axis=0), 1e-300))

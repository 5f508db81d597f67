"""The statistics of the empirical Bayes estimates, and each subject's part in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special, stats

from bayesjm.checks.estimates import Estimates, estimate
from bayesjm.checks.examined import Examined
from bayesjm.checks.replicates import Key, Measured
from bayesjm.data.cohort import Cohort
from bayesjm.likelihood.likelihood import Likelihood

type Function = Callable[[np.ndarray], Any]
type Request = str | Function | Sequence[str | Function] | Mapping[str, str | Function]

DEFAULT = "tail_count", "skewness", "residual_by_group", "gradient"
NAMES = *DEFAULT, "kurtosis", "spread", "correlation", "residual_spread_by_group"
QUANTILES = "_quantiles"
GROUP_MEANS = "_group_means"  # measured for the plots, and not tested
_QUANTILE_POINTS = 80
_CANDIDATES = 100


def read_statistics(request: Request | None, effects: int) -> dict[str, Function | None]:
    """By name: a user's function, or None for one of ours."""
    request = DEFAULT if request is None else [request] if isinstance(request, str) or callable(request) else request
    pairs = request.items() if isinstance(request, Mapping) else [(getattr(s, "__name__", s), s) for s in request]
    chosen: dict[str, Function | None] = {}
    for name, given in pairs:
        name = name if isinstance(name, str) else "function"
        if not callable(given) and (given not in NAMES or name != given):
            raise ValueError(f"There is no statistic {given!r}. Choose from {', '.join(NAMES)}, or pass a function.")
        if name in chosen or callable(given) and (name in NAMES or name.startswith("_")):
            raise ValueError(f"The name {name!r} is taken. Name your functions in a dict: statistics={{'mine': f}}.")
        chosen[name] = given if callable(given) else None
    if not chosen:
        raise ValueError(f"statistics is empty. Choose from {', '.join(NAMES)}.")
    if "correlation" in chosen and effects == 1:
        raise ValueError("The statistic 'correlation' needs two random effects, and the model has one.")
    return chosen


def quantile_ranks(subjects: int) -> np.ndarray:
    """The order statistics that a Q-Q plot shows: all of them, or some that are evenly spaced on the normal scale."""
    if subjects <= _QUANTILE_POINTS:
        return np.arange(subjects)
    levels = special.ndtr(np.linspace(1, -1, _QUANTILE_POINTS) * special.ndtri(0.5 / subjects))
    return np.unique((levels * subjects).astype(int))


@dataclass(frozen=True)
class Effect:
    """One effect in several data sets. Each statistic is (data set,), and `parts` splits it among the subjects."""

    estimates: Estimates
    index: int
    tail_multiple: float
    groups: int

    @cached_property
    def b(self) -> np.ndarray:
        return np.ascontiguousarray(self.estimates.mean[..., self.index])

    @cached_property
    def size(self) -> np.ndarray:
        return np.abs(self.b) / (self.tail_multiple * self.estimates.sd[self.index])

    @cached_property
    def z(self) -> np.ndarray:
        return _standardise(self.b)

    @cached_property
    def group_weights(self) -> np.ndarray:
        """(group, data set, subject), summing to 1 over subjects. One who was never measured is in no group."""
        seen = ~np.isnan(self.estimates.subject_residuals[0, self.estimates.marker(self.index)])
        rank = np.argsort(np.argsort(np.where(seen, self.b, np.inf), axis=1), axis=1)
        group = (2 * rank + 1) * self.groups // np.maximum(2 * seen.sum(axis=1, keepdims=True), 1)
        member = seen & (group == np.arange(self.groups)[:, None, None])
        return member / np.maximum(member.sum(axis=2, keepdims=True), 1)

    def group_parts(self, power: int) -> np.ndarray:
        residuals = self.estimates.subject_residuals[power - 1, self.estimates.marker(self.index)]
        return self.group_weights * np.nan_to_num(residuals)

    def tail_count(self) -> np.ndarray:
        """The count, plus a fraction that breaks ties by how near the next subject comes to the line."""
        return np.sum(self.size > 1, axis=1) + 0.999 * np.max(self.size * (self.size <= 1), axis=1)

    def skewness(self) -> np.ndarray:
        return np.mean(self.z**2 * self.z, axis=1)

    def kurtosis(self) -> np.ndarray:
        return np.mean((self.z**2) ** 2, axis=1) - 3

    def spread(self) -> np.ndarray:
        """The interquartile range, scaled to equal a normal's SD. The SD itself is a thing that every fit matches."""
        return np.subtract(*np.quantile(self.b, [0.75, 0.25], axis=1)) / (2 * special.ndtri(0.75))

    def residual_by_group(self) -> np.ndarray:
        means = self.group_parts(1).sum(axis=2)
        return means[-1] - means[0]

    def residual_spread_by_group(self) -> np.ndarray:
        spreads = np.sqrt(self.group_parts(2).sum(axis=2))
        return spreads[-1] - spreads[0]

    def gradient(self) -> np.ndarray:
        """(data set, point): the mean conditional density, which is the gradient function times the population's."""
        return self.estimates.density[:, :, self.index].mean(axis=1)

    def parts(self, name: str, function: Function | None) -> np.ndarray:
        """(subject,) for the first data set: how much each subject raises a statistic other than the gradient."""
        b = self.b[0]
        z = self.z[0]
        if function is not None:  # leave out, in turn, the subjects furthest from the centre
            parts = np.zeros(len(b))
            whole = float(function(b.copy()))
            for i in np.argsort(-np.abs(z))[:_CANDIDATES]:
                parts[i] = whole - float(function(np.delete(b, i)))
            return parts
        if name.startswith("residual"):
            power = 1 if name == "residual_by_group" else 2
            shares = self.group_parts(power)[:, 0]
            weights = self.group_weights[:, 0]
            shares -= weights * shares.sum() / self.groups
            return shares[-1] - shares[0]
        if name == "tail_count":
            return self.size[0] * (self.size[0] > 1)
        return {"skewness": z**3, "kurtosis": z**4}.get(name, 0 * z) / len(z)  # no few subjects move a quartile


def _standardise(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300)


@dataclass(frozen=True)
class Statistics:
    """Those that a check was asked for. It is the `Measure` of its data sets."""

    likelihood: Likelihood
    examined: Examined
    chosen: dict[str, Function | None]
    tail_multiple: float
    groups: int

    def __call__(self, cohort: Cohort, theta: np.ndarray, count: int) -> Measured:
        effects = self.effects(cohort, theta, count)
        labels = self.examined.labels
        values: dict[Key, np.ndarray] = {}
        for name, function in self.chosen.items():
            if name == "correlation":
                values |= {(name, pair): parts.sum(axis=1) for pair, parts in self.correlations(effects).items()}
                continue
            for label, effect in zip(labels, effects, strict=True):
                values[name, label] = _apply(name, function, effect.b) if function else getattr(effect, name)()
        leads = {label: effects[0].estimates.leads(j) for j, label in enumerate(labels)}
        for label, effect in zip(labels, effects, strict=True):
            values[QUANTILES, label] = np.sort(effect.b, axis=1)[:, quantile_ranks(effect.b.shape[1])]
            values[GROUP_MEANS, label] = effect.group_parts(1).sum(axis=2).T
        for pair in combinations(effects, 2) if "correlation" in self.chosen else ():
            moments = [np.mean(first.b * second.b, axis=1) for first, second in (pair, pair[:1] * 2, pair[1:] * 2)]
            leads[", ".join(labels[effect.index] for effect in pair)] = np.column_stack(moments)
        values = {key: each.reshape(count, -1) for key, each in values.items()}
        return Measured(values, leads, effects[0].estimates.ordered_score)

    def effects(self, cohort: Cohort, theta: np.ndarray, count: int) -> list[Effect]:
        estimates = estimate(self.likelihood, self.examined, cohort, theta, count, "gradient" in self.chosen)
        return [Effect(estimates, j, self.tail_multiple, self.groups) for j in range(len(estimates.sd))]

    def correlations(self, effects: list[Effect]) -> dict[str, np.ndarray]:
        """Each subject's part in Spearman's correlation. Pearson's is matched by any fit that has a correlation."""
        ranks = [_standardise(stats.rankdata(effect.b, axis=1)) for effect in effects]
        pairs = combinations(zip(self.examined.labels, ranks, strict=True), 2)
        return {f"{first}, {second}": u * v / u.shape[1] for (first, u), (second, v) in pairs}


def _apply(name: str, function: Function, b: np.ndarray) -> np.ndarray:
    results = [np.asarray(function(estimates.copy())) for estimates in b]
    if not all(value.shape == () and value.dtype.kind in "biuf" and np.isfinite(value) for value in results):
        raise ValueError(f"The statistic {name!r} must return one finite number for an array of estimates.")
    return np.array(results, float)

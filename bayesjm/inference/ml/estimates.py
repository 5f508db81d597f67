"""From a maximum to the summary's quantities: their standard errors, and which lie on a boundary or are not fixed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from bayesjm.inference.ml.maximise import Maximum
from bayesjm.labels import few
from bayesjm.likelihood.reported import quantities, report

_NO_LOSS = 1e-4  # of log-likelihood: an estimate this near a boundary is on it
_FLAT = 1e-3  # less curvature means a standard error of over 30 typical sizes
_STEP = 1e-3  # of the delta method, in standard errors


class Estimates:
    """`value` and `se` follow `quantities`. An `se` is NaN on a boundary and infinite where the likelihood is flat."""

    def __init__(self, found: Maximum) -> None:
        self.likelihood = found.surface.problem.likelihood
        self.space = found.surface.space
        self.quantities = quantities(self.likelihood)
        self.maximum = found
        layout = self.likelihood.layout
        rows = [[place, *partial[partial >= 0]] for place, partial in zip(layout.sd, layout.partial, strict=True)]
        self.zero = [k for k, row in enumerate(rows) if self._settle(row)]  # effects with no variance
        self.tied = [k for k, row in enumerate(rows) if k not in self.zero and self._settle(row[:1])]
        self.limits = {place: limit for place, limit in self.space.limits.items() if self._settle([place])}

        self.value, self.se = self.delta(lambda thetas: report(self.likelihood, thetas))
        correlations = layout.partial[layout.partial >= 0]
        edge = {int(place): np.sign(self.value[place]) for place in correlations if abs(self.value[place]) > 1 - 1e-7}
        for k in self.zero:
            edge |= {int(place): np.nan for place in (*layout.partial[k], *layout.partial[:, k]) if place >= 0}
            edge[layout.sd[k]] = 0.0
        for place, limit in (edge | self.limits).items():
            self.value[place] = limit
            self.se[place] = np.nan

    @property
    def singular(self) -> bool:
        return bool(self.zero or self.tied)

    @property
    def at_saddle(self) -> bool:
        return bool(self.maximum.principal[1].min() < -0.05)

    def delta(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """A function of rows of θ at the estimates, and its standard errors."""
        found = self.maximum
        curvature = np.abs(self.maximum.principal[1])
        steps = _STEP * (found.principal[0] / np.sqrt(np.maximum(curvature, 1))).T
        values = function(self.space.theta(found.u + np.vstack([0 * found.u, steps, -steps])))
        slopes = np.subtract(*np.split(values[1:], 2)) / (2 * _STEP)
        shares = slopes**2 / np.clip(curvature, _FLAT, 1)[:, None]
        variance = shares.sum(axis=0)
        return values[0], np.where(shares[curvature < _FLAT].sum(axis=0) > 0.1 * variance, np.inf, np.sqrt(variance))

    def wald(self, ci_prob: float) -> np.ndarray:
        """(2, quantity): symmetric in the log of a positive quantity, and in the logit of one with two bounds."""
        lower, upper = np.array([quantity.bounds for quantity in self.quantities]).T
        weights = [quantity.term.startswith("weight(") for quantity in self.quantities[len(self.space.start) :]]
        lower[len(self.space.start) :][weights] = 0
        upper[len(self.space.start) :][weights] = 1
        margin = np.array([[-1], [1]]) * critical_value(ci_prob) * self.se
        with np.errstate(all="ignore"):
            above = self.value - lower
            share = (self.value - lower) / (upper - lower)
            between = lower + (upper - lower) * special.expit(special.logit(share) + margin / (above * (1 - share)))
            bounded = np.where(np.isfinite(upper), between, lower + above * np.exp(margin / above))
        return np.where(np.isfinite(lower), bounded, self.value + margin)

    def boundary_messages(self) -> list[str]:
        spec = self.likelihood.spec
        parameters = self.likelihood.layout.parameters
        messages = []
        if self.zero:
            messages.append(f"the SD of {few(spec.effects[k] for k in self.zero)} is estimated as 0")
        for k in self.tied:
            earlier = [spec.effects[j] for j in np.flatnonzero(self.likelihood.layout.partial[k] >= 0)]
            messages.append(f"the effect {spec.effects[k]!r} is perfectly correlated with {few(earlier)}")
        if messages:
            messages = [
                f"Singular fit: {'; '.join(messages)}. The data do not support so many random effects, and a "
                "parameter on its boundary has no standard error. See profile(), simplify the random effects, or use "
                "fit(), whose posterior allows for the uncertainty."
            ]
        return messages + [
            f"{parameters[place].key} is at its limit, {limit:g}: the simpler model without it fits as well."
            for place, limit in self.limits.items()
        ]

    def flat_messages(self) -> list[str]:
        flat = [str(q.key) for q, se in zip(self.quantities, self.se, strict=True) if q.shown and np.isinf(se)]
        message = (
            f"The data do not determine {few(flat, quote=False)}: the likelihood is flat there, so ignore the "
            "estimate. Look for a group with no events or only events, or for too few visits. Simplify the model, or "
            "use fit()."
        )
        return [message] * bool(flat)

    def _settle(self, places: list[int]) -> bool:
        """Move these coordinates to 0, if that costs nothing."""
        found = self.maximum
        u = self.maximum.u.copy()
        u[self.space.position(places)] = 0
        with np.errstate(all="ignore"):
            value = found.surface.value(u)
        if settled := value > found.log_likelihood - _NO_LOSS:
            self.maximum = replace(found, u=u, log_likelihood=value)
        return settled


def critical_value(ci_prob: float) -> float:
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}.")
    return float(special.ndtri((1 + ci_prob) / 2))

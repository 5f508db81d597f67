"""The quantities that users read and write, and the map between them and θ.

They are the entries of θ, but for three things: correlations stand in place of partial correlations, a Weibull's
intercept is that of h(t) = shape t^(shape - 1) exp(intercept), and a mixture also has its weights and means.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesjm.likelihood.layout import Layout
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.spec.parameters import Parameter

type Key = tuple[str, str]


def quantities(likelihood: Likelihood) -> list[Parameter]:
    """θ's own entries, in their order, and then any others."""
    spec = likelihood.spec
    terms = []
    if spec.distribution == "mixture":
        numbers = range(1, spec.components + 1)
        terms = [f"weight({c})" for c in numbers] + [f"mean({c}: {e})" for c in numbers for e in spec.effects]
    return likelihood.layout.parameters + [Parameter(spec.group, term, "distribution", term) for term in terms]


def summary_index(parameters: list[Parameter]) -> pd.MultiIndex:
    """Levels keep the model's order, so that pandas sees a sorted index and `.loc` is quiet."""
    keys = [parameter.key for parameter in parameters]
    codes, levels = zip(*(pd.factorize(pd.Index(names)) for names in zip(*keys, strict=True)), strict=True)
    return pd.MultiIndex(levels=levels, codes=codes, names=["part", "term"])


def report(likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """The values of `quantities`, from θ along the last axis."""
    layout = likelihood.layout
    flat = theta.reshape(-1, theta.shape[-1])
    values = flat.copy()
    for intercept, shape in weibull_places(likelihood):
        values[:, intercept] -= _weibull_shift(likelihood, flat[:, shape])
    i, j = np.nonzero(layout.partial >= 0)
    mixture = likelihood.spec.distribution == "mixture"
    distributions = [likelihood.distribution(row) for row in flat] if mixture or len(i) > 1 else []
    if len(i) > 1:
        sd = flat[:, layout.sd]
        values[:, layout.partial[i, j]] = np.array([d.covariance[i, j] for d in distributions]) / (sd[:, i] * sd[:, j])
    if mixture:
        values = np.hstack([values, [np.append(d.components[0], d.components[1] @ d.factor.T) for d in distributions]])
    return values.reshape(*theta.shape[:-1], -1)


def to_theta(likelihood: Likelihood, given: Mapping[Key, float] | pd.Series) -> np.ndarray:
    """θ from values keyed by (part, term). A spline's wiggles and clusters' intercepts are NaN unless given."""
    layout = likelihood.layout
    known = quantities(likelihood)
    values = dict(given.items())
    if unknown := [key for key in values if key not in {p.key for p in known}]:
        raise ValueError(f"{unknown[0]!r} is not a parameter. The model has {[p.key for p in known if p.parent < 0]}.")
    mixture = likelihood.spec.distribution == "mixture"
    derived = {layout.parameters[place].key for place in layout.shape} if mixture else set()
    if missing := [p.key for p in known if p.key not in values and p.parent < 0 and p.key not in derived]:
        raise ValueError(f"These parameters need a value: {missing}.")
    for p in known:
        if p.key in values and not p.bounds[0] < values[p.key] < p.bounds[1]:
            raise ValueError(f"{p.key} must lie strictly between {p.bounds[0]} and {p.bounds[1]}: got {values[p.key]}.")
    theta, rest = np.split(np.array([values.get(p.key, np.nan) for p in known], float), [len(layout)])

    for intercept, shape in weibull_places(likelihood):
        theta[intercept] += _weibull_shift(likelihood, theta[shape])
    i, j = np.nonzero(layout.partial >= 0)
    correlation = np.eye(len(layout.sd))
    correlation[i, j] = correlation[j, i] = theta[layout.partial[i, j]]
    covariance = correlation * np.outer(theta[layout.sd], theta[layout.sd])
    set_covariance(layout, theta, _cholesky(covariance, "The correlations do not form a valid correlation matrix."))
    if mixture:
        weights, means = np.split(rest, [likelihood.spec.components])
        theta[layout.shape] = _mixture(weights, means.reshape(len(weights), -1), covariance)
    return theta


def set_covariance(layout: Layout, theta: np.ndarray, root: np.ndarray) -> None:
    """Write G = root rootᵀ into θ, as SDs and partial correlations."""
    lower = np.linalg.qr(root.T, mode="r").T
    lower *= np.sign(np.diag(lower))
    remaining = np.sqrt(np.cumsum(lower[:, ::-1] ** 2, axis=1))[:, ::-1]
    i, j = np.nonzero(layout.partial >= 0)
    theta[layout.sd] = remaining[:, 0]
    theta[layout.partial[i, j]] = lower[i, j] / remaining[i, j]


def weibull_places(likelihood: Likelihood) -> list[range]:
    """The places of the intercept and the shape of each Weibull baseline."""
    weibull = likelihood.spec.event and likelihood.spec.event.baseline == "weibull"
    return [places for cause in likelihood.layout.causes for places in cause.baselines] if weibull else []


def _weibull_shift(likelihood: Likelihood, shape: np.ndarray) -> np.ndarray:
    return np.log(shape) + (shape - 1) * np.log(likelihood.hazard.baseline.reference)


def _mixture(weights: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    if np.any(weights <= 0) or not np.isclose(weights.sum(), 1) or np.any(np.diff(means[:, 0]) <= 0):
        raise ValueError("A mixture needs positive weights that sum to 1, and means that increase in the first effect.")
    means = means - weights @ means
    within = covariance - means.T * weights @ means
    factor = _cholesky(within, "The components' means are too far apart for the SDs, which are those of the whole.")
    shares = (weights / np.cumsum(weights[::-1])[::-1])[:-1]
    return np.append(shares, np.linalg.solve(factor, np.diff(means, axis=0).T).T)


def _cholesky(matrix: np.ndarray, message: str) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(message) from None

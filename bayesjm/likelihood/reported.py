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
    terms = likelihood.layout.distribution.reported_terms(spec)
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
    if len(i) > 1 or layout.distribution.reported_terms(layout.spec):
        distribution = likelihood.distribution(flat)
        sd = flat[:, layout.sd]
        values[:, layout.partial[i, j]] = distribution.covariance[:, i, j] / (sd[:, i] * sd[:, j])
        values = np.hstack([values, distribution.reported()])
    return values.reshape(*theta.shape[:-1], -1)


def to_theta(likelihood: Likelihood, given: Mapping[Key, float] | pd.Series) -> np.ndarray:
    """θ from values keyed by (part, term). A spline's wiggles and clusters' intercepts are NaN unless given."""
    layout = likelihood.layout
    known = quantities(likelihood)
    values = dict(given.items())
    if unknown := [key for key in values if key not in {p.key for p in known}]:
        raise ValueError(f"{unknown[0]!r} is not a parameter. The model has {[p.key for p in known if p.parent < 0]}.")
    derived = {layout.parameters[place].key for place in layout.shape} if len(known) > len(layout) else set()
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
    if derived:
        theta[layout.shape] = layout.distribution.from_reported(rest, covariance)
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


def _cholesky(matrix: np.ndarray, message: str) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(message) from None

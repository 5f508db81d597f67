"""Functions of the population parameters: ratios, the covariance of b_i, and a mixture's memberships."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.formula.encoding import Design
from bayesjm.formula.parse import parse_marker
from bayesjm.formula.syntax import BASES
from bayesjm.inference.describe import units
from bayesjm.inference.posterior import Posterior, summarise
from bayesjm.likelihood.effects.shapes import Mixture
from bayesjm.spec.model import Marker


def result(keys: pd.DataFrame, values: np.ndarray, summary: bool, ci_prob: float) -> pd.DataFrame | xr.DataArray:
    """(chain, draw, row) values as a table beside their keys, or as labelled draws."""
    if summary:
        flat = values.reshape(values.shape[0] * values.shape[1], len(keys))
        table = summarise(flat, ci_prob)
        table.insert(0, "median", np.median(flat, axis=0))
        return pd.concat([keys.rename(columns={name: f"{name} (data)" for name in table}), table], axis=1)
    dims = "chain", "draw", "row"
    coords = {name: ("row", column.to_numpy()) for name, column in keys.items() if name not in dims}
    return xr.DataArray(values, {**dict(zip(dims, map(np.arange, values.shape), strict=True)), **coords}, dims)


def ratios(posterior: Posterior) -> tuple[pd.DataFrame, np.ndarray]:
    layout = posterior.likelihood.layout
    named: dict[int, str] = {}
    for marker, places in zip(layout.spec.markers, layout.markers, strict=True):
        if name := _ratio_name(marker):
            named |= dict.fromkeys(_readable(marker.fixed, places.beta), name)
    if event := layout.spec.event:
        for cause in layout.causes:
            associations = (place for alpha in cause.alpha for place in alpha.flat)
            named |= dict.fromkeys([*_readable(event.covariates, cause.gamma), *associations], "hazard ratio")
    rows = [(*layout.parameters[place].key, name, "conditional") for place, name in named.items()]
    keys = pd.DataFrame(rows, columns=["part", "term", "measure", "target"])
    if layout.causes:
        per = units(layout)
        keys["per"] = [per.get(layout.parameters[place].key, "") for place in named]
    return keys, np.exp(posterior.draws.theta[..., list(named)])


def _readable(design: Design, places: range) -> list[int]:
    """Neither an intercept nor one column of a basis compares anything."""
    bases = {i for i, factor in enumerate(design.factors) if factor.expression.op in BASES}
    columns = zip(places, design.products, strict=True)
    return [place for place, parts in columns if parts and not bases.intersection(i for i, _ in parts)]


def _ratio_name(marker: Marker) -> str | None:
    if marker.link == "log":
        return "rate ratio" if marker.support == "count" else "mean ratio"
    if marker.link == "identity" and parse_marker(marker.formula).response[0].op == "log":
        return "geometric mean ratio"
    return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(marker.link)


def covariance_draws(posterior: Posterior) -> np.ndarray:
    """(chain, draw, effect, effect)."""
    covariance = posterior.likelihood.distribution(posterior.thetas).covariance
    return covariance.reshape(*posterior.draws.theta.shape[:2], *covariance.shape[1:])


def covariance(posterior: Posterior) -> tuple[pd.DataFrame, np.ndarray]:
    """Pairs that the model holds uncorrelated are left out."""
    g = covariance_draws(posterior)
    names = np.array(posterior.spec.effects)
    each = np.arange(len(names))
    (i, j) = np.nonzero(posterior.likelihood.layout.partial.T >= 0)
    sd = np.sqrt(g[..., each, each])
    parts = {
        "variance": (each, each, sd**2),
        "covariance": (i, j, g[..., i, j]),
        "sd": (each, each, sd),
        "correlation": (i, j, g[..., i, j] / (sd[..., i] * sd[..., j])),
    }
    rows = [(name, *pair) for name, (a, b, _) in parts.items() for pair in zip(names[a], names[b], strict=True)]
    keys = pd.DataFrame(rows, columns=["quantity", "effect", "other"]).astype(str)
    return keys, np.concatenate([values for *_, values in parts.values()], axis=-1)


def membership(posterior: Posterior) -> pd.DataFrame:
    """The mean over the draws of P(component | b_i, θ)."""
    spec = posterior.spec
    if spec.distribution != "mixture":
        raise ValueError(f"Membership needs distribution='mixture', and this model's is {spec.distribution!r}.")
    ids = posterior.cohort.ids
    (thetas, b) = posterior.paired
    total = np.zeros((len(ids), spec.components))
    for at in np.ndindex(thetas.shape[:2]):
        total += Mixture(posterior.likelihood.effects, thetas[at]).membership(b[at])
    index = pd.MultiIndex.from_product([ids, range(1, spec.components + 1)], names=["id", "component"])
    best = np.arange(spec.components) == total.argmax(axis=1)[:, None]
    probability = total / total.sum(axis=1, keepdims=True)
    return index.to_frame(index=False).assign(probability=probability.ravel(), most_likely=best.ravel())

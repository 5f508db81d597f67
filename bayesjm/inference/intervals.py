"""Draws as users get them: a table of means and intervals beside their keys, or a labelled array."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.inference.posterior import CHUNK

STATISTICS = ["mean", "sd", "lower", "upper"]


def require_probability(ci_prob: float) -> None:
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}.")


def summarise(values: np.ndarray, ci_prob: float = 0.95) -> pd.DataFrame:
    """The mean, SD and equal-tailed interval of each column of (draw, row) or (chain, draw, row) values."""
    require_probability(ci_prob)
    values = _pooled(values)
    width = max(CHUNK // len(values), 1)
    parts = [np.empty((len(STATISTICS), 0))]
    for lo in range(0, values.shape[1], width):
        part = np.ascontiguousarray(values[:, lo : lo + width].T)
        interval = np.quantile(part, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
        parts.append(np.vstack([part.mean(axis=1), part.std(axis=1, ddof=1), interval]))
    return pd.DataFrame(np.hstack(parts).T, columns=STATISTICS)


def beside(keys: pd.DataFrame, results: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """The keys and then the results, by position. A key that bears the name of a result gives way to it."""
    columns = {name: each.to_numpy() if isinstance(each, pd.Series) else each for name, each in results.items()}
    return keys.rename(columns={name: f"{name} (data)" for name in columns}).assign(**columns)


def tidy(draws: xr.DataArray, ci_prob: float = 0.95) -> pd.DataFrame:
    """A row for each cell of draws with dims (chain, draw, ...): its coordinates, then `summarise`."""
    cells = pd.MultiIndex.from_product([draws[dim].values for dim in draws.dims[2:]], names=list(draws.dims[2:]))
    return beside(cells.to_frame(index=False), summarise(draws.values.reshape(*draws.shape[:2], -1), ci_prob))


def labelled(keys: pd.DataFrame, values: np.ndarray, **further: list[str]) -> xr.DataArray:
    """From (chain, draw, *further, row) values, and a row of keys for each row."""
    dims = {"chain": np.arange(len(values)), "draw": np.arange(values.shape[1]), **further, "row": np.arange(len(keys))}
    coords = {name: ("row", column.to_numpy()) for name, column in keys.items() if name not in dims}
    return xr.DataArray(values, dims | coords, tuple(dims))


def table_or_draws(
    keys: pd.DataFrame, values: np.ndarray, summary: bool, ci_prob: float
) -> pd.DataFrame | xr.DataArray:
    """For (chain, draw, row) values that may be skewed, as ratios and variances are. The table has their median."""
    if not summary:
        return labelled(keys, values)
    return beside(keys, {"median": np.median(_pooled(values), axis=0), **summarise(values, ci_prob)})


def _pooled(values: np.ndarray) -> np.ndarray:
    """Chain after chain."""
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])

"""The hazard ratio of each association, as a function of time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayesjm.data.time_axis import is_after
from bayesjm.inference.intervals import table_or_draws
from bayesjm.inference.posterior import Posterior
from bayesjm.plots import risk as plots
from bayesjm.plots.style import GivenAxes
from bayesjm.prediction.landmark import read_times
from bayesjm.summaries.coefficients import Coefficient, Per, coefficients, steps
from bayesjm.summaries.grid import grid, read_at, text
from bayesjm.summaries.hazard_contrasts import typed

_POINTS = 200  # so many that a step is drawn upright
_KEYS = "cause", "term", "per", "held", "time", "extrapolated"


def hazard_ratio(
    posterior: Posterior, times: Any, at: Mapping[str, Any] | None, per: Per, summary: bool, ci_prob: float
) -> pd.DataFrame | xr.DataArray:
    """exp(α + Σ α_j × column j of `by`), for each association, each combination of `at`, and each time."""
    event = posterior.likelihood.hazard.event
    time = str(posterior.spec.time)
    everything = [each for each in coefficients(posterior.likelihood) if each.association]
    plain = [each for each in everything if each.term == each.association]
    if not plain:
        raise ValueError("The model has no association between a marker and the event.")
    given = read_at([], at, [name for each in everything if each.design for name in each.design.variables])
    if time in given:
        raise ValueError(f"Give the values of {time!r} with times=, not at=.")
    if times is None:  # a function such as log(t) may have no value at the origin
        times = event.origin + event.duration * np.linspace(1e-3, 1, _POINTS)
    times = read_times(posterior, times)
    tables = []
    draws = []
    for each, size, unit in zip(plain, *steps(posterior, plain, per), strict=True):
        products = [own for own in everything if own.design and (own.part, own.association) == (each.part, each.term)]
        needed = list(products[0].design.variables) if products and products[0].design else []
        varied = {name: values for name, values in given.items() if name in needed}
        frame, held = grid(posterior, None, {**varied, time: list(times)}, needed)
        draws.append(np.exp(size * log_ratio(posterior, each, products, typed(posterior.spec, frame))))
        keys: dict[str, Any] = {"cause": each.part, "term": each.term, "per": unit}
        keys |= {f"{name} (data)" if name in _KEYS else name: frame.get(name) for name in given}
        tables.append(pd.DataFrame(keys | {"held": held, "time": frame[time]}))
    table = pd.concat(tables, ignore_index=True)
    table["extrapolated"] = is_after(table["time"].to_numpy(), event.horizon, event.duration)
    return table_or_draws(table, np.concatenate(draws, axis=-1), summary, ci_prob)


def log_ratio(posterior: Posterior, plain: Coefficient, products: list[Coefficient], frame: pd.DataFrame) -> np.ndarray:
    """(chain, draw, row)."""
    columns = [own.design.matrix(frame)[:, own.column] for own in products if own.design]
    indices = [each.index for each in (plain, *products)]
    return posterior.draws.theta[..., indices] @ np.array([np.ones(len(frame)), *columns])


def plot_hazard_ratio(
    posterior: Posterior, times: Any, at: Mapping[str, Any] | None, per: Per, ci_prob: float, ax: GivenAxes
) -> Figure:
    table = pd.DataFrame(hazard_ratio(posterior, times, at, per, True, ci_prob))
    varied = table.columns[table.columns.slice_indexer("per", "held")][1:-1]
    table["curve"] = [
        ", ".join([*(f"{name}={text(row[name])}" for name in varied if pd.notna(row[name])), *filter(None, [row.held])])
        for _, row in table.iterrows()
    ]
    return plots.hazard_ratios(table, str(posterior.spec.time), posterior.likelihood.hazard.event.horizon, ax)

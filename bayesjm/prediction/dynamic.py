"""Dynamic prediction: each subject's chances, given its visits and no event up to a landmark."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm import memory
from bayesjm.data.cohort import Cohort
from bayesjm.inference.posterior import CHUNK, Posterior, summarise, tidy
from bayesjm.parallel import Seed
from bayesjm.prediction.curves import chances, runs
from bayesjm.prediction.history import history_draws, require_draws, thinned
from bayesjm.prediction.subjects import count_measurements
from bayesjm.spec.landmark import snap

_BYTES_A_ROW = 200  # of a table, while it is put together


def require_memory(posterior: Posterior, subjects: int, times: int, draws: int, summary: bool) -> None:
    """A summary holds one subject's draws at a time, at the least, and a row for every subject."""
    cells = times * (1 + len(posterior.likelihood.layout.causes))
    require_draws(posterior, draws, cells * (1 if summary else subjects))
    what = f"A table of {subjects:,} subjects at {times:,} times"
    memory.require(_BYTES_A_ROW * subjects * cells, what, "Ask for fewer at once.")


def state_draws(
    posterior: Posterior, cohort: Cohort, landmark: float, times: np.ndarray, draws: int, seed: int
) -> Iterator[xr.DataArray]:
    """For a few subjects at a time, (chain, draw, id, cause, time). The first "cause" is no event at all."""
    likelihood = posterior.likelihood
    for part in runs(len(cohort), CHUNK / (draws * len(likelihood.layout.sd))):
        subjects = cohort.take(part)
        thetas, b = history_draws(posterior, subjects, draws, seed)
        measurements = count_measurements(subjects)
        for run, values in chances(likelihood, subjects, landmark, times, np.concatenate(thetas), np.concatenate(b)):
            states = label_states(posterior, values, {"id": subjects.ids[run].to_numpy()}, times)
            yield states.assign_coords(measurements=("id", measurements[run]))


def shared_seed(random_seed: Seed) -> int:
    """One from which the same numbers can be drawn again, though the user gave none or a generator."""
    return int(np.random.default_rng(random_seed).integers(2**63))


def spaced_thetas(posterior: Posterior, draws: int) -> np.ndarray:
    """(draw, parameter), chain after chain."""
    return np.concatenate(thinned(posterior, draws))


def label_states(posterior: Posterior, values: np.ndarray, keys: dict[str, Any], times: np.ndarray) -> xr.DataArray:
    """From (draw, *keys, state, time)."""
    return label(posterior, values, keys | {"cause": ["", *posterior.likelihood.hazard.event.causes]}, times)


def label(posterior: Posterior, values: np.ndarray, keys: dict[str, Any], times: np.ndarray) -> xr.DataArray:
    """From (draw, *keys, time), chain after chain. Times past the last follow-up are marked."""
    values = values.reshape(len(posterior.draws.theta), -1, *values.shape[1:])
    coords = {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1]), **keys, "time": times}
    hazard = posterior.likelihood.hazard
    extrapolated = ("time", snap(times, hazard.horizon, hazard.event.duration) > hazard.horizon)
    return xr.DataArray(values, coords | {"extrapolated": extrapolated}, tuple(coords))


def survival(states: xr.DataArray) -> xr.DataArray:
    return states.isel(cause=0, drop=True).rename("survival").copy()


def incidence(states: xr.DataArray) -> xr.DataArray:
    return states.isel(cause=slice(1, None)).rename("incidence")


def table(draws: xr.DataArray, ci_prob: float) -> pd.DataFrame:
    rows = tidy(draws, ci_prob)
    rows["extrapolated"] = np.resize(draws["extrapolated"].values, len(rows))
    if "measurements" in draws.coords:
        rows["measurements"] = draws["measurements"].values.repeat(len(rows) // draws.sizes["id"])
    return rows


def gather(parts: Iterable[xr.DataArray], summary: bool, ci_prob: float) -> pd.DataFrame | xr.DataArray:
    """Join the parts' draws, or summarise each as it comes so that they are never all held."""
    summarise(np.zeros((2, 0)), ci_prob)  # refuse a bad one before the work
    if summary:
        return pd.concat([table(part, ci_prob) for part in parts], ignore_index=True)
    return xr.concat(list(parts), "id", coords="minimal", compat="override", join="override")

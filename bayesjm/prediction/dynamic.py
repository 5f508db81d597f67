"""Dynamic prediction: each subject's chances, given its visits and no event up to a landmark."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm import memory
from bayesjm.data.cohort import Cohort
from bayesjm.data.time_axis import is_after
from bayesjm.inference.intervals import require_probability, tidy
from bayesjm.inference.posterior import CHUNK, Posterior
from bayesjm.parallel import Seed, Workers, progress
from bayesjm.prediction.curves import chances, runs
from bayesjm.prediction.draws import require_draws, thinned
from bayesjm.prediction.history import history_draws
from bayesjm.prediction.landmark import read_start, read_subjects, read_times
from bayesjm.prediction.new_levels import with_new_levels
from bayesjm.prediction.records import count_measurements

_BYTES_A_ROW = 200  # of a table, while it is put together
_IN_A_TASK = 200  # the most subjects
_HERE = Workers()  # in this process, with no progress bar


def predict_states(
    posterior: Posterior,
    history: Any,
    event_data: Any,
    ids: Any,
    landmark: float,
    times: Any,
    draws: int,
    summary: bool,
    random_seed: Seed,
    check_units: bool,
    workers: Workers = _HERE,
) -> Iterator[xr.DataArray]:
    """From a user's request to `state_draws`."""
    landmark = read_start(posterior, landmark)
    times = read_times(posterior, times, landmark)
    cohort = read_subjects(posterior, history, event_data, ids, landmark, check_units)
    require_memory(posterior, len(cohort), len(times), draws, summary)
    return state_draws(posterior, cohort, landmark, times, draws, shared_seed(random_seed), workers)


def require_memory(posterior: Posterior, subjects: int, times: int, draws: int, summary: bool) -> None:
    """A summary holds one subject's draws at a time, at the least, and a row for every subject."""
    cells = times * (1 + len(posterior.likelihood.hazard.causes))
    require_draws(posterior, draws, cells * (1 if summary else subjects))
    what = f"A table of {subjects:,} subjects at {times:,} times"
    memory.require(_BYTES_A_ROW * subjects * cells, what, "Ask for fewer at once.")


def state_draws(
    posterior: Posterior,
    cohort: Cohort,
    landmark: float,
    times: np.ndarray,
    draws: int,
    seed: int,
    workers: Workers = _HERE,
) -> Iterator[xr.DataArray]:
    """For a few subjects at a time, (chain, draw, id, cause, time). The first "cause" is no event at all."""
    posterior = with_new_levels(posterior, cohort, draws, seed)
    predict = partial(_states, landmark=landmark, times=times, draws=draws, seed=seed)
    return in_chunks(predict, posterior, cohort, draws, len(times), workers)


def _states(
    posterior: Posterior, subjects: Cohort, landmark: float, times: np.ndarray, draws: int, seed: int
) -> Iterator[xr.DataArray]:
    thetas, b = map(np.concatenate, history_draws(posterior, subjects, draws, seed))
    measurements = count_measurements(subjects)
    for run, values in chances(posterior.likelihood, subjects, landmark, times, thetas, b):
        states = label_states(posterior, values, {"id": subjects.ids[run].to_numpy()}, times)
        yield states.assign_coords(measurements=("id", measurements[run]))


def in_chunks[Part](
    predict: Callable[[Posterior, Cohort], Iterable[Part]],
    posterior: Posterior,
    cohort: Cohort,
    draws: int,
    times: int,
    workers: Workers,
) -> Iterator[Part]:
    """The parts that `predict` gives for one chunk of the subjects after another, here or on an executor.

    An executor's workers get the draws of θ and their own subjects, and none of the fit's data or draws of b_i.
    """
    likelihood = posterior.likelihood
    size = CHUNK / (draws * max(len(likelihood.layout.sd), 1))
    if workers.executor is None:
        with progress(len(cohort), "Predicting", workers.progressbar) as bar:
            for chunk in runs(len(cohort), size):
                yield from predict(posterior, cohort.take(chunk))
                bar.update(len(chunk))
        return
    cells = times * (1 + len(likelihood.hazard.causes))  # a task's draws all come back at once
    chunks = runs(len(cohort), min(size, CHUNK / (draws * cells), _IN_A_TASK))
    light = Posterior(likelihood, None, replace(posterior.draws, effects=np.empty((0, 0, 0, 0))))
    task = partial(_listed, predict, light)
    for parts in workers.map(task, map(cohort.take, chunks), list(map(len, chunks)), "Predicting"):
        yield from parts


def _listed[Part](
    predict: Callable[[Posterior, Cohort], Iterable[Part]], posterior: Posterior, subjects: Cohort
) -> list[Part]:
    return list(predict(posterior, subjects))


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
    extrapolated = ("time", is_after(times, hazard.event.horizon, hazard.event.duration))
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
    require_probability(ci_prob)  # before the work
    if summary:
        return pd.concat([table(part, ci_prob) for part in parts], ignore_index=True)
    return xr.concat(list(parts), "id", coords="minimal", compat="override", join="override")

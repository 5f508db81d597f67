"""Dynamic prediction of what lies between the landmark and the end of follow-up: states, and numbers of events."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesjm.data.cohort import Cohort
from bayesjm.data.time_axis import is_after
from bayesjm.inference.posterior import Posterior
from bayesjm.likelihood.event.process import EventProcess
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.prediction import dynamic
from bayesjm.prediction.curves import Curves, runs
from bayesjm.prediction.history import history_draws
from bayesjm.prediction.landmark import read_start, read_subjects, read_times
from bayesjm.prediction.many_landmarks import RiskRequest
from bayesjm.prediction.new_levels import with_new_levels
from bayesjm.prediction.occupation import Masses, StateChances
from bayesjm.prediction.records import count_measurements

_STEPS = 80  # of time, for a count
_PAIRS = 20_000  # of a subject and a draw, to work on at a time

type _Given = Callable[[Likelihood, Cohort, float, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def predict_states(posterior: Posterior, request: RiskRequest) -> pd.DataFrame | xr.DataArray:
    if not posterior.spec.states:
        raise ValueError("This needs a multi-state model: see bayesjm.Event(..., state=). Use predict_incidence().")
    return _predict(posterior, request, _chances, "probability", {"state": list(posterior.spec.states)})


def predict_count(posterior: Posterior, request: RiskRequest) -> pd.DataFrame | xr.DataArray:
    names = [part.name for part in posterior.spec.hazards if part.recurrent]
    if not names:
        raise ValueError("This needs a recurrent event: see bayesjm.Event(..., recurrent=True).")
    return _predict(posterior, request, _counts, "count", {"event": names})


def _predict(
    posterior: Posterior, request: RiskRequest, given: _Given, name: str, keys: dict[str, list[str]]
) -> pd.DataFrame | xr.DataArray:
    landmark = read_start(posterior, request.landmark)
    times = read_times(posterior, request.times, landmark)
    cohort = read_subjects(posterior, request.history, request.event_data, request.ids, landmark, request.check_units)
    cells = len(times) * sum(map(len, keys.values()))
    dynamic.require_memory(posterior, len(cohort), cells, request.draws, request.summary)
    seed = dynamic.shared_seed(request.random_seed)
    posterior = with_new_levels(posterior, cohort, request.draws, seed)
    predict = partial(_parts, given=given, keys=keys, landmark=landmark, times=times, draws=request.draws, seed=seed)
    parts = dynamic.in_chunks(predict, posterior, cohort, request.draws, cells, request.workers)
    extrapolated = "time", _is_extrapolated(posterior, times)
    named = (each.rename(name).assign_coords(extrapolated=extrapolated) for each in parts)
    return dynamic.gather(named, request.summary, request.ci_prob)


def _is_extrapolated(posterior: Posterior, times: np.ndarray) -> np.ndarray:
    """Whether each is after the last time at risk of some event. Recurrences may have been recorded for less long."""
    event = posterior.likelihood.hazard.event
    last = event.horizon
    if (fitted := posterior.given_cohort) is not None:
        last = min(rows.stop.max() for rows in fitted.episodes)
    return is_after(times, last, event.duration)


def _parts(
    posterior: Posterior,
    cohort: Cohort,
    given: _Given,
    keys: dict[str, list[str]],
    landmark: float,
    times: np.ndarray,
    draws: int,
    seed: int,
) -> Iterator[xr.DataArray]:
    """For a few subjects at a time, (chain, draw, id, key, time)."""
    thetas, b = map(np.concatenate, history_draws(posterior, cohort, draws, seed))
    for run in runs(len(cohort), _PAIRS / draws):
        subjects = cohort.take(run)
        values = given(posterior.likelihood, subjects, landmark, times, thetas, b[:, run])
        labelled = dynamic.label(posterior, values, {"id": subjects.ids.to_numpy(), **keys}, times)
        yield labelled.assign_coords(measurements=("id", count_measurements(subjects)))


def _chances(
    likelihood: Likelihood, cohort: Cohort, start: float, times: np.ndarray, thetas: np.ndarray, b: np.ndarray
) -> np.ndarray:
    return StateChances(likelihood, cohort, start, times)(thetas, b)


def _counts(likelihood: Likelihood, *arguments: Any) -> np.ndarray:
    recurrent = [process for process in likelihood.events if process.event.recurrent]
    return np.stack([expected_counts(likelihood, process, *arguments) for process in recurrent], axis=2)


def expected_counts(
    likelihood: Likelihood,
    process: EventProcess,
    cohort: Cohort,
    start: float,
    times: np.ndarray,
    thetas: np.ndarray,
    b: np.ndarray,
) -> np.ndarray:
    """(draw, subject, time): ∫ S dR from the start, where R counts the recurrences of one who lives and is at risk."""
    if times.max() == start:
        return np.zeros((*b.shape[:2], len(times)))
    grid = np.linspace(start, times.max(), _STEPS + 1)
    if process.event.span:
        in_step = _renewals(process, cohort, grid, thetas, b)
    else:
        in_step = Masses(process, cohort, grid)(thetas, b)
    if len(likelihood.hazard.causes):
        survival = np.maximum(Curves(likelihood, cohort, start, grid)(thetas, b)[:, :, 0].T, np.finfo(float).tiny)
        in_step = in_step * survival[:-1] * special.exprel(np.diff(np.log(survival), axis=0))  # its mean in the step
    share = np.clip((times[:, None] - grid[:-1]) / np.diff(grid), 0, 1)  # (time, step)
    return np.tensordot(share, in_step, 1).T


def _renewals(process: EventProcess, cohort: Cohort, grid: np.ndarray, thetas: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(step, subject, draw): the expected number of events, if each restarts the baseline's clock.

    The events of a step are put at its middle. One may be followed by more in the same step, as at a constant rate.
    """
    event = process.event
    width = grid[1] - grid[0]
    level = Masses(process, cohort, grid, baseline=False)(thetas, b) / width
    everyone = np.arange(len(cohort))
    waited = grid[0] - cohort.episodes[event.table].renewed(everyone, np.full(len(cohort), grid[0]))
    stratum = event.strata.codes(cohort.subjects) if event.strata else np.zeros(len(cohort), int)
    middles = width * (np.arange(_STEPS) + 0.5)
    counts = np.empty_like(level)
    for i in everyone:
        clock = np.append(max(waited[i], 0) + grid - grid[0], middles)
        own = process.causes[0].baselines[stratum[i]]
        centre = np.log(level[:, i].mean(axis=0))  # apart, the baseline and the rest may each overflow
        cumulative = process.cumulative_baseline(thetas, own, clock, np.array(event.knots), _constant(centre)).T
        first, later = np.split(cumulative, [len(grid)])
        counts[:, i] = _renewal_equation(level[:, i] * np.exp(-centre), np.diff(first, axis=0), later)
    return counts


def _constant(level: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda _: level[:, None]


def _renewal_equation(level: np.ndarray, first: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Arrays are (step, draw). The hazard's mass is `level` times the baseline's.

    That is `first` until the first event. `later` is the baseline's integral from an event to the end of each step.
    """
    by_age = np.diff(later, axis=0)
    none_yet = np.ones(level.shape[1])
    last_event = np.zeros_like(level)  # the chance that it was in each step
    counts = np.empty_like(level)
    for step, own in enumerate(level):
        from_first = none_yet * -np.expm1(-own * first[step])
        from_later = last_event[:step] * -np.expm1(-own * by_age[:step][::-1])
        none_yet = none_yet - from_first
        last_event[:step] -= from_later
        last_event[step] = from_first + from_later.sum(axis=0)
        counts[step] = last_event[step] / special.exprel(-2 * own * later[0])
    return counts

"""The baseline hazard of each event, at covariates of 0 or at their means."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesjm.data.cohort import Episodes
from bayesjm.data.time_axis import is_after
from bayesjm.errors import DataError
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.likelihood.event.process import EventProcess
from bayesjm.likelihood.linear import LinearPredictor, linear_predictor
from bayesjm.prediction import dynamic
from bayesjm.prediction.curves import cuts
from bayesjm.prediction.landmark import read_times
from bayesjm.spec.model import Event


def baseline(posterior: Posterior, times: Any, cumulative: bool, centred: bool, event: str | None) -> xr.DataArray:
    """(chain, draw, cause, time), with a stratum before the time if there are strata.

    Its attributes name the `clock`, and give the `last` time on it that was observed.
    """
    processes = _on_one_clock(posterior, event)
    in_gap_time = bool(processes[0].event.span)
    first = processes[0].event.knots[0]
    last = min(process.event.knots[-1] for process in processes)
    if times is None:
        times = np.linspace(first, last, 101)[1:]
    else:
        times = _read_gaps(times) if in_gap_time else read_times(posterior, times)
    values = [_baseline(posterior, process, times, cumulative, centred) for process in processes]
    strata = processes[0].event.strata
    if strata and all(process.event.strata == strata for process in processes):
        causes = [name for process in processes for name in process.event.causes]
        keys = {"cause": causes, "stratum": list(strata.levels)}
        joined = np.concatenate(values, axis=1)
    else:
        keys = {"cause": [name for process in processes for name in _with_strata(process.event)]}
        joined = np.concatenate([each.reshape(len(each), -1, len(times)) for each in values], axis=1)
    result = dynamic.label(posterior, joined, keys, times).rename("cumulative_hazard" if cumulative else "hazard")
    result = result.assign_coords(extrapolated=("time", is_after(times, last, last - first)))
    return result.assign_attrs(clock="time since the last event" if in_gap_time else posterior.spec.time, last=last)


def _on_one_clock(posterior: Posterior, name: str | None) -> list[EventProcess]:
    """The named event, or else all of them."""
    if posterior.spec.event is None:
        raise ValueError("This needs a joint model, and the model has no event.")
    processes = posterior.likelihood.events
    names = few(posterior.spec.event_parts, 20)
    if name is not None:
        processes = [process for process in processes if name in process.event.causes]
        if not processes:
            raise ValueError(f"The model has no event {name!r}. It has {names}.")
    if len({bool(process.event.span) for process in processes}) > 1:
        raise ValueError(f"Some of {names} count time from the last event, and some do not. Choose one with event=.")
    return list(processes)


def _read_gaps(times: Any) -> np.ndarray:
    gaps = np.atleast_1d(times)
    if gaps.dtype.kind not in "fiu" or gaps.ndim != 1 or not gaps.size or not np.all(np.isfinite(gaps) & (gaps >= 0)):
        raise DataError(f"times must be lengths of time since the last event, from 0 up. Got {times!r}.")
    return gaps.astype(float)


def _with_strata(event: Event) -> list[str]:
    strata = [f", {event.strata.name}={level}" for level in event.strata.levels] if event.strata else [""]
    return [cause + stratum for cause in event.causes for stratum in strata]


def _baseline(
    posterior: Posterior, hazard: EventProcess, times: np.ndarray, cumulative: bool, centred: bool
) -> np.ndarray:
    """(draw, cause, stratum, time), on the baseline's own clock."""
    thetas = posterior.thetas
    event = hazard.event
    if not cumulative and hazard.baseline.parametric and times.min() <= event.time_zero:
        raise DataError(
            f"A {hazard.baseline.wording} hazard is zero or infinite at time {event.time_zero:g}. Ask for later times."
        )
    shift = event.origin - event.knots[0]  # from the baseline's clock to that of the visits
    edges = np.union1d(cuts(posterior.likelihood, event.origin, times + shift) - shift, event.knots)
    levels = _mean_predictor(posterior, hazard).T if centred else np.zeros((len(hazard.causes), len(thetas)))
    changes = centred and not event.span and any(hazard.time_column in design.variables for design in event.designs)
    if changes:  # the first subject's panels end wherever a term of time alone has a step
        whole = Episodes.one_each(np.array([event.origin]), times.max(keepdims=True))
        edges = np.union1d(edges, hazard.panels(posterior.cohort, whole).lo)

    def log_factor(k: int, clock: np.ndarray) -> np.ndarray:
        return levels[k][:, None] + (_change_since_entry(posterior, hazard, k, clock) if changes else 0)

    curves = []
    for k, cause in enumerate(hazard.causes):
        level = partial(log_factor, k)
        if cumulative:
            curves.append([hazard.cumulative_baseline(thetas, own, times, edges, level) for own in cause.baselines])
        else:
            columns, offset = hazard.baseline.columns(times)
            rest = offset + level(times)
            curves.append([np.exp(thetas[:, own] @ columns + rest) for own in cause.baselines])
    return np.moveaxis(np.array(curves), 2, 0)


def _mean_predictor(posterior: Posterior, hazard: EventProcess) -> np.ndarray:
    """(draw, cause): the log hazard less its baseline, on entry and with b_i = 0, averaged over the fit's subjects."""
    cohort = posterior.cohort
    thetas = posterior.thetas.copy()
    rows = hazard.rows_at(cohort, np.arange(len(cohort)), cohort.entry)
    thetas[:, [index for cause in hazard.causes for own in cause.baselines for index in own]] = 0
    b = np.zeros((len(cohort), len(posterior.likelihood.layout.sd)))
    return np.array([(linear_predictor(rows, t, b) - rows.base).reshape(-1, len(b)).mean(axis=1) for t in thetas])


def _change_since_entry(posterior: Posterior, hazard: EventProcess, cause: int, times: np.ndarray) -> np.ndarray:
    """(draw, time): how that mean moves through interactions with time, while markers and covariates are held."""
    cohort = posterior.cohort
    everyone = np.arange(len(cohort))
    on_entry = hazard.frame(cohort, everyone, cohort.entry)
    baseline = {index for own in hazard.causes[cause].baselines for index in own}

    def mean(time: float | np.ndarray) -> np.ndarray:
        frame = on_entry.assign(**{hazard.time_column: time})
        terms = hazard.predictors_given(frame, cohort, everyone, cohort.entry)[cause].terms
        shared = (term for term in terms if term.theta not in baseline and term.level is None)
        means = [term._replace(column=term.column.mean(keepdims=True)) for term in shared]
        return LinearPredictor(np.zeros(1), means).at(posterior.thetas)

    return np.hstack([mean(time) for time in times]) - mean(cohort.entry)

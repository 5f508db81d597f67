"""What a question about risk concerns: a landmark, the times after it, and the subjects who are at risk then."""

from typing import Any

import numpy as np

from bayesjm import memory
from bayesjm.data.cohort import Cohort
from bayesjm.data.columns import Table
from bayesjm.data.ids import match_ids, read_ids, which
from bayesjm.data.time_axis import is_after, snap
from bayesjm.errors import DataError, warn
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.prediction.records import had_event, read_tables, recognise, refuse_events
from bayesjm.spec.landmark import read_landmark, require_on_axis
from bayesjm.spec.model import AnyEvent
from bayesjm.spec.new_data import event_free_until

GRID = 41  # times in a curve, unless they are given
_BYTES_A_TERM = 64  # of the hazard at one node, while its rows are built


def read_start(posterior: Posterior, landmark: Any) -> float:
    """The landmark of a question about risk."""
    if posterior.spec.event is None:
        raise ValueError("This needs a joint model, and the model has no event.")
    return read_landmark(posterior.spec, landmark)


def read_times(posterior: Posterior, times: Any, landmark: float | None = None, name: str = "times") -> np.ndarray:
    """The times as given, or else a grid up to the last follow-up. Without a landmark, they begin at the origin."""
    hazard = posterior.likelihood.hazard
    time_column = str(posterior.spec.time)
    event = hazard.event
    last = hazard.event.horizon
    start = event.origin if landmark is None else read_start(posterior, landmark)
    if times is None:
        if snap(np.array(last), start, event.duration) <= start:
            raise DataError(f"The landmark, {start:g}, is not before the last follow-up, {last:g}. Give {name}=.")
        return np.linspace(start, last, GRID)
    values = np.atleast_1d(times)
    terms = values.size * event.nodes * len(posterior.spec.event_parts) * len(posterior.likelihood.layout)
    memory.require(_BYTES_A_TERM * terms, f"A grid of {values.size:,} times", "Ask for fewer.")
    if values.dtype.kind not in "fiu" or values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise DataError(f"{name} must be finite and numeric, in the unit of {time_column!r}. Got {times!r}.")
    values = snap(values.astype(float), start, event.duration)
    if start > event.origin and (early := values[values < start]).size:
        raise DataError(
            f"{name} must not be before the landmark, {start:g}, but got {few(early)}. Times are on the axis of "
            f"{time_column!r}, not counted from the landmark."
        )
    require_on_axis(event, time_column, values, name)
    return values


def read_horizon(posterior: Posterior, horizon: Any, landmark: float) -> float:
    if horizon is None or np.ndim(horizon) or read_times(posterior, horizon, landmark, "horizon")[0] <= landmark:
        raise DataError(f"The horizon must be one time after the landmark, {landmark:g}. Got {horizon!r}.")
    return float(horizon)


def read_subjects(
    posterior: Posterior, history: Any, event_data: Any, ids: Any, landmark: float, check_units: bool
) -> Cohort:
    """The subjects of the tables, or without any those of the fit, as they were known at the landmark."""
    if history is None and event_data is None:
        cohort = _own_subjects(posterior, ids, landmark)
    else:
        cohort = _listed_subjects(posterior, history, event_data, ids, landmark, check_units)
    if not len(cohort):
        raise DataError(
            "There is no subject to predict. One with no visit up to the landmark needs a row in event_data."
        )
    return cohort


def _own_subjects(posterior: Posterior, ids: Any, landmark: float) -> Cohort:
    """Those named, or else all who are known to be under observation and free of events at the landmark."""
    event = posterior.likelihood.hazard.event
    cohort = posterior.cohort
    failed = had_event(posterior, np.arange(len(cohort)), landmark)
    if ids is None:
        followed = snap(cohort.free_until, landmark, event.duration) >= landmark
        started = entered(event, cohort, landmark)
        if not started.any():  # a landmark just before the earliest entry, such as 0, is the start for everyone
            started[:] = True
        chosen = np.flatnonzero(started & followed & ~failed)
        if not len(chosen):
            raise DataError(
                f"No subject of the fit is followed and free of events at the landmark, {landmark:g}. Choose an "
                "earlier one, or name with ids= those whom you take to be free of events then."
            )
    else:
        chosen = np.unique(match_ids(cohort.ids, ids))
        refuse_events(cohort.ids[chosen], failed[chosen], landmark)
    return up_to(posterior, cohort.take(chosen), landmark)


def _listed_subjects(
    posterior: Posterior, history: Any, event_data: Any, ids: Any, landmark: float, check_units: bool
) -> Cohort:
    """To be in the tables says that a subject is free of events, unless the fit knows that subject and its event."""
    cohort = read_tables(posterior, history, event_data, landmark, check_units)
    failed = had_event(posterior, recognise(posterior, cohort), landmark)
    if ids is not None:
        chosen = np.unique(match_ids(cohort.ids, ids))
        refuse_events(cohort.ids[chosen], failed[chosen], landmark)
        return cohort.take(chosen)
    if failed.all():
        refuse_events(cohort.ids, failed, landmark)
    if failed.any():
        whom = which(cohort.ids, np.flatnonzero(failed))
        warn(f"Left out {whom} who had an event in the fit by the landmark, {landmark:g}.")
    if event_data is None and len(cohort):
        listed = read_ids(Table.of(history, "history"), posterior.spec.group).categories
        if (late := np.flatnonzero(~listed.isin(cohort.ids.astype(str)))).size:
            message = f"Left out {which(listed, late)} with no visit up to the landmark. List them in event_data."
            warn(message)
    return cohort.take(np.flatnonzero(~failed))


def entered(event: AnyEvent, cohort: Cohort, landmark: float) -> np.ndarray:
    return snap(cohort.entry, landmark, event.duration) <= landmark


def at_risk_at(posterior: Posterior, cohort: Cohort, landmark: float) -> np.ndarray:
    """Whether each subject had entered by the landmark and was still followed after it."""
    event = posterior.likelihood.hazard.event
    stop = until_next_gap(event, cohort, landmark).stop
    return entered(event, cohort, landmark) & is_after(stop, landmark, event.duration)


def until_next_gap(event: AnyEvent, cohort: Cohort, landmark: float) -> Cohort:
    """Without the episodes that start after the landmark: an event in the gap before them would not have been seen."""
    episodes = cohort.episodes[-1]
    started = episodes.first | (snap(episodes.start, landmark, event.duration) <= landmark)
    return cohort.with_follow_up(episodes.keep(started))


def up_to(posterior: Posterior, cohort: Cohort, landmark: float) -> Cohort:
    """Forget later visits and the outcome: all that is left of it is that there was no event by the landmark."""
    event = posterior.likelihood.hazard.event
    time_column = str(posterior.spec.time)
    time = snap(cohort.visits[time_column].to_numpy(), landmark, event.duration)
    known = cohort.with_times(time_column, time)
    known = known.keep_visits(np.flatnonzero(time <= landmark))
    varying = [name for name in known.visits if name in event.varying]
    if varying and (unseen := np.flatnonzero(np.diff(known.start) == 0)).size:
        raise DataError(
            f"The hazard needs {varying[0]!r}, which changes over time, but {which(cohort.ids, unseen)} had no visit "
            f"by {landmark:g}. Choose a later landmark, or leave them out."
        )
    return event_free_until(posterior.spec, known, landmark)

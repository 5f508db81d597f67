"""The subjects and the times that a question about risk concerns."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.design.columns import Table
from bayesjm.design.ids import match_ids, read_ids, which
from bayesjm.design.labels import few
from bayesjm.design.new import read_history
from bayesjm.design.spec import Spec
from bayesjm.errors import DataError
from bayesjm.inference.posterior import Posterior

FARTHEST = 100  # follow-ups: a later time can only be a slip of the unit
GRID = 41  # times in a curve, unless they are given


def read_times(posterior: Posterior, times: Any, landmark: float = 0.0, name: str = "times") -> np.ndarray:
    """The times as given, or else a grid from the landmark to the last follow-up."""
    last = posterior._likelihood.hazard.horizon
    start = _numbers(posterior, landmark, "landmark")
    if np.ndim(landmark) or landmark < 0:
        raise DataError(f"The landmark must be one time, not before follow-up starts at 0. Got {few(start)}.")
    if times is None:
        if landmark >= last:
            raise DataError(f"The landmark, {landmark:g}, is not before the last follow-up, {last:g}. Give {name}=.")
        return np.linspace(landmark, last, GRID)
    values = _numbers(posterior, times, name)
    if (early := values[values < landmark]).size:
        raise DataError(
            f"{name} must not be before the landmark, {landmark:g}, but got {few(early)}. Times are on the axis of "
            f"{posterior._spec.time!r}, not counted from the landmark."
        )
    return values


def read_horizon(posterior: Posterior, horizon: Any, landmark: float) -> float:
    if horizon is None or np.ndim(horizon) or read_times(posterior, horizon, landmark, "horizon")[0] == landmark:
        raise DataError(f"The horizon must be one time after the landmark, {landmark!r}. Got {horizon!r}.")
    return float(horizon)


def _numbers(posterior: Posterior, given: Any, name: str) -> np.ndarray:
    values, last = np.atleast_1d(given), posterior._likelihood.hazard.horizon
    if values.dtype.kind not in "fiu" or values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise DataError(f"{name} must be finite and numeric, in the unit of {posterior._spec.time!r}. Got {given!r}.")
    if values.max() > FARTHEST * last:
        raise DataError(
            f"{name} reaches {values.max():g}, over {FARTHEST} times the last follow-up, {last:g}. "
            f"Use the unit of {posterior._spec.time!r}."
        )
    return values.astype(float)


def read_subjects(posterior: Posterior, history: Any, event_data: Any, ids: Any, landmark: float) -> Cohort:
    """The subjects of the tables, or without any those of the fit, as they were known at the landmark."""
    own = history is None and event_data is None
    cohort = posterior._cohort if own else read_history(posterior._spec, history, event_data, landmark=landmark)
    if ids is not None:
        cohort = cohort.take(np.unique(match_ids(cohort.ids, ids)))
    if not len(cohort):
        raise DataError(
            "There is no subject to predict. One with no visit up to the landmark needs a row in event_data."
        )
    if own:
        return up_to(posterior._spec, cohort, landmark)
    if event_data is None and ids is None:
        listed = read_ids(Table.of(history, "history"), posterior._spec.group).categories
        if (late := np.flatnonzero(~listed.isin(cohort.ids.astype(str)))).size:
            message = f"Left out {which(listed, late)} with no visit up to the landmark. List them in event_data."
            warnings.warn(message, stacklevel=4)
    return cohort


def up_to(spec: Spec, cohort: Cohort, landmark: float) -> Cohort:
    """Forget later visits and the outcome: all that is left of it is that there was no event by the landmark."""
    known = cohort.keep_visits(np.flatnonzero(cohort.visits[spec.time].to_numpy() <= landmark))
    varying = [name for name in known.visits if spec.event and name in spec.event.varying]
    if varying and (unseen := np.flatnonzero(np.diff(known.start) == 0)).size:
        raise DataError(
            f"The hazard needs {varying[0]!r}, which changes over time, but {which(cohort.ids, unseen)} had no visit "
            f"by {landmark:g}. Choose a later landmark, or leave them out."
        )
    zeros = np.zeros(len(cohort))
    return replace(known, entry=zeros, stop=zeros + landmark, cause=zeros.astype(np.intp))

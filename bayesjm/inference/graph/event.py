"""The event in the graph: the log hazard at points that span each subject's follow-up, and the record that it gives.

A point is a node of the quadrature, and stands for a cell of time as wide as its weight. The record's distribution is
that of a hazard which is constant within each cell. Cells end at the subject's observed time, and one more point lies
there, so the observed record has the density of the smooth hazard. Any other has the density that it is drawn from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none

from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.data.kaplan_meier import KaplanMeier
from bayesjm.inference.graph.covariates import Covariates, TrajectoryInGraph
from bayesjm.inference.graph.markers import level_effects
from bayesjm.inference.graph.theta import Entries
from bayesjm.inference.groups import EVENT_DIMS, event_record
from bayesjm.likelihood.event.ending import Ending
from bayesjm.likelihood.event.hazards import Hazards
from bayesjm.likelihood.event.process import EventProcess
from bayesjm.simulation.follow_up import FollowUp
from bayesjm.spec.model import HazardLink

_SHORTEST = 1e-15  # wait, relative to its cell, so that rounding never puts an event at the start of follow-up


@dataclass(frozen=True)
class Cells:
    """Each array is (subject, point). The last point is at the subject's `stop`, as are any that are not needed."""

    time: np.ndarray
    start: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, process: Hazards, cohort: Cohort, episodes: Episodes) -> "Cells":
        """Those that fill the episodes."""
        spans = process.panels(cohort, episodes)
        nodes = process.nodes(spans)
        owner = episodes.subject[nodes.owner]
        position = np.arange(len(owner)) - np.searchsorted(owner, owner)
        elapsed = np.cumsum(nodes.weight) - nodes.weight
        shape = len(cohort), position.max() + 2
        end = cohort.stop.copy()
        end[episodes.subject[episodes.last]] = episodes.stop[episodes.last]
        cells = cls(np.tile(cohort.stop[:, None], shape[1]), np.tile(end[:, None], shape[1]), np.zeros(shape))
        cells.time[owner, position] = nodes.time
        cells.start[owner, position] = spans.lo[nodes.span] + (
            elapsed - elapsed[np.searchsorted(nodes.span, nodes.span)]
        )
        cells.width[owner, position] = nodes.weight
        return cells


class LogHazard:
    """Of each cause, at each subject's times. Call it with b, for a result of shape (subject, cause, point)."""

    def __init__(
        self, process: EventProcess | Ending, covariates: Covariates, theta: Entries, times: np.ndarray
    ) -> None:
        parts = process.parts if isinstance(process, Ending) else [process]
        self.parts = [_OfOneFormula(part, covariates, theta, times) for part in parts]

    def __call__(self, b: Any) -> Any:
        return pt.stack([cause for part in self.parts for cause in part(b)], axis=1)


class _OfOneFormula:
    """log h = baseline + γ · covariates + Σ α × association + frailty."""

    def __init__(self, process: EventProcess, covariates: Covariates, theta: Entries, times: np.ndarray) -> None:
        self.process = process
        self.covariates = covariates
        self.theta = theta
        self.shape = times.shape
        self.subject = np.repeat(np.arange(len(times)), times.shape[1])
        self.time = times.ravel()
        self.frame = process.frame(covariates.cohort, self.subject, self.time)
        self.readings = [reading for link in process.event.links for reading in self._readings(link)]

    def __call__(self, b: Any) -> list[Any]:
        theta = self.theta
        baseline, offset = self.process.baseline_matrix(self.frame)
        columns = self.covariates.columns(self.process.event.covariates, self.frame)
        readings = [read(b) for read in self.readings]
        causes = []
        for cause in self.process.causes:
            value = offset + pt.dot(theta[list(chain(*cause.baselines))], baseline)
            if columns:
                value += pt.dot(theta[cause.gamma], pt.stack(columns))
            terms = [theta[alpha] * reading for alpha, reading in zip(cause.associations, readings, strict=True)]
            terms += [b[:, effect, None] for effect in self.process.effects]
            terms += [theta[j] * b[:, k, None] for j, k in zip(cause.loadings, self.process.shared, strict=True)]
            causes.append(pt.add(value.reshape(self.shape), *terms))
        return causes

    def _readings(self, link: HazardLink) -> list[Callable[[Any], Any]]:
        """For each α of a link, what it multiplies, as a function of b."""
        process = self.process
        cohort = self.covariates.cohort
        lagged = process.event.lagged(link, self.time)
        trajectory = TrajectoryInGraph(**vars(process.spec.trajectory_of(link, cohort)), data=self.covariates)
        matrices = link.kind.read(trajectory, self.subject, lagged)
        multipliers = [np.ones(len(self.time)), *(self.covariates.columns(link.by, self.frame) if link.by else [])]
        return [
            partial(self._read, link, lagged, matrix, by, from_zero)
            for by, from_zero in zip(multipliers, link.from_zero(process.time_column), strict=True)
            for matrix in matrices
        ]

    def _read(self, link: HazardLink, lagged: np.ndarray, matrix: Any, multiplier: Any, from_zero: bool, b: Any) -> Any:
        """The matrix has the marker's fixed columns, its random ones, and those of its further factors."""
        marker = self.process.markers[link.marker]
        read = marker.part(link.kind.parameter)
        fixed = len(read.beta)
        terms = [matrix[fixed + j].reshape(self.shape) * b[:, effect, None] for j, effect in enumerate(read.effects)]
        if link.kind.follows_marker:
            frame = self.covariates.cohort.just_before(self.subject, self.process.time_column, lagged)
            further = [] if link.kind.parameter else level_effects(marker, self.theta, frame)
            shared = [matrix[j] * v for j, v in enumerate(further, fixed + len(terms))]
            shared += [pt.dot(self.theta[read.beta], matrix[:fixed])] if fixed else []
            terms += [each.reshape(self.shape) for each in shared]
        if link.zero and from_zero:
            terms.append(-self.process.event.reading_at_zero(link, self.time).reshape(self.shape))
        return multiplier.reshape(self.shape) * pt.add(*terms)


def add_event(
    process: EventProcess | Ending, covariates: Covariates, theta: Entries, b: Any, name: str, predictor: str
) -> None:
    """The hazard runs from each subject's entry to the study's end, since a new record may outlast the observed one."""
    cohort = covariates.cohort
    graph = pm.modelcontext(None)
    afterwards = Episodes.one_each(cohort.stop, np.full(len(cohort), cohort.stop.max()))
    episodes = cohort.episodes[-1]
    intervals = episodes.unknown_part().keep(episodes.width > 0)
    cells = Cells.of(process, cohort, episodes.known_part().followed_by(intervals).followed_by(afterwards))
    log_hazard = LogHazard(process, covariates, theta, cells.time)(b)
    graph.add_coord("point", range(cells.time.shape[1]))
    if len(process.causes) > 1:
        graph.add_coord("cause", process.event.causes)
        log_hazard = pm.Deterministic(predictor, log_hazard, dims=("id", "cause", "point"))
    else:
        log_hazard = pm.Deterministic(predictor, log_hazard[:, 0], dims=("id", "point"))[:, None]
    censoring = FollowUp(cohort, process.time_column).censoring
    record = event_record(cohort)
    pm.CustomDist(
        name,
        log_hazard,
        cells.start,
        cells.width,
        cohort.free_until,
        cohort.stop,
        logp=_log_density,
        dist=partial(_draw, censoring, record),
        support_point=lambda rv, *_: pt.as_tensor(record),
        signature="(c,p),(p),(p),(),()->(2)",
        class_name="TimeToEvent",
        observed=record,
        dims=EVENT_DIMS,
        shape=record.shape,
    )


def cumulative_hazard(log_hazard: Any, exposure: Any) -> Any:
    """Of all causes. A hazard may overflow where there is no exposure."""
    exposure = exposure[..., None, :]
    return pt.sum(exposure * pt.exp(pt.switch(exposure > 0, log_hazard, 0)), axis=(-2, -1))


def _log_density(record: Any, log_hazard: Any, start: Any, width: Any, left: Any, observed_time: Any) -> Any:
    """log h(time) of the cause, unless the record is censored, less H(time).

    An event anywhere in the subject's observed interval is recorded at its right end, which has that probability.
    """
    time = record[..., :1]
    cause = record[..., 1:]
    causes = log_hazard.shape[-2]
    points = log_hazard.shape[-1]
    point = pt.switch(pt.eq(time, observed_time[..., None]), points, pt.sum(start < time, axis=-1, keepdims=True)) - 1
    happened = pt.eq(pt.arange(causes) + 1, cause)[..., None] & pt.eq(pt.arange(points), point)[..., None, :]
    value = pt.sum(pt.switch(happened, log_hazard, 0), axis=(-2, -1))
    value -= cumulative_hazard(log_hazard, pt.clip(time - start, 0, width))
    before = pt.clip(left[..., None] - start, 0, width)
    within = cumulative_hazard(log_hazard, pt.clip(observed_time[..., None] - start, 0, width) - before)
    found = (left < observed_time) & pt.eq(time[..., 0], observed_time) & (cause[..., 0] > 0)
    chance = pt.log1mexp(-pt.switch(found, within, 1)) - cumulative_hazard(log_hazard, before)
    value = pt.switch(found, chance, value)
    possible = (point >= 0) & (time <= start[..., -1:]) & (cause >= 0) & (cause <= causes)
    return pt.switch(possible[..., 0], value, -np.inf)


def _draw(
    censoring: KaplanMeier,
    record: np.ndarray,
    log_hazard: Any,
    start: Any,
    width: Any,
    left: Any,
    right: Any,
    size: Any,
) -> Any:
    """In each cell, each cause has an exponential wait. The first wait that ends inside its cell is the event.

    A censored subject keeps its censoring time. One whose event hid it draws it from the reverse Kaplan-Meier curve.
    """
    if not rv_size_is_none(size):
        log_hazard = pt.broadcast_to(log_hazard, (*size, *tuple(log_hazard.shape)[-2:]))
    wait = pm.Exponential.dist(1, size=log_hazard.shape) * pt.exp(-log_hazard)
    ends = start[..., None, :] + pt.maximum(wait, _SHORTEST * (width + abs(start))[..., None, :])
    by_cause = pt.switch(wait < width[..., None, :], ends, np.inf).min(axis=-1)
    time = by_cause.min(axis=-1)
    time = pt.switch((left < time) & (time < right), right, time)

    stop, cause = record.T
    level = censoring.cumulative_hazard(stop) + pm.Exponential.dist(1, size=time.shape)
    steps = np.append(censoring.cumulative_hazard(censoring.times), np.inf)
    hidden = pt.constant(np.append(censoring.times, stop.max()))[pt.searchsorted(steps, level)]
    limit = pt.switch(cause == 0, stop, hidden)
    return pt.stack([pt.minimum(time, limit), pt.switch(time <= limit, 1 + by_cause.argmin(axis=-1), 0)], axis=-1)

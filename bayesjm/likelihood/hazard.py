"""The rows of the cause-specific hazards."""

from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Cohort
from bayesjm.kernels.densities import POISSON
from bayesjm.likelihood.associations import FEATURES, Trajectory, marker_knots
from bayesjm.likelihood.baseline import Baseline
from bayesjm.likelihood.blocks import Block, Term, cluster_term
from bayesjm.likelihood.layout import Layout
from bayesjm.likelihood.panels import Spans, whole
from bayesjm.spec.model import Event, HazardLink

PANELS = 5  # no panel is wider than the follow-up over this


class Hazard:
    """log h = baseline(t) + covariates(t) · γ + Σ α × association(t), for each cause."""

    def __init__(self, layout: Layout, event: Event) -> None:
        self.layout = layout
        self.event = event
        self.time_column = str(layout.spec.time)
        self.baseline = Baseline(event.baseline, event.knots, event.time_zero)
        self.horizon = event.knots[-1]  # the last follow-up

    def panels(self, cohort: Cohort, subject: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Spans:
        """Cut each subject's interval where its hazard is not smooth, and wherever it is too long.

        Nobody is at risk before the origin, so that part of an interval is left out.
        """
        origin = self.event.origin
        width = self.event.duration / PANELS
        beyond = np.arange(self.horizon + width, np.max(stop, initial=origin), width)
        spans = whole(np.maximum(start, origin), np.maximum(stop, origin)).cut(np.union1d(self._breaks, beyond))
        by_lag = {0.0: [self.event.covariates]}
        for link in self.event.links:
            if link.association.kind != "shared":
                by_lag.setdefault(link.association.lag, []).extend(self.layout.spec.markers[link.marker].designs)
        for lag, designs in by_lag.items():
            spans = spans.cut_at_changes(cohort, subject, self.time_column, designs, origin, lag)
        return spans

    def nodes(self, spans: Spans) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node's span, time and weight."""
        if self.event.baseline == "weibull":
            return spans.nodes(self.event.nodes, self.event.time_zero, singular=True)
        return spans.nodes(self.event.nodes, self.event.origin)

    def record_blocks(self, cohort: Cohort, stop: np.ndarray, cause: np.ndarray) -> list[Block]:
        """Survival from the origin to `stop`, and an event there unless `cause` is 0."""
        subject, time, weight, outcome = self.record_points(cohort, np.full_like(stop, self.event.origin), stop, cause)
        return self.blocks(cohort, subject, time, weight, subject, outcome)

    def record_points(
        self, cohort: Cohort, start: np.ndarray, stop: np.ndarray, cause: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The subject, time, weight and outcome of each node of the integral, and of each event, which weighs 0."""
        spans = self.panels(cohort, np.arange(len(cohort)), start, stop)
        span, time, weight = self.nodes(spans)
        subject = spans.owner[span]
        failed = np.flatnonzero(cause)
        at = np.searchsorted(subject, failed, side="right")
        outcome = np.insert(np.zeros(len(time), int), at, cause[failed])
        subject = np.insert(subject, at, failed)
        time = np.insert(time, at, stop[failed])
        return subject, time, np.insert(weight, at, 0), outcome

    def blocks(
        self,
        cohort: Cohort,
        subject: np.ndarray,
        time: np.ndarray,
        weight: np.ndarray,
        owner: np.ndarray,
        outcome: np.ndarray,
    ) -> list[Block]:
        """A block for each cause, with a row for each of the times. The rows count as those of subject `owner`."""
        event = self.event
        frame = cohort.just_before(subject, self.time_column, time)
        columns, base = self.baseline_matrix(frame)
        baseline = list(columns)
        covariates = list(event.covariates.matrix(frame).T)

        readings = []  # (link, interaction column, coefficient, term): the same for every cause
        for k, link in enumerate(event.links):
            for coefficient, term in self._read(link, cohort, subject, time):
                readings.append((k, 0, coefficient, term))
        for k, link in enumerate(event.links):
            for m, by in enumerate(link.by.matrix(frame).T if link.by else ()):
                plain = [reading for reading in readings if reading[:2] == (k, 0)]
                readings += [(k, 1 + m, c, term._replace(column=term.column * by)) for _, _, c, term in plain]

        blocks = []
        for c, places in enumerate(self.layout.causes):
            terms = [Term(*pair) for pair in zip(covariates, places.gamma, strict=True)]
            terms += [Term(*pair) for pair in zip(baseline, chain(*places.baselines), strict=True)]
            terms += [term._replace(other=places.alpha[k][m, j]) for k, m, j, term in readings]
            blocks.append(Block(POISSON, range(0), owner, outcome == c + 1, weight, base, terms))
        return blocks

    def baseline_matrix(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """`Baseline.columns` at the frame's times, with the columns once for each stratum."""
        columns, base = self.baseline.columns(frame[self.time_column].to_numpy())
        if strata := self.event.strata:
            codes = strata.codes(frame)
            columns = np.concatenate([columns * (codes == level) for level in range(len(strata.levels))])
        return columns, base

    def _read(self, link: HazardLink, cohort: Cohort, subject: np.ndarray, time: np.ndarray) -> list[tuple[int, Term]]:
        """The terms of an association before α multiplies them, each with the number of its α."""
        marker = self.layout.spec.markers[link.marker]
        places = self.layout.markers[link.marker]
        if link.association.kind == "shared":
            ones = np.ones(len(time))
            return [(j, Term(ones, effect=effect)) for j, effect in enumerate(places.effects)]
        time = np.maximum(time - link.association.lag, self.event.origin)
        trajectory = Trajectory(marker, cohort, self.time_column, self.event)
        *columns, constant = FEATURES[link.association.kind].read(trajectory, subject, time)
        fixed = columns[: len(places.beta)]
        random = columns[len(places.beta) :]
        terms = [Term(*pair) for pair in zip(fixed, places.beta, strict=True)]
        terms += [Term(column, effect=effect) for column, effect in zip(random, places.effects, strict=True)]
        for cluster, levels in zip(marker.clusters, places.clusters, strict=True):
            codes = cluster.codes(cohort.just_before(subject, self.time_column, time), unseen=True)
            terms.append(cluster_term(constant, levels, codes))
        return [(0, term) for term in terms if term.column.any()]

    @cached_property
    def _breaks(self) -> np.ndarray:
        event = self.event
        points = [event.origin, self.horizon] if event.baseline == "weibull" else list(event.knots)
        points += event.covariates.knots(self.time_column)
        for link in event.links:
            if link.association.kind != "shared":
                knots = marker_knots(self.layout.spec.markers[link.marker], self.time_column)
                points += list(np.append(knots, event.origin) + link.association.lag)
        edges = np.unique(np.maximum(points, event.origin))
        pieces = np.ceil(np.diff(edges) / event.duration * PANELS - 1e-9).astype(int)
        parts = [np.linspace(lo, hi, n + 1)[1:] for lo, hi, n in zip(edges[:-1], edges[1:], pieces, strict=True)]
        return np.concatenate(parts)

"""The rows of the cause-specific hazards."""

from functools import cached_property

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.design.spec import Event, HazardLink
from bayesjm.kernels.densities import POISSON
from bayesjm.likelihood.associations import FEATURES, Trajectory, marker_knots
from bayesjm.likelihood.baseline import Baseline
from bayesjm.likelihood.blocks import Block, Term, cluster_term
from bayesjm.likelihood.layout import Layout
from bayesjm.likelihood.panels import Spans, whole

PANELS = 5  # no panel is wider than the follow-up over this


class Hazard:
    """log h = baseline(t) + covariates(t) · γ + Σ α × association(t), for each cause."""

    def __init__(self, layout: Layout, event: Event) -> None:
        self.layout, self.event, self.time_column = layout, event, str(layout.spec.time)
        self.baseline, self.horizon = Baseline(event.baseline, event.knots), event.knots[-1]

    def panels(self, cohort: Cohort, subject: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Spans:
        """Cut each subject's interval where its hazard is not smooth, and wherever it is too long."""
        beyond = np.arange(1, np.max(stop, initial=0) / self.horizon * PANELS - PANELS) / PANELS
        spans = whole(start, stop).cut(np.union1d(self._breaks, self.horizon * (1 + beyond)))
        by_lag = {0.0: [self.event.covariates]}
        for link in self.event.links:
            if link.association.kind != "shared":
                by_lag.setdefault(link.association.lag, []).extend(self.layout.spec.markers[link.marker].designs)
        for lag, designs in by_lag.items():
            spans = spans.cut_at_changes(cohort, subject, self.time_column, designs, lag)
        return spans

    def nodes(self, spans: Spans) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node's span, time and weight."""
        return spans.nodes(self.event.nodes, singular=self.event.baseline == "weibull")

    def record_blocks(self, cohort: Cohort, stop: np.ndarray, cause: np.ndarray) -> list[Block]:
        """Survival from 0 to `stop`, and an event there unless `cause` is 0."""
        spans = self.panels(cohort, np.arange(len(cohort)), np.zeros(len(cohort)), stop)
        span, time, weight = self.nodes(spans)
        subject, failed = spans.owner[span], np.flatnonzero(cause)
        at = np.searchsorted(subject, failed, side="right")
        outcome = np.insert(np.zeros(len(time), int), at, cause[failed])
        subject, time = np.insert(subject, at, failed), np.insert(time, at, stop[failed])
        return self.blocks(cohort, subject, time, np.insert(weight, at, 0), subject, outcome)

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
        event, frame = self.event, cohort.at(subject, self.time_column, time)
        columns, base = self.baseline.columns(time)
        strata = [list(columns)]
        if event.strata:
            codes = event.strata.codes(frame)
            strata = [list(columns * (codes == s)) for s in range(len(event.strata.levels))]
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
            for stratum, baseline in zip(strata, places.baselines, strict=True):
                terms += [Term(*pair) for pair in zip(stratum, baseline, strict=True)]
            terms += [term._replace(other=places.alpha[k][m, j]) for k, m, j, term in readings]
            blocks.append(Block(POISSON, range(0), owner, outcome == c + 1, weight, base, terms))
        return blocks

    def _read(self, link: HazardLink, cohort: Cohort, subject: np.ndarray, time: np.ndarray) -> list[tuple[int, Term]]:
        """The terms of an association before α multiplies them, each with the number of its α."""
        marker, places = self.layout.spec.markers[link.marker], self.layout.markers[link.marker]
        if link.association.kind == "shared":
            ones = np.ones(len(time))
            return [(j, Term(ones, effect=effect)) for j, effect in enumerate(places.effects)]
        time = np.maximum(time - link.association.lag, 0)
        trajectory = Trajectory(marker, cohort, self.time_column, self.horizon)
        *columns, constant = FEATURES[link.association.kind].read(trajectory, subject, time)
        fixed, random = columns[: len(places.beta)], columns[len(places.beta) :]
        terms = [Term(*pair) for pair in zip(fixed, places.beta, strict=True)]
        terms += [Term(column, effect=effect) for column, effect in zip(random, places.effects, strict=True)]
        for cluster, levels in zip(marker.clusters, places.clusters, strict=True):
            codes = cluster.codes(cohort.at(subject, self.time_column, time), unseen=True)
            terms.append(cluster_term(constant, levels, codes))
        return [(0, term) for term in terms if term.column.any()]

    @cached_property
    def _breaks(self) -> np.ndarray:
        event = self.event
        points = [0.0, self.horizon] if event.baseline == "weibull" else list(event.knots)
        points += event.covariates.knots(self.time_column)
        for link in event.links:
            if link.association.kind != "shared":
                knots = marker_knots(self.layout.spec.markers[link.marker], self.time_column)
                points += list(np.append(knots, 0) + link.association.lag)
        edges = np.unique(np.maximum(points, 0))
        pieces = np.ceil(np.diff(edges) / self.horizon * PANELS - 1e-9).astype(int)
        parts = [np.linspace(lo, hi, n + 1)[1:] for lo, hi, n in zip(edges[:-1], edges[1:], pieces, strict=True)]
        return np.concatenate(parts)

"""A specification's likelihood: it turns any cohort into rows, and rows into linear predictors."""

from dataclasses import replace

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.kernels.effects import Effects
from bayesjm.kernels.rows import Rows, predictors
from bayesjm.kernels.subject import Subject, log_likelihood_at
from bayesjm.likelihood.blocks import Block, Term, cluster_term, pack
from bayesjm.likelihood.effects.normal import Distribution
from bayesjm.likelihood.families import FAMILIES, LINKS
from bayesjm.likelihood.hazard import Hazard
from bayesjm.likelihood.layout import Layout
from bayesjm.spec.model import Spec


class Likelihood:
    """It holds no data. Rows have a block for each marker, and then one for each cause."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.layout = Layout(spec)
        first = self.layout.sd.start
        partial = np.where(self.layout.partial < 0, -1, self.layout.partial - first)
        self.effects = Effects(self.layout.distribution.code, spec.components, first, partial)
        self._hazard = Hazard(self.layout, spec.event) if spec.event else None

    @property
    def hazard(self) -> Hazard:
        if self._hazard is None:
            raise ValueError("This needs a joint model, and the model has no event.")
        return self._hazard

    def distribution(self, theta: np.ndarray) -> Distribution:
        """That of b_i, at one θ or at (draw, parameter) of them."""
        return self.layout.distribution(self.effects, theta)

    def rows(self, cohort: Cohort, *, event: bool = True) -> Rows:
        """The cohort's observed responses and, unless `event` is False, its event records."""
        observed = ~np.isnan(cohort.y)
        blocks = [self._marker_block(k, cohort, np.flatnonzero(observed[:, k])) for k in range(observed.shape[1])]
        if event and self._hazard:
            blocks += self._hazard.record_blocks(cohort, cohort.stop, cohort.cause)
        return self._pack(blocks, len(cohort))

    def entry_rows(self, cohort: Cohort) -> Rows | None:
        """Survival to entry, by whose marginal probability the likelihood is divided. None if none enters late."""
        if self.spec.event is None or np.all(cohort.entry <= self.spec.event.origin):
            return None
        return self._pack(self.hazard.record_blocks(cohort, cohort.entry, np.zeros(len(cohort), int)), len(cohort))

    def visit_rows(self, cohort: Cohort, marker: int, visit: np.ndarray | None = None) -> Rows:
        """One marker at the given visits, or at all, whether it was measured or not."""
        visit = np.arange(len(cohort.subject)) if visit is None else visit
        return self._pack([self._marker_block(marker, cohort, visit)], len(cohort))

    def hazard_rows(self, cohort: Cohort, subject: np.ndarray, time: np.ndarray) -> Rows:
        """Rows whose η, reshaped to (cause, time), is the log hazard of these subjects, in increasing order."""
        ones = np.ones(len(time))
        return self._pack(self.hazard.blocks(cohort, subject, time, ones, subject, 0 * ones), len(cohort))

    def auxiliary(self, marker: int, theta: np.ndarray) -> list[np.ndarray]:
        """The family's further parameters, from θ along the last axis."""
        return [theta[..., place] for place in self.layout.markers[marker].auxiliary]

    def inverse_link(self, marker: int, eta: np.ndarray) -> np.ndarray:
        return LINKS[self.spec.markers[marker].link].inverse(eta)

    def _pack(self, blocks: list[Block], subjects: int) -> Rows:
        return pack(blocks, subjects, len(self.layout.sd))

    def _marker_block(self, k: int, cohort: Cohort, visit: np.ndarray) -> Block:
        marker = self.spec.markers[k]
        places = self.layout.markers[k]
        frame = cohort.frame(visit)
        terms = [Term(*pair) for pair in zip(marker.fixed.matrix(frame).T, places.beta, strict=True)]
        random = [column for design in marker.random for column in design.matrix(frame).T]
        terms += [Term(column, effect=effect) for column, effect in zip(random, places.effects, strict=True)]
        for cluster, levels in zip(marker.clusters, places.clusters, strict=True):
            terms.append(cluster_term(np.ones(len(visit)), levels, cluster.codes(frame, unseen=True)))
        family = FAMILIES[marker.family]
        y = cohort.y[visit, k]
        n = cohort.trials[visit, k]
        base = marker.offset.matrix(frame).sum(axis=1)
        code = family.codes[marker.link]
        return Block(code, places.auxiliary, cohort.subject[visit], y, n, base, terms, family.constant(y, n))


def hazard_error(likelihood: Likelihood, cohort: Cohort, theta: np.ndarray, b: np.ndarray) -> float:
    """The largest relative change in a subject's cumulative hazard when the nodes of its integral are doubled."""
    event = likelihood.hazard.event
    finer = Likelihood(replace(likelihood.spec, event=replace(event, nodes=2 * event.nodes)))
    survival = replace(cohort, y=cohort.y * np.nan, cause=0 * cohort.cause)
    used, better = (-log_likelihood(each.rows(survival), theta, b[:, None]) for each in (likelihood, finer))
    return float(np.max(np.abs(used - better) / np.maximum(better, 1e-3)))


def linear_predictor(rows: Rows, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Every row's η, given b of shape (subject, effect). Several rows of θ serve equal runs of subjects."""
    thetas = np.array(theta, float, order="C", ndmin=2)
    eta = np.empty(len(rows.y))
    if b.shape != (len(rows.constant), rows.uses.shape[1] - 1) or len(b) % len(thetas):
        raise ValueError(f"b has shape {b.shape}, which does not match the rows.")
    predictors(rows, thetas, np.arange(len(thetas) + 1) * (len(b) // len(thetas)), np.array(b.T, float, order="C"), eta)
    return eta


def log_likelihood(rows: Rows, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
    """log p(data_i | θ, b) of shape (subject, point), given b of shape (subject, point, effect)."""
    if b.shape[::2] != (len(rows.constant), rows.uses.shape[1] - 1):
        raise ValueError(f"b has shape {b.shape}, which does not match the rows.")
    out = np.empty(b.shape[:2])
    points = np.array(b.swapaxes(1, 2), float, order="C")
    log_likelihood_at(rows, np.array(theta, float), Subject.for_rows(rows), points, out)
    return out

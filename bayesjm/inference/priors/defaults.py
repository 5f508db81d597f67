"""Weakly informative priors scaled to the data, and a rough θ from which to start.

A coefficient's scale is the outcome's spread over the spread of its column *given the other columns*. Uncentred
covariates, their interactions and their powers then get priors as weak as centred ones would.
"""

from dataclasses import replace

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.formula.encoding import Design
from bayesjm.inference.priors.hazard import HazardPriors
from bayesjm.inference.priors.spreads import WIDTH, RoughFit, inverse_root, nearest_to_origin, scales
from bayesjm.inference.priors.table import correlation_block, lkj
from bayesjm.likelihood.families import FAMILIES
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import set_covariance
from bayesjm.spec.parameters import POSITIVE
from bayesjm.spec.priors import DEGREES_OF_FREEDOM, Prior

ETA = 2.0  # of the LKJ prior: nearly flat, but zero where G is singular
_DEGREES_OF_FREEDOM = DEGREES_OF_FREEDOM, 8.0


def default_priors(likelihood: Likelihood, cohort: Cohort) -> tuple[tuple[Prior, ...], np.ndarray]:
    """The priors, and the starting θ."""
    defaults = _Defaults(likelihood, cohort)
    return tuple(defaults.priors[place] for place in range(len(likelihood.layout))), defaults.start


def _half_t(scale: float | np.floating) -> Prior:
    return Prior("StudentT", (0.0, float(scale), 3.0), POSITIVE)


class _Defaults:
    def __init__(self, likelihood: Likelihood, cohort: Cohort) -> None:
        self.likelihood = likelihood
        self.layout = likelihood.layout
        self.cohort = cohort
        self.priors: dict[int, Prior] = {}
        self.start = np.zeros(len(self.layout))
        self.root = np.zeros((len(self.layout.sd),) * 2)  # of G at the start
        markers = [self._marker(k) for k in range(len(self.layout.markers))]
        if likelihood.spec.event:
            hazard = HazardPriors(likelihood, cohort, markers)
            self.priors |= hazard.priors
            self.start[list(hazard.start)] = list(hazard.start.values())
        set_covariance(self.layout, self.start, self.root)
        for place in self.layout.partial[self.layout.partial >= 0]:
            self.priors |= lkj(correlation_block(self.layout, place), ETA)
        for index, each in zip(self.layout.shape, self.layout.distribution.parameters(likelihood.spec), strict=True):
            self._set(index, each.prior, each.start)

    def _set(self, place: int, prior: Prior, start: float = 0.0) -> None:
        self.priors[int(place)] = prior
        self.start[place] = start

    def _marker(self, k: int) -> RoughFit:
        marker = self.likelihood.spec.markers[k]
        places = self.layout.markers[k]
        seen = np.flatnonzero(~np.isnan(self.cohort.y[:, k]))
        frame = self.cohort.frame(seen)
        matrix = marker.fixed.matrix(frame)
        offset = marker.offset.matrix(frame).sum(axis=1)
        rough = RoughFit.of(marker, matrix, self.cohort.y[seen, k], self.cohort.trials[seen, k], offset)
        location = rough.location
        spread = rough.spread

        centred = "Intercept" in marker.fixed.columns
        if places.beta:
            width = WIDTH * (spread if centred else np.hypot(spread, location))
            for place, scale, value in zip(places.beta, scales(matrix), rough.beta, strict=True):
                self._set(place, Prior("Normal", (0.0, float(width * scale))), value)
        if centred:
            means = dict(zip(places.beta, matrix.mean(axis=0).tolist(), strict=True))
            del means[intercept := places.beta[marker.fixed.columns.index("Intercept")]]
            self.priors[intercept] = Prior("Normal", (location, WIDTH * spread), centring=tuple(means.items()))

        for place, parameter in zip(places.auxiliary, FAMILIES[marker.family].parameters, strict=True):
            self._set(place, *parameter.default(spread, rough.residual_spread))
        for levels in places.clusters:
            self._set(self.layout.parameters[levels.start].parent, _half_t(spread), 0.4 * rough.residual_spread)
            self.priors |= dict.fromkeys(levels, Prior("Normal", (0.0, 1.0)))

        first = places.effects.start
        for design in marker.random:
            self._effects(first, design, design.matrix(frame), rough)
            first += len(design.columns)
        return rough

    def _effects(self, first: int, design: Design, matrix: np.ndarray, rough: RoughFit) -> None:
        """A block's SDs, and a start at which its effects add equally to the variance wherever time's origin is."""
        effects = range(first, first + len(design.columns))
        unit = inverse_root(matrix)
        self.root[np.ix_(effects, effects)] = rough.residual_spread * unit / 2
        root = rough.spread * unit
        nearest = nearest_to_origin(matrix)
        for effect, column, row in zip(effects, design.columns, root, strict=True):
            prior = _half_t(np.linalg.norm(row))
            if column == "Intercept" and np.count_nonzero(nearest) > 1:
                mix = tuple(zip(effects, nearest.tolist(), strict=True))
                prior = replace(_half_t(np.linalg.norm(nearest @ root)), mix=mix)
            self._set(self.layout.sd[effect], prior)

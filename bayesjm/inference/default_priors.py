"""Weakly informative priors scaled to the data, and a rough θ from which to start.

A coefficient's scale is the outcome's spread over the spread of its column *given the other columns*. Uncentred
covariates, their interactions and their powers then get priors as weak as centred ones would.
"""

from dataclasses import replace

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.design.encoding import Design
from bayesjm.design.spec import Event
from bayesjm.inference.priors import Prior, correlation_block, lkj
from bayesjm.kernels.rows import NO_LEVELS, Rows
from bayesjm.likelihood.associations import FEATURES
from bayesjm.likelihood.families import LINKS
from bayesjm.likelihood.layout import POSITIVE, CausePlaces
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import set_covariance

WIDTH = 2.5  # a coefficient's prior SD, in spreads of the outcome for one spread of its column
ETA = 2.0  # of the LKJ prior: nearly flat, but zero where G is singular
_DEGREES_OF_FREEDOM = Prior("Gamma", (2.0, 0.1), (2.0, np.inf)), 8.0
_AUXILIARY = {  # priors and starting values of parameters that have no unit
    "size": (Prior("LogNormal", (1.5, 2.0), POSITIVE), 3.0),
    "shape": (Prior("LogNormal", (1.5, 2.5), POSITIVE), 3.0),
    "precision": (Prior("LogNormal", (2.5, 2.5), POSITIVE), 10.0),
    "zero_probability": (Prior("Beta", (1.0, 1.0), (0.0, 1.0)), 0.2),
    "df": _DEGREES_OF_FREEDOM,
}


def default_priors(likelihood: Likelihood, cohort: Cohort, rows: Rows) -> tuple[tuple[Prior, ...], np.ndarray]:
    """The priors, and the starting θ."""
    defaults = _Defaults(likelihood, cohort, rows)
    return tuple(defaults.priors[place] for place in range(len(likelihood.layout))), defaults.start


def _root(matrix: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """R, where R Rᵀ is the inverse of the columns' matrix of mean products."""
    weight = np.ones(len(matrix)) if weight is None else weight
    weighted = matrix * np.sqrt(weight / weight.sum())[:, None]
    length = np.linalg.norm(weighted, axis=0)
    length[length == 0] = 1
    return np.linalg.pinv(np.linalg.qr(weighted / length, mode="r")) / length[:, None]


def _scales(matrix: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """One over each column's root mean square, after regressing it on the others."""
    scales = np.linalg.norm(_root(matrix, weight), axis=1)
    return np.where(scales > 0, scales, 1.0)


def _half_t(scale: float | np.floating) -> Prior:
    return Prior("StudentT", (0.0, float(scale), 3.0), POSITIVE)


class _Defaults:
    def __init__(self, likelihood: Likelihood, cohort: Cohort, rows: Rows) -> None:
        self.likelihood, self.layout, self.cohort, self.rows = likelihood, likelihood.layout, cohort, rows
        self.priors: dict[int, Prior] = {}
        self.start = np.zeros(len(self.layout))
        self.root = np.zeros((len(self.layout.sd),) * 2)  # of G at the start
        self.spreads = [self._marker(k) for k in range(len(self.layout.markers))]
        if event := likelihood.spec.event:
            for c, places in enumerate(self.layout.causes):
                self._cause(event, len(self.layout.markers) + c, places)
        set_covariance(self.layout, self.start, self.root)
        for place in self.layout.partial[self.layout.partial >= 0]:
            self.priors |= lkj(correlation_block(self.layout, place), ETA)
        self._shape()

    def _set(self, place: int, prior: Prior, start: float = 0.0) -> None:
        self.priors[int(place)], self.start[place] = prior, start

    def _marker(self, k: int) -> float:
        marker, places = self.likelihood.spec.markers[k], self.layout.markers[k]
        frame = self.cohort.frame(np.flatnonzero(~np.isnan(self.cohort.y[:, k])))
        location, spread = self._location_and_spread(k)

        matrix = marker.fixed.matrix(frame)
        centred = "Intercept" in marker.fixed.columns
        if places.beta:
            scales = _scales(matrix)
            start = np.linalg.lstsq(matrix * scales, np.full(len(matrix), location))[0] * scales
            width = WIDTH * (spread if centred else np.hypot(spread, location))
            for place, scale, value in zip(places.beta, scales, start, strict=True):
                self._set(place, Prior("Normal", (0.0, float(width * scale))), 0.0 if centred else value)
        if centred:
            means = dict(zip(places.beta, matrix.mean(axis=0).tolist(), strict=True))
            del means[intercept := places.beta[marker.fixed.columns.index("Intercept")]]
            self._set(intercept, Prior("Normal", (location, WIDTH * spread), centring=tuple(means.items())), location)

        for place in places.auxiliary:
            name = self.layout.parameters[place].variable
            self._set(place, *((_half_t(spread), 0.6 * spread) if name == "sigma" else _AUXILIARY[name]))
        for levels in places.clusters:
            self._set(self.layout.parameters[levels.start].parent, _half_t(spread), 0.4 * spread)
            self.priors |= dict.fromkeys(levels, Prior("Normal", (0.0, 1.0)))

        first = places.effects.start
        for design in marker.random:
            self._effects(first, design, design.matrix(frame), spread)
            first += len(design.columns)
        return spread

    def _location_and_spread(self, k: int) -> tuple[float, float]:
        """Of the marker on the scale of its linear predictor, less the offset."""
        name, rows = self.likelihood.spec.markers[k].link, self.rows
        y, n, offset = (values[rows.start[k, 0] : rows.start[k, -1]] for values in (rows.y, rows.n, rows.base))
        if name == "identity":
            return float(np.mean(y - offset)), float(np.std(y - offset)) or 1.0
        if name == "log":
            floor = 0.5 if self.likelihood.spec.markers[k].support == "count" else 0.0
            spread = max(float(np.std(np.log(y + floor) - offset)), LINKS[name].spread)
            return float(np.log(y.sum() + floor) - np.logaddexp.reduce(offset)), spread
        return float(LINKS[name].apply((y.sum() + 0.5) / (n.sum() + 1)) - offset.mean()), float(LINKS[name].spread)

    def _effects(self, first: int, design: Design, matrix: np.ndarray, spread: float) -> None:
        """A block's SDs, and a start at which its effects add equally to the variance wherever time's origin is."""
        effects, root = range(first, first + len(design.columns)), spread * _root(matrix)
        self.root[np.ix_(effects, effects)] = root / 2
        nearest = np.clip(0, matrix.min(axis=0), matrix.max(axis=0))  # the data's row nearest the origin
        for effect, column, row in zip(effects, design.columns, root, strict=True):
            prior = _half_t(np.linalg.norm(row))
            if column == "Intercept" and np.count_nonzero(nearest) > 1:
                mix = tuple(zip(effects, nearest.tolist(), strict=True))
                prior = replace(_half_t(np.linalg.norm(nearest @ root)), mix=mix)
            self._set(self.layout.sd[effect], prior)

    def _cause(self, event: Event, block: int, places: CausePlaces) -> None:
        rows, cohort = self.rows, self.cohort
        lo, hi = rows.start[block, [0, -1]]
        weight = rows.n[lo:hi]
        columns, means = {}, dict.fromkeys([*places.gamma, *(p for alpha in places.alpha for p in alpha.flat)], 0.0)
        for shift, place, other, target, levels in rows.terms[rows.first_term[block] : rows.first_term[block + 1]]:
            column = rows.columns[shift + lo : shift + hi]
            if other < 0 and place in places.gamma:
                columns[place], means[place] = column, np.average(column, weights=weight)
            elif other >= 0 and target == 0 and levels == NO_LEVELS:
                means[other] += np.average(column, weights=weight) * self.start[place]
        scales = _scales(np.column_stack([np.ones(hi - lo), *columns.values()]), weight)
        for place, scale in zip(columns, scales[1:], strict=True):
            self._set(place, Prior("Normal", (0.0, float(WIDTH * scale))))

        for link, alpha in zip(event.links, places.alpha, strict=True):
            if link.association.kind == "shared":
                effects = self.layout.markers[link.marker].effects
                spread = 2 * np.linalg.norm(self.root[effects], axis=1)
            else:
                spread = self.spreads[link.marker] * cohort.stop.mean() ** FEATURES[link.association.kind].time_power
            by = [np.ones((len(cohort), 1))]
            if link.by:
                by.append(
                    link.by.matrix(cohort.at(np.arange(len(cohort)), str(self.likelihood.spec.time), cohort.stop))
                )
            for place, scale in zip(alpha.flat, (_scales(np.hstack(by))[:, None] / spread).flat, strict=True):
                self._set(place, Prior("StudentT", (0.0, float(WIDTH * scale), 4.0)))

        rate = float(np.log((rows.y[lo:hi].sum() + 0.5) / np.sum(cohort.stop - cohort.entry)))
        centring = tuple((int(place), float(mean)) for place, mean in means.items() if mean)
        for intercept, *others in places.baselines:
            self._set(intercept, Prior("Normal", (rate, 5.0), centring=centring), rate)
            self.priors |= dict.fromkeys(others, Prior("Normal", (0.0, WIDTH)))
            if event.baseline == "weibull":
                self._set(others[0], Prior("LogNormal", (0.0, 1.0), POSITIVE), 1.0)
            elif event.baseline == "spline":
                self._set(self.layout.parameters[others[-1]].parent, Prior("Normal", (0.0, 0.75), POSITIVE), 0.3)
                for place, scale in zip(others[1:], self.likelihood.hazard.baseline.wiggle_scales, strict=True):
                    self._set(place, Prior("Normal", (0.0, float(scale))))

    def _shape(self) -> None:
        spec = self.likelihood.spec
        for k, place in enumerate(self.layout.shape):
            if spec.distribution == "t":
                self._set(place, *_DEGREES_OF_FREEDOM)
            elif spec.distribution == "skewnormal":
                self._set(place, Prior("Normal", (0.0, 3.0)), 1.0)
            elif k < spec.components - 1:  # the shares of a Dirichlet(2, ..., 2)
                later = spec.components - 1 - k
                self._set(place, Prior("Beta", (2.0, 2.0 * later), (0.0, 1.0)), 1 / (1 + later))
            elif self.layout.parameters[place].bounds == POSITIVE:  # in SDs within a component; 0 would merge two
                self._set(place, Prior("Gamma", (4.0, 1.25), POSITIVE), 2.5)
            else:
                self._set(place, Prior("Normal", (0.0, 2.0)))

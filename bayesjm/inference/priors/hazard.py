"""The default priors of the event's part. They concern the log hazard along the markers' mean trajectories.

An association multiplies a marker's whole mean curve, and the baseline and the covariates must cancel the part that
subjects share. Priors on their raw coefficients would resist that, and so pull the association to 0. Write the log
hazard at b_i = 0 as B θ + W γ + F α, and regress each matrix on those before it. The priors are then on

    θ + (B⁺ W) γ + (B⁺ F) α,    γ + (W⊥⁺ F) α,    and α,

where ⁺ is the least-squares inverse and W⊥ is what B leaves of W. These do not move when a marker gains a constant or a
trend that the hazard's terms can express.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bayesjm.data.cohort import Cohort
from bayesjm.inference.priors.spreads import WIDTH, RoughFit, inverse_root, nearest_to_origin, regress, scales
from bayesjm.likelihood.associations import FEATURES
from bayesjm.likelihood.hazard_design import Grid
from bayesjm.likelihood.layout import CausePlaces
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.spec.model import HazardLink
from bayesjm.spec.parameters import POSITIVE
from bayesjm.spec.priors import Prior

type Centring = tuple[tuple[int, float], ...]

_NEGLIGIBLE = 1e-9  # of a column's size: what rounding leaves of a coefficient that is 0


class HazardPriors:
    """`priors` and `start` are keyed by the place in θ. A parameter that is not in `start` starts at 0."""

    def __init__(self, likelihood: Likelihood, cohort: Cohort, markers: Sequence[RoughFit]) -> None:
        self.likelihood = likelihood
        self.cohort = cohort
        self.markers = markers
        self.event = likelihood.hazard.event
        self.priors: dict[int, Prior] = {}
        self.start: dict[int, float] = {}

        theta = np.zeros(len(likelihood.layout))
        for own, marker in zip(likelihood.layout.markers, markers, strict=True):
            theta[own.beta] = marker.beta
        self.grid = Grid.of(likelihood, cohort)
        design = self.grid.design(likelihood, theta)
        weight = self.grid.row_weights
        # A Weibull's shape is positive, so it cannot be shifted at will: only its intercept is centred.
        baseline = design.baseline[:, ::2] if self.event.baseline == "weibull" else design.baseline
        later = np.hstack([design.covariates, design.associations])
        self.on_baseline = _coefficients(later, baseline, weight)
        self.on_covariates = _coefficients(design.associations, np.hstack([baseline, design.covariates]), weight)
        self.on_covariates = self.on_covariates[baseline.shape[1] :]

        self.covariate_scales = self._covariate_scales()
        for cause, places in enumerate(likelihood.layout.causes, start=1):
            self._baselines(cause, places)
            self._covariates(places)
            for link, alpha in zip(self.event.links, places.alpha, strict=True):
                self._association(link, alpha)

    def _baselines(self, cause: int, places: CausePlaces) -> None:
        cohort = self.cohort
        baseline = self.likelihood.hazard.baseline
        rate = float(np.log((np.count_nonzero(cohort.cause == cause) + 0.5) / np.sum(cohort.stop - cohort.entry)))
        later = [*places.gamma, *places.associations]
        for stratum, weights in zip(places.baselines, np.split(self.on_baseline, len(places.baselines)), strict=True):
            intercept, *others = stratum
            self.priors[intercept] = Prior("Normal", (rate, 5.0), centring=_centring(later, weights[0]))
            self.start[intercept] = rate
            if baseline.kind == "weibull":  # shape - 1 is the coefficient of log time
                log_time = baseline.columns(self.grid.times)[0].T
                scale = scales(log_time, self.grid.weights)[-1]
                self.priors[others[0]] = Prior("Normal", (1.0, float(WIDTH * scale)), POSITIVE)
                self.start[others[0]] = 1.0
                continue
            widths = np.full(len(others), WIDTH)
            if baseline.kind == "spline":
                widths[1:] = baseline.wiggle_scales
                smoothing = self.likelihood.layout.parameters[others[-1]].parent
                self.priors[smoothing] = Prior("Normal", (0.0, 0.75), POSITIVE)
                self.start[smoothing] = 0.3
            for place, width, own in zip(others, widths, weights[1:], strict=True):
                self.priors[place] = Prior("Normal", (0.0, float(width)), centring=_centring(later, own))

    def _covariates(self, places: CausePlaces) -> None:
        for place, scale, weights in zip(places.gamma, self.covariate_scales, self.on_covariates, strict=True):
            centring = _centring(places.associations, weights)
            self.priors[place] = Prior("Normal", (0.0, float(WIDTH * scale)), centring=centring)

    def _covariate_scales(self) -> np.ndarray:
        """Over all the time at risk."""
        hazard = self.likelihood.hazard
        cohort = self.cohort
        subject, time, weight, _ = hazard.record_points(cohort, cohort.entry, cohort.stop, 0 * cohort.cause)
        matrix = self.event.covariates.matrix(cohort.just_before(subject, hazard.time_column, time))
        return scales(np.column_stack([np.ones(len(time)), matrix]), weight)[1:]

    def _association(self, link: HazardLink, alpha: np.ndarray) -> None:
        """`alpha` holds places: a row for the association itself and for each column of `by`."""
        cohort = self.cohort
        by = np.empty((len(cohort), 0))
        if link.by:
            by = link.by.matrix(cohort.just_before(np.arange(len(cohort)), str(self.likelihood.spec.time), cohort.stop))
        at_means = np.eye(len(alpha))  # the association's own prior concerns it at the means of `by`
        at_means[0, 1:] = by.mean(axis=0)
        by_scales = scales(np.column_stack([np.ones(len(by)), by - by.mean(axis=0)]))
        spreads, within_data = self._reading(link)
        combinations = np.kron(at_means, within_data) - np.eye(alpha.size)
        for place, scale, weights in zip(alpha.flat, np.outer(by_scales, 1 / spreads).flat, combinations, strict=True):
            centring = _centring(list(alpha.flat), weights)
            self.priors[int(place)] = Prior("StudentT", (0.0, float(WIDTH * scale), 4.0), centring=centring)

    def _reading(self, link: HazardLink) -> tuple[np.ndarray, np.ndarray]:
        """The spread between subjects of each thing that the link reads, and the combinations of α that have priors."""
        spread = self.markers[link.marker].residual_spread
        if link.association.kind != "shared":
            follow_up = np.mean(self.cohort.stop - self.event.origin)
            return np.array([spread * follow_up ** FEATURES[link.association.kind].time_power]), np.eye(1)
        frame = self.cohort.frame(np.flatnonzero(~np.isnan(self.cohort.y[:, link.marker])))
        spreads = []
        blocks = []
        for design in self.likelihood.spec.markers[link.marker].random:
            # α₀ b₀ + α₁ b₁ = α₀ (b₀ + t b₁) + (α₁ - t α₀) b₁, where t is the edge of the data nearest to 0.
            matrix = design.matrix(frame)
            to_edge = np.eye(len(design.columns))
            if "Intercept" in design.columns:
                to_edge[design.columns.index("Intercept")] = nearest_to_origin(matrix)
            spreads.append(spread * np.linalg.norm(to_edge @ inverse_root(matrix), axis=1))
            blocks.append(2 * np.eye(len(to_edge)) - to_edge.T)  # the inverse of its transpose
        return np.concatenate(spreads), linalg.block_diag(*blocks)


def _coefficients(responses: np.ndarray, matrix: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Those of `regress`, with exact zeros."""
    coefficients = regress(responses, matrix, weight)
    parts = np.abs(coefficients) * np.sqrt(weight @ matrix**2)[:, None]
    return np.where(parts > _NEGLIGIBLE * np.sqrt(weight @ responses**2), coefficients, 0)


def _centring(places: Sequence[int], weights: np.ndarray) -> Centring:
    return tuple((int(place), float(weight)) for place, weight in zip(places, weights, strict=True) if weight)

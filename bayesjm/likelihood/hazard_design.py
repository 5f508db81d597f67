"""The log hazard as a regression: log h = baseline · θ + covariates · γ + associations · α, given β and b_i."""

from dataclasses import dataclass

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.likelihood.likelihood import Likelihood, linear_predictor
from bayesjm.likelihood.panels import whole

_SUBJECTS = 200  # enough to stand for a cohort's covariates
_LEAST_AT_RISK = 0.01  # the weight of a time at which next to nobody is followed


@dataclass(frozen=True)
class HazardDesign:
    """Each matrix is (row, parameter), in the order of θ. They are the same for every cause."""

    baseline: np.ndarray  # stratum after stratum
    covariates: np.ndarray
    associations: np.ndarray

    @classmethod
    def at(
        cls,
        likelihood: Likelihood,
        cohort: Cohort,
        subject: np.ndarray,
        time: np.ndarray,
        theta: np.ndarray,
        b: np.ndarray,
    ) -> "HazardDesign":
        """A row for each of the subjects, in increasing order, at its time. Of θ, only the markers' part is read."""
        hazard = likelihood.hazard
        layout = likelihood.layout
        frame = cohort.just_before(subject, hazard.time_column, time)
        rows = likelihood.hazard_rows(cohort, subject, time)
        markers_alone = theta.copy()
        markers_alone[[place for cause in layout.causes for place in cause.places]] = 0
        associations = np.empty((len(time), len(layout.causes[0].associations)))
        for column, place in zip(associations.T, layout.causes[0].associations, strict=True):
            unit_alpha = markers_alone.copy()
            unit_alpha[place] = 1
            column[:] = (linear_predictor(rows, unit_alpha, b) - rows.base)[: len(time)]
        return cls(hazard.baseline_matrix(frame)[0].T, hazard.event.covariates.matrix(frame), associations)


@dataclass(frozen=True)
class Grid:
    """Some subjects, each at the same times over the whole follow-up, as if none of them ever left."""

    cohort: Cohort
    times: np.ndarray
    weights: np.ndarray  # of the times: the share of the study's time at risk that each stands for

    @classmethod
    def of(cls, likelihood: Likelihood, cohort: Cohort) -> "Grid":
        event = likelihood.hazard.event
        edges = np.union1d(event.knots, np.linspace(event.origin, event.knots[-1], 6))
        _, times, weights = whole(edges[:1], edges[-1:]).cut(edges).nodes(4, event.origin)
        weights = weights * (cohort.at_risk(times) / len(cohort) + _LEAST_AT_RISK)
        return cls(cohort.take(_representatives(likelihood, cohort)), times, weights / weights.sum())

    @property
    def row_weights(self) -> np.ndarray:
        return np.tile(self.weights, len(self.cohort)) / len(self.cohort)

    def design(self, likelihood: Likelihood, theta: np.ndarray) -> HazardDesign:
        """Along the mean trajectories, where b_i = 0. The rows are subject after subject."""
        subject = np.repeat(np.arange(len(self.cohort)), len(self.times))
        b = np.zeros((len(self.cohort), len(likelihood.layout.sd)))
        return HazardDesign.at(likelihood, self.cohort, subject, np.tile(self.times, len(self.cohort)), theta, b)


def _representatives(likelihood: Likelihood, cohort: Cohort) -> np.ndarray:
    """Evenly spaced subjects, with one of each stratum and the extremes of each column, so that no level is missed."""
    event = likelihood.hazard.event
    frame = cohort.just_before(np.arange(len(cohort)), likelihood.hazard.time_column, cohort.stop)
    chosen = [np.linspace(0, len(cohort) - 1, _SUBJECTS).round().astype(np.intp)]
    for design in (event.covariates, *(link.by for link in event.links if link.by)):
        matrix = design.matrix(frame)
        chosen += [matrix.argmin(axis=0), matrix.argmax(axis=0)]
    if event.strata:
        chosen.append(np.unique(event.strata.codes(frame), return_index=True)[1])
    return np.unique(np.concatenate(chosen))

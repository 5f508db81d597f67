"""What the checks read from a data set at a fixed θ. The observed data and the replicates share this code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.inference.conditional import Conditional, conditional, rule_for
from bayesjm.kernels.rows import Rows
from bayesjm.likelihood.families import FAMILIES
from bayesjm.likelihood.likelihood import Likelihood, linear_predictor, log_likelihood

GRID = np.linspace(-2.5, 2.5, 21)  # in population SDs
_STEP = GRID[1] - GRID[0]
_SUBJECTS = 2**14  # whose rows are held at a time


@dataclass(frozen=True)
class Estimates:
    """Of several data sets with the same subjects."""

    likelihood: Likelihood
    cohort: Cohort  # the data sets, end to end
    sd: np.ndarray  # (effect,): of the population
    mean: np.ndarray  # (data set, subject, effect): the empirical Bayes estimates
    variance: np.ndarray  # (data set, subject, effect)
    density: np.ndarray  # (data set, subject, effect, point): of b_ij / sd_j given the subject's data, on GRID
    residual: np.ndarray  # (visit, marker), given the estimates: raw under an identity link, and otherwise Pearson's
    score: np.ndarray  # (data set, parameter)

    @cached_property
    def subject_residuals(self) -> np.ndarray:
        """(power, marker, data set, subject): the mean residual and the mean square. NaN if never measured."""
        out = np.full((2, self.residual.shape[1], len(self.cohort)), np.nan)
        for k, residual in enumerate(self.residual.T):
            seen = ~np.isnan(residual)
            subject, residual = self.cohort.subject[seen], residual[seen]
            visits = np.bincount(subject, minlength=len(self.cohort))
            for power, values in enumerate((residual, residual**2)):
                np.divide(np.bincount(subject, values, len(visits)), visits, out=out[power, k], where=visits > 0)
        return out.reshape(2, -1, *self.mean.shape[:2])

    @property
    def ordered_score(self) -> np.ndarray:
        """With the parameters first that matter most, should there be too many for the replicates."""
        order = {"beta": 0, "sd": 0, "sigma": 0, "corr": 2, "baseline": 3, "cluster": 4}
        rank = [order.get(parameter.variable, 1) for parameter in self.likelihood.layout.parameters]
        return self.score[:, np.argsort(rank, kind="stable")]

    def marker(self, effect: int) -> int:
        return next(k for k, places in enumerate(self.likelihood.layout.markers) if effect in places.effects)

    def leads(self, effect: int) -> np.ndarray:
        """(data set, direction): where a refit would move an effect's centre and SD, and its marker's dispersion."""
        mean, auxiliary = self.mean[..., effect], self.likelihood.layout.markers[self.marker(effect)].auxiliary
        moments = mean.mean(axis=1), np.mean(mean**2 + self.variance[..., effect], axis=1)
        return np.column_stack([*moments, self.score[:, auxiliary]])


def estimate(likelihood: Likelihood, cohort: Cohort, theta: np.ndarray, count: int, densities: bool) -> Estimates:
    """`cohort` holds `count` data sets.

    With delayed entry the score leaves out the term for survival to entry, which all data sets have in common.
    """
    pieces = np.array_split(np.arange(len(cohort)), 1 if count > 1 else -(-len(cohort) // _SUBJECTS))
    cohorts = map(cohort.take, pieces) if len(pieces) > 1 else [cohort]
    *parts, scores = zip(*(_piece(likelihood, each, theta, count, densities) for each in cohorts), strict=True)
    mean, variance, density, residual = map(np.concatenate, parts)
    mean, variance, density = (a.reshape(count, len(cohort) // count, *a.shape[1:]) for a in (mean, variance, density))
    sd = np.sqrt(np.diag(likelihood.distribution(theta).covariance))
    return Estimates(likelihood, cohort, sd, mean, variance, density, residual, np.sum(scores, axis=0))


def _piece(
    likelihood: Likelihood, cohort: Cohort, theta: np.ndarray, count: int, densities: bool
) -> tuple[np.ndarray, ...]:
    # The rough rule will do: its small error is the same for the observed data and the replicates.
    rows = likelihood.rows(cohort)
    fitted = conditional(likelihood, rows, theta, rule_for(likelihood, "rough"), score_groups=count)
    density = np.zeros((*fitted.mean.shape, len(GRID) * densities))
    for effect in range(fitted.mean.shape[1] * densities):
        density[:, effect] = _density(likelihood, rows, theta, fitted, effect)
    variance = np.diagonal(fitted.covariance, axis1=1, axis2=2)
    return fitted.mean, variance, density, _residuals(likelihood, cohort, rows, theta, fitted.mean), fitted.score


def _residuals(likelihood: Likelihood, cohort: Cohort, rows: Rows, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
    eta, out = linear_predictor(rows, theta, b), np.full_like(cohort.y, np.nan)
    for k, marker in enumerate(likelihood.spec.markers):
        own, family = slice(rows.start[k, 0], rows.start[k, -1]), FAMILIES[marker.family]
        arguments = likelihood.inverse_link(k, eta[own]), rows.n[own], *likelihood.auxiliary(k, theta)
        scale = 1.0 if marker.link == "identity" else np.sqrt(np.maximum(family.variance(*arguments), 1e-300))
        out[~np.isnan(cohort.y[:, k]), k] = (rows.y[own] - family.mean(*arguments)) / scale
    return out


def _density(likelihood: Likelihood, rows: Rows, theta: np.ndarray, fitted: Conditional, effect: int) -> np.ndarray:
    """(subject, point). One that is too narrow for the grid is widened in a way that leaves N(0, 1) as it is."""
    spec, sd = likelihood.spec, np.sqrt(fitted.distribution.covariance[effect, effect])
    mean, variance = fitted.mean[:, effect, None] / sd, fitted.covariance[:, effect, effect, None] / sd**2
    narrow = variance < _STEP**2
    mean = mean * np.sqrt((1 - _STEP**2) / (1 - np.minimum(variance, _STEP**2)))
    variance = np.maximum(variance, _STEP**2)
    normal = np.exp(-0.5 / variance * (GRID - mean) ** 2) / np.sqrt(2 * np.pi * variance)
    if spec.distribution == "normal" and not spec.event and all(m.family == "gaussian" for m in spec.markers):
        return normal
    return np.where(narrow, normal, sd * _on_line(rows, theta, fitted, effect, sd * GRID))


def _on_line(rows: Rows, theta: np.ndarray, fitted: Conditional, effect: int, values: np.ndarray) -> np.ndarray:
    """The conditional density of one effect, with the others integrated out as if they were normal given it."""
    mean, covariance = fitted.mean, fitted.covariance
    variance = np.maximum(covariance[:, effect, effect, None], 1e-300)
    b = mean[..., None] + (covariance[:, effect] / variance)[..., None] * (values - mean[:, effect, None])[:, None]
    log_volume = (mean.shape[1] - 1) * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1][:, None] - np.log(variance)
    b = b.swapaxes(1, 2)
    joint = log_likelihood(rows, theta, b) + fitted.distribution.log_density(b)
    return np.exp(np.minimum(np.nan_to_num(joint - fitted.log_marginal[:, None] + log_volume / 2, nan=-np.inf), 50))

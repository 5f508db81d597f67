"""Fits whose θ is known, so that their predictions can be set against exact ones without sampling."""

import numpy as np
import oracle
from scipy import stats

import bayesjm as bj
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling.nuts import Draws, Settings
from bayesjm.likelihood.reported import to_theta


def fit_at(model, truth, subjects=True):
    """Whatever `truth` leaves out, such as a spline's wiggles, is 0."""
    theta = np.tile(np.nan_to_num(to_theta(model._likelihood, truth)), (2, 2, 1))
    draws = Draws(theta, np.zeros((2, 2, 0, 0)), {}, Settings(draws=2, chains=2))
    return bj.Fit(Posterior(model._likelihood, model._problem if subjects else None, draws), model._description)


# The values with which `oracle.joint_study` simulates
PLAIN = {("y", "Intercept"): 0.5, ("y", "t"): 0.1, ("y", "sigma"): 0.6}
PLAIN |= {("id", "sd(Intercept)"): 0.8, ("id", "sd(t)"): 0.25}
PLAIN |= {("status", term): value for term, value in {"Intercept": -2.5, "shape": 1, "x": 0.4, "value(y)": 0.8}.items()}


def plain_model(visits, subjects, event="Surv(stop, status) ~ x", **options):
    return bj.joint("y ~ t + (1 + t || id)", event, visits, subjects, time="t", baseline="weibull", **options)


def plain_study(subjects, seed):
    tables = oracle.joint_study(subjects, seed)
    return fit_at(plain_model(*tables), PLAIN), *tables


def normal_sample(covariance, power=13):
    """(effect, point, 1): a quasi-random sample."""
    return stats.qmc.MultivariateNormalQMC(np.zeros(len(covariance)), covariance, rng=0).random(2**power).T[:, :, None]


def exact_chances(log_hazards, log_likelihood, landmark, times, step=0.02):
    """(state, time), by the midpoint rule in time and by weighting a sample from the distribution of b.

    Each function gives (point, time) log hazards; `log_likelihood` is that of the visits at each point.
    """
    middle = np.arange(step / 2, max(times), step)[None]
    mass = step * np.exp([function(middle) for function in log_hazards])
    total = mass.sum(axis=0)
    alive = np.exp(-np.pad(np.cumsum(total, axis=1), [(0, 0), (1, 0)]))
    weight = np.exp(log_likelihood - np.max(log_likelihood)) * np.ones(len(alive))
    lost = np.einsum("p,cpt->ct", weight, mass / total * -np.diff(alive))
    start, ends = round(landmark / step), np.round(np.array(times) / step).astype(int)
    incidences = np.array([lost[:, start:end].sum(axis=1) for end in ends]).T
    return np.vstack([weight @ alive[:, ends], incidences]) / (weight @ alive[:, start])


def assert_agrees(table, exact, draws):
    """Within four Monte Carlo standard errors, and what the oracle itself may be out by."""
    np.testing.assert_array_less(np.abs(table["mean"] - np.ravel(exact)), 4 * table["sd"] / np.sqrt(draws) + 2e-3)

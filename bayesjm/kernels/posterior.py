"""The density that NUTS follows, with its gradient. A position is the coordinates of θ and then every z_i."""

import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.effects import INVERSE, PRECISION, Effects, chain, derive, standard_density
from bayesjm.kernels.jit import helper, kernel
from bayesjm.kernels.priors import PriorTable, log_prior
from bayesjm.kernels.rows import TILE, Rows, log_likelihood
from bayesjm.kernels.vectors import add, copy, dot, fill, total
from bayesjm.kernels.whitening import Whitening, backward, forward


class Coordinates(NamedTuple):
    """u = centre + matrix · position, except that a parameter under a hierarchical prior is then whitened.

    That is the scalar form of what is done to b_i, with the data's `information` and `pull` on the parameter.
    """

    centre: np.ndarray
    matrix: np.ndarray
    information: np.ndarray
    pull: np.ndarray


@helper
def _hierarchy(priors: PriorTable, coordinates: Coordinates, u: np.ndarray, j: int) -> tuple[float, float]:
    """The variance of parameter j's approximate conditional, and its log's derivative in the parent's u."""
    prior_precision = math.exp(-2.0 * u[priors.parent[j]]) / priors.arguments[j, 1] ** 2
    variance = 1.0 / (coordinates.information[j] + prior_precision)
    return variance, 2.0 * prior_precision * variance


@kernel
def subject_terms(
    rows: Rows,
    effects: Effects,
    whitening: Whitening,
    theta: np.ndarray,
    u: np.ndarray,
    z: np.ndarray,
    b: np.ndarray,
    d_theta: np.ndarray,
    d_u: np.ndarray,
    d_z: np.ndarray,
) -> float:
    """log p(data, z | θ). It writes b, and adds to `d_theta` and `d_u`.

    `d_z` comes in as the gradient in b of any further terms, and goes out as the gradient in z.
    """
    q, subjects = z.shape
    derived = derive(effects, theta)
    d_derived, split = np.zeros(derived.shape[1]), 4 * q * q
    matrices, d_matrices = derived[0, :split].reshape((4, q, q)), d_derived[:split].reshape((4, q, q))
    work = np.empty((2 * q + 7, q, subjects))
    x, d_x, value, ones = work[-1], work[-2], work[-3, 0], work[-4, 0]

    result = forward(whitening, u, matrices[PRECISION], z, b, work)
    result += log_likelihood(rows, theta, b, d_theta, d_z, np.empty((2 * q + 8, TILE)))

    for j in range(q):
        fill(x[j], 0.0)
        for k in range(j + 1):
            add(x[j], matrices[INVERSE, j, k], b[k])
    fill(ones, 1.0)
    standard_density(effects, derived[0, split + 1 :], x, value, d_x, ones, d_derived[split + 1 :])
    result += total(value) - subjects * derived[0, split]
    d_derived[split] = -subjects
    for j in range(q):
        for k in range(j + 1):
            add(d_z[k], matrices[INVERSE, j, k], d_x[j])
            d_matrices[INVERSE, j, k] = dot(d_x[j], b[k])

    backward(whitening, u, b, d_z, work, d_u, d_matrices[PRECISION])
    chain(effects, derived, d_derived, d_theta)
    return result


@kernel
def log_posterior(
    rows: Rows,
    effects: Effects,
    whitening: Whitening,
    priors: PriorTable,
    coordinates: Coordinates,
    further: np.ndarray,
    theta: np.ndarray,
    b: np.ndarray,
    position: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The log density at a position. It writes θ, b and the gradient, adding `further`, other terms' gradient in θ."""
    size = len(theta)
    work = np.zeros((5, size))
    v, u, slope, d_theta, d_u = work[0], work[1], work[2], work[3], work[4]
    copy(d_theta, further)
    for j in range(size):
        u[j] = v[j] = coordinates.centre[j] + dot(coordinates.matrix[j], position)
    result = 0.0
    for j in range(size):
        if priors.parent[j] >= 0:
            variance, _ = _hierarchy(priors, coordinates, u, j)
            u[j] = variance * coordinates.pull[j] + math.sqrt(variance) * v[j]
            result += 0.5 * math.log(variance)

    result += log_prior(priors, u, theta, slope, d_theta, d_u)
    fill(gradient, 0.0)
    z, d_z = position[size:].reshape(b.shape), gradient[size:].reshape(b.shape)
    result += subject_terms(rows, effects, whitening, theta, u, z, b, d_theta, d_u, d_z)

    for j in range(size):
        d_u[j] += slope[j] * d_theta[j]
    for j in range(size):
        if priors.parent[j] >= 0:
            variance, rate = _hierarchy(priors, coordinates, u, j)
            d_u[priors.parent[j]] += rate * (0.5 + d_u[j] * (u[j] - 0.5 * math.sqrt(variance) * v[j]))
            d_u[j] *= math.sqrt(variance)
    for j in range(size):
        add(gradient[:size], d_u[j], coordinates.matrix[j])
    return result

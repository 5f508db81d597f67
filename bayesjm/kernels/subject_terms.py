"""log p(data, z | θ) and its gradient: the likelihood, the density of b_i and the Jacobian of its whitening.

Under a mixture, b_i's conditional has a mode for each component, between which NUTS would rarely move. So the rows
and the whitening may hold a copy of every subject for each component. The copies share z_i, each turns it into its
own component's b_i, and their densities are summed. That is exact, and z_i has one mode.
"""

import math

import numpy as np

from bayesjm.kernels.effects import INVERSE, PRECISION, Effects, chain, derive, standard_density
from bayesjm.kernels.jit import helper, merged
from bayesjm.kernels.rows import Rows, add_by_subject, log_likelihood, new_tile
from bayesjm.kernels.special import LOG_ROOT_2PI
from bayesjm.kernels.vectors import add, dot, fill, multiply, total
from bayesjm.kernels.whitening import Whitening, backward, forward


@helper
def _component_pull(shape: np.ndarray, copies: int, inverse: np.ndarray, b: np.ndarray) -> None:
    """Write into b each component's precision times its mean."""
    q = len(b)
    size = b.shape[1] // copies
    for c in range(copies):
        for k in range(q):
            pull = 0.0
            for j in range(k, q):
                pull += inverse[j, k] * shape[copies + c * q + j]
            fill(b[k, c * size : (c + 1) * size], pull)


@helper
def _sum_components(
    shape: np.ndarray, copies: int, x: np.ndarray, value: np.ndarray, weight: np.ndarray, d_x: np.ndarray
) -> float:
    """Add each copy's own component's density to `value`, and sum over the copies. `weight` gets each one's share."""
    q = len(x)
    size = len(value) // copies
    result = 0.0
    for i in range(size):
        top = -math.inf
        mass = 0.0
        for c in range(copies):
            own = c * size + i
            value[own] += shape[c] - q * LOG_ROOT_2PI
            for j in range(q):
                d_x[j, own] = shape[copies + c * q + j] - x[j, own]
                value[own] -= 0.5 * d_x[j, own] ** 2
            top = max(top, value[own])
        for own in range(i, len(value), size):
            weight[own] = math.exp(value[own] - top)
            mass += weight[own]
        for own in range(i, len(value), size):
            weight[own] /= mass
        result += top + math.log(mass)
    for j in range(q):
        multiply(d_x[j], weight)
    return result


@helper
def _component_gradients(
    shape: np.ndarray,
    copies: int,
    inverse: np.ndarray,
    weight: np.ndarray,
    d_x: np.ndarray,
    d_pull: np.ndarray,
    d_shape: np.ndarray,
    d_inverse: np.ndarray,
) -> None:
    q = len(d_x)
    size = len(weight) // copies
    for c in range(copies):
        lo = c * size
        hi = (c + 1) * size
        d_shape[c] += total(weight[lo:hi])
        for j in range(q):
            mean = copies + c * q + j
            d_shape[mean] -= total(d_x[j, lo:hi])
            for k in range(j + 1):
                upstream = total(d_pull[k, lo:hi])
                d_shape[mean] += upstream * inverse[j, k]
                d_inverse[j, k] += upstream * shape[mean]


@merged
def subject_terms(
    rows: Rows,
    effects: Effects,
    whitening: Whitening,
    copies: int,
    theta: np.ndarray,
    u: np.ndarray,
    z: np.ndarray,
    b: np.ndarray,
    weight: np.ndarray,
    d_theta: np.ndarray,
    d_u: np.ndarray,
    d_z: np.ndarray,
) -> float:
    """It writes b and each copy's posterior `weight`, and adds to `d_theta` and `d_u`.

    z and b are (effect, copy × subject). `d_z` comes in as the gradient in b of any further terms, and goes out as
    the gradient in z.
    """
    q, size = z.shape
    derived = derive(effects, theta)
    d_derived = np.zeros(derived.shape[1])
    split = 4 * q * q
    matrices = derived[0, :split].reshape((4, q, q))
    d_matrices = d_derived[:split].reshape((4, q, q))
    inverse = matrices[INVERSE]
    shape = derived[0, split + 1 :]
    d_shape = d_derived[split + 1 :]
    work = np.empty((2 * q + 6, q, size))
    tile = new_tile(rows)
    x = work[-1]
    d_x = work[-2]
    value = work[-3, 0]

    fill(value, -derived[0, split])
    d_derived[split] = -size / copies
    for j in range(q):
        fill(b[j], 0.0)
    if copies > 1:
        _component_pull(shape, copies, inverse, b)
    forward(whitening, u, matrices[PRECISION], z, b, value, work)
    for j in range(q):
        fill(x[j], 0.0)
        for k in range(j + 1):
            add(x[j], inverse[j, k], b[k])

    if copies > 1:
        add_by_subject(rows, theta, b, value, tile)
        result = _sum_components(shape, copies, x, value, weight, d_x)
        log_likelihood(rows, theta, b, weight, d_theta, d_z, tile)
    else:
        fill(weight, 1.0)
        result = total(value) + log_likelihood(rows, theta, b, weight[:0], d_theta, d_z, tile)
        standard_density(effects, shape, x, value, d_x, weight, d_shape)
        result += total(value)

    for j in range(q):
        for k in range(j + 1):
            add(d_z[k], inverse[j, k], d_x[j])
            d_matrices[INVERSE, j, k] = dot(d_x[j], b[k])
    backward(whitening, u, b, d_z, weight, work, d_u, d_matrices[PRECISION])
    if copies > 1:
        _component_gradients(shape, copies, inverse, weight, d_x, work[2 * q + 2], d_shape, d_matrices[INVERSE])
    chain(effects, derived, d_derived, d_theta)
    return result

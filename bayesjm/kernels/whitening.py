"""The sampler's coordinates for b_i: b = m + L⁻ᵀ z, where m and L Lᵀ approximate its conditional's mean and precision.

With u the unconstrained θ and δ = u - pivot, the approximation is

    L Lᵀ = D H D + G⁻¹,    m = (L Lᵀ)⁻¹ (D² (pull + drift · δ) + G⁻¹ × the prior's mean),

where D scales the effects of a marker that has a residual SD by the pivot's SD over the current one. For a Gaussian
GLMM that is the exact conditional. Whatever its quality, the Jacobian keeps the posterior exact.

Subjects run along the last axis of every array, so that each step of the small matrix algebra is one vector loop.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.jit import helper
from bayesjm.kernels.special import log
from bayesjm.kernels.vectors import add, copy, dot, fill, multiply, subtract_product, total


class Whitening(NamedTuple):
    pivot: np.ndarray  # (parameter,)
    sigma: np.ndarray  # (effect,): the place in θ of the residual SD that scales it, or -1
    information: np.ndarray  # H: (effect, effect, subject)
    pull: np.ndarray  # (effect, subject)
    drift: np.ndarray  # (parameter, effect, subject)


@helper
def _scaling(whitening: Whitening, u: np.ndarray, j: int) -> float:
    place = whitening.sigma[j]
    return 1.0 if place < 0 else math.exp(whitening.pivot[place] - u[place])


@helper
def _solve_lower(factor: np.ndarray, v: np.ndarray) -> None:
    for j in range(len(v)):
        for k in range(j):
            subtract_product(v[j], factor[j, k], v[k])
        multiply(v[j], factor[j, j])


@helper
def _solve_upper(factor: np.ndarray, v: np.ndarray) -> None:
    for j in range(len(v) - 1, -1, -1):
        for k in range(j + 1, len(v)):
            subtract_product(v[j], factor[k, j], v[k])
        multiply(v[j], factor[j, j])


@helper
def forward(
    whitening: Whitening,
    u: np.ndarray,
    precision: np.ndarray,
    z: np.ndarray,
    b: np.ndarray,
    log_jacobian: np.ndarray,
    work: np.ndarray,
) -> None:
    """b comes in as G⁻¹ times the prior's mean, and goes out as b. log |∂b_i/∂z_i| is added to `log_jacobian`.

    `work` is (2 × effect + 3, effect, subject), and `backward` reads it.
    """
    q = len(z)
    factor = work[:q]  # its diagonal holds reciprocals
    pull = work[2 * q]
    solved = work[2 * q + 1]
    for k in range(q):
        scaling = _scaling(whitening, u, k)
        for j in range(k, q):
            fill(factor[j, k], precision[j, k])
            add(factor[j, k], scaling * _scaling(whitening, u, j), whitening.information[j, k])
            for m in range(k):
                subtract_product(factor[j, k], factor[j, m], factor[k, m])
        diagonal = factor[k, k]
        for i in range(len(diagonal)):
            diagonal[i] = 1.0 / math.sqrt(diagonal[i])
            log_jacobian[i] += log(diagonal[i])
        for j in range(k + 1, q):
            multiply(factor[j, k], diagonal)
        fill(pull[k], 0.0)
        add(pull[k], scaling * scaling, whitening.pull[k])
        for p in range(len(u)):
            add(pull[k], scaling * scaling * (u[p] - whitening.pivot[p]), whitening.drift[p, k])
        copy(solved[k], pull[k])
        add(solved[k], 1.0, b[k])
    _solve_lower(factor, solved)
    for k in range(q):
        copy(b[k], z[k])
        add(b[k], 1.0, solved[k])
    _solve_upper(factor, b)


@helper
def backward(
    whitening: Whitening,
    u: np.ndarray,
    b: np.ndarray,
    d_b: np.ndarray,
    weight: np.ndarray,
    work: np.ndarray,
    d_u: np.ndarray,
    d_precision: np.ndarray,
) -> None:
    """Turn `d_b` into the gradient in z, and add the gradients in u and G⁻¹.

    Those of the log Jacobians are included, each with its `weight`. The gradient in `forward`'s incoming b is left
    in ``work[2 × effect + 2]``.
    """
    q = len(b)
    factor = work[:q]
    d_factor = work[q : 2 * q]
    pull = work[2 * q]
    solved = work[2 * q + 1]
    d_pull = work[2 * q + 2]
    _solve_lower(factor, d_b)
    for k in range(q):
        copy(d_pull[k], d_b[k])
    _solve_upper(factor, d_pull)
    for j in range(q):
        for k in range(j + 1):
            fill(d_factor[j, k], 0.0)
            subtract_product(d_factor[j, k], b[j], d_b[k])
            subtract_product(d_factor[j, k], d_pull[j], solved[k])
        subtract_product(d_factor[j, j], weight, factor[j, j])

    for k in range(q - 1, -1, -1):  # the Cholesky factorisation, in reverse
        for j in range(k + 1, q):
            multiply(d_factor[j, k], factor[k, k])
            subtract_product(d_factor[k, k], d_factor[j, k], factor[j, k])
        diagonal = d_factor[k, k]
        reciprocal = factor[k, k]
        for i in range(len(diagonal)):
            diagonal[i] *= 0.5 * reciprocal[i]
        scaling = _scaling(whitening, u, k)
        for j in range(k, q):
            for m in range(k):
                subtract_product(d_factor[j, m], d_factor[j, k], factor[k, m])
                subtract_product(d_factor[k, m], d_factor[j, k], factor[j, m])
            d_precision[j, k] += total(d_factor[j, k])
            change = scaling * _scaling(whitening, u, j) * dot(d_factor[j, k], whitening.information[j, k])
            for place in (whitening.sigma[j], whitening.sigma[k]):
                if place >= 0:
                    d_u[place] -= change
        if whitening.sigma[k] >= 0:
            d_u[whitening.sigma[k]] -= 2.0 * dot(d_pull[k], pull[k])
        for p in range(len(u)):
            d_u[p] += scaling * scaling * dot(d_pull[k], whitening.drift[p, k])

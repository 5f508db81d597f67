"""The distribution of b_i. It is b = M x, where x has a standard shape and M gives b its SDs and correlations.

`derive` turns θ into one flat vector of all that the densities need: four matrices, log |M|, then the shape.

    t            the degrees of freedom; x is a standard multivariate t
    skew normal  each effect's slant, then each one's mean before centring; the entries of x are independent
    mixture      the log weights, then the components' means; each component of x has unit covariance
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.jit import helper, kernel
from bayesjm.kernels.special import LOG_2, LOG_ROOT_2PI, STEP, digamma, log_normal_cdf, reciprocal
from bayesjm.kernels.vectors import fill

NORMAL, STUDENT, SKEW_NORMAL, MIXTURE = range(4)
FACTOR, INVERSE, ROOT, PRECISION = range(4)  # M, M⁻¹, the Cholesky factor of G, and the precision for whitening


class Effects(NamedTuple):
    """The distribution's parameters are ``θ[first:]``: the SDs, the partial correlations, then the shape's."""

    kind: int
    components: int
    first: int
    partial: np.ndarray  # (effect, effect): each partial correlation's place after `first`, or -1


@helper
def _invert(lower: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(lower)):
        out[i, i] = reciprocal(lower[i, i])
        for j in range(i):
            value = 0j
            for k in range(j, i):
                value -= lower[i, k] * out[k, j]
            out[i, j] = value * out[i, i]


@helper
def _shape(effects: Effects, free: np.ndarray, shape: np.ndarray, covariance: np.ndarray) -> None:
    """The shape's entries, and the lower triangle of the covariance of x, from the shape's free parameters."""
    q = len(covariance)
    components = effects.components
    for i in range(q):
        covariance[i, i] = 1.0
    if effects.kind == STUDENT:
        shape[0] = free[0]
        for i in range(q):
            covariance[i, i] = free[0] * reciprocal(free[0] - 2.0)
    elif effects.kind == SKEW_NORMAL:
        for i in range(q):
            shape[i] = free[i]
            shape[q + i] = free[i] * reciprocal(cmath.sqrt(0.5 * math.pi * (1.0 + free[i] * free[i])))
            covariance[i, i] -= shape[q + i] * shape[q + i]
    elif effects.kind == MIXTURE:  # free: the shares that break the stick of weights, then the gaps between means
        rest = 0j
        for c in range(components - 1):
            shape[c] = rest + cmath.log(free[c])
            rest += cmath.log(1.0 - free[c])
        shape[components - 1] = rest
        means = shape[components:]
        for i in range(q):
            centre = 0j
            for c in range(1, components):
                means[c * q + i] = means[(c - 1) * q + i] + free[components - 1 + (c - 1) * q + i]
                centre += cmath.exp(shape[c]) * means[c * q + i]
            for c in range(components):
                means[c * q + i] -= centre
                for j in range(i + 1):
                    covariance[i, j] += cmath.exp(shape[c]) * means[c * q + i] * means[c * q + j]


@helper
def _derive(effects: Effects, free: np.ndarray, matrices: np.ndarray, rest: np.ndarray) -> None:
    """Complex arithmetic, on outputs that start at zero. The last two matrices are scratch."""
    q = len(effects.partial)
    used = len(effects.partial)
    factor = matrices[FACTOR]
    inverse = matrices[INVERSE]
    root = matrices[ROOT]
    precision = matrices[PRECISION]
    spread = matrices[4]
    scratch = matrices[5]
    for i in range(q):
        length = free[i]
        for j in range(i):
            if effects.partial[i, j] >= 0:
                partial = free[effects.partial[i, j]]
                root[i, j] = length * partial
                length *= cmath.sqrt((1.0 - partial) * (1.0 + partial))
                used += 1
        root[i, i] = length
    _shape(effects, free[used:], rest[1:], spread)
    for j in range(q):  # Cholesky factor S of the covariance of x; then M = root S⁻¹
        for i in range(j, q):
            for k in range(j):
                spread[i, j] -= spread[i, k] * spread[j, k]
        pivot = reciprocal(cmath.sqrt(spread[j, j]))
        for i in range(j, q):
            spread[i, j] *= pivot
    _invert(spread, scratch)
    for i in range(q):
        for k in range(i + 1):
            for j in range(k + 1):
                factor[i, j] += root[i, k] * scratch[k, j]
        rest[0] += cmath.log(factor[i, i])
    _invert(factor, inverse)
    # The bulk of a t follows its scale and not its variance, and a mixture is whitened one component at a time.
    _invert(root if effects.kind == SKEW_NORMAL else factor, scratch)
    for k in range(q):
        for i in range(k + 1):
            for j in range(k + 1):
                precision[i, j] += scratch[k, i] * scratch[k, j]


@kernel
def derive(effects: Effects, theta: np.ndarray) -> np.ndarray:
    """Row 0 is the derived vector, and row 1 + j its derivative in ``θ[first + j]``, exact by a complex step."""
    q = len(effects.partial)
    count = len(theta) - effects.first
    shape = (0, 1, 2 * q, effects.components * (q + 1))[effects.kind]
    out = np.empty((1 + count, 4 * q * q + 1 + shape))
    free = np.empty(count, np.complex128)
    work = np.empty(6 * q * q + 1 + shape, np.complex128)
    matrices = work[: 6 * q * q].reshape((6, q, q))
    rest = work[6 * q * q :]
    for j in range(count):
        for k in range(count):
            free[k] = complex(theta[effects.first + k], STEP if k == j else 0.0)
        for k in range(len(work)):
            work[k] = 0j
        _derive(effects, free, matrices, rest)
        for k in range(out.shape[1]):
            value = work[k if k < 4 * q * q else k + 2 * q * q]
            out[0, k] = value.real
            out[1 + j, k] = value.imag / STEP
    return out


@helper
def chain(effects: Effects, derived: np.ndarray, d_derived: np.ndarray, d_theta: np.ndarray) -> None:
    """Add to `d_theta` what a gradient in the derived vector implies."""
    for k in range(len(d_derived)):
        if d_derived[k] != 0.0:  # the inverses may be infinite where nothing uses them
            for j in range(len(derived) - 1):
                d_theta[effects.first + j] += derived[1 + j, k] * d_derived[k]


@kernel
def standard_density(
    effects: Effects,
    shape: np.ndarray,
    x: np.ndarray,
    value: np.ndarray,
    d_x: np.ndarray,
    weight: np.ndarray,
    d_shape: np.ndarray,
) -> None:
    """The log density of the first ``len(value)`` columns of x, and its gradient in them.

    The gradient in the shape, summed with the given weights, is added to `d_shape`.
    """
    q = len(x)
    size = len(value)
    fill(value, -q * LOG_ROOT_2PI)
    if effects.kind == NORMAL:
        for j in range(q):
            row = x[j]
            d_row = d_x[j]
            for i in range(size):
                value[i] -= 0.5 * row[i] * row[i]
                d_row[i] = -row[i]
    elif effects.kind == STUDENT:
        df = shape[0]
        constant = math.lgamma(0.5 * (df + q)) - math.lgamma(0.5 * df) - 0.5 * q * math.log(0.5 * df)
        d_constant = 0.5 * (digamma(0.5 * (df + q)) - digamma(0.5 * df) - q / df)
        for i in range(size):
            square = 0.0
            for j in range(q):
                square += x[j, i] * x[j, i]
            log_term = math.log1p(square / df)
            pull = (df + q) / (df + square)
            value[i] += constant - 0.5 * (df + q) * log_term
            d_shape[0] += weight[i] * (d_constant - 0.5 * log_term + 0.5 * pull * square / df)
            for j in range(q):
                d_x[j, i] = -pull * x[j, i]
    elif effects.kind == SKEW_NORMAL:
        for j in range(q):
            for i in range(size):
                point = x[j, i] + shape[q + j]
                log_cdf, ratio = log_normal_cdf(shape[j] * point)
                value[i] += LOG_2 - 0.5 * point * point + log_cdf
                d_x[j, i] = shape[j] * ratio - point
                d_shape[j] += weight[i] * ratio * point
                d_shape[q + j] += weight[i] * d_x[j, i]
    else:
        _mixture(effects.components, shape, x, value, d_x, weight, d_shape)


@helper
def _component(components: int, shape: np.ndarray, x: np.ndarray, i: int, c: int) -> float:
    result = shape[c]
    for j in range(len(x)):
        result -= 0.5 * (x[j, i] - shape[components + c * len(x) + j]) ** 2
    return result


@helper
def _mixture(
    components: int,
    shape: np.ndarray,
    x: np.ndarray,
    value: np.ndarray,
    d_x: np.ndarray,
    weight: np.ndarray,
    d_shape: np.ndarray,
) -> None:
    q = len(x)
    for i in range(len(value)):
        top = -math.inf
        mass = 0.0
        for c in range(components):
            top = max(top, _component(components, shape, x, i, c))
        for c in range(components):
            mass += math.exp(_component(components, shape, x, i, c) - top)
        value[i] += top + math.log(mass)
        for j in range(q):
            d_x[j, i] = 0.0
        for c in range(components):
            share = math.exp(_component(components, shape, x, i, c) - top) / mass
            d_shape[c] += weight[i] * share
            for j in range(q):
                pull = share * (x[j, i] - shape[components + c * q + j])
                d_x[j, i] -= pull
                d_shape[components + c * q + j] += weight[i] * pull

"""The priors' log densities, up to constants, and the map from unconstrained u to θ."""

import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.jit import helper, kernel

NORMAL, STUDENT, LAPLACE, GAMMA, INVERSE_GAMMA, LOG_NORMAL, BETA = range(7)


class PriorTable(NamedTuple):
    """Parameter j's prior is on ``θ[j] + centring[j] · θ``, truncated to its bounds."""

    kind: np.ndarray
    arguments: np.ndarray  # (parameter, 3)
    bounds: np.ndarray  # (parameter, 2)
    parent: np.ndarray  # for a normal prior whose SD is itself a parameter, that one's place; else -1
    centring: np.ndarray  # (parameter, parameter)


@helper
def _constrain(u: float, lower: float, upper: float) -> tuple[float, float, float, float]:
    """θ, dθ/du, log |dθ/du| and the derivative of the last."""
    if lower == -math.inf and upper == math.inf:
        return u, 1.0, 0.0, 0.0
    if upper == math.inf:
        return lower + math.exp(u), math.exp(u), u, 1.0
    if lower == -math.inf:
        return upper - math.exp(u), -math.exp(u), u, 1.0
    share, rest = 1.0 / (1.0 + math.exp(-u)), 1.0 / (1.0 + math.exp(u))
    slope = (upper - lower) * share * rest
    return lower + (upper - lower) * share, slope, math.log(slope), rest - share


@helper
def _density(kind: int, x: float, a: float, b: float, c: float, lower: float, upper: float) -> tuple[float, float]:
    z = (x - a) / b
    if kind == NORMAL:
        return -0.5 * z * z - math.log(b), -z / b
    if kind == STUDENT:
        return -0.5 * (c + 1.0) * math.log1p(z * z / c), -(c + 1.0) * z / ((c + z * z) * b)
    if kind == LAPLACE:
        return -abs(z), -math.copysign(1.0, z) / b
    if kind == GAMMA:
        return (a - 1.0) * math.log(x) - b * x, (a - 1.0) / x - b
    if kind == INVERSE_GAMMA:
        return -(a + 1.0) * math.log(x) - b / x, (b / x - a - 1.0) / x
    if kind == LOG_NORMAL:
        z = (math.log(x) - a) / b
        return -0.5 * z * z - math.log(x), -(z / b + 1.0) / x
    left, right = x - lower, upper - x
    return (a - 1.0) * math.log(left) + (b - 1.0) * math.log(right), (a - 1.0) / left - (b - 1.0) / right


@kernel
def log_prior(
    priors: PriorTable, u: np.ndarray, theta: np.ndarray, slope: np.ndarray, d_theta: np.ndarray, d_u: np.ndarray
) -> float:
    """The log prior density of u. It writes θ and dθ/du; the gradient is what it adds to ``d_u + slope * d_theta``."""
    result = 0.0
    for j in range(len(u)):
        theta[j], slope[j], log_slope, d_log_slope = _constrain(u[j], priors.bounds[j, 0], priors.bounds[j, 1])
        result += log_slope
        d_u[j] += d_log_slope
    for j in range(len(u)):
        a, b, c = priors.arguments[j]
        x, parent = theta[j], priors.parent[j]
        for k in range(len(u)):
            x += priors.centring[j, k] * theta[k]
        if parent >= 0:
            b *= theta[parent]
            d_theta[parent] += ((x / b) ** 2 - 1.0) / theta[parent]
        value, gradient = _density(priors.kind[j], x, a, b, c, priors.bounds[j, 0], priors.bounds[j, 1])
        result += value
        d_theta[j] += gradient
        for k in range(len(u)):
            d_theta[k] += priors.centring[j, k] * gradient
    return result

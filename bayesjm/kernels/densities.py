"""Each family's log density in its linear predictor η, with derivatives. Terms in the data alone are left out.

Every function writes into ``out``, whose rows are the value, its first and second derivatives in η, and its
derivatives in the family's two auxiliary parameters. It writes only the rows of the parameters that it has.
"""

import math

import numpy as np

from bayesjm.kernels.jit import helper
from bayesjm.kernels.special import digamma, exp, log, log_normal_cdf, trigamma

GAUSSIAN, STUDENT, GAMMA, BETA, LOGIT, PROBIT, CLOGLOG = range(7)
POISSON, NEGATIVE_BINOMIAL, ZERO_POISSON, ZERO_NEGATIVE = range(7, 11)
VALUE, SLOPE, CURVATURE, FIRST, SECOND = range(5)


@helper
def evaluate(
    code: int, y: np.ndarray, n: np.ndarray, eta: np.ndarray, first: float, second: float, out: np.ndarray, at: int
) -> None:
    """Fill ``out[:, at : at + len(eta)]``. `n` is a binomial's trials, or a Poisson row's exposure."""
    end = at + len(eta)
    value = out[VALUE, at:end]
    slope = out[SLOPE, at:end]
    curvature = out[CURVATURE, at:end]
    d_first = out[FIRST, at:end]
    d_second = out[SECOND, at:end]
    if code == GAUSSIAN:
        _gaussian(y, eta, first, value, slope, curvature, d_first)
    elif code == POISSON:
        _poisson(y, n, eta, value, slope, curvature)
    elif code == LOGIT:
        _logit(y, n, eta, value, slope, curvature)
    elif code == PROBIT:
        _probit(y, n, eta, value, slope, curvature)
    elif code == CLOGLOG:
        _cloglog(y, n, eta, value, slope, curvature)
    elif code == NEGATIVE_BINOMIAL:
        _negative_binomial(y, eta, first, value, slope, curvature, d_first)
    elif code == STUDENT:
        _student(y, eta, first, second, value, slope, curvature, d_first, d_second)
    elif code == GAMMA:
        _gamma(y, eta, first, value, slope, curvature, d_first)
    elif code == BETA:
        _beta(y, eta, first, value, slope, curvature, d_first)
    elif code == ZERO_POISSON:
        _poisson(y, n, eta, value, slope, curvature)
        _inflate(y, first, value, slope, curvature, d_second, d_first)
    else:
        _negative_binomial(y, eta, first, value, slope, curvature, d_first)
        _inflate(y, second, value, slope, curvature, d_first, d_second)


type Vector = np.ndarray


@helper
def _gaussian(y: Vector, eta: Vector, sigma: float, value: Vector, slope: Vector, curve: Vector, d: Vector) -> None:
    inverse = 1.0 / sigma
    log_sigma = math.log(sigma)
    for i in range(len(eta)):
        z = (y[i] - eta[i]) * inverse
        value[i] = -0.5 * z * z - log_sigma
        slope[i] = z * inverse
        curve[i] = -inverse * inverse
        d[i] = (z * z - 1.0) * inverse


@helper
def _poisson(y: Vector, n: Vector, eta: Vector, value: Vector, slope: Vector, curve: Vector) -> None:
    """Also a hazard's row: an event has y = 1 and n = 0, and a quadrature node has y = 0 and its weight for n."""
    for i in range(len(eta)):
        mean = n[i] * exp(eta[i])
        value[i] = y[i] * eta[i] - mean
        slope[i] = y[i] - mean
        curve[i] = -mean


@helper
def _logit(y: Vector, n: Vector, eta: Vector, value: Vector, slope: Vector, curve: Vector) -> None:
    for i in range(len(eta)):
        odds = exp(-abs(eta[i]))
        larger = 1.0 / (1.0 + odds)
        positive = eta[i] > 0.0
        value[i] = (y[i] - (n[i] if positive else 0.0)) * eta[i] - n[i] * log(1.0 + odds)
        slope[i] = y[i] - n[i] * larger * (1.0 if positive else odds)
        curve[i] = -n[i] * odds * larger * larger


@helper
def _probit(y: Vector, n: Vector, eta: Vector, value: Vector, slope: Vector, curve: Vector) -> None:
    for i in range(len(eta)):
        value[i] = slope[i] = curve[i] = 0.0
        for sign, count in ((1.0, y[i]), (-1.0, n[i] - y[i])):
            if count > 0.0:
                log_p, ratio = log_normal_cdf(sign * eta[i])
                value[i] += count * log_p
                slope[i] += count * sign * ratio
                curve[i] -= count * ratio * (ratio + sign * eta[i])


@helper
def _cloglog(y: Vector, n: Vector, eta: Vector, value: Vector, slope: Vector, curve: Vector) -> None:
    for i in range(len(eta)):
        rate = exp(eta[i])
        p = -math.expm1(-rate)
        ratio = rate * math.exp(-rate) / p
        failures = (n[i] - y[i]) * rate
        value[i] = y[i] * math.log(p) - failures
        slope[i] = y[i] * ratio - failures
        curve[i] = y[i] * ratio * (1.0 - rate - ratio) - failures


@helper
def _negative_binomial(
    y: Vector, eta: Vector, size: float, value: Vector, slope: Vector, curve: Vector, d: Vector
) -> None:
    log_size = math.log(size)
    at_size = math.lgamma(size)
    slope_at_size = digamma(size)
    for i in range(len(eta)):
        if i > 0 and y[i] == y[i - 1]:  # as it is over the points of a quadrature rule
            value[i] = value[i - 1]
            d[i] = d[i - 1]
        else:
            value[i] = math.lgamma(y[i] + size) - at_size
            d[i] = digamma(y[i] + size) - slope_at_size
    for i in range(len(eta)):
        log_odds = eta[i] - log_size
        odds = exp(-abs(log_odds))
        positive = log_odds > 0.0
        larger = 1.0 / (1.0 + odds)
        log_total = log(1.0 + odds) + (log_odds if positive else 0.0)
        value[i] += y[i] * log_odds - (y[i] + size) * log_total
        slope[i] = y[i] - (y[i] + size) * larger * (1.0 if positive else odds)
        curve[i] = -(y[i] + size) * odds * larger * larger
        d[i] -= log_total + slope[i] / size


@helper
def _student(
    y: Vector,
    eta: Vector,
    sigma: float,
    df: float,
    value: Vector,
    slope: Vector,
    curve: Vector,
    d_sigma: Vector,
    d_df: Vector,
) -> None:
    constant = math.lgamma(0.5 * (df + 1.0)) - math.lgamma(0.5 * df) - 0.5 * math.log(df * math.pi) - math.log(sigma)
    d_constant = 0.5 * (digamma(0.5 * (df + 1.0)) - digamma(0.5 * df) - 1.0 / df)
    for i in range(len(eta)):
        z = (y[i] - eta[i]) / sigma
        weight = (df + 1.0) / (df + z * z)
        log_term = log(1.0 + z * z / df)
        value[i] = constant - 0.5 * (df + 1.0) * log_term
        slope[i] = weight * z / sigma
        curve[i] = -weight * (df - z * z) / ((df + z * z) * sigma * sigma)
        d_sigma[i] = (weight * z * z - 1.0) / sigma
        d_df[i] = d_constant - 0.5 * log_term + 0.5 * weight * z * z / df


@helper
def _gamma(y: Vector, eta: Vector, shape: float, value: Vector, slope: Vector, curve: Vector, d: Vector) -> None:
    constant = shape * math.log(shape) - math.lgamma(shape)
    d_constant = math.log(shape) + 1.0 - digamma(shape)
    for i in range(len(eta)):
        log_ratio = log(y[i]) - eta[i]
        ratio = exp(log_ratio)
        value[i] = constant + shape * (log_ratio - ratio)
        slope[i] = shape * (ratio - 1.0)
        curve[i] = -shape * ratio
        d[i] = d_constant + log_ratio - ratio


@helper
def _beta(y: Vector, eta: Vector, precision: float, value: Vector, slope: Vector, curve: Vector, d: Vector) -> None:
    constant = math.lgamma(precision)
    d_constant = digamma(precision)
    for i in range(len(eta)):
        mean = 1.0 / (1.0 + exp(-eta[i]))
        rest = 1.0 / (1.0 + exp(eta[i]))
        a = mean * precision
        b = rest * precision
        log_y = math.log(y[i])
        log_rest = math.log1p(-y[i])
        d_a = log_y - digamma(a)
        d_b = log_rest - digamma(b)
        value[i] = constant - math.lgamma(a) - math.lgamma(b) + a * log_y + b * log_rest
        slope[i] = a * rest * (d_a - d_b)
        curve[i] = slope[i] * (rest - mean) - a * rest * a * rest * (trigamma(a) + trigamma(b))
        d[i] = d_constant + mean * d_a + rest * d_b


@helper
def _inflate(y: Vector, zero: float, value: Vector, slope: Vector, curve: Vector, d: Vector, d_zero: Vector) -> None:
    """Turn a count density, already written, into its mixture with a point mass at zero."""
    log_rest = math.log1p(-zero)
    for i in range(len(y)):
        if y[i] > 0.0:
            value[i] += log_rest
            d_zero[i] = -1.0 / (1.0 - zero)
        else:
            chance = exp(value[i])
            both = zero + (1.0 - zero) * chance
            share = (1.0 - zero) * chance / both
            value[i] = math.log(both)
            curve[i] = share * curve[i] + share * slope[i] * (1.0 - share) * slope[i]
            slope[i] *= share
            d[i] *= share
            d_zero[i] = (1.0 - chance) / both

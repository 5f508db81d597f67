"""The integral over b_i: each subject's marginal likelihood, conditional moments and score.

The distribution of x (b = M x) is covered by one or more normal *anchors*. The integrand is split among them in
proportion to their densities, and each share is integrated by a rule placed at the mode of likelihood × anchor. A
conditional with several modes is therefore integrated around each. The score is the conditional mean of the
gradient, by Fisher's identity.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.densities import FIRST, SLOPE
from bayesjm.kernels.effects import FACTOR, Effects, chain, standard_density
from bayesjm.kernels.jit import helper, kernel
from bayesjm.kernels.rows import Rows, pullback
from bayesjm.kernels.special import exp
from bayesjm.kernels.subject import POINTS, Subject, at_points, find_mode, load
from bayesjm.kernels.vectors import add, copy, dot, fill, multiply, scale, total


class Rule(NamedTuple):
    """Σ exp(log_weight) f(node) approximates ∫ f, for f near a standard normal density."""

    nodes: np.ndarray  # (effect, point)
    log_weight: np.ndarray


class Anchors(NamedTuple):
    log_height: np.ndarray  # (anchor,): log of the weight times the density at the mean, up to a common constant
    mean: np.ndarray  # (anchor, effect)
    precision: np.ndarray  # (anchor, effect)


class Integral(NamedTuple):
    """The output. Moments and modes are those of x."""

    log_marginal: np.ndarray  # (subject,)
    mean: np.ndarray  # (subject, effect)
    covariance: np.ndarray  # (subject, effect, effect)
    mode: np.ndarray  # (subject, anchor, effect)
    curvature_factor: np.ndarray  # (subject, anchor, effect, effect): lower Cholesky factor
    score: np.ndarray  # (group, parameter), summed over equal runs of subjects; no groups if it is not wanted


@helper
def _place(rule: Rule, lo: int, mode: np.ndarray, factor: np.ndarray, x: np.ndarray, log_weight: np.ndarray) -> None:
    """Move the rule's points from `lo` on to x = mode + L⁻ᵀ node."""
    count = len(log_weight)
    log_volume = 0.0
    for j in range(len(mode) - 1, -1, -1):
        copy(x[j, :count], rule.nodes[j, lo:])
        for k in range(j + 1, len(mode)):
            add(x[j, :count], -factor[k, j], x[k])
        scale(x[j, :count], 1.0 / factor[j, j])
        log_volume -= math.log(factor[j, j])
    for j in range(len(mode)):
        for p in range(count):
            x[j, p] += mode[j]
    for p in range(count):
        log_weight[p] = rule.log_weight[lo + p] + log_volume


@helper
def _share(anchors: Anchors, own: int, x: np.ndarray, log_weight: np.ndarray) -> None:
    """Add the log of one anchor's share of all the anchors' density."""
    for p in range(len(log_weight)):
        ratio = 0.0
        for a in range(len(anchors.mean)):
            difference = anchors.log_height[a] - anchors.log_height[own]
            for j in range(len(x)):
                difference += 0.5 * anchors.precision[own, j] * (x[j, p] - anchors.mean[own, j]) ** 2
                difference -= 0.5 * anchors.precision[a, j] * (x[j, p] - anchors.mean[a, j]) ** 2
            ratio += exp(difference)
        log_weight[p] -= math.log(ratio)


@helper
def _add_moments(
    x: np.ndarray, origin: np.ndarray, weight: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> None:
    for j in range(len(x)):
        a = x[j]
        mean[j] += dot(weight, a)
        for k in range(j + 1):
            b = x[k]
            value = 0.0
            for p in range(len(weight)):
                value += weight[p] * (a[p] - origin[j]) * (b[p] - origin[k])
            covariance[j, k] += value


@helper
def _add_slopes(
    family: np.ndarray, subject: Subject, x: np.ndarray, weight: np.ndarray, slopes: np.ndarray, auxiliary: np.ndarray
) -> None:
    """Add the weighted sums over points of each row's slope, of its slope times x, and of the auxiliary gradients."""
    count = len(weight)
    for block in range(len(family)):
        for r in range(subject.edge[block], subject.edge[block + 1]):
            slope = subject.out[SLOPE, r * count : (r + 1) * count]
            multiply(slope, weight)
            slopes[0, r] += total(slope)
            for j in range(len(x)):
                slopes[1 + j, r] += dot(slope, x[j])
            for j in range(2):
                if family[block, 1 + j] >= 0:
                    auxiliary[2 * block + j] += dot(weight, subject.out[FIRST + j, r * count :])


@helper
def _add_score(
    rows: Rows,
    theta: np.ndarray,
    i: int,
    subject: Subject,
    factor: np.ndarray,
    slopes: np.ndarray,
    auxiliary: np.ndarray,
    d_factor: np.ndarray,
    score: np.ndarray,
) -> None:
    """Turn the conditional means of `_add_slopes` into gradients in θ and M. `slopes` is overwritten."""
    for block in range(len(rows.start)):
        at = subject.edge[block]
        end = subject.edge[block + 1]
        for k in range(len(factor) - 1, -1, -1):
            if rows.uses[block, 1 + k]:
                for j in range(k + 1):
                    d_factor[k, j] += dot(subject.parts[1 + k, at:end], slopes[1 + j, at:end])
                scale(slopes[1 + k, at:end], factor[k, k])
                for j in range(k):
                    add(slopes[1 + k, at:end], factor[k, j], slopes[1 + j, at:end])
        pullback(rows, theta, block, rows.start[block, i], rows.start[block, i + 1], slopes, at, score)
        for j in range(2):
            if rows.family[block, 1 + j] >= 0:
                score[rows.family[block, 1 + j]] += auxiliary[2 * block + j]


@kernel
def integrate(
    rows: Rows,
    effects: Effects,
    theta: np.ndarray,
    derived: np.ndarray,
    anchors: Anchors,
    rule: Rule,
    subject: Subject,
    out: Integral,
) -> None:
    """Fill `out`, which starts at zero."""
    subjects, q = out.mean.shape
    factor = derived[0, FACTOR * q * q :][: q * q].reshape((q, q))
    shape = derived[0, 4 * q * q + 1 :]
    x = np.empty((q, POINTS))
    d_x = np.empty((q, POINTS))
    scratch = np.zeros((3, POINTS))
    d_derived = np.zeros(derived.shape[1])
    d_factor = d_derived[: q * q].reshape((q, q))

    # Every weighted sum over a subject's points lives in one vector, so that they can be rescaled together.
    first = 1 + q + q * q
    second = first + len(shape)
    third = second + 2 * len(rows.start)
    sums = np.empty(third + subject.parts.size)
    mean = sums[1 : 1 + q]
    square = sums[1 + q : first].reshape((q, q))
    d_shape = sums[first:second]
    auxiliary = sums[second:third]
    slopes = sums[third:].reshape(subject.parts.shape)

    for i in range(subjects):
        load(rows, theta, factor, i, subject)
        fill(sums, 0.0)
        top = -1e300
        origin = out.mode[i, 0]
        for a in range(len(anchors.mean)):
            mode = out.mode[i, a]
            curvature = out.curvature_factor[i, a]
            find_mode(rows.family, theta, subject, anchors.mean[a], anchors.precision[a], mode, curvature)
            for lo in range(0, len(rule.log_weight), POINTS):
                count = min(POINTS, len(rule.log_weight) - lo)
                weight = scratch[0, :count]
                prior = scratch[1, :count]
                _place(rule, lo, mode, curvature, x, weight)
                if len(anchors.mean) > 1:
                    _share(anchors, a, x, weight)
                standard_density(effects, shape, x, prior, d_x, scratch[2], d_shape)  # weights of 0 add nothing
                add(weight, 1.0, prior)
                at_points(rows.family, theta, subject, x, weight)
                previous = top
                for p in range(count):
                    top = max(top, weight[p])
                if sums[0] > 0.0:
                    scale(sums, math.exp(previous - top))
                for p in range(count):
                    weight[p] = math.exp(weight[p] - top)
                sums[0] += total(weight)
                _add_moments(x, origin, weight, mean, square)
                if len(out.score):
                    _add_slopes(rows.family, subject, x, weight, slopes, auxiliary)
                    if len(shape):
                        standard_density(effects, shape, x, prior, d_x, weight, d_shape)
        out.log_marginal[i] = rows.constant[i] + top + math.log(sums[0])
        scale(sums, 1.0 / sums[0])
        for j in range(q):
            out.mean[i, j] = mean[j]
            for k in range(j + 1):
                value = square[j, k] - (mean[j] - origin[j]) * (mean[k] - origin[k])
                out.covariance[i, j, k] = out.covariance[i, k, j] = value
        if len(out.score):
            run = subjects // len(out.score)
            _add_score(rows, theta, i, subject, factor, slopes, auxiliary, d_factor, out.score[i // run])
            add(d_derived[4 * q * q + 1 :], 1.0, d_shape)
            if (i + 1) % run == 0:
                chain(effects, derived, d_derived, out.score[i // run])
                fill(d_derived, 0.0)

"""One margin of the flexible distribution: an increasing curve from a normal score v to a value w of mean 0.

The curve is a cubic spline f, turned by 45°. With s running along it,

    v = s - f(s),    w = scale × (s + f(s) - mean),    -1 < f' < 1.

So f = 0 is the normal. Where f rises the density is low, as between two modes, and where it falls it is high.
Beyond its outer knots f is a straight line, and the tails are those of a normal.
"""

import math

import numpy as np

from bayesjm.kernels.jit import helper, kernel, scalar
from bayesjm.kernels.special import LOG_ROOT_2PI
from bayesjm.kernels.vectors import add, dot, scale

REACH = 4.0  # of the knots, on either side of s = 0
INTERVALS = 16
WIDTH = 2 * REACH / INTERVALS
COEFFICIENTS = INTERVALS + 3
STEEPEST = 0.7  # of f. So dw/dv varies at most 32-fold, which keeps spikes wide enough to sample and integrate
DEGREE = 12  # of the expansion of w in Hermite polynomials of v, from which correlations follow

# A margin is one vector: mean, scale, the Hermite coefficients E[w He_n(v)] / (sd √n!) from n = 1, and f's B-splines.
MEAN = 0
SCALE = 1
HERMITE = 2
SPLINE = HERMITE + DEGREE
LENGTH = SPLINE + COEFFICIENTS


def _gauss_legendre(points: int, edges: np.ndarray) -> np.ndarray:
    """Two rows, of nodes and weights."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    half = np.diff(edges)[:, None] / 2
    return np.array([(edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()])


_INSIDE = _gauss_legendre(3, np.linspace(-REACH, REACH, INTERVALS + 1))  # in s
_BEYOND = _gauss_legendre(10, np.array([0.0, 6.0]))  # in v, from an outer knot
_ROOTS = np.sqrt(np.arange(DEGREE + 2.0))
NODES = _INSIDE.shape[1] + 2 * _BEYOND.shape[1]


@scalar
def _locate(s: float) -> tuple[int, float, float]:
    """The first B-spline that is not 0 at s; then, in widths, how far s is into its interval and beyond the knots."""
    position = (s + REACH) * (1.0 / WIDTH)
    inside = min(position, float(INTERVALS)) if position > 0.0 else 0.0
    interval = min(int(inside), INTERVALS - 1)
    return SPLINE + interval, inside - interval, position - inside


@scalar
def spline(margin: np.ndarray, s: float) -> tuple[float, float, float]:
    """f, f' and f''. The basis of the slopes makes f'' zero at the outer knots."""
    k, t, beyond = _locate(s)
    level = (margin[k] + 4.0 * margin[k + 1] + margin[k + 2]) * (1.0 / 6.0)
    first = 0.5 * (margin[k + 2] - margin[k])
    second = margin[k] - 2.0 * margin[k + 1] + margin[k + 2]
    third = margin[k + 3] - margin[k] + 3.0 * (margin[k + 1] - margin[k + 2])
    slope = first + t * (second + 0.5 * t * third)
    value = level + t * (first + t * (0.5 * second + t * third * (1.0 / 6.0))) + beyond * slope
    return value, slope * (1.0 / WIDTH), (second + t * third) * (1.0 / WIDTH**2)


@scalar
def add_spline_gradient(d_margin: np.ndarray, s: float, d_value: float, d_slope: float) -> None:
    """Add the gradient in the B-splines' coefficients that gradients in f(s) and f'(s) imply."""
    k, t, beyond = _locate(s)
    d_slope = d_slope * (1.0 / WIDTH) + beyond * d_value
    d_level = d_value * (1.0 / 6.0)
    d_first = 0.5 * (t * d_value + d_slope)
    d_second = t * (0.5 * t * d_value + d_slope)
    d_third = t * t * (t * d_level + 0.5 * d_slope)
    d_margin[k] += d_level - d_first + d_second - d_third
    d_margin[k + 1] += 4.0 * d_level - 2.0 * d_second + 3.0 * d_third
    d_margin[k + 2] += d_level + d_first + d_second - 3.0 * d_third
    d_margin[k + 3] += d_third


@scalar
def blend(margin: np.ndarray, of_value: float, of_score: float, s: float) -> tuple[float, float]:
    """y = of_value × w + of_score × v, and dy/ds."""
    f, slope, _ = spline(margin, s)
    scale = of_value * margin[SCALE]
    return scale * (s + f - margin[MEAN]) + of_score * (s - f), scale * (1.0 + slope) + of_score * (1.0 - slope)


@helper
def solve(margin: np.ndarray, of_value: np.ndarray, of_score: np.ndarray, y: np.ndarray, s: np.ndarray) -> None:
    """The s at which each blend is y, by Newton's method.

    The first steps are taken for all points together, which the processor overlaps. The last stay inside a bracket.
    """
    for i in range(len(s)):
        s[i] = min(max(y[i] / (of_value[i] * margin[SCALE] + of_score[i]), -REACH), REACH)
    for _ in range(3):
        for i in range(len(s)):
            value, rate = blend(margin, of_value[i], of_score[i], s[i])
            s[i] += min(max((y[i] - value) / rate, -1.0), 1.0)
    for i in range(len(s)):
        low = -math.inf
        high = math.inf
        for turn in range(100):
            value, rate = blend(margin, of_value[i], of_score[i], s[i])
            step = (y[i] - value) / rate
            low = s[i] if step > 0.0 else low
            high = high if step > 0.0 else s[i]
            s[i] += step
            if not abs(step) > 1e-5:
                break
            if not low < s[i] < high or (turn > 6 and turn % 2 == 1 and high - low < math.inf):
                s[i] = 0.5 * (low + high)


@kernel
def nodes(margin: np.ndarray) -> np.ndarray:
    """Four rows: nodes s, with v and s + f there, and weights such that Σ weight × g(s) is E g(s)."""
    out = np.empty((4, NODES))
    for p in range(NODES):
        if p < _INSIDE.shape[1]:
            s = _INSIDE[0, p]
            length = _INSIDE[1, p]
        else:
            node, upper = divmod(p - _INSIDE.shape[1], 2)
            side = 2.0 * upper - 1.0
            stretch = 1.0 / (1.0 - spline(margin, side * REACH)[1])  # ds / dv
            s = side * (REACH + stretch * _BEYOND[0, node])
            length = stretch * _BEYOND[1, node]
        value, slope, _ = spline(margin, s)
        out[0, p] = s
        out[1, p] = s - value
        out[2, p] = s + value
        out[3, p] = length * (1.0 - slope) * math.exp(-0.5 * (s - value) ** 2 - LOG_ROOT_2PI)
    return out


@kernel
def derive(basis: np.ndarray, bends: np.ndarray, degree: int) -> np.ndarray:
    """Row 0 is the margin of SD 1 with these bends, expanded to this degree, and row 1 + j its derivative in bend j.

    The slopes between successive coefficients are t / √(1 + (t / STEEPEST)²), where t = basis · bends. Moving f by δf
    moves s + f at a fixed v by 2 δf / v', so that δE[g(v) (s + f)] = 2 E[g(v) δf / v'].
    """
    out = np.zeros((1 + len(bends), LENGTH))
    margin = out[0]
    for k in range(COEFFICIENTS - 1):
        t = dot(basis[k], bends)
        cosine = 1.0 / math.sqrt(1.0 + (t / STEEPEST) ** 2)
        margin[SPLINE + k + 1] = margin[SPLINE + k] + WIDTH * t * cosine
        for j in range(len(bends)):
            out[1 + j, SPLINE + k + 1] = out[1 + j, SPLINE + k] + WIDTH * basis[k, j] * cosine**3
    for row in out:
        at_median = spline(row, 0.0)[0]
        for k in range(SPLINE, LENGTH):
            row[k] -= at_median

    rule = nodes(margin)
    terms = np.empty((SPLINE, NODES))  # the g(v) of each moment; the scale's holds s + f
    changes = np.empty((len(out), NODES))  # the weight times s + f, and then times 2 δf / v' for each bend
    for p in range(NODES):
        s, v, raw, weight = rule[:, p]
        terms[MEAN, p] = 1.0
        terms[SCALE, p] = raw
        terms[HERMITE, p] = v
        changes[0, p] = weight * raw
        weight *= 2.0 / (1.0 - spline(margin, s)[1])
        for j in range(1, len(out)):
            changes[j, p] = weight * spline(out[j], s)[0]
    for n in range(1, degree):
        before = terms[HERMITE + n - 2 if n > 1 else MEAN]
        for p in range(NODES):
            product = terms[HERMITE, p] * terms[HERMITE + n - 1, p]
            terms[HERMITE + n, p] = (product - _ROOTS[n] * before[p]) * (1.0 / _ROOTS[n + 1])
    for j in range(len(out)):
        for moment in range(HERMITE + degree):
            out[j, moment] = dot(changes[j], terms[moment])

    # So far the scale's entry holds E[(s + f)²] and half its derivatives.
    per_sd = margin[SCALE] = 1.0 / math.sqrt(margin[SCALE] - margin[MEAN] ** 2)
    for row in out[1:]:
        d_log_sd = (row[SCALE] - margin[MEAN] * row[MEAN]) * per_sd**2
        row[SCALE] = -d_log_sd * per_sd
        add(row[HERMITE:SPLINE], -d_log_sd, margin[HERMITE:SPLINE])
    for row in out:
        scale(row[HERMITE:SPLINE], per_sd)
    return out

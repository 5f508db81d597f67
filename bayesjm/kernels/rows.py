"""The likelihood. Every contribution is a row: a family's density at η = offset(θ) + loading(θ) · b_i.

Rows come in blocks, one for each marker and one for each cause of the event, sorted by subject. A block's η is a
sum of terms, each a column of numbers times up to two entries of θ and up to one entry of b_i.
"""

from typing import NamedTuple

import numpy as np

from bayesjm.kernels import densities
from bayesjm.kernels.densities import FIRST, SECOND, SLOPE, VALUE
from bayesjm.kernels.jit import helper, kernel, merged, scalar
from bayesjm.kernels.vectors import add, copy, dot, fill, multiply, total

TILE = 512  # rows handled at a time, so that their columns stay in the processor's cache


class Rows(NamedTuple):
    """An index of -1 into θ stands for the number 1."""

    start: np.ndarray  # (block, subject + 1): each subject's first row
    family: np.ndarray  # (block, 3): the density's code, and its two auxiliary parameters' places in θ
    uses: np.ndarray  # (block, 1 + effect): whether the block has an offset, and a loading on each effect
    first_term: np.ndarray  # (block + 1,)
    terms: np.ndarray  # (term, 5): shift into `columns`, two places in θ, 0 or 1 + effect, shift into `levels`
    columns: np.ndarray  # every term's column, end to end: row r's value is columns[shift + r]
    levels: np.ndarray  # for a term with a parameter for each level of a factor: what to add to its first place in θ
    subject: np.ndarray  # (row,)
    y: np.ndarray  # (row,)
    n: np.ndarray  # (row,)
    base: np.ndarray  # (row,): the part of the offset that no parameter multiplies
    constant: np.ndarray  # (subject,): the log-likelihood's terms in the data alone


NO_LEVELS = -(2**62)


@scalar
def _entry(theta: np.ndarray, place: int) -> float:
    return 1.0 if place < 0 else theta[place]


@helper
def linear(rows: Rows, theta: np.ndarray, block: int, lo: int, hi: int, out: np.ndarray, at: int) -> None:
    """Write the offsets of rows lo to hi into ``out[0, at:]``, and their loadings into ``out[1 + effect, at:]``."""
    end = at + hi - lo
    copy(out[0, at:end], rows.base[lo:hi])
    for k in range(1, len(out)):
        if rows.uses[block, k]:
            fill(out[k, at:end], 0.0)
    for t in range(rows.first_term[block], rows.first_term[block + 1]):
        shift, place, other, target, level_shift = rows.terms[t]
        column = rows.columns[shift + lo : shift + hi]
        result = out[target, at:end]
        factor = _entry(theta, other)
        if level_shift == NO_LEVELS:
            add(result, factor * _entry(theta, place), column)
        else:
            for r in range(hi - lo):
                result[r] += factor * theta[place + rows.levels[level_shift + lo + r]] * column[r]


@helper
def pullback(
    rows: Rows, theta: np.ndarray, block: int, lo: int, hi: int, d_out: np.ndarray, at: int, d_theta: np.ndarray
) -> None:
    """Add to `d_theta` the gradient that `d_out`, a gradient in the output of `linear`, implies."""
    for t in range(rows.first_term[block], rows.first_term[block + 1]):
        shift, place, other, target, level_shift = rows.terms[t]
        if place < 0 and other < 0:
            continue
        column = rows.columns[shift + lo : shift + hi]
        upstream = d_out[target, at : at + hi - lo]
        if level_shift == NO_LEVELS:
            _credit(theta, place, other, dot(column, upstream), d_theta)
        else:
            for r in range(hi - lo):
                _credit(theta, place + rows.levels[level_shift + lo + r], other, column[r] * upstream[r], d_theta)


@scalar
def _credit(theta: np.ndarray, place: int, other: int, amount: float, d_theta: np.ndarray) -> None:
    if place >= 0:
        d_theta[place] += amount * _entry(theta, other)
    if other >= 0:
        d_theta[other] += amount * _entry(theta, place)


@merged
def density(
    family: np.ndarray, theta: np.ndarray, y: np.ndarray, n: np.ndarray, eta: np.ndarray, out: np.ndarray, at: int
) -> None:
    """`densities.evaluate` for a block, given its entry of `Rows.family`."""
    densities.evaluate(family[0], y, n, eta, _entry(theta, family[1]), _entry(theta, family[2]), out, at)


@helper
def _combine(
    rows: Rows, block: int, lo: int, parts: np.ndarray, b: np.ndarray, spread: np.ndarray, eta: np.ndarray
) -> None:
    """η from the output of `linear`. ``spread[1 + effect]`` is left holding each row's b."""
    copy(eta, parts[0])
    subject = rows.subject[lo : lo + len(eta)]
    for k in range(1, len(parts)):
        if rows.uses[block, k]:
            effect = b[k - 1]
            loading = parts[k]
            kept = spread[k]
            for r in range(len(eta)):
                value = effect[np.uint64(subject[r])]  # unsigned, or numba would test for an index from the end
                kept[r] = value
                eta[r] += loading[r] * value


@merged
def _evaluate_tile(
    rows: Rows, theta: np.ndarray, b: np.ndarray, block: int, lo: int, hi: int, work: np.ndarray
) -> None:
    """`work` is (2 × effect + 8, TILE): `linear`'s output, as much for each row's b, η, and `density`'s output."""
    width = len(b) + 1
    zero = lo - lo  # a literal 0 would compile the callees a second time
    eta = work[2 * width, : hi - lo]
    linear(rows, theta, block, lo, hi, work[:width], zero)
    _combine(rows, block, lo, work[:width], b, work[width:], eta)
    density(rows.family[block], theta, rows.y[lo:hi], rows.n[lo:hi], eta, work[2 * width + 1 :], zero)


@helper
def add_by_subject(rows: Rows, theta: np.ndarray, b: np.ndarray, value: np.ndarray, work: np.ndarray) -> None:
    """Add log p(data_i | θ, b_i) to each subject's `value`. b is (effect, subject)."""
    add(value, 1.0, rows.constant)
    for block in range(len(rows.start)):
        for lo in range(rows.start[block, 0], rows.start[block, -1], TILE):
            hi = min(lo + TILE, rows.start[block, -1])
            _evaluate_tile(rows, theta, b, block, lo, hi, work)
            for r in range(lo, hi):
                value[rows.subject[r]] += work[2 * len(b) + 3 + VALUE, r - lo]


@helper
def log_likelihood(
    rows: Rows,
    theta: np.ndarray,
    b: np.ndarray,
    weight: np.ndarray,
    d_theta: np.ndarray,
    d_b: np.ndarray,
    work: np.ndarray,
) -> float:
    """log p(data | θ, b), adding its gradients to `d_theta` and `d_b`. Any `weight` scales each subject's."""
    width = len(b) + 1
    parts = work[:width]
    d_parts = work[width : 2 * width]
    out = work[2 * width + 1 :]
    result = total(rows.constant)
    for block in range(len(rows.start)):
        start = rows.start[block]
        family = rows.family[block]
        for lo in range(start[0], start[-1], TILE):
            hi = min(lo + TILE, start[-1])
            size = hi - lo
            _evaluate_tile(rows, theta, b, block, lo, hi, work)
            result += total(out[VALUE, :size])
            if len(weight):
                for r in range(size):
                    for derivative in (SLOPE, FIRST, SECOND):
                        out[derivative, r] *= weight[rows.subject[lo + r]]
            for j in range(2):
                if family[1 + j] >= 0:
                    d_theta[family[1 + j]] += total(out[FIRST + j, :size])
            slope = out[SLOPE, :size]
            copy(d_parts[0, :size], slope)
            for k in range(1, width):
                if rows.uses[block, k]:
                    multiply(d_parts[k, :size], slope)
                    for i in range(rows.subject[lo], rows.subject[hi - 1] + 1):
                        first = max(start[i], lo) - lo
                        last = min(start[i + 1], hi) - lo
                        d_b[k - 1, i] += dot(slope[first:last], parts[k, first:last])
            pullback(rows, theta, block, lo, hi, d_parts, lo - lo, d_theta)
    return result


@kernel
def predictors(rows: Rows, thetas: np.ndarray, first: np.ndarray, b: np.ndarray, eta: np.ndarray) -> None:
    """Every row's η. Subjects ``first[s] : first[s + 1]`` take ``thetas[s]``, and b is (effect, subject)."""
    parts = np.empty((len(b) + 1, TILE))
    spread = np.empty((len(b) + 1, TILE))
    for block in range(len(rows.start)):
        for s in range(len(thetas)):
            end = rows.start[block, first[s + 1]]
            for lo in range(rows.start[block, first[s]], end, TILE):
                hi = min(lo + TILE, end)
                linear(rows, thetas[s], block, lo, hi, parts, lo - lo)
                _combine(rows, block, lo, parts, b, spread, eta[lo:hi])

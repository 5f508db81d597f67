"""Survival to entry with b integrated out, by points that all subjects share, and its exact gradient.

    S_i = Σ_p w_p exp(-H_i(b_p)),    H_i(b) = Σ_r n_r exp(offset_r + loading_r · b) over the subject's rows.

The points are fixed values of x, or of the flexible distribution's blend, and θ moves their weights through its
density. See "Delayed entry" in docs/mathematics.md.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesjm.kernels import flexible
from bayesjm.kernels.effects import FLEXIBLE, SKEW_NORMAL, Effects, chain, parts, standard_density
from bayesjm.kernels.flexible import Blend
from bayesjm.kernels.jit import helper, kernel, merged
from bayesjm.kernels.rows import Rows, chain_loadings, loadings
from bayesjm.kernels.special import exp
from bayesjm.kernels.vectors import add, copy, dot, fill, multiply, scale, times, times_gradient, total

STANDARDISED = (SKEW_NORMAL, FLEXIBLE)  # rough densities of uncorrelated x, whose points get exact means and variances
_SUBJECTS = 32  # side by side, so that every loop is a vector loop


class Points(NamedTuple):
    """A point's weight is in proportion to exp(log_weight) times the density there."""

    nodes: np.ndarray  # (effect, point)
    log_weight: np.ndarray
    blend: Blend  # of the flexible distribution


class Batch(NamedTuple):
    """The workspace for some subjects. Row r of the l-th is in the cell ``r × _SUBJECTS + l``, and gaps have n = 0."""

    cell: np.ndarray  # (block, row): where each row goes
    by_row: np.ndarray  # (effect + 1, row): one block's loadings, or the gradient in them
    n: np.ndarray  # (cell,)
    loading: np.ndarray  # (effect + 1, cell)
    d_loading: np.ndarray
    hazard: np.ndarray  # (point, cell): n exp η
    share: np.ndarray  # (point, subject): w_p exp(-H_i(b_p)), and then that over S_i
    survival: np.ndarray  # (subject,)


@merged
def _new_batch(rows: Rows, q: int, points: int) -> Batch:
    cells = 0
    for block in rows.blocks:
        cells += _SUBJECTS * block.most_rows
    return Batch(
        np.empty((len(rows.blocks), cells), np.int64),
        np.empty((q + 1, cells)),
        np.empty(cells),
        np.empty((q + 1, cells)),
        np.empty((q + 1, cells)),
        np.empty((points, cells)),
        np.empty((points, _SUBJECTS)),
        np.empty(_SUBJECTS),
    )


@helper
def _load(rows: Rows, theta: np.ndarray, first: int, last: int, batch: Batch) -> int:
    """Take up the subjects from `first` to `last`, and return the number of cells that they fill."""
    fill(batch.n, 0.0)
    for j in range(len(batch.loading)):
        fill(batch.loading[j], 0.0)
        fill(batch.d_loading[j], 0.0)
    cells = 0
    for k in range(len(rows.blocks)):
        start = rows.start[k]
        lo = start[first]
        cell = batch.cell[k, : start[last] - lo]
        most_rows = 0
        for i in range(first, last):
            most_rows = max(most_rows, start[i + 1] - start[i])
            for r in range(start[i], start[i + 1]):
                cell[r - lo] = cells + (r - start[i]) * _SUBJECTS + i - first
                batch.n[cell[r - lo]] = rows.n[r]
        cells += most_rows * _SUBJECTS
        loadings(rows, theta, k, lo, start[last], batch.by_row)
        for j in range(len(batch.loading)):
            if rows.uses[k, j]:
                for r in range(len(cell)):
                    batch.loading[j, cell[r]] = batch.by_row[j, r]
    return cells


@helper
def _survive(b: np.ndarray, weight: np.ndarray, cells: int, batch: Batch) -> float:
    """-Σ log S_i. It leaves each point's hazards, and its share of each S_i."""
    n = batch.n
    survival = batch.survival
    fill(survival, 0.0)
    for p in range(len(weight)):
        hazard = batch.hazard[p, :cells]
        copy(hazard, batch.loading[-1])
        for j in range(len(b) - 1):
            add(hazard, b[j, p], batch.loading[j])
        for c in range(cells):
            hazard[c] = n[c] * exp(hazard[c])
        share = batch.share[p]
        fill(share, 0.0)
        for lo in range(0, cells, _SUBJECTS):
            add(share, -1.0, hazard[lo:])
        own = weight[p]
        for i in range(len(share)):
            share[i] = own * exp(share[i])
        add(survival, 1.0, share)
    result = 0.0
    for i in range(_SUBJECTS):
        result -= math.log(survival[i])
        survival[i] = 1.0 / survival[i]
    for p in range(len(weight)):
        multiply(batch.share[p], survival)
    return result


@helper
def _selection(weight: np.ndarray, share: np.ndarray) -> float:
    """How far the survivors' b is from the population's: Σ_i Σ_p share² / w_p - 1, the χ² divergence."""
    result = -float(_SUBJECTS)
    for p in range(len(weight)):
        result += dot(share[p], share[p]) / weight[p]
    return result


@helper
def _add_gradients(
    b: np.ndarray, weight: np.ndarray, cells: int, batch: Batch, d_b: np.ndarray, d_log_weight: np.ndarray
) -> None:
    """That of -log S_i is share × hazard in a cell's η, and w_p - share in log w_p before the weights sum to 1."""
    for p in range(len(weight)):
        d_log_weight[p] += _SUBJECTS * weight[p] - total(batch.share[p])
        d_eta = batch.hazard[p, :cells]
        for lo in range(0, cells, _SUBJECTS):
            multiply(d_eta[lo : lo + _SUBJECTS], batch.share[p])
        for j in range(len(b)):
            add(batch.d_loading[j, :cells], b[j, p], d_eta)
        for j in range(len(d_b)):
            d_b[j, p] += dot(d_eta, batch.loading[j])


@helper
def _chain_rows(rows: Rows, theta: np.ndarray, first: int, last: int, batch: Batch, d_theta: np.ndarray) -> None:
    for k in range(len(rows.blocks)):
        lo = rows.start[k, first]
        hi = rows.start[k, last]
        for j in range(len(batch.by_row)):
            for r in range(hi - lo):
                batch.by_row[j, r] = batch.d_loading[j, batch.cell[k, r]]
        chain_loadings(rows, theta, k, lo, hi, batch.by_row, d_theta)


@helper
def _normalise(weight: np.ndarray) -> None:
    """From logs to weights that sum to 1."""
    top = -math.inf
    for p in range(len(weight)):
        top = max(top, weight[p])
    for p in range(len(weight)):
        weight[p] = exp(weight[p] - top)
    scale(weight, 1.0 / total(weight))


@helper
def _standardise(x: np.ndarray, weight: np.ndarray) -> float:
    """Replace x with (x - mean) / sd under the weights, and return the SD."""
    mean = dot(weight, x)
    variance = 0.0
    for p in range(len(x)):
        x[p] -= mean
        variance += weight[p] * x[p] * x[p]
    scale(x, 1.0 / math.sqrt(variance))
    return math.sqrt(variance)


@helper
def _standardise_gradient(
    x: np.ndarray, weight: np.ndarray, sd: float, d_x: np.ndarray, d_log_weight: np.ndarray
) -> None:
    """The chain rule through `_standardise`, given its result. The mean and the SD depend on the weights too."""
    d_shift = total(d_x)
    d_stretch = dot(d_x, x)
    for p in range(len(x)):
        d_x[p] = (d_x[p] - weight[p] * (d_shift + d_stretch * x[p])) / sd
        d_log_weight[p] -= weight[p] * (d_shift * x[p] + 0.5 * d_stretch * (x[p] * x[p] - 1.0))


@kernel
def minus_log_survival(
    rows: Rows, effects: Effects, points: Points, with_gradient: bool, theta: np.ndarray, derivatives: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """-Σ log S_i, its gradient in θ or else zeros, and the strength of `_selection`.

    `derivatives` is from `derive`. Subjects that are sorted by entry leave the fewest gaps in a batch.
    """
    q, size = points.nodes.shape
    derived = parts(derivatives[0], q)
    d_vector = np.zeros(derivatives.shape[1])
    d_derived = parts(d_vector, q)
    d_theta = np.zeros(len(theta))
    x = np.empty((q, size))
    d_x = np.zeros((q, size))
    b = np.empty((q + 1, size))  # and a row of ones for the offset
    d_b = np.zeros((q, size))
    weight = np.zeros(size)  # in logs at first
    d_log_weight = np.zeros(size)
    unused = np.empty((q, size))
    sd = np.empty(q)

    along = unused
    if effects.kind == FLEXIBLE:
        copula = flexible.parts(derived.shape, q)
        along = flexible.locate(copula, points.blend, points.nodes, x)
        flexible.density(copula, points.blend, along, weight, weight[:0], d_x, copula)
    else:
        for j in range(q):
            copy(x[j], points.nodes[j])
        standard_density(effects, derived.shape, x, weight, unused, d_log_weight, d_derived.shape)
    add(weight, 1.0, points.log_weight)
    _normalise(weight)
    standardised = effects.kind in STANDARDISED
    if standardised:
        for j in range(q):
            sd[j] = _standardise(x[j], weight)
    factor = derived.root if standardised else derived.factor
    times(factor, x, b, size)
    fill(b[q], 1.0)

    result = 0.0
    selection = 0.0
    batch = _new_batch(rows, q, size)
    for first in range(0, len(rows.constant), _SUBJECTS):
        last = min(first + _SUBJECTS, len(rows.constant))
        cells = _load(rows, theta, first, last, batch)
        result += _survive(b, weight, cells, batch)
        selection += _selection(weight, batch.share)
        if with_gradient:
            _add_gradients(b, weight, cells, batch, d_b, d_log_weight)
            _chain_rows(rows, theta, first, last, batch, d_theta)

    times_gradient(factor, x, d_b, d_derived.root if standardised else d_derived.factor, d_x)
    if standardised:
        for j in range(q):
            _standardise_gradient(x[j], weight, sd[j], d_x[j], d_log_weight)
    if effects.kind == FLEXIBLE:
        copula = flexible.parts(derived.shape, q)
        flexible.density(copula, points.blend, along, weight, d_log_weight, d_x, flexible.parts(d_derived.shape, q))
    else:
        standard_density(effects, derived.shape, points.nodes, weight, unused, d_log_weight, d_derived.shape)
    chain(effects, derivatives, d_vector, d_theta)
    return result, d_theta, selection

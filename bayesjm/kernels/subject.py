"""One subject's likelihood as a function of x, where b = M x: its value at many points, and its mode."""

from typing import NamedTuple

import numpy as np

from bayesjm.kernels.densities import CURVATURE, SLOPE, VALUE
from bayesjm.kernels.jit import helper, kernel
from bayesjm.kernels.rows import Rows, density, linear
from bayesjm.kernels.vectors import add, cholesky, copy, dot, fill, scale, solve, total

POINTS = 64  # evaluated at a time


class Subject(NamedTuple):
    """Scratch space that holds one subject at a time."""

    edge: np.ndarray  # (block + 1,): where each block begins among the subject's rows
    parts: np.ndarray  # (1 + effect, row): offsets, and loadings on b
    loading: np.ndarray  # (effect, row): loadings on x
    data: np.ndarray  # (2, row): y and n
    cells: np.ndarray  # (3, row × point): y, n and η, each row's points together
    out: np.ndarray  # (5, row × point): the densities' output
    small: np.ndarray  # (3, effect)

    @classmethod
    def for_rows(cls, rows: Rows) -> "Subject":
        size = int(np.diff(rows.start).sum(axis=0).max(initial=0))
        q = rows.uses.shape[1] - 1
        shapes = (1 + q, size), (q, size), (2, size), (3, size * POINTS), (5, size * POINTS), (3, q)
        return cls(np.zeros(len(rows.start) + 1, np.int64), *map(np.zeros, shapes))


@helper
def load(rows: Rows, theta: np.ndarray, factor: np.ndarray, i: int, subject: Subject) -> None:
    """Take up subject i. `factor` is M."""
    for block in range(len(rows.start)):
        lo = rows.start[block, i]
        hi = rows.start[block, i + 1]
        at = subject.edge[block]
        end = subject.edge[block + 1] = at + hi - lo
        linear(rows, theta, block, lo, hi, subject.parts, at)
        copy(subject.data[0, at:end], rows.y[lo:hi])
        copy(subject.data[1, at:end], rows.n[lo:hi])
        for k in range(len(factor)):
            fill(subject.loading[k, at:end], 0.0)
            if rows.uses[block, 1 + k]:
                for j in range(k + 1):
                    add(subject.loading[j, at:end], factor[k, j], subject.parts[1 + k, at:end])


@helper
def at_points(family: np.ndarray, theta: np.ndarray, subject: Subject, x: np.ndarray, value: np.ndarray) -> None:
    """Add to `value` the log-likelihood at each of the first ``len(value)`` columns of x."""
    count = len(value)
    edge = subject.edge
    y = subject.cells[0]
    n = subject.cells[1]
    eta = subject.cells[2]
    for r in range(edge[-1]):
        lo = r * count
        hi = (r + 1) * count
        fill(y[lo:hi], subject.data[0, r])
        fill(n[lo:hi], subject.data[1, r])
        fill(eta[lo:hi], subject.parts[0, r])
        for j in range(len(x)):
            if subject.loading[j, r] != 0.0:
                add(eta[lo:hi], subject.loading[j, r], x[j])
    for block in range(len(family)):
        lo = edge[block] * count
        hi = edge[block + 1] * count
        density(family[block], theta, y[lo:hi], n[lo:hi], eta[lo:hi], subject.out, lo)
    for r in range(edge[-1]):
        add(value, 1.0, subject.out[VALUE, r * count : (r + 1) * count])


@helper
def _objective(
    family: np.ndarray, theta: np.ndarray, subject: Subject, mean: np.ndarray, precision: np.ndarray, x: np.ndarray
) -> float:
    edge = subject.edge
    eta = subject.cells[2, : subject.edge[-1]]
    copy(eta, subject.parts[0])
    result = 0.0
    for j in range(len(x)):
        add(eta, x[j], subject.loading[j])
        result -= 0.5 * precision[j] * (x[j] - mean[j]) ** 2
    for block in range(len(family)):
        lo = edge[block]
        hi = edge[block + 1]
        density(family[block], theta, subject.data[0, lo:hi], subject.data[1, lo:hi], eta[lo:hi], subject.out, lo)
    return result + total(subject.out[VALUE, : len(eta)])


@helper
def _curvature(subject: Subject, precision: np.ndarray, factor: np.ndarray) -> bool:
    size = subject.edge[-1]
    curvature = subject.out[CURVATURE]
    for j in range(len(factor)):
        for k in range(j + 1):
            a = subject.loading[j]
            b = subject.loading[k]
            value = precision[j] if j == k else 0.0
            for r in range(size):
                value -= curvature[r] * a[r] * b[r]
            factor[j, k] = value
    return cholesky(factor)


@helper
def find_mode(
    family: np.ndarray,
    theta: np.ndarray,
    subject: Subject,
    mean: np.ndarray,
    precision: np.ndarray,
    x: np.ndarray,
    factor: np.ndarray,
) -> None:
    """Damped Newton for the likelihood times a normal with a diagonal precision.

    The mode is left in x, and the Cholesky factor of the curvature there in `factor`.
    """
    gradient = subject.small[0]
    step = subject.small[1]
    trial = subject.small[2]
    size = subject.edge[-1]
    copy(x, mean)
    best = _objective(family, theta, subject, mean, precision, x)
    for _ in range(200):
        if not _curvature(subject, precision, factor):  # some rows are convex here: count only the others
            for r in range(size):
                subject.out[CURVATURE, r] = min(subject.out[CURVATURE, r], 0.0)
            _curvature(subject, precision, factor)
        for j in range(len(x)):
            gradient[j] = dot(subject.out[SLOPE, :size], subject.loading[j]) - precision[j] * (x[j] - mean[j])
        copy(step, gradient)
        solve(factor, step)
        gain = dot(step, gradient)
        if not gain > 1e-14:
            return
        for _ in range(60):
            copy(trial, x)
            add(trial, 1.0, step)
            value = _objective(family, theta, subject, mean, precision, trial)
            if value >= best or gain < 1e-8:  # so near the mode, rounding hides the rise
                break
            scale(step, 0.5)
        else:
            return
        copy(x, trial)
        best = value


@kernel
def log_likelihood_at(rows: Rows, theta: np.ndarray, subject: Subject, b: np.ndarray, out: np.ndarray) -> None:
    """log p(data_i | θ, b) for b of shape (subject, effect, point), into `out` of shape (subject, point)."""
    q = b.shape[1]
    identity = np.zeros((q, q))
    x = np.empty((q, POINTS))
    for j in range(q):
        identity[j, j] = 1.0
    for i in range(len(b)):
        load(rows, theta, identity, i, subject)
        fill(out[i], rows.constant[i])
        for lo in range(0, b.shape[2], POINTS):
            hi = min(lo + POINTS, b.shape[2])
            for j in range(q):
                copy(x[j, : hi - lo], b[i, j, lo:hi])
            at_points(rows.family, theta, subject, x, out[i, lo:hi])

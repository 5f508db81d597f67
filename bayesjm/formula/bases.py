"""Transforms that learn numbers from the training rows: centring, scaling, polynomials and splines."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.syntax import BASES, Expression
from bayesjm.labels import few

LEARNED = BASES | {"center", "scale"}
MAX_DEGREE = 10
MAX_DF = 100


def check_options(call: Expression) -> None:
    """Refuse options that make no sense, before any data is read."""
    options = dict(call.options)
    for key, value in options.items():
        if key in ("df", "degree"):
            most = MAX_DF if key == "df" else MAX_DEGREE
            valid = type(value) is float and value in range(1, most + 1)
            wanted = f"a whole number from 1 to {most}"
        elif key in ("knots", "Boundary.knots"):
            points = _points(value)
            valid = all(type(point) is float for point in points) and len(set(points)) == len(points) <= MAX_DF
            valid &= key == "knots" or len(points) == 2
            wanted = f"{'two' if key != 'knots' else f'up to {MAX_DF}'} different numbers, such as c(1, 4)"
        elif key == "raw":
            valid = isinstance(value, bool)
            wanted = "TRUE or FALSE"
        else:
            valid = isinstance(value, bool) or (isinstance(value, float) and (key == "center" or value > 0))
            wanted = "TRUE, FALSE or a number, positive for scale"
        if not valid:
            raise FormulaError(f"In {call.text}, {key} must be {wanted}.")
    if "df" in options and "knots" in options:
        raise FormulaError(f"In {call.text}, give df or knots, not both.")
    if call.op == "bs" and options.get("df", MAX_DF) < _degree(call):
        raise FormulaError(f"In {call.text}, df must be at least the degree, {_degree(call)}. Lower it, or use ns().")


def learn(call: Expression, x: np.ndarray) -> tuple[float, ...]:
    """The numbers that fix the transform: (centre, scale), a polynomial's recurrence, or every knot."""
    options = dict(call.options)
    x = np.sort(x)  # so that rounding does not depend on the order of the rows
    if call.op != "center" and x[0] == x[-1]:
        raise DataError(f"Cannot compute {call.text}: {call.args[0].text} is {x[0]:g} in every row.")
    if call.op in ("center", "scale"):
        centre = options.get("center", True)
        spread = options.get("scale", call.op == "scale")
        centre = x.mean() if centre is True else centre
        spread = np.sqrt(np.sum((x - centre) ** 2) / (len(x) - 1)) if spread is True else spread or 1
        return float(centre), float(spread)
    if call.op == "poly":
        return () if options.get("raw") else _recurrence(call, x)
    lower, upper = sorted(options.get("Boundary.knots", (x[0], x[-1])))
    interior = sorted(_points(options.get("knots", ())))
    inside = x[(x >= lower) & (x <= upper)]
    if "df" in options and len(inside):
        pieces = int(options["df"]) - (_degree(call) - 1 if call.op == "bs" else 0)
        interior = list(np.quantile(inside, np.arange(1, pieces) / pieces))
    knots = (lower, *interior, upper)
    if not len(inside) or np.any(np.diff(knots) <= 0):
        raise DataError(
            f"{call.text} needs distinct knots strictly between {lower:g} and {upper:g}, with data among them, "
            f"but they are at {few(interior)}. Lower df, or choose them with knots=c(...)."
        )
    return tuple(float(knot) for knot in knots)


def apply(call: Expression, x: np.ndarray, learned: tuple[float, ...]) -> np.ndarray:
    """(row,) for centring and scaling, and (column, row) for a basis."""
    if call.op in ("center", "scale"):
        return (x - learned[0]) / learned[1]
    if call.op == "poly":
        degree = _degree(call)
        if not learned:
            return x ** np.arange(1, degree + 1)[:, None]
        shifts = learned[:degree]
        norms = np.array(learned[degree:])
        powers = [np.zeros_like(x), np.ones_like(x)]
        for k in range(degree):
            powers.append((x - shifts[k]) * powers[-1] - norms[k] / norms[k - 1] * powers[-2])
        return np.array(powers[2:]) / np.sqrt(norms[1:, None])
    spline, slopes = _spline(call.op == "ns", _degree(call), learned)
    inside = np.clip(x, learned[0], learned[-1])
    basis = spline(inside)
    outside = np.flatnonzero(x != inside)
    excess = x[outside] - inside[outside]
    basis[outside] += excess[:, None] * slopes[(excess > 0).astype(int)]
    return basis.T


def width(call: Expression, learned: tuple[float, ...]) -> int:
    """The number of columns of a basis."""
    if call.op == "poly":
        return _degree(call)
    return len(learned) - 1 if call.op == "ns" else len(learned) - 2 + _degree(call)


def plausible(call: Expression, learned: tuple[float, ...]) -> bool:
    """Whether ``learn`` could have returned these numbers."""
    if not np.isfinite(learned).all():
        return False
    if call.op in ("center", "scale"):
        return len(learned) == 2 and learned[1] > 0
    if call.op == "poly":
        return len(learned) == (0 if dict(call.options).get("raw") else 2 * _degree(call) + 1)
    return 2 <= len(learned) <= MAX_DF + 2 and bool(np.all(np.diff(learned) > 0))


def _points(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _degree(call: Expression) -> int:
    return int(dict(call.options).get("degree", 1 if call.op == "poly" else 3))


def _recurrence(call: Expression, x: np.ndarray) -> tuple[float, ...]:
    """The shifts and then the squared norms of the monic orthogonal polynomials, as R's ``poly`` keeps them."""
    degree = _degree(call)
    if np.count_nonzero(np.diff(x)) < degree:
        raise DataError(f"{call.text} needs more than {degree} different values of {call.args[0].text}.")
    before = np.zeros_like(x)
    current = np.ones_like(x)
    shifts = []
    norms = [float(len(x))]
    for k in range(degree):
        shifts.append(float(np.sum(x * current**2) / norms[k]))
        following = (x - shifts[k]) * current - norms[k] / norms[k - 1] * before
        before = current
        current = following
        norms.append(float(np.sum(current**2)))
    return (*shifts, *norms)


@lru_cache(maxsize=256)
def _spline(natural: bool, degree: int, knots: tuple[float, ...]) -> tuple[BSpline, np.ndarray]:
    """The basis of R's ``bs`` or ``ns`` as one vector-valued spline, and its slopes at the two boundaries."""
    padded = np.pad(knots, degree, mode="edge")
    ends = [knots[0], knots[-1]]
    coefficients = np.eye(len(padded) - degree - 1)[:, 1:]
    if natural:
        curvature = BSpline(padded, coefficients, degree)(ends, nu=2)
        coefficients = coefficients @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    spline = BSpline(padded, np.ascontiguousarray(coefficients), degree)
    return spline, spline(ends, nu=1)

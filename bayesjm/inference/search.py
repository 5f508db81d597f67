"""The search for a mode, of the likelihood or of the posterior: where to start, in what coordinates, and the climb."""

from collections.abc import Callable, Iterable

import numpy as np

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_HALVINGS = 14
_REACH = 3.0  # of one step, unless the start was far off: a wild one lands where densities overflow
_NOISE = 0.02  # a loss in the objective that the error of quadrature can explain


def starts(u: np.ndarray, shape: Iterable[int]) -> list[np.ndarray]:
    """`u`, and both sides of it along the given coordinates of the shape of b_i's distribution.

    A skew normal's likelihood is flat at no skew, and a mixture's has several peaks.
    """
    return [u, *(u + shift * np.eye(len(u))[index] for index in shape for shift in (-2.0, 2.0))]


def standardising(scores: np.ndarray) -> np.ndarray:
    """Steps of about one standard error: T with T'(I + S'S) T = I, for the (subject, coordinate) scores S.

    S'S estimates the information, and I keeps a step within one of the present units. With [S; I] = Q U D V', T is
    V D⁻¹. Forming S'S would square the condition number of nearly collinear covariates.
    """
    _, spread, vectors = np.linalg.svd(np.linalg.qr(np.vstack([scores, np.eye(scores.shape[1])]), mode="r"))
    return vectors.T / spread


def climb(
    objective: Objective, first: tuple[float, np.ndarray], tolerance: float, steps: int, *, local: bool = False
) -> tuple[np.ndarray, float, float]:
    """BFGS from 0, where the objective and its gradient are `first`: the best point, its value and the distance left.

    One unit should be about one standard error. SciPy's line searches stall when the gradient is not quite that of
    the objective, as a score by quadrature is not. A `local` climb begins with short steps, to stay on its own peak.
    """
    value, gradient = first
    x = np.zeros(len(gradient))
    inverse = np.eye(len(gradient))
    for _ in range(steps):
        if _distance(gradient, inverse) < tolerance:
            break
        step = inverse @ gradient
        reach = max(_REACH, 0 if local else 2 * np.linalg.norm(first[1]), 2 * np.linalg.norm(x))
        found = _line_search(objective, x, value, gradient, step * min(1, reach / np.linalg.norm(step)))
        if found is None:
            break
        step, value, new_gradient = found
        change = gradient - new_gradient
        curvature = step @ change
        if curvature > 1e-10 * (step @ step):  # H ← (I - s y' / s'y) H (I - y s' / s'y) + s s' / s'y
            projection = np.eye(len(x)) - np.outer(step, change) / curvature
            inverse = projection @ inverse @ projection.T + np.outer(step, step) / curvature
        else:  # leaving a saddle: stride out
            inverse = inverse + 2 * np.outer(step, step) / (step @ gradient)
        x = x + step
        gradient = new_gradient
    return x, value, _distance(gradient, inverse)


def _distance(gradient: np.ndarray, inverse: np.ndarray) -> float:
    """The length √(g'Hg) of Newton's step in standard errors, or a tenth of |g| if H has shrunk too far."""
    return float(np.sqrt(max(gradient @ inverse @ gradient, 0.01 * gradient @ gradient)))


def _line_search(
    objective: Objective, x: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Backtrack until the value rises or, near the top, until the slope has flattened."""
    for _ in range(_HALVINGS):
        slope = step @ gradient
        new_value, new_gradient = objective(x + step)
        gain = new_value - value if new_value - value < 1e3 * (1 + slope) else np.nan  # too good to be true
        if gain > 1e-4 * slope or (gain > -_NOISE and slope < 10 * _NOISE and abs(step @ new_gradient) < 0.9 * slope):
            return step, new_value, new_gradient
        if abs(gain) < _NOISE and step @ new_gradient > 0 and slope < _NOISE:  # the gradient says to go on
            return step, new_value, new_gradient
        step = step * (np.clip(0.5 * slope / (slope - gain), 0.1, 0.5) if np.isfinite(gain) else 0.1)
    return None

"""BFGS for a log-likelihood, in coordinates where one unit is about one standard error.

SciPy's line searches stall when the gradient is not quite that of the objective, as a score by quadrature is not.
"""

from collections.abc import Callable

import numpy as np

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_HALVINGS = 14
_REACH = 3.0  # of one step, unless the start was far off: a wild one lands where densities overflow
_NOISE = 0.02  # a loss in the objective that the error of quadrature can explain


def climb(
    objective: Objective, first: tuple[float, np.ndarray], tolerance: float, steps: int
) -> tuple[np.ndarray, float, float]:
    """From 0, where the objective and its gradient are `first`: the best point, its value and the distance left."""
    value, gradient = first
    x = np.zeros(len(gradient))
    inverse = np.eye(len(gradient))
    for _ in range(steps):
        if _distance(gradient, inverse) < tolerance:
            break
        step = inverse @ gradient
        reach = max(_REACH, 2 * np.linalg.norm(first[1]), 2 * np.linalg.norm(x))
        found = _search(objective, x, value, gradient, step * min(1, reach / np.linalg.norm(step)))
        if found is None:
            break
        step, value, new_gradient = found
        change = gradient - new_gradient
        curvature = step @ change
        if curvature > 1e-10 * (step @ step):
            projection = np.eye(len(x)) - np.outer(step, change) / curvature
            inverse = projection @ inverse @ projection.T + np.outer(step, step) / curvature
        else:  # leaving a saddle: stride out
            inverse = inverse + 2 * np.outer(step, step) / (step @ gradient)
        x = x + step
        gradient = new_gradient
    return x, value, _distance(gradient, inverse)


def _distance(gradient: np.ndarray, inverse: np.ndarray) -> float:
    return float(np.sqrt(max(gradient @ inverse @ gradient, 0.01 * gradient @ gradient)))


def _search(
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

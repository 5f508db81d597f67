"""Baseline hazards. The log of each is a sum of columns in time, one for each parameter, the first being constant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline


@dataclass(frozen=True)
class Baseline:
    """Past the last knot, a spline or piecewise hazard keeps its last value and a Weibull follows its formula."""

    kind: str
    knots: tuple[float, ...]
    time_zero: float = 0.0  # from which a Weibull counts time

    @property
    def reference(self) -> float:
        """The time, counted from `time_zero`, at which the first parameter of a Weibull is the log hazard."""
        return self.knots[0] + (self.knots[-1] - self.knots[0]) / 4 - self.time_zero

    @property
    def terms(self) -> tuple[str, ...]:
        if self.kind == "weibull":
            return "Intercept", "shape"
        if self.kind == "piecewise":
            return "Intercept", *(f"interval({k})" for k in range(2, len(self.knots)))
        return "Intercept", "trend", *(f"wiggle({k + 1})" for k in range(len(self.knots)))

    @property
    def wiggle_scales(self) -> np.ndarray:
        """The prior SD of each wiggle, as a multiple of the smoothing SD. Their mean square is 1."""
        return self._spline[1]

    def columns(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A (parameter, time) matrix, and the part of the log hazard that no parameter multiplies."""
        if self.kind == "weibull":
            least = max(np.spacing(abs(self.time_zero)), 1e-300 * self.reference)  # a shorter time rounds to 0
            log_time = np.log(np.maximum(time - self.time_zero, least) / self.reference)
            return np.stack([np.ones_like(time), log_time]), -log_time
        if self.kind == "piecewise":
            interval = np.searchsorted(self.knots[1:-1], time)
            matrix = (interval == np.arange(len(self.knots) - 1)[:, None]).astype(float)
            matrix[0] = 1
            return matrix, np.zeros_like(time)
        return self._spline[0](np.clip(time, self.knots[0], self.knots[-1])).T, np.zeros_like(time)

    @cached_property
    def _spline(self) -> tuple[BSpline, np.ndarray]:
        """Cubic B-splines in the eigenbasis of their second-difference penalty, where the penalty is diagonal."""
        size = len(self.knots) + 2
        difference = np.diff(np.eye(size), n=2, axis=0)
        values, vectors = np.linalg.eigh(difference.T @ difference)
        wiggles = vectors[:, 2:] * np.sign(vectors[0, 2:]) * np.sqrt(size)
        coefficients = np.column_stack([np.ones(size), np.linspace(-1, 1, size), wiggles])
        scales = values[2:] ** -0.5
        return BSpline(np.pad(self.knots, 3, mode="edge"), coefficients, 3), scales / np.linalg.norm(scales)

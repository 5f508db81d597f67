"""Baseline hazards. The log of each is a sum of columns in time, one for each coefficient, the first being constant."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.interpolate import BSpline

from bayesjm.spec.parameters import POSITIVE
from bayesjm.spec.priors import Prior
from bayesjm.spec.spreads import WIDTH, scales


@dataclass(frozen=True)
class Baseline(ABC):
    """Past the last knot, a spline or piecewise hazard keeps its last value and a Weibull follows its formula."""

    knots: tuple[float, ...]  # the first is the origin, and the last is the end of follow-up
    time_zero: float = 0.0

    wording: ClassVar[str]
    # A parametric one is a formula in the time since `time_zero`, where it may be infinite. It has no inner knots, and
    # its coefficients are in the summary.
    parametric: ClassVar[bool] = False
    smooth: ClassVar[bool] = False  # whether it needs more knots to follow a sharp change in the hazard
    positive: ClassVar[tuple[str, ...]] = ()  # the terms that are above 0

    @property
    @abstractmethod
    def terms(self) -> tuple[str, ...]: ...

    @property
    def penalised(self) -> tuple[str, ...]:
        """The terms whose prior SD is a multiple of a further parameter, the smoothing SD."""
        return ()

    @abstractmethod
    def columns(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A (term, time) matrix, and the part of the log hazard that no coefficient multiplies."""

    def priors(self, times: np.ndarray, weights: np.ndarray) -> list[Prior]:
        """Of the terms after the intercept, each centred on a constant hazard. The times stand for the follow-up."""
        return [Prior("Normal", (0.0, WIDTH))] * (len(self.terms) - 1)

    def intercept_shift(self, coefficients: np.ndarray) -> np.ndarray | float:
        """The intercept less the one that is reported, from the other coefficients along the last axis."""
        return 0.0


class Piecewise(Baseline):
    wording = "piecewise constant"

    @property
    def terms(self) -> tuple[str, ...]:
        return "Intercept", *(f"interval({k})" for k in range(2, len(self.knots)))

    def columns(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        interval = np.searchsorted(self.knots[1:-1], time)
        matrix = (interval == np.arange(len(self.knots) - 1)[:, None]).astype(float)
        matrix[0] = 1
        return matrix, np.zeros_like(time)


class Spline(Baseline):
    wording = "a penalised cubic spline"
    smooth = True

    @property
    def terms(self) -> tuple[str, ...]:
        return "Intercept", "trend", *self.penalised

    @property
    def penalised(self) -> tuple[str, ...]:
        return tuple(f"wiggle({k + 1})" for k in range(len(self.knots)))

    def columns(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curves, _ = self._eigenbasis
        return curves(np.clip(time, self.knots[0], self.knots[-1])).T, np.zeros_like(time)

    def priors(self, times: np.ndarray, weights: np.ndarray) -> list[Prior]:
        _, wiggle_scales = self._eigenbasis
        return [Prior("Normal", (0.0, float(scale))) for scale in (WIDTH, *wiggle_scales)]

    @cached_property
    def _eigenbasis(self) -> tuple[BSpline, np.ndarray]:
        """Cubic B-splines in the eigenbasis of their second-difference penalty, and each wiggle's relative prior SD.

        With the penalty DᵀD = V Λ Vᵀ, the coefficients of the columns of V are independent with variances 1 / λ. The
        two columns with λ = 0 are the constant and the trend.
        """
        size = len(self.knots) + 2
        difference = np.diff(np.eye(size), n=2, axis=0)
        values, vectors = np.linalg.eigh(difference.T @ difference)
        wiggles = vectors[:, 2:] * np.sign(vectors[0, 2:]) * np.sqrt(size)
        coefficients = np.column_stack([np.ones(size), np.linspace(-1, 1, size), wiggles])
        sd = values[2:] ** -0.5
        return BSpline(np.pad(self.knots, 3, mode="edge"), coefficients, 3), sd / np.linalg.norm(sd)


class Weibull(Baseline):
    """log h = Intercept + (shape - 1) log(t / reference). Users see that of h = shape t^(shape - 1) exp(Intercept)."""

    wording = "Weibull"
    parametric = True
    positive = ("shape",)

    @property
    def terms(self) -> tuple[str, ...]:
        return "Intercept", "shape"

    @property
    def reference(self) -> float:
        """A quarter of the way through follow-up, counted from `time_zero`."""
        return self.knots[0] + (self.knots[-1] - self.knots[0]) / 4 - self.time_zero

    def columns(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least = max(np.spacing(abs(self.time_zero)), 1e-300 * self.reference)  # a shorter time rounds to 0
        log_time = np.log(np.maximum(time - self.time_zero, least) / self.reference)
        return np.stack([np.ones_like(time), log_time]), -log_time

    def priors(self, times: np.ndarray, weights: np.ndarray) -> list[Prior]:
        _, of_log_time = scales(self.columns(times)[0].T, weights)
        return [Prior("Normal", (1.0, float(WIDTH * of_log_time)), POSITIVE)]

    def intercept_shift(self, coefficients: np.ndarray) -> np.ndarray:
        shape = coefficients[..., 0]
        return np.log(shape) + (shape - 1) * np.log(self.reference)


BASELINES: dict[str, type[Baseline]] = {"spline": Spline, "weibull": Weibull, "piecewise": Piecewise}

"""Linear predictors. A process states its own as a sum of terms, and they are added up here."""

from typing import NamedTuple

import numpy as np

from bayesjm.kernels.rows import Rows, predictors
from bayesjm.likelihood.blocks import Term


class LinearPredictor(NamedTuple):
    """η = offset + Σ terms, at some rows."""

    offset: np.ndarray
    terms: list[Term]

    def at(self, thetas: np.ndarray, b: np.ndarray | None = None, subject: np.ndarray | None = None) -> np.ndarray:
        """(draw, row), for many draws at once. b is (draw, subject, effect), or None for 0; `subject` is each row's."""
        factors = np.column_stack([thetas, np.ones(len(thetas))])  # an index of -1 stands for the number 1
        common = [term for term in self.terms if term.effect < 0 and term.level is None]
        coefficients = factors[:, [term.theta for term in common]] * factors[:, [term.other for term in common]]
        eta = self.offset + coefficients @ np.reshape([term.column for term in common], (len(common), len(self.offset)))
        for term in self.terms:
            column = term.column if term.other < 0 else factors[:, [term.other]] * term.column
            if term.level is not None:
                eta += factors[:, term.theta + term.level] * column
            elif term.effect >= 0 and b is not None:
                eta += b[:, subject, term.effect] * column
        return eta


def linear_predictor(rows: Rows, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Every row's η, given b of shape (subject, effect). Several rows of θ serve equal runs of subjects."""
    thetas = np.array(theta, float, order="C", ndmin=2)
    eta = np.empty(len(rows.y))
    if b.shape != rows.b_shape or len(b) % len(thetas):
        raise ValueError(f"b has shape {b.shape}, which does not match the rows.")
    predictors(rows, thetas, np.arange(len(thetas) + 1) * (len(b) // len(thetas)), np.array(b.T, float, order="C"), eta)
    return eta

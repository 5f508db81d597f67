"""The spreads of responses and of columns, to which the default priors are scaled."""

from dataclasses import dataclass

import numpy as np

from bayesjm.likelihood.families import LINKS
from bayesjm.spec.model import Marker

WIDTH = 2.5  # a coefficient's prior SD, in spreads of the outcome for one spread of its column


@dataclass(frozen=True)
class RoughFit:
    """A marker on the scale of its linear predictor, less the offset, as least squares sees it."""

    location: float
    spread: float
    beta: np.ndarray
    residual_spread: float  # about the mean trajectory

    @classmethod
    def of(
        cls, marker: Marker, design: np.ndarray, y: np.ndarray, trials: np.ndarray, offset: np.ndarray
    ) -> "RoughFit":
        link = LINKS[marker.link]
        if marker.link == "identity":
            working = y - offset
            location = np.mean(working)
        elif marker.link == "log":
            floor = 0.5 if marker.support == "count" else 0.0
            working = np.log(y + floor) - offset
            location = np.log(y.sum() + floor) - np.logaddexp.reduce(offset)
        else:
            mean = (y.sum() + 0.5) / (trials.sum() + 1)
            working = link.apply((y + mean) / (trials + 1)) - offset
            location = link.apply(mean) - offset.mean()
        working += location - working.mean()  # what was added to keep the link finite biases a rare response's level
        beta = regress(working[:, None], design)[:, 0]

        def spread(values: np.ndarray) -> float:
            if marker.link in ("identity", "log"):
                return max(float(np.std(values)), link.spread)
            return link.spread

        total = spread(working) or 1.0
        return cls(float(location), total, beta, spread(working - design @ beta) or total)


def regress(responses: np.ndarray, matrix: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """The (column, response) coefficients by least squares, whatever the columns' units."""
    root = np.ones((len(matrix), 1)) if weight is None else np.sqrt(weight)[:, None]
    length = np.linalg.norm(matrix * root, axis=0)
    length[length == 0] = 1
    return np.linalg.lstsq(matrix * root / length, responses * root, rcond=1e-11)[0] / length[:, None]


def inverse_root(matrix: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """R, where R Rᵀ is the inverse of the columns' matrix of mean products."""
    weight = np.ones(len(matrix)) if weight is None else weight
    weighted = matrix * np.sqrt(weight / weight.sum())[:, None]
    length = np.linalg.norm(weighted, axis=0)
    length[length == 0] = 1
    return np.linalg.pinv(np.linalg.qr(weighted / length, mode="r")) / length[:, None]


def scales(matrix: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """One over each column's root mean square, after regressing it on the others."""
    result = np.linalg.norm(inverse_root(matrix, weight), axis=1)
    return np.where(result > 0, result, 1.0)


def nearest_to_origin(matrix: np.ndarray) -> np.ndarray:
    """The row nearest to 0 within the range of each column."""
    return np.clip(0, matrix.min(axis=0), matrix.max(axis=0))

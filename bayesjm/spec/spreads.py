"""The spreads of a design's columns, to which the default priors are scaled."""

import numpy as np

WIDTH = 2.5  # a coefficient's prior SD, in spreads of the outcome for one spread of its column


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

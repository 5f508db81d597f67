"""Many points, thinned or averaged so that a panel stays readable."""

import numpy as np
import pandas as pd

_BINS = 12


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most so many evenly spaced positions, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def binned(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """The mean of y and its standard error at each x or, if there are many, in bins of about equal counts."""
    values, position, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) > _BINS:  # ties stay together, and each bin is filled before the next is begun
        total = np.cumsum(counts)
        size = len(x) / min(_BINS, len(x) // 40 + 2)
        ends = [0]
        while len(x) - ends[-1] >= 1.5 * size:
            ends.append(total[np.searchsorted(total, ends[-1] + size)])
        position = np.searchsorted([end for end in ends if len(x) - end > size / 4], total)[position]
    groups = pd.DataFrame({"x": x, "y": y}).groupby(position)
    return groups.mean().assign(se=groups["y"].sem())


def dots(count: int) -> dict:
    """Markers that grow smaller and fainter as they grow in number."""
    size = np.interp(np.log10(count), [1.5, 4], [5, 2])
    alpha = np.interp(np.log10(count), [2, 4.5], [0.9, 0.15])
    return {"marker": "o", "linestyle": "", "markersize": size, "alpha": alpha, "mew": 0, "rasterized": count > 2000}

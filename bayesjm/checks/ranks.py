"""P-values and envelopes from the rank of the observed data, which come first, among the replicates."""

import numpy as np
from scipy import special, stats

ALTERNATIVES = "two-sided", "greater", "less"
LEVEL = 0.05


def p_values(values: np.ndarray, alternative: str = "two-sided") -> np.ndarray:
    """Each data set's, along the first axis, by the plus-one rule: (r + 1) / (B + 1), doubled for two sides.

    A tie counts as at least as extreme.
    """
    upper, lower = (stats.rankdata(sign * values, "max", axis=0) for sign in (-1, 1))
    return np.minimum(_sided(upper, lower, alternative), 1)


def monte_carlo_error(p_value: float, replicates: int, alternative: str) -> float:
    """The binomial standard error."""
    return float(np.sqrt(p_value * ((2 if alternative == "two-sided" else 1) - p_value) / replicates))


def depths(values: np.ndarray, alternative: str = "two-sided") -> np.ndarray:
    """Like `p_values`, but the most extreme data set falls below 1 / (B + 1) by how far it lies beyond the rest.

    Without that, every statistic's most extreme data set would tie for the most extreme of all, and the overall
    p-value could never be much below the number of statistics over B.
    """
    return _sided(_upper_depths(values), _upper_depths(-values), alternative)


def overall(depth: np.ndarray) -> np.ndarray:
    """Each data set's p-value for its least of (data set, statistic) `depths`. Their product breaks ties."""
    keys = depth.min(axis=1) + 1j * np.log(depth).sum(axis=1)  # complex numbers sort by the real part first
    return np.searchsorted(np.sort(keys), keys, "right") / len(keys)


def envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on (data set, point) curves that 95% of them stay within at every point at once."""
    ordinary = values[overall(depths(values)) > LEVEL]
    return ordinary.min(axis=0), ordinary.max(axis=0)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Φ⁻¹ of each data set's rank, along the first axis. The extremes go on by how far out they lie.

    A rank alone would put a gross misfit next to the most extreme replicate, and an adjustment could then swap them.
    """
    count = len(values)
    scores = special.ndtri((stats.rankdata(values, axis=0) - 0.5) / count)
    for sign in (1, -1):
        depth = _upper_depths(sign * values)
        scores = np.where(depth < 1, -sign * special.ndtri(0.5 * np.minimum(depth, 1) / count), scores)
    return scores


def _sided(upper: np.ndarray, lower: np.ndarray, alternative: str) -> np.ndarray:
    return {"greater": upper, "less": lower, "two-sided": 2 * np.minimum(upper, lower)}[alternative] / len(upper)


def _upper_depths(values: np.ndarray) -> np.ndarray:
    """The rank from the top. The first is carried on by an exponential tail fitted to the next tenth."""
    rank = stats.rankdata(-values, "max", axis=0)
    ordered = np.sort(values, axis=0)
    tail = ordered[-max(len(values) // 10, 4) : -1]
    excess = (ordered[-1] - ordered[-2]) / np.maximum(np.mean(tail[1:] - tail[0], axis=0), 1e-100)
    return np.where(rank == 1, np.exp(-np.minimum(excess, 500)), rank)

"""Move each replicate's statistics to what they would have been at the observed data's score.

The score says where a refit would go. Replicates with the observed score would give the same estimates as the
observed data, so a comparison with them allows for estimation without refitting any.
"""

import numpy as np

_REPLICATES_A_TERM = 3
_FEWEST_FOR_CURVES = 60  # data sets, below which there are no quadratic terms and no model of the spread
FLOOR = 0.002  # if the score leaves less than this share of a statistic's variance, it determines the statistic


class Adjustment:
    """`score` is (data set, parameter), with the observed data first and the parameters in order of importance."""

    def __init__(self, score: np.ndarray) -> None:
        score = _standardise(score)
        kept = len(score) // _REPLICATES_A_TERM
        self.linear = _whiten(score[:, :kept])
        # Every replicate's score is far from 0 in some direction, and the observed one in none. This one term takes
        # up the mean of all the squares that are left out, which would otherwise set the observed data apart.
        self.length = np.sum(self.linear**2, axis=1) + np.sum(score[:, kept:] ** 2, axis=1)

    @property
    def remote(self) -> bool:
        """Whether the observed score is among the most distant, where it should be near the centre."""
        return bool(np.mean(self.length >= self.length[0]) < 0.05)

    def move(self, values: np.ndarray, directions: np.ndarray, floor: float | np.ndarray = FLOOR) -> np.ndarray:
        """(data set, column). The first row stays as it is, and so do all in a column that the score determines.

        `directions` are the few that get quadratic terms, as far as they are part of the score.
        """
        count = len(values)
        terms = [self.linear]
        # With L'L = count × I, L L' D is the projection of the directions D on the score, up to its size.
        directions = _whiten(self.linear @ (self.linear.T @ _standardise(directions)))
        if count >= _FEWEST_FOR_CURVES:
            first, second = np.triu_indices(directions.shape[1])
            terms += [directions[:, first] * directions[:, second], self.length]
        basis = _whiten(np.column_stack(terms)) / np.sqrt(count)
        centred = values - values.mean(axis=0)
        residual = centred - basis @ (basis.T @ centred)  # e = (I - Q Q') t, with Q an orthonormal basis of the terms
        free = np.sum(residual**2, axis=0) > floor * np.sum(centred**2, axis=0)
        # With leverage h = 1 / count + |row of Q|², replicate r moves to t_0 - e_0 + e_r √((1 - h_0) / (1 - h_r)).
        spread = np.sqrt(np.maximum(1 - 1 / count - np.sum(basis**2, axis=1, keepdims=True), 1e-3))
        return values[0] + free * (residual * (spread[0] / spread) - residual[0])


def _standardise(columns: np.ndarray) -> np.ndarray:
    """Constant columns are dropped."""
    sd = columns.std(axis=0)
    varies = sd > 1e-10 * np.abs(columns).max(axis=0, initial=0)
    return (columns - columns.mean(axis=0))[:, varies] / sd[varies]


def _whiten(columns: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of mean 0 and variance 1 with the same span: √rows × U, from X = U S V'."""
    vectors, sizes, _ = np.linalg.svd(_standardise(columns), full_matrices=False)
    return vectors[:, sizes > 1e-7 * sizes.max(initial=0)] * np.sqrt(len(columns))

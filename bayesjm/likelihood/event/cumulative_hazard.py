"""Hazards and their integrals, given θ and b, for simulation, prediction and residuals."""

from typing import TYPE_CHECKING

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.data.panels import Nodes
from bayesjm.likelihood.linear import linear_predictor

if TYPE_CHECKING:
    from bayesjm.likelihood.event.process import EventProcess

_LOG_RANGE = 500.0  # of a hazard, so that no sum overflows and no ratio is 0 / 0


class CumulativeHazard:
    """H = Σ weight × h over the nodes of each interval. `subject` is each interval's, and does not decrease."""

    def __init__(self, process: "EventProcess", cohort: Cohort, subject: np.ndarray, nodes: Nodes) -> None:
        self.causes = len(process.causes)
        self.intervals = len(subject)
        self.nodes = nodes
        self.rows = process.rows_at(cohort, subject[nodes.owner], nodes.time)

    def hazards(self, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(cause, node), with the arguments of `linear_predictor`."""
        return _exp(linear_predictor(self.rows, theta, b).reshape(self.causes, -1))

    def hazards_by_draw(self, thetas: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(cause, node, draw), given b of shape (draw, subject, effect)."""
        eta = np.stack([linear_predictor(self.rows, *draw) for draw in zip(thetas, b, strict=True)], axis=-1)
        return _exp(eta.reshape(self.causes, len(self.nodes.time), len(thetas)))

    def total(self, hazards: np.ndarray) -> np.ndarray:
        """(cause, interval), from those hazards."""
        return np.array([np.bincount(self.nodes.owner, mass, self.intervals) for mass in hazards * self.nodes.weight])


def _exp(eta: np.ndarray) -> np.ndarray:
    """In place, with the causes along the first axis. Hazards that are too large keep their ratios."""
    if eta.max(initial=0) > _LOG_RANGE:
        eta -= np.maximum(eta.max(axis=0) - _LOG_RANGE, 0)
    return np.exp(np.maximum(eta, -_LOG_RANGE, out=eta), out=eta)

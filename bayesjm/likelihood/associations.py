"""What a hazard reads of a marker. Each association is linear in the marker's columns, and so in β and b_i."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Cohort
from bayesjm.likelihood.panels import whole
from bayesjm.spec.model import Event, Marker


@dataclass(frozen=True)
class Trajectory:
    """A marker's linear predictor, less its offset, as a function of time.

    Every method returns a (column, time) matrix: the fixed columns, the random ones, and a constant for the
    intercepts of clusters.
    """

    marker: Marker
    cohort: Cohort
    time_column: str
    event: Event

    def value(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        return self._columns(self.cohort.just_before(subject, self.time_column, time))

    def slope(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """By central differences, with the other covariates held: a covariate's jump is not a slope."""
        frame = self.cohort.just_before(subject, self.time_column, time)
        step = 1e-6 * self.event.duration
        before = np.maximum(time - step, (self.event.origin + time) / 2)
        after = time + step
        low, high = (self._columns(frame.assign(**{self.time_column: moved})) for moved in (before, after))
        return (high - low) / (after - before)

    def area(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        origin = self.event.origin
        spans = whole(np.full_like(time, origin), time).cut(marker_knots(self.marker, self.time_column))
        spans = spans.cut_at_changes(self.cohort, subject, self.time_column, self.marker.designs, origin)
        span, node, weight = spans.nodes(5, origin)
        owner = spans.owner[span]
        return np.array([np.bincount(owner, weight * row, len(time)) for row in self.value(subject[owner], node)])

    def average(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        time = np.maximum(time, self.event.origin + 1e-9 * self.event.duration)
        return self.area(subject, time) / (time - self.event.origin)

    def _columns(self, frame: pd.DataFrame) -> np.ndarray:
        matrices = [design.matrix(frame).T for design in self.marker.designs]
        return np.concatenate([*matrices, np.ones((1, len(frame)))])


@dataclass(frozen=True)
class Feature:
    read: Callable[[Trajectory, np.ndarray, np.ndarray], np.ndarray]
    time_power: int  # its unit is the marker's times time to this power


FEATURES = {
    "value": Feature(Trajectory.value, 0),
    "slope": Feature(Trajectory.slope, -1),
    "area": Feature(Trajectory.area, 1),
    "average": Feature(Trajectory.average, 0),
}


def marker_knots(marker: Marker, time_column: str) -> np.ndarray:
    """The times at which the marker's trajectory may not be smooth."""
    return np.unique([knot for design in marker.designs for knot in design.knots(time_column)])

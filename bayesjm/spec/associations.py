"""What a hazard can read of a marker. Each kind of association is one entry of `ASSOCIATIONS`.

An association is linear in the marker's coefficients, so that the log hazard stays linear in b_i.
"""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import linalg

from bayesjm.data.cohort import Cohort
from bayesjm.data.panels import whole
from bayesjm.formula.encoding import Design
from bayesjm.spec.spreads import inverse_root, nearest_to_origin


@dataclass(frozen=True)
class Trajectory:
    """A marker's linear predictor, less its offset, as a function of time.

    Its columns are the fixed ones, the subject's random ones, and those of further factors.
    """

    fixed: Design
    random: tuple[Design, ...]
    further: tuple[Design, ...]
    cohort: Cohort
    time_column: str
    origin: float
    duration: float
    window: float = field(default=np.inf, kw_only=True)  # how far back an integral reaches

    def start(self, time: np.ndarray) -> np.ndarray:
        """Where an integral up to each time begins."""
        return np.maximum(time - self.window, self.origin)

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.fixed, *self.random, *self.further

    def covariates(self, subject: np.ndarray, time: np.ndarray) -> pd.DataFrame:
        return self.cohort.just_before(subject, self.time_column, time)

    def columns(self, covariates: pd.DataFrame) -> np.ndarray:
        """(column, row)."""
        return np.concatenate([design.matrix(covariates).T for design in self.designs])

    def integral(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """(column, time): from the `start` to each time."""
        designs = self.designs
        knots = np.unique([knot for design in designs for knot in design.knots(self.time_column)])
        spans = whole(self.start(time), time).cut(knots)
        nodes = spans.cut_at_changes(self.cohort, subject, self.time_column, designs, self.origin).nodes(5, self.origin)
        columns = self.columns(self.covariates(subject[nodes.owner], nodes.time))
        return self.totals(columns * nodes.weight, nodes.owner, len(time))

    def totals(self, columns: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
        """(column, owner): the sums over each owner's rows."""
        return np.array([np.bincount(owner, column, size) for column in columns])


class AssociationKind(ABC):
    """The defaults are those of a kind with one coefficient α, which multiplies a summary of the trajectory."""

    name: str
    unit = "unit of {marker}"  # for which α is the log hazard ratio
    time_power = 0  # what is read has the marker's unit times that of time to this power
    follows_marker = True  # whether it reads the trajectory between visits, and so can have a lag
    reads_level = True  # whether it changes when the marker gains a constant
    needs_trend = False  # whether it is 0 unless the marker's formula uses time
    integrates = False  # whether it reads the trajectory's past, and so can have a window
    parameter = ""  # of the marker's family, if it reads that one's submodel and not the marker's own trajectory

    @abstractmethod
    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        """For each α, a (column, time) matrix: what each of the marker's coefficients is multiplied by."""

    def terms(self, marker: str, effects: Sequence[str], options: str) -> list[str]:
        """The name of each α in the summary. `options` has any lag and window, each after a comma."""
        return [f"{self.name}({marker}{options})"]

    def prior_scale(
        self, random: Sequence[Design], visits: pd.DataFrame, follow_up: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far subjects differ in what each α multiplies, in spreads of the marker, and a matrix C.

        The default priors are on C α.
        """
        return np.array([follow_up**self.time_power]), np.eye(1)


class Value(AssociationKind):
    name = "value"

    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        return [trajectory.columns(trajectory.covariates(subject, time))]


class Slope(AssociationKind):
    name = "slope"
    unit = "unit of {marker} per unit of {time}"
    time_power = -1
    needs_trend = True
    reads_level = False

    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        """By central differences, with the other covariates held: a covariate's jump is not a slope."""
        covariates = trajectory.covariates(subject, time)
        step = 1e-6 * trajectory.duration
        before = np.maximum(time - step, (trajectory.origin + time) / 2)
        after = time + step
        low = trajectory.columns(covariates.assign(**{trajectory.time_column: before}))
        high = trajectory.columns(covariates.assign(**{trajectory.time_column: after}))
        return [(high - low) / (after - before)]


class Area(AssociationKind):
    name = "area"
    unit = "unit of {marker} × {time}"
    time_power = 1
    integrates = True

    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        return [trajectory.integral(subject, time)]


class Average(AssociationKind):
    name = "average"
    integrates = True

    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        time = np.maximum(time, trajectory.origin + 1e-9 * trajectory.duration)
        return [trajectory.integral(subject, time) / (time - trajectory.start(time))]


class Shared(AssociationKind):
    """Each of the marker's random effects has an α of its own."""

    name = "shared"
    unit = "unit of that random effect"
    follows_marker = False
    reads_level = False

    def read(self, trajectory: Trajectory, subject: np.ndarray, time: np.ndarray) -> Sequence[np.ndarray]:
        fixed = len(trajectory.fixed.columns)
        effects = sum(len(design.columns) for design in trajectory.random)
        columns = sum(len(design.columns) for design in trajectory.designs)
        one_effect = np.eye(columns)[fixed : fixed + effects, :, None]
        return list(np.broadcast_to(one_effect, (*one_effect.shape[:2], len(time))))

    def terms(self, marker: str, effects: Sequence[str], options: str) -> list[str]:
        return [f"shared({effect})" for effect in effects]

    def prior_scale(
        self, random: Sequence[Design], visits: pd.DataFrame, follow_up: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """α₀ b₀ + α₁ b₁ = α₀ (b₀ + t b₁) + (α₁ - t α₀) b₁, where t is the edge of the data nearest to 0."""
        spreads = []
        combinations = []
        for design in random:
            matrix = design.matrix(visits)
            to_edge = np.eye(len(design.columns))
            if "Intercept" in design.columns:
                to_edge[design.columns.index("Intercept")] = nearest_to_origin(matrix)
            spreads.append(np.linalg.norm(to_edge @ inverse_root(matrix), axis=1))
            combinations.append(2 * np.eye(len(to_edge)) - to_edge.T)  # the inverse of its transpose
        return np.concatenate(spreads), linalg.block_diag(*combinations)


class Variability(Value):
    """The current value of the subject's log sigma."""

    name = "variability"
    unit = "unit of the log sigma of {marker}"
    parameter = "sigma"


# Those that any marker has, and then those that need a submodel too.
ASSOCIATIONS: dict[str, AssociationKind] = {kind.name: kind for kind in (Value(), Slope(), Area(), Average(), Shared())}
EVERY_KIND: ChainMap[str, AssociationKind] = ChainMap({Variability.name: Variability()}, ASSOCIATIONS)

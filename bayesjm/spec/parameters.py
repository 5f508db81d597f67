"""One entry of the parameter vector θ."""

from dataclasses import dataclass

import numpy as np

REAL = (-np.inf, np.inf)
POSITIVE = (0.0, np.inf)


@dataclass(frozen=True)
class Parameter:
    """`part` and `term` name it in a summary; ``variable[label]`` names it in ArviZ."""

    part: str
    term: str
    variable: str
    label: str
    bounds: tuple[float, float] = REAL
    parent: int = -1  # the index of its prior's SD, for a cluster's intercept or a baseline's wiggle
    shown: bool = True  # in the default summary
    limit: float | None = None  # a bound at which the model becomes a simpler one, and where an estimate may lie

    @property
    def key(self) -> tuple[str, str]:
        return self.part, self.term

"""Refuse a model whose coefficients the data could not tell apart."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bayesjm.data.cohort import Cohort
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.encoding import Design
from bayesjm.labels import few
from bayesjm.spec.model import Event, HazardLink, Marker

TOLERANCE = 1e-7  # of a column's length, as in R's lm
_PROBES = 300


def check_rank(matrix: np.ndarray, names: Sequence[str], where: str) -> None:
    """Name the first column that the earlier ones determine. Neither units nor origins matter."""
    if not matrix.size:
        return
    size = np.abs(matrix).max(axis=0)
    matrix = matrix / np.where(size > 0, size, 1)
    flat = np.ptp(matrix, axis=0) < 1e-13
    if flat[0] and size[0]:
        matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
        flat[0] = False
    else:
        flat = size == 0
    if flat.any():
        raise DataError(
            f"The design of {where} is rank deficient: {names[int(np.argmax(flat))]!r} has the same value in every row "
            "that is used. Leave it out, or merge levels whose combination does not occur."
        )
    triangle = np.linalg.qr(matrix / np.linalg.norm(matrix, axis=0), mode="r")
    remaining = np.pad(np.abs(np.diag(triangle)), (0, len(names) - len(triangle)))
    if (remaining < TOLERANCE).any():
        k = int(np.argmax(remaining < TOLERANCE))
        weights = linalg.solve_triangular(triangle[:k, :k], triangle[:k, k])
        others = [name for name, weight in zip(names, weights, strict=False) if abs(weight) > 1e-6]
        raise DataError(
            f"The design of {where} is rank deficient: {names[k]!r} is determined by {few(others)}. Leave one out."
            + " A boolean x has a column for each of False and True here; I(1 * x) has one."
            * any("[False]" in name for name in (names[k], *others))
        )


def check_links(markers: Sequence[Marker], event: Event, cohort: Cohort, time: str) -> None:
    """Each association must tell subjects apart in a way that the covariates and the other associations do not.

    The associations are computed for made-up coefficients and effects, on a grid of times. A function of time alone
    belongs to the baseline hazard, so the mean at each time is removed.
    """
    rng = np.random.default_rng(0)
    subject = np.linspace(0, len(cohort) - 1, _PROBES).round().astype(np.intp)
    grid = event.origin + event.duration * np.array([0.0131, 0.0917, 0.2113, 0.3719, 0.5303, 0.7517, 0.9871])
    frame = cohort.at(np.tile(subject, len(grid)), time, np.repeat(grid, _PROBES))
    paths = {
        k: _Path(markers[k], cohort, time, subject, grid, event.origin, rng)
        for k in {link.marker for link in event.links}
    }

    def centred(columns: np.ndarray) -> np.ndarray:
        size = np.linalg.norm(columns, axis=0)
        blocks = (columns / np.where(size > 0, size, 1)).reshape(len(grid), _PROBES, columns.shape[1])
        return (blocks - blocks.mean(axis=1, keepdims=True)).reshape(columns.shape)

    known = centred(event.covariates.matrix(frame))
    seen = set()
    for link in event.links:
        kind = link.association.kind
        lag = link.association.lag
        if lag >= event.duration:
            raise FormulaError(f"A lag of {lag:g} is longer than all follow-up, {event.duration:g}. Check its unit.")
        if (link.marker, kind, lag) in seen:  # a second interaction of the same association
            continue
        seen.add((link.marker, kind, lag))
        columns = centred(paths[link.marker].association(link))
        for column in columns.T:
            if np.linalg.norm(column - known @ np.linalg.lstsq(known, column, rcond=1e-9)[0]) < 1e-6:
                raise FormulaError(
                    f"The association {kind!r} of {markers[link.marker].name!r} cannot be identified: with this "
                    "marker's formula it adds nothing to the baseline hazard, the event's covariates and the "
                    f"associations before it. Leave it out, or give the marker a random effect of {time!r}."
                )
            known = np.column_stack([known, column])


class _Path:
    """A marker's trajectories for made-up parameters."""

    def __init__(
        self,
        marker: Marker,
        cohort: Cohort,
        time: str,
        subject: np.ndarray,
        grid: np.ndarray,
        origin: float,
        rng: np.random.Generator,
    ) -> None:
        self.designs: tuple[Design, ...] = marker.designs
        self.cohort = cohort
        self.time = time
        self.grid = grid
        self.origin = origin
        self.subject = np.tile(subject, len(grid))
        self.held = np.repeat(grid, len(subject))
        self.effects = np.tile(rng.normal(size=(len(subject), len(marker.effects))), (len(grid), 1))
        fixed = np.tile(rng.normal(size=len(marker.fixed.columns)), (len(self.subject), 1))
        size = np.abs(self._matrix(self.held, self.held)).max(axis=0)
        self.weights = np.hstack([fixed, self.effects]) / np.where(size > 0, size, 1)

    def association(self, link: HazardLink) -> np.ndarray:
        kind = link.association.kind
        at = np.maximum(self.held - link.association.lag, self.origin)
        if kind == "shared":
            return self.effects
        if kind == "value":
            values = self._value(at, at)
        elif kind == "slope":
            step = 1e-4 * (self.grid[-1] - self.origin)
            values = self._value(at + step, at) - self._value(at, at)
            values[np.abs(values) < 1e-13] = 0
        else:
            nodes, weights = np.polynomial.legendre.leggauss(4)
            elapsed = at - self.origin
            times = self.origin + elapsed * (nodes[:, None] + 1) / 2
            values = weights / 2 @ np.array([self._value(time, time) for time in times])
            values = values * elapsed if kind == "area" else values
        return values[:, None]

    def _value(self, at: np.ndarray, held: np.ndarray) -> np.ndarray:
        return np.sum(self._matrix(at, held) * self.weights, axis=1)

    def _matrix(self, at: np.ndarray, held: np.ndarray) -> np.ndarray:
        frame = self.cohort.at(self.subject, self.time, held)
        frame[self.time] = at
        return np.hstack([design.matrix(frame) for design in self.designs])

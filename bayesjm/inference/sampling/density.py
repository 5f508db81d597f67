"""The log posterior in the sampler's coordinates, as a Python callable around the compiled kernel."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numba
import numpy as np

from bayesjm.inference.priors import unconstrain
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling.entry import entry_term
from bayesjm.inference.sampling.level_pilot import LevelPilot, run_pilot
from bayesjm.inference.sampling.pilot import expected_passes
from bayesjm.kernels import level_whitening
from bayesjm.kernels.flexible import Blend
from bayesjm.kernels.jit import bound, compiling_aside
from bayesjm.kernels.posterior import Coordinates, add_gradient, log_posterior, parameters_at
from bayesjm.kernels.whitening import Whitening
from bayesjm.parallel import progress

type LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]  # of a position, with its gradient

_HANDOVER = 20e-6  # roughly the seconds that it costs to pass the lock to a waiting thread


@dataclass(frozen=True)
class State:
    """Where the last call of a density leaves the parameters of its position."""

    theta: np.ndarray
    b: np.ndarray  # (effect, component × subject); there is one component unless b_i is a mixture
    weight: np.ndarray  # (component, subject)
    own: np.ndarray = field(default_factory=lambda: np.empty(0), kw_only=True)  # each subject's own log density

    def effects(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of b, (subject, effect)."""
        if len(self.weight) == 1:
            return self.b.T
        chosen = np.argmax(self.weight / rng.exponential(size=self.weight.shape), axis=0)
        return self.b.T[chosen * len(chosen) + np.arange(len(chosen))]

    def record(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What is kept of every draw, which is θ and then any other variables; and b."""
        return self.theta, self.effects(rng)


class WhitenedPosterior:
    """Making one runs the pilot fit."""

    others = 0

    def __init__(self, problem: Problem, progressbar: bool = False) -> None:
        self.problem = problem
        self.copies = problem.likelihood.spec.components
        self.rows = problem.rows
        if self.copies > 1:
            self.rows = problem.likelihood.rows(problem.cohort.repeat(self.copies))
        # The kernel's signature follows from the arrays' types alone, so it is known before the pilot fills them.
        vector, matrix, cube = (np.empty((0,) * dims) for dims in (1, 2, 3))
        blank = (
            Whitening(vector, np.empty(0, np.int64), cube, matrix, cube, cube, Blend(matrix, matrix), matrix),
            Coordinates(vector, matrix, vector, vector),
        )
        arguments = *self._fixed(*blank), vector, vector, matrix, vector, vector, vector
        self._signature = tuple(map(numba.typeof, arguments))
        with (
            compiling_aside(log_posterior, self._signature),
            progress(expected_passes(problem), "Pilot fit", progressbar) as bar,
        ):
            pilot = run_pilot(problem, self.copies, bar.count_after_first)
            self.entry_rule = pilot.entry_rule()
        self.whitening = pilot.whitening
        self.coordinates = pilot.coordinates()
        self.levels = pilot.level_whitening() if isinstance(pilot, LevelPilot) else None
        self.size = len(problem.start) + self.whitening.score.size // self.copies
        self.of_subjects = slice(len(problem.start), self.size)  # the part of a position that holds z, effect by effect
        self.long_tailed = pilot.parents  # the log of a hierarchical prior's SD, since the data may allow 0

    def _fixed(self, whitening: Whitening, coordinates: Coordinates) -> tuple[Any, ...]:
        return self.rows, self.problem.likelihood.effects, whitening, self.problem.prior_table, coordinates

    def useful_threads(self) -> int:
        """Threads queue for the interpreter's lock between steps, so beyond this many they only slow each other."""
        density = self.bind()[0]
        position = np.zeros(self.size)
        return 1 + int(min(timeit.repeat(partial(density, position), number=1, repeat=5)) / _HANDOVER)

    def coordinates_of(self, theta: np.ndarray) -> np.ndarray:
        """The first entries of a position with this θ. It inverts `parameters_at`."""
        table = self.problem.prior_table
        centre, matrix, information, score = self.coordinates
        rotated = unconstrain(self.problem.likelihood, table, theta)
        children = np.flatnonzero(table.parent >= 0)
        precision = information[children] + (theta[table.parent[children]] * table.arguments[children, 1]) ** -2.0
        rotated[children] = (rotated[children] - score[children] / precision) * np.sqrt(precision)
        return np.linalg.solve(matrix, rotated - centre)

    def bind(self, by_subject: bool = False) -> tuple[LogDensity, State]:
        """A function from a position to its log density and gradient, for one thread.

        With `by_subject` it is quicker and its gradient means nothing, but the state gets each subject's `own` term.
        """
        problem = self.problem
        further, theta = np.zeros((2, len(problem.start)))
        weight = np.ones((self.copies, len(problem.cohort)))
        state = State(theta, np.zeros_like(self.whitening.score), weight, own=np.zeros(by_subject * weight.shape[1]))
        outputs = theta, state.b, weight.reshape(-1), state.own
        whitening = self.whitening
        if self.levels is not None:  # which move each subject's score
            whitening = whitening._replace(score=whitening.score.copy(), d_score=np.zeros_like(whitening.score))
        arguments = *self._fixed(whitening, self.coordinates), further, *outputs
        if tuple(map(numba.typeof, (*arguments, theta))) != self._signature:
            raise TypeError("The kernel was compiled for arrays of other types, and would misread these.")
        # Calling the compiled function itself spares numba from working out the arguments' types at every step.
        density = partial(log_posterior.compile(self._signature), *arguments)
        whole: LogDensity = density
        if problem.entry_rows is not None:
            whole = self._with_entry(whole, theta, further, with_gradient=not by_subject)
        if self.levels is not None:
            whole = self._with_levels(whole, whitening, theta)
        return whole, state

    def _with_entry(
        self, density: LogDensity, theta: np.ndarray, further: np.ndarray, with_gradient: bool
    ) -> LogDensity:
        """Add the term of survival to entry to a density that finds the term's gradient in `further`."""
        parameters = bound(parameters_at, (self.problem.prior_table, self.coordinates), 1)
        term = entry_term(self.problem, self.entry_rule, with_gradient)

        @lru_cache(maxsize=3)  # a move of the subjects is at the last θ, or at that before two rejected ones
        def term_at(key: bytes) -> tuple[float, np.ndarray]:
            return term(np.frombuffer(key).copy())

        def given_entry(position: np.ndarray) -> tuple[float, np.ndarray]:
            theta[: len(self.coordinates.centre)] = parameters(position)
            entry, further[:] = term_at(theta.tobytes())
            value, gradient = density(position)
            return value + entry, gradient

        return given_entry

    def _with_levels(self, density: LogDensity, subjects: Whitening, theta: np.ndarray) -> LogDensity:
        """Whiten the levels of further factors around a density that finds them in θ."""
        assert self.levels is not None
        size = len(self.coordinates.centre)
        own = slice(size, len(theta))  # of a position
        d_theta = np.zeros(size)
        levels = self.levels, level_whitening.LevelWork.of(self.levels), theta
        priors = self.problem.prior_table, self.coordinates
        parameters = bound(parameters_at, priors, 1)
        forward = bound(level_whitening.forward, (*levels, subjects.score.reshape(-1)), 1, 1)
        backward = bound(level_whitening.backward, (*levels, subjects.d_score.reshape(-1), d_theta), 1, 1)
        chain = bound(add_gradient, (*priors, d_theta), 1, 1)

        def whitened(position: np.ndarray) -> tuple[float, np.ndarray]:
            theta[:size] = parameters(position)
            of_levels = forward(position, position[own])
            value, gradient = density(position)
            backward(gradient, gradient[own])
            chain(position, gradient)
            return value + of_levels, gradient

        return whitened

"""The log posterior in the sampler's coordinates, as a Python callable around the compiled kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np

from bayesjm.inference.conditional import conditional
from bayesjm.inference.pilot import Pilot
from bayesjm.inference.problem import Problem
from bayesjm.kernels.integral import Rule
from bayesjm.kernels.jit import announce
from bayesjm.kernels.posterior import log_posterior


def entry_term(problem: Problem, theta: np.ndarray, rule: Rule) -> tuple[float, np.ndarray]:
    """Minus the log probability that every subject survives to entry, and its gradient."""
    if problem.entry_rows is None:
        return 0.0, np.zeros(len(theta))
    entry = conditional(problem.likelihood, problem.entry_rows, theta, rule, score_groups=1)
    return -float(entry.log_marginal.sum()), -entry.score[0]


@dataclass(frozen=True)
class State:
    """Where the last call of a density leaves the parameters of its position."""

    theta: np.ndarray
    b: np.ndarray  # (effect, component × subject); there is one component unless b_i is a mixture
    weight: np.ndarray  # (component, subject)

    def effects(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of b, (subject, effect)."""
        if len(self.weight) == 1:
            return self.b.T
        chosen = np.argmax(self.weight / rng.exponential(size=self.weight.shape), axis=0)
        return self.b.T[chosen * len(chosen) + np.arange(len(chosen))]


class Target:
    """Making one runs the pilot fit."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.copies, self.rows = problem, problem.likelihood.spec.components, problem.rows
        if self.copies > 1:
            self.rows = problem.likelihood.rows(problem.cohort.repeat(self.copies))
        pilot = Pilot(problem, self.copies)
        self.whitening, self.coordinates, self.entry_rule = pilot.whitening, pilot.coordinates(), pilot.entry_rule()
        self.size = len(problem.start) + self.whitening.pull.size // self.copies

    def bind(self) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], State]:
        """A function from a position to its log density and gradient, for one thread."""
        problem, size = self.problem, self.size
        further, theta = np.zeros((2, len(problem.start)))
        state = State(theta, np.zeros_like(self.whitening.pull), np.ones((self.copies, len(problem.cohort))))
        fixed = self.rows, problem.likelihood.effects, self.whitening, problem.prior_table, self.coordinates
        arguments = (*fixed, further, theta, state.b, state.weight.reshape(-1))
        announce(log_posterior)
        # Calling the compiled function itself spares numba from working out the arguments' types at every step.
        compiled = partial(log_posterior.compile(tuple(map(numba.typeof, (*arguments, theta, theta)))), *arguments)

        def density(position: np.ndarray) -> tuple[float, np.ndarray]:
            gradient = np.empty(size)
            return compiled(position, gradient), gradient

        def density_given_entry(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = density(position)  # for θ
            if not np.isfinite(value):
                return value, gradient
            with np.errstate(all="ignore"):
                entry, further[:] = entry_term(problem, theta, self.entry_rule)
            value, gradient = density(position)
            return value + entry, gradient

        return density if problem.entry_rows is None else density_given_entry, state

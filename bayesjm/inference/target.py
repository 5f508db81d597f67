"""The log posterior in the sampler's coordinates, as a Python callable around the compiled kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np

from bayesjm.inference.conditional import conditional, rule_for
from bayesjm.inference.problem import Problem
from bayesjm.kernels.jit import announce
from bayesjm.kernels.posterior import Coordinates, log_posterior
from bayesjm.kernels.whitening import Whitening


def entry_term(problem: Problem, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log probability that every subject survives to entry, and its gradient."""
    if problem.entry_rows is None:
        return 0.0, np.zeros(len(theta))
    rule = rule_for(problem.likelihood, "rough")
    entry = conditional(problem.likelihood, problem.entry_rows, theta, rule, score_groups=1)
    return -float(entry.log_marginal.sum()), -entry.score[0]


@dataclass(frozen=True)
class Target:
    problem: Problem
    whitening: Whitening
    coordinates: Coordinates

    @property
    def size(self) -> int:
        return len(self.coordinates.centre) + self.whitening.pull.size

    def bind(self) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], np.ndarray, np.ndarray]:
        """A function from a position to its log density and gradient, and the arrays in which it leaves θ and b."""
        problem, size = self.problem, self.size
        further, theta = np.zeros((2, len(problem.start)))
        b = np.zeros_like(self.whitening.pull)
        fixed = problem.rows, problem.likelihood.effects, self.whitening, problem.prior_table, self.coordinates
        arguments = (*fixed, further, theta, b)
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
                entry, further[:] = entry_term(problem, theta)
            value, gradient = density(position)
            return value + entry, gradient

        return density if problem.entry_rows is None else density_given_entry, theta, b

"""The classical check: simulate from the maximum-likelihood fit, and fit every replicate again."""

from functools import partial

import numpy as np

from bayesjm.checks.replicates import Measure, Measured, Workers
from bayesjm.errors import ConvergenceError
from bayesjm.inference.ml.maximise import maximise
from bayesjm.inference.ml.space import Space
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.conditional import rule_for
from bayesjm.simulation.simulator import Simulator

_BATCH = 4
_MOST_FAILURES = 0.1


def refit(
    problem: Problem,
    simulator: Simulator,
    measure: Measure,
    start: np.ndarray,
    replicates: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[np.ndarray, Measured]:
    """The estimate of θ, and every data set measured at its own. Replicates whose fit fails are left out."""
    if any(marker.clusters for marker in problem.likelihood.spec.markers):
        raise ValueError("method='refit' cannot be used with a second grouping factor. Use the default method.")
    space = Space(problem)
    best = maximise(problem, rule_for(problem.likelihood, "rough"), start, space=space)
    if not best.converged:
        raise ConvergenceError("Maximum likelihood did not converge on these data. Use the default method.")
    batch = partial(_batch, problem, simulator, space, measure)
    batches = workers.run(batch, np.tile(best.theta, (replicates, 1)), _BATCH, len(problem.rows.y), rng)
    parts = [part for parts in batches for part in parts]
    if len(parts) < (1 - _MOST_FAILURES) * replicates:
        raise ConvergenceError(
            f"Maximum likelihood failed on {replicates - len(parts)} of {replicates} replicates, and the rest would "
            "not be a fair sample. Use the default method, which needs no refit."
        )
    return best.theta, Measured.join([measure(problem.cohort, best.theta, 1), *parts])


def _batch(
    problem: Problem, simulator: Simulator, space: Space, measure: Measure, task: tuple[np.ndarray, int]
) -> list[Measured]:
    rng = np.random.default_rng(task[1])
    rule = rule_for(problem.likelihood, "rough")
    parts = []
    for theta in task[0]:
        cohort = simulator.records(theta[None], rng)
        best = maximise(problem.with_cohort(cohort), rule, theta, space=space)
        if best.converged:
            parts.append(measure(cohort, best.theta, 1))
    return parts

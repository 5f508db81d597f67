"""Cross-validation by subject: refits that never saw the subjects whom they predict."""

from dataclasses import replace

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.data.ids import which
from bayesjm.errors import ConvergenceWarning, warn
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling import nuts
from bayesjm.parallel import Workers


def assign_folds(cohort: Cohort, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the subjects out at random, with each outcome spread evenly.

    All are dealt, not only those at risk at the landmark: a refit that lacked only survivors would be biased.
    """
    order = np.lexsort([rng.random(len(cohort)), cohort.cause])
    return np.argsort(order) % folds


def refit_without(posterior: Posterior, absent: np.ndarray, seed: list[int], workers: Workers) -> Posterior:
    """The fit to the other subjects, with the same model, priors and settings. It keeps few draws of b_i."""
    cohort = posterior.cohort
    problem = posterior.problem.with_cohort(cohort.take(np.delete(np.arange(len(cohort)), absent)))
    settings = posterior.draws.settings
    settings = replace(settings, thin_effects=max(settings.draws // 10, 1))
    draws = nuts.sample(problem, settings, np.random.default_rng(seed), **vars(workers))
    refit = Posterior(posterior.likelihood, problem, draws)
    if not refit.diagnosis.usable:
        name = f"The refit without {which(cohort.ids, absent)}, with the fit's own settings,"
        warn(f"{name} has not converged. {refit.diagnosis}", ConvergenceWarning)
    return refit

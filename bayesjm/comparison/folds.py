"""Cross-validation by subject: refits that never saw the subjects whom they predict."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.data.ids import which
from bayesjm.errors import ConvergenceWarning, warn
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling import nuts


def can_refit(posterior: Posterior) -> bool:
    """A refit would lose whatever the user added to the PyMC model."""
    return posterior.added is None


def assign_folds(cohort: Cohort, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the subjects out at random, with each outcome spread evenly.

    All are dealt, not only those at risk at the landmark: a refit that lacked only survivors would be biased.
    """
    order = np.lexsort([rng.random(len(cohort)), cohort.cause])
    return np.argsort(order) % folds


def refits(
    posterior: Posterior, fold: np.ndarray, wanted: np.ndarray, seed: int, progressbar: bool
) -> Iterator[tuple[int, Posterior]]:
    """For each of the wanted folds, the fit to the others, with the same model, priors and settings.

    A subject whose fold is -1 is in every refit.
    """
    settings = posterior.draws.settings
    settings = replace(settings, thin_effects=max(settings.draws // 10, 1))
    for k in wanted:
        problem = posterior.problem.with_cohort(posterior.cohort.take(np.flatnonzero(fold != k)))
        draws = nuts.sample(problem, settings, np.random.default_rng([seed, k]), progressbar=progressbar)
        refit = Posterior(posterior.likelihood, problem, draws)
        if not refit.diagnosis.usable:
            absent = which(posterior.cohort.ids, np.flatnonzero(fold == k))
            message = f"The refit without {absent} has the fit's own settings. {refit.diagnosis}"
            warn(message, ConvergenceWarning)
        yield k, refit

"""The methods that this package gives a fit."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from bayesjm import memory
from bayesjm.checks.observations import ObservationCheck, check_observations
from bayesjm.checks.random_effects import RandomEffectsCheck, check_random_effects
from bayesjm.checks.replicates import Workers
from bayesjm.checks.statistics import Request
from bayesjm.errors import ConvergenceError
from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed

_FEWEST_REPLICATES = 19
_NUMBERS_AN_EFFECT = 110  # that are kept of a replicate: the points of its curves, and its other statistics
_COPIES = 8  # of those numbers and of the score, while they are regressed and ranked


class Checks(Posterior):
    """Checks of a fit against replicated data."""

    def check_random_effects(
        self,
        *,
        statistics: Request | None = None,
        replicates: int = 999,
        alternative: str | Mapping[str, str] = "two-sided",
        tail_multiple: float = 1.5,
        groups: int = 3,
        method: str = "score",
        visits: str = "history",
        random_seed: Seed = None,
        progressbar: bool = True,
        cores: int | None = None,
        executor: Any = None,
    ) -> RandomEffectsCheck:
        """Check the assumed distribution of b_i against posterior predictive replicates.

        Each replicate has new b_i and whole new records. The observed data and the replicates are shrunk alike, at
        the posterior mean, and statistics of their empirical Bayes estimates are compared given the score, which
        allows for estimation without a refit. Where time 0 is outside the data, or the effects are a spline's, each
        subject's level and trend within the data are examined, and the labels say so.

        Parameters
        ----------
        statistics
            By default ``"tail_count"``, ``"skewness"``, ``"residual_by_group"`` and ``"gradient"``. There are also
            ``"kurtosis"``, ``"spread"``, ``"correlation"`` and ``"residual_spread_by_group"``. A function of your own
            gets one effect's estimates as an array and returns a number; a dict gives such functions names.
        replicates
            The smallest two-sided p-value is 2 / (replicates + 1).
        alternative
            ``"two-sided"``, ``"greater"`` or ``"less"``, or a dict by statistic. The gradient has only one side.
        tail_multiple
            The tail count is of estimates beyond this many population SDs.
        groups
            The number of groups of subjects, by estimate, whose residuals are compared.
        method
            ``"score"``, or ``"refit"`` to simulate from the maximum-likelihood fit and fit every replicate again.
        visits
            ``"history"``: if the data suggest that visits or censoring depend on earlier readings, a replicate's
            depend on its own in the same way. ``"observed"`` keeps the observed visits in any case.
        random_seed
            The same seed gives the same result, whatever `cores` and `executor` are.
        progressbar
            Whether to show one.
        cores, executor
            The number of threads, or a Dask client or `concurrent.futures.Executor`, that makes the replicates.

        Raises
        ------
        ConvergenceError
            If the chains have not converged.

        References
        ----------
        Bayarri and Berger (2000) for the conditional predictive p-value; Verbeke and Molenberghs (2013) for the
        gradient function.
        """
        rng = np.random.default_rng(random_seed)
        return check_random_effects(
            self._problem,
            self._theta_mean,
            self._replicate_thetas(replicates, rng),
            rng,
            Workers(cores, executor, progressbar),
            statistics=statistics,
            alternative=alternative,
            tail_multiple=tail_multiple,
            groups=groups,
            method=method,
            visits=visits,
        )

    def check_observations(
        self,
        *,
        time: str | None = None,
        bins: int = 8,
        visits: str = "history",
        replicates: int = 999,
        random_seed: Seed = None,
        progressbar: bool = True,
        cores: int | None = None,
        executor: Any = None,
    ) -> ObservationCheck:
        """Check the rest of the model: each marker's family, course, serial correlation and variance, and survival.

        The replicates, and the arguments not listed here, are those of `check_random_effects`.

        Parameters
        ----------
        time
            The covariate along which to follow the markers. By default it is the model's `time`; without one, the
            first number that changes within a subject, a random slope's by preference; or else all visits are pooled.
        bins
            The most intervals to cut it into, with about equally many visits in each.
        """
        rng = np.random.default_rng(random_seed)
        workers = Workers(cores, executor, progressbar)
        problem = self._problem
        thetas = self._replicate_thetas(replicates, rng)
        return check_observations(problem, self._theta_mean, thetas, rng, workers, time=time, bins=bins, visits=visits)

    def _replicate_thetas(self, replicates: int, rng: np.random.Generator) -> np.ndarray:
        if not (isinstance(replicates, Integral) and replicates >= _FEWEST_REPLICATES):
            raise ValueError(f"replicates must be a whole number, at least {_FEWEST_REPLICATES}, not {replicates!r}.")
        if not self._diagnosis.usable:
            raise ConvergenceError(f"A check of a fit that has not converged would mean nothing.\n{self._diagnosis}")
        numbers = self._thetas.shape[1] + _NUMBERS_AN_EFFECT * len(self._spec.effects)
        needed = 8 * _COPIES * numbers * int(replicates)
        memory.require(needed, f"A check with {replicates:,} replicates", "Use fewer: 9,999 are enough for any report.")
        return self._thetas[np.resize(rng.permutation(len(self._thetas)), replicates)]

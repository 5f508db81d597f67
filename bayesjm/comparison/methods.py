"""The methods that this package gives a fit."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import psense_summary
from arviz_stats.utils import ELPDData

from bayesjm import memory
from bayesjm.comparison.densities import log_priors, pointwise, tolerance
from bayesjm.comparison.leave_out import FEWEST_DRAWS, LeftOut, Refit, refit_without
from bayesjm.data.ids import match_ids
from bayesjm.errors import ConvergenceWarning
from bayesjm.inference.posterior import Posterior, read_only
from bayesjm.likelihood.reported import quantities, summary_index
from bayesjm.parallel import Seed, progress

_COPIES = 5  # of the (draw, subject) log-likelihoods, that the weights and ArviZ's LOO need at once
_DEFAULT_NUMBERS = 2**25
_DEFAULT_DRAWS = 400  # by default, `pointwise` holds no more than the larger of these


class Comparisons(Posterior):
    """Leave-one-subject-out comparison and sensitivity."""

    _added: xr.Dataset | None

    if TYPE_CHECKING:

        @cached_property
        def idata(self) -> xr.DataTree: ...

    def loo(
        self,
        *,
        refit: Any = False,
        draws: int | None = None,
        random_seed: Seed = None,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> ELPDData:
        """How well the model predicts a whole new subject: cross-validation with one left out and b_i integrated out.

        Parameters
        ----------
        refit
            True refits the model without each subject whose Pareto k is too high. An id or a list refits those.
        draws
            About how many posterior draws to use. By default all; fewer for many subjects or many effects.
        random_seed
            For the refits, which are kept and used again.
        cores, executor, progressbar
            As in `Model.fit`.

        Returns
        -------
        ELPDData
            ArviZ's result: ``elpd``, ``se``, ``p``, and ``elpd_i`` and ``pareto_k`` by id. It also has ``refitted``,
            the ids whose k is shown as 0 for that reason, and ``quadrature_error``, the measured error of ``elpd``.
        """
        left_out = self._left_out(draws, cores, executor, progressbar)
        result: Any = left_out.loo(self._refits(left_out, refit, random_seed, cores, executor, progressbar))
        result.log_weights = result.log_weights.copy(deep=False, data=read_only(result.log_weights.values))
        return result

    def influence(
        self,
        *,
        refit: Any = False,
        draws: int | None = None,
        random_seed: Seed = None,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """How each parameter's posterior mean would move without each subject. The arguments are those of `loo`.

        Returns
        -------
        DataFrame
            A row for each ``id``, ``part`` and ``term``, the largest first: ``mean_without``; the ``shift`` from the
            mean with everyone, with its Monte Carlo error ``mcse``; and ``shift_in_sds``, in posterior SDs.
            ``reliable`` is False where ``pareto_k`` is too high and the subject was not ``refitted``: such a shift is
            usually too small.
        """
        left_out = self._left_out(draws, cores, executor, progressbar)
        return left_out.influence(self._refits(left_out, refit, random_seed, cores, executor, progressbar))

    def prior_sensitivity(self, *, threshold: float = 0.05, progressbar: bool = True) -> pd.DataFrame:
        """ArviZ's power-scaling check of how much each parameter owes to the priors, with no refit.

        Returns
        -------
        DataFrame
            Indexed as `summary`: the sensitivity to the ``prior`` and to the ``likelihood``, and a ``diagnosis``. Both
            above `threshold` suggest a conflict of prior and data; the prior's alone, that the data say little.
        """
        self._refuse_additions("prior_sensitivity()")
        left_out = self._left_out(None, None, None, progressbar)
        known = quantities(self._likelihood)
        shown = [quantity.shown for quantity in known]
        step = left_out.pointwise.step
        groups = {
            "posterior": self._reported[:, ::step, shown],
            "log_likelihood": left_out.pointwise.values.sum(axis=-1, keepdims=True),
        }
        tree = {name: xr.Dataset({"x": (("chain", "draw", name), values)}) for name, values in groups.items()}
        tree["log_prior"] = log_priors(self._problem, self._draws.theta[:, ::step])
        with warnings.catch_warnings():  # ArviZ's own use of xarray, about which a user can do nothing
            warnings.filterwarnings("ignore", "DataTree.ds is deprecated", FutureWarning)
            table = psense_summary(xr.DataTree.from_dict(tree), threshold=threshold)
        return table.set_axis(summary_index(known)[shown]).rename_axis(columns=None)

    def add_log_densities(
        self, *, cores: int | None = None, executor: Any = None, progressbar: bool = True
    ) -> xr.DataTree:
        """Add the groups ``log_likelihood`` and ``log_prior`` to `idata`, and return it.

        ArviZ's ``loo``, ``psense_summary`` and ``plot_psense_dist`` need them. The log-likelihood has an entry for each
        draw and subject, with b_i integrated out.
        """
        self._refuse_additions("add_log_densities()")
        left_out = self._left_out(max(len(self._thetas), FEWEST_DRAWS), cores, executor, progressbar)
        self.idata["log_likelihood"] = left_out.labelled(read_only(left_out.pointwise.values)).to_dataset()
        self.idata["log_prior"] = log_priors(self._problem, self._draws.theta)
        return self.idata

    @cached_property
    def _left_out_by_draws(self) -> dict[int | None, LeftOut]:
        return {}

    @cached_property
    def _refit_by_subject(self) -> dict[tuple[int, int | None], Refit]:
        return {}

    def _left_out(self, draws: int | None, cores: int | None, executor: Any, progressbar: bool) -> LeftOut:
        if draws is not None and not (isinstance(draws, int | np.integer) and draws >= FEWEST_DRAWS):
            raise ValueError(f"draws must be a whole number from {FEWEST_DRAWS} up, not {draws!r}.")
        if len(self._thetas) < FEWEST_DRAWS:
            raise ValueError(f"This needs a fit with at least {FEWEST_DRAWS} draws.")
        problem = self._problem
        kept = self._left_out_by_draws
        if not self._diagnosis.usable:
            warnings.warn("The fit has not converged, so neither has this. See diagnose().", ConvergenceWarning, 3)
        if draws not in kept:
            step = draws and max(len(self._thetas) // draws, 1)
            same = [each for each in kept.values() if each.pointwise.step == step]
            if not same:
                wanted = draws or max(_DEFAULT_NUMBERS // len(problem.cohort), _DEFAULT_DRAWS)
                used = len(self._thetas) // max(len(self._thetas) // wanted, 1)
                needed = 8 * _COPIES * used * len(problem.cohort)
                memory.require(needed, f"Leaving out each subject at {used:,} draws", "Use loo(draws=) with fewer.")
            options = draws, cores, executor, progressbar
            kept[draws] = same[0] if same else LeftOut(self, pointwise(problem, self._draws.theta, *options))
        if (error := kept[draws].pointwise.error) > 5 * tolerance(len(problem.cohort)):
            warnings.warn(
                f"The integrals over b_i may be off by {error:.2g} in all: ignore differences of that size.",
                stacklevel=3,
            )
        return kept[draws]

    def _refits(
        self, left_out: LeftOut, refit: Any, random_seed: Seed, cores: int | None, executor: Any, progressbar: bool
    ) -> dict[int, Refit]:
        if refit is None or (isinstance(refit, bool | np.bool_) and not refit):
            return {}
        self._refuse_additions("A refit")
        chosen = left_out.doubtful if isinstance(refit, bool | np.bool_) else match_ids(self._cohort.ids, refit)
        seed = int(np.random.default_rng(random_seed).integers(2**63))
        kept = self._refit_by_subject
        keys = [(subject, None if random_seed is None else seed) for subject in np.unique(chosen).tolist()]
        missing = [key for key in keys if key not in kept]
        with progress(len(missing), "Refitting", progressbar and bool(missing)) as bar:
            for key in missing:
                kept[key] = refit_without(self, key[0], seed, cores=cores, executor=executor)
                bar.update()
        return {key[0]: kept[key] for key in keys}

    def _refuse_additions(self, what: str) -> None:
        if self._added is not None:
            raise ValueError(f"{what} would ignore what was added to pymc_model. Use PyMC and ArviZ on that model.")

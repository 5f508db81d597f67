"""A fitted model."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm import describe
from bayesjm.checks.methods import Checks
from bayesjm.comparison.methods import Comparisons
from bayesjm.inference import groups
from bayesjm.inference.diagnostics import Diagnosis
from bayesjm.inference.nuts import Draws
from bayesjm.inference.posterior import summarise, tidy
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import quantities
from bayesjm.plots.methods import Plots
from bayesjm.prediction.methods import Predictions
from bayesjm.risk.methods import Risks
from bayesjm.summaries.methods import Summaries


class Fit(Plots, Checks, Comparisons, Summaries, Risks, Predictions):
    """The posterior of a model, as `Model.fit` and `bayesjm.load` return it."""

    def __init__(
        self,
        likelihood: Likelihood,
        problem: Problem | None,
        draws: Draws,
        description: describe.Description,
        added: xr.Dataset | None = None,
    ) -> None:
        super().__init__(likelihood, problem, draws)
        self._description, self._added = description, added  # the latter: variables that a user put in the PyMC model

    def __repr__(self) -> str:
        table = self.summary(units=bool(self._spec.event)).to_string(float_format="{:.4g}".format)
        return f"{self._description.title}: {'; '.join(self._description.counts)}\n\n{table}\n\n{self.diagnose()}"

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws and the data, for ArviZ.

        ``posterior`` has ``beta``, ``gamma``, ``alpha``, ``sd``, ``corr`` and the like, and ``b`` with dims (chain,
        draw, id, effect). A thinned ``b`` is in the group ``posterior_effects`` instead. ``posterior_predictive`` has
        new responses given each subject's own b_i, for at most 100 draws a chain.
        """
        likelihood, settings = self._likelihood, self._draws.settings
        posterior = groups.parameters(likelihood, self._reported)
        if self._added is not None:
            posterior = posterior.merge(self._added, compat="no_conflicts", join="exact")
        statistics = {name: (("chain", "draw"), values) for name, values in self._draws.statistics.items()}
        tree = {"posterior": posterior, "sample_stats": xr.Dataset(statistics, posterior[["chain", "draw"]].coords)}
        if self._given_problem is not None:
            tree.setdefault("posterior" if settings.thin_effects == 1 else "posterior_effects", xr.Dataset())["b"] = (
                self._effects
            )
            step = groups.predictive_step(self._cohort, settings.chains, settings.kept)
            theta, b = (values[:, ::step] for values in self._paired)
            draws, rng = self._effects["draw"].values[::step], np.random.default_rng(0)
            tree["posterior_predictive"] = groups.predictive(likelihood, self._cohort, theta, b, draws, rng)
            tree["observed_data"] = groups.observed(likelihood, self._cohort)
        return xr.DataTree.from_dict(tree)

    def summary(self, *, ci_prob: float = 0.95, full: bool = False, units: bool = False) -> pd.DataFrame:
        """The population parameters on the scale of the data, indexed by (part, term).

        Parameters
        ----------
        ci_prob
            The probability of the equal-tailed interval.
        full
            Also give the coefficients of a spline or piecewise baseline, and each cluster's intercept.
        units
            Add the text column ``per``: what each association is the log hazard ratio for. A printed fit has it.
        """
        mixing, name = self._diagnosis.table, f"eti{100 * ci_prob:g}"
        table = summarise(self._reported.reshape(-1, len(mixing)), ci_prob).set_index(mixing.index)
        table = pd.concat([table.rename(columns={"lower": f"{name}_lb", "upper": f"{name}_ub"}), mixing], axis=1)
        if units:
            per = describe.units(self._likelihood.layout)
            table["per"] = [per.get(key, "") for key in table.index]
        return table[[full or quantity.shown for quantity in quantities(self._likelihood)]]

    def diagnose(self) -> Diagnosis:
        """R-hat, effective sample sizes and divergences, with what to do about any failure."""
        return self._diagnosis

    def random_effects(self, *, summary: bool = True, ci_prob: float = 0.95) -> pd.DataFrame | xr.DataArray:
        """Each subject's posterior of b_i, keyed by id and effect; or, with ``summary=False``, its draws."""
        return tidy(self._effects, ci_prob) if summary else self._effects

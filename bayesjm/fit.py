"""A fitted model."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm import html, memory
from bayesjm.checks.compare import Check
from bayesjm.checks.methods import Checks
from bayesjm.comparison.methods import Comparisons
from bayesjm.files import replacing
from bayesjm.inference import describe, groups
from bayesjm.inference.diagnostics import Diagnosis
from bayesjm.inference.posterior import read_only, summarise, tidy
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling.nuts import Draws
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import quantities
from bayesjm.parallel import Seed
from bayesjm.plots.methods import Plots
from bayesjm.prediction.methods import Predictions
from bayesjm.prediction.risk_methods import Risks
from bayesjm.report import sections
from bayesjm.storage import saved_fit as storage
from bayesjm.storage.prediction_only import without_subjects
from bayesjm.storage.privacy import naming_columns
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
        software: dict[str, str] | None = None,
    ) -> None:
        super().__init__(likelihood, problem, draws)
        self._description = description
        self._added = added  # variables that a user put in the PyMC model
        self._software = software or storage.software_versions()

    def __repr__(self) -> str:
        table = html.readable(self.summary(units=bool(self._spec.event))).to_string()
        return f"{self._description.headline}\n\n{table}\n\n{self.diagnose()}"

    def _repr_html_(self) -> str:
        headline = html.paragraphs([self._description.headline])
        return html.join(headline, sections.estimates(self), sections.convergence(self.diagnose()))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws and the data, for ArviZ.

        ``posterior`` has ``beta``, ``gamma``, ``alpha``, ``sd``, ``corr`` and the like, and ``b`` with dims (chain,
        draw, id, effect). A thinned ``b`` is in the group ``posterior_effects`` instead. ``posterior_predictive`` has
        new responses given each subject's own b_i, for at most 100 draws a chain.
        """
        return xr.DataTree.from_dict(self._groups())

    def _groups(self) -> dict[str, xr.Dataset]:
        likelihood = self._likelihood
        settings = self._draws.settings
        needed = 3.0 * self._draws.theta.nbytes
        if self._given_problem is not None:
            step = groups.predictive_step(self._cohort, settings.chains, settings.kept)
            needed += groups.predictive_bytes(self._cohort, settings.chains * settings.kept / step)
        memory.require(needed, "idata", "Free some memory, or use summary() and random_effects().")
        posterior = groups.parameters(likelihood, self._reported)
        if self._added is not None:
            posterior = posterior.merge(self._added.copy(deep=True), compat="no_conflicts", join="exact")
        statistics = {name: (("chain", "draw"), values.copy()) for name, values in self._draws.statistics.items()}
        tree = {"posterior": posterior, "sample_stats": xr.Dataset(statistics, posterior[["chain", "draw"]].coords)}
        if self._given_problem is not None:
            home = "posterior" if settings.thin_effects == 1 else "posterior_effects"
            tree[home] = tree.get(home, xr.Dataset()).assign(b=self._effects.copy(deep=False))
            theta, b = (values[:, ::step] for values in self._paired)
            draws = self._effects["draw"].values[::step]
            rng = np.random.default_rng(0)
            tree["posterior_predictive"] = groups.predictive(likelihood, self._cohort, theta, b, draws, rng)
            tree["observed_data"] = groups.observed(likelihood, self._cohort)
        return tree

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
        mixing = self._diagnosis.table
        name = f"eti{100 * ci_prob:g}"
        table = summarise(self._reported.reshape(-1, len(mixing)), ci_prob).set_index(mixing.index)
        table = pd.concat([table.rename(columns={"lower": f"{name}_lb", "upper": f"{name}_ub"}), mixing], axis=1)
        if units:
            per = describe.units(self._likelihood.layout)
            table["per"] = [per.get(key, "") for key in table.index]
        return table[[full or quantity.shown for quantity in quantities(self._likelihood)]]

    def diagnose(self) -> Diagnosis:
        """R-hat and ESS of the parameters and of each b_i, and divergences, with what to do about any failure."""
        return replace(self._diagnosis, table=self._diagnosis.table.copy(), effects=self._diagnosis.effects.copy())

    def random_effects(self, *, summary: bool = True, ci_prob: float = 0.95) -> pd.DataFrame | xr.DataArray:
        """Each subject's posterior of b_i, keyed by id and effect; or, with ``summary=False``, its draws.

        The draws are read-only. To change them, take a ``.copy()``.
        """
        return tidy(self._effects, ci_prob) if summary else self._effects.copy(deep=False)

    def report(
        self,
        path: str | Path,
        *,
        title: str | None = None,
        show_ids: bool = False,
        replicates: int = 999,
        random_seed: Seed = 0,
        progressbar: bool = True,
    ) -> None:
        """Write one self-contained HTML page: the model, convergence, effects, shrinkage, both checks and the method.

        The checks are run only if `diagnose` finds nothing wrong.

        Parameters
        ----------
        path
            The file, usually ending in ``.html``.
        title
            By default, the kind of model and its markers.
        show_ids
            Label subjects in the plots, and list the most extreme. Otherwise the page holds no id.
        replicates, random_seed, progressbar
            For the checks. The seed is fixed by default, so that a fit gives one report.
        """
        cohort = None if self._given_problem is None else self._cohort
        if not show_ids and (columns := naming_columns(self._spec, cohort)):
            raise ValueError(f"{columns[0]!r} is a covariate, and its values name subjects. Pass show_ids=True.")
        with replacing(path) as draft:
            checks: list[tuple[str, Check]] = []
            if self._given_problem is not None and self._diagnosis.ok:
                options: dict[str, Any] = {
                    "replicates": replicates,
                    "random_seed": random_seed,
                    "progressbar": progressbar,
                }
                checks.append(("Check of the random effects", self.check_random_effects(**options)))
                checks.append(("Check of the observations", self.check_observations(**options)))
            title = title or f"{self._description.title} of {', '.join(marker.name for marker in self._spec.markers)}"
            draft.write_text(html.page(title, sections.report(self, checks, show_ids)), encoding="utf-8")

    def save(self, path: str | Path, *, prediction_only: bool = False) -> None:
        """Write the fit to one netCDF file, which `bayesjm.load` and ArviZ open. A failure leaves an old file whole.

        Parameters
        ----------
        path
            The file, usually ending in ``.nc``.
        prediction_only
            Leave out every patient's rows, id and b_i. The file still gives summaries and predicts new subjects.
            Knots are rounded, and clusters of fewer than 5 patients are left out. Any other level with so few is an
            error.
        """
        fit = self._without_subjects() if prediction_only else self
        parts = fit._likelihood, fit._given_problem, fit._draws, fit._description, fit._added, fit._software
        # Groups that were added to `idata`, such as a log-likelihood, are kept. The fit's own are made afresh.
        further = {name: node.to_dataset() for name, node in fit.idata.children.items()} if "idata" in vars(fit) else {}
        storage.write(path, storage.Contents(*parts), further | fit._groups())

    def _without_subjects(self) -> "Fit":
        if self._given_problem is None:
            return Fit(self._likelihood, None, self._draws, self._description, software=self._software)
        likelihood, draws, description = without_subjects(self._problem, self._draws, self._description)
        return Fit(likelihood, None, draws, description, software=self._software)


def load(path: str | Path) -> Fit:
    """Open a file that `Fit.save` wrote. No code from the file is run.

    Raises
    ------
    DataError
        If the file is truncated, damaged, of another kind, or from a newer release.
    """
    saved, groups = storage.read(path)
    fit = Fit(saved.likelihood, saved.problem, saved.draws, saved.description, saved.added, saved.software)
    for group in groups.values():
        if "b" in group:  # the fit's own draws, not a copy
            group["b"] = group["b"].copy(deep=False, data=read_only(group["b"].values))
    fit.idata = xr.DataTree.from_dict(groups)
    return fit

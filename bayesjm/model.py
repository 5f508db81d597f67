"""A model with its data, before it is fitted."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayesjm import html
from bayesjm.data.ids import match_ids
from bayesjm.errors import FormulaError
from bayesjm.fit import Fit, warn_unless_converged
from bayesjm.inference import describe, groups
from bayesjm.inference.chosen_priors import read_choices
from bayesjm.inference.maximum_likelihood import maximise_likelihood
from bayesjm.inference.posterior import Posterior, label_effects
from bayesjm.inference.priors import draw_priors
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling import nuts
from bayesjm.labels import few
from bayesjm.likelihood.reported import ParameterKey, report, to_theta
from bayesjm.ml_fit import MLFit
from bayesjm.parallel import Seed
from bayesjm.plots.style import GivenAxes
from bayesjm.report import sections
from bayesjm.simulation.simulator import Simulator
from bayesjm.spec.tables import to_tables
from bayesjm.summaries import data_figures

if TYPE_CHECKING:
    import pymc as pm

    from bayesjm.inference.graph.edited import Edited
    from bayesjm.inference.graph.model import Statement

_HIERARCHICAL_ACCEPT = 0.99  # such priors as the horseshoe have narrow necks
_MOST_EFFECTS = 40  # of a subject. The work of a step grows with their number cubed
_MOST_CORRELATIONS = 190  # each adds passes to the pilot, and work for every subject to each step


class Model:
    """A GLMM or a joint model, as `bayesjm.glmm` and `bayesjm.joint` build it. Print it to see what it is."""

    def __init__(self, problem: Problem, left_out: list[str], priors: Mapping[Any, Any] | None = None) -> None:
        self._problem = problem
        self._likelihood = problem.likelihood
        self._cohort = problem.cohort
        self._left_out = left_out
        self._graph_priors = [each for each in read_choices(problem.likelihood, priors or {}) if not each.in_kernel]
        if self._graph_priors:
            from bayesjm.inference.graph.own_priors import check_choices

            check_choices(problem, self._graph_priors)

    def __repr__(self) -> str:
        return str(self._description)

    def _repr_html_(self) -> str:
        description = self._description
        return html.join(html.heading(description.title, 4), sections.model(description, 4))

    @property
    def pymc_model(self) -> "pm.Model":
        """The model as a `pymc.Model`: its priors, ``b``, and an observed variable for each marker and for the event.

        PyMC's functions work on it, with a fit's `idata` as the trace. `fit` honours whatever is added to it.
        """
        return self._statement.graph

    def diagram(self, graph: "pm.Model | None" = None) -> Any:
        """Draw `pymc_model`, or an edited copy of it, with one node for each parameter and a plate for the subjects.

        It needs the Python package ``graphviz`` and the program Graphviz. A notebook shows the result, and its method
        ``render`` writes a file.
        """
        from bayesjm.inference.graph.diagram import diagram

        return diagram(self._edited(graph))

    def fit(
        self,
        *,
        graph: "pm.Model | None" = None,
        draws: int = nuts.Settings.draws,
        tune: int = nuts.Settings.tune,
        chains: int = nuts.Settings.chains,
        cores: int | None = None,
        target_accept: float | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
        sampler: str = "auto",
        thin_effects: int | None = None,
        effects_file: str | Path | None = None,
        executor: Any = None,
    ) -> Fit:
        """Sample the posterior, and warn if the chains have not converged.

        Parameters
        ----------
        graph
            An edited copy of `pymc_model` to sample in its place, such as ``pm.do`` and ``pm.observe`` return.
        draws, tune
            The draws that each chain keeps, and the warm-up steps before them.
        chains, cores
            The number of chains, and the most that run at once. By default, as many as there are cores.
        target_accept
            Raise it towards 1 if draws diverge. By default 0.85, or 0.9 under the flexible distribution, and
            0.99 if a prior is given by a function.
        random_seed
            The same seed gives the same draws, whatever `cores` and `executor` are.
        progressbar
            Whether to show one.
        sampler
            ``"nuts"``, or ``"blocked"``, in which each subject accepts its own move. Both give the same posterior.
            ``"auto"`` takes the second from 2,000 subjects or 12 effects up, if a short trial shows that it mixes well.
        thin_effects
            Keep b_i for only every so many draws. By default all are kept up to 1 GiB, and beyond that as many as fit.
        effects_file
            A new ``.npy`` file in which to keep the draws of b_i, instead of memory. It must outlive the fit.
        executor
            A Dask client or a `concurrent.futures.Executor` on which to run the chains.
        """
        self._refuse_too_many_effects()
        if target_accept is None:
            hierarchical = any(choice.is_function for choice in self._graph_priors)
            target_accept = _HIERARCHICAL_ACCEPT if hierarchical else self._likelihood.layout.distribution.target_accept
        settings = nuts.Settings(
            draws, tune, chains, target_accept, 1 if thin_effects is None else thin_effects, sampler
        )
        if thin_effects is None and effects_file is None:
            settings = nuts.thinned_to_fit(self._problem, settings, cores)
        rng = np.random.default_rng(random_seed)
        file = None if effects_file is None else Path(effects_file).expanduser().absolute()
        options: dict[str, Any] = {"cores": cores, "progressbar": progressbar, "effects_file": file}
        edited = self._edited(graph) if graph is not None or self._graph_priors else self._own_edits()
        if edited is None or edited.is_kernel:
            sampled = nuts.sample(self._problem, settings, rng, executor=executor, **options)
            return self._finish(Posterior(self._likelihood, self._problem, sampled), edited)
        if executor is not None:
            raise ValueError("executor cannot be used with an edited graph, or with a prior that only the graph has.")
        from bayesjm.inference.graph.draws import sample

        return self._finish(sample(edited, settings, rng, **options), edited)

    def from_trace(self, trace: xr.DataTree, *, graph: "pm.Model | None" = None) -> Fit:
        """Make a fit from any sampler's draws of `pymc_model`, and warn if the chains have not converged.

        Parameters
        ----------
        trace
            As ``pm.sample`` returns it.
        graph
            The edited copy of `pymc_model` that was sampled, if it was one.
        """
        from bayesjm.inference.graph.draws import from_trace

        edited = self._edited(graph)
        return self._finish(from_trace(edited, trace, vouched=graph is not None), edited)

    def fit_ml(self, quadrature_points: int | None = None) -> MLFit:
        """Fit by maximum likelihood, with b_i integrated out. Priors play no part, and a spline is not penalised.

        It warns if the fit is singular, if the search fails, or if the data do not determine a parameter.

        Parameters
        ----------
        quadrature_points
            Adaptive Gauss-Hermite points for each random effect; 1 is the Laplace approximation, lme4's default. By
            default, enough that more do not change the answer.
        """
        self._refuse_too_many_effects()
        if (edited := self._own_edits()) and edited.edits:
            raise ValueError("fit_ml() would ignore the edits to pymc_model. Use fit(), or build the model again.")
        return MLFit(maximise_likelihood(self._problem, quadrature_points), self._describe(None))

    def simulate(
        self,
        parameters: Mapping[ParameterKey, float] | pd.Series,
        *,
        random_effects: pd.DataFrame | None = None,
        visits: str = "observed",
        random_seed: Seed = None,
    ) -> pd.DataFrame | tuple[pd.DataFrame, Any]:
        """Simulate new records for the model's subjects, with their covariates, visit times and censoring.

        Parameters
        ----------
        parameters
            Values keyed by (part, term), such as ``fit.summary(full=True)["mean"]``. The effects of further factors'
            levels, and a spline's wiggles, are drawn from their distributions unless given.
        random_effects
            b_i to use instead of new draws: a row for each id and a column for each effect.
        visits
            ``"observed"`` keeps the observed visits. With ``"history"``, visits and censoring depend on the new
            readings as they do on the real ones, as in a check's replicates.
        random_seed
            The same seed gives the same data.

        Returns
        -------
        DataFrame or tuple[DataFrame, DataFrame]
            The visits of a GLMM, or the visits and the subjects of a joint model, ready to build the same model on.
            Several events have a dict of tables, by their names.
        """
        if (edited := self._own_edits()) and edited.of_likelihood:
            raise ValueError(
                f"simulate() would ignore the edits to pymc_model's {few(edited.of_likelihood)}. Use pm.do."
            )
        rng = np.random.default_rng(random_seed)
        theta = to_theta(self._likelihood, parameters)
        table = self._problem.prior_table
        spec = self._likelihood.spec
        theta = self._likelihood.draw_levels(theta, rng)
        drawn = np.flatnonzero(np.isnan(theta))
        theta[drawn] = rng.normal(0, table.arguments[drawn, 1] * theta[table.parent[drawn]])
        b = None
        if random_effects is not None:
            b = np.full((len(self._cohort), len(spec.effects)), np.nan)
            b[match_ids(self._cohort.ids, random_effects.index)] = random_effects.reindex(columns=spec.effects)
            if not np.isfinite(b).all():
                raise ValueError(f"random_effects needs a number for every id in each of the columns {spec.effects}.")
        long, subjects = to_tables(spec, Simulator(self._likelihood, self._cohort, visits).records(theta[None], rng, b))
        return long if subjects is None else (long, subjects)

    def plot_trajectories(
        self, by: str | None = None, *, marker: str | None = None, time: str | None = None, ax: GivenAxes = None
    ) -> Figure:
        """The data before any fit: subjects' measurements over time, and their mean, in a panel for each group.

        In a joint model, ``by="outcome"`` groups the subjects by how their follow-up ended. The other arguments are
        those of `Fit.plot_trajectories`.
        """
        return data_figures.trajectories(self._likelihood.spec, self._cohort, by, marker, time, ax)

    def plot_kaplan_meier(
        self, by: str | None = None, *, landmark: float | None = None, at_risk: bool = True, ax: GivenAxes = None
    ) -> Figure:
        """A joint model's data before any fit: Kaplan-Meier curves or, with competing risks, Aalen-Johansen's.

        `by` is a covariate of the model that is fixed within subjects; a continuous one is cut into thirds. With a
        `landmark`, the curves start there, for those who have had no event by then. That helps with delayed entry, if
        few subjects are at risk at first. `at_risk` writes the numbers at risk under the axis.
        """
        return data_figures.kaplan_meier(self._likelihood.spec, self._cohort, by, at_risk, ax, landmark)

    def prior_predictive(self, draws: int = 200, *, random_seed: Seed = None) -> xr.DataTree:
        """Draw parameters from the priors, and data from those, for ArviZ's predictive plots.

        The ``prior_predictive`` group has each marker at the observed visits. For a joint model it also has each
        subject's ``event_time`` and ``event_cause``, which is 0 if censored and otherwise counts the causes from 1.
        """
        groups.check_prior_draws(self._problem, draws)
        likelihood = self._likelihood
        cohort = self._cohort
        rng = np.random.default_rng(random_seed)
        edited = self._edited() if self._graph_priors else self._own_edits()
        if edited and not edited.is_kernel:
            from bayesjm.inference.graph.draws import prior_predictive

            return prior_predictive(edited, draws, rng)
        thetas = draw_priors(likelihood, self._problem.priors, rng, draws)
        simulator = Simulator(likelihood, cohort)
        b = simulator.effects(thetas, rng).reshape(1, draws, *self._problem.rows.b_shape)
        prior = groups.parameters(likelihood, report(likelihood, thetas[None]))
        prior["b"] = label_effects(likelihood.spec, cohort, b)
        observed = groups.observed(self._problem)
        predictive = groups.predictive(self._problem, thetas[None], b, np.arange(draws), rng)
        if likelihood.spec.event:
            events = simulator.events(cohort.repeat(draws), thetas, np.concatenate(b[0]), rng)
            for name, real, new in zip(("event_time", "event_cause"), (cohort.stop, cohort.cause), events, strict=True):
                observed[name] = xr.DataArray(real.copy(), {"id": prior["id"]}, "id")
                predictive[name] = xr.DataArray(new.reshape(b.shape[:3]), {"id": prior["id"]}, ("chain", "draw", "id"))
        return xr.DataTree.from_dict({"prior": prior, "prior_predictive": predictive, "observed_data": observed})

    def _refuse_too_many_effects(self) -> None:
        layout = self._likelihood.layout
        correlations = int(np.sum(layout.partial >= 0))
        if len(layout.sd) > _MOST_EFFECTS or correlations > _MOST_CORRELATIONS:
            raise FormulaError(
                f"Each subject has {len(layout.sd)} random effects, with {correlations} correlations, which is too "
                f"slow to fit. The limits are {_MOST_EFFECTS} effects and {_MOST_CORRELATIONS} correlations, which is "
                "all those of 20 effects. Use fewer, or make some independent with ||."
            )

    @cached_property
    def _statement(self) -> "Statement":
        from bayesjm.inference.graph.model import Statement  # importing PyMC takes seconds

        return Statement(self._problem, self._graph_priors)

    def _edited(self, graph: "pm.Model | None" = None) -> "Edited":
        from bayesjm.inference.graph.edited import Edited

        return Edited(self._statement, self.pymc_model if graph is None else graph)

    def _own_edits(self) -> "Edited | None":
        """Those of `pymc_model`, if anyone has asked for it. PyMC is not imported to find that there are none."""
        return self._edited() if "_statement" in vars(self) else None

    @property
    def _description(self) -> describe.Description:
        return self._describe(self._own_edits())

    def _describe(self, edited: "Edited | None") -> describe.Description:
        likelihood = self._likelihood
        in_graph = {index: str(choice) for choice in self._graph_priors for index in choice.indices}
        if edited:
            in_graph |= edited.replaced_priors()
        priors = describe.prior_lines(likelihood, self._problem.priors, in_graph) + (edited.lines() if edited else [])
        counts = describe.counts(likelihood, self._cohort) + self._left_out
        return describe.Description(describe.title(likelihood.spec), describe.equations(likelihood), counts, priors)

    def _finish(self, posterior: Posterior, edited: "Edited | None") -> Fit:
        warn_unless_converged(posterior)
        return Fit(posterior, self._describe(edited))

"""A fitted model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData
from matplotlib.figure import Figure

from bayesjm import html
from bayesjm.checks.fitted import Fitted, checkable
from bayesjm.checks.observations import ObservationCheck, check_observations
from bayesjm.checks.parameters import check_thetas
from bayesjm.checks.random_effects import RandomEffectsCheck, check_random_effects
from bayesjm.checks.replicates import number_of_replicates
from bayesjm.checks.request import Request
from bayesjm.comparison import loo, predictive
from bayesjm.comparison.accuracy import Accuracy
from bayesjm.comparison.assessment import Options, assess
from bayesjm.errors import ConvergenceWarning, warn
from bayesjm.files import replacing
from bayesjm.inference import describe, groups
from bayesjm.inference.diagnostics import Diagnosis
from bayesjm.inference.extension import extend
from bayesjm.inference.intervals import tidy
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.parallel import Seed, Workers
from bayesjm.plots.style import GivenAxes
from bayesjm.prediction import dynamic, event_histories, markers, risk_figure, standardised
from bayesjm.prediction.baseline import baseline
from bayesjm.prediction.draws import DRAWS
from bayesjm.prediction.many_landmarks import RiskRequest, predict_risks
from bayesjm.prediction.standardised import standardise
from bayesjm.report import sections
from bayesjm.storage import saved_fit as storage
from bayesjm.storage.prediction_only import without_subjects
from bayesjm.storage.privacy import refuse_naming_columns
from bayesjm.summaries import association_curves, effects, figures, manuscript, residuals, shrinkage
from bayesjm.summaries.coefficients import Per, hypothesis
from bayesjm.summaries.contrasts import contrasts
from bayesjm.summaries.factors import choose_factor, effect_draws
from bayesjm.summaries.shrinkage import GivenValues


class Fit:
    """The posterior of a model, as `Model.fit` and `bayesjm.load` return it.

    A plot that takes `ax` draws there: give one Matplotlib Axes, or a list with one for each panel.
    """

    def __init__(
        self, posterior: Posterior, description: describe.Description, software: dict[str, str] | None = None
    ) -> None:
        self._as_sampled = posterior
        self._description = description
        self._software = software or storage.software_versions()

    @property
    def _posterior(self) -> Posterior:
        """For every method that uses the likelihood as it was built. One that reads only draws takes `_as_sampled`."""
        if edited := self._as_sampled.edited:
            raise ValueError(
                f"This would ignore the edits to the PyMC graph's {few(edited)}, since it uses the likelihood as it "
                "was built. The fit has its summary, ratios, covariance, random effects and idata. For the rest, use "
                "the graph itself: pm.sample_posterior_predictive(fit.idata, graph), and "
                "bayesjm.check_random_effects(graph, fit.idata, effects='b')."
            )
        return self._as_sampled

    def _for_changes(self, per: Per) -> Posterior:
        """A change of one SD is measured in the data as they were built."""
        return self._posterior if "sd" in (per.values() if isinstance(per, Mapping) else [per]) else self._as_sampled

    def __repr__(self) -> str:
        table = html.readable(self.summary(units=bool(self._as_sampled.spec.event))).to_string()
        return f"{self._description.headline}\n\n{table}\n\n{self.diagnose()}"

    def _repr_html_(self) -> str:
        headline = html.paragraphs([self._description.headline])
        return html.join(headline, sections.estimates(self._as_sampled), sections.convergence(self.diagnose()))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws and the data, for ArviZ.

        ``posterior`` has ``beta``, ``gamma``, ``alpha``, ``sd``, ``corr`` and the like, and ``b`` with dims (chain,
        draw, id, effect). A thinned ``b`` is in the group ``posterior_effects`` instead. ``posterior_predictive`` has
        new responses given each subject's own b_i, for at most 100 draws a chain. ``observed_data`` has each marker in
        the order of the table's rows, and a joint model's event record as a coordinate with dims (id, record).
        """
        return xr.DataTree.from_dict(groups.of_posterior(self._as_sampled))

    @property
    def sampler(self) -> str | None:
        """The sampler that made the draws: ``"nuts"`` or ``"blocked"``. None if they came from `Model.from_trace`."""
        return self._as_sampled.draws.sampler

    def extend(
        self,
        draws: int = 1000,
        *,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
        thin_effects: int | None = None,
        effects_file: str | Path | None = None,
        executor: Any = None,
    ) -> "Fit":
        """Return a new fit with longer chains, and warn if they have not converged. This fit stays as it is.

        Each chain goes on from its last draw by the same sampler, after a new warm-up. It also works after `load`.
        Groups that were added to `idata` are not carried over, since they belong to the shorter chains.

        Parameters
        ----------
        draws
            The draws to add to each chain.
        thin_effects
            For the whole of the longer chains, and so a multiple of this fit's. By default it is the same, unless the
            draws of b_i would then take more than 1 GiB of memory.
        cores, random_seed, progressbar, effects_file, executor
            As in `Model.fit`. A new `effects_file` gets the earlier draws of b_i too.
        """
        file = None if effects_file is None else Path(effects_file).expanduser().absolute()
        longer = extend(self._as_sampled, draws, thin_effects, file, random_seed, Workers(cores, executor, progressbar))
        warn_unless_converged(longer)
        return Fit(longer, self._description)

    def summary(
        self, *, ci_prob: float = 0.95, full: bool = False, units: bool = False, direction: bool = False
    ) -> pd.DataFrame:
        """The population parameters on the scale of the data, indexed by (part, term).

        Parameters
        ----------
        ci_prob
            The probability of the equal-tailed interval.
        full
            Also give the coefficients of a spline or piecewise baseline, and the levels of further factors.
        units
            Add the text column ``per``: what each association is the log hazard ratio for. A printed fit has it.
        direction
            Add ``p_positive``, the posterior probability that the parameter is above 0.
        """
        return effects.summary_table(self._as_sampled, ci_prob, full, units, direction)

    def table(
        self, *, per: Per = None, labels: Mapping[str, str] | None = None, digits: int = 2, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """A paper's table of estimates, as text: a ratio where `ratios` has one, and otherwise the parameter itself.

        Parameters
        ----------
        per
            As in `ratios`, and also for the coefficients that are not ratios, and for the SD of a slope.
        labels
            The words to print for a part, a term or a covariate, such as ``{"age": "Age (years)"}``.
        digits
            The number of decimals. A row has more where that is needed to show its interval.
        ci_prob
            The probability of the equal-tailed credible interval.

        Returns
        -------
        DataFrame
            ``Part``, ``Term``, ``Measure``, the median with its interval, and ``P(direction)``: the posterior
            probability that the effect is on the same side of no effect as its median.
        """
        return manuscript.table(self._for_changes(per), per, labels, digits, ci_prob)

    def hypothesis(self, terms: str | Sequence[str], *, part: str | None = None) -> pd.DataFrame:
        """Test that all the columns of a term are 0 together, such as those of a spline or of a factor.

        Parameters
        ----------
        terms
            A term as the formula has it, such as ``"ns(year, 3):drug"``; an association; or one column of the summary.
            The terms of a list are tested together.
        part
            A marker or a cause. By default there is a row for each that has the term.

        Returns
        -------
        DataFrame
            ``part``, ``term``, the number of columns ``df``, and Wald's ``chi_square`` from the posterior mean and
            covariance, with its ``p_value``. ``p_contour`` is the share of draws that lie further from the mean than
            0 does. The two agree if the posterior is normal. Neither is the probability that the term is 0.
        """
        return hypothesis(self._as_sampled, terms, part)

    def diagnose(self) -> Diagnosis:
        """R-hat and ESS of the parameters and of each b_i, and divergences, with what to do about any failure."""
        return copy.deepcopy(self._as_sampled.diagnosis)

    def random_effects(
        self, *, factor: str | None = None, summary: bool = True, ci_prob: float = 0.95
    ) -> pd.DataFrame | xr.DataArray:
        """Each subject's posterior of b_i, keyed by id and effect; or, with ``summary=False``, its draws.

        `factor` names another grouping factor, whose levels are then the ids. The draws of b_i are read-only. To change
        them, take a ``.copy()``.
        """
        draws = effect_draws(self._as_sampled, choose_factor(self._as_sampled.likelihood, factor))
        return tidy(draws, ci_prob).dropna(subset="mean").reset_index(drop=True) if summary else draws

    def ratios(self, *, per: Per = None, summary: bool = True, ci_prob: float = 0.95) -> pd.DataFrame | xr.DataArray:
        """Rate, odds and hazard ratios: exp of each coefficient that has such a reading.

        They are conditional: they compare subjects with the same b_i and, in the hazard, the same markers. For a
        population-averaged one, see `contrast`. That of an interaction is a ratio of ratios. The columns of a curve,
        such as a spline or ``age + I(age^2)``, are left out; `contrast` compares any two values of their variable.

        Parameters
        ----------
        per
            The change for which to give a term's ratio: a number of units, or ``"sd"``, as in ``{"age": 10}``. A key is
            a term, or a (part, term). An SD is over subjects, or over visits if the term changes within a subject.
        summary, ci_prob
            If `summary` is False, return the draws. `ci_prob` is the probability of the equal-tailed interval.

        Returns
        -------
        DataFrame or DataArray
            ``part``, ``term``, ``measure``, ``target``, ``median``, ``mean``, ``sd``, ``lower`` and ``upper``; or, with
            ``summary=False``, the draws. Quote the median, since a ratio's posterior is skewed. A probit marker has no
            rows, and nor has a Gaussian one unless its response is a logarithm, such as ``log(y)`` or ``log10(y)``.
        """
        return effects.ratios(self._for_changes(per), summary, ci_prob, per)

    def contrast(
        self,
        variable: str | None = None,
        values: Sequence[Any] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        marker: str | None = None,
        measure: str | None = None,
        marginal: bool = True,
        summary: bool = True,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame | xr.DataArray:
        """Compare a marker's mean between values of a covariate: for a subject with b = 0, and averaged over b.

        For a covariate of the hazard, the result is the hazard ratio between subjects whose markers are the same.

        Parameters
        ----------
        variable
            A covariate of the fixed effects or of the hazard. By default, each of the markers' in turn.
        values
            The reference value, and then those to compare with it. By default, every level against the reference
            level; for a number, one unit above its mean (or its maximum, if that is nearer) against the mean.
        at
            A value or several for other covariates, such as ``{"month": [0, 6, 12]}``. The rest are held at their
            mean or commonest level, which the column ``held`` states.
        marker
            A marker, or an event's part of the summary for its hazard. By default, every marker that has the
            covariate or, if none has it, every cause.
        measure
            ``"difference"``, ``"ratio"`` or ``"odds ratio"``. By default, the link's own.
        marginal
            If False, give only the conditional contrast.
        summary, ci_prob
            If `summary` is False, return the draws. `ci_prob` is the probability of the equal-tailed interval.

        Returns
        -------
        DataFrame or DataArray
            A pair of rows for each comparison, whose ``target`` is ``"conditional"`` and then ``"marginal"``. In a
            joint model the latter is for a cohort in which nobody dies.
        """
        return contrasts(self._posterior, variable, values, at, marker, measure, marginal, summary, ci_prob)

    def covariance(
        self, *, factor: str | None = None, matrix: bool = False, summary: bool = True, ci_prob: float = 0.95
    ) -> pd.DataFrame | xr.DataArray:
        """G, the covariance of b_i, with its SDs and correlations.

        Parameters
        ----------
        factor
            Another grouping factor, for the covariance of its levels' effects.
        matrix
            Return G itself as a square table of posterior means.
        summary, ci_prob
            If `summary` is False, return the draws of G, with dims (chain, draw, effect, other). `ci_prob` is the
            probability of the equal-tailed interval.

        Returns
        -------
        DataFrame or DataArray
            A row for each variance, covariance, SD and correlation, keyed by ``quantity``, ``effect`` and ``other``.
        """
        return effects.covariance(self._as_sampled, factor, matrix, summary, ci_prob)

    def shrinkage(
        self, *, parameters: GivenValues = None, summary: bool = True, ci_prob: float = 0.95
    ) -> pd.DataFrame | xr.DataArray:
        """Each subject's effects with no pooling, by empirical Bayes, and from the full posterior.

        Parameters
        ----------
        parameters
            The θ to plug in, keyed by (part, term), such as maximum-likelihood estimates. By default, the posterior
            mean.
        summary
            If False, return the draws of b, with the other estimates as its coordinates.
        ci_prob
            The probability of the full posterior's equal-tailed interval.

        Returns
        -------
        DataFrame
            A row for each ``id`` and ``effect``. All estimates are deviations from the fixed effects.

            - ``visits``: the measurements of that effect's marker.
            - ``unpooled``, ``unpooled_se``: the maximum of the subject's own markers' likelihood. They are NaN, and
              ``unpooled_exists`` is False, where the visits are too few or the maximum is at infinity.
            - ``marker_only``, ``marker_only_sd``: in a joint model, ``eb`` without the event record.
            - ``eb``, ``eb_sd``: the mean and SD of b_i given the subject's data and the plugged-in θ.
            - ``shrinkage``: ``eb_sd``² over the population variance, from 0 (the data decide) to 1 (they say nothing).
              For a Gaussian random intercept it is σ² / (σ² + n τ²).
            - ``mean``, ``sd``, ``lower``, ``upper``: the full posterior, which allows for the uncertainty of θ.
        """
        return shrinkage.of_posterior(self._posterior, parameters, summary, ci_prob)

    def extreme_subjects(self, threshold: float = 2.0, *, parameters: GivenValues = None) -> pd.DataFrame:
        """The subjects whose conditional mode lies beyond `threshold` SDs of all subjects' modes, most extreme first.

        About 5% of subjects pass 2 SDs in a correct model: the list says whose records to read, and tests nothing.
        `parameters` is as in `shrinkage`. Where b is not normal, the conditional mean stands for the mode.

        Returns
        -------
        DataFrame
            ``id``, ``effect``, ``visits``, the ``estimate``, and that over the SD of the estimates (``z``) and over the
            population SD (``z_population``).
        """
        theta = shrinkage.plug_in(self._posterior, parameters)
        return shrinkage.extreme_table(self._posterior.problem, theta, threshold)

    def membership(self) -> pd.DataFrame:
        """Under ``distribution="mixture"``, each subject's posterior probability of each component.

        Returns
        -------
        DataFrame
            ``id``, ``component`` (numbered as in the summary, by increasing mean of the first effect), ``probability``
            and ``most_likely``. The probability already allows for the uncertainty of θ, and so has no interval.
        """
        return effects.membership(self._posterior)

    def residuals(
        self,
        kind: str = "response",
        *,
        marker: str | None = None,
        random_effects: str = "subject",
        summary: bool = True,
        ci_prob: float = 0.95,
        draws: int = DRAWS,
        random_seed: Seed = None,
    ) -> pd.DataFrame | xr.DataArray:
        """The posterior of each measurement's residual, or of each subject's event residual.

        Parameters
        ----------
        kind
            For markers: ``"response"``, y - mean; ``"pearson"``, that over the SD; or ``"quantile"``, the normal
            quantile of y's probability, randomised if y is discrete. For events, from entry to the end of follow-up:
            ``"cox_snell"``, the cumulative hazard of each cause; or ``"martingale"``, the event indicator less that.
        marker
            By default all, one after another.
        random_effects
            ``"subject"``; or, for response residuals, ``"zero"`` or ``"marginal"``, as in `predict`.
        summary, ci_prob
            If `summary` is False, return the draws. `ci_prob` is the probability of the equal-tailed interval.
        draws
            How many posterior draws to use.
        random_seed
            For the quantile residuals of a discrete marker.

        Returns
        -------
        DataFrame or DataArray
            For markers, the measurements in the order of the data: ``marker``, ``id``, ``row`` (the position there),
            ``observed`` and ``fitted``. For events: ``cause``, ``id``, ``time`` and ``event``. Then ``mean``, ``sd``,
            ``lower``, ``upper`` and ``one_draw``. Means are shrunk towards 0. It is ``one_draw``, the residuals at a
            single posterior draw, that should look standard normal (quantile) or censored exponential (Cox-Snell).
        """
        return residuals.of_posterior(
            self._posterior, kind, marker, random_effects, summary, ci_prob, draws, random_seed
        )

    def overdispersion(self, *, marker: str | None = None, parameters: GivenValues = None) -> pd.DataFrame:
        """The classical ratio: the sum of squared Pearson residuals at the conditional modes, over its df.

        The df are the measurements less the marker's population parameters. They do not count b_i, so a correct model
        gives less than 1, and a ratio above 1 is a strong sign for a Poisson or binomial marker. A binary one cannot be
        overdispersed, and has NaN. `check_observations` has a calibrated test. `parameters` is as in `shrinkage`.

        Returns
        -------
        DataFrame
            A row for each marker: ``marker``, ``family``, ``chi_square``, ``df`` and ``ratio``.
        """
        theta = shrinkage.plug_in(self._posterior, parameters)
        return residuals.overdispersion_table(self._posterior.problem, theta, marker)

    def predict(
        self,
        new: Any,
        *,
        random_effects: str | None = None,
        history: Any = None,
        event_data: Any = None,
        landmark: float | None = None,
        marker: str | None = None,
        scale: str = "response",
        kind: str = "mean",
        summary: bool = True,
        ci_prob: float = 0.95,
        draws: int | None = None,
        random_seed: Seed = None,
        check_units: bool = True,
    ) -> pd.DataFrame | xr.DataArray:
        """Predict a marker at each row of `new`, for a named target.

        Parameters
        ----------
        new
            A table of covariates. Offsets are evaluated on it; knots, centring and levels are those of the fit. With
            ids, a covariate that is fixed within subjects may be left out, and is looked up in the fit or the history.
        random_effects
            ``"subject"``: the subject of the fit whose id the row has. ``"zero"``: a subject with b = 0.
            ``"marginal"``: the average over b; in a joint model, over a cohort in which nobody dies.
            There is no default. Leave it out with `history`.
        history
            The visits of new subjects, who are then the target, with both θ and b_i uncertain. It may be empty;
            otherwise it needs the column of at least one marker.
        event_data
            A row for each new subject, with covariates that `history` lacks. Its outcome is never read.
        landmark
            Visits after it are ignored, and in a joint model the subject is known to be alive then. By default it is
            each subject's last visit. A subject of the fit who had an event by then is an error.
        marker
            As written left of the ``~``. By default all, one after another, with a column ``marker``.
        scale
            ``"response"`` or ``"link"``. The response is as the formula has it, such as ``log(bili)``.
        kind
            ``"mean"``, which for a binomial marker is the probability, or ``"observation"`` for a new measurement.
            For an ordinal marker ``"mean"`` gives each category's probability, in rows with a column ``category``, and
            ``"score"`` the mean of the categories' scores. A censored marker is predicted as if it had no limits.
        summary
            If False, return the draws, with dims (chain, draw, row), or (chain, draw, category, row).
        ci_prob
            The probability of the equal-tailed interval.
        draws
            How many posterior draws to use. By default all, or 1,000 with `history`.
        random_seed
            For a history, a new observation or a new centre. A row's result does not depend on the other rows.
        check_units
            Whether to refuse a history whose times seem to have another unit or origin than the fit's.

        Returns
        -------
        DataFrame or DataArray
            A row for each row of `new`, in its order and with its index: the id and covariates, ``target``, ``mean``,
            ``sd``, ``lower`` and ``upper``. With `history`, ``visits`` counts the subject's visits that were used,
            and ``measurements`` the values of all the markers at them.

        Notes
        -----
        With an intercept such as ``(1 | centre)``, a row in a centre of the fit gets that centre's. A new centre's is
        drawn from the distribution of centres, given the subject's history if there is one. Without the column, the
        mean is averaged over centres, but for ``"zero"``, which sets that intercept to 0 too.
        """
        return markers.predict(
            self._posterior,
            new,
            random_effects=random_effects,
            history=history,
            event_data=event_data,
            landmark=landmark,
            marker=marker,
            scale=scale,
            kind=kind,
            summary=summary,
            ci_prob=ci_prob,
            draws=draws,
            random_seed=random_seed,
            check_units=check_units,
        )

    def predict_survival(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float | Sequence[float] | str,
        times: Any = None,
        horizons: Any = None,
        ids: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        check_units: bool = True,
        executor: Any = None,
        progressbar: bool = True,
    ) -> pd.DataFrame | xr.DataArray:
        """P(T > time | T > landmark, visits up to the landmark), with θ and b_i both uncertain.

        Later visits and the tables' outcomes are not used. A covariate that changes holds its value at the landmark.
        With competing risks, this is the chance of no event of any cause. A subject of the fit who had an event by the
        landmark is never predicted: it is left out, or if named in `ids` it is an error.

        Parameters
        ----------
        history
            The subjects' visits, with the columns of the fit's data and at least one marker. It may be empty.
        event_data
            A row for each subject, with the covariates that `history` lacks. Without either table, the subjects are
            those of the fit who are under observation at the landmark. With several events it may be a dict of tables,
            by their names.
        landmark
            The time up to which the subjects are known to be free of events; a list of such times; or
            ``"last_visit"``, for each subject's own last visit.
        times
            On the data's own axis. By default, a grid up to the last follow-up. A time before the landmark is an error,
            or with several landmarks it is left out for that landmark.
        horizons
            In place of `times`, lengths of time after the landmark.
        ids
            One id or several, to predict only those subjects.
        draws
            The number of posterior draws to use.
        summary
            False gives the draws, with dims (chain, draw, id, time).
        ci_prob
            The probability of the equal-tailed interval.
        random_seed
            With the same seed and id, a subject gets the same answer alone or among any others. Given θ, the draws of
            different subjects are independent.
        check_units
            Whether to refuse a history whose times seem to have another unit or origin than the fit's.
        executor, progressbar
            As in `Model.fit`. The subjects are spread over an executor's workers in chunks.

        Returns
        -------
        DataFrame or DataArray
            A row for each ``id`` and ``time``, with ``mean``, ``sd``, ``lower`` and ``upper``. ``extrapolated`` marks
            times past the last follow-up, where a spline or piecewise baseline keeps its last value, and a Weibull one
            and the markers follow their formulas. ``measurements`` counts the subject's values that were used.
            With `horizons` or several landmarks, ``landmark`` and ``horizon`` are keys too, and the draws have dims
            (chain, draw, row).
        """
        question = history, event_data, ids, landmark, times, horizons, draws, summary, ci_prob, random_seed
        request = RiskRequest(*question, check_units, Workers(None, executor, progressbar))
        return predict_risks(self._posterior, request, dynamic.survival)

    def predict_incidence(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float | Sequence[float] | str,
        times: Any = None,
        horizons: Any = None,
        ids: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        check_units: bool = True,
        executor: Any = None,
        progressbar: bool = True,
    ) -> pd.DataFrame | xr.DataArray:
        """P(T ≤ time and the cause is this one | T > landmark, visits up to the landmark).

        The arguments are those of `predict_survival`, and the result has the further key ``cause``. With the same
        seed, each draw's survival and incidences add up to 1.
        """
        question = history, event_data, ids, landmark, times, horizons, draws, summary, ci_prob, random_seed
        request = RiskRequest(*question, check_units, Workers(None, executor, progressbar))
        return predict_risks(self._posterior, request, dynamic.incidence)

    def predict_states(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float,
        times: Any = None,
        ids: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        check_units: bool = True,
        executor: Any = None,
        progressbar: bool = True,
    ) -> pd.DataFrame | xr.DataArray:
        """In a multi-state model, the chance of each state at the times, given the visits and stays up to the landmark.

        The landmark is one time, and the other arguments mean what they do in `predict_survival`. For new subjects,
        `event_data` holds their stays. The result has the further key ``state``. In each draw the chances add up to 1.
        """
        question = history, event_data, ids, landmark, times, None, draws, summary, ci_prob, random_seed
        request = RiskRequest(*question, check_units, Workers(None, executor, progressbar))
        return event_histories.predict_states(self._posterior, request)

    def predict_count(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float,
        times: Any = None,
        ids: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        check_units: bool = True,
        executor: Any = None,
        progressbar: bool = True,
    ) -> pd.DataFrame | xr.DataArray:
        """The expected number of recurrences after the landmark and up to each time, given the history till then.

        An event that ends follow-up stops them, and until then the subject is always at risk. The landmark is one
        time, and the other arguments mean what they do in `predict_survival`. For new subjects, `event_data` holds
        their rows up to the landmark. The result has the further key ``event``. Its interval is that of the expected
        number, and not of the number itself.
        """
        question = history, event_data, ids, landmark, times, None, draws, summary, ci_prob, random_seed
        request = RiskRequest(*question, check_units, Workers(None, executor, progressbar))
        return event_histories.predict_count(self._posterior, request)

    def plot_risk(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float | str,
        horizon: float | None = None,
        ids: Any = None,
        marker: str | None = None,
        draws: int = DRAWS,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        check_units: bool = True,
    ) -> Figure:
        """Draw up to six subjects' markers before and after the landmark, above their risks.

        The band of a marker is for its mean, not for a new measurement. Arguments not listed here are those of
        `predict_survival`.

        Parameters
        ----------
        landmark
            One time, or ``"last_visit"`` for each subject's own last visit.
        horizon
            The last time to draw. By default, the last follow-up.
        marker
            The one to draw, as written left of the ``~``. By default, all.
        """
        cohort, landmarks = risk_figure.subjects_at(self._posterior, history, event_data, ids, landmark, check_units)
        return risk_figure.plot_risk(self._posterior, cohort, landmarks, horizon, marker, draws, ci_prob, random_seed)

    def accuracy(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float | Sequence[float],
        horizon: float | Sequence[float],
        versus: "Fit | pd.DataFrame | None" = None,
        leave_out: bool = True,
        folds: int | None = None,
        replicates: int = 1000,
        draws: int = DRAWS,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        progressbar: bool = True,
        check_units: bool = True,
    ) -> Accuracy:
        """Score the risks predicted at the landmark against the events up to the horizon.

        The subjects are those at risk at the landmark. Each is weighted by the inverse of its Kaplan-Meier chance of
        staying uncensored, which assumes that censoring is unrelated to risk.

        A subject of the fit is predicted from the posterior without it, by Pareto-smoothed importance sampling. Where
        the Pareto k shows that to be unreliable, the model is refitted, ten times at the most.

        Parameters
        ----------
        history, event_data
            Visits and subjects, with their outcomes. Without either table, the subjects are those of the fit. In
            tables, the fit knows its own subjects by their ids and records.
        landmark, horizon
            Both on the data's own axis. Lists are read in pairs. A single one of either goes with each of the other.
        versus
            Another fit, to score on the same subjects, folds and resamples. Or a table of any other model's risks, with
            the columns ``id``, ``landmark``, ``horizon`` and ``risk``, and ``cause`` if there are several.
        leave_out
            False predicts the fit's own subjects from the whole posterior, which flatters it.
        folds
            Predict each subject of the fit from one of this many refits, which left it out, with no importance weights.
        replicates
            Bootstrap resamples of the subjects, for the intervals. The predictions are held fixed.
        draws
            The number of posterior draws behind each predicted risk.
        ci_prob
            The probability of the percentile interval.
        random_seed
            For the predictions, the folds and the resamples.
        progressbar
            Whether to show one for each refit.
        check_units
            Whether to refuse tables whose times seem to have another unit or origin than the fit's.

        Returns
        -------
        Accuracy
            A DataFrame with a row for each ``cause`` and ``metric``: ``"auc"``, ``"brier"``, and ``"ipa"``, which is 1
            - Brier / the Brier score of one risk for all. ``mean`` is the estimate. With `versus`, the key ``fit`` is
            ``"this"``, ``"versus"`` or their ``"difference"``. ``measurements`` counts the values that were used,
            ``left_out`` the subjects who were left out and ``refitted`` those for whom that took a refit. ``pareto_k``
            is the largest among the weights that were used. With lists, ``landmark`` and ``horizon`` are keys too.
            See `Accuracy` for its calibration, ROC curves, integrated Brier score and plots.
        """
        fits = {"this": self._posterior}
        risks = versus if hasattr(versus, "columns") else None
        if versus is not None and risks is None:
            refusal = f"versus must be another fit or a table of risks, not {type(versus).__name__}."
            fits["versus"] = posterior_of(versus, refusal)
        options = Options(landmark, horizon, leave_out, folds, replicates, draws, ci_prob, progressbar, check_units)
        return assess(fits, risks, history, event_data, options, random_seed)

    def baseline_hazard(
        self,
        times: Any = None,
        *,
        cumulative: bool = False,
        centred: bool = False,
        event: str | None = None,
        summary: bool = True,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame | xr.DataArray:
        """The hazard where every covariate's column and every association is 0, for each unit of the data's time.

        Parameters
        ----------
        times
            By default, a grid up to the last follow-up. In gap time they are times since the last event.
        cumulative
            Give its integral from the earliest entry instead.
        centred
            Put the columns and the associations at their means on entry, over the fit's subjects with b_i = 0. The
            interval is then not widened by the distance to, say, an age of 0.
        event
            One of several events. It is needed if only some of them are in gap time.
        summary
            False gives the draws.
        ci_prob
            The probability of the equal-tailed interval.

        Returns
        -------
        DataFrame or DataArray
            A row for each ``cause``, ``stratum`` if there are strata, and ``time``, with ``mean``, ``sd``, ``lower``,
            ``upper`` and ``extrapolated``.
        """
        draws = baseline(self._posterior, times, cumulative, centred, event)
        return dynamic.table(draws, ci_prob) if summary else draws

    def plot_baseline_hazard(
        self,
        times: Any = None,
        *,
        cumulative: bool = False,
        centred: bool = True,
        event: str | None = None,
        ci_prob: float = 0.95,
        ax: GivenAxes = None,
    ) -> Figure:
        """Draw `baseline_hazard`, centred unless told not to: the hazard on a log scale, or else its integral."""
        return figures.baseline_hazard(self._posterior, times, cumulative, centred, event, ci_prob, ax)

    def hazard_ratio(
        self,
        times: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        per: Per = None,
        summary: bool = True,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame | xr.DataArray:
        """Each association's hazard ratio over time, by ``cause``, ``term`` and ``time``.

        It changes with time if the association's ``by=`` uses time. By default the `times` span the follow-up. `at`
        gives values to the other covariates of ``by=``, which are otherwise held at typical ones. `per` is as in
        `ratios`.
        """
        return association_curves.hazard_ratio(self._for_changes(per), times, at, per, summary, ci_prob)

    def plot_hazard_ratio(
        self,
        times: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        per: Per = None,
        ci_prob: float = 0.95,
        ax: GivenAxes = None,
    ) -> Figure:
        """Draw the medians of `hazard_ratio`, with a panel for each association and a curve for each value in `at`."""
        return association_curves.plot_hazard_ratio(self._for_changes(per), times, at, per, ci_prob, ax)

    def standardised_survival(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        reference: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = standardised.DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
    ) -> pd.DataFrame | xr.DataArray:
        """The population's survival if everyone had each value of `by`, averaged over other covariates and b_i.

        `by` acts both on the hazard and through the markers. A covariate that changes is held at its value on entry.

        Parameters
        ----------
        by
            A covariate of the model. Without it there is one curve, for the subjects as they are.
        values
            Of `by`. By default all its levels, or its distinct numbers if there are at most 10.
        reference
            A value of `by`: give each other curve less this one's.
        times
            By default, a grid up to the last follow-up.
        landmark
            Give the curve of those who have had no event by then. By default, the earliest entry.
        data
            A row for each subject of the population, with its id and covariates. By default, the fit's subjects.
        draws
            The number of posterior draws to use.
        summary
            False gives the draws.
        ci_prob
            The probability of the equal-tailed interval, which takes the population's covariates as fixed.
        random_seed
            For the b_i over which each draw is averaged.

        Returns
        -------
        DataFrame or DataArray
            A row for each value of `by` and ``time``, with ``mean``, ``sd``, ``lower``, ``upper`` and ``extrapolated``.
        """
        states = standardise(self._posterior, by, values, reference, data, landmark, times, draws, random_seed)
        return dynamic.table(dynamic.survival(states), ci_prob) if summary else dynamic.survival(states)

    def standardised_incidence(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        reference: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = standardised.DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
    ) -> pd.DataFrame | xr.DataArray:
        """Each cause's cumulative incidence, as in `standardised_survival`, with the further key ``cause``."""
        states = standardise(self._posterior, by, values, reference, data, landmark, times, draws, random_seed)
        return dynamic.table(dynamic.incidence(states), ci_prob) if summary else dynamic.incidence(states)

    def plot_standardised(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = standardised.DRAWS,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        kaplan_meier: bool = False,
        at_risk: bool = False,
        ax: GivenAxes = None,
    ) -> Figure:
        """Draw `standardised_survival` or, with competing risks, `standardised_incidence`.

        Parameters
        ----------
        kaplan_meier
            Add the unadjusted curve of the fit's subjects who have each value of `by`. With competing risks it is
            Aalen-Johansen's.
        at_risk
            Write the numbers of those subjects who are at risk under the axis.
        """
        states = standardise(self._posterior, by, values, None, data, landmark, times, draws, random_seed)
        return figures.standardised(self._posterior, states, ci_prob, by, landmark, kaplan_meier, at_risk, ax)

    def check_random_effects(
        self,
        *,
        statistics: Request | None = None,
        replicates: int | None = None,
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
            By default 999, or 199 above 20,000 subjects. The smallest two-sided p-value is 2 / (replicates + 1).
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
        self._posterior.spec.require_effects()
        rng = np.random.default_rng(random_seed)
        replicates = number_of_replicates(replicates, len(self._posterior.cohort))
        estimate, thetas = check_thetas(self._posterior, replicates, rng)
        return check_random_effects(
            checkable(self._posterior.problem, estimate, method, visits),
            thetas,
            rng,
            Workers(cores, executor, progressbar),
            statistics=statistics,
            alternative=alternative,
            tail_multiple=tail_multiple,
            groups=groups,
        )

    def check_observations(
        self,
        *,
        time: str | None = None,
        bins: int = 8,
        visits: str = "history",
        replicates: int | None = None,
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
        replicates = number_of_replicates(replicates, len(self._posterior.cohort))
        estimate, thetas = check_thetas(self._posterior, replicates, rng)
        model = Fitted(self._posterior.problem, estimate, visits)
        return check_observations(model, thetas, rng, workers, time=time, bins=bins)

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
        return loo.loo(self._posterior, refit, draws, random_seed, Workers(cores, executor, progressbar))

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
        return loo.influence(self._posterior, refit, draws, random_seed, Workers(cores, executor, progressbar))

    def prior_sensitivity(self, *, threshold: float = 0.05, progressbar: bool = True) -> pd.DataFrame:
        """ArviZ's power-scaling check of how much each parameter owes to the priors, with no refit.

        Returns
        -------
        DataFrame
            Indexed as `summary`: the sensitivity to the ``prior`` and to the ``likelihood``, and a ``diagnosis``. Both
            above `threshold` suggest a conflict of prior and data; the prior's alone, that the data say little.
        """
        return loo.prior_sensitivity(self._posterior, threshold, progressbar)

    def add_log_densities(
        self, *, cores: int | None = None, executor: Any = None, progressbar: bool = True
    ) -> xr.DataTree:
        """Add the groups ``log_likelihood`` and ``log_prior`` to `idata`, and return it.

        ArviZ's ``loo``, ``psense_summary`` and ``plot_psense_dist`` need them. The log-likelihood has an entry for each
        draw and subject, with b_i integrated out. For ``loo_pit`` and the like, which need replicates, use `replicate`.
        """
        return loo.add_log_densities(self._posterior, self.idata, Workers(cores, executor, progressbar))

    def replicate(
        self,
        draws: int | None = None,
        *,
        random_effects: str = "new",
        random_seed: Seed = None,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Replicates of the data at the observed visits, for ArviZ's ``plot_ppc_*``, ``loo_pit`` and ``loo_r2``.

        Parameters
        ----------
        draws
            How many, rounded up to the same number from each chain. By default 1,000, or all if there are fewer.
        random_effects
            ``"new"``: each subject has a new b_i, and ArviZ's LOO functions leave out all of a subject's measurements.
            In a joint model, the markers are those of a new subject with the same event record, and there are also
            ``event_time`` and ``event_cause``, of a wholly new subject. ``"subject"``: each has its fitted b_i, and
            those functions leave out one measurement.
        random_seed
            The same seed gives the same replicates.
        cores, executor, progressbar
            As in `Model.fit`, for the integrals over b_i.

        Returns
        -------
        DataTree
            ``posterior`` has the draws that were used, labelled as in `idata`, with the ``b`` of the replicates.
            ``observed_data``, ``posterior_predictive`` and ``log_likelihood`` have each marker in the order of the
            table's rows. With ``"new"``, ``log_likelihood`` also has ``subject``, and there is a ``log_prior``.
        """
        workers = Workers(cores, executor, progressbar)
        return predictive.replicate(self._posterior, draws, random_effects, random_seed, workers)

    def plot_trajectories(
        self, by: str | None = None, *, marker: str | None = None, time: str | None = None, ax: GivenAxes = None
    ) -> Figure:
        """Subjects' measurements over time by group, with the observed mean and the fitted population mean.

        The fitted mean is averaged over b and over the covariates of the group's subjects.

        Parameters
        ----------
        by
            A covariate that is fixed within subjects; a continuous one is cut into thirds. By default, the model's
            first with at most six values.
        marker
            By default all, a row for each.
        time
            The horizontal axis. By default the model's time, or else the variable of the random slope, or else the
            only numeric covariate that changes within subjects.
        """
        return figures.trajectories(self._posterior, by, marker, time, ax)

    def plot_subjects(
        self,
        ids: Any = None,
        *,
        count: int = 12,
        marker: str | None = None,
        time: str | None = None,
        show_ids: bool = True,
        ax: GivenAxes = None,
    ) -> Figure:
        """Observed against fitted, a panel for each subject, with the curve at b = 0 and the end of follow-up.

        Parameters
        ----------
        ids, count
            The subjects. By default `count` of them, from the lowest first random effect to the highest.
        marker
            By default the first.
        time
            As in `plot_trajectories`.
        show_ids
            If False, panels are numbered instead.
        """
        return figures.subjects(self._posterior, ids, count, marker, time, show_ids, ax)

    def plot_marginal(
        self,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        marker: str | None = None,
        time: str | None = None,
        ax: GivenAxes = None,
    ) -> Figure:
        """The conditional curve, at b = 0, against the marginal one, averaged over b.

        Parameters
        ----------
        by
            A covariate of the marker with a pair of curves for each value, as in `plot_trajectories`.
        at
            Values of other covariates, as in `contrast`. The rest are held at their mean or commonest level.
        marker, time
            As in `plot_trajectories`.
        """
        return figures.marginal(self._posterior, by, at, marker, time, ax)

    def plot_caterpillar(
        self,
        effects: str | Sequence[str] | None = None,
        *,
        factor: str | None = None,
        ci_prob: float = 0.95,
        show_ids: bool = True,
        ax: GivenAxes = None,
    ) -> Figure:
        """Each subject's posterior mean and interval of b_i, in order, for the named effects or for all.

        With `show_ids`, up to 60 subjects are labelled. Of more than 400, evenly spaced ranks are drawn. `factor` names
        another grouping factor, whose levels are then drawn. If time 0 lies outside the data, as with age, the
        intercept is shown as the level at the usual first visit.
        """
        return figures.caterpillar(self._as_sampled, effects, ci_prob, show_ids, ax, factor)

    def plot_effects(
        self, effects: str | Sequence[str] | None = None, *, show_ids: bool = True, ax: GivenAxes = None
    ) -> Figure:
        """One random effect against another, by default the first two, with subjects' posterior ellipses and G's.

        A single effect is drawn as a histogram under its fitted density. `show_ids` labels up to five furthest out.
        If time 0 lies outside the data, as with age, the intercept is shown as the level at the usual first visit.
        """
        return figures.random_effects(self._posterior, effects, show_ids, ax)

    def plot_distribution(
        self, effects: str | Sequence[str] | None = None, *, ci_prob: float = 0.95, ax: GivenAxes = None
    ) -> Figure:
        """Each effect's fitted density with its pointwise band, beside the normal of the same SD.

        Under ``distribution="flexible"``, an intercept is shown as the level at the subjects' first visit.
        """
        return figures.distribution(self._posterior, effects, ci_prob, ax)

    def plot_shrinkage(
        self, effects: str | Sequence[str] | None = None, *, show_ids: bool = True, ax: GivenAxes = None
    ) -> Figure:
        """Arrows from each subject's unpooled estimate to the empirical Bayes one, for one effect or two.

        `show_ids` labels up to five that move furthest. Of more than 150 subjects, evenly spaced ranks are drawn. The
        effects are those of `plot_effects`.
        """
        return figures.shrinkage(self._posterior, effects, show_ids, ax)

    def plot_residuals(
        self, kind: str = "quantile", *, marker: str | None = None, time: str | None = None, random_seed: Seed = None
    ) -> Figure:
        """Residuals against fitted values, over time and against normal quantiles, at one posterior draw.

        At one draw, a correct model's quantile residuals are independent standard normals, with none of the trend that
        shrinkage gives to posterior means. A pattern should persist for another `random_seed`.

        Parameters
        ----------
        kind
            ``"quantile"``, ``"pearson"`` or ``"response"``, as in `residuals`.
        marker
            By default a row for each and, in a joint model, a row of Cox-Snell and martingale residuals for each cause.
        time
            As in `plot_trajectories`.
        random_seed
            It chooses the draw, and randomises a discrete marker's quantile residuals.
        """
        return figures.residuals(self._posterior, kind, marker, time, random_seed)

    def report(
        self,
        path: str | Path,
        *,
        title: str | None = None,
        by: str | None = None,
        per: Per = None,
        labels: Mapping[str, str] | None = None,
        show_ids: bool = False,
        replicates: int | None = None,
        random_seed: Seed = 0,
        progressbar: bool = True,
    ) -> None:
        """Write one self-contained HTML page for a clinical reader.

        It has the findings and whether to trust them, then figures and the estimates, and last the checks and the
        method. If `diagnose` finds anything wrong, the page says so, and has no findings, figures or checks.

        Parameters
        ----------
        path
            The file, usually ending in ``.html``.
        title
            By default, the kind of model and its markers.
        by
            The covariate whose groups are compared, with 2 to 6 values. By default, the first that changes a marker's
            course over time, or else the hazard's first, or else the markers' first.
        per, labels
            As in `table`. The labels are also used in the findings and the figures.
        show_ids
            Label subjects in the plots, and list the most extreme. Otherwise the page holds no id.
        replicates, random_seed, progressbar
            For the checks. The seed is fixed by default, so that a fit gives one report.
        """
        if not show_ids:
            refuse_naming_columns(self._posterior)
        checks: dict[str, Any] = {"Check of the observations": self.check_observations}
        if self._posterior.spec.effects:
            checks = {"Check of the random effects": self.check_random_effects} | checks
        options = {"replicates": replicates, "random_seed": random_seed, "progressbar": progressbar}
        names = ((labels or {}).get(each.name, each.name) for each in self._posterior.spec.markers)
        title = title or f"{self._description.title} of {', '.join(names)}"
        question: dict[str, Any] = {"by": by, "per": per, "labels": labels}
        with replacing(path) as draft:
            body = sections.report(
                self._posterior, self._description, self._software, checks, options, show_ids, **question
            )
            draft.write_text(html.page(title, body), encoding="utf-8")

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
        saved = storage.Contents(self._as_sampled, self._description, self._software)
        if prediction_only:
            storage.write(path, without_subjects(replace(saved, posterior=self._posterior)))
        else:
            storage.write(path, saved, vars(self).get("idata"))  # only if it was ever made


def warn_unless_converged(posterior: Posterior) -> None:
    if not posterior.diagnosis.ok:
        warn(str(posterior.diagnosis), ConvergenceWarning)


def posterior_of(fit: object, refusal: str = "This takes a result of fit().") -> Posterior:
    """The one way in for functions that take a user's fits, since a `Fit` shows users nothing but its methods."""
    if not isinstance(fit, Fit):
        raise TypeError(refusal)
    return fit._posterior  # noqa: SLF001


def load(path: str | Path) -> Fit:
    """Open a file that `Fit.save` wrote. No code from the file is run.

    Raises
    ------
    DataError
        If the file is truncated, damaged, of another kind, or from a newer release.
    """
    saved, idata = storage.read(path)
    fit = Fit(saved.posterior, saved.description, saved.software)
    fit.idata = idata
    return fit

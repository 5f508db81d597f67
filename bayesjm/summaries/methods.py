"""The methods that this package gives a fit."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.inference.posterior import summarise
from bayesjm.parallel import Seed
from bayesjm.prediction.history import DRAWS
from bayesjm.prediction.methods import Predictions
from bayesjm.prediction.predict import require_choice
from bayesjm.prediction.predictor import Predictor, choose_markers
from bayesjm.prediction.targets import population_target, subject_target
from bayesjm.summaries import effects
from bayesjm.summaries.contrasts import contrasts
from bayesjm.summaries.residuals import (
    EVENT_KINDS,
    MARKER_KINDS,
    check_residual_draws,
    collect,
    event_residuals,
    marker_residuals,
    overdispersion_table,
)
from bayesjm.summaries.shrinkage import Parameters, extreme_table, plug_in, shrinkage_table


class Summaries(Predictions):
    """Shrinkage, effects and residuals."""

    def ratios(self, *, summary: bool = True, ci_prob: float = 0.95) -> pd.DataFrame | xr.DataArray:
        """Rate, odds and hazard ratios: exp of each coefficient that has such a reading.

        They are conditional: they compare subjects with the same b_i and, in the hazard, the same markers. For a
        population-averaged one, see `contrast`. That of an interaction is a ratio of ratios. The columns of a spline
        or polynomial basis are left out; `contrast` compares any two values of their variable.

        Returns
        -------
        DataFrame or DataArray
            ``part``, ``term``, ``measure``, ``target``, ``median``, ``mean``, ``sd``, ``lower`` and ``upper``; or, with
            ``summary=False``, the draws. Quote the median, since a ratio's posterior is skewed. A probit marker has no
            rows, and nor has a Gaussian one unless its response is written ``log(y)``.
        """
        return effects.result(*effects.ratios(self), summary, ci_prob)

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

        Parameters
        ----------
        variable
            A covariate of the fixed effects. By default, each in turn.
        values
            The reference value, and then those to compare with it. By default, every level against the reference
            level; for a number, one unit above its mean (or its maximum, if that is nearer) against the mean.
        at
            A value or several for other covariates, such as ``{"month": [0, 6, 12]}``. The rest are held at their
            mean or commonest level, which the column ``held`` states.
        marker
            By default, every marker that has the covariate.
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
        return effects.result(*contrasts(self, variable, values, at, marker, measure, marginal), summary, ci_prob)

    def covariance(
        self, *, matrix: bool = False, summary: bool = True, ci_prob: float = 0.95
    ) -> pd.DataFrame | xr.DataArray:
        """G, the covariance of b_i, with its SDs and correlations.

        Parameters
        ----------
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
        if summary and not matrix:
            return effects.result(*effects.covariance(self), summary, ci_prob)
        g = effects.covariance_draws(self)
        names = list(self._spec.effects)
        coords = {"chain": np.arange(len(g)), "draw": np.arange(g.shape[1]), "effect": names, "other": names}
        return pd.DataFrame(g.mean(axis=(0, 1)), names, names) if summary else xr.DataArray(g, coords, tuple(coords))

    def shrinkage(
        self, *, parameters: Parameters = None, summary: bool = True, ci_prob: float = 0.95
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
        table = shrinkage_table(self._problem, plug_in(self, parameters))
        if not summary:
            dims = self._effects.dims[2:]
            shape = self._effects.shape[2:]
            columns = table.drop(columns=list(dims)).items()
            return self._effects.assign_coords({name: (dims, each.to_numpy().reshape(shape)) for name, each in columns})
        return pd.concat([table, summarise(self._draws.effects.reshape(-1, len(table)), ci_prob)], axis=1)

    def extreme_subjects(self, threshold: float = 2.0, *, parameters: Parameters = None) -> pd.DataFrame:
        """The subjects whose conditional mode lies beyond `threshold` SDs of all subjects' modes, most extreme first.

        About 5% of subjects pass 2 SDs in a correct model: the list says whose records to read, and tests nothing.
        `parameters` is as in `shrinkage`. Where b is not normal, the conditional mean stands for the mode.

        Returns
        -------
        DataFrame
            ``id``, ``effect``, ``visits``, the ``estimate``, and that over the SD of the estimates (``z``) and over the
            population SD (``z_population``).
        """
        return extreme_table(self._problem, plug_in(self, parameters), threshold)

    def membership(self) -> pd.DataFrame:
        """Under ``distribution="mixture"``, each subject's posterior probability of each component.

        Returns
        -------
        DataFrame
            ``id``, ``component`` (numbered as in the summary, by increasing mean of the first effect), ``probability``
            and ``most_likely``. The probability already allows for the uncertainty of θ, and so has no interval.
        """
        return effects.membership(self)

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
        require_choice("kind", kind, MARKER_KINDS + EVENT_KINDS)
        targets = ("subject", "zero", "marginal") if kind == "response" else ("subject",)
        require_choice(f"For {kind} residuals, random_effects", random_effects, targets)
        check_residual_draws(self, kind, draws, summary)
        own = random_effects == "subject"
        target = subject_target(self, None, draws) if own else population_target(self, random_effects, draws)
        if kind in EVENT_KINDS:
            if marker is not None:
                raise ValueError(f"{kind} residuals are those of the event, so leave out marker=.")
            return collect(event_residuals(self, target, kind), len(target.thetas), summary, ci_prob)
        rng = np.random.default_rng(random_seed)
        predictors = [Predictor(self._likelihood, k, self._cohort, target) for k in choose_markers(self._spec, marker)]
        pieces = chain.from_iterable(marker_residuals(predictor, kind, rng) for predictor in predictors)
        return collect(pieces, len(target.thetas), summary, ci_prob)

    def overdispersion(self, *, marker: str | None = None, parameters: Parameters = None) -> pd.DataFrame:
        """The classical ratio: the sum of squared Pearson residuals at the conditional modes, over its df.

        The df are the measurements less the marker's population parameters. They do not count b_i, so a correct model
        gives less than 1, and a ratio above 1 is a strong sign for a Poisson or binomial marker. A binary one cannot be
        overdispersed, and has NaN. `check_observations` has a calibrated test. `parameters` is as in `shrinkage`.

        Returns
        -------
        DataFrame
            A row for each marker: ``marker``, ``family``, ``chi_square``, ``df`` and ``ratio``.
        """
        return overdispersion_table(self._problem, plug_in(self, parameters), choose_markers(self._spec, marker))

"""The methods that this package gives a fit."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayesjm.comparison.accuracy import Accuracy, Options, assess
from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed
from bayesjm.plots import risk as plots
from bayesjm.prediction import dynamic
from bayesjm.prediction.history import DRAWS
from bayesjm.prediction.outlook import outlook
from bayesjm.prediction.population_methods import PopulationRisks
from bayesjm.prediction.risk_inputs import read_start, read_subjects, read_times


class Risks(PopulationRisks):
    """Predictions of events."""

    def predict_survival(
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
            those of the fit who are under observation at the landmark.
        landmark
            The time up to which the subjects are known to be free of events.
        times
            On the data's own axis, none before the landmark. By default, a grid up to the last follow-up.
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

        Returns
        -------
        DataFrame or DataArray
            A row for each ``id`` and ``time``, with ``mean``, ``sd``, ``lower`` and ``upper``. ``extrapolated`` marks
            times past the last follow-up, where a spline or piecewise baseline keeps its last value, and a Weibull one
            and the markers follow their formulas. ``measurements`` counts the subject's values that were used.
        """
        states = self._states(history, event_data, ids, landmark, times, draws, summary, random_seed, check_units)
        return dynamic.gather(map(dynamic.survival, states), summary, ci_prob)

    def predict_incidence(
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
    ) -> pd.DataFrame | xr.DataArray:
        """P(T ≤ time and the cause is this one | T > landmark, visits up to the landmark).

        The arguments are those of `predict_survival`, and the result has the further key ``cause``. With the same
        seed, each draw's survival and incidences add up to 1.
        """
        states = self._states(history, event_data, ids, landmark, times, draws, summary, random_seed, check_units)
        return dynamic.gather(map(dynamic.incidence, states), summary, ci_prob)

    def plot_risk(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float,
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
        horizon
            The last time to draw. By default, the last follow-up.
        marker
            The one to draw, as written left of the ``~``. By default, all.
        """
        landmark = read_start(self, landmark)
        cohort = read_subjects(self, history, event_data, ids, landmark, check_units)
        tables = outlook(self, cohort, landmark, horizon, marker, draws, ci_prob, random_seed)
        return plots.landmark(*tables, self._spec.group, str(self._spec.time), self._likelihood.hazard.horizon)

    def accuracy(
        self,
        history: Any = None,
        event_data: Any = None,
        *,
        landmark: float,
        horizon: float,
        versus: Posterior | None = None,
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
            Both on the data's own axis.
        versus
            Another fit, to score on the same subjects, folds and resamples.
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
            is the largest among the weights that were used. It also has ``calibration()``, ``plot_calibration()`` and
            ``predictions``.
        """
        fits: dict[str, Posterior] = {"this": self} if versus is None else {"this": self, "versus": versus}
        options = Options(leave_out, folds, replicates, draws, ci_prob, progressbar, check_units)
        return assess(fits, history, event_data, read_start(self, landmark), horizon, options, random_seed)

    def _states(
        self,
        history: Any,
        event_data: Any,
        ids: Any,
        landmark: float,
        times: Any,
        draws: int,
        summary: bool,
        random_seed: Seed,
        check_units: bool,
    ) -> Iterator[xr.DataArray]:
        landmark = read_start(self, landmark)
        times = read_times(self, times, landmark)
        cohort = read_subjects(self, history, event_data, ids, landmark, check_units)
        dynamic.require_memory(self, len(cohort), len(times), draws, summary)
        return dynamic.state_draws(self, cohort, landmark, times, draws, dynamic.shared_seed(random_seed))

"""The methods that this package gives a fit."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayesjm.inference.parallel import Seed
from bayesjm.inference.posterior import Posterior
from bayesjm.plots import risk as plots
from bayesjm.prediction.history import DRAWS
from bayesjm.risk import dynamic
from bayesjm.risk.accuracy import Accuracy, assess
from bayesjm.risk.inputs import read_subjects, read_times
from bayesjm.risk.outlook import outlook
from bayesjm.risk.population_methods import PopulationRisks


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
    ) -> pd.DataFrame | xr.DataArray:
        """P(T > time | T > landmark, visits up to the landmark), with θ and b_i both uncertain.

        Later visits and the recorded outcome are never read. A covariate that changes holds its value at the
        landmark. With competing risks, this is the chance of no event of any cause.

        Parameters
        ----------
        history
            The subjects' visits, with the columns of the fit's data. It may be empty.
        event_data
            A row for each subject, with the covariates that `history` lacks. Without either table, the subjects are
            those of the fit.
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
            With the same seed, a subject gets the same answer alone or among any others.

        Returns
        -------
        DataFrame or DataArray
            A row for each ``id`` and ``time``, with ``mean``, ``sd``, ``lower`` and ``upper``. ``extrapolated`` marks
            times past the last follow-up, where a spline or piecewise baseline keeps its last value, and a Weibull one
            and the markers follow their formulas.
        """
        states = self._states(history, event_data, ids, landmark, times, draws, random_seed)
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
    ) -> pd.DataFrame | xr.DataArray:
        """P(T ≤ time and the cause is this one | T > landmark, visits up to the landmark).

        The arguments are those of `predict_survival`, and the result has the further key ``cause``. With the same
        seed, each draw's survival and incidences add up to 1.
        """
        states = self._states(history, event_data, ids, landmark, times, draws, random_seed)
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
        read_times(self, landmark, landmark)
        cohort = read_subjects(self, history, event_data, ids, landmark)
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
        folds: int | None = None,
        replicates: int = 1000,
        draws: int = DRAWS,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Accuracy:
        """Score the risks predicted at the landmark against the events up to the horizon.

        The subjects are those at risk at the landmark. Each is weighted by the inverse of its Kaplan-Meier chance of
        staying uncensored, which assumes that censoring is unrelated to risk.

        Parameters
        ----------
        history, event_data
            Visits and subjects, with their outcomes. Without either table, the subjects are those of the fit, and
            the scores flatter it unless there are `folds`.
        landmark, horizon
            Both on the data's own axis.
        versus
            Another fit, to score on the same subjects, folds and resamples.
        folds
            Predict each subject of the fit from one of this many refits, which left it out.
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

        Returns
        -------
        Accuracy
            A DataFrame with a row for each ``cause`` and ``metric``: ``"auc"``, ``"brier"``, and ``"ipa"``, which is 1
            - Brier / the Brier score of one risk for all. ``mean`` is the estimate. With `versus`, the key ``fit`` is
            ``"this"``, ``"versus"`` or their ``"difference"``. It also has ``calibration()``, ``plot_calibration()``
            and ``predictions``.
        """
        fits: dict[str, Posterior] = {"this": self} if versus is None else {"this": self, "versus": versus}
        options = folds, replicates, draws, ci_prob, random_seed, progressbar
        return assess(fits, history, event_data, landmark, horizon, *options)

    def _states(
        self, history: Any, event_data: Any, ids: Any, landmark: float, times: Any, draws: int, random_seed: Seed
    ) -> Iterator[xr.DataArray]:
        times = read_times(self, times, landmark)
        cohort = read_subjects(self, history, event_data, ids, landmark)
        return dynamic.state_draws(self, cohort, landmark, times, draws, dynamic.shared_seed(random_seed))

"""The methods that this package gives a fit."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr

from bayesjm.inference.parallel import Seed
from bayesjm.inference.posterior import Posterior
from bayesjm.prediction.history import DRAWS
from bayesjm.risk import dynamic
from bayesjm.risk.inputs import read_subjects, read_times


class Risks(Posterior):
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

    def _states(
        self, history: Any, event_data: Any, ids: Any, landmark: float, times: Any, draws: int, random_seed: Seed
    ) -> Iterator[xr.DataArray]:
        times = read_times(self, times, landmark)
        cohort = read_subjects(self, history, event_data, ids, landmark)
        return dynamic.state_draws(self, cohort, landmark, times, draws, random_seed)

"""The methods that this package gives a fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.data.columns import Table
from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed
from bayesjm.prediction import predict as steps
from bayesjm.prediction.history import require_draws
from bayesjm.prediction.predictor import Predictor, choose_markers, require_marginal_mean
from bayesjm.prediction.targets import Forecast, population_target, subject_target
from bayesjm.spec.new_data import read_rows


class Predictions(Posterior):
    """Predictions of markers."""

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
        summary
            If False, return the draws, with dims (chain, draw, row).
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
        spec = self._spec
        markers = choose_markers(self._spec, marker)
        name = steps.target_name(random_effects, history is not None or event_data is not None, landmark)
        steps.require_choice("scale", scale, ("response", "link"))
        steps.require_choice("kind", kind, ("mean", "observation"))
        if (observed := kind == "observation") and scale == "link":
            raise ValueError("A new observation has no link scale. Use kind='mean' or scale='response'.")
        seed = int(np.random.default_rng(random_seed).integers(2**63))
        counts = {}
        averaged = markers if scale == "response" and (summary or not observed) else []
        if name == "history":
            forecast = Forecast(self, new, markers, observed, history, event_data, landmark, check_units)
            rows = forecast.rows
            target = forecast.target(self, draws, seed)
            subject = rows.subject[np.argsort(rows.source)]
            counts = {"visits": forecast.visits[subject], "measurements": forecast.measurements[subject]}
            for k in averaged:
                forecast.warn_of_infinite_means(spec, k)
        elif name == "subject":
            rows = read_rows(spec, new, markers=markers, need_id=True, need_trials=observed, known=self._cohort)
            target = subject_target(self, rows.ids, draws)
        else:
            for k in averaged if name == "marginal" else ():
                require_marginal_mean(spec, k)
            named = observed and spec.group in Table.of(new, "new")
            rows = read_rows(spec, new, markers=markers, need_id=named, need_trials=observed)
            target = population_target(self, name, draws)

        keys = steps.key_columns(spec, new, rows)
        label = steps.target_label(spec, name)
        predictors = [Predictor(self._likelihood, k, rows, target, seed) for k in markers]
        if not summary:
            require_draws(self, max(len(predictors[0].thetas), 2), len(markers) * len(keys))
            values = np.array([steps.drawn(predictor, scale, kind) for predictor in predictors])
            return steps.labelled(values, steps.beside(keys, counts), [spec.markers[k].name for k in markers], label)
        tables = []
        for predictor in predictors:
            results = {"marker": predictor.marker.name} if len(spec.markers) > 1 else {}
            statistics = dict(zip(steps.STATISTICS, steps.summarised(predictor, scale, kind, ci_prob).T, strict=True))
            tables.append(steps.beside(keys, results | {"target": label} | counts | statistics))
        return pd.concat(tables)

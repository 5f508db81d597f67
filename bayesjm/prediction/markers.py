"""From a user's request to a labelled prediction of markers."""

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


def predict(
    posterior: Posterior,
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
    spec = posterior.spec
    markers = choose_markers(posterior.spec, marker)
    name = steps.target_name(random_effects, history is not None or event_data is not None, landmark)
    steps.require_choice("scale", scale, ("response", "link"))
    steps.require_choice("kind", kind, ("mean", "observation"))
    if (observed := kind == "observation") and scale == "link":
        raise ValueError("A new observation has no link scale. Use kind='mean' or scale='response'.")
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    counts = {}
    averaged = markers if scale == "response" and (summary or not observed) else []
    if name == "history":
        forecast = Forecast(posterior, new, markers, observed, history, event_data, landmark, check_units)
        rows = forecast.rows
        target = forecast.target(posterior, draws, seed)
        subject = rows.subject[np.argsort(rows.source)]
        counts = {"visits": forecast.visits[subject], "measurements": forecast.measurements[subject]}
        for k in averaged:
            forecast.warn_of_infinite_means(spec, k)
    elif name == "subject":
        rows = read_rows(spec, new, markers=markers, need_id=True, need_trials=observed, known=posterior.cohort)
        target = subject_target(posterior, rows.ids, draws)
    else:
        for k in averaged if name == "marginal" else ():
            require_marginal_mean(spec, k)
        named = observed and spec.group in Table.of(new, "new")
        rows = read_rows(spec, new, markers=markers, need_id=named, need_trials=observed)
        target = population_target(posterior, name, draws)

    keys = steps.key_columns(spec, new, rows)
    label = steps.target_label(spec, name)
    predictors = [Predictor(posterior.likelihood, k, rows, target, seed) for k in markers]
    if not summary:
        require_draws(posterior, max(len(predictors[0].thetas), 2), len(markers) * len(keys))
        values = np.array([steps.drawn(predictor, scale, kind) for predictor in predictors])
        return steps.labelled(values, steps.beside(keys, counts), [spec.markers[k].name for k in markers], label)
    tables = []
    for predictor in predictors:
        results = {"marker": predictor.marker.name} if len(spec.markers) > 1 else {}
        statistics = dict(zip(steps.STATISTICS, steps.summarised(predictor, scale, kind, ci_prob).T, strict=True))
        tables.append(steps.beside(keys, results | {"target": label} | counts | statistics))
    return pd.concat(tables)

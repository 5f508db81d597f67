"""From a user's request to subjects' risks."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed
from bayesjm.prediction import dynamic
from bayesjm.prediction.history import DRAWS
from bayesjm.prediction.risk_inputs import read_start, read_subjects, read_times


def predict_risk(
    posterior: Posterior,
    quantity: Callable[[xr.DataArray], xr.DataArray],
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
    """`quantity` is `dynamic.survival` or `dynamic.incidence`."""
    landmark = read_start(posterior, landmark)
    times = read_times(posterior, times, landmark)
    cohort = read_subjects(posterior, history, event_data, ids, landmark, check_units)
    dynamic.require_memory(posterior, len(cohort), len(times), draws, summary)
    states = dynamic.state_draws(posterior, cohort, landmark, times, draws, dynamic.shared_seed(random_seed))
    return dynamic.gather(map(quantity, states), summary, ci_prob)

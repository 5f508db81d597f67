"""What the landmark plot shows: subjects' measurements, their markers' paths and their risks, from the same draws."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Cohort
from bayesjm.errors import DataError
from bayesjm.inference.posterior import Posterior, summarise
from bayesjm.parallel import Seed
from bayesjm.prediction import dynamic
from bayesjm.prediction.curves import Curves
from bayesjm.prediction.history import history_draws, require_draws
from bayesjm.prediction.predictor import Predictor, Target, choose_markers
from bayesjm.prediction.risk_inputs import GRID, read_horizon
from bayesjm.prediction.subjects import count_measurements

MOST_SUBJECTS = 6


def outlook(
    posterior: Posterior,
    cohort: Cohort,
    landmark: float,
    horizon: float | None,
    marker: str | None,
    draws: int,
    ci_prob: float,
    random_seed: Seed,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The measurements and the paths, keyed by marker, id and time; and the incidences."""
    likelihood = posterior.likelihood
    time = str(posterior.spec.time)
    if len(cohort) > MOST_SUBJECTS:
        raise DataError(f"There are {len(cohort):,} subjects. Choose up to {MOST_SUBJECTS} to draw with ids=.")
    end = read_horizon(posterior, likelihood.hazard.horizon if horizon is None else horizon, landmark)
    times = np.linspace(landmark, end, GRID)
    markers = choose_markers(posterior.spec, marker)
    require_draws(posterior, draws, len(cohort) * GRID * (3 + len(likelihood.layout.causes)))
    thetas, b = history_draws(posterior, cohort, draws, dynamic.shared_seed(random_seed))
    b = np.concatenate(b)
    states = Curves(likelihood, cohort, landmark, times)(np.concatenate(thetas), b)
    risks = dynamic.incidence(dynamic.label_states(posterior, states, {"id": cohort.ids.to_numpy()}, times))
    risks = risks.assign_coords(measurements=("id", count_measurements(cohort)))

    first = np.min(cohort.visits[time].to_numpy(), initial=min(likelihood.hazard.event.origin, landmark))
    grid = _on_grid(cohort, time, np.union1d(np.linspace(first, landmark, GRID), times))
    target = Target("history", thetas, lambda subject: b[:, subject])
    measured = []
    paths = []
    for k in markers:
        name = posterior.spec.markers[k].name
        predictor = Predictor(likelihood, k, grid, target)
        measured.append(_keys(cohort, time, name).assign(value=cohort.y[:, k] / cohort.trials[:, k]).dropna())
        paths.append(_keys(grid, time, name).join(summarise(predictor.mean(np.arange(len(grid.subject))), ci_prob)))
    return pd.concat(measured), pd.concat(paths), dynamic.table(risks, ci_prob)


def _on_grid(cohort: Cohort, time_column: str, times: np.ndarray) -> Cohort:
    """The same subjects with a visit at each of the times, where covariates hold their last value."""
    subject = np.repeat(np.arange(len(cohort)), len(times))
    visits = cohort.at(subject, time_column, np.tile(times, len(cohort)))[list(cohort.visits)]
    ones = np.ones((len(subject), cohort.y.shape[1]))
    return replace(cohort, visits=visits, subject=subject, y=ones * np.nan, trials=ones, source=np.arange(len(ones)))


def _keys(cohort: Cohort, time_column: str, marker: str) -> pd.DataFrame:
    return pd.DataFrame({"marker": marker, "id": cohort.ids[cohort.subject], "time": cohort.visits[time_column]})

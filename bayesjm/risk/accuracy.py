"""How well the risks predicted at a landmark foretell the events up to a horizon."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesjm.design.cohort import Cohort
from bayesjm.design.ids import match_ids
from bayesjm.design.labels import count, few
from bayesjm.design.new import read_history
from bayesjm.errors import DataError
from bayesjm.inference.parallel import Seed
from bayesjm.inference.posterior import Posterior, summarise
from bayesjm.plots import risk as plots
from bayesjm.risk import dynamic
from bayesjm.risk.folds import assign_folds, refits
from bayesjm.risk.inputs import read_horizon, up_to
from bayesjm.risk.scores import METRICS, Outcomes, calibrate, score

_FEW = 10  # cases or controls, below which a bootstrap's intervals are too short


class Accuracy(pd.DataFrame):
    """The table that `Fit.accuracy` returns: a DataFrame that also keeps the predictions behind it.

    Attributes
    ----------
    predictions
        A row for each subject at risk and each cause: the predicted ``risk``, whether the ``event`` was seen by the
        horizon, and the ``weight`` for censoring. With folds it has the subject's ``fold`` too.
    """

    _metadata = ["predictions", "_outcomes", "_window", "_ci_prob"]
    predictions: pd.DataFrame
    _outcomes: Outcomes
    _window: tuple[float, float]
    _ci_prob: float

    def calibration(self, groups: int = 5) -> pd.DataFrame:
        """Predicted against observed risk, in `groups` of about equal size by predicted risk.

        ``observed`` is the group's Aalen-Johansen estimate, which for one cause is 1 - Kaplan-Meier. It is missing if
        the group's follow-up ends before the horizon. ``lower`` and ``upper`` are Wilson's interval for the effective
        sample size of the censoring weights.
        """
        _require_whole("groups", groups, 1)
        keys = [key for key in ("fit", "cause") if key in self.predictions]
        causes, tables = list(self.predictions["cause"].unique()), {}
        for key, rows in self.predictions.groupby(keys, sort=False):
            cause = 1 + causes.index(key[-1])
            tables[key] = calibrate(rows["risk"].to_numpy(), self._outcomes, cause, groups, self._ci_prob)
        return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)

    def plot_calibration(self, groups: int = 5) -> Figure:
        """Draw `calibration`, with a panel for each cause."""
        return plots.calibration(self.calibration(groups), *self._window)


def assess(
    fits: dict[str, Posterior],
    history: Any,
    event_data: Any,
    landmark: float,
    horizon: float,
    folds: int | None,
    replicates: int,
    draws: int,
    ci_prob: float,
    random_seed: Seed,
    progressbar: bool,
) -> Accuracy:
    first = fits["this"]
    _check_options(fits, landmark, horizon, folds, replicates, draws, ci_prob)
    cohorts = [_at_risk(fit, history, event_data, landmark) for fit in fits.values()]
    cohort, causes = cohorts[0], list(first._likelihood.hazard.event.causes)
    if not _same_records(cohort, cohorts[-1]):
        raise DataError("The two fits differ in who is at risk or in their outcomes, so they cannot be paired.")
    outcomes = Outcomes.at(horizon, cohort.stop, cohort.cause)
    events = _count_events(outcomes, causes, landmark, horizon)

    rng = np.random.default_rng(random_seed)
    seed, fold = dynamic.shared_seed(rng), None if folds is None else assign_folds(first._cohort, folds, rng)
    risk = np.empty((len(fits), len(causes), len(cohort)))
    own = np.zeros(len(cohort), int) if fold is None else fold[_positions(first, cohort)]
    for f, (fit, records) in enumerate(zip(fits.values(), cohorts, strict=True)):
        known = up_to(fit._spec, records, landmark)
        for k, predictor in [(0, fit)] if fold is None else refits(fit, fold, np.unique(own), seed, progressbar):
            subjects = known.take(np.flatnonzero(own == k))
            states = dynamic.state_draws(predictor, subjects, landmark, np.array([horizon], float), draws, seed)
            risk[f][:, own == k] = np.concatenate([part.values.mean(axis=(0, 1))[:, 1:, 0] for part in states]).T

    table = _table(score(risk, outcomes, replicates, rng), list(fits), causes, ci_prob)
    result = Accuracy(table.assign(at_risk=len(cohort), events=table["cause"].map(events)))
    columns = {"weight": outcomes.weights()} | ({} if fold is None else {"fold": own + 1})
    result.predictions = _predictions(risk, list(fits), causes, cohort.ids, outcomes, columns)
    result._outcomes, result._window, result._ci_prob = outcomes, (landmark, horizon), ci_prob
    return result


def _check_options(
    fits: dict[str, Posterior], landmark: float, horizon: float, folds: Any, replicates: int, draws: int, ci_prob: float
) -> None:
    """Refuse now what would otherwise fail after the refits."""
    first, other = fits["this"], fits.get("versus", fits["this"])
    if not isinstance(other, Posterior):
        raise TypeError(f"versus must be another fit, not {type(other).__name__}.")
    read_horizon(first, horizon, landmark)
    causes = [fit._likelihood.hazard.event.causes for fit in (first, other)]
    if causes[0] != causes[1] and max(map(len, causes)) > 1:
        raise ValueError(f"The two fits need the same causes in the same order, but have {causes[0]} and {causes[1]}.")
    _require_whole("replicates", replicates, 2)
    _require_whole("draws", draws, 2)
    summarise(np.zeros((2, 0)), ci_prob)
    if folds is None:
        return
    _require_whole("folds", folds, 2)
    if folds > len(first._cohort):
        raise ValueError(f"folds cannot be more than the {len(first._cohort):,} subjects of the fit.")
    if any(getattr(fit, "_added", None) is not None for fit in fits.values()):
        raise ValueError("folds cannot refit a model whose pymc_model was added to. Score it on held-out subjects.")
    if not first._cohort.ids.astype(str).equals(other._cohort.ids.astype(str)):
        raise DataError("With folds, the two fits must be to the same subjects.")


def _require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")


def _at_risk(posterior: Posterior, history: Any, event_data: Any, landmark: float) -> Cohort:
    """The whole records of those who had entered by the landmark and were still followed after it."""
    own = history is None and event_data is None
    cohort = posterior._cohort if own else read_history(posterior._spec, history, event_data, outcomes=True)
    return cohort.take(np.flatnonzero((cohort.entry <= landmark) & (cohort.stop > landmark)))


def _same_records(one: Cohort, other: Cohort) -> bool:
    same = one.ids.astype(str).equals(other.ids.astype(str))
    return same and np.array_equal(one.stop, other.stop) and np.array_equal(one.cause, other.cause)


def _positions(posterior: Posterior, cohort: Cohort) -> np.ndarray:
    try:
        return match_ids(posterior._cohort.ids, cohort.ids)
    except DataError as error:
        raise DataError(f"folds leaves out subjects of the fit, and new subjects need none. {error}") from None


def _count_events(outcomes: Outcomes, causes: list[str], landmark: float, horizon: float) -> dict[str, int]:
    if not len(outcomes.time):
        raise DataError(f"Nobody is at risk at the landmark, {landmark:g}. Choose one within the follow-up.")
    free, *events = np.bincount(outcomes.cause[~outcomes.lost], minlength=1 + len(causes)).tolist()
    if not free:
        raise DataError(f"Nobody is followed without an event as far as {horizon:g}. Choose an earlier horizon.")
    if not sum(events):
        raise DataError(f"There is no event between {landmark:g} and {horizon:g}. Choose a later horizon.")
    scarce = [f"{count(n, 'event')} of {cause!r}" for cause, n in zip(causes, events, strict=True) if n < _FEW]
    scarce += [f"{count(free, 'subject')} followed to the end without one"] * (free < _FEW)
    if scarce:
        warnings.warn(
            f"From {landmark:g} to {horizon:g} the data have only {few(scarce, 10, quote=False)}. With fewer than "
            f"{_FEW} the intervals are too short, and with none there is no AUC. Choose another horizon.",
            stacklevel=4,
        )
    return dict(zip(causes, events, strict=True))


def _table(scores: np.ndarray, fits: list[str], causes: list[str], ci_prob: float) -> pd.DataFrame:
    if len(fits) > 1:
        scores, fits = np.concatenate([scores, scores[:, :1] - scores[:, 1:]], axis=1), [*fits, "difference"]
    rows = []
    for estimate, *resampled in scores.reshape(len(scores), -1).T:
        defined = np.array(resampled)[np.isfinite(resampled)]  # a resample with no case has no AUC
        rows.append(summarise((defined if len(defined) > 1 else np.full(2, np.nan))[:, None], ci_prob))
        rows[-1]["mean"] = estimate
    keys = pd.MultiIndex.from_product([fits, causes, METRICS], names=["fit", "cause", "metric"]).to_frame(index=False)
    return keys.drop(columns=[] if len(fits) > 1 else "fit").join(pd.concat(rows, ignore_index=True))


def _predictions(
    risk: np.ndarray, fits: list[str], causes: list[str], ids: pd.Index, outcomes: Outcomes, more: dict[str, np.ndarray]
) -> pd.DataFrame:
    keys = pd.MultiIndex.from_product([fits, causes, ids], names=["fit", "cause", "id"]).to_frame(index=False)
    columns = {"risk": risk, "event": outcomes.cause == 1 + np.arange(len(causes))[:, None]} | more
    table = keys.assign(**{name: np.broadcast_to(values, risk.shape).flatten() for name, values in columns.items()})
    return table.drop(columns=[] if len(fits) > 1 else "fit")

"""The AUC, Brier score and calibration of predicted risks, weighted for censoring. Arrays only."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesjm.data.kaplan_meier import KaplanMeier

METRICS = ("auc", "brier", "ipa")


@dataclass(frozen=True)
class Outcomes:
    """What became, by the horizon, of the subjects who were at risk at the landmark."""

    time: np.ndarray  # of the event or censoring, or the horizon if that is earlier
    cause: np.ndarray  # 0 without an event
    lost: np.ndarray  # censored before the horizon; one censored at it is known to have had no event by then

    @classmethod
    def at(cls, horizon: float, stop: np.ndarray, cause: np.ndarray) -> "Outcomes":
        return cls(np.minimum(stop, horizon), np.where(stop <= horizon, cause, 0), (cause == 0) & (stop < horizon))

    def take(self, subject: np.ndarray) -> "Outcomes":
        return Outcomes(self.time[subject], self.cause[subject], self.lost[subject])

    def weights(self) -> np.ndarray:
        """1 over the chance of staying uncensored for as long as it took to see the outcome; 0 if it was not seen."""
        time = np.where(self.cause > 0, np.nextafter(self.time, -np.inf), self.time)  # in a tie, events come first
        return ~self.lost / KaplanMeier(time, self.lost).survival(self.time, just_before=True)


@dataclass(frozen=True)
class Pairs:
    """Cases and controls whose order is not that of their single risks, since each pair was left out together."""

    cases: np.ndarray
    controls: np.ndarray
    change: np.ndarray  # (case, control): in the pair's concordance, which is 1, 1/2 or 0

    def auc_change(self, weight: np.ndarray) -> float:
        cases = weight[self.cases]
        controls = weight[self.controls]
        total = cases.sum() * controls.sum()
        return cases @ self.change @ controls / total if total else 0.0


def score(
    risk: np.ndarray,
    outcomes: Outcomes,
    replicates: int,
    rng: np.random.Generator,
    pairs: Mapping[tuple[int, int], Pairs] | None = None,
) -> np.ndarray:
    """(1 + replicate, fit, cause, metric), given (fit, cause, subject) risks: the estimate, then its bootstrap.

    Every fit is scored on the same resamples, and each resample has censoring weights of its own. `pairs` is
    keyed by fit and cause.
    """
    size = risk.shape[-1]
    causes = risk.shape[1]
    rank = np.array([[np.unique(own, return_inverse=True)[1] for own in fit] for fit in risk])
    out = np.empty((1 + replicates, *risk.shape[:2], len(METRICS)))
    for r in range(1 + replicates):
        sample = np.asarray(rng.integers(size, size=size)) if r else np.arange(size)
        weight = np.bincount(sample, outcomes.take(sample).weights(), size)
        for fit, cause in np.ndindex(len(risk), causes):
            out[r, fit, cause] = _metrics(risk[fit, cause], rank[fit, cause], outcomes.cause == 1 + cause, weight)
        for (fit, cause), own in (pairs or {}).items():
            out[r, fit, cause, METRICS.index("auc")] += own.auc_change(weight)
    return out


def _metrics(risk: np.ndarray, rank: np.ndarray, case: np.ndarray, weight: np.ndarray) -> tuple[float, float, float]:
    """Whoever is not a case is a control, though it had an event of another cause. Tied risks count as half."""
    cases = np.bincount(rank, weight * case)
    controls = np.bincount(rank, weight * ~case)
    pairs = cases.sum() * controls.sum()
    total = weight.sum()
    brier = weight @ (case - risk) ** 2 / total if total else np.nan
    if not pairs:
        return np.nan, brier, np.nan
    return cases @ (np.cumsum(controls) - controls / 2) / pairs, brier, 1 - brier * total**2 / pairs


def calibrate(
    risk: np.ndarray, outcomes: Outcomes, cause: int, groups: int, ci_prob: float, alike: np.ndarray | None = None
) -> pd.DataFrame:
    """Mean predicted risk and the Aalen-Johansen estimate, in groups by risk that keep ties together.

    Subjects with the same value of `alike` count as tied.
    """
    order = risk if alike is None else pd.Series(risk).groupby(alike).transform("mean").to_numpy()
    groups = min(groups, len(risk))
    edges = np.quantile(order, np.arange(1, groups) / groups)
    member = np.unique(np.searchsorted(edges, order), return_inverse=True)[1]
    rows = []
    for group in range(member.max() + 1):
        subject = np.flatnonzero(member == group)
        own = outcomes.take(subject)
        weight = own.weights()
        case = own.cause == cause
        observed = np.nan
        interval = (np.nan, np.nan)
        # The estimate stops short of the horizon if the group's last subject is lost before it.
        if np.isclose(weight.sum(), len(subject)):
            observed = min(weight @ case / len(subject), 1.0)
            interval = _wilson(observed, weight.sum() ** 2 / (weight @ weight), ci_prob)
        rows.append((group + 1, len(subject), int(case.sum()), risk[subject].mean(), observed, *interval))
    return pd.DataFrame(rows, columns=["group", "at_risk", "events", "predicted", "observed", "lower", "upper"])


def _wilson(share: float, size: float, ci_prob: float) -> tuple[float, float]:
    """Unlike a bootstrap's interval, it has a width when a group has no events."""
    k = special.ndtri((1 + ci_prob) / 2) ** 2 / size
    centre = (share + k / 2) / (1 + k)
    half = np.sqrt(k * share * (1 - share) + k**2 / 4) / (1 + k)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))

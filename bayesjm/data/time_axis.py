"""Whether the visits and the events share one time axis, and where follow-up begins on it."""

import numpy as np
import pandas as pd
from scipy import stats

from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.data.ids import which
from bayesjm.data.kaplan_meier import at_risk
from bayesjm.errors import DataError
from bayesjm.formula.parse import EventFormula
from bayesjm.labels import few

_CALENDAR = 20  # lengths of follow-up: a time 0 further back than this is that of a calendar, not a birth or an onset
_FEWEST_AT_RISK = 10  # for a step of the Nelson-Aalen estimate to be of use
_STRAYS = 0.02  # the share of times that may be slips
_FAR_BEFORE = 5  # lengths of follow-up from the other times
_FAR_AFTER = 50  # survival times can have a long tail
_SINGLE_PRECISION = float(np.finfo(np.float32).eps)
_ARITHMETIC = 1e-6  # of the follow-up: what a difference such as age - age at entry may lose


def weibull_time_zero(cohort: Cohort) -> float:
    """The time from which a Weibull hazard counts.

    It is 0 where subjects enter at different times since a birth or an onset. If they all enter together, or if 0 is
    only the zero of a calendar or of a centred scale, it is the earliest entry.
    """
    origin = float(cohort.entry.min())
    duration = cohort.stop.max() - origin
    staggered = np.ptp(cohort.entry) > 0
    return 0.0 if staggered and 0 <= origin <= _CALENDAR * duration else origin


def check_entry(cohort: Cohort, time: str, formula: EventFormula) -> None:
    """Refuse to count subjects as at risk from time 0 if they were evidently recruited later, as on an age scale."""
    seen = np.flatnonzero(np.diff(cohort.start))
    if formula.entry is not None or not seen.size:
        return
    first_visit = cohort.visits[time].to_numpy()[cohort.start[seen]]
    first_record = min(first_visit.min(), cohort.stop.min()) / cohort.stop.max()
    unwatched = first_visit.clip(0).sum() / cohort.stop[seen].sum()  # the share of all the time at risk
    # Had they been at risk for so long before their first visit, many would have had the event without one.
    failed_unseen = 1 - np.count_nonzero(cohort.cause[seen]) / np.count_nonzero(cohort.cause)
    far_from_zero = first_record > 1 / 4 or (unwatched > 1 / 2 and (first_record > 1 / 10 or failed_unseen < 1 / 10))
    expected = _events_before_first_visits(first_visit, cohort.stop[seen], cohort.cause[seen] > 0)
    events = np.count_nonzero(cohort.cause)
    kind = ', type="interval2"' * formula.interval
    if far_from_zero or (expected > max(events / 5, 5) and failed_unseen * events < expected / 4):
        raise DataError(
            f"Without entry times, every subject counts as at risk from {time} = 0, but half of them are first seen "
            f"at {np.median(first_visit):g} or later. If {time!r} is an age or a date, give each subject's entry "
            f"time: Surv(entry, {formula.stop.text}, {formula.status.text}{kind}). If they really were followed "
            "from 0, write the same with a column of zeros."
        )


def _events_before_first_visits(first_visit: np.ndarray, stop: np.ndarray, failed: np.ndarray) -> float:
    """How many would be expected, at the Nelson-Aalen hazard of those who had been seen by then."""
    times = stop[failed & (stop > first_visit)]
    unseen = at_risk(times, first_visit)
    followed = at_risk(times, stop, first_visit)
    enough = followed >= _FEWEST_AT_RISK
    return float(np.sum(unseen[enough] / followed[enough]))


def check_strays(cohort: Cohort, time: str, formula: EventFormula) -> None:
    """Refuse a few times that lie far from all the others, as a mistyped year does. They would stretch the axis."""
    entry = np.quantile(cohort.entry, _STRAYS, method="higher")
    stop = np.quantile(cohort.stop, 1 - _STRAYS, method="lower")
    length = stop - entry
    visit = cohort.visits[time].to_numpy()
    first_visit = min(entry, np.quantile(visit, _STRAYS, method="higher")) if len(visit) else entry
    strays = [
        (formula.times[0].label, np.arange(len(cohort)), cohort.entry, cohort.entry < entry - _FAR_BEFORE * length),
        (time, cohort.subject, visit, visit < first_visit - _FAR_BEFORE * length),
        (formula.stop.label, np.arange(len(cohort)), cohort.stop, cohort.stop > stop + _FAR_AFTER * length),
    ]
    for name, subject, values, far in strays:
        if length > 0 and far.any():
            raise DataError(
                f"{name!r} is {few(values[far], 3)} for {which(cohort.ids, subject[far])}, though nearly all follow-up "
                f"lies between {entry:g} and {stop:g}. Correct it, or pass check_units=False if it is right."
            )


def snap(times: np.ndarray, mark: float | np.ndarray, duration: float) -> np.ndarray:
    """Put `mark` in place of the times that differ from it only by rounding, so that all comparisons can be exact.

    Either may have been stored in single precision. At the calendar year 2020 the allowance is two hours.
    """
    tolerance = _SINGLE_PRECISION * np.abs(mark) + _ARITHMETIC * duration
    return np.where(np.abs(times - mark) <= tolerance, mark, times)


def is_after(times: np.ndarray, mark: float, duration: float) -> np.ndarray:
    """Whether each is later than `mark` by more than rounding."""
    return snap(times, mark, duration) > mark


def snap_to_stop(time: np.ndarray, subject: np.ndarray, stop: np.ndarray, duration: float) -> np.ndarray:
    """Visit times in which one that differs from its subject's `stop` only by rounding is equal to it.

    The visits may have been rounded to fewer decimals than the event times. A time that many subjects share is on a
    schedule, and its being round says nothing.
    """
    steps = (step for step in 10.0 ** -np.arange(2, 7) if step < duration / 100)
    step = next((step for step in steps if not np.any(np.abs(time / step - np.round(time / step)) > 1e-3)), 0.0)
    near = np.abs(time - stop[subject]) < 0.999 * step
    near &= pd.Series(subject).groupby(time).transform("size").to_numpy() <= max(len(stop) / 20, 3)
    return snap(np.where(near, stop[subject], time), stop[subject], duration)


def check_recurrence_units(cohort: Cohort, episodes: Episodes, name: str) -> None:
    """Refuse rows in a larger unit than the follow-up. On one axis, someone is at risk late in their follow-up."""
    end = episodes.stop[episodes.last]
    if (share := np.max((end - cohort.entry) / (cohort.stop - cohort.entry))) < 1 / 4:
        raise DataError(
            f"The rows of {name!r} seem to be in another unit than the follow-up: they end at {end.max():g} and "
            f"follow-up at {cohort.stop.max():g}, and no subject is at risk after {share:.2%} of their follow-up. "
            "Convert one of them, or pass check_units=False if the rows really stop that early."
        )


def check_units(cohort: Cohort, time: str, stop_name: str) -> None:
    """Refuse visit times that seem to have an earlier origin or a larger unit than the event times.

    On one axis, someone's last visit comes late in their follow-up. Where nobody's does, either the ratio is extreme
    or, since visits end with follow-up, the two times still rise together.
    """
    seen = np.flatnonzero(np.diff(cohort.start))
    last_visit = cohort.visits[time].to_numpy()[cohort.start[seen + 1] - 1]
    until_last_visit = last_visit - cohort.entry[seen]
    until_stop = cohort.stop[seen] - cohort.entry[seen]
    fix = "Convert one of them, or pass check_units=False if the visits really stop that early."
    if seen.size and np.median(-until_last_visit) > np.median(until_stop):
        raise DataError(
            f"{time!r} and {stop_name!r} seem to have different origins: half of the subjects have their last visit "
            f"{np.median(-until_last_visit):g} or more before they enter. {fix}"
        )
    followed = until_last_visit > 0
    until_last_visit = until_last_visit[followed]
    until_stop = until_stop[followed]
    if not followed.any() or (share := np.max(until_last_visit / until_stop)) >= 1 / 4:
        return
    spread = np.ptp(until_last_visit) > 0 and np.ptp(until_stop) > 0
    if share < 1 / 10 or (spread and stats.spearmanr(until_last_visit, until_stop).statistic > 0.3):
        raise DataError(
            f"{time!r} and {stop_name!r} seem to be in different units: visits end at {last_visit.max():g} and "
            f"follow-up at {cohort.stop.max():g}, and no subject has a visit after {share:.2%} of their follow-up. "
            + fix
        )

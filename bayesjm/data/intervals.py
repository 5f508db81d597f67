"""Events that are only known to have happened within an interval: reading them, and their nonparametric curve."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Episodes
from bayesjm.data.ids import which
from bayesjm.data.time_axis import snap
from bayesjm.errors import DataError
from bayesjm.formula.evaluate import Values, evaluate
from bayesjm.formula.parse import EventFormula
from bayesjm.labels import few

_INSTANT = 1e-9  # of the follow-up: how long someone is followed who was never examined after entry
_FEWEST_EVENTS = 10  # for their ties to say anything
_TIED = 0.8  # the share of events that have the time of another, on a grid
_FINE_GRID = 16  # times, among which the events are spread evenly
_EM_STEPS = 1000


def read_intervals(formula: EventFormula, columns: Mapping[str, Values], ids: pd.Index) -> tuple[Episodes, np.ndarray]:
    """An episode for each subject whose record is complete, and whether each subject's is.

    As in R, a missing left end is the start of follow-up, and a missing right end means that no event was seen.
    """
    left, right = (np.asarray(evaluate(part, columns)) for part in (formula.stop, formula.status))
    entry = np.asarray(evaluate(formula.entry, columns)) if formula.entry else np.zeros(len(ids))
    complete = ~np.isnan(entry) & ~(np.isnan(left) & np.isnan(right))
    if not complete.any():
        return Episodes.one_each(entry[:0], entry[:0]), complete
    left = np.where(np.isnan(left), entry, left)
    duration = np.ptp(np.append(entry[complete], np.fmax(left, right)[complete]))
    left = snap(snap(left, entry, duration), right, duration)
    if (bad := np.flatnonzero(right < left)).size:
        raise DataError(
            f"The right end {formula.status.label!r} is before the left end {formula.stop.label!r} for "
            f"{which(ids, bad)}. The left end is the last time without the event, and the right end the first with it."
        )
    if (bad := np.flatnonzero((left < entry) | (right <= entry))).size:
        start = repr(formula.entry.label) if formula.entry else "time 0"
        raise DataError(
            f"The interval must not begin before {start}, and must end after it, but does not for {which(ids, bad)}. "
            "Leave out those who had had the event before their follow-up began."
        )
    failed = ~np.isnan(right)
    stop = np.where(failed, right, np.maximum(left, entry + _INSTANT * duration))
    episodes = replace(Episodes.one_each(entry, stop, failed.astype(np.intp)), width=np.where(failed, right - left, 0))
    return episodes.keep(complete), complete


def refuse_coarse_times(episodes: Episodes, formula: EventFormula, is_history: bool) -> None:
    """Times in whole years, say, are intervals. Taken as exact, they put a spike in the hazard at every year's end."""
    exact = episodes.stop[(episodes.outcome > 0) & (episodes.width == 0)]
    times, counts = np.unique(exact, return_counts=True)
    if len(exact) < _FEWEST_EVENTS or counts[counts > 1].sum() < _TIED * len(exact):
        return
    chance_of_a_tie = np.sum(counts * (counts - 1)) / (len(exact) * (len(exact) - 1))
    if chance_of_a_tie > 1 / _FINE_GRID:
        entry = f"{formula.entry.text}, " if formula.entry else ""
        fix = (
            f'Write Surv({entry}left, right, type="interval2"), where left is the last time known to be free of the '
            "event, and right is the first time with it, or is missing if there was none."
        )
        if is_history:
            fix = "Recurrences and transitions need their exact times. Numbers of events in a period can be a marker."
        raise DataError(
            f"The {len(exact):,} events have only {len(times)} different times in {formula.stop.label!r} "
            f"({few(times)}). If those are rounded, or are the examinations at which events were found, then to take "
            f"them as exact distorts the hazard. {fix} If the events really happened at exactly those times, pass "
            "exact_times=True to bayesjm.joint."
        )


def turnbull(episodes: Episodes, times: np.ndarray) -> np.ndarray:
    """Turnbull's estimate of survival at these times, with its steps at the right ends of the events' intervals.

    Each step of EM shares every event among the ends in its interval, and takes Kaplan-Meier's curve of those shares.
    """
    events = episodes.keep(episodes.outcome > 0)
    ends = np.unique(events.stop)
    last = np.searchsorted(ends, events.stop)
    first = np.minimum(np.searchsorted(ends, events.left + 1e-9 * events.width, side="right"), last)
    censored = np.sort(episodes.stop[episodes.outcome == 0])
    uncensored = np.searchsorted(np.sort(episodes.start), ends) - np.searchsorted(censored, ends)
    survival = np.linspace(1, 0.5, len(ends) + 1)  # before the first end, and after each
    for _ in range(_EM_STEPS):
        weight = 1 / np.maximum(survival[first] - survival[last + 1], 1e-300)
        covering = np.cumsum(np.bincount(first, weight, len(survival)) - np.bincount(last + 1, weight, len(survival)))
        failures = -np.diff(survival) * covering[:-1]
        at_risk = uncensored - (np.cumsum(failures) - failures)
        hazard = np.clip(failures / np.maximum(at_risk, 1e-9), 0, 1 - 1e-6)
        survival = np.append(1, np.cumprod(1 - hazard))
    return survival[np.searchsorted(ends, times, side="right")]

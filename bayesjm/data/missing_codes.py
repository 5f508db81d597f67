"""Numbers such as -999 that stand for a missing value. A code is suspected only where it stands out from the rest."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from bayesjm.errors import DataError
from bayesjm.labels import count, few, label

_SIZES = (77, 88, 98, 99, 99.9, 99.99, 777, 888, 997, 998, 999, 999.9, 999.99, 7777, 8888, 9997, 9998, 9999)
_SIZES_OF_NINES = (9999.9, 9999.99, 99999, 999999, 9999999, 99999999, 999999999)
CODES = (-9.0, *(float(sign * size) for size in (*_SIZES, *_SIZES_OF_NINES) for sign in (-1, 1)))  # nearest to 0 first
_NEIGHBOURS = 5
_COMPANIONS = (-8, -7, -6, 96, 97, 995, 996, 9995, 9996)  # surveys count down from a code for other kinds of missing


def screen(values: np.ndarray, subject: np.ndarray, where: str, meant: Collection[float]) -> tuple[float, ...]:
    """Refuse a code in a column of the study, and return those that would stand out in a table for prediction.

    ``meant`` holds the numbers that the formulas name, as in ``ifelse(x == -999, 0, x)``.
    """
    codes = [code for code in CODES if code not in meant]
    rest = np.unique(values[~np.isnan(values) & ~np.isin(values, CODES)])
    if rest.size and np.isin(values, (-9, 99, 999, 9999)).any():
        rest = np.setdiff1d(rest, _COMPANIONS) if _stand_apart(rest) else rest
    later = [code for code in codes if code != -9]  # -9 is near enough to be asked for
    if not np.isin(values, codes).any():
        return tuple(code for code in later if _is_far(code, rest, 1))
    held = pd.DataFrame({"value": values, "subject": subject}).dropna().drop_duplicates()
    subjects = held["value"].value_counts().sort_index()  # a baseline value counts once, however many the visits
    for code in codes:
        if code in subjects.index:
            if _is_far(code, rest, subjects[code]) or _is_heaped(code, rest, subjects):
                raise _error(code, values, rest, where)
            rest = np.union1d(rest, [code])
    return tuple(code for code in later if code not in subjects.index and _is_far(code, rest, 1))


def refuse_known(values: np.ndarray, codes: Collection[float], where: str) -> None:
    """Refuse a code that lay far outside the study, unless the other rows lead up to it, as those of a grid do."""
    found = np.isin(values, list(codes))
    if not found.any():
        return
    rest = np.unique(values[~found & ~np.isnan(values)])
    for code in np.unique(values[found]):
        if not rest.size or np.abs(rest - code).min() > np.ptp(rest) or code < 0 <= rest[0]:
            raise _error(code, values, rest, where)


def refuse_among_words(levels: Iterable[str], where: str) -> None:
    """Refuse a level such as "-999" in a column whose other levels hold no number."""
    codes = {label(code) for code in CODES}
    numbered = [level for level in levels if any(map(str.isdigit, level))]
    if numbered and codes.issuperset(numbered):
        raise DataError(
            f"{where} holds {few(numbered)}, which looks like a code for a missing value. Make it one. "
            "If it is a real level, put the column in C()."
        )


def _stand_apart(rest: np.ndarray) -> bool:
    """Whether the values that might be further codes are no part of the column's own run of values."""
    companion = np.isin(rest, _COMPANIONS)
    if companion.all() or not companion.any():
        return False
    return bool(np.abs(rest[companion, None] - rest[~companion]).min() > 5)


def _is_far(code: float, rest: np.ndarray, subjects: int) -> bool:
    """Whether the code lies beyond the other values, which are sorted, by more than a long tail would explain."""
    if not rest.size or rest[0] <= code <= rest[-1]:
        return False
    if code < 0 <= rest[0] and (code != -9 or rest.size > 1):
        return True
    nearest = rest[:_NEIGHBOURS] if code < rest[0] else rest[-_NEIGHBOURS:]
    gap = np.abs(nearest - code).min()
    if rest.size < 2 or gap < abs(code) / 10:
        return False
    common = code != -9 and set(label(abs(code))) <= set("9.")
    if common and subjects >= 3 and gap > 5 * np.diff(nearest).mean():
        return True
    # The largest of some skewed counts is 99 by chance far more often than it is 999.
    return bool(gap > (1 if abs(code) > 100 else 3) * np.ptp(rest))


def _is_heaped(code: float, rest: np.ndarray, subjects: pd.Series) -> bool:
    """Whether far more subjects have the code than any value near it."""
    position = int(np.searchsorted(rest, code))
    if code == -9 or set(label(abs(code))) != {"9"} or len(rest) < 4 * _NEIGHBOURS:
        return False
    if code == 99 and position == len(rest):  # the ceiling of a percentile or of an age
        return False
    neighbours = rest[max(position - _NEIGHBOURS, 0) : position + _NEIGHBOURS]
    return bool(subjects[code] > 5 * subjects.loc[neighbours].max())


def _error(code: float, values: np.ndarray, rest: np.ndarray, where: str) -> DataError:
    others = f" The other values run from {rest[0]:g} to {rest[-1]:g}." if rest.size else ""
    return DataError(
        f"{where} is {label(code)} in {count(int(np.sum(values == code)), 'row')}, which looks like a code for a "
        f"missing value.{others} Make it one, with .replace({label(code)}, np.nan) on that column or na_values= when "
        "reading the file. If the value is real, build the model with check_codes=False."
    )

"""Rows that repeat others more than repeated measurements would, as after a table was merged or appended twice.

Only the model's columns are compared, so a row number or a column from the merge does not hide a copy.
"""

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Cohort
from bayesjm.data.columns import Table
from bayesjm.data.ids import which
from bayesjm.errors import DataError
from bayesjm.labels import count, few

_UNLIKELY = 1e-4
_FINE = 0.05  # a response is finely measured if two rows share a value less often than this


def could_repeat(cohort: Cohort) -> bool:
    """Whether some subject has two rows with the same time and covariates, which might then agree by chance."""
    return bool(_occasions(cohort)[cohort.measured.any(axis=1)].duplicated().any())


def check_copies(cohort: Cohort, table: Table, timed: bool) -> None:
    """Refuse the copies that the table's reading does not allow. ``timed`` says if the visits' times are known."""
    if table.reading.copies == "allowed" or not could_repeat(cohort):
        return
    rows = _distinct_rows(cohort)
    copied = rows[rows["copies"] > 1]
    if copied.empty:
        return
    beyond_chance = _all_multiplied(rows) or _repeats_never_differ(rows, timed) or _subject_multiplied(rows)
    if beyond_chance or table.reading.copies == "refused":
        extra = count(int((copied["copies"] - 1).sum()), "row")
        whose = which(cohort.ids, copied["subject"].to_numpy())
        raise DataError(
            f"{table.title} has {extra} with the same id, time, covariates and response as another, for {whose}: see "
            f"position {few(np.sort(copied['position']), 3)}, counting from 0. Was it merged or appended twice? Keep "
            "one of each, with drop_duplicates() on those columns. If they are separate measurements, build the model "
            "with check_duplicates=False."
        )


def _occasions(cohort: Cohort) -> pd.DataFrame:
    """Each visit's subject, time and covariates."""
    return pd.DataFrame(dict(enumerate([cohort.subject, *(values for _, values in cohort.visits.items())])))


def _distinct_rows(cohort: Cohort) -> pd.DataFrame:
    """The distinct measurements and their numbers of copies."""

    def codes(table: pd.DataFrame) -> np.ndarray:
        return table.groupby(list(table), dropna=False, observed=True, sort=False).ngroup().to_numpy()

    rows = pd.DataFrame(
        {
            "subject": cohort.subject,
            "occasion": codes(_occasions(cohort)),
            "response": codes(pd.DataFrame(np.hstack(cohort.wide()))),
            "position": cohort.source,
        }
    )
    measured = rows[cohort.measured.any(axis=1)]
    return measured.groupby(["subject", "occasion", "response"], as_index=False)["position"].agg(
        copies="size", position="max"
    )


def _agreement(rows: pd.DataFrame, within: list[str]) -> float:
    """The share of pairs of distinct rows, within these groups, that have the same response."""

    def pairs(columns: list[str]) -> int:
        sizes = rows.groupby(columns).size().to_numpy() if columns else np.array(len(rows))
        return int(np.sum(sizes * (sizes - 1) // 2))

    return (pairs([*within, "response"]) + 1) / (pairs(within) + 2)


def _all_multiplied(rows: pd.DataFrame) -> bool:
    """Every row occurs 2, 4, 6, ... times, or likewise for 3. This shows even in binary data with no time."""
    return bool(np.gcd.reduce(rows["copies"]) > 1 and 0.5 ** rows["occasion"].nunique() < _UNLIKELY)


def _repeats_never_differ(rows: pd.DataFrame, timed: bool) -> bool:
    """Measurements that are really repeated on one occasion would sometimes differ."""
    agreeing = int((rows["copies"] > 1).sum())
    differing = int(rows["occasion"].duplicated().sum())
    chance = _agreement(rows, ["subject"]) ** agreeing
    if _agreement(rows, []) < _FINE:
        # Without times, the rows of an occasion may be separate visits whose covariates happen to be equal.
        return agreeing > 10 * differing and (timed or chance < 0.01)
    return not differing and chance < _UNLIKELY


def _subject_multiplied(rows: pd.DataFrame) -> bool:
    """All the rows of some subject are copied, over more different values than the others' repeats make likely."""
    whole = rows.groupby("subject")["copies"].transform("min") > 1
    if not whole.any():
        return False
    others = rows[~whole]
    agreeing = int((others["copies"] > 1).sum())
    differing = int(others["occasion"].duplicated().sum())
    chance = (agreeing + 1) / (agreeing + differing + 1)
    values = rows[whole].groupby("subject")["response"].nunique().max()
    return bool(rows["subject"].nunique() * chance**values < _UNLIKELY)

"""Which grouping factor is the subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesjm.data.columns import Table
from bayesjm.data.ids import read_ids
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.parse import MarkerFormula
from bayesjm.labels import few

type Group = tuple[str, ...]


def choose_subject(
    formulas: Sequence[MarkerFormula], data: Table, event_data: Table | None, subject: str | None
) -> tuple[str, set[Group]]:
    """The id column, and the ways in which the formulas write the subject: ``id``, and perhaps ``centre:id``."""
    for formula in formulas:
        if not formula.bars:
            raise FormulaError(f"{formula.text!r} has no random term. Add one, such as + (1 | id).")
    bars = [bar for formula in formulas for bar in formula.bars]
    groups = list(dict.fromkeys(bar.group for bar in bars))
    names = [":".join(group) for group in groups]
    if subject is None:
        sloped = list(dict.fromkeys(bar.group for bar in bars if bar.terms.factors))
        candidates = groups if len(groups) == 1 else sloped or _unique_in(event_data, groups) or _finest(data, groups)
        if len(sloped) > 1 and len({group[-1] for group in sloped}) > 1:
            raise FormulaError(f"Only one grouping factor may have slopes, but {few(map(':'.join, sloped))} do.")
        if len({group[-1] for group in candidates}) != 1:
            raise FormulaError(f"Say which of {few(names)} identifies the subjects, as in subject={names[0]!r}.")
        subject = candidates[0][-1]
    own = {group for group in groups if group[-1] == subject}
    if not own:
        raise FormulaError(f"subject={subject!r} is not a grouping factor of the formulas. Choose from {few(names)}.")
    for group in own:
        if len(group) > 1 and not _nested(data, (subject,), group):
            outer = f", or pass subject={group[0]!r} if that is the subject" if group[:1] in groups else ""
            raise DataError(
                f"The same {subject!r} occurs in more than one {group[0]!r}. Make a column that is unique to each "
                f"subject and group by that{outer}."
            )
    for formula in formulas:
        if not any(bar.group in own for bar in formula.bars):
            raise FormulaError(f"{formula.text!r} has no random term for the subject. Add + (1 | {subject}).")
        others = [bar for bar in formula.bars if bar.group not in own]
        for bar in others:
            if bar.terms.factors:
                raise FormulaError(
                    f"Only the subject, {subject!r}, may have slopes. Write (1 | {':'.join(bar.group)})."
                )
        if len({frozenset(bar.group) for bar in others}) < len(others):
            raise FormulaError(f"{formula.text!r} has the same random intercept twice.")
    return subject, own


def _unique_in(event_data: Table | None, groups: list[Group]) -> list[Group]:
    if event_data is None:
        return []
    present = [group for group in groups if all(name in event_data for name in group)]
    return [group for group in present if not _codes(event_data, group).duplicated().any()]


def _finest(data: Table, groups: list[Group]) -> list[Group]:
    return [group for group in groups if all(_nested(data, group, other) for other in groups)]


def _nested(data: Table, inner: Group, outer: Group) -> bool:
    """Whether each inner group lies in one outer group. A column that the visits lack has one value a subject."""
    if not all(name in data for name in inner):
        return False
    pairs = _codes(data, tuple(name for name in dict.fromkeys(inner + outer) if name in data)).drop_duplicates()
    return not pairs.duplicated(list(inner)).any()


def _codes(table: Table, names: Group) -> pd.DataFrame:
    codes = pd.DataFrame({name: read_ids(table, name).codes for name in names})
    return codes[np.all(codes.to_numpy() >= 0, axis=1)]

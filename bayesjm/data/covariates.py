"""A column that may be in the table of visits, in the table of subjects, or in both."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesjm.data.columns import Table, refuse_near_duplicates, sort_labels
from bayesjm.data.ids import which
from bayesjm.errors import DataError
from bayesjm.formula.evaluate import Role, Values
from bayesjm.labels import few


@dataclass(frozen=True)
class KeyedTable:
    """A table, and for each of its rows the subject's position among the ids."""

    table: Table
    subject: np.ndarray


@dataclass(frozen=True)
class Covariate:
    """Values as floats, NaN where missing. For a categorical they are positions in ``levels``."""

    by_visit: np.ndarray
    by_subject: np.ndarray  # any one of the subject's values
    levels: list[str] | None

    @classmethod
    def read(cls, name: str, role: Role, visits: KeyedTable, subjects: KeyedTable | None, ids: pd.Index) -> "Covariate":
        """Where both tables have the column they must agree, and the subject's value fills gaps in its visits."""
        by_visit = np.full(len(visits.subject), np.nan)
        by_subject = np.full(len(ids), np.nan)
        sources = [rows for rows in (subjects, visits) if rows is not None and name in rows.table]
        read = [(rows, rows.table.read(name, role)) for rows in sources]
        read = [(rows, values) for rows, values in read if not pd.isna(values).all()]
        if len({isinstance(values, pd.Categorical) for _, values in read}) > 1:
            read = [(rows, rows.table.read(name, "category")) for rows, _ in read]
        levels = _levels(name, [values for _, values in read])
        for rows, values in read:
            if isinstance(values, pd.Categorical):
                values = np.append(pd.Index(levels).get_indexer(values.categories), np.nan)[values.codes]
            if rows is visits:
                by_visit = values
            else:
                by_subject[rows.subject] = values
        given = by_subject[visits.subject]
        # A fraction may have been through single precision, as it is by default in Stata's files.
        fraction = (given != np.round(given)) | (by_visit != np.round(by_visit))
        differs = np.abs(given - by_visit) > 2e-7 * np.abs(given) * fraction
        if subjects is not None and differs.any():
            first = np.argmax(differs)
            pair = [levels[int(value)] if levels else value for value in (by_visit[first], given[first])]
            raise DataError(
                f"{visits.table.title} and {subjects.table.title} disagree on {name!r} for "
                f"{which(ids, visits.subject[differs])}, such as {few(pair[:1])} against {few(pair[1:])}. Correct it, "
                "or keep the column in one table only: among the visits it may change over time."
            )
        by_visit = np.where(np.isnan(given), by_visit, given)
        known = ~np.isnan(by_visit)
        by_subject[visits.subject[known]] = by_visit[known]
        return cls(by_visit, by_subject, levels)

    def changes(self, subject: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The subjects, with repeats, who have more than one value among these rows."""
        values = self.by_visit[rows]
        return subject[rows][np.abs(values - self.among(subject, rows)[subject[rows]]) > 0]

    def among(self, subject: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """One value for each subject, from these rows if they have one."""
        known = rows & ~np.isnan(self.by_visit)
        values = self.by_subject.copy()
        values[subject[known]] = self.by_visit[known]
        return values

    def decode(self, values: np.ndarray) -> Values:
        if self.levels is None:
            return values
        codes = np.nan_to_num(values, nan=-1).astype(np.intp)
        return pd.Categorical.from_codes(codes, pd.Index(self.levels, dtype=str)).remove_unused_categories()


def _levels(name: str, columns: list[Values]) -> list[str] | None:
    factors = [values for values in columns if isinstance(values, pd.Categorical)]
    if not factors:
        return None
    factors.sort(key=lambda values: not values.ordered)
    levels = list(dict.fromkeys(level for values in factors for level in values.categories))
    refuse_near_duplicates(levels, f"{name!r}, across the two tables,")
    return levels if factors[0].ordered else sort_labels(levels)

"""Blocks of rows as they are put together, and their packing for the kernels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesjm.kernels.rows import NO_LEVELS, Rows


class Term(NamedTuple):
    """column × θ[place + level] × θ[other] × b[effect], where an index of -1 leaves that factor out."""

    column: np.ndarray
    place: int = -1
    other: int = -1
    effect: int = -1
    level: np.ndarray | None = None


@dataclass(frozen=True)
class Block:
    code: int
    auxiliary: range
    subject: np.ndarray  # (row,), not decreasing
    y: np.ndarray
    n: np.ndarray
    base: np.ndarray
    terms: list[Term]
    constant: np.ndarray | None = None


class _Store:
    """Arrays end to end. Equal ones, such as an intercept's column or those that causes share, are kept once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._size = 0
        self._known: dict[tuple[int, bytes], list[tuple[np.ndarray, int]]] = {}

    def add(self, values: np.ndarray) -> int:
        """Where the values begin."""
        alike = self._known.setdefault((len(values), values[:: len(values) // 16 + 1].tobytes()), [])
        for other, at in alike:
            if other is values or np.array_equal(other, values):
                return at
        alike.append((values, self._size))
        self.arrays.append(values)
        self._size += len(values)
        return self._size - len(values)


def pack(blocks: list[Block], subjects: int, effects: int) -> Rows:
    start = np.zeros((len(blocks), subjects + 1), np.int64)
    uses = np.zeros((len(blocks), 1 + effects), bool)
    constant = np.zeros(subjects)
    columns = _Store()
    levels = _Store()
    terms = []
    first = 0
    for k, block in enumerate(blocks):
        start[k] = first + np.searchsorted(block.subject, np.arange(subjects + 1))
        if block.constant is not None:
            constant += np.bincount(block.subject, block.constant, subjects)
        for term in block.terms:
            level_shift = NO_LEVELS if term.level is None else levels.add(term.level) - first
            terms.append((columns.add(term.column) - first, term.place, term.other, 1 + term.effect, level_shift))
            uses[k, 1 + term.effect] = True
        first += len(block.subject)

    def joined(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype), *arrays], dtype=dtype)

    return Rows(
        start,
        np.array([(block.code, *block.auxiliary, -1, -1)[:3] for block in blocks], np.int64).reshape(-1, 3),
        uses,
        np.cumsum([0, *(len(block.terms) for block in blocks)]),
        np.array(terms, np.int64).reshape(-1, 5),
        joined(columns.arrays, np.float64),
        joined(levels.arrays, np.int64),
        joined([block.subject for block in blocks], np.int64),
        joined([block.y for block in blocks], np.float64),
        joined([block.n for block in blocks], np.float64),
        joined([block.base for block in blocks], np.float64),
        constant,
    )


def cluster_term(column: np.ndarray, places: range, codes: np.ndarray) -> Term:
    """A cluster that the fit never saw, coded -1, has an intercept of 0."""
    return Term(column * (codes >= 0), places.start, level=np.maximum(codes, 0))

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


def pack(blocks: list[Block], subjects: int, effects: int) -> Rows:
    """A column that several terms share, as the causes of an event do, is stored once."""
    start = np.zeros((len(blocks), subjects + 1), np.int64)
    uses, constant = np.zeros((len(blocks), 1 + effects), bool), np.zeros(subjects)
    columns: list[np.ndarray] = []
    levels: list[np.ndarray] = []
    stored: dict[int, int] = {}

    def store(values: np.ndarray, into: list[np.ndarray]) -> int:
        if id(values) not in stored:
            stored[id(values)] = sum(map(len, into))
            into.append(values)
        return stored[id(values)]

    terms, first = [], 0
    for k, block in enumerate(blocks):
        start[k] = first + np.searchsorted(block.subject, np.arange(subjects + 1))
        if block.constant is not None:
            constant += np.bincount(block.subject, block.constant, subjects)
        for term in block.terms:
            level_shift = NO_LEVELS if term.level is None else store(term.level, levels) - first
            terms.append((store(term.column, columns) - first, term.place, term.other, 1 + term.effect, level_shift))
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
        joined(columns, np.float64),
        joined(levels, np.int64),
        joined([block.subject for block in blocks], np.int64),
        joined([block.y for block in blocks], np.float64),
        joined([block.n for block in blocks], np.float64),
        joined([block.base for block in blocks], np.float64),
        constant,
    )


def cluster_term(column: np.ndarray, places: range, codes: np.ndarray) -> Term:
    """A cluster that the fit never saw, coded -1, has an intercept of 0."""
    return Term(column * (codes >= 0), places.start, level=np.maximum(codes, 0))

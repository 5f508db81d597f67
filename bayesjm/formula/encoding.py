"""Design matrices and group codes for any rows, with the levels, centring and knots of the training rows."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesjm.errors import DataError, FormulaError
from bayesjm.formula import bases
from bayesjm.formula.evaluate import Learned, Values, evaluate, is_boolean, not_finite
from bayesjm.formula.syntax import BASES, CATEGORIES, Expression, suggest
from bayesjm.formula.terms import Terms
from bayesjm.labels import few, label

MAX_COLUMNS = 1000

type Product = tuple[tuple[int, int], ...]  # pairs of (factor, part)


@dataclass(frozen=True)
class Factor:
    """An expression and what it learned in training. Its parts are a value, a basis or the levels' indicators."""

    expression: Expression
    levels: tuple[str, ...] | None = None
    learned: tuple[tuple[str, tuple[float, ...]], ...] = ()
    boolean: bool = False  # its parts are 1 - x and x, so that x may also be held at a proportion

    @classmethod
    def train(cls, expression: Expression, frame: pd.DataFrame) -> "Factor":
        columns = _read(frame, expression.variables)
        learned: Learned = {}
        values = evaluate(expression, columns, learned, training=True)
        if expression.op not in CATEGORIES and not isinstance(values, pd.Categorical):
            return cls(expression, None, tuple(sorted(learned.items())), is_boolean(expression))
        levels = _observed(values)
        options = {key: value for call in reversed(list(expression.walk())) for key, value in call.options}
        if "levels" in options:
            listed = options["levels"] if isinstance(options["levels"], tuple) else (options["levels"],)
            order = list(dict.fromkeys(label(level) for level in listed))
            if unlisted := [level for level in levels if level not in order]:
                raise DataError(f"{expression.text} does not list {few(unlisted)}, found in the data.")
            levels.sort(key=order.index)
        if "ref" in options:
            reference = expression.reference or label(options["ref"])
            if reference not in levels:
                raise DataError(f"In {expression.text}, no row has {reference!r}. The levels are {few(levels, 10)}.")
            levels.sort(key=lambda level: level != reference)
        if len(levels) < 2:
            raise DataError(f"{expression.label!r} is {few(levels)} in every row that is used. Leave it out.")
        return cls(expression, tuple(levels), tuple(sorted(learned.items())))

    @property
    def width(self) -> int:
        if self.expression.op in BASES:
            return bases.width(self.expression, dict(self.learned)[self.expression.text])
        return 1 + self.boolean if self.levels is None else len(self.levels)

    @property
    def categorical(self) -> bool:
        return self.boolean or self.levels is not None

    def name(self, part: int, reduced: bool) -> str:
        if self.boolean:
            return self.expression.label if part else f"{self.expression.label}[False]"
        if self.levels is not None:
            return f"{self.expression.label}[{'T.' if reduced else ''}{self.levels[part]}]"
        return f"{self.expression.label}[{part + 1}]" if self.expression.op in BASES else self.expression.label

    def values(self, columns: Mapping[str, Values]) -> np.ndarray:
        """Positions in the levels as (row,), or else numbers as (part, row)."""
        values = evaluate(self.expression, columns, dict(self.learned))
        if self.levels is not None:
            return _positions(values, self.levels, self.expression.label)
        if isinstance(values, pd.Categorical):
            raise DataError(f"{self.expression.label!r} must hold numbers, but holds {few(values.categories)}.")
        values = np.atleast_2d(values)
        if not np.isfinite(values).all():
            raise not_finite(self.expression, columns, ~np.isfinite(values).all(axis=0))
        if not self.boolean:
            return values
        if (outside := (values < 0) | (values > 1)).any():
            raise DataError(f"{self.expression.label!r} must be True or False, but holds {few(values[outside])}.")
        return np.vstack([1 - values, values])


@dataclass(frozen=True)
class Alias:
    """A column that was left out because, in the training rows, it was a weighted sum of other columns.

    The mean of a new row can be estimated only if that row obeys the same relation.
    """

    name: str
    product: Product
    others: tuple[tuple[float, Product], ...]  # each with its weight
    tolerance: float


@dataclass(frozen=True)
class Design:
    """One right-hand side. Each column is a product of parts of factors, and the intercept is the empty product."""

    columns: tuple[str, ...] = ()
    factors: tuple[Factor, ...] = ()
    products: tuple[Product, ...] = ()  # one for each column
    aliases: tuple[Alias, ...] = ()

    @classmethod
    def train(cls, terms: Terms, frame: pd.DataFrame) -> "Design":
        """Learn levels, centring and knots from these rows. Columns have formulaic's names and order."""
        factors = tuple(Factor.train(expression, frame) for expression in terms.factors)
        blocks = terms.coding({i for i, factor in enumerate(factors) if factor.categorical})
        size = sum(math.prod(factors[i].width - reduced for i, reduced in block) for block in blocks)
        if size > MAX_COLUMNS:
            widest = max(factors, key=lambda factor: factor.width)
            raise FormulaError(
                f"The design would have {size:,} columns, above the limit of {MAX_COLUMNS:,}. "
                f"{widest.expression.label!r} alone gives {widest.width:,}."
            )
        names = []
        products = []
        for block in blocks:
            for backwards in itertools.product(*(range(reduced, factors[i].width) for i, reduced in block[::-1])):
                chosen = list(zip(block, backwards[::-1], strict=True))
                names.append(":".join(factors[i].name(part, reduced) for (i, reduced), part in chosen) or "Intercept")
                products.append(tuple((i, part) for (i, _), part in chosen))
        if len(set(names)) < len(names):
            twice = [name for name in names if names.count(name) > 1]
            raise FormulaError(f"Two columns of the design would be called {few(twice)}. Rename the table's column.")
        return cls(tuple(names), factors, tuple(products))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The data columns that are read."""
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.expression.variables))

    def reads_only(self, column: int, variable: str) -> bool:
        """Whether a column is a function of that data column alone."""
        return {name for i, _ in self.products[column] for name in self.factors[i].expression.variables} == {variable}

    def columns_of(self, term: str) -> list[str]:
        """Those of a term as the formula has it, such as ``ns(year, 3):drug``, in any order and spacing."""

        def spellings(product: Product) -> set[str]:
            labels = [self.factors[i].expression.label.replace(" ", "") for i, _ in product]
            return {":".join(order) for order in itertools.permutations(labels)}

        pairs = zip(self.columns, self.products, strict=True)
        return [column for column, product in pairs if term.replace(" ", "") in spellings(product)]

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """(row, column), in column-major order."""
        out = np.empty((len(self.columns), len(frame)))
        if not out.size:
            return out.T
        columns = _read(frame, self.variables)
        values = [factor.values(columns) for factor in self.factors]

        def multiply(product: Product) -> np.ndarray | float:
            parts = [values[i][part] if self.factors[i].levels is None else values[i] == part for i, part in product]
            return math.prod(parts, start=1.0)

        for column, product in zip(out, self.products, strict=True):
            column[:] = multiply(product)
        for alias in self.aliases:
            own = multiply(alias.product)
            implied = sum(weight * multiply(product) for weight, product in alias.others)
            if (unknown := ~np.isclose(own, implied, rtol=1e-9, atol=alias.tolerance)).any():
                names = dict.fromkeys(name for i, _ in alias.product for name in self.factors[i].expression.variables)
                first = np.flatnonzero(unknown)[:1]
                cell = " and ".join(f"{name!r} is {few(columns[name][first])}" for name in names)
                raise DataError(
                    f"The model cannot estimate the cell where {cell}: the data that it was fitted to have no such "
                    f"row, so {alias.name!r} was left out. Leave those rows out, or fit without the interaction."
                )
        return out.T

    def knots(self, variable: str) -> tuple[float, ...]:
        """The knots, boundaries included, of the splines whose argument is this very column."""
        found: set[float] = set()
        for factor in self.factors:
            call = factor.expression
            if call.op in ("bs", "ns") and call.args[0].op == "column" and call.args[0].value == variable:
                found.update(dict(factor.learned)[call.text])
        return tuple(sorted(found))

    def select(self, positions: Iterable[int]) -> "Design":
        """The design of some of the columns."""
        positions = list(positions)
        needed = [self.products[position] for position in positions]
        for alias in self.aliases:
            needed += [alias.product, *(product for _, product in alias.others)]
        used = sorted({i for product in needed for i, _ in product})

        def renumber(product: Product) -> Product:
            return tuple((used.index(i), part) for i, part in product)

        return replace(
            self,
            columns=tuple(self.columns[position] for position in positions),
            factors=tuple(self.factors[i] for i in used),
            products=tuple(renumber(self.products[position]) for position in positions),
            aliases=tuple(
                replace(
                    alias,
                    product=renumber(alias.product),
                    others=tuple((weight, renumber(product)) for weight, product in alias.others),
                )
                for alias in self.aliases
            ),
        )


@dataclass(frozen=True)
class Grouping:
    """The groups that one column makes, or the combinations of several that were seen."""

    variables: tuple[str, ...]
    keys: tuple[tuple[str, ...], ...]  # for each level, its label in each column

    @classmethod
    def train(cls, variables: Sequence[str], frame: pd.DataFrame) -> "Grouping":
        columns = _read(frame, variables)
        levels = [_observed(columns[name]) for name in variables]
        codes = {name: _positions(columns[name], own, name) for name, own in zip(variables, levels, strict=True)}
        seen = sorted(pd.DataFrame(codes).drop_duplicates().itertuples(index=False, name=None))
        return cls(tuple(variables), tuple(tuple(own[i] for own, i in zip(levels, row, strict=True)) for row in seen))

    @property
    def name(self) -> str:
        return ":".join(self.variables)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return tuple(":".join(key) for key in self.keys)

    def codes(self, frame: pd.DataFrame, unseen: bool = False) -> np.ndarray:
        """Each row's position in the levels. A level not seen in training is an error, or -1 with ``unseen``."""
        columns = _read(frame, self.variables)
        if len(self.variables) == 1:
            return _positions(columns[self.name], self.levels, self.name, unseen)
        rows = np.zeros(len(frame), np.intp)
        keys = np.zeros(len(self.keys), np.intp)
        for name, labels in zip(self.variables, zip(*self.keys, strict=True), strict=True):
            own, levels = pd.factorize(np.array(labels, dtype=object))
            position = _positions(columns[name], list(levels), name, unseen)
            keys, combinations = pd.factorize(keys * len(levels) + own)
            rows = pd.Index(combinations).get_indexer(np.where(position < 0, -1, rows * len(levels) + position))
        if not unseen and (rows < 0).any():
            new = (":".join(label(columns[name][row]) for name in self.variables) for row in np.flatnonzero(rows < 0))
            raise DataError(f"{self.name!r} has combinations that the model was not fitted to: {few(new)}.")
        return rows


def _read(frame: pd.DataFrame, variables: Sequence[str]) -> dict[str, Values]:
    columns: dict[str, Values] = {}
    for name in variables:
        if name not in frame:
            raise DataError(f"The column {name!r} is needed but absent.{suggest(name, list(map(str, frame)))}")
        values = frame[name].array
        if isinstance(values, pd.Categorical):
            columns[name] = values
        else:
            columns[name] = np.asarray(values, dtype=float) if values.dtype.kind in "fiub" else pd.Categorical(values)
    return columns


def _observed(values: Values) -> list[str]:
    """The levels in use: in a categorical's own order, or else sorted."""
    if isinstance(values, pd.Categorical):
        used = values.remove_unused_categories().categories
    else:
        used = np.unique(values[np.isfinite(values)])
    return list(dict.fromkeys(label(value) for value in used))


def _positions(values: Values, levels: Sequence[str], name: str, unseen: bool = False) -> np.ndarray:
    codes, present = (values.codes, values.categories) if isinstance(values, pd.Categorical) else pd.factorize(values)
    if (codes < 0).any():
        raise DataError(f"{name!r} is missing in {np.sum(codes < 0):,} of {len(codes):,} rows.")
    known = {level: position for position, level in enumerate(levels)}
    labels = [label(value) for value in present.tolist()]
    positions = np.array([known.get(text, -1) for text in labels], dtype=np.intp).take(codes)
    if not unseen and (positions < 0).any():
        new = [labels[code] for code in np.unique(codes[positions < 0])]
        raise DataError(
            f"{name!r} has levels that the model was not fitted to: {few(new)}. It knows {few(levels, 10)}."
        )
    return positions

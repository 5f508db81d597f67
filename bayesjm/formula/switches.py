"""Where a design is not smooth in time, as at ``I(t > 2)`` or ``pmax(t - start, 0)``, which may differ by subject."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayesjm.formula.encoding import Design, Factor
from bayesjm.formula.evaluate import evaluate
from bayesjm.formula.syntax import Expression


@dataclass(frozen=True)
class Switch:
    """The design has a jump or a kink where `left` crosses `right`."""

    factor: Factor
    left: Expression
    right: Expression | float

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        columns = {name: frame[name].values for name in self.factor.expression.variables}
        left, right = (
            side if isinstance(side, float) else np.asarray(evaluate(side, columns, dict(self.factor.learned)))
            for side in (self.left, self.right)
        )
        return np.asarray(left - right)


def switches(design: Design, time: str) -> list[Switch]:
    """All but the knots of splines of the bare time, which are the same for everyone: see `Design.knots`."""
    return [switch for factor in design.factors for switch in _find(factor, factor.expression, time)]


def _find(factor: Factor, node: Expression, time: str) -> Iterator[Switch]:
    if time not in node.variables:
        return
    if node.op in ("<", "<=", ">", ">=", "pmin", "pmax"):
        yield from (Switch(factor, a, b) for a, b in combinations(node.args, 2) if time in (*a.variables, *b.variables))
    elif node.op == "abs":
        yield Switch(factor, node.args[0], 0.0)
    elif node.op in ("bs", "ns") and node.args[0].op != "column":
        yield from (Switch(factor, node.args[0], float(knot)) for knot in dict(factor.learned)[node.text])
    for argument in node.args:
        yield from _find(factor, argument, time)

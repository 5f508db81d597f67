"""The terms in time alone that an event needs, because its baseline hazard cannot stand for them.

An association multiplies the marker's mean too, and is forced towards 0 unless the hazard can cancel that product. No
baseline can jump, so an association with a step, such as ``I(year > 2)``, needs that step. A baseline in gap time
cannot follow the time of the visits, so an area, which grows with it, needs a trend.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesjm.formula.encoding import Design
from bayesjm.formula.syntax import Expression, column
from bayesjm.formula.terms import Terms
from bayesjm.spec.baselines import Baseline

_JUMPS = {"<", "<=", ">", ">="}
_POINTS = 2000
_OFF_ROUND_TIMES = 0.6180339887  # so that no point lies on a knot or a step


def is_step(factors: Iterable[Expression], time: str) -> bool:
    """Whether their product is a function of time alone, with a jump."""
    factors = list(factors)
    jumps = any(node.op in _JUMPS for factor in factors for node in factor.walk())
    return jumps and all(factor.variables == (time,) for factor in factors)


def has_trend(terms: Terms, time: str) -> bool:
    """Whether one of them is a function of time alone, with no jump."""
    products = ([terms.factors[i] for i in product] for product in terms.products if product)
    return any(all(factor.variables == (time,) for factor in own) and not is_step(own, time) for own in products)


def with_steps(terms: Terms, modifiers: Iterable[Terms], time: str) -> Terms:
    """The event's terms, and the steps of its associations."""
    factors = {factor.text: factor for factor in terms.factors}
    products = list(terms.products)
    for modifier in modifiers:
        for product in modifier.products:
            if is_step(own := [modifier.factors[i] for i in product], time):
                factors = factors | {factor.text: factor for factor in own}
                products.append(tuple(sorted(list(factors).index(factor.text) for factor in own)))
    return Terms(tuple(factors.values()), tuple(dict.fromkeys(products)))


def with_trend(terms: Terms, time: str) -> Terms:
    """The event's terms, and a line in time unless they have a trend."""
    if has_trend(terms, time):
        return terms
    factors = tuple(dict.fromkeys([*terms.factors, column(time)]))
    return Terms(factors, (*terms.products, (factors.index(column(time)),)))


def is_spanned(step: Design, baseline: Baseline, time: str, origin: float, horizon: float) -> bool:
    """Whether a baseline can make a step's column, as a piecewise one can at its knots.

    They are compared all through follow-up. At a few distinct event times, any baseline could.
    """
    times = origin + (horizon - origin) * (np.arange(_POINTS) + _OFF_ROUND_TIMES) / _POINTS
    wanted = step.matrix(pd.DataFrame({time: times}))
    columns = baseline.columns(times)[0].T
    return bool(np.allclose(columns @ np.linalg.lstsq(columns, wanted)[0], wanted, atol=1e-8))

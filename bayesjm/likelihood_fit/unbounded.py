"""Why a likelihood has no maximum, in the user's terms."""

import numpy as np
import pandas as pd

from bayesjm.design.labels import count
from bayesjm.inference.problem import Problem
from bayesjm.likelihood_fit.maximise import Maximum


def why_unbounded(found: Maximum) -> str:
    problem = found.surface.problem
    escaped = [problem.likelihood.layout.parameters[place] for place in found.surface.space.escaped(found.theta)]
    if not escaped or any(parameter.variable == "baseline" for parameter in escaped):
        return _too_few_event_times(problem)
    return (
        f"The likelihood has no maximum: it keeps rising as {escaped[0].key} runs to its limit. Look for a response "
        "that the model can reproduce exactly, such as one that never changes within subjects."
    )


def _too_few_event_times(problem: Problem) -> str:
    """Name the baseline that has the fewest."""
    cohort, hazard = problem.cohort, problem.likelihood.hazard
    event, failed = hazard.event, cohort.cause > 0
    names = np.array([repr(cause) for cause in event.causes], dtype=object)[cohort.cause[failed] - 1]
    if event.strata:
        levels = np.array(event.strata.levels, dtype=object)[event.strata.codes(cohort.subjects)[failed]]
        names = names + f" in {event.strata.name}=" + levels
    distinct = pd.Series(cohort.stop[failed]).groupby(names).nunique()
    remedies = ["more hazard_nodes"] * (event.nodes < 4) + ["baseline='piecewise'"]
    remedies += ["baseline='weibull'", "fewer knots"] * (event.baseline == "spline")
    return (
        "The likelihood has no maximum: it keeps rising as the hazard gathers into spikes at the event times. "
        f"{distinct.idxmin()} has {count(distinct.min(), 'distinct event time')} for the {len(hazard.baseline.terms)} "
        f"coefficients of its baseline. Use {', '.join(remedies)}, or fit(), whose prior restrains the baseline."
    )

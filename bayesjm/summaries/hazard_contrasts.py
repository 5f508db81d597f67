"""The hazard at one value of a covariate over that at another, for subjects whose markers are the same."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesjm.errors import DataError
from bayesjm.formula.encoding import Design
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few, label
from bayesjm.spec.model import Event, Spec
from bayesjm.summaries.coefficients import Coefficient, coefficients
from bayesjm.summaries.grid import grid


def hazard_covariates(event: Event) -> list[str]:
    return list(dict.fromkeys(name for design in event.designs for name in design.variables))


def association_terms(posterior: Posterior) -> list[str]:
    return list(dict.fromkeys(each.association for each in coefficients(posterior.likelihood) if each.association))


def hazard_ratios(
    posterior: Posterior, cause: str, name: str, values: Sequence[Any], given: Mapping[str, list[Any]]
) -> tuple[pd.DataFrame, str, np.ndarray]:
    """The grid, where the covariates are held, and (chain, draw, combination, value but the first) hazard ratios.

    The terms without the covariate cancel, so only the covariates that interact with it need a value.
    """
    involved = [
        (each, column)
        for each in coefficients(posterior.likelihood)
        if each.marker is None and each.part == cause and (column := _column_with(each, name))
    ]
    if lacking := [each.association for each, _ in involved if each.association and each.association not in given]:
        raise ValueError(
            f"The hazard ratio of {name!r} depends on the marker. Give its value, as in at={{{lacking[0]!r}: ...}}."
        )
    needed = list(dict.fromkeys(variable for _, column in involved for variable in column.variables))
    time = str(posterior.spec.time)
    areas = _areas_at_zero(posterior, cause)
    if time not in needed and any(each.association in areas for each, _ in involved):
        needed.append(time)
    frame, held = grid(posterior, None, {**given, name: list(values)}, needed)
    columns = typed(posterior.spec, frame)
    log_hazard = np.zeros((*posterior.draws.theta.shape[:2], len(frame)))
    for each, column in involved:
        multiplier = columns[each.association].to_numpy() if each.association else 1.0
        if each.association in areas:
            multiplier = multiplier - areas[each.association](columns[time].to_numpy())
        log_hazard += posterior.draws.theta[..., each.index, None] * column.matrix(columns)[:, 0] * multiplier
    log_hazard = log_hazard.reshape(*log_hazard.shape[:2], -1, len(values))
    return frame, held, np.exp(log_hazard[..., 1:] - log_hazard[..., :1])


def _areas_at_zero(posterior: Posterior, cause: str) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """For each area that is measured from another level than 0, the area under that level at any times."""
    parameters = posterior.likelihood.layout.parameters
    (process,) = (each for each in posterior.likelihood.events if cause in each.event.causes)
    return {
        parameters[alpha[0, 0]].term: partial(process.event.reading_at_zero, link)
        for link, alpha in zip(process.event.links, process.causes[0].alpha, strict=True)
        if link.zero and link.kind.time_power > 0
    }


def _column_with(coefficient: Coefficient, name: str) -> Design | None:
    """Its column, if that reads the covariate."""
    design = coefficient.design
    if design is None or not any(name in design.factors[i].expression.variables for i, _ in coefficient.parts):
        return None
    return design.select([coefficient.column])


def typed(spec: Spec, frame: pd.DataFrame) -> pd.DataFrame:
    """A user's values as a cohort holds them: categories of labels, or numbers."""
    levels = dict(spec.levels)
    columns: dict[str, Any] = {}
    for name, values in frame.items():
        if name in levels:
            labels = [label(value) for value in values]
            if unknown := [each for each in labels if each not in levels[name]]:
                raise DataError(f"{name!r} has no level {few(unknown)}. It has {few(levels[name], 10)}.")
            columns[name] = pd.Categorical(labels, levels[name])
        elif values.dtype.kind in "fiub" and np.isfinite(values).all():
            columns[name] = values.to_numpy(float)
        else:
            raise DataError(f"{name!r} is numeric, so its values must be finite numbers. Got {few(values)}.")
    return pd.DataFrame(columns)

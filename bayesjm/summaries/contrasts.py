"""One value of a covariate against another: in a marker's mean, for a subject and the population, or in the hazard."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.data.cohort import Cohort
from bayesjm.data.hand_made import refuse_computed
from bayesjm.errors import DataError, warn
from bayesjm.inference.intervals import table_or_draws
from bayesjm.inference.pooled import sources
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.prediction.markers import require_choice, target_label
from bayesjm.prediction.predictor import choose_markers, why_no_marginal_mean
from bayesjm.spec.model import Marker, Spec
from bayesjm.summaries.grid import (
    covariates,
    designs_of,
    fixed_covariates,
    grid,
    has_data,
    is_factor,
    listed,
    means,
    observed,
    read_at,
    text,
)
from bayesjm.summaries.hazard_contrasts import association_terms, hazard_covariates, hazard_ratios

MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "difference": np.subtract,
    "ratio": np.divide,
    "odds ratio": lambda p, reference: p * (1 - reference) / (reference * (1 - p)),
}


def contrasts(
    posterior: Posterior,
    variable: str | None = None,
    values: Sequence[Any] | None = None,
    at: Mapping[str, Any] | None = None,
    marker: str | None = None,
    measure: str | None = None,
    marginal: bool = True,
    summary: bool = True,
    ci_prob: float = 0.95,
) -> pd.DataFrame | xr.DataArray:
    spec = posterior.spec
    causes = _choose_causes(spec, variable, marker)
    markers = [] if causes else choose_markers(spec, marker)
    in_hazard = [name for part in spec.hazards if set(part.causes) & set(causes) for name in hazard_covariates(part)]
    in_hazard = list(dict.fromkeys(in_hazard))
    others = list(dict.fromkeys([*in_hazard, *association_terms(posterior), str(spec.time)])) if causes else []
    given = read_at([spec.markers[k] for k in markers], at, others)

    def is_wanted(name: str) -> bool:
        return name == variable or (variable is None and name not in given)

    chosen = [(k, name) for k in markers for name in fixed_covariates(spec.markers[k]) if is_wanted(name)]
    hazards = [(cause, name) for cause in causes for name in in_hazard if is_wanted(name) and name != spec.time]
    if not chosen and not hazards:
        known = [name for k in markers for name in fixed_covariates(spec.markers[k])]
        known += [name for name in in_hazard if name != spec.time]
        where = "hazard" if causes else "marker's fixed effects"
        rest = [name for part in spec.hazards for name in hazard_covariates(part) if name not in (*known, spec.time)]
        also = f" The hazard also has {few(rest, 12)}." if rest and not causes else ""
        raise ValueError(f"Name a covariate of the {where} to contrast. They are: {few(known, 12) or 'none'}.{also}")
    if variable in given:
        raise ValueError(f"Give the values of {variable!r} to compare with values=, not at=.")
    if values is not None and (variable is None or not pd.api.types.is_list_like(values) or len(values) < 2):
        raise ValueError("values needs a variable, and lists the reference value and then at least one other.")
    for k, _ in chosen:
        if marginal and (reason := why_no_marginal_mean(spec, k)):
            raise ValueError(
                f"The population mean of {spec.markers[k].name} does not exist: {reason}. Pass marginal=False for the "
                "conditional contrast alone."
            )
    if has_data(posterior):
        cohort = sources(posterior)[0].cohort
        # An offset is meant to be held, even if it goes with the covariate.
        held = {k: {name for design in designs_of(spec, k) for name in design.variables} for k in markers}
        chosen = [(k, name) for k, name in chosen if _changes_alone(cohort, name, held[k], given, variable is None)]
        hazards = [pair for pair in hazards if _changes_alone(cohort, pair[1], set(in_hazard), given, variable is None)]
        if not chosen and not hazards:
            raise DataError("Every covariate seems to be computed from another. Write those in the formula instead.")
    targets = {"zero": "conditional"} | ({"marginal": target_label(spec, "marginal")} if marginal else {})
    parts = [_contrast(posterior, k, name, values, given, measure, targets) for k, name in chosen]
    parts += [_of_hazard(posterior, cause, name, values, given, measure) for cause, name in hazards]
    keys, draws = zip(*parts, strict=True)
    return table_or_draws(pd.concat(keys, ignore_index=True), np.concatenate(draws, axis=-1), summary, ci_prob)


def _changes_alone(cohort: Cohort, name: str, held: set[str], given: Collection[str], may_skip: bool) -> bool:
    """Whether a covariate can change while the others are held. If not, it is an error unless it may be skipped."""
    try:
        refuse_computed(cohort, name, sorted(held), given)
    except DataError as error:
        if not may_skip:
            raise
        warn(f"There is no contrast for {name!r}. {error}")
        return False
    return True


def _choose_causes(spec: Spec, variable: str | None, marker: str | None) -> list[str]:
    """The cause that `marker` names, or all of them for a covariate that only the hazard has."""
    if spec.event is None or marker in [each.name for each in spec.markers]:
        return []
    if marker is not None:
        return [cause for cause in spec.event_parts if cause == marker]
    in_marker = any(variable in fixed_covariates(each) for each in spec.markers)
    having = [part for part in spec.hazards if variable in hazard_covariates(part) and not in_marker]
    return [cause for part in having for cause in part.causes]


def _contrast(
    posterior: Posterior,
    k: int,
    name: str,
    values: Sequence[Any] | None,
    given: dict[str, list[Any]],
    measure: str | None,
    targets: dict[str, str],
) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys, and the (chain, draw, row) contrasts."""
    marker = posterior.spec.markers[k]
    measure = _measure(marker, measure)
    values = _default_values(posterior, k, name) if values is None else listed(values)
    frame, held = grid(posterior, k, given | {name: values}, covariates(marker))
    draws = []
    for target in targets:
        mean, categories = _compared(posterior, k, frame, target, measure)
        mean = mean.reshape(*mean.shape[:2], -1, len(values))
        draws.append(MEASURES[measure](mean[..., 1:], mean[..., :1]))
    keys = _keys(marker.name, name, values, frame[list(given)], held, measure, list(targets.values()), categories)
    return keys, np.stack(draws, axis=-1).reshape(*draws[0].shape[:2], -1)


def _of_hazard(
    posterior: Posterior,
    cause: str,
    name: str,
    values: Sequence[Any] | None,
    given: dict[str, list[Any]],
    measure: str | None,
) -> tuple[pd.DataFrame, np.ndarray]:
    if measure is not None:
        require_choice("For the hazard, measure", measure, ["ratio", "hazard ratio"])
    values = _default_values(posterior, None, name) if values is None else listed(values)
    frame, held, draws = hazard_ratios(posterior, cause, name, values, given)
    keys = _keys(cause, name, values, frame[list(given)], held, "hazard ratio", ["conditional"], [{}])
    return keys, draws.reshape(*draws.shape[:2], -1)


def _keys(
    part: str,
    name: str,
    values: Sequence[Any],
    given: pd.DataFrame,
    held: str,
    measure: str,
    targets: list[str],
    categories: list[dict[str, Any]],
) -> pd.DataFrame:
    """`given` has each combination of the other covariates once for each of the values."""
    rows = [
        {"marker": part, "variable": name, "contrast": f"{text(value)} vs {text(values[0])}"}
        | {f"{column} (data)" if column in _KEYS else column: given[column].iloc[first] for column in given}
        | category
        | {"held": held, "measure": measure, "target": target}
        for category in categories
        for first in range(0, len(given), len(values))
        for value in values[1:]
        for target in targets
    ]
    return pd.DataFrame(rows)


_KEYS = "marker", "variable", "contrast", "category", "held", "measure", "target"


def _compared(
    posterior: Posterior, k: int, frame: pd.DataFrame, target: str, measure: str
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The (chain, draw, row) means, or an ordinal marker's (chain, draw, category, row) probabilities, with keys.

    Its odds are those of the model, of lying above each category.
    """
    mean = means(posterior, k, frame, target, kind="mean")
    categories = posterior.spec.markers[k].categories.values
    if not categories:
        return mean, [{}]
    if measure != "odds ratio":
        return mean, [{"category": category} for category in categories]
    above = np.cumsum(mean[:, :, :0:-1], axis=2)[:, :, ::-1]
    return above, [{"category": f"> {category}"} for category in categories[:-1]]


def _default_values(posterior: Posterior, k: int | None, name: str) -> list[Any]:
    """Each level against the formula's reference; for a number, one unit up from its mean."""
    designs = designs_of(posterior.spec, k)
    if levels := dict(posterior.spec.levels).get(name):
        factors = (factor for design in designs for factor in design.factors)
        own = (f.levels for f in factors if f.expression.variables == (name,) and f.levels)
        return list(next((each for each in own if set(each) <= set(levels)), levels))
    if not has_data(posterior):
        raise ValueError(f"The fit was saved for prediction alone, so give the values of {name!r} to compare.")
    seen = observed(posterior, k, name)
    if is_factor(designs, name) or seen.nunique() == 2:
        if seen.nunique() > 50:
            raise ValueError(f"The formula turns {name!r} into categories, so give the values to compare.")
        return sorted(map(float, seen.unique()))
    step = min(1.0, seen.max() - seen.mean())  # a unit may be far outside the data
    return [float(seen.mean()), float(seen.mean() + step)]


def _measure(marker: Marker, measure: str | None) -> str:
    if measure is None:
        return {"log": "ratio", "logit": "odds ratio"}.get(marker.link, "difference")
    allowed = {"identity": 1, "log": 2}.get(marker.link, 3)  # a mean that may be negative has no ratio
    require_choice(f"For {marker.name}, measure", measure, list(MEASURES)[:allowed])
    return measure

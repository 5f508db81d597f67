"""From a user's request to a labelled prediction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.data.cohort import Cohort
from bayesjm.data.columns import Table
from bayesjm.inference.posterior import summarise
from bayesjm.prediction.predictor import Predictor
from bayesjm.spec.model import Spec

STATISTICS = ["mean", "sd", "lower", "upper"]
_TARGETS = (
    "Name the target with random_effects=: 'subject' for a subject of the fit, 'marginal' for the population average, "
    "or 'zero' for a subject whose random effects are 0, which is not that average unless the link is the identity. "
    "For a new subject, pass history=."
)


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def target_name(random_effects: str | None, history: bool, landmark: float | None) -> str:
    if history:
        if random_effects not in (None, "subject"):
            raise ValueError(f"history= predicts those very subjects, so leave out random_effects={random_effects!r}.")
        return "history"
    if landmark is not None:
        raise ValueError("A landmark needs history=, the visits to be read up to it.")
    if not isinstance(random_effects, str) or random_effects not in ("subject", "marginal", "zero"):
        raise ValueError(_TARGETS if random_effects is None else f"{random_effects!r} is not a target. {_TARGETS}")
    return random_effects


def target_label(spec: Spec, name: str) -> str:
    return "marginal (nobody dies)" if name == "marginal" and spec.event else name


def quantity(predictor: Predictor, scale: str, kind: str) -> Callable[[np.ndarray], np.ndarray]:
    return predictor.link if scale == "link" else predictor.mean if kind == "mean" else predictor.observation


def summarised(predictor: Predictor, scale: str, kind: str, ci_prob: float) -> np.ndarray:
    """(row, statistic), in the order of the user's table."""
    out = np.empty((len(predictor.cohort.source), len(STATISTICS)))
    values = quantity(predictor, scale, kind)
    for visit in predictor.chunks():
        out[predictor.cohort.source[visit]] = summarise(values(visit), ci_prob)
    return out


def drawn(predictor: Predictor, scale: str, kind: str) -> np.ndarray:
    """(chain, draw, row), in the order of the user's table."""
    out = np.empty((len(predictor.thetas), len(predictor.cohort.source)))
    values = quantity(predictor, scale, kind)
    for visit in predictor.chunks():
        out[:, predictor.cohort.source[visit]] = values(visit)
    return out.reshape(*predictor.target.thetas.shape[:2], out.shape[1])


def key_columns(spec: Spec, new: Any, rows: Cohort) -> pd.DataFrame:
    """The id and the covariates that were read, as the user gave them, with the user's index."""
    table = Table.of(new, "new")
    names = [name for name in table.places if name in (spec.group, *rows.subjects, *rows.visits)]
    index = new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(table))
    keys = pd.DataFrame({name: table.raw(name).array for name in names}, index=index)
    return keys.drop(columns=[name for name in index.names if name in keys])


def beside(keys: pd.DataFrame, results: dict[str, Any]) -> pd.DataFrame:
    """A key that bears the name of a result gives way to it."""
    return keys.rename(columns={name: f"{name} (data)" for name in results}).assign(**results)


def labelled(values: np.ndarray, keys: pd.DataFrame, markers: list[str], target: str) -> xr.DataArray:
    """From (marker, chain, draw, row). One marker has no dimension."""
    dims = "chain", "draw", "marker", "row"
    coords: dict[str, Any] = {name: ("row", column.to_numpy()) for name, column in keys.items() if name not in dims}
    coords |= {"chain": np.arange(values.shape[1]), "draw": np.arange(values.shape[2])}
    coords |= {"marker": markers, "row": np.arange(len(keys))}
    result = xr.DataArray(np.moveaxis(values, 0, 2), coords, dims, name="prediction", attrs={"target": target})
    return result.squeeze("marker") if len(markers) == 1 else result

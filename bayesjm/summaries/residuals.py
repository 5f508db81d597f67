"""Residuals of markers and of events, at each draw of θ and b."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesjm import memory
from bayesjm.inference.posterior import CHUNK, Posterior, summarise
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.likelihood import linear_predictor
from bayesjm.prediction.predictor import Predictor, Target
from bayesjm.summaries.effects import result
from bayesjm.summaries.shrinkage import modes

MARKER_KINDS = ("response", "pearson", "quantile")
EVENT_KINDS = ("martingale", "cox_snell")
MAX_DRAWS = 100_000  # unless the fit has more
_EDGE = 2.0**-53  # a probability nearer to 1 than this is 1


@dataclass(frozen=True)
class Piece:
    """Some residuals, of shape (draw, row), with their keys and their place in the result's order."""

    keys: pd.DataFrame
    values: np.ndarray
    order: np.ndarray


def check_residual_draws(posterior: Posterior, kind: str, draws: int, summary: bool) -> None:
    """Refuse too many. A summary is made piece by piece, but the draws are held three times, to be put in order."""
    if not isinstance(draws, int | np.integer):
        return  # it gets its own error
    cohort = posterior.cohort
    layout = posterior.likelihood.layout
    rows = len(cohort) * len(layout.causes) if kind in EVENT_KINDS else np.count_nonzero(~np.isnan(cohort.y))
    numbers = 4 * len(layout) + (0 if summary else 3 * rows)
    memory.require(8.0 * draws * numbers, f"residuals(draws={draws:,})", "Use fewer draws.")
    if draws > max(len(posterior.thetas), MAX_DRAWS):
        raise ValueError(f"draws={draws:,} would only repeat the {len(posterior.thetas):,} draws of the fit.")


def collect(pieces: Iterable[Piece], chains: int, summary: bool, ci_prob: float) -> pd.DataFrame | xr.DataArray:
    tables = []
    orders = []
    draws = []
    for piece in pieces:
        orders.append(piece.order)
        if summary:
            statistics = summarise(piece.values, ci_prob).assign(one_draw=piece.values[-1])
            keys = piece.keys.rename(columns={name: f"{name} (data)" for name in statistics})
            tables.append(pd.concat([keys, statistics], axis=1))
        else:
            tables.append(piece.keys)
            draws.append(piece.values)
    order = np.argsort(np.concatenate(orders), kind="stable")
    table = pd.concat(tables).take(order).reset_index(drop=True)
    if summary:
        return table
    values = np.hstack(draws)[:, order].reshape(chains, -1, len(order))
    return result(table.rename(columns={"row": "data_row"}), values, False, ci_prob)


def marker_residuals(predictor: Predictor, kind: str, rng: np.random.Generator) -> Iterator[Piece]:
    cohort = predictor.cohort
    k = predictor.k
    spec = predictor.likelihood.spec
    for visit in predictor.chunks(np.flatnonzero(~np.isnan(cohort.y[:, k]))):
        fitted, values = residuals_at(predictor, visit, kind, rng)
        keys = {"marker": predictor.marker.name, "id": cohort.ids[cohort.subject[visit]], "row": cohort.source[visit]}
        outcome = {"observed": cohort.y[visit, k], "fitted": fitted.mean(axis=0)}
        if spec.time is not None:
            name = f"{spec.time} (data)" if spec.time in keys | outcome else spec.time
            keys[name] = cohort.visits[spec.time].to_numpy()[visit]
        yield Piece(pd.DataFrame(keys | outcome), values, k * (cohort.source.max() + 1) + cohort.source[visit])


def residuals_at(
    predictor: Predictor, visit: np.ndarray, kind: str, rng: np.random.Generator | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The (draw, visit) fitted values and residuals. A discrete response is randomised once, not for each draw."""
    y = predictor.cohort.y[visit, predictor.k]
    n = predictor.cohort.trials[visit, predictor.k]
    family = predictor.family
    if kind == "response":
        fitted = n * predictor.mean(visit)
        return fitted, y - fitted
    given = predictor.likelihood.inverse_link(predictor.k, predictor.link(visit)), n, *predictor.auxiliary
    fitted = family.mean(*given)
    if kind == "pearson" or family.normal:
        return fitted, family.pearson(y, *given)
    below = family.cdf(y, *given)
    if family.discrete:
        below -= np.random.default_rng(rng).random(len(y)) * (below - family.cdf(y - 1, *given))
    return fitted, special.ndtri(np.clip(below, _EDGE, 1 - _EDGE))


def event_residuals(posterior: Posterior, target: Target, kind: str) -> Iterator[Piece]:
    """From entry to the end of follow-up, for each cause."""
    likelihood = posterior.likelihood
    cohort = posterior.cohort
    hazard = likelihood.hazard
    thetas = target.thetas.reshape(-1, target.thetas.shape[-1])
    causes = hazard.event.causes
    size = min(max(CHUNK // (len(thetas) * len(likelihood.layout.sd)), 1), 4096)
    assert target.effects is not None
    for lo in range(0, len(cohort), size):
        subject = np.arange(lo, min(lo + size, len(cohort)))
        part = cohort.take(subject)
        b = target.effects(subject)
        spans = hazard.panels(part, np.arange(len(part)), part.entry, part.stop)
        span, time, weight = hazard.nodes(spans)
        rows = likelihood.hazard_rows(part, spans.owner[span], time)
        cell = rows.subject + np.repeat(np.arange(len(causes)) * len(part), len(time))
        weight = np.tile(weight, len(causes))
        cumulative = np.empty((len(thetas), len(causes) * len(part)))
        for theta, effects, out in zip(thetas, b, cumulative, strict=True):
            out[:] = np.bincount(cell, weight * np.exp(linear_predictor(rows, theta, effects)), len(out))
        for c, own in enumerate(np.split(cumulative, len(causes), axis=1)):
            event = (part.cause == c + 1).astype(int)
            keys = pd.DataFrame({"cause": causes[c], "id": part.ids, "time": part.stop, "event": event})
            yield Piece(keys, event - own if kind == "martingale" else own, c * len(cohort) + subject)


def overdispersion_table(problem: Problem, theta: np.ndarray, markers: list[int]) -> pd.DataFrame:
    likelihood = problem.likelihood
    cohort = problem.cohort
    b = modes(problem, theta)
    target = Target("subject", theta[None, None], lambda subject: b[None, subject])
    rows = []
    for k in markers:
        predictor = Predictor(likelihood, k, cohort, target)
        places = likelihood.layout.markers[k]
        visit = np.flatnonzero(~np.isnan(cohort.y[:, k]))
        total = sum(np.sum(residuals_at(predictor, part, "pearson")[1] ** 2) for part in predictor.chunks(visit))
        correlations = np.sum(likelihood.layout.partial[np.ix_(places.effects, places.effects)] >= 0)
        df = len(visit) - correlations - sum(map(len, (places.beta, places.auxiliary, places.effects, places.clusters)))
        ratio = total / df if df > 0 and predictor.marker.support != "binary" else np.nan
        rows.append((predictor.marker.name, predictor.marker.family, total, df, ratio))
    return pd.DataFrame(rows, columns=["marker", "family", "chi_square", "df", "ratio"])

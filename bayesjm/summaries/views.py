"""The numbers behind the plots of random effects and of residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage, special

from bayesjm.data.ids import match_ids
from bayesjm.data.kaplan_meier import KaplanMeier
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.prediction.predictor import Predictor, Target
from bayesjm.summaries.residuals import event_residuals, residuals_at
from bayesjm.summaries.timeline import Timeline, spread


def choose_effects(posterior: Posterior, effects: Any, most: int | None = None) -> list[int]:
    """The positions of the named effects, or of the first `most`."""
    known = posterior.spec.effects
    if effects is None:
        return list(range(len(known)))[:most]
    names = [effects] if isinstance(effects, str) else list(effects)
    if not names or any(name not in known for name in names) or len(set(names)) < len(names):
        raise ValueError(f"effects must list some of {few(known, 12)}, each once, not {effects!r}.")
    if most is not None and len(names) > most:
        raise ValueError(f"This plot shows at most {most} effects.")
    return [known.index(name) for name in names]


def choose_subjects(timeline: Timeline, ids: Any, count: int) -> np.ndarray:
    """The named subjects, or some that span the range of the marker's first random effect."""
    fit = timeline.fit
    if ids is not None:
        subject = match_ids(timeline.cohort.ids, ids)
        if len(unmeasured := np.setdiff1d(subject, timeline.measured)):
            raise ValueError(f"{timeline.marker.name} was never measured for {few(timeline.cohort.ids[unmeasured])}.")
        count = len(subject)
    if not isinstance(count, int | np.integer) or not 1 <= count <= 64:
        raise ValueError(f"The plot has a panel for each subject, and holds from 1 to 64 of them, not {count!r}.")
    if ids is not None:
        return subject
    first = next(iter(fit.likelihood.layout.markers[timeline.k].effects), 0)
    level = fit.draws.effects[..., first].mean(axis=(0, 1))[timeline.measured]
    return timeline.measured[np.argsort(level)[spread(len(level), count)]]


@dataclass(frozen=True)
class Cloud:
    """Some of the effects of every subject."""

    names: list[str]
    ids: pd.Index
    mean: np.ndarray  # (subject, effect)
    outlined: np.ndarray  # the subjects who have a covariance
    covariance: np.ndarray  # (outlined, effect, effect)
    population: np.ndarray  # G
    density: np.ndarray  # (2, point): the first effect's values, and its fitted density
    region: "Region | None"  # of two effects that are not normal, for which an ellipse would mislead


@dataclass(frozen=True)
class Region:
    """The smallest region that holds 95% of a distribution is where its `density` on a grid exceeds `level`."""

    points: np.ndarray  # (effect, row, column)
    density: np.ndarray  # (row, column), up to a factor
    level: float

    @classmethod
    def of(cls, sample: np.ndarray) -> "Region":
        """From a large sample of (draw, effect). The grid follows the correlation, which may be nearly perfect."""
        root = np.linalg.cholesky(np.cov(sample.T))
        edges = np.linspace(-6, 6, 161)
        counts = np.histogramdd(np.linalg.solve(root, sample.T).T, [edges, edges])[0]
        density = ndimage.gaussian_filter(counts, 1.0)
        descending = np.sort(density.ravel())[::-1]
        level = descending[np.searchsorted(np.cumsum(descending), 0.95 * len(sample))]
        centres = (edges[1:] + edges[:-1]) / 2
        return cls(np.tensordot(root, np.meshgrid(centres, centres, indexing="ij"), 1), density, float(level))


def cloud(posterior: Posterior, chosen: list[int], outlines: int) -> Cloud:
    draws = posterior.draws.effects
    distribution = posterior.likelihood.distribution(posterior.theta_mean)
    mean = draws.mean(axis=(0, 1))[:, chosen]
    population = distribution.covariance[np.ix_(chosen, chosen)]
    outlined = np.argsort(mean[:, 0])[spread(len(mean), outlines)]
    centred = draws[:, :, outlined][..., chosen] - mean[outlined]
    covariance = np.einsum("cdsi,cdsj->sij", centred, centred) / (draws.shape[0] * draws.shape[1] - 1)
    reach = max(3 * np.sqrt(population[0, 0]), 1.1 * np.abs(mean[:, 0]).max())
    edges = np.linspace(-reach, reach, 81)
    region = None
    if distribution.size == 1:
        height = np.exp(distribution.log_density((edges[1:] + edges[:-1])[:, None] / 2))
    else:  # one margin of a skewed or mixed distribution has no simple form
        sample = distribution.draw(np.random.default_rng(0), 10**6)[:, chosen]
        height = np.histogram(sample[:, 0], edges)[0] / len(sample) / np.diff(edges)
        if len(chosen) == 2 and not distribution.is_normal:
            region = Region.of(sample)
    names = [posterior.spec.effects[j] for j in chosen]
    density = np.array([(edges[1:] + edges[:-1]) / 2, height])
    return Cloud(names, posterior.cohort.ids, mean, outlined, covariance, population, density, region)


def one_draw(posterior: Posterior, rng: np.random.Generator) -> Target:
    """At one joint draw of θ and b, residuals are independent of fitted values. Shrunk means make a false trend."""
    thetas, b = posterior.paired
    at = tuple(rng.integers(thetas.shape[:2]))
    return Target("subject", thetas[at][None, None], lambda subject: b[at][None, subject])


def marker_view(timeline: Timeline, target: Target, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """Each measurement's time, fitted value and residual, and the normal quantile of that residual's rank."""
    predictor = Predictor(timeline.fit.likelihood, timeline.k, timeline.fit.cohort, target)
    (fitted,), (residual,) = residuals_at(predictor, timeline.visit, kind, rng)
    table = pd.DataFrame({"x": timeline.x, "fitted": fitted, "residual": residual})
    return table.assign(normal=special.ndtri((table["residual"].rank(method="first") - 0.5) / len(table)))


def event_views(posterior: Posterior, target: Target) -> dict[str, pd.DataFrame]:
    """For each cause: Cox-Snell residuals with their own cumulative hazard, martingale residuals, and b."""
    pieces = event_residuals(posterior, target, "cox_snell")
    table = pd.concat(piece.keys.assign(cox_snell=piece.values[0]) for piece in pieces)
    views = {}
    assert target.effects is not None
    b = target.effects(np.arange(len(posterior.cohort)))[0]
    for cause, own in table.groupby("cause", sort=False):
        residual = own["cox_snell"].to_numpy()
        event = own["event"].to_numpy() > 0
        survival = KaplanMeier(residual, event).survival(residual)
        hazard = np.where(survival > 1e-10, -np.log(survival), np.nan)
        columns = {"cox_snell": residual, "hazard": hazard, "martingale": event - residual}
        views[str(cause)] = pd.DataFrame(columns | {f"b: {e}": b[:, j] for j, e in enumerate(posterior.spec.effects)})
    return views

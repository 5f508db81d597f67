"""The figures of a fit: the numbers are found here, and `plots` draws them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from bayesjm.data.ids import match_ids
from bayesjm.data.kaplan_meier import KaplanMeier
from bayesjm.inference.intervals import require_probability, summarise, tidy
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.parallel import Seed
from bayesjm.plots import curves
from bayesjm.plots import effects as effect_plots
from bayesjm.plots import residuals as residual_plots
from bayesjm.plots import risk as risk_plots
from bayesjm.plots.points import evenly_spaced
from bayesjm.prediction import dynamic
from bayesjm.prediction.draws import TargetDraws
from bayesjm.prediction.markers import require_choice
from bayesjm.prediction.predictor import Predictor, choose_markers
from bayesjm.prediction.standardised import baseline
from bayesjm.summaries.grid import text
from bayesjm.summaries.residuals import MARKER_KINDS, event_residuals, residuals_at
from bayesjm.summaries.shrinkage import shrinkage_table
from bayesjm.summaries.trajectories import Trajectories

_DENSITY_POINTS = 121
_DENSITY_DRAWS = 200
_ELLIPSES = 60
_SAMPLE = 10**6  # of a distribution whose margins have no simple form


def trajectories(posterior: Posterior, by: str | None, marker: str | None, time: str | None) -> Figure:
    rows = []
    for each in _markers(posterior, marker, time):
        name, group = each.groups(by)
        panels = []
        for level in group.categories:
            if len(members := each.measured[group[each.measured] == level]):
                title = f"{name} = {text(level)}" if name else ""
                panels.append(curves.GroupPanel(title, members, *each.group_curve(members)))
        rows.append((each.measurements, panels))
    return curves.trajectories(rows, posterior.spec.event is not None)


def subjects(
    posterior: Posterior, ids: Any, count: int, marker: str | None, time: str | None, show_ids: bool
) -> Figure:
    cohort = posterior.cohort
    shown = Trajectories(posterior, choose_markers(posterior.spec, marker)[0], time)
    panels = []
    for number, i in enumerate(_choose_subjects(shown, ids, count), 1):
        title = f"{posterior.spec.group} {cohort.ids[i]}" if show_ids else f"Subject {number}"
        panels.append(curves.SubjectPanel(title, i, *shown.subject_curves(i), cohort.stop[i], cohort.cause[i]))
    return curves.subjects(shown.measurements, panels, shown.causes)


def marginal(
    posterior: Posterior, by: str | None, at: Mapping[str, Any] | None, marker: str | None, time: str | None
) -> Figure:
    markers = _markers(posterior, marker, time)
    return curves.marginal([(each.measurements, *each.typical_curves(by, at)) for each in markers])


def caterpillar(posterior: Posterior, effects: Any, ci_prob: float, show_ids: bool) -> Figure:
    table = tidy(posterior.effects.isel(effect=_choose_effects(posterior, effects)), ci_prob)
    return effect_plots.caterpillar(table, posterior.spec.group, ci_prob, show_ids)


def random_effects(posterior: Posterior, effects: Any, show_ids: bool) -> Figure:
    chosen = _choose_effects(posterior, effects, 2)
    names = [posterior.spec.effects[j] for j in chosen]
    distribution = posterior.likelihood.distribution(posterior.theta_mean)
    g = distribution.covariance[np.ix_(chosen, chosen)]
    mean = posterior.draws.effects.mean(axis=(0, 1))[:, chosen]
    rng = np.random.default_rng(0)
    if len(chosen) == 2:
        outlined = np.argsort(mean[:, 0])[evenly_spaced(len(mean), _ELLIPSES)]
        draws = np.concatenate(posterior.draws.effects[:, :, outlined][..., chosen])
        sample = None if distribution.is_normal else distribution.draw(rng, _SAMPLE)[:, chosen]
        return effect_plots.scatter(pd.DataFrame(mean, posterior.cohort.ids, names), draws, g, sample, show_ids)
    reach = max(3 * np.sqrt(g[0, 0]), 1.1 * np.abs(mean).max())
    values = np.linspace(-reach, reach, _DENSITY_POINTS)
    density = distribution.marginal_density(np.eye(distribution.size)[chosen[0]], values)
    return effect_plots.histogram(names[0], mean[:, 0], values, density)


def distribution(posterior: Posterior, effects: Any, ci_prob: float) -> Figure:
    require_probability(ci_prob)
    likelihood = posterior.likelihood
    thetas = posterior.thetas[evenly_spaced(len(posterior.thetas), _DENSITY_DRAWS)]
    covariance = likelihood.distribution(thetas).covariance
    panels = {}
    for j in _choose_effects(posterior, effects):
        weights = likelihood.effects.margins[j]
        sd = np.sqrt(weights @ covariance @ weights)  # (draw,)
        values = np.linspace(-4, 4, _DENSITY_POINTS) * np.median(sd)
        densities = np.array([likelihood.distribution(theta).marginal_density(weights, values) for theta in thetas])
        normal = stats.norm.pdf(values, scale=np.median(sd))
        name = posterior.spec.effects[j] + " (the level at the first visit)" * bool(np.count_nonzero(weights) > 1)
        panels[name] = summarise(densities, ci_prob).assign(value=values, normal=normal)
    return effect_plots.densities(panels, ci_prob)


def shrinkage(posterior: Posterior, effects: Any, show_ids: bool) -> Figure:
    names = [posterior.spec.effects[j] for j in _choose_effects(posterior, effects, 2)]
    return effect_plots.shrinkage(shrinkage_table(posterior.problem, posterior.theta_mean), names, show_ids)


def residuals(posterior: Posterior, kind: str, marker: str | None, time: str | None, random_seed: Seed) -> Figure:
    """At one joint draw of θ and b, residuals are independent of fitted values. Shrunk means make a false trend."""
    require_choice("kind", kind, MARKER_KINDS)
    markers = _markers(posterior, marker, time)
    rng = np.random.default_rng(random_seed)
    thetas, b = posterior.paired
    draw = tuple(rng.integers(thetas.shape[:2]))
    rows = []
    for each in markers:
        predictor = Predictor(posterior.likelihood, each.k, posterior.cohort, TargetDraws.at(thetas[draw], b[draw]))
        (fitted,), (residual,) = residuals_at(predictor, each.visit, kind, rng)
        rows.append((each.measurements, pd.DataFrame({"fitted": fitted, "residual": residual})))
    events = _event_tables(posterior, thetas[draw], b[draw]) if posterior.spec.event and marker is None else {}
    return residual_plots.residuals(rows, events, kind)


def baseline_hazard(posterior: Posterior, times: Any, cumulative: bool, centred: bool, ci_prob: float) -> Figure:
    table = dynamic.table(baseline(posterior, times, cumulative, centred), ci_prob)
    label = f"{'Cumulative hazard' if cumulative else 'Hazard'} at {'mean' if centred else 'zero'} covariates"
    last = posterior.likelihood.hazard.event.horizon
    return risk_plots.curves(table, str(posterior.spec.time), last, label, log=not cumulative)


def standardised(posterior: Posterior, states: xr.DataArray, ci_prob: float) -> Figure:
    event = posterior.likelihood.hazard.event
    draws = dynamic.incidence(states) if len(event.causes) > 1 else dynamic.survival(states)
    table = dynamic.table(draws, ci_prob)
    label = f"Standardised {draws.name}"
    return risk_plots.curves(table, str(posterior.spec.time), event.horizon, label, probability=True)


def _event_tables(posterior: Posterior, theta: np.ndarray, b: np.ndarray) -> dict[str, pd.DataFrame]:
    """For each cause: Cox-Snell residuals with their own cumulative hazard, martingale residuals, and b."""
    pieces = event_residuals(posterior.problem, TargetDraws.at(theta, b), "cox_snell")
    table = pd.concat(keys.assign(cox_snell=values[0]) for keys, values in pieces)
    views = {}
    for cause, own in table.groupby("cause", sort=False):
        residual = own["cox_snell"].to_numpy()
        event = own["event"].to_numpy() > 0
        survival = KaplanMeier(residual, event).survival(residual)
        hazard = np.where(survival > 1e-10, -np.log(survival), np.nan)
        columns = {"cox_snell": residual, "hazard": hazard, "martingale": event - residual}
        views[str(cause)] = pd.DataFrame(columns | {f"b: {e}": b[:, j] for j, e in enumerate(posterior.spec.effects)})
    return views


def _markers(posterior: Posterior, marker: str | None, time: str | None) -> list[Trajectories]:
    return [Trajectories(posterior, k, time) for k in choose_markers(posterior.spec, marker)]


def _choose_effects(posterior: Posterior, effects: Any, most: int | None = None) -> list[int]:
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


def _choose_subjects(marker: Trajectories, ids: Any, count: int) -> np.ndarray:
    """The named subjects, or some that span the range of the marker's first random effect."""
    if ids is not None:
        subject = match_ids(marker.cohort.ids, ids)
        if len(unmeasured := np.setdiff1d(subject, marker.measured)):
            raise ValueError(f"{marker.measurements.name} was never measured for {few(marker.cohort.ids[unmeasured])}.")
        count = len(subject)
    if not isinstance(count, int | np.integer) or not 1 <= count <= 64:
        raise ValueError(f"The plot has a panel for each subject, and holds from 1 to 64 of them, not {count!r}.")
    if ids is not None:
        return subject
    first = next(iter(marker.posterior.likelihood.markers[marker.k].effects), 0)
    level = marker.posterior.draws.effects[..., first].mean(axis=(0, 1))[marker.measured]
    return marker.measured[np.argsort(level)[evenly_spaced(len(level), count)]]

"""What in a specification belongs to one subject or to very few: its levels, and its knots."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.formula.encoding import Design, Factor
from bayesjm.formula.evaluate import evaluate
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few, label
from bayesjm.spec.model import AnyEvent, Cluster, Event, Marker, Spec, Submodel

FEWEST = 5  # subjects who must share a level or a value for it to single out none of them
_MOST_LEVERAGE = 2 / 3  # one subject's share of what a design can learn of any combination of its coefficients
_STEPS = 20  # at least, of the grid to which a knot is rounded, between it and the next knot


class _CovariateRows:
    """Covariates, with the subject of each row."""

    def __init__(self, frame: pd.DataFrame, subject: np.ndarray) -> None:
        self.frame = frame
        self.subject = subject
        self.columns = {name: own.array if own.dtype == "category" else own.to_numpy() for name, own in frame.items()}

    def holders(self, *keys: np.ndarray | pd.Series) -> pd.Series:
        """The number of subjects with each combination of values that occurs."""
        return pd.Series(self.subject).groupby(list(keys), observed=True).nunique()


def _marker_rows(cohort: Cohort, k: int) -> _CovariateRows:
    measured = cohort.measurements[k].visit
    return _CovariateRows(cohort.frame(measured), cohort.subject[measured])


def _all_rows(spec: Spec, cohort: Cohort) -> _CovariateRows:
    """Every visit and, in a joint model, the end of each subject's follow-up."""
    if spec.event is None:
        return _CovariateRows(cohort.frame(), cohort.subject)
    everyone = np.arange(len(cohort))
    frame = pd.concat([cohort.frame(), cohort.at(everyone, str(spec.time), cohort.stop)], ignore_index=True)
    return _CovariateRows(frame, np.append(cohort.subject, everyone))


def refuse_naming_columns(posterior: Posterior) -> None:
    if columns := _naming_columns(posterior.spec, posterior.given_cohort):
        raise ValueError(f"{columns[0]!r} is a covariate, and its values name subjects. Pass show_ids=True.")


def _naming_columns(spec: Spec, cohort: Cohort | None) -> list[str]:
    """The covariates and strata whose values, which the names of terms show, are ids or stand for them."""
    designs = [design for marker in spec.markers for design in marker.all_designs]
    designs += spec.event.designs if spec.event else []
    factors = [factor for design in designs for factor in design.factors]
    strata = spec.event.strata.variables if spec.event and spec.event.strata else ()
    names = dict.fromkeys([*(name for factor in factors for name in factor.expression.variables), *strata])
    if cohort is None or spec.group in names:
        return [name for name in names if name == spec.group]
    categories = {name for factor in factors if factor.levels for name in factor.expression.variables}
    categories.update(strata, dict(spec.levels))
    rows = _all_rows(spec, cohort)
    return [name for name in names if _names_subjects(rows, name, cohort.ids, name in categories)]


def _names_subjects(rows: _CovariateRows, name: str, ids: pd.Index, categorical: bool) -> bool:
    pairs = pd.DataFrame({"value": rows.frame[name], "id": ids[rows.subject]}).dropna().drop_duplicates()
    if not categorical:
        return bool((pairs["value"] == pd.to_numeric(pairs["id"], errors="coerce")).all())
    own = pairs.drop_duplicates("value", keep=False)  # the levels of one subject
    if len(own) > max(pairs["value"].nunique() / 2, 2):
        return True
    patterns = (rf"(?<![^\W_]){re.escape(label(each))}(?!\d)" for each in own["id"])
    return any(re.search(pattern, label(value)) for pattern, value in zip(patterns, own["value"], strict=True))


def anonymous(spec: Spec, cohort: Cohort) -> Spec:
    """The nearest specification that singles out no subject: without small clusters, and with rounded knots.

    A rare level of a covariate or of the strata is an error, since the model is another one without it.
    """
    rows = _all_rows(spec, cohort)
    markers = tuple(_anonymous_marker(marker, _marker_rows(cohort, k)) for k, marker in enumerate(spec.markers))
    event = spec.event and _anonymous_events(spec.event, cohort, rows)
    levels = []
    for name, labels in spec.levels:
        holders = rows.holders(rows.frame[name])
        levels.append((name, tuple(each for each in labels if holders.get(each, 0) >= FEWEST)))
    return replace(spec, markers=markers, event=event, levels=tuple(levels))


def _anonymous_marker(marker: Marker, rows: _CovariateRows) -> Marker:
    def anonymous_formula[Formula: (Marker, Submodel)](formula: Formula) -> Formula:
        fixed, *random = (_anonymous_design(design, rows) for design in (formula.fixed, *formula.random))
        return replace(formula, fixed=fixed, random=tuple(random))

    return replace(
        anonymous_formula(marker),
        submodels=tuple(anonymous_formula(submodel) for submodel in marker.submodels),
        clusters=tuple(_large_clusters(cluster, rows) for cluster in marker.clusters),
    )


def _anonymous_events(event: AnyEvent, cohort: Cohort, rows: _CovariateRows) -> AnyEvent:
    everything = Episodes.gather(cohort.episodes)
    times = np.append(everything.start, everything.stop)
    owner = np.tile(everything.subject, 2)
    # A Weibull hazard and an area may count from the origin, and no coefficient can make up for a long move of it.
    room = min(event.breaks[1] - event.origin, event.duration / 10)
    origin = _round_knot(event.origin, room, math.floor, times, owner)
    horizon = _round_knots(event.breaks, times, owner)[-1]
    parts = []
    for part in event.parts:
        if part.span:
            gaps = part.episodes(cohort).in_gap_time()
            rounded = replace(part, knots=_round_knots(part.knots, gaps.stop, gaps.subject), span=(origin, horizon))
        else:
            knots = origin, *_round_knots(part.knots, times, owner)[1:-1], horizon
            rounded = replace(part, knots=knots, time_zero=origin if part.time_zero == part.origin else part.time_zero)
        parts.append(_anonymous_event(rounded, cohort, rows))
    return parts[0] if isinstance(event, Event) else replace(event, parts=tuple(parts))


def _anonymous_event(event: Event, cohort: Cohort, rows: _CovariateRows) -> Event:
    episodes = event.episodes(cohort)
    for code, cause in enumerate(event.causes, start=1):
        if (subjects := len(np.unique(episodes.subject[episodes.outcome == code]))) < FEWEST:
            raise ValueError(
                f"Only {subjects} of the subjects have the event {cause!r}, so the file would identify subjects. Merge "
                f"it with another event or state, or count it as censoring, so that each has at least {FEWEST}."
            )
    if event.strata:
        sizes = np.bincount(event.strata.codes(cohort.subjects))
        if sizes.min() < FEWEST:
            raise _too_few(f"strata({event.strata.name}) is {event.strata.levels[sizes.argmin()]!r}", int(sizes.min()))
    return replace(
        event,
        covariates=_anonymous_design(event.covariates, rows),
        links=tuple(replace(link, by=link.by and _anonymous_design(link.by, rows)) for link in event.links),
    )


def _too_few(what: str, count: int) -> ValueError:
    return ValueError(
        f"{what} for only {count} of the subjects, so the file would identify subjects. Merge it with another level or "
        f"leave the term out, so that at least {FEWEST} share each level, and fit again."
    )


def _large_clusters(cluster: Cluster, rows: _CovariateRows) -> Cluster:
    holders = rows.holders(cluster.codes(rows.frame))
    keys = tuple(key for code, key in enumerate(cluster.keys) if holders.get(code, 0) >= FEWEST)
    if not keys:
        raise ValueError(
            f"The levels of {cluster.name!r} identify subjects, since none has {FEWEST} of them. Fit the model without "
            f"(1 | {cluster.name}) to save it for prediction alone."
        )
    return replace(cluster, keys=keys, design=_anonymous_design(cluster.design, rows))


def _anonymous_design(design: Design, rows: _CovariateRows) -> Design:
    for cells in _cells(design, rows):
        holders = rows.holders(*cells.values())
        if holders.min() < FEWEST:
            values = holders.index.to_frame().iloc[holders.argmin()]
            where = " and ".join(f"{name!r} is {few([value])}" for name, value in zip(cells, values, strict=True))
            raise _too_few(where, holders.min())
    _require_shared(design, rows)
    return replace(design, factors=tuple(_round_factor(factor, rows) for factor in design.factors))


def _require_shared(design: Design, rows: _CovariateRows) -> None:
    """Refuse coefficients that rest on one subject, as they do on a value far from all the others."""
    matrix = design.matrix(rows.frame)
    if not matrix.size:
        return
    matrix = np.column_stack([np.ones(len(matrix)), matrix - matrix.mean(axis=0)])
    basis = linalg.orth(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), rcond=1e-10)
    # A subject's leverage is the largest eigenvalue of its block of the hat matrix, and so at most that block's trace.
    trace = np.bincount(rows.subject, np.sum(basis**2, axis=1))
    for subject in np.flatnonzero(trace > _MOST_LEVERAGE):
        if np.linalg.norm(basis[rows.subject == subject], 2) ** 2 > _MOST_LEVERAGE:
            raise ValueError(
                f"The terms in {few(design.variables)} rest on one subject, whose values lie apart from all the "
                "others, so the file would identify subjects. Cap or merge that value, or simplify the term, and fit "
                "again."
            )


def _cells(design: Design, rows: _CovariateRows) -> Iterator[dict[str, pd.Series]]:
    """For each term, the values of those of its factors that divide the rows into groups, as a 0/1 column does too."""
    groups = {}
    for i, factor in enumerate(design.factors):
        values = evaluate(factor.expression, rows.columns, dict(factor.learned))
        if np.ndim(values) == 1 and (factor.levels or pd.Series(values).nunique() == 2):
            groups[i] = pd.Series(values)
    for term in dict.fromkeys(tuple(i for i, _ in product if i in groups) for product in design.products):
        if term:
            yield {design.factors[i].expression.label: groups[i] for i in term}


def _round_factor(factor: Factor, rows: _CovariateRows) -> Factor:
    learned = dict(factor.learned)
    for call in factor.expression.walk():
        if call.op in ("bs", "ns"):
            values = np.asarray(evaluate(call.args[0], rows.columns, learned))
            old = learned[call.text]
            new = list(_round_knots(old, values, rows.subject))
            typed = dict(call.options)  # these are in the formula, and are the user's choice
            if "knots" in typed:
                new[1:-1] = old[1:-1]
            if "Boundary.knots" in typed:
                new[0] = old[0]
                new[-1] = old[-1]
            learned[call.text] = tuple(new)
    return replace(factor, learned=tuple(sorted(learned.items())))


def _round_knots(knots: Sequence[float], values: np.ndarray, subject: np.ndarray) -> tuple[float, ...]:
    """The first is rounded down and the last up, so that the new knots cover the range of the old."""
    gaps = np.diff([-np.inf, *knots, np.inf])
    room = np.minimum(gaps[:-1], gaps[1:])
    directions: list[Callable[[float], int]] = [math.floor, *[round] * (len(knots) - 2), math.ceil]
    known = np.isfinite(values)
    return tuple(
        _round_knot(knot, gap, direction, values[known], subject[known])
        for knot, gap, direction in zip(knots, room, directions, strict=True)
    )


def _round_knot(
    knot: float, gap: float, direction: Callable[[float], int], values: np.ndarray, subject: np.ndarray
) -> float:
    """A round number near the knot that is the value either of no subject or of many.

    The grid is as coarse as the spread of the nearest FEWEST subjects, if the gap to the next knot allows. So the
    larger the study, and the more precise its curves, the less a knot moves.
    """
    tolerance = 1e-7 * gap

    def singles_out(point: float) -> bool:
        return point != 0 and 0 < len(np.unique(subject[np.abs(values - point) <= tolerance])) < FEWEST

    reach = pd.Series(np.abs(values - knot)).groupby(subject).min().nsmallest(FEWEST).max()
    if knot == 0 or (reach <= tolerance and not singles_out(knot)):
        return knot
    widest = min(max(2 * reach, 10 * tolerance), gap / _STEPS)
    unit = 10.0 ** math.floor(math.log10(widest))
    step = max(multiple * unit for multiple in (1, 2, 5) if multiple == 1 or multiple * unit <= widest)
    while True:
        nearest = direction(knot / step)
        onward = 1 if direction is math.ceil else -1
        for multiple in (nearest, nearest + onward):
            if not singles_out(point := float(f"{multiple * step:.15g}")):
                return point
        step /= 2  # the data are themselves rounded to this grid

"""Tables that a fitted model has not seen: rows to predict, and the histories of new subjects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesjm.data.cohort import Cohort, Episodes, Measurements
from bayesjm.data.columns import Table, absent, recode, sort_labels
from bayesjm.data.gaps import refuse_ties
from bayesjm.data.ids import as_index, match_ids, read_ids
from bayesjm.data.outcomes import Response, Survival
from bayesjm.data.plan import Plan
from bayesjm.data.records import assemble, canonical_order
from bayesjm.data.time_axis import is_after, snap
from bayesjm.errors import DataError
from bayesjm.formula.evaluate import Role, Values, evaluate
from bayesjm.formula.parse import parse_marker
from bayesjm.labels import few, fold
from bayesjm.spec.event import check_trajectories
from bayesjm.spec.held import check_first_values
from bayesjm.spec.landmark import read_landmark
from bayesjm.spec.model import Marker, Spec
from bayesjm.spec.new_events import check_rows_so_far, read_event_data


def read_rows(
    spec: Spec,
    new: Any,
    *,
    markers: Sequence[int],
    need_id: bool,
    need_trials: bool = False,
    known: Cohort | None = None,
) -> Cohort:
    """One visit with no response for each row of ``new``; ``source`` gives its position there.

    Without ``need_id`` each row is its own subject. A covariate that was fixed within subjects in the fit, and that
    ``new`` lacks, is looked up by id in ``known``. The column of another grouping factor is read if it can be had.
    """
    table = Table.of(new, "new", spec.reading)
    chosen = [spec.markers[k] if need_trials else spec.markers[k].for_mean for k in markers]
    required = {name for marker in chosen for name in marker.covariates}
    if need_trials and need_id and any(marker.serial_gap for marker in chosen):
        required.add(str(spec.time))
    columns: dict[str, Values] = {}
    for name in sorted(required.union(*(marker.variables for marker in chosen))):
        if name in table:
            columns[name] = table.read(name, _role(spec, name))
        elif known is not None and name in known.subjects and name not in spec.varying and spec.group in table:
            try:
                positions = match_ids(known.ids, _ids(table, spec.group))
            except DataError as error:
                if name in required:
                    raise DataError(f"new has no column {name!r}, and it cannot be looked up: {error}") from None
                continue
            values = known.subjects[name].array.take(positions)
            columns[name] = values if isinstance(values, pd.Categorical) else np.asarray(values)
        elif name in required:
            raise absent(name, [table])
    for name, values in columns.items():
        _refuse_missing(table, name, values)

    ids = pd.RangeIndex(len(table), name=spec.group)
    subject = np.arange(len(table))
    if need_id:
        own = _ids(table, spec.group)
        own = own.reorder_categories(sort_labels(own.categories))
        ids = as_index(list(own.categories), spec.group, table)
        subject = own.codes.astype(np.intp)
    trials = np.ones((len(table), len(spec.markers)))
    for k in markers if need_trials else ():
        trials[:, k] = _trials(spec.markers[k], table)

    codes = {name: np.asarray(getattr(values, "codes", values)) for name, values in columns.items()}
    time = codes.get(str(spec.time), np.zeros(len(table)))
    order = canonical_order(subject, time, [*codes.values(), *trials.T])
    first = order[np.searchsorted(subject[order], np.arange(len(ids)))]
    fixed = [name for name, own in codes.items() if name != spec.time and np.array_equal(own, own[first][subject])]
    asked = np.arange(len(table) if need_trials else 0)  # the rows at which a response is to be drawn
    cohort = Cohort(
        ids=ids,
        subjects=pd.DataFrame({name: columns[name][first] for name in fixed}, index=pd.RangeIndex(len(ids))),
        visits=pd.DataFrame(
            {name: values[order] for name, values in columns.items() if name not in fixed}, index=range(len(table))
        ),
        subject=subject[order],
        source=order,
        measurements=tuple(Measurements(asked, np.full(len(asked), np.nan), own[order[asked]]) for own in trials.T),
        episodes=(),
    )
    cohort = _with_fitted_levels(spec, event_free_until(spec, cohort, _origin(spec)))
    for marker in chosen:
        _check_designs(marker, cohort.frame())
    return cohort


def read_history(
    spec: Spec,
    history: Any,
    event_data: Any = None,
    *,
    landmark: float | None = None,
    outcomes: bool = False,
    check_units: bool = False,
) -> Cohort:
    """The records of new subjects, up to and including the landmark.

    Of a later visit only the time is read. Without ``outcomes`` the columns of Surv() are never read: everyone enters
    at the origin and is censored at the landmark, or without one at their last visit.
    """
    visits = Table.of(pd.DataFrame() if history is None else history, "history", spec.reading)
    at_origin = not outcomes and landmark is not None and read_landmark(spec, landmark) <= _origin(spec)
    events, tables = read_event_data(spec, event_data, needs_histories=not at_origin)
    plan = _plan(spec, events, outcomes)
    if len(visits):
        _require_markers(plan, visits)
    if landmark is not None:
        landmark = read_landmark(spec, landmark)
        times = visits.numbers(str(spec.time)) if len(visits) else np.zeros(0)
        duration = spec.event.duration if spec.event else _span(times)
        visits = visits.take(~is_after(times, landmark, duration))
    if not len(visits):
        visits = Table.of(pd.DataFrame({spec.group: np.zeros(0, int)}), "history")
    cohort = _with_fitted_levels(spec, assemble(plan, visits, tables)[0])
    if not plan.follows_up and spec.time is not None:
        # If a subject's first row was made from event_data, it holds from the start.
        time = cohort.visits[spec.time].to_numpy()
        time = np.where(_first_rows(cohort) & (cohort.source < 0), np.minimum(time, _origin(spec)), time)
        if landmark is not None:
            time = snap(time, landmark, duration)
            time = np.where(_changes(cohort), time, np.minimum(time, landmark))
        last_visit = np.full(len(cohort), -np.inf)
        np.maximum.at(last_visit, cohort.subject[~_changes(cohort)], time[~_changes(cohort)])
        end = np.maximum(last_visit, _origin(spec)) if landmark is None else np.full(len(cohort), landmark)
        check_rows_so_far(spec, events, cohort, end, check_units)
        cohort = event_free_until(spec, cohort.with_times(spec.time, time), end)
    for k, (marker, own) in enumerate(zip(spec.markers, cohort.measurements, strict=True)):
        _check_designs(marker, cohort.frame(own.visit))
        if marker.serial_gap:
            refuse_ties(cohort, k, str(spec.time), marker.name)
    if spec.event is not None and spec.time is not None and len(cohort):
        frame = cohort.at(np.arange(len(cohort)), spec.time, cohort.stop)
        for design in spec.event.designs:
            design.matrix(frame)
        for strata in (part.strata for part in spec.hazards if part.strata):
            strata.codes(frame)
        check_trajectories(spec, cohort)
        if outcomes or events[-1].formula.entry is None:  # otherwise the entry times are not known
            check_first_values(spec.event, cohort, spec.time)
    return cohort


def _origin(spec: Spec) -> float:
    return spec.event.origin if spec.event else 0.0


def _span(times: np.ndarray) -> float:
    return 0.0 if np.isnan(times).all() else float(np.nanmax(times) - np.nanmin(times))


def event_free_until(spec: Spec, cohort: Cohort, time: float | np.ndarray) -> Cohort:
    """The same subjects, at risk from the origin to the time but for their gaps, and with no event.

    What their start-stop rows say of later times is forgotten.
    """
    if spec.event is None:
        return cohort
    origin = np.full(len(cohort), spec.event.origin)
    end = np.maximum(origin, time)
    tables = 1 + len({part.table for part in spec.hazards if not part.ends_follow_up})
    *histories, episodes = cohort.episodes or [Episodes.one_each(origin, origin)] * tables
    known = [_history_until(own, end, spec) for own in histories]
    if (changes := _changes(cohort)).any():
        later = cohort.visits[str(spec.time)].to_numpy() > end[cohort.subject]
        cohort = cohort.keep_visits(np.flatnonzero(~(changes & later)))
    return replace(cohort, episodes=(*known, episodes.since(spec.event.origin).until(end).reaching(end)))


def _history_until(episodes: Episodes, end: np.ndarray, spec: Spec) -> Episodes:
    """Recurrences or stays, as they were known at the end. Each subject is then still in its last known state."""
    assert spec.event is not None
    ends = end[episodes.subject]
    start, stop = (snap(times, ends, spec.event.duration) for times in (episodes.start, episodes.stop))
    known = replace(episodes, start=start, stop=stop).cut(end)
    if not spec.states:
        return known.reaching(end)
    last = known.keep(known.last)
    state = np.where(last.outcome > 0, last.outcome - 1, last.state)
    return known.followed_by(replace(Episodes.one_each(np.maximum(last.stop, spec.event.origin), end), state=state))


def _first_rows(cohort: Cohort) -> np.ndarray:
    return np.diff(cohort.subject, prepend=-1) > 0


def _changes(cohort: Cohort) -> np.ndarray:
    """Whether each row of the visits only says that a covariate of the start-stop rows changed."""
    return (cohort.source < 0) & ~_first_rows(cohort)


def _plan(spec: Spec, events: tuple[Survival, ...], outcomes: bool) -> Plan:
    responses = tuple(
        Response(parse_marker(m.formula), m.family, m.link, m.support, m.max_count, m.categories) for m in spec.markers
    )
    needs = tuple(m.variables - {str(spec.time)} for m in spec.markers)
    hazard: set[str] = set()
    if (event := spec.event) is not None:
        for part in (*spec.hazard_designs, event.strata):
            hazard.update(part.variables if part else ())
        for marker in (spec.markers[k] for k in event.followed):
            hazard.update(name for factor in marker.clusters for name in factor.variables)
        hazard.discard(str(spec.time))
    roles = {name: _role(spec, name) for name in hazard.union(*needs)}
    varying = frozenset(hazard.intersection(spec.varying))
    plan = Plan(spec.group, spec.time, responses, needs, frozenset(hazard), roles, events, False, varying=varying)
    return replace(plan, outcomes=outcomes)


def _role(spec: Spec, name: str) -> Role:
    return "category" if name in dict(spec.levels) else "number"


def _check_designs(marker: Marker, frame: pd.DataFrame) -> None:
    for design in marker.all_designs:
        design.matrix(frame)


def _ids(table: Table, group: str) -> pd.Categorical:
    ids = read_ids(table, group)
    _refuse_missing(table, group, ids)
    return ids


def _refuse_missing(table: Table, name: str, values: Values) -> None:
    if pd.isna(values).any():
        raise DataError(f"{name!r} is missing in {table.where(pd.isna(values))}. Fill it in, or remove those rows.")


def _require_markers(plan: Plan, history: Table) -> None:
    """An absent marker counts as not measured. One that is merely spelt otherwise must not, and nor must all."""
    names = {name for response in plan.responses for name in response.roles}
    others = {fold(name) for name in history.positions if name not in names and name not in plan.roles}
    for name in sorted(names):
        if name not in history and fold(name) in others:
            raise absent(name, [history])
    needed = [name for response in plan.responses for name in response.formula.response[0].variables]
    if not any(name in history for name in needed):
        raise DataError(
            f"history has none of the model's markers: it needs a column {' or '.join(map(repr, needed))}, and has "
            f"{few(history.positions, 12)}. Rename the column. If nothing has been measured yet, add it with missing "
            "values, or give the covariates alone as event_data=."
        )


def _trials(marker: Marker, table: Table) -> np.ndarray:
    response = parse_marker(marker.formula).response
    if len(response) == 1:
        return np.ones(len(table))
    successes, failures = response
    # In cbind(y, n - y) the total is n, and new rows need not have y.
    parts = failures.args[:1] if failures.op == "-" and failures.args[1] == successes else response
    columns = {name: table.numbers(name) for part in parts for name in part.variables}
    total = np.broadcast_to(sum(np.asarray(evaluate(part, columns)) for part in parts), len(table))
    if (bad := ~((np.abs(total - np.round(total)) < 1e-8) & (total > 0.5))).any():
        raise DataError(
            f"The number of trials of {marker.name} must be a whole number from 1 up, but is {few(total[bad])} in "
            f"{table.where(bad)}."
        )
    return np.round(total)


def _with_fitted_levels(spec: Spec, cohort: Cohort) -> Cohort:
    """Give categoricals the levels of the fit. Only a grouping factor may have new ones."""
    event = spec.event
    closed = {name for marker in spec.markers for name in marker.covariates}
    closed.update(*(part.variables for part in (*event.designs, event.strata) if part) if event else ())

    def convert(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for name, levels in spec.levels:
            if name in frame:
                values = pd.Categorical(frame[name]).remove_unused_categories()
                unseen = sort_labels(set(values.categories) - set(levels))
                near = {fold(level) for level in levels}
                if refused := [level for level in unseen if name in closed or fold(level) in near]:
                    raise DataError(
                        f"{name!r} has levels that the model was not fitted to: {few(refused)}. "
                        f"It knows {few(levels, 10)}."
                    )
                frame[name] = recode(values.codes, list(values.categories), [*levels, *unseen])
        return frame

    return replace(cohort, subjects=convert(cohort.subjects), visits=convert(cohort.visits))

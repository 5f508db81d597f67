"""From formulas, tables and options to a specification and its cohort."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjm.data import outcomes, time_axis
from bayesjm.data.binding import bind_event, bind_marker
from bayesjm.data.cohort import Cohort
from bayesjm.data.columns import Table
from bayesjm.data.outcomes import Response, Support, Survival
from bayesjm.data.records import LeftOut, Plan
from bayesjm.data.screening import read_study
from bayesjm.data.subject import Group, choose_subject
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.encoding import Design, Grouping
from bayesjm.formula.evaluate import roles
from bayesjm.formula.parse import MarkerFormula, parse_event, parse_marker
from bayesjm.formula.syntax import Expression, column
from bayesjm.formula.terms import Terms
from bayesjm.labels import count, few
from bayesjm.spec import options
from bayesjm.spec.aliasing import aliased_columns, without_aliased
from bayesjm.spec.associations import ASSOCIATIONS
from bayesjm.spec.baselines import BASELINES
from bayesjm.spec.event import build_event, check_hazard_terms, check_trajectories
from bayesjm.spec.held import check_first_values, check_functions_of_time
from bayesjm.spec.identify import check_links, check_rank
from bayesjm.spec.model import Association, Marker, Spec

__all__ = ["LeftOut", "read_model"]


def read_model(
    formulas: list[str],
    event_formula: str | None,
    data: Any,
    event_data: Any = None,
    *,
    families: Sequence[tuple[str, str, Support, float]],
    time: str | None = None,
    association: Any = "value",
    baseline: str = "spline",
    knots: Any = None,
    hazard_nodes: int = 4,
    causes: Any = None,
    censored: Any = None,
    distribution: str = "normal",
    components: int = 1,
    correlated: bool = True,
    subject: str | None = None,
    missing: str = "error",
    check_units: bool = True,
    held: Any = (),
    check_codes: bool = True,
    check_duplicates: bool = True,
) -> tuple[Spec, Cohort, LeftOut]:
    """Validate a model and its tables.

    ``families`` holds each marker's (family, link, support, largest count). Without an event formula, ``association``,
    ``baseline`` and ``hazard_nodes`` are not read. The other arguments are those of ``bayesjm.joint``.
    """
    visits = Table.of(data, "data")
    subjects = None if event_data is None else Table.of(event_data, "event_data")
    tables = [visits] if subjects is None else [visits, subjects]
    responses = tuple(replace(r, formula=bind_marker(r.formula, tables)) for r in _responses(formulas, families))
    parsed = [response.formula for response in responses]
    drop = options.choice("missing", missing, ("error", "drop")) == "drop"
    if not options.flag("correlated", correlated) and len(parsed) == 1:
        raise FormulaError("correlated=False separates several markers. For one, write (1 + t || id).")
    if not isinstance(time, str) and (time is not None or event_formula is not None):
        raise FormulaError(f"time must name the column of visit times, as in time='year', not {time!r}.")
    survival = None
    links = []
    if event_formula is None:
        for name, value in {"event_data": event_data, "knots": knots, "causes": causes, "censored": censored}.items():
            if value is not None:
                raise FormulaError(f"{name}= needs an event formula.")
    else:
        survival = options.read_causes(bind_event(parse_event(event_formula), tables), causes, censored)
        links = options.read_associations(association, [formula.name for formula in parsed])
        if BASELINES[options.choice("baseline", baseline, list(BASELINES))].parametric and knots is not None:
            raise FormulaError("A Weibull baseline has no knots. Leave knots= out, or choose 'spline' or 'piecewise'.")
        hazard_nodes = options.whole("hazard_nodes", hazard_nodes, 1, options.MAX_NODES)
        check_hazard_terms(survival.formula, parsed, links, str(time))

    group, own = choose_subject(parsed, visits, subjects, subject)
    plan = replace(_plan(responses, survival, links, group, own, time), drop=drop)
    checks = options.flag("check_codes", check_codes), options.flag("check_duplicates", check_duplicates)
    cohort, left_out, reading = read_study(plan, tables, [link.by for _, link in links], *checks)
    if len(cohort) < 2:
        raise DataError(
            f"A mixed model needs at least 2 subjects, but {group!r} gives {len(cohort)} with usable rows. "
            + "".join(f"{line}. " for line in left_out.lines())
        )
    markers = tuple(_marker(k, response, families[k][1], own, cohort) for k, response in enumerate(responses))
    event = None
    if survival is not None and time is not None:
        if options.flag("check_units", check_units):
            time_axis.check_strays(cohort, time, survival.formula)
            time_axis.check_units(cohort, time, survival.formula.stop.label)
        event = build_event(survival, links, cohort, time, baseline, knots, hazard_nodes)
        event = replace(
            event,
            codes=outcomes.status_codes(survival, [visits] if subjects is None else [subjects, visits]),
            varying=tuple(name for name in cohort.visits if name in plan.hazard),
        )
        time_axis.check_entry(cohort, time, survival.formula)
        stepwise = options.read_held(held)
        if unknown := [name for name in stepwise if name not in plan.hazard]:
            raise FormulaError(f"held names {few(unknown)}, which is not a covariate that the hazard reads.")
        check_functions_of_time(event, cohort, time, stepwise)
        check_first_values(event, cohort, time)
        check_trajectories([markers[k] for k in event.followed], cohort, time)
    parts = [group, *(marker.name for marker in markers), *(event.causes if event else ())]
    if twice := [part for part in parts if parts.count(part) > 1]:
        raise FormulaError(f"{few(twice)} would name two parts of the summary. Rename the column or the cause.")
    dtypes = {**cohort.subjects.dtypes, **cohort.visits.dtypes}
    levels = tuple((name, tuple(dtype.categories)) for name, dtype in dtypes.items() if dtype == "category")
    spec = Spec(group, time, markers, event, distribution, components, bool(correlated), levels, tuple(cohort.visits))
    check_links(spec, cohort)
    return replace(spec, reading=reading), cohort, replace(left_out, aliased=aliased_columns(spec))


def _responses(formulas: list[str], families: Sequence[tuple[str, str, Support, float]]) -> tuple[Response, ...]:
    if not formulas or len(formulas) != len(families):
        raise FormulaError(
            f"Give one family for each formula: got {count(len(formulas), 'formula')} and {len(families)}."
        )
    responses = tuple(
        Response(parse_marker(text), family, support, max_count)
        for text, (family, _, support, max_count) in zip(formulas, families, strict=True)
    )
    for response in responses:
        formula = response.formula
        if len(formula.response) == 2 and response.support != "trials":
            raise FormulaError(f"{formula.name} needs family='binomial', not {response.family!r}.")
        if sum(other.formula.response == formula.response for other in responses) > 1:
            raise FormulaError(f"{formula.name!r} has more than one formula.")
    return responses


def _plan(
    responses: tuple[Response, ...],
    survival: Survival | None,
    links: list[tuple[int, Association]],
    group: str,
    own: set[Group],
    time: str | None,
) -> Plan:
    def names(expressions: Sequence[Expression]) -> frozenset[str]:
        return frozenset(name for expression in expressions for name in expression.variables if name != time)

    terms: list[Expression] = []
    clusters = []
    needs = []
    for response in responses:
        formula = response.formula
        clusters.append([column(name) for bar in formula.bars if bar.group not in own for name in bar.group])
        terms += [*formula.trajectory, *formula.offsets]
        needs.append(names([*formula.trajectory, *formula.offsets, *clusters[-1]]))
    groupings = [name for own_clusters in clusters for name in own_clusters]
    hazard = []
    if survival is not None:
        hazard = [*survival.formula.terms.factors, *(column(link.by) for _, link in links if link.by)]
        terms += hazard
        strata = [column(name) for name in survival.formula.strata]
        groupings += strata
        hazard += strata
        for k, link in links:
            if ASSOCIATIONS[link.kind].follows_marker:
                hazard += [*responses[k].formula.trajectory, *clusters[k]]
    if group in names(terms):
        raise FormulaError(f"{group!r} identifies the subjects, so it cannot also be a covariate.")
    wanted = {name: role for name, role in (roles(groupings, "as_given") | roles(terms)).items() if name != time}
    return Plan(group, time, responses, tuple(needs), names(hazard), wanted, survival, training=True)


def _marker(position: int, response: Response, link: str, own: set[Group], cohort: Cohort) -> Marker:
    """Train a marker's designs on the visits at which it was observed."""
    formula: MarkerFormula = response.formula
    rows = np.flatnonzero(~np.isnan(cohort.y[:, position]))
    values = cohort.y[rows, position] / cohort.trials[rows, position]
    if not len(rows) or np.ptp(values) == 0:
        state = f"is {values[0]:g} in every row" if len(rows) else "is missing in every row"
        raise DataError(f"The response {formula.name!r} {state}, so there is nothing to model.")
    if response.support == "real" and np.bincount(cohort.subject[rows]).max() == 1:
        raise DataError(
            f"No {cohort.ids.name!r} has more than one value of {formula.name!r}, so the subjects' effects cannot be "
            "told from the residuals. Give the data in long form, one row a visit, and check the id column."
        )
    frame = cohort.frame(rows)
    fixed = without_aliased(Design.train(formula.fixed, frame), frame)
    check_rank(fixed.matrix(frame), fixed.columns, repr(formula.name))
    offset = Design.train(Terms(formula.offsets, tuple((i,) for i in range(len(formula.offsets)))), frame)
    offset.matrix(frame)
    random: list[Design] = []
    for bar in formula.bars:
        if bar.group in own:
            design = Design.train(bar.terms, frame)
            separate = [design.select([i]) for i in range(len(design.columns))]
            random += separate if bar.independent else [without_aliased(design, frame)]
    effects = [name for design in random for name in design.columns]
    if twice := [name for name in effects if effects.count(name) > 1]:
        raise FormulaError(
            f"{formula.text!r} has the random effect {few(twice)} twice. A term has an intercept unless it starts "
            "with 0, as in (1 | id) + (0 + t | id)."
        )
    check_rank(np.hstack([design.matrix(frame) for design in random]), effects, f"{formula.name!r}'s random effects")
    clusters = tuple(Grouping.train(bar.group, frame) for bar in formula.bars if bar.group not in own)
    for cluster in clusters:
        if len(cluster.levels) < 2:
            raise DataError(f"(1 | {cluster.name}) needs at least 2 groups, but there is only {few(cluster.levels)}.")
    return Marker(
        formula.name,
        formula.text,
        response.family,
        link,
        response.support,
        response.max_count,
        fixed,
        offset,
        tuple(random),
        clusters,
    )

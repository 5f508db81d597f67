"""The events' formulas and options, checked before any subject is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from bayesjm.data.binding import bind_event, bind_terms
from bayesjm.data.columns import Table
from bayesjm.data.outcomes import Survival
from bayesjm.data.subject import Group
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.parse import EventFormula, MarkerFormula, parse_event, parse_modifier
from bayesjm.formula.syntax import CATEGORIES, column
from bayesjm.formula.terms import Terms
from bayesjm.labels import few, label
from bayesjm.spec import options
from bayesjm.spec.associations import EVERY_KIND
from bayesjm.spec.baselines import BASELINES
from bayesjm.spec.model import Association
from bayesjm.spec.time_terms import has_trend

MAX_EVENTS = 20
MAX_STATES = 12

type Links = list[tuple[int, Association]]  # each with its marker's position


@dataclass(frozen=True, kw_only=True)
class EventOptions:
    """The event's arguments of ``bayesjm.joint``, not yet checked. Without a formula there is no event."""

    formula: str | None = None
    data: Any = None
    name: str | None = None
    association: Any = "value"
    baseline: str = "spline"
    knots: Any = None
    hazard_nodes: int = 4
    causes: Any = None
    censored: Any = None
    held: Any = ()
    check_units: bool = True
    exact_times: bool = False
    recurrent: bool = False
    timescale: str = "calendar"
    state: str | None = None


class ReadEvent(NamedTuple):
    """An event whose formula and options have been checked."""

    given: EventOptions
    survival: Survival
    links: Links
    shared: tuple[str, ...]  # the recurrent events whose frailties it reads


def event_tables(given: Sequence[EventOptions]) -> list[Table]:
    """Each once, though several events may share one."""
    frames = {id(each.data): each for each in reversed(given) if each.data is not None}
    if len(frames) == 1:
        return [Table.of(each.data, "event_data") for each in frames.values()]
    return [Table.of(each.data, f"the table of {each.name or each.formula!r}") for each in frames.values()]


def read_events(
    given: Sequence[EventOptions], tables: list[Table], markers: Sequence[MarkerFormula], time: str
) -> list[ReadEvent]:
    """With the recurrent ones first. `tables` are the visits and then the `event_tables`."""
    if given[0].formula is None:
        first = given[0]
        others = {"event_data": first.data, "knots": first.knots, "causes": first.causes, "censored": first.censored}
        if needless := [name for name, value in others.items() if value is not None]:
            raise FormulaError(f"{needless[0]}= needs an event formula.")
        return []
    if len(given) > MAX_EVENTS:
        raise FormulaError(f"There are {len(given)} events, and the limit is {MAX_EVENTS}.")
    given = sorted(given, key=lambda each: not options.flag("recurrent", each.recurrent))
    survivals = [_survival(each, tables) for each in given]
    names = [each.name for each in survivals]
    if twice := [name for name in names if names.count(name) > 1]:
        raise FormulaError(f"Two events would be called {twice[0]!r}. Give each a name: bayesjm.Event(..., name=...).")
    for each in survivals if len(survivals) > 1 else ():
        if each.state or each.formula.interval:
            kind = "A multi-state model" if each.state else "An interval-censored event"
            raise FormulaError(f"{kind} cannot be combined with other events.")
    recurrent = {each.name: each for each in survivals if each.recurrent}
    events = []
    for own, survival in zip(given, survivals, strict=True):
        of_markers, shared = _frailties(own.association, survival, recurrent)
        links = options.read_associations(of_markers, [marker.name for marker in markers])
        survival = replace(survival, modifiers={link.by: _modifier(link.by, tables) for _, link in links if link.by})
        _check_terms(survival, markers, links, time, own.timescale == "gap")
        events.append(ReadEvent(own, survival, links, shared))
    return events


def _survival(given: EventOptions, tables: list[Table]) -> Survival:
    formula = bind_event(parse_event(str(given.formula)), tables)
    baseline = BASELINES[options.choice("baseline", given.baseline, list(BASELINES))]
    if baseline.parametric and given.knots is not None:
        choices = " or ".join(repr(name) for name, kind in BASELINES.items() if not kind.parametric)
        raise FormulaError(f"A {baseline.wording} baseline has no knots. Leave knots= out, or choose {choices}.")
    options.whole("hazard_nodes", given.hazard_nodes, 1, options.MAX_NODES)
    if given.name is not None and not (isinstance(given.name, str) and given.name.strip()):
        raise FormulaError(f"An event's name must be text, not {given.name!r}.")
    if given.name and (given.causes is not None or given.state is not None):
        kind = "causes=, each cause" if given.state is None else "state=, each transition"
        raise FormulaError(f"With {kind} names its own part, so leave out name={given.name!r}.")
    if options.choice("timescale", given.timescale, ["calendar", "gap"]) == "gap" and not given.recurrent:
        raise FormulaError("timescale='gap' needs recurrent=True.")
    table = next((j for j, each in enumerate(tables[1:]) if each.frame is given.data), None)
    if given.recurrent or given.state is not None:
        _check_history(given, formula, has_table=table is not None)
    if given.state is None:
        survival = options.read_causes(formula, given.causes, given.censored)
    else:
        survival = _with_states(formula, given, tables[1 + (table or 0)])
    name = event_name(formula, given.name, given.causes)
    return replace(survival, name=name, table=table, recurrent=bool(given.recurrent))


def event_name(formula: EventFormula, name: str | None, causes: Any) -> str:
    """The one that was given, or else that of its first cause or of its status."""
    if name:
        return name
    if causes is not None:
        return options.labels("causes", causes)[0]
    return "event" if formula.interval else formula.status.variables[0]


def _check_history(given: EventOptions, formula: EventFormula, has_table: bool) -> None:
    kind = "recurrent=True" if given.recurrent else "state="
    if given.recurrent and given.state is not None:
        raise FormulaError("Give recurrent=True or state=, not both. A multi-state model may return to a state.")
    if formula.entry is None or formula.interval or not has_table:
        raise FormulaError(f"{kind} needs Surv(start, stop, status), and a table of those rows as data=.")
    if given.causes is not None:
        raise FormulaError(f"{kind} takes no causes=. Give them to the event that they belong to, in bayesjm.Event.")


def _with_states(formula: EventFormula, given: EventOptions, table: Table) -> Survival:
    """The states in which there are stays, with the commonest first, and then the absorbing ones."""
    if not isinstance(given.state, str) or formula.status.op != "column":
        raise FormulaError("state= must name the column of each stay's state, and Surv() that of the next state.")
    stays, ends = (pd.Series(table.read(name, "as_given")).dropna() for name in (given.state, formula.status.value))
    counts = stays.astype(object).map(label).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    reached = sorted(set(map(label, ends.unique())) - set(counts.index))
    if given.censored is None and "0" not in reached:
        raise FormulaError(
            f"Say which value of {formula.status.label!r} means that a stay ended with no change of state, as in "
            f"censored='none'. Apart from the states in {given.state!r}, it holds {few(reached, 10) or 'nothing'}."
        )
    censored = options.labels("censored", 0 if given.censored is None else given.censored)
    states = [*counts.index, *(state for state in reached if state not in censored)]
    if both := [state for state in states if state in censored]:
        raise DataError(f"{few(both)} means censoring, so it cannot also be a state in {given.state!r}.")
    if len(states) > MAX_STATES:
        raise DataError(f"There are {len(states):,} states ({few(states)}), and the limit is {MAX_STATES}.")
    return Survival(formula, tuple(states), censored, state=given.state, transient=len(counts))


def _frailties(association: Any, survival: Survival, recurrent: dict[str, Survival]) -> tuple[Any, tuple[str, ...]]:
    """The associations with markers, and the recurrent events whose frailties this event reads."""
    if not isinstance(association, Mapping):
        return association, ()
    shared = []
    for name in (name for name in recurrent if name in association and name != survival.name):
        if association[name] not in ("shared", "none"):
            raise FormulaError(f"The association with {name!r} is 'shared' or 'none', not {association[name]!r}.")
        if association[name] == "none":
            continue
        if not recurrent[name].formula.bars:
            raise FormulaError(f"{name!r} has no frailty to share. Add a term such as (1 | id) to its formula.")
        if survival.formula.bars:
            raise FormulaError(f"{survival.name!r} has a frailty of its own, so it cannot also share that of {name!r}.")
        shared.append(name)
    return {name: kind for name, kind in association.items() if name not in recurrent}, tuple(shared)


def check_frailty(survival: Survival, subject: set[Group], group: str) -> None:
    bars = survival.formula.bars
    if bars and not survival.recurrent:
        raise FormulaError(
            "The formula of an event takes no random terms, unless it is recurrent. Use association='shared', or "
            "strata()."
        )
    if len(bars) > 1 or any(bar.terms.factors or bar.group not in subject for bar in bars):
        raise FormulaError(f"The only random term that {survival.name!r} can have is a frailty, (1 | {group}).")


def _modifier(by: str, tables: list[Table]) -> Terms:
    """A column's name needs no backticks here."""
    if any(by in table for table in tables):
        return Terms((column(by),), ((), (0,)))
    return bind_terms(parse_modifier(by), tables)


def _check_terms(
    survival: Survival, markers: Sequence[MarkerFormula], links: Links, time: str, in_gap_time: bool
) -> None:
    """What the formulas alone rule out."""
    event = survival.formula
    factors = survival.covariates
    if not in_gap_time and has_trend(event.terms, time):
        raise FormulaError(f"The baseline hazard already depends on {time!r}: use it in interactions and steps only.")
    if time in event.strata:
        raise FormulaError(f"strata() needs a column that is fixed for each subject, not {time!r}.")
    used = {*event.strata, *(name for factor in factors for name in factor.variables)}
    allowed = {time, *(event.entry.variables if event.entry else ())}  # age at entry may also be a covariate
    if both := [name for name in event.variables if name in used - allowed]:
        raise FormulaError(f"{few(both)} is on both sides of {event.text!r}.")
    for k, link in links:
        marker = markers[k]
        kind = EVERY_KIND[link.kind]
        if kind.needs_trend and not any(time in factor.variables for factor in marker.trajectory):
            raise FormulaError(f"{marker.name!r} has no {kind.name}, since its formula does not use {time!r}.")
        read = marker.part(kind.parameter)
        if kind.parameter and (read is marker or not read.bars):
            raise FormulaError(
                f"The association {kind.name!r} needs subjects to differ in the {kind.parameter} of {marker.name!r}. "
                f"Give it random effects, as in bayesjm.Marker(..., {kind.parameter}='~ (1 | id)')."
            )
        if kind.follows_marker:
            factors += read.trajectory
    for factor in factors:
        if factor.op in CATEGORIES and factor.args[0].op == "column" and factor.variables == (time,):
            raise FormulaError(
                f"The hazard needs values between visits, which {factor.text} does not have. "
                f"Use a spline such as ns({time}, 3), or association='shared'."
            )

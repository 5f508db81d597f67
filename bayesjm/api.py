"""The two ways to build a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayesjm.data.outcomes import Support
from bayesjm.errors import FormulaError
from bayesjm.formula.parse import parse_event
from bayesjm.inference.problem import Problem
from bayesjm.labels import few
from bayesjm.likelihood.effects.shapes import resolve_distribution
from bayesjm.likelihood.families import require_parameters, resolve
from bayesjm.model import Model
from bayesjm.spec.build import read_model
from bayesjm.spec.event_options import StatedEvent, own_options
from bayesjm.spec.marker_options import MarkerOptions, as_marker, parameter_formulas
from bayesjm.spec.model import Association
from bayesjm.spec.stated_events import EventOptions, event_name

type Markers = str | MarkerOptions | Sequence[str | MarkerOptions]
type Associations = str | Association | Sequence[str | Association]


def glmm(
    formula: Markers,
    data: Any,
    family: str | Sequence[str] = "gaussian",
    *,
    link: str | Sequence[str | None] | None = None,
    distribution: str = "normal",
    components: int | None = None,
    priors: Mapping[Any, Any] | None = None,
    time: str | None = None,
    subject: str | None = None,
    correlated: bool = True,
    missing: str = "error",
    check_codes: bool = True,
    check_duplicates: bool = True,
) -> Model:
    """Build a generalised linear mixed model.

    Parameters
    ----------
    formula
        In lme4's notation, such as ``"y ~ t + (1 + t | id)"``. A list gives several markers. A Gaussian marker with
        a detection limit is ``censored(y, left=below)``, with ``right=`` as well or instead. A `bayesjm.Marker` adds
        serial correlation, or a formula for a parameter of the family such as sigma.
    data
        A pandas or polars data frame with a row for each visit.
    family
        ``"gaussian"``, ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"negativebinomial"``, ``"t"``, ``"gamma"``,
        ``"beta"``, ``"betabinomial"``, ``"zero_inflated_poisson"``, ``"zero_inflated_negativebinomial"``,
        ``"hurdle_poisson"``, ``"hurdle_negativebinomial"``, ``"hurdle_lognormal"`` or ``"ordinal"``; or one for each
        marker.
    link
        ``"logit"`` (the default), ``"probit"`` or ``"cloglog"`` for a Bernoulli or binomial marker. An ordinal
        marker takes the first two.
    distribution
        Of b_i: ``"normal"``, ``"t"``, ``"skewnormal"``, ``"mixture"`` or ``"flexible"``.
    components
        Of a mixture: 2 (the default) or 3.
    priors
        PyMC distributions keyed by the summary's labels, such as ``{("y", "t"): pm.Normal.dist(0, 1)}``.
        A key may also be a term, or ``"*"`` for all of a part's coefficients, and a prior may be a function.
    time
        The column of visit times, for plots and checks over time.
    subject
        The grouping factor that identifies subjects, where a formula has several and it is not plain.
    correlated
        Whether the effects of different formulas may correlate: those of two markers, or of a mean and its sigma.
    missing
        ``"drop"`` leaves out rows that lack a covariate, id or time, which are otherwise an error. A row that lacks
        its response is always left out, and counted.
    check_codes, check_duplicates
        False accepts outlying values such as -999, which look like codes for a missing value, or rows that repeat
        others as if the table had been merged twice. The choice also holds for the tables given to prediction.

    Raises
    ------
    DataError, FormulaError
        With the column or the subjects at fault.
    """
    spec, cohort, left_out = read_model(
        *_markers(formula, family, link),
        data,
        EventOptions(),
        time=time,
        subject=subject,
        correlated=correlated,
        missing=missing,
        check_codes=check_codes,
        check_duplicates=check_duplicates,
        **resolve_distribution(distribution, components),
    )
    return Model(Problem.build(spec, cohort, priors), left_out.lines(), priors)


def joint(
    formula: Markers,
    event_formula: str | StatedEvent | Sequence[str | StatedEvent],
    data: Any,
    event_data: Any = None,
    *,
    time: str,
    family: str | Sequence[str] = "gaussian",
    link: str | Sequence[str | None] | None = None,
    association: Associations | Mapping[str, Associations] = "value",
    baseline: str = "spline",
    knots: int | Sequence[float] | None = None,
    hazard_nodes: int = 4,
    causes: Sequence[Any] | None = None,
    censored: Any = None,
    distribution: str = "normal",
    components: int | None = None,
    priors: Mapping[Any, Any] | None = None,
    subject: str | None = None,
    correlated: bool = True,
    missing: str = "error",
    check_units: bool = True,
    held: str | Sequence[str] = (),
    exact_times: bool = False,
    check_codes: bool = True,
    check_duplicates: bool = True,
) -> Model:
    """Build a joint model of markers and a time to event. Arguments not listed here are those of `glmm`.

    Parameters
    ----------
    event_formula
        Such as ``"Surv(years, death) ~ drug + strata(sex)"``; ``Surv(entry, time, status)`` for delayed entry,
        which age or calendar time needs. A covariate that changes holds each value from just after its visit.
        A `bayesjm.Event` gives it a name, a table or other options of its own, and makes it recurrent or a set of
        transitions between states. A list gives several: recurrent events, and competing ones that end follow-up.
    event_data
        A row for each subject, or start-stop rows. It may be left out when `data` repeats a subject's one row.
        Several events may have a dict of tables, by their names.
    time
        The column of visit times, on the same axis as the event time.
    association
        What the hazard reads of each marker's linear predictor: ``"value"``, ``"slope"``, ``"area"``, ``"average"``,
        ``"shared"`` (b_i itself) or ``"none"``; or ``"variability"``, its log sigma. A `bayesjm.Association` adds a
        lag, a window or an interaction, which may be with time. Give a list for several, or a dict by marker, in
        which a marker that is not named has ``"value"``.
    baseline
        ``"spline"`` (penalised), ``"weibull"`` or ``"piecewise"``.
    knots
        The baseline's number of intervals, or its interior knots. By default, 5 intervals with equally many events,
        and for a spline more where the hazard changes sharply.
    hazard_nodes
        Quadrature nodes in each panel of the hazard's integral. `Fit.diagnose` says if more are needed.
    causes, censored
        For competing risks: the values of the status that are events, and the one that means censored.
    check_units
        False accepts times that look like slips: visits that cover so little of the follow-up that the tables seem to
        differ in their unit, or a few times that lie far from all the others.
    held
        Columns that really change only at the visits, such as a dose that is raised by plan. Without this, a column
        that follows time closely is refused, since it would have to be written in the formula.
    exact_times
        True accepts event times on a coarse grid, such as whole years, as exact. Otherwise they are refused, since
        they usually stand for intervals: see ``Surv(left, right, type="interval2")``.
    """
    shared = EventOptions(
        data=event_data,
        association=association,
        baseline=baseline,
        knots=knots,
        hazard_nodes=hazard_nodes,
        causes=causes,
        censored=censored,
        held=held,
        exact_times=exact_times,
        check_units=check_units,
    )
    spec, cohort, left_out = read_model(
        *_markers(formula, family, link),
        data,
        _events(event_formula, shared),
        time=time,
        subject=subject,
        correlated=correlated,
        missing=missing,
        check_codes=check_codes,
        check_duplicates=check_duplicates,
        **resolve_distribution(distribution, components),
    )
    return Model(Problem.build(spec, cohort, priors), left_out.lines(), priors)


def _events(stated: Any, shared: EventOptions) -> list[EventOptions]:
    """An event's own options come before those that `joint` has for all."""
    listed = list(stated) if isinstance(stated, list | tuple) else [stated]
    events = [each if isinstance(each, StatedEvent) else StatedEvent(each) for each in listed]
    if not events:
        raise FormulaError("A joint model needs an event, such as 'Surv(time, status) ~ x'.")
    for event in events:
        if not isinstance(event.formula, str):
            raise FormulaError(
                f"The event's formula must be text, such as 'Surv(time, status) ~ x', not {event.formula!r}."
            )
    if isinstance(shared.data, Mapping) and len(events) > 1:
        events = _with_tables(events, shared.data)
    elif shared.data is not None and not any(event.data is None or event.data is shared.data for event in events):
        raise FormulaError(
            f"{events[0]!r} has a table of its own, so event_data would not be read. Give one of the two."
        )
    return [replace(shared, **own_options(event)) for event in events]


def _with_tables(events: list[StatedEvent], tables: Mapping[str, Any]) -> list[StatedEvent]:
    """Each event with the table that has its name, or that of its first cause."""
    names = [event_name(parse_event(each.formula), each.name, each.causes) for each in events]
    wanted = [name for name, each in zip(names, events, strict=True) if each.data is None]
    if set(tables) != set(wanted):
        raise FormulaError(
            f"event_data has tables for {few(tables, 20)}, but the events with no table of their own are "
            f"{few(wanted, 20) or 'none'}. Give each event's table once."
        )
    return [replace(each, data=tables.get(name, each.data)) for name, each in zip(names, events, strict=True)]


def _markers(formula: Any, family: Any, link: Any) -> tuple[list[MarkerOptions], list[tuple[str, str, Support, float]]]:
    """The markers, and the family of each."""
    markers = [as_marker(each) for each in (formula if isinstance(formula, list | tuple) else [formula])]

    def each(name: str, value: Any, default: str | None) -> list[Any]:
        """A marker's own choice comes first, but no argument may be lost to it."""
        listed = isinstance(value, list | tuple)
        values = list(value) if listed else [value] * len(markers)
        if len(values) != len(markers):
            raise FormulaError(f"{name} has {len(values)} entries for {len(markers)} formulas.")
        own = [getattr(marker, name) for marker in markers]
        lost = [
            given not in (None, default) and its not in (None, given) for given, its in zip(values, own, strict=True)
        ]
        if any(lost) and (listed or all(lost)):
            k = lost.index(True)
            raise FormulaError(f"{name}={values[k]!r} contradicts {markers[k]!r}. Give the {name} once.")
        return [given if its is None else its for given, its in zip(values, own, strict=True)]

    pairs = zip(each("family", family, "gaussian"), each("link", link, None), strict=True)
    families = [resolve(*pair) for pair in pairs]
    for marker, (name, *_) in zip(markers, families, strict=True):
        require_parameters(name, parameter_formulas(marker))
    return markers, families

"""The events' part of a specification, as it is learned from the cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesjm.data import time_axis
from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.data.columns import Table
from bayesjm.data.ids import which
from bayesjm.data.intervals import refuse_coarse_times
from bayesjm.data.outcomes import Survival, status_codes
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.encoding import Design, Grouping, Product
from bayesjm.formula.terms import Terms
from bayesjm.labels import few
from bayesjm.spec import options
from bayesjm.spec.aliasing import without_aliased
from bayesjm.spec.associations import EVERY_KIND
from bayesjm.spec.baselines import BASELINES
from bayesjm.spec.held import check_changes_at_events, check_first_values, check_functions_of_time
from bayesjm.spec.identify import check_links, check_rank
from bayesjm.spec.knots import baseline_knots, with_knots_of
from bayesjm.spec.marker_zero import with_zeros
from bayesjm.spec.model import AnyEvent, Event, Events, HazardLink, Spec
from bayesjm.spec.stated_events import ReadEvent
from bayesjm.spec.time_terms import is_spanned, is_step, with_steps, with_trend

MAX_STRATA = 100
_FRAILTY = Design(columns=("Intercept",), products=((),))


def with_events(
    spec: Spec, cohort: Cohort, events: list[ReadEvent], tables: list[Table], covariates: frozenset[str]
) -> Spec:
    """Add the events to the markers' specification. The hazards read the `covariates`, directly or through a marker."""
    time = str(spec.time)
    given, last, *_ = events[-1]  # the options that are read here are those of all the events
    if options.flag("check_units", given.check_units):
        time_axis.check_strays(cohort, time, last.formula)
        time_axis.check_units(cohort, time, last.formula.stop.label)
        for episodes, each in zip(cohort.episodes, events, strict=False):
            if each.survival.recurrent:
                time_axis.check_recurrence_units(cohort, episodes, each.survival.name)
    if last.state:
        _check_stays(cohort, last)
    parts = []
    for each, blank in _blank_parts(events, cohort):
        own_table = [] if each.survival.table is None else [tables[1 + each.survival.table]]
        blank = replace(
            blank,
            codes=status_codes(each.survival, [*own_table, tables[0]]),
            varying=tuple(name for name in cohort.visits if name in covariates),
            time_zero=0.0 if blank.span else time_axis.weibull_time_zero(cohort),
        )
        parts.append(with_zeros(spec, _train(blank, each, cohort, time), cohort))
    if not options.flag("exact_times", given.exact_times):
        for episodes, each in zip(cohort.episodes, [*events[: len(cohort.episodes) - 1], events[-1]], strict=True):
            refuse_coarse_times(episodes, each.survival.formula, each.survival.is_history)
    spec = replace(spec, event=_together(parts, last))
    time_axis.check_entry(cohort, time, last.formula)
    held = options.read_held(given.held)
    if unknown := [name for name in held if name not in covariates]:
        raise FormulaError(f"held names {few(unknown)}, which is not a covariate that the hazard reads.")
    check_changes_at_events(parts[0], cohort, time, held)
    check_functions_of_time(parts[0], cohort, time, held)
    check_first_values(parts[0], cohort, time)
    check_trajectories(spec, cohort)
    for part in parts:
        check_links(spec, part, cohort)
    return spec


def _blank_parts(events: list[ReadEvent], cohort: Cohort) -> Iterator[tuple[ReadEvent, Event]]:
    """Each event or transition with its name and its place among the episodes, but no terms yet."""
    span = float(cohort.entry.min()), float(cohort.stop.max())
    first_code = 1
    for position, each in enumerate(events):
        given, survival, _, shared = each
        causes = survival.causes or (survival.name,)
        nodes = int(given.hazard_nodes)
        blank = Event(survival.formula.text, causes, Design(), None, (), given.baseline, span, nodes, survival.censored)
        blank = replace(blank, shared=shared, random=(_FRAILTY,) * len(survival.formula.bars))
        if survival.state:
            stays = cohort.episodes[0]
            for state, outcome in np.unique(np.column_stack([stays.state, stays.outcome]), axis=0).tolist():
                if outcome:
                    name = f"{causes[state]} -> {causes[outcome - 1]}"
                    yield each, replace(blank, causes=(name,), table=0, first_code=outcome, state=state)
        elif survival.recurrent:
            yield each, replace(blank, table=position, span=span if given.timescale == "gap" else None)
        else:
            yield each, replace(blank, first_code=first_code)
            first_code += len(causes)


def _together(parts: list[Event], last: Survival) -> AnyEvent:
    if last.state:
        absorbing = last.causes[last.transient :]
        return Events(tuple(parts), absorbing, parts[0].nodes, last.causes, last.state)
    if len(parts) == 1 and parts[0].ends_follow_up:
        return parts[0]
    return Events(
        tuple(parts), tuple(name for part in parts if part.ends_follow_up for name in part.causes), parts[0].nodes
    )


def _check_stays(cohort: Cohort, survival: Survival) -> None:
    stays = cohort.episodes[0]
    origin = cohort.entry.min()
    if (late := np.flatnonzero(time_axis.is_after(cohort.entry, origin, cohort.stop.max() - origin))).size:
        raise DataError(
            f"In a multi-state model everyone must be followed from the same time, {origin:g}, but the first stay "
            f"begins later for {which(cohort.ids, late)}. Count time from each subject's entry, and make the age or "
            "the date at entry a covariate."
        )
    for state, name in enumerate(survival.causes):
        own = stays.keep(stays.state == state)
        if len(own.subject) and not own.outcome.any():
            raise DataError(
                f"There is no transition out of {name!r}, in which {which(cohort.ids, own.subject)} stay. If it is "
                "an absorbing state, remove those rows: the stay that leads to it is the last."
            )
        if not len(own.subject) and (state < survival.transient or not np.any(stays.outcome == 1 + state)):
            raise DataError(f"No subject with complete data is ever in {name!r}. Remove the rows that name it.")


def _train(blank: Event, read: ReadEvent, cohort: Cohort, time: str) -> Event:
    """The event's designs and knots, learned from the cohort."""
    given, survival, links, _ = read
    episodes = blank.episodes(cohort)
    formula = survival.formula
    events = np.bincount(episodes.outcome, minlength=len(blank.causes) + 1)[1:]
    if not events.all():
        what = f"of cause {blank.causes[np.argmin(events)]!r} " if survival.causes else ""
        raise DataError(f"There are no events {what}in {formula.status.label!r}. Check how the status is coded.")
    if changing := [name for name in formula.strata if name in cohort.visits]:
        raise DataError(f"strata() needs a column that is fixed for each subject, but {few(changing)} changes.")

    def training(variables: Sequence[str]) -> pd.DataFrame:
        """One row a subject, unless a covariate changes: then each visit's too."""
        subject = np.arange(len(cohort))
        at = cohort.stop
        if any(name in cohort.visits and name != time for name in variables):
            subject = np.append(subject, cohort.subject)
            at = np.append(at, np.maximum(cohort.visits[time], blank.origin))
        return cohort.just_before(subject, time, at)

    smooth = BASELINES[given.baseline].smooth
    if blank.span:
        gaps = episodes.in_gap_time()
        points = baseline_knots(given.knots, gaps, (0.0, float(gaps.stop.max())), smooth)
    else:
        points = baseline_knots(given.knots, episodes, (blank.origin, blank.horizon), smooth)

    def without_intercept(terms: Terms, where: str, strata: Grouping | None = None) -> Design:
        frame = training([name for factor in terms.factors for name in factor.variables])
        steps = {product for product in terms.products if is_step((terms.factors[i] for i in product), time)}
        if steps or not blank.ends_follow_up:  # the ends of follow-up may all lie on one side of a step, or be equal
            frame[time] = _telling_times(terms, episodes, len(frame))
        # The baseline stands for the intercept and for any function of time, so code the terms as if those were there.
        timed = {i for i, factor in enumerate(terms.factors) if factor.variables == (time,) and not blank.span}
        margins = [tuple(i for i in product if i in timed) for product in terms.products]
        design = Design.train(Terms(terms.factors, tuple(dict.fromkeys([*margins, *terms.products]))), frame)
        baseline = BASELINES[given.baseline](points, blank.time_zero)

        def is_needed(k: int, product: Product) -> bool:
            if any(i not in timed for i, _ in product):
                return True
            is_stated = tuple(i for i, _ in product) in steps
            return is_stated and not is_spanned(design.select([k]), baseline, time, blank.origin, blank.horizon)

        kept = [k for k, product in enumerate(design.products) if is_needed(k, product)]
        design = without_aliased(design.select([0, *kept]), frame)
        matrix = design.matrix(frame)
        names = list(design.columns)
        if strata is not None:  # each stratum has its own baseline, which absorbs whatever is constant within it
            matrix = np.insert(matrix, [1], strata.codes(frame)[:, None] == np.arange(1, len(strata.levels)), axis=1)
            names[1:1] = [f"strata({strata.name})"] * (len(strata.levels) - 1)
        check_rank(matrix, names, where)
        return design.select(range(1, len(design.columns)))

    def modifier(by: str) -> Design:
        """The columns by which an association is multiplied. Time may be one: no baseline stands for that product."""
        terms = survival.modifiers[by]
        frame = training([name for factor in terms.factors for name in factor.variables])
        frame[time] = _telling_times(terms, episodes, len(frame))
        design = without_aliased(Design.train(terms, frame), frame)
        check_rank(design.matrix(frame), design.columns, f"by={by!r}")
        return design.select(range(1, len(design.columns)))

    strata = Grouping.train(formula.strata, cohort.subjects) if formula.strata else None
    if strata is not None and len(strata.levels) > MAX_STRATA:
        raise DataError(f"strata({strata.name}) has {len(strata.levels)} levels; the limit is {MAX_STRATA}.")
    terms = with_steps(formula.terms, survival.modifiers.values(), time)
    if blank.span and any(EVERY_KIND[link.kind].time_power > 0 for _, link in links):
        terms = with_trend(terms, time)
    covariates = without_intercept(terms, "the event", strata)
    tied = tuple(HazardLink(k, link, modifier(link.by) if link.by else None) for k, link in links)
    if given.knots is None and smooth and not blank.span:
        points = with_knots_of([knot for link in tied if link.by for knot in link.by.knots(time)], points)
    return replace(blank, covariates=covariates, strata=strata, links=tied, knots=points)


def _telling_times(terms: Terms, episodes: Episodes, size: int) -> np.ndarray:
    """So many times, spread as the events are, so that a spline in time has its knots where the data can bend it.

    They reach from the start of follow-up to its end, unless a logarithm might then have no value.
    """
    times = np.quantile(episodes.placed().stop[episodes.outcome > 0], np.linspace(0, 1, size))
    times[-1] = episodes.stop.max()
    if not any(node.op in ("log", "log2", "log10", "/") for factor in terms.factors for node in factor.walk()):
        times[0] = episodes.start.min()
    return np.random.default_rng(0).permutation(times)  # they must not follow the subjects' other covariates


def check_trajectories(spec: Spec, cohort: Cohort) -> None:
    """The hazard reads a marker for every subject and from the start, also where it was not observed."""
    assert spec.event is not None
    time = str(spec.time)
    everyone = np.arange(len(cohort))
    frames = [cohort.at(everyone, time, cohort.entry), cohort.at(everyone, time, cohort.stop)]
    if cohort.visits.shape[1] > 1:
        frames.append(cohort.frame())
    for link in (link for link in spec.event.links if link.kind.follows_marker):
        try:
            for frame in frames:
                for design in spec.read_by(link).designs:
                    design.matrix(frame)
        except DataError as error:
            name = spec.markers[link.marker].name
            raise DataError(f"The hazard needs {name!r} for every subject at all times, but {error}") from None

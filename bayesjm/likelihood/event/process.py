"""An event's process: for each cause, log h(t) = baseline(t) + covariates(t) · γ + Σ α × association(t).

An episode's log-likelihood is log h at its event, if it ends in one, less ∫ h dt. With the integral as a sum over
nodes, both are rows of a Poisson density: an event is a count of 1 with no exposure, and a node a 0 with its weight.
An event that is only known to lie in (left, right] has survival to left, and then log(1 - exp(-∫ h dt)) over that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.data.panels import Nodes, Spans, whole
from bayesjm.errors import FormulaError
from bayesjm.kernels.densities import INTERVAL
from bayesjm.likelihood.blocks import RowBlock, Term
from bayesjm.likelihood.event.cumulative_hazard import CumulativeHazard
from bayesjm.likelihood.event.hazards import PANELS, Hazards
from bayesjm.likelihood.event.priors import set_event_defaults
from bayesjm.likelihood.linear import LinearPredictor
from bayesjm.likelihood.marker import MarkerProcess
from bayesjm.likelihood.process import Defaults, Process, sum_in_words
from bayesjm.spec.model import Event, HazardLink, Spec
from bayesjm.spec.parameters import POSITIVE, REAL, Parameter, Parameters
from bayesjm.spec.priors import Prior

_GAP = " time since the last event"  # a column of the frames of an event in gap time


@dataclass(frozen=True)
class Cause:
    """The indices in θ of one cause's parameters."""

    baselines: tuple[range, ...]  # for each stratum
    smoothing: tuple[int, ...]  # for each stratum, if the baseline is penalised
    gamma: range
    alpha: tuple[np.ndarray, ...]  # for each link: (1 + interaction column, the association's own term)
    loadings: range  # for each frailty that it shares with another event

    @property
    def associations(self) -> list[int]:
        """Every α, link after link."""
        return [int(index) for alpha in self.alpha for index in alpha.flat]

    @property
    def coefficients(self) -> list[int]:
        """Every coefficient of its log hazard."""
        return [*chain(*self.baselines), *self.gamma, *self.associations, *self.loadings]


class EventProcess(Process, Hazards):
    event: Event
    causes: list[Cause]

    def __init__(self, spec: Spec, event: Event, markers: Sequence[MarkerProcess], parameters: Parameters) -> None:
        super().__init__(spec, event.name)
        self.event = event
        self.markers = markers
        self.time_column = str(spec.time)
        self.baseline = event.baseline_hazard
        frailties = [spec.qualified(name, "Intercept") for name in event.shared]
        self.shared = [spec.effects.index(label) for label in frailties]  # in b_i
        self._shared_terms = [f"shared({label})" for label in frailties]
        plain = [term for link in event.links for term in self._association_terms(link)[0]]
        if twice := [term for term in plain if plain.count(term) > 1]:
            raise FormulaError(f"{twice[0]} is given twice. Give it once: with by=, it is in the model by itself too.")
        first = len(parameters)
        self.causes = [self._add_cause(cause, parameters) for cause in event.causes]
        self.indices = range(first, len(parameters))

    def _add_cause(self, cause: str, parameters: Parameters) -> Cause:
        event = self.event
        baseline = self.baseline

        def add(variable: str, terms: Sequence[str], **details: Any) -> range:
            prefix = f"{cause}: " if len(self.spec.event_parts) > 1 else ""
            return parameters.add([Parameter(cause, term, variable, prefix + term, **details) for term in terms])

        gamma = add("gamma", event.covariates.columns)
        alpha = [
            np.array([add("alpha", terms) for terms in self._association_terms(link)], int) for link in event.links
        ]
        loadings = add("alpha", self._shared_terms)
        baselines = []
        smoothing: list[int] = []
        for stratum in [f"{event.strata.name}={level}: " for level in event.strata.levels] if event.strata else [""]:
            if baseline.penalised:
                smoothing += add("baseline", [f"{stratum}smoothing"], bounds=POSITIVE, shown=False)
            first = len(parameters)
            for term in baseline.terms:
                label = stratum + term
                add(
                    "baseline",
                    [f"{label} (baseline)" if label in event.covariates.columns else label],
                    bounds=POSITIVE if term in baseline.positive else REAL,
                    parent=smoothing[-1] if term in baseline.penalised else -1,
                    shown=baseline.parametric,
                )
            baselines.append(range(first, len(parameters)))
        return Cause(tuple(baselines), tuple(smoothing), gamma, tuple(alpha), loadings)

    def _association_terms(self, link: HazardLink) -> list[list[str]]:
        """Those of the association itself, and then of its product with each column of `by`."""
        marker = self.markers[link.marker]
        effects = [self.spec.effects[effect] for effect in marker.effects]
        terms = link.kind.terms(marker.name, effects, link.options)
        return [terms, *([f"{term}:{column}" for term in terms] for column in link.by_columns)]

    def frame(self, cohort: Cohort, subject: np.ndarray, time: np.ndarray) -> pd.DataFrame:
        """What the hazard reads of each of the subjects at its time."""
        frame = cohort.just_before(subject, self.time_column, time)
        if self.event.span:
            renewal = cohort.episodes[self.event.table].renewed(subject, np.nextafter(time, -np.inf))
            frame[_GAP] = np.maximum(time - renewal, 0)
        return frame

    def predictors(self, cohort: Cohort, subject: np.ndarray, time: np.ndarray) -> list[LinearPredictor]:
        return self.predictors_given(self.frame(cohort, subject, time), cohort, subject, time)

    def predictors_given(
        self, frame: pd.DataFrame, cohort: Cohort, subject: np.ndarray, time: np.ndarray
    ) -> list[LinearPredictor]:
        """The markers are read at the times, and everything else from the frame."""
        event = self.event
        baseline_matrix, offset = self.baseline_matrix(frame)
        columns = [*event.covariates.matrix(frame).T, *baseline_matrix]
        frailty = [Term(z, effect=effect) for z, effect in zip(self.effect_columns(frame), self.effects, strict=True)]
        readings = [reading for link in event.links for reading in self._readings(link, cohort, subject, time, frame)]
        predictors = []
        for cause in self.causes:
            terms = [Term(*pair) for pair in zip(columns, chain(cause.gamma, *cause.baselines), strict=True)]
            for reading, alpha in zip(readings, cause.associations, strict=True):
                terms += [term._replace(other=alpha) for term in reading]
            terms += [Term(np.ones(len(time)), j, effect=k) for j, k in zip(cause.loadings, self.shared, strict=True)]
            predictors.append(LinearPredictor(offset, terms + frailty))
        return predictors

    def _readings(
        self, link: HazardLink, cohort: Cohort, subject: np.ndarray, time: np.ndarray, frame: pd.DataFrame
    ) -> list[list[Term]]:
        """For each α of a link, the terms whose sum it multiplies."""
        marker = self.markers[link.marker]
        lagged = self.event.lagged(link, time)
        levels = pd.DataFrame()
        read = marker.part(link.kind.parameter)
        if marker.clusters and link.kind.follows_marker:
            levels = cohort.just_before(subject, self.time_column, lagged)
        plain = []
        for columns in link.kind.read(self.spec.trajectory_of(link, cohort), subject, lagged):
            plain.append([term for term in read.terms(list(columns), levels) if term.column.any()])
        centred = [[*plain[0], Term(-self.event.reading_at_zero(link, time))]] if link.zero else plain
        _, *from_zero = link.from_zero(self.time_column)
        products = [
            [term._replace(column=term.column * by) for term in terms]
            for by, is_centred in zip(link.by.matrix(frame).T if link.by else (), from_zero, strict=True)
            for terms in (centred if is_centred else plain)
        ]
        return centred + products

    def baseline_matrix(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """`Baseline.columns` at the frame's times, with the columns once for each stratum."""
        columns, offset = self.baseline.columns(frame[_GAP if self.event.span else self.time_column].to_numpy())
        if strata := self.event.strata:
            codes = strata.codes(frame)
            columns = np.concatenate([columns * (codes == level) for level in range(len(strata.levels))])
        return columns, offset

    def cumulative_baseline(
        self,
        thetas: np.ndarray,
        coefficients: range,
        times: np.ndarray,
        edges: np.ndarray,
        level: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """(draw, time): the integral of the baseline × exp(level(t)), on its own clock. Panels also end at `edges`."""
        event = self.event
        ends, position = np.unique(times, return_inverse=True)
        spans = whole(np.array(event.knots[:1]), ends[-1:]).cut(np.union1d(ends, edges))
        zero = event.time_zero if self.baseline.parametric else event.knots[0]
        nodes = spans.nodes(event.nodes, zero, self.baseline.parametric)
        columns, offset = self.baseline.columns(nodes.time)
        values = np.exp(thetas[:, coefficients] @ columns + offset + level(nodes.time))  # apart, each may overflow
        between_times = CumulativeHazard(nodes.weight, np.searchsorted(ends, nodes.time), len(ends))
        return np.cumsum(between_times(values.T), axis=0)[position].T

    def row_blocks(self, cohort: Cohort) -> list[RowBlock]:
        """A block for each cause. If the event ends follow-up, it counts from the origin: see `entry_row_blocks`."""
        episodes = self.event.episodes(cohort)
        if self.event.ends_follow_up:
            episodes = episodes.since(self.event.origin)
        blocks = self._row_blocks(cohort, *self.record_points(cohort, episodes.known_part()))
        if episodes.width.any():
            nodes = self.nodes(self.panels(cohort, episodes.unknown_part()))
            subject = episodes.subject[nodes.owner]
            first = np.diff(nodes.owner, prepend=-1) > 0
            (predictor,) = self.predictors(cohort, subject, nodes.time)
            blocks.append(RowBlock(INTERVAL, range(0), subject, first, nodes.weight, *predictor))
        return blocks

    def survival_blocks(self, cohort: Cohort) -> list[RowBlock]:
        """Those of the integral alone."""
        episodes = self.event.episodes(cohort)
        episodes = episodes.since(self.event.origin) if self.event.ends_follow_up else episodes
        return self._row_blocks(cohort, *self.record_points(cohort, replace(episodes, outcome=0 * episodes.outcome)))

    def entry_row_blocks(self, cohort: Cohort) -> list[RowBlock]:
        """Survival from the origin to entry, if anyone enters late."""
        if not self.event.ends_follow_up or np.all(cohort.entry <= self.event.origin):
            return []
        until_entry = Episodes.one_each(np.full(len(cohort), self.event.origin), cohort.entry)
        return self._row_blocks(cohort, *self.record_points(cohort, until_entry))

    def cut(self, spans: Spans, cohort: Cohort, subject: np.ndarray) -> Spans:
        event = self.event
        spans = spans.cut(self._breaks)
        if event.span:
            renewal = cohort.episodes[event.table].renewed(subject[spans.owner], spans.lo)
            spans = replace(spans, renewal=renewal).cut_after_renewal(self._gap_breaks)
        by_lag = {0.0: list(event.designs)}
        for link in event.links:
            for delay in link.delays if link.kind.follows_marker else ():
                by_lag.setdefault(delay, []).extend(self.spec.read_by(link).designs)
        for lag, designs in by_lag.items():
            spans = spans.cut_at_changes(cohort, subject, self.time_column, designs, event.origin, lag)
        return spans

    def nodes(self, spans: Spans) -> Nodes:
        zero = self.event.time_zero if self.baseline.parametric else self.event.origin
        return spans.nodes(self.event.nodes, zero if spans.renewal is None else spans.renewal, self.baseline.parametric)

    @cached_property
    def _breaks(self) -> np.ndarray:
        """The times at which everyone's panels end."""
        event = self.event
        points = [event.origin, event.horizon] if self.baseline.parametric else list(event.breaks)
        points += [knot for design in event.designs for knot in design.knots(self.time_column)]
        for link in event.links:
            if link.kind.follows_marker:
                designs = self.spec.read_by(link).designs
                knots = [knot for design in designs for knot in design.knots(self.time_column)]
                points += [knot + delay for knot in (*knots, event.origin) for delay in link.delays]
        return self._no_wider_than_a_panel(np.unique(np.maximum(points, event.origin)))

    @cached_property
    def _gap_breaks(self) -> np.ndarray:
        """The same, in the time since the last event."""
        return np.array(() if self.baseline.parametric else self.event.knots[1:])

    def _no_wider_than_a_panel(self, edges: np.ndarray) -> np.ndarray:
        pieces = np.ceil(np.diff(edges) / self.event.duration * PANELS - 1e-9).astype(int)
        parts = [np.linspace(lo, hi, n + 1)[1:] for lo, hi, n in zip(edges[:-1], edges[1:], pieces, strict=True)]
        return np.concatenate(parts)

    def residuals(self, kind: str, cohort: Cohort, thetas: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(cause, draw, subject), given b of shape (draw, subject, effect).

        The "cox_snell" residual is the cumulative hazard over the time at risk, and the "martingale" one is the number
        of events less that. Of an event's interval, the first counts a random part and the second the expected one.
        """
        episodes = self.event.episodes(cohort)
        values = self._cumulative(cohort, episodes.known_part(), thetas, b)
        if episodes.width.any():
            # Within the interval, the cumulative hazard at the event is a standard exponential that is cut off there.
            mass = self._cumulative(cohort, episodes.unknown_part(), thetas, b)
            if kind == "martingale":
                values += 1 - 1 / special.exprel(mass)
            else:
                values -= np.log1p(np.random.default_rng(0).random(mass.shape) * np.expm1(-mass))
        if kind == "martingale":
            values = (episodes.outcome == 1 + np.arange(len(self.causes))[:, None, None]) - values
        totals = np.zeros((len(cohort), *values.T.shape[1:]))
        np.add.at(totals, episodes.subject, values.T)
        return totals.T

    def _cumulative(self, cohort: Cohort, episodes: Episodes, thetas: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(cause, draw, episode): the integral of the hazard."""
        nodes = self.nodes(self.panels(cohort, episodes))
        rows = self.rows_at(cohort, episodes.subject[nodes.owner], nodes.time)
        integral = CumulativeHazard(nodes.weight, nodes.owner, len(episodes.subject))
        return np.stack([integral(self.hazards(rows, *draw).T).T for draw in zip(thetas, b, strict=True)], axis=1)

    def set_defaults(self, cohort: Cohort, defaults: Defaults) -> None:
        set_event_defaults(self, cohort, defaults)

    def reported_shifts(self, theta: Any) -> dict[int, np.ndarray | float]:
        baselines = [own for cause in self.causes for own in cause.baselines] if self.baseline.parametric else []
        return {intercept: self.baseline.intercept_shift(theta[..., others]) for intercept, *others in baselines}

    def units(self) -> dict[int, str]:
        """For each α, what it is the log hazard ratio for."""
        return {
            index: unit
            for cause in self.causes
            for index, unit in zip(
                [*cause.associations, *cause.loadings], self._association_units().values(), strict=True
            )
        }

    def _association_units(self) -> dict[str, str]:
        units: dict[str, str] = {}
        for link in self.event.links:
            marker = self.spec.markers[link.marker]
            unit = link.kind.unit.format(
                marker=marker.name if link.kind.parameter else marker.linear_scale, time=self.time_column
            )
            plain, *products = self._association_terms(link)
            units |= dict.fromkeys(plain, unit)
            for terms, column in zip(products, link.by_columns, strict=True):
                units |= dict.fromkeys(terms, f"{unit} and unit of {column}")
        return units | dict.fromkeys(self._shared_terms, "unit of that frailty")

    def equations(self) -> list[str]:
        event = self.event
        units = self._association_units()
        terms = ["log baseline", *sum_in_words("γ", event.covariates.columns), *sum_in_words("α", tuple(units))]
        terms += sum_in_words("b", tuple(self.spec.effects[effect] for effect in self.effects))
        each = f", for each of {', '.join(event.causes)}" if len(event.causes) > 1 else ""
        baseline = f"  the baseline is {self.baseline.wording}"
        if event.span:
            baseline += " in the time since the last event"
        if not self.baseline.parametric:
            baseline += f", with knots at {', '.join(map(self._in_words, event.knots))}"
        elif event.time_zero:
            baseline += f" in the time since {self._in_words(event.time_zero)}"
        if event.strata:
            baseline += f", one for each {event.strata.name}"
        title = f"{event.name}: {event.formula}" if len(self.spec.hazards) > 1 else event.formula
        lines = [title + ", recurrent" * event.recurrent, f"  log hazard = {' + '.join(terms)}{each}", baseline]
        if event.origin and event.ends_follow_up:
            lines.append(
                f"  the population is those with no event by the earliest entry, {self._in_words(event.origin)}"
            )
        if event.varying:
            lines.append(f"  held at the last value between visits: {', '.join(event.varying)}")
        lines += [f"  {term} is per {unit}" for term, unit in units.items()]
        for link in (link for link in event.links if link.zero):
            (term,), *_ = self._association_terms(link)
            lines.append(f"  {term} is measured from a typical level, {link.zero:.4g}")
        return lines

    def _in_words(self, time: float) -> str:
        """To three digits of the time since the origin, so that calendar years keep their fractions."""
        elapsed = time - self.event.knots[0] or self.event.duration
        decimals = 2 - int(np.floor(np.log10(abs(elapsed))))
        return f"{round(time, decimals):.12g}"

    def counts(self, cohort: Cohort) -> list[str]:
        episodes = self.event.episodes(cohort)
        events = np.bincount(episodes.outcome, minlength=1 + len(self.causes))[1:]
        named = [f"{count:,} events ({cause})" for cause, count in zip(self.event.causes, events, strict=True)]
        if not self.event.ends_follow_up:
            return [f"{named[0]} in {len(np.unique(episodes.subject[episodes.outcome > 0])):,} subjects"]
        if self.name != self.spec.hazards[-1].name:  # the last event says the rest
            return [", ".join(named)]
        lines = [", ".join([*named, f"{np.count_nonzero(cohort.cause == 0):,} censored"])]
        if late := np.count_nonzero(cohort.entry > self.event.origin):
            lines.append(f"{late:,} subjects enter late")
        if unsure := np.count_nonzero(episodes.width):
            lines.append(f"{unsure:,} events are only known to lie in an interval")
        if interrupted := len(np.unique(episodes.subject[~episodes.first])):
            lines.append(f"{interrupted:,} subjects have gaps in their time at risk")
        return lines

    def describe_prior(self, parameter: Parameter, prior: Prior, parent: str) -> tuple[str, str]:
        if parent:
            return f"{parameter.term}, ...", f"Normal(mu=0, sigma=a multiple of {parent})"
        text = str(prior)
        if prior.centring:
            text += " within the data, not at 0" if parameter.variable == "alpha" else " along the mean trajectory"
        if parameter.variable == "baseline" and self.baseline.parametric and parameter.bounds == REAL:
            text += ", for the log hazard at a quarter of the follow-up"
        return parameter.term, text

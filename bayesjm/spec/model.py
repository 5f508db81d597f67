"""What a model is, apart from its data and priors. It holds no subject's rows or ids."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesjm.data.categories import Categories
from bayesjm.data.cohort import Cohort, Episodes
from bayesjm.data.columns import Reading
from bayesjm.data.outcomes import Support, has_hurdle
from bayesjm.formula.encoding import Design, Grouping
from bayesjm.spec.associations import EVERY_KIND, AssociationKind, Trajectory
from bayesjm.spec.baselines import BASELINES, Baseline

_INTERCEPT = Design(columns=("Intercept",), products=((),))


@dataclass(frozen=True)
class Association:
    """How a marker enters the hazard.

    Parameters
    ----------
    kind
        ``"value"``, ``"slope"``, ``"area"``, ``"average"``, ``"shared"`` or ``"variability"``. The last is the
        subject's log sigma, and needs a marker with random effects in its ``sigma=``.
    lag
        The hazard at t reads the marker at t - lag, in the data's unit of time, but never before follow-up begins.
    by
        A covariate or any right side with which the association interacts. With ``"ns(year, 2)"``, its hazard ratio
        is a smooth curve in time. The association itself stays in the model.
    window
        An area or an average covers only so much of the most recent time, and not all the follow-up so far.
    """

    kind: str
    lag: float = 0.0
    by: str | None = None
    window: float | None = None


@dataclass(frozen=True)
class Submodel:
    """The formula of a parameter of a marker's family, such as sigma. Its designs are as a `Marker`'s."""

    parameter: str
    formula: str
    fixed: Design
    offset: Design
    random: tuple[Design, ...]

    @property
    def link(self) -> str:
        return "logit" if self.parameter == "zero_probability" else "log"

    @property
    def effects(self) -> tuple[str, ...]:
        return tuple(column for design in self.random for column in design.columns)

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.fixed, *self.random


@dataclass(frozen=True)
class Cluster(Grouping):
    """A grouping factor other than the subject, with the columns that have a random effect at each of its levels."""

    design: Design = _INTERCEPT  # its effects may correlate, and are independent of all others


@dataclass(frozen=True)
class Marker:
    """One longitudinal outcome."""

    name: str  # as written left of the ~
    formula: str
    family: str
    link: str
    support: Support
    max_count: float  # the largest response that the family takes
    fixed: Design
    offset: Design  # its columns are summed; it has none when the formula has no offset()
    random: tuple[Design, ...]  # the subject's effects: correlated within one design, independent across them
    clusters: tuple[Cluster, ...]  # such as (1 + t | centre)
    categories: Categories = field(default_factory=Categories)  # of an ordinal marker; no other has any
    censored: bool = False  # whether its formula has detection limits
    submodels: tuple[Submodel, ...] = ()  # in the order of the family's parameters
    serial_gap: float = 0.0  # the lag at which θ holds its errors' serial correlation; 0 if they are independent

    @property
    def linear_scale(self) -> str:
        """What its linear predictor is, in words."""
        if self.categories:
            return f"{self.name} on its latent {self.link} scale"
        if has_hurdle(self.family):
            return f"log({'median' if self.support == 'nonnegative' else 'rate'} of {self.name}, past its hurdle)"
        return self.name if self.link == "identity" else f"{self.link}(mean of {self.name})"

    @property
    def effects(self) -> tuple[str, ...]:
        return tuple(column for design in self.random for column in design.columns)

    @property
    def designs(self) -> tuple[Design, ...]:
        """Those of its trajectory: the fixed one, the subject's random ones, and then those of further factors."""
        return self.fixed, *self.random, *(cluster.design for cluster in self.clusters)

    @property
    def formulas(self) -> "tuple[Marker | Submodel, ...]":
        """Itself and its submodels, whose effects follow each other in b_i."""
        return self, *self.submodels

    @property
    def all_designs(self) -> tuple[Design, ...]:
        """Those of all its formulas, offsets included."""
        return tuple(design for formula in self.formulas for design in (*formula.designs, formula.offset))

    def part(self, parameter: str) -> "Marker | Submodel":
        """The submodel of a parameter, or itself if there is none."""
        return next((own for own in self.submodels if own.parameter == parameter), self)

    def moves_mean(self, submodel: Submodel) -> bool:
        """Whether the mean response depends on that parameter."""
        return submodel.link == "logit" or has_hurdle(self.family)

    @property
    def for_mean(self) -> "Marker":
        """Without the submodels that only concern its spread."""
        return replace(self, submodels=tuple(filter(self.moves_mean, self.submodels)))

    @property
    def covariates(self) -> frozenset[str]:
        """The columns that its designs and its offsets read."""
        return frozenset(name for design in self.all_designs for name in design.variables)

    @property
    def variables(self) -> frozenset[str]:
        """Its covariates, and the columns of its further factors."""
        return self.covariates.union(*(factor.variables for factor in self.clusters))


@dataclass(frozen=True)
class HazardLink:
    """An association tied to its marker and, for an interaction, to the covariate's coding."""

    marker: int
    association: Association
    by: Design | None  # no intercept column
    zero: float = 0.0  # the level of the marker from which it is measured: see `bayesjm.spec.marker_zero`

    @property
    def kind(self) -> AssociationKind:
        return EVERY_KIND[self.association.kind]

    @property
    def by_columns(self) -> tuple[str, ...]:
        return self.by.columns if self.by else ()

    def from_zero(self, time: str) -> list[bool]:
        """Whether the plain α, and then that of each column of `by`, measures the marker from `zero`.

        In a product with a covariate, that would only change the meaning of the covariate's own coefficient, unless it
        is an area's.
        """
        of_time = [self.by.reads_only(j, time) for j in range(len(self.by_columns))] if self.by else []
        return [True, *(each or self.kind.time_power > 0 for each in of_time)]

    @property
    def options(self) -> str:
        """As its terms show them."""
        given = {"lag": self.association.lag, "window": self.association.window}
        return "".join(f", {name}={value:g}" for name, value in given.items() if value)

    @property
    def delays(self) -> list[float]:
        """The hazard is not smooth so long after any time at which the trajectory is not."""
        lag = self.association.lag
        return [lag, lag + self.association.window] if self.association.window else [lag]


@dataclass(frozen=True)
class Event:
    """A time-to-event outcome with one formula. Every cause has its own coefficients for the same terms."""

    formula: str
    causes: tuple[str, ...]  # the summary's parts: the status column alone, or each competing cause
    covariates: Design  # coded as if it had an intercept, and then without that column
    strata: Grouping | None
    links: tuple[HazardLink, ...]
    baseline: str  # a key of BASELINES
    knots: tuple[float, ...]  # increasing, from the earliest entry to the last follow-up
    nodes: int  # quadrature nodes in each panel of the hazard's integral
    censored: tuple[str, ...] = ()  # with named causes, the values of the status column that are not events
    codes: tuple[float | str, ...] = ()  # a value of the status column for censoring and then for each cause
    varying: tuple[str, ...] = ()  # the hazard's covariates that change within a subject, and hold their last value
    time_zero: float = 0.0  # from which a Weibull baseline counts time
    random: tuple[Design, ...] = ()  # the subject's effects in its log hazard, a frailty
    shared: tuple[str, ...] = ()  # the recurrent events whose frailties it reads
    table: int = -1  # its position among a cohort's episodes. The events that end follow-up share the last
    first_code: int = 1  # the outcome that stands for its first cause in that table
    state: int | None = None  # of a transition: the one that it leaves
    span: tuple[float, float] | None = None  # of follow-up, if the knots are in the time since the last recurrence

    @property
    def parts(self) -> "tuple[Event, ...]":
        return (self,)

    @property
    def ends_follow_up(self) -> bool:
        return self.table < 0

    @property
    def recurrent(self) -> bool:
        return not self.ends_follow_up and self.state is None

    def episodes(self, cohort: Cohort) -> Episodes:
        """Those in which subjects are at risk of it, with its own causes counted from 1 and any other as censoring."""
        own = cohort.episodes[self.table]
        if self.state is not None:
            own = own.keep(own.state == self.state)
        outcome = own.outcome + 1 - self.first_code
        return replace(own, outcome=np.where((outcome > 0) & (outcome <= len(self.causes)), outcome, 0))

    @property
    def name(self) -> str:
        return self.causes[0]

    @cached_property
    def baseline_hazard(self) -> Baseline:
        return BASELINES[self.baseline](self.knots, self.time_zero)

    @property
    def designs(self) -> tuple[Design, ...]:
        """Those of its covariates, and of those with which an association interacts."""
        return self.covariates, *(link.by for link in self.links if link.by)

    @property
    def followed(self) -> list[int]:
        """The markers whose trajectories the hazard reads."""
        return sorted({link.marker for link in self.links if link.kind.follows_marker and not link.kind.parameter})

    @property
    def breaks(self) -> tuple[float, ...]:
        """The knots that are on the axis of the visits."""
        return self.span or self.knots

    @property
    def origin(self) -> float:
        """Where follow-up begins. The model describes those who have had no event by then."""
        return self.breaks[0]

    @property
    def horizon(self) -> float:
        """The last follow-up."""
        return self.breaks[-1]

    @property
    def duration(self) -> float:
        return self.horizon - self.origin

    def lagged(self, link: HazardLink, time: np.ndarray) -> np.ndarray:
        """The times at which the hazard reads the link's marker."""
        return np.maximum(time - link.association.lag, self.origin)

    def reading_at_zero(self, link: HazardLink, time: np.ndarray) -> np.ndarray:
        """What an association reads of a marker that stays at its `zero`: for an area, that times the time covered."""
        covered = np.minimum(self.lagged(link, time) - self.origin, link.association.window or np.inf)
        return link.zero * covered**link.kind.time_power


@dataclass(frozen=True)
class Events:
    """Several events, each with its own terms. They are recurrent and competing events, or transitions between states.

    As a whole they end follow-up as one `Event` does, with a time and a cause.
    """

    parts: tuple[Event, ...]
    causes: tuple[str, ...]  # that end follow-up: the competing events, or the absorbing states. There may be none
    nodes: int  # as in `Event`, for all the parts
    states: tuple[str, ...] = ()  # the absorbing ones come last
    state_column: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(replace(part, nodes=self.nodes) for part in self.parts))

    @property
    def name(self) -> str:
        return self.causes[0] if self.causes else self.parts[0].name

    @property
    def links(self) -> tuple[HazardLink, ...]:
        return tuple(link for part in self.parts for link in part.links)

    @property
    def designs(self) -> tuple[Design, ...]:
        return tuple(design for part in self.parts for design in part.designs)

    @property
    def strata(self) -> Grouping | None:
        """It names the columns of all the parts' strata, and has no levels."""
        names = dict.fromkeys(name for part in self.parts if part.strata for name in part.strata.variables)
        return Grouping(tuple(names), ()) if names else None

    @property
    def followed(self) -> list[int]:
        return sorted({k for part in self.parts for k in part.followed})

    @property
    def varying(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.varying))

    @cached_property
    def breaks(self) -> tuple[float, ...]:
        return tuple(sorted({knot for part in self.parts for knot in part.breaks}))

    @property
    def origin(self) -> float:
        return self.breaks[0]

    @property
    def horizon(self) -> float:
        return self.breaks[-1]

    @property
    def duration(self) -> float:
        return self.horizon - self.origin


type AnyEvent = Event | Events


@dataclass(frozen=True)
class EffectBlock:
    """Random effects that may correlate: one for each column of a design, at each level of a factor."""

    factor: str
    design: Design
    distribution: str
    process: str  # the marker or the event whose linear predictor it enters
    labels: tuple[str, ...]  # of its effects
    indices: range  # of its effects among those of all the blocks, of which the first make up b_i
    joined: bool = False  # whether it may also correlate with the other blocks that are joined
    parameter: str = ""  # of the marker's family, if it enters that one's submodel and not the marker's own predictor


@dataclass(frozen=True)
class Spec:
    """Markers, an optional event and one stacked vector of random effects a subject."""

    group: str  # the column that identifies subjects
    time: str | None  # always set in a joint model
    markers: tuple[Marker, ...]
    event: AnyEvent | None
    distribution: str  # of b_i, by the name that users give
    components: int  # of a mixture; 1 otherwise
    correlated: bool  # whether the effects of different formulas may correlate
    levels: tuple[tuple[str, tuple[str, ...]], ...] = ()  # of each categorical covariate; the others are numbers
    varying: tuple[str, ...] = ()  # the columns that change within a subject
    reading: Reading = field(default_factory=Reading)  # of tables for prediction
    margins: tuple[tuple[float, ...], ...] = ()  # of a flexible distribution: the combinations of b_i that it shapes

    @property
    def hazards(self) -> tuple[Event, ...]:
        """The events' formulas, or the transitions."""
        return self.event.parts if self.event else ()

    @property
    def event_parts(self) -> list[str]:
        """The names of the summary's parts that belong to those."""
        return [cause for part in self.hazards for cause in part.causes]

    @property
    def states(self) -> tuple[str, ...]:
        """Of a multi-state model."""
        return self.event.states if isinstance(self.event, Events) else ()

    @cached_property
    def effect_blocks(self) -> tuple[EffectBlock, ...]:
        """The subject's, in the order of b_i, and then those of further factors."""
        blocks = []
        size = 0
        processes: list[Marker | Event] = [*self.markers, *self.hazards]
        for process in processes:
            submodels = process.submodels if isinstance(process, Marker) else ()
            for parameter, random in {"": process.random, **{own.parameter: own.random for own in submodels}}.items():
                prefix = parameter and f"{parameter}: "
                for position, design in enumerate(random):
                    labels = tuple(self.qualified(process.name, prefix + column) for column in design.columns)
                    indices = range(size, size + len(labels))
                    joined = self.correlated and position == 0
                    block = EffectBlock(self.group, design, self.distribution, process.name, labels, indices, joined)
                    blocks.append(replace(block, parameter=parameter))
                    size = indices.stop
        for marker in self.markers:
            for cluster in marker.clusters:
                labels = tuple(self.qualified(marker.name, column) for column in cluster.design.columns)
                indices = range(size, size + len(labels))
                blocks.append(EffectBlock(cluster.name, cluster.design, "normal", marker.name, labels, indices))
                size = indices.stop
        return tuple(blocks)

    @property
    def subject_blocks(self) -> list[EffectBlock]:
        return [block for block in self.effect_blocks if block.factor == self.group]

    @cached_property
    def effects(self) -> tuple[str, ...]:
        """The labels of b_i."""
        return tuple(label for block in self.subject_blocks for label in block.labels)

    def require_effects(self) -> None:
        """For a question about b_i."""
        if not self.effects:
            raise ValueError(f"The model has no random effects for each {self.group!r}. Add (1 | {self.group}).")

    def qualified(self, process: str, term: str) -> str:
        """A term after the name of its process, unless that is the only marker."""
        return term if [marker.name for marker in self.markers] == [process] else f"{process}: {term}"

    def trajectory(self, marker: int, cohort: Cohort) -> Trajectory:
        """In a joint model."""
        assert self.event is not None
        own = self.markers[marker]
        further = tuple(cluster.design for cluster in own.clusters)
        event = self.event
        return Trajectory(own.fixed, own.random, further, cohort, str(self.time), event.origin, event.duration)

    def read_by(self, link: HazardLink) -> Marker | Submodel:
        """The formula whose linear predictor an association reads."""
        return self.markers[link.marker].part(link.kind.parameter)

    def trajectory_of(self, link: HazardLink, cohort: Cohort) -> Trajectory:
        """As that association reads it."""
        own = self.read_by(link)
        window = link.association.window or np.inf
        trajectory = replace(self.trajectory(link.marker, cohort), window=window)
        return (
            replace(trajectory, fixed=own.fixed, random=own.random, further=()) if link.kind.parameter else trajectory
        )

    @property
    def hazard_designs(self) -> list[Design]:
        """All that the hazard evaluates between visits: its own, and those of the trajectories that it reads."""
        if self.event is None:
            return []
        followed = [self.read_by(link) for link in self.event.links if link.kind.follows_marker]
        return [*self.event.designs, *(design for own in followed for design in own.designs)]

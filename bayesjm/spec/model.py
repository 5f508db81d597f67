"""What a model is, apart from its data and priors. It holds no subject's rows or ids."""

from dataclasses import dataclass, field
from typing import Literal

from bayesjm.data.columns import Reading
from bayesjm.formula.encoding import Design, Grouping

type Support = Literal["real", "positive", "unit", "count", "binary", "trials"]


@dataclass(frozen=True)
class Association:
    """How a marker enters the hazard.

    Parameters
    ----------
    kind
        ``"value"``, ``"slope"``, ``"area"``, ``"average"`` or ``"shared"``.
    lag
        The hazard at t reads the marker at t - lag, in the data's unit of time, but never before follow-up begins.
    by
        A covariate with which the association interacts. The association itself stays in the model.
    """

    kind: str
    lag: float = 0.0
    by: str | None = None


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
    clusters: tuple[Grouping, ...]  # random intercepts of other grouping factors, such as (1 | centre)

    @property
    def effects(self) -> tuple[str, ...]:
        return tuple(column for design in self.random for column in design.columns)

    @property
    def designs(self) -> tuple[Design, ...]:
        """Those of its trajectory: the fixed one, and then the random ones."""
        return self.fixed, *self.random


@dataclass(frozen=True)
class HazardLink:
    """An association tied to its marker and, for an interaction, to the covariate's coding."""

    marker: int
    association: Association
    by: Design | None  # no intercept column


@dataclass(frozen=True)
class Event:
    """The time-to-event outcome. Every cause has its own coefficients for the same terms."""

    formula: str
    causes: tuple[str, ...]  # the summary's parts: the status column alone, or each competing cause
    covariates: Design  # coded as if it had an intercept, and then without that column
    strata: Grouping | None
    links: tuple[HazardLink, ...]
    baseline: str  # "spline", "weibull" or "piecewise"
    knots: tuple[float, ...]  # increasing, from the earliest entry to the last follow-up
    nodes: int  # quadrature nodes in each panel of the hazard's integral
    censored: tuple[str, ...] = ()  # with named causes, the values of the status column that are not events
    codes: tuple[float | str, ...] = ()  # a value of the status column for censoring and then for each cause
    varying: tuple[str, ...] = ()  # the hazard's covariates that change within a subject, and hold their last value
    time_zero: float = 0.0  # from which a Weibull baseline counts time

    @property
    def origin(self) -> float:
        """Where follow-up begins. The model describes those who have had no event by then."""
        return self.knots[0]

    @property
    def duration(self) -> float:
        """From the origin to the last follow-up."""
        return self.knots[-1] - self.knots[0]


@dataclass(frozen=True)
class Spec:
    """Markers, an optional event and one stacked vector of random effects a subject."""

    group: str  # the column that identifies subjects
    time: str | None  # always set in a joint model
    markers: tuple[Marker, ...]
    event: Event | None
    distribution: str  # "normal", "t", "skewnormal" or "mixture"
    components: int  # of a mixture; 1 otherwise
    correlated: bool  # whether the effects of different markers may correlate
    levels: tuple[tuple[str, tuple[str, ...]], ...] = ()  # of each categorical covariate; the others are numbers
    varying: tuple[str, ...] = ()  # the columns that change within a subject
    reading: Reading = field(default_factory=Reading)  # of tables for prediction

    @property
    def effects(self) -> tuple[str, ...]:
        """The labels of b_i."""
        if len(self.markers) == 1:
            return self.markers[0].effects
        return tuple(f"{marker.name}: {effect}" for marker in self.markers for effect in marker.effects)

"""The parameter vector θ: what each entry is and where it sits. Entries are on the scale of the user's data."""

from dataclasses import dataclass, replace

import numpy as np

from bayesjm.errors import FormulaError
from bayesjm.likelihood.baseline import Baseline
from bayesjm.likelihood.effects.shapes import DISTRIBUTIONS
from bayesjm.likelihood.families import FAMILIES
from bayesjm.spec.model import Event, HazardLink, Marker, Spec
from bayesjm.spec.parameters import POSITIVE, Parameter


@dataclass(frozen=True)
class MarkerPlaces:
    beta: range
    auxiliary: range
    scale: int  # the residuals' scale among those, or -1
    clusters: tuple[range, ...]  # for each grouping, its levels' intercepts
    effects: range  # in b_i, not θ


@dataclass(frozen=True)
class CausePlaces:
    baselines: tuple[range, ...]  # for each stratum
    gamma: range
    alpha: tuple[np.ndarray, ...]  # for each link: (1 + interaction column, 1 or shared effect)

    @property
    def associations(self) -> list[int]:
        """Every α, link after link."""
        return [int(place) for alpha in self.alpha for place in alpha.flat]

    @property
    def places(self) -> list[int]:
        """Every coefficient of this cause's log hazard."""
        return [*(place for stratum in self.baselines for place in stratum), *self.gamma, *self.associations]


class Layout:
    """Markers first, then causes, then the distribution of b_i."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.distribution = DISTRIBUTIONS[spec.distribution]
        self.parameters: list[Parameter] = []
        self.markers: list[MarkerPlaces] = []
        for marker in spec.markers:
            self.markers.append(self._add_marker(marker))
        self.causes = [self._add_cause(spec.event, cause) for cause in spec.event.causes] if spec.event else []
        self.sd = self._add([Parameter(spec.group, f"sd({e})", "sd", e, POSITIVE) for e in spec.effects])
        self.partial = self._add_correlations()  # (effect, effect): the place in θ, or -1
        self.shape = self._add([each.in_theta(spec.group, len(self)) for each in self.distribution.parameters(spec)])

    def __len__(self) -> int:
        return len(self.parameters)

    def _add(self, parameters: list[Parameter]) -> range:
        first = len(self)
        taken = {parameter.key for parameter in self.parameters}
        for parameter in parameters:
            if parameter.key in taken:
                raise FormulaError(
                    f"Two parameters would both be called {parameter.key}. Rename the column {parameter.term!r}."
                )
        self.parameters += parameters
        return range(first, len(self))

    def _qualified(self, marker: Marker, term: str) -> str:
        return f"{marker.name}: {term}" if len(self.spec.markers) > 1 else term

    def _add_marker(self, marker: Marker) -> MarkerPlaces:
        name = marker.name
        columns = marker.fixed.columns
        beta = self._add([Parameter(name, c, "beta", self._qualified(marker, c)) for c in columns])
        scale = -1
        for own in FAMILIES[marker.family].parameters:
            term = f"{own.name} (family)" if own.name in columns else own.name
            (index,) = self._add([Parameter(name, term, own.name, name, own.prior.bounds, limit=own.limit)])
            scale = index if own.is_scale else scale
        auxiliary = range(beta.stop, len(self))
        clusters = []
        effect = self._qualified(marker, "Intercept")
        for cluster in marker.clusters:
            part = cluster.name
            (sd,) = self._add([Parameter(part, f"sd({effect})", "cluster_sd", f"{part}: {effect}", POSITIVE)])
            terms = [f"{effect}[{level}]" for level in cluster.levels]
            clusters.append(
                self._add([Parameter(part, t, "cluster", f"{part}: {t}", parent=sd, shown=False) for t in terms])
            )
        first = self.markers[-1].effects.stop if self.markers else 0
        return MarkerPlaces(beta, auxiliary, scale, tuple(clusters), range(first, first + len(marker.effects)))

    def _add_cause(self, event: Event, cause: str) -> CausePlaces:
        def parameter(term: str, variable: str) -> Parameter:
            return Parameter(cause, term, variable, f"{cause}: {term}" if len(event.causes) > 1 else term)

        gamma = self._add([parameter(column, "gamma") for column in event.covariates.columns])
        alpha = []
        for link in event.links:
            names = self._association_terms(link)
            suffixes = ["", *(f":{column}" for column in (link.by.columns if link.by else ()))]
            places = self._add([parameter(name + suffix, "alpha") for suffix in suffixes for name in names])
            alpha.append(np.reshape(places, (len(suffixes), len(names))))

        baselines = []
        for prefix in [f"{event.strata.name}={level}: " for level in event.strata.levels] if event.strata else [""]:
            entries = []
            smoothing = len(self)
            if event.baseline == "spline":
                self._add([replace(parameter(f"{prefix}smoothing", "baseline"), bounds=POSITIVE, shown=False)])
            for term in Baseline(event.baseline, event.knots).terms:
                label = prefix + term
                entry = parameter(f"{label} (baseline)" if label in event.covariates.columns else label, "baseline")
                bounds = POSITIVE if term == "shape" else entry.bounds
                parent = smoothing if term.startswith("wiggle") else -1
                entries.append(replace(entry, bounds=bounds, parent=parent, shown=event.baseline == "weibull"))
            baselines.append(self._add(entries))
        return CausePlaces(tuple(baselines), gamma, tuple(alpha))

    def _association_terms(self, link: HazardLink) -> list[str]:
        marker = self.spec.markers[link.marker]
        association = link.association
        if association.kind == "shared":
            return [f"shared({self._qualified(marker, effect)})" for effect in marker.effects]
        lag = f", lag={association.lag:g}" if association.lag else ""
        return [f"{association.kind}({marker.name}{lag})"]

    def _add_correlations(self) -> np.ndarray:
        """Effects correlate within a block. With `correlated`, the markers' first blocks are one."""
        spec = self.spec
        labels = self.spec.effects
        block = [
            (0 if spec.correlated and d == 0 else m, d)
            for m, marker in enumerate(spec.markers)
            for d, design in enumerate(marker.random)
            for _ in design.columns
        ]
        partial = np.full((len(labels), len(labels)), -1)
        for j, i in zip(*np.triu_indices(len(labels), 1), strict=True):
            if block[i] == block[j]:
                pair = f"{labels[j]}, {labels[i]}"
                (partial[i, j],) = self._add([Parameter(spec.group, f"corr({pair})", "corr", pair, (-1.0, 1.0))])
        return partial

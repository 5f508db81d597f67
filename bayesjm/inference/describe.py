"""A model in words."""

from dataclasses import dataclass

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.inference.priors.table import correlation_block, lkj
from bayesjm.likelihood.layout import Layout
from bayesjm.likelihood.reported import Key
from bayesjm.spec.model import Event, Spec
from bayesjm.spec.priors import Prior

_BASELINES = {"spline": "a penalised cubic spline", "weibull": "Weibull", "piecewise": "piecewise constant"}
_CENTRED = {
    "beta": "at the covariates' means",
    "baseline": "along the mean trajectory",
    "gamma": "along the mean trajectory",
    "alpha": "within the data, not at 0",
}


@dataclass(frozen=True)
class Description:
    """Plain text, which names no subject."""

    title: str
    equations: list[str]
    counts: list[str]
    priors: list[tuple[str, str, str]]  # part, term and prior

    @property
    def headline(self) -> str:
        return f"{self.title}: {'; '.join(self.counts)}"

    def __str__(self) -> str:
        part_width, term_width = (max(len(line[k]) for line in self.priors) for k in (0, 1))
        priors = [f"{part:{part_width}}  {term:{term_width}}  {text}" for part, term, text in self.priors]
        sections = {self.title: self.equations, "Data": self.counts, "Priors": priors}
        return "\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items())


def title(spec: Spec) -> str:
    return "Joint model" if spec.event else "Generalised linear mixed model"


def equations(layout: Layout) -> list[str]:
    spec = layout.spec
    lines = []
    for marker in spec.markers:
        terms = [_sum(marker.fixed.columns, "β"), _sum(marker.effects, "b")]
        terms += [f"an intercept for each {cluster.name}" for cluster in marker.clusters]
        terms += ["the offset"] * bool(marker.offset.columns)
        mean = "mean" if marker.link == "identity" else f"{marker.link}(mean)"
        lines += [f"{marker.formula}", f"  {marker.family}, with {mean} = {' + '.join(filter(None, terms))}"]
    if spec.event:
        lines += _event(layout, spec.event)
    related = ", correlated" if np.any(layout.partial >= 0) else ", uncorrelated" * (len(spec.effects) > 1)
    effects = ", ".join(spec.effects)
    return [
        *lines,
        f"b for each {spec.group}: {effects}",
        f"  {layout.distribution.name.format(components=spec.components)}{related}",
    ]


def _sum(columns: tuple[str, ...], symbol: str) -> str:
    return f"{symbol}·({', '.join(columns)})" if columns else ""


def _event(layout: Layout, event: Event) -> list[str]:
    associations = tuple(layout.parameters[place].term for place in layout.causes[0].associations)
    terms = ["log baseline", _sum(event.covariates.columns, "γ"), _sum(associations, "α")]
    each = f", for each of {', '.join(event.causes)}" if len(event.causes) > 1 else ""
    baseline = f"  the baseline is {_BASELINES[event.baseline]}"
    if event.baseline != "weibull":
        baseline += f", with knots at {', '.join(_time(knot, event) for knot in event.knots)}"
    elif event.time_zero:
        baseline += f" in the time since {_time(event.time_zero, event)}"
    if event.strata:
        baseline += f", one for each {event.strata.name}"
    lines = [event.formula, f"  log hazard = {' + '.join(filter(None, terms))}{each}", baseline]
    if event.origin:
        lines.append(f"  the population is those with no event by the earliest entry, {_time(event.origin, event)}")
    if event.varying:
        lines.append(f"  held at the last value between visits: {', '.join(event.varying)}")
    return lines + [
        f"  {term} is per {unit}" for (part, term), unit in units(layout).items() if part == event.causes[0]
    ]


def _time(time: float, event: Event) -> str:
    """To three digits of the time since the origin, so that calendar years keep their fractions."""
    elapsed = time - event.origin or event.duration
    decimals = 2 - int(np.floor(np.log10(abs(elapsed))))
    return f"{round(time, decimals):.12g}"


def units(layout: Layout) -> dict[Key, str]:
    """For each association's coefficient, what it is the log hazard ratio for."""
    spec = layout.spec
    result: dict[Key, str] = {}
    for places in layout.causes:
        for link, alpha in zip(spec.event.links if spec.event else (), places.alpha, strict=True):
            marker = spec.markers[link.marker]
            scale = marker.name if marker.link == "identity" else f"{marker.link}(mean of {marker.name})"
            unit = {
                "slope": f"unit of {scale} per unit of {spec.time}",
                "area": f"unit of {scale} × {spec.time}",
                "shared": "unit of that random effect",
            }.get(link.association.kind, f"unit of {scale}")
            for suffix, row in zip(("", *(link.by.columns if link.by else ())), alpha, strict=True):
                text = f"{unit} and unit of {suffix}" if suffix else unit
                result |= {layout.parameters[place].key: text for place in row}
    return result


def counts(spec: Spec, cohort: Cohort) -> list[str]:
    seen = ~np.isnan(cohort.y)
    lines = [f"{len(cohort):,} subjects"]
    if unseen := len(cohort) - len(np.unique(cohort.subject[seen.any(axis=1)])):
        lines[0] += f", {unseen:,} of them with no measurement"
    lines += [f"{count:,} rows of {marker.name}" for marker, count in zip(spec.markers, seen.sum(axis=0), strict=True)]
    if spec.event:
        censored, *events = np.bincount(cohort.cause, minlength=1 + len(spec.event.causes))
        named = [f"{count:,} events ({cause})" for cause, count in zip(spec.event.causes, events, strict=True)]
        lines.append(", ".join([*named, f"{censored:,} censored"]))
        if late := np.count_nonzero(cohort.entry > spec.event.origin):
            lines.append(f"{late:,} subjects enter late")
    return lines


def prior_lines(layout: Layout, priors: tuple[Prior, ...]) -> list[tuple[str, str, str]]:
    """Part, term and prior. Parameters that share a hierarchical prior or an LKJ prior take one line."""
    lines = []
    for place, (parameter, prior) in enumerate(zip(layout.parameters, priors, strict=True)):
        term = parameter.term
        text = str(prior)
        if prior.centring:
            text += f" {_CENTRED[parameter.variable]}"
        if parameter.parent >= 0:
            if layout.parameters[place - 1].parent == parameter.parent:
                continue
            scale = layout.parameters[parameter.parent].term
            if parameter.variable == "baseline":
                term = f"{term}, ..."
                text = f"Normal(mu=0, sigma=a multiple of {scale})"
            else:  # a level's name may be a subject's
                term = "each intercept"
                text = f"Normal(mu=0, sigma={scale})"
        elif parameter.variable == "corr":
            block = correlation_block(layout, place)
            eta = priors[block[-1, -2]].arguments[0]
            if all(priors[other] == each for other, each in lkj(block, eta).items()):
                if place != block[1, 0]:
                    continue
                term = term + ", ..." * (len(block) > 2)
                text = f"LKJCorr(n={len(block)}, eta={eta:.3g})"
            elif place not in block[:, 0]:
                text += ", given the earlier effects"
        elif parameter.variable == "baseline" and parameter.shown and parameter.bounds[0] < 0:
            text += ", for the log hazard at a quarter of the follow-up"
        lines.append((parameter.part, term, text))
    return lines

"""A model in words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.inference.priors import lkj
from bayesjm.likelihood.layout import Layout
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import ParameterKey
from bayesjm.spec.model import Spec
from bayesjm.spec.priors import Prior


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
    return "Joint model" if spec.event else f"Generalised linear {'mixed ' * bool(spec.effect_blocks)}model"


def equations(likelihood: Likelihood) -> list[str]:
    spec = likelihood.spec
    shape = likelihood.layout.distribution.name.format(components=spec.components)
    if len(spec.effects) > 1:
        correlated = likelihood.layout.partial[np.tril_indices(len(spec.effects), -1)] >= 0
        shape += ", correlated" if correlated.all() else ", partly correlated" if correlated.any() else ", uncorrelated"
    lines = [line for process in likelihood.processes for line in process.equations()]
    if never := _impossible_transitions(spec):
        lines.append(f"never seen, and so taken to be impossible: {', '.join(never)}")
    if not spec.effects:
        return [*lines, f"no random effects for each {spec.group}"]
    return [*lines, f"b for each {spec.group}: {', '.join(spec.effects)}", f"  {shape}"]


def _impossible_transitions(spec: Spec) -> list[str]:
    left = dict.fromkeys(spec.states[part.state] for part in spec.hazards if part.state is not None)
    moves = (f"{old} -> {new}" for old in left for new in spec.states if new != old)
    return [move for move in moves if move not in spec.event_parts]


def units(likelihood: Likelihood) -> dict[ParameterKey, str]:
    parameters = likelihood.layout.parameters
    return {parameters[index].key: unit for process in likelihood.processes for index, unit in process.units().items()}


def counts(likelihood: Likelihood, cohort: Cohort) -> list[str]:
    subjects = f"{len(cohort):,} subjects"
    if unseen := len(cohort) - len(np.unique(cohort.subject[cohort.measured.any(axis=1)])):
        subjects += f", {unseen:,} of them with no measurement"
    return [subjects, *(line for process in likelihood.processes for line in process.counts(cohort))]


def prior_lines(
    likelihood: Likelihood, priors: tuple[Prior, ...], in_graph: Mapping[int, str]
) -> list[tuple[str, str, str]]:
    """Part, term and prior. Parameters that share a hierarchical prior or an LKJ prior take one line.

    `in_graph` has the words for the entries of θ whose prior is not the one in `priors`.
    """
    parameters = likelihood.layout.parameters
    owners = {index: process for process in likelihood.processes for index in process.indices}
    lines = []
    effects = likelihood.layout.all_effects
    for index in likelihood.layout.population:
        parameter = parameters[index]
        prior = priors[index]
        parent = parameters[parameter.parent].term if parameter.parent >= 0 else ""
        if parent and parameters[index - 1].parent == parameter.parent:
            continue
        if index in in_graph:
            lines.append((parameter.part, "..." if parent else parameter.term, in_graph[index]))
        elif index in effects.correlations:
            lines += _correlation_lines(likelihood.layout, priors, index)
        elif index in owners:
            lines.append((parameter.part, *owners[index].describe_prior(parameter, prior, parent)))
        elif parent:
            lines.append((parameter.part, f"{parameter.term}, ...", f"Normal(mu=0, sigma=a multiple of {parent})"))
        else:
            lines.append((*parameter.key, str(prior)))
    for each in likelihood.layout.clusters:  # a level's name may be a subject's, so it is not shown
        normal = f"Normal(mu=0, sigma={parameters[each.sd[0]].term})"
        normal = normal if each.size == 1 else "MvNormal(mu=0), with the SDs and correlations above"
        term = "each intercept" if each.cluster.design.columns == ("Intercept",) else "each level"
        lines.append((each.block.factor, term, in_graph.get(each.levels.start, normal)))
    return lines


def _correlation_lines(layout: Layout, priors: tuple[Prior, ...], index: int) -> list[tuple[str, str, str]]:
    part, term = layout.parameters[index].key
    block = layout.all_effects.correlation_block(index)
    eta = priors[block[-1, -2]].arguments[0]  # the beta of the last partial correlation has both shapes equal to eta
    if any(priors[other] != each for other, each in lkj(block, eta).items()):
        return [
            (part, term, str(priors[index]) if index in block[:, 0] else f"{priors[index]}, given the earlier effects")
        ]
    if index != block[1, 0]:
        return []
    return [(part, f"{term}, ..." if len(block) > 2 else term, f"LKJCorr(n={len(block)}, eta={eta:.3g})")]

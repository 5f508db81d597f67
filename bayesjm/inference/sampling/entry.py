"""The rule for survival to entry: the fewest points that are accurate at some values of θ across the posterior.

A rule's error is a function of θ that is added to the log posterior. To first order, it moves no posterior mean by
more posterior SDs than its own SD. See "Delayed entry" in docs/mathematics.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesjm.errors import ConvergenceWarning, warn
from bayesjm.inference.problem import Problem
from bayesjm.kernels.effects import derive
from bayesjm.kernels.entry import STANDARDISED, Points, minus_log_survival
from bayesjm.kernels.flexible import Blend
from bayesjm.kernels.integral import Rule
from bayesjm.kernels.jit import announce, bound
from bayesjm.kernels.rows import Rows
from bayesjm.likelihood.conditional import Conditional, cheapest_rule, conditional, finer, rule_for
from bayesjm.likelihood.effects.flexible import Flexible
from bayesjm.likelihood.likelihood import Likelihood

_BULK = np.repeat([True, False], 32)  # of the values of θ; the others lie far into the tails
SPREADS = np.where(_BULK, 1.5, 3.0)  # in SDs of the pilot's normal approximation, which misses a small study's skew
_TOLERANCES = np.where(_BULK, 0.02, 0.15)  # of the error, once for the points of b and once for the nodes in time
_IMPLAUSIBLE = 6  # times the median of -Σ log S_i: a value of θ beyond that is left to adaptive quadrature
_FINER = 4  # times the points along an axis, to measure its error
_MOST_POINTS = 4096  # of a product with its corners; beyond these, adaptive quadrature takes over
_MOST_ON_AXIS = 400
_ROUNDING = 1e-6  # more than it leaves of a selection that is 0
_OF_VALUE = 0.25  # the weight of a flexible margin's value in its blend with the normal score
_HARMFUL = 0.1  # the SD of an error that is reported
_INACCURATE = (
    "Survival to entry cannot be integrated accurately: estimates may be off by {:.1f} of their SDs, and sampling may "
    "take hours. The model follows each subject's marker back to the earliest entry, and over so long a time the "
    "random effects alone decide who survives. This can happen with a random slope in age, if ages at entry "
    "differ widely. Use the time since entry, with the age at entry as a covariate, or leave out the random slope."
)


@dataclass(frozen=True)
class EntryRule:
    """The shared points serve only as far as they were tried, and adaptive quadrature takes over beyond that.

    Where survivors lie outside the points, survival would be too small, which gives the posterior a false mode.
    """

    adaptive: Rule
    rows: Rows | None = None
    points: Points | None = None
    largest_value: float = 0.0
    largest_selection: float = 0.0


def entry_term(
    problem: Problem, rule: EntryRule, with_gradient: bool = True
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """A function of θ: minus the log probability that every subject survives to entry, and its gradient or zeros."""
    entry_rows = problem.entry_rows
    assert entry_rows is not None

    def adaptive(theta: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            entry = conditional(problem.likelihood, entry_rows, theta, rule.adaptive, score_groups=int(with_gradient))
        return -float(entry.log_marginal.sum()), -entry.score.sum(axis=0)

    if rule.points is None:
        return adaptive
    derivatives = bound(derive, (problem.likelihood.effects,), 1)
    by_points = bound(minus_log_survival, (rule.rows, problem.likelihood.effects, rule.points, with_gradient), 1, 2)

    def shared(theta: np.ndarray) -> tuple[float, np.ndarray]:
        theta = np.ascontiguousarray(theta, float)
        value, gradient, selection = by_points(theta, derivatives(theta))
        was_tried = value <= rule.largest_value and selection <= rule.largest_selection
        return (value, gradient) if was_tried else adaptive(theta)

    return shared


def choose_rule(problem: Problem, mode: np.ndarray, thetas: np.ndarray) -> EntryRule:
    """`thetas` are drawn around the posterior's mode, with the `SPREADS`."""
    likelihood = problem.likelihood
    event = likelihood.hazard.event
    order = np.argsort(-problem.cohort.entry, kind="stable")
    late = problem.cohort.take(order[problem.cohort.entry[order] > event.origin])
    announce(minus_log_survival)

    def rows_with(nodes: int) -> Rows:
        rows = Likelihood(replace(likelihood.spec, event=replace(event, nodes=nodes))).entry_rows(late)
        assert rows is not None
        return rows

    def results(rows: Rows, points: Points) -> list[tuple[float, np.ndarray, float]]:
        at_each = zip(thetas, derivatives, strict=True)
        return [minus_log_survival(rows, likelihood.effects, points, False, *each) for each in at_each]

    def values(rows: Rows, points: Points) -> np.ndarray:
        return np.array([value for value, _, _ in results(rows, points)])

    def adaptive(rule: Rule) -> np.ndarray:
        return np.array([-conditional(likelihood, rows, theta, rule).log_marginal.sum() for theta in thetas])

    def size(error: np.ndarray) -> float:
        """The root mean square, in tolerances. A constant does no harm, so the mean over the bulk is taken off."""
        return float(np.sqrt(np.mean(((error - error[_BULK[kept]].mean()) / _TOLERANCES[kept]) ** 2)))

    rows = rows_with(event.nodes)
    rough = adaptive(rule_for(likelihood, "rough"))
    kept = np.abs(rough) <= _IMPLAUSIBLE * np.nanmedian(np.abs(rough))
    thetas = thetas[kept]
    derivatives = [derive(likelihood.effects, theta) for theta in thetas]
    fitted = conditional(likelihood, rows, mode, rule_for(likelihood, "rough"))
    counts = np.full(fitted.distribution.size, 2 if fitted.distribution.code in STANDARDISED else 1)
    while counts.max() <= _MOST_ON_AXIS and counts.prod(dtype=float) <= _MOST_POINTS:
        points = shared_points(fitted, counts)
        found = values(rows, points)
        refined = counts + (_FINER - 1) * np.diag(counts)
        errors = np.array([found - values(rows, shared_points(fitted, each)) for each in refined])  # (axis, θ)
        if size(errors.sum(axis=0)) <= 1:
            coarser = map(rows_with, range(1, event.nodes))
            rows = next((each for each in coarser if size(values(each, points) - found) <= 1), rows)
            tried, _, selections = zip(*results(rows, points), strict=True)
            return EntryRule(rule_for(likelihood), rows, points, max(tried), max(selections) + _ROUNDING)
        worst = np.argmax([size(error) for error in errors])
        counts[worst] += 1 + counts[worst] // 4
    rule, last_error = cheapest_rule(likelihood, adaptive, lambda error: size(error) <= 1)
    if size(last_error) > 1:  # it is the finest, which nothing has been compared with
        spread = np.std((adaptive(finer(likelihood, rule)) - adaptive(rule))[_BULK[kept]])
        if not spread <= _HARMFUL:
            warn(_INACCURATE.format(spread), ConvergenceWarning)
    return EntryRule(rule)


def shared_points(fitted: Conditional, counts: np.ndarray) -> Points:
    """A Gauss-Hermite product with so many points on each axis, laid over the distribution of `fitted`."""
    distribution = fitted.distribution
    axes = [special.roots_hermitenorm(count) for count in counts]
    z = np.reshape(np.meshgrid(*(nodes for nodes, _ in axes)), (len(counts), -1))
    weight = np.prod(np.meshgrid(*(weights / weights.sum() for _, weights in axes)), axis=0).ravel()
    kept = weight > 0.01 / len(weight) ** 2  # the corners go, and a finer rule still reaches further
    z = z[:, kept]
    log_weight = np.log(weight[kept])

    if isinstance(distribution, Flexible):
        sd = np.linalg.norm(distribution.copula.to_margins, axis=1)
        blend = Blend(np.outer(_OF_VALUE / sd, np.ones(len(log_weight))), np.full(z.shape, 1 - _OF_VALUE))
        y = np.linalg.solve(distribution.copula.whiten, z)
        return Points(np.ascontiguousarray(y), log_weight + 0.5 * np.sum(z**2, axis=0), blend)

    if distribution.code not in STANDARDISED:  # the axes are those of the information, so that most need few points
        information = np.einsum("iajk,ialk->jl", fitted.curvature_factor, fitted.curvature_factor)
        z = np.linalg.eigh(information).eigenvectors @ z
    # The rule is laid over each anchor, and its weights are divided by the density of all the anchors together.
    anchors = distribution.anchors()
    mean = anchors.mean[:, None]
    precision = anchors.precision[:, None]
    x = np.concatenate(mean + z.T / np.sqrt(precision))  # (anchor × point, effect)
    log_mass = anchors.log_height - 0.5 * np.log(anchors.precision).sum(axis=1)
    log_density = anchors.log_height[:, None] - 0.5 * np.sum(precision * (x - mean) ** 2, axis=2)
    log_weight = np.add.outer(log_mass, log_weight).ravel() - special.logsumexp(log_density, axis=0)
    return Points(np.ascontiguousarray(x.T), log_weight, Blend(np.empty((0, 0)), np.empty((0, 0))))

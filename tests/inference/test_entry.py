"""Survival to entry, as the sampler finds it."""

from dataclasses import replace

import numpy as np
import options
import oracle
import pandas as pd
import pytest
from scipy import stats

import bayesjm as bj
from bayesjm.inference.sampling.entry import SPREADS, EntryRule, choose_rule, entry_term, shared_points
from bayesjm.inference.sampling.pilot import Pilot
from bayesjm.likelihood.reported import to_theta

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
CONSTANT = {"time": "t", "association": "shared", "baseline": "piecewise", "knots": 1}
SKEWED = stats.skewnorm(4)
DENSITIES = {  # of the draws in `options.SHAPES`
    "normal": stats.norm.pdf,
    "t": stats.t(4, scale=0.8).pdf,
    "skewnormal": stats.skewnorm(4, -2 * SKEWED.mean(), 2).pdf,
    "mixture": lambda b: 0.3 * stats.norm.pdf(b, -1.4, 0.4) + 0.7 * stats.norm.pdf(b, 0.6, 0.4),
}


def exact(entry, log_rate, association, density=stats.norm.pdf):
    """-Σ log S_i under a constant baseline, by a fine grid of b."""
    b = np.linspace(-35, 35, 7001)
    hazard = np.outer(entry - entry.min(), np.exp(log_rate + association * b))
    return -np.log(np.exp(-hazard) @ (0.01 * density(b))).sum()


def constant_hazard(distribution="normal"):
    """The problem, its entry times, and θ as a function of the hazard's two parameters."""
    visits, subjects = options.late_entry_tables(70, 0)
    subjects.loc[:9, "entry"] = 0.0
    model = bj.joint(
        "y ~ t + (1 | id)", "Surv(entry, stop, status) ~ 1", visits, subjects, distribution=distribution, **CONSTANT
    )
    shape = options.SHAPES[distribution][1] if distribution in options.SHAPES else {"sd(Intercept)": 1}
    values = options.late_entry(70, 0)[1] | {("id", term): value for term, value in shape.items()}

    def theta(log_rate, association):
        hazard = {("status", "Intercept"): log_rate, ("status", "shared(Intercept)"): association}
        return to_theta(model._likelihood, values | hazard)

    return model._problem, subjects.entry.to_numpy(), theta


@pytest.mark.parametrize("distribution", DENSITIES)
def test_the_shared_points_give_survival_to_entry(distribution):
    problem, entry, theta = constant_hazard(distribution)
    points = shared_points(problem.marginal(theta(-1, 0.8)), np.array([300]))
    rule = EntryRule(None, problem.entry_rows, points, np.inf, np.inf)
    expected = exact(entry, -1.2, 1.2, DENSITIES[distribution])
    assert entry_term(problem, rule)(theta(-1.2, 1.2))[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("distribution", ["normal", *options.SHAPES])
def test_the_gradient_is_that_of_the_value_however_few_the_points(distribution):
    """With two effects, competing risks, and subjects who enter at the origin."""
    visits, subjects = oracle.joint_study(45, 0)
    subjects["entry"] = np.where(subjects.id % 4, 0.4 * subjects.stop, 0)
    subjects["status"] = np.array(["alive", "dead", "moved"])[subjects.status * (1 + subjects.id % 2)]
    causes = {"causes": ["dead", "moved"], "censored": "alive", "baseline": "weibull"}
    formulas = "y ~ t + (1 + t | id)", "Surv(entry, stop, status) ~ x"
    problem = bj.joint(*formulas, visits, subjects, time="t", distribution=distribution, **causes)._problem
    theta = problem.start + np.random.default_rng(0).uniform(0, 0.2, len(problem.start))
    points = shared_points(problem.marginal(problem.start), np.array([4, 3]))
    rule = EntryRule(None, problem.entry_rows, points, np.inf, np.inf)
    steps = 1e-5 * np.eye(len(theta))
    up, down = (np.array([entry_term(problem, rule)(theta + sign * step)[0] for step in steps]) for sign in (1, -1))
    # The derivatives of a flexible margin's own moments are those of its exact integrals.
    tolerance = 1e-4 if distribution == "flexible" else 1e-6
    np.testing.assert_allclose(entry_term(problem, rule)(theta)[1], (up - down) / 2e-5, atol=tolerance)


def test_the_rule_is_accurate_across_the_posterior():
    model, _ = options.late_entry(70, 0)
    fit = model.fit(draws=200, tune=150, chains=1, random_seed=1, progressbar=False)
    problem = model._problem
    rule = Pilot(problem).entry_rule()
    keys = [parameter.key for parameter in problem.likelihood.layout.parameters]
    errors = []
    for theta in fit._posterior.draws.theta[0, ::5]:
        value = pd.Series(theta, keys)
        association = value["status", "shared(Intercept)"] * value["id", "sd(Intercept)"]
        expected = exact(problem.cohort.entry, value["status", "Intercept"], association)
        errors.append(entry_term(problem, rule)(theta)[0] - expected)
    assert len(rule.points.log_weight) < 20
    assert np.std(errors) < 0.05


@pytest.mark.parametrize(("log_rate", "association"), [(9.0, 1.2), (8.0, 0.5)])
def test_there_is_no_false_mode_where_the_points_miss_the_survivors(log_rate, association):
    problem, entry, theta = constant_hazard()
    rule = Pilot(problem).entry_rule()
    unlimited = replace(rule, largest_value=np.inf, largest_selection=np.inf)
    found, missed = (entry_term(problem, each)(theta(log_rate, association))[0] for each in (rule, unlimited))
    expected = exact(entry, log_rate, association)
    assert found == pytest.approx(expected, rel=0.005)
    assert missed > expected + 5


@pytest.mark.parametrize(("log_rate", "association", "shared"), [(2.0, 1.5, True), (9.0, 1.0, False)])
def test_rare_survival_gets_a_rule_that_reaches_the_survivors(log_rate, association, shared):
    """About 1 in 10 live to enter, or fewer than 1 in 10¹⁰."""
    problem, entry, theta = constant_hazard()
    hazards = np.random.default_rng(0).normal([log_rate, association], 0.07 * SPREADS[:, None], (len(SPREADS), 2))
    rule = choose_rule(problem, theta(log_rate, association), np.array([theta(*each) for each in hazards]))
    errors = [entry_term(problem, rule)(theta(*each))[0] - exact(entry, *each) for each in hazards[:16]]
    assert (rule.points is not None) == shared
    assert np.std(errors) < 0.05


def test_a_warning_comes_before_sampling_if_no_rule_is_accurate(monkeypatch):
    """On PBC, a line in age gives the marker an SD of 5 at the youngest entry, so survival is a step function of b."""
    monkeypatch.setattr("bayesjm.inference.sampling.entry._MOST_POINTS", 1)  # shared points would only fail slowly
    visits, subjects = bj.datasets.pbc()
    visits = visits[["id", "bili"]].assign(at=visits.id.map(subjects.set_index("id").age) + visits.year)
    subjects = subjects.assign(exit=subjects.age + subjects.years)
    model = bj.joint("log(bili) ~ at + (1 + at | id)", "Surv(age, exit, death) ~ drug", visits, subjects, time="at")
    with pytest.warns(bj.ConvergenceWarning, match="Survival to entry cannot be integrated accurately"):
        Pilot(model._problem).entry_rule()

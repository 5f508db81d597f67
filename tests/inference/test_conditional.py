"""The integral over b_i against closed forms and brute force."""

import numpy as np
import options
import oracle
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad

import bayesjm as bj
from bayesjm.likelihood.conditional import conditional, draw_effects, rule_for
from bayesjm.likelihood.reported import quantities, report, to_theta
from bayesjm.likelihood.rules import importance_sample


def test_normal_normal_facts():
    data = pd.DataFrame({"id": [1, 1, 1, 1, 2, 2], "y": [0.5, 1.5, 0, 2, 1, 1]})
    problem = bj.glmm("y ~ 1 + (1 | id)", data)._problem
    fitted = problem.marginal(np.array([0.0, 1.0, 1.0]))
    np.testing.assert_allclose(fitted.mean[:, 0], [0.8, 2 / 3])
    np.testing.assert_allclose(fitted.covariance[:, 0, 0], [0.4472136**2, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("degree", [1, 3, 7])
def test_gaussian_marginal_with_any_number_of_effects(degree):
    rng = np.random.default_rng(0)
    columns = [f"z{k}" for k in range(degree)]
    data = pd.DataFrame(rng.normal(size=(150, degree + 1)), columns=["y", *columns]).assign(id=np.arange(150) % 10)
    problem = bj.glmm(f"y ~ 1 + (1 + {' + '.join(columns)} | id)", data)._problem
    names, covariance = ["Intercept", *columns], stats.wishart(degree + 4, np.eye(degree + 1) / 9).rvs(random_state=rng)
    sd = np.sqrt(np.diag(covariance))
    values = {("y", "Intercept"): 0.2, ("y", "sigma"): 0.7} | {
        ("id", f"sd({n})"): s for n, s in zip(names, sd, strict=True)
    }
    for i, j in zip(*np.triu_indices(degree + 1, 1), strict=True):
        values["id", f"corr({names[i]}, {names[j]})"] = covariance[i, j] / sd[i] / sd[j]
    fitted = problem.marginal(to_theta(problem.likelihood, values))
    for i, own in data.groupby("id"):
        z = np.column_stack([np.ones(15), own[columns]])
        total = z @ covariance @ z.T + 0.49 * np.eye(15)
        assert fitted.log_marginal[i] == pytest.approx(stats.multivariate_normal(np.full(15, 0.2), total).logpdf(own.y))
        np.testing.assert_allclose(fitted.mean[i], covariance @ z.T @ np.linalg.solve(total, own.y - 0.2), atol=1e-7)


def skewed_pair(b):
    """The intercept is skew normal, and so is the slope given the intercept."""
    root = np.linalg.cholesky([[1, 0.09], [0.09, 0.09]])
    first, second = stats.skewnorm(3), stats.skewnorm(-2)
    w = b @ np.linalg.inv(root).T
    parts = [each.pdf(each.mean() + each.std() * w[..., k]) * each.std() for k, each in enumerate([first, second])]
    return parts[0] * parts[1] / np.linalg.det(root)


def mixed_pair(b):
    weights, means = np.array([0.2, 0.5, 0.3]), np.array([[-1.4, -0.15], [-0.1, 0.0], [1.1, 0.1]])
    within = np.array([[1, 0.09], [0.09, 0.09]]) - means.T * weights @ means
    return sum(w * stats.multivariate_normal(m, within).pdf(b) for w, m in zip(weights, means, strict=True))


MIXTURE = {"weight(1)": 0.2, "weight(2)": 0.5, "weight(3)": 0.3, "mean(1: Intercept)": -1.4, "mean(1: t)": -0.15}
MIXTURE |= {"mean(2: Intercept)": -0.1, "mean(2: t)": 0.0, "mean(3: Intercept)": 1.1, "mean(3: t)": 0.1}
PAIRS = {
    "normal": ({}, stats.multivariate_normal(cov=[[1, 0.09], [0.09, 0.09]]).pdf),
    "t": ({"df": 4}, stats.multivariate_t(shape=np.array([[1, 0.09], [0.09, 0.09]]) / 2, df=4).pdf),
    "skewnormal": ({"slant(Intercept)": 3, "slant(t)": -2}, skewed_pair),
    "mixture": (MIXTURE, mixed_pair),
}


def paired(distribution):
    data = oracle.glmm_study("poisson", 10, 3, draw=lambda rng, n: np.linspace(-2, 3, n))
    components = 3 if distribution == "mixture" else None
    problem = bj.glmm(
        "y ~ t + (1 + t | id)", data, "poisson", distribution=distribution, components=components
    )._problem
    effects = {"sd(Intercept)": 1, "sd(t)": 0.3, "corr(Intercept, t)": 0.3} | PAIRS[distribution][0]
    values = {("y", "Intercept"): 0.5, ("y", "t"): -0.1} | {("id", term): each for term, each in effects.items()}
    return data, problem, values


@pytest.mark.parametrize("distribution", PAIRS)
def test_each_distribution_against_a_grid(distribution):
    data, problem, values = paired(distribution)
    theta = to_theta(problem.likelihood, values)
    keys = [quantity.key for quantity in quantities(problem.likelihood)]
    reported = dict(zip(keys, report(problem.likelihood, theta), strict=True))
    assert {key: reported[key] for key in values} == pytest.approx(values)

    steps = np.stack(np.meshgrid(*[np.arange(-5, 5, 0.025)] * 2), axis=-1).reshape(-1, 2)
    grid, area = np.sinh(steps) * [1, 0.3], np.cosh(steps).prod(axis=1) * 0.3 * 0.025**2  # it reaches into a t's tail
    prior, fitted = PAIRS[distribution][1](grid), problem.marginal(theta)
    np.testing.assert_allclose(np.exp(fitted.distribution.log_density(grid)), prior, atol=1e-12)
    sampled = conditional(problem.likelihood, problem.rows, theta, importance_sample(2, 1024))
    for i, own in data.groupby("id"):
        rates = np.exp(0.5 + grid[:, :1] + (grid[:, 1:] - 0.1) * own.t.to_numpy())
        mass = prior * stats.poisson.pmf(own.y, rates).prod(axis=1) * area
        assert fitted.log_marginal[i] == pytest.approx(np.log(mass.sum()), abs=3e-3)
        assert sampled.log_marginal[i] == pytest.approx(np.log(mass.sum()), abs=1 / np.sqrt(1024))
        assert np.all(
            np.abs(fitted.mean[i] - mass @ grid / mass.sum()) < 0.005 * np.sqrt(np.diag(fitted.covariance[i]))
        )


@pytest.mark.parametrize("distribution", PAIRS)
def test_draws_follow_the_density(distribution):
    _, problem, values = paired(distribution)
    b = problem.likelihood.distribution(to_theta(problem.likelihood, values)).draw(np.random.default_rng(0), 40_000)
    axes = np.arange(-14, 14, 0.05) + 0.025, np.arange(-4, 4, 0.02) + 0.01
    mass = PAIRS[distribution][1](np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)) * 0.05 * 0.02
    for first, second in [(-1, 3), (0, 0), (1, -0.2), (3, 0.3)]:
        chance = mass[np.ix_(axes[0] < first, axes[1] < second)].sum()
        assert np.mean((b < [first, second]).all(axis=1)) == pytest.approx(chance, abs=4 * np.sqrt(chance / len(b)))


def assert_score_is_the_gradient(problem, theta):
    rule = rule_for(problem.likelihood, "fine")
    scores = problem.marginal(theta, rule, score_groups=len(problem.cohort)).score
    np.testing.assert_allclose(problem.marginal(theta, rule, score_groups=1).score[0], scores.sum(axis=0), atol=1e-8)
    for place, step in enumerate(1e-5 * np.eye(len(theta))):
        up, down = (problem.marginal(theta + sign * step, rule).log_marginal for sign in (1, -1))
        np.testing.assert_allclose(scores[:, place], (up - down) / 2e-5, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("distribution", PAIRS)
def test_score_of_each_distribution(distribution):
    _, problem, values = paired(distribution)
    assert_score_is_the_gradient(problem, to_theta(problem.likelihood, values))


@pytest.mark.parametrize("name", options.STUDIES)
def test_score_of_each_option(name):
    problem = options.STUDIES[name](30, 0)[0]._problem
    assert_score_is_the_gradient(problem, problem.start + np.random.default_rng(1).normal(0, 0.03, len(problem.start)))


def test_delayed_entry_conditions_on_survival_with_b_integrated_out():
    model, truth = options.late_entry(10, 0)
    visits, subjects = options.late_entry_tables(10, 0)
    fitted = model._problem.marginal(to_theta(model._likelihood, truth))
    for row in subjects.itertuples():
        own = visits[visits.id == row.id]

        def alive(b, until):
            return stats.norm.pdf(b) * np.exp(-np.exp(-1.2 + 1.2 * b) * (until - subjects.entry.min()))

        def record(b, row=row, own=own):
            marker = stats.norm.pdf(own.y, 1 + 0.2 * own.t + b, 0.5).prod()
            return marker * np.exp(-1.2 + 1.2 * b) ** row.status * alive(b, row.stop)

        expected = quad(record, -7, 7, points=[-2, 0, 2])[0] / quad(alive, -7, 7, args=row.entry)[0]
        assert fitted.log_marginal[row.id] == pytest.approx(np.log(expected), abs=1e-5)


def test_draws_from_a_skewed_conditional():
    data = pd.DataFrame({"id": [1] * 7 + [2] * 2, "y": [0] * 7 + [0, 1]})
    problem, rng = bj.glmm("y ~ 1 + (1 | id)", data, "bernoulli")._problem, np.random.default_rng(0)
    draws = [draw_effects(problem.likelihood, problem.rows, np.array([-1.0, 4.0]), rng)[0, 0] for _ in range(1500)]
    grid = np.linspace(-25, 15, 4001)
    mass = np.cumsum(stats.norm.pdf(grid, 0, 4) / (1 + np.exp(grid - 1)) ** 7)
    assert stats.kstest(draws, lambda b: np.interp(b, grid, mass / mass[-1])).pvalue > 1e-3

"""The simulator against the density, and the rules by which records are replicated."""

import numpy as np
import options
import oracle
import pandas as pd
import pytest
from scipy import stats

import bayesjm as bj
from bayesjm.data.kaplan_meier import KaplanMeier
from bayesjm.likelihood.conditional import draw_effects
from bayesjm.likelihood.reported import to_theta
from bayesjm.simulation.simulator import Simulator

VISITS, SUBJECTS = oracle.joint_study(200, 0)
TRUTH = {
    ("y", "Intercept"): 0.5,
    ("y", "t"): 0.1,
    ("y", "sigma"): 0.6,
    ("id", "sd(Intercept)"): 0.8,
    ("id", "sd(t)"): 0.25,
}
TRUTH |= {("id", "corr(Intercept, t)"): 0.4, ("status", "x"): 0.4, ("status", "value(y)"): 0.8}


def weibull(shape, rate):
    model = bj.joint("y ~ t + (1 + t | id)", "Surv(stop, status) ~ x", VISITS, SUBJECTS, time="t", baseline="weibull")
    return model, TRUTH | {("status", "Intercept"): rate, ("status", "shape"): shape}


@pytest.mark.parametrize("shape", [0.4, 1.0, 2.5])
def test_the_cumulative_hazard_of_an_uncensored_time_is_exponential(shape):
    model, truth = weibull(shape, 2.5)
    rng, times = np.random.default_rng(0), []
    for seed in range(8):
        b = pd.DataFrame(np.abs(rng.normal(size=(200, 2))) * [0.8, 0.25], columns=["Intercept", "t"])
        subjects = model.simulate(truth, random_effects=b, random_seed=seed)[1]
        assert subjects.status.all()
        grid = subjects.stop.to_numpy()[:, None] * ((np.arange(400) + 0.5) / 400) ** (1 / shape)  # even in t^shape
        risk = np.exp(
            2.5
            + 0.4 * SUBJECTS[["x"]].to_numpy()
            + 0.8 * (0.5 + b[["Intercept"]].to_numpy() + (0.1 + b[["t"]].to_numpy()) * grid)
        )
        times.append(subjects.stop**shape * risk.mean(axis=1))
    assert stats.kstest(np.concatenate(times), "expon").pvalue > 1e-4


def test_conditional_draws_from_simulated_records_follow_g():
    model, truth = weibull(1.3, -2.5)
    likelihood, rng = model._likelihood, np.random.default_rng(0)
    theta, simulator = to_theta(likelihood, truth), Simulator(likelihood, model._cohort)
    # Subjects of one call share random numbers, so each has a call of its own.
    records = simulator.records(np.tile(theta, (5, 1)), rng)
    b = np.concatenate(
        [draw_effects(likelihood, likelihood.rows(records.take(np.array([i]))), theta, rng) for i in range(1000)]
    )
    standard = b @ np.linalg.inv(np.linalg.cholesky([[0.64, 0.08], [0.08, 0.0625]])).T
    for values in (*standard.T, standard.sum(axis=1) / np.sqrt(2)):
        assert stats.kstest(values, "norm").pvalue > 1e-4


@pytest.mark.parametrize("name", options.STUDIES)
def test_the_score_of_simulated_records_has_mean_zero(name):
    """It does only if the simulator and the density are one model, with censoring, entry and visits ignorable."""
    problem, rng = options.STUDIES[name](60, 0)[0]._problem, np.random.default_rng(0)
    theta = problem.start + rng.uniform(0.05, 0.2, len(problem.start))
    records = Simulator(problem.likelihood, problem.cohort).records(np.tile(theta, (100, 1)), rng)
    scores = problem.with_cohort(records).marginal(theta, score_groups=100).score
    assert np.all(np.abs(scores.mean(axis=0)) <= 4.5 * scores.std(axis=0) / 10)


def test_follow_up_of_replicates():
    model, truth = weibull(1.0, -3.5)
    visits, subjects = model.simulate(truth, random_seed=0)
    censored, alive = SUBJECTS.status == 0, subjects.status == 0
    np.testing.assert_array_equal(subjects.stop[censored & alive], SUBJECTS.stop[censored & alive])
    assert np.all(subjects.stop[~censored & alive] > SUBJECTS.stop[~censored & alive])
    assert np.all(subjects.stop[censored] <= SUBJECTS.stop[censored])
    expected = oracle.long_table(np.arange(0, 6, 0.5)[None], subjects.stop.to_numpy())
    np.testing.assert_allclose(visits[["id", "t"]], expected)  # the schedule goes on for those who now live longer


def test_missing_values_stay_missing():
    model, truth = options.several_markers(60, 0)
    never = truth | {("dead", "Intercept"): -30, ("moved", "Intercept"): -30}
    cohort, (visits, _) = model._cohort, model.simulate(never, random_seed=0)
    observed = pd.DataFrame(
        {"id": cohort.subject, "t": cohort.visits.t, "y": cohort.wide().y[:, 0], "z": cohort.wide().y[:, 1]}
    )
    both = observed.merge(visits, on=["id", "t"], how="left")
    np.testing.assert_array_equal(both[["y_x", "z_x"]].isna(), both[["y_y", "z_y"]].isna())


def test_kaplan_meier_against_scipy():
    time, observed = SUBJECTS.stop.to_numpy().round(1), SUBJECTS.status.to_numpy() == 1
    curve, expected = KaplanMeier(time, observed), stats.ecdf(stats.CensoredData.right_censored(time, ~observed)).sf
    np.testing.assert_allclose(curve.survival(time), expected.evaluate(time))
    draws = curve.draw(np.random.default_rng(0), np.full(10_000, 2.0))
    assert np.mean(draws > 4) == pytest.approx(expected.evaluate(4) / expected.evaluate(2), abs=4 * 0.005)


def test_a_glmm_simulates_from_its_own_summary(sleep_model, sleep_fit):
    values = sleep_fit.summary()["mean"]
    tables = [sleep_model.simulate(values, random_seed=seed) for seed in range(60)]
    first = np.concatenate([table.reaction[table.days == 0] for table in tables])
    spread = np.hypot(values["id", "sd(Intercept)"], values["reaction", "sigma"])
    assert stats.kstest(first, stats.norm(values["reaction", "Intercept"], spread).cdf).pvalue > 1e-4
    with pytest.raises(ValueError, match="need a value.*sigma"):
        sleep_model.simulate(values.drop(("reaction", "sigma")))


@pytest.mark.parametrize("name", [*options.JOINT, "mixture_effects", "zinb", "beta"])
def test_prior_predictive(name):
    model = options.STUDIES[name](30, 0)[0]
    tree = model.prior_predictive(40, random_seed=0)
    for variable, observed in tree["observed_data"].data_vars.items():
        draws = tree["prior_predictive"][variable]
        assert draws.shape == (1, 40, observed.size) and np.isfinite(draws).all()
        assert draws.min() <= observed.median() <= draws.max()

"""Replicates whose visits follow their own history, against the rules that made the real visits."""

import numpy as np
import options
import pandas as pd
import pytest
from scipy import optimize, special

import bayesjm as bj
from bayesjm.simulation import attendance
from bayesjm.simulation.logistic import Decisions, Logistic
from bayesjm.simulation.schedule import Schedule
from bayesjm.simulation.simulator import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning", "error::RuntimeWarning")
QUIET = {"random_seed": 1, "progressbar": False}
TRUTH = {("y", "Intercept"): 0, ("y", "t"): 0, ("y", "sigma"): 0.7, ("id", "sd(Intercept)"): 1}


def study(next_gap, subjects=2000, start=0.0, seed=0):
    """Visits for five years. `next_gap` takes a generator and the last readings, and is infinite for a dropout."""
    rng = np.random.default_rng(seed)
    level, time, rows = rng.normal(size=subjects), np.zeros(subjects), []
    while (time <= 5).any():
        y = rng.normal(level, 0.7)
        rows.append(pd.DataFrame({"id": range(subjects), "t": start + time, "y": y})[time <= 5])
        time = time + next_gap(rng, y)
    return pd.concat(rows).sort_values(["id", "t"], ignore_index=True)


def dropout(rng, y):
    return np.where(rng.random(len(y)) < special.expit(-2 + 2 * y), np.inf, 1)


def irregular(rng, y):
    return np.exp(-0.4 * y) * rng.gamma(6, 1 / 6, len(y))


def replicate(data):
    new = bj.glmm("y ~ t + (1 | id)", data).simulate(TRUTH, visits="history", random_seed=1)
    by_subject = new.groupby("id")["t"]
    return new.assign(elapsed=new.t - by_subject.transform("min"), gap=-by_subject.diff(-1))


@pytest.mark.parametrize("start", [0.0, 2010.0, np.linspace(40, 80, 2000)], ids=["study", "year", "age"])
def test_a_replicate_drops_out_by_its_own_last_reading(start):
    new = replicate(study(dropout, start=start))
    new = new[(new.elapsed < 4.5) & (new.t < new.t.max() - 0.9)]  # a further visit was planned
    assert np.mean(new.gap > 1.5) < 0.002  # a dropout does not return
    for _, part in new.groupby(pd.cut(new.y, [-9, -1, 0, 1, 9]), observed=True):
        chance = special.expit(-2 + 2 * part.y)
        error = np.sqrt(2 * np.sum(chance * (1 - chance)))  # of the real study and of the replicate
        assert part.gap.isna().sum() == pytest.approx(chance.sum(), abs=4 * error)


def test_a_threshold_stays_sharp():
    new = replicate(study(lambda rng, y: np.where(y > 1, np.inf, 1))).query("t < 5")
    assert np.mean(new.gap.isna() == (new.y > 1)) > 0.98


def test_irregular_gaps_follow_the_last_reading():
    new = replicate(study(irregular)).query("t < 2").dropna()
    assert np.polyfit(new.y, np.log(new.gap), 1)[0] == pytest.approx(-0.4, abs=0.05)


def test_a_second_marker_is_measured_when_the_first_is_high_and_censoring_follows_the_last_reading():
    rng, visits = np.random.default_rng(1), study(dropout, 1000)
    visits["w"] = np.where(visits.y > 0, rng.normal(size=len(visits)), np.nan)
    left, death = visits.groupby("id").t.max() + 0.5, rng.exponential(15, 1000)
    subjects = pd.DataFrame({"stop": np.minimum(left, death), "dead": death < left}).reset_index()
    visits = visits[visits.t <= subjects.stop[visits.id].to_numpy()]
    formulas = ["w ~ 1 + (1 | id)", "y ~ t + (1 | id)"]
    settings = {"time": "t", "association": "none", "baseline": "weibull", "correlated": False}
    model = bj.joint(formulas, "Surv(stop, dead) ~ 1", visits, subjects, **settings)
    truth = {(part, f"sd(y: {term[3:]}" if part == "id" else term): value for (part, term), value in TRUTH.items()}
    truth |= {("w", "Intercept"): 0, ("w", "sigma"): 1, ("id", "sd(w: Intercept)"): 0.1}
    truth |= {("dead", "Intercept"): -np.log(15), ("dead", "shape"): 1}
    new, ends = model.simulate(truth, visits="history", random_seed=1)
    assert np.mean(new.w.notna() == (new.y > 0)) > 0.97
    new = new.merge(ends).query("t < 5 and stop >= t + 0.5 - 1e-9")
    chance = special.expit(-2 + 2 * new.y)
    censored = np.isclose(new.stop, new.t + 0.5) & (new.dead == 0)
    for part in (new.y < 0, new.y > 0):
        error = np.sqrt(2 * np.sum((chance * (1 - chance))[part]))
        assert censored[part].sum() == pytest.approx(chance[part].sum(), abs=4 * error)


def test_without_dependence_the_visits_are_the_observed_ones():
    kept = []
    for seed in range(20):
        data = study(lambda rng, y: rng.geometric(0.7, len(y)), 150, seed=seed)
        both = replicate(data).merge(data, on=["id", "t"], how="outer", indicator=True)
        kept.append(np.mean(both["_merge"] == "both"))
    # The test for dependence has a level of at most 0.2, and ten or more false findings a probability of 0.003.
    assert np.sum(np.equal(kept, 1)) > 10 and min(kept) > 0.8


def test_simulate_keeps_the_visits_unless_asked():
    data = study(dropout, 100)
    model = bj.glmm("y ~ t + (1 | id)", data)
    np.testing.assert_array_equal(model.simulate(TRUTH)[["id", "t"]], data[["id", "t"]])
    with pytest.raises(ValueError, match="'history' or 'observed'"):
        model.simulate(TRUTH, visits="own")


def test_a_new_visit_gets_covariates_that_suit_it():
    """Time as a factor, a column made by hand from it, a subject's own dose, two eyes a visit, and trials."""
    rng, data = np.random.default_rng(2), study(dropout, 300)
    data = data.assign(late=1.0 * (data.t > 2), dose=10 * (data.id % 7) + (data.t > 0), n=20 + data.id % 5)
    data = data.merge(pd.DataFrame({"eye": ["left", "right"]}), how="cross")
    data["n"] += data.t > 0
    data["k"] = rng.binomial(data.n, special.expit(data.y))
    model = bj.glmm("cbind(k, n - k) ~ C(t) + late:dose + eye + (1 | id)", data, "binomial", time="t")
    problem = model._problem
    new = Simulator(problem.likelihood, problem.cohort, "history").records(problem.start[None], rng)
    frame = new.frame().assign(id=new.subject, n=new.wide().trials[:, 0])
    assert len(frame.merge(data[["id", "t", "eye"]])) < 0.95 * len(frame)
    assert set(frame.t) == set(range(6)) and frame.late.eq(frame.t > 2).all()
    assert (frame.dose // 10).eq(frame.id % 7).all() and (frame.n - 20 - frame.id % 5).isin([0, 1]).all()
    assert frame.groupby(["id", "t"]).eye.agg(lambda eyes: sorted(eyes) == ["left", "right"]).all()


def test_each_planned_visit_has_a_window_despite_jitter():
    rng, data = np.random.default_rng(3), study(dropout, 200)
    planned = data.t.to_numpy()
    model = bj.glmm("y ~ t + (1 | id)", data.assign(t=planned**1.5 + rng.uniform(-0.2, 0.2, len(data))), time="t")
    np.testing.assert_array_equal(Schedule(model._likelihood.spec, model._cohort, "t").window, planned)


@pytest.mark.filterwarnings("error::RuntimeWarning")  # as from the log of a response that is not yet drawn
@pytest.mark.parametrize("name", [*options.JOINT, "zinb", "gamma"])
def test_such_visits_are_ignorable(name, monkeypatch):
    """The score has mean 0 only if no decision saw an unmeasured value, and the hazard read the same covariates."""
    monkeypatch.setattr(attendance, "_LEVEL", np.inf)
    problem, rng = options.STUDIES[name](60, 0)[0]._problem, np.random.default_rng(0)
    theta = problem.start + rng.uniform(0.05, 0.2, len(problem.start))
    simulator = Simulator(problem.likelihood, problem.cohort, "history")
    records = simulator.records(np.tile(theta, (100, 1)), rng)
    scores = problem.with_cohort(records).marginal(theta, score_groups=100).score
    assert simulator.attendance and np.all(np.abs(scores.mean(axis=0)) <= 4.5 * scores.std(axis=0) / 10)


def test_the_regression_is_the_posterior_mode():
    rng = np.random.default_rng(4)
    x, weight = rng.normal(size=(3, 2, 200)), rng.random((3, 200))
    y = rng.logistic(size=(3, 200)) < x[:, 0] + [[-1], [0], [1]]

    def loss(c):
        eta = c[:3, None] + np.einsum("k,jki->ji", c[3:], x)
        return np.sum(weight * (np.logaddexp(0, eta) - y * eta)) + np.sum((c / [5, 5, 5, 1, 1]) ** 2) / 2

    found = Logistic.fit([Decisions(*parts) for parts in zip(x, y, weight, strict=True)], np.ones(2))
    np.testing.assert_allclose([*found.intercepts, *found.slopes], optimize.minimize(loss, np.zeros(5)).x, atol=0.01)


def test_the_checks_say_how_they_replicated_visits(sleep_fit):
    fit = bj.glmm("y ~ t + (1 | id)", study(dropout, 200)).fit(chains=2, draws=400, tune=250, **QUIET)
    own, kept = (fit.check_observations(replicates=99, visits=visits, **QUIET) for visits in ("history", "observed"))
    assert kept.p_value == 0.01 and "as asked" in " ".join(kept.reading)
    assert own.p_values["mean_over_time", "y"] > 0.01 and "visits followed its own readings" in " ".join(own.reading)
    refitted = fit.check_random_effects(method="refit", replicates=19, **QUIET)
    assert "followed its own readings" in " ".join(refitted.reading)
    assert "no sign that visits depend" in " ".join(sleep_fit.check_random_effects(replicates=19, **QUIET).reading)


def test_a_replicate_drops_out_by_the_mean_of_repeated_readings():
    rng, (subject, time, _) = np.random.default_rng(0), np.indices((2000, 4, 2))
    y = rng.normal(rng.normal(size=(2000, 1, 1)), 0.7, subject.shape)
    stays = np.cumprod(y.mean(axis=2) < 1, axis=1)
    seen = np.column_stack([np.ones(2000), stays[:, :-1]])[subject, time] == 1
    new = replicate(pd.DataFrame({"id": subject[seen], "t": time[seen], "y": y[seen]}))
    means = new.groupby(["id", "t"], as_index=False)["y"].mean()
    means["left"] = means["t"] == means.groupby("id")["t"].transform("max")
    means = means.query("t < 3")
    assert np.mean(means["left"] == (means["y"] > 1)) > 0.97  # by either reading alone it would be under 0.9


def test_time_is_told_from_a_covariate_that_comes_first_in_the_formula():
    data = study(dropout, 200)
    noise = np.random.default_rng(0).normal(size=len(data))
    for x in (noise, noise > 0):
        model = bj.glmm("y ~ x + t + (1 | id)", data.assign(x=1.0 * x))
        assert Simulator(model._likelihood, model._cohort).time_column == "t"

"""The accuracy of a fit on its own subjects, each of whom is left out."""

import numpy as np
import oracle
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesjm as bj
from bayesjm.comparison import folds, held_out
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling.nuts import Draws, Settings
from bayesjm.likelihood.reported import to_theta

pytestmark = [
    pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:.*intervals are too short"),
]
QUESTION = {"landmark": 1, "horizon": 3, "replicates": 20, "random_seed": 1, "progressbar": False}
SHORT = {"draws": 300, "tune": 200, "chains": 2, "random_seed": 1, "progressbar": False}
CAUSES = ["dead", "moved"]
PRIOR_EVENTS, PRIOR_TIME, DRAWS = 4, 16, 1000


def noise_study(size=60, wards=6, seed=0):
    """Two causes and delayed entry, with constant hazards that owe nothing to the ward."""
    rng = np.random.default_rng(seed)
    entry = rng.uniform(0, 1.2, size) * (np.arange(size) > 0)
    stop = entry + rng.exponential(1 / 0.4, size)
    status = np.where(stop > 4, "alive", rng.choice(CAUSES, size))
    ward = [f"w{i % wards}" for i in range(size)]
    subjects = pd.DataFrame(
        {"id": range(size), "entry": entry, "stop": stop.clip(max=4), "status": status, "ward": ward}
    )
    time = entry[:, None] + [0, 0.3]
    return oracle.long_table(time, subjects["stop"].to_numpy(), y=rng.normal(size=time.shape)), subjects


def gamma_posterior(rows):
    """The shape for each cause, and the rate, of the conjugate posterior of constant hazards."""
    events = np.array([(rows["status"] == cause).sum() for cause in CAUSES])
    return PRIOR_EVENTS + events, PRIOR_TIME + (rows["stop"] - rows["entry"]).sum()


def exact_risk(rows):
    """Of each cause, in the 2 units of time after the landmark."""
    shape, rate = gamma_posterior(rows)
    return shape / shape.sum() * (1 - (rate / (rate + 2)) ** shape.sum())


def conjugate_fit(visits, subjects):
    """A hazard for each ward and cause, with independent draws from its exact posterior."""
    strata = subjects["ward"].nunique() > 1
    event = "Surv(entry, stop, status) ~ " + ("strata(ward)" if strata else "1")
    settings = {"time": "t", "association": "none", "baseline": "piecewise", "knots": 1}
    model = bj.joint("y ~ 1 + (1 | id)", event, visits, subjects, causes=CAUSES, censored="alive", **settings)
    rng, columns = np.random.default_rng(0), {("y", "Intercept"): 0, ("y", "sigma"): 1, ("id", "sd(Intercept)"): 1}
    for ward, rows in subjects.groupby("ward"):
        shapes, rate = gamma_posterior(rows)
        for cause, shape in zip(CAUSES, shapes, strict=True):
            columns[cause, f"ward={ward}: " * strata + "Intercept"] = np.log(rng.gamma(shape, 1 / rate, DRAWS))
    theta = np.array([to_theta(model._likelihood, row) for row in pd.DataFrame(columns).to_dict("records")])
    effects, statistics = np.zeros((2, 1, len(subjects), 1)), {"diverging": np.zeros((2, DRAWS // 2), bool)}
    draws = Draws(theta.reshape(2, DRAWS // 2, -1), effects, statistics, Settings(draws=DRAWS // 2, chains=2))
    return bj.Fit(Posterior(model._likelihood, model._problem, draws), model._description)


@pytest.fixture(scope="module")
def wards():
    tables = noise_study()
    fit = conjugate_fit(*tables)
    return fit, *tables, fit.accuracy(**QUESTION)


def test_risks_are_those_of_the_exact_posterior_without_the_subject(wards):
    fit, _, subjects, result = wards
    ids = subjects.query("entry <= 1 < stop")["id"]
    same_ward = [subjects[subjects["ward"] == subjects["ward"][i]] for i in ids]
    exact = np.transpose([exact_risk(rows.drop(i)) for i, rows in zip(ids, same_ward, strict=True)]).ravel()
    apparent = np.transpose([exact_risk(rows) for rows in same_ward]).ravel()
    # A risk's posterior SD is under 0.1, and the weights leave at least half of the draws effective.
    error = 0.1 / np.sqrt(DRAWS / 2)
    np.testing.assert_allclose(result.predictions["risk"], exact, atol=4 * error)
    assert np.sqrt(np.mean((result.predictions["risk"] - exact) ** 2)) < error < np.std(apparent - exact) / 3
    assert result["left_out"].eq(len(ids)).all() and result["refitted"].eq(0).all()
    assert result["pareto_k"].eq(result.predictions["pareto_k"].max()).all()
    flattered = fit.accuracy(**QUESTION, leave_out=False)
    np.testing.assert_allclose(flattered.predictions["risk"], apparent, atol=4 * error)
    assert flattered["left_out"].eq(0).all() and flattered["pareto_k"].isna().all()
    assert (result["mean"] - flattered["mean"]).mul([-1, 1, -1] * 2).gt(0).all()


def test_the_auc_is_that_of_leaving_each_pair_out(wards):
    _, _, subjects, result = wards
    scored = result.predictions.query("cause == 'dead' and weight > 0")
    ward = dict(list(subjects.groupby("ward")))

    def risk(i, j):
        return exact_risk(ward[subjects["ward"][i]].drop([i, j], errors="ignore"))[0]

    cases, controls = (scored.loc[scored["event"] == event, "id"] for event in (True, False))
    difference = np.array([risk(i, j) - risk(j, i) for i in cases for j in controls])
    unsure = (np.abs(difference) < 2 * 0.1 / np.sqrt(DRAWS / 4)) & (difference != 0)
    assert result["mean"][0] == pytest.approx(np.mean(np.sign(difference) + 1) / 2, abs=unsure.mean() / 2)


def test_a_model_that_tells_nobody_apart_has_an_auc_of_a_half_and_one_group(wards, monkeypatch):
    """Each left out alone, every case has a lower risk than every control."""
    fit, visits, subjects, alone = wards
    null = conjugate_fit(visits, subjects.assign(ward="w0"))
    result = fit.accuracy(**QUESTION, versus=null)
    np.testing.assert_allclose(result.query("fit == 'versus' and metric == 'auc'")[["mean", "lower", "upper"]], 0.5)
    np.testing.assert_allclose(result.query("fit == 'this'")["mean"], alone["mean"])
    assert result["left_out"].eq(result["at_risk"]).all()
    assert result.calibration(4).query("fit == 'versus'")["group"].tolist() == [1, 1]
    monkeypatch.setattr(held_out, "_MOST_PAIRED", 5)
    assert null.accuracy(**QUESTION | {"draws": 200})["mean"][0] == pytest.approx(0.5, abs=0.1)


def test_the_fit_knows_its_own_subjects_in_tables(wards):
    fit, visits, subjects, expected = wards
    stored = visits.astype({"t": "float32", "y": "float32", "id": str}).sample(frac=1, random_state=0)
    again = fit.accuracy(stored, subjects.astype({"stop": "float32"}), **QUESTION)
    np.testing.assert_allclose(again["mean"], expected["mean"], atol=1e-6)

    def left_out(history, event_data):
        predictions = fit.accuracy(history, event_data, **QUESTION | {"draws": 300}).predictions
        return predictions.groupby("id")["left_out"].all()

    assert left_out(None, subjects).all()
    assert left_out(visits.assign(y=visits["y"] + 1), subjects).all()
    others = noise_study(seed=1)
    assert not left_out(*others).any()
    both = (pd.concat([a, b.assign(id=b["id"] + 100)]) for a, b in zip((visits, subjects), others, strict=True))
    mixed = left_out(*both)
    assert mixed.tolist() == (mixed.index < 100).tolist()


def test_risks_agree_with_real_refits_where_the_marker_matters():
    visits, subjects = oracle.joint_study(40, seed=0, sd=(0.8, 0))
    subjects = subjects.join(pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2))).add_prefix("z"))

    def fit_without(i):
        tables = (table[table["id"] != i] for table in (visits, subjects))
        settings = {"time": "t", "baseline": "piecewise", "knots": 1}
        model = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ x + z0 + z1", *tables, **settings)
        return model.fit(**SHORT | {"draws": 1000})

    fit, question = fit_without(None), QUESTION | {"horizon": 4, "draws": 2000}
    honest, apparent = (fit.accuracy(**question, leave_out=each).predictions.set_index("id") for each in (True, False))
    for i in (honest["risk"] - apparent["risk"])[~honest["refitted"]].abs().nlargest(2).index:
        tables = visits[visits["id"] == i], subjects[subjects["id"] == i]
        refit = fit_without(i).predict_incidence(*tables, landmark=1, times=4, draws=2000, random_seed=2)
        error = refit["sd"].item() * np.sqrt(1 / 400 + 1 / 1000)  # by the effective draws, with weights and without
        miss, flattery = (abs(each["risk"][i] - refit["mean"].item()) for each in (honest, apparent))
        assert miss < min(4 * error, flattery)


@pytest.fixture(scope="module")
def one_of_a_kind():
    """One subject with an event has x = 1, so without it only the prior speaks of x."""
    visits, subjects = oracle.joint_study(40, seed=0)
    who = subjects.query("status == 1 and 1 < stop < 3")["id"].iloc[0]
    subjects["x"] = 1.0 * (subjects["id"] == who)
    settings = {"time": "t", "association": "none", "baseline": "piecewise", "knots": 1}
    priors = {("status", "x"): pm.Normal.dist(-4, 4)}
    model = bj.joint("y ~ 1 + (1 | id)", "Surv(stop, status) ~ x", visits, subjects, priors=priors, **settings)
    return model.fit(**SHORT), subjects, who


def test_a_subject_whose_weights_fail_is_predicted_by_a_refit(one_of_a_kind):
    fit, subjects, who = one_of_a_kind
    result = fit.accuracy(**QUESTION, draws=400)
    own = result.predictions.set_index("id").loc[who]
    assert own["refitted"] and own["pareto_k"] > 0.64 > result["pareto_k"][0] and result["refitted"][0] >= 1
    others = subjects.drop(who)
    hazard = others["status"].sum() / others["stop"].sum() * np.exp(stats.norm(-4, 4).ppf(np.arange(0.5, 1000) / 1000))
    risk = 1 - np.exp(-2 * hazard)
    assert own["risk"] == pytest.approx(risk.mean(), abs=4 * risk.std() / np.sqrt(200))


def test_many_failed_weights_take_a_bounded_number_of_refits_that_drop_subjects_at_random(one_of_a_kind, monkeypatch):
    trained, sample = [], folds.nuts.sample

    def recorded(problem, *args, **kwargs):
        trained.append(len(problem.cohort))
        return sample(problem, *args, **kwargs)

    monkeypatch.setattr(folds.nuts, "sample", recorded)
    monkeypatch.setattr(held_out, "_MOST_REFITS", 2)
    monkeypatch.setattr(held_out, "highest_good_k", lambda draws: -np.inf)
    result = one_of_a_kind[0].accuracy(**QUESTION, draws=100)
    assert trained == [20, 20] and result["refitted"].eq(result["at_risk"]).all() and result["pareto_k"].isna().all()


def test_a_model_that_cannot_be_refitted_says_so(one_of_a_kind, monkeypatch):
    fit = one_of_a_kind[0]
    monkeypatch.setattr(fit._posterior, "added", {"mine": 1})
    with pytest.raises(ValueError, match="unreliable.*leave_out=False"):
        fit.accuracy(**QUESTION)

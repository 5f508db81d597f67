"""Targets, new rows and the shape of the result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from prediction.frozen import frozen, visits
from scipy import stats

import bayesjm as bj

NEW = pd.DataFrame({"id": [7, 2, 7], "t": [3.0, 1.0, 0.0], "weeks": [2, 10, 1]}, index=["c", "a", "b"])


@pytest.fixture(scope="module")
def counts():
    model = bj.glmm("count ~ arm + center(t) + offset(log(weeks)) + (1 + t | id)", visits(), "poisson")
    b = np.column_stack([np.arange(1, 25) / 100, np.full(24, 0.1)])
    return frozen(model, {"Intercept": 0.2, "arm[T.treated]": -1, "center(t)": 0.3}, b)


def test_a_subject_gets_its_own_effects_covariates_and_offset(counts):
    result = counts.predict(NEW, random_effects="subject")
    eta = 0.2 - (NEW["id"] == 2) + 0.3 * (NEW["t"] - 1.5) + np.log(NEW["weeks"]) + NEW["id"] / 100 + 0.1 * NEW["t"]
    np.testing.assert_allclose(result["mean"], np.exp(eta))
    np.testing.assert_allclose(counts.predict(NEW, random_effects="subject", scale="link")["mean"], eta)
    assert list(result) == ["id", "t", "weeks", "target", "mean", "sd", "lower", "upper"]
    assert list(result.index) == ["c", "a", "b"]
    polars = counts.predict(pl.DataFrame(NEW.to_dict("list")), random_effects="subject")
    np.testing.assert_array_equal(polars["mean"], result["mean"])


def test_draws_pair_each_theta_with_its_own_b(sleep_fit):
    new = pd.DataFrame({"id": [330, 308], "days": [12, 2]})
    drawn, posterior = sleep_fit.predict(new, random_effects="subject", summary=False), sleep_fit.idata["posterior"]
    line = posterior["beta"].values + posterior["b"].sel(id=330).values
    assert drawn.dims == ("chain", "draw", "row")
    np.testing.assert_allclose(drawn.sel(row=0), line @ [1, 12])
    table = sleep_fit.predict(new, random_effects="subject", ci_prob=0.5)
    np.testing.assert_allclose(table["upper"], drawn.quantile(0.75, ["chain", "draw"]))


def test_thinned_effects_keep_their_own_theta(sleep_model):
    with pytest.warns(bj.ConvergenceWarning):
        fit = sleep_model.fit(draws=20, tune=50, chains=2, thin_effects=3, random_seed=1, progressbar=False)
    line = fit.idata["posterior"]["beta"].values[:, ::3] + fit.random_effects(summary=False).sel(id=330).values
    drawn = fit.predict(pd.DataFrame({"id": [330], "days": 4}), random_effects="subject", summary=False)
    np.testing.assert_allclose(drawn.sel(row=0), line @ [1, 4])


def test_a_spline_keeps_the_knots_of_the_fit():
    data = visits(each=8)
    fit = frozen(bj.glmm("y ~ ns(t, df=3) + (1 | id)", data), {"ns(t, df=3)[1]": 1, "ns(t, df=3)[3]": -2})
    whole = fit.predict(data, random_effects="zero")["mean"]
    assert whole.std() > 0.1
    np.testing.assert_allclose(fit.predict(data[2:4], random_effects="zero")["mean"], whole[2:4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the target"),
        ({"random_effects": "population"}, "'population' is not a target"),
        ({"random_effects": "zero", "history": NEW}, "leave out random_effects"),
        ({"random_effects": "subject", "landmark": 1}, "needs history"),
        ({"random_effects": "subject", "marker": "y"}, "no marker 'y'"),
        ({"random_effects": "subject", "scale": "log"}, "scale must be"),
        ({"random_effects": "subject", "scale": "link", "kind": "observation"}, "no link scale"),
        ({"random_effects": "subject", "draws": 0}, "draws must be"),
        ({"random_effects": "marginal"}, "no column 'arm'"),
    ],
)
def test_bad_requests_are_named(counts, options, message):
    with pytest.raises(ValueError, match=message):
        counts.predict(NEW, **options)


def test_unseen_ids_and_levels_are_named(counts):
    with pytest.raises(bj.DataError, match="99.*history="):
        counts.predict(NEW.assign(id=99, arm="control"), random_effects="subject")
    with pytest.raises(bj.DataError, match="'arm' has levels.*sham"):
        counts.predict(NEW.assign(arm="sham"), random_effects="zero")


def test_new_observations_add_noise_and_share_a_subjects_effect():
    fit = frozen(bj.glmm("y ~ 1 + (1 | id)", visits()), {"Intercept": 1, "sigma": 1, "sd(Intercept)": 2})
    new, options = pd.DataFrame({"id": [1, 1, 2]}), {"kind": "observation", "draws": 20000, "summary": False}
    drawn = fit.predict(new, random_effects="marginal", random_seed=0, **options).values.reshape(-1, 3)
    np.testing.assert_allclose(np.cov(drawn.T), [[5, 4, 0], [4, 5, 0], [0, 0, 5]], atol=4 * 5 * np.sqrt(2 / 20000))
    drawn = fit.predict(new[[]], random_effects="marginal", random_seed=0, **options).values.reshape(-1, 3)
    np.testing.assert_allclose(np.cov(drawn.T), 5 * np.eye(3), atol=4 * 5 * np.sqrt(2 / 20000))
    drawn = fit.predict(new, random_effects="zero", random_seed=0, **options)
    assert stats.kstest(drawn.values.ravel(), stats.norm(1, 1).cdf).pvalue > 1e-4


def test_a_binomial_mean_is_a_probability_and_an_observation_a_count():
    fit = frozen(bj.glmm("cbind(hits, n - hits) ~ 1 + (1 | id)", visits(), "binomial"), {"Intercept": 0})
    new = pd.DataFrame({"n": [100]})
    assert fit.predict(new, random_effects="zero")["mean"].item() == 0.5
    drawn = fit.predict(new, random_effects="zero", kind="observation", draws=2500, random_seed=0)
    assert drawn["mean"].item() == pytest.approx(50, abs=4 * 5 / 50)


def test_several_markers_come_one_after_another():
    model = bj.glmm(["y ~ t + (1 | id)", "count ~ 1 + (1 | id)"], visits(), ["gaussian", "poisson"])
    fit = frozen(model, {("y", "Intercept"): 0, "t": 1, ("count", "Intercept"): 0}, [0.5, 1.0])
    result = fit.predict(NEW, random_effects="subject")
    assert list(result["marker"]) == ["y"] * 3 + ["count"] * 3
    np.testing.assert_allclose(result["mean"], [3.5, 1.5, 0.5, np.e, np.e, np.e])
    assert len(fit.predict(NEW[["id"]], random_effects="subject", marker="count")) == 3
    assert fit.predict(NEW, random_effects="zero", summary=False).dims == ("chain", "draw", "marker", "row")


def test_a_joint_models_average_says_that_nobody_dies(pbc_fit):
    assert "nobody dies" in pbc_fit.predict(pd.DataFrame({"year": [1]}), random_effects="marginal")["target"].item()


def test_centres_known_new_and_unnamed():
    model = bj.glmm("count ~ 1 + (1 | id) + (1 | centre)", visits(), "poisson")
    sds = {("id", "sd(Intercept)"): 0.6, ("centre", "sd(Intercept)"): 0.8}
    fit = frozen(model, {"Intercept": 0, "Intercept[B]": 0.3} | sds, 0.1)

    def log_mean(target, **columns):
        return np.log(fit.predict(pd.DataFrame({"id": [2]} | columns), random_effects=target)["mean"].item())

    assert log_mean("subject") == pytest.approx(0.4)  # subject 2 is in centre B
    assert log_mean("zero", centre="B") == pytest.approx(0.3)
    assert log_mean("zero") == 0
    assert log_mean("marginal", centre="B") == pytest.approx(0.3 + 0.36 / 2)
    assert log_mean("marginal") == pytest.approx((0.36 + 0.64) / 2)
    new = pd.DataFrame({"centre": ["Y", "Z", "Y"]})
    drawn = fit.predict(new, random_effects="marginal", draws=10000, summary=False, random_seed=0)
    logs = np.log(drawn.values.reshape(-1, 3))
    np.testing.assert_allclose(logs.mean(axis=0), 0.18, atol=4 * 0.8 / 100)
    np.testing.assert_allclose(np.cov(logs.T) / 0.64, [[1, 0, 1], [0, 1, 0], [1, 0, 1]], atol=4 * np.sqrt(2) / 100)


def test_an_unnamed_rater_is_averaged_over():
    model = bj.glmm("count ~ 1 + (1 | id) + (1 | rater)", visits(), "poisson", subject="id")
    fit = frozen(model, {"Intercept": 0, ("rater", "sd(Intercept)"): 0.8}, 0.1)
    np.testing.assert_allclose(fit.predict(NEW, random_effects="subject")["mean"], np.exp(0.1 + 0.32))


def test_chunks_change_nothing(counts, monkeypatch):
    options = {"random_effects": "subject", "kind": "observation", "draws": 50, "random_seed": 3}
    whole = counts.predict(visits(), **options)
    monkeypatch.setattr("bayesjm.prediction.predictor.CHUNK", 700)
    pd.testing.assert_frame_equal(counts.predict(visits(), **options), whole)

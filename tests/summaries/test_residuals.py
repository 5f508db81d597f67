"""Residuals against their definitions."""

import numpy as np
import pytest
from prediction.frozen import frozen, outcomes, visits
from scipy import integrate, stats

import bayesjm as bj


def test_poisson_residuals_come_in_the_order_of_the_data():
    data = visits().sample(frac=1, random_state=0).reset_index(drop=True)
    data.loc[5, "count"] = np.nan
    model = bj.glmm("count ~ t + (1 | id)", data, "poisson", time="t")
    fit = frozen(model, {"Intercept": 0.1, "t": 0.2, "sd(Intercept)": 1}, np.arange(1, 25)[:, None] / 50)
    data = data.drop(index=5)
    y, mu, table = data["count"], np.exp(0.1 + 0.2 * data["t"] + data["id"] / 50), fit.residuals()
    np.testing.assert_allclose(table[["row", "id", "t", "observed"]], np.c_[data.index, data["id"], data["t"], y])
    np.testing.assert_allclose(table[["fitted", "mean"]], np.c_[mu, y - mu])
    np.testing.assert_allclose(fit.residuals("pearson", summary=False)[0, 0], (y - mu) / np.sqrt(mu))
    np.testing.assert_allclose(fit.residuals(random_effects="marginal")["mean"], y - np.exp(0.6 + 0.2 * data["t"]))
    p = stats.norm.cdf(fit.residuals("quantile", random_seed=0)["mean"])
    assert np.all((stats.poisson.cdf(y - 1, mu) < p) & (p < stats.poisson.cdf(y, mu)))


@pytest.mark.parametrize(
    ("family", "response", "auxiliary"),
    [
        ("gaussian", "y", {"sigma": 2}),
        ("t", "y", {"sigma": 2, "df": 9}),
        ("bernoulli", "yes", {}),
        ("binomial", "cbind(hits, n - hits)", {}),
        ("poisson", "count", {}),
        ("negativebinomial", "count", {"size": 2}),
        ("zero_inflated_poisson", "count", {"zero_probability": 0.3}),
        ("zero_inflated_negativebinomial", "count", {"size": 2, "zero_probability": 0.3}),
        ("gamma", "positive", {"shape": 2}),
        ("beta", "share", {"precision": 5}),
    ],
)
def test_a_true_models_residuals_are_standard(family, response, auxiliary):
    formula, terms = f"{response} ~ t + (1 | id)", {"Intercept": 0, "t": 0.3} | auxiliary
    parameters = {(response, term): value for term, value in terms.items()} | {("id", "sd(Intercept)"): 1e-6}
    data = bj.glmm(formula, visits(1000), family).simulate(parameters, random_seed=0)
    fit = frozen(bj.glmm(formula, data, family), parameters)
    assert stats.kstest(fit.residuals("quantile", draws=2, random_seed=1)["one_draw"], "norm").pvalue > 1e-4
    pearson = fit.residuals("pearson", draws=2)["mean"]
    assert abs(pearson.mean()) < 4 * pearson.sem()
    assert abs((pearson**2).mean() - 1) < 4 * (pearson**2).sem()
    assert fit.residuals(draws=2)["fitted"].mean() == pytest.approx(fit.residuals("pearson", draws=2)["fitted"].mean())


def test_event_residuals_with_competing_risks_and_delayed_entry():
    subjects, b = outcomes(), np.linspace(-1, 1, 24)
    options = {"time": "t", "baseline": "weibull", "causes": ["dead", "moved"], "censored": "alive"}
    model = bj.joint("y ~ t + (1 | id)", "Surv(entry, stop, status) ~ age", visits(), subjects, **options)
    hazards = {"dead": (-2, 1.3, 0.4, 0.8), "moved": (-1, 0.7, 0, -0.5)}
    terms = "Intercept", "shape", "age", "value(y)"
    parameters = {(cause, term): v for cause, own in hazards.items() for term, v in zip(terms, own, strict=True)}
    fit = frozen(model, parameters | {("y", "Intercept"): 0, "t": 0.2}, b[:, None])

    def cumulative(cause, subject):
        intercept, shape, gamma, alpha = hazards[cause]
        level = intercept + gamma * subject.age + alpha * b[subject.Index]
        hazard = lambda t: shape * t ** (shape - 1) * np.exp(level + alpha * 0.2 * t)  # noqa: E731
        return integrate.quad(hazard, subject.entry, subject.stop)[0]

    expected = np.array([cumulative(cause, subject) for cause in hazards for subject in subjects.itertuples()])
    events = np.concatenate([subjects["status"] == cause for cause in hazards])
    np.testing.assert_allclose(fit.residuals("cox_snell", draws=2)["mean"], expected, rtol=1e-3)
    np.testing.assert_allclose(events - fit.residuals("martingale", draws=2)["mean"], expected, rtol=1e-3)


def test_martingale_residuals_sum_to_zero(pbc_fit):
    total = pbc_fit.residuals("martingale", summary=False).sum("row")
    # The total is the score of the baseline's intercept: its posterior has mean 0, and variance the 140 deaths.
    assert float(total.mean()) == pytest.approx(0, abs=4 * np.sqrt(140 / 500))
    assert float(total.std()) == pytest.approx(np.sqrt(140), rel=4 / np.sqrt(1000))


def test_bad_requests_are_named(sleep_fit, toenail_fit):
    with pytest.raises(ValueError, match="needs a joint model"):
        sleep_fit.residuals("martingale")
    with pytest.raises(ValueError, match="kind must be"):
        sleep_fit.residuals("deviance")
    with pytest.raises(ValueError, match="random_effects must be 'subject'"):
        sleep_fit.residuals("pearson", random_effects="marginal")
    assert toenail_fit.overdispersion()["ratio"].isna().all()

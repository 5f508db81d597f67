"""Unpooled and empirical Bayes estimates, and a mixture's memberships."""

import numpy as np
import pandas as pd
import pytest
from prediction.frozen import frozen, visits
from scipy import special, stats

import bayesjm as bj


def test_gaussian_intercept_has_its_closed_form():
    data = visits(each=6).query("t <= id % 6")
    fit = frozen(bj.glmm("y ~ 1 + (1 | id)", data), {"Intercept": 0.3, "sigma": 1.5, "sd(Intercept)": 0.8})
    table, own = fit.shrinkage().set_index("id"), data.groupby("id")["y"].agg(["mean", "size"])
    factor = 1.5**2 / (1.5**2 + own["size"] * 0.8**2)
    np.testing.assert_array_equal(table["visits"], own["size"])
    np.testing.assert_allclose(table["shrinkage"], factor)
    np.testing.assert_allclose(table["eb"], (1 - factor) * (own["mean"] - 0.3))
    np.testing.assert_allclose(table["eb_sd"], 0.8 * np.sqrt(factor))
    np.testing.assert_allclose(table["unpooled"], own["mean"] - 0.3, rtol=1e-6)
    np.testing.assert_allclose(table["unpooled_se"], 1.5 / np.sqrt(own["size"]), rtol=1e-6)


def test_unpooled_lines_are_least_squares_and_need_two_visits(pbc_fit):
    table, beta = pbc_fit.shrinkage().set_index("id"), pbc_fit.summary()["mean"]["log(bili)"]
    for subject, own in bj.datasets.pbc()[0].groupby("id"):
        y = np.log(own["bili"]) - beta["Intercept"] - beta["year"] * own["year"]
        # Every first visit is at 0, so one visit gives the intercept and no slope.
        expected = np.polyfit(own["year"], y, 1)[::-1] if len(own) > 1 else [y.item(), np.nan]
        np.testing.assert_allclose(table.loc[subject, "unpooled"], expected, atol=1e-4)
    np.testing.assert_array_equal(table["unpooled_exists"], table["unpooled"].notna())


def test_one_visit_away_from_zero_identifies_neither_effect():
    fit = frozen(bj.glmm("y ~ t + (1 + t | id)", visits().query("id > 1 or t == 2")), {})
    assert fit.shrinkage()["unpooled_exists"].tolist() == [False] * 2 + [True] * 46


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("distribution", ["normal", "mixture"])
def test_binary_subjects_who_never_change_have_no_unpooled_estimate(link, distribution):
    data = visits(60, 3)
    model = bj.glmm("yes ~ 1 + (1 | id)", data, "bernoulli", link=link, distribution=distribution)
    mixture = {"weight(1)": 0.5, "weight(2)": 0.5, "mean(1: Intercept)": -1, "mean(2: Intercept)": 1}
    shape = {("id", term): value for term, value in mixture.items() if distribution == "mixture"}
    share = data.groupby("id")["yes"].mean().where(lambda p: (p > 0) & (p < 1))
    expected = {"logit": special.logit(share), "probit": special.ndtri(share), "cloglog": np.log(-np.log1p(-share))}
    table = frozen(model, {"Intercept": 0, "sd(Intercept)": 4} | shape).shrinkage()
    assert share.isna().sum() > 5
    np.testing.assert_allclose(table["unpooled"], expected[link], atol=1e-6)


def test_marker_only_is_the_mixed_models_blup(pbc_fit):
    table, mean = pbc_fit.shrinkage(), pbc_fit.summary()["mean"]
    own, beta = bj.datasets.pbc()[0].query("id == 3"), mean["log(bili)"]
    sd, r = mean["id"].iloc[:2].to_numpy(), mean["id"].iloc[2]
    z, g = np.vander(own["year"], 2, True), np.outer(sd, sd) * [[1, r], [r, 1]]
    covariance = z @ g @ z.T + beta["sigma"] ** 2 * np.eye(len(z))
    blup = g @ z.T @ np.linalg.solve(covariance, np.log(own["bili"]) - z @ beta.iloc[:2])
    third = table[table["id"] == 3]
    np.testing.assert_allclose(third["marker_only"], blup, atol=1e-6)
    assert third["eb"].iloc[1] > blup[1] + 0.02  # an early death points to a steeper rise
    pd.testing.assert_frame_equal(table[["id", "effect", "mean", "sd", "lower", "upper"]], pbc_fit.random_effects())


# The maximum-likelihood fit by GLMMadaptive 0.9-7. The subjects and the ratio are those of lme4 1.1-38.
EPILEPSY = {
    ("seizures", "Intercept"): -0.0186003,
    ("seizures", "trt[T.Progabide]"): -0.3250991,
    ("seizures", "visit_c"): -0.0434532,
    ("seizures", "log_base"): 1.0214471,
    ("seizures", "age_c"): 0.0079637,
    ("seizures", "trt[T.Progabide]:visit_c"): -0.0101304,
    ("id", "sd(Intercept)"): 0.5189872,
    ("id", "sd(visit_c)"): 0.1462028,
    ("id", "corr(Intercept, visit_c)"): -0.0569285,
}


def test_textbook_extreme_subjects_and_overdispersion(epilepsy_fit):
    listed = epilepsy_fit.extreme_subjects(parameters=EPILEPSY).groupby("effect")["id"].apply(sorted)
    assert listed.to_dict() == {"Intercept": [10, 16, 35, 49, 56, 58], "visit_c": [8, 10, 25]}
    (row,) = epilepsy_fit.overdispersion(parameters=EPILEPSY).itertuples()
    assert (row.df, round(row.ratio, 2)) == (227, 1.28)
    assert epilepsy_fit.extreme_subjects(5).empty
    with pytest.raises(ValueError, match="threshold"):
        epilepsy_fit.extreme_subjects(-1)


def test_membership_is_bayes_rule():
    model = bj.glmm("y ~ 1 + (1 | id)", visits(), distribution="mixture")
    shape = {"weight(1)": 0.2, "weight(2)": 0.8, "mean(1: Intercept)": -3.2, "mean(2: Intercept)": 0.8}
    b = np.linspace(-4, 2, 24)
    fit = frozen(model, {("id", term): value for term, value in shape.items()} | {"sd(Intercept)": 2}, b[:, None])
    first, second = 0.2 * stats.norm.pdf(b, -3.2, 1.2), 0.8 * stats.norm.pdf(b, 0.8, 1.2)
    table = fit.membership().query("component == 1")
    np.testing.assert_allclose(table["probability"], first / (first + second))
    np.testing.assert_array_equal(table["most_likely"], first > second)


def test_membership_needs_a_mixture(sleep_fit):
    with pytest.raises(ValueError, match="needs distribution='mixture'"):
        sleep_fit.membership()


def test_draws_carry_the_other_estimates(sleep_fit):
    row = sleep_fit.shrinkage().set_index(["id", "effect"]).loc[337, "days"]
    draws = sleep_fit.shrinkage(summary=False).sel(id=337, effect="days")
    assert [draws.mean(), draws["eb"], draws["unpooled"]] == pytest.approx([row["mean"], row["eb"], row["unpooled"]])

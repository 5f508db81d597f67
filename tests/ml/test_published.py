"""Fits against those of R."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import bayesjm as bj

FIXED = "seizures ~ trt * visit + log_base + age_c"
CENTRED = FIXED.replace("visit", "visit_c")
PERIODS = "count ~ post * trt + offset(log(weeks))"


def epilepsy(formula, points=None):
    return bj.glmm(formula, bj.datasets.epilepsy(), "poisson").fit_ml(points)


def periods(random, family, without, points=None):
    return bj.glmm(f"{PERIODS} + {random}", bj.datasets.epilepsy_periods().query("id != @without"), family).fit_ml(
        points
    )


@pytest.fixture(scope="module")
def intercept():
    return epilepsy(f"{FIXED} + (1 | id)", 1)


@pytest.fixture(scope="module")
def slope():
    return epilepsy(f"{FIXED} + (1 + visit | id)", 1)


@pytest.fixture(scope="module")
def centred():
    return epilepsy(f"{CENTRED} + (1 + visit_c | id)", 1)


# The epilepsy models by Laplace, as lme4 gives them with its default tolerance. Its log-likelihoods are 0.02
# below the exact Laplace values, and some last digits differ: see `test_laplace_is_that_of_lme4`.


def test_intercept_model(intercept):
    assert intercept.log_likelihood == approx(-667.56, abs=0.05)
    assert (intercept.aic, intercept.bic) == approx((1349.1, 1373.4), abs=0.1)
    assert intercept.summary().loc["id", "estimate"].tolist() == approx([0.520], abs=1e-3)


def test_slope_model(slope, centred):
    assert slope.log_likelihood == approx(-657.92, abs=0.05)
    assert (slope.aic, slope.bic) == approx((1333.8, 1365.0), abs=0.1)
    assert slope.summary().loc["id", "estimate"].tolist() == approx([0.650, 0.146, -0.607], abs=1e-3)
    assert centred.summary().loc[("id", "corr(Intercept, visit_c)"), "estimate"] == approx(-0.057, abs=2e-3)


def test_likelihood_ratio(intercept, slope):
    test = bj.likelihood_ratio_test(intercept, slope)
    assert (test.statistic, test.df) == approx((19.28, 2), abs=0.01)
    assert (test.p_naive, test.p_value) == approx((6.51e-5, 3.82e-5), rel=5e-3)


def test_independent_effects():
    assert epilepsy(f"{CENTRED} + (1 + visit_c || id)", 1).aic == approx(1331.9, abs=0.1)


def test_overdispersion(slope):
    (row,) = slope.overdispersion().itertuples()
    assert (row.df, row.ratio) == approx((227, 1.28), abs=5e-3)
    assert np.sum(slope.residuals("pearson")["residual"] ** 2) / 227 == approx(1.28, abs=5e-3)


def test_rate_ratio(centred):
    row = centred.ratios().set_index("term").loc["trt[T.Progabide]"]
    assert row[["estimate", "lower", "upper"]].tolist() == approx([0.722, 0.539, 0.968], abs=2e-3)


def test_placebo_rates(centred):
    log_base = bj.datasets.epilepsy()["log_base"].mean()
    new = pd.DataFrame({"trt": ["Placebo"], "visit_c": 0.0, "age_c": 0.0, "log_base": log_base})
    rates = [centred.predict(new, random_effects=target)["estimate"].item() for target in ("zero", "marginal")]
    assert rates == approx([5.98, 6.83], abs=0.01)


def test_extreme_modes(centred):
    extreme = centred.extreme_subjects().groupby("effect")["id"].agg(sorted).to_dict()
    assert extreme == {"Intercept": [10, 16, 35, 49, 56, 58], "visit_c": [8, 10, 25]}


@pytest.mark.parametrize(
    ("random", "family", "without", "expected"),
    [
        ("(1 + post | id)", "poisson", 0, -0.306),
        ("(1 + post | id)", "poisson", 49, -0.346),
        ("(1 + post || id)", "negativebinomial", 49, -0.358),
    ],
)
def test_treatment_by_period(random, family, without, expected):
    estimates = periods(random, family, without, 1).summary()["estimate"]
    assert estimates["count", "post:trt[T.Progabide]"] == approx(expected, abs=1.5e-3)


def test_laplace_is_that_of_lme4(intercept, centred):
    """lme4 2.0.6 with glmerControl(tolPwrss = 1e-13), which finds the modes to full precision."""
    assert (intercept.log_likelihood, centred.log_likelihood) == approx((-667.5447, -657.9041), abs=1e-4)
    ratio = centred.ratios().loc[0, ["estimate", "lower", "upper"]].tolist()
    assert ratio == approx([0.722599, 0.538582, 0.969489], abs=2e-5)
    assert centred.random_effects()["mode"].tolist()[:4] == approx([0.171754, -0.037720, 0.178602, -0.006445], abs=2e-5)


def test_laplace_is_the_textbook_formula(intercept):
    data, values = bj.datasets.epilepsy(), intercept.summary()["estimate"].to_numpy()
    treated, sd = data["trt"] == "Progabide", values[-1]
    columns = [np.ones(len(data)), treated, data["visit"], data["log_base"], data["age_c"], treated * data["visit"]]
    data["mu"] = np.exp(values[:-1] @ np.array(columns, float))
    total, modes = 0.0, []
    for _, own in data.groupby("id"):
        y, mu = own["seizures"], own["mu"]
        b = optimize.brentq(lambda b, y, mu: y - mu * np.exp(b) - b / sd**2, -5, 5, (y.sum(), mu.sum()))
        height = stats.poisson.logpmf(y, mu * np.exp(b)).sum() + stats.norm.logpdf(b, 0, sd)
        total += height + 0.5 * np.log(2 * np.pi / (mu.sum() * np.exp(b) + sd**-2))
        modes.append(b)
    assert intercept.log_likelihood == approx(total, abs=1e-5)
    assert intercept.random_effects()["mode"].tolist() == approx(modes, abs=1e-6)


# GLMMadaptive 0.9-7, with 21 to 51 points.


@pytest.mark.parametrize(
    ("formula", "log_likelihood", "treatment", "se", "effects"),
    [
        (f"{FIXED} + (1 | id)", -667.4687, -0.25301, 0.18004, [0.52089]),
        (f"{FIXED} + (1 + visit | id)", -657.8340, -0.29977, 0.21976, [0.65155, 0.14618, -0.60631]),
        (f"{CENTRED} + (1 + visit_c | id)", -657.8340, -0.32510, 0.15038, [0.51899, 0.14620, -0.05693]),
    ],
)
def test_epilepsy_by_quadrature(formula, log_likelihood, treatment, se, effects):
    fit = epilepsy(formula)
    summary = fit.summary()
    assert fit.log_likelihood == approx(log_likelihood, abs=0.005)
    assert summary.loc[("seizures", "trt[T.Progabide]"), ["estimate", "se"]].tolist() == approx(
        [treatment, se], abs=5e-4
    )
    assert summary.loc["id", "estimate"].tolist() == approx(effects, abs=1e-3)


@pytest.mark.parametrize(
    ("random", "family", "without", "expected"),
    [
        ("(1 + post | id)", "poisson", 0, -924.9038),
        ("(1 + post | id)", "poisson", 49, -893.4852),
        ("(1 + post || id)", "negativebinomial", 49, -854.5745),
    ],
)
def test_periods_by_quadrature(random, family, without, expected):
    assert periods(random, family, without).log_likelihood == approx(expected, abs=0.005)


@pytest.mark.parametrize("points", [None, 51])
def test_toenail(toenail_model, points):
    fit = toenail_model.fit_ml(points)
    assert fit.log_likelihood == approx(-625.3977, abs=0.005)
    assert fit.summary()["estimate"].tolist() == approx([-1.6183, -0.1607, -0.3910, -0.1368, 4.0066], abs=5e-3)
    assert fit.summary()["se"].tolist()[:4] == approx([0.43436, 0.58405, 0.04438, 0.06801], rel=5e-3)


def test_sleepstudy(sleep_model):
    """lme4 with REML = FALSE, and its confint."""
    fit = sleep_model.fit_ml()
    assert fit.log_likelihood == approx(-875.96967, abs=1e-4)
    assert fit.summary()["se"].tolist()[:2] == approx([6.6321, 1.5022], rel=1e-3)
    expected = [
        [251.4051, 237.6807, 265.1295],
        [10.4673, 7.3587, 13.5759],
        [25.5919, 22.8983, 28.8580],
        [23.7798, 14.3815, 37.7160],
        [5.7168, 3.8012, 8.7534],
        [0.0813, -0.4815, 0.6850],
    ]
    assert fit.profile().to_numpy() == approx(np.array(expected), abs=5e-3)


@pytest.mark.parametrize(
    ("association", "log_likelihood", "value", "se"),
    [("value", -1892.2761, 1.3535, 0.1012), (["value", "slope"], -1889.9430, 1.2265, 0.1240)],
)
def test_pbc(association, log_likelihood, value, se):
    """JM 1.5-2, whose search stops a little short of the top."""
    formulas = "log(bili) ~ year + (1 + year | id)", "Surv(years, death) ~ drug + age"
    fit = bj.joint(*formulas, *bj.datasets.pbc(), time="year", baseline="weibull", association=association).fit_ml()
    row = fit.summary().loc["death", "value(log(bili))"]
    assert fit.log_likelihood == approx(log_likelihood, abs=0.05)
    assert row["estimate"] == approx(value, abs=0.1 * se)
    assert row["se"] == approx(se, rel=0.02)
    assert fit.bic - fit.aic == approx(fit.n_parameters * (np.log(312) - 2))

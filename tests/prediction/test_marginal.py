"""The population mean against closed forms and adaptive quadrature."""

import numpy as np
import pandas as pd
import pytest
from prediction.frozen import frozen, visits
from scipy import integrate, special, stats

import bayesjm as bj
from bayesjm.likelihood.effects.average import average

INVERSE = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda x: -np.expm1(-np.exp(min(x, 50)))}
INVERSE["log"] = lambda x: np.exp(min(x, 300))
NEW = pd.DataFrame({"t": [0.0, 2.0, -9.0]})
LINE = {"Intercept": -1.5, "t": 0.5}


def quad(function, density, reach=np.inf):
    pieces = [(-reach, -5), (-5, 0), (0, 5), (5, reach)]
    return sum(integrate.quad(lambda b: function(b) * density(b), *ends, epsabs=1e-13)[0] for ends in pieces)


def model(link, random="1", **options):
    family, response = ("poisson", "count") if link == "log" else ("bernoulli", "yes")
    return bj.glmm(f"{response} ~ t + ({random} | id)", visits(), family, link=link, **options)


def marginal(fit, new=NEW):
    return fit.predict(new, random_effects="marginal")["mean"].to_numpy()


def standard_skew_normal(slant):
    mean, sd = stats.skewnorm.mean(slant), stats.skewnorm.std(slant)
    return lambda x: (
        2 * sd * np.exp(-((mean + sd * x) ** 2) / 2) / np.sqrt(2 * np.pi) * special.ndtr(slant * (mean + sd * x))
    )


def normal(x, mean=0.0, sd=1.0):
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))


def test_log_link_has_its_closed_form():
    parameters = LINE | {"sd(Intercept)": 0.6, "sd(t)": 0.2, "corr(Intercept, t)": -0.5}
    fit, t = frozen(model("log", "1 + t"), parameters), NEW["t"]
    variance = 0.36 + 2 * t * -0.5 * 0.6 * 0.2 + 0.04 * t**2
    np.testing.assert_allclose(marginal(fit), np.exp(-1.5 + 0.5 * t + variance / 2))
    np.testing.assert_allclose(fit.predict(NEW, random_effects="zero")["mean"], np.exp(-1.5 + 0.5 * t))


def test_textbook_placebo_rate():
    # The maximum-likelihood fit by GLMMadaptive 0.9-7; lme4 gives the rates 5.98 and 6.83 at its Laplace fit.
    data = bj.datasets.epilepsy()
    built = bj.glmm("seizures ~ trt * visit_c + log_base + age_c + (1 + visit_c | id)", data, "poisson")
    fit = frozen(built, {"Intercept": -0.0186, "log_base": 1.02145, "sd(Intercept)": 0.51899})
    new = pd.DataFrame({"trt": ["Placebo"], "visit_c": 0, "age_c": 0, "log_base": data["log_base"].mean()})
    assert fit.predict(new, random_effects="zero")["mean"].item() == pytest.approx(5.98, abs=0.01)
    assert marginal(fit, new).item() == pytest.approx(6.83, abs=0.01)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_average_holds_from_tiny_to_huge_variances_in_one_call(link):
    eta, sd = (each.ravel() for each in np.meshgrid([-200, -14, -1.6, 0.3, 6], [0, 0.01, 0.7, 4, 30]))
    expected = [quad(lambda x, e=e, s=s: INVERSE[link](e + s * x), normal) for e, s in zip(eta, sd, strict=True)]
    np.testing.assert_allclose(average(link, eta, sd**2), expected, atol=1e-10, rtol=0)


SHAPES = {
    "normal": ("normal", {}, normal),
    "t, 2.2 df": ("t", {"df": 2.2}, stats.t(2.2, scale=np.sqrt(0.2 / 2.2)).pdf),
    "t, 60 df": ("t", {"df": 60}, stats.t(60, scale=np.sqrt(58 / 60)).pdf),
    "skew": ("skewnormal", {"slant(Intercept)": -8}, standard_skew_normal(-8)),
    "mixture": ("mixture", {}, lambda x: 0.2 * normal(x, -1.6, 0.6) + 0.8 * normal(x, 0.4, 0.6)),
}


def shaped(link, shape, sd):
    distribution, parameters, density = SHAPES[shape]
    if distribution == "mixture":
        values = {"weight(1)": 0.2, "weight(2)": 0.8, "mean(1: Intercept)": -1.6 * sd, "mean(2: Intercept)": 0.4 * sd}
        parameters = {("id", term): value for term, value in values.items()}
    return frozen(model(link, distribution=distribution), LINE | parameters | {"sd(Intercept)": sd}), density


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("link", "sd"), [("logit", 4.0), ("cloglog", 4.0), ("probit", 0.5), ("log", 0.8)])
def test_every_distribution_matches_quad(shape, link, sd):
    fit, density = shaped(link, shape, sd)
    if link == "log" and shape.startswith("t"):
        with pytest.raises(ValueError, match="does not exist.*log link.*t distribution"):
            marginal(fit)
        np.testing.assert_allclose(fit.predict(NEW, random_effects="marginal", scale="link")["mean"], [-1.5, -0.5, -6])
        return
    expected = [quad(lambda x, t=t: INVERSE[link](-1.5 + 0.5 * t + sd * x), density) for t in NEW["t"][:2]]
    np.testing.assert_allclose(marginal(fit)[:2], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
def test_new_observations_have_the_marginal_mean(shape):
    fit, draws = shaped("logit", shape, 4.0)[0], 8000
    drawn = fit.predict(NEW, random_effects="marginal", kind="observation", draws=draws, random_seed=0)
    np.testing.assert_allclose(drawn["mean"], marginal(fit), atol=4 * 0.5 / np.sqrt(draws))


def test_two_skewed_correlated_effects():
    parameters = {"sd(Intercept)": 3, "sd(t)": 1, "corr(Intercept, t)": 0.6, "slant(Intercept)": 5, "slant(t)": -3}
    fit = frozen(model("logit", "1 + t", distribution="skewnormal"), LINE | parameters)
    first, second = np.array([1, 2]) @ np.linalg.cholesky([[9, 1.8], [1.8, 1]])
    x = np.linspace(-10, 10, 801)
    weight = np.outer(standard_skew_normal(5)(x), standard_skew_normal(-3)(x)) * 0.025**2
    expected = np.sum(weight * special.expit(-0.5 + first * x[:, None] + second * x))
    assert marginal(fit)[1] == pytest.approx(expected, abs=1e-8)


def test_zero_inflation_lowers_the_mean():
    built = bj.glmm("count ~ t + (1 | id)", visits(), "zero_inflated_poisson")
    fit = frozen(built, LINE | {"sd(Intercept)": 1, "zero_probability": 0.25})
    np.testing.assert_allclose(marginal(fit), 0.75 * np.exp(-1 + 0.5 * NEW["t"]))

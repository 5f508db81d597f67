"""Which models are nested, and which distribution their ratio has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from pytest import approx
from scipy import stats

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("ignore:Singular fit", "ignore:.*is at its limit")


def fit(right, family="poisson", data=None, points=None, **options):
    data = bj.datasets.epilepsy() if data is None else data
    return bj.glmm(f"seizures ~ {right}", data, family, **options).fit_ml(points)


def joint(marker="y ~ t + (1 + t | id)", event="x", baseline="weibull", **options):
    tables = oracle.joint_study(80, 1)
    return bj.joint(marker, f"Surv(stop, status) ~ {event}", *tables, time="t", baseline=baseline, **options).fit_ml()


@pytest.mark.parametrize(
    ("small", "large", "degrees"),
    [
        (["visit + (1 | id)"], ["visit * trt + (1 | id)"], [2]),
        (["visit + (1 | id)"], ["C(visit) + (1 | id)"], [2]),
        (["offset(log_base) + (1 | id)"], ["log_base + (1 | id)"], [1]),
        (["visit + (1 | id)"], ["visit + (1 + visit || id)"], [0, 1]),
        (["visit + (1 | id)"], ["visit_c + age + (1 + visit_c | id)"], [2, 3]),
        (["visit_c + (1 + visit_c || id)"], ["visit + (1 + visit | id)"], [1]),
        (["visit + (1 | id)"], ["visit + (1 | id)", "negativebinomial"], [0, 1]),
        (["visit + (1 | id)"], ["visit + (1 | id)", "zero_inflated_poisson"], [0, 1]),
    ],
)
def test_the_reference_suits_the_terms(small, large, degrees):
    small, large = fit(*small), fit(*large)
    test, statistic = bj.likelihood_ratio_test(small, large), 2 * (large.log_likelihood - small.log_likelihood)
    assert test.p_value == approx(
        np.mean([stats.chi2.sf(statistic, df) if df else 0 for df in degrees]), rel=1e-9, abs=0
    )
    assert test.p_naive == approx(stats.chi2.sf(statistic, degrees[-1]), rel=1e-9, abs=0)
    assert bj.likelihood_ratio_test(large, small).p_value == test.p_value


def test_several_boundaries_give_a_stated_bound():
    test = bj.likelihood_ratio_test(fit("visit + (1 | id)"), fit("visit + (1 + visit || id)", "negativebinomial"))
    assert "upper bound" in repr(test) and "size of seizures, sd(visit)" in repr(test)


def test_the_order_of_rows_does_not_matter():
    shuffled, small = bj.datasets.epilepsy().sample(frac=1, random_state=0), fit("visit + (1 | id)")
    tests = [bj.likelihood_ratio_test(small, fit("visit + (1 + visit | id)", data=data)) for data in (None, shuffled)]
    assert tests[0].statistic == approx(tests[1].statistic, abs=1e-5)


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        (["age + (1 | id)"], ["visit + trt + (1 | id)"], "smaller's age"),
        (["offset(log_base) + (1 | id)"], ["visit + (1 | id)"], "smaller's offset"),
        (["visit + (0 + visit | id)"], ["visit + age + (1 | id)"], "smaller's random visit"),
        (["visit + (1 + visit | id)"], ["visit * trt + (1 + visit || id)"], "correlation"),
        (["visit + (1 + visit || id)"], ["visit * trt + (1 + visit_c || id)"], "correlation"),
        (["1 + (1 | id)", "negativebinomial"], ["visit * trt + (1 | id)"], "poisson does not include"),
        (["visit + (1 | id)"], ["visit_c + (1 | id)"], "same model"),
    ],
)
def test_models_that_are_not_nested_are_refused(small, large, message):
    with pytest.raises(ValueError, match=message):
        bj.likelihood_ratio_test(fit(*small), fit(*large))


def test_other_data_and_other_approximations_are_refused(toenail_model):
    with pytest.raises(bj.DataError, match="not fits to the same data"):
        bj.likelihood_ratio_test(fit("1 + (1 | id)"), fit("age + (1 | id)", data=bj.datasets.epilepsy().iloc[1:]))
    laplace = bj.glmm("severe ~ month + (1 | id)", bj.datasets.toenail(), "bernoulli").fit_ml(1)
    with pytest.raises(ValueError, match="same quadrature_points"):
        bj.likelihood_ratio_test(laplace, toenail_model.fit_ml())
    with pytest.raises(TypeError, match="fit_ml"):
        bj.likelihood_ratio_test(laplace, toenail_model)


def test_joint_models():
    value = joint()
    assert bj.likelihood_ratio_test(joint(association="none"), value).reference == "χ²(1)"
    assert bj.likelihood_ratio_test(joint(event="1"), joint(association=["value", "slope"])).reference == "χ²(2)"
    assert bj.likelihood_ratio_test(joint("y ~ t + (1 | id)"), value).reference == "½χ²(1) + ½χ²(2)"
    assert bj.likelihood_ratio_test(joint(baseline="piecewise", knots=1), value).reference == "χ²(1)"
    for other, message in (
        (joint(baseline="spline"), "baseline"),
        (joint(association="shared"), "lacks the association"),
    ):
        with pytest.raises(ValueError, match=message):
            bj.likelihood_ratio_test(value, other)
    replicates = bj.likelihood_ratio_test(
        joint(event="1"), value, bootstrap=30, random_seed=1, progressbar=False
    ).replicates
    assert stats.kstest(replicates, stats.chi2(1).cdf).pvalue > 0.001


def test_the_bootstrap_follows_the_boundary_mixture():
    data = oracle.glmm_study("gaussian", 200, 1).eval("centred = t - 2")
    small, large = (
        bj.glmm(formula, data).fit_ml() for formula in ("y ~ t + (1 | id)", "y ~ centred + (1 + centred || id)")
    )
    test = bj.likelihood_ratio_test(small, large, bootstrap=200, random_seed=1, progressbar=False)
    replicates = test.replicates
    assert np.mean(replicates == 0) == approx(0.5, abs=0.14)  # four binomial standard errors
    assert stats.kstest(replicates[replicates > 0], stats.chi2(1).cdf).pvalue > 0.001
    assert test.p_bootstrap == (np.sum(replicates >= test.statistic) + 1) / 201
    with ThreadPoolExecutor(3) as pool:
        again = bj.likelihood_ratio_test(small, large, bootstrap=25, random_seed=1, executor=pool, progressbar=False)
    assert again.replicates.tolist() == replicates[:25].tolist()


def test_a_mixture_needs_the_bootstrap():
    data = oracle.glmm_study("gaussian", 60, 1, draw=lambda rng, n: rng.choice([-3.0, 3.0], n) + rng.normal(size=n))
    fits = [bj.glmm("y ~ t + (1 | id)", data, distribution=each).fit_ml() for each in ("normal", "mixture")]
    with pytest.raises(ValueError, match="bootstrap=999"):
        bj.likelihood_ratio_test(*fits)
    test = bj.likelihood_ratio_test(*fits, bootstrap=9, random_seed=1, progressbar=False)
    assert test.p_value == test.p_bootstrap == 0.1

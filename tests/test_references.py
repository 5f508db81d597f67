"""Default fits of the published data against other software.

Estimates and standard errors are by maximum likelihood: GLMMadaptive 0.9-7 for the GLMMs and lme4 1.1-38 for the
sleep study. The PBC figures are posterior means and SDs from rstanarm 2.32.2's stan_jm and, with three markers, from
JMbayes2 0.6-5.
"""

import numpy as np
import pytest

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("error::bayesjm.ConvergenceWarning")

VISITS = "seizures ~ trt * visit + log_base + age_c + "
PERIODS = "count ~ post * trt + offset(log(weeks)) + "


def epilepsy(formula):
    return bj.glmm(formula, bj.datasets.epilepsy(), "poisson").fit(random_seed=1, progressbar=False)


def periods(effects, family, without=None):
    data = bj.datasets.epilepsy_periods()
    return bj.glmm(PERIODS + effects, data[data.id != without], family).fit(random_seed=1, progressbar=False)


# How to get the fit; the coefficients in the summary's order, with standard errors; the SDs of the effects
CASES = {
    "epilepsy, intercept": (
        lambda _: epilepsy(VISITS + "(1 | id)"),
        [
            (0.1015, 0.2246),
            (-0.2530, 0.1800),
            (-0.0415, 0.0288),
            (1.0212, 0.1022),
            (0.00825, 0.0105),
            (-0.0315, 0.0406),
        ],
        [0.5209],
    ),
    "epilepsy, slope": (
        lambda _: epilepsy(VISITS + "(1 + visit | id)"),
        [
            (0.0901, 0.2400),
            (-0.2998, 0.2198),
            (-0.0435, 0.0444),
            (1.0214, 0.1019),
            (0.00796, 0.0105),
            (-0.0101, 0.0632),
        ],
        [0.6516, 0.1462],
    ),
    "epilepsy, centred slope": (
        lambda fixture: fixture("epilepsy_fit"),
        [
            (-0.0186, 0.2129),
            (-0.3251, 0.1504),
            (-0.0435, 0.0444),
            (1.0214, 0.1019),
            (0.00796, 0.0105),
            (-0.0101, 0.0632),
        ],
        [0.5190, 0.1462],
    ),
    "epilepsy, offset": (
        lambda _: periods("(1 + post | id)", "poisson"),
        [(1.0708, 0.1405), (-0.0005, 0.1097), (0.0504, 0.1930), (-0.3055, 0.1512)],
        [0.7075, 0.4828],
    ),
    "epilepsy, offset, without 49": (
        lambda _: periods("(1 + post | id)", "poisson", 49),
        [(1.0693, 0.1343), (0.0077, 0.1070), (-0.0089, 0.1859), (-0.3450, 0.1488)],
        [0.6726, 0.4648],
    ),
    "epilepsy, negative binomial": (
        lambda _: periods("(1 + post || id)", "negativebinomial", 49),
        [(1.0986, 0.1480), (0.0054, 0.1160), (0.0023, 0.2055), (-0.3575, 0.1629)],
        [0.6642, 0.3576],
    ),
    "toenail": (
        lambda fixture: fixture("toenail_fit"),
        [(-1.6183, 0.4344), (-0.1607, 0.5840), (-0.3910, 0.0444), (-0.1368, 0.0680)],
        [4.0066],
    ),
    "sleep": (lambda fixture: fixture("sleep_fit"), [(251.405, 6.632), (10.467, 1.502)], [23.780, 5.717]),
    "PBC": (
        lambda fixture: fixture("pbc_fit"),
        [(0.4928, 0.0602), (0.1860, 0.0138), (-0.0148, 0.1859), (0.06415, 0.00867), (1.3645, 0.1042)],
        np.sqrt([1.01304, 0.03347]),
    ),
}


def split(fit):
    summary = fit.summary()
    terms = summary.index.get_level_values("term")
    return summary[~terms.str.match(r"sd\(|corr\(|sigma|size")], summary[terms.str.startswith("sd(")]


@pytest.mark.parametrize("name", CASES)
def test_default_fit_converges_and_agrees(name, request):
    get, coefficients, sds = CASES[name]
    fit = get(request.getfixturevalue)
    assert fit.diagnose().divergences == 0
    assert fit.diagnose().max_r_hat <= 1.01
    assert fit.summary().ess_bulk.min() >= (400 if name == "toenail" else 1000)
    ours, our_sds = split(fit)
    estimate, error = np.transpose(coefficients)
    np.testing.assert_array_less(np.abs(ours["mean"] - estimate), 0.3 * error)
    np.testing.assert_array_less(np.abs(our_sds["mean"] - sds), our_sds["sd"])
    np.testing.assert_allclose(ours["sd"], error, rtol=0.25)  # a posterior SD also allows for the unknown variances


def test_three_markers():
    visits, subjects = bj.datasets.pbc()
    fit = bj.joint(
        ["log(bili) ~ year + (1 + year | id)", "albumin ~ year + (1 + year | id)", "hepato ~ year + (1 | id)"],
        "Surv(years, death) ~ drug + age",
        visits,
        subjects,
        time="year",
        family=["gaussian", "gaussian", "bernoulli"],
    ).fit(random_seed=1, progressbar=False)
    markers = [
        (0.4900, 0.0579),
        (0.1916, 0.0133),
        (3.5481, 0.0230),
        (-0.1085, 0.00667),
        (0.1824, 0.1840),
        (0.1699, 0.0236),
    ]
    event = [(-0.0602, 0.2531), (0.04961, 0.01052), (1.0889, 0.1288), (-2.4913, 0.4702), (-0.0244, 0.0853)]
    mean, sd = np.transpose(markers + event)
    np.testing.assert_array_less(np.abs(split(fit)[0]["mean"] - mean), 0.5 * sd)
    sigma = fit.idata["posterior"]["sigma"].mean(("chain", "draw"))
    np.testing.assert_array_less(np.abs(sigma - [0.34773, 0.32017]), 0.5 * np.array([0.00666, 0.00597]))

    covariance = np.mean(
        [fit._posterior.likelihood.distribution(theta).covariance for theta in fit._posterior.thetas], axis=0
    )
    mean = [0.99149, 0.0739, -0.18198, -0.03055, 1.52183, 0.03239, -0.0205, -0.00923, 0.24965, 0.12307, 0.00388]
    sd = [0.09986, 0.01476, 0.02616, 0.0074, 0.20638, 0.00438, 0.00547, 0.00151, 0.04387, 0.01307, 0.00228]
    mean, sd = mean + [-0.48919, 0.0045, -0.09539, 6.81844], sd + [0.07561, 0.00085, 0.02053, 1.0339]
    np.testing.assert_array_less(np.abs(covariance[np.triu_indices(5)] - mean), 0.5 * np.array(sd))

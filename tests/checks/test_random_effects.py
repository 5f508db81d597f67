"""`check_random_effects` as a user meets it."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import options
import pandas as pd
import pytest

import bayesjm as bj
from bayesjm.checks.request import DEFAULT, KINDS

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning", "error::RuntimeWarning")
QUIET = {"random_seed": 1, "progressbar": False}
SHORT = {"chains": 2, "draws": 600, "tune": 300, **QUIET}


def intercept_study(b, seed=0, visits=5, **more):
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(len(b)), visits)
    data = pd.DataFrame({"id": subject + 1000, "y": b[subject] + rng.normal(0, 0.6, len(subject))})
    return bj.glmm("y ~ 1 + (1 | id)", data, **more)


@pytest.fixture(scope="module")
def toenail(toenail_fit):
    return toenail_fit.check_random_effects(**QUIET)


def test_the_gradient_flags_toenail_where_shape_statistics_do_not(toenail):
    p = toenail.p_values.droplevel("effect")
    assert p["gradient"] <= 0.02 and toenail.p_value <= 0.05 and min(p["tail_count"], p["skewness"]) > 0.05
    curve = toenail.gradient()
    assert ((curve["observed"] > curve["upper"]) | (curve["observed"] < curve["lower"])).any()
    np.testing.assert_allclose(curve["expected"], 1, atol=0.2)


def test_the_table_and_the_reading(toenail):
    table = toenail.summary()
    assert list(table.index) == [(name, "Intercept") for name in DEFAULT] and table.index.names[1] == "effect"
    assert list(table) == ["observed", "expected", "lower", "upper", "p_value", "mcse"]
    assert np.all((table["lower"] <= table["expected"]) & (table["expected"] <= table["upper"]))
    text = " ".join(toenail.reading)
    assert "check_observations()" in text and "not the probability that the model is wrong" in text
    assert "gradient" in str(toenail) and "Overall p" in str(toenail)


def test_the_pbc_intercepts_are_skewed_to_the_right(pbc_fit):
    check = pbc_fit.check_random_effects(replicates=199, **QUIET)
    row = check.summary().loc["skewness", "Intercept"]
    assert row["observed"] > row["upper"] and check.p_value <= 0.02 and 'distribution="skewnormal"' in str(check)
    text, peak = " ".join(check.reading), check.gradient().query("effect == 'Intercept'")["observed"].max()
    assert f"to the right than expected: {row['observed']:.2g} against about {row['expected']:.2g}" in text
    assert (
        1.2
        < float(re.search(r"too little mass near \S+ SD, where the gradient function is ([\d.]+),", text)[1])
        <= 1.1 * peak
    )
    posterior = pbc_fit.random_effects().pivot(index="id", columns="effect", values="mean")
    np.testing.assert_allclose(check.estimates()["Intercept"], posterior["Intercept"], atol=0.06)


def test_it_says_how_little_it_sees(sleep_fit, epilepsy_fit):
    assert "only 18 subjects" in " ".join(sleep_fit.check_random_effects(**QUIET).reading)
    text = " ".join(epilepsy_fit.check_random_effects(**QUIET).reading)
    assert "say little about visit_c" in text and "does not show that the distribution is right" in text


def test_cores_and_executor_change_nothing(toenail_fit):
    def run(**where):
        return toenail_fit.check_random_effects(replicates=99, **QUIET, **where).statistics()

    with ThreadPoolExecutor(3) as pool:
        pd.testing.assert_frame_equal(run(cores=1), run(executor=pool), check_exact=True)


def test_the_monte_carlo_error_is_that_between_seeds(sleep_fit):
    checks = [sleep_fit.check_random_effects(replicates=299, random_seed=s, progressbar=False) for s in range(30)]
    actual = np.std([[*check.p_values, check.p_value] for check in checks], axis=0, ddof=1)
    stated = np.mean([[*check.summary()["mcse"], check.p_value_mcse] for check in checks[:4]], axis=0)
    assert 0.75 < np.median(stated / actual) < 1.4


def test_every_statistic_and_ones_own(sleep_fit):
    chosen = {name: name for name in KINDS} | {"top": np.max, "sd": np.std, "constant": lambda b: 1}
    check = sleep_fit.check_random_effects(statistics=chosen, tail_multiple=1, groups=4, **QUIET)
    table, b = check.summary(), check.estimates()
    assert table.loc[("top", "days"), "observed"] == b["days"].max()
    assert ("correlation", "Intercept, days") in table.index and len(check.group_means()) == 8
    sd = sleep_fit.summary().loc[("id", "sd(days)"), "mean"]
    assert table.loc[("tail_count", "days"), "observed"] == np.sum(b["days"].abs() > sd)
    assert table.loc[("constant", "days"), "p_value"] == 1 and "constant of days" in check.reading[-1]
    assert table.loc[("sd", "days"), "p_value"] == 1  # any fit matches it
    assert {"residual_by_group", "correlation", "gradient"} <= set(check.subjects(flagged_only=False)["statistic"])
    assert len(check.plot("histograms").axes) == len(table)


def test_one_sided_alternatives(sleep_fit):
    p = {
        side: sleep_fit.check_random_effects(statistics="skewness", alternative=side, **QUIET).p_values.to_numpy()
        for side in ("greater", "less", "two-sided")
    }
    np.testing.assert_allclose(p["greater"] + p["less"], 1.001)
    np.testing.assert_allclose(p["two-sided"], 2 * np.minimum(p["greater"], p["less"]))
    assert p["less"][0] < 0.5  # the intercepts lean to the left


def test_it_lists_the_subjects_who_drive_a_statistic():
    b = np.append([7, 6], np.random.default_rng(1).standard_normal(98))
    fit = intercept_study(b).fit(**SHORT)
    check = fit.check_random_effects(statistics=["skewness", "kurtosis", np.max], replicates=199, **QUIET)
    listed = check.subjects(2).groupby("statistic")["id"].agg(list)
    assert listed["skewness"] == listed["kurtosis"] == [1000, 1001] and listed["max"] == [1000]
    assert "1000" not in " ".join(check.reading)
    quantiles = check.quantiles()
    assert quantiles["observed"].iloc[-1] > quantiles["upper"].iloc[-1]


def test_correlation_finds_effects_wrongly_held_independent():
    rng, t = np.random.default_rng(2), np.linspace(-1, 1, 6)
    b = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 80)
    y = rng.normal(b[:, :1] + b[:, 1:] * t, 0.5).ravel()
    fit = bj.glmm("y ~ t + (1 + t || id)", pd.DataFrame({"id": np.repeat(range(80), 6), "t": np.tile(t, 80), "y": y}))
    assert fit.fit(**SHORT).check_random_effects(statistics="correlation", replicates=199, **QUIET).p_value <= 0.01


def test_refitting_agrees_where_the_fit_takes_up_little():
    fit = intercept_study(np.random.default_rng(3).standard_normal(100)).fit(**SHORT)
    score, refit = (
        fit.check_random_effects(method=method, replicates=299, **QUIET).summary() for method in ("score", "refit")
    )
    # Of 299 replicates with an SD of 0.24, an outer quantile has a standard error of 0.037.
    columns = ["observed", "expected", "lower", "upper"]
    np.testing.assert_allclose(refit.loc["skewness", columns], score.loc["skewness", columns], atol=0.2)
    widths = [np.ptp(table.loc["residual_by_group", ["lower", "upper"]].to_numpy()) for table in (score, refit)]
    assert widths[1] > 2 * widths[0]  # refitting keeps the variation that the estimates explain


@pytest.mark.parametrize("distribution", ["t", "skewnormal", "mixture"])
def test_a_fit_of_the_true_shape_passes_the_check_that_the_normal_fails(distribution):
    draw, rng = options.SHAPES[distribution][0], np.random.default_rng(4)
    b = np.sort(draw(rng, 400 * 101))[50::101]  # evenly spread quantiles: a typical sample, whatever the seed
    p = {}
    for name in ("normal", distribution):
        fit = intercept_study(b, visits=8, distribution=name).fit(**SHORT)
        p[name] = fit.check_random_effects(replicates=199, **QUIET)
    assert p["normal"].p_value <= 0.05 < p[distribution].p_value
    assert p[distribution].gradient()["expected"].eq(1).all()


def test_the_plots(toenail, epilepsy_fit):
    qq, gradient = toenail.plot().axes[:2]
    np.testing.assert_array_equal(qq.lines[-1].get_ydata(), toenail.quantiles()["observed"])
    np.testing.assert_array_equal(gradient.lines[-1].get_ydata(), toenail.gradient()["observed"])
    assert len(qq.collections) == 1  # the envelope
    check = epilepsy_fit.check_random_effects(statistics="skewness", replicates=19, **QUIET)
    assert len(check.plot().axes) == 6 and len(check.plot("qq", effects="visit_c").axes) == 1
    for wrong, message in [({"kind": "gradient"}, "without the statistic"), ({"effects": "age"}, "visit_c")]:
        with pytest.raises(ValueError, match=message):
            check.plot(**wrong)


def test_a_fit_that_has_not_converged_is_refused(toenail_model):
    fit = toenail_model.fit(draws=20, tune=20, chains=2, **QUIET)
    for check in (fit.check_random_effects, fit.check_observations):
        with pytest.raises(bj.ConvergenceError, match="R-hat"):
            check()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"statistics": ["skew"]}, "no statistic 'skew'. Choose from tail_count"),
        ({"statistics": []}, "empty"),
        ({"statistics": "correlation"}, "two random effects"),
        ({"statistics": [lambda b: b[0], lambda b: b[1]]}, "in a dict"),
        ({"statistics": lambda b: b}, "one finite number"),
        ({"statistics": lambda b: np.nan}, "one finite number"),
        ({"replicates": 5}, "at least 19"),
        ({"replicates": 99.5}, "whole number"),
        ({"alternative": "up"}, "'greater'"),
        ({"alternative": {"gradient": "less"}}, "with sides"),
        ({"tail_multiple": -1}, "positive"),
        ({"groups": 1}, "from 2 to the 294"),
        ({"method": "bootstrap"}, "'refit'"),
    ],
)
def test_bad_arguments(toenail_fit, wrong, message):
    with pytest.raises(ValueError, match=message):
        toenail_fit.check_random_effects(progressbar=False, **wrong)


def test_absurdly_many_replicates_are_refused_at_once(toenail_fit):
    for check in (toenail_fit.check_random_effects, toenail_fit.check_observations):
        with pytest.raises(MemoryError, match="10,000,000,000 replicates.*Use fewer"):
            check(replicates=10**10)


@pytest.mark.parametrize(("terms", "origin"), [("t", 2010), ("ns(t, df=2)", 60)])
def test_two_peaked_levels_are_found_far_from_time_0(terms, origin):
    rng, t = np.random.default_rng(5), np.arange(6.0)
    level = rng.normal(rng.choice([-1.3, 1.3], (150, 1)), 0.3)
    y = rng.normal(level + rng.normal(0, 0.2, (150, 1)) * t + rng.normal(0, 0.5, (150, 1)) * np.sin(t * np.pi / 5), 0.5)
    data = pd.DataFrame({"id": np.repeat(range(150), 6), "t": np.tile(t + origin, 150), "y": y.ravel()})
    check = bj.glmm(f"y ~ t + (1 + {terms} | id)", data).fit(**SHORT).check_random_effects(replicates=199, **QUIET)
    label = f"level at t = {origin}"
    assert check.p_value <= 0.01 and check.p_values["gradient", label] <= 0.01 and len(check.summary()) == 8
    assert np.corrcoef(check.estimates()[label], level[:, 0])[0, 1] > 0.9
    assert len(check.plot().axes) == 8 and label in set(check.subjects()["effect"])

"""Whole fits to studies with ages for time, markers far from zero, peaks of deaths, huge counts and rare events."""

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import optimize, special

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
SHORT = {"draws": 400, "tune": 200, "chains": 2, "random_seed": 1, "progressbar": False}
MARKER, EVENT = "y ~ t + (1 + t | id)", "Surv(stop, status) ~ x"
VISITS, SUBJECTS = oracle.joint_study(200, 0, noise=0.3)


def test_the_priors_leave_the_area_under_a_marker_far_from_zero_alone():
    """log(protime) is 2.4 ± 0.1, so the baseline must cancel a trend of 90 in the log hazard."""
    tables = bj.datasets.pbc()
    event = "Surv(years, death) ~ drug + age"
    model = bj.joint("log(protime) ~ year + (1 | id)", event, *tables, time="year", association="area")
    best = model.fit_ml().summary().loc["death", "area(log(protime))"]
    fit = model.fit(**SHORT)
    assert fit.summary()["mean"]["death", "area(log(protime))"] == pytest.approx(best.estimate, abs=0.5 * best.se)
    assert not fit.diagnose().distortions


@pytest.mark.parametrize("baseline", ["weibull", "piecewise"])
def test_a_baseline_that_cannot_absorb_the_mean_curve_is_reported(baseline, recwarn):
    plain = bj.joint(MARKER, EVENT, VISITS, SUBJECTS, time="t", baseline=baseline).fit_ml()
    assert not recwarn.list and "distorted" not in str(plain)
    model = bj.joint(MARKER, EVENT, VISITS.assign(y=VISITS.y + 8 * VISITS.t), SUBJECTS, time="t", baseline=baseline)
    for estimate in (model.fit_ml, lambda: model.fit(**SHORT)):
        with pytest.warns(bj.ConvergenceWarning, match=r"'value\(y\)'\) is distorted.*baseline='spline'"):
            assert "is distorted" in str(estimate())


def with_interaction(kind, terms, zero=140, **options):
    options |= {"time": "t", "association": bj.Association(kind, by="x")}
    visits = VISITS.assign(y=VISITS.y + zero)
    return bj.joint(MARKER, f"Surv(stop, status) ~ {terms}", visits, SUBJECTS, **options).fit_ml()


def test_an_interaction_that_rests_on_the_markers_zero_is_reported():
    assert "give the event's formula x." in str(with_interaction("value", "1"))
    assert "distorted" not in str(with_interaction("value", "x"))
    assert "give the event's formula x + x:t." in str(with_interaction("area", "x", baseline="weibull"))


def test_with_the_default_baseline_an_areas_interaction_does_not_rest_on_it():
    near, far = (with_interaction("area", "x", zero) for zero in (0, 140))
    assert "distorted" not in str(far)
    terms = ["x", "area(y)", "area(y):x"]
    np.testing.assert_allclose(far.parameters["status"][terms], near.parameters["status"][terms], atol=1e-3)


def test_age_as_the_time_scale():
    """The hazard is Weibull in age, with shape 6. The population is those alive at 65."""
    rng, size = np.random.default_rng(0), 300
    b, entry = rng.normal(0, 0.8, (size, 1)), np.append(65, rng.uniform(65, 80, size - 1))

    def log_hazard(years):
        return np.log(0.03) + 5 * np.log((65 + years) / 75) + 0.8 * b

    years, status = oracle.event_times(rng, [log_hazard], entry - 65 + 12)
    age = entry[:, None] + np.arange(0, 12, 2)
    visits = oracle.long_table(age, 65 + years, y=rng.normal(1400 + b + 0 * age, 0.3))
    subjects = pd.DataFrame({"id": range(size), "entry": entry, "stop": 65 + years, "status": status})
    subjects = subjects[subjects.stop > subjects.entry]
    model = bj.joint(
        "y ~ 1 + (1 | id)", "Surv(entry, stop, status) ~ 1", visits, subjects, time="t", baseline="weibull"
    )
    fit = model.fit(**SHORT)
    truth = pd.Series({("y", "Intercept"): 1400, ("status", "value(y)"): 0.8, ("status", "shape"): 6})
    summary = fit.summary().loc[truth.index]
    np.testing.assert_array_less(np.abs(summary["mean"] - truth), 4 * summary["sd"])
    assert fit.diagnose().usable and not fit.diagnose().divergences

    curve = fit.standardised_survival(draws=100, random_seed=1)
    assert curve["time"].iloc[0] == 65 and curve["mean"].iloc[0] == 1
    cumulative = 0.03 * 75 / 6 * ((curve["time"].to_numpy() / 75) ** 6 - (65 / 75) ** 6)
    expected = np.exp(-cumulative * np.exp(0.8 * rng.normal(0, 0.8, (20_000, 1)))).mean(axis=0)
    np.testing.assert_array_less(np.abs(curve["mean"] - expected)[1:], 4 * curve["sd"][1:])
    gathered = fit.baseline_hazard(curve["time"][1:], cumulative=True, centred=True)
    np.testing.assert_array_less(np.abs(gathered["mean"] - cumulative[1:]), 4 * gathered["sd"])


@pytest.mark.parametrize("days", [False, True])
def test_the_default_baseline_follows_a_peak_of_deaths_in_the_first_days(days):
    rng, size = np.random.default_rng(int(days)), 400
    b = rng.normal(0, 0.8, (size, 1))
    stop, status = oracle.event_times(
        rng, [lambda t: -2 + 0.8 * b + np.log1p(100 * np.exp(-t / 0.01))], np.full(size, 6.0)
    )
    stop = np.ceil(stop * 365) / 365 if days else stop
    visits = oracle.long_table(np.arange(6.0)[None], stop, y=rng.normal(b, 0.3, (size, 6)))
    subjects = pd.DataFrame({"id": range(size), "stop": stop, "status": status})
    fit = bj.joint("y ~ 1 + (1 | id)", "Surv(stop, status) ~ 1", visits, subjects, time="t").fit(**SHORT)
    times = np.array([3, 7, 30, 365]) / 365
    alive = (stop[:, None] > times).mean(axis=0)
    curve = fit.standardised_survival(times=times, draws=100, random_seed=1)
    np.testing.assert_array_less(np.abs(curve["mean"] - alive), np.sqrt(alive * (1 - alive) / size))


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_counts_in_the_millions(family):
    """They fix each subject's level, so the estimates are those of a normal sample of levels."""
    rng, size, trials = np.random.default_rng(0), 60, 10**7
    level, time = rng.normal(15 if family == "poisson" else 0, 0.8, (size, 1)), np.arange(5.0)[None]
    eta = level + 0.1 * time
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(trials, special.expit(eta))
    data = oracle.long_table(time, rng.uniform(1, 6, size), y=y, n=trials)
    model = bj.glmm(f"{'y' if family == 'poisson' else 'cbind(y, n - y)'} ~ t + (1 | id)", data, family)
    best = model.fit_ml().summary().droplevel("part")
    assert best.estimate.tolist() == pytest.approx([level.mean(), 0.1, level.std()], abs=1e-3)
    assert best.se["Intercept"] == pytest.approx(level.std() / np.sqrt(size), rel=0.01)
    fit = model.fit(random_seed=1, progressbar=False)
    assert fit.diagnose()
    np.testing.assert_array_less(np.abs(fit.summary()["mean"].to_numpy() - best.estimate), 0.5 * best.se)


def test_counts_too_large_to_resolve_are_refused():
    with pytest.raises(bj.DataError, match="limit is 2,000,000,000"):
        bj.glmm("y ~ t + (1 | id)", VISITS.assign(y=np.round(np.exp(25 + VISITS.y))), "poisson")


def test_overdispersed_counts_keep_their_standard_errors():
    """With levels fixed by the data, the slope's information is that of a Poisson regression within subjects."""
    rng, time = np.random.default_rng(0), np.arange(5.0)
    y = rng.poisson(rng.gamma(20, np.exp(rng.normal(13, 0.5, (60, 1)) + 0.1 * time) / 20))
    best = bj.glmm("y ~ t + (1 | id)", oracle.long_table(time[None], np.full(60, 9), y=y), "poisson").fit_ml()
    slope = optimize.brentq(lambda s: special.softmax(s * time) @ time - (y @ time).sum() / y.sum(), 0, 1)
    variance = np.cov(time, aweights=special.softmax(slope * time), bias=True)
    assert best.summary().loc["y", "t"].se == pytest.approx((y.sum() * variance) ** -0.5, rel=0.01)


RARE = SUBJECTS.assign(status=SUBJECTS.status.mask(SUBJECTS.status.cumsum().between(1, 2) & (SUBJECTS.status == 1), 2))
WITHOUT_MAXIMUM = {
    "a rare cause": (VISITS, RARE, {"causes": [1, 2]}, "'2' has 2 distinct event times"),
    "tied times": (VISITS, SUBJECTS.assign(stop=2 * np.ceil(SUBJECTS.stop / 2)), {}, "3 distinct event times"),
    "one time": (VISITS, SUBJECTS.assign(stop=6.0), {"baseline": "weibull"}, "1 distinct event time"),
    "no error": (VISITS.assign(y=VISITS.id % 7 + VISITS.id % 5 * VISITS.t), SUBJECTS, {}, "reproduce exactly"),
}


@pytest.mark.parametrize("name", WITHOUT_MAXIMUM)
def test_a_search_with_no_maximum_ends_soon_and_says_why(name, monkeypatch):
    visits, subjects, options, reason = WITHOUT_MAXIMUM[name]
    model, calls = bj.joint(MARKER, EVENT, visits, subjects, time="t", exact_times=True, **options), []
    marginal = type(model._problem).marginal
    monkeypatch.setattr(type(model._problem), "marginal", lambda *a, **k: calls.append(1) or marginal(*a, **k))
    with pytest.raises(bj.DataError, match=reason):
        model.fit_ml()
    assert len(calls) < 500  # an ordinary search takes about 80

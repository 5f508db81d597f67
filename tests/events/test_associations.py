"""Associations that change with time, that have a window, or that read a subject's variability."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from events import studies, untidy
from events.quadrature import cumulative, event_part
from prediction.frozen import frozen
from scipy.integrate import quad
from scipy.interpolate import CubicSpline

import bayesjm as bj
from bayesjm.storage.serial import spec_from_dict, spec_to_dict

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
QUIET = {"random_seed": 1, "progressbar": False}
VISITS, SUBJECTS = oracle.joint_study(20, 0, rate=-1.8)
B = np.random.default_rng(1).normal(size=(20, 3)) * [0.8, 0.3, 0.4]
MARKER = bj.Marker("y ~ t + I(t > 1) + (1 + t | id)", sigma="~ t + (1 | id)")
VALUES = {("y", "Intercept"): 0.5, ("y", "t"): 0.1, ("y", "I(t > 1)"): 0.7, ("death", "Intercept"): -2}
VALUES |= {("y", "sigma: Intercept"): -0.5, ("y", "sigma: t"): 0.2, ("death", "x"): 0.4}


def build(association, marker=MARKER, **options):
    event = bj.Event("Surv(stop, status) ~ x", SUBJECTS, name="death", association=association, **options)
    return bj.joint(marker, event, VISITS, time="t", baseline="piecewise", knots=1)


def value(i, t):
    return 0.5 + B[i, 0] + (0.1 + B[i, 1]) * t + 0.7 * (t > 1)


def area(i, start, stop):
    return quad(lambda t: value(i, t), start, stop, points=[1] if start < 1 < stop else None)[0]


def average(i, t):
    stop = max(t - 0.5, 1e-12)
    start = max(stop - 1.5, 0)
    return area(i, start, stop) / (stop - start)


CASES = {
    bj.Association("area", window=2): ({"area(y, window=2)": 0.3}, lambda i, t: 0.3 * area(i, max(t - 2, 0), t)),
    bj.Association("average", 0.5, window=1.5): (
        {"average(y, lag=0.5, window=1.5)": 0.6},
        lambda i, t: 0.6 * average(i, t),
    ),
    bj.Association("value", by="~ I(t > 2.2) + x:t"): (
        {"value(y)": 0.6, "value(y):I(t > 2.2)": -0.9, "value(y):x:t": 0.1},
        lambda i, t: value(i, t) * (0.6 - 0.9 * (t > 2.2) + 0.1 * SUBJECTS.x[i] * t),
    ),
    bj.Association("variability"): ({"variability(y)": 1.2}, lambda i, t: 1.2 * (-0.5 + 0.2 * t + B[i, 2])),
}


def assert_matches(model, alpha, reading):
    found = event_part(model, VALUES | {("death", term): each for term, each in alpha.items()}, B)
    for i, row in SUBJECTS.iterrows():

        def log_hazard(t, i=i, x=row.x):
            return -2 + 0.4 * x + reading(i, t)

        expected = cumulative(log_hazard, 0, row.stop, [0.5, 1, 1.5, 2, 2.2, 2.5, 3, 3.5])
        assert row.status * log_hazard(row.stop) - found[i] == pytest.approx(expected, rel=1e-4)
    assert spec_from_dict(spec_to_dict(model._likelihood.spec)) == model._likelihood.spec


@pytest.mark.parametrize("association", CASES, ids=lambda each: each.kind)
def test_the_likelihood_against_quad(association):
    assert_matches(build(association), *CASES[association])


def test_a_spline_in_time_against_quad():
    """A natural spline is fixed by its values at its knots."""
    model = build(bj.Association("value", by="ns(t, knots=c(1.3), Boundary.knots=c(0, 6))"))
    by = model._likelihood.spec.event.links[0].by
    alpha = {"value(y)": 0.8} | {f"value(y):{name}": each for name, each in zip(by.columns, [-1, 0.5], strict=True)}
    knots = [0, 1.3, 6]
    curve = CubicSpline(knots, 0.8 + by.matrix(pd.DataFrame({"t": knots})) @ [-1, 0.5], bc_type="natural")
    assert_matches(model, alpha, lambda i, t: curve(t) * value(i, t))


@pytest.mark.parametrize(
    ("association", "marker", "message"),
    [
        (bj.Association("value", window=1), MARKER, "takes no window"),
        (bj.Association("area", window=0), MARKER, "number above 0"),
        (bj.Association("area", window=365), MARKER, "window of 365 is longer than all follow-up"),
        (bj.Association("value", by="1"), MARKER, "has no term"),
        (bj.Association("value", by="ns(stop, 2)"), MARKER, "on both sides"),
        (bj.Association("value", by="C(t)"), MARKER, "needs values between visits"),
        ("variability", MARKER.formula, "needs subjects to differ in the sigma"),
        ("variability", bj.Marker(MARKER.formula, sigma="~ t"), "needs subjects to differ in the sigma"),
    ],
)
def test_refusals(association, marker, message):
    with pytest.raises(bj.FormulaError, match=message):
        build(association, marker)


def test_a_table_is_given_once():
    with pytest.raises(bj.FormulaError, match="has a table of its own"):
        bj.joint(MARKER, bj.Event("Surv(stop, status) ~ x", SUBJECTS), VISITS, SUBJECTS.copy(), time="t")


def test_a_ratio_test_knows_which_curves_hold_which():
    line, spline, step = (
        build(bj.Association("value", by=by), "y ~ t + (1 | id)").fit_ml() for by in ("t", "ns(t, 2)", "I(t > 2)")
    )
    assert bj.likelihood_ratio_test(line, spline).df == 1
    with pytest.raises(ValueError, match=r"cannot express the smaller's I\(t > 2\)"):
        bj.likelihood_ratio_test(step, spline)


def true_alpha(t):
    return 0.25 - 0.05 * t


@pytest.fixture(scope="module")
def fit():
    """A marker near 140, in calendar time, whose association fades."""
    rng = np.random.default_rng(0)
    size = 250
    level, scale = rng.normal(size=(2, size, 1)) * np.array([5, 0.4])[:, None, None]
    hazard = [lambda t: -2 + true_alpha(t) * level + 1.0 * scale]
    stop, status = oracle.event_times(rng, hazard, rng.uniform(4, 6, size))
    time = np.arange(0, 6, 0.5)[None]
    visits = oracle.long_table(time, stop, y=rng.normal(140 + level + 0 * time, 2 * np.exp(scale)))
    subjects = pd.DataFrame({"id": range(size), "entry": 2010, "stop": 2010 + stop, "status": status})
    return bj.joint(
        bj.Marker("y ~ 1 + (1 | id)", sigma="~ (1 | id)"),
        "Surv(entry, stop, status) ~ 1",
        visits.assign(t=2010 + visits.t),
        subjects,
        time="t",
        association=[bj.Association("value", by="ns(t, 2)"), "variability"],
    ).fit(draws=400, tune=200, chains=2, **QUIET)


TIMES = np.array([2010.5, 2012, 2014.5])


def log_ratios(fit):
    return np.log(np.concatenate(fit.hazard_ratio(TIMES, summary=False).values))


def test_the_curve_and_the_variability_are_recovered(fit):
    assert not fit.diagnose().distortions
    draws = log_ratios(fit)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - [*true_alpha(TIMES - 2010), 1, 1, 1]), 4 * draws.std(0))
    assert draws[:, 1].std() < 0.05
    assert list(fit.ratios().query("part == 'status'")["term"]) == ["value(y)", "variability(y)"]
    changes = draws[:, 1:3] - draws[:, :1]  # they span what the spline's two coefficients do
    wald = changes.mean(axis=0) @ np.linalg.solve(np.cov(changes.T), changes.mean(axis=0))
    assert fit.hypothesis("value(y):ns(t, 2)")["chi_square"].item() == pytest.approx(wald, rel=0.01)
    per_ten = fit.hazard_ratio(TIMES, per={"value(y)": 10})
    np.testing.assert_allclose(per_ten["mean"][:3], np.exp(10 * draws[:, :3]).mean(axis=0))
    axes = fit.plot_hazard_ratio(TIMES).axes
    assert [ax.get_title() for ax in axes] == ["status: value(y)", "status: variability(y)"]
    np.testing.assert_allclose(axes[1].lines[0].get_ydata(), np.median(np.exp(draws[:, 3:]), axis=0))


def test_both_checks_pass(fit):
    assert fit.check_observations(replicates=99, **QUIET).p_value > 0.01
    assert fit.check_random_effects(replicates=99, **QUIET).p_value > 0.01


def test_a_fit_saved_for_prediction_alone_keeps_the_curve_and_the_risks(fit, tmp_path):
    fit.save(tmp_path / "alone.nc", prediction_only=True)
    alone = bj.load(tmp_path / "alone.nc")
    knots = [each._posterior.spec.event.links[0].by.knots("t") for each in (fit, alone)]
    assert knots[0] != knots[1]
    np.testing.assert_allclose(log_ratios(alone), log_ratios(fit), atol=2e-3)
    history = pd.DataFrame({"id": np.repeat(["calm", "wild"], 4), "t": [2010, 2010.5, 2011, 2011.5] * 2})
    history["y"] = 140 + np.outer([0.5, 5], [1, -1, 1, -1]).ravel()
    full, reduced = (
        each.predict_survival(history, landmark=2012, times=[2014], random_seed=0) for each in (fit, alone)
    )
    assert full["mean"][0] > full["mean"][1] + 0.03
    np.testing.assert_allclose(reduced["mean"], full["mean"], atol=0.003)


def test_a_step_does_not_depend_on_the_markers_zero():
    """The hazard gets a step of its own, which takes up α × 60."""
    visits, subjects = oracle.joint_study(150, 0, rate=-1.8)
    options = {"time": "t", "baseline": "weibull", "association": bj.Association("value", by="I(t > 2)")}
    near, far = (
        bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ 1", visits.assign(y=visits.y + zero), subjects, **options)
        .fit_ml()
        .parameters["status"]
        for zero in (0, 60)
    )
    level, step = near.filter(like="value(y)")
    np.testing.assert_allclose(far.filter(like="value(y)"), [level, step], atol=1e-3)
    assert far.iloc[0] == pytest.approx(near.iloc[0] - 60 * step, abs=0.06)


@pytest.mark.parametrize(
    "association",
    [
        *(bj.Association("area", **own) for own in [{}, {"window": 2}, {"lag": 1}, {"by": "I(t > 2) + x"}]),
        *(bj.Association(kind, by="sqrt(t)") for kind in ("value", "average")),
    ],
    ids=str,
)
def test_what_makes_a_curve_in_time_does_not_depend_on_the_markers_zero(association):
    """Whatever θ is, the likelihood stays the same when the marker and its intercept both gain 140."""
    formulas = "y ~ t + (1 + t | id)", "Surv(stop, status) ~ x"
    values = []
    for zero in (0, 140):
        visits = VISITS.assign(y=VISITS.y + zero)
        model = bj.joint(*formulas, visits, SUBJECTS, time="t", association=association)
        alpha = {each.key: 0.3 for each in model._likelihood.layout.parameters if each.variable == "alpha"}
        values.append(event_part(model, alpha | {("y", "Intercept"): 0.5 + zero, ("y", "t"): 0.1}, B[:, :2]))
        assert f"is measured from a typical level, {visits.y.mean():.4g}" in str(model)
    np.testing.assert_allclose(*values, rtol=1e-7)


def test_a_variability_that_changes_is_measured_from_the_log_sd_against_quad():
    association = bj.Association("variability", by="t")
    event = bj.Event("Surv(stop, status) ~ x", SUBJECTS, name="death", association=association)

    def reading(i, t):
        return (1.2 - 0.1 * t) * (-0.5 + 0.2 * t + B[i, 2] - np.log(VISITS.y.std(ddof=0)))

    alpha = {"variability(y)": 1.2, "variability(y):t": -0.1}
    assert_matches(bj.joint(MARKER, event, VISITS, time="t", knots=1), alpha, reading)


def test_the_area_of_a_count_is_measured_from_its_log_rate():
    visits = VISITS.assign(y=np.round(1000 * np.exp(VISITS.y)), weeks=1 + VISITS.id % 3)
    formulas = "y ~ t + offset(log(weeks)) + (1 | id)", "Surv(stop, status) ~ x"
    model = bj.joint(*formulas, visits, SUBJECTS, time="t", family="poisson", association="area")
    assert f"from a typical level, {np.log(visits.y.sum() / visits.weeks.sum()):.4g}" in str(model)


def test_a_product_with_a_covariate_reads_the_marker_itself():
    event = bj.Event("Surv(stop, status) ~ x", SUBJECTS, name="death", association=bj.Association("value", by="t + x"))

    def reading(i, t):
        return (0.6 - 0.1 * t) * (value(i, t) - VISITS.y.mean()) + 0.2 * SUBJECTS.x[i] * value(i, t)

    alpha = {"value(y)": 0.6, "value(y):t": -0.1, "value(y):x": 0.2}
    assert_matches(bj.joint(MARKER, event, VISITS, time="t", knots=1), alpha, reading)


def test_a_contrast_takes_the_whole_area():
    """At time 3 the window holds 2 units of time, so an area of 290 is 290 - 2c above the mean level's."""
    visits = VISITS.assign(y=VISITS.y + 140)
    association = bj.Association("area", window=2, by="x")
    model = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ x", visits, SUBJECTS, time="t", association=association)
    fit = frozen(model, {("status", "x"): 0.4, "area(y, window=2):x": 0.05})
    found = fit.contrast("x", values=[0, 1], at={"area(y, window=2)": 290, "t": 3})
    assert found["median"].item() == pytest.approx(np.exp(0.4 + 0.05 * (290 - 2 * visits.y.mean())))


def test_a_step_is_kept_however_few_the_distinct_times_are():
    (event,) = (study := studies.whole_years(60, 0)).events
    stated = replace(event, formula=event.formula + " + I(t > 2)")
    implied = replace(event, association=bj.Association("value", by="I(t > 2)"))
    for each in (stated, implied):
        assert "γ·(I(t > 2), x)" in str(replace(study, events=[each]).model())


def test_an_area_in_gap_time_gets_a_trend_and_does_not_depend_on_the_markers_zero():
    """Everyone is followed for equally long, so the ends of follow-up could not show that a trend varies."""
    (event,) = (study := studies.gap_time(60, 0)).events
    rows = event.data[event.data.start < 3]
    rows = rows.assign(stop=rows.stop.clip(upper=3), admitted=rows.admitted * (rows.stop <= 3))
    found = []
    for zero in (0, 140):
        visits = study.visits[study.visits.t <= 3].assign(y=lambda own, zero=zero: own.y + zero)
        own = replace(study, events=[replace(event, data=rows, association="area")], visits=visits)
        found.append(own.model(correlated=False).fit_ml().parameters["admitted"][["x", "t", "area(y)"]])
    np.testing.assert_allclose(*found, atol=1e-3)


def test_an_area_from_the_mean_level_against_quad():
    event = bj.Event(
        "Surv(stop, status) ~ x", SUBJECTS, name="death", association=bj.Association("area", 0.5, window=2)
    )
    model = bj.joint(MARKER, event, VISITS, time="t", knots=1)

    def reading(i, t):
        stop = max(t - 0.5, 0)
        start = max(stop - 2, 0)
        return 0.3 * (area(i, start, stop) - VISITS.y.mean() * (stop - start))

    assert_matches(model, {"area(y, lag=0.5, window=2)": 0.3}, reading)


def test_a_piecewise_baseline_needs_no_step_at_its_own_knot():
    options = {"time": "t", "baseline": "piecewise", "association": bj.Association("value", by="I(t > 2)")}
    for knot, steps in [(2.0, 0), (1.0, 1)]:
        model = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ 1", VISITS, SUBJECTS, knots=[knot], **options)
        assert len(model._likelihood.spec.event.covariates.columns) == steps


def test_the_centred_baseline_lets_interactions_follow_time():
    association = bj.Association("value", by="I(t > 2.2)")
    event = bj.Event("Surv(stop, status) ~ x + x:t", SUBJECTS.assign(x=SUBJECTS.x + 5), association=association)
    model = bj.joint("y ~ t + (1 | id)", event, VISITS, time="t", baseline="piecewise", knots=1)
    values = {("y", "Intercept"): 60, ("status", "Intercept"): -9, "x": 0.2, "x:t": -0.1, "I(t > 2.2)": 3.1}
    fit = frozen(model, values | {"value(y)": 0.1, "value(y):I(t > 2.2)": -0.05})

    def hazard(t):
        return np.exp(-9 + (0.2 - 0.1 * t) * (SUBJECTS.x.mean() + 5) + 60 * 0.1 + (3.1 - 60 * 0.05) * (t > 2.2))

    times = np.array([1.0, 4.0])
    np.testing.assert_allclose(fit.baseline_hazard(times, centred=True)["mean"], hazard(times))
    found = fit.baseline_hazard(times, centred=True, cumulative=True)["mean"]
    np.testing.assert_allclose(found, [quad(hazard, 0, t, points=[min(t, 2.2)])[0] for t in times], rtol=1e-5)


@pytest.mark.parametrize("name", ["untidy_step", "untidy_window"])
def test_loo_and_the_checks_with_age_as_time_and_a_marker_far_from_zero(name):
    """Leaving a subject out costs about one unit of log-likelihood for each parameter, as it does in AIC."""
    model = untidy.STUDIES[name](200, 0).model(knots=2)
    fit = model.fit(draws=300, tune=200, chains=2, **QUIET)
    assert not fit.diagnose().distortions
    best = model.fit_ml()
    penalty = best.log_likelihood - fit.loo(progressbar=False).elpd
    assert 0.5 < penalty / len(best.parameters) < 1.5
    for check in (fit.check_random_effects, fit.check_observations):
        assert check(replicates=99, **QUIET).p_value > 0.01

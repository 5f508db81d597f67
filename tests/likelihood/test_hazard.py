"""The event's likelihood against `quad`."""

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.interpolate import BSpline, CubicSpline

import bayesjm as bj
from bayesjm.likelihood.likelihood import log_likelihood
from bayesjm.likelihood.reported import to_theta

VISITS, SUBJECTS = oracle.joint_study(25, 0, rate=-1.8)
B = np.random.default_rng(1).normal(size=(25, 2)) * [0.8, 0.4]
MARKER = {("y", "Intercept"): 0.5, ("y", "t"): 0.1, ("y", "sigma"): 0.6}
EFFECTS = {("id", "sd(Intercept)"): 0.8, ("id", "sd(t)"): 0.3, ("id", "corr(Intercept, t)"): 0.2}
CONSTANT = {"baseline": "piecewise", "knots": 1}


def build(marker="y ~ t + (1 + t | id)", event="Surv(stop, status) ~ x", visits=VISITS, subjects=SUBJECTS, **options):
    return bj.joint(marker, event, visits, subjects, time="t", **options)._problem


def theta_of(problem, event, marker=MARKER):
    return to_theta(problem.likelihood, marker | EFFECTS | {("status", term): value for term, value in event.items()})


def assert_matches(problem, theta, *log_hazards, cause=SUBJECTS.status, breaks=()):
    """Each log hazard is a function of a subject's number and a time."""
    likelihood, cohort = problem.likelihood, problem.cohort
    whole, marker = (log_likelihood(likelihood.rows(cohort, event=e), theta, B[:, None])[:, 0] for e in (True, False))
    for i, stop in enumerate(SUBJECTS.stop):
        edges = np.unique(np.clip([0, *breaks, stop], 0, stop))
        gathered = sum(
            quad(lambda t, i=i: sum(np.exp(each(i, t)) for each in log_hazards), lo, hi, epsrel=1e-8)[0]
            for lo, hi in zip(edges[:-1], edges[1:], strict=True)
        )
        at_event = log_hazards[cause[i] - 1](i, stop) if cause[i] else 0
        assert at_event - (whole[i] - marker[i]) == pytest.approx(gathered, rel=1e-4)


def value(i, t):
    return 0.5 + B[i, 0] + (0.1 + B[i, 1]) * t


def rest(i, t):
    return 0.4 * SUBJECTS.x[i] + 1.3 * value(i, t)


@pytest.mark.parametrize("shape", [0.2, 0.35, 0.6, 0.9, 1.0, 1.4, 3.0, 6.0])
def test_weibull(shape):
    problem = build(baseline="weibull")
    theta = theta_of(problem, {"Intercept": -3, "shape": shape, "x": 0.4, "value(y)": 1.3})
    assert_matches(problem, theta, lambda i, t: -3 + np.log(shape * t ** (shape - 1)) + rest(i, t))


def test_piecewise():
    problem = build(baseline="piecewise", knots=[0.7, 2.2])
    theta = theta_of(problem, {"Intercept": -3, "interval(2)": 1, "interval(3)": -0.5, "x": 0.4, "value(y)": 1.3})
    assert_matches(
        problem, theta, lambda i, t: (-3 if t <= 0.7 else -2 if t <= 2.2 else -3.5) + rest(i, t), breaks=[0.7, 2.2]
    )


def test_spline():
    problem, end = build(knots=[0.5, 1.2, 2, 3.5]), SUBJECTS.stop.max()
    spline = BSpline([0, 0, 0, 0, 0.5, 1.2, 2, 3.5, end, end, end, end], [-2, -3, -2.4, -3, -3.3, -2.5, -2, -3], 3)
    baseline, grid = problem.likelihood.hazard.baseline, np.linspace(0, end, 50)
    coefficients = np.linalg.lstsq(baseline.columns(grid)[0].T, spline(grid))[0]
    event = dict(zip(baseline.terms, coefficients, strict=True)) | {"smoothing": 1, "x": 0.4, "value(y)": 1.3}
    assert_matches(problem, theta_of(problem, event), lambda i, t: spline(t) + rest(i, t), breaks=spline.t)


def curve(i, t):
    return value(i, t) - 0.05 * t**2 + 0.3 * np.sqrt(t + 1)


READINGS = {
    "value(y)": ("value", curve),
    "slope(y)": ("slope", lambda i, t: 0.1 + B[i, 1] - 0.1 * t + 0.15 / np.sqrt(t + 1)),
    "area(y)": ("area", lambda i, t: quad(lambda s: curve(i, s), 0, t)[0]),
    "average(y)": ("average", lambda i, t: quad(lambda s: curve(i, s), 0, t)[0] / t),
    "value(y, lag=0.8)": (bj.Association("value", lag=0.8), lambda i, t: curve(i, max(t - 0.8, 0))),
    "area(y, lag=0.8)": (
        bj.Association("area", lag=0.8),
        lambda i, t: quad(lambda s: curve(i, s), 0, max(t - 0.8, 0))[0],
    ),
}


@pytest.mark.parametrize("term", READINGS)
def test_associations_follow_the_formula_without_its_offset(term):
    association, reading = READINGS[term]
    formula = "y ~ t + I(t**2) + sqrt(t + 1) + offset(w) + (1 + t | id)"
    problem = build(formula, visits=VISITS.assign(w=2 + VISITS.t), association=association, **CONSTANT)
    marker = MARKER | dict(zip([p.key for p in problem.likelihood.layout.parameters[2:4]], [-0.05, 0.3], strict=True))
    theta = theta_of(problem, {"Intercept": -3, "x": 0, term: 0.5}, marker)
    assert_matches(problem, theta, lambda i, t: -3 + 0.5 * reading(i, t), breaks=[0.8])


def test_slope_and_area_of_a_spline():
    problem = build("y ~ ns(t, df=3) + (1 + t | id)", association=["slope", "area"], **CONSTANT)
    design = problem.likelihood.spec.markers[0].fixed
    knots, beta = np.array(design.knots("t")), np.array([0.5, 1.0, -0.7, 0.8])
    spline = CubicSpline(knots, design.matrix(VISITS[: len(knots)].assign(t=knots)) @ beta, bc_type="natural")

    def log_hazard(i, t):  # past its last knot a natural spline is a line
        inside = min(t, knots[-1])
        area = spline.integrate(0, inside) + (t - inside) * (spline(inside) + spline(inside, 1) * (t - inside) / 2)
        return -3 + 0.9 * (spline(inside, 1) + B[i, 1]) + 0.3 * (area + B[i, 0] * t + B[i, 1] * t**2 / 2)

    marker = {("y", column): each for column, each in zip(design.columns, beta, strict=True)} | {("y", "sigma"): 1}
    theta = theta_of(problem, {"Intercept": -3, "x": 0, "slope(y)": 0.9, "area(y)": 0.3}, marker)
    assert_matches(problem, theta, log_hazard, breaks=knots)


def test_shared_effects_and_an_interaction():
    problem = build(association=bj.Association("shared", by="x"), **CONSTANT)
    alpha = {"shared(Intercept)": 0.5, "shared(t)": -1, "shared(Intercept):x": 0.2, "shared(t):x": 0.3}
    theta = theta_of(problem, {"Intercept": -3, "x": 0} | alpha)
    assert_matches(problem, theta, lambda i, t: -3 + B[i] @ ([0.5, -1] + SUBJECTS.x[i] * np.array([0.2, 0.3])))


def test_a_covariate_holds_its_last_value_and_a_centre_is_part_of_the_value():
    visits = VISITS.assign(dose=np.random.default_rng(2).integers(3, size=len(VISITS)), centre=VISITS.id % 3)
    formula = "y ~ t + dose + (1 + t | id) + (1 | centre)"
    problem = build(formula, "Surv(stop, status) ~ dose", visits, baseline="weibull")
    centres = {("centre", f"Intercept[{c}]"): 0.3 * c for c in range(3)} | {("centre", "sd(Intercept)"): 1}
    event = {"Intercept": -3, "shape": 0.5, "dose": -0.6, "value(y)": 1.3}
    own = [(group.t.to_numpy(), group.dose.to_numpy()) for _, group in visits.groupby("id")]

    def log_hazard(i, t):
        dose = own[i][1][own[i][0] <= t][-1]
        return -3 + np.log(0.5 / np.sqrt(t)) - 0.6 * dose + 1.3 * (value(i, t) + 0.2 * dose + 0.3 * (i % 3))

    theta = theta_of(problem, event, MARKER | centres | {("y", "dose"): 0.2})
    assert_matches(problem, theta, log_hazard, breaks=np.arange(0, 6, 0.5))


def test_competing_risks_in_strata():
    cause = SUBJECTS.status * (1 + SUBJECTS.id % 2)
    subjects = SUBJECTS.assign(status=np.array(["no", "a", "b"])[cause], side=np.where(SUBJECTS.x > 0, "up", "down"))
    problem = build(
        event="Surv(stop, status) ~ strata(side)", subjects=subjects, causes=["a", "b"], censored="no", **CONSTANT
    )
    terms = "side=down: Intercept", "side=up: Intercept", "value(y)"
    values = {"a": (-3, -2, 1.3), "b": (-1, -2.5, -0.4)}
    event = {(part, term): each for part in values for term, each in zip(terms, values[part], strict=True)}
    hazards = [lambda i, t, v=v: v[int(SUBJECTS.x[i] > 0)] + v[2] * value(i, t) for v in values.values()]
    assert_matches(problem, to_theta(problem.likelihood, MARKER | EFFECTS | event), *hazards, cause=cause)


def test_without_association_the_likelihood_is_the_glmm_plus_the_survival_model():
    problem, alone = build(association="none", **CONSTANT), bj.glmm("y ~ t + (1 + t | id)", VISITS)._problem
    rate = np.exp(-2 + 0.4 * SUBJECTS.x)
    expected = alone.marginal(theta_of(alone, {})).log_marginal + SUBJECTS.status * np.log(rate) - rate * SUBJECTS.stop
    np.testing.assert_allclose(problem.marginal(theta_of(problem, {"Intercept": -2, "x": 0.4})).log_marginal, expected)


def test_a_subject_without_visits_stays_in_the_event_model():
    problem = build(visits=VISITS[VISITS.id != 3], **CONSTANT)
    theta = theta_of(problem, {"Intercept": -3, "x": 0.4, "value(y)": 1.3})
    assert_matches(problem, theta, lambda i, t: -3 + rest(i, t))


def test_steps_and_kinks_in_time_also_at_each_subjects_own_time():
    start = np.linspace(0.3, 4, 25)
    problem = build(
        "y ~ t + pmax(t - start, 0) + abs(log(t + 1) - 0.5) + (1 + t | id)",
        "Surv(stop, status) ~ I(t > start) + I(x * (t > 1.7))",
        subjects=SUBJECTS.assign(start=start),
        association=[bj.Association("value", lag=0.4), "area"],
        **CONSTANT,
    )
    keys = [parameter.key for parameter in problem.likelihood.layout.parameters]
    event = {"Intercept": -3, keys[5][1]: 1.5, keys[6][1]: -0.8, "value(y, lag=0.4)": 1.1, "area(y)": 0.2}
    kink = np.exp(0.5) - 1

    def bent(i, t):
        return value(i, t) - 0.9 * max(t - start[i], 0) + 1.2 * abs(np.log(t + 1) - 0.5)

    def log_hazard(i, t):
        area = quad(lambda s: bent(i, s), 0, t, points=np.minimum([kink, start[i]], t))[0]
        steps = 1.5 * (t > start[i]) - 0.8 * SUBJECTS.x[i] * (t > 1.7)
        return -3 + steps + 1.1 * bent(i, max(t - 0.4, 0)) + 0.2 * area

    theta = theta_of(problem, event, MARKER | {keys[2]: -0.9, keys[3]: 1.2})
    assert_matches(problem, theta, log_hazard, breaks=[0.4, 1.7, kink, kink + 0.4, *start, *(start + 0.4)])


def test_an_association_that_changes_with_time():
    problem = build(association=bj.Association("value", by="t"), **CONSTANT)
    theta = theta_of(problem, {"Intercept": -3, "x": 0, "value(y)": 1.2, "value(y):t": -0.2})
    assert_matches(problem, theta, lambda i, t: -3 + (1.2 - 0.2 * t) * value(i, t))


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_a_value_recorded_at_the_event_comes_too_late_to_cause_it(precision):
    last = SUBJECTS.assign(t=SUBJECTS.stop.astype(precision), dose=5)[["id", "t", "dose"]]
    visits = pd.concat([VISITS.assign(dose=1 * (VISITS.t >= 1)), last])
    problem = build(event="Surv(stop, status) ~ dose", visits=visits, **CONSTANT)
    theta = theta_of(problem, {"Intercept": -3, "dose": 0.7, "value(y)": 1.3})
    assert_matches(problem, theta, lambda i, t: -3 + 0.7 * (t > 1) + 1.3 * value(i, t), breaks=[1])


@pytest.mark.parametrize(("origin", "zero"), [(60, 0), (1974, 1974)])
def test_with_delayed_entry_survival_and_areas_count_from_the_earliest_entry(origin, zero):
    delay = SUBJECTS.stop * (SUBJECTS.id % 4) / 5
    tables = VISITS.assign(t=VISITS.t + origin), SUBJECTS.assign(entry=origin + delay, stop=origin + SUBJECTS.stop)
    marker = f"y ~ I(t - {origin}) + (1 + I(t - {origin}) | id)"
    association = ["area", bj.Association("average", lag=1)]
    problem = build(marker, "Surv(entry, stop, status) ~ 1", *tables, baseline="weibull", association=association)
    keys = [parameter.key for parameter in problem.likelihood.layout.parameters]
    theta = to_theta(
        problem.likelihood, dict(zip(keys, [0.5, 0.1, 0.6, 0.3, 0.8, -2, 0.6, 0.8, 0.3, 0.2], strict=True))
    )

    def log_hazard(i, t):
        """t is the time since the origin."""
        weibull = -2 + np.log(0.6) - 0.4 * np.log(t + (origin - zero))
        return weibull + 0.3 * t * value(i, t / 2) + 0.8 * value(i, max(t - 1, 0) / 2)

    assert_matches(problem, theta, log_hazard, breaks=[1])
    until_entry = [
        quad(lambda t, i=i: np.exp(log_hazard(i, t)), 0, end)[0] if end else 0 for i, end in enumerate(delay)
    ]
    np.testing.assert_allclose(-log_likelihood(problem.entry_rows, theta, B[:, None])[:, 0], until_entry, rtol=1e-4)

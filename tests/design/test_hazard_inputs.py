"""The time axis and the changing covariates of a joint model: what is refused, and what must not be."""

import numpy as np
import oracle
import pandas as pd
import pytest

import bayesjm as bj

VISITS, SUBJECTS = oracle.joint_study(120, 0)
SUBJECTS = SUBJECTS.assign(arm=SUBJECTS.id % 2, age=np.random.default_rng(0).uniform(18, 85, 120), entry=0)
IRREGULAR = VISITS.assign(t=VISITS.t * np.random.default_rng(1).uniform(0.92, 1, len(VISITS)))


def build(visits=VISITS, subjects=SUBJECTS, event="Surv(stop, status) ~ arm", marker="y ~ t + (1 | id)", **options):
    return bj.joint(marker, event, visits, subjects, time="t", **options)


def on_axis(start):
    """The same study with each subject's clock reading `start` on entry."""
    start = np.broadcast_to(start, len(SUBJECTS))
    return VISITS.assign(t=VISITS.t + start[VISITS.id]), SUBJECTS.assign(stop=SUBJECTS.stop + start, entry=start)


@pytest.mark.parametrize("start", [60, 2010, 3, SUBJECTS.age, SUBJECTS.age - 18], ids=str)
def test_a_late_start_needs_entry_times(start):
    with pytest.raises(bj.DataError, match=r"Surv\(entry, stop, status\)"):
        build(*on_axis(start))
    event = build(*on_axis(start), "Surv(entry, stop, status) ~ arm")._likelihood.spec.event
    assert event.knots[0] == np.min(start)


def test_a_late_first_visit_is_not_a_late_entry():
    for first in (0.5, 2.5):  # those who fail before it have no visits
        assert len(build(VISITS[VISITS.t >= first])._cohort) == 120
    visits, subjects = on_axis(3)
    assert build(visits, subjects.assign(entry=0), "Surv(entry, stop, status) ~ arm")._likelihood.spec.event.origin == 0


def test_visits_counted_from_entry_beside_events_counted_from_birth():
    with pytest.raises(bj.DataError, match="different origins"):
        build(VISITS, on_axis(SUBJECTS.age)[1], "Surv(entry, stop, status) ~ arm")


@pytest.mark.parametrize(
    ("start", "zero"),
    [(SUBJECTS.age, 0), (60, 60), (1990 + SUBJECTS.id / 20, 1990), (SUBJECTS.id / 20 - 3, -3)],
    ids=str,
)
def test_a_weibull_counts_from_birth_but_not_from_the_year_0(start, zero):
    model = build(*on_axis(start), "Surv(entry, stop, status) ~ arm", baseline="weibull")
    assert model._likelihood.spec.event.time_zero == zero
    assert (f"in the time since {zero}" in str(model)) == bool(zero)


FROM_TIME = {
    "time by arm": lambda d: d.t * d.arm,
    "time by a column that the model lacks": lambda d: d.t * d.x,
    "age at the visit": lambda d: (d.age + d.t).round(1),
    "age in whole years": lambda d: np.floor(d.age + d.t),
    "days": lambda d: (365.25 * d.t).round(),
    "square": lambda d: d.t**2,
    "centred square by arm": lambda d: (d.t - 2.5) ** 2 * (d.arm - 0.5),
    "log": lambda d: np.log(d.t + 0.5),
    "season": lambda d: np.sin(2 * np.pi * d.t + 1) + np.cos(3 * d.t),
    "broken stick": lambda d: np.maximum(d.t - 2, 0),
    "time since a switch": lambda d: np.maximum(d.t - d.id % 7 * 0.6, 0),
    "time on treatment": lambda d: np.minimum(d.t, 0.5 + d.id % 7 * 0.6),
}


@pytest.mark.parametrize("visits", [VISITS, IRREGULAR], ids=["regular", "irregular"])
@pytest.mark.parametrize("name", FROM_TIME)
def test_a_column_computed_from_time_is_refused_wherever_the_hazard_reads_it(name, visits):
    visits = visits.assign(made=FROM_TIME[name](visits.merge(SUBJECTS)))
    marker = {"marker": "y ~ made + (1 | id)"}
    for place in (marker, {"event": "Surv(stop, status) ~ arm + made"}):
        with pytest.raises(bj.DataError, match="'made' seems to be computed from 't'"):
            build(visits, **place)
    assert build(visits, held="made", **marker)._likelihood.spec.event.varying == ("made",)
    assert not build(visits, association="shared", **marker)._likelihood.spec.event.varying


def test_time_by_arm_with_only_two_visits():
    visits = VISITS[VISITS.t.isin([0, 2])].assign(made=lambda d: d.t * (d.id % 2))
    with pytest.raises(bj.DataError, match="computed from"):
        build(visits, marker="y ~ t + made + (1 | id)")


STEPS = {
    "a switch at one visit": lambda d, rng: (d.t > 2) * d.arm,
    "a dose begun at one visit": lambda d, rng: 50 * (d.t > 2) * d.arm,
    "a dose that is adjusted": lambda d, rng: rng.choice([0, 10, 20], len(d)),
    "admissions so far": lambda d, rng: pd.Series(rng.poisson(0.3, len(d))).groupby(d.id).cumsum(),
    "a weight that drifts": lambda d, rng: 70 + 10 * d.x + pd.Series(rng.normal(size=len(d))).groupby(d.id).cumsum(),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_covariate_that_changes_for_other_reasons_is_held(name):
    visits = VISITS.assign(dose=STEPS[name](VISITS.merge(SUBJECTS), np.random.default_rng(0)))
    assert build(visits, event="Surv(stop, status) ~ dose")._likelihood.spec.event.varying == ("dose",)


def test_a_changing_covariate_needs_a_value_on_entry():
    visits = VISITS.assign(dose=1 * (VISITS.t > VISITS.id % 4))
    i = SUBJECTS.stop.idxmax()
    late = visits[(visits.id != i) | (visits.t >= 1)]
    with pytest.raises(bj.DataError, match=rf"'dose'.*\(id {i}\)"):
        build(late, event="Surv(stop, status) ~ dose")
    first = pd.DataFrame({"id": [i], "t": 0.0, "dose": 0})
    assert len(build(pd.concat([late, first]), event="Surv(stop, status) ~ dose")._cohort) == 120
    assert len(build(late, SUBJECTS.assign(entry=1.0 * (SUBJECTS.id == i)), "Surv(entry, stop, status) ~ dose")._cohort)


def test_a_covariate_that_is_only_ever_recorded_at_the_event_has_no_effect_to_estimate():
    last = SUBJECTS.query("status == 1").assign(t=lambda d: d.stop, hospice=1)[["id", "t", "hospice"]]
    with pytest.raises(bj.DataError, match="hospice"):
        build(pd.concat([VISITS.assign(hospice=0), last]), event="Surv(stop, status) ~ hospice")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "weibull", "knots": 3}, "Weibull baseline has no knots"),
        ({"held": "dosage"}, "'dosage'"),
        ({"held": 3}, "names of columns"),
    ],
)
def test_options_that_would_be_ignored(options, message):
    with pytest.raises(bj.FormulaError, match=message):
        build(**options)


def test_a_marker_left_out_of_the_associations_has_the_default():
    visits = VISITS.assign(z=np.random.default_rng(0).normal(size=len(VISITS)))
    model = build(visits, marker=["y ~ t + (t | id)", "z ~ 1 + (1 | id)"], association={"y": "slope"})
    assert "α·(slope(y), value(z))" in str(model)


def test_a_smooth_hazard_keeps_the_usual_knots():
    for seed in range(10):
        assert len(build(*oracle.joint_study(200, seed), "Surv(stop, status) ~ x")._likelihood.spec.event.knots) == 6


def test_staggered_entry_needs_entry_times_even_if_some_enter_at_0():
    with pytest.raises(bj.DataError, match=r"Surv\(entry, stop, status\)"):
        build(*on_axis(SUBJECTS.id / 30))


@pytest.mark.parametrize(("column", "slip"), [("entry", 0), ("entry", 205), ("stop", 20080), ("t", 208)])
def test_a_mistyped_year_is_refused(column, slip):
    tables = [table.copy() for table in on_axis(2005.0)]
    tables[column != "t"].loc[0, column] = slip
    with pytest.raises(bj.DataError, match=rf"'{column}' is {slip} for 1 subject \(id 0\)"):
        build(*tables, "Surv(entry, stop, status) ~ arm")


@pytest.mark.parametrize("decimals", [2, 4])
def test_a_rounded_visit_at_the_event_is_at_the_event(decimals):
    last = SUBJECTS.assign(t=np.floor(SUBJECTS.stop * 10**decimals) / 10**decimals, dose=2)[["id", "t", "dose"]]
    last = last[last.t % 0.5 > 0]
    visits = pd.concat([VISITS.assign(dose=1 * (VISITS.t >= 1)), last])
    cohort = build(visits, event="Surv(stop, status) ~ dose")._cohort
    assert cohort.just_before(np.arange(len(cohort)), "t", cohort.stop)["dose"].max() == 1
    assert set(cohort.visits["t"][cohort.visits["dose"] < 2]) == set(VISITS.t)

"""Competing events with terms of their own."""

from dataclasses import replace

import numpy as np
import pytest
from events import studies
from events.quadrature import cumulative, event_part, theta_with
from scipy.integrate import quad

import bayesjm as bj
from bayesjm.prediction.curves import Curves
from bayesjm.storage.serial import spec_from_dict, spec_to_dict

STUDY = studies.own_terms(60, 0)
DEATH, MOVE = STUDY.events
DEATH = replace(DEATH, baseline="piecewise", knots=1)
TABLE = DEATH.data
VALUES = STUDY.truth | studies.MARKER_TRUTH | {("death", "Intercept"): -2.2, ("move", "Intercept"): -3.5}


def build(*events, **options):
    return replace(STUDY, events=list(events or (DEATH, MOVE))).model(**options)


def log_hazards(i):
    b0, b1 = STUDY.b[i]
    return {
        "dead": lambda t: -2.2 + 0.4 * TABLE.x[i] + 0.8 * (0.5 + b0 + (0.1 + b1) * t),
        "moved": lambda t: -3.5 + np.log(1.5 * t**0.5) - 2 * (0.1 + b1),
    }


def test_the_likelihood_against_quad():
    model = build()
    expected = [
        sum((row.status == name) * own(row.stop) - cumulative(own, 0, row.stop) for name, own in hazards.items())
        for row, hazards in zip(TABLE.itertuples(), map(log_hazards, TABLE.id), strict=True)
    ]
    np.testing.assert_allclose(event_part(model, VALUES, STUDY.b), expected, rtol=1e-5)
    assert spec_from_dict(spec_to_dict(model._likelihood.spec)) == model._likelihood.spec


def test_an_incidence_against_quad():
    model = build()
    curves = Curves(model._likelihood, model._cohort.take(np.array([3])), 1, np.array([4.0]))
    found = curves(theta_with(model, VALUES)[None], STUDY.b[None, [3]])[0, 0, 1:, 0]
    hazards = log_hazards(3).values()
    for own, incidence in zip(hazards, found, strict=True):
        expected, _ = quad(lambda t, own=own: np.exp(own(t) - sum(cumulative(each, 1, t) for each in hazards)), 1, 4)
        assert incidence == pytest.approx(expected, rel=1e-4)


def test_events_with_the_same_terms_are_the_competing_causes():
    flat = {"baseline": "piecewise", "knots": [2]}
    listed = build(
        *(bj.Event(f"Surv(stop, status == '{each}') ~ x", TABLE, name=each) for each in ("dead", "moved")), **flat
    )
    causes = build(bj.Event("Surv(stop, status) ~ x", TABLE, causes=["dead", "moved"], censored="alive"), **flat)
    for ours, theirs in zip(*(each._problem.priors for each in (listed, causes)), strict=True):
        assert str(ours) == str(theirs)
    assert listed.fit_ml().log_likelihood == pytest.approx(causes.fit_ml().log_likelihood, abs=1e-4)


def test_a_ratio_test_goes_event_by_event():
    small, large = (build(DEATH, replace(MOVE, formula=MOVE.formula + more)).fit_ml() for more in ("", " + x"))
    assert bj.likelihood_ratio_test(small, large).df == 1


def other_move(**columns):
    return replace(MOVE, data=TABLE.assign(**columns))


FIRST_DEATH = TABLE.id[TABLE.status == "dead"].iloc[0]


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (other_move(stop=TABLE.stop + (TABLE.id == 7)), r"different times at risk for 1 subject \(id 7\)"),
        (other_move(status=TABLE.status.mask(TABLE.id == FIRST_DEATH, "moved")), rf"together.*\(id {FIRST_DEATH}\)"),
        (other_move(x=TABLE.x + (TABLE.id == 7)), r"'x' is in both.*\(id 7\)"),
        (replace(MOVE, data=TABLE[TABLE.id != 7]), r"has no row for 1 subject \(id 7\)"),
        (replace(MOVE, name="death"), "Two events would be called 'death'"),
        (replace(MOVE, formula='Surv(stop, stop, type="interval2") ~ 1'), "cannot be combined"),
    ],
)
def test_refusals(move, message):
    with pytest.raises((bj.DataError, bj.FormulaError), match=message):
        build(DEATH, move)


def test_the_tables_may_be_a_dict_by_the_events_names():
    bare = [replace(each, data=None) for each in (DEATH, MOVE)]
    tables = {"death": TABLE, "move": TABLE.copy()}
    assert str(build(*bare, event_data=tables)) == str(build())
    with pytest.raises(bj.FormulaError, match="Give each event's table once"):
        build(DEATH, bare[1], event_data=tables)


def test_a_single_cause_names_its_table():
    death = bj.Event("Surv(stop, status) ~ x", causes="dead", censored=["alive", "moved"])
    model = build(death, replace(MOVE, data=None), event_data={"dead": TABLE, "move": TABLE.copy()})
    assert model._likelihood.spec.event_parts == ["dead", "move"]

"""Multi-state models, from a table of stays."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from events import studies
from events.quadrature import cumulative, event_part, theta_with
from scipy.integrate import solve_ivp

import bayesjm as bj
from bayesjm.prediction.landmark import event_free_until
from bayesjm.prediction.occupation import StateChances
from bayesjm.simulation.simulator import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
FLAT = {"baseline": "piecewise", "knots": 1}
STUDY = studies.states(40, 0)
(EVENT,) = STUDY.events
STAYS = EVENT.data
STATES = "well", "ill", "dead"
VALUES = studies.MARKER_TRUTH | {("y", "sigma"): 0.4, ("id", "sd(Intercept)"): 0.8, ("id", "sd(t)"): 0.25}
VALUES |= STUDY.truth | {("id", "corr(Intercept, t)"): 0}
VALUES |= {(" -> ".join(pair), "Intercept"): level for pair, (level, *_) in studies.TRANSITIONS.items()}


def build(stays=STAYS, visits=STUDY.visits, **options):
    return replace(STUDY, events=[replace(EVENT, data=stays, **options)], visits=visits).model(**FLAT)


def log_hazard(i, pair):
    level, gamma, alpha = studies.TRANSITIONS[pair]
    b0, b1 = STUDY.b[i]
    x = STAYS.x[STAYS.id == i].iloc[0]
    return lambda t: level + gamma * x + alpha * (0.5 + b0 + (0.1 + b1) * t)


def test_the_likelihood_against_quad():
    expected = np.zeros(len(STUDY.b))
    for row in STAYS.rename(columns={"from": "state"}).itertuples():
        for pair in (pair for pair in studies.TRANSITIONS if pair[0] == row.state):
            own = log_hazard(row.id, pair)
            expected[row.id] += (row.to == pair[1]) * own(row.stop) - cumulative(own, row.start, row.stop)
    np.testing.assert_allclose(event_part(build(), VALUES, STUDY.b), expected, rtol=1e-6)


@pytest.mark.parametrize("state", ["well", "ill"])
def test_the_chances_solve_the_forward_equations(state):
    i = STAYS.id[(STAYS["from"] == state) & (STAYS.start < 1) & (STAYS.stop > 1)].iloc[0]
    hazards = {tuple(map(STATES.index, pair)): log_hazard(i, pair) for pair in studies.TRANSITIONS}

    def change(t, chances):
        flow = np.zeros((3, 3))
        for pair, own in hazards.items():
            flow[pair] = chances[pair[0]] * np.exp(own(t))
        return flow.sum(axis=0) - flow.sum(axis=1)

    times = np.array([1, 1.37, 5])
    expected = solve_ivp(change, (1, 5), np.eye(3)[STATES.index(state)], t_eval=times, rtol=1e-9, atol=1e-11).y
    model = build()
    assert model._likelihood.spec.states == STATES
    known = event_free_until(model._likelihood.spec, model._cohort.take(np.array([i])), 1)
    found = StateChances(model._likelihood, known, 1, times)(theta_with(model, VALUES)[None], STUDY.b[None, [i]])
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-4)


def test_replicates_are_like_the_data():
    """At the true parameters. Each tolerance is four SDs of a study of this size."""
    model = studies.states(1000, 1).model(**FLAT)
    new = Simulator(model._likelihood, model._cohort).records(theta_with(model, VALUES)[None], np.random.default_rng(0))

    def features(cohort):
        stays = cohort.episodes[0]
        kinds = [(stays.state == old) & (stays.outcome == 1 + new) for old, new in ((0, 1), (0, 2), (1, 0), (1, 2))]
        totals = [np.bincount(stays.subject, each) for each in (*kinds, stays.state * (stays.stop - stays.start))]
        return np.array([*totals, cohort.stop, cohort.cause, np.diff(cohort.start)])

    real, replicated = features(model._cohort), features(new)
    error = np.sqrt((real.var(axis=1) + replicated.var(axis=1)) / 1000)
    np.testing.assert_array_less(np.abs(real.mean(axis=1) - replicated.mean(axis=1)), 4 * error)


def test_simulated_stays_build_the_same_model():
    visits, stays = build().simulate(VALUES, random_seed=0)
    recoveries = np.sum((stays["from"] == "ill") & (stays.to == "well"))
    assert f"{recoveries} events (ill -> well)" in str(build(stays, visits))


def test_the_model_says_which_transitions_it_takes_to_be_impossible():
    assert "impossible" not in str(build())
    no_sudden_death = STAYS.assign(to=STAYS.to.mask((STAYS["from"] == "well") & (STAYS.to == "dead"), "none"))
    assert "never seen, and so taken to be impossible: well -> dead\n" in str(build(no_sudden_death))


def test_states_may_be_numbers():
    codes = {"none": 0, "well": 1, "ill": 2, "dead": 3}
    numbered = build(STAYS.assign(to=STAYS.to.map(codes), **{"from": STAYS["from"].map(codes)}), censored=None)
    assert numbered._likelihood.spec.event_parts == ["1 -> 2", "1 -> 3", "2 -> 1", "2 -> 3"]
    np.testing.assert_array_equal(numbered._problem.start, build()._problem.start)


def test_the_observed_chances_are_the_shares_until_someone_is_censored():
    lines = [ax.lines[0] for ax in build().plot_kaplan_meier(at_risk=False).axes]
    found = [line.get_ydata()[np.searchsorted(line.get_xdata(), 2.5) - 1] for line in lines]
    shares = STAYS["from"][(STAYS.start < 2.5) & (STAYS.stop >= 2.5)].value_counts()[["well", "ill"]] / len(STUDY.b)
    np.testing.assert_allclose(found, [*shares, 1 - shares.sum()])


SECOND = STAYS.index[(STAYS.start > 0) & (STAYS["from"] == "ill") & (STAYS.to == "none")][0]
WHOM = rf"1 subject \(id {STAYS.id[SECOND]}\)"


def changed(row=SECOND, **values):
    stays = STAYS.copy()
    stays.loc[row, list(values)] = list(values.values())
    return stays


AFTER_DEATH = STAYS[STAYS.to == "dead"].head(1).assign(start=lambda d: d.stop, stop=7, to="none", **{"from": "dead"})


@pytest.mark.parametrize(
    ("stays", "message"),
    [
        (changed(**{"from": "well"}), f"not begin in the state where the last one ended for {WHOM}"),
        (changed(start=STAYS.start[SECOND] + 0.01), f"not begin when the last one ended for {WHOM}"),
        (changed(to="ill"), f"leads to its own state, 'ill', for {WHOM}"),
        (changed(0, start=0.001), r"first stay begins later for 1 subject \(id 0\)"),
        (pd.concat([STAYS, AFTER_DEATH]), rf"no transition out of 'dead'.*\(id {AFTER_DEATH.id.item()}\)"),
    ],
)
def test_bad_stays_name_the_subject(stays, message):
    with pytest.raises(bj.DataError, match=message):
        build(stays)


def test_the_value_for_censoring_must_be_named():
    with pytest.raises(bj.FormulaError, match="censored='none'"):
        build(censored=None)


def test_the_chances_add_up_in_every_draw_and_survive_saving(tmp_path):
    fit = studies.states(100, 1).model(**FLAT).fit(draws=200, tune=150, chains=2, random_seed=1, progressbar=False)
    fit.save(tmp_path / "fit.nc")
    question = {"ids": [1, 2], "landmark": 0.1, "times": [0.1, 2, 9], "draws": 100, "summary": False, "random_seed": 0}
    chances, again = (each.predict_states(**question) for each in (fit, bj.load(tmp_path / "fit.nc")))
    assert chances.equals(again)
    np.testing.assert_allclose(chances.sum("state"), 1, atol=1e-12)
    dead = fit.predict_incidence(**question)
    np.testing.assert_allclose(dead.sel(cause="dead"), chances.sel(state="dead"), atol=1e-12)
    assert fit.check_observations(replicates=99, random_seed=0, progressbar=False).p_value > 0.01

import numpy as np
import oracle
import pandas as pd
import pytest
from options import SHAPES
from risk.known import PLAIN, exact_chances, fit_at, normal_sample, plain_model
from scipy import integrate

import bayesjm as bj


def test_weibull_baselines_match_their_formulas(competing):
    t = np.array([4, 0.001, 1, 30])
    hazard, cumulative = (competing.baseline_hazard(t, cumulative=flag) for flag in (False, True))
    integrals = np.array([np.exp(-3.4) * t**1.3, np.exp(-2.6) * t**0.8])
    np.testing.assert_allclose(cumulative["mean"], integrals.ravel(), rtol=1e-6)
    np.testing.assert_allclose(hazard["mean"], (integrals * [[1.3], [0.8]] / t).ravel())
    assert hazard["extrapolated"].tolist() == [False, False, False, True] * 2
    assert competing.baseline_hazard(0, cumulative=True)["mean"].tolist() == [0, 0]
    with pytest.raises(bj.DataError, match="time 0"):
        competing.baseline_hazard([0, 1])


def test_each_stratum_has_its_baseline(histories):
    table = histories.baseline_hazard([1, 9], cumulative=True)
    assert table["stratum"].tolist() == ["f", "f", "m", "m"]
    np.testing.assert_allclose(table["mean"], np.exp(-2) * np.array([1, 9, 1, 2 + 7 * np.exp(0.6)]))


def test_a_spline_integrates_to_its_cumulative_hazard_and_stays_level_past_follow_up(pbc_model):
    truth = dict.fromkeys((p.key for p in pbc_model._likelihood.layout.parameters), 0.3)
    fit, t = fit_at(pbc_model, truth), np.linspace(0, 20, 4001)
    hazard = fit.baseline_hazard(t)
    assert hazard.loc[hazard["extrapolated"], "mean"].nunique() == 1
    cumulative = fit.baseline_hazard(20, cumulative=True)["mean"]
    np.testing.assert_allclose(cumulative, integrate.simpson(hazard["mean"], x=t), rtol=1e-5)


def test_centring_adds_the_mean_predictor_on_entry(plain):
    fit, _, subjects = plain
    expected = np.exp(-2.5 + 0.4 * subjects["x"].mean() + 0.8 * 0.5)
    np.testing.assert_allclose(fit.baseline_hazard([1, 3], centred=True)["mean"], expected)


@pytest.mark.parametrize("landmark", [0, 2])
def test_standardising_averages_over_covariates_and_b_with_the_effect_through_the_marker(landmark):
    visits, subjects = oracle.joint_study(200, seed=1)
    subjects = subjects.assign(x=subjects["x"] > 0.5, arm=np.where(subjects["x"] > 0, "new", "control"))
    formulas = "y ~ t + arm + (1 + t || id)", "Surv(stop, status) ~ x + arm"
    model = bj.joint(*formulas, visits, subjects, time="t", baseline="weibull")
    fit = fit_at(model, PLAIN | {("y", "arm[T.new]"): -0.5, ("status", "arm[T.new]"): -0.3, ("status", "x"): 1.5})
    b0, b1, noise = normal_sample(np.diag([0.8, 0.25, 1]) ** 2, 12)
    x = noise > np.quantile(noise, 1 - subjects["x"].mean())

    def exact(new):
        hazard = [lambda t: -2.5 + 1.5 * x - 0.3 * new + 0.8 * (0.5 - 0.5 * new + b0 + (0.1 + b1) * t)]
        return exact_chances(hazard, 0, landmark, [3, 5])[0]

    question = {"times": [3, 5], "landmark": landmark, "draws": 100, "random_seed": 1}
    table = fit.standardised_survival("arm", **question)
    assert table["arm"].tolist() == ["control", "control", "new", "new"]
    np.testing.assert_allclose(table["mean"], np.append(exact(0), exact(1)), atol=0.004)
    assert table["sd"].max() < 0.01  # θ is fixed, so this is all that averaging over b adds to an interval
    difference = fit.standardised_survival("arm", reference="control", **question)
    np.testing.assert_allclose(difference["mean"], table["mean"][2:].to_numpy() - table["mean"][:2])


def test_a_skewed_distribution_of_b_is_averaged_over_as_it_is():
    visits, subjects = oracle.joint_study(100, seed=1)
    formulas, (draw, shape) = ("y ~ t + (1 | id)", "Surv(stop, status) ~ 1"), SHAPES["mixture"]
    model = bj.joint(*formulas, visits, subjects, time="t", baseline="weibull", distribution="mixture")
    truth = {key: value for key, value in PLAIN.items() if key[0] != "id" and key[1] != "x"}
    fit = fit_at(model, truth | {("status", "value(y)"): 3} | {("id", term): value for term, value in shape.items()})
    scale = np.exp(-2.5 + 3 * (0.5 + draw(np.random.default_rng(0), 10**6)))
    table = fit.standardised_survival(times=3, draws=100, random_seed=1)
    np.testing.assert_allclose(table["mean"], np.exp(-scale * np.expm1(0.9) / 0.3).mean(), atol=0.004)


def test_standardised_survival_and_incidences_add_up(competing):
    question = {"by": "x", "times": [1, 2, 5], "landmark": 1, "draws": 4, "summary": False, "random_seed": 1}
    survival, incidence = competing.standardised_survival(**question), competing.standardised_incidence(**question)
    assert incidence.dims == ("chain", "draw", "x", "cause", "time")
    np.testing.assert_allclose(survival + incidence.sum("cause"), 1)
    assert (incidence.sel(time=1) == 0).all()


def test_a_changing_covariate_is_held_at_its_value_on_entry(histories):
    question = {"times": 4, "draws": 4, "random_seed": 1}
    never, always = histories.standardised_survival("treated", **question)["mean"]
    assert histories.standardised_survival(**question)["mean"][0] == pytest.approx(never) and always > never + 0.1


def test_another_population_needs_no_subjects_in_the_fit(plain):
    fit, visits, subjects = plain
    bare, question = fit_at(plain_model(visits, subjects), PLAIN, subjects=False), {"draws": 4, "random_seed": 1}
    given = bare.standardised_survival(data=subjects[["id", "x"]], **question)
    pd.testing.assert_frame_equal(given, fit.standardised_survival(**question))


def test_a_population_in_a_new_centre_is_refused(centres):
    with pytest.raises(bj.DataError, match="'centre' has levels"):
        centres.standardised_survival(data=pd.DataFrame({"id": [1], "centre": 99, "rater": 0}))


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"by": "t"}, "covariates"),
        ({"by": "sex", "values": ["x"]}, "no level 'x'"),
        ({"by": "sex", "reference": "x"}, "no level 'x'"),
        ({"by": "sex", "values": "f", "reference": "f"}, "other than the reference"),
        ({"by": "treated", "values": ["yes"]}, "finite numbers"),
        ({"values": [1]}, "need by="),
    ],
)
def test_bad_groups_are_refused(histories, question, message):
    with pytest.raises(ValueError, match=message):
        histories.standardised_survival(**question)


def test_a_continuous_covariate_needs_values(plain):
    with pytest.raises(bj.DataError, match="values="):
        plain[0].standardised_survival("x")

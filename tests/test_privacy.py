"""A file for prediction alone, and a report, single out no patient."""

import json
import re

import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr

import bayesjm as bj
from bayesjm.inference.posterior import Posterior

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
SHORT = {"draws": 20, "tune": 60, "chains": 2, "random_seed": 1, "progressbar": False}
VISITS, SUBJECTS = oracle.joint_study(60, 0)
SUBJECTS = SUBJECTS.assign(
    rare=np.where(SUBJECTS.index < 2, "Atlantis", np.where(SUBJECTS.index % 2, "north", "south")),
    arm=np.where(SUBJECTS.index % 2, "a", "b"),
    old=np.where((SUBJECTS.index % 4 == 0) | (SUBJECTS.index == 1), "yes", "no"),
    flag=(SUBJECTS.index == 7).astype(float),
    copy="patient " + SUBJECTS.id.astype(str),
    number=SUBJECTS.id.astype(float),
)


def saved_alone(fit, folder):
    fit.save(folder / "bare.nc", prediction_only=True)
    return bj.load(folder / "bare.nc")


def assert_means_well_within_monte_carlo_error(bare, full, draws):
    assert np.all(np.abs(bare["mean"] - full["mean"]) <= 0.5 * full["sd"] / np.sqrt(draws) + 1e-4)


PBC = {
    "splines": ("ns(year, df=3) + (ns(year, df=2) | id)", "Surv(years, death) ~ drug + ns(age, df=2)", {}),
    "shared": ("year + (ns(year, df=2) | id)", "Surv(years, death) ~ 1", {"association": "shared"}),
    "piecewise": ("bs(year, df=4) + (1 | id)", "Surv(years, death) ~ strata(sex)", {"baseline": "piecewise"}),
    "age": ("year + (1 | id)", "Surv(entry, years, death) ~ drug", {"association": ["value", "area"]}),
    "calendar": ("year + (1 | id)", "Surv(entry, years, death) ~ drug", {"baseline": "weibull"}),
}


@pytest.mark.parametrize("case", PBC)
def test_no_number_is_one_patients_and_predictions_stay(case, tmp_path):
    marker, event, options = PBC[case]
    visits, subjects = bj.datasets.pbc()
    subjects = subjects[: 100 if "entry" in event else None]
    subjects["entry"] = {"age": subjects.age, "calendar": 1974 + subjects.age / 7}.get(case, 0.0)
    subjects["years"] += subjects.entry
    visits = visits[["id", "year", "bili"]].merge(subjects[["id", "entry"]])
    visits["year"] += visits.pop("entry")
    fit = bj.joint(f"log(bili) ~ {marker}", event, visits, subjects, time="year", **options).fit(
        **SHORT | {"draws": 100}
    )
    bare = saved_alone(fit, tmp_path)

    record = json.loads(xr.load_datatree(tmp_path / "bare.nc").attrs["bayesjm"])
    numbers = np.array(re.findall(r"\d+\.\d+", json.dumps([record["spec"], record["description"]])), float)
    values = pd.concat([subjects.entry, subjects.years, subjects.age, visits.year]).value_counts()
    assert not np.isclose(numbers[:, None], values.index[values < 5], rtol=0, atol=1e-6).any()
    assert (
        bare._posterior.spec.event.knots[0] <= subjects.entry.min()
        and subjects.years.max() <= bare._posterior.spec.event.horizon
    )

    landmark = subjects.entry.median() + 2
    alive = subjects.query("entry < @landmark < years")[:10].drop(columns=["years", "death"])
    history = visits[visits.id.isin(alive.id) & (visits.year <= landmark)]
    question = {"landmark": landmark, "times": landmark + np.array([1, 4, 9]), "draws": 200}
    ours, full, reseeded = (
        each.predict_survival(history, alive, **question, random_seed=seed)
        for each, seed in [(bare, 1), (fit, 1), (fit, 2)]
    )
    assert_means_well_within_monte_carlo_error(ours, full, draws=200)
    # The draws of a probability are far from normal, so another seed measures the Monte Carlo error of their SD.
    assert np.linalg.norm(ours["sd"] - full["sd"]) < np.linalg.norm(reseeded["sd"] - full["sd"]) / 2
    ours, full = (each.predict(visits, random_effects="zero") for each in (bare, fit))
    assert_means_well_within_monte_carlo_error(ours, full, draws=200)
    np.testing.assert_allclose(ours["sd"], full["sd"], rtol=0.5 / np.sqrt(2 * 200))


def test_knots_that_were_typed_or_that_many_share_give_identical_predictions(tmp_path):
    subjects = SUBJECTS.assign(stop=np.minimum(SUBJECTS.stop, 3), status=SUBJECTS.status * (SUBJECTS.stop < 3))
    visits = VISITS[VISITS.t <= 3]
    marker = "y ~ ns(t, knots=1.234, Boundary.knots=c(0, 3)) + (1 | id)"
    fit = bj.joint(marker, "Surv(stop, status) ~ x", visits, subjects, time="t", knots=[1, 2]).fit(**SHORT)
    question = {"event_data": SUBJECTS[["id", "x"]][:3], "landmark": 0, "times": [1, 3], "random_seed": 1}
    bare = saved_alone(fit, tmp_path)
    assert bare.predict_survival(**question).equals(fit.predict_survival(**question))
    assert bare.summary(full=True).equals(fit.summary(full=True))


def test_a_small_centre_is_left_out_and_predicted_as_a_new_one(tmp_path):
    data = VISITS[["id", "t", "y"]].merge(SUBJECTS[["id", "rare"]])
    fit = bj.glmm("y ~ t + (1 | id) + (1 | rare)", data, subject="id").fit(**SHORT)
    bare = saved_alone(fit, tmp_path)
    content = (tmp_path / "bare.nc").read_bytes()
    intercepts = fit.idata["posterior"]["cluster"].sel(cluster_term="rare: Intercept[Atlantis]").values.ravel()
    assert b"Atlantis" not in content and not any(value.tobytes() in content for value in intercepts)
    assert "fewer than 5 subjects" in repr(bare)

    def predicted(each, centre):
        history = pd.DataFrame({"id": "new", "t": [0.0, 1.0], "y": 1.0, "rare": centre})
        return each.predict(history, history=history, draws=40, random_seed=1)["mean"]

    assert predicted(bare, "north").equals(predicted(fit, "north"))
    assert predicted(bare, "Atlantis").equals(predicted(fit, "elsewhere"))


@pytest.mark.parametrize(
    ("marker", "event", "named"),
    [
        ("t + rare", "x", "Atlantis"),
        ("t", "rare", "Atlantis"),
        ("t", "strata(rare)", "Atlantis"),
        ("t + flag", "x", "flag"),
        ("t + I(rare == 'Atlantis')", "x", "Atlantis"),
        ("t + arm * old", "x", "'arm' is 'a' and 'old'"),
    ],
)
def test_a_rare_level_of_a_covariate_is_refused(marker, event, named, tmp_path):
    subjects = SUBJECTS.assign(status=np.where(SUBJECTS.index == 0, 1, SUBJECTS.status))
    fit = bj.joint(f"y ~ {marker} + (1 | id)", f"Surv(stop, status) ~ {event}", VISITS, subjects, time="t").fit(**SHORT)
    with pytest.raises(ValueError, match=f"{named}.* only [12] of the subjects"):
        fit.save(tmp_path / "bare.nc", prediction_only=True)
    assert not list(tmp_path.iterdir())


def test_a_rare_label_that_the_model_only_lumps_with_others_is_not_saved(tmp_path):
    data = VISITS[["id", "t", "y"]].merge(SUBJECTS[["id", "rare"]])
    saved_alone(bj.glmm("y ~ I(rare == 'north') + (1 | id)", data).fit(**SHORT), tmp_path)
    assert b"Atlantis" not in (tmp_path / "bare.nc").read_bytes()


@pytest.mark.parametrize("term", ["copy", "C(number)", "pseudonym", "I(number == 7)", "outlier"])
def test_a_report_refuses_a_covariate_that_stands_for_the_id(term, tmp_path):
    data = VISITS[["id", "t", "y"]].merge(SUBJECTS[["id", "copy", "number"]][:12])
    data["pseudonym"] = data.id.map(lambda each: "abcdefghijklm"[each] * 3)
    data["outlier"] = data["copy"].where(data.id == 7, "others")
    fit = bj.glmm(f"y ~ t + {term} + (1 | id)", data).fit(**SHORT)
    with pytest.raises(ValueError, match="show_ids=True"):
        fit.report(tmp_path / "report.html")


def test_a_report_allows_a_rare_level_and_names_no_cluster(tmp_path):
    data = VISITS[["id", "t", "y"]].merge(SUBJECTS[["id", "copy", "rare"]][1:])
    data["eye"] = data["copy"] + np.where(data.index % 2, " left", " right")
    fit = bj.glmm("y ~ t + rare + (1 | id) + (1 | eye)", data, subject="id").fit(**SHORT)
    fit._posterior.draws.theta[0, :, fit._posterior.likelihood.markers[0].clusters[0].levels[3]] = np.linspace(
        50, 60, 20
    )
    fit._posterior.draws.theta[1, :, fit._posterior.likelihood.markers[0].clusters[0].levels[3]] = np.linspace(
        70, 80, 20
    )
    bj.Fit(Posterior(fit._posterior.likelihood, fit._posterior.problem, fit._posterior.draws), fit._description).report(
        tmp_path / "report.html"
    )
    page = (tmp_path / "report.html").read_text()
    assert "Atlantis" in page and "one level of eye" in page and "patient " not in page


@pytest.mark.parametrize("term", ["poly(grade, 2)", "I(flag * t)", "ns(age, 3)"])
def test_a_term_that_rests_on_one_subject_is_refused(term, tmp_path):
    alone = SUBJECTS.flag == 1
    subjects = SUBJECTS.assign(
        grade=np.where(alone, 3, 1 + SUBJECTS.id % 2), age=np.where(alone, 103, 40 + SUBJECTS.id / 2)
    )
    fit = bj.glmm(f"y ~ t + {term} + (1 | id)", VISITS[["id", "t", "y"]].merge(subjects)).fit(**SHORT)
    with pytest.raises(ValueError, match="rest on one subject"):
        saved_alone(fit, tmp_path)


def test_a_cause_with_one_event_is_refused(tmp_path):
    subjects = SUBJECTS.assign(status=SUBJECTS.status.mask(SUBJECTS.flag == 1, 2))
    fit = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ 1", VISITS, subjects, time="t", causes=[1, 2]).fit(**SHORT)
    with pytest.raises(ValueError, match="Only 1 of the subjects have the event '2'"):
        saved_alone(fit, tmp_path)


def test_a_curve_that_rounded_knots_would_move_is_refused(tmp_path):
    """Without an intercept, a natural spline is 0 at its first knot."""
    data = VISITS[["id", "t", "y"]].assign(age=lambda d: 40.37 + d.id / 2, y=lambda d: d.y + 20)
    with pytest.raises(ValueError, match="would not give the same curve"):
        saved_alone(bj.glmm("y ~ 0 + ns(age, 3) + (1 | id)", data).fit(**SHORT), tmp_path)

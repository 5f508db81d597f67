from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bayesjm.data.ids import match_ids
from bayesjm.errors import DataError, FormulaError
from bayesjm.spec.new_data import read_history, read_rows
from bayesjm.spec.tables import to_tables


def test_match_ids():
    for ids in (pd.Index([1, 2, 10]), pd.Index(["1", "2", "10"])):
        assert match_ids(ids, [10.0, "1", 2]).tolist() == [2, 0, 1]
        assert match_ids(ids, "10").tolist() == [2]
        with pytest.raises(DataError, match="2 ids not found.*3, x"):
            match_ids(ids, [1, 3, "x"])


def test_rows_keep_their_positions_and_look_up_fixed_covariates(joint, visits, subjects):
    spec, known, _ = joint(visits, subjects)
    new = pd.DataFrame({"id": ["3", "1", "3"], "year": [2, 5, 1]}, index=[9, 9, 9])
    for need_id, subjects_made in ((True, 2), (False, 3)):
        cohort = read_rows(spec, new, markers=[0], need_id=need_id, known=known)
        matrix = spec.markers[0].fixed.matrix(cohort.frame())[np.argsort(cohort.source)]
        assert (matrix.tolist(), len(cohort)) == ([[1, 2, 1], [1, 5, 0], [1, 1, 1]], subjects_made)
    assert len(read_rows(spec, new.head(0), markers=[0], need_id=True, known=known)) == 0
    with pytest.raises(DataError, match="no column 'sex'.*not found.*999"):
        read_rows(spec, new.assign(id=999), markers=[0], need_id=True, known=known)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"year": [1]}, "no column 'sex' in new"),
        ({"year": [1], "sex": ["x"]}, "not fitted to: 'x'"),
        ({"year": [None], "sex": ["f"]}, "'year' is missing in 1 row"),
        ({"year": ["1,5"], "sex": ["f"]}, "decimal"),
    ],
)
def test_bad_rows(joint, visits, subjects, new, message):
    spec = joint(visits, subjects, "bili ~ year + I(sex == 'f') + (1 | id)")[0]
    with pytest.raises(DataError, match=message):
        read_rows(spec, pd.DataFrame(new), markers=[0], need_id=False)


def test_rows_need_only_their_markers_columns(glmm, visits):
    data = visits.assign(n=3, centre=visits["id"].mod(3).map("c{}".format))
    formulas = ["bili ~ albumin + (1 | id)", "cbind(hepato, n - hepato) ~ (1 | id) + (1 | centre)"]
    spec, known, _ = glmm(formulas, data, ["gaussian", "binomial"])
    new = pd.DataFrame({"id": [1, 1], "n": [7, 2], "centre": ["c2", "elsewhere"]})
    cohort = read_rows(spec, new, markers=[1], need_id=False, need_trials=True)
    assert cohort.wide().trials.tolist() == [[1, 7], [1, 2]]
    assert spec.markers[1].clusters[0].codes(cohort.frame(), unseen=True).tolist() == [2, -1]
    with pytest.raises(DataError, match="no column 'albumin'"):
        read_rows(spec, new, markers=[0], need_id=True, known=known.keep_visits(known.start[:-1]))


def test_a_history_with_outcomes_is_the_fitted_cohort(joint, assert_same, visits, subjects):
    event = "Surv(years, status) ~ drug + albumin + strata(sex)"
    spec, cohort, _ = joint(visits, subjects, event=event, causes=["dead", "transplant"], censored="alive")
    assert_same((spec, read_history(spec, visits, subjects, outcomes=True)), (spec, cohort))
    alone = read_history(spec, visits.query("id == 2"), subjects.query("id == 2"), outcomes=True)
    assert_same((spec, alone), (spec, cohort.take(np.array([1]))))


def test_nothing_after_the_landmark_is_read(joint, assert_same, visits, subjects):
    spec = joint(visits, subjects)[0]
    early = visits["year"] <= 2
    spoilt = visits.assign(bili=visits["bili"].astype(object).where(early, "pending"), id=visits["id"].where(early))
    cohort = read_history(spec, spoilt, subjects.assign(years="?", death=7), landmark=2)
    assert_same((spec, cohort), (spec, read_history(spec, visits[early], subjects.drop(columns="years"), landmark=2)))
    assert (len(cohort.subject), set(cohort.stop), set(cohort.cause)) == (early.sum(), {2}, {0})
    np.testing.assert_array_equal(read_history(spec, visits, subjects).stop, visits.groupby("id")["year"].max())


def test_empty_histories(joint, visits, subjects):
    spec = joint(visits, subjects, event="Surv(years, death) ~ albumin")[0]
    for history in (None, pd.DataFrame(), visits.head(0), visits.head(1).assign(year=9)):
        cohort = read_history(spec, history, subjects.head(2).assign(albumin=[3, 4]), landmark=1)
        assert (cohort.ids.tolist(), cohort.wide().y.shape) == ([1, 2], (0, 1))
        assert cohort.at(np.arange(2), "year", np.ones(2))["albumin"].tolist() == [3, 4]
    assert len(read_history(spec, None)) == 0


def test_a_marker_may_be_absent_but_not_misspelt(joint, visits, subjects):
    spec = joint(visits, subjects, ["bili ~ (year | id)", "albumin ~ offset(protime) + (1 | id)"])[0]
    cohort = read_history(spec, visits[["id", "year", "bili"]], subjects)
    np.testing.assert_array_equal(cohort.wide().y, visits[["bili"]].assign(albumin=np.nan))
    with pytest.raises(DataError, match="Did you mean 'Albumin'"):
        read_history(spec, visits.rename(columns={"albumin": "Albumin"}), subjects)


def test_bad_histories(joint, visits, subjects):
    spec = joint(visits, subjects)[0]
    with pytest.raises(DataError, match="not fitted to: 'aspirin'"):
        read_history(spec, visits, subjects.assign(drug="aspirin"))
    with pytest.raises(DataError, match="'age' was fixed for each subject"):
        read_history(spec, visits.assign(age=50 + visits["year"]), subjects.drop(columns="age"))
    with pytest.raises(DataError, match="no column 'age'"):
        read_history(spec, visits, subjects.drop(columns="age"))
    with pytest.raises(DataError, match="landmark"):
        read_history(spec, visits, subjects, landmark=np.nan)


@pytest.mark.parametrize(
    "left", ["bili", "log(bili)", "sqrt(bili)", "log1p(bili)", "I(2 / (1 + bili)^2)", "log10(bili / albumin)"]
)
def test_responses_are_written_in_their_own_column(joint, visits, subjects, left):
    spec, cohort, _ = joint(visits, subjects, f"{left} ~ albumin + (1 | id)")
    np.testing.assert_allclose(to_tables(spec, cohort)[0]["bili"], visits["bili"])


@pytest.mark.parametrize(
    ("status", "options", "expected"),
    [
        ("death", {}, lambda d: d["death"]),
        ("status", {"causes": ["dead", "transplant"], "censored": "alive"}, lambda d: d["status"]),
        ("status == 'dead'", {}, lambda d: d["status"].replace("transplant", "alive")),
        ("code == 2", {}, lambda d: d["code"]),
        ("code", {"causes": [2], "censored": 1}, lambda d: d["code"]),
    ],
)
def test_tables_can_be_read_again(joint, assert_same, visits, subjects, status, options, expected):
    subjects["code"] = subjects["death"] + 1
    options = options | {"event": f"Surv(start, years, {status}) ~ drug + albumin", "family": ["gaussian", "binomial"]}
    options["marker"] = ["chol ~ year + sex + (1 | id)", "cbind(hepato, n - hepato) ~ year + (1 | id)"]
    model = joint(visits.assign(n=3), subjects.assign(start=0.01), **options)
    tables = to_tables(*model[:2])
    assert_same(joint(*tables, **options), model)
    assert tables[1][status.split()[0]].tolist() == expected(subjects).tolist()


def test_left_sides_that_cannot_be_undone(glmm, visits):
    for left in ("I(bili > 2)", "log(bili / albumin)"):
        with pytest.raises(FormulaError, match="does not determine"):
            to_tables(*glmm(f"{left} ~ (1 | id)", visits)[:2])
    spec, cohort, _ = glmm("sqrt(bili) ~ (1 | id)", visits)
    with pytest.raises(DataError, match="no value of 'bili'"):
        to_tables(spec, replace(cohort, measurements=[replace(own, y=-own.y) for own in cohort.measurements]))

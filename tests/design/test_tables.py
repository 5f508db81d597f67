"""Tables as people have them: the result of the clean table, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesjm.errors import DataError


def with_blank_rows(table):
    return table.reset_index(drop=True).reindex(range(-2, len(table) + 2))


def text_columns(table, convert):
    return table.assign(**{name: table[name].map(convert) for name in ("sex", "status") if name in table})


HARMLESS = {
    "shuffled": lambda d: d.sample(frac=1, random_state=len(d)),
    "repeated index": lambda d: d.set_axis([7] * len(d)),
    "id as index": lambda d: d.set_index("id"),
    "text ids": lambda d: d.astype({"id": str}),
    "float ids": lambda d: d.astype({"id": float}),
    "float ids as text": lambda d: d.astype({"id": float}).astype({"id": str}),
    "categorical ids": lambda d: d.astype({"id": pd.CategoricalDtype(range(99, 0, -1))}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype({name: object for name in d if name.strip() != "drug"}),
    "bytes": lambda d: text_columns(d, str.encode),
    "padded": lambda d: text_columns(d, "{:12}".format).rename(columns=" {} ".format),
    "blank rows": with_blank_rows,
    "unused columns": lambda d: d.assign(note=None, seen=pd.Timestamp("2020-01-01")),
    "unused levels": lambda d: d.astype({"sex": pd.CategoricalDtype(["a", "f", "m"])}) if "sex" in d else d,
    "boolean status": lambda d: d.astype({"death": bool}) if "death" in d else d,
    "polars": lambda d: pl.from_pandas(d).cast({pl.Categorical: pl.Enum(["placebo", "penicillamine"])}),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_forms(joint, assert_same, visits, subjects, name):
    change, clean = HARMLESS[name], joint(visits, subjects)
    assert_same(joint(change(visits), subjects), clean)
    assert_same(joint(visits, change(subjects)), clean)
    assert_same(joint(change(visits.merge(subjects)), None), clean)


@pytest.mark.parametrize("seed", range(8))
def test_harmless_forms_combine_and_leave_the_tables_alone(joint, assert_same, visits, subjects, seed):
    rng = np.random.default_rng(seed)
    steps = [["text ids", "float ids", "categorical ids"], ["bytes", "padded"], ["blank rows", "unused columns"]]
    steps += [["nullable", "objects"], ["shuffled"], ["repeated index"]]
    tables = []
    for table in (visits, subjects):
        for names in steps:
            table = HARMLESS[rng.choice(names)](table)
        tables.append(table)
    before = [table.copy(deep=True) for table in tables]
    marker = "log(bili) ~ ns(year, 3) + scale(age) + poly(albumin, 2) + sex + (center(year) | id)"
    assert_same(joint(*tables, marker), joint(visits, subjects, marker))
    for table, copy in zip(tables, before, strict=True):
        pd.testing.assert_frame_equal(table, copy)


def test_rows_without_a_time_or_with_tied_times_have_one_order(glmm, assert_same, visits):
    visits["year"] = visits["year"].round()
    for time in (None, "year"):
        models = [glmm("bili ~ year + (1 | id)", visits.sample(frac=1, random_state=s), time=time) for s in (1, 2)]
        assert_same(*models)


def test_stata_round_trip_in_single_precision(joint, visits, subjects):
    subjects.loc[0, "years"] = visits.loc[1, "year"] = 0.1
    file = io.BytesIO()
    visits.merge(subjects[["id", "age", "drug"]]).astype({"year": "f4", "age": "f4"}).to_stata(file)
    spec, cohort, _ = joint(pd.read_stata(io.BytesIO(file.getvalue())), subjects)
    assert spec.event.covariates.columns == ("drug[T.penicillamine]", "age")
    assert cohort.visits["year"][1] == cohort.stop[0]
    np.testing.assert_array_equal(cohort.subjects["age"], subjects["age"])


@pytest.mark.parametrize("name", ["my age", "age.at.entry", "âge", "scale", "C", "lambda", "age (y) ~ x|z", "in"])
def test_awkward_column_names(joint, visits, subjects, name):
    written = f"`{name}`" if " " in name or name == "in" else name
    event = f"Surv(years, death) ~ scale({written}) + C(sex)"
    spec, cohort, _ = joint(visits, subjects.rename(columns={"age": name}), event=event)
    expected = (subjects["age"] - subjects["age"].mean()) / subjects["age"].std()
    matrix = spec.event.covariates.matrix(cohort.subjects)
    np.testing.assert_allclose(matrix[:, 0], expected)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_the_size_of_a_covariate_does_not_matter(joint, visits, subjects, factor, shift):
    subjects["age"] = subjects["age"] * factor + shift
    spec, _, _ = joint(visits, subjects, "log(bili) ~ year + age + (year | id)")
    assert spec.markers[0].fixed.columns == ("Intercept", "year", "age")


def test_days_give_the_knots_of_years(joint, visits, subjects):
    days = joint(visits.assign(year=visits["year"] * 365.25), subjects.assign(years=subjects["years"] * 365.25))
    np.testing.assert_allclose(np.array(days[0].event.knots) / 365.25, joint(visits, subjects)[0].event.knots)


def test_long_integer_ids_and_codes_stay_apart(glmm, visits):
    visits = visits.assign(id=visits["id"] + 2**58, centre=visits["id"] % 3 + 2**58)
    spec, cohort, _ = glmm("bili ~ (1 | id) + (1 | centre)", visits)
    assert cohort.ids.tolist() == list(range(2**58 + 1, 2**58 + 61))
    assert len(spec.markers[0].clusters[0].levels) == 3


def one(name, value):
    def change(table):
        table = table.astype({name: object})
        table.loc[table.index[1], name] = value
        return table

    return change


def same(table):
    return table


@pytest.mark.parametrize(
    ("change_visits", "change_subjects", "message"),
    [
        (one("bili", "<0.5"), same, "'bili' in data has text.*'<0.5'"),
        (one("bili", 0), same, r"log\(bili\) is.*infinite.*1 of.*'bili' is 0"),
        (one("bili", -1), same, r"log\(bili\) is.*undefined"),
        (one("bili", np.inf), same, "'bili' in data is infinite"),
        (one("year", None), same, r"'year' is missing for 1 visit of 1 subject \(id 1\).*missing='drop'"),
        (one("id", None), same, r"'id' is missing for 1 row of data \(position 1"),
        (one("id", "."), same, "looks like a missing value"),
        (one("id", "Total"), same, "spreadsheet's summary"),
        (one("id", " 1"), same, "differ only by case or spaces"),
        (one("id", 999), same, r"no row for 1 subject with visits \(id 999\)"),
        (one("year", 50), same, r"visits after.*1 subject \(id 1\)"),
        (lambda d: d.assign(id=d["id"] + 2.0**60), same, "too long for a float"),
        (lambda d: d.assign(year=d["year"] * 365), same, "'year' and 'years' use the same unit"),
        (lambda d: d.assign(year=pd.Timestamp("2020-01-31")), same, "'year' in data holds dates"),
        (lambda d: d.assign(year=pd.to_timedelta(d["year"], "D")), same, "dates or durations"),
        (lambda d: d.assign(year="31/01/2020"), same, "holds dates"),
        (lambda d: d.assign(age=50), same, r"disagree on 'age' for 60 subjects"),
        (lambda d: d.assign(sex="F"), same, "differ only by case"),
        (lambda d: d.rename(columns={"bili": "Bili"}), same, "no column 'bili'.*Did you mean 'Bili'"),
        (lambda d: d.rename(columns={"chol": "bili"}), same, "2 columns called 'bili'"),
        (lambda d: pd.read_csv(io.StringIO(d.to_csv(sep=";"))), same, "separator"),
        (lambda d: d.assign(bili=np.nan), same, "missing in every row"),
        (lambda d: d.head(0), same, "missing in every row"),
        (lambda d: d.to_dict(), same, "pandas or polars DataFrame"),
        (lambda d: pl.from_pandas(d).lazy(), same, "not LazyFrame"),
        (lambda d: d[d["id"] == 1], lambda d: d.head(1), "at least 2 subjects"),
        (same, one("age", "unknown"), "'age' in event_data has text.*'unknown'"),
        (same, lambda d: d.assign(age=d["age"].map(str).str.replace(".", ",")), "'58,7652'.*decimal=','"),
        (same, lambda d: d.assign(age=d["age"].map("{} y".format)), "'age' in event_data has text"),
        (same, lambda d: d.astype({"age": str}), r"pd.to_numeric.*C\(age\)"),
        (same, lambda d: d.astype({"age": "category"}), "pd.to_numeric"),
        (same, one("age", None), r"'age' is missing for 1 subject \(id 2\)"),
        (same, one("sex", ""), "'sex' is missing"),
        (same, one("sex", "F"), "'f' and 'F'"),
        (same, one("sex", "f "), "'f' and 'f '"),
        (same, one("sex", "."), "looks like a missing value"),
        (same, one("years", 0), r"must be positive.*\(id 2\)"),
        (same, one("death", None), "'death' is missing"),
        (same, one("death", 2), "holds 0, 1, 2.*causes="),
        (same, lambda d: d.assign(death=d["death"] + 1), "holds 1, 2.*death == 2"),
        (same, lambda d: d.assign(death=d["status"]), "must be 0/1 or boolean.*'alive'"),
        (same, lambda d: d.assign(death=0), "no events"),
        (same, lambda d: d.assign(years=d["years"] * 365), "different units"),
        (same, lambda d: d.assign(years=d["years"] * 12), "different units"),
        (same, lambda d: d.assign(age=3), "rank deficient: 'age'"),
        (same, lambda d: pd.concat([d, d.tail(1)]), r"one row a subject.*\(id 60\)"),
    ],
)
def test_errors_name_the_cause(joint, visits, subjects, change_visits, change_subjects, message):
    with pytest.raises(DataError, match=message):
        joint(change_visits(visits), change_subjects(subjects))


@pytest.mark.parametrize(
    ("status", "change", "message"),
    [
        ("status == 'dead'", one("status", "dead."), "'dead' and 'dead.'"),
        ("status == 'dead'", one("status", "?"), "looks like a missing value"),
        ("death == 1", one("death", "unknown"), "compares a number with the text 'unknown'"),
    ],
)
def test_a_stray_status_does_not_pass_as_censoring(joint, visits, subjects, status, change, message):
    with pytest.raises(DataError, match=message):
        joint(visits, change(subjects), event=f"Surv(years, {status}) ~ 1")


def test_zeros_from_a_sas_transport_file(joint, assert_same, visits, subjects):
    tables = [table.assign(id=table["id"] - 1.0) for table in (visits, subjects)]
    assert_same(joint(*(table.replace(0, 5.397605346934028e-79) for table in tables)), joint(*tables))


def test_dropping_gives_the_model_of_the_remaining_rows(joint, assert_same, visits, subjects):
    marker = "log(bili) ~ ns(year, 2) + albumin + (year | id)"
    clean = joint(visits.drop([3, 4, 5, 6]).query("id != 9"), subjects.query("id != 9"), marker, association="shared")
    for row, name in enumerate(["year", "id", "albumin", "bili"], 3):
        visits[name] = visits[name].mask(visits.index == row)
    subjects.loc[8, "age"] = np.nan
    dropped = joint(with_blank_rows(visits), subjects, marker, missing="drop", association="shared")
    assert_same(dropped, clean)
    assert dropped[2].lines() == [
        "Left out: 4 empty rows",
        "Left out: 1 row with a missing response",
        "Left out: 3 rows with a missing covariate, id or time",
        "Left out: 1 subject with a missing covariate or outcome, and all their visits",
    ]


def test_visits_that_really_stop_early_can_be_allowed(joint, visits, subjects):
    _, cohort, _ = joint(visits, subjects.assign(years=subjects["years"] + 200), check_units=False)
    assert len(cohort.subject) == len(visits)

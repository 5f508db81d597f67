"""Slips that leave a table readable: each gives the clean table's model or an error, and real data still fit."""

import numpy as np
import pandas as pd
import pytest

import bayesjm as bj
from bayesjm.errors import DataError
from bayesjm.spec.new_data import read_history, read_rows

TWICE = "merged or appended twice.*check_duplicates=False"
CODE = "looks like a code for a missing value"


def replicates(seed, digits, copies=2):
    """Blood pressure, measured several times at each of five visits."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([range(40), range(5), range(copies)], names=["id", "t", "k"]).to_frame(False)
    true = rng.normal(130, 15, 40)[rows.id] + np.repeat(rng.normal(0, 6, 200), copies)
    return rows.assign(y=rng.normal(true, 2).round(digits))


@pytest.mark.parametrize(
    "slip",
    [
        lambda d: pd.concat([d, d]),
        lambda d: pd.concat([d, d, d]).reset_index().reset_index(),
        lambda d: d.merge(pd.DataFrame({"medicine": ["a", "b"]}), how="cross"),
        lambda d: pd.concat([d, d[d.id < 8]]),
        lambda d: pd.concat([d, d.tail(1)]),
    ],
)
def test_copied_rows(joint, visits, subjects, slip):
    with pytest.raises(DataError, match=TWICE):
        joint(slip(visits), subjects)
    assert len(joint(slip(visits), subjects, check_duplicates=False)[1].wide().y) == len(slip(visits))


@pytest.mark.parametrize("formula", ["severe ~ treatment * month + (1 | id)", "severe ~ treatment + (1 | id)"])
def test_binary_data_fit_with_or_without_a_time_unless_doubled(glmm, formula):
    toenail = bj.datasets.toenail()
    assert len(glmm(formula, toenail, "bernoulli")[1].wide().y) == len(toenail)
    with pytest.raises(DataError, match=TWICE):
        glmm(formula, pd.concat([toenail, toenail]), "bernoulli")


@pytest.mark.parametrize("digits", [-1, 0, 3])
@pytest.mark.parametrize("copies", [2, 3])
def test_repeated_measurements_fit_unless_doubled(glmm, digits, copies):
    for seed in range(3):
        table = replicates(seed, digits, copies)
        assert len(glmm("y ~ t + (1 | id)", table, time="t")[1].wide().y) == len(table)
    with pytest.raises(DataError, match=TWICE):
        glmm("y ~ t + (1 | id)", pd.concat([table, table]))


def test_one_subject_doubled_among_repeated_measurements(glmm):
    table = replicates(0, 1)
    with pytest.raises(DataError, match=TWICE):
        glmm("y ~ t + (1 | id)", pd.concat([table, table[table.id == 7]]))


@pytest.mark.parametrize("code", [-9, -99, -999, -9999, 999, 9999, 999.9, 888])
@pytest.mark.parametrize("name", ["bili", "year", "albumin", "age", "years", "death"])
def test_codes_for_missing(joint, visits, subjects, name, code):
    table = visits if name in visits else subjects
    table[name] = table[name].astype(float).mask(table.index == 3, code)
    if (name, code) == ("year", -9):  # a visit before the start
        assert joint(visits, subjects)[1].visits["year"].min() == -9
        return
    with pytest.raises(DataError, match=f"'{name}' in .*data is {code} in 1 row, which {CODE}"):
        joint(visits, subjects, "log(bili) ~ year + albumin + (1 | id)", "Surv(years, death == 1) ~ age")


@pytest.mark.parametrize(("name", "code"), [("chol", 999), ("platelet", 999), ("bili", 99), ("chol", -99)])
def test_a_frequent_code_is_seen_near_or_among_the_real_values(glmm, name, code):
    visits = bj.datasets.pbc()[0]
    visits[name] = visits[name].mask(visits.index % 40 == 0, code)
    with pytest.raises(DataError, match=CODE):
        glmm(f"{name} ~ year + (1 | id)", visits)


def test_real_values_that_equal_a_code(glmm, visits):
    rng = np.random.default_rng(0)
    columns = {
        "saturation": rng.integers(95, 100, len(visits)),
        "day": rng.choice([1, 8, 15, 29, 43, 57, 71, 99], len(visits)),
        "age": visits["id"].map(lambda i: 99 if i == 2 else 25 + i),
        "change": np.append(rng.normal(0, 60, len(visits) - 1).round(), -99),
        "count": np.append(rng.integers(0, 40, len(visits) - 1), 99),
        "site": rng.choice([1, 2, 999], len(visits)),
        "smoked": rng.choice([0, 10, 20, -999], len(visits)),
    }
    terms = "saturation + day + age + change + count + C(site) + ifelse(smoked == -999, 0, smoked)"
    assert len(glmm(f"bili ~ {terms} + (1 | id)", visits.assign(**columns))[1].wide().y) == len(visits)
    with pytest.raises(DataError, match=f"{CODE}.*check_codes=False"):
        bj.glmm("bili ~ site + (1 | id)", visits.assign(**columns))
    assert "site" in str(bj.glmm("bili ~ site + (1 | id)", visits.assign(**columns), check_codes=False))


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["50 kg", "61 kg", "72.5 kg"], "number alone.*C\\(x\\)"),
        (["50kg", "61kg", "72kg", "160lb"], "number alone"),
        (["21 kg/m2", "24 kg/m2", "25 kg/m2", "27 kg/m2", "30 kg/m2", "unknown"], "number alone"),
        (["12%", "15%", "20%"], "number alone"),
        (["<5", "<10", "12"], "'<5'|'<10'"),
        (["<5 U/L", "7 U/L", "12 U/L"], "number alone"),
        (["drug", "placebo", "-999"], CODE),
        (["18-39", "40-64", "65+"], None),
        (["<50", "50 to 70", ">70"], None),
        (["1a", "1b", "2a", "2b"], None),
        (["1st", "2nd", "3rd", "4th"], None),
        (["1 mild", "2 moderate", "3 severe"], None),
        (["placebo", "10 mg", "20 mg", "40 mg"], None),
    ],
)
def test_measurements_in_text_are_no_factor(glmm, visits, levels, message):
    visits["x"] = np.resize(levels, len(visits))
    if message:
        with pytest.raises(DataError, match=message):
            glmm("bili ~ x + (1 | id)", visits)
    spec, _, _ = glmm(f"bili ~ {'C(x)' if message else 'x'} + (1 | id)", visits)
    assert len(spec.markers[0].fixed.columns) == len(levels)


@pytest.mark.parametrize("mark", ["\u200b", "\ufeff", "\u00ad", "\u200e", "\u2060", "\ufe0f", "\x00"])
def test_invisible_characters_make_no_difference(joint, assert_same, visits, subjects, mark):
    def marked(table, names):
        table = table.astype(dict.fromkeys(names, object))
        for name in names:
            table.loc[::3, name] = table.loc[::3, name].map(lambda value: f"{mark}{value}{mark}")
        return table.rename(columns=lambda name: mark + name)

    event = "Surv(years, status == 'dead') ~ sex"
    messy = joint(marked(visits, ["id", "bili"]), marked(subjects, ["id", "sex", "status"]), event=event)
    assert_same(messy, joint(visits, subjects, event=event))


def test_tables_for_prediction_are_as_strict(joint, visits, subjects):
    strict = joint(visits, subjects, "bili ~ year + age + (1 | id)")[0]
    lenient = joint(visits, subjects, "bili ~ year + age + (1 | id)", check_codes=False, check_duplicates=False)[0]
    history = pd.DataFrame({"id": 1, "year": [0.0, 1.0], "bili": [1.0, 2.0], "age": 50.0, "drug": "placebo"})
    slips = [(history.assign(bili=[1, -999]), CODE), (history.assign(age=999), CODE), (pd.concat([history] * 2), TWICE)]
    for table, message in slips:
        with pytest.raises(DataError, match=message):
            read_history(strict, table)
        assert len(read_history(lenient, table).wide().y) == len(table)
    with pytest.raises(DataError, match=CODE):
        read_rows(strict, history.head(1).assign(age=-99), markers=[0], need_id=False)
    grid = pd.DataFrame({"year": np.arange(120), "age": 50})
    assert len(read_rows(strict, grid, markers=[0], need_id=False)) == len(grid)


@pytest.mark.parametrize("codes", [[-9] * 7 + [-8], [999] * 7 + [996], [9999.99] * 8])
def test_one_code_does_not_hide_another(joint, visits, subjects, codes):
    with pytest.raises(DataError, match=CODE):
        joint(visits, subjects.assign(age=np.append(codes, subjects["age"][8:])))


@pytest.mark.parametrize("time", ["day", None])
def test_a_visit_planned_for_day_99_is_no_code_but_a_response_of_99_is(time):
    data = pd.DataFrame({"id": np.repeat(range(40), 5), "day": np.tile([0, 2, 7, 14, 99], 40)})
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    assert len(bj.glmm("y ~ day + (1 | id)", data, time=time)._cohort.wide().y) == 200
    with pytest.raises(DataError, match=f"'y'.*{CODE}"):
        bj.glmm("y ~ day + (1 | id)", data.assign(y=data.y.mask(data.day == 99, 99)), time=time)

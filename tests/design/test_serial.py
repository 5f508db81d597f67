import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayesjm.errors import DataError, FormulaError
from bayesjm.spec.model import Association
from bayesjm.storage.serial import cohort_from_dataset, cohort_to_dataset, spec_from_dict, spec_to_dict


@pytest.fixture
def model(joint, visits, subjects):
    def rename(table):
        return table.assign(id=table["id"].map("patient é{:02}".format)).rename(columns={"albumin": "g/dl, µ"})

    return joint(
        rename(visits),
        rename(subjects).assign(centre=subjects["id"] % 3, arm=subjects["sex"].map({"f": "it's\ta", "m": "b"})),
        [
            "log(bili) ~ ns(year, 2) * drug + poly(scale(age), 2) + offset(center(protime)) + (year || id)",
            'chol ~ bs(`g/dl, µ`, 4) + I(arm == "it\'s\ta" & !age > 50) + (1 | id) + (1 | centre)',
        ],
        "Surv(years, status) ~ C(drug, ref='penicillamine') + strata(sex)",
        causes=["dead", "transplant"],
        censored="alive",
        association=["value", Association("area", 1, "drug")],
        distribution="mixture",
    )


def test_a_specification_survives_json_and_holds_no_ids(model):
    spec, cohort, _ = model
    text = json.dumps(spec_to_dict(spec), allow_nan=False)
    loaded = spec_from_dict(json.loads(text))
    assert loaded == spec
    assert "patient" not in text
    np.testing.assert_array_equal(*(s.markers[0].fixed.matrix(cohort.frame()) for s in (spec, loaded)))


@pytest.mark.parametrize(
    ("path", "value", "error", "message"),
    [
        (("markers", 0, "formula"), "y ~ print(1)", FormulaError, "not allowed"),
        (("event", "formula"), "Surv(t, print(1)) ~ 1", FormulaError, "not allowed"),
        (("markers", 0, "fixed", "factors", 0, "expression"), "print(year)", FormulaError, "not allowed"),
        (("markers", 0, "fixed", "factors", 0, "learned"), [[1, 0]], DataError, "damaged"),
        (("markers", 0, "fixed", "columns", 1, "product", 0, "part"), -1, DataError, "damaged"),
        (("event", "knots"), [0], DataError, "damaged"),
        (("markers",), None, DataError, "damaged"),
        (("format",), 99, DataError, "Upgrade"),
    ],
)
def test_edited_specifications_are_refused(model, path, value, error, message):
    saved = place = spec_to_dict(model[0])
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(error, match=message):
        spec_from_dict(saved)


def test_cohorts_survive_netcdf(model, glmm, visits, assert_same, tmp_path):
    plain = glmm("bili ~ (1 | id)", visits)[1]
    for k, cohort in enumerate([model[1], model[1].keep_visits(np.arange(0)), plain]):
        cohort_to_dataset(cohort).to_netcdf(tmp_path / f"{k}.nc", engine="h5netcdf")
        loaded = cohort_from_dataset(xr.load_dataset(tmp_path / f"{k}.nc", engine="h5netcdf"))
        assert_same((None, loaded), (None, cohort))
        pd.testing.assert_index_equal(loaded.ids, cohort.ids)
        np.testing.assert_array_equal(loaded.source, cohort.source)


def test_damaged_cohorts_are_refused(model):
    saved = cohort_to_dataset(model[1])
    for damaged in (saved.drop_vars("stop"), saved.assign(visit_subject=saved["visit_subject"] + 1)):
        with pytest.raises(DataError, match="damaged"):
            cohort_from_dataset(damaged)

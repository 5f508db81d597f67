"""Which covariate stands for time in a model that does not name one."""

import numpy as np
import pandas as pd
import pytest

import bayesjm as bj
from bayesjm.spec.time_column import time_candidates


@pytest.mark.parametrize(
    ("terms", "time", "expected"),
    [
        ("week + dose + (1 + week | id)", "dose", ["dose"]),
        ("dose + week + (1 + week | id)", None, ["week"]),
        ("phase + dose + week + (1 | id)", None, ["dose", "week"]),
        ("age + phase + (1 | id)", None, ["phase"]),
        ("age + (1 | id)", None, []),
    ],
)
def test_a_declared_time_then_a_random_slope_then_numbers_then_categories(terms, time, expected):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"id": np.repeat(range(20), 4), "week": np.tile(range(4), 20), "y": rng.normal(size=80)})
    visits["dose"] = rng.uniform(size=80)
    visits["age"] = 40 + visits["id"]
    visits["phase"] = np.where(visits["week"] < 2, "early", "late")
    spec = bj.glmm(f"y ~ {terms}", visits, time=time)._likelihood.spec
    assert time_candidates(spec, spec.markers, spec.varying) == expected

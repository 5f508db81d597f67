import pickle
from concurrent.futures import ThreadPoolExecutor

import formulaic
import numpy as np
import pandas as pd
import pytest

from bayesjm.errors import DataError
from bayesjm.formula.encoding import Design, Grouping
from bayesjm.formula.parse import parse_marker


def train(terms, frame):
    return Design.train(parse_marker(f"y ~ {terms}").fixed, frame)


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "t": rng.uniform(1, 9, 80),
            "x": rng.normal(size=80),
            "k": rng.choice([2, 10, 1], 80),
            "a": pd.Categorical(rng.choice(["lo", "hi", "mid"], 80), ["lo", "mid", "hi"]),
            "b": pd.Categorical(rng.choice(["f", "m"], 80)),
            "my col": rng.normal(size=80),
        }
    )


@pytest.mark.parametrize(
    "terms",
    [
        *("1", "t * a", "a * b * x", "0 + a + b", "a:b", "a / t", "a:t - 1", "(t + a + b)**2 - a:b", "t:x + b"),
        *("C(k) * b", "log(t) + I(t**2) + exp(x)", "center(t) * scale(x)", "I(center(t)**2)", "poly(t, 3) * a"),
        *("bs(t, df=5):b", "bs(t, knots=[3, 5], degree=2)", "`my col` + exp(`my col`)", "scale(x, center=False)"),
    ],
)
def test_names_and_values_match_formulaic_on_new_rows(frame, terms):
    expected = formulaic.model_matrix(terms, frame)
    design = train(terms, frame)
    assert design.columns == tuple(expected.columns)
    np.testing.assert_allclose(design.matrix(frame.iloc[5:9]), expected.to_numpy(float)[5:9], atol=1e-12)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-t^2 + 2 * t / 4)", lambda d: -d.t * d.t + d.t / 2),
        ("pmax(t - 3, 0)", lambda d: (d.t - 3).clip(lower=0)),
        ("pmin(t, x, 0.5)", lambda d: d[["t", "x"]].min(axis=1).clip(upper=0.5)),
        ("I(t > 4 & !b == 'f' | x < -1)", lambda d: ((d.t > 4) & (d.b == "m")) | (d.x < -1)),
        ("ifelse(a %in% c('lo', 'hi'), t, 0)", lambda d: d.t * (d.a != "mid")),
        ("np.log1p(sqrt(t))", lambda d: np.log(1 + d.t**0.5)),
        ("scale(t, center=2, scale=4)", lambda d: (d.t - 2) / 4),
        ("poly(t, 2, raw=TRUE)", lambda d: d.t**2),
    ],
)
def test_expressions_follow_r(frame, term, expected):
    np.testing.assert_allclose(train(term, frame).matrix(frame)[:, -1], expected(frame).to_numpy(float))


def test_ns_spans_the_natural_cubic_splines_inside_and_outside_the_data(frame):
    design = train("ns(t, 4)", frame)
    knots = np.quantile(frame.t, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(design.knots("t"), knots)
    t = np.linspace(-5, 20, 200)
    cubes = np.maximum(t[:, None] - knots, 0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    truncated_powers = np.column_stack([t**0, t, d[:, :-1] - d[:, -1:]])
    matrix = design.matrix(pd.DataFrame({"t": t}))
    assert matrix.shape == truncated_powers.shape
    np.testing.assert_allclose(matrix @ np.linalg.lstsq(matrix, truncated_powers)[0], truncated_powers, atol=1e-9)


@pytest.mark.parametrize(("end", "direction"), [("min", -1), ("max", 1)])
def test_bs_continues_along_its_tangent(frame, end, direction):
    t = frame.t.agg(end) + direction * np.array([-1e-7, 0, 3])
    inside, edge, beyond = train("bs(t, 5)", frame).matrix(pd.DataFrame({"t": t}))
    np.testing.assert_allclose(beyond, edge + 3 * (edge - inside) / 1e-7, atol=1e-5)


def test_knots_are_only_those_on_the_variables_own_axis(frame):
    design = train("ns(log(t), 2) + bs(x, knots=0, Boundary.knots=c(-5, 5))", frame)
    assert (design.knots("t"), design.knots("x")) == ((), (-5, 0, 5))


@pytest.mark.parametrize("term", ["C(a, ref='hi')", "relevel(a, 'hi')", "C(a, contr.treatment(base='hi'))"])
def test_reference_level(frame, term):
    np.testing.assert_array_equal(train(term, frame).matrix(frame)[:, 1:].T, [frame.a == "lo", frame.a == "mid"])


def test_levels_are_matched_by_label_and_unused_ones_dropped(frame):
    design = train("a", frame[frame.a != "lo"])
    assert design.columns == ("Intercept", "a[T.hi]")
    new = pd.DataFrame({"a": pd.Categorical(["hi", "mid"], ["other", "hi", "mid"])})
    assert design.matrix(new).tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": "new"}, "'a' has levels.*'new'"),
        ({"a": None}, "'a' is missing"),
        ({"t": 0.0}, r"log\(t\) is.*infinite.*'t' is 0"),
        ({"x": np.nan}, r"ns\(x, 2\) is missing"),
        ({"k": np.nan}, r"I\(k > 1\) is missing"),
    ],
)
def test_bad_new_rows_are_named(frame, change, message):
    with pytest.raises(DataError, match=message):
        train("a + log(t) + ns(x, 2) + I(k > 1)", frame).matrix(frame.assign(**change))


def test_shapes_and_layout(frame):
    design = train("a * ns(t, 2)", frame)
    assert design.matrix(frame.head(0)).shape == (0, 9)
    assert train("0", frame).matrix(frame).shape == (80, 0)
    assert design.matrix(frame).flags.f_contiguous


def test_a_design_survives_pickle_and_threads(frame):
    design = pickle.loads(pickle.dumps(train("a * ns(t, 3) + scale(x)", frame)))
    expected = train("a * ns(t, 3) + scale(x)", frame).matrix(frame)
    with ThreadPoolExecutor(2) as pool:
        for n, matrix in enumerate(pool.map(lambda n: design.matrix(frame.head(n)), range(80))):
            np.testing.assert_array_equal(matrix, expected[:n])


def test_groupings(frame):
    assert Grouping.train(["k"], frame).levels == ("1", "2", "10")
    both = Grouping.train(["a", "b"], frame[(frame.a != "lo") | (frame.b != "m")])
    assert both.levels == ("lo:f", "mid:f", "mid:m", "hi:f", "hi:m")
    new = pd.DataFrame({"a": ["hi", "lo", "new"], "b": ["m", "m", "f"]})
    assert both.codes(new, unseen=True).tolist() == [4, -1, -1]
    with pytest.raises(DataError, match="lo:m"):
        both.codes(new.head(2))

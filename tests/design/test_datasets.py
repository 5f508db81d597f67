import numpy as np

from bayesjm import datasets


def test_epilepsy():
    data, periods = datasets.epilepsy(), datasets.epilepsy_periods()
    assert (data.shape, periods.shape) == ((236, 9), (295, 7))
    first = data.head(4)
    assert (first["seizures"].tolist(), first["visit_c"].tolist()) == ([5, 3, 3, 3], [-1.5, -0.5, 0.5, 1.5])
    np.testing.assert_allclose([first["log_base"][0], data["age_c"].mean()], [np.log(11 / 4), 0], atol=1e-12)
    assert periods.head(2)[["count", "post", "weeks"]].to_numpy().tolist() == [[11, 0, 8], [5, 1, 2]]


def test_published_sizes():
    visits, subjects = datasets.pbc()
    assert (len(visits), len(subjects), subjects["death"].sum()) == (1945, 312, 140)
    assert list(subjects["drug"].cat.categories) == ["placebo", "penicillamine"]
    assert (len(datasets.toenail()), datasets.toenail()["id"].nunique(), len(datasets.sleepstudy())) == (1908, 294, 180)

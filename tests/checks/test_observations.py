"""`check_observations`: its statistics against pandas, and the faults that each is there to find."""

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning", "error::RuntimeWarning")
QUIET = {"random_seed": 1, "progressbar": False}
T = np.arange(6.0)


def check(y, family):
    data = pd.DataFrame({"id": np.repeat(range(len(y)), 6), "t": np.tile(T, len(y)), "y": y.ravel()})
    fit = bj.glmm("y ~ t + (1 | id)", data, family).fit(chains=2, draws=500, tune=250, **QUIET)
    return fit.check_observations(replicates=199, **QUIET)


def test_the_epilepsy_counts_are_overdispersed(epilepsy_fit):
    result, data = epilepsy_fit.check_observations(replicates=199, **QUIET), bj.datasets.epilepsy()
    table = result.summary().droplevel("outcome")
    assert table.loc["overdispersion", "p_value"] <= 0.02 and "negativebinomial" in " ".join(result.reading)
    assert table.loc["zeros", "observed"] == pytest.approx(np.mean(data["seizures"] == 0))
    curves, by_visit = result.curves().set_index("statistic"), data.groupby("visit_c")["seizures"]
    np.testing.assert_allclose(curves.loc["mean_over_time", ["time", "observed"]], by_visit.mean().reset_index())
    np.testing.assert_allclose(curves.loc["variance_over_time", "observed"], by_visit.var(ddof=0))
    assert len(result.plot().axes) == len(table)


def test_survival_is_the_kaplan_meier_estimate(pbc_fit):
    curve = pbc_fit.check_observations(replicates=39, **QUIET).curves().query("statistic == 'survival'")
    subjects = bj.datasets.pbc()[1]
    times, survival = kaplan_meier_estimator(subjects["death"].astype(bool), subjects["years"])
    expected = np.append(1, survival)[np.searchsorted(times, curve["time"], "right")]
    np.testing.assert_allclose(curve["observed"], expected)
    np.testing.assert_allclose(curve["expected"], expected, atol=0.1)


@pytest.mark.parametrize(
    ("statistic", "family", "draw"),
    [
        ("zeros", "poisson", lambda rng, b: rng.poisson(np.exp(1.5 + b / 2)) * (rng.random(b.shape) > 0.15)),
        ("residual_over_time", "gaussian", lambda rng, b: rng.normal(b + 0.15 * (T - 2.5) ** 2)),
        ("mean_over_time", "bernoulli", lambda rng, b: 1 * (rng.logistic(b + 0.4 * (T - 2.5) ** 2) > 1)),
        ("variance_over_time", "gaussian", lambda rng, b: rng.normal(b + rng.normal(0, 0.5, (100, 1)) * T)),
        ("residual_kurtosis", "gaussian", lambda rng, b: b + rng.standard_t(3, b.shape)),
    ],
)
def test_each_statistic_finds_its_fault(statistic, family, draw):
    rng = np.random.default_rng(0)
    result = check(draw(rng, rng.normal(size=(100, 1)) + 0 * T), family)
    assert result.p_values[statistic, "y"] <= 0.02 and result.p_value <= 0.05


def test_survival_finds_a_baseline_of_the_wrong_shape():
    rng = np.random.default_rng(1)
    stop = np.where(rng.random(200) < 0.4, rng.uniform(0.1, 1, 200), rng.uniform(4, 7, 200))  # a bathtub
    visits = pd.DataFrame([(i, t) for i in range(200) for t in np.arange(0, min(stop[i], 6))], columns=["id", "t"])
    visits["y"] = rng.normal(rng.normal(size=200)[visits["id"]])
    subjects = pd.DataFrame({"id": range(200), "stop": np.minimum(stop, 6), "dead": stop < 6})
    model = bj.joint("y ~ t + (1 | id)", "Surv(stop, dead) ~ 1", visits, subjects, time="t", baseline="weibull")
    fit = model.fit(chains=2, draws=500, tune=250, **QUIET)
    assert fit.check_observations(replicates=99, **QUIET).p_values["survival", "dead"] == 0.01


def test_the_axis_is_a_numeric_covariate(epilepsy_fit):
    curves = epilepsy_fit.check_observations(time="age_c", bins=3, replicates=19, **QUIET).curves()
    assert set(curves["axis"]) == {"age_c"} and curves["time"].nunique() == 3
    for wrong, message in [({"time": "week"}, "visit_c"), ({"bins": 1}, "at least 2")]:
        with pytest.raises(ValueError, match=message):
            epilepsy_fit.check_observations(**wrong)


def test_without_a_time_the_order_of_the_rows_is_not_taken_for_one():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(300) // 5, "y": rng.normal(np.repeat(rng.normal(size=60), 5))}).sort_values(
        "y"
    )
    check = bj.glmm("y ~ 1 + (1 | id)", data).fit(**QUIET).check_observations(replicates=199, **QUIET)
    assert check.p_value > 0.01
    assert check.curves().set_index("statistic").loc["mean_over_time", "observed"] == pytest.approx(data.y.mean())
    assert check.plot().axes

"""Which fits may be compared, and the tables that result."""

import numpy as np
import oracle
import pandas as pd
import pytest
from pytest import approx

import bayesjm as bj
from bayesjm.fit import Fit
from bayesjm.inference.posterior import Posterior

QUIET = {"progressbar": False}
COUNTS = "seizures ~ trt * visit_c + log_base + age_c + (1 | id)"
pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto k")


def unfitted(model):
    """Data are compared before any draw is read."""
    return Fit(Posterior(model._likelihood, model._problem, None), model._description)


def pbc(marker="log(bili)", event="Surv(years, death)", unit=1, **options):
    visits, subjects = bj.datasets.pbc()
    tables = visits.assign(year=visits["year"] * unit), subjects.assign(years=subjects["years"] * unit, entry=0.05)
    return bj.joint(f"{marker} ~ year + (1 | id)", f"{event} ~ age", *tables, time="year", **options)


@pytest.fixture(scope="module")
def negative_binomial():
    """On shuffled rows, and with ids as text, which sort in another order."""
    data = bj.datasets.epilepsy().sample(frac=1, random_state=0).astype({"id": str})
    return bj.glmm(COUNTS, data, "negativebinomial").fit(random_seed=1, **QUIET)


def test_subjects_are_paired_across_families(epilepsy_fit, negative_binomial):
    table = bj.compare({"poisson": epilepsy_fit, "overdispersed": negative_binomial}, **QUIET)
    a, b = (fit.loo(**QUIET).elpd_i.to_series().rename(int) for fit in (epilepsy_fit, negative_binomial))
    assert table.index.tolist() == ["overdispersed", "poisson"]
    assert table.loc["poisson", "elpd"] == approx(a.sum())
    assert table.loc["poisson", "elpd_diff"] == approx((a - b).sum())
    assert table.loc["poisson", "dse"] == approx(np.sqrt(59) * (a - b).std(), rel=0.01)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_weights_survive_subjects_with_many_visits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(range(20), 100), "x": rng.normal(size=2000)})
    data["y"] = 1e4 * (rng.normal(size=20)[data["id"]] + 0.3 * data["x"] + rng.normal(size=2000))
    fits = {
        x: bj.glmm(f"y ~ {x} + (1 | id)", data).fit(draws=500, chains=2, random_seed=1, **QUIET) for x in ("1", "x")
    }
    assert fits["x"].loo(**QUIET).elpd_i.max() < -750  # its exp is 0
    assert bj.compare(fits, **QUIET).loc["x", "weight"] > 0.9


@pytest.mark.parametrize(
    ("change", "formula", "family", "message"),
    [
        (lambda d: d.query("id != 49"), COUNTS, "poisson", "59 and 58 subjects"),
        (lambda d: d.eval("id = id + 1"), COUNTS, "poisson", "subjects differ"),
        (lambda d: d.iloc[1:], COUNTS, "poisson", "other rows"),
        (lambda d: d.eval("seizures = seizures + (id == 3)"), COUNTS, "poisson", "responses .* differ"),
        (lambda d: d, "sqrt(seizures) ~ trt + (1 | id)", "gaussian", "transform"),
        (lambda d: d, COUNTS, "gaussian", "probability and the other a density"),
    ],
)
def test_other_measurements_are_refused(epilepsy_model, change, formula, family, message):
    other = bj.glmm(formula, change(bj.datasets.epilepsy()), family)
    with pytest.raises(bj.DataError, match=f"'a' and 'b' are not fits to the same data: .*{message}"):
        bj.compare({"a": unfitted(epilepsy_model), "b": unfitted(other)})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pbc(unit=365), "unit of time"),
        (lambda: pbc(event="Surv(entry, years, death)"), "times of entry"),
        (lambda: pbc(event="Surv(years, status != 'alive')"), "different records as events"),
        (lambda: pbc(event="Surv(years, status)", causes=["dead", "transplant"], censored="alive"), "as events"),
        (lambda: pbc("bili"), "transform"),
        (lambda: bj.glmm("log(bili) ~ year + (1 | id)", bj.datasets.pbc()[0]), "only one models the event"),
    ],
)
def test_other_event_records_are_refused(pbc_model, build, message):
    with pytest.raises(bj.DataError, match=message):
        bj.compare({"a": unfitted(pbc_model), "b": unfitted(build())})


@pytest.mark.parametrize("function", [bj.compare, bj.sensitivity])
def test_it_takes_a_dict_of_fits(epilepsy_fit, epilepsy_model, function):
    for fits in ([epilepsy_fit, epilepsy_fit], {"a": epilepsy_fit, "b": epilepsy_model.fit_ml()}):
        with pytest.raises(TypeError, match="dict of results of fit"):
            function(fits)
    with pytest.raises(ValueError, match="at least two"):
        function({"a": epilepsy_fit})


def test_sensitivity_of_parameters_and_last_visits(epilepsy_fit, negative_binomial):
    result = bj.sensitivity({"poisson": epilepsy_fit, "other": negative_binomial})
    key, last = ("seizures", "log_base"), bj.datasets.epilepsy().query("visit == 4")
    a, b = (fit.summary().loc[key] for fit in (epilepsy_fit, negative_binomial))
    assert result.parameters.loc[key, ("other", "shift")] == approx((b["mean"] - a["mean"]) / a["sd"])
    assert np.isnan(result.parameters.loc[("id", "sd(visit_c)"), ("other", "mean")])
    a, b = (fit.predict(last, random_effects="subject")["mean"] for fit in (epilepsy_fit, negative_binomial))
    assert result.predictions["other", "difference"].tolist() == approx((b - a).tolist())
    assert abs(result.summary().loc[("predictions", "other"), "largest_difference"]) == approx((b - a).abs().max())
    assert result.risks is None and "posterior SDs" in repr(result)


def test_sensitivity_for_given_rows(epilepsy_fit, negative_binomial):
    fits, new = {"a": epilepsy_fit, "b": negative_binomial}, bj.datasets.epilepsy().iloc[[0, 0, 200]]
    result = bj.sensitivity(fits, new, random_effects="marginal")
    expected = negative_binomial.predict(new, random_effects="marginal")["upper"]
    assert result.predictions["b", "upper"].tolist() == approx(expected.tolist())
    with pytest.raises(ValueError, match="Name the target"):
        bj.sensitivity(fits, new)
    with pytest.raises(ValueError, match="joint model"):
        bj.sensitivity(fits, landmark=2)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_sensitivity_of_risks():
    visits, subjects = oracle.joint_study(40, 1)

    def fit(first, **options):
        tables = (table.query(f"id >= {first}") for table in (visits, subjects))
        model = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ x", *tables, time="t", baseline="weibull", **options)
        return model.fit(draws=100, tune=150, chains=2, random_seed=1, **QUIET)

    fits = {"normal": fit(0), "mixture": fit(5, distribution="mixture")}
    result = bj.sensitivity(fits, landmark=2, times=[4], random_seed=1)
    followed = subjects.query("id >= 5 and stop > 2")["id"].tolist()
    assert result.risks.index.unique("id").tolist() == followed
    assert ("status", "value(y)") in result.parameters.index
    direct = fits["mixture"].predict_survival(landmark=2, times=[4], ids=followed, random_seed=2)
    error = direct["sd"].to_numpy() * np.sqrt(2 / 1000)
    assert np.all(np.abs(result.risks["mixture", "mean"].to_numpy() - (1 - direct["mean"])) < 4 * error)

    history, outcome = visits.query("id == 0"), subjects.query("id == 0")
    one = bj.sensitivity(fits, pd.DataFrame({"id": [0], "t": 3.0}), history=history, event_data=outcome, landmark=1)
    assert len(one.predictions) == len(one.risks) == 1
    with pytest.raises(ValueError, match="need a landmark"):
        bj.sensitivity(fits, history, history=history, event_data=outcome)
    assert "free of events at" in repr(bj.sensitivity(fits, random_seed=1))

"""`pymc_model` is the posterior that `fit` samples."""

import numpy as np
import options
import oracle
import pymc as pm
import pytest

import bayesjm as bj
from bayesjm.inference.sampling.density import WhitenedPosterior

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")


def every_kind_of_prior():
    priors = {
        ("y", "Intercept"): pm.Laplace.dist(0, 2),
        ("y", "t"): pm.TruncatedNormal.dist(0, 1, upper=0.5),
        ("y", "x"): pm.Uniform.dist(-1, 2),
        "sigma": pm.InverseGamma.dist(3, 2),
        ("y", "df"): pm.Exponential.dist(0.1),
        "sd(Intercept)": pm.LogNormal.dist(0, 1),
        "sd(t)": pm.HalfCauchy.dist(1),
        "corr(Intercept, t)": pm.LKJCorr.dist(n=2, eta=3),
    }
    return bj.glmm("y ~ t + x + (1 + t | id)", oracle.glmm_study("t", 25, 0), "t", priors=priors)


def far_origin():
    data = oracle.glmm_study("gaussian", 25, 0).assign(t=lambda d: d.t + 4, w=lambda d: np.sin(d.y))
    return bj.glmm(["y ~ t + (1 + t | id)", "w ~ t + (1 + t | id)"], data)


@pytest.mark.parametrize(
    "build", [every_kind_of_prior, far_origin, lambda: options.centres(40, 0)[0], lambda: options.late_entry(30, 0)[0]]
)
def test_pymc_and_the_sampler_have_one_density(build):
    """They differ by a constant and by the Jacobian between their coordinates, which is taken numerically."""
    model = build()
    graph, target, table = model.pymc_model, WhitenedPosterior(model._problem), model._problem.prior_table
    (density, state), size = target.bind(), len(table.kind)
    log_density = graph.compile_logp(jacobian=False, mode="FAST_COMPILE")
    stretched = np.array([prior.kind == "Beta" for prior in model._problem.priors])

    def drawn(position):
        density(position)
        values = table.to_centred @ state.theta / np.where(table.parent < 0, 1, state.theta[table.parent])
        values[stretched] = (values - table.bounds[:, 0])[stretched] / np.ptp(table.bounds[stretched], axis=1)
        return values

    differences = []
    for position in np.random.default_rng(0).normal(size=(3, target.size)):
        point = {"z": position[size:].reshape(state.b.shape).T}
        sizes = np.cumsum([variable.type.shape[0] if variable.ndim else 1 for variable in graph.free_RVs[:-2]])
        for variable, value in zip(graph.free_RVs, np.split(drawn(position), sizes), strict=False):
            value = value.reshape(variable.type.shape)
            transform = graph.rvs_to_transforms[variable]
            moved = transform.forward(value, *variable.owner.inputs).eval(mode="FAST_COMPILE") if transform else value
            point[graph.rvs_to_values[variable].name] = moved
        jacobian = [
            (drawn(position + step) - drawn(position - step)) / 2e-5 for step in 1e-5 * np.eye(size, target.size)
        ]
        differences.append(density(position)[0] - log_density(point) - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(differences) < 1e-5


def test_gradient_passes_through_b():
    graph = every_kind_of_prior().pymc_model
    with graph:
        pm.Normal("further", graph["b"][:, 1].sum(), 1, observed=2.0)
    value, gradient = graph.compile_logp(mode="FAST_COMPILE"), graph.compile_dlogp(mode="FAST_COMPILE")
    point, rng = graph.initial_point(), np.random.default_rng(0)
    direction = {variable.name: rng.normal(size=np.shape(point[variable.name])) for variable in graph.value_vars}
    up, down = (value({name: point[name] + h * direction[name] for name in direction}) for h in (1e-6, -1e-6))
    assert gradient(point) @ np.concatenate([np.ravel(each) for each in direction.values()]) == pytest.approx(
        (up - down) / 2e-6, rel=1e-5
    )


def test_pm_sample_works_and_fit_honours_additions(sleep_fit, tmp_path):
    model = bj.glmm("reaction ~ days + (1 + days | id)", bj.datasets.sleepstudy())
    before = sleep_fit.summary().loc["reaction", "days"]
    with model.pymc_model as graph:
        slope = pm.sample(400, tune=300, chains=1, random_seed=1, progressbar=False)["posterior"]["beta"].sel(
            beta_term="days"
        )
        assert slope.mean() == pytest.approx(before["mean"], abs=4 * before["sd"] / np.sqrt(100))
        pm.Normal("earlier_study", graph["beta"][1], 0.1, observed=5.0)
        pm.Deterministic("weekly", 7 * graph["beta"][1])
    model.fit(draws=200, chains=2, random_seed=1, progressbar=False).save(tmp_path / "fit.nc")
    fit = bj.load(tmp_path / "fit.nc")
    assert fit.summary().loc[("reaction", "days"), "mean"] == pytest.approx(5, abs=0.1)
    np.testing.assert_allclose(fit.idata["posterior"]["weekly"], 7 * fit.idata["posterior"]["beta"][..., 1])

"""The blocked sampler, and the choice between it and NUTS."""

import numpy as np
import options
import oracle
import pandas as pd
import pymc as pm
import pytest
from agreement import assert_same_posterior
from scipy import special, stats

import bayesjm as bj
from bayesjm.inference.sampling import blocked, choice
from bayesjm.inference.sampling.density import State

SHORT = {"draws": 20, "tune": 100, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")


class BadlyWhitened:
    """A position is a, five z_i and c. a is logistic, z_i - a / 2 is t(3), and c - a is normal with SD 0.2."""

    size, of_subjects, long_tailed = 7, slice(1, 6), np.array([6])

    def bind(self, by_subject=False):
        state = State(np.zeros(2), np.zeros((1, 5)), np.ones((1, 5)), own=np.zeros(5))

        def density(position):
            a, c = state.theta[:] = position[[0, 6]]
            state.b[0] = residual = position[1:6] - a / 2
            state.own[:] = -2 * np.log1p(residual**2 / 3)
            gap = (c - a) / 0.2
            d_z = -4 * residual / (3 + residual**2)
            gradient = np.r_[-np.tanh(a / 2) - d_z.sum() / 2 + gap / 0.2, d_z, -gap / 0.2]
            return state.own.sum() - 2 * np.log(np.cosh(a / 2)) - gap**2 / 2, gradient

        return density, state


def test_it_is_exact_where_nothing_is_standard_normal():
    target = BadlyWhitened()
    chain = blocked.Chain(target, np.ones(7), 0.85, np.random.default_rng(0))
    list(chain.warm_up(400))
    assert chain.sweeps > 1
    chain.sweeps = 1
    draws = []
    for _ in range(20_000):
        sweep = chain.draw()
        a, c = chain.state.theta
        draws.append([special.expit(a), special.ndtr((c - a) / 0.2), *special.stdtr(3, chain.state.b[0])])
    assert sweep.lp == pytest.approx(target.bind()[0](np.r_[a, chain.state.b[0] + a / 2, c])[0])
    for share in (0.03, 0.3, 0.7, 0.97):
        batches = (np.reshape(draws, (40, -1, 7)) < share).mean(axis=1)
        np.testing.assert_array_less(np.abs(batches.mean(axis=0) - share), 4.5 * stats.sem(batches))


@pytest.mark.parametrize("effects", [1, 2, 30])
def test_the_subjects_proposals_have_the_stated_density(effects):
    z = np.empty((effects, 20_000))
    blocked.propose(np.random.default_rng(0), z)
    normal, t = stats.multivariate_normal(np.zeros(effects)), stats.multivariate_t(np.zeros(effects), df=4)
    expected = np.log(0.9 * normal.pdf(z.T) + 0.1 * t.pdf(z.T)) - normal.logpdf(np.zeros(effects))
    np.testing.assert_allclose(blocked.log_proposal(z), expected)

    def cdf(square):
        return 0.9 * stats.chi2.cdf(square, effects) + 0.1 * stats.f.cdf(square / effects, effects, 4)

    assert stats.kstest(np.sum(z**2, axis=0), cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", ["late_entry", *(f"{shape}_effects" for shape in options.SHAPES)])
def test_both_samplers_agree_for_every_distribution_and_with_delayed_entry(name):
    model, _ = options.STUDIES[name](80, 0)
    settings = {"chains": 2, "draws": 600, "tune": 250, "progressbar": False}
    fits = [model.fit(sampler=each, random_seed=seed, **settings) for seed, each in enumerate(["nuts", "blocked"])]
    assert_same_posterior(*fits)


def test_both_samplers_agree_on_pbc(pbc_model, pbc_fit):
    fit = pbc_model.fit(sampler="blocked", random_seed=2, progressbar=False)
    assert fit.diagnose().ok
    assert_same_posterior(pbc_fit, fit)


def test_the_fit_says_which_sampler_it_used(sleep_fit, tmp_path):
    assert sleep_fit.sampler == "nuts" and "by NUTS" in repr(sleep_fit)
    fit = bj.glmm("y ~ t + (1 + t | id)", oracle.glmm_study("gaussian", 2000, 0, most=4)).fit(**SHORT)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bj.load(tmp_path / "fit.nc")):
        assert each.sampler == "blocked" and "by the blocked sampler" in repr(each)
        assert each.idata["sample_stats"]["subject_acceptance_rate"].mean() > 0.9
    assert 'sampler="nuts"' in fit.diagnose().problems[-1]


@pytest.mark.parametrize(("markers", "sampler"), [(5, "nuts"), (6, "blocked")])
def test_auto_takes_it_for_many_effects_of_a_subject(markers, sampler):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(range(60), 6), "t": np.tile(range(6), 60)})
    for k in range(markers):
        level, slope = rng.normal(size=(2, 60))[:, data.id]
        data[f"y{k}"] = rng.normal(level + slope * data.t, 0.5)
    model = bj.glmm([f"y{k} ~ t + (1 + t | id)" for k in range(markers)], data, correlated=False)
    assert model.fit(**SHORT).sampler == sampler


def test_auto_stays_with_nuts_where_the_subjects_would_seldom_move(monkeypatch):
    """With a few binary visits for each of many widely spread effects, a conditional is far from normal."""
    monkeypatch.setattr(choice, "LARGE", 10)
    rng = np.random.default_rng(0)
    data = oracle.visit_table(rng, 60, 8)
    names = list("uvw")
    for name in names:
        data[name] = rng.binomial(1, special.expit(-5 + rng.normal(0, 12, 60)[data.id]))
    model = bj.glmm([f"{name} ~ 1 + (1 | id)" for name in names], data, "bernoulli")
    assert model.fit(**SHORT).sampler == "nuts"
    assert model.fit(**SHORT, sampler="blocked").diagnose().subject_acceptance < 0.7


def test_an_edited_graph_refuses_it():
    model = bj.glmm("reaction ~ days + (1 | id)", bj.datasets.sleepstudy())
    with model.pymc_model as graph:
        pm.Potential("tie", -(graph["b"].sum() ** 2))
    with pytest.raises(ValueError, match='edited graph.*sampler="nuts"'):
        model.fit(sampler="blocked")

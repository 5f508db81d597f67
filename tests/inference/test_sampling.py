"""What `fit` promises about a run."""

import os
import re
import signal
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import oracle
import psutil
import pytest
from distributed import Client, LocalCluster
from scipy import stats

import bayesjm as bj
from bayesjm import parallel
from bayesjm.inference.sampling import nuts

SHORT = {"draws": 30, "tune": 60, "chains": 2, "random_seed": 5, "progressbar": False}
SAMPLERS = "nuts", "blocked"
pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_posterior_against_numerical_integration(sampler):
    """With few subjects the posterior is far from normal, so a wrong Jacobian or prior would show."""
    data = oracle.glmm_study("gaussian", 5, 1, most=3)
    model = bj.glmm("y ~ 1 + (1 | id)", data)
    fit = model.fit(draws=2500, random_seed=1, target_accept=0.95, sampler=sampler, progressbar=False)
    spread, same = data.y.std(ddof=0), data.id.to_numpy()[:, None] == data.id.to_numpy()
    sigma, tau = (each.ravel() for each in np.meshgrid(*[spread * np.exp(np.linspace(-7, 4, 150))] * 2))
    covariance = sigma[:, None, None] ** 2 * np.eye(len(data)) + tau[:, None, None] ** 2 * same + (2.5 * spread) ** 2
    solved = np.linalg.solve(covariance, data.y - data.y.mean())
    mass = np.exp(-(np.linalg.slogdet(covariance)[1] + solved @ (data.y - data.y.mean())) / 2)
    mass *= sigma * tau * stats.t.pdf(sigma / spread, 3) * stats.t.pdf(tau / spread, 3)
    mass /= mass.sum()

    summary, first = fit.summary(), fit.random_effects().iloc[0]
    level = data.y.mean() + (2.5 * spread) ** 2 * solved.sum(axis=1)
    expected = [mass @ level, mass @ sigma, mass @ tau]
    np.testing.assert_array_less(np.abs(summary["mean"] - expected), 4 * summary["sd"] / np.sqrt(summary.ess_tail))
    effect = mass @ (tau**2 * solved[:, data.id == 0].sum(axis=1))
    assert first["mean"] == pytest.approx(effect, abs=4 * first["sd"] / np.sqrt(summary.ess_tail.min()))


def test_the_seed_alone_decides_the_draws_and_the_check(sleep_model, sleep_fit):
    fit = sleep_model.fit(**SHORT)
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1) as cluster,
        Client(cluster) as client,
    ):
        distributed = sleep_model.fit(**SHORT, executor=client)
        by_blocks = sleep_model.fit(**SHORT, sampler="blocked", executor=client)
        longer = [by_blocks.extend(7, random_seed=1, executor=each) for each in (client, None)]
        checks = [sleep_fit.check_random_effects(random_seed=1, executor=each) for each in (client, None)]
    assert checks[0].statistics().equals(checks[1].statistics())
    assert by_blocks.idata.equals(sleep_model.fit(**SHORT, sampler="blocked", cores=1).idata)
    assert longer[0].idata.equals(longer[1].idata)
    for other in (distributed, sleep_model.fit(**SHORT, cores=1)):
        assert other.idata.equals(fit.idata)
    assert not sleep_model.fit(**SHORT | {"random_seed": 6}).summary().equals(fit.summary())
    assert not np.array_equal(*fit.idata["posterior"]["beta"].values)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_thinned_effects_and_effects_on_disk(sleep_model, tmp_path, sampler):
    whole = sleep_model.fit(**SHORT, sampler=sampler).random_effects(summary=False)
    fit = sleep_model.fit(**SHORT, sampler=sampler, thin_effects=4, effects_file=tmp_path / "b.npy")
    assert fit.idata["posterior_effects"]["b"].equals(whole.isel(draw=slice(None, None, 4)))
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), whole[:, ::4])
    with pytest.raises(FileExistsError, match="Choose another name"):
        sleep_model.fit(**SHORT, effects_file=tmp_path / "b.npy")
    np.testing.assert_array_equal(fit.random_effects(summary=False), whole[:, ::4])


def test_a_job_too_large_is_refused_with_a_setting_that_fits(pbc_model, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3 * 2**20))
    short = SHORT | {"draws": 100, "cores": 1, "chains": 4}
    with pytest.raises(MemoryError, match=r"needs about .* thin_effects=\d+") as refusal:
        pbc_model.fit(**short, thin_effects=1)
    thin = int(str(refusal.value).split("thin_effects=")[1].split(",")[0])
    assert pbc_model.fit(**short, thin_effects=thin).random_effects(summary=False).nbytes < 3 * 2**20
    assert f"b_i is kept for 1 draw in {thin}," in repr(pbc_model.fit(**short))


def test_draws_of_effects_beyond_their_share_of_memory_are_thinned_unasked(sleep_model, monkeypatch, tmp_path):
    monkeypatch.setattr(nuts, "_EFFECTS_BYTES", 8 * 2 * 36 * 50)  # 50 draws in each of 2 chains
    short = SHORT | {"draws": 120, "sampler": "blocked"}
    whole = sleep_model.fit(**short, thin_effects=1)
    fit = sleep_model.fit(**short)
    assert fit.random_effects(summary=False).equals(whole.random_effects(summary=False)[:, ::3])
    assert fit.summary().equals(whole.summary())
    assert "b_i is kept for 1 draw in 3, which is 40 a chain" in repr(fit) and "b_i is kept" not in repr(whole)
    assert fit.extend(120).random_effects(summary=False)["draw"].values.tolist() == list(range(0, 240, 6))
    assert sleep_model.fit(**short, effects_file=tmp_path / "b.npy").random_effects(summary=False).shape[1] == 120


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_interrupted_run_raises_and_stops(sleep_model, sleep_fit, tmp_path, capfd, sampler):
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sleep_model.fit(draws=200_000, thin_effects=1000, sampler=sampler, effects_file=tmp_path / "b.npy")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not (tmp_path / "b.npy").exists()
    assert capfd.readouterr().err == ""
    before = time.process_time()
    time.sleep(0.4)
    assert time.process_time() - before < 0.1


def test_a_failed_run_says_what_to_do(toenail_model):
    with pytest.warns(bj.ConvergenceWarning, match="ESS of .* Try fit\\(draws=") as caught:
        fit = toenail_model.fit(**SHORT | {"target_accept": 0.02})
    diagnosis = fit.diagnose()
    assert not diagnosis and not diagnosis.usable
    assert diagnosis.divergences == fit.idata["sample_stats"]["diverging"].sum() > 0
    assert "target_accept=" in str(caught[0].message) and "R-hat is" in repr(fit)


def test_too_few_hazard_nodes_are_noticed():
    tables = oracle.joint_study(60, 0, association=2, sd=(0.5, 1))
    model = bj.joint("y ~ t + (1 + t | id)", "Surv(stop, status) ~ x", *tables, time="t", hazard_nodes=2, knots=1)
    assert any("hazard_nodes" in problem for problem in model.fit(**SHORT).diagnose().problems)


def test_progress_is_shown(sleep_model, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(parallel, "_SHORT", 0)
    sleep_model.fit(**SHORT | {"progressbar": True})
    shown = capsys.readouterr().err
    assert "Sampling" in shown and "Pilot fit" in shown and "\r" in shown


def test_a_log_gets_no_bar_and_only_a_long_job_writes_to_it(sleep_model, capsys, monkeypatch):
    sleep_model.fit(**SHORT | {"progressbar": True})
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(parallel, "_LONG", 1e-4)
    sleep_model.fit(**SHORT | {"progressbar": True, "cores": 1})
    lines = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert all(re.fullmatch(r"(Pilot fit|Sampling): \d+% after [\d:]+, about [\d:]+ to go", line) for line in lines)
    assert {line.split(":")[0] for line in lines} == {"Pilot fit", "Sampling"}


def test_the_steps_of_a_job_count_their_time_together(capsys, monkeypatch):
    monkeypatch.setattr(parallel, "_LONG", 0.5)
    with parallel.one_job():
        for step in ("First", "Second"):
            with parallel.progress(3, step, True) as bar:
                for _ in range(3):
                    time.sleep(0.1)
                    bar.update()
    assert "about" in capsys.readouterr().err


def test_thinning_to_a_handful_of_draws_is_warned_of(sleep_model):
    with pytest.warns(UserWarning, match="only 4 in all"):
        sleep_model.fit(draws=100, tune=50, chains=2, thin_effects=50, random_seed=1, progressbar=False)


def test_an_executor_of_the_wrong_kind(sleep_model):
    with pytest.raises(TypeError, match=r"not a str. For a Dask cluster, pass Client\(cluster\)"):
        sleep_model.fit(**SHORT, executor="dask")


@pytest.mark.parametrize(
    "setting",
    [
        {"draws": 0},
        {"chains": 1.5},
        {"target_accept": 1},
        {"thin_effects": -1},
        {"thin_effects": 0},
        {"thin_effects": True},
        {"sampler": "gibbs"},
    ],
)
def test_bad_settings(sleep_model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        sleep_model.fit(**setting)


def test_too_many_correlated_effects_are_refused_at_once():
    rng = np.random.default_rng(0)
    data = oracle.visit_table(rng, 50, 8)
    data = data.assign(**{f"y{k}": rng.normal(size=len(data)) for k in range(15)})
    model = bj.glmm([f"y{k} ~ t + (1 + t | id)" for k in range(15)], data)
    for fit in (model.fit, model.fit_ml):
        with pytest.raises(bj.FormulaError, match="30 random effects, with 435 correlations"):
            fit()

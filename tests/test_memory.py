"""Work that would not fit in memory is refused at once, and results do not share the fit's memory."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import bayesjm as bj
from bayesjm import memory
from bayesjm.inference.posterior import Posterior

GIB = 2**30
V1 = "36 27 0:32 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,memory"
V2 = "46 36 0:42 {root} {folder} rw - cgroup2 cgroup2 rw"
pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning", "ignore:Pareto k")


def v1(limit, usage):
    statistics = f"inactive_file 1\ntotal_inactive_file {GIB}\ntotal_active_file 0\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": statistics}


def v2(limit, usage):
    statistics = f"anon 5\ninactive_file {GIB // 2}\nactive_file {GIB // 2}\n"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": statistics}


MACHINES = {  # membership, mount, the mount's root, the groups' files, and the GiB that are left
    "container, v2": ("0::/", V2, "/", {".": v2(4 * GIB, 3 * GIB)}, 2),
    "no limit, v2": ("0::/", V2, "/", {".": v2("max", 3 * GIB)}, 64),
    "job within a limit": ("0::/job/step", V2, "/", {"job": v2(8 * GIB, 4 * GIB), "job/step": v2("max", GIB)}, 5),
    "limit above the machine's": ("0::/", V2, "/", {".": v2(500 * GIB, GIB)}, 64),
    "container, v1": ("5:cpu:/x\n4:memory:/docker/a\n0::/", V1, "/docker/a", {".": v1(4 * GIB, 2 * GIB)}, 3),
    "job, v1": ("4:memory:/job", V1, "/", {".": v1(2**63 - 4096, 9 * GIB), "job": v1(2 * GIB, 2 * GIB)}, 1),
    "memory is not counted": ("0::/job", V2, "/", {}, 64),
    "not Linux": (None, None, None, {}, 64),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_a_containers_limit_counts(machine, tmp_path, monkeypatch):
    membership, mount, root, groups, expected = MACHINES[machine]
    if membership:
        (tmp_path / "cgroup").write_text(membership + "\n")
        mounts = ["20 1 8:1 / / rw - ext4 /dev/sda rw", mount.format(root=root, folder=tmp_path / "groups")]
        (tmp_path / "mountinfo").write_text("\n".join(mounts) + "\n")
    for group, files in groups.items():
        (tmp_path / "groups" / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / "groups" / group / name).write_text(f"{content}".strip() + "\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    assert memory.available() == expected * GIB


ABSURD = {
    "draws": lambda model, fit: model.fit(draws=10**12),
    "NumPy's draws": lambda model, fit: model.fit(draws=np.int64(2**62)),
    "tune": lambda model, fit: model.fit(tune=10**12),
    "chains": lambda model, fit: model.fit(chains=10**9, draws=1, tune=1),
    "prior draws": lambda model, fit: model.prior_predictive(10**10),
    "residuals": lambda model, fit: fit.residuals(draws=10**12),
    "residuals' draws": lambda model, fit: fit.residuals(draws=10**8, summary=False),
    "values": lambda model, fit: fit.contrast("age_c", range(10**12)),
    "grid": lambda model, fit: fit.contrast("trt", at=dict.fromkeys(["age_c", "log_base", "visit_c"], range(1000))),
    "plot": lambda model, fit: fit.plot_marginal(at=dict.fromkeys(["age_c", "log_base"], range(10**5))),
}


@pytest.mark.parametrize("request_", ABSURD)
def test_absurd_sizes_are_refused(request_, epilepsy_model, epilepsy_fit):
    with pytest.raises(MemoryError, match="needs about .* are free"):
        ABSURD[request_](epilepsy_model, epilepsy_fit)


def test_residuals_that_would_fit_in_memory_and_never_end_are_refused(epilepsy_fit):
    with pytest.raises(ValueError, match="only repeat the 4,000"):
        epilepsy_fit.residuals(draws=10**6)


def test_an_absurd_bootstrap_is_refused(sleep_model):
    small = bj.glmm("reaction ~ days + (1 | id)", bj.datasets.sleepstudy()).fit_ml()
    for replicates, refusal in [(10**12, MemoryError), (10**6, ValueError)]:
        with pytest.raises(refusal, match="bootstrap=1,000,000"):
            bj.likelihood_ratio_test(small, sleep_model.fit_ml(), bootstrap=replicates)


@pytest.mark.parametrize("job", ["prior", "idata", "loo", "residuals", "contrast"])
def test_the_estimates_are_near_what_is_used(job, pbc_model, pbc_fit, monkeypatch):
    fresh = bj.Fit(
        Posterior(pbc_fit._posterior.likelihood, pbc_fit._posterior.problem, pbc_fit._posterior.draws),
        pbc_fit._description,
    )
    fresh.diagnose()
    call = {
        "prior": lambda: pbc_model.prior_predictive(200, random_seed=1),
        "idata": lambda: fresh.idata,
        "loo": lambda: fresh.loo(draws=1000, progressbar=False),
        "residuals": lambda: fresh.residuals(summary=False),
        "contrast": lambda: fresh.contrast("year", np.linspace(0, 10, 500)),
    }[job]
    estimates = []
    monkeypatch.setattr(memory, "require", lambda needed, *_: estimates.append(needed))
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 / 2 < max(estimates) / peak < 2


def test_results_cannot_change_the_fit(sleep_model, tmp_path):
    made = sleep_model.fit(draws=60, tune=60, chains=2, random_seed=1, progressbar=False)
    made.save(tmp_path / "fit.nc")
    for fit in (made, bj.load(tmp_path / "fit.nc")):

        def answers(fit=fit):
            return str(fit), fit.random_effects().to_csv(), fit.influence(progressbar=False).to_csv()

        before = answers()
        results = [
            fit.random_effects(summary=False),
            fit.shrinkage(summary=False),
            fit.loo(progressbar=False).log_weights,
        ]
        results += [each for group in fit.add_log_densities(progressbar=False).values() for each in group.values()]
        for result in results:
            if result.values.flags.writeable:
                result.values[...] = 1
        results[0]["effect"] = ["a", "b"]
        table = fit.diagnose().table
        table.iloc[:] = 0
        assert answers() == before and not fit._posterior.draws.statistics["diverging"].all()

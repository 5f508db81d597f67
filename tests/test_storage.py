import hashlib
import json
import subprocess
import sys

import arviz as az
import h5py
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
SHORT = {"draws": 20, "tune": 60, "chains": 2, "random_seed": 1, "progressbar": False}
VISITS, SUBJECTS = (table.assign(id="patient-" + table.id.astype(str)) for table in oracle.joint_study(40, 0))
QUESTION = {"event_data": SUBJECTS[:3], "landmark": 0, "times": [1, 3], "random_seed": 1}
HISTORY = VISITS[VISITS.id.isin(SUBJECTS.id[:3])]


@pytest.fixture(scope="module")
def fit():
    model = bj.joint(
        "I(y / 2) ~ ns(t, df=2) + (1 + t | id)", "Surv(stop, status) ~ scale(x)", VISITS, SUBJECTS, time="t"
    )
    return model.fit(**SHORT | {"draws": 300}, thin_effects=2)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def rewrite(path, change):
    with h5py.File(path, "r+") as file:
        file.attrs["bayesjm"] = change(file.attrs["bayesjm"])
    content = path.read_bytes()
    path.write_bytes(content + b"\nbayesjm sha256 " + hashlib.sha256(content).hexdigest().encode())


def test_a_new_process_gives_identical_results(fit, path):
    questions = [
        "fit",
        "fit.random_effects().to_csv()",
        "fit.check_random_effects(replicates=99, random_seed=1, progressbar=False).summary().to_csv()",
        "fit.predict_survival(ids=['patient-1'], landmark=0, times=[2], random_seed=1).to_csv()",
        "float(fit.loo(draws=100, progressbar=False).elpd)",
    ]
    script = f"import sys, bayesjm; fit = bayesjm.load(sys.argv[1]); print({', '.join(questions)})"
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script, path], encoding="utf-8")
    assert printed.endswith(" ".join(str(eval(question, {"fit": fit})) for question in questions) + "\n")


def test_arviz_opens_it_and_added_groups_survive(sleep_model, tmp_path):
    fit = sleep_model.fit(**SHORT)
    fit.idata["mine"] = xr.Dataset({"value": ("k", [1.0, 2.0])})
    fit.save(tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        assert az.summary(tree, var_names="beta").equals(az.summary(fit.idata, var_names="beta"))
        assert {"bayesjm", "pymc", "numpy"} < set(json.loads(tree.attrs["bayesjm"])["software"])
    assert bj.load(tmp_path / "fit.nc").idata.equals(fit.idata)


def test_a_fit_for_prediction_alone_holds_no_subject(fit, tmp_path):
    fit.idata["mine"] = xr.Dataset(coords={"id": SUBJECTS.id})
    fit.save(tmp_path / "bare.nc", prediction_only=True)
    content = (tmp_path / "bare.nc").read_bytes()
    private = [*(VISITS.y / 2), *SUBJECTS.x, *fit.random_effects(summary=False)[0, 0].values.ravel()]
    assert b"patient" not in content and not any(np.float64(value).tobytes() in content for value in private)
    bare = bj.load(tmp_path / "bare.nc")
    same = ["I(y / 2)", "status"], ["sigma", "scale(x)", "value(I(y / 2))"]
    pd.testing.assert_frame_equal(bare.summary().loc[same, :], fit.summary().loc[same, :], rtol=0.01)
    ours, theirs = (each.predict_survival(HISTORY, **QUESTION) for each in (bare, fit))
    assert np.all(np.abs(ours["mean"] - theirs["mean"]) < 0.5 * theirs["sd"] / np.sqrt(600))  # the knots are rounded
    for method in (bare.random_effects, bare.check_random_effects, bare.loo, bare.shrinkage):
        with pytest.raises(ValueError, match="prediction alone"):
            method()


@pytest.mark.parametrize("grouping", ["id:side", "eye"])
def test_levels_that_name_subjects_are_not_saved_as_if_anonymous(grouping, tmp_path):
    data = VISITS.assign(side=np.where(VISITS.index % 2, "left", "right"), eye=lambda d: d.id + d.side)
    fit = bj.glmm(f"y ~ t + (1 | id) + (1 | {grouping})", data, subject="id").fit(**SHORT)
    with pytest.raises(ValueError, match="identify subjects"):
        fit.save(tmp_path / "bare.nc", prediction_only=True)


def test_an_interrupted_save_leaves_the_old_file_whole(fit, path, monkeypatch):
    def fail(self, target, **_):
        target.write(b"half")
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_over_a_file_keeps_its_permissions(fit, path):
    path.chmod(0o600)
    bj.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    pd.testing.assert_frame_equal(bj.load(path).summary(), fit.summary())


def test_load_reads_what_was_last_saved_while_arviz_holds_the_path(path, sleep_fit):
    with az.from_netcdf(path) as held:
        sleep_fit.save(path)
        assert bj.load(path).summary().equals(sleep_fit.summary())
        assert "alpha" in held["posterior"]


def test_any_changed_bit_is_noticed(path):
    whole = path.read_bytes()
    in_json = whole.index(b'"knots": [') + 16
    in_ending = [len(whole) - 1, len(whole) - 70]
    for position in [in_json, *in_ending, *np.random.default_rng(0).integers(len(whole), size=100)]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(bj.DataError, match="damaged"):
            bj.load(path)


def test_damaged_foreign_and_newer_files(fit, path):
    whole = path.read_bytes()
    draw = fit.random_effects(summary=False).values[0, 3, 5, 0].tobytes()
    for content in (whole[: len(whole) // 2], whole[:-10], b"", b"id,y\n1,2\n", whole.replace(draw, bytes(8))):
        path.write_bytes(content)
        with pytest.raises(bj.DataError, match="truncated or damaged"):
            bj.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bj.DataError, match="not one that Fit.save wrote"):
        bj.load(path)
    xr.Dataset(attrs={"bayesjm_format": 99}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bj.DataError, match="format 99.*Upgrade"):
        bj.load(path)
    with pytest.raises(FileNotFoundError):
        bj.load(path.with_name("absent.nc"))


def test_loading_runs_no_code_from_the_file(path):
    witness = path.with_name("ran")
    rewrite(path, lambda text: text.replace("scale(x)", f"I(open('{witness}', 'w'))"))
    with pytest.raises(bj.FormulaError):
        bj.load(path)
    assert not witness.exists()

"""Writing when the disk is full, the user presses Ctrl-C, or the file is not ours to replace."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from numba.extending import overload

import bayesjm as bj
from bayesjm.files import replacing
from bayesjm.inference.sampling.effects_file import Slot
from bayesjm.kernels import jit
from bayesjm.storage import netcdf

SHORT = {"draws": 30, "tune": 60, "chains": 2, "random_seed": 5, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")

# A limit on the size of files stands for a disk that fills up at that byte.
FULL_DISK = """
import gc, os, resource, bayesjm as bj
model = bj.glmm("reaction ~ days + (days | id)", bj.datasets.sleepstudy())
fit = model.fit(chains=2, draws=300, progressbar=False)
fit.save("fit.nc")
whole = open("fit.nc", "rb").read()
jobs = [(size, lambda: fit.save("fit.nc")) for size in (0, 3000, 50_000, 400_000, len(whole) - 100, len(whole) - 1)]
jobs.append((50_000, lambda: model.fit(chains=2, draws=300, progressbar=False, effects_file="b.npy")))
for size, job in jobs:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    try:
        job()
    except OSError as error:
        print(error.strerror)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    gc.collect()
    assert os.listdir() == ["fit.nc"] and open("fit.nc", "rb").read() == whole
fit.save("again.nc")
assert bj.load("again.nc").summary().equals(fit.summary())
"""


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def test_a_full_disk_is_an_error_and_the_fit_survives(tmp_path):
    result = subprocess.run([sys.executable, "-W", "ignore", "-c", FULL_DISK], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.count(b"File too large") == 7


def test_a_disk_without_room_is_refused_at_once(sleep_model, sleep_fit, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="thin_effects"):
        sleep_model.fit(**SHORT, effects_file=tmp_path / "b.npy")
    with pytest.raises(OSError, match="elsewhere"):
        sleep_fit.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_during_sampling_is_that_error(sleep_model, tmp_path, monkeypatch, capfd):
    def refuse(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(Slot, "open", lambda _: nullcontext(SimpleNamespace(write=refuse)))
    with pytest.raises(OSError, match="quota"):
        sleep_model.fit(**SHORT, effects_file=tmp_path / "b.npy")
    assert not list(tmp_path.iterdir()) and "panic" not in capfd.readouterr().err


def test_workers_write_a_file_each(sleep_model, tmp_path, monkeypatch):
    opened, open_slot = [], Slot.open
    monkeypatch.setattr(Slot, "open", lambda slot: opened.append(slot.path) or open_slot(slot))
    with ThreadPoolExecutor(2) as workers:
        sleep_model.fit(**SHORT, effects_file=tmp_path / "b.npy", executor=workers)
    assert len({*opened[:2], tmp_path / "b.npy"}) == 3
    assert list(tmp_path.iterdir()) == [tmp_path / "b.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), sleep_model.fit(**SHORT).random_effects(summary=False))


@pytest.mark.parametrize("writes_before", [0, 5])
def test_ctrl_c_inside_hdf5_stops_a_save(sleep_fit, tmp_path, monkeypatch, ctrl_c, writes_before):
    calls, write = [], netcdf._UnfailingFile.write

    def interrupted(file, content):
        if len(calls) == writes_before:
            ctrl_c()
        calls.append(1)
        return write(file, content)

    monkeypatch.setattr(netcdf._UnfailingFile, "write", interrupted)
    path = tmp_path / "fit.nc"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        sleep_fit.save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_in_a_finaliser_stops_the_compiler(ctrl_c):
    """Python discards an exception that is raised there, as it does in LLVM's callbacks."""

    class Garbage:
        def __del__(self):
            ctrl_c()

    def probe(): ...

    @overload(probe)
    def _():
        Garbage()
        return lambda: 1

    compiled = jit._compile(lambda: probe(), cache=False)
    with pytest.raises(KeyboardInterrupt):
        compiled()
    assert not compiled.signatures


def test_saving_makes_no_copy_of_the_draws(tmp_path):
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"b": (("draw", "id"), np.ones((1000, 10_000)))})})
    tracemalloc.start()
    netcdf.write(tmp_path / "fit.nc", tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tree.nbytes / 3


def test_only_a_writable_ordinary_file_is_replaced(sleep_fit, tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    path.chmod(0o444)
    os.mkfifo(tmp_path / "pipe")
    for write in (sleep_fit.save, sleep_fit.report):
        for target, message in [(path, "read-only"), (tmp_path, "a folder"), (tmp_path / "pipe", "not an ordinary")]:
            with pytest.raises(OSError, match=message):
                write(target)
    assert path.read_bytes() == b"old"


def test_a_replaced_file_keeps_its_group(tmp_path, monkeypatch):
    path = tmp_path / "shared"
    path.write_text("old")
    others = {54321} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not others:
        pytest.skip("this user is in one group only")
    group = others.pop()
    os.chown(path, -1, group)
    path.chmod(0o640)
    os.utime(path, (0, 0))
    with replacing(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_gid, path.stat().st_mode & 0o777) == ("new", group, 0o640)
    assert path.stat().st_mtime > 0

    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", forbidden)
    with pytest.raises(PermissionError, match="who can read it"), replacing(path) as draft:
        draft.write_text("newer")
    assert path.read_text() == "new"


def test_it_imports_and_computes_where_nothing_can_be_written(tmp_path):
    """Nobody, not even an administrator, can make a folder where a file is."""
    package = tmp_path / "bayesjm"
    shutil.copytree(Path(bj.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = package / "kernels" / "__pycache__"
    blocked.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    script = """
import bayesjm
from bayesjm.kernels import jit, special
probe = jit.kernel(lambda x: special.digamma(x))
jit.announce(probe)
print(round(probe(1.0), 3))
"""
    environment["HOME"] = str(blocked)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert "set NUMBA_CACHE_DIR" in printed and printed.endswith("-0.577\n")

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.delivery
def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    def run(*command):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, encoding="utf-8")

    run("uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run("uv", "venv", "--python", sys.executable, "environment")
    python = tmp_path / "environment" / "bin" / "python"
    run("uv", "pip", "install", "--python", python, *tmp_path.glob("*.whl"))
    printed = run(python, shutil.copytree(ROOT / "models", tmp_path / "models") / "main.py")
    assert "compiling" in printed
    assert printed.count("Converged") == printed.count("Overall p") == 2
    assert len(list((tmp_path / "results").glob("*.png"))) == 4

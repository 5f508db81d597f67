from pathlib import Path

import pytest

pytestmark = pytest.mark.delivery


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs_and_is_committed_with_its_figures(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    committed = figures(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert figures(notebook) == committed > 0

"""The shared style leaves the user's session as it would otherwise be."""

import os
import subprocess
import sys

# Like Jupyter's, this backend turns on the display of figures when the first figure loads it.
BACKEND = """
import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg as FigureCanvas
matplotlib.interactive(True)
"""
SESSION = """
import matplotlib
from bayesjm.plots.style import grid, styled
styled(lambda: grid()[0])()
print(matplotlib.is_interactive(), matplotlib.rcParams["axes.spines.top"])
"""


def test_figures_still_show_after_the_first_plot_of_a_notebook(tmp_path):
    (tmp_path / "notebook_backend.py").write_text(BACKEND)
    environment = os.environ | {"MPLBACKEND": "module://notebook_backend"}
    done = subprocess.run(
        [sys.executable, "-c", SESSION], cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["True", "True"]

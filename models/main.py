"""Run the two main case studies: the PBC joint model and the epilepsy random-slope model."""

import runpy
from pathlib import Path

for name in ("pbc.py", "epilepsy.py"):
    runpy.run_path(str(Path(__file__).with_name(name)))

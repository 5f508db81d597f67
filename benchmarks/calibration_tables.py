"""The tables of docs/calibration.md, from the finished studies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from calibration import Cell

NAMES = {"gaussian": "Gaussian", "poisson": "Poisson", "bernoulli": "Bernoulli", "joint": "Joint"}
CHECKS = {"effects": "Random effects", "observations": "Observations"}


def table(cells: Sequence["Cell"]) -> str:
    """For each cell, the share of studies with an overall p ≤ 0.05, and the statistic that was flagged most."""
    rows = [_row(cell) for cell in cells if any(cell.read().values())]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _row(cell: "Cell") -> dict[str, str]:
    setting, found = cell.setting, cell.read()
    p = pd.DataFrame([each for each in found.values() if each])
    shares = (p <= 0.05 + 1e-12).mean()
    single = shares.drop(list(CHECKS), errors="ignore")
    return {
        "Model": NAMES[setting.family] + (", slope" if setting.slope else ""),
        "Subjects": str(setting.subjects),
        "Truth": setting.truth.replace("_", " "),
        "Visits": setting.visits.replace("_", " ") + ("" if setting.clock == "study" else f", by {setting.clock}"),
        "Method": cell.method,
        "Studies": str(len(p)) + (f" (and {len(found) - len(p)} refused)" if len(p) < len(found) else ""),
        **{name: f"{shares[key]:.2f}" if key in shares else "" for key, name in CHECKS.items()},
        "Flagged most": f"{single.idxmax()}, {single.max():.2f}",
    }

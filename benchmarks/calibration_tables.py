"""The tables of docs/calibration.md, from the finished studies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from calibration import Cell

NAMES = {"gaussian": "Gaussian", "poisson": "Poisson", "bernoulli": "Bernoulli", "joint": "Joint"}
FALSE_ALARMS = 0.025, 0.08  # the target. With 30 subjects, only its upper end


def table(part: str, cells: Sequence["Cell"]) -> str:
    if part == "power":
        return _markdown(_power(cells))
    methods = [[cell for cell in cells if (cell.method == "observations") == kind] for kind in (False, True)]
    return "\n\n".join(_markdown([_row(part, cell) for cell in chosen]) for chosen in methods if chosen)


def shares(cell: "Cell") -> tuple[pd.Series, str]:
    """The share of studies with p ≤ 0.05 by statistic, and their number."""
    found = cell.read()
    p = pd.DataFrame([each for each in found.values() if each])
    refused = f" (and {len(found) - len(p)} refused)" if len(p) < len(found) else ""
    return (p <= 0.05 + 1e-12).mean(), f"{len(p)}{refused}"


def _model(cell: "Cell") -> dict[str, str]:
    setting = cell.setting
    return {"Model": NAMES[setting.family] + (", slope" if setting.slope else ""), "Subjects": str(setting.subjects)}


def _row(part: str, cell: "Cell") -> dict[str, str]:
    """A statistic's cell holds its share for each effect."""
    (rates, studies), row, digits = shares(cell), _model(cell), 3 if cell.studies >= 400 else 2
    if cell.setting.truth != "normal":
        row["Truth"] = cell.setting.truth.replace("_", " ")
    if part == "refit":
        row["Method"] = cell.method
    row["Studies"] = studies
    for key, rate in rates.items():
        name, text = str(key).split()[0].replace("_", " ").capitalize(), f"{rate:.{digits}f}"
        if part == "false_alarms" and not FALSE_ALARMS[0] * (cell.setting.subjects > 30) <= rate <= FALSE_ALARMS[1]:
            text = f"**{text}**"
        row[name] = f"{row[name]}, {text}" if name in row else text
    return row


def _power(cells: Sequence["Cell"]) -> list[dict[str, str]]:
    """The overall p-value's, with a column for each truth."""
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for cell in cells:
        rates, studies = shares(cell)
        if "overall" in rates:
            row = rows.setdefault(tuple(_model(cell).values()), _model(cell))
            row[cell.setting.truth.capitalize()] = f"{rates['overall']:.2f} of {studies}"
    return list(rows.values())


def _markdown(rows: list[dict[str, str]]) -> str:
    columns = sorted(dict.fromkeys(name for row in rows for name in row), key="Overall".__eq__)
    lines = [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)

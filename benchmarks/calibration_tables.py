"""The table and the figure of docs/calibration.md, from the finished studies."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import pandas as pd
from scipy import stats

if TYPE_CHECKING:
    from calibration import Cell

MODELS = {"gaussian": "Gaussian", "poisson": "Poisson", "bernoulli": "Bernoulli", "joint": "Joint"}
CHECKS = {"effects": "check_random_effects()", "observations": "check_observations()"}
TRUTHS = {
    "t3": "t₃ intercepts",
    "exponential": "Exponential intercepts",
    "bimodal": "Two modes",
    "t_errors": "Errors from a t₅",
    "overdispersed": "Negative binomial counts",
    "serial": "Serial correlation",
    "group_variance": "Variance that differs by group",
    "subject_variance": "Variance that differs by subject",
    "no_association": "An association left out",
    "wrong_trend": "A curved trend left out",
    "omitted_covariate": "A covariate left out",
}


def rejections(cell: "Cell") -> pd.DataFrame:
    """(study, p-value): whether each is at most 0.05. Studies whose check was refused are left out."""
    return pd.DataFrame([each for each in cell.read().values() if each]) <= 0.05 + 1e-12


def table(cells: Sequence["Cell"]) -> str:
    """For each cell, the share of studies with an overall p ≤ 0.05, and the statistic that was flagged most."""
    lines = []
    for cell in cells:
        found = rejections(cell)
        line = f"{cell.setting!s:50} {cell.method:12} {len(found):3} studies, {len(cell.read()) - len(found):3} refused"
        if len(found):
            single = found.mean().drop(list(CHECKS), errors="ignore")
            line += "".join(f"  {check} {found[check].mean():.3f}" for check in CHECKS if check in found)
            line += f"  most: {single.idxmax()} {single.max():.2f}"
        lines.append(line)
    every = pd.concat([rejections(cell).filter(list(CHECKS)) for cell in cells])
    return "\n".join([*lines, f"All {len(every):,}: {every.mean().round(3).to_dict()}"])


def figure(cells: dict[str, Sequence["Cell"]], path: Path) -> None:
    """The power of each check in its cells, with exact 95% intervals."""
    sizes = [len(own) + 1 for own in cells.values()]
    _, axes = plt.subplots(len(cells), figsize=(8, 7), sharex=True, height_ratios=sizes, layout="constrained")
    for ax, (check, own) in zip(axes, cells.items(), strict=True):
        for row, cell in enumerate(own):
            found = rejections(cell)[check]
            ax.hlines(row, *stats.binomtest(found.sum(), len(found)).proportion_ci(), color="#0072B2", alpha=0.4)
            ax.plot(found.mean(), row, "o", color="#0072B2")
            ax.text(1.04, row, f"{found.mean():.2f}", va="center")
        ax.set_yticks(range(len(own)), [_label(cell) for cell in own])
        ax.set(title=CHECKS[check], xlim=(0, 1.02), ylim=(len(own) - 0.5, -0.5))
        ax.axvline(0.05, color="0.5", linestyle=":")
        ax.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("share of studies with p ≤ 0.05, and its 95% interval")
    plt.savefig(path, dpi=110)


def _label(cell: "Cell") -> str:
    setting = cell.setting
    notes = ["no random slope"] * (not setting.slope)
    notes += ["calendar time"] * (setting.clock == "year") + [setting.visits] * (setting.visits != "random")
    return f"{TRUTHS[setting.truth]}: {', '.join([MODELS[setting.family], *notes])}"

"""Plots of risks: from a landmark, for groups, and against what happened."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesjm.labels import count
from bayesjm.plots.style import COLOURS, FAINT, MODEL, OBSERVED, band, grid, styled


@styled
def landmark(
    measured: pd.DataFrame, paths: pd.DataFrame, risks: pd.DataFrame, group: str, time: str, last: float
) -> Figure:
    """A column for each subject: a row for each marker, and the risks below. Follow-up ended at `last`."""
    ids = risks["id"].unique()
    markers = paths["marker"].unique()
    start = risks["time"].min()
    figure, axes = grid(len(markers) + 1, len(ids), (6.0 if len(ids) == 1 else 3.6, 2.3), sharex=True, sharey="row")
    causes = risks["cause"].unique()
    for column, subject in zip(axes.T, ids, strict=True):
        for ax, marker in zip(column, markers, strict=False):
            path, seen = (rows[(rows["id"] == subject) & (rows["marker"] == marker)] for rows in (paths, measured))
            band(ax, path[path["time"] <= start], MODEL, "Fitted")
            band(ax, path[path["time"] >= start], MODEL, "Forecast", "--")
            ax.plot(seen["time"], seen["value"], "o", color=OBSERVED, markersize=4, label="Measured")
        own = risks[risks["id"] == subject]
        for k, cause in enumerate(causes):
            band(column[-1], own[own["cause"] == cause], COLOURS[(2 + k) % len(COLOURS)], cause)
        for ax in column:
            ax.axvline(start, color=FAINT, linewidth=1, zorder=0)
            _mark_extrapolation(ax, own, last, named=ax is axes[-1, 0])
        column[0].set_title(
            f"{group} {subject}, landmark at {start:g}\n{count(own['measurements'].iloc[0], 'measurement')}"
        )
        column[-1].set(xlabel=time, ylim=(0, 1))
    for ax, label in zip(axes[:, 0], [*markers, "Risk" if len(causes) > 1 else f"Risk of {causes[0]}"], strict=True):
        ax.set_ylabel(label)
    axes[0, 0].legend(fontsize="small")
    if len(causes) > 1 or risks["extrapolated"].any():
        axes[-1, 0].legend(fontsize="small", loc="upper left")
    return figure


@styled
def curves(
    table: pd.DataFrame, time: str, last: float, label: str, *, log: bool = False, probability: bool = False
) -> Figure:
    """A panel for each cause if there is that key, and a band for each level of the other key."""
    keys = [key for key in table.columns[: list(table).index("time")] if key != "cause"]
    panels = list(table.groupby("cause", sort=False)) if "cause" in table else [("", table)]
    figure, axes = grid(1, len(panels), (5.5 if len(panels) == 1 else 4.2, 3.4), sharey=probability)
    for ax, (cause, rows) in zip(axes[0], panels, strict=True):
        for k, (level, own) in enumerate(rows.groupby(keys[0], sort=False) if keys else [(None, rows)]):
            band(ax, own.sort_values("time"), COLOURS[k % len(COLOURS)], None if level is None else str(level))
        _mark_extrapolation(ax, rows, last, named=True)
        ax.set(xlabel=time, title=cause, yscale="log" if log else "linear")
        if probability:
            ax.set_ylim(0, 1.02)
    axes[0, 0].set_ylabel(label)
    if keys or table["extrapolated"].any():
        axes[0, 0].legend(title=keys[0] if keys else None)
    return figure


@styled
def calibration(table: pd.DataFrame, start: float, end: float) -> Figure:
    """A panel for each cause, and a line for each fit."""
    panels = list(table.groupby("cause", sort=False))
    figure, axes = grid(1, len(panels), (4.0, 4.0))
    for ax, (cause, rows) in zip(axes[0], panels, strict=True):
        top = min(1.08 * np.nanmax(rows[["predicted", "upper"]].to_numpy()), 1.02)
        ax.axline((0, 0), slope=1, color=FAINT, linewidth=1, linestyle="--")
        for colour, (name, own) in zip(COLOURS, rows.groupby("fit") if "fit" in rows else [("", rows)], strict=False):
            ax.vlines(own["predicted"], own["lower"], own["upper"], color=colour, linewidth=1)
            ax.plot(own["predicted"], own["observed"], "o-", color=colour, linewidth=1, markersize=5, label=name)
        limits = -0.02 * top, top
        ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel="Predicted risk", ylabel="Observed risk")
        ax.set_title(f"{cause}, from {start:g} to {end:g}")
    if "fit" in table:
        axes[0, 0].legend(title="fit", loc="lower right")
    return figure


def _mark_extrapolation(ax: Axes, rows: pd.DataFrame, last: float, named: bool) -> None:
    if rows["extrapolated"].any():
        label = "Past follow-up" if named else None
        ax.axvspan(last, rows["time"].max(), color=FAINT, alpha=0.15, linewidth=0, zorder=0, label=label)

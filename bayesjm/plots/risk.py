"""Plots of risks: from a landmark, and for groups."""

from collections.abc import Mapping
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bayesjm.labels import count
from bayesjm.plots.style import (
    COLOURS,
    FAINT,
    MODEL,
    OBSERVED,
    GivenAxes,
    band,
    grid,
    labelled_artists,
    legend,
    level_colour,
    styled,
)

_LONGEST = 24  # characters of a group's name beside its numbers at risk
_LINE = 12  # points for each line of the numbers at risk
_BELOW_AXIS = 36  # points from the axis to the first of them


class ObservedCurve(NamedTuple):
    """A group's step functions, and the follow-up of its subjects."""

    times: np.ndarray
    values: dict[str, np.ndarray]  # each cause's incidence or, under the key "", survival
    entry: np.ndarray
    stop: np.ndarray
    estimator: str
    quantity: str = "Survival"


@styled
def landmark(
    measured: pd.DataFrame, paths: pd.DataFrame, risks: pd.DataFrame, group: str, time: str, last: float
) -> Figure:
    """A column for each subject: a row for each marker, and the risks below. Follow-up ended at `last`."""
    ids = risks["id"].unique()
    markers = paths["marker"].unique()
    figure, axes = grid(len(markers) + 1, len(ids), (6.0 if len(ids) == 1 else 3.6, 2.3), sharex=True, sharey="row")
    causes = risks["cause"].unique()
    for column, subject in zip(axes.T, ids, strict=True):
        own = risks[risks["id"] == subject]
        start = own["time"].min()
        for ax, marker in zip(column, markers, strict=False):
            path, seen = (rows[(rows["id"] == subject) & (rows["marker"] == marker)] for rows in (paths, measured))
            band(ax, path[path["time"] <= start], MODEL, "Fitted")
            band(ax, path[path["time"] >= start], MODEL, "Forecast", "--")
            ax.plot(seen["time"], seen["value"], "o", color=OBSERVED, markersize=4, label="Measured")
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
        legend(axes[-1, 0], labelled_artists(axes[-1, :1]), fontsize="small", loc="upper left")
    return figure


@styled
def curves(
    table: pd.DataFrame,
    time: str,
    last: float,
    label: str,
    given: GivenAxes = None,
    *,
    log: bool = False,
    probability: bool = False,
    steps: Mapping[str, ObservedCurve] | None = None,
    counted: Mapping[str, ObservedCurve] | None = None,
) -> Figure:
    """A panel for each cause if there is that key, and a band for each level of the other key.

    `steps` are drawn over the bands, and `counted` gives the numbers at risk. Both follow the table's levels.
    """
    keys = [key for key in table.columns[: list(table).index("time")] if key != "cause"]
    panels = list(table.groupby("cause", sort=False)) if "cause" in table else [("", table)]
    figure, axes = _curve_grid(len(panels), counted, given, sharey=probability)
    for ax, (cause, rows) in zip(axes[0], panels, strict=True):
        for k, (level, own) in enumerate(rows.groupby(keys[0], sort=False) if keys else [(None, rows)]):
            name = str(level) if keys else "model" if steps else None
            band(ax, own.sort_values("time"), level_colour(k), name)
        for k, curve in enumerate((steps or {}).values()):
            ax.step(curve.times, curve.values[str(cause)], "--", where="post", color=level_colour(k), linewidth=1)
        if steps:
            ax.plot([], [], "--", color="0.3", linewidth=1, label=f"{_estimator(steps)}, unadjusted")
        _mark_extrapolation(ax, rows, last, named=True)
        ax.set(xlabel=time, title=cause, yscale="log" if log else "linear")
        if log:
            _plain_log_ticks(ax)
        if probability:
            ax.set_ylim(0, 1.02)
        if counted:
            _numbers_at_risk(ax, counted, rows["time"].max(), named=ax is axes[0, 0])
    axes[0, 0].set_ylabel(label)
    if entries := labelled_artists(axes[0, :1]):
        legend(axes[0, 0], entries, title=keys[0] if keys else None)
    return figure


@styled
def kaplan_meier(
    observed: Mapping[str, ObservedCurve], time: str, by: str | None, show_at_risk: bool, given: GivenAxes
) -> Figure:
    """A panel for each cause, and a curve for each group."""
    first = next(iter(observed.values()))
    causes = list(first.values)
    highest = max(1, *(values.max() for curve in observed.values() for values in curve.values.values()))
    figure, axes = _curve_grid(len(causes), observed if show_at_risk else None, given, sharey=True)
    for ax, cause in zip(axes[0], causes, strict=True):
        for k, (level, curve) in enumerate(observed.items()):
            ax.step(curve.times, curve.values[cause], where="post", color=level_colour(k), label=level)
        ax.set(xlabel=time, title=cause, ylim=(0, 1.02 * highest))
        if show_at_risk:
            _numbers_at_risk(ax, observed, max(curve.times[-1] for curve in observed.values()), named=ax is axes[0, 0])
    axes[0, 0].set_ylabel(f"{first.quantity} ({_estimator(observed)})")
    if by is not None:
        legend(
            axes[0, 0],
            labelled_artists(axes[0, :1]),
            title=by,
            fontsize="small" if len(observed) > 4 else None,
            ncols=1 + (len(observed) > 6),
        )
    return figure


@styled
def hazard_ratios(table: pd.DataFrame, time: str, last: float, given: GivenAxes) -> Figure:
    """A panel for each cause and association, with a band for each value of ``curve``."""
    panels = list(table.groupby(["cause", "term"], sort=False))
    causes = table["cause"].nunique()
    rows = causes if len(panels) % causes == 0 else 1
    figure, axes = grid(rows, len(panels) // rows, (4.6, 3.4), given)
    for ax, ((cause, term), own) in zip(axes.flat, panels, strict=True):
        for k, (curve, values) in enumerate(own.groupby("curve", sort=False)):
            band(ax, values.sort_values("time"), level_colour(k), str(curve) or None, centre="median")
        ax.axhline(1, color=FAINT, linewidth=1, zorder=0)
        _mark_extrapolation(ax, own, last, named=True)
        label = fill(f"Hazard ratio per {own['per'].iloc[0]}", 36)
        ax.set(xlabel=time, ylabel=label, title=f"{cause}: {term}", yscale="log")
        _plain_log_ticks(ax)
        if entries := labelled_artists(np.array([ax])):
            legend(ax, entries)
    return figure


def _plain_log_ticks(ax: Axes) -> None:
    lower, upper = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if upper < 1e3 * lower else (1,)))
    if upper < 5 * lower:
        ax.yaxis.set_major_locator(MaxNLocator(6))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(NullLocator())


def _estimator(observed: Mapping[str, ObservedCurve]) -> str:
    return next(iter(observed.values())).estimator


def _curve_grid(
    panels: int, counted: Mapping[str, ObservedCurve] | None, given: GivenAxes, sharey: bool
) -> tuple[Figure, np.ndarray]:
    below = (1 + len(counted)) * _LINE / 72 if counted else 0
    return grid(1, panels, (5.5 if panels == 1 else 4.2, 3.4 + below), given, sharey=sharey)


def _numbers_at_risk(ax: Axes, groups: Mapping[str, ObservedCurve], end: float, named: bool) -> None:
    """A line for each group, under the ticks of the axis of time."""
    start = next(iter(groups.values())).times[0]
    ticks = [tick for tick in MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(start, end) if start <= tick <= end]
    ax.set_xticks(ticks)
    figure = ax.figure.figure
    if figure.get_layout_engine() is None:  # in a user's figure, nothing else makes room below the axes
        left, bottom, width, height = ax.get_position().bounds
        room = min((_BELOW_AXIS / 2 + (1 + len(groups)) * _LINE) / 72 / figure.get_figheight(), height / 2)
        ax.set_position((left, bottom + room, width, height - room))
        ax.set_in_layout(True)  # for a later tight_layout()

    def write(line: int, words: str, time: float | None, colour: str) -> None:
        """At a time, or else to the left of the axes."""
        ax.annotate(
            words,
            (0 if time is None else time, 0),
            (-12 if time is None else 0, -_BELOW_AXIS - line * _LINE),
            xycoords=("axes fraction" if time is None else "data", "axes fraction"),
            textcoords="offset points",
            ha="right" if time is None else "center",
            va="top",
            color=colour,
            fontsize="small",
            annotation_clip=False,
        )

    if named:
        write(0, "At risk", None, "black")
    for k, (level, curve) in enumerate(groups.items()):
        line = k + bool(level)
        if named and level:
            write(line, level if len(level) <= _LONGEST else f"{level[: _LONGEST - 1]}…", None, level_colour(k))
        for tick in ticks:
            write(line, f"{np.count_nonzero((curve.entry <= tick) & (tick <= curve.stop)):,}", tick, level_colour(k))


def _mark_extrapolation(ax: Axes, rows: pd.DataFrame, last: float, named: bool) -> None:
    if rows["extrapolated"].any():
        label = "Past follow-up" if named else None
        ax.axvspan(last, rows["time"].max(), color=FAINT, alpha=0.15, linewidth=0, zorder=0, label=label)

"""Markers over time."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesjm.plots.style import COLOURS, FAINT, MODEL, OBSERVED, grid, styled
from bayesjm.summaries.grid import text
from bayesjm.summaries.timeline import Timeline, binned, spread

_LINES = 150  # subjects drawn in a panel
_CURVES = {
    "marginal": "population mean",
    "marginal (nobody dies)": "population mean if nobody died",
    "zero": "subject with b = 0",
}

type Group = tuple[str, np.ndarray, str, pd.DataFrame]  # its title, its subjects, and its curve's target and table


def time_axis(ax: Axes, timeline: Timeline) -> None:
    ax.set_xlabel(timeline.label)
    if timeline.categories:
        ax.set_xticks(range(len(timeline.categories)), timeline.categories)


def legend_below(figure: Figure, axes: np.ndarray) -> None:
    entries = {label: handle for ax in axes.flat for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    columns = max(int(figure.get_figwidth() / 2.6), 1)
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, fontsize="small")


@styled
def trajectories(panels: list[tuple[Timeline, list[Group]]]) -> Figure:
    columns = min(max(len(groups) for _, groups in panels), 4)
    heights = [-(-len(groups) // columns) for _, groups in panels]
    figure, axes = grid(sum(heights), columns, (6.4, 3.8) if columns == 1 else (4.2, 3.6))
    for (timeline, groups), block in zip(panels, np.split(axes, np.cumsum(heights)[:-1]), strict=True):
        for ax, group in zip(block.flat, groups, strict=False):
            ax.sharex(block[0, 0])
            ax.sharey(block[0, 0])
            _group(ax, timeline, *group)
        for ax in block.ravel()[len(groups) :]:
            ax.set_axis_off()
        _response_axis(block[:, 0], timeline, compress=True)
    legend_below(figure, axes)
    return figure


def _group(ax: Axes, timeline: Timeline, title: str, subject: np.ndarray, target: str, curve: pd.DataFrame) -> None:
    start = timeline.cohort.start
    points = np.column_stack([timeline.x, timeline.y])
    title = f"{title} (n = {len(subject):,})" if title else f"{len(subject):,} subjects"
    if timeline.marker.support != "binary":  # lines between 0 and 1 show nothing
        lines = [points[start[i] : start[i + 1]] for i in subject[spread(len(subject), _LINES)]]
        label = "subjects" if len(lines) == len(subject) else f"subjects (at most {_LINES} a panel)"
        ax.add_collection(LineCollection(lines, colors=FAINT, linewidths=0.7, alpha=0.5, label=label))
        ax.plot(*np.reshape([line for line in lines if len(line) == 1], (-1, 2)).T, ".", color=FAINT, markersize=3)
    means = binned(*points[np.isin(timeline.cohort.subject, subject)].T)
    _band(ax, curve, MODEL, f"{_CURVES[target]}, 95% interval")
    label = "mean of those still measured" if timeline.fit.spec.event else "observed mean"
    ax.plot(means["x"], means["y"], "o", color=OBSERVED, markersize=5, label=label)
    ax.set_title(title)
    time_axis(ax, timeline)


@styled
def subjects(timeline: Timeline, curves: list[tuple[int, dict[str, pd.DataFrame]]], show_ids: bool) -> Figure:
    cohort = timeline.cohort
    spec = timeline.fit.spec
    rows = -(-len(curves) // max(4, round(np.sqrt(len(curves)))))
    columns = -(-len(curves) // rows)  # six panels are 3 + 3, not 4 + 2
    size = (2.5, 2.1) if len(curves) > 4 else (max(6.0 / columns, 2.5), 3.4)
    figure, axes = grid(rows, columns, size, sharex=True, sharey=True)
    for number, (ax, (i, curve)) in enumerate(zip(axes.flat, curves, strict=False), 1):
        own = slice(cohort.start[i], cohort.start[i + 1])
        _band(ax, curve["subject"], MODEL, "this subject's mean, 95% interval")
        ax.plot(curve["zero"]["x"], curve["zero"]["mean"], "--", color="0.35", linewidth=1, label=_CURVES["zero"])
        ax.plot(timeline.x[own], timeline.y[own], "o", color=OBSERVED, markersize=4, label="observed", clip_on=False)
        if spec.event and timeline.time == spec.time:
            cause = cohort.cause[i]
            colour = (FAINT, "black", *COLOURS[2:])[min(cause, 5)]
            label = ("censored", *spec.event.causes)[cause]
            ax.axvline(cohort.stop[i], color=colour, linestyle="-" if cause else ":", linewidth=1, label=label)
        ax.set_title(f"{spec.group} {cohort.ids[i]}" if show_ids else f"Subject {number}")
    for ax in axes.ravel()[len(curves) :]:
        ax.set_axis_off()
    for ax in axes.ravel()[len(curves) - columns : len(curves)]:
        ax.tick_params(labelbottom=True)
        time_axis(ax, timeline)
    if timeline.marker.link == "log":  # a band that grows exponentially past the last visit must not set the scale
        axes[0, 0].set_ylim(top=min(axes[0, 0].get_ylim()[1], 1.5 * timeline.y.max()))
    _response_axis(axes[:, 0], timeline, compress=True)
    legend_below(figure, axes)
    return figure


@styled
def marginal(panels: list[tuple[Timeline, str, list[tuple[str, pd.DataFrame, pd.DataFrame]]]]) -> Figure:
    figure, axes = grid(len(panels), 1, (7.6, 3.8))
    for ax, (timeline, held, curves) in zip(axes.flat, panels, strict=True):
        handles = []
        for n, (label, conditional, average) in enumerate(curves):
            colour = COLOURS[n % len(COLOURS)]
            _band(ax, average, colour, None)
            ax.plot(conditional["x"], conditional["mean"], "--", color=colour)
            handles += [Line2D([], [], color=colour, linewidth=6, label=label)] if label else []
        name = _CURVES[curves[0][2]["target"].iloc[0]].replace(" if", "\nif")
        handles.append(Line2D([], [], color="0.2", label=f"marginal: {name},\n95% interval"))
        handles.append(Line2D([], [], color="0.2", linestyle="--", label=f"conditional: {_CURVES['zero']}"))
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        notes = [f"At {held}"] * bool(held) + ["Under the identity link the two are the same"] * (
            timeline.marker.link == "identity"
        )
        ax.set_title("\n".join(textwrap.fill(note, 60) for note in notes))
        time_axis(ax, timeline)
        _response_axis(np.array([ax]), timeline, compress=False)
    return figure


def group_title(by: str | None, level: object) -> str:
    return f"{by} = {text(level)}" if by else ""


def _band(ax: Axes, curve: pd.DataFrame, colour: str, label: str | None) -> None:
    if len(curve) == 1:
        ax.vlines(curve["x"], curve["lower"], curve["upper"], color=colour, alpha=0.3, linewidth=6)
        ax.plot(curve["x"], curve["mean"], "_", color=colour)
    ax.fill_between(curve["x"], curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0, zorder=2)
    ax.plot(curve["x"], curve["mean"], color=colour, label=label)


def _response_axis(axes: np.ndarray, timeline: Timeline, compress: bool) -> None:
    """A few large counts would flatten everyone else's, so a skewed positive marker gets a square-root axis."""
    marker = timeline.marker
    y = timeline.y
    root = compress and marker.link == "log" and y.max() > 5 * y.mean()
    label = {"binary": f"P({marker.name})", "trials": f"{marker.name}: proportion"}.get(marker.support, marker.name)
    for ax in axes:
        ax.set_ylabel(label + "\n(square-root axis)" * bool(root))
    if root:
        axes[0].set_yscale("function", functions=(lambda v: np.sign(v) * np.sqrt(np.abs(v)), lambda v: v * np.abs(v)))
        top = axes[0].get_ylim()[1]
        steps = np.outer(10.0 ** np.arange(np.floor(np.log10(top)) - 2, np.log10(top)), [1, 2, 5]).ravel()
        axes[0].set_yticks([0, *steps[(steps > top / 40) & (steps < top)]])
    if marker.link != "identity":
        axes[0].set_ylim(bottom=0)

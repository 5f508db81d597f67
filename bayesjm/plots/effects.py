"""Subjects' random effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bayesjm.plots.curves import legend_below
from bayesjm.plots.style import FAINT, MODEL, OBSERVED, grid, styled
from bayesjm.summaries.timeline import spread
from bayesjm.summaries.views import Cloud

_RANKS = 400
_ARROWS = 150
_NAMED = 5
_TICKS = 60  # ids fit on an axis up to this many


def dots(count: int) -> dict:
    """Markers that grow smaller and fainter as they grow in number."""
    size = np.interp(np.log10(count), [1.5, 4], [5, 2])
    alpha = np.interp(np.log10(count), [2, 4.5], [0.9, 0.15])
    return {"marker": "o", "linestyle": "", "markersize": size, "alpha": alpha, "mew": 0, "rasterized": count > 2000}


@styled
def caterpillar(table: pd.DataFrame, group: str, ci_prob: float, show_ids: bool) -> Figure:
    effects = table.groupby("effect", sort=False)
    count = table["id"].nunique()
    columns = min(len(effects), 3)
    listed = show_ids and count <= _TICKS
    size = 6.0 if columns == 1 else 4.0, max(3.6, 1.2 + 0.11 * count) if listed else 4.2
    figure, axes = grid(-(-len(effects) // columns), columns, size)
    for ax, (effect, own) in zip(axes.flat, effects, strict=False):
        rank = spread(count, _RANKS)
        own = own.sort_values("mean").iloc[rank]
        y = rank + 1
        apart = ((own["lower"] > 0) | (own["upper"] < 0)).to_numpy()
        for part, colour, verb in ((apart, MODEL, "excludes"), (~apart, FAINT, "includes")):
            width = min(1.5, 200 / len(own))
            label = f"{100 * ci_prob:g}% interval {verb} 0"
            ax.hlines(y[part], own["lower"][part], own["upper"][part], color=colour, linewidth=width)
            ax.plot([], [], color=colour, label=label)
        ax.plot(own["mean"], y, "o", color="black", markersize=3 if count <= 100 else 1.2)
        ax.axvline(0, color="0.3", linewidth=0.8)
        ax.set_xlabel(f"b: {effect}")
        if listed:
            ax.set_yticks(y, own["id"].astype(str), fontsize=7)
            ax.set(ylabel=group, ylim=(0, count + 1))
        else:
            ax.set_ylabel("rank" if len(rank) == count else f"rank ({len(rank)} of {count:,} shown)")
    for ax in axes.ravel()[len(effects) :]:
        ax.set_axis_off()
    legend_below(figure, axes)
    return figure


@styled
def scatter(cloud: Cloud, show_ids: bool) -> Figure:
    figure, axes = grid(size=(6.4, 5.2 if len(cloud.names) > 1 else 4.0))
    ax = axes[0, 0]
    count = len(cloud.mean)
    ax.set_xlabel(f"b: {cloud.names[0]}")
    if len(cloud.names) == 1:
        bins = int(np.clip(2 * np.sqrt(count), 8, 60))
        ax.hist(cloud.mean[:, 0], bins, density=True, color=MODEL, alpha=0.6, label="subjects' posterior means")
        ax.plot(*cloud.density, color=OBSERVED, label="fitted distribution of b")
        ax.set(ylabel="density", title="Posterior means are shrunk, so they need not follow the curve")
    else:
        some = f" ({len(cloud.outlined)} of {count:,})" * (len(cloud.outlined) < count)
        outlines = cloud.mean[cloud.outlined, None] + _ellipse(cloud.covariance, 0.5)
        label = f"50% posterior ellipses{some}"
        ax.add_collection(LineCollection(outlines, colors=MODEL, linewidths=0.7, alpha=0.35, label=label))
        ax.plot(*cloud.mean.T, color=MODEL, label="posterior means", **dots(count))
        if (region := cloud.region) is None:
            ax.plot(*_ellipse(cloud.population, 0.95).T, color=OBSERVED, label="95% ellipse of G")
        else:
            # Traced on spare axes, since a contour stretches its axes to the whole grid.
            contour = Figure().subplots().contour(*region.points, region.density, [region.level])
            for outline in contour.allsegs[0]:
                ax.plot(*outline.T, color=OBSERVED)
            ax.plot([], [], color=OBSERVED, label="95% of the fitted distribution")
        ax.set_ylabel(f"b: {cloud.names[1]}")
        _cross(ax)
        distance = np.sum(cloud.mean @ np.linalg.inv(cloud.population) * cloud.mean, axis=1)
        _name(ax, cloud.ids, cloud.mean, distance, show_ids)
    legend_below(figure, axes)
    return figure


@styled
def shrinkage(table: pd.DataFrame, names: list[str], show_ids: bool) -> Figure:
    """With one effect, the arrows stand side by side in order of the EB estimate."""
    figure, axes = grid(size=(6.8, 5.2))
    own = [table[table["effect"] == name] for name in names]
    ax = axes[0, 0]
    ids = pd.Index(own[0]["id"])
    tail, head = (np.column_stack([each[column] for each in own]) for column in ("unpooled", "eb"))
    shown = np.argsort(head[:, 0])[spread(len(head), _ARROWS)]
    if len(names) == 1:
        rank = own[0]["eb"].rank(method="first").to_numpy()
        tail = np.column_stack([rank, tail])
        head = np.column_stack([rank, head])
        ax.set(xlabel="rank of the EB estimate", ylabel=f"b: {names[0]}")
        ax.axhline(0, color="0.3", linewidth=0.6, zorder=0)
    else:
        ax.set(xlabel=f"b: {names[0]}", ylabel=f"b: {names[1]}")
        _cross(ax)
    lacking = np.isnan(tail).any(axis=1)
    note = _arrows(ax, tail[shown], head[shown], lacking[shown])
    if lacking.any():
        label = f"EB, with no unpooled estimate ({lacking.sum():,} of {len(head):,})"
        ax.plot(*head[shown[lacking[shown]]].T, "x", color="0.3", markersize=4, label=label)
    counted = f"{len(shown)} of {len(head):,} subjects" * (len(shown) < len(head))
    ax.set_title("; ".join(filter(None, [counted, note])))
    moved = np.nan_to_num(np.sum(((tail - head) / head.std(axis=0)) ** 2, axis=1))[shown]
    _name(ax, ids[shown], head[shown], moved, show_ids)
    legend_below(figure, axes)
    return figure


def _arrows(ax: Axes, tail: np.ndarray, head: np.ndarray, lacking: np.ndarray) -> str:
    """Two close visits give a wild unpooled slope, which must not set the scale."""
    lo = head.min(axis=0)
    hi = head.max(axis=0)
    inside = ((tail >= lo - (hi - lo)) & (tail <= hi + (hi - lo))).all(axis=1)
    ax.plot(*tail[inside].T, "o", color=OBSERVED, fillstyle="none", markersize=4, label="unpooled")
    ax.plot(*head[~lacking].T, "o", color=MODEL, markersize=4, label="empirical Bayes (EB)")
    style = {"arrowstyle": "-|>", "color": FAINT, "linewidth": 0.7, "mutation_scale": 7, "shrinkA": 2, "shrinkB": 2}
    for start, end in zip(tail[~lacking], head[~lacking], strict=True):
        arrow = ax.annotate("", end, start, arrowprops=style, zorder=1)
        arrow.set_in_layout(False)
        arrow.arrow_patch.set_clip_path(ax.patch)  # type: ignore[union-attr]
    outside = np.sum(~inside & ~lacking)
    return f"{outside} of the arrows start outside the plot" if outside else ""


def _ellipse(covariance: np.ndarray, mass: float) -> np.ndarray:
    """(..., point, 2): the contour of a normal that holds this mass."""
    angle = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log1p(-mass)) * np.array([np.cos(angle), np.sin(angle)])
    return (np.linalg.cholesky(covariance) @ circle).swapaxes(-1, -2)


def _cross(ax: Axes) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.3", linewidth=0.6, zorder=0)


def _name(ax: Axes, ids: pd.Index, points: np.ndarray, score: np.ndarray, show_ids: bool) -> None:
    """Label the points of highest score, but for those that would overprint an earlier label."""
    room = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) * [0.07, 0.04]
    named = np.empty((0, 2))
    for i in np.argsort(-score)[: _NAMED if show_ids else 0]:
        if not (np.abs(named - points[i]) < room).all(axis=1).any():
            ax.annotate(str(ids[i]), points[i], xytext=(4, 4), textcoords="offset points", fontsize="small")
            named = np.vstack([named, points[i]])

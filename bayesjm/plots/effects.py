"""Subjects' random effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import ndimage

from bayesjm.plots.points import dots, evenly_spaced
from bayesjm.plots.style import FAINT, MODEL, OBSERVED, GivenAxes, band, grid, hide, legend_below, styled

_RANKS = 400
_ARROWS = 150
_NAMED = 5
_TICKS = 60  # ids fit on an axis up to this many


@styled
def caterpillar(table: pd.DataFrame, group: str, ci_prob: float, show_ids: bool, given: GivenAxes = None) -> Figure:
    effects = table.groupby("effect", sort=False)
    count = table["id"].nunique()
    columns = min(len(effects), 3)
    listed = show_ids and count <= _TICKS
    size = 6.0 if columns == 1 else 4.0, max(3.6, 1.2 + 0.11 * count) if listed else 4.2
    figure, axes = grid(-(-len(effects) // columns), columns, size, given)
    for ax, (effect, own) in zip(axes.flat, effects, strict=False):
        count = len(own)  # a marker may not have been measured at every level
        rank = evenly_spaced(count, _RANKS)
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
    hide(axes.ravel()[len(effects) :])
    legend_below(figure, axes, given)
    return figure


@styled
def histogram(name: str, means: np.ndarray, points: np.ndarray, density: np.ndarray, given: GivenAxes = None) -> Figure:
    """Subjects' means of one effect, under its fitted density at some points."""
    figure, axes = grid(size=(6.4, 4.0), given=given)
    ax = axes[0, 0]
    bins = int(np.clip(2 * np.sqrt(len(means)), 8, 60))
    ax.hist(means, bins, density=True, color=MODEL, alpha=0.6, label="subjects' posterior means")
    ax.plot(points, density, color=OBSERVED, label="fitted distribution of b")
    ax.set(xlabel=f"b: {name}", ylabel="density", title="Posterior means are shrunk, so they need not follow the curve")
    legend_below(figure, axes, given)
    return figure


@styled
def densities(panels: dict[str, pd.DataFrame], ci_prob: float, given: GivenAxes = None) -> Figure:
    """Each effect's density at each ``value``: its ``mean``, ``lower`` and ``upper``, and that of the ``normal``."""
    columns = min(len(panels), 3)
    figure, axes = grid(-(-len(panels) // columns), columns, (6.4, 4.0) if columns == 1 else (4.2, 3.6), given)
    for ax, (name, curve) in zip(axes.flat, panels.items(), strict=False):
        band(ax, curve.rename(columns={"value": "time"}), MODEL, f"fitted, with its {100 * ci_prob:g}% band")
        ax.plot(curve["value"], curve["normal"], "--", color=OBSERVED, label="normal of the same SD")
        top = 1.05 * min(curve["upper"].max(), 2 * curve["mean"].max())  # an SD near 0 gives the band a spike
        ax.set(xlabel=f"b: {name}", ylabel="density", ylim=(0, max(top, 1.05 * curve["normal"].max())))
    hide(axes.ravel()[len(panels) :])
    legend_below(figure, axes, given)
    return figure


@styled
def scatter(
    means: pd.DataFrame,
    draws: np.ndarray,
    g: np.ndarray,
    sample: np.ndarray | None,
    show_ids: bool,
    given: GivenAxes = None,
) -> Figure:
    """Two effects' means by id, and ellipses for the subjects in the (draw, subject, effect) `draws`.

    An ellipse of G would mislead for a distribution that is not normal, so such a one comes as a large `sample`.
    """
    figure, axes = grid(size=(6.4, 5.2), given=given)
    ax = axes[0, 0]
    mean = means.to_numpy()
    centres = draws.mean(axis=0)
    covariance = np.einsum("dsi,dsj->sij", draws - centres, draws - centres) / (len(draws) - 1)
    outlines = centres[:, None] + _ellipse(covariance, 0.5)
    label = "50% posterior ellipses" + f" ({len(centres)} of {len(mean):,})" * (len(centres) < len(mean))
    ax.add_collection(LineCollection(outlines, colors=MODEL, linewidths=0.7, alpha=0.35, label=label))
    ax.plot(*mean.T, color=MODEL, label="posterior means", **dots(len(mean)))
    if sample is None:
        ax.plot(*_ellipse(g, 0.95).T, color=OBSERVED, label="95% ellipse of G")
    else:
        for outline in _smallest_region(sample, 0.95):
            ax.plot(*outline.T, color=OBSERVED)
        ax.plot([], [], color=OBSERVED, label="95% of the fitted distribution")
    _cross(ax, list(means))
    distance = np.sum(mean @ np.linalg.inv(g) * mean, axis=1)
    _name(ax, means.index, mean, distance, show_ids)
    legend_below(figure, axes, given)
    return figure


@styled
def shrinkage(table: pd.DataFrame, names: list[str], show_ids: bool, given: GivenAxes = None) -> Figure:
    """With one effect, the arrows stand side by side in order of the EB estimate."""
    figure, axes = grid(size=(6.8, 5.2), given=given)
    own = [table[table["effect"] == name] for name in names]
    ax = axes[0, 0]
    ids = pd.Index(own[0]["id"])
    tail, head = (np.column_stack([each[column] for each in own]) for column in ("unpooled", "eb"))
    shown = np.argsort(head[:, 0])[evenly_spaced(len(head), _ARROWS)]
    if len(names) == 1:
        rank = own[0]["eb"].rank(method="first").to_numpy()
        tail = np.column_stack([rank, tail])
        head = np.column_stack([rank, head])
        ax.set(xlabel="rank of the EB estimate", ylabel=f"b: {names[0]}")
        ax.axhline(0, color="0.3", linewidth=0.6, zorder=0)
    else:
        _cross(ax, names)
    lacking = np.isnan(tail).any(axis=1)
    note = _arrows(ax, tail[shown], head[shown], lacking[shown])
    if lacking.any():
        label = f"EB, with no unpooled estimate ({lacking.sum():,} of {len(head):,})"
        ax.plot(*head[shown[lacking[shown]]].T, "x", color="0.3", markersize=4, label=label)
    counted = f"{len(shown)} of {len(head):,} subjects" * (len(shown) < len(head))
    ax.set_title("; ".join(filter(None, [counted, note])))
    moved = np.nan_to_num(np.sum(((tail - head) / head.std(axis=0)) ** 2, axis=1))[shown]
    _name(ax, ids[shown], head[shown], moved, show_ids)
    legend_below(figure, axes, given)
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


def _smallest_region(sample: np.ndarray, mass: float) -> list[np.ndarray]:
    """Its outlines, from (draw, effect). The grid follows the correlation, which may be nearly perfect."""
    root = np.linalg.cholesky(np.cov(sample.T))
    edges = np.linspace(-6, 6, 161)
    counts = np.histogramdd(np.linalg.solve(root, sample.T).T, [edges, edges])[0]
    density = ndimage.gaussian_filter(counts, 1.0)
    descending = np.sort(density.ravel())[::-1]
    level = descending[np.searchsorted(np.cumsum(descending), mass * len(sample))]
    centres = (edges[1:] + edges[:-1]) / 2
    points = np.tensordot(root, np.meshgrid(centres, centres, indexing="ij"), 1)
    # Traced on spare axes, since a contour stretches its axes to the whole grid.
    return Figure().subplots().contour(*points, density, [level]).allsegs[0]


def _cross(ax: Axes, names: list[str]) -> None:
    ax.set(xlabel=f"b: {names[0]}", ylabel=f"b: {names[1]}")
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.3", linewidth=0.6, zorder=0)


def _name(ax: Axes, ids: pd.Index, points: np.ndarray, score: np.ndarray, show_ids: bool) -> None:
    """Label the points of highest score, but for those that would overprint an earlier label."""
    width = 0.016 * max([4, *(len(str(each)) for each in ids)])  # of the longest label, as a share of the axis
    room = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) * [width, 0.04]
    named = np.empty((0, 2))
    for i in np.argsort(-score)[: _NAMED if show_ids else 0]:
        if not (np.abs(named - points[i]) < room).all(axis=1).any():
            ax.annotate(str(ids[i]), points[i], xytext=(4, 4), textcoords="offset points", fontsize="small")
            named = np.vstack([named, points[i]])

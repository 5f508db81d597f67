"""Residuals of markers and of events."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesjm.plots.curves import MarkerPoints, time_axis
from bayesjm.plots.points import binned, dots, evenly_spaced
from bayesjm.plots.style import FAINT, MODEL, OBSERVED, grid, hide, legend_below, styled

_POINTS = 20_000  # drawn in a panel; the binned means use all


@styled
def residuals(markers: list[tuple[MarkerPoints, pd.DataFrame]], events: dict[str, pd.DataFrame], kind: str) -> Figure:
    figure, axes = grid(len(markers) + len(events), 3, (3.7, 3.2))
    for row, (marker, view) in zip(axes, markers, strict=False):
        fitted, time, normal = row
        _against(fitted, view["fitted"], view["residual"])
        if marker.link == "log":
            fitted.set_xscale("log")
        _against(time, pd.Series(marker.time), view["residual"])
        time_axis(time, marker)
        rank = view["residual"].rank(method="first")
        ordered = view.assign(normal=special.ndtri((rank - 0.5) / len(view))).sort_values("normal")
        ends = np.r_[: min(200, len(view)), max(len(view) - 200, 0) : len(view)]  # thinning must spare the tails
        ordered = ordered.iloc[np.union1d(evenly_spaced(len(view), 1000), ends)]
        normal.plot(ordered["normal"], ordered["residual"], "o", color=MODEL, markersize=2.5)
        normal.axline((0, 0), slope=view["residual"].std() if kind == "response" else 1, color="0.3", linewidth=0.8)
        fitted.set_xlabel(f"fitted {marker.name}")
        normal.set_xlabel("normal quantile")
        fitted.set_ylabel(f"{marker.name}\n{kind.replace('pearson', 'Pearson')} residual")
    for row, (cause, view) in zip(axes[len(markers) :], events.items(), strict=True):
        _event(row, cause, view)
    figure.suptitle("Residuals at one posterior draw", fontsize="medium")
    legend_below(figure, axes)
    return figure


def _event(row: np.ndarray, cause: str, view: pd.DataFrame) -> None:
    ordered = view.sort_values("cox_snell")
    effects = [name for name in view if name.startswith("b: ")][:2]
    row[0].step(ordered["cox_snell"], ordered["hazard"], where="post", color=MODEL)
    row[0].axline((0, 0), slope=1, color="0.3", linewidth=0.8)
    row[0].set(xlabel="Cox-Snell residual", ylabel=f"{cause}\ncumulative hazard of the residuals")
    for ax, effect in zip(row[1:], effects, strict=False):
        _against(ax, view[effect], view["martingale"])
        ax.set(xlabel=effect, ylabel="martingale residual")
    hide(row[1 + len(effects) :])


def _against(ax: Axes, x: pd.Series, y: pd.Series) -> None:
    shown = evenly_spaced(len(x), _POINTS)
    means = binned(x.to_numpy(), y.to_numpy())
    ax.plot(x.iloc[shown], y.iloc[shown], color=FAINT, **dots(len(shown)))
    ax.axhline(0, color="0.3", linewidth=0.8)
    label = "binned mean ± 2 standard errors"
    ax.errorbar(means["x"], means["y"], 2 * means["se"], fmt="o-", color=OBSERVED, markersize=3, lw=1, label=label)

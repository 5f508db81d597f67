"""The look that all plots share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MODEL = COLOURS[0]
OBSERVED = COLOURS[1]
FAINT = "#9AA3AB"

_STYLE: Any = {
    "axes.prop_cycle": mpl.cycler(color=COLOURS),  # type: ignore[attr-defined]
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a user's label is a dollar sign
}


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in the shared style, without changing the user's own settings."""

    @wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        # This loads the backend. Jupyter's turns on the display of figures as it loads, which the context would undo.
        plt.draw_if_interactive()
        with mpl.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return wrapper


def grid(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.0, 3.0), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (row, column) axes, each of about `size` inches."""
    figsize = size[0] * columns, size[1] * rows
    return plt.subplots(rows, columns, figsize=figsize, squeeze=False, layout="constrained", **options)


def legend_below(figure: Figure, axes: np.ndarray) -> None:
    entries = {label: handle for ax in axes.flat for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    columns = max(int(figure.get_figwidth() / 2.6), 1)
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, fontsize="small")


def band(ax: Axes, curve: pd.DataFrame, colour: str, label: str | None, style: str = "-") -> None:
    """A curve's ``mean``, between its ``lower`` and ``upper``, over its ``time``."""
    x = curve["time"]
    if len(curve) == 1:
        ax.vlines(x, curve["lower"], curve["upper"], color=colour, alpha=0.3, linewidth=6)
        ax.plot(x, curve["mean"], "_", color=colour)
    ax.fill_between(x, curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0, zorder=2)
    ax.plot(x, curve["mean"], style, color=colour, label=label)


def hide(axes: np.ndarray) -> None:
    for ax in axes:
        ax.set_axis_off()

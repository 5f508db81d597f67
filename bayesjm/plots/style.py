"""The look that all plots share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from textwrap import fill
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

type GivenAxes = Axes | Sequence[Axes] | np.ndarray | None

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MODEL = COLOURS[0]
OBSERVED = COLOURS[1]
FAINT = "#9AA3AB"
_FURTHER_COLOURS = ("#000000", "#882255", "#999933", "#332288", "#8C613C", "#777777")
OVER_DATA: dict[str, Any] = {"frameon": True, "framealpha": 0.9}  # so that a legend's marks are not taken for data
_LEGEND_WIDTH = 50  # characters in a line
_UNLABELLED = re.compile(r"|_child\d+|_nolegend_")  # what Matplotlib calls an artist that was given no label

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
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.0, 3.0), given: GivenAxes = None, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (row, column) axes, each of about `size` inches; or the user's `given` axes and their figure."""
    if given is None:
        figsize = size[0] * columns, size[1] * rows
        return plt.subplots(rows, columns, figsize=figsize, squeeze=False, layout="constrained", **options)
    axes = np.ravel(np.array(given, dtype=object))
    if not all(isinstance(ax, Axes) for ax in axes):
        raise TypeError(f"ax must be Matplotlib's Axes, or a list of them, not {type(given).__name__}.")
    if len(axes) != rows * columns:
        raise ValueError(
            f"This plot is {rows} by {columns} panels, so ax needs {rows * columns} axes, not {len(axes)}."
        )
    return axes[0].figure.figure, axes.reshape(rows, columns)  # the second is the root, if the first is a subfigure


def legend(owner: Axes | Figure, entries: Mapping[str, Artist], **options: Any) -> None:
    """Matplotlib leaves out a label that starts with an underscore, as a level may. So the texts are set afterwards."""
    made = owner.legend(list(entries.values()), ["label"] * len(entries), **options)
    for text, label in zip(made.get_texts(), entries, strict=True):
        text.set_text("\n".join(fill(line, _LEGEND_WIDTH) for line in label.splitlines()))


def labelled_artists(axes: Iterable[Axes]) -> dict[str, Artist]:
    """What was drawn with a label, by that label."""
    drawn = (each for ax in axes for each in ax.get_children() if isinstance(each, Line2D | Collection | Patch))
    return {label: each for each in drawn if not _UNLABELLED.fullmatch(label := str(each.get_label() or ""))}


def legend_below(figure: Figure, axes: np.ndarray, given: GivenAxes = None) -> None:
    """In axes that a user gave, the legend stays within the first, since the rest of the figure is theirs."""
    entries = labelled_artists(axes.flat)
    if given is not None:
        legend(axes.flat[0], entries, fontsize="small", **OVER_DATA)
    else:
        columns = max(int(figure.get_figwidth() / 2.6), 1)
        legend(figure, entries, loc="outside lower center", ncols=columns, fontsize="small")


def level_colour(position: int) -> str:
    """One of its own for each of up to twelve levels."""
    palette = (*COLOURS, *_FURTHER_COLOURS)
    return palette[position % len(palette)]


def band(ax: Axes, curve: pd.DataFrame, colour: str, label: str | None, style: str = "-", centre: str = "mean") -> None:
    """A curve's `centre`, between its ``lower`` and ``upper``, over its ``time``."""
    x = curve["time"]
    if len(curve) == 1:
        ax.vlines(x, curve["lower"], curve["upper"], color=colour, alpha=0.3, linewidth=6)
        ax.plot(x, curve[centre], "_", color=colour)
    ax.fill_between(x, curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0, zorder=2)
    ax.plot(x, curve[centre], style, color=colour, label=label)


def hide(axes: np.ndarray) -> None:
    for ax in axes:
        ax.set_axis_off()

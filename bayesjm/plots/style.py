"""The look that all plots share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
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

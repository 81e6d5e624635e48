"""The look that the plots share. Groups differ in shape as well as in colour."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from fastmix._engine.memory import Array

# Okabe and Ito's palette, without the yellow that vanishes on white. Seven colours and eight
# markers make 56 groups before a pair repeats.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_MARKERS = "os^DvPX*"
_LINES = ("-", "--", "-.", ":")
MAX_LEGEND_ENTRIES = 14


def colour(group: int) -> str:
    return _COLOURS[group % len(_COLOURS)]


def marker(group: int) -> str:
    return _MARKERS[group % len(_MARKERS)]


def line(group: int) -> Any:
    return _LINES[group % len(_LINES)]


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def scatter_groups(ax: Axes, points: Array, groups: Array, largest: float = 24) -> None:
    """One collection for each marker, so that many groups cost no more than a few."""
    size, palette = np.clip(500 * largest / len(points), 4, largest), to_rgba_array(_COLOURS)
    shapes = groups % len(_MARKERS)
    for shape in np.unique(shapes):
        x, y = points[shapes == shape].T
        colours = palette[groups[shapes == shape] % len(palette)]
        ax.scatter(x, y, size, colours, marker=marker(shape), alpha=0.7, linewidths=0)


def add_legend(
    ax: Axes,
    handles: Sequence[Any],
    title: str | None = None,
    most_entries: int = MAX_LEGEND_ENTRIES,
) -> None:
    """Beside the axes, where it hides nothing. A long legend would not help, and is left out."""
    if len(handles) <= most_entries:
        ax.legend(
            handles=handles, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )


def marker_keys(names: Sequence[str]) -> list[Line2D]:
    """Legend entries for `scatter_groups`."""
    return [
        Line2D([], [], color=colour(group), marker=marker(group), linestyle="", label=name)
        for group, name in enumerate(names)
    ]

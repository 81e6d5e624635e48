"""Every pair of features."""

import itertools
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from fastmix._data.tables import as_table, in_memory_together
from fastmix._engine.memory import Array
from fastmix.plot import _style, _table

_MAX_FEATURES = 12
_MARGIN = 0.05
_PANEL_INCHES, _LEGEND_INCHES = 1.9, 1.3


def pairs(
    X: Any,
    labels: Any = None,
    *,
    features: _table.Features | None = None,
    feature_names: Any = None,
    max_points: int = 2000,
    axes: Any = None,
) -> Array:
    """Draw each feature against every other, with histograms on the diagonal.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,), optional
        The class or cluster of each row, as numbers or strings.
    features : sequence of int or str, optional
        The columns to draw, by position or name: 12 at most. Defaults to all.
    feature_names : sequence of str of length n_features, optional
        For an X without column names.
    max_points : int, default=2000
        A larger X is sampled at random.
    axes : array of matplotlib Axes of shape (n_drawn, n_drawn), optional
        Defaults to a new figure's.

    Returns
    -------
    ndarray of matplotlib Axes of shape (n_drawn, n_drawn)
        `axes[i, j]` has feature j across and feature i upward.
    """
    X, labels = in_memory_together(X, labels)
    X = _table.as_indexable(X)
    names = _table.column_names(X, feature_names)
    if len(names) != X.shape[1]:
        raise ValueError(f"feature_names has {len(names)} names, but X has {X.shape[1]} features.")
    columns = _table.column_numbers(range(len(names)) if features is None else features, names)
    if not 1 <= len(columns) <= _MAX_FEATURES:
        raise ValueError(
            f"pairs draws 1 to {_MAX_FEATURES} features, not {len(columns)}. "
            "Choose some with features=[...]."
        )
    rows = _table.sample_rows(X.shape[0], max_points)
    sample = _table.take(X, rows)
    # Columns first: those left out of a data frame need not be numbers.
    points = as_table(getattr(sample, "iloc", sample)[:, columns]).astype(float)
    classes, groups = _read_groups(labels, X.shape[0], rows)

    axes, last = _grid(axes, len(columns)), len(columns) - 1
    edges = [_table.bin_edges(values, 30) for values in points.T]
    for down, across in itertools.product(range(len(columns)), repeat=2):
        ax = axes[down, across]
        if down == across:
            _draw_histograms(ax, points[:, across], edges[across], groups, len(classes))
        else:
            _style.scatter_groups(ax, points[:, [across, down]], groups, largest=14)
        ax.set(xlim=_limits(edges[across]), ylim=_limits(edges[down]))
        ax.set_xlabel(names[columns[across]] if down == last else "")
        ax.set_ylabel(names[columns[down]] if across == 0 else "")
        ax.tick_params(labelbottom=down == last, labelleft=across == 0, labelsize="small")
        ax.locator_params(nbins=4)
    if last == 0:  # there is no rest of the row for the vertical axis to serve
        axes[0, 0].set(ylabel="", yticks=[])
    if labels is not None:
        title = getattr(labels, "name", None)
        _style.add_legend(axes[0, last], _style.marker_keys(classes), title)
    return axes


def _read_groups(labels: Any, n_rows: int, rows: Array) -> tuple[list[str], Array]:
    """The names of the classes among `rows`, and each of those rows' class number."""
    if labels is None:
        return [""], np.zeros(len(rows), np.int64)
    labels = labels if hasattr(labels, "shape") else np.asarray(labels)
    if labels.shape != (n_rows,):
        raise ValueError(f"labels should have the shape {(n_rows,)}, but has {labels.shape}.")
    chosen = np.asarray(_table.take(labels, rows))
    # Objects may not sort, as when None stands among strings.
    classes, groups = np.unique(
        chosen.astype(str) if chosen.dtype == object else chosen, return_inverse=True
    )
    return list(map(str, classes)), groups


def _grid(axes: Any, count: int) -> Array:
    if axes is None:
        side = _PANEL_INCHES * max(count, 2)
        figure = plt.figure(figsize=(side + _LEGEND_INCHES, side), layout="constrained")
        return figure.subplots(count, count, squeeze=False)
    axes = np.atleast_2d(axes)
    if axes.shape != (count, count):
        raise ValueError(f"axes should have the shape {(count, count)}, but has {axes.shape}.")
    return axes


def _limits(edges: Array) -> tuple[float, float]:
    margin = _MARGIN * (edges[-1] - edges[0])
    return edges[0] - margin, edges[-1] + margin


def _draw_histograms(ax: Axes, values: Array, edges: Array, groups: Array, n_groups: int) -> None:
    """Heights have their own scale, so the vertical ticks serve the rest of the row."""
    is_split = n_groups <= _style.MAX_LEGEND_ENTRIES
    parts = [values[groups == group] for group in range(n_groups)] if is_split else [values]
    counts = np.array([np.histogram(part, edges)[0] for part in parts])
    heights = edges[0] + (edges[-1] - edges[0]) * counts / max(counts.max(), 1)
    for group, tops in enumerate(heights):
        look = {"baseline": edges[0], "color": _style.colour(group) if is_split else "0.5"}
        ax.stairs(tops, edges, fill=True, alpha=0.2, linewidth=0, **look)
        ax.stairs(tops, edges, linestyle=_style.line(group), **look)

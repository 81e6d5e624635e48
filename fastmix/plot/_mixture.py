"""A fitted mixture over its data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from sklearn.utils import get_tags

from fastmix._data.checks import check_finite
from fastmix._data.tables import as_table
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import family
from fastmix.plot import _style, _table
from fastmix.plot._models import fitted_mixture

_RADIUS = np.sqrt(-2 * np.log(0.05))  # in deviations: holds 95% of a two-dimensional Gaussian
_MAX_NUMBERED = 20  # more numbers would hide the points
_NEGLIGIBLE = 0.05  # of an equal share of the weight


def mixture(
    model: Any,
    X: Any,
    *,
    features: _table.Features | None = None,
    max_points: int = 5000,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted Gaussian mixture over rows of data.

    Two features give the points by predicted component, with an ellipse around 95% of each
    component. One feature gives a histogram, with each component's weighted density and their sum.
    A component with no point drawn and next to no weight gets no ellipse. Noise is grey.

    Parameters
    ----------
    model : fitted Gaussian mixture, or a fitted search for one
    X : array-like of shape (n_samples, n_features)
        With all the features that the model was fitted on.
    features : int, str or a pair of them, optional
        The columns to draw, by position or name. Defaults to the first two.
    max_points : int, default=5000
        A larger X is sampled at random.
    ax : matplotlib Axes, optional
        Defaults to a new figure's.

    Returns
    -------
    matplotlib Axes
    """
    model, X = fitted_mixture(model, "covariances_"), _table.as_indexable(X)
    weights, means = np.asarray(model.weights_), np.asarray(model.means_)
    if X.shape[1] != means.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but the model has {means.shape[1]}.")
    known_names = getattr(model, "feature_names_in_", None)
    names = _table.column_names(X, known_names)
    columns = _table.column_numbers(range(len(names))[:2] if features is None else features, names)
    if len(columns) not in (1, 2):
        raise ValueError(f"features must name one or two columns, got {features!r}.")

    rows = _table.sample_rows(X.shape[0], max_points)
    sample = _table.take(X, rows)
    points = as_table(sample)[:, columns].astype(float)
    labels = _predict(model, sample, rows)  # in one dimension too: it checks X against the model
    covariances = _marginal_covariances(model, columns)
    ax, keys = _style.axes_or_new(ax), [f"{c} ({weight:.1%})" for c, weight in enumerate(weights)]
    noise_weight = getattr(model, "noise_weight_", 0.0)
    noise_look: dict[str, Any] = {
        "color": "0.6",
        "label": f"noise ({noise_weight:.1%})",
        "zorder": 0.5,
    }
    if len(columns) == 1:
        level = noise_weight and noise_weight / np.ptp(model.noise_bounds_[:, columns[0]])
        curves = _draw_densities(
            ax,
            points[:, 0],
            weights,
            means[:, columns[0]],
            np.sqrt(covariances[:, 0, 0]),
            keys,
            level,
        )
        if noise_weight:
            curves.append(ax.axhline(level, **noise_look | {"zorder": 2}))
        _style.add_legend(ax, curves, "component (weight)")
        ax.set(xlabel=names[columns[0]], ylabel="density")
    else:
        handles, is_noise = _style.marker_keys(keys), labels < 0
        if noise_weight:
            handles += ax.plot(*points[is_noise].T, ".", markersize=3, **noise_look)
        points, labels = points[~is_noise], labels[~is_noise]
        if len(points):
            _style.scatter_groups(ax, points, labels)
        # Components that a Bayesian fit switched off would ring the whole data.
        in_use = np.union1d(labels, np.flatnonzero(weights > _NEGLIGIBLE / len(weights)))
        _draw_ellipses(ax, in_use, means[:, columns], covariances)
        _style.add_legend(ax, handles, "component (weight)")
        ax.set(xlabel=names[columns[0]], ylabel=names[columns[1]])
    return ax


def _predict(model: Any, sample: Any, rows: Array) -> Array:
    try:
        return np.asarray(model.predict(sample))
    except ValueError:
        if not get_tags(model).input_tags.allow_nan:
            check_finite(as_table(sample), "X", rows)  # name the row in X, not in the sample
        raise


def _marginal_covariances(model: Any, columns: list[int]) -> Array:
    """A matrix for each component. Wide diagonal models are never expanded to full ones."""
    kind, shape = family(model.covariance_type), np.shape(model.means_)
    covariances = np.asarray(model.covariances_)
    if kind.has_matrices:
        chosen = covariances[..., columns, :][..., columns]
    else:
        chosen = np.broadcast_to(kind.diagonals(covariances), shape)[:, columns]
    return kind.as_matrices(chosen, shape[0], len(columns))


def _draw_ellipses(ax: Axes, components: Array, means: Array, covariances: Array) -> None:
    variances, directions = np.linalg.eigh(covariances)
    lengths = 2 * _RADIUS * np.sqrt(variances.clip(0))
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    number_style: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "color": "black",
        "weight": "bold",
        "path_effects": [withStroke(linewidth=2.5, foreground="white")],
    }
    for component in components:
        (x, y), (width, height) = means[component], lengths[component]
        ellipse = Ellipse((x, y), width, height, angle=angles[component], fill=False)
        ellipse.set(edgecolor=_style.colour(component), linewidth=1.5)
        ax.add_patch(ellipse)
        if len(components) <= _MAX_NUMBERED:
            ax.text(x, y, str(component), clip_on=True, **number_style)
    ax.autoscale_view()


def _draw_densities(
    ax: Axes,
    values: Array,
    weights: Array,
    means: Array,
    deviations: Array,
    keys: list[str],
    noise: float,
) -> list[Any]:
    edges = _table.bin_edges(values, 80)
    bars = np.histogram(values, edges, density=True)[0]
    ax.stairs(bars, edges, fill=True, color="0.85")
    # Extra points around each mean keep a narrow component from falling between two others.
    near_means = means[:, None] + deviations[:, None] * np.linspace(-4, 4, 33)
    grid = np.union1d(np.linspace(edges[0], edges[-1], 400), near_means.clip(edges[0], edges[-1]))
    densities = np.exp(-0.5 * ((grid[:, None] - means) / deviations) ** 2)
    densities *= weights / (deviations * np.sqrt(2 * np.pi))
    total = densities.sum(axis=1) + noise
    curves = ax.plot(grid, total, color="black", linewidth=1, label="mixture", zorder=3)
    for component, key in enumerate(keys):
        look = {"color": _style.colour(component), "linestyle": _style.line(component)}
        curves += ax.plot(grid, densities[:, component], linewidth=2, label=key, **look)
    # The spike of a collapsed component would flatten everything else.
    ax.set_ylim(0, 1.05 * np.clip(total.max(), bars.max(), 3 * bars.max()))
    return curves

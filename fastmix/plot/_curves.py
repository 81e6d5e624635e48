"""How a search chose its model, and how a fit converged."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fastmix._data.checks import check_option
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import FAMILIES
from fastmix.mixture._scoring import CRITERIA
from fastmix.plot import _style
from fastmix.plot._models import fitted, fitted_mixture

_LIKELIHOOD = "log-likelihood per row"
_BOUND = "total variational lower bound"
_STRUCTURES = ("VV", "EE", "VI", "II", "EI", "VE", "EV")  # shapes and axes
_FEW_CURVES = 4


def selection(search: Any, *, criterion: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a search's criterion against the number of components, for each covariance type.

    Each score includes the fit's `rounding_penalty`, as it does in the search's ranking. The chosen
    model has a ring. Collapsed fits are hollow and stay off the lines, because their scores mean
    little. Families that differ only in whether their volumes are equal share a colour, and the
    equal one is dashed. With many families, scores far above the others are left off the top.

    Parameters
    ----------
    search : fitted GaussianMixtureSearch
    criterion : {"bic", "aic", "icl"}, optional
        Defaults to the search's own.
    ax : matplotlib Axes, optional
        Defaults to a new figure's.

    Returns
    -------
    matplotlib Axes
    """
    results = fitted(search, "results_", "GaussianMixtureSearch").results_
    criterion = search.criterion if criterion is None else criterion
    check_option(criterion, "criterion", CRITERIA)
    counts, kinds, penalties = (
        np.asarray(results[key]) for key in ("n_components", "covariance_type", "rounding_penalty")
    )
    scores = results[criterion] + penalties
    collapsed, order = np.asarray(results["collapsed"], bool), counts.argsort()
    ax, handles = _style.axes_or_new(ax), []
    best = search.best_params_
    for name, kind in FAMILIES.items():  # each has the same look in every plot
        own, group = order[kinds[order] == name], _STRUCTURES.index(kind.letters[1:])
        sound, hollow = own[~collapsed[own]], own[collapsed[own]]
        is_equal, is_best = kind.letters[0] == "E", name == best["covariance_type"]
        look: dict[str, Any] = {
            "color": _style.colour(group),
            "marker": _style.marker(group + is_equal),
            "markersize": 4,
        }
        if len(own):
            line: dict[str, Any] = {
                "linestyle": "--" if is_equal else "-",
                "linewidth": 2.5 if is_best else 1,
            }
            handles += ax.plot(counts[sound], scores[sound], label=name, **line, **look)
        if len(hollow):
            ax.plot(counts[hollow], scores[hollow], linestyle="", markerfacecolor="none", **look)
    ring: dict[str, Any] = {"marker": "o", "linestyle": "", "markerfacecolor": "none"}
    if collapsed.any():
        handles.append(Line2D([], [], color="0.4", label="collapsed", **ring))
    chosen = (counts == best["n_components"]) & (kinds == best["covariance_type"])
    label = f"chosen: {best['n_components']}, {best['covariance_type']}"
    handles += ax.plot(
        counts[chosen], scores[chosen], color="black", markersize=15, label=label, **ring
    )
    _style.add_legend(ax, handles, most_entries=len(handles))
    if len(set(kinds)) > _FEW_CURVES and not collapsed.all():
        _zoom_in(ax, scores[~collapsed])
    measured = f"{criterion.upper()} + rounding penalty" if penalties.any() else criterion.upper()
    _label(ax, "components", f"{measured} (lower is better)")
    return ax


def _zoom_in(ax: Axes, scores: Array) -> None:
    """Keep hopeless families from pressing the contenders into one line."""
    lowest, reach = scores.min(), np.quantile(scores, 0.4) - scores.min()
    if 0 < 3 * reach < scores.max() - lowest:
        ax.set_ylim(lowest - 0.15 * reach, lowest + 2 * reach)


def convergence(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted mixture's `lower_bounds_` against the iteration.

    That is the log-likelihood per row, or for a Bayesian mixture the variational lower bound of
    all rows together. The two cannot share axes.

    Parameters
    ----------
    model : fitted Gaussian mixture, or a fitted search for one
    label : str, optional
        Names the curve in a legend, to compare several fits on the same axes.
    ax : matplotlib Axes, optional
        Defaults to a new figure's.

    Returns
    -------
    matplotlib Axes
    """
    mixture = fitted_mixture(model, "lower_bounds_")
    bounds = mixture.lower_bounds_
    if not len(bounds):
        raise ValueError("This model ran no iterations, so lower_bounds_ is empty.")
    is_bayesian = hasattr(mixture, "weight_concentration_")
    measured, other = (_BOUND, _LIKELIHOOD) if is_bayesian else (_LIKELIHOOD, _BOUND)
    ax = _style.axes_or_new(ax)
    if ax.get_ylabel() == other:
        raise ValueError(
            f"These axes show the {other}, but this model records the {measured}. "
            "Draw it on other axes."
        )
    group = len(ax.lines)
    ax.plot(
        np.arange(1, len(bounds) + 1),
        bounds,
        color=_style.colour(group),
        linestyle=_style.line(group),
        marker=_style.marker(group),
        markevery=[len(bounds) - 1],
        label=label,
    )
    if label is not None:
        ax.legend(loc="lower right", frameon=False)
    _label(ax, "iteration", measured)
    return ax


def _label(ax: Axes, counted: str, measured: str) -> None:
    ax.set(xlabel=counted, ylabel=measured)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="y", useOffset=False)

"""`noise=True`: the box that the noise fills, and adding noise to a start."""

import math

import numpy as np

from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.parameters import Box
from fastmix.mixture._em import Mixture, Problem

FIRST_SHARE = 0.1  # of the noise, in a start that was found without it
_LEAST_SHARE = 0.01  # of either side, in a start: a sample may hold none


def _extremes(X: Array) -> Array:
    return np.array([np.fmin.reduce(X), np.fmax.reduce(X)], np.float64)


def around_both(a: Array, b: Array) -> Array:
    """The columns' extremes over two sets of rows."""
    return _extremes(np.vstack([a, b]))


def extremes_of(source: RowSource) -> Array:
    """The least value of each column, and then the greatest."""
    bounds = source.reduce(lambda block: _extremes(block.X), around_both, source.n_features)
    if not np.isfinite(bounds).all():
        source.check_finite()
    return bounds


def box_around(problem: Problem, extremes: Array) -> Box:
    """The least box that holds rows with these extremes, before any rounding.

    Where all the rows are flat it is as wide as a Gaussian is, so that such columns favour neither.
    """
    (low, high), columns, floor = extremes, problem.profile, problem.floor
    flat_widths = np.sqrt(2 * math.pi * floor.under(np.zeros(len(low))))
    if problem.kind.is_isotropic and not columns.is_constant.all():
        flat_widths[:] = columns.scales[~columns.is_constant].mean()
    margins = np.where(columns.is_constant, flat_widths, columns.steps) / 2
    box = Box.between(np.nextafter([low - margins, high + margins], [[-np.inf], [np.inf]]))
    if not (problem.kind.has_matrices and columns.is_dependent.any()):
        return box
    widths = np.where(columns.is_dependent & (flat_widths > 0), flat_widths, box.widths)
    return box._replace(log_volume=float(np.log(np.minimum(widths, box.widths)).sum()))


def widened(box: Box, source: RowSource) -> Box:
    """The box, grown to hold these rows too."""
    grown = Box.between(around_both(box.bounds, extremes_of(source)))
    return grown._replace(
        log_volume=grown.log_volume + box.log_volume - Box.between(box.bounds).log_volume
    )


def with_noise(box: Box | None, mixture: Mixture, share: float) -> Mixture:
    """A start with the same Gaussians in the same proportions, and this share of noise."""
    weights = mixture.weights * (max(1 - share, _LEAST_SHARE) / mixture.weights.sum())
    start = Mixture.given(weights, mixture.gaussians._replace(box=box))
    start.state.has_axes, start.state.axes[:] = mixture.state.has_axes, mixture.state.axes
    return start


def beyond_sample(box: Box | None, mixture: Mixture) -> Mixture:
    """A start for all the rows from a fit to a sample, which may hold none of the noise."""
    return with_noise(box, mixture, max(1 - mixture.weights.sum(), _LEAST_SHARE))

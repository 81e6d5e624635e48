"""Finding the components that extreme outliers have distorted."""

import functools

import numpy as np

from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL
from fastmix.mixture._columns import Columns
from fastmix.mixture._em import Mixture, Problem

_WIDE = 2  # column scales: the deviation of a cluster is about half of one
_FAR = 30  # column scales, the least by which an outlier stands apart
_TAIL_ROWS, _OUTLIER_SHARE = 30, 1 / 3  # a column's farthest values, and how many can be outliers
_DETACHED = 1000  # lengths of the remaining tail. Even a Cauchy tail jumps so far 1 time in 1,000


def _farthest(offsets: Array) -> Array:
    """Each column's largest values by size, the largest first."""
    count = min(_TAIL_ROWS, len(offsets))
    tails = np.take_along_axis(offsets, (-abs(offsets)).argpartition(count - 1, axis=0)[:count], 0)
    return np.take_along_axis(tails, (-abs(tails)).argsort(axis=0), 0)


def _tails(features: Array, middles: Array, block: RowBlock) -> Array:
    """A column at a time, so that the block is not copied. A missing cell counts as ordinary."""
    offsets = (np.nan_to_num(block.X[:, [j]] - middles[[j]]) for j in features)
    return np.hstack([_farthest(column) for column in offsets])


def _joined_tails(a: Array, b: Array) -> Array:
    return _farthest(np.vstack([a, b]))


def _has_outliers(tail: Array, scale: float) -> bool:
    """Dixon's test: a gap that dwarfs the tail below it. A heavy tail is long, so it has none."""
    sizes, most = abs(tail), int(_OUTLIER_SHARE * len(tail))
    outer, inner = sizes[:most], sizes[1 : most + 1]
    return bool((outer - inner > _DETACHED * (inner - sizes[-1]) + _FAR * scale).any())


def find_distorted(problem: Problem, columns: Columns, mixture: Mixture, collapsed: Array) -> Array:
    """For each component and column, whether extreme outliers have stretched or captured it.

    The rows are read only if a component is far wider than a cluster, or sits on one distant row.
    """
    kind, source = problem.kind, problem.source
    scales = np.maximum(columns.scales, columns.scales.max() * (kind is SPHERICAL))
    offsets = mixture.gaussians.means - columns.middles
    deviations = np.sqrt(kind.diagonals(mixture.gaussians.covariances))
    is_lone = mixture.moments.mass[:, None] * source.n_observations < 2
    is_suspect = (deviations > _WIDE * scales) | (is_lone & (abs(offsets) > _FAR * scales))
    is_suspect[collapsed] = False
    if not is_suspect.any():
        return is_suspect
    features = np.flatnonzero(is_suspect.any(axis=0))
    tails = source.reduce(functools.partial(_tails, features, columns.middles), _joined_tails, 1)
    is_distorted = np.zeros_like(is_suspect)
    for j, tail in zip(features, tails.T, strict=True):
        nearest = (abs(tail[0] - offsets) / deviations)[:, j].argmin()
        if is_suspect[nearest, j] and _has_outliers(tail, scales[j]):
            stretches_all = kind.is_shared and not is_lone[nearest, 0]
            is_distorted[slice(None) if stretches_all else nearest, j] = True
    return is_distorted

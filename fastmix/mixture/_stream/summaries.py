"""Many small Gaussian summaries, which together have exactly the moments of all the rows.

They are the clustering features of Zhang, Ramakrishnan and Livny (1996), BIRCH, with covariances.
"""

from typing import NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import DIAGONAL, FULL, CovarianceType, ratio
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians

_PER_COMPONENT, _FEWEST_PER_COMPONENT, _FEWEST = 24, 3, 128
_MOST_CELLS = 1 << 21  # of their covariances, unless that leaves too few
_MOST_FOR_GAPS = 4  # times the room for complete rows
NO_ROW = -1


class Summaries(NamedTuple):
    mass: Array  # in the caller's weights
    means: Array
    covariances: Array  # of the rows alone, with no floor. Matrices, or their diagonals
    recent_mass: Array  # since the last refit
    first_rows: Array  # their numbers in the stream, or NO_ROW
    known: Array  # for each column, the share of the mass that had a value. The rest was drawn

    @property
    def kind(self) -> CovarianceType:
        return FULL if self.covariances.ndim == 3 else DIAGONAL

    @property
    def moments(self) -> Moments:
        return Moments(*self[:3])

    def at(self, chosen: Array) -> "Summaries":
        return Summaries(*(part[chosen] for part in self))

    def joined(self, other: "Summaries") -> "Summaries":
        return Summaries(*map(np.concatenate, zip(self, other, strict=True)))


def storage_for(kind: CovarianceType) -> CovarianceType:
    return FULL if kind.has_matrices else DIAGONAL


def empty_at(kind: CovarianceType, means: Array, first_rows: Array) -> Summaries:
    """Summaries that have no rows yet."""
    zeros, known = np.zeros(len(means)), np.zeros(means.shape)
    return Summaries(zeros, means, np.zeros(kind.shape(*means.shape)), zeros, first_rows, known)


def most_summaries(
    kind: CovarianceType, n_components: int, n_features: int, n_patterns: int
) -> int:
    """The room for summaries, where rows are kept apart by so many patterns of gaps."""
    affordable = _MOST_CELLS // (n_features * (n_features if kind.has_matrices else 1))
    wanted = max(_PER_COMPONENT * n_components, _FEWEST) * min(n_patterns, _MOST_FOR_GAPS)
    return max(min(wanted, affordable), _FEWEST_PER_COMPONENT * n_components)


def merged(a: Summaries, b: Summaries) -> Summaries:
    """The summaries of each pair's rows together."""
    moments = merge(a.kind, a.moments, b.moments)
    known = ratio(a.known * a.mass[:, None] + b.known * b.mass[:, None], moments.mass[:, None])
    first_rows = np.minimum(a.first_rows, b.first_rows)
    return Summaries(*moments, a.recent_mass + b.recent_mass, first_rows, known)


def component_moments(gaussians: Gaussians) -> tuple[Array, Array]:
    """The components' means and covariances as summaries store them, with any noise last."""
    own, means, covariances, _, box = gaussians
    kind = storage_for(own)
    covariances = own.converted(covariances, kind, *means.shape)
    if not box:
        return means, covariances
    uniform = DIAGONAL.converted(box.widths[None] ** 2 / 12, kind, 1, means.shape[1])
    return np.vstack([means, box.bounds.mean(axis=0)]), np.concatenate([covariances, uniform])

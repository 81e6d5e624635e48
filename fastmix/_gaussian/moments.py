"""Moments of weighted rows: the small summary that passes produce and merge."""

from typing import NamedTuple

from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType, ratio


class Moments(NamedTuple):
    mass: Array
    means: Array
    covariances: Array


def merge(kind: CovarianceType, a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows. Only differences of means enter, so nothing cancels."""
    mass = a.mass + b.mass
    share_of_b = ratio(b.mass, mass)
    # A side without mass has no mean, and must not round the other's.
    start = a.means.copy()
    start[a.mass == 0] = b.means[a.mass == 0]
    gap = (b.means - start) * (b.mass > 0)[:, None]
    covariances = (
        a.covariances * kind.shares(a.mass, mass)
        + b.covariances * kind.shares(b.mass, mass)
        + kind.outer(gap, a.mass * share_of_b, mass)
    )
    return Moments(mass, start + gap * share_of_b[:, None], covariances)

"""Drawing rows from a mixture."""

from contextlib import AbstractContextManager

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.factors import cholesky

Random = np.random.RandomState | np.random.Generator


class Sampler:
    """A mixture that is factorised once, for any number of draws on any threads."""

    def __init__(
        self, kind: CovarianceType, weights: Array, means: Array, covariances: Array
    ) -> None:
        self.kind, self.weights, self.means = kind, weights / weights.sum(), means
        if kind.has_matrices:
            try:
                self.roots = kind.as_matrices(cholesky(covariances), *means.shape)
            except np.linalg.LinAlgError:
                raise ValueError("covariances_ is not positive definite.") from None
        elif covariances.min() <= 0:
            raise ValueError("covariances_ is not positive definite.")
        else:
            self.roots = np.sqrt(kind.diagonals(covariances))

    def reproducible(self, n_samples: int) -> AbstractContextManager[None]:
        """Draws of up to `n_samples` inside this give the same bits at any thread count."""
        n_features = self.means.shape[1]
        return serial_blas(self.kind.has_matrices * max(n_samples, n_features) * n_features**2)

    def draw(self, n_samples: int, rng: Random) -> tuple[Array, Array]:
        """Independent rows, and the component of each."""
        # Making each component's rows together and then shuffling beats choosing row by row.
        counts = rng.multinomial(n_samples, self.weights)
        rows = rng.standard_normal((n_samples, self.means.shape[1]))
        if self.kind.has_matrices:
            for members, root in zip(np.split(rows, counts.cumsum()[:-1]), self.roots, strict=True):
                members[...] = members @ root.T
        else:
            rows *= self.roots.repeat(counts, axis=0)
        rows += self.means.repeat(counts, axis=0)
        order = rng.permutation(n_samples)
        return rows.take(order, axis=0), np.arange(len(counts)).repeat(counts)[order]


def draw_samples(
    kind: CovarianceType,
    weights: Array,
    means: Array,
    covariances: Array,
    n_samples: int,
    rng: Random,
) -> tuple[Array, Array]:
    """Independent rows, and the component of each, in one draw."""
    sampler = Sampler(kind, weights, means, covariances)
    with sampler.reproducible(n_samples):
        return sampler.draw(n_samples, rng)

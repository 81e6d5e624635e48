"""Parameters that the caller gives, as a start or to be held fixed."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from fastmix._data.checks import as_parameter, check_option
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians, as_mixing_weights, from_precisions

_START_OF = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}


def fixed_names(fixed: Any) -> list[str]:
    names = (
        []
        if fixed is None
        else list(fixed)
        if isinstance(fixed, list | tuple | set | frozenset | np.ndarray)
        else [fixed]
    )
    for name in names:
        check_option(name, "fixed", _START_OF)
    return names


class Given(NamedTuple):
    weights: Array | None = None
    means: Array | None = None
    spread: Gaussians | None = None  # its means are not used

    @property
    def is_empty(self) -> bool:
        return all(part is None for part in self)

    def only(self, fixed: Any) -> "Given":
        """The parts that `fixed` names, which must all be here."""
        names, parts = fixed_names(fixed), dict(zip(_START_OF, self, strict=True))
        for name in names:
            if parts[name] is None:
                raise ValueError(f'fixed holds "{name}", so {_START_OF[name]} must be given.')
        kept: list[Any] = [part if name in names else None for name, part in parts.items()]
        return Given(*kept)

    def weights_or(self, weights: Array) -> Array:
        return weights if self.weights is None else self.weights

    def best_order(self, kind: CovarianceType, clusters: Moments) -> Array:
        """Which cluster each component takes, to make the given weights and spreads likeliest."""
        (mass, means, covariances), count = clusters, len(clusters.mass)
        fits = np.zeros((count, count))
        if self.weights is not None:
            fits += np.log(self.weights + 1e-300)[:, None]
        if self.spread and not kind.is_shared:
            fits += self.spread.log_root_determinants()[:, None]
            for row, factor in zip(fits, self.spread.factors, strict=True):
                row -= kind.expected_squares(factor[None], np.zeros(means.shape), covariances) / 2
        return scipy.optimize.linear_sum_assignment(np.nan_to_num(fits * mass), maximize=True)[1]

    def laid_over(self, gaussians: Gaussians) -> Gaussians:
        means = gaussians.means if self.means is None else self.means
        return (self.spread or gaussians)._replace(means=means)


def read_given(
    kind: CovarianceType,
    shape: tuple[int, int],
    weights: Any,
    means: Any,
    precisions: Any,
    n_jobs: int | None,
) -> Given:
    return Given(
        None if weights is None else as_mixing_weights(weights, "weights_init", shape[0]),
        None if means is None else as_parameter(means, "means_init", shape),
        None
        if precisions is None
        else from_precisions(kind, np.zeros(shape), precisions, "precisions_init", n_jobs),
    )

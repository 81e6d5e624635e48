"""A common start for `BayesianGaussianMixture`, which has no parameters for one."""

from typing import Any

import numpy as np

from benchmarks.naive.gaussian import Mixture


def warm_start(
    start: Mixture, precisions_cholesky: np.ndarray, kind: str, n: int
) -> dict[str, Any]:
    """The attributes of a model that has shared out `n` rows like `start`, to set before a fit."""
    counts, d = n * start.weights, start.means.shape[1]
    return {
        "warm_start": True,
        "converged_": False,
        "lower_bound_": -np.inf,
        "weights_": start.weights,
        "means_": start.means,
        "covariances_": start.covariances,
        "precisions_cholesky_": precisions_cholesky,
        "weight_concentration_": (1 + counts, 1 + counts[::-1].cumsum()[::-1] - counts),
        "mean_precision_": 1 + counts,
        "degrees_of_freedom_": d + (counts.mean() if kind == "tied" else counts),
    }

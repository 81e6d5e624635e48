"""Public Gaussian densities and responsibilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import as_parameter
from fastmix._data.errors import names_columns
from fastmix._data.tables import as_table
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs
from fastmix._gaussian import covariance
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.parameters import (
    Gaussians,
    as_mixing_weights,
    from_covariances,
    from_factors,
    log_of,
)
from fastmix._gaussian.small_calls import evaluate_small
from fastmix._kernels.gaussian.small_calls import LOGARITHMS, SHARES


def _if_small(
    table: Array,
    weights: Any,
    form: int,
    wanted: tuple[bool, bool, bool],
    means: Any,
    covariances: Any,
    factors: Any,
    type_name: str,
    n_jobs: int | None,
) -> tuple[Array, Array, Array] | None:
    check_n_jobs(n_jobs)
    kind, has_covariances = covariance.covariance_type(type_name), factors is None
    if not (has_covariances or covariances is None):
        return None
    spreads = covariances if has_covariances else factors
    return evaluate_small(
        table, kind, weights, means, spreads, wanted, form, has_covariances=has_covariances
    )


def _read_gaussians(
    n_features: int, means: Any, covariances: Any, factors: Any, type_name: str, n_jobs: int | None
) -> Gaussians:
    kind, means = covariance.covariance_type(type_name), as_parameter(means, "means")
    if (covariances is None) == (factors is None):
        raise ValueError("Pass either covariances or precisions_cholesky, and not both.")
    if means.ndim > 2 or means.shape[-1] != n_features or not means.size:
        raise ValueError(
            f"means should have the shape (n_components, {n_features}) to match the "
            f"{n_features} features of X, but has {means.shape}."
        )
    name = "covariances" if factors is None else "precisions_cholesky"
    values = as_parameter(covariances if factors is None else factors, name)
    if means.ndim == 1:
        means, shape = means[None], kind.shape(1, n_features)
        values = (
            values.reshape(shape) if values.shape == shape[1:] and not kind.is_shared else values
        )
    if factors is None:
        return from_covariances(kind, means, values, name, n_jobs)
    return from_factors(kind, means, values, name)


@names_columns
def log_density(
    X: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike | None = None,
    covariance_type: str = "full",
    *,
    precisions_cholesky: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Log density of each row under each Gaussian.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    means : array-like of shape (n_components, n_features) or (n_features,)
    covariances : array-like, optional
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for
        "tied", (n_components, n_features) for "diag" and (n_components,) for "spherical". With a
        single mean, the component axis may be left out.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    precisions_cholesky : array-like, optional
        Instead of `covariances`, and in the same shape: triangular F with F F^T the precision.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    ndarray of shape (n_samples, n_components), or (n_samples,) for a single mean
        float32 if X is, else float64.
    """
    table, model = as_table(X), (means, covariances, precisions_cholesky, covariance_type, n_jobs)
    if found := _if_small(table, 0.0, LOGARITHMS, (True, False, False), *model):
        return found[0]
    gaussians = _read_gaussians(table.shape[1], *model)
    densities = evaluate(
        table, gaussians, np.zeros(len(gaussians.means)), n_jobs, by_component=True
    ).by_component
    return densities[:, 0] if np.ndim(means) == 1 else densities


@names_columns
def responsibilities(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike | None = None,
    covariance_type: str = "full",
    *,
    precisions_cholesky: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, Array]:
    """Each component's probability for each row of a Gaussian mixture, and each row's score.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    weights : array-like of shape (n_components,)
        Non-negative, and summing to 1.
    means, covariances, covariance_type, precisions_cholesky, n_jobs
        As in `log_density`.

    Returns
    -------
    probabilities : ndarray of shape (n_samples, n_components)
    log_likelihoods : ndarray of shape (n_samples,)
    """
    table, model = as_table(X), (means, covariances, precisions_cholesky, covariance_type, n_jobs)
    if type(weights) is np.ndarray and (
        found := _if_small(table, weights, SHARES, (True, True, False), *model)
    ):
        return found[:2]
    gaussians = _read_gaussians(table.shape[1], *model)
    log_weights = log_of(as_mixing_weights(weights, "weights", len(gaussians.means)))
    out = evaluate(table, gaussians, log_weights, n_jobs, by_component=True, scores=True)
    return out.by_component, out.scores

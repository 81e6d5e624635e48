"""Public weighted moments."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import as_parameter, check_finite
from fastmix._data.conversion import as_float_rows
from fastmix._data.errors import names_columns
from fastmix._data.reading import source_for
from fastmix._data.reductions import all_finite
from fastmix._data.tables import as_table, in_memory_together, is_plain_table
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs
from fastmix._gaussian import covariance
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.small_calls import moments_of_small


class WeightedMoments(Moments):
    """The named tuple `(mass, means, covariances)`, in float64 and scikit-learn's shapes."""

    # Shapes cannot tell tied from diag when there are as many components as features.
    covariance_type: str | None = None


WeightedMoments.__module__ = "fastmix.kernels"


def _labelled(moments: tuple[Array, ...], kind: covariance.CovarianceType) -> WeightedMoments:
    result = tuple.__new__(WeightedMoments, moments)
    result.covariance_type = kind.name
    return result


@names_columns
def weighted_moments(
    X: ArrayLike, resp: ArrayLike, covariance_type: str = "full", *, n_jobs: int | None = None
) -> WeightedMoments:
    """Each component's total weight, weighted mean and weighted covariance.

    Covariances are divided by the mass, and nothing is added to their diagonals. A component
    without mass has a mean and a covariance of zeros.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    resp : array-like of shape (n_samples, n_components)
        Non-negative weights. Rows need not sum to 1.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    WeightedMoments
        `mass` (n_components,), `means` (n_components, n_features) and `covariances`.
    """
    check_n_jobs(n_jobs)
    if not (is_plain_table(X) and is_plain_table(resp)):
        X, resp = in_memory_together(X, resp)
        X, resp = as_table(X), as_table(resp, "resp")
    table = cast(Array, X)
    weights = cast(Array, resp)
    kind = covariance.covariance_type(covariance_type)
    if len(weights) != len(table):
        raise ValueError(f"resp has {len(weights)} rows, but X has {len(table)}.")
    if found := moments_of_small(table, kind, weights):
        return _labelled(found, kind)
    source = source_for(table, None, n_jobs)
    moments = moments_under(source, kind, lambda block: as_float_rows(weights[block.span], n_jobs))
    if not all_finite(moments.covariances):
        check_finite(weights, "resp")
        raise ValueError("The covariances of X under resp overflow float64.")
    moments.means[moments.mass == 0] = 0
    return _labelled(moments, kind)


def _read_moments(moments: Any, name: str) -> Moments:
    if not isinstance(moments, tuple | list) or len(moments) != len(Moments._fields):
        raise ValueError(f"{name} must be a tuple of mass, means and covariances.")
    pairs = zip(moments, Moments._fields, strict=True)
    mass, means, covariances = (as_parameter(part, f"{name}.{field}") for part, field in pairs)
    if means.ndim != 2 or mass.shape != means.shape[:1] or (mass < 0).any():
        raise ValueError(f"{name} needs one non-negative mass for each row of its 2-D means.")
    return Moments(mass, means, covariances)


def merge_moments(a: Any, b: Any, covariance_type: str | None = None) -> WeightedMoments:
    """The moments of two sets of rows together, from the moments of each.

    Parameters
    ----------
    a, b : WeightedMoments, or tuples of mass, means and covariances
    covariance_type : {"full", "tied", "diag", "spherical"}, optional
        Needed only for hand-made tuples whose shapes fit both "tied" and "diag".

    Returns
    -------
    WeightedMoments
    """
    first, second = _read_moments(a, "a"), _read_moments(b, "b")
    if [part.shape for part in first] != [part.shape for part in second]:
        raise ValueError("a and b differ in shape: in components, features or covariance type.")
    named = [covariance_type, *(getattr(side, "covariance_type", None) for side in (a, b))]
    kinds = list({covariance.covariance_type(name) for name in named if name is not None})
    if len(kinds) > 1:
        raise ValueError(
            f"Cannot merge across the covariance types {sorted(k.name for k in kinds)}."
        )
    candidates = kinds or covariance.COVARIANCE_TYPES.values()
    fitting = [k for k in candidates if k.shape(*first.means.shape) == first.covariances.shape]
    if not fitting:
        raise ValueError(f"covariances of shape {first.covariances.shape} do not match the means.")
    if len(fitting) > 1:
        raise ValueError("These covariances could be tied or diag: pass covariance_type.")
    with np.errstate(all="ignore"):
        merged = merge(fitting[0], first, second)
    if not all(np.isfinite(part).all() for part in merged):
        raise ValueError("The merged moments of a and b overflow float64.")
    return _labelled(merged, fitting[0])

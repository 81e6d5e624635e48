"""Fitting one model to each of many tables."""

import copy
import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any, cast

from sklearn.base import clone

from fastmix._data.checks import check_integer
from fastmix._data.errors import ColumnError
from fastmix._data.progress import progress
from fastmix._data.randomness import as_seed
from fastmix._data.tables import is_dask, is_frame
from fastmix._engine.tasks import map_on_threads
from fastmix._engine.threads import check_n_jobs, thread_count
from fastmix.cluster import KMeans
from fastmix.mixture import (
    BayesianGaussianMixture,
    DegenerateFitWarning,
    GaussianMixture,
    GaussianMixtureSearch,
)

_FIT_METHODS = {
    each.fit for each in (GaussianMixture, BayesianGaussianMixture, GaussianMixtureSearch, KMeans)
}
_LARGE_CELLS = 1 << 20  # such a table has work for all the threads, and is fitted alone
_FEW_CELLS = (
    1 << 13
)  # k-means on these spends most of its time in Python, which threads cannot share
_QUOTED_TABLES, _LISTED_TABLES = 3, 20


def _groups(grouped: Any) -> dict[Any, Any]:
    """The groups of a pandas groupby, without the columns that they are grouped by."""
    groups = {key: rows for key, rows in grouped if len(rows)}
    first = next(iter(groups.values()), None)
    if first is not None and first.ndim == 1:
        return {key: rows.to_frame() for key, rows in groups.items()}
    if first is not None and (is_key := first.columns.isin(grouped.exclusions)).any():
        (kept,) = (~is_key).nonzero()
        return {key: rows.take(kept, axis=1) for key, rows in groups.items()}
    return groups


def _by_key(tables: Any) -> Mapping[Any, Any] | list[Any]:
    if isinstance(tables, Mapping):
        return tables
    if hasattr(type(tables), "ngroups"):
        return _groups(tables)
    shape, holds_objects = getattr(tables, "shape", ()), getattr(tables, "dtype", None) == "O"
    is_one_table = len(shape) == 2 or (len(shape) == 1 and not holds_objects)
    # An iterator could refill one array, which would change the tables that wait for a thread.
    if is_one_table or isinstance(tables, str) or not isinstance(tables, Collection):
        raise TypeError(
            "tables must be a sequence of tables, a mapping to tables or a pandas groupby, but is "
            f"a {type(tables).__name__}."
        )
    return dict(cast(Any, tables).items()) if is_frame(tables) else list(tables)


def _suits_a_thread(estimator: Any, table: Any) -> bool:
    """Whether fitting the table beside others saves time."""
    n_cells = math.inf if is_dask(table) else math.prod(getattr(table, "shape", ()))
    return (_FEW_CELLS if isinstance(estimator, KMeans) else 0) < n_cells <= _LARGE_CELLS


def _summary(found: dict[Any, list[Warning]], n_tables: int) -> Warning:
    """One warning for all the tables' warnings, of the most specific class among them."""
    keys, classes = list(found), [type(each) for own in found.values() for each in own]
    lines = [f"The fits of {len(keys):,} of {n_tables:,} tables gave warnings."]
    lines += [f"Table {key!r}: {' '.join(map(str, found[key]))}" for key in keys[:_QUOTED_TABLES]]
    if others := keys[_QUOTED_TABLES:]:
        more = ", ..." if len(others) > _LISTED_TABLES else ""
        lines.append(f"The others are {', '.join(map(repr, others[:_LISTED_TABLES]))}{more}")
    summary: Any = (DegenerateFitWarning if DegenerateFitWarning in classes else classes[0])(
        "\n".join(lines)
    )
    summary.by_table = found
    return summary


def fit_many(estimator: Any, tables: Any, *, n_jobs: int | None = None, verbose: int = 0) -> Any:
    """Fit a clone of the estimator to each table, several at a time.

    Each model has the bits of `clone(estimator).fit(table)` in a plain loop. A bad table raises an
    error that names its key. All warnings come as one, whose `by_table` maps keys to their own.

    Parameters
    ----------
    estimator : GaussianMixture, BayesianGaussianMixture, GaussianMixtureSearch or KMeans
    tables : sequence, mapping or pandas groupby
        Of tables that `fit` takes, of any lengths. Groups leave out the columns of their key.
    n_jobs : int, optional
        Threads. None uses the estimator's own `n_jobs`, whose default is all usable cores.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    list or dict
        The fitted models: a list for a sequence, and else a dict with the tables' keys.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import GaussianMixture, fit_many
    >>> rng = np.random.default_rng(0)
    >>> tables = {"a": rng.normal(0, 1, (300, 2)), "b": rng.normal(5, 1, (200, 2))}
    >>> fit_many(GaussianMixture(), tables)["b"].means_.round().tolist()
    [[5.0, 5.0]]
    """
    if getattr(type(estimator), "fit", None) not in _FIT_METHODS:
        raise TypeError(
            f"estimator must be one of fastmix's mixtures or its KMeans, got {estimator!r}."
        )
    template, by_key = clone(estimator), _by_key(tables)
    template._check_parameters()
    check_n_jobs(n_jobs := template.n_jobs if n_jobs is None else n_jobs)
    pairs = list(by_key.items() if isinstance(by_key, Mapping) else enumerate(by_key))
    settings, n_threads = vars(template), thread_count(n_jobs)
    mutable = {name: value for name, value in settings.items() if copy.deepcopy(value) is not value}
    seeds = [template.random_state] * len(pairs)
    if template.random_state is None:  # a loop would take NumPy's global numbers table by table
        if template._draws_one_seed:
            seeds = [as_seed(None) for _ in pairs]
        else:
            n_threads = 1
    is_alone = [
        n_threads == 1 or len(pairs) == 1 or not _suits_a_thread(template, table)
        for _, table in pairs
    ]

    def fit(place: int) -> tuple[Any, list[Warning]]:
        (key, table), model = pairs[place], object.__new__(type(template))
        own = settings | copy.deepcopy(mutable) if mutable else settings
        model.__dict__ = own | {"n_jobs": n_jobs if is_alone[place] else 1, "verbose": 0}
        if template.random_state is None:
            model.random_state = seeds[place]
        try:
            found = model._fit(table, None)
        except (ValueError, TypeError, MemoryError) as error:
            if isinstance(error, ColumnError):
                error.add_name(table)
            error.args = (f"Table {key!r}: {error}",)
            raise
        for each in filter(None, (model, getattr(model, "best_estimator_", None))):
            each.n_jobs, each.random_state = own["n_jobs"], own["random_state"]
        model.verbose = own["verbose"]
        advance()
        return model, found

    with progress(check_integer(verbose, "verbose", 0), "Fits", "tables", len(pairs)) as advance:
        shared = [place for place, alone in enumerate(is_alone) if not alone]
        done = dict(zip(shared, map_on_threads(fit, shared, n_threads), strict=True))
        results = [done.get(place) or fit(place) for place in range(len(pairs))]
    keyed = [(key, *result) for (key, _), result in zip(pairs, results, strict=True)]
    if found := {key: own for key, _, own in keyed if own}:
        warnings.warn(_summary(found, len(pairs)), stacklevel=2)
    models = {key: model for key, model, _ in keyed}
    return models if isinstance(by_key, Mapping) else list(models.values())

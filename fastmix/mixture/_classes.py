"""Choosing and fitting a mixture for each class of a table."""

from typing import Any

import numpy as np

from fastmix._data.dense import ArraySource, subset_of
from fastmix._data.randomness import as_seed
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import DIAGONAL, FAMILIES, FULL
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.degeneracy import WELL_FILLED
from fastmix.mixture._diagnosis import as_warnings, rows_needed
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._grid import Cell, Entry, fit_grid, grid_of, rank
from fastmix.mixture._pooling import pooled_gaussians
from fastmix.mixture._slopes import profile_table

_MOST_COMPONENTS = 5
_LEAST_SPARSITY = 10  # possible rows for each distinct one, if rows are not to be equal by chance


def _profile_within(columns: Columns, rows: ArraySource) -> Columns:
    """The table's profile for one class. All share a floor, so that their densities compare."""
    own = columns.copy()
    is_constant = np.fmin.reduce(rows.X) == np.fmax.reduce(rows.X)
    own.is_constant[is_constant], own.has_many_values[is_constant] = True, False
    return own


def _as_observations(rows: ArraySource, columns: Columns) -> ArraySource:
    """The rows, counted once each if they are too finely measured to be equal by chance.

    Their copies and weights then say how common a row is, but are no evidence for more parameters.
    """
    keys = rows.X.view(f"V{rows.n_features * rows.X.itemsize}").ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    with np.errstate(divide="ignore", over="ignore"):
        n_values = (columns.scales / columns.steps)[~columns.is_constant].clip(1).prod()
    if n_values < _LEAST_SPARSITY * len(firsts):
        return rows
    weights = np.bincount(groups, rows.whole().all_weights())
    distinct = ArraySource(
        rows.X[firsts],
        weights / weights.mean() if np.ptp(weights) else None,
        rows.n_jobs,
        allow_nan=rows.has_gaps,
    )
    distinct.row_numbers = rows.whole().numbers_at(firsts)
    return distinct


def _best_entry(
    template: GaussianMixture, rows: ArraySource, columns: Columns, sizes: Any, types: Any
) -> Entry:
    if sizes is None:
        most = rows.n_observations // rows_needed(FULL, rows.n_features)
        sizes = range(1, max(int(min(most, rows.n_rows, _MOST_COMPONENTS)), 1) + 1)
    names = types
    if types is None:  # a few rows cannot choose
        names = tuple(FAMILIES) if rows.n_observations >= WELL_FILLED else DIAGONAL.name
    grid = grid_of(rows, sizes, names, "covariance_type")
    best = min(fit_grid(template, rows, columns, grid), key=lambda entry: rank(entry.row, "bic"))
    if best.row["collapsed"] and types is None:  # the simplest is spherical, which mixes up units
        (best,) = fit_grid(template, rows, columns, [Cell(best.row["n_components"], DIAGONAL)])
    return best


def fit_classes(
    template: GaussianMixture,
    source: ArraySource,
    labels: Array,
    classes: Array,
    sizes: Any,
    types: Any,
) -> tuple[list[GaussianMixture], list[dict[str, Any]], list[Warning]]:
    """Each class's mixture, what was chosen for it, and any warnings. None stands for "auto"."""
    seeded = template._snapshot(random_state=as_seed(template.random_state))
    source.check_finite()
    columns, entries = profile_table(source, find_relations=True), []
    unconverged, findings = [], []
    for label, name in enumerate(classes.tolist()):
        rows = _as_observations(subset_of(source, labels == label), columns)
        try:
            entry = _best_entry(seeded, rows, _profile_within(columns, rows), sizes, types)
        except ValueError as error:
            error.args = (f"Class {name!r}: {error}",)
            raise
        model, problem, run = entry[:3]
        if types is None:  # pooling gives a collapsed component a width
            run = run._replace(may_have_collapsed=False)
        unconverged += [f"Class {name!r}: {each}" for each in model._unconverged()]
        findings += [
            f"Class {name!r}: {each}" for each in model._findings(problem, run, model).values()
        ]
        model.random_state = template.random_state
        entries.append(entry)
    models = [entry.model for entry in entries]
    chosen = [
        {key: entry.row[key] for key in ("n_components", "covariance_type")} for entry in entries
    ]
    if types is None:
        pooled = pooled_gaussians(
            [(entry.problem, entry.run.mixture) for entry in entries], source, columns
        )
        for model, gaussians in zip(models, pooled, strict=True):
            model.covariance_type = gaussians.kind.name
            model._set_parameters(model.weights_, gaussians)
    return models, chosen, as_warnings(unconverged, findings)

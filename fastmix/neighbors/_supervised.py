"""Classification and regression by nearest neighbours."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastmix._data.checks import check_option, check_output_size, is_plain_table
from fastmix._data.estimator import atomic, row_by_row
from fastmix._data.reductions import all_finite, largest, least
from fastmix._engine.memory import Array
from fastmix.neighbors._base import NeighborsBase
from fastmix.neighbors._votes import (
    Ballots,
    ClassCounts,
    cast_ballots,
    group_totals,
    totals_of_others,
    weighted_means,
    winners,
)

_BLOCK_CELLS = 1 << 22


def _is_plain_column(y: Any) -> bool:
    return type(y) is np.ndarray and y.ndim == 1 and is_plain_table(y[:, None])


def _encode(labels: Array) -> tuple[Array, Array]:
    """The classes in order, and each label's position among them."""
    if labels.dtype.kind == "i" and least(labels) >= 0 and largest(labels) < len(labels) // 2:
        is_used = np.bincount(labels) > 0  # such labels need neither a sort nor a check
        return np.flatnonzero(is_used).astype(labels.dtype), (is_used.cumsum() - 1)[labels]
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


class _Voting(MultiOutputMixin, NeighborsBase):
    _derived = ("_index", "_tallies")

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_with_targets(self, X: Any, y: Any, dtype: Any) -> Array:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self._fit_points(X)
        self._check_weights()
        if _is_plain_column(y) and all_finite(y):  # scikit-learn's checks outlast a small fit
            targets = np.asarray(y, dtype)
        else:
            targets = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        if len(targets) != self.n_samples_fit_:
            raise ValueError(
                f"Inconsistent numbers of samples: X has {self.n_samples_fit_}, y {len(targets)}."
            )
        return targets

    def _check_weights(self) -> None:
        if not (self.weights is None or callable(self.weights)):
            check_option(self.weights, "weights", ("uniform", "distance"))

    def _ballots(
        self, X: Any, cells_per_query: int, results_per_query: int
    ) -> Iterator[tuple[slice, Ballots]]:
        queries, k = self._read_queries(X), self._read_k(None, X is None)
        self._check_weights()
        check_output_size(8 * queries.shape[0] * results_per_query, "The predictions")
        index, n_jobs = self._index, self.n_jobs
        size = max(1, min(index.block_size(k), _BLOCK_CELLS // cells_per_query))
        for place, block in self._blocks(queries, size):
            for run, found in index.nearest_with_ties(block, k + (X is None), n_jobs):
                rows = slice(place.start + run.start, place.start + run.stop)
                own_rows = rows if X is None else None
                yield rows, cast_ballots(found, index.groups, k, self.weights, own_rows, n_jobs)


class KNeighborsClassifier(ClassifierMixin, _Voting):
    """Classify rows by the votes of their exactly nearest training rows.

    Rows tied at the k-th distance share the remaining votes equally, and a tied vote goes to the
    first class in `classes_`. So the order of the training rows does not matter.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable maps distances of shape (n_queries, n_neighbors) to weights of that shape.
        It may be called on a block of queries at a time. Infinite weights outvote all others.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, verbose
        As in `NearestNeighbors`, whose attributes this has too.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list with one for each output
    outputs_2d_ : bool
    """

    __module__ = "fastmix.neighbors"

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        """X has the shape (n_samples, n_features), and y (n_samples,) or (n_samples, n_outputs)."""
        targets = self._fit_with_targets(X, y, None)
        if targets.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        encoded = [_encode(column) for column in targets.reshape(len(targets), -1).T]
        self.outputs_2d_ = len(encoded) > 1
        self.classes_: Any = (
            [classes for classes, _ in encoded] if self.outputs_2d_ else encoded[0][0]
        )
        self._y = np.stack([labels for _, labels in encoded])
        self._derive()
        return self

    def _classes(self) -> list[Array]:
        self._check_fitted("classes_")
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _derive(self) -> None:
        super()._derive()
        outputs = zip(self._y, self._classes(), strict=True)
        self._tallies = [
            ClassCounts(labels, len(classes), self._index.groups) for labels, classes in outputs
        ]

    def _by_output(self, X: Any, as_shares: bool) -> list[Array]:
        sizes = [len(classes) for classes in self._classes()]
        finish = np.asarray if as_shares else winners
        blocks = [
            [
                finish(tally.shares(ballots, labels[rows]))
                for tally, labels in zip(self._tallies, self._y, strict=True)
            ]
            for rows, ballots in self._ballots(
                X, max(sizes), sum(sizes) if as_shares else len(sizes)
            )
        ]
        return [np.concatenate(output) for output in zip(*blocks, strict=True)]

    @row_by_row
    def predict(self, X: Any) -> Array:
        """A class for each row and output. With X=None, for each training row from the others."""
        outputs = zip(self._classes(), self._by_output(X, as_shares=False), strict=True)
        labels = [np.asarray(classes)[chosen] for classes, chosen in outputs]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    @row_by_row
    def predict_proba(self, X: Any) -> Any:
        """Shares of the vote, of shape (n_queries, n_classes), or a list of those by output."""
        shares = self._by_output(X, as_shares=True)
        return shares if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Voting):
    """Predict the weighted mean target of each row's exactly nearest training rows.

    Rows tied at the k-th distance share the remaining weight equally. The parameters are those of
    `KNeighborsClassifier`, and the attributes those of `NearestNeighbors`.
    """

    __module__ = "fastmix.neighbors"

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        """X has the shape (n_samples, n_features), and y (n_samples,) or (n_samples, n_outputs)."""
        self._y = np.array(self._fit_with_targets(X, y, np.float64))
        self._derive()
        return self

    def _derive(self) -> None:
        super()._derive()
        self._tallies = group_totals(self._y.reshape(len(self._y), -1), self._index.groups)

    @row_by_row
    def predict(self, X: Any) -> Array:
        """Targets for each row. With X=None, for each training row from the others."""
        self._check_fitted("_tallies")
        targets = self._y.reshape(len(self._y), -1)
        others = totals_of_others(targets, self._index.groups) if X is None else targets[:0]
        n_outputs = targets.shape[1]
        blocks = self._ballots(X, n_outputs * self._read_k(None, X is None), n_outputs)
        means = [weighted_means(ballots, self._tallies, others[rows]) for rows, ballots in blocks]
        return np.concatenate(means).reshape(-1, *self._y.shape[1:])

"""Classification and regression by nearest neighbours."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastmix._data.checks import check_option
from fastmix._data.estimator import atomic
from fastmix._engine.memory import Array
from fastmix.neighbors._base import NeighborsBase
from fastmix.neighbors._votes import (
    Ballots,
    ClassCounts,
    cast_ballots,
    group_totals,
    weighted_means,
    winners,
)

_BLOCK_CELLS = 1 << 22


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
        targets = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        if len(targets) != self.n_samples_fit_:
            raise ValueError(
                f"Inconsistent numbers of samples: X has {self.n_samples_fit_}, y {len(targets)}."
            )
        return targets

    def _check_weights(self) -> None:
        if not (self.weights is None or callable(self.weights)):
            check_option(self.weights, "weights", ("uniform", "distance"))

    def _ballots(self, X: Any, cells_per_query: int) -> Iterator[tuple[slice, Ballots]]:
        queries, k = self._read_queries(X), self._read_k(None, X is None)
        self._check_weights()
        size = max(1, min(self._index.block_size(k), _BLOCK_CELLS // cells_per_query))
        for rows, block in self._blocks(queries, size):
            own_rows = rows if X is None else None
            yield rows, cast_ballots(self._index, block, k, self.weights, own_rows, self.n_jobs)


class KNeighborsClassifier(ClassifierMixin, _Voting):
    """Classify rows by the votes of their exactly nearest training rows.

    Rows tied at the k-th distance share the remaining votes equally, and a tied vote goes to the
    first class in `classes_`. So the order of the training rows does not matter.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable maps distances of shape (n_queries, n_neighbors) to weights of that shape.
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
        check_classification_targets(targets)
        encoded = [
            np.unique(column, return_inverse=True) for column in targets.reshape(len(targets), -1).T
        ]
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

    def _by_output(self, X: Any, finish: Callable[[Array], Array]) -> list[Array]:
        blocks = [
            [
                finish(tally.shares(ballots, labels[rows]))
                for tally, labels in zip(self._tallies, self._y, strict=True)
            ]
            for rows, ballots in self._ballots(X, max(map(len, self._classes())))
        ]
        return [np.concatenate(output) for output in zip(*blocks, strict=True)]

    def predict(self, X: Any) -> Array:
        """A class for each row and output. With X=None, for each training row from the others."""
        outputs = zip(self._classes(), self._by_output(X, winners), strict=True)
        labels = [np.asarray(classes)[chosen] for classes, chosen in outputs]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Any) -> Any:
        """Shares of the vote, of shape (n_queries, n_classes), or a list of those by output."""
        shares = self._by_output(X, np.asarray)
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

    def predict(self, X: Any) -> Array:
        """Targets for each row. With X=None, for each training row from the others."""
        self._check_fitted("_tallies")
        targets = self._y.reshape(len(self._y), -1)
        blocks = self._ballots(X, targets.shape[1] * self._read_k(None, X is None))
        means = [weighted_means(ballots, self._tallies, targets[rows]) for rows, ballots in blocks]
        return np.concatenate(means).reshape(-1, *self._y.shape[1:])

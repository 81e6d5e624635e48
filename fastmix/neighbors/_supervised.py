"""Classification and regression by nearest neighbours."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from fastmix._data.checks import check_option
from fastmix._data.estimator import atomic, row_by_row
from fastmix._data.reductions import all_finite, largest
from fastmix._data.tables import check_no_dates, in_memory_together, is_plain_table
from fastmix._data.targets import check_given, check_length, encode_labels, unmasked
from fastmix._distance.groups import Groups, one_group
from fastmix._distance.ownership import Ownership
from fastmix._distance.ragged import from_table
from fastmix._distance.results import check_nearest_peak, gather_tables
from fastmix._engine.memory import Array
from fastmix._kernels.distance.lists import Neighbours
from fastmix.neighbors._base import NeighborsBase
from fastmix.neighbors._votes import Ballots, ClassCounts, TargetTotals, cast_ballots, winners

_BLOCK_CELLS = 1 << 22


def _is_plain_column(y: Any) -> bool:
    return type(y) is np.ndarray and y.ndim == 1 and is_plain_table(y[:, None])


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

    def _read_points_and_targets(self, X: Any, y: Any, dtype: Any) -> tuple[Any, Array]:
        check_given(self, y)
        X, y = in_memory_together(X, y)
        points, y = self._read_points(X), unmasked(y, "y")
        self._check_weights()
        if _is_plain_column(y) and all_finite(y):  # scikit-learn's checks outlast a small fit
            targets = np.asarray(y, dtype)
        else:
            if dtype is not None:
                check_no_dates(y, "y")
            targets = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        check_length(targets, self.n_samples_fit_)
        return points, targets

    def _scored(self, score: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        """scikit-learn's `score`, on lazy input that is read into memory in one graph."""
        X, y, sample_weight = in_memory_together(X, y, sample_weight)
        return score(X, unmasked(y, "y"), unmasked(sample_weight, "sample_weight"))

    def _tally(self, groups: Groups | None) -> Any:
        """The targets of each group, in the form that predictions need."""
        raise NotImplementedError

    def _build(self, points: Any, ownership: Ownership | None = None) -> None:
        super()._build(points, ownership)
        self._tallies = self._tally(self._index.groups)

    def _check_weights(self) -> None:
        if not (self.weights is None or callable(self.weights)):
            check_option(self.weights, "weights", ("uniform", "distance"))

    def _ballots(
        self, queries: Any, k: int, size: int, leaves_self_out: bool
    ) -> Iterator[tuple[Array, Any, Ballots]]:
        """Sets of query numbers, each with the tallies that its ballots refer to."""
        index, n_jobs, overall = self._index, self.n_jobs, None

        def cast(rows: Array, found: Neighbours, groups: Groups | None) -> Ballots:
            own_rows = rows if leaves_self_out else None
            return cast_ballots(found, groups, k, self.weights, own_rows, n_jobs)

        for place, block in self._blocks(queries, size):
            rows = np.arange(place.start, place.stop, dtype=np.int64)
            if len(tied := index.tied_with_all(block)):
                # To these, all rows are one group. Listing their ties would take quadratic time.
                if overall is None:
                    everything = one_group(index.shape[0])
                    overall = self._tally(everything)
                found = from_table(np.ones((len(tied), 1)), np.zeros((len(tied), 1), np.int64))
                yield rows[tied], overall, cast(rows[tied], found, everything)
                rows, block = np.delete(rows, tied), np.delete(block, tied, axis=0)
            if len(rows):
                for some, found in index.nearest_with_ties(block, k + leaves_self_out, n_jobs):
                    yield rows[some], self._tallies, cast(rows[some], found, index.groups)

    def _vote(
        self,
        X: Any,
        decide: Callable[[Any, Ballots], list[Array]],
        cells_per_query: int,
        bytes_per_query: int,
    ) -> list[Array]:
        """The tables that `decide(tallies, ballots)` gives rows of, for all queries."""
        queries, k = self._read_queries(X), self._read_k(None, X is None)
        self._check_weights()
        check_nearest_peak(queries.shape[0], k, bytes_per_query, self.n_jobs, "The predictions")
        n_cells = max(cells_per_query, 2 * k)  # ballots double the memory that neighbours take
        size = max(1, min(self._index.block_size(k), _BLOCK_CELLS // n_cells))
        ballots = self._ballots(queries, k, size, X is None)
        blocks = ((rows, decide(tallies, cast)) for rows, tallies, cast in ballots)
        return gather_tables(blocks, queries.shape[0])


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
        points, targets = self._read_points_and_targets(X, y, None)
        if targets.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        encoded = [encode_labels(column) for column in targets.reshape(len(targets), -1).T]
        self.outputs_2d_ = len(encoded) > 1
        self.classes_: Any = (
            [classes for classes, _ in encoded] if self.outputs_2d_ else encoded[0][0]
        )
        self._y = np.stack([labels for _, labels in encoded])
        self._build(points)
        return self

    def _tally(self, groups: Groups | None) -> list[ClassCounts]:
        return [ClassCounts(labels, int(largest(labels)) + 1, groups) for labels in self._y]

    def _classes(self) -> list[Array]:
        """Each output's classes, which may have been renamed but must be as many as fit found."""
        self._check_fitted("classes_")
        outputs = self.classes_ if len(self._tallies) > 1 else [self.classes_]
        classes = [np.asarray(names) for names in outputs]
        sizes = [tally.n_classes for tally in self._tallies]
        if [names.shape for names in classes] != [(size,) for size in sizes]:
            counts = " and ".join(map(str, sizes))
            raise ValueError(f"classes_ must hold the {counts} classes that fit found.")
        return classes

    @row_by_row
    def predict(self, X: Any) -> Array:
        """A class for each row and output. With X=None, for each training row from the others."""
        classes = self._classes()

        def decide(tallies: list[ClassCounts], ballots: Ballots) -> list[Array]:
            outputs = zip(classes, tallies, strict=True)
            labels = [names[winners(tally.shares(ballots))] for names, tally in outputs]
            return [np.column_stack(labels)] if len(labels) > 1 else labels

        row_bytes = sum(names.itemsize for names in classes)
        return self._vote(X, decide, max(map(len, classes)), row_bytes)[0]

    @row_by_row
    def predict_proba(self, X: Any) -> Any:
        """Shares of the vote, of shape (n_queries, n_classes), or a list of those by output."""
        n_cells = sum(map(len, self._classes()))
        shares = self._vote(
            X, lambda tallies, ballots: [t.shares(ballots) for t in tallies], n_cells, 8 * n_cells
        )
        return shares if len(shares) > 1 else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows whose labels are all predicted rightly."""
        return self._scored(super().score, X, y, sample_weight)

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
        points, targets = self._read_points_and_targets(X, y, np.float64)
        self._y = np.array(targets)
        self._build(points)
        return self

    def _tally(self, groups: Groups | None) -> TargetTotals:
        return TargetTotals(self._y.reshape(len(self._y), -1), groups)

    @row_by_row
    def predict(self, X: Any) -> Array:
        """Targets for each row. With X=None, for each training row from the others."""
        self._check_fitted("_tallies")
        n_outputs = self._tallies.totals.shape[1]
        n_cells = n_outputs * self._read_k(None, X is None)
        (means,) = self._vote(
            X, lambda totals, ballots: [totals.means(ballots)], n_cells, 8 * n_outputs
        )
        return means.reshape(-1, *self._y.shape[1:])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions."""
        return self._scored(super().score, X, y, sample_weight)

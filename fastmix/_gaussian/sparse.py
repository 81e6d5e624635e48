"""Sparse E-steps: listing each row's candidates, and summarising rows under only those."""

import functools
import math
from typing import Any

import numpy as np

from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array, aligned_zeros, reused, strip_lanes
from fastmix._engine.target import BLOCK, CACHE_LINE, STRIP
from fastmix._engine.threads import round_up, split
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.estimation import Summariser, Summary
from fastmix._gaussian.moments import most_parts, read_sums, zero_sums
from fastmix._gaussian.packing import PackedModel, pack_model, prepare_launch
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, rough_plan
from fastmix._kernels.gaussian.candidates import (
    WORD_ROWS,
    Candidates,
    list_candidates,
    mark_candidates,
)
from fastmix._kernels.gaussian.noise import LOG_VOLUME, LOG_WEIGHT
from fastmix._kernels.gaussian.passes import Input
from fastmix._kernels.gaussian.sparse_pass import Batch, expect_and_sum_pairs
from fastmix._kernels.gaussian.workspace import padded_features, workspace

PAIR_BYTES = 2
BLOCK_COST = 1e4  # cycles for each row, by which every sparse pass gets the same blocks
_BATCH_BYTES = {False: 1 << 19, True: 1 << 21}  # by whether there are matrices
_MOST_BATCH_ROWS = 1 << 14
_PAIRS_PER_TABLE = 300  # fewer would not repay zeroing and merging a part's sums

Listing = dict[int, Candidates]  # by the start of their block


def _lanes(plan: Plan) -> int:
    return strip_lanes(plan.origin.dtype) // STRIP


def _density_cycles(has_matrices: bool, plan: Plan) -> float:
    """For one row and one component, with rows along the lanes."""
    n_features = len(plan.origin)
    return 0.7 * (has_matrices * n_features**2 / 2 + 2 * n_features + 20) / _lanes(plan)


def dense_cycles(kind: CovarianceType, plan: Plan, n_components: int) -> float:
    """The cost of a row in a dense pass, as measured beside `sparse_cycles`."""
    if kind.has_matrices and not plan.is_expanded:  # which leaves out the moments of far rows
        return 1.6 * n_components * _density_cycles(True, plan)
    shared = _density_cycles(True, plan) if kind.has_matrices else 0
    return 2 * (shared + n_components * _density_cycles(False, plan))


def sparse_cycles(kind: CovarianceType, plan: Plan) -> tuple[float, float]:
    """The cost of a row in a sparse pass, and that of each of its candidates."""
    n_features = len(plan.origin)
    n_vectors = -(-n_features // _lanes(plan))
    if kind.has_matrices:
        return 10 + 3 * n_vectors, 15 + 2 * n_features + 2.6 * _density_cycles(True, plan)
    return 10 + 3 * n_vectors, 15 + 5 * n_vectors


def _width(kind: CovarianceType, plan: Plan) -> int:
    """The padded length of a row in a batch."""
    if kind.has_matrices:
        return padded_features(len(plan.origin))
    return round_up(len(plan.origin), max(_lanes(plan), BLOCK))


def _batch_rows(kind: CovarianceType, plan: Plan, n_rows: int) -> int:
    """A size that stays in cache, and that gives a power of two of batches."""
    row_bytes = _width(kind, plan) * plan.origin.itemsize
    most = min(max(_BATCH_BYTES[kind.has_matrices] // row_bytes, WORD_ROWS), _MOST_BATCH_ROWS)
    n_batches = 1 << max((n_rows - 1) // most, 1).bit_length()
    return round_up(-(-n_rows // n_batches), WORD_ROWS)


class CandidateFinder:
    """Finds rows' components within `margin` of their highest log density."""

    def __init__(
        self,
        gaussians: Gaussians,
        log_weights: Array,
        plan: Plan,
        margin: float,
        n_jobs: int | None,
    ) -> None:
        self.kind, self.count = gaussians.kind, len(gaussians.means)
        self.plan, self.margin, self.n_jobs = plan, margin, n_jobs
        self.rough = rough_plan(gaussians, plan)
        self.model = pack_model(gaussians, log_weights, self.rough).model

    def _marked(self, block: RowBlock, batch_rows: int) -> tuple[Array, Array]:
        """The marks, and their count for each batch and component, with a last column of zeros."""
        division, data, work = prepare_launch(block, self.kind, self.rough, self.count, self.n_jobs)
        n_batches = -(-block.n_rows // batch_rows)
        n_launches = max(min(division.n_launches, n_batches // division.n_workers), 1)
        division = division._replace(part_size=batch_rows, n_parts=n_batches, n_launches=n_launches)
        marks = np.zeros((-(-block.n_rows // WORD_ROWS), self.count), np.int64)
        counts = np.zeros((n_batches, self.count + 1), np.int64)
        mark_candidates(division, data, self.model, self.margin, work, marks, counts)
        return marks, counts

    def mean_count(self, block: RowBlock) -> float:
        """The candidates that these rows have on average."""
        return self._marked(block, WORD_ROWS)[1].sum() / block.n_rows

    def _candidates_in(self, block: RowBlock) -> Candidates:
        size = _batch_rows(self.kind, self.plan, block.n_rows)
        marks, counts = self._marked(block, size)
        lengths = -(-counts // BLOCK) * BLOCK
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        found = Candidates(size, starts, np.full(starts[-1, -1] + WORD_ROWS, size, np.int16))
        cycles = 10 * len(found.rows) / len(starts)
        list_candidates(split(len(starts), cycles, self.n_jobs), marks, found)
        return found

    def listing(self, source: LocalSource, most_per_row: float) -> Listing | None:
        """The candidates of all the rows, or None if they are too many."""
        listing, room = {}, most_per_row * source.n_rows
        for block in source.blocks(BLOCK_COST):
            listing[block.start] = self._candidates_in(block)
            if (room := room - len(listing[block.start].rows)) < 0:
                return None
        return listing


@reused
def _batch(n_workers: int, n_rows: int, width: int, n_pairs: int, dtype: np.dtype) -> Batch:
    return Batch(
        aligned_zeros((n_workers, n_rows + 1, width), dtype),
        aligned_zeros((n_workers, n_pairs), dtype),
        aligned_zeros((n_workers, 3, n_rows + WORD_ROWS), dtype),
        np.zeros(width, dtype),
    )


def _widened(values: Array, width: int) -> Array:
    result = aligned_zeros((len(values), width), values.dtype)
    result[:, : values.shape[1]] = values
    return result


def _expect_block(
    kind: CovarianceType,
    packed: PackedModel,
    listing: Listing,
    cutoff: float,
    plan: Plan,
    references: Array,
    n_jobs: int | None,
    block: RowBlock,
) -> Summary:
    candidates, (count, width), dtype = listing[block.start], references.shape, plan.origin.dtype
    n_batches, n_pairs, n_features = len(candidates.starts), len(candidates.rows), len(plan.origin)
    limit = max(
        2, min(most_parts(kind, plan, count, block.n_rows), n_pairs // (_PAIRS_PER_TABLE * count))
    )
    division = split(
        n_batches, sparse_cycles(kind, plan)[1] * n_pairs / n_batches, n_jobs, max_parts=limit
    )
    most_pairs = int((candidates.starts[:, -1] - candidates.starts[:, 0]).max()) + WORD_ROWS
    line = CACHE_LINE // dtype.itemsize
    # An odd number of cache lines, so that the same features of many rows do not compete for sets.
    stride = width if kind.has_matrices or width % (2 * line) else width + line
    batch = _batch(
        division.n_workers, candidates.batch_rows, stride, 1 << most_pairs.bit_length(), dtype
    )
    work = workspace(division.n_workers, n_features, 0, 1, dtype, False)
    sums, totals = (
        zero_sums(kind, plan, references, division.n_parts),
        np.empty((division.n_parts, 2)),
    )
    noise = packed.noise[LOG_WEIGHT] - packed.noise[LOG_VOLUME] if len(packed.noise) else -math.inf
    data = Input(block.X, block.weights, plan.origin, count, 0)
    expect_and_sum_pairs(
        division, data, candidates, packed.model, noise, cutoff, batch, work, sums, totals
    )
    score, noise_mass = map(sum, totals.T.tolist())
    moments = read_sums(sums, kind, plan, references, n_jobs)
    return Summary(
        moments,
        score + packed.shift * (block.weights.sum() if len(block.weights) else block.n_rows),
        noise_mass,
    )


def expected_among(
    listing: Listing, cutoff: float, gaussians: Gaussians, log_weights: Array, n_jobs: int | None
) -> Summariser:
    """Summarise rows under the responsibilities of their candidates. The plan is not expanded."""
    kind = gaussians.kind

    def prepare(plan: Plan, references: Array) -> Any:
        packed, width = pack_model(gaussians, log_weights, plan), _width(kind, plan)
        if not kind.has_matrices:
            offsets, *by_feature = packed.model
            model = type(packed.model)(offsets, *(_widened(part, width) for part in by_feature))
            packed, references = packed._replace(model=model), _widened(references, width)
        return functools.partial(
            _expect_block, kind, packed, listing, cutoff, plan, references, n_jobs
        )

    return prepare

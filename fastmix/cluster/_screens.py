"""Which codes screen the centres, and packing the centres for them. It affects only the time."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT64
from fastmix._data.reductions import largest
from fastmix._data.sources import RowBlock, RowSource
from fastmix._data.sparse import SparseSource
from fastmix._distance.packing import FEWEST_FRAME_ROWS, choose_frame, pack_probes, packing_scratch
from fastmix._engine.memory import Array, aligned_zeros, read_only
from fastmix._engine.target import HAS_BYTE_DOT, HAS_SHORT_DOT
from fastmix._engine.threads import round_up, split
from fastmix._kernels.distance.nearest_centre import Centres
from fastmix._kernels.distance.screen import (
    BYTE_ERROR,
    FLOOR,
    ROUNDING,
    ROUNDING_PER_FEATURE,
    WIDTH,
    BytePanels,
    FloatPanels,
    Frame,
    ShortPanels,
)
from fastmix._kernels.distance.sparse import CENTRE_LANES, SparseCentres, transpose_centres

# Where integer codes repay making them, and are still precise enough.
INTEGER_FEATURES, _INTEGER_CLUSTERS, _INTEGER_ROWS = range(12, 4096), 24, 1024
_BYTE_CELLS, _BYTE_PRODUCTS = 4096, 2e8  # of the centres, and in a pass
_MOST_IMBALANCE = 8.0


class Screen(NamedTuple):
    frame: Frame
    codes: type = FloatPanels
    pilot: RowBlock | None = None  # rows to try bytes on, which can leave too many centres open
    is_settling: bool = False  # few rows move, so finer codes would prove most labels for longer


def frame_for(source: RowSource) -> Frame:
    if not isinstance(source, SparseSource):
        return choose_frame(source.preview(FEWEST_FRAME_ROWS).X, source.dtype)
    stored = np.append(source.X.values[:1000], 0)[:, None]
    scale = choose_frame(np.vstack([stored, -stored]), FLOAT64).scale
    return Frame(np.zeros(source.n_features), scale)


def screen_for(source: RowSource, n_clusters: int, frame: Frame) -> Screen:
    """The coarsest codes that may suit these sizes."""
    if (
        not HAS_SHORT_DOT
        or source.is_sparse
        or source.n_features not in INTEGER_FEATURES
        or n_clusters < _INTEGER_CLUSTERS
        or source.n_rows < _INTEGER_ROWS
    ):
        return Screen(frame)
    n_cells = n_clusters * source.n_features
    if not HAS_BYTE_DOT or n_cells < _BYTE_CELLS or n_cells * source.n_rows < _BYTE_PRODUCTS:
        return Screen(frame, ShortPanels)
    return Screen(frame, BytePanels, source.preview())


def bytes_repay(
    n_clusters: int, n_features: int, measured_per_row: float, is_settling: bool
) -> bool:
    """Whether their exact distances cost less than bytes save, in rough cycles for a row."""
    cost = measured_per_row * (n_features / 2 + 40) + min(measured_per_row * 64, 1) * n_clusters / 8
    return cost < (0.1 if is_settling else 0.7) * n_clusters * n_features / 64


def _typical_squared_norm(rows: Array, frame: Frame) -> float:
    scaled = (rows - frame.origin) * frame.scale
    return float(np.median(np.einsum("ij,ij->i", scaled, scaled)))


@np.errstate(all="ignore")
def _imbalance(pilot: RowBlock, centres: Array, frame: Frame) -> float:
    """How many times longer rows are than centres, which are their averages."""
    of_rows, of_centres = (_typical_squared_norm(rows, frame) for rows in (pilot.X, centres))
    return min(math.sqrt(of_rows / of_centres), _MOST_IMBALANCE) if of_rows > of_centres > 0 else 1


def pack_dense_centres(centres: Array, screen: Screen, n_jobs: int | None) -> Centres:
    exact, row_share = read_only(centres, np.float64), 1.0
    probes = pack_probes(exact, screen.frame, screen.codes, n_jobs)
    floors, widths = probes.terms[FLOOR], probes.terms[WIDTH]
    if screen.pilot and largest(widths) < math.inf:
        # Slack moves from the rows to the centres, which shrinks its sum. See docs/numerics.md.
        imbalance = _imbalance(screen.pilot, exact, screen.frame)
        floors -= widths * ((imbalance - 1) / 2)
        widths *= imbalance
        rounding = (exact.shape[1] * ROUNDING_PER_FEATURE + ROUNDING) / BYTE_ERROR
        row_share = min(1 / imbalance + BYTE_ERROR + rounding, 1.0)
    return Centres(exact, probes, screen.frame, row_share, largest(widths))


def pack_sparse_centres(centres: Array, scale: float, n_jobs: int | None) -> SparseCentres:
    count, n_features = centres.shape
    width = round_up(count, CENTRE_LANES)
    packed = SparseCentres(
        aligned_zeros((n_features, width), np.float64), np.empty((3, width)), count, scale
    )
    division = split(width // CENTRE_LANES, 16 * n_features, n_jobs)
    rows = packing_scratch(division.n_workers, 1)[0]
    transpose_centres(division, read_only(centres, np.float64), packed, rows)
    return packed._replace(largest_norm=largest(packed.norms[0]))

"""Finding each row's candidates: the components whose densities are near its highest."""

from typing import Any, NamedTuple

from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import count_bits, first_bits, lane_bits, lanes, load, lowest_bit, maximum
from fastmix._engine.target import STRIP
from fastmix._kernels.gaussian.density import log_densities
from fastmix._kernels.gaussian.passes import Input, start_tile
from fastmix._kernels.gaussian.workspace import Workspace

WORD_ROWS = 64  # that a word of marks has bits for


class Candidates(NamedTuple):
    """For each batch of consecutive rows and each component, the rows whose candidate it is.

    Each list is padded to whole blocks with a *spare* row, whose number is `batch_rows`.
    """

    batch_rows: int  # a multiple of WORD_ROWS
    starts: Array  # (batches, components + 1): where each list is in `rows`
    rows: Array  # int16, counted from the start of their batch


@kernel
def mark_candidates(
    part: Part, data: Input, model: Any, margin: float, work: Workspace, marks: Array, counts: Array
) -> None:
    """Set a bit for each density within `margin` of its row's highest. A part is a batch."""
    worker, resp, width = part.worker, work.resp[part.worker], lanes(work.resp, STRIP)
    for start in range(part.start, part.stop, work.tile_rows):
        n_rows = min(work.tile_rows, part.stop - start)
        span = start_tile(data, start, n_rows, work, worker)
        log_densities(model, work, worker, len(data.origin), span)
        for t in range(0, span, width):
            highest = load(resp, (0, t), 1, width)
            for c in range(1, data.n_components):
                highest = maximum(highest, load(resp, (c, t), 1, width))
            word, place = divmod(start + t, WORD_ROWS)
            is_real = first_bits(min(width, n_rows - t))
            for c in range(data.n_components):
                bits = ~lane_bits(load(resp, (c, t), 1, width) < highest - margin) & is_real
                marks[word, c] |= bits << place
                counts[part.number, c] += count_bits(bits)


@kernel
def list_candidates(part: Part, marks: Array, candidates: Candidates) -> None:
    """Write each batch's lists, over spare rows."""
    n_words = candidates.batch_rows // WORD_ROWS
    for batch in range(part.start, part.stop):
        own = marks[batch * n_words : (batch + 1) * n_words]
        for c in range(marks.shape[1]):
            place = candidates.starts[batch, c]
            for word in range(len(own)):
                bits = own[word, c]
                while bits:
                    candidates.rows[place] = word * WORD_ROWS + lowest_bit(bits)
                    bits, place = bits & bits - 1, place + 1

"""Brute-force search: every panel meets a group of queries while it is in cache."""

import math
from typing import Any

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    count_bits,
    first_bits,
    lane_bits,
    line_length,
    load,
    lowest_bit,
    prefetch,
    spread,
    store,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.distance.screen import FLOOR, PANEL, WIDTH, Probes, screen
from fastmix._kernels.distance.shortlist import (
    Points,
    Search,
    Shortlists,
    admit,
    begin,
    finish,
    guess_limit,
    tighten,
)

_ADMISSION_CYCLES = 30


@inline
def _admit_hits(
    search: Search,
    points: Points,
    q: int,
    lists: Shortlists,
    slot: int,
    worker: int,
    floors: Array,
    first_point: int,
    point_widths: Array,
    query_widths: Array,
) -> None:
    """Admit what passed the screen, for the block of queries from q on.

    `floors` has a row for each, and a spare one.
    """
    ceilings = floors[BLOCK]
    for i in range(BLOCK):
        own = load(floors, (i, 0), 1, PANEL)
        if lane_bits(own <= lists.limits[slot + i]):
            store(ceilings, (0,), own + load(point_widths, (0,), 1, PANEL) + query_widths[q + i])
            n_real = min(PANEL, search.n_points - first_point)
            guess_limit(search, lists, slot + i, ceilings, n_real, PANEL)
            hits = lane_bits(own <= lists.limits[slot + i]) & first_bits(n_real)
            lists.costs[slot + i] += count_bits(hits) * _ADMISSION_CYCLES * (search.k > 0)
            while hits:
                lane, hits = lowest_bit(hits), hits & hits - 1
                admit(lists, slot + i, first_point + lane, floors[i, lane], ceilings[lane])
            tighten(search, points, q + i, lists, slot + i, worker, PANEL)


@kernel
def search_panels(
    part: Part,
    search: Search,
    points: Points,
    lists: Shortlists,
    panels: Any,
    probes: Probes,
    stride: int,
    hits: Array,
) -> None:
    """`stride` is coprime to the panel count. Jumping by it keeps sorted rows from all passing."""
    worker, n_panels = part.worker, len(panels.codes)
    group, n_lines = (
        len(lists.limits) // len(hits),
        panels.codes.shape[1] * PANEL // line_length(panels.codes),
    )
    for first in range(part.start, part.stop, group):
        last, to_slot = min(first + group, part.stop), worker * group - first
        for q in range(first, last):
            begin(search, q, lists, q + to_slot, probes.terms[FLOOR, q])
        for q in range(last, min(last + BLOCK, first + group)):
            lists.limits[q + to_slot] = -math.inf
        # The next panel is fetched a little at a time, while this one is in use.
        p, lines_per_block = 0, min(n_lines * BLOCK // (last - first) + 1, n_lines // 4)
        for _ in range(n_panels):
            following, fetched = p + stride - n_panels * (p + stride >= n_panels), 0
            for q in range(first, last, BLOCK):
                for line in range(fetched, min(fetched + lines_per_block, n_lines)):
                    prefetch(panels.codes, (following, 0, line * line_length(panels.codes)))
                fetched += lines_per_block
                floors = screen(panels, p, probes, q, load(panels.terms, (p, FLOOR, 0), 1, PANEL))
                if lane_bits(floors <= spread(lists.limits, (q + to_slot,), BLOCK)):
                    store(hits, (worker, 0, 0), floors)
                    widths = panels.terms[p, WIDTH], probes.terms[WIDTH]
                    _admit_hits(
                        search,
                        points,
                        q,
                        lists,
                        q + to_slot,
                        worker,
                        hits[worker],
                        p * PANEL,
                        *widths,
                    )
            p = following
        for q in range(first, last):
            finish(search, points, q, lists, q + to_slot, worker)

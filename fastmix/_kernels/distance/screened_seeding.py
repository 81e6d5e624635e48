"""Rounds of greedy k-means++ in which a screen finds the few rows that a trial seed could take."""

from typing import Any, NamedTuple

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    first_bits,
    lane_bits,
    load,
    lowest_bit,
    spread,
    store,
    total,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.distance.exact import exact_distance, fetch_row
from fastmix._kernels.distance.nearest_centre import SLIGHTLY_MORE
from fastmix._kernels.distance.screen import FLOOR, PANEL, Probes, screen

FARTHEST = 2.0**400  # in the frame: it leaves room for squares, weights and sums in float64
_LAG = 2  # panels between asking for rows and measuring them


class Reach(NamedTuple):
    """How near a block's rows are to the seeds. The first axis is the panel."""

    closest: Array  # squared distances in the frame, in float64
    limits: Array  # the same in float32, rounded up
    weights: Array  # 0 in the padding
    potentials: Array  # the weighted sums of `closest`
    hits: Array  # for each trial, a bit for each row that it may be nearer to


@inline
def _square(X: Array, row: int, trials: Array, trial: int, scale: float) -> float:
    distance = min(exact_distance(X, row, trials, trial) * scale, FARTHEST)
    return distance * distance


@kernel
def screen_seeds(
    part: Part,
    X: Array,
    panels: Any,
    trials: Array,
    probes: Probes,
    scale: float,
    reach: Reach,
    floors: Array,
    found: Array,
) -> None:
    """Find how much each trial would lower the potential. The part's last sum counts false hits."""
    own, gains = floors[part.worker], found[part.number]
    for p in range(part.start, part.stop + _LAG):
        if p < part.stop:
            limits, anywhere = load(reach.limits, (p, 0), 1, PANEL), 0
            is_real = first_bits(min(PANEL, len(X) - p * PANEL))
            for q in range(0, len(trials), BLOCK):
                block = screen(panels, p, probes, q, spread(probes.terms, (FLOOR, q), BLOCK))
                store(own, (0, 0), block + load(panels.terms, (p, FLOOR, 0), 1, PANEL))
                for i in range(BLOCK):
                    bits = lane_bits(load(own, (i, 0), 1, PANEL) < limits) & is_real
                    reach.hits[p, q + i], anywhere = bits, anywhere | bits
            while anywhere:
                fetch_row(X, p * PANEL + lowest_bit(anywhere))
                anywhere &= anywhere - 1
        earlier = p - _LAG
        for trial in range(len(trials) if earlier >= part.start else 0):
            hits = reach.hits[earlier, trial]
            while hits:
                lane, hits = lowest_bit(hits), hits & hits - 1
                square = _square(X, earlier * PANEL + lane, trials, trial, scale)
                gain = reach.closest[earlier, lane] - square
                gains[trial] += max(gain, 0.0) * reach.weights[earlier, lane]
                gains[-1] += gain <= 0


@kernel
def add_seed(part: Part, X: Array, trials: Array, winner: int, scale: float, reach: Reach) -> None:
    """Make one of the trials a seed."""
    for p in range(part.start, part.stop):
        hits = reach.hits[p, winner] & first_bits(min(PANEL, len(X) - p * PANEL))
        if hits:
            while hits:
                lane, hits = lowest_bit(hits), hits & hits - 1
                square = _square(X, p * PANEL + lane, trials, winner, scale)
                reach.closest[p, lane] = min(square, reach.closest[p, lane])
            closest = load(reach.closest, (p, 0), 1, PANEL)
            store(reach.limits, (p, 0), closest * SLIGHTLY_MORE)
            reach.potentials[p] = total(closest * load(reach.weights, (p, 0), 1, PANEL))

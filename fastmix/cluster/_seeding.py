"""Greedy k-means++ seeding."""

import math
from collections.abc import Callable

import numpy as np

from fastmix._data.sources import RowSource
from fastmix._distance.packing import may_hold_non_finite, pack_panels
from fastmix._engine.memory import Array, aligned_zeros
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import round_up, split
from fastmix._kernels.distance.screen import PANEL, FloatPanels
from fastmix._kernels.distance.seeding import try_seeds
from fastmix.cluster._passes import sparse_squares
from fastmix.cluster._screens import frame_for, pack_sparse_centres

_FARTHEST = 1e30  # leaves room for weights and sums in float32


def _draw(shares: Array, closest: Array, weights: Array, uniforms: Array) -> Array:
    """Rows in proportion to `closest * weights`, whose sums by panel are `shares`."""
    running = shares.cumsum()
    targets = uniforms * running[-1]
    panels = running[:-1].searchsorted(targets, side="right")
    within = (closest[panels] * weights[panels]).cumsum(axis=1, dtype=np.float64)
    # Rounding must not push a target past the panel's last row that has any share.
    targets = np.minimum(targets - running[panels] + shares[panels], within[:, -1] * (1 - 1e-15))
    return panels * PANEL + (within > targets[:, None]).argmax(axis=1)


# Takes the candidate rows and the last winner. Updates `closest`, and returns the potentials.
Round = Callable[[Array, int], Array]


def _dense_rounds(source: RowSource, weights: Array, closest: Array) -> Round:
    block, (n_panels, n_slots, _) = source.whole(), closest.shape
    panels = pack_panels(block.X, frame_for(source), FloatPanels, source.n_jobs)
    if may_hold_non_finite(panels):
        block.check_finite()
    codes, trials = panels.codes, np.zeros((n_slots, source.n_features), np.float32)
    division = split(n_panels, 4 * n_slots * (source.n_features + 4), source.n_jobs)

    def play(candidates: Array, winner: int) -> Array:
        trials[: len(candidates)] = codes[candidates // PANEL, :, candidates % PANEL]
        potentials = np.zeros((n_panels, n_slots))
        try_seeds(division, codes, weights, trials, winner, closest, potentials)
        return potentials

    return play


def _sparse_rounds(source: RowSource, weights: Array, closest: Array) -> Round:
    scale, padded = frame_for(source).scale, np.zeros(weights.size, np.float32)

    def play(candidates: Array, winner: int) -> Array:
        trials = pack_sparse_centres(source.take(candidates), scale, source.n_jobs)
        so_far = closest[:, winner].copy()
        for slot, squares in enumerate(sparse_squares(source.whole(), trials, source.n_jobs).T):
            np.fmin(squares * scale * scale, _FARTHEST, out=padded[: source.n_rows])
            np.minimum(padded.reshape(-1, PANEL), so_far, out=closest[:, slot])
        return np.einsum("psl,pl->ps", closest, weights).astype(np.float64)

    return play


def choose_seeds(
    source: RowSource, n_clusters: int, rng: np.random.RandomState, n_trials: int | None = None
) -> Array:
    """Positions of the seeds in the source. Random numbers are used as scikit-learn uses them."""
    n_trials, n_panels = n_trials or 2 + int(math.log(n_clusters)), -(-source.n_rows // PANEL)
    weights = aligned_zeros((n_panels, PANEL), np.float32)
    weights.ravel()[: source.n_rows] = source.weights if len(source.weights) else 1
    shares = weights.sum(axis=1, dtype=np.float64)
    candidates = _draw(shares, np.ones((n_panels, 1)), weights, rng.random_sample(1))
    if n_clusters == 1:
        source.whole().check_finite()
        return candidates
    closest = aligned_zeros((n_panels, round_up(n_trials, BLOCK), PANEL), np.float32)
    closest[:, 0] = np.inf
    play = (_sparse_rounds if source.is_sparse else _dense_rounds)(source, weights, closest)
    seeds, winner = [], 0
    while True:
        potentials = play(candidates, winner)
        winner = int(np.einsum("ps->s", potentials)[: len(candidates)].argmin())
        seeds.append(candidates[winner])
        if len(seeds) == n_clusters:
            return np.array(seeds)
        candidates = _draw(
            potentials[:, winner], closest[:, winner], weights, rng.random_sample(n_trials)
        )

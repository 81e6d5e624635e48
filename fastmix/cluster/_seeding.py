"""Greedy k-means++ seeding."""

import math

import numpy as np

from fastmix._data.sources import RowBlock
from fastmix._distance.packing import choose_frame, may_hold_non_finite, pack_panels
from fastmix._engine.memory import Array, aligned_zeros
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import round_up, split
from fastmix._kernels.distance.screen import PANEL, FloatPanels
from fastmix._kernels.distance.seeding import try_seeds


def _draw(shares: Array, closest: Array, weights: Array, uniforms: Array) -> Array:
    """Rows in proportion to `closest * weights`, whose sums by panel are `shares`."""
    running = shares.cumsum()
    targets = uniforms * running[-1]
    panels = running[:-1].searchsorted(targets, side="right")
    within = (closest[panels] * weights[panels]).cumsum(axis=1, dtype=np.float64)
    # Rounding must not push a target past the panel's last row that has any share.
    targets = np.minimum(targets - running[panels] + shares[panels], within[:, -1] * (1 - 1e-15))
    return panels * PANEL + (within > targets[:, None]).argmax(axis=1)


def choose_seeds(
    block: RowBlock,
    n_clusters: int,
    random_state: np.random.RandomState,
    n_jobs: int | None,
    n_trials: int | None = None,
) -> Array:
    """Positions of the seeds in the block. Random numbers are used as scikit-learn uses them."""
    (n_rows, n_features), n_trials = block.X.shape, n_trials or 2 + int(math.log(n_clusters))
    panels = pack_panels(block.X, choose_frame(block.X, block.X.dtype), FloatPanels, n_jobs)
    if may_hold_non_finite(panels):
        block.check_finite()
    codes, n_panels, n_slots = panels.codes, len(panels.codes), round_up(n_trials, BLOCK)
    del panels
    weights = aligned_zeros((n_panels, PANEL), np.float32)
    weights.ravel()[:n_rows] = block.weights if len(block.weights) else 1
    closest = aligned_zeros((n_panels, n_slots, PANEL), np.float32)
    closest[:, 0] = 1
    shares = weights.sum(axis=1, dtype=np.float64)
    candidates = _draw(shares, closest[:, 0], weights, random_state.random_sample(1))
    closest[:, 0] = np.inf

    division = split(n_panels, 4 * n_slots * (n_features + 4), n_jobs)
    trials, seeds, winner = np.zeros((n_slots, n_features), np.float32), [], 0
    while True:
        trials[: len(candidates)] = codes[candidates // PANEL, :, candidates % PANEL]
        potentials = np.zeros((n_panels, n_slots))
        try_seeds(division, codes, weights, trials, winner, closest, potentials)
        winner = int(np.einsum("pt->t", potentials)[: len(candidates)].argmin())
        seeds.append(candidates[winner])
        if len(seeds) == n_clusters:
            return np.array(seeds)
        uniforms = random_state.random_sample(n_trials)
        candidates = _draw(potentials[:, winner], closest[:, winner], weights, uniforms)

"""Greedy k-means++ for many wide seeds: exact distances for the few rows that a screen leaves."""

import math

import numpy as np

from fastmix._data.checks import is_affordable
from fastmix._data.local import LocalSource
from fastmix._data.sources import rows_per_block
from fastmix._distance.packing import may_hold_non_finite, pack_panels, pack_probes
from fastmix._engine.memory import Array, aligned_zeros
from fastmix._engine.target import BLOCK, HAS_BYTE_DOT, HAS_SHORT_DOT
from fastmix._engine.threads import round_up, split
from fastmix._kernels.distance.screen import PANEL, BytePanels, FloatPanels, ShortPanels
from fastmix._kernels.distance.screened_seeding import Reach, add_seed, screen_seeds
from fastmix.cluster._passes import GAP
from fastmix.cluster._screens import INTEGER_FEATURES, frame_for
from fastmix.cluster._trials import by_panel

# Exact distances cost about as much as direct differences would in this many features, and in
# that many more for all the seeds together.
_EVEN_FEATURES, _EVEN_CELLS = 20, 2700
_FEWEST_SEEDS, _FEWEST_CELLS = 48, 1 << 19
_KINDS = (FloatPanels, True), (ShortPanels, HAS_SHORT_DOT), (BytePanels, HAS_BYTE_DOT)
_PATIENCE = 8  # rounds' worth of screening, which false hits may cost before the codes are refined


def suits_screened_trials(source: LocalSource, count: int) -> bool:
    """Whether few enough rows change seeds in a round, and their codes fit in memory."""
    n_cells = source.n_rows * source.n_features
    return (
        not source.is_sparse
        and count >= _FEWEST_SEEDS
        and count * (source.n_features - _EVEN_FEATURES) >= _EVEN_CELLS
        and source.n_features in INTEGER_FEATURES
        and n_cells >= _FEWEST_CELLS
        and is_affordable(4 * n_cells)
    )


class ScreenedTrials:
    """The codes affect only the time, so they are refined whenever they leave too many rows."""

    def __init__(self, source: LocalSource, n_trials: int) -> None:
        self.source, self.frame = source, frame_for(source)
        n_panels, self.n_slots = -(-source.n_rows // PANEL), round_up(n_trials, BLOCK)
        weights = by_panel(
            source.weights if source.has_weights else np.ones(source.n_rows), np.float64
        )
        self.reach = Reach(
            np.where(weights > 0, math.inf, 0),
            np.zeros(weights.shape, np.float32),
            weights,
            np.zeros(n_panels),
            np.full((n_panels, self.n_slots), -1, np.int64),
        )
        step = round_up(rows_per_block(source.n_features, 1), PANEL)
        self.spans = [slice(start, start + step) for start in range(0, source.n_rows, step)]
        self.n_seeds, self.kinds = 0, [kind for kind, is_usable in _KINDS if is_usable]
        self._refine()

    def _refine(self) -> None:
        self.kind, self.waste, self.panels = self.kinds.pop(), 0.0, []
        for rows in map(self.source.block, self.spans):
            self.panels.append(pack_panels(rows.X, self.frame, self.kind, self.source.n_jobs))
            if may_hold_non_finite(self.panels[-1]):
                rows.check_finite()

    def _reach_of(self, span: slice) -> Reach:
        return Reach(*(part[span.start // PANEL : span.stop // PANEL] for part in self.reach))

    def _gains(self, trials: Array) -> Array:
        """How much each trial would lower the potential."""
        source, sums = self.source, np.zeros(self.n_slots + GAP)
        probes = pack_probes(trials, self.frame, self.kind, source.n_jobs)
        for span, panels in zip(self.spans, self.panels, strict=True):
            X, reach = source.block(span).X, self._reach_of(span)
            division = split(
                len(reach.hits), self.n_slots * (source.n_features + 8), source.n_jobs, max_parts=16
            )
            floors = aligned_zeros((division.n_workers, BLOCK, PANEL), np.float32)
            found = np.zeros((division.n_parts, len(sums)))
            screen_seeds(
                division, X, panels, trials, probes, self.frame.scale, reach, floors, found
            )
            sums += found.sum(axis=0)
        # In rough cycles, against those of the screen.
        cost = sums[-1] * (source.n_features / 2 + 60)
        self.waste += cost / (source.n_rows * self.n_slots * panels.codes.shape[1] / 16) - 1
        self.waste = max(self.waste, 0)
        if self.waste > _PATIENCE and self.kinds:
            self._refine()
        return sums[: len(trials)]

    def add_best(self, candidates: Array) -> tuple[int, Array]:
        """See `Trials.add_best`."""
        source, trials = self.source, self.source.rows_at(candidates).X
        winner = int(self._gains(trials).argmax()) if self.n_seeds else 0
        self.n_seeds += 1
        cycles = 4 + PANEL * (source.n_features + 100) / self.n_seeds
        for span in self.spans:
            reach = self._reach_of(span)
            division = split(len(reach.hits), cycles, source.n_jobs)
            add_seed(division, source.block(span).X, trials, winner, self.frame.scale, reach)
        return winner, self.reach.potentials

    def shares(self, panels: Array) -> Array:
        """See `Trials.shares`."""
        return self.reach.closest[panels] * self.reach.weights[panels]

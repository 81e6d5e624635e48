"""Rounds of greedy k-means++: how near each row would be to a seed if a trial row became one."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock
from fastmix._distance.packing import may_hold_non_finite, pack_panels
from fastmix._engine.memory import Array, aligned_zeros
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import round_up, split
from fastmix._kernels.distance.screen import PANEL, FloatPanels
from fastmix._kernels.distance.screened_seeding import FARTHEST
from fastmix._kernels.distance.seeding import try_seeds
from fastmix.cluster._passes import sparse_squares
from fastmix.cluster._screens import frame_for, pack_sparse_centres

# Of the first seed's potential. Below it, rounding rows to float32 can move distances by 1%.
_FLOAT32_POTENTIAL = 1e-10
_CELLS_PER_READ = 1 << 20


def by_panel(values: Array, dtype: DTypeLike) -> Array:
    """One value, or one row, for each lane of whole panels. The padding is 0."""
    padded = aligned_zeros((round_up(len(values), PANEL), *values.shape[1:]), dtype)
    padded[: len(values)] = values
    return padded.reshape(-1, PANEL, *values.shape[1:])


class TooCoarseError(ArithmeticError):
    """The rows lie so near the seeds that float32 cannot tell their distances."""


class Trials(ABC):
    """Squared distances are in `dtype`, scaled by the source's frame, and grouped by panel."""

    def __init__(self, source: LocalSource, n_trials: int, dtype: np.dtype) -> None:
        self.source, self.dtype, self.frame = source, dtype, frame_for(source)
        self.n_panels, self.n_slots = -(-source.n_rows // PANEL), round_up(n_trials, BLOCK)
        self.winner, self.least_potential = 0, math.nan

    def add_best(self, candidates: Array) -> tuple[int, Array]:
        """Make a seed of the best candidate. Returns its place, and each panel's new potential."""
        potentials = self.potentials(candidates)
        totals = np.einsum("ps->s", potentials)[: len(candidates)]
        self.winner = int(totals.argmin())
        if math.isnan(self.least_potential) and self.dtype == FLOAT32:
            self.least_potential = _FLOAT32_POTENTIAL * totals[self.winner]
        if totals[self.winner] <= self.least_potential:
            raise TooCoarseError
        return self.winner, potentials[:, self.winner]

    @abstractmethod
    def potentials(self, candidates: Array) -> Array:
        """For each panel and candidate, the weighted sum of squared distances to the seeds.

        The seeds are the winners so far, of which the last had the place `winner`, and that
        candidate.
        """

    @abstractmethod
    def shares(self, panels: Array) -> Array:
        """Each row's part of these panels' potentials."""

    def _unreached(self, n_panels: int) -> Array:
        closest = aligned_zeros((n_panels, self.n_slots, PANEL), self.dtype)
        closest[:, 0] = np.inf
        return closest

    def _encode(self, rows: RowBlock) -> Array:
        """Dense rows as (panels, features, lanes)."""
        if self.dtype == FLOAT64:  # not moved to the frame's origin, which would round them
            with np.errstate(over="ignore"):
                scaled = np.clip(rows.X * np.float64(self.frame.scale), -FARTHEST, FARTHEST)
            return by_panel(scaled, FLOAT64).swapaxes(1, 2).copy()
        panels = pack_panels(rows.X, self.frame, FloatPanels, self.source.n_jobs)
        if may_hold_non_finite(panels):
            rows.check_finite()
        return panels.codes

    def _slots(self, codes: Array, rows: Array) -> Array:
        """Some encoded rows, one for each slot."""
        slots = np.zeros((self.n_slots, codes.shape[1]), self.dtype)
        slots[: len(rows)] = codes[rows // PANEL, :, rows % PANEL]
        return slots

    def _try(
        self, codes: Array, weights: Array, slots: Array, so_far: int, closest: Array
    ) -> Array:
        potentials = np.zeros((len(codes), len(slots)))
        division = split(len(codes), 4 * len(slots) * (codes.shape[1] + 4), self.source.n_jobs)
        try_seeds(division, codes, weights, slots, so_far, closest, potentials)
        return potentials


class _ResidentTrials(Trials):
    """Keeps every candidate's distances, so that the winner's need no second pass."""

    def __init__(self, source: LocalSource, n_trials: int, dtype: np.dtype) -> None:
        super().__init__(source, n_trials, dtype)
        self.rows = source.whole()
        self.weights = by_panel(self.rows.all_weights(), dtype)
        self.closest = self._unreached(self.n_panels)

    def shares(self, panels: Array) -> Array:
        return self.closest[panels, self.winner] * self.weights[panels]


class _ArrayTrials(_ResidentTrials):
    def __init__(self, source: LocalSource, n_trials: int, dtype: np.dtype) -> None:
        super().__init__(source, n_trials, dtype)
        self.codes = self._encode(self.rows)

    def potentials(self, candidates: Array) -> Array:
        slots = self._slots(self.codes, candidates)
        return self._try(self.codes, self.weights, slots, self.winner, self.closest)


class _SparseTrials(_ResidentTrials):
    def potentials(self, candidates: Array) -> Array:
        source, scale, padded = self.source, self.frame.scale, np.zeros(self.weights.size)
        trials = pack_sparse_centres(source.rows_at(candidates).X, scale, source.n_jobs)
        so_far = self.closest[:, self.winner].copy()
        for slot, squares in enumerate(sparse_squares(self.rows, trials, source.n_jobs).T):
            np.fmin(squares * scale * scale, FARTHEST**2, out=padded[: source.n_rows])
            np.minimum(padded.reshape(-1, PANEL), so_far, out=self.closest[:, slot])
        return np.einsum("psl,pl->ps", self.closest, self.weights)


class _MappedTrials(Trials):
    """Keeps one distance for each row, and finds the rest again with the bits of an array's."""

    def __init__(self, source: LocalSource, n_trials: int, dtype: np.dtype) -> None:
        super().__init__(source, n_trials, dtype)
        self.so_far = np.full((self.n_panels, PANEL), np.inf, dtype)
        self.slots: Array | None = None
        self.step = max(1, _CELLS_PER_READ // (PANEL * (source.n_features + self.n_slots)))

    def _read(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """The codes and weights of some panels, and distances with those so far in slot 0."""
        rows = self.source.block(slice(start * PANEL, stop * PANEL))
        codes = self._encode(rows)
        closest = self._unreached(len(codes))
        closest[:, 0] = self.so_far[start:stop]
        return codes, by_panel(rows.all_weights(), self.dtype), closest

    def potentials(self, candidates: Array) -> Array:
        winner = None if self.slots is None else self.slots[[self.winner] * BLOCK]
        chosen = self._encode(self.source.rows_at(candidates))
        self.slots = self._slots(chosen, np.arange(len(candidates)))
        potentials = np.empty((self.n_panels, self.n_slots))
        for start in range(0, self.n_panels, self.step):
            panels = slice(start, start + self.step)
            codes, weights, closest = self._read(panels.start, panels.stop)
            if winner is not None:
                self._try(codes, weights, winner, 0, closest)
                self.so_far[panels] = closest[:, 0]
            potentials[panels] = self._try(codes, weights, self.slots, 0, closest)
        return potentials

    def shares(self, panels: Array) -> Array:
        assert self.slots is not None
        parts = zip(*(self._read(panel, panel + 1) for panel in panels.tolist()), strict=True)
        codes, weights, closest = map(np.concatenate, parts)
        self._try(codes, weights, self.slots, 0, closest)
        return closest[:, self.winner] * weights


def trials_for(source: LocalSource, n_trials: int, *, is_exact: bool) -> Trials:
    """Trials in float64 if `is_exact` or the rows are sparse, and else in float32."""
    if source.is_sparse:
        return _SparseTrials(source, n_trials, FLOAT64)
    kind = _ArrayTrials if source.is_resident else _MappedTrials
    return kind(source, n_trials, FLOAT64 if is_exact else FLOAT32)

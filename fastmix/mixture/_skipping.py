"""Which passes of a run are sparse, and when their candidates are listed again."""

import math

from fastmix._data.checks import is_affordable
from fastmix._data.local import LocalSource
from fastmix._engine.memory import Array
from fastmix._gaussian.estimation import Summariser
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan
from fastmix._gaussian.sparse import (
    PAIR_BYTES,
    CandidateFinder,
    Listing,
    dense_cycles,
    expected_among,
    sparse_cycles,
)

_MOST_COST = 0.6  # of a sparse pass, over a dense one's: listing must be paid for too
_LEAST_CYCLES = 2e7  # of a dense pass: a shorter one is mostly Python
_CUTOFF, _MARGIN = 2, 3  # in log density: see `Skipping.__init__`
_SHORTEST_GAP, _LISTING_PASSES = 4, 4  # the last is what a listing costs
_SLOWED = 0.7


class Skipping:
    """Keeps a run's candidates, and says which of its passes use them.

    They are listed again once a step gains less than the average since the last listing, counting
    its cost. They are never kept for more than half as many passes as came before.
    """

    def __init__(self, source: LocalSource, tolerance: float) -> None:
        self.source, self.is_over = source, False
        self.listing: Listing | None = None
        # A step's squared length errs by about the square of the shares that are left out.
        self.cutoff = math.log(tolerance) / 2 - _CUTOFF
        self.margin = _MARGIN - self.cutoff  # so that shares can grow between two listings
        self.n_passes = self.age = self.gap = 0  # the last two count passes since a listing
        self.gained = 0.0

    def _most_candidates(self, gaussians: Gaussians, plan: Plan) -> float:
        """For each row, so that sparse passes pay and their lists are no larger than the rows."""
        source, kind = self.source, gaussians.kind
        dense = dense_cycles(kind, plan, len(gaussians.means))
        if dense * source.n_rows < _LEAST_CYCLES:
            return 0
        per_row, per_pair = sparse_cycles(kind, plan)
        room = source.n_features * source.dtype.itemsize / PAIR_BYTES
        return min((_MOST_COST * dense - per_row) / per_pair, room)

    def _listed(self, gaussians: Gaussians, log_weights: Array, plan: Plan) -> Listing | None:
        source, most = self.source, self._most_candidates(gaussians, plan)
        if most < 1:
            self.is_over = True
            return None
        finder = CandidateFinder(gaussians, log_weights, plan, self.margin, source.n_jobs)
        if not self.listing:
            count = finder.mean_count(source.preview())
            if count > most or not is_affordable(count * source.n_rows * PAIR_BYTES):
                return None
        self.listing = None  # its memory is freed first
        return finder.listing(source, most)

    def summariser(self, gaussians: Gaussians, log_weights: Array, plan: Plan) -> Summariser | None:
        """For the next pass, or None if that is to be dense. `plan` is that of a dense one."""
        if self.age >= self.gap and not self.is_over:
            self.listing, self.age = self._listed(gaussians, log_weights, plan), 0
        self.age += 1
        if self.listing is None:
            return None
        return expected_among(self.listing, self.cutoff, gaussians, log_weights, self.source.n_jobs)

    def note_step(self, gain: float, is_accepted: bool) -> None:
        """Take the squared length of the run's latest step, and whether the last pass gave it."""
        self.gained = gain + (self.gained if self.age > 1 else 0)
        self.n_passes += 1
        if self.age == 1 and self.listing and not is_accepted:
            self.gap = 0  # the lists are those of a mixture that was dropped
        elif self.age == 1:
            self.gap = max(_SHORTEST_GAP, self.n_passes // 2 if self.listing else self.n_passes)
        elif self.listing and gain * (self.age + _LISTING_PASSES) < _SLOWED * self.gained:
            self.gap = _SHORTEST_GAP

    def note_convergence(self) -> None:
        """Old candidates are listed again. If they were new, dense passes have the last word."""
        if self.age == 1:
            self.listing, self.is_over = None, True
        self.gap = 0

"""How long the automatic search goes on, and what it takes for a better fit."""

import functools
import math
from typing import NamedTuple

from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.plan import careful_plan, cycles_per_row
from fastmix._kernels.gaussian.search import SAME

_TRIAL, _STRICT_TRIAL = (3e-4, 25), (1e-7, 200)  # the tolerance, and the most steps
_PATIENCE, _MOST_PER_COMPONENT = 10.6, 6
_LEAST_PASSES, _PASSES_PER_MOVE = 50, 14
# Where passes are dear, the moves get these cycles, and the work of some passes over all the rows.
_CYCLES, _FULL_PASSES, _FULL_PASSES_IF_AGREED = 3e7, 2, 0.5
_NOISE = 6  # times the root of a component's parameters: what it can gain on a sample by chance


class Effort(NamedTuple):
    """The settings of one search: see `Fit` in _kernels/gaussian/fit.py."""

    trial_tolerance: float
    trial_steps: int
    patience: int
    passes_left: int
    saved_by_agreement: int
    margin: float


@functools.lru_cache(maxsize=256)
def effort_for(
    kind: CovarianceType,
    shape: tuple[int, int],
    n_observations: float,
    n_rows: int,
    n_in_all: int,
    is_strict: bool,
) -> Effort:
    """For means of this shape, on `n_rows` of a table's `n_in_all`.

    A strict search runs each trial nearly to convergence, which shows whether it will collapse.
    """
    (count, n_features), share = shape, n_rows / n_in_all
    tolerance, n_steps = _STRICT_TRIAL if is_strict else _TRIAL
    # Optima that differ by much per row are many where the rows are few and wide.
    wanted = round(_PATIENCE * count**1.5 * math.sqrt(n_features / n_observations))
    patience = min(max(wanted, count), _MOST_PER_COMPONENT * count) + 1 if count > 1 else 0
    pass_cycles = n_rows * cycles_per_row(kind, careful_plan(n_features), count)
    affordable = share * _CYCLES / pass_cycles + _FULL_PASSES / share
    passes = min(_LEAST_PASSES + _PASSES_PER_MOVE * patience, affordable) * n_steps / _TRIAL[1]
    saved = max(passes - _FULL_PASSES_IF_AGREED / share, 0) if share < 1 else 0

    n_parameters = kind.n_parameters(count, n_features) + count * n_features
    margin = max(SAME, (1 - share) * _NOISE * math.sqrt(n_parameters / count) / n_rows)
    return Effort(tolerance, n_steps, patience, int(passes), int(saved), margin)

"""The automatic floor under covariances, in the columns' own units. See docs/numerics.md."""

import math

from fastmix._engine.routine import routine
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.state import Limits
from fastmix._kernels.linalg import set_all

SMALLEST = 1e-300
OWN_SHARE = 1e-10  # of a component's own variances
POINT_SHARE = 1e-12  # of a column's squared scale: the width of copies of one row
_FLAT_SHARE = 1e-6  # the same, where all the data is flat. It outweighs any component's own share
ROUNDING_SHARE = 1e-8  # of the rounding limit: bounds the eigenvalues that widening must resolve


@routine
def make_diagonal_root(floor: Limits) -> None:
    """Count the rounded columns, and make the limit the diagonal matrix of `rounding`."""
    floor.n_rounded, floor.has_root = 0, False
    for j in range(len(floor.rounding)):
        if floor.rounding[j]:
            if len(floor.root) > 1:
                set_all(floor.root[floor.n_rounded], 0.0)
                floor.root[floor.n_rounded, j] = math.sqrt(floor.rounding[j])
            floor.n_rounded += 1


@routine
def automatic_floor(
    columns: Columns, has_matrices: bool, is_isotropic: bool, gives_way: bool, floor: Limits
) -> None:
    """Fill the floor. If it `gives_way`, no column's limit is above that column's variance."""
    added, rounding, n_varying = floor.added, floor.rounding, 0
    least_added = least_rounding = math.inf
    for j in range(len(added)):
        is_constant, square = columns.is_constant[j], columns.scales[j] * columns.scales[j]
        share = (
            _FLAT_SHARE if is_constant | (columns.is_dependent[j] & has_matrices) else POINT_SHARE
        )
        added[j], limit = share * square + SMALLEST, columns.steps[j] * columns.steps[j] / 12
        rounding[j] = limit = (
            columns.variances[j] if gives_way & (columns.variances[j] < limit) else limit
        )
        least_added = added[j] if added[j] < least_added else least_added
        if not is_constant:
            n_varying = n_varying + 1
            least_rounding = limit if limit < least_rounding else least_rounding
        if has_matrices & (columns.is_wide > columns.has_gaps):
            # Most directions have no width, so adding does the limit's job without eigenvectors.
            added[j], rounding[j] = added[j] + limit, 0.0
        if is_constant & (columns.has_gaps > 0):
            # Gaps hand a variance on to the next step, so on a constant column additions pile up.
            added[j], rounding[j] = added[j] * (POINT_SHARE / _FLAT_SHARE), added[j]
        floor.plain_added[j] = added[j]
        added[j] += ROUNDING_SHARE * rounding[j] if has_matrices else 0.0
    if is_isotropic:  # its one variance must not be swamped by the widest column
        set_all(added, least_added)
        set_all(rounding, least_rounding * n_varying / len(added) if n_varying else 0.0)
    floor.own_share = OWN_SHARE
    make_diagonal_root(floor)

"""What is degenerate about a mixture: collapsed components, and outlying rows."""

import math

from fastmix._engine.routine import routine
from fastmix._engine.struct import Struct, Table
from fastmix._engine.view import Vector
from fastmix._kernels.gaussian.columns import FLAT_LOCALLY, Columns
from fastmix._kernels.gaussian.floor import POINT_SHARE
from fastmix._kernels.gaussian.state import Rule, State

_NARROW = 1e-4  # of a column's squared scale: a fixed floor below it makes a spike
_ONLY_FLOOR = 0.9  # its share of a variance
_FEWEST_TIED = 3.5  # rows: fewer often share a rounded value by chance

WELL_FILLED = 10  # rows, at the least

SEVERALFOLD = 4  # how much a component's outliers raise its variance
MOST_OUTLIERS, _MOST_SHARE = 100, 0.05  # of a component's rows, unless they are copies of one value
_ROUNDING = 1e-15  # of the farthest offset: the error of the others
_FAR = 8  # deviations of the other rows, which few rows do not reach by chance
_DETACHED = 2  # times as far out as the next row, at the least


class Collapses(Struct):
    """Masks of the components that have collapsed, each under the first way that fits it."""

    in_any_way = Table("n_components", dtype=bool)
    on_few_rows = Table("n_components", dtype=bool)
    on_one_value = Table("n_components", "n_features", dtype=bool)
    # The columns that are linear in each other within the component.
    on_a_plane = Table("n_components", "n_features", dtype=bool)


@routine
def point_variances(columns: Columns, out: Vector) -> None:
    """For each column, the variance at or below which rows have one value."""
    for j in range(len(out)):
        step, scale = columns.steps[j], columns.scales[j]
        rounding, point = step * step / 12, 10 * POINT_SHARE * scale * scale
        out[j] = rounding if rounding > point else point


@routine
def find_collapses(
    rule: Rule,
    columns: Columns,
    state: State,
    n_observations: float,
    rows_needed: int,
    found: Collapses,
) -> bool:
    """Fill the masks, and say if any is set. On entry, `on_one_value` holds what the rows show."""
    (count, height, n_features), mass = state.covariances.shape, state.mass
    loads, points, least, has_collapsed = rule.vectors[0], rule.vectors[1], math.inf, False
    point_variances(columns, points)
    for j in range(n_features):
        least = points[j] if points[j] < least and not columns.is_constant[j] else least
    is_automatic = (
        rule.floor.own_share > 0 and not rule.fixes_covariances
    )  # else the caller chose widths
    for c in range(len(mass)):
        own = c if c < count else 0
        n_rows = mass[c] * n_observations if count == len(mass) else n_observations - len(mass) + 1
        # In about how many directions the width is the floor's, and the whole table's is not.
        n_floored = n_flat = heaviest = 0.0
        # A prior gives one row a width, and is how a spare component fades.
        is_tied, can_be_tied = False, (rule.is_variational == 0) | (n_rows > _FEWEST_TIED)
        for j in range(n_features):
            variance = state.covariances[own, j if height > 1 else 0, j]
            precision = state.precision_diagonals[own, j]
            load = (rule.floor.own_share * variance + rule.floor.added[j]) * precision
            square = columns.scales[j] * columns.scales[j]
            is_redundant = columns.is_constant[j] | (columns.is_dependent[j] & (height > 1))
            n_floored += (
                load
                + rule.floor.rounding[j] * precision
                - (is_redundant & (rule.is_isotropic == 0))
            )
            # Clusters far apart on a line are as thin beside its length, but not beside a cluster.
            is_thin = (precision * square * FLAT_LOCALLY > 1) | (not columns.has_many_values[j])
            loads[j] = load if is_thin & (not is_redundant) else 0.0
            n_flat, heaviest = n_flat + loads[j], loads[j] if loads[j] > heaviest else heaviest
            is_narrow = state.row_covariances[own, j if height > 1 else 0, j] <= (
                least if rule.is_isotropic else points[j]
            )
            # A few rows on one value are no spike if they take a width from the others.
            is_narrow &= (
                (rule.constraint.shares_shape == 0)
                | (n_rows >= WELL_FILLED)
                | (variance <= 2 * points[j])
            )
            is_narrow = (
                is_narrow | found.on_one_value[c, j]
                if is_automatic
                else is_narrow & (variance <= _NARROW * square)
            )
            found.on_one_value[c, j] = is_narrow & columns.has_many_values[j] & can_be_tied
            is_tied |= found.on_one_value[c, j]
        has_rows = not mass[c] < rule.starved_mass
        # Rows that could have had a width there are on one value, however few they are.
        # A shared volume stretches the floor, and so hides it.
        is_floored = (n_floored > 0.5) | (is_tied & (rule.constraint.shares_volume > 0))
        is_tied &= (n_rows > height + 0.5) & (n_rows > _FEWEST_TIED)
        is_few = (n_rows < rows_needed) & is_floored & (not is_tied)
        found.on_few_rows[c] = is_found = has_rows & is_few
        is_open = has_rows & (not is_found)
        for j in range(n_features):
            found.on_one_value[c, j] &= is_open
            is_found |= found.on_one_value[c, j]
        is_flat = (
            has_rows
            & (not is_found)
            & (n_flat > _ONLY_FLOOR)
            & (rule.floor.own_share > 0)
            & (rule.has_matrices > 0)
        )
        for j in range(n_features):
            found.on_a_plane[c, j] = is_flat & (loads[j] > heaviest / 1000)
        found.in_any_way[c] = is_found | is_flat
        has_collapsed |= is_found | is_flat
    return has_collapsed


@routine
def outlier_reach(
    offsets: Vector, weights: Vector, mass: float, first: float, second: float, least: float
) -> float:
    """The size of the nearest of a component's outliers in one column, or 0 if it has none.

    `offsets` are from the component's mean, and are overwritten. They include the largest, where
    `mass`, `first` and `second` are the weighted sums of powers of all. `least` is the floor.
    """
    total, whole = mass, second / mass - (first / mass) * (first / mass) + least
    farthest, reach, n_removed = 0.0, 0.0, 0
    while True:
        following, removed, count = 0.0, 0.0, 0
        for t in range(len(offsets)):
            if offsets[t] == farthest:
                offsets[t], removed, count = 0.0, removed + weights[t], count + 1
            if math.fabs(offsets[t]) > math.fabs(following):
                following = offsets[t]
        if farthest:
            mass = mass - removed
            first = first - removed * farthest
            second = second - removed * farthest * farthest
            if not mass > (total / 2 if n_removed == 0 else (1 - _MOST_SHARE - 1e-12) * total):
                break
            n_removed += count if n_removed else 1
            if n_removed > MOST_OUTLIERS:
                break
            mean = first / mass
            # Beside a huge fill value, rounding hides how the other rows differ.
            variance, noise = (
                second / mass - mean * mean,
                _ROUNDING * farthest * _ROUNDING * farthest,
            )
            variance = least + (variance if variance > noise else noise)
            last_out, first_in = math.fabs(farthest - mean), math.fabs(following - mean)
            far = _FAR * math.sqrt(variance)
            # The heavier the tail of the rest, the wider the gap that sets rows apart from it.
            is_detached = last_out >= _DETACHED * first_in * (
                first_in / far if first_in > far else 1.0
            )
            # If the rest is one value, these rows are all the spread that there is, as for a flag.
            rest_varies = first_in * first_in + noise > least
            if (whole >= SEVERALFOLD * variance) & (last_out >= far) & is_detached & rest_varies:
                reach = math.fabs(farthest)
            # Stop if even removing all the share that is left could not shrink the variance enough.
            spare = mass - (1 - _MOST_SHARE) * total
            shift = (math.fabs(first) + spare * math.fabs(following)) / (mass - spare)
            if (
                SEVERALFOLD * ((second - spare * following * following) / total - shift * shift)
                > whole
            ):
                break
        if not following:
            break
        farthest = following
    return reach

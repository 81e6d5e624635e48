"""Finding a group of badly fitted rows that deserves a component."""

import math

from fastmix._engine.routine import routine
from fastmix._engine.simd import count_bits, fill, lane_bits, load, store, total, where
from fastmix._engine.view import as_stack, head
from fastmix._kernels.distance.small_kmeans import LANES, SmallTable, read_row, squared_distances
from fastmix._kernels.gaussian.cholesky import SUCCESS, factorise
from fastmix._kernels.gaussian.fisher import squared_mahalanobis
from fastmix._kernels.gaussian.state import Rule, State
from fastmix._kernels.linalg import combine, dot, set_all

_WORST_ROWS, _WORST_ROWS_PER_FEATURE, _WORST_SHARE = 192, 4, 0.1


def n_worst_rows(n_rows: int, n_features: int, fewest: int) -> int:
    """How many of the worst fitted rows to search for a group of `fewest`, or 0 if it is futile."""
    count = min(max(_WORST_ROWS, _WORST_ROWS_PER_FEATURE * n_features), int(_WORST_SHARE * n_rows))
    return count if count >= 2 * fewest else 0


@routine
def find_group(
    rule: Rule,
    state: State,
    worst: SmallTable,
    typical: float,
    n_rows: int,
    fewest: int,
    price: float,
) -> float:
    """What a group of nearby rows would gain from a component, or 0 if none gains `price`.

    The group gets the label 1. The table's `squares` are the rows' scores, and `typical` is the
    median of all `n_rows`. This overwrites the table.
    """
    points = worst.columns
    shortfalls = worst.squares
    weights = worst.weights
    n_features = len(worst.row)
    pooled, factor, count = rule.matrices[1], rule.matrices[2], 0
    set_all(pooled.flat, 0.0)
    set_all(factor.flat, 0.0)
    for c in range(len(state.mass)):
        own = state.covariances[c if c < len(state.covariances) else 0]
        combine(pooled.flat, 1.0, pooled.flat, state.mass[c], own.flat)
        # A typical row's score, but for its component's weight, is what a new component would give.
        typical -= state.mass[c] * math.log(state.mass[c] + 1e-300)
    for row in range(worst.n_rows):
        shortfalls[row] = typical - shortfalls[row]
        count += shortfalls[row] > math.log(n_rows / worst.n_rows)
    if count < fewest or factorise(as_stack(pooled), as_stack(factor), rule.n_jobs) != SUCCESS:
        return 0.0
    for row in range(worst.n_rows):
        read_row(worst, row, worst.row)
        squared_mahalanobis(rule, factor, worst.row, state.means[0])
        for j in range(n_features):
            points[j, row] = rule.vectors[1, j]
    radius, best, gain, mass = 2 * n_features + 4 * math.sqrt(2 * n_features), -1, price, 0.0
    for row in range(worst.n_rows):
        read_row(worst, row, worst.row)
        masses = gains = fill(points, 0.0, 1, LANES)
        count = 0
        for t in range(0, worst.n_rows, LANES):
            shares = where(
                squared_distances(points, t, worst.row) < radius, load(weights, (t,), 1, LANES), 0.0
            )
            masses, gains = masses + shares, gains + shares * load(shortfalls, (t,), 1, LANES)
            count += count_bits(lane_bits(shares > 0.0))
        own_gain = total(gains) + total(masses) * math.log(total(masses) / n_rows)
        if count >= fewest and own_gain > gain:
            best, gain, mass = row, own_gain, total(masses)
    if best < 0:
        return 0.0
    read_row(worst, best, worst.row)
    for t in range(0, worst.n_rows, LANES):
        store(
            worst.labels,
            (t,),
            where(
                squared_distances(points, t, worst.row) < radius, fill(points, 1.0, 1, LANES), 0.0
            ),
        )
    # The tail of a large cluster is more scattered than a cluster, and would not score as one.
    members = head(worst.labels, worst.n_rows)
    offsets = worst.scratch[0]
    scatter = -1.0 * n_features
    size = dot(members, members)
    for j in range(n_features):
        mean = dot(members, points[j]) / size
        for row in range(worst.n_rows):
            offsets[row] = members[row] * (points[j, row] - mean)
        scatter += dot(head(offsets, worst.n_rows), offsets) / size
    gain -= mass * (scatter if scatter > 0 else 0.0) / 2
    return gain if gain > price else 0.0

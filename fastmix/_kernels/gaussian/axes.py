"""Covariances that share a volume, a shape or their axes: the M-step in an eigendecomposition.

It alternates between the variances along the axes, and rotations of each pair of axes (Flury and
Gautschi 1986; Celeux and Govaert 1995). Neither can lose likelihood.
"""

import math

from fastmix._engine.jit import inline
from fastmix._engine.routine import handle_signals, subroutine
from fastmix._engine.simd import fill, fma, load, store, total
from fastmix._engine.target import BLOCK
from fastmix._engine.view import Matrix, Stack, as_matrix
from fastmix._kernels.gaussian.state import Rule, State
from fastmix._kernels.gaussian.volumes import fit_variances
from fastmix._kernels.linalg import FIRST, NEITHER, combine, copy, eigh, multiply, set_all

_ROUNDING = 1e-15  # of each variance, for each axis: keeps a sum over the axes positive definite
# A sweep costs about as much as a pass over this many rows for each feature.
_SWEEP_ROWS, _SHARE_OF_PASS, _FREE_PRODUCTS = 20, 0.02, 200_000
_LONG = 16  # lanes, for as much of a row as they fill
_SLOW_SWEEP = 200  # features


@inline
def _products(a: Matrix, p: int, b: Matrix, q: int, start: int, stop: int, width: int) -> float:
    sums = fill(a, 0.0, 1, width)
    for t in range(start, stop, width):
        sums = fma(load(a, (p, t), 1, width), load(b, (q, t), 1, width), sums)
    return total(sums)


@inline
def _inner(a: Matrix, p: int, b: Matrix, q: int) -> float:
    middle = a.shape[1] & -_LONG
    rest = _products(a, p, b, q, middle, a.shape[1], BLOCK)
    return rest + _products(a, p, b, q, 0, middle, _LONG) if middle else rest


@inline
def _mix(rows: Matrix, p: int, q: int, cosine: float, sine: float, t: int, width: int) -> None:
    x, y = load(rows, (p, t), 1, width), load(rows, (q, t), 1, width)
    store(rows, (p, t), fma(x, cosine, y * sine))
    store(rows, (q, t), fma(x, -sine, y * cosine))


@inline
def _rotate(rows: Matrix, p: int, q: int, cosine: float, sine: float) -> None:
    for t in range(0, rows.shape[1] & -_LONG, _LONG):
        _mix(rows, p, q, cosine, sine, t, _LONG)
    for t in range(rows.shape[1] & -_LONG, rows.shape[1], BLOCK):
        _mix(rows, p, q, cosine, sine, t, BLOCK)


@inline
def _along(first: float, second: float, cross: float, cosine: float, sine: float) -> float:
    """The variance in a direction of a plane, from those along its axes and their covariance."""
    return cosine * (cosine * first + 2 * sine * cross) + sine * sine * second


@subroutine
def _pad(matrix: Matrix, out: Matrix) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            out[i, j] = matrix[i, j]


@subroutine
def _write_limit(rule: Rule) -> None:
    """Put the floor's limit into the first scratch matrix, and into the constraint."""
    limit, floor = rule.matrices[0], rule.floor
    if floor.has_root:
        root = as_matrix(floor.root, floor.n_rounded, len(limit))
        multiply(root, root, FIRST, limit)
    else:
        set_all(limit.flat, 0.0)
        for j in range(len(limit)):
            limit[j, j] = floor.rounding[j]
    _pad(limit, rule.constraint.limit)


@subroutine
def _first_axes(rule: Rule, state: State, guides: Stack) -> None:
    """Set the axes to eigenvectors in order of size: of each scatter, or of the guides' mean."""
    limit, matrix, vectors = rule.matrices[0], rule.matrices[1], rule.matrices[2]
    values, axes = rule.vectors[0], state.axes
    for c in range(len(axes)):
        copy(matrix.flat, limit.flat)
        if len(axes) == len(guides):
            combine(matrix.flat, 1.0, matrix.flat, 1.0, state.covariances[c].flat)
        for other in range(len(guides) if len(axes) < len(guides) else 0):
            combine(matrix.flat, 1.0, matrix.flat, rule.constraint.mass[other], guides[other].flat)
        eigh(matrix, values, vectors)
        for p in range(len(values)):
            rank = 0
            for q in range(len(values)):
                rank += (values[q] > values[p]) | ((values[q] == values[p]) & (q < p))
            for j in range(len(values)):
                axes[c, rank, j] = vectors[p, j]


@subroutine
def _measure(rule: Rule, state: State) -> None:
    """Find each component's scatter and limit along its axes."""
    constraint, n_sets = rule.constraint, len(state.axes)
    scatter, limits = constraint.scatter, constraint.limits
    for c in range(len(scatter)):
        own = c if c < n_sets else 0
        axes, images, limit_images = (
            state.axes[own],
            constraint.images[c],
            constraint.limit_images[own],
        )
        _pad(state.covariances[c], constraint.padded)
        multiply(axes, constraint.padded, NEITHER, images)
        if rule.floor.n_rounded and c == own:
            multiply(axes, constraint.limit, NEITHER, limit_images)
        for j in range(len(axes)):
            scatter[c, j] = _inner(axes, j, images, j)
            limits[c, j] = _inner(axes, j, limit_images, j) if rule.floor.n_rounded else 0.0
            added = 0.0
            for i in range(len(axes) if rule.floor.own_share and c == own else 0):
                added += axes[j, i] * axes[j, i] * rule.floor.added[i]
            constraint.floors[c, j] = added if c == own else constraint.floors[own, j]


@subroutine
def _turn(rule: Rule, state: State, p: int, q: int) -> float:
    """Rotate two of each set's axes to suit the variances, and return the gain per row.

    One that takes a variance below its limit must gain enough to pay for widening all of them.
    """
    constraint, gain, size = rule.constraint, 0.0, len(state.mass) // len(state.axes)
    scatter, limits, variances = constraint.scatter, constraint.limits, constraint.variances
    for own in range(len(state.axes)):
        axes, crosses = state.axes[own], constraint.crosses
        spread = skew = 0.0  # the loss is `spread cos(2 angle) + skew sin(2 angle)`
        for c in range(own, own + size):
            first, second = variances[c, p], variances[c, q]
            weight = constraint.mass[c] * ((second - first) / first / second)
            crosses[c] = cross = _inner(axes, p, constraint.images[c], q)
            spread, skew = (
                spread + weight * (scatter[c, p] - scatter[c, q]) / 2,
                skew + weight * cross,
            )
        radius = math.sqrt(spread * spread + skew * skew)
        longer = radius + math.fabs(spread)
        norm = 1 / math.sqrt(2 * radius * longer)
        cosine, sine = (
            (longer if spread < 0 else -skew) * norm,
            (-skew if spread < 0 else longer) * norm,
        )
        own_gain = (skew * skew / longer if spread < 0 else longer) / 2
        is_allowed = 0 < norm < math.inf
        if rule.floor.n_rounded:
            cross = _inner(axes, p, constraint.limit_images[own], q)
            along_p = _along(limits[own, p], limits[own, q], cross, cosine, sine)
            along_q, widening = _along(limits[own, q], limits[own, p], cross, cosine, -sine), 1.0
            for c in range(own, own + size):
                widening = (
                    along_p / variances[c, p] if along_p > widening * variances[c, p] else widening
                )
                widening = (
                    along_q / variances[c, q] if along_q > widening * variances[c, q] else widening
                )
            is_allowed &= own_gain >= (widening - 1) * len(axes) / 2
            if is_allowed:
                limits[own, p], limits[own, q] = along_p, along_q
                _rotate(constraint.limit_images[own], p, q, cosine, sine)
        if is_allowed:
            gain += own_gain
            _rotate(axes, p, q, cosine, sine)
            for c in range(own, own + size):
                _rotate(constraint.images[c], p, q, cosine, sine)
                first, second = scatter[c, p], scatter[c, q]
                scatter[c, p] = _along(first, second, crosses[c], cosine, sine)
                scatter[c, q] = _along(second, first, crosses[c], cosine, -sine)
    return gain


@subroutine
def _compose(rule: Rule, state: State) -> None:
    """Set the covariances from the axes, and the variances along them."""
    constraint, n_features = rule.constraint, state.means.shape[1]
    product = constraint.product
    for c in range(len(state.mass)):
        axes, scaled = state.axes[c % len(state.axes)], constraint.images[c]
        for j in range(n_features):
            deviation = math.sqrt(constraint.variances[c, j])
            for t in range(0, axes.shape[1], BLOCK):
                store(scaled, (j, t), load(axes, (j, t), 1, BLOCK) * deviation)
        multiply(scaled, scaled, FIRST, product)
        for i in range(n_features):
            for j in range(i):
                state.covariances[c, i, j] = state.covariances[c, j, i] = product[i, j]
            state.covariances[c, i, i] = product[i, i] * (1 + _ROUNDING * n_features)


@subroutine
def extrapolate_axes(now: State, before: State, momentum: float, out: State) -> None:
    """Give `out` the shared axes of `now`, turned further away from those of `before`.

    Rotations of one pair at a time converge slowly where the components disagree on their axes.
    """
    axes = out.axes[0]
    combine(axes.flat, 1 + momentum, now.axes.flat, -momentum, before.axes.flat)
    for p in range(len(axes)):  # Gram and Schmidt's process
        for q in range(p):
            combine(axes[p], 1.0, axes[p], -_inner(axes, p, axes, q), axes[q])
        length = math.sqrt(_inner(axes, p, axes, p))
        if not length > 0.5:  # some axes have changed places
            return
        combine(axes[p], 1 / length, axes[p], 0.0, axes[p])
    out.keeps_axes = True


@subroutine
def constrain_matrices(rule: Rule, state: State, previous: State) -> None:
    """Turn the state's scatter matrices into the family's covariances, from the previous axes."""
    count, n_features = state.means.shape
    _write_limit(rule)
    if state.keeps_axes:
        state.keeps_axes = False
    elif previous.has_axes:
        copy(state.axes.flat, previous.axes.flat)
    else:
        _first_axes(rule, state, previous.covariances)
    state.has_axes, gain = True, math.inf
    sweeps_left = _SHARE_OF_PASS * rule.n_rows / (_SWEEP_ROWS * n_features)
    sweeps_left += _FREE_PRODUCTS / (count * (n_features + 4) ** 3)
    while True:
        _measure(rule, state)
        fit_variances(rule.constraint)
        if not ((gain > rule.constraint.tolerance) & (sweeps_left > 0)):
            break
        gain, sweeps_left = 0.0, sweeps_left - 1
        for q in range(n_features):
            if n_features > _SLOW_SWEEP:
                handle_signals()
            for p in range(q):
                gain += _turn(rule, state, p, q)
    _compose(rule, state)

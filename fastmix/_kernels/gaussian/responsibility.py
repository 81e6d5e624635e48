"""From a tile's weighted log densities to responsibilities, log-likelihoods and labels."""

import numpy as np

from fastmix._engine.elementary import exp, log
from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import cast, fill, fma, lanes, load, maximum, store, total, where
from fastmix._engine.target import STRIP
from fastmix._kernels.gaussian.workspace import SCORE, WEIGHT

_DOUBLE = np.float64(0)
_POOLED_ROWS = 4  # the component count to this power must fit float32


@inline
def load_weights(weights: Array, start: int, n_rows: int, span: int, per_row: Array) -> None:
    """Empty `weights` stands for all ones. Padding rows get weight 0."""
    for t in range(0, span, lanes(per_row, STRIP)):
        store(per_row, (WEIGHT, t), fill(per_row, 1.0, 1, lanes(per_row, STRIP)))
    if len(weights):
        for t in range(n_rows):
            per_row[WEIGHT, t] = weights[start + t]
    for t in range(n_rows, span):
        per_row[WEIGHT, t] = 0


@inline
def assign_wholly(labels: Array, rows: Array, span: int, per_row: Array, resp: Array) -> None:
    """Give each row's weight to its labelled component."""
    width = lanes(resp, STRIP)
    for c in range(len(resp)):
        for t in range(0, span, width):
            store(resp, (c, t), fill(resp, 0.0, 1, width))
    for t in range(span):
        resp[labels[rows[t]], t] = per_row[WEIGHT, t]


@stage
def normalise(
    resp: Array, n_components: int, span: int, cutoff: float, per_row: Array, n_pooled: int
) -> float:
    """Turn log densities into responsibilities times row weights, and score each row.

    Shares below exp(cutoff) of a row's largest become 0. Returns the weighted sum of the scores,
    which is NaN if any row's is not finite. The first `n_pooled` rows, which need weights of 1,
    share their logarithms, so that only that sum is right for them.
    """
    width = lanes(resp, STRIP)
    peaks, product = fill(resp, 0.0, 1, width), fill(resp, 1.0, 1, width)
    weighted_scores = fill(_DOUBLE, 0.0, 1, width)
    for t in range(0, span, width):
        highest = load(resp, (0, t), 1, width)
        for c in range(1, n_components):
            highest = maximum(highest, load(resp, (c, t), 1, width))
        shares = fill(resp, 0.0, 1, width)
        for c in range(n_components):
            share = exp(load(resp, (c, t), 1, width) - highest, cutoff)
            store(resp, (c, t), share)
            shares += share
        weights = load(per_row, (WEIGHT, t), 1, width)
        scale = weights / shares
        for c in range(n_components):
            store(resp, (c, t), load(resp, (c, t), 1, width) * scale)
        peaks, product = peaks + highest, product * shares
        if (t + width) % (_POOLED_ROWS * width) and t + 2 * width <= n_pooled:
            continue
        scores = peaks + log(product)
        peaks, product = fill(resp, 0.0, 1, width), fill(resp, 1.0, 1, width)
        store(per_row, (SCORE, t), scores)
        weighted_scores = fma(cast(scores, _DOUBLE), cast(weights, _DOUBLE), weighted_scores)
    return total(weighted_scores)


@stage
def most_likely(densities: Array, n_components: int, span: int, labels: Array) -> float:
    """Label each row with its first highest density. Returns 0, or NaN if that is not finite."""
    width = lanes(densities, STRIP)
    alarm = fill(densities, 0.0, 1, width)
    for t in range(0, span, width):
        highest, label = load(densities, (0, t), 1, width), fill(densities, 0.0, 1, width)
        for c in range(1, n_components):
            density = load(densities, (c, t), 1, width)
            label = where(density > highest, c, label)
            highest = maximum(highest, density)
        store(labels, (t,), label)
        alarm += highest - highest
    return total(alarm)

"""Passes over the rows. Each carries one tile at a time through the stages that it needs."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array, read_only
from fastmix._engine.simd import fill, lanes, load, minimum, store, total
from fastmix._engine.target import STRIP
from fastmix._kernels.gaussian.density import log_densities
from fastmix._kernels.gaussian.expanded import expand
from fastmix._kernels.gaussian.noise import append_noise, leave_noise_out, score_noise
from fastmix._kernels.gaussian.responsibility import (
    assign_wholly,
    load_weights,
    most_likely,
    normalise,
)
from fastmix._kernels.gaussian.scatter import add_moments
from fastmix._kernels.gaussian.workspace import SCORE, WEIGHT, Workspace
from fastmix._kernels.tile import list_rows, load_tile, load_tile_by_column, whole_strips
from fastmix._kernels.transpose import write_transposed

NO_LABELS = read_only(np.full(1, -1, np.int32))
NO_NOISE = np.empty(0)


class Input(NamedTuple):
    X: Array
    weights: Array  # empty if all are 1
    origin: Array  # subtracted from every row; its dtype is that of the arithmetic
    n_components: int  # with any noise component, which is the last
    n_terms: int  # 0 unless the stages are those of expanded.py
    first_column: int = -1  # unless negative, X is transposed and the rows start there
    noise: Array = NO_NOISE  # packed as in noise.py


class Output(NamedTuple):
    """Results for each row. Empty arrays are not wanted."""

    by_component: Array  # responsibilities if `scores` is wanted, else log densities
    scores: Array
    labels: Array


@stage
def start_tile(data: Input, start: int, n_rows: int, work: Workspace, worker: int) -> int:
    tile, rows = work.tile[worker], work.rows[worker]
    span = whole_strips(n_rows, tile)
    list_rows(start, n_rows, span, rows)
    if data.first_column < 0:
        load_tile(data.X, rows, span, data.origin, 1.0, tile)
    else:
        load_tile_by_column(data.X, data.first_column + start, n_rows, span, data.origin, tile)
    if data.n_terms:
        expand(tile, len(data.origin), data.n_terms, span)
    load_weights(data.weights, start, n_rows, span, work.per_row[worker])
    return span


@inline
def _densities(data: Input, model: Any, work: Workspace, worker: int, span: int) -> None:
    if len(data.noise):
        score_noise(data.noise, work, worker, span)  # before any gap is filled
    log_densities(model, work, worker, len(data.origin), span)
    if len(data.noise):
        append_noise(work, worker, data.n_components - 1, span)


@kernel
def expect_and_sum(
    part: Part,
    data: Input,
    model: Any,
    labels: Array,
    cutoff: float,
    work: Workspace,
    sums: Any,
    totals: Array,
) -> None:
    """The fused pass of EM: each part's moments go to `sums`, its score and noise mass to `totals`.

    Unless the first of the `labels` is negative, each row goes wholly to its own component, and
    the model is not used.
    """
    worker, n_features, n_components = part.worker, len(data.origin), data.n_components
    resp, score, noise_mass = work.resp[worker], 0.0, 0.0
    for start in range(part.start, part.stop, work.tile_rows):
        n_rows = min(work.tile_rows, part.stop - start)
        span = start_tile(data, start, n_rows, work, worker)
        if labels[0] >= 0:
            assign_wholly(labels, work.rows[worker], span, work.per_row[worker], resp)
        else:
            _densities(data, model, work, worker, span)
            n_pooled = 0 if len(data.weights) else n_rows
            score += normalise(resp, n_components, span, cutoff, work.per_row[worker], n_pooled)
        if len(data.noise):
            noise_mass += leave_noise_out(work, worker, n_components - 1, span)
        add_moments(sums, part.number, work, worker, n_features, span)
    totals[part.number, 0], totals[part.number, 1] = score, noise_mass


@kernel
def sum_given(
    part: Part, data: Input, given: Array, zeros: Array, work: Workspace, sums: Any, alarms: Array
) -> None:
    """Add each part's moments to `sums`, under responsibilities that the caller has.

    Any that is negative or NaN sets the part's alarm.
    """
    worker, n_components = part.worker, data.n_components
    resp, per_row = work.resp[worker], work.per_row[worker]
    width = lanes(resp, STRIP)
    faults = fill(resp, 0.0, 1, width)
    for start in range(part.start, part.stop, work.tile_rows):
        span = start_tile(data, start, min(work.tile_rows, part.stop - start), work, worker)
        load_tile(given, work.rows[worker], span, zeros, 1.0, resp)
        for t in range(0, span, width):
            weights, row_mass = load(per_row, (WEIGHT, t), 1, width), fill(resp, 0.0, 1, width)
            for c in range(n_components):
                weighted = load(resp, (c, t), 1, width) * weights
                faults += minimum(0.0, weighted)
                store(resp, (c, t), weighted)
                row_mass += weighted
            store(per_row, (WEIGHT, t), row_mass)  # pooled sums need it, and it may not be 1
        add_moments(sums, part.number, work, worker, len(data.origin), span)
    alarms[part.number] = total(faults) != 0


@kernel
def evaluate(
    part: Part,
    data: Input,
    model: Any,
    shift: float,
    cutoff: float,
    work: Workspace,
    out: Output,
    alarms: Array,
) -> None:
    """Write the wanted results, with `shift` added to logarithms. Overflow sets an alarm to NaN."""
    worker, n_components, alarm = part.worker, data.n_components, 0.0
    resp, per_row, labels = work.resp[worker], work.per_row[worker], work.rows[worker]
    for start in range(part.start, part.stop, work.tile_rows):
        n_rows = min(work.tile_rows, part.stop - start)
        span = start_tile(data, start, n_rows, work, worker)
        _densities(data, model, work, worker, span)
        if len(out.labels) or not len(out.scores):
            alarm += most_likely(resp, n_components, span, labels)
            for t in range(n_rows if len(out.labels) else 0):
                out.labels[start + t] = labels[t]
        if len(out.scores):
            alarm += normalise(resp, n_components, span, cutoff, per_row, np.intp(0))
            for t in range(n_rows):
                out.scores[start + t] = per_row[SCORE, t] + shift
        if len(out.by_component):
            addend, zero = 0.0 if len(out.scores) else shift, np.intp(0)
            shape = n_rows, n_components
            write_transposed(resp, zero, shape, addend, out.by_component, (start, zero))
    alarms[part.number] = alarm

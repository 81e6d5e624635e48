"""The density of a uniform noise component (Banfield and Raftery 1993), for a tile's rows."""

import math

from fastmix._engine.jit import inline
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, lanes, load, store, total, where
from fastmix._kernels.gaussian.workspace import NOISE, WEIGHT, Workspace

# Places in a packed noise component. A log width for each feature follows them.
LOG_WEIGHT, LOG_VOLUME, LOG_WIDTHS = range(3)


@inline
def score_noise(noise: Array, work: Workspace, worker: int, span: int) -> None:
    """Put each row's weighted log density into `per_row`, or NaN if a cell is not valid."""
    tile, out, allows_gaps = work.tile[worker], work.per_row[worker], work.gaps.shape[2] > 0
    width = lanes(tile, 1)
    for t in range(0, span, width):
        alarm = known = n_gaps = fill(tile, 0.0, 1, width)
        for j in range(len(noise) - LOG_WIDTHS):
            values = load(tile, (j, t), 1, width)
            if allows_gaps:
                is_known = values <= math.inf
                known += where(is_known, fill(tile, noise[LOG_WIDTHS + j], 1, width), 0.0)
                n_gaps += where(is_known, fill(tile, 0.0, 1, width), 1.0)
                values = where(is_known, values, 0.0)
            alarm += values - values
        complete = noise[LOG_WEIGHT] - noise[LOG_VOLUME]
        store(
            out, (NOISE, t), alarm + where(n_gaps > 0.0, known * -1.0 + noise[LOG_WEIGHT], complete)
        )


@inline
def append_noise(work: Workspace, worker: int, n_gaussians: int, span: int) -> None:
    """Put those densities after the Gaussians', whose NaN they must not hide."""
    resp, width = work.resp[worker], lanes(work.resp, 1)
    for t in range(0, span, width):
        density = load(work.per_row, (worker, NOISE, t), 1, width)
        for c in range(n_gaussians):
            density = where(load(resp, (c, t), 1, width) <= math.inf, density, math.nan)
        store(resp, (n_gaussians, t), density)


@inline
def leave_noise_out(work: Workspace, worker: int, n_gaussians: int, span: int) -> float:
    """Return the noise's mass, and leave each row the Gaussians' weight, which pooled sums need."""
    resp, width = work.resp[worker], lanes(work.resp, 1)
    mass = fill(resp, 0.0, 1, width)
    for t in range(0, span, width):
        weights, mass = fill(resp, 0.0, 1, width), mass + load(resp, (n_gaussians, t), 1, width)
        for c in range(n_gaussians):
            weights += load(resp, (c, t), 1, width)
        store(work.per_row, (worker, WEIGHT, t), weights)
    return total(mass)

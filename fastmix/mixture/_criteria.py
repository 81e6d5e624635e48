"""Information criteria. Lower is better, and weights count as rows."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.parameters import Gaussians
from fastmix._kernels.gaussian.columns import Columns
from fastmix.mixture._em import Mixture

CRITERIA = ("bic", "aic", "icl")
_CYCLES_PER_PROBABILITY = 1000  # overstated, to keep each block's probabilities small


class Evidence(NamedTuple):
    log_likelihood: float
    doubt: float  # minus the log probability of the most probable labels
    n_rows: float

    def criteria(self, n_parameters: int) -> dict[str, float]:
        bic = n_parameters * math.log(self.n_rows) - 2 * self.log_likelihood
        return {
            "bic": bic,
            "aic": 2 * n_parameters - 2 * self.log_likelihood,
            "icl": bic + 2 * self.doubt,
        }


def _block_totals(
    gaussians: Gaussians, log_weights: Array, with_doubt: bool, n_jobs: int | None, block: RowBlock
) -> Array:
    found = evaluate(
        block.X,
        gaussians,
        log_weights,
        n_jobs,
        by_component=with_doubt,
        scores=True,
        row_numbers=block.row_numbers,
        allows_nan=block.allows_nan,
    )

    def total(values: Array) -> float:
        return (values * block.weights if len(block.weights) else values).sum(dtype=np.float64)

    doubt = -total(np.log(found.by_component.max(axis=1))) if with_doubt else 0.0
    return np.array([total(found.scores), doubt])


def weigh_evidence(
    source: RowSource, gaussians: Gaussians, log_weights: Array, *, with_doubt: bool = False
) -> Evidence:
    summarise = functools.partial(_block_totals, gaussians, log_weights, with_doubt, source.n_jobs)
    cost = len(log_weights) * (_CYCLES_PER_PROBABILITY if with_doubt else source.n_features)
    log_likelihood, doubt = source.reduce(summarise, operator.add, cost) * source.weight_unit
    return Evidence(float(log_likelihood), float(doubt), source.total_weight)


def rounding_penalty(
    mixture: Mixture, columns: Columns, n_rows: float, n_jobs: int | None
) -> float:
    """What a criterion gains only because the data is rounded.

    Times the step, a narrow component's densities at a column's possible values add up to more
    than 1. Without this, the best model of a count would put one component on each value.
    """
    (kind, means, covariances, _), rounded = mixture.gaussians, np.flatnonzero(columns.steps)
    if not len(rounded):
        return 0.0
    # The sum over the grid factorises, with each column taken given the coarser ones.
    order = rounded[(columns.variances[rounded] / columns.steps[rounded] ** 2).argsort()]
    if kind.has_matrices:
        factors = kind.factorise(covariances[..., order[:, None], order], n_jobs)
        variances = kind.diagonals(factors) ** -2
    else:
        variances = np.broadcast_to(kind.diagonals(covariances), means.shape)[:, order]
    widths = variances / columns.steps[order] ** 2
    totals = np.maximum(1 + 2 * np.exp(-2 * np.pi**2 * widths), (2 * np.pi * widths) ** -0.5)
    return float(2 * n_rows * (mixture.weights * np.log(totals).sum(axis=1)).sum())

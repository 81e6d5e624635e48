"""Calls on few rows in one step: each checks its parameters, packs them and runs a bound pass.

They return False for anything unusual. The general path then handles it, or words the error.
"""

import math

import numpy as np

from fastmix._engine.launch import Job, run_job
from fastmix._engine.routine import routine, subroutine
from fastmix._engine.struct import Nested, Struct, Table
from fastmix._engine.view import as_matrix, head
from fastmix._kernels.gaussian.cholesky import SUCCESS, factorise
from fastmix._kernels.gaussian.moments import MAX_SHIFT, centre_moments
from fastmix._kernels.gaussian.pack import pack
from fastmix._kernels.gaussian.state import Model
from fastmix._kernels.linalg import FIRST, multiply, set_all

_K, _D = "n_components", "n_features"
_COVARIANCES = "n_covariances", "height", _D
LOGARITHMS, WEIGHTS, SHARES = range(3)  # what a `Query`'s weights are. Shares sum to 1
_GUESS_ROWS = 64


class Query(Struct):
    """Rows, a mixture, and what it says about them."""

    X = Table("span", _D)
    weights = Table(_K)
    means = Table(_K, _D)
    covariances = Table(*_COVARIANCES)
    factors = Table(*_COVARIANCES)
    model = Nested(Model)
    job = Nested(Job)
    by_component = Table("span", _K)
    scores = Table("span")
    labels = Table("span", dtype=np.int64)
    alarms = Table(1)


@subroutine
def _factorise_if_symmetric(query: Query) -> bool:
    covariances, is_symmetric = query.covariances, True
    for c in range(len(covariances)):
        for i in range(covariances.shape[1]):
            for j in range(i):
                above, below = covariances[c, i, j], covariances[c, j, i]
                is_symmetric &= (above - below) * (above - below) <= 1e-11 * covariances[
                    c, i, i
                ] * covariances[c, j, j] and above - below < math.inf
    return is_symmetric and factorise(covariances, query.factors, 1) == SUCCESS


@routine
def answer(query: Query, n_rows: int, form: int, has_covariances: bool, has_scores: bool) -> bool:
    """Fill the results that the job is bound to, from the covariances or else from the factors."""
    weights, total = query.weights, 0.0
    for c in range(0 if form == LOGARITHMS else len(weights)):
        total, weights[c] = total + weights[c], math.log(weights[c])
    if form == SHARES and not math.fabs(total - 1) < 1e-13:
        return False
    if has_covariances and not _factorise_if_symmetric(query):
        return False
    if not pack(weights, query.means, query.factors, query.model):
        return False
    run_job(query.job, n_rows)
    logarithms = (
        head(query.scores, n_rows)
        if has_scores
        else head(query.by_component, n_rows * len(weights))
    )
    for t in range(len(logarithms)):
        logarithms[t] += query.model.shift
    return query.alarms[0] - query.alarms[0] == 0


class Weighing(Struct):
    """Rows, their responsibilities, and the moments under those."""

    X = Table("span", _D)
    resp = Table("span", _K)
    references = Table(_K, "width")
    job = Nested(Job)
    tables = Table(1, _K, "n_sums", "width")
    alarms = Table(1, dtype=bool)
    mass = Table(_K)
    means = Table(_K, _D)
    covariances = Table(*_COVARIANCES)


@routine
def weigh(weighing: Weighing, n_rows: int) -> bool:
    """Fill the moments. They are taken about the means of the first rows."""
    X, resp, references, means = weighing.X, weighing.resp, weighing.references, weighing.means
    n_first, covariances = n_rows if n_rows < _GUESS_ROWS else _GUESS_ROWS, weighing.covariances
    multiply(as_matrix(resp, n_first, len(means)), X, FIRST, means)
    for c in range(len(means)):
        mass = 0.0
        for row in range(n_first):
            mass += resp[row, c]
        for j in range(X.shape[1]):
            guess = means[c, j] / mass
            # Within rounding, the first row is better: the mean of equal values is then exact.
            references[c, j] = (
                guess if math.fabs(guess - X[0, j]) > 1e-13 * math.fabs(guess) else X[0, j]
            )
    set_all(weighing.tables.flat, 0.0)
    run_job(weighing.job, n_rows)
    centre_moments(weighing.tables[0], weighing.mass, means, covariances)
    is_accurate, (count, height, n_features) = not weighing.alarms[0], covariances.shape
    for c in range(len(means)):
        for j in range(n_features):
            shift = means[c, j]
            variance = covariances[c if c < count else 0, j if height > 1 else 0, j]
            means[c, j] = mean = references[c, j] + shift
            # A shift too small to change the reference point cannot be improved on.
            move = shift / MAX_SHIFT if mean != references[c, j] else 0.0
            is_accurate &= (
                (move * move <= variance)
                & (variance + weighing.mass[c] < math.inf)
                & (weighing.mass[c] > 0)
            )
    return is_accurate

"""Candidates, and the pass over them, against dense plain loops."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from benchmarks.naive import gaussian as naive
from fastmix._data.dense import ArraySource
from fastmix._gaussian import sparse
from fastmix._gaussian.covariance import covariance_type
from fastmix._gaussian.packing import padded
from fastmix._gaussian.parameters import Box, Gaussians
from fastmix._gaussian.plan import Plan, choose_plan
from tests.support import CONDITIONS, TOLERANCE, assert_same_gaussians, draw

MARGIN = 5
SHAPES = [(700, 1, 3), (1023, 3, 9), (1500, 8, 2), (2049, 17, 5), (3000, 32, 4)]


def as_mask(listing, n_rows, count):
    mask = np.zeros((n_rows, count), bool)
    for first, (size, starts, rows) in listing.items():
        for batch, c in np.ndindex(len(starts), count):
            own = rows[starts[batch, c] : starts[batch, c + 1]].astype(int)
            mask[first + batch * size + own[own < size], c] = True
    return mask


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_rough_arithmetic_keeps_the_candidates(kind, condition):
    X, shares, means, covariances = draw(kind, np.float64, (700, 5, 6), **CONDITIONS[condition])
    own = covariance_type(kind)
    gaussians = Gaussians(own, means, covariances, own.factorise(covariances, 1))
    finder = sparse.CandidateFinder(
        gaussians, np.log(shares), choose_plan(gaussians, X.dtype), MARGIN, None
    )
    mask = as_mask(finder.listing(ArraySource(X), np.inf), len(X), len(means))
    densities = naive.log_density(X, means, covariances, kind) + np.log(shares)
    shortfalls = densities.max(axis=1, keepdims=True) - densities
    assert mask[shortfalls < MARGIN - 0.5].all() and not mask[shortfalls > MARGIN + 0.5].any()


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("has_extras", [False, True], ids=["plain", "weights and noise"])
def test_a_pass_has_the_moments_of_the_candidates(monkeypatch, rng, kind, dtype, shape, has_extras):
    monkeypatch.setattr(sparse, "_BATCH_BYTES", {False: 30_000, True: 150_000})
    X, shares, means, covariances = draw(kind, dtype, shape, gap=3, offset=5)
    (n_rows, n_features, count), own = shape, covariance_type(kind)
    box = Box.between(np.array([X.min(axis=0), X.max(axis=0)], float)) if has_extras else None
    gaussians = Gaussians(own, means, covariances, own.factorise(covariances, 1), box)
    log_weights = np.log(np.append(0.9 * shares, 0.1) if box else shares)
    source = ArraySource(X, rng.random(n_rows) if has_extras else None)
    plan = Plan(np.full(n_features, 5, dtype), is_expanded=False)

    listing = sparse.CandidateFinder(gaussians, log_weights, plan, MARGIN, None).listing(
        source, np.inf
    )
    mask = as_mask(listing, n_rows, count)
    densities = naive.log_density(X, means, covariances, kind) + log_weights[:count]
    shortfalls = densities.max(axis=1, keepdims=True) - densities
    assert mask[shortfalls < MARGIN - 0.01].all() and not mask[shortfalls > MARGIN + 0.01].any()

    references = padded(means - 5, count, n_features, plan.origin.dtype)
    summarise = sparse.expected_among(listing, -40.0, gaussians, log_weights, None)(
        plan, references
    )
    (mass, shifts, found), score, noise_mass = summarise(source.whole())
    noise = np.full(n_rows, log_weights[-1] - box.log_volume if box else -np.inf)
    densities = np.column_stack([np.where(mask, densities, -np.inf), noise])
    weights, tolerance = source.whole().all_weights(), TOLERANCE[dtype]
    resp = scipy.special.softmax(densities, axis=1) * weights[:, None]
    right = naive.weighted_moments(X, resp[:, :-1], kind)
    assert_allclose([*mass, noise_mass], resp.sum(axis=0), tolerance)
    assert_allclose(score, weights @ scipy.special.logsumexp(densities, axis=1), tolerance)
    centres = references[:, :n_features].astype(float) + 5 + shifts
    assert_same_gaussians((centres, found), right[1:], kind, tolerance)

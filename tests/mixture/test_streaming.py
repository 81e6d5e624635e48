"""`partial_fit`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from fastmix.datasets import make_mixture
from fastmix.mixture import _streaming
from tests.helpers import (
    assert_same_mixture,
    assert_valid,
    blobs,
    parameters_of,
    through_pickle,
    variances_of,
    with_gaps,
)
from tests.support import draw

X, _ = blobs([[0, 0], [6, 6]], 3000)


def unfitted(count=2, kind="full", **options):
    return GaussianMixture(count, covariance_type=kind, random_state=0, **options)


def streamed(model, rows, n_chunks):
    for chunk in np.array_split(rows, n_chunks):
        model.partial_fit(chunk)
    return model


@pytest.mark.parametrize(("n_rows", "share"), [(4000, 0), (30_000, 0), (6000, 0.1)])
def test_one_pass_scores_like_the_batch_fit(kind, dtype, n_rows, share):
    held_out, rows = np.split(draw(kind, dtype, (3000 + n_rows, 3, 4), gap=4).X, [3000])
    rows, batch = with_gaps(rows, share), unfitted(4, kind, missing="marginalize")
    model = streamed(unfitted(4, kind, missing="marginalize"), rows, 100)
    assert model.score(held_out) > batch.fit(rows).score(held_out) - 0.02


@pytest.mark.parametrize("seed", range(2))
def test_heavily_overlapping_clusters_score_like_the_batch_fit(seed):
    drawn = make_mixture(50_000, 8, 6, overlap=0.3, random_state=seed).X
    held_out, rows = np.split(drawn, [20_000])
    model = streamed(unfitted(6), rows, 100)
    assert model.score(held_out) > unfitted(6).fit(rows).score(held_out) - 0.01


def test_a_step_blends_the_chunks_moments_with_the_past(rng, kind):
    model, chunk, weights = unfitted(2, kind, reg_covar=0).fit(X), X[:300] + 1, rng.random(300)
    old_weights, old_means, old_covariances = parameters_of(model)
    kept = (len(X) / (len(X) + weights.sum())) ** 2
    resp = naive.responsibilities(chunk, *parameters_of(model), kind)[0]
    rows, shares = [chunk], [resp * weights[:, None] * (1 - kept) / weights.sum()]
    # Four points have exactly the moments of each old component.
    for c, root in enumerate(
        np.linalg.cholesky(naive.full_covariances(old_covariances, kind, 2, 2))
    ):
        rows.append(old_means[c] + 2**0.5 * np.vstack([root.T, -root.T]))
        shares.append(np.tile(np.eye(2)[c], (4, 1)) * old_weights[c] * kept / 4)
    expected = naive.weighted_moments(np.vstack(rows), np.vstack(shares), kind)
    assert_same_mixture(model.partial_fit(chunk, sample_weight=weights), expected)


def test_the_scale_of_the_weights_does_not_matter(rng):
    models, weights = [unfitted(), unfitted()], rng.integers(3, size=len(X))
    for rows in np.split(np.arange(len(X)), 20):
        for model, factor in zip(models, [1, 1e-9], strict=True):
            model.partial_fit(X[rows], sample_weight=weights[rows] * factor)
    assert_same_mixture(models[0], parameters_of(models[1]), 1e-6)


@pytest.mark.parametrize("n_before", [300, 4000], ids=["young", "mature"])
def test_a_model_pickled_mid_stream_goes_on_identically(kind, n_before):
    model = streamed(unfitted(2, kind), X[:n_before].round(1), 5)
    loaded = through_pickle(model)
    assert_equal(*(vars(streamed(each, X[n_before:].round(1), 10)) for each in (model, loaded)))


def test_memory_is_constant():
    model = unfitted()
    first, later = (len(pickle.dumps(streamed(model, X, 30))) for _ in range(2))
    assert first == later < 3000


def test_the_reserve_of_wide_rows_is_bounded(rng, monkeypatch):
    monkeypatch.setattr(_streaming, "_MOST_RESERVE_CELLS", 100_000)
    model, chunks = unfitted(1), rng.normal(size=(8, 1000, 20))
    sizes = [len(pickle.dumps(model.partial_fit(chunk))) for chunk in chunks]
    assert 8 * 80_000 < max(sizes) < 8 * 100_000
    assert sizes[-1] < 20_000


def test_the_floor_does_not_pile_up(kind):
    model = streamed(unfitted(1, kind, reg_covar=2.0), np.zeros_like(X), 60)
    assert_allclose(variances_of(model), 2)
    assert_allclose(variances_of(model.set_params(reg_covar=3.0).partial_fit(X[:1] * 0)), 3)


@pytest.mark.parametrize("size", [1, 2, 50])
def test_a_given_model_goes_on_from_tiny_chunks(kind, size):
    rows = X + 1.7e9
    fitted = unfitted(2, kind).fit(rows)
    model = GaussianMixture.from_parameters(*parameters_of(fitted), kind)
    assert streamed(model, rows[:100], 100 // size).score(rows) > fitted.score(rows) - 0.02


def test_chunks_that_lack_a_cluster_leave_it_in_place(kind):
    rows, labels = blobs([[1000, 1000], [1100, 1000]], 3000)
    model = unfitted(2, kind).fit(rows)
    means = model.means_
    assert_valid(streamed(model, rows[labels == 0], 10), rows)
    assert_allclose(model.means_, means, atol=0.05)


def test_fit_forgets_the_stream():
    assert_equal(vars(streamed(unfitted(), X[:500], 5).fit(X)), vars(unfitted().fit(X)))


@pytest.mark.parametrize("n_before", [300, 4000], ids=["young", "mature"])
def test_a_bad_chunk_is_named_and_changes_nothing(n_before):
    model = unfitted().partial_fit(X[:n_before])
    before = vars(through_pickle(model))
    for chunk, message in [(X[:9, :1], "1 features"), (X[:9] * np.inf, "infinity at row 0")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(chunk)
    assert_equal(vars(model), before)


def test_the_first_chunk_needs_a_row_for_each_component():
    with pytest.raises(ValueError, match="n_components=3"):
        unfitted(3).partial_fit(X[:2])


@pytest.mark.parametrize("stale", [None, 1e4])
def test_assigned_factors_alone_are_a_model_to_go_on_from(rng, kind, stale):
    unit = {"full": np.eye(2)[None], "tied": np.eye(2), "diag": np.ones((1, 2))}.get(
        kind, np.ones(1)
    )
    model = GaussianMixture(covariance_type=kind)
    model.weights_, model.means_, model.precisions_cholesky_ = (
        np.ones(1),
        np.zeros((1, 2)),
        unit / 2,
    )
    assert np.allclose(model.sample(4000, 0)[0].var(axis=0), 4, rtol=0.1)
    if stale:
        model.covariances_ = stale * unit
    assert np.allclose(
        model.partial_fit(2 * rng.normal(size=(50, 2))).covariances_, 4 * unit, atol=0.2
    )

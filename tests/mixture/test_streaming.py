"""`partial_fit` gives the answers of `fit`, in any order."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from fastmix.datasets import make_mixture
from tests.helpers import (
    assert_same_mixture,
    assert_valid,
    blobs,
    parameters_of,
    streamed,
    variances_of,
    warnings_of,
    with_gaps,
)
from tests.support import draw

X, LABELS = blobs([[0, 0], [6, 6]], 3000)
ORDERS = {
    "shuffled": lambda rows, labels: rows,
    "by cluster": lambda rows, labels: rows[labels.argsort(kind="stable")],
    "by column": lambda rows, labels: rows[rows[:, 0].argsort()],
}
in_any_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


def unfitted(count=2, kind="full", **options):
    return GaussianMixture(count, covariance_type=kind, random_state=0, **options)


def messages_from(model, rows, n_chunks):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for chunk in np.array_split(rows, n_chunks):
            model.partial_fit(chunk)
    assert all(warning.filename == __file__ for warning in caught), "must point at the caller"
    return [str(warning.message) for warning in caught]


@in_any_order
@pytest.mark.parametrize("share", [0, 0.1])
def test_one_pass_scores_like_the_batch_fit(kind, dtype, order, share):
    drawn = draw(kind, dtype, (9000, 3, 4), gap=4).X
    held_out, rows = np.split(drawn, [3000])
    labels = unfitted(4, kind).fit_predict(rows)
    rows, batch = with_gaps(order(rows, labels), share), unfitted(4, kind, missing="marginalize")
    model = streamed(unfitted(4, kind, missing="marginalize"), rows, 25)
    assert model.score(held_out) > batch.fit(rows).score(held_out) - 0.03


@in_any_order
def test_eight_separate_clusters_are_found(order):
    rows, labels = make_mixture(200_000, 8, 8, overlap=1e-6, random_state=0)[:2]
    model = streamed(unfitted(8), order(rows, labels), 100)
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.999
    assert_allclose(model.weights_, 1 / 8, atol=0.005)


@in_any_order
@pytest.mark.parametrize("seed", range(2))
def test_heavily_overlapping_clusters_score_like_the_batch_fit(order, seed):
    drawn, labels = make_mixture(50_000, 4, 4, overlap=0.25, random_state=seed)[:2]
    held_out, rows = np.split(drawn, [20_000])
    model = streamed(unfitted(4), order(rows, labels[20_000:]), 50)
    assert model.score(held_out) > unfitted(4).fit(rows).score(held_out) - 0.03


@in_any_order
def test_chunks_may_be_single_rows(order):
    rows, labels = blobs([[0, 0], [8, 0], [4, 7]], [300, 200, 100])
    held_out = blobs([[0, 0], [8, 0], [4, 7]], [3000, 2000, 1000], seed=1)[0]
    model = streamed(unfitted(3), order(rows, labels), len(rows))
    assert model.score(held_out) > unfitted(3).fit(rows).score(held_out) - 0.01


@pytest.mark.parametrize("n_chunks", [1, 7, 100])
def test_one_component_has_the_moments_of_all_the_rows(rng, kind, n_chunks):
    rows, weights = (
        np.sort(rng.normal(size=(5000, 3)), axis=0) @ rng.random((3, 3)),
        rng.random(5000),
    )
    rows, model = rows + rng.normal(size=rows.shape) + 1e6, unfitted(1, kind)
    for part in np.array_split(np.arange(5000), n_chunks):
        model.partial_fit(rows[part], sample_weight=weights[part])
    expected = naive.weighted_moments(rows, weights[:, None] / weights.sum(), kind)
    assert_same_mixture(model, expected, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_a_rare_far_cluster_gets_its_component(seed):
    centres, sizes = [[0, 0, 0], [8, 0, 0], [30, 30, 30]], [50_000, 50_000, 30]
    rows, held_out = (blobs(centres, sizes, seed + each)[0] for each in (0, 100))
    model = streamed(unfitted(3), rows, 100)
    assert model.score(held_out) > unfitted(3).fit(rows).score(held_out) - 0.002


@pytest.mark.parametrize("n_chunks", [50, 2550])
def test_a_tight_cluster_that_comes_last_is_found_inside_a_wide_one(rng, n_chunks):
    rows = np.vstack([rng.normal(size=(2400, 2)), 0.5 + 0.01 * rng.normal(size=(150, 2))])
    assert (
        streamed(unfitted(), rows, n_chunks).score(rows) > unfitted().fit(rows).score(rows) - 0.03
    )


@pytest.mark.parametrize("n_chunks", [100, 2000])
def test_a_column_that_was_constant_takes_its_own_variance(rng, kind, n_chunks):
    rows = rng.normal(size=(2000, 2)) * 1e-5
    rows[:100, 1] = 0
    model = streamed(unfitted(1, kind), rows, n_chunks)
    expected = rows.var(axis=0).mean() if kind == "spherical" else rows.var(axis=0)
    assert_allclose(variances_of(model)[0], expected, 1e-6)


@pytest.mark.parametrize("n_chunks", [10, 1000])
@pytest.mark.parametrize("reach", [1, 100], ids=["flag", "count"])
def test_a_rounded_column_has_the_floor_of_its_grid(rng, dtype, reach, n_chunks):
    rows, labels = blobs([[0, 0], [0, 20]], 500)
    rows[:, 0] = 0.1 * labels * rng.integers(1, reach + 1, size=1000)
    model = streamed(unfitted(2, "diag"), rows.astype(dtype), n_chunks)
    assert_allclose(model.covariances_.min(), 0.1**2 / 12, 1e-3)


def test_a_grid_is_forgotten_when_the_values_leave_it(rng):
    rows = np.concatenate([rng.integers(50, size=500), 200 + 0.01 * rng.normal(size=500)])[:, None]
    assert_allclose(streamed(unfitted(), rows, 200).covariances_.min(), 1e-4, 0.15)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("row", [3, 2500, 5999])
def test_a_huge_cell_gets_the_warning_of_fit_once(count, row):
    rows = X.copy()
    rows[row, 1] = 1e30
    (expected,), (found,) = (
        warnings_of(unfitted(count), rows),
        messages_from(unfitted(count), rows, 30),
    )
    assert re.sub(r"omponent \d", "", found) == re.sub(r"omponent \d", "", expected)


@in_any_order
@pytest.mark.parametrize("n_chunks", [1, 20])
def test_sound_rows_get_no_warning(order, n_chunks):
    assert messages_from(unfitted(), order(X, LABELS), n_chunks) == []


@pytest.mark.parametrize("seed", range(4))
def test_the_first_rows_of_a_cluster_are_not_called_outliers(seed):
    rng = np.random.default_rng(seed)
    rows = blobs(5 * rng.normal(size=(3, 3)), 1000, seed)[0]
    assert messages_from(unfitted(3), rows[rows[:, 0].argsort()], 300) == []


@pytest.mark.parametrize("row", [3, 300, 599])
def test_a_huge_cell_is_named_in_chunks_of_one_row(row):
    rows = X[:600].copy()
    rows[row, 1] = 1e30
    (message,) = messages_from(unfitted(1), rows, 600)
    assert f"Outliers in column 1: with row {row}," in message


def test_heavy_tails_are_not_warned_of_again_and_again(rng):
    assert len(messages_from(unfitted(4), rng.lognormal(0, 1.5, (10_000, 3)), 100)) <= 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_chunks", [30, 300])
@pytest.mark.parametrize("gaps", ["at first", "nine in ten"])
def test_gaps_that_an_early_model_filled_leave_no_trace(gaps, n_chunks, seed):
    rng = np.random.default_rng(seed)
    complete = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 3000)
    rows = complete.copy()
    rows[1:][np.arange(2999) < 1500 if gaps == "at first" else rng.random(2999) < 0.9, 1] = np.nan
    model, batch = (unfitted(1, missing="marginalize") for _ in range(2))
    assert streamed(model, rows, n_chunks).score(complete) > batch.fit(rows).score(complete) - 0.01


def test_tiny_chunks_with_many_gaps_score_like_the_batch_fit(kind):
    complete = blobs([[0, 0, 0], [5, 3, -4], [-3, 6, 2]], 500)[0]
    rows = np.vstack([complete[:1], with_gaps(complete[1:], 0.3)])
    model, batch = (unfitted(3, kind, missing="marginalize") for _ in range(2))
    assert streamed(model, rows, 300).score(complete) > batch.fit(rows).score(complete) - 0.03


def test_gaps_in_many_correlated_columns_do_not_widen_thin_directions(rng):
    complete = rng.normal(size=(6000, 8)) @ rng.normal(size=(8, 8))
    rows = np.vstack([complete[:1], with_gaps(complete[1:], 0.25)])
    model, batch = (unfitted(1, missing="marginalize") for _ in range(2))
    assert streamed(model, rows, 300).score(complete) > batch.fit(rows).score(complete) - 0.03


@pytest.mark.parametrize("n_before", [0, 500])
def test_a_chunk_without_rows_or_weight_changes_nothing(n_before):
    model = unfitted().partial_fit(X[:n_before])
    before = dict(vars(model))
    assert_equal(
        vars(model.partial_fit(X[:0]).partial_fit(X[:9], sample_weight=np.zeros(9))), before
    )


def test_another_storage_cannot_go_on_from_a_stream():
    model = unfitted(2, "diag").partial_fit(X).set_params(covariance_type="tied")
    with pytest.raises(ValueError, match="covariance_type='tied' cannot go on"):
        model.partial_fit(X)


def test_a_young_stream_does_not_complain_of_few_rows():
    model = unfitted(3)
    assert messages_from(model, X[:20], 20) == []
    assert_valid(model, X)


def test_a_step_gives_old_and_new_rows_equal_weight(rng, kind):
    model, chunk, weights = unfitted(2, kind, reg_covar=0).fit(X), X[:300] + 0.2, rng.random(300)
    old_weights, old_means, old_covariances = parameters_of(model)
    resp = naive.responsibilities(chunk, *parameters_of(model), kind)[0]
    rows, shares = [chunk], [resp * weights[:, None]]
    # Four points have exactly the moments of each old component.
    for c, root in enumerate(
        np.linalg.cholesky(naive.full_covariances(old_covariances, kind, 2, 2))
    ):
        rows.append(old_means[c] + 2**0.5 * np.vstack([root.T, -root.T]))
        shares.append(np.tile(np.eye(2)[c], (4, 1)) * old_weights[c] * len(X) / 4)
    shares = np.vstack(shares) / (len(X) + weights.sum())
    expected = naive.weighted_moments(np.vstack(rows), shares, kind)
    assert_same_mixture(model.partial_fit(chunk, sample_weight=weights), expected)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_scale_of_the_weights_does_not_matter(rng, factor):
    models, weights = [unfitted(), unfitted()], rng.integers(3, size=len(X))
    for rows in np.split(np.arange(len(X)), 20):
        for model, each in zip(models, [1, factor], strict=True):
            model.partial_fit(X[rows], sample_weight=weights[rows] * each)
    assert_same_mixture(models[0], parameters_of(models[1]), 2e-3)


def test_components_keep_their_labels():
    rows, model = blobs([[0, 0], [9, 0], [0, 9], [9, 9]], 2000)[0], unfitted(4)
    labels = [model.partial_fit(chunk).predict(rows[:20]) for chunk in np.split(rows, 40)]
    assert np.mean(labels == labels[0]) == 1


def test_threads_do_not_change_the_result():
    rows = make_mixture(60_000, 6, 4, random_state=0).X
    one, two = (streamed(unfitted(4, n_jobs=n_jobs), rows, 6) for n_jobs in (1, 2))
    assert_equal(parameters_of(one), parameters_of(two))


def test_the_floor_does_not_pile_up(kind):
    model = streamed(unfitted(1, kind, reg_covar=2.0), np.zeros_like(X), 60)
    assert_allclose(variances_of(model), 2)
    for floor in (3.0, 1.0):
        model.set_params(reg_covar=floor).partial_fit(X[:1] * 0)
        assert_allclose(variances_of(model), floor)


@pytest.mark.parametrize("size", [1, 2, 50])
def test_a_given_model_goes_on_from_tiny_chunks(kind, size):
    rows = X + 1.7e9
    fitted = unfitted(2, kind).fit(rows)
    model = GaussianMixture.from_parameters(*parameters_of(fitted), kind)
    assert streamed(model, rows[:100], 100 // size).score(rows) > fitted.score(rows) - 0.02


def test_a_fit_goes_on_to_a_new_cluster(kind):
    rows, labels = blobs([[0, 0], [12, 0], [0, 12]], 2000)
    model = streamed(unfitted(3, kind).fit(rows[labels < 2]), rows[labels == 2], 10)
    assert model.score(rows) > unfitted(3, kind).fit(rows).score(rows) - 0.01


def test_parameters_assigned_mid_stream_replace_the_past():
    model = streamed(unfitted(), X, 10)
    model.means_ += 100
    streamed(model, X + 100, 10)
    assert_allclose(np.sort(model.means_, axis=0), [[100, 100], [106, 106]], atol=0.1)


def test_chunks_that_lack_a_cluster_leave_it_in_place(kind):
    rows, labels = blobs([[1000, 1000], [1100, 1000]], 3000)
    model = unfitted(2, kind).fit(rows)
    means = model.means_
    assert_valid(streamed(model, rows[labels == 0], 10), rows)
    assert_allclose(model.means_, means, atol=0.05)


def test_fit_forgets_the_stream():
    assert_equal(vars(streamed(unfitted(), X[:500], 5).fit(X)), vars(unfitted().fit(X)))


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

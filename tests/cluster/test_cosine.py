"""Spherical k-means."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.spatial
from numpy.testing import assert_allclose, assert_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.naive import kmeans as naive
from fastmix import KMeans, fit_many
from tests.helpers import blobs, through_pickle
from tests.support import TOLERANCE

X, LABELS = blobs(8 * np.eye(4, 6), 250)
X = X * np.random.default_rng(0).lognormal(0, 2, (len(X), 1))
WITH_ZEROS = np.insert(X, [0, 500, 500], 0, axis=0)


def cosine(count=4, **options):
    return KMeans(count, metric="cosine", random_state=0, **options)


def _mapped(rows, folder):
    np.save(folder / "X.npy", rows)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "array": lambda rows, _: rows,
    "map": _mapped,
    "sparse": lambda rows, _: scipy.sparse.csr_matrix(rows),
    "Dask array": lambda rows, _: da.from_array(rows, ((1, 0, 400, len(rows) - 401), 3)),
    "Dask frame": lambda rows, _: dd.from_pandas(pd.DataFrame(rows), npartitions=3),
}


@pytest.fixture(params=FORMS.values(), ids=FORMS)
def form(request, tmp_path, small_blocks):
    return lambda rows: request.param(rows, tmp_path)


@pytest.mark.parametrize("shape", [(300, 5, 4), (20_000, 64, 320)], ids=str)
def test_it_takes_the_steps_of_the_plain_loop(rng, shape):
    rows, weights, count = rng.normal(size=shape[:2]) + 0.3, rng.random(shape[0]), shape[2]
    model = cosine(count, init=rows[:count], max_iter=15, tol=0).fit(rows, sample_weight=weights)
    right = naive.spherical_lloyd(rows, rows[:count], 15, weights)
    assert_equal(model.labels_, right.labels)
    assert_allclose(model.cluster_centers_, right.centers, atol=1e-12)
    assert_allclose([model.inertia_, -model.score(rows, sample_weight=weights)], right.inertia)


def test_every_source_gives_directions_and_leaves_zeros_out(form, dtype):
    rows, tolerance = WITH_ZEROS.astype(dtype), TOLERANCE[dtype]
    table, is_zero = form(rows), ~rows.any(axis=1)
    model, right = cosine().fit(table), cosine().fit(X)
    labels, distances = np.asarray(model.labels_), np.asarray(model.transform(table))
    assert_equal(labels, np.asarray(model.predict(table)))
    assert adjusted_rand_score(LABELS, labels[~is_zero]) == 1
    assert (labels[is_zero] == 0).all() and (distances[is_zero] == 1).all()
    assert model.cluster_centers_.dtype == distances.dtype == dtype
    assert_allclose(model.cluster_centers_, right.cluster_centers_, atol=tolerance)
    assert_allclose([model.inertia_, -model.score(table)], right.inertia_, tolerance)
    expected = scipy.spatial.distance.cdist(X, right.cluster_centers_, "cosine")
    assert_allclose(distances[~is_zero], expected, atol=tolerance)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_lengths_do_not_matter(form, scale):
    assert_allclose(
        cosine().fit(form(X * scale)).cluster_centers_, cosine().fit(X).cluster_centers_
    )


def test_the_rows_are_not_changed(form):
    table = form(X.copy())
    cosine().fit(table).predict(table)
    assert_equal(table.toarray() if scipy.sparse.issparse(table) else np.asarray(table), X)


def test_a_centre_whose_rows_cancel_keeps_its_length():
    model = cosine(1).fit([[1.0, 0], [-2, 0]])
    assert_allclose([np.linalg.norm(model.cluster_centers_), model.inertia_], [1, 2])


def test_too_few_directions_warn_and_stop():
    with pytest.warns(UserWarning, match=r"distinct clusters \(2\)"):
        model = cosine(3).fit(np.eye(2).repeat(50, axis=0) * np.arange(1, 101)[:, None])
    assert model.n_iter_ < 5 and model.inertia_ == 0


@pytest.mark.parametrize("tol", [0, 1e-4])
def test_rounding_does_not_split_parallel_rows(form, rng, dtype, tol):
    labels = rng.integers(3, size=1000)
    rows = (rng.normal(size=(3, 6))[labels] * rng.integers(1, 10, (1000, 1))).astype(dtype)
    with pytest.warns(UserWarning, match=r"distinct clusters \(3\)"):
        model = cosine(5, tol=tol).fit(form(rows))
    assert adjusted_rand_score(labels, model.predict(3 * rows)) == 1 and model.n_iter_ < 6


def test_a_callable_start_may_choose_a_row_of_zeros():
    model = cosine(init=lambda rows, count, random_state: rows[:count]).fit(WITH_ZEROS)
    assert adjusted_rand_score(LABELS, model.predict(X)) == 1


def test_dask_names_a_bad_row_by_its_place_in_the_table():
    rows = np.where(np.arange(len(X))[:, None] == 999, np.nan, X)
    with pytest.raises(ValueError, match="NaN at row 999"):
        cosine().fit(da.from_array(rows, 300))


def test_assigned_centres_count_by_direction():
    model = cosine().fit(X)
    model.cluster_centers_ = model.cluster_centers_ * [[1], [100], [0.01], [5]]
    assert_equal(through_pickle(model).predict(X), model.labels_)


def test_fit_many_keeps_the_metric():
    assert_equal(fit_many(cosine(), [X])[0].cluster_centers_, cosine().fit(X).cluster_centers_)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="metric must be one of 'euclidean', 'cosine'"):
        KMeans(metric="l1").fit(X)
    with pytest.raises(ValueError, match="Every row of X that has weight is all zeros"):
        cosine().fit(0 * X)
    with pytest.raises(ValueError, match="Row 0 of init is all zeros"):
        cosine(init=WITH_ZEROS[:4]).fit(X)
    for call in (cosine().fit, cosine().fit(X).predict):
        with pytest.raises(ValueError, match="NaN at row 700"):
            call(np.where(np.arange(len(WITH_ZEROS))[:, None] == 700, np.nan, WITH_ZEROS))

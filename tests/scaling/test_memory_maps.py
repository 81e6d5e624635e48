import tracemalloc

import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.metrics import adjusted_rand_score

from fastmix import BayesianGaussianMixture, GaussianMixture, KMeans, kmeans_plusplus


@pytest.fixture
def mapped(tmp_path):
    def save(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("is_weighted", [False, True])
def test_same_fit_as_in_memory(
    make_model, blobs, weights, is_weighted, dtype, mapped, assert_same_fit
):
    X, weights = blobs[0].astype(dtype), weights if is_weighted else None
    model, expected = (make_model().fit(rows, sample_weight=weights) for rows in (mapped(X), X))
    assert_same_fit(model, expected, X, 1e-9 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize(
    ("stored", "order"), [("<f8", "C"), ("<i2", "C"), (">f8", "F"), ("<f2", "F")]
)
@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3, random_state=0),
        GaussianMixture(3, init_params="kmeans", random_state=0),
        BayesianGaussianMixture(n_components=3, random_state=0),
        KMeans(3, random_state=0),
    ],
    ids=["auto", "kmeans start", "bayesian", "kmeans"],
)
def test_never_copied_whole(model, stored, order, rng, mapped, monkeypatch):
    monkeypatch.setattr("fastmix._data.sources._BLOCK_CELLS", 1 << 18)
    monkeypatch.setattr("fastmix.cluster._trials._CELLS_PER_READ", 1 << 18)
    labels = np.arange(600_000) // 200_000
    X = mapped(
        (20 * rng.normal(size=(len(labels), 8)) + 100 * labels[:, None]).astype(stored, order)
    )
    model.fit(X[::20]).predict(X[:100])  # compile first
    tracemalloc.start()
    predicted = model.fit(X).predict(X)
    model.score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * 8 / 2
    assert adjusted_rand_score(labels[::50], predicted[::50]) == 1


@pytest.mark.usefixtures("small_blocks")
def test_bad_value_is_named_by_its_row(make_model, blobs, weights, mapped):
    X = blobs[0]
    X[7777, 1], weights[7777] = np.inf, 1
    with pytest.raises(ValueError, match="infinity at row 7777, column 1"):
        make_model().fit(mapped(X), sample_weight=weights)


@pytest.mark.usefixtures("small_blocks")
def test_missing_values(blobs, rng, mapped):
    X = np.where(rng.random(blobs[0].shape) < 0.1, np.nan, blobs[0])
    model = GaussianMixture(3, missing="marginalize", random_state=0)
    assert model.fit(mapped(X)).score(mapped(X)) == pytest.approx(model.fit(X).score(X), abs=1e-6)


ONE_SEED = {
    "k-means": lambda: KMeans(8, random_state=0),
    "k-means, many clusters": lambda: KMeans(30, max_iter=20, random_state=0),
    "k-means, random rows": lambda: KMeans(8, init="random", n_init=1, random_state=0),
    **{
        f"mixture, {start}": lambda start=start: GaussianMixture(
            3, init_params=start, max_iter=5, random_state=0
        )
        for start in ("auto", "kmeans", "k-means++", "random", "random_from_data")
    },
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", ONE_SEED)
@pytest.mark.parametrize("stored", ["<f8", "<f4", "<i2"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_seed_gives_the_bits_of_the_array(rng, mapped, monkeypatch, model, stored, is_weighted):
    monkeypatch.setattr("fastmix._data.sources._BLOCK_CELLS", 16 * 7001)
    monkeypatch.setattr("fastmix._data.reading._SMALL_MAP_CELLS", 0)
    monkeypatch.setattr("fastmix.cluster._trials._CELLS_PER_READ", 100_000)
    X = (20 * rng.normal(size=(20_000, 16)) + 40 * rng.integers(5, size=(20_000, 1))).astype(stored)
    weights = rng.integers(4, size=len(X)) / 3 if is_weighted else None
    assert_equal(*(vars(ONE_SEED[model]().fit(rows, None, weights)) for rows in (mapped(X), X)))


def test_joblib_workers_get_a_map_and_the_same_bits(rng):
    X = rng.normal(size=(80_000, 16))
    fit = joblib.delayed(KMeans(8, max_iter=10, random_state=0).fit)
    assert_equal(*(vars(joblib.Parallel(n_jobs)([fit(X)])[0]) for n_jobs in (1, 2)))


@pytest.mark.usefixtures("small_blocks")
def test_seeds_in_float64_are_those_of_the_array(rng, mapped):
    X = rng.normal(size=(2000, 3)) + 1e9 * rng.integers(2, size=(2000, 1))
    assert_equal(*(kmeans_plusplus(rows, 9, random_state=0) for rows in (mapped(X), X)))

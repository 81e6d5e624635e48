import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from fastmix import BayesianGaussianMixture, GaussianMixture, KMeans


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
def test_never_copied_whole(model, stored, order, rng, mapped):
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

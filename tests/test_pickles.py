"""Models pickled by a release must open, whole, in every later one.

Never rewrite the files of a released format in tests/pickles. To add those that are missing, run
`python -m tests.test_pickles`.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import fastmix
from fastmix._data.estimator import FORMAT_VERSION

FOLDER = Path(__file__).parent / "pickles"
ESTIMATORS = {
    name
    for name in fastmix.__all__
    if isinstance(getattr(fastmix, name), type)
    and issubclass(getattr(fastmix, name), BaseEstimator)
}


def answers(model, X):
    found = {
        name: getattr(model, name)(X)
        for name in ("predict", "predict_proba", "score_samples")
        if hasattr(model, name)
    }
    if hasattr(model, "kneighbors"):
        found["distances"], found["indices"] = model.kneighbors(X)
    if hasattr(model, "mixture_"):
        found["imputed"] = model.transform(np.where(np.eye(*X.shape), np.nan, X))
    if hasattr(model, "partial_fit"):
        found["streamed means"] = model.partial_fit(X).means_
    return found


def save_current_format():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    X, queries = rng.normal(size=(60, 3)) + 5 * labels[:, None], 4 * rng.random((8, 3))
    models = {name: getattr(fastmix, name)() for name in ESTIMATORS}
    for model in models.values():
        settings = {"n_components": 2, "n_clusters": 2, "random_state": 0}
        model.set_params(
            **{key: settings[key] for key in settings.keys() & model.get_params()}
        ).fit(X, labels)
    models["GaussianMixture-mid-stream"] = fastmix.GaussianMixture(2, random_state=0).partial_fit(X)
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    noisy = fastmix.GaussianMixture(2, covariance_type="VVE", noise=True, random_state=0)
    models["GaussianMixture-noise"] = noisy.fit(np.vstack([X, rng.uniform(-9, 14, (15, 3))]))
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        if (folder / f"{name}.pkl").exists():
            continue
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model))
        np.savez(folder / f"{name}.npz", queries=queries, **answers(model, queries))


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.pkl")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_saved_models_give_their_saved_answers(path):
    expected = dict(np.load(path.with_suffix(".npz")))
    found = answers(pickle.loads(path.read_bytes()), expected.pop("queries"))
    assert found.keys() == expected.keys()
    # A refit draws rows along eigenvectors, whose signs depend on the CPU. Format 1's streams
    # forgot early rows: see mixture/test_stream_state.py.
    if (means := found.pop("streamed means", None)) is not None and path.parent.name != "format-1":
        np.testing.assert_allclose(means, expected["streamed means"], atol=0.03)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-1/*.pkl")), ids=lambda p: p.stem)
def test_saved_models_have_the_parameters_that_came_later(path):
    model = pickle.loads(path.read_bytes())
    assert vars(model).keys() >= type(model)().get_params().keys()


def test_every_estimator_is_saved_in_the_current_format():
    assert {path.stem for path in FOLDER.glob(f"format-{FORMAT_VERSION}/*.pkl")} >= ESTIMATORS


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade fastmix"):
        fastmix.KMeans().__setstate__({"_fastmix_format": FORMAT_VERSION + 1})


if __name__ == "__main__":
    save_current_format()

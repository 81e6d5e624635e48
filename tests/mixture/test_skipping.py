"""Fits that skip components or merge rows give the answers of those that do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

from benchmarks.naive import gaussian as naive
from fastmix import BayesianGaussianMixture, GaussianMixture
from fastmix._gaussian import estimation, sparse
from fastmix.mixture import _skipping, _steps
from tests.helpers import assert_same_mixture, blobs, parameters_of

COUNT = 40
# A chain of clusters, each of which overlaps its neighbours.
CENTRES = np.outer(np.arange(COUNT), np.ones(8)) + np.random.default_rng(0).random((COUNT, 8))
X = blobs(CENTRES, 400)[0]
START = {"means_init": CENTRES + 0.3, "random_state": 0}


@pytest.fixture
def passes(monkeypatch):
    """Lets small fits skip. Lists each E-step's launch as "dense" or "sparse", with its rows."""
    log = []

    def spy(owner, name, label):
        launch = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: (log.append((label, len(a[1].X))), launch(*a)))

    spy(estimation.passes, "expect_and_sum", "dense")
    spy(sparse, "expect_and_sum_pairs", "sparse")
    monkeypatch.setattr(_skipping, "_LEAST_CYCLES", 0)
    monkeypatch.setattr(_skipping, "_MOST_COST", 10)
    return log


def labels_of(passes):
    return [label for label, _ in passes]


def without_savings(model, rows, **arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_steps.Steps, "_save_work", lambda *_: None)
        return clone(model).fit(rows, **arguments)


MODELS = {
    **{
        name: GaussianMixture(COUNT, covariance_type=name, **START)
        for name in ("full", "tied", "diag", "spherical", "VEE", "EVI")
    },
    "noise": GaussianMixture(COUNT, covariance_type="diag", noise=True, **START),
    "fixed": GaussianMixture(COUNT, fixed="means", **START),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_sparse_fit_reaches_the_dense_one_and_ends_on_a_dense_pass(passes, rng, dtype, model):
    rows, weights = X.astype(dtype), rng.random(len(X)) + 0.5
    fitted = clone(model).fit(rows, sample_weight=weights)
    assert "sparse" in labels_of(passes) and passes[-1][0] == "dense"
    right = without_savings(model, rows, sample_weight=weights)
    assert fitted.converged_
    assert_allclose(fitted.lower_bound_, right.lower_bound_, atol=1e-4)
    assert_same_mixture(fitted, parameters_of(right), 0.02)


def test_a_bayesian_fit_reaches_the_dense_one(passes):
    model = BayesianGaussianMixture(n_components=COUNT, covariance_type="diag", random_state=0)
    fitted = clone(model).fit(X)
    assert "sparse" in labels_of(passes)
    more = without_savings(model, X)
    assert fitted.score(X) > more.score(X) - 0.01


@pytest.mark.filterwarnings("ignore:EM did not converge")
@pytest.mark.parametrize("max_iter", [7, 1000])
def test_the_bound_is_a_likelihood_under_all_the_components(passes, max_iter):
    model = clone(MODELS["diag"]).set_params(max_iter=max_iter).fit(X)
    assert "sparse" in labels_of(passes) and passes[-1][0] == "dense"
    assert np.diff(model.lower_bounds_).min() > -1e-9
    gain = naive.responsibilities(X, *parameters_of(model), "diag")[1].mean() - model.lower_bound_
    assert -1e-12 < gain < (1e-7 if model.converged_ else 1e-3)


def test_candidates_of_a_rejected_extrapolation_are_not_used(passes, monkeypatch):
    advance, n_spoilt = _steps.Steps.advance, 0

    def spoil_and_advance(steps, is_last):
        nonlocal n_spoilt
        if steps.run.streak and steps.skipping and steps.skipping.age >= steps.skipping.gap:
            steps.run.extrapolated.means[0] += 50
            n_spoilt += 1
        advance(steps, is_last)

    monkeypatch.setattr(_steps.Steps, "advance", spoil_and_advance)
    model = clone(MODELS["diag"]).fit(X)
    assert n_spoilt and np.diff(model.lower_bounds_).min() > -1e-6
    assert_allclose(model.weights_, 1 / COUNT, 0.3)


def test_a_numeric_tolerance_is_plain_em(passes):
    clone(MODELS["diag"]).set_params(tol=1e-7).fit(X.round(-1))
    assert set(passes[-5:]) == {("dense", len(X))}


def test_overlapping_components_take_dense_passes(passes, monkeypatch, rng):
    monkeypatch.setattr(_skipping, "_MOST_COST", 0.6)
    with pytest.warns(UserWarning, match="did not converge"):
        GaussianMixture(COUNT, covariance_type="diag", max_iter=20).fit(rng.normal(size=(8000, 8)))
    assert set(labels_of(passes)) == {"dense"}


def test_lists_are_no_larger_than_the_rows(passes, rng):
    rows = rng.normal(size=(20_000, 1)).astype(np.float32)
    GaussianMixture(COUNT, covariance_type="diag", random_state=0).fit(rows)
    assert set(labels_of(passes)) == {"dense"}


@pytest.mark.parametrize("n_copies", [1, 3])
def test_maps_and_threads_give_the_same_bits(passes, small_blocks, tmp_path, n_copies):
    np.save(tmp_path / "X.npy", rows := X[:4000].repeat(n_copies, axis=0))
    tables = (rows, 1), (rows, 3), (np.load(tmp_path / "X.npy", mmap_mode="r"), 2)
    first, *others = (clone(MODELS["diag"]).set_params(n_jobs=n).fit(each) for each, n in tables)
    assert "sparse" in labels_of(passes)
    for other in others:
        assert_equal(parameters_of(other), parameters_of(first))


@pytest.mark.parametrize("has_weights", [False, True])
def test_repeated_rows_are_read_once(passes, monkeypatch, rng, kind, has_weights):
    monkeypatch.setattr(_skipping, "_MOST_COST", 0)
    rows = blobs([[0, 0, 0], [9, 0, 3], [4, 9, 0]], 30_000, deviations=3)[0].round()
    weights = rng.random(len(rows)) if has_weights else None
    model = GaussianMixture(6, covariance_type=kind, random_state=0)
    fitted = clone(model).fit(rows, sample_weight=weights)
    assert passes[-1][1] == len(np.unique(rows, axis=0))
    right = without_savings(model, rows, sample_weight=weights)
    assert_allclose(fitted.lower_bound_, right.lower_bound_, 1e-10)
    assert_same_mixture(fitted, parameters_of(right), 1e-6)


def test_float32_rounding_does_not_stall_the_momentum(rng):
    rows = rng.standard_t(5, (8000, 100)) * rng.lognormal(size=(8000, 1))
    start = GaussianMixture(12, covariance_type="diag", random_state=0).fit(rows)
    model = GaussianMixture(
        12,
        covariance_type="diag",
        means_init=0 * start.means_,
        precisions_init=start.precisions_ * 1.5,
        weights_init=start.weights_,
    )
    single, double = (clone(model).fit(rows.astype(dtype)) for dtype in (np.float32, np.float64))
    assert np.count_nonzero(np.diff(single.lower_bounds_) == 0) <= 3
    assert single.n_iter_ < 1.3 * double.n_iter_

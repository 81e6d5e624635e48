"""The 14 covariance families."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.datasets import load_iris, load_wine

from benchmarks.naive import gaussian, missing
from benchmarks.naive.families import least_loss, m_step_loss
from fastmix import BayesianGaussianMixture, GaussianMixture, fit_many, kernels
from fastmix._data.dense import ArraySource
from fastmix.mixture._starts import partition
from tests.helpers import (
    FAITHFUL,
    assert_same_mixture,
    assert_valid,
    blobs,
    matrices_of,
    parameters_of,
    storage_of,
    through_pickle,
    with_gaps,
)
from tests.support import ROOT

NEW = ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
TABLES = {
    "iris": load_iris(return_X_y=True),
    "wine": load_wine(return_X_y=True),
    "faithful": (FAITHFUL, FAITHFUL[:, 0] > 3),
}
MCLUST = pd.read_csv(ROOT / "tests/data/mclust.csv")


def three_clusters(distance, sizes=(60, 90, 120)):
    """Of different volumes, shapes and axes."""
    rows, labels = blobs(np.zeros((3, 3)), sizes, deviations=[2, 1, 0.5])
    maps = np.eye(3) + 0.3 * np.random.default_rng(1).normal(size=(3, 3, 3))
    return np.einsum("nij,nj->ni", maps[labels], rows) + distance * np.eye(3)[labels], labels


X, _ = three_clusters(5)


@pytest.fixture(params=NEW)
def family(request):
    return request.param


def mixture(family, **options):
    return GaussianMixture(3, covariance_type=family, random_state=0, **options)


def assert_in_family(model, tolerance=1e-7):
    (volume, shape, axes), matrices = model.covariance_type, matrices_of(model)
    values = np.linalg.eigvalsh(matrices)
    volumes = np.exp(np.log(values).mean(axis=1))
    if volume == "E":
        assert_allclose(volumes, volumes[0], tolerance)
    if shape == "E":
        shapes = values if axes == "V" else np.diagonal(matrices, axis1=1, axis2=2)
        assert_allclose(shapes / shapes[0] / (volumes / volumes[0])[:, None], 1, tolerance)
    if axes == "E":  # symmetric matrices commute if they have the same eigenvectors
        products = matrices @ matrices[0]
        assert_allclose(products, products.swapaxes(1, 2), atol=tolerance * products.max())


@pytest.mark.parametrize("row", [*MCLUST.itertuples()], ids=lambda row: f"{row.table} {row.family}")
def test_from_the_same_partition_it_reaches_mclust(row):
    rows, labels = TABLES[row.table]
    model = GaussianMixture(len(set(labels)), covariance_type=row.family, warm_start=True)
    start = partition(model._problem(ArraySource(rows)), labels.astype(np.int32))
    model._set_parameters(start.weights, start.gaussians)
    model.converged_, model.lower_bound_ = False, -np.inf
    model.fit(rows)
    scores = gaussian.responsibilities(rows, model.weights_, model.means_, matrices_of(model))[1]
    assert scores.mean() > row.log_likelihood / len(rows) - 1e-5
    assert_allclose(model.bic(rows), row.n_parameters * np.log(len(rows)) - 2 * scores.sum())
    assert_in_family(model)


def test_the_m_step_is_the_most_likely_in_the_family(family):
    rows, labels = three_clusters(100)
    mass, _, scatters = gaussian.weighted_moments(rows, np.eye(3)[labels])
    model = mixture(family, means_init=100 * np.eye(3), tol=0, max_iter=1).fit(rows)
    loss = m_step_loss(matrices_of(model), mass / len(rows), scatters)
    assert_allclose(loss, least_loss(family, mass / len(rows), scatters), atol=1e-7)


@pytest.mark.parametrize("family", ["EEI", "EVI"])
def test_the_same_within_the_rounding_limit(family, rng):
    rows, labels = blobs(100 * np.eye(3), [100, 200, 300], deviations=[0.2, 0.3, 2])
    rows = np.column_stack([rows * (1 + labels[:, None] / 4), rng.random(600) < labels / 8]).round()
    mass, means, scatters = gaussian.weighted_moments(rows, np.eye(3)[labels])
    model = mixture(family, means_init=means).fit(rows)
    limits = np.minimum(1 / 12, rows.var(axis=0))
    assert_allclose((model.covariances_ / limits).min(), 1)
    loss = m_step_loss(matrices_of(model), mass / 600, scatters)
    assert_allclose(loss, least_loss(family, mass / 600, scatters, limits), atol=1e-7)


@pytest.mark.parametrize("tol", ["auto", 1e-8])
@pytest.mark.parametrize("untidy", ["plain", "counts", "flag", "gaps", "units"])
def test_em_is_monotone_and_stays_in_the_family(family, untidy, tol):
    rows = {
        "plain": X,
        "counts": (X / 3).round(),
        "flag": np.column_stack([X, X[:, 0] > 4]),
        "gaps": with_gaps(X, 0.2),
        "units": X * [1e-2, 1, 1e2],
    }[untidy]
    model = mixture(family, tol=tol, missing="marginalize", init_params="kmeans").fit(rows)
    assert model.converged_ and np.diff(model.lower_bounds_).min() > -1e-9
    assert_valid(model, rows)
    assert_in_family(model, 1e-6)


@pytest.mark.parametrize("family", NEW[1:])
def test_a_constant_column_changes_nothing(family):
    plain, wider = (
        mixture(family).fit(X),
        mixture(family).fit(np.column_stack([X, np.full(len(X), 7)])),
    )
    assert np.diff(wider.lower_bounds_).min() > -1e-9
    assert_allclose(wider.marginal([0, 1, 2]).score_samples(X), plain.score_samples(X), atol=0.01)


@pytest.mark.parametrize("family", NEW[4:])
def test_a_dependent_column_leaves_em_monotone(family):
    model = mixture(family, init_params="kmeans").fit(np.column_stack([X, X.sum(axis=1)]))
    assert model.converged_ and np.diff(model.lower_bounds_).min() > -1e-6


def test_a_warm_start_goes_on_from_the_optimum(family):
    model = through_pickle(mixture(family, warm_start=True).fit(X))
    bound = model.score(X)
    assert_allclose(model.fit(X).lower_bounds_, bound, atol=1e-6)


def test_with_gaps_it_ends_where_the_expected_moments_give_the_model(family):
    rows = with_gaps(X, 0.15)
    model = mixture(family, missing="marginalize", tol=1e-12).fit(rows)
    resp, _, filled, spreads = missing.expect(
        rows, model.weights_, model.means_, matrices_of(model), "full"
    )
    offsets = filled - model.means_
    products = offsets[..., None] * offsets[..., None, :] + spreads
    scatters = np.einsum("nk,nkij->kij", resp / resp.sum(axis=0), products)
    loss = m_step_loss(matrices_of(model), model.weights_, scatters)
    assert loss < least_loss(family, model.weights_, scatters) + 1e-7


def test_weights_maps_dask_and_float32_give_the_array_s_fit(
    family, tmp_path, planning, small_blocks
):
    rows, weights = X.astype(np.float32).astype(float), 1 + np.arange(len(X)) % 3
    repeated, options = (
        rows.repeat(weights, axis=0),
        {"means_init": 5 * np.eye(3), "tol": 0, "max_iter": 5},
    )
    options["precisions_init"] = mixture(family).fit(X).precisions_
    options["weights_init"] = np.full(3, 1 / 3)
    expected = parameters_of(mixture(family, **options).fit(repeated))
    assert_same_mixture(mixture(family, **options).fit(rows, sample_weight=weights), expected, 1e-6)
    np.save(tmp_path / "rows.npy", repeated)
    for table in (np.load(tmp_path / "rows.npy", "r"), da.from_array(repeated, (200, -1))):
        assert_same_mixture(mixture(family, **options).fit(table), expected, 1e-6)
    assert_same_mixture(mixture(family, **options).fit(repeated.astype(np.float32)), expected, 1e-3)


def test_fit_many_has_the_bits_of_a_loop(family):
    tables = [X, X[::2] ** 2, X]
    for model, rows in zip(fit_many(mixture(family), tables, n_jobs=2), tables, strict=True):
        assert_equal(model.covariances_, mixture(family).fit(rows).covariances_)


def test_derived_models_are_unconstrained(family):
    model, name = mixture(family).fit(X), storage_of(family)
    plain = GaussianMixture.from_parameters(*parameters_of(model), name)
    for derive in (lambda m: m.marginal([0, 2]), lambda m: m.condition([1], [0.5])):
        assert derive(model).covariance_type == name
        assert_same_mixture(derive(model), parameters_of(derive(plain)))
    assert model.to_sklearn().covariance_type == name and model.covariance_type == family
    assert_allclose(model.to_sklearn().score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("alias", ["VII", "VVI", "EEE", "VVV"])
def test_four_are_aliases(alias):
    assert_equal(*(parameters_of(mixture(name).fit(X)) for name in (alias, storage_of(alias))))


@pytest.mark.parametrize("shape", [(9, 3), (20, 8), (12, 20)])
def test_too_few_rows_converge_to_a_model_that_generalises(family, rng, shape):
    model = mixture(family).fit(rng.normal(size=shape))
    assert model.converged_ and model.score(rng.normal(size=(200, shape[1]))) > -15 * shape[1]
    assert_in_family(model)


def test_a_component_without_rows_stays_in_the_family(family):
    start = mixture(family).fit(X)
    means = start.means_ + np.array([[0], [0], [1e3]])
    model = mixture(
        family, weights_init=start.weights_, means_init=means, precisions_init=start.precisions_
    )
    assert model.fit(X).weights_[2] < 1e-12
    assert_valid(model, X)
    assert_in_family(model)


def test_a_stream_stays_in_the_family(family):
    rows, model = three_clusters(8, [3000] * 3)[0], mixture(family)
    for chunk in np.array_split(rows, 9):
        model.partial_fit(chunk)
    assert_in_family(model)
    assert model.score(rows) > mixture(family).fit(rows).score(rows) - 0.02


def test_what_cannot_impose_a_family_refuses_its_name():
    with pytest.raises(ValueError, match="covariance_type"):
        BayesianGaussianMixture(covariance_type="VEI").fit(X)
    with pytest.raises(ValueError, match="covariance_type"):
        kernels.weighted_moments(X, np.ones((len(X), 1)), "VEI")

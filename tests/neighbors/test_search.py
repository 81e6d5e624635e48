"""k-nearest and radius queries, and their graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from threadpoolctl import threadpool_limits

import fastmix
from fastmix import KNeighborsTransformer, NearestNeighbors
from fastmix._distance.groups import find_groups
from fastmix._engine.memory import read_only
from tests.neighbors.reference import (
    assert_nearest,
    assert_within,
    cosine_distances,
    distances,
    hard_rows,
    nearest,
    without_self,
)


@pytest.mark.parametrize("shape", ["offset", "outliers", "tight clusters", "near ties", "lattice"])
@pytest.mark.parametrize("n_features", [3, 14, 24])
def test_every_algorithm_and_thread_count(shape, n_features, dtype):
    queries, points = hard_rows(shape, 60, 2100, n_features, dtype, seed=2)
    matrix = distances(queries, points)
    radii = np.sort(matrix)[:, 40]
    for algorithm, n_jobs in (("auto", None), ("brute", 4), ("kd_tree", 2), ("ball_tree", 1)):
        model = NearestNeighbors(algorithm=algorithm, n_jobs=n_jobs).fit(points)
        assert_nearest(model.kneighbors(queries), matrix, 5)
        assert_within(model.radius_neighbors(queries, radii), matrix, radii)


@pytest.mark.parametrize("shape", ["lattice", "duplicates", "constant"])
def test_repeated_rows_with_and_without_a_query(shape, is_grouped, small_batches):
    queries, points = hard_rows(shape, 30, 420, 2)
    model = NearestNeighbors().fit(points)
    assert (model._index.groups is not None) == is_grouped
    for X, matrix in (
        (queries, distances(queries, points)),
        (None, without_self(distances(points, points))),
    ):
        for k in (1, 6, 100):
            assert_nearest(model.kneighbors(X, k), matrix, k)
        for radius in (0, 1):
            assert_within(model.radius_neighbors(X, radius), matrix, radius)
    assert_nearest(model.kneighbors(queries, 420), distances(queries, points), 420)


def test_groups_join_signed_zeros_and_split_on_the_last_bit():
    X = np.tile([[0.0, 1], [-0.0, 1], [0, np.nextafter(1, 2)], [1, 0]], (100, 1))
    assert_array_equal(find_groups(read_only(X), "X", None).of_row, [0, 0, 1, 2] * 100)


def test_float64_queries_are_not_rounded_to_float32_points(algorithm):
    queries, points = hard_rows("tight clusters", 20, 2100, 20)
    points = points.astype(np.float32)
    found = NearestNeighbors(algorithm=algorithm).fit(points).kneighbors(queries)
    assert_nearest(found, distances(queries, points), 5)


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize("step", [2.0**-1074, 2.0**-1070, 2.0**-1050])
def test_subnormal_distances_tie_where_they_round_to_one_number(algorithm, step, n_features, rng):
    queries, points = (rng.integers(-30, 30, (n, n_features)) * step for n in (30, 2100))
    model, matrix = NearestNeighbors(algorithm=algorithm).fit(points), distances(queries, points)
    assert_nearest(model.kneighbors(queries), matrix, 5)
    radii = np.sort(matrix)[:, 9]
    assert_within(model.radius_neighbors(queries, radii), matrix, radii)


@pytest.mark.parametrize("n_features", [4, 20])
@np.errstate(over="ignore")
def test_infinite_distances_tie(algorithm, n_features, rng):
    points = rng.uniform(0.1, 0.8, (2100, n_features)) * 1e308
    queries = np.full((3, n_features), -0.9e308)
    found = NearestNeighbors(algorithm=algorithm).fit(points).kneighbors(queries)
    assert_nearest(found, np.full((3, 2100), np.inf), 5)


def test_distances_beyond_the_largest_float_are_infinite(algorithm):
    X = np.c_[[1.7e308, -1.7e308, -1.6e308, 0]]
    found = NearestNeighbors(algorithm=algorithm).fit(X).kneighbors(X[:1], 4)
    assert_array_equal(found, [[[0, 1.7e308, np.inf, np.inf]], [[0, 3, 1, 2]]])


@pytest.mark.parametrize("radius", [0.3, 1, 1.5, 2, 1e308, np.inf])
@pytest.mark.filterwarnings("error")
def test_cosine_with_zero_and_repeated_rows(radius, is_grouped, small_batches, rng):
    rows = rng.normal(size=(40, 12)) * (rng.random((40, 12)) < 0.3)
    rows[(rows != 0).sum(axis=1) == 1] = rows[0] = 0  # which leaves no two rows parallel
    chosen = rng.integers(40, size=400)
    matrix = cosine_distances(rows, rows)[:, chosen]
    model = NearestNeighbors(metric="cosine").fit(rows[chosen])
    assert_within(model.radius_neighbors(rows, radius), matrix, radius, atol=1e-15)
    assert_nearest(model.kneighbors(rows, 200), matrix, 200, atol=1e-15)


def test_radius_results_are_object_arrays_even_if_empty_or_equally_long():
    model = NearestNeighbors(radius=5).fit([[0, 0], [3, 4], [6, 8]])
    for queries, right in (([[0, 0], [6, 8]], [[0, 1], [2, 1]]), ([[99, 99]], [[]])):
        for radius in (None, 5, np.float32(5), np.array(5.0), [5] * len(queries)):
            found = model.radius_neighbors(queries, radius, return_distance=False)
            assert (found.dtype, found.shape) == (object, (len(queries),))
            assert [row.tolist() for row in found] == right
    assert model.radius_neighbors([[0, 0]], np.nextafter(5, 0))[1][0].tolist() == [0]
    assert model.radius_neighbors([[0, 0]], [np.inf])[1][0].tolist() == [0, 1, 2]


def test_sparse_queries_on_dense_points_stay_exact(small_batches):
    queries, points = hard_rows("offset", 150, 100, 20)
    found = NearestNeighbors().fit(points).kneighbors(scipy.sparse.coo_matrix(queries))
    assert_nearest(found, distances(queries, points), 5)


def test_threads_can_share_a_model():
    queries, points = hard_rows("tight clusters", 60, 2100, 20)
    model, matrix = NearestNeighbors().fit(points), distances(queries, points)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(model.kneighbors, [queries] * 8):
            assert_nearest(found, matrix, 5)


def assert_same_graph(graph, right):
    assert type(graph) is type(right)
    assert_array_equal(graph.indptr, right.indptr)
    assert_allclose(graph.toarray(), right.toarray(), rtol=1e-12)


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1)])
def test_graph_functions_match_scikit_learn(name, size, mode, include_self, rng):
    X, options = rng.normal(size=(60, 3)), {"mode": mode, "include_self": include_self}
    tree = peer.NearestNeighbors(algorithm="kd_tree").fit(X)  # it takes direct differences
    right = getattr(peer, name)(tree, size, **options)
    for source in (X, X.tolist(), NearestNeighbors().fit(X)):
        assert_same_graph(getattr(fastmix, name)(source, size, **options), right)


@pytest.mark.parametrize(("mode", "k"), [("connectivity", 127), ("distance", 128)])
def test_the_transformer_matches_scikit_learn(mode, k, rng):
    X, queries = rng.normal(size=(2, 130, 3))
    model = KNeighborsTransformer(mode=mode, n_neighbors=np.int8(127))
    right = peer.KNeighborsTransformer(mode=mode, n_neighbors=127).fit(X)
    for graph, rows in ((model.fit_transform(X), X), (model.transform(queries), queries)):
        # Only the layout comes from scikit-learn, whose brute force rounds small distances.
        layout = right.transform(rows)
        assert (type(graph), graph.shape) == (type(layout), layout.shape)
        assert_array_equal(graph.indptr, layout.indptr)
        values, indices = nearest(distances(rows, X), k)
        assert_array_equal(graph.indices, indices.ravel())
        assert_array_equal(graph.data, values.ravel() if mode == "distance" else 1)
    assert_array_equal(model.get_feature_names_out(), right.get_feature_names_out())


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="no such setting yet")
def test_graphs_follow_the_sparse_interface_setting():
    with sklearn.config_context(sparse_interface="sparray"):
        assert type(fastmix.kneighbors_graph(np.eye(3), 1)) is scipy.sparse.csr_array


def test_graphs_keep_zero_distances_and_are_ordered_by_distance():
    X = [[5], [0], [4], [0]]
    for graph in (
        fastmix.kneighbors_graph(X, 3, mode="distance"),
        fastmix.radius_neighbors_graph(X, 5, mode="distance"),
    ):
        assert_array_equal(graph.data.reshape(4, 3)[1], [0, 4, 5])
        assert_array_equal(graph.indices.reshape(4, 3)[1], [3, 2, 0])


CONSUMERS = {
    "DBSCAN": lambda X, **options: DBSCAN(0.6, min_samples=4, **options).fit_predict(X),
    "Isomap": lambda X, **options: Isomap(n_neighbors=8, **options).fit(X).dist_matrix_,
    "LocalOutlierFactor": lambda X, **options: (
        peer.LocalOutlierFactor(8, **options).fit(X).negative_outlier_factor_
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONSUMERS)
def test_scikit_learn_gets_from_a_graph_what_it_gets_from_all_distances(name, rng):
    X = rng.normal(size=(80, 2))
    graphs = [
        KNeighborsTransformer(n_neighbors=30).fit_transform(X),
        fastmix.radius_neighbors_graph(X, 4, mode="distance", include_self=True),
    ]
    right = CONSUMERS[name](distances(X, X), metric="precomputed")
    for graph in graphs:
        assert_allclose(CONSUMERS[name](graph, metric="precomputed"), right, 1e-9)


@pytest.mark.filterwarnings("error")
def test_tsne_gets_from_a_graph_what_it_gets_from_scikit_learns(rng):
    X = rng.normal(size=(40, 3))
    graphs = [
        KNeighborsTransformer(n_neighbors=16).fit_transform(X),
        peer.KNeighborsTransformer(n_neighbors=16, metric="precomputed").fit_transform(
            distances(X, X)
        ),
    ]
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    with threadpool_limits(1):  # threads would change the order of its sums
        assert_allclose(*map(tsne.fit_transform, graphs))

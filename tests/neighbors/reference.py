"""Hard data, and plain NumPy answers to compare with."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def _outliers(rng, X, size):
    cells = rng.random(X.shape) < 0.02 / X.shape[1]
    cells[0, 0] = cells[-1, -1] = True
    return np.where(cells, X / 5 * size, X)


def _shell(rng, X):
    """Most rows are almost equally far from the others, which lie near the centre."""
    radii = np.where(rng.random(len(X)) < 0.05, 1e-5 * rng.random(len(X)), 1)
    return X * (radii / np.linalg.norm(X, axis=1))[:, None]


# Each changes standard normal rows. `f` is the `finfo` of the dtype that they will be given.
SHAPES = {
    "normal": lambda rng, X, f: X,
    "offset": lambda rng, X, f: X + (1e4 if f.bits == 32 else 1.7e9),
    "mixed scales": lambda rng, X, f: X * 10 ** rng.uniform(-6, 6, X.shape[1]),
    "heavy tails": lambda rng, X, f: X / rng.normal(size=X.shape) ** 2,
    "outliers": lambda rng, X, f: _outliers(rng, X, 1e37),
    "extreme outliers": lambda rng, X, f: _outliers(rng, X, 1e37 if f.bits == 32 else 1e300),
    "huge": lambda rng, X, f: X * (1e25 if f.bits == 32 else 1e200),
    "tiny": lambda rng, X, f: X * (1e-25 if f.bits == 32 else 1e-200),
    "every scale": lambda rng, X, f: X * float(f.max) ** rng.uniform(-0.9, 0.9, (len(X), 1)),
    "tight clusters": lambda rng, X, f: X[rng.integers(min(4, len(X)), size=len(X))] + 1e-5 * X,
    "duplicates": lambda rng, X, f: X[rng.integers(len(X) // 40 + 1, size=len(X))],
    "lattice": lambda rng, X, f: np.round(X) + 1000,
    "near ties": lambda rng, X, f: _shell(rng, X),
    "sorted": lambda rng, X, f: np.sort(X, axis=0),
    "constant": lambda rng, X, f: np.full_like(X, 0.1),
}


def hard_rows(shape, n_queries, n_points, n_features, dtype=np.float64, seed=0):
    """Queries and points of one distribution. Every fourth query is a copy of a point."""
    rng = np.random.default_rng([seed, n_points, n_features])
    X = rng.normal(size=(n_queries + n_points, n_features))
    X = SHAPES[shape](rng, X, np.finfo(dtype)).astype(dtype)
    is_query = rng.permutation(len(X)) < n_queries
    queries, points = X[is_query], X[~is_query]
    queries[3::4] = points[rng.integers(n_points, size=n_queries // 4)]
    return queries, points


def _lengths(rows):
    """Eight interleaved sums, added by halving, and then the remaining columns in order."""
    squares, whole = rows * rows, rows.shape[1] // 8 * 8
    sums = np.zeros((len(rows), 8))
    for j in range(0, whole, 8):
        sums += squares[:, j : j + 8]
    for half in (4, 2, 1):
        sums = sums[:, :half] + sums[:, half:]
    return np.sqrt(np.cumsum(np.column_stack([sums, squares[:, whole:]]), axis=1)[:, -1])


def distances(X, Y):
    """Float64 direct differences in the order of operations that decides neighbours.

    Scaling by a power of two keeps squares in range, and changes no digit.
    """
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    result = np.empty((len(X), len(Y)))
    for i, x in enumerate(X):
        differences = Y - x
        exponents = np.frexp(np.abs(differences).max(axis=1))[1]
        result[i] = np.ldexp(_lengths(np.ldexp(differences, -exponents[:, None])), exponents)
    return result


def cosine_distances(X, Y):
    """One minus the cosine, so that rows with no column in common are at exactly 1."""
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    x, y = (A / np.maximum(np.linalg.norm(A, axis=1, keepdims=True), 1e-300) for A in (X, Y))
    return 1 - x @ y.T


def nearest(matrix, k):
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, axis=1), indices


def without_self(matrix):
    return np.where(np.eye(len(matrix)), np.inf, matrix)


def assert_nearest(found, matrix, k, atol=0):
    right_distances, right_indices = nearest(matrix, k)
    assert_array_equal(found[1], right_indices, strict=True)
    assert found[0].dtype == np.float64
    assert_allclose(found[0], right_distances, rtol=0, atol=atol)


def assert_within(found, matrix, radii, atol=0):
    """`found` holds a list of distances and a list of indices for each query."""
    ordered, order = nearest(matrix, matrix.shape[1])
    is_inside = ordered <= np.reshape(radii, (-1, 1))
    assert [len(row) for row in found[1]] == is_inside.sum(axis=1).tolist()
    assert_array_equal(np.concatenate(list(found[1])), order[is_inside])
    assert_allclose(np.concatenate(list(found[0])), ordered[is_inside], rtol=0, atol=atol)


def vote_weights(matrix, k, weights="uniform"):
    """Each point's share of each query's vote. Ties at the k-th distance divide what is left."""
    kth = np.sort(matrix, axis=1)[:, k - 1 : k]
    inside, tied = matrix < kth, matrix == kth
    votes = inside + tied * ((k - inside.sum(axis=1)) / tied.sum(axis=1))[:, None]
    if callable(weights):
        votes = votes * weights(matrix)
    elif weights == "distance":
        with np.errstate(divide="ignore"):
            votes = votes * np.where((matrix == 0).any(1, keepdims=True), matrix == 0, 1 / matrix)
    return votes / votes.sum(axis=1, keepdims=True)


def traced(function):
    """The function's result, the bytes that it left allocated, and its peak bytes."""
    tracemalloc.start()
    try:
        return function(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

"""What the Gaussian functions accept and refuse, and what must not change their bits."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_equal

from fastmix.kernels import log_density, responsibilities, weighted_moments
from tests.support import INPUT_FORMS, compiled_signatures, draw

pytestmark = pytest.mark.usefixtures("planning")

FUNCTIONS = log_density, responsibilities, weighted_moments


def whole_number_arguments():
    rng = np.random.default_rng(0)
    return {
        "X": rng.integers(-5, 6, (70, 3)).astype(float),
        "resp": rng.integers(3, size=(70, 2)).astype(float),
        "weights": np.array([1.0, 0.0]),
        "means": np.array([[0.0, 1, 2], [1, 0, -1]]),
        "covariances": np.stack([np.eye(3) + 1, 2 * np.eye(3)]),
    }


def call(function, arguments):
    names = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in names})


def call_all(arguments):
    return [call(function, arguments) for function in FUNCTIONS]


def drawn_arguments(kind, dtype, shape, **options):
    sample = draw(kind, dtype, shape, **options)
    resp = np.random.default_rng(0).random((shape[0], shape[2]), dtype)
    return {**sample._asdict(), "resp": resp, "covariance_type": kind}


@pytest.mark.parametrize("form", INPUT_FORMS)
def test_any_form_of_input_works_with_no_further_compile(form):
    plain = whole_number_arguments()
    expected, compiled = call_all(plain), compiled_signatures()
    converted = {name: INPUT_FORMS[form](value) for name, value in plain.items()}
    assert_equal(call_all(converted), expected)
    assert compiled and compiled_signatures() == compiled
    for name, original in whole_number_arguments().items():
        assert_equal(np.array(converted[name], float), original)
        assert_equal(plain[name], original)
        assert plain[name].flags.writeable


@pytest.mark.parametrize("gap", [1, 1e4])
def test_the_thread_count_changes_no_bit(kind, dtype, gap):
    arguments = drawn_arguments(kind, dtype, (20_001, 13, 7), gap=gap)
    one, two, four = (call_all({**arguments, "n_jobs": n_jobs}) for n_jobs in (1, 2, 4))
    assert_equal(two, one)
    assert_equal(four, one)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("gap", [1, 25, 1e4])
def test_a_bad_cell_is_named_and_leaves_no_trace(kind, dtype, small_blocks, value, gap):
    arguments = drawn_arguments(kind, dtype, (701, 5, 3), gap=gap)
    arguments["resp"][400] = 0
    before = call_all(arguments)
    for row, column in [(0, 0), (400, 2), (700, 4)]:
        X = arguments["X"].copy()
        X[row, column] = value
        for function in FUNCTIONS:
            with pytest.raises(ValueError, match=f"X contains .* row {row}, column {column}"):
                call(function, {**arguments, "X": X})
    assert_equal(call_all(arguments), before)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e-9])
@pytest.mark.parametrize("row", [0, 700])
def test_a_bad_responsibility_is_named(kind, dtype, small_blocks, value, row):
    arguments = drawn_arguments(kind, dtype, (701, 5, 3))
    arguments["resp"][row, 1] = value
    with pytest.raises(ValueError, match=f"resp .* row {row}"):
        call(weighted_moments, arguments)


EYE = np.eye(3)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", np.ones(70), "X is not a table"),
        ("X", np.ones((70, 3, 1)), "X is not a table"),
        ("X", np.ones((0, 3)), "X is not a table"),
        ("X", np.ones((70, 0)), "X is not a table"),
        ("X", np.ones((70, 3), complex), "X is not a table"),
        ("X", [["a"] * 3] * 70, "X is not a table"),
        ("X", np.ma.masked_equal(np.eye(70, 3), 1), "X contains NaN at row 0"),
        ("X", np.eye(70, 3, -5) * 1e200, "Row 5 of X|X under resp overflow"),
        ("resp", np.ones((69, 2)), "resp has 69 rows"),
        ("resp", np.ones(70), "resp is not a table"),
        ("resp", np.full((70, 2), 1e308), "overflow"),
        ("weights", [1], "weights should have the shape"),
        ("weights", [0.5, 0.6], "weights must sum to 1"),
        ("weights", [1.5, -0.5], "weights must not be negative"),
        ("weights", [np.nan, 1], "weights contains NaN"),
        ("means", np.ones((2, 4)), "means should have the shape"),
        ("means", np.ones((0, 3)), "means should have the shape"),
        ("means", np.ones((2, 1, 3)), "means should have the shape"),
        ("means", np.full((2, 3), np.inf), "means contains NaN or infinity"),
        ("means", np.ones((2, 3), complex), "means must be an array of real numbers"),
        ("covariances", None, "either covariances or precisions_cholesky"),
        ("precisions_cholesky", [EYE, EYE], "either covariances or precisions_cholesky"),
        ("covariances", EYE, "covariances should have the shape"),
        ("covariances", [EYE, EYE * np.nan], "covariances contains NaN"),
        ("covariances", [EYE, np.ones((3, 3))], "not positive definite for component 1"),
        ("covariances", [EYE, np.tri(3)], "covariances must be symmetric"),
        ("covariance_type", "round", "covariance_type must be one of"),
        ("n_jobs", 0, "n_jobs must be"),
        ("n_jobs", 1.5, "n_jobs must be"),
    ],
)
def test_bad_arguments_are_named(name, value, message):
    takers = [f for f in FUNCTIONS if name in inspect.signature(f).parameters]
    assert takers
    for function in takers:
        with pytest.raises(ValueError, match=message):
            call(function, {**whole_number_arguments(), name: value})


@pytest.mark.parametrize("name", ["covariances", "precisions_cholesky"])
@pytest.mark.parametrize("factor", [0, -1])
def test_every_type_must_be_positive_definite(kind, name, factor):
    X, _, means, covariances = draw(kind)
    with pytest.raises(ValueError, match=f"{name} .*not positive definite"):
        log_density(X, means, covariance_type=kind, **{name: factor * covariances})


def test_a_singular_factor_that_is_not_triangular_is_refused():
    with pytest.raises(ValueError, match=r"precisions_cholesky .*not positive definite"):
        log_density(np.ones((4, 3)), np.zeros(3), precisions_cholesky=np.ones((3, 3)))

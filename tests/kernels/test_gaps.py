"""The stages for missing cells, at whatever vector width is being compiled for."""

import pytest
from numpy.testing import assert_allclose

from benchmarks.naive import missing as naive
from fastmix import GaussianMixture
from tests.helpers import assert_same_mixture, parameters_of, with_gaps
from tests.support import draw, starting_at


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("count", [3, 6])  # part of a block of components, and more than one
def test_a_step_scores_and_imputation(kind, count):
    sample = draw(kind, shape=(267, 7, count), gap=2)
    X = with_gaps(sample.X, 0.3)
    X[-1] = float("nan")
    model = GaussianMixture(**starting_at(sample, kind, max_iter=1), missing="marginalize").fit(X)
    assert_same_mixture(model, naive.fit_mixture(X, *sample[1:], kind, 1, 1e-6))
    expected = naive.expect(X, *parameters_of(model), kind)
    assert_allclose(model.score_samples(X), expected.log_likelihood, atol=1e-9)
    assert_allclose(model.impute(X), expected.imputed(), atol=1e-9)

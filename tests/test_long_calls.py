"""Long calls: progress bars, and Ctrl-C, which leaves an estimator as it was."""

import _thread
import threading

import numpy as np
import pytest

from fastmix import GaussianMixture, GaussianMixtureSearch, KMeans, KNeighborsRegressor, kernels
from fastmix._engine.threads import split


@pytest.mark.filterwarnings("ignore:EM did not converge")
def test_interrupt_mid_fit_and_fit_again(rng):
    X = rng.normal(size=(100_000, 4))
    model = GaussianMixture(4, tol=0, max_iter=3, random_state=0).fit(X)
    before = model.means_.copy()
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10**9).fit(X + 1)
    np.testing.assert_array_equal(model.means_, before)
    np.testing.assert_array_equal(model.set_params(max_iter=3).fit(X).means_, before)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_long_job_takes_several_launches_with_the_same_result(rng, monkeypatch, n_jobs):
    X = rng.normal(size=(30_001, 4))
    expected = kernels.pairwise_distances(X, X[:100], n_jobs=n_jobs)
    monkeypatch.setattr("fastmix._engine.threads.LAUNCH_CYCLES", 3e5)
    assert split(len(X), 1000, n_jobs).n_launches > 10
    np.testing.assert_array_equal(kernels.pairwise_distances(X, X[:100], n_jobs=n_jobs), expected)


def test_progress_bars_are_off_by_default(rng, capsys):
    X = rng.normal(size=(300, 2))
    for model, word in [
        (GaussianMixture(), "EM"),
        (GaussianMixtureSearch(2, "full"), "Search"),
        (KMeans(2), "k-means"),
        (KNeighborsRegressor(), "Neighbours"),
    ]:
        model.fit(X, X[:, 0]).predict(X)
        assert capsys.readouterr() == ("", "")
        model.set_params(verbose=1).fit(X, X[:, 0]).predict(X)
        assert word in capsys.readouterr().err

"""Long calls: progress bars, and Ctrl-C, which leaves an estimator as it was."""

import _thread
import threading

import numpy as np
import pytest

from fastmix import GaussianMixture, GaussianMixtureSearch, KMeans, KNeighborsRegressor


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

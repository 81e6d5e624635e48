import gc
import os
import pickle
import select
import signal
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score

from fastmix import (
    GaussianMixture,
    KMeans,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
)

COLUMNS = ["a", "b", "c"]
UNEVEN = (1, 0, 999, 2000, 0, *[900] * 10)


def with_unknown_sizes(X):
    padded = da.from_array(np.vstack([X, np.full((5, 3), 1e9)]).astype(X.dtype), chunks=(3000, 3))
    return padded[padded[:, 0] < 1e8]


FORMS = {
    "uneven, empty and split along columns": lambda X: da.from_array(X, chunks=(UNEVEN, (1, 2))),
    "unknown sizes": with_unknown_sizes,
    "dataframe": lambda X: dd.from_pandas(pd.DataFrame(X, columns=COLUMNS), npartitions=5),
}


@pytest.fixture(params=FORMS)
def as_dask(request):
    return FORMS[request.param]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_same_fit_as_in_memory(make_model, as_dask, blobs, weights, assert_same_fit):
    X = blobs[0]
    model = make_model().fit(as_dask(X), sample_weight=da.from_array(weights, chunks=5000))
    assert_same_fit(model, make_model().fit(X, sample_weight=weights), X)


def test_float32_without_weights(make_model, blobs, assert_same_fit):
    X = blobs[0].astype(np.float32)
    assert_same_fit(
        make_model().fit(da.from_array(X, chunks=(5000, 3))), make_model().fit(X), X, 1e-4
    )


@pytest.mark.parametrize("model", [GaussianMixture(3, random_state=0), KMeans(3, random_state=0)])
def test_start_draws_from_every_partition(model, rng):
    labels = np.arange(300_000) // 100_000
    X = da.from_array(rng.normal(size=(len(labels), 3)) + 8 * labels[:, None], chunks=(50_000, 3))
    assert adjusted_rand_score(labels[::20], model.fit(X).predict(X).compute()[::20]) == 1


def test_weights_as_a_column(blobs, weights):
    frame = pd.DataFrame(blobs[0], columns=COLUMNS).assign(weight=weights)
    lazy, model = dd.from_pandas(frame, npartitions=4), GaussianMixture(3, random_state=0)
    model.fit(lazy[COLUMNS], sample_weight=lazy["weight"])
    assert list(model.feature_names_in_) == COLUMNS
    assert model.bic(lazy[COLUMNS], lazy["weight"]) == pytest.approx(
        model.bic(frame[COLUMNS], weights)
    )
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy[COLUMNS[::-1]])


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (GaussianMixture(3), "predict"),
        (GaussianMixture(3), "predict_proba"),
        (GaussianMixture(3), "score_samples"),
        (GaussianMixture(3), "impute"),
        (KMeans(3), "predict"),
        (KMeans(3), "transform"),
        (KNeighborsClassifier(), "predict"),
        (KNeighborsClassifier(), "predict_proba"),
        (KNeighborsRegressor(), "predict"),
        (NearestNeighbors(), "kneighbors"),
    ],
)
def test_results_for_each_row_are_lazy(model, method, as_dask, blobs):
    X, labels = blobs
    lazy, eager = (
        getattr(model.fit(X, labels) if rows is not X else model, method)(rows)
        for rows in (as_dask(X), X)
    )
    model.fit(-X, labels)  # must not reach the results that are still to be computed
    for result, expected in (
        zip(lazy, eager, strict=True) if isinstance(eager, tuple) else [(lazy, eager)]
    ):
        assert isinstance(result, da.Array)
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result.compute(), expected, rtol=1e-12, atol=1e-12)


def test_pickle_holds_no_graph(blobs):
    model = KMeans(3).fit(da.from_array(blobs[0], chunks=(5000, 3)))
    assert b"dask" not in pickle.dumps(model)


def test_importing_fastmix_does_not_import_dask():
    subprocess.run(
        [sys.executable, "-c", "import sys, fastmix; assert 'dask' not in sys.modules"], check=True
    )


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with dask.config.set(scheduler=client):
        yield client


def test_lazy_results_keep_persisted_frames_alive(cluster, blobs):
    frame = pd.DataFrame(blobs[0], columns=COLUMNS)
    model = KMeans(3).fit(cluster.persist(dd.from_pandas(frame, npartitions=3)))
    gc.collect()
    np.testing.assert_array_equal(model.labels_.compute(), model.predict(frame))


def test_on_a_cluster(cluster, make_model, blobs, weights, assert_same_fit):
    X = blobs[0]
    model = make_model().fit(
        cluster.persist(da.from_array(X, chunks=(3000, 3))), sample_weight=weights
    )
    assert_same_fit(model, make_model().fit(X, sample_weight=weights), X)


def test_bad_value_in_one_partition(cluster, blobs):
    X = blobs[0]
    model = GaussianMixture(3).fit(X)
    X[7777, 1] = np.nan
    lazy = da.from_array(X, chunks=(3000, 3))
    with pytest.raises(ValueError, match=r"NaN at row 7777, column 1.*marginalize"):
        model.fit(lazy)
    with pytest.raises(ValueError, match=r"partition 2: .*NaN at row 1777, column 1"):
        model.predict(lazy).compute()


KILL_SCRIPT = """
import os, pathlib, sys, warnings
import dask.array as da, numpy as np
from distributed import Client
from fastmix import GaussianMixture, KMeans

def read_and_perhaps_die(X, counter):
    with counter.open("ab", buffering=0) as file:
        file.write(b".")
        if file.tell() == 30:
            os._exit(1)
    return X

warnings.simplefilter("ignore")
rows, counter = np.random.default_rng(0).normal(size=(12_000, 3)), pathlib.Path(sys.argv[1])
X = da.from_array(rows, chunks=(3000, 3))
model = globals()[sys.argv[2]](4, tol=0, max_iter=12, random_state=0)
expected = model.fit(X).score(rows)
client = Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
workers = set(client.nthreads())
model.fit(X.map_blocks(read_and_perhaps_die, counter, meta=np.empty((0, 3))))
n_lost = len(workers - set(client.nthreads()))
print("lost", n_lost, "same", model.score(rows) == expected, flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
@pytest.mark.parametrize("model", ["GaussianMixture", "KMeans"])
def test_killing_a_worker_mid_fit_changes_nothing(model, tmp_path):
    # In its own process group, since a cluster can hang if it is closed while replacing a worker.
    command = [sys.executable, "-c", KILL_SCRIPT, tmp_path / "reads", model]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert select.select([process.stdout], [], [], 300)[0], "timed out"
            assert process.stdout.readline() == "lost 1 same True\n"
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert (tmp_path / "reads").stat().st_size > 40

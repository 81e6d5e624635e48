"""Dask tables as people really have them: shuffled, read from files, or declared wrongly."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastmix import GaussianMixture, KMeans, KNeighborsClassifier, KNeighborsRegressor, kernels

KEYS = pd.DataFrame({"key": range(50), "other": range(50)})
SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, npartitions=4), on="key"),
    "set_index": lambda frame: frame.set_index("key"),
}


@pytest.fixture
def frame(rng):
    is_high = rng.random(4000) < 0.5
    x = rng.normal(size=4000) + 100 * is_high
    return pd.DataFrame({"key": rng.integers(50, size=4000), "x": x, "w": is_high.astype(int)})


@pytest.fixture(params=SHUFFLES)
def shuffled(request, frame):
    return SHUFFLES[request.param](dd.from_pandas(frame, npartitions=6))


def test_weights_and_labels_stay_with_their_shuffled_rows(frame, shuffled):
    X, w, mean = shuffled[["x"]], shuffled.w, frame.x[frame.w == 1].mean()
    for _ in range(2):
        assert_allclose(KMeans(1).fit(X, sample_weight=w).cluster_centers_, mean)
        assert_allclose(GaussianMixture().partial_fit(X, sample_weight=w).means_, mean)
        assert_allclose(kernels.weighted_moments(X, shuffled[["w"]]).means, mean)
        classifier = KNeighborsClassifier().fit(X, w)
        assert classifier.score(frame[["x"]], frame.w) == classifier.score(X, w, w + 1) == 1
    assert_allclose(GaussianMixture().fit(X, sample_weight=w).means_, mean)


def test_what_cannot_line_up_with_shuffled_rows_is_refused(frame, shuffled):
    X = shuffled[["x"]]
    model = KMeans(2).fit(X)
    for call in (
        lambda: model.predict(X),
        model.labels_.compute,
        lambda: KMeans(2).fit_predict(X),
        lambda: kernels.pairwise_distances(X),
        lambda: KMeans(2).fit(X, sample_weight=frame.w.to_numpy()),
        lambda: KMeans(2).fit(frame[["x"]], sample_weight=shuffled.w),
        lambda: KMeans(2).fit(X.values, sample_weight=shuffled.w.values),
    ):
        with pytest.raises(ValueError, match=r"new order each time.*persist"):
            call()
    kept = shuffled.persist()
    assert adjusted_rand_score(kept.w.compute(), model.predict(kept[["x"]]).compute()) == 1


PLANNED = {
    "sample": lambda table: table.sample(frac=0.5, random_state=0),
    "split": lambda table: table.random_split([0.8, 0.2], random_state=0)[0],
    "distinct": lambda table: table.drop_duplicates(),
    "sort": lambda table: table.sort_values("key", shuffle_method="tasks"),
    "broadcast": lambda table: table.merge(dd.from_pandas(KEYS, 4), on="key", broadcast=True),
}


@pytest.mark.parametrize("step", PLANNED)
def test_steps_that_depend_on_how_files_are_fused(frame, tmp_path, step):
    wide = frame.assign(**dict.fromkeys("abcdefg", frame.x))
    dd.from_pandas(wide, npartitions=8).to_parquet(tmp_path / "table")
    table = PLANNED[step](dd.read_parquet(tmp_path / "table", columns=["x", "key", "w"]))
    X = table[["x"]]
    model = KMeans(1).fit(X)
    assert_allclose(model.cluster_centers_, X.compute().x.mean())
    assert_allclose(model.fit(X, sample_weight=table.w).cluster_centers_, 100, atol=0.2)
    for call, expected in [
        (lambda: model.transform(X).compute(), lambda: model.transform(X.compute())),
        (
            lambda: KMeans(1).fit(X, None, table.w.values).cluster_centers_,
            lambda: model.cluster_centers_,
        ),
    ]:
        if step in ("sample", "split"):
            assert_allclose(call(), expected())
        else:
            with pytest.raises(ValueError, match="persist"):
                call()


def test_numbers_as_categories_or_objects(frame):
    lazy = dd.from_pandas(frame, npartitions=3).astype({"key": "category", "w": object})
    assert_allclose(KMeans(1).fit(lazy).cluster_centers_[0], frame.mean())


def test_editing_a_model_leaves_its_lazy_results(frame):
    model = KMeans(2).fit(frame)
    labels = model.predict(dd.from_pandas(frame, npartitions=3))
    model.cluster_centers_[:] = 0
    assert_array_equal(labels.compute(), model.labels_)


def test_columns_are_matched_by_name(rng, tmp_path):
    frame = pd.DataFrame({"a": rng.normal(size=100), "b": 100 + rng.normal(size=100)})
    frame[:50].to_csv(tmp_path / "0.csv", index=False)
    frame[50:][["b", "a"]].to_csv(tmp_path / "1.csv", index=False)
    table = dd.read_csv(tmp_path / "*.csv")
    model = GaussianMixture().fit(table)
    assert_allclose(model.means_[0], frame.mean())
    assert_allclose(model.score_samples(table).compute(), model.score_samples(frame))


def test_a_few_columns_of_many_parquet_files(rng, tmp_path):
    frame = pd.DataFrame(rng.random((800, 12)), columns=list("abcdefghijkw"))
    frame.loc[::9, "a"] = np.nan
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path / "table")
    table = dd.read_parquet(tmp_path / "table")
    for arguments in (
        lambda T: (T[["a", "b"]].dropna(),),
        lambda T: (T[["b", "c"]], None, T.w),
        lambda T: (
            T[["b", "c"]],
            None,
            dd.from_pandas(frame.w, npartitions=3) if T is table else T.w,
        ),
    ):
        ours, expected = (KMeans(3, random_state=0).fit(*arguments(T)) for T in (table, frame))
        assert_allclose(ours.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(ours.labels_.compute(), expected.labels_)
    assert_array_equal(table.assign(label=ours.labels_).compute().label, expected.labels_)


@pytest.mark.parametrize("estimator", [KNeighborsClassifier, KNeighborsRegressor])
def test_no_made_up_row_meets_the_callers_weights(rng, estimator):
    X = 100 + rng.normal(size=(300, 2))
    model = estimator(weights=lambda d: np.exp(-d * d)).fit(X, X[:, 0] > 100)
    assert_array_equal(model.predict(da.from_array(X, 100)).compute(), model.predict(X))


def test_blocks_wider_than_their_declared_dtype(rng):
    labels = np.arange(600) % 2
    X = 1e9 + rng.normal(size=(600, 2)) + 10 * labels[:, None]
    lazy = da.from_array(X, 200).map_blocks(np.asarray, meta=np.empty((0, 0), np.float32))
    for model in (KMeans(2, random_state=0), GaussianMixture(2, random_state=0)):
        assert adjusted_rand_score(labels, model.fit(lazy).predict(lazy).compute()) == 1


def test_a_bad_cell_is_named_by_its_column(frame):
    model = KMeans(2).fit(frame)
    frame.loc[3000, "x"] = np.nan
    lazy = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(ValueError, match=r"row 3000, column 1 \('x'\)"):
        model.fit(lazy)
    with pytest.raises(ValueError, match=r"partition 1: .*row 1000, column 1 \('x'\)"):
        model.predict(lazy).compute()


def test_outliers_among_shuffled_rows_are_counted_and_not_numbered(rng):
    X = rng.normal(size=(6000, 3)) + 10 * rng.integers(2, size=(6000, 1))
    X[[5, 4000], 1] = 3000
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=6)
    for rows, words in [
        (frame, "rows 5, 4000,"),
        (frame.shuffle("a", shuffle_method="disk"), "2 of the rows,"),
    ]:
        with pytest.warns(UserWarning, match=f"Outliers in column 'b': with {words}"):
            GaussianMixture(2, random_state=0).fit(rows)

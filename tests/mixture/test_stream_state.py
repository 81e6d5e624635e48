"""What a stream keeps: little, no rows, and enough to go on from."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from fastmix.datasets import make_mixture
from fastmix.mixture._stream.proxies import proxy_rows
from fastmix.mixture._stream.summaries import Summaries
from tests.helpers import blobs, streamed, through_pickle, with_gaps
from tests.test_pickles import FOLDER

X, _ = blobs([[0, 0], [6, 6]], 3000)


def summaries_of(model):
    return Summaries(*model._stream["summaries"])


def rows_in_pickle(model, rows):
    """The rows whose every cell stands somewhere in the model's pickle."""
    saved = pickle.dumps(model)
    words = [np.frombuffer(saved, "<i8", (len(saved) - i) // 8, i) for i in range(8)]
    return rows[np.isin(rows.view("<i8"), np.concatenate(words)).all(axis=1)]


def lone_rows(model):
    summaries = summaries_of(model)
    return summaries.means[summaries.mass == 1]


@pytest.mark.parametrize(
    ("shape", "n_chunks"), [((60_000, 30, 10), 10), ((900, 1, 2), 9), ((700, 1, 2), 700)]
)
def test_a_pickle_holds_only_the_rows_that_are_alone_in_a_summary(shape, n_chunks):
    rows = make_mixture(*shape, random_state=0).X
    model = streamed(GaussianMixture(shape[2], random_state=0), rows, n_chunks)
    found = rows_in_pickle(model, rows)
    assert set(map(tuple, found)) <= set(map(tuple, lone_rows(model)))
    assert len(found) < 30
    assert len(pickle.dumps(model)) < 2e6


def test_memory_does_not_grow(rng, kind):
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    chunks = rng.standard_cauchy((200, 200, 3)).round(2) + 10 * np.arange(200)[:, None, None]
    sizes = [len(pickle.dumps(model.partial_fit(chunk))) for chunk in chunks]
    assert max(sizes[20:]) < 1.1 * max(sizes[:20]) < 25_000


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("n_rows", [5, 150, 5000])
def test_the_summaries_and_their_proxies_have_the_moments_of_all_the_rows(rng, kind, n_rows):
    rows = (
        np.sort(rng.lognormal(size=(n_rows, 6)), axis=0)
        @ rng.normal(size=(6, 6))
        * 10.0 ** np.arange(6)
    )
    model = streamed(GaussianMixture(3, covariance_type=kind, random_state=0), rows, 5)
    proxies, weights, _ = proxy_rows(summaries_of(model), n_rows, 1000, np.random.default_rng(0))
    found = naive.weighted_moments(proxies, weights[:, None], kind)
    for own, right in zip(
        found, naive.weighted_moments(rows, np.ones((n_rows, 1)), kind), strict=True
    ):
        assert_allclose(own, right, 1e-9)


@pytest.mark.parametrize("n_before", [5, 300, 4000])
@pytest.mark.parametrize("noise", [False, True])
def test_a_model_pickled_mid_stream_goes_on_identically(kind, n_before, noise):
    rows = np.vstack([X[:5], with_gaps(X[5:].round(1), 0.05)])
    model = GaussianMixture(2, covariance_type=kind, noise=noise, missing="marginalize")
    loaded = through_pickle(streamed(model, rows[:n_before], 5))
    assert_equal(*(vars(streamed(each, rows[n_before:], 5)) for each in (model, loaded)))


@pytest.mark.parametrize("n_before", [300, 4000])
def test_a_bad_chunk_is_named_and_changes_nothing(n_before):
    model = GaussianMixture(2).partial_fit(X[:n_before])
    before = vars(through_pickle(model))
    for chunk, message in [(X[:9, :1], "1 features"), (X[:9] * np.inf, "infinity at row 0")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(chunk)
    assert_equal(vars(model), before)


def test_a_chunk_can_be_overwritten_afterwards():
    reused, buffer = GaussianMixture(2, random_state=0), np.empty((20, 2))
    for buffer[:] in np.split(X[:400], 20):
        reused.partial_fit(buffer)
    assert_equal(vars(reused), vars(streamed(GaussianMixture(2, random_state=0), X[:400], 20)))


class _Raw:
    """Takes the place of a class, to read a pickle's state as it was written."""

    def __setstate__(self, state):
        self.state = state


class _RawUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return _Raw if module.startswith("fastmix") else super().find_class(module, name)


def old_state(name):
    with open(FOLDER / f"format-1/{name}.pkl", "rb") as file:
        return _RawUnpickler(file).load().state


def from_state(state):
    model = GaussianMixture()
    model.__setstate__(state)
    return model


@pytest.mark.parametrize("name", ["GaussianMixture", "GaussianMixture-mid-stream"])
def test_a_format_1_stream_goes_on_from_all_its_rows(rng, name):
    old_rows = old_state("GaussianMixture-mid-stream")["_stream"]["reserve"][0]
    model, new_rows = from_state(old_state(name)), rng.normal(size=(40, 3)) + 5.5
    rows = np.vstack([old_rows, new_rows])
    labels = streamed(model, new_rows, 4).predict(rows)
    assert (labels == labels[-1]).sum() == 70
    assert_allclose(model.means_, [rows[labels == c].mean(axis=0) for c in (0, 1)], 1e-4)


def test_a_format_1_stream_drops_its_rows_on_loading():
    state = old_state("GaussianMixture-mid-stream")
    rows = state["means_"].repeat(2000, axis=0) + np.random.default_rng(0).normal(size=(4000, 3))
    state["_stream"] |= {"weight": 4000.0, "reserve": (rows, np.ones(4000))}
    model = from_state(state)
    assert len(rows_in_pickle(model, rows)) == len(lone_rows(model)) < 10
    assert_equal(model.means_, state["means_"])
    assert_allclose(
        model.partial_fit(rows[:1]).weights_ @ model.means_,
        np.vstack([rows, rows[:1]]).mean(axis=0),
    )

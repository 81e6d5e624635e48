"""The stream that a model goes on from: its own, a fit's, a given model's or an old pickle's."""

from typing import Any

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._data.randomness import as_random_state, as_seed
from fastmix._gaussian.parameters import with_matching_covariances
from fastmix.mixture._automatic_start import sample_rows_for
from fastmix.mixture._em import Mixture
from fastmix.mixture._fitting import EMEstimator
from fastmix.mixture._floors import Floor
from fastmix.mixture._stream.state import Past, Stream, checksum, new_stream, stream_from
from fastmix.mixture._stream.update import floor_for, with_rows


def _mixture_of(model: EMEstimator) -> Mixture:
    gaussians = with_matching_covariances(model._gaussians(), model.n_jobs)
    log_weights = model._log_weights(gaussians)
    return Mixture.given(np.exp(log_weights[: len(gaussians.means)]), gaussians, log_weights)


def saved(model: EMEstimator, stream: Stream) -> dict[str, Any]:
    """What the model keeps of its stream."""
    return stream._replace(storage=model._kind().storage.name, checksum=checksum(model)).as_plain()


def resumed(model: EMEstimator, kept: dict[str, Any] | None, chunk: ArraySource) -> Stream:
    """The stream before this chunk. Assigned parameters take the place of any summaries."""
    past = None
    if kept and hasattr(model, "means_"):
        if "summaries" not in kept:
            past = Past(**kept)
        elif (stream := Stream.from_plain(kept)).checksum == checksum(model):
            if stream.storage != model._kind().storage.name:
                raise ValueError(
                    f"covariance_type={model.covariance_type!r} cannot go on from a stream whose "
                    f"covariances are stored as {stream.storage!r}. Start with a new estimator."
                )
            return stream
        else:
            past = Past(stream.weight, stream.n_rows, stream.floor, stream.grids.steps)
    seed = as_seed(as_random_state(model.random_state))
    if not hasattr(model, "means_"):
        return new_stream(model._kind(), chunk.n_features, seed)
    model._check_shape_to_resume(chunk.n_features)
    if past is None:  # one chunk may be too small to judge anything by
        n_rows = max(chunk.n_rows, sample_rows_for(model._count, chunk.n_features))
        past = Past(n_rows * chunk.weight_unit, n_rows)
    mixture = _mixture_of(model)
    floor = (
        Floor(*past.floor) if past.floor else floor_for(model.reg_covar, Floor(), mixture.gaussians)
    )
    return stream_from(mixture, past, floor, seed)


def migrated(model: EMEstimator, old: dict[str, Any]) -> dict[str, Any]:
    """What a model of pickle format 1 keeps now. That format held a young stream's rows."""
    floor = Floor(*old["floor"] or ())
    if old["reserve"] is None:
        limits = np.zeros(model.n_features_in_) + (0 if floor.rounding is None else floor.rounding)
        n_rows = max(round(old["weight"]), 1)
        return Past(old["weight"], n_rows, tuple(floor), np.sqrt(12 * limits))._asdict()
    X, weights = old["reserve"]
    rows = ArraySource(X.astype(np.float64), weights, model.n_jobs, allow_nan=True)
    stream = new_stream(model._kind(), rows.n_features, 0)._replace(floor=floor)
    return saved(model, with_rows(stream, rows, _mixture_of(model)))

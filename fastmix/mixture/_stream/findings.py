"""When a stream gives the warnings of `fit`: once, and only for faults that last.

The first rows of a cluster look like outliers, or like a component on too few rows.
"""

import numpy as np

from fastmix._engine.memory import Array
from fastmix.mixture._diagnosis import OUTLIERS, as_warnings, rows_needed
from fastmix.mixture._em import Problem, Run
from fastmix.mixture._fitting import EMEstimator
from fastmix.mixture._stream.state import Stream
from fastmix.mixture._stream.summaries import Summaries

# A fault must outlast these many rows, and these times the rows that the components need.
_LEAST_PATIENCE, _PATIENCE = 200, 5
_DRASTIC = 100  # a chunk that multiplies a column's variance by this need not be waited out


def is_review_due(stream: Stream) -> bool:
    """Whether a suspected fault has had its time."""
    return any(stream.n_rows >= due for _, due in stream.suspected)


def _variances(summaries: Summaries) -> Array:
    offsets = summaries.means - np.average(summaries.means, axis=0, weights=summaries.mass)
    squares = summaries.kind.diagonals(summaries.covariances) + offsets * offsets
    return np.average(squares, axis=0, weights=summaries.mass)


@np.errstate(over="ignore", invalid="ignore")
def _is_drastic(before: Stream, stream: Stream) -> bool:
    old, new = _variances(before.summaries), _variances(stream.summaries)
    return bool(((new > _DRASTIC * old) & (old > 0)).any())


def new_warnings(
    model: EMEstimator, before: Stream, stream: Stream, problem: Problem, run: Run
) -> tuple[Stream, list[Warning]]:
    """The warnings that are due after a refit, and the stream with its record of them."""
    needed = problem.n_components * rows_needed(problem.kind, problem.source.n_features)
    patience = max(_LEAST_PATIENCE, _PATIENCE * needed)
    warned, deadlines = set(stream.warned), dict(stream.suspected)
    if before.n_rows >= patience and _is_drastic(before, stream):
        warned, deadlines[OUTLIERS] = warned - {OUTLIERS}, 0
    findings, sentences, suspected = model._findings(problem, run, model), [], []
    for fault in (fault for fault in findings if fault not in warned):
        if stream.n_rows >= (due := deadlines.get(fault, before.n_rows + patience)):
            sentences.append(findings[fault])
            warned.add(fault)
        else:
            suspected.append((fault, due))
    unconverged = [sentence for sentence in model._unconverged() if sentence not in warned]
    record = tuple(sorted({*stream.warned, *warned, *unconverged}))
    return (
        stream._replace(warned=record, suspected=tuple(suspected)),
        as_warnings(unconverged, sentences),
    )

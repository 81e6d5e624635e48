"""Merging summaries when there are too many."""

import numpy as np

from fastmix._engine.memory import Array
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix._kernels.gaussian.floor import OWN_SHARE
from fastmix.mixture._stream.guide import Guide, log_roots
from fastmix.mixture._stream.summaries import Summaries, merged

_RIVALS = 3  # that each summary may be merged with
_TEMPER = 1 / 3  # the power of its rows by which a summary counts in a merge
_SLACK = 8  # merging frees one place in this many


def _rivals(guide: Guide, gaussians: Gaussians, strata: Array) -> Array:
    """Pairs of summaries that share a stratum and lie near each other, as two rows."""
    count = len(gaussians.means)
    densities = evaluate(
        gaussians.means, gaussians, np.zeros(count), guide.n_jobs, by_component=True
    ).by_component
    densities[strata != strata[:, None]] = -np.inf
    np.fill_diagonal(densities, -np.inf)
    n_rivals = min(_RIVALS, count - 1)
    nearest = (-densities).argpartition(n_rivals - 1, axis=1)[:, :n_rivals]
    own = np.arange(count)[:, None]
    pairs = np.minimum(own, nearest) * count + np.maximum(own, nearest)
    pairs = np.unique(pairs[densities[own, nearest] > -np.inf])
    return np.array(np.divmod(pairs, count))


def _merge_costs(guide: Guide, summaries: Summaries, gaussians: Gaussians, pairs: Array) -> Array:
    """Runnalls' (2007) bound on what each merge loses, with tempered masses.

    By true masses, the first row of a rare cluster would always be the cheapest to merge.
    """
    kind, sizes = guide.kind, np.maximum(summaries.mass / guide.unit, 1) ** _TEMPER
    sides = (Moments(sizes[at], gaussians.means[at], gaussians.covariances[at]) for at in pairs)
    size, _, covariances = merge(kind, *sides)
    kind.diagonals(covariances)[...] *= 1 + OWN_SHARE
    apart = (sizes * log_roots(kind, gaussians.factors))[pairs].sum(axis=0)
    return apart - size * log_roots(kind, kind.factorise(covariances, guide.n_jobs))


def _disjoint(pairs: Array) -> Array:
    """The pairs that share no member with an earlier one that is kept."""
    used: set[int] = set()
    kept = []
    for pair in pairs.T.tolist():
        if used.isdisjoint(pair):
            used.update(pair)
            kept.append(pair)
    return np.transpose(kept)


def within_room(guide: Guide, summaries: Summaries) -> Summaries:
    """The summaries, with the cheapest pairs merged if there are too many."""
    while len(summaries.mass) > guide.room:
        strata = guide.strata(summaries)
        gaussians, count = guide.gaussians(summaries, strata), len(strata)
        pairs = _rivals(guide, gaussians, strata)
        order = _merge_costs(guide, summaries, gaussians, pairs).argsort(kind="stable")
        n_wanted = min(count - guide.room + guide.room // _SLACK, count // 3)
        pairs = _disjoint(pairs[:, order[: 2 * n_wanted]])[:, :n_wanted]
        rest = summaries.at(np.bincount(pairs.ravel(), minlength=count) == 0)
        summaries = rest.joined(merged(*map(summaries.at, pairs)))
    return summaries

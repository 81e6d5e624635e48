"""Adding a chunk's rows to the summaries, with new ones where the old ones did not expect them."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from fastmix._data.dense import ArraySource
from fastmix._data.sources import GOLDEN
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import ratio
from fastmix._gaussian.estimation import estimate, from_array, labelled
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import careful_plan
from fastmix._kernels.gaussian.pack import LOG_ROOT_TWO_PI
from fastmix.mixture._stream.filling import completed
from fastmix.mixture._stream.guide import Guide, log_roots
from fastmix.mixture._stream.merging import within_room
from fastmix.mixture._stream.proxies import proxy_rows, rows_wanted
from fastmix.mixture._stream.summaries import Summaries, empty_at, merged

_FAR_CHANCE = 1e-4  # that a row of a Gaussian is far from it
_CROWDED, _DEVIATIONS = 2, 4  # times its expected mass, and as many deviations more
_ROUNDS = 3  # of seeding at far rows
MOST_GROWTH = 0.5  # of the weight between two refits


class Placement(NamedTuple):
    """Where some rows lie among the summaries."""

    labels: Array
    densities: Array  # their logarithms
    excesses: Array  # positive for a row that is far from its summary


class Arrival(NamedTuple):
    """A chunk on its way into the summaries."""

    rows: ArraySource  # complete
    known: Array  # the cells that were not drawn
    strata: Array
    placement: Placement
    surplus: Array  # for each summary: see `_surplus`


def _place(guide: Guide, summaries: Summaries, owners: Array, X: Array, strata: Array) -> Placement:
    """Place each row among the summaries of its stratum. `owners` are the summaries' strata."""
    labels, densities = np.zeros(len(X), np.int64), np.full(len(X), -np.inf)
    if not len(owners):
        return Placement(labels, densities, -densities)
    kind, means, covariances, factors, _ = guide.gaussians(summaries, owners)
    for stratum in np.flatnonzero(np.bincount(owners)):
        if len(rows := (strata == stratum).nonzero()[0]):
            (own,) = (owners == stratum).nonzero()
            rivals = Gaussians(kind, means[own], covariances[own], factors[own])
            found = evaluate(
                X.take(rows, 0), rivals, np.zeros(len(own)), guide.n_jobs, scores=True, labels=True
            )
            labels[rows], densities[rows] = own[found.labels], found.scores
    # A covariance from few rows overstates the distances of new ones.
    reach = (1 + guide.doubts(summaries)) * scipy.special.chdtri(X.shape[1], _FAR_CHANCE) / 2
    lowest = log_roots(kind, factors) - X.shape[1] * LOG_ROOT_TWO_PI - reach
    return Placement(labels, densities, lowest[labels] - densities)


def _surplus(summaries: Summaries, owners: Array, rows: ArraySource, labels: Array) -> Array:
    """Each crowded summary's mass beyond its share of its stratum's, since the last refit."""
    old, unit = np.maximum(summaries.mass - summaries.recent_mass, 0), rows.weight_unit
    recent = summaries.recent_mass + np.bincount(labels, rows.own_weights(), len(old))
    growth = ratio(np.bincount(owners, recent), np.bincount(owners, old))
    expected = old * np.minimum(growth, MOST_GROWTH)[owners]
    noise = _DEVIATIONS * np.sqrt(expected / unit + 1) * unit
    return np.where(recent > _CROWDED * expected + noise, recent - expected, 0)


def arrival(
    guide: Guide, summaries: Summaries, chunk: ArraySource, rng: np.random.Generator
) -> Arrival:
    """Draw a host for each row and values for its gaps, and place it."""
    (rows, hosts), owners = completed(chunk, guide.mixture, rng), guide.strata(summaries)
    strata = guide.strata_of(hosts, known := ~np.isnan(chunk.X))
    placement = _place(guide, summaries, owners, rows.X, strata)
    surplus = _surplus(summaries, owners, rows, placement.labels) if len(owners) else np.empty(0)
    return Arrival(rows, known, strata, placement, surplus)


def _spread_over(candidates: Array, count: int) -> Array:
    """At most `count` of the candidates, from all over them and with the first."""
    if len(candidates) <= count:
        return candidates
    return candidates[np.unique((np.arange(count) * GOLDEN % 1 * len(candidates)).astype(int))]


def _with_seeds(
    guide: Guide, summaries: Summaries, new: Arrival, seeds: Array
) -> tuple[Summaries, Arrival]:
    """New summaries at these rows, which take the rows that they explain better."""
    rows, _, strata, placement, _ = new
    born = empty_at(guide.kind, rows.X[seeds], rows.whole().numbers_at(seeds))
    rival = _place(guide, born, strata[seeds], rows.X, strata)
    rival = rival._replace(labels=rival.labels + len(summaries.mass))
    is_taken = rival.densities > placement.densities
    is_taken[seeds] = True
    taken = (np.where(is_taken, *both) for both in zip(rival, placement, strict=True))
    return summaries.joined(born), new._replace(placement=Placement(*taken))


def _crowded_seeds(guide: Guide, summaries: Summaries, new: Arrival) -> Array:
    """Rows at which to seed summaries: any while there is much room, else the crowded ones."""
    if 2 * len(summaries.mass) < guide.room:
        return _spread_over(np.arange(new.rows.n_rows), guide.room - len(summaries.mass))
    is_crowded = (new.surplus > 0)[new.placement.labels]
    share = new.rows.own_weights()[is_crowded].sum() / (
        summaries.mass.sum() + new.rows.total_weight
    )
    return _spread_over(np.flatnonzero(is_crowded), math.ceil(2 * guide.room * share))


def _far_seeds(guide: Guide, new: Arrival) -> Array:
    """Rows that are far from their summaries, with the farthest of each stratum."""
    far = np.flatnonzero((excesses := new.placement.excesses) > 0)
    far = far[(-excesses[far]).argsort(kind="stable")]
    farthest = far[np.unique(new.strata[far], return_index=True)[1]]
    return np.union1d(farthest, _spread_over(far, guide.room // 4))


def _with_rows(
    guide: Guide, summaries: Summaries, rows: ArraySource, labels: Array, known: Array | None = None
) -> Summaries:
    kind, means = guide.kind, summaries.means

    def with_old_rows(moments: Moments, _: float) -> Gaussians:  # by which accuracy is judged
        new = moments._replace(mass=moments.mass * rows.weight_unit)
        covariances = merge(kind, summaries.moments, new).covariances
        return Gaussians(kind, moments.means, covariances, covariances)

    summariser, plan = (
        labelled(kind, from_array(labels), means, rows.n_jobs),
        careful_plan(means.shape[1]),
    )
    found = estimate(rows, kind, summariser, plan, means, with_old_rows, plans_ahead=False).moments
    mass = found.mass * rows.weight_unit
    shares = np.ones(means.shape)
    if known is not None and not known.all():
        weights, had, lacked = (
            rows.own_weights()[:, None],
            np.zeros(means.shape),
            np.zeros(means.shape),
        )
        np.add.at(had, labels, weights * known)
        np.add.at(lacked, labels, weights * ~known)
        shares = ratio(had, had + lacked)
    added = Summaries(mass, found.means, found.covariances, mass, summaries.first_rows, shares)
    return merged(summaries, added)


def redrawn(guide: Guide, summaries: Summaries, rng: np.random.Generator) -> Summaries:
    """The summaries with their wholly unknown columns drawn again, from the guide's mixture."""
    if not (is_gappy := (summaries.known == 0).any(axis=1)).any():
        return summaries
    old = summaries.at(is_gappy)
    n_wanted = rows_wanted(guide.kind, *guide.components.means.shape)
    as_whole = old._replace(known=np.ceil(old.known))  # known values must stay
    X, weights, owners = proxy_rows(as_whole, old.mass.sum() / guide.unit, n_wanted, rng)
    rows = completed(ArraySource(X, weights, guide.n_jobs, allow_nan=True), guide.mixture, rng)[0]
    new = _with_rows(guide, empty_at(guide.kind, old.means, old.first_rows), rows, owners)
    return summaries.at(~is_gappy).joined(new._replace(known=old.known))


def absorb(guide: Guide, summaries: Summaries, new: Arrival) -> Summaries:
    """The summaries with the chunk's rows added."""
    if len(seeds := _crowded_seeds(guide, summaries, new)):
        summaries, new = _with_seeds(guide, summaries, new, seeds)
    for _ in range(_ROUNDS):
        if not (new.placement.excesses > 0).any():
            break
        summaries, new = _with_seeds(guide, summaries, new, _far_seeds(guide, new))
    summaries = _with_rows(guide, summaries, new.rows, new.placement.labels, new.known)
    return within_room(guide, summaries.at(summaries.mass > 0))

"""Search in a tree whose nodes measure all their children's boxes at once."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    by_precision,
    cast,
    fill,
    first_bits,
    fma,
    lane_bits,
    lane_numbers,
    line_length,
    load,
    lowest_bit,
    maximum,
    prefetch,
    reinterpret,
    smallest,
    store,
    where,
)
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.shortlist import (
    Search,
    Shortlists,
    admit,
    begin,
    finish,
    guess_limit,
    measure,
    single_slot,
    tighten,
)
from fastmix._kernels.distance.tree_build import FAN, LEAF

_SINGLE, _UNDERFLOW = np.float32(0), 2.0**-110
_VISITED = 0x7FFFFFFF  # the bits of a NaN, so it is within no limit


class Tree(NamedTuple):
    order: Array  # the point in each lane of each leaf, padded with the last
    leaves: Array  # (leaves, features, LEAF)
    boxes: Array  # (nodes, features, low and high, FAN), with NaN for a missing child
    level_starts: Array  # in `boxes`. Level 0 holds the leaves' boxes, and the last is the root


class Leaves(NamedTuple):
    """A tree's points, for exact distances. A candidate is a place in `order`."""

    tree: Tree
    spare_rows: Array  # each worker copies a point into the first row of its own


@measure.register(Leaves)
def _measure(points: Leaves, candidate: int, queries: Array, q: int, worker: int) -> Any:
    """From the leaf, which is in cache, unlike the point's own row."""
    tree, spare = points.tree, points.spare_rows[worker]
    leaf, lane = divmod(np.uintp(candidate), np.uintp(LEAF))
    for j in range(queries.shape[1]):
        spare[0, j] = tree.leaves[leaf, j, lane]
    return exact_distance(queries, q, spare, np.intp(0)), tree.order[candidate]


class Trail(NamedTuple):
    """Scratch for each worker and level."""

    nodes: Array
    keys: Array  # each unvisited child's floor, with its number in the lowest bits
    bounds: Array  # one leaf's floors and ceilings


@inline
def _slack(queries: Array) -> float:
    """A sum of squares in their dtype, rounded to float32, is within this share of the truth."""
    return by_precision(queries, queries.shape[1] + 4, 2) * 2.0**-23


@inline
def _as_floors(squares: Block, search: Search) -> Block:
    return cast(squares * (search.scale * search.scale * (1 - _slack(search.queries))), _SINGLE)


@inline
def _child_keys(tree: Tree, node: int, search: Search, q: int) -> Block:
    squares = fill(search.queries, 0.0, 1, FAN)
    for j in range(tree.boxes.shape[1]):
        low = cast(load(tree.boxes, (node, j, 0, 0), 1, FAN), squares)
        high = cast(load(tree.boxes, (node, j, 1, 0), 1, FAN), squares)
        value = load(search.queries, (q, j), 1, 1)
        gaps = maximum(0.0, maximum(low - value, value - high))
        squares = fma(gaps, gaps, squares)
    bits = reinterpret(_as_floors(squares, search))
    return bits & _VISITED - (FAN - 1) | lane_numbers(bits)


@inline
def _scan_leaf(
    points: Leaves,
    leaf: int,
    search: Search,
    q: int,
    lists: Shortlists,
    slot: int,
    worker: int,
    bounds: Array,
) -> None:
    tree, squares = points.tree, fill(search.queries, 0.0, 1, LEAF)
    for j in range(tree.leaves.shape[1]):
        values = cast(load(tree.leaves, (leaf, j, 0), 1, LEAF), squares)
        differences = values - load(search.queries, (q, j), 1, 1)
        squares = fma(differences, differences, squares)
    floors, n_real = _as_floors(squares, search), min(LEAF, search.n_points - leaf * LEAF)
    lists.costs[slot] += LEAF // 2 * tree.leaves.shape[1] + 60
    if not lane_bits(floors <= lists.limits[slot]) and lists.costs[slot] <= search.budget:
        return
    store(bounds, (0, 0), floors)
    store(bounds, (1, 0), fma(floors, 1 + 4 * _slack(search.queries), _UNDERFLOW))
    guess_limit(search, lists, slot, bounds[1], n_real, LEAF)
    hits = lane_bits(floors <= lists.limits[slot]) & first_bits(n_real)
    for lane in range(0, LEAF, line_length(tree.order)):
        prefetch(tree.order, (leaf * LEAF + lane,))
    while hits:
        lane, hits = lowest_bit(hits), hits & hits - 1
        admit(lists, slot, leaf * LEAF + lane, bounds[0, lane], bounds[1, lane])
    tighten(search, points, q, lists, slot, worker, LEAF)


@inline
def _fetch_ahead(search: Search, query_order: Array, i: int) -> None:
    """Queries come in spatial order, so their rows and results lie all over memory."""
    if i + 2 < len(query_order):
        prefetch(search.queries, (query_order[i + 2], 0))
        prefetch(search.offsets, (query_order[i + 2],))
        prefetch(search.counts, (query_order[i + 2],))
        first = search.offsets[query_order[i + 1]]
        for place in (first, first + 8):
            prefetch(search.distances, (place,))
            prefetch(search.indices, (place,))


@kernel
def search_tree(
    part: Part, search: Search, shared: Shortlists, points: Leaves, query_order: Array, path: Trail
) -> None:
    """Depth first, and always into the nearest child that is still within the limit."""
    worker, tree, root = part.worker, points.tree, len(points.tree.level_starts) - 1
    lists, slot = single_slot(shared, worker), np.intp(0)
    nodes, keys = path.nodes[worker], path.keys[worker]
    for i in range(part.start, part.stop):
        q = query_order[i]
        _fetch_ahead(search, query_order, i)
        begin(search, q, lists, slot, 0.0)
        level, nodes[root] = root, 0
        store(keys, (root, 0), _child_keys(tree, tree.level_starts[root], search, q))
        while level <= root:
            remaining = load(keys, (level, 0), 1, FAN)
            if not lane_bits(reinterpret(remaining & -FAN) <= lists.limits[slot]):
                level += 1
                continue
            nearest = smallest(remaining)
            store(keys, (level, 0), where(remaining > nearest, remaining, _VISITED))
            child = nodes[level] * FAN + (nearest & FAN - 1)
            if level:
                level -= 1
                nodes[level] = child
                store(
                    keys, (level, 0), _child_keys(tree, tree.level_starts[level] + child, search, q)
                )
            else:
                _scan_leaf(points, child, search, q, lists, slot, worker, path.bounds[worker])
        finish(search, points, q, lists, slot, worker)

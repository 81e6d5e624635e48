"""Search in a tree whose nodes measure all their children's boxes at once."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    cast,
    fill,
    fma,
    lane_bits,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    reinterpret,
    smallest,
    store,
    where,
)
from fastmix._kernels.distance.shortlist import Search, Shortlists, admit, begin, finish, tighten
from fastmix._kernels.distance.tree_build import FAN, LEAF

_DOUBLE, _SINGLE = np.float64(0), np.float32(0)
# Sums of squares in float64, rounded to float32, are within these factors of the truth.
_ROUND_DOWN, _ROUND_UP, _UNDERFLOW = 1 - 2.0**-22, 1 + 2.0**-20, 2.0**-110
_VISITED = 0x7FFFFFFF  # the bits of a NaN, so it is within no limit


class Tree(NamedTuple):
    order: Array  # the point in each lane of each leaf, padded with the last
    leaves: Array  # (leaves, features, LEAF)
    boxes: Array  # (nodes, features, low and high, FAN), with NaN for a missing child
    level_starts: Array  # in `boxes`. Level 0 holds the leaves' boxes, and the last is the root


class Trail(NamedTuple):
    """Scratch for each worker and level."""

    nodes: Array
    keys: Array  # each unvisited child's floor, with its number in the lowest bits
    leaf_floors: Array


@inline
def _child_keys(tree: Tree, node: int, search: Search, q: int) -> Block:
    squares = fill(_DOUBLE, 0.0, 1, FAN)
    for j in range(tree.boxes.shape[1]):
        low = cast(load(tree.boxes, (node, j, 0, 0), 1, FAN), _DOUBLE)
        high = cast(load(tree.boxes, (node, j, 1, 0), 1, FAN), _DOUBLE)
        value = cast(load(search.queries, (q, j), 1, 1), _DOUBLE)
        gaps = maximum(0.0, maximum(low - value, value - high))
        squares = fma(gaps, gaps, squares)
    bits = reinterpret(cast(squares * (search.scale * search.scale * _ROUND_DOWN), _SINGLE))
    return bits & _VISITED - (FAN - 1) | lane_numbers(bits)


@inline
def _scan_leaf(
    tree: Tree, leaf: int, search: Search, q: int, lists: Shortlists, slot: int, floors: Array
) -> None:
    squares = fill(_DOUBLE, 0.0, 1, LEAF)
    for j in range(tree.leaves.shape[1]):
        value = cast(load(search.queries, (q, j), 1, 1), _DOUBLE)
        differences = cast(load(tree.leaves, (leaf, j, 0), 1, LEAF), _DOUBLE) - value
        squares = fma(differences, differences, squares)
    rounded = cast(squares * (search.scale * search.scale * _ROUND_DOWN), _SINGLE)
    store(floors, (0,), rounded)
    n_real = min(LEAF, len(search.points) - leaf * LEAF)
    hits = lane_bits(rounded <= lists.limits[slot]) & (1 << n_real) - 1
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        ceiling = floors[lane] * _ROUND_UP + _UNDERFLOW
        admit(lists, slot, tree.order[leaf * LEAF + lane], floors[lane], ceiling)
    lists.costs[slot] += LEAF // 2 * tree.leaves.shape[1] + 60


@kernel
def search_tree(
    part: Part, search: Search, lists: Shortlists, tree: Tree, query_order: Array, path: Trail
) -> None:
    """Depth first, and always into the nearest child that is still within the limit."""
    worker, root = part.worker, len(tree.level_starts) - 1
    slot = worker * (len(lists.limits) // len(path.nodes))
    nodes, keys = path.nodes[worker], path.keys[worker]
    for q in query_order[part.start : part.stop]:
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
                _scan_leaf(tree, child, search, q, lists, slot, path.leaf_floors[worker])
                tighten(search, q, lists, slot, worker, LEAF)
        finish(search, q, lists, slot, worker)

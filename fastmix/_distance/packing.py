"""Putting rows into a frame, and encoding them for the screen."""

import math
from typing import Any

import numpy as np

from fastmix._data.reductions import largest
from fastmix._data.sources import evenly_spaced
from fastmix._engine.memory import Array, aligned_empty, aligned_zeros, reused
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import Split, round_up, split
from fastmix._kernels.distance.screen import (
    FLOOR,
    PANEL,
    WIDTH,
    BytePanels,
    FloatPanels,
    Frame,
    Probes,
    ShortPanels,
    pack_rows,
)

FEWEST_FRAME_ROWS, _FRAME_ROWS = 31, 255


@np.errstate(all="ignore")
def choose_frame(X: Array, dtype: np.dtype) -> Frame:
    """Centre and scale typical rows, whatever the outliers. Any frame gives exact answers."""
    sample = evenly_spaced(X, min(max(len(X) // 64, FEWEST_FRAME_ROWS), _FRAME_ROWS)).astype(dtype)
    origin = np.sort(sample.T.copy(), axis=1)[:, len(sample) // 2].copy()
    limits = np.finfo(dtype)
    origin[~(np.abs(origin) < limits.max * limits.eps / 4)] = 0  # subtracting it must not overflow
    reaches = np.sort(np.abs(sample - origin).max(axis=1))
    reaches = reaches[reaches > 0]
    exponent = math.frexp(reaches[len(reaches) // 2])[1] if len(reaches) else 0
    return Frame(origin, 2.0 ** -max(limits.minexp + 2, min(exponent, limits.maxexp - 4)))


def empty_panels(kind: type, n_panels: int, n_features: int) -> Any:
    depths: dict[type, int] = {
        FloatPanels: n_features,
        ShortPanels: -(-n_features // 2),
        BytePanels: -(-n_features // 4) + 1,
    }
    dtype = np.float32 if kind is FloatPanels else np.int32
    codes = aligned_empty((n_panels, depths[kind], PANEL), dtype)
    return kind(codes, aligned_empty((n_panels, 3, PANEL), np.float32))


@reused
def packing_scratch(n_workers: int, n_features: int) -> tuple[Array, Array]:
    """Row numbers and a tile for each worker."""
    tiles = aligned_zeros((n_workers, round_up(n_features, 4), PANEL), np.float32)
    return aligned_zeros((n_workers, PANEL), np.int64), tiles


def _pack(division: Split, X: Array, frame: Frame, panels: Any, n_probes: int) -> Probes:
    if X.itemsize > frame.origin.itemsize:  # the subtraction must not round X first
        frame = Frame(frame.origin.astype(X.dtype), frame.scale)
    codes = np.empty((n_probes, panels.codes.shape[1]), panels.codes.dtype)
    probes = Probes(codes, np.zeros((3, n_probes), np.float32))
    pack_rows(division, X, frame, *packing_scratch(division.n_workers, X.shape[1]), panels, probes)
    return probes


def _by_panels(X: Array, n_jobs: int | None) -> Split:
    return split(-(-len(X) // PANEL), 2 * PANEL * (X.shape[1] + 2), n_jobs)


def pack_panels(X: Array, frame: Frame, kind: type, n_jobs: int | None) -> Any:
    """Encode rows that are in kernel form, as panels of the given class."""
    division = _by_panels(X, n_jobs)
    panels = empty_panels(kind, division.n_items, X.shape[1])
    _pack(division, X, frame, panels, 0)
    return panels


def may_hold_non_finite(panels: Any) -> bool:
    return largest(panels.terms[:, WIDTH]) == np.inf


_scratch_panels = reused(empty_panels)


def pack_probes(X: Array, frame: Frame, kind: type, n_jobs: int | None) -> Probes:
    division, n_rows = _by_panels(X, n_jobs), len(X)
    panels = _scratch_panels(kind, division.n_workers, X.shape[1])
    probes = _pack(division, X, frame, panels, round_up(n_rows, BLOCK))
    probes.codes[n_rows:], probes.terms[FLOOR, n_rows:] = 0, np.inf
    return probes

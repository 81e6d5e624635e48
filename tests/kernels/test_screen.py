"""The screen's contract: floor <= squared distance <= floor + the two widths."""

import numpy as np
import pytest

from fastmix._data.dense import ArraySource
from fastmix._distance.packing import choose_frame, may_hold_non_finite, pack_panels, pack_probes
from fastmix._engine.launch import kernel
from fastmix._engine.memory import read_only
from fastmix._engine.simd import load, store
from fastmix._engine.target import BLOCK, HAS_BYTE_DOT, HAS_SHORT_DOT
from fastmix._engine.threads import split
from fastmix._kernels.distance.screen import (
    FLOOR,
    PANEL,
    WIDTH,
    BytePanels,
    FloatPanels,
    Frame,
    ShortPanels,
    screen,
)
from fastmix.cluster._screens import Screen, pack_dense_centres
from tests.neighbors.reference import SHAPES, distances, hard_rows

pytestmark = pytest.mark.parametrize(
    "codes",
    [FloatPanels, *[ShortPanels] * HAS_SHORT_DOT, *[BytePanels] * HAS_BYTE_DOT],
)


@pytest.fixture(scope="module")
def bounds():
    """A function that gives the floors and ceilings of all pairs, from the real micro-kernel."""

    def screen_all(part, panels, probes, out):
        for p in range(part.start, part.stop):
            for q in range(0, len(out), BLOCK):
                addend = load(panels.terms, (p, FLOOR, 0), 1, PANEL)
                store(out, (q, p * PANEL), screen(panels, p, probes, q, addend))

    launch = kernel(screen_all)

    def compute(queries, points, frame, codes, probes=None, row_share=1):
        panels = pack_panels(read_only(points), frame, codes, 1)
        probes = probes or pack_probes(read_only(queries), frame, codes, 1)
        out = np.empty((len(probes.codes), len(panels.codes) * PANEL), np.float32)
        launch(split(len(panels.codes), 0, 1), panels, probes, out)
        n, m = len(queries), len(points)
        floors = out[:n, :m].astype(np.float64) + probes.terms[FLOOR, :n, None]
        widths = panels.terms[:, WIDTH].ravel()[:m]
        if row_share < 1:
            floors += np.where(np.isfinite(widths), widths, 0) * (1 - row_share) / 2
        return floors, floors + probes.terms[WIDTH, :n, None] + widths * row_share

    return compute


@np.errstate(over="ignore")
def assert_contract(bounds, queries, points, frame, codes):
    floors, ceilings = bounds(queries, points, frame, codes)
    squares = (distances(queries, points) * frame.scale) ** 2
    assert np.isfinite(floors).all()
    assert (floors <= squares).all()
    assert (squares <= ceilings).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_bounds_hold_on_hard_data(bounds, codes, shape, dtype):
    for n_features in (1, 3, 4, 5, 17, 130):
        queries, points = hard_rows(shape, 4 * BLOCK + 1, 2 * PANEL + 1, n_features, dtype)
        assert_contract(bounds, queries, points, choose_frame(points, points.dtype), codes)


@pytest.mark.parametrize("exponent", [-100, -70, -55, -20, 20, 48, 50, 100])
def test_bounds_hold_in_any_frame(bounds, codes, exponent, dtype):
    queries, points = hard_rows("normal", 20, PANEL, 9, dtype)
    for origin in (0, 1, 1e5):
        frame = Frame(np.full(9, origin, dtype), 2.0**exponent)
        assert_contract(bounds, queries, points, frame, codes)


@pytest.mark.parametrize("n_features", [16, 1000, 65_535])
def test_bounds_hold_when_every_rounding_goes_one_way(bounds, codes, n_features, rng):
    rows = rng.uniform(-2, 2, (8, 1)).repeat(n_features, axis=1)
    rows[4:, 0] *= 127 / rng.choice([0.499, 1.501, 63.5], 4)  # the others lie between two bytes
    rows = np.vstack([rows, -rows[2:6]])
    assert_contract(bounds, rows, rows, Frame(np.zeros(n_features), 1.0), codes)


def test_bounds_are_close_on_ordinary_data(bounds, codes):
    queries, points = hard_rows("offset", 3, 500, 32)
    floors, ceilings = bounds(queries, points, choose_frame(points, points.dtype), codes)
    assert (
        np.median(ceilings / floors)
        < {FloatPanels: 1.0001, ShortPanels: 1.001, BytePanels: 1.05}[codes]
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("shrink", [1, 0.3, 0.01])
@np.errstate(over="ignore")
def test_bounds_hold_with_slack_moved_to_short_centres(codes, shape, shrink, bounds):
    centres, rows = hard_rows(shape, 4 * BLOCK + 1, 2 * PANEL, 33)
    frame = choose_frame(rows, rows.dtype)
    centres = frame.origin + (centres - frame.origin) * shrink
    pilot = ArraySource(rows).whole() if codes is BytePanels else None
    packed = pack_dense_centres(centres, Screen(frame, codes, pilot), 1)
    floors, ceilings = bounds(centres, rows, frame, codes, packed.probes, packed.row_share)
    squares = (distances(centres, rows) * frame.scale) ** 2
    assert not (floors > squares).any() and not (squares > ceilings).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_value_is_noticed_in_any_cell(codes, value, dtype, rng):
    X = rng.normal(size=(PANEL + 1, 7)).astype(dtype)
    frame = choose_frame(X, X.dtype)
    assert not may_hold_non_finite(pack_panels(read_only(X), frame, codes, 1))
    for row in range(len(X)):
        spoilt = X.copy()
        spoilt[row, row % 7] = value
        assert may_hold_non_finite(pack_panels(read_only(spoilt), frame, codes, 1))

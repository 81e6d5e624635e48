"""One round of greedy k-means++."""

from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import add_totals, fill, fma, load, minimum, store
from fastmix._engine.target import BLOCK
from fastmix._kernels.distance.screen import PANEL


@kernel
def try_seeds(
    part: Part,
    codes: Array,
    weights: Array,
    trials: Array,
    last_winner: int,
    closest: Array,
    potentials: Array,
) -> None:
    """For each trial seed, each row's squared distance to its closest seed if the trial is added.

    `closest[p, last_winner]` holds panel p's distances so far. `potentials[p]` gets the panel's
    weighted sums. Direct differences keep a seed's duplicates at exactly 0.
    """
    for p in range(part.start, part.stop):
        so_far = load(closest, (p, last_winner, 0), 1, PANEL)
        for trial in range(0, len(trials), BLOCK):
            squares = fill(codes, 0.0, BLOCK, PANEL)
            for j in range(codes.shape[1]):
                differences = load(codes, (p, j, 0), 1, PANEL) - load(trials, (trial, j), BLOCK, 1)
                squares = fma(differences, differences, squares)
            squares = minimum(squares, so_far)
            store(closest, (p, trial, 0), squares)
            add_totals(potentials, (p, trial), squares * load(weights, (p, 0), 1, PANEL), BLOCK)

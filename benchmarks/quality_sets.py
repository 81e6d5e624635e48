"""Data sets for judging default mixture fits: real tables, photos and hard synthetic shapes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import datasets


class Dataset(NamedTuple):
    X: np.ndarray
    labels: np.ndarray | None
    k: int  # components to fit


def table(loader: Callable, k: int, labelled: bool = True) -> Dataset:
    X, y = loader(return_X_y=True)
    return Dataset(X, y if labelled else None, k)


def photo(name: str) -> Dataset:
    return Dataset(datasets.load_sample_image(name).reshape(-1, 3).astype(float), None, 8)


def synthetic(
    n: int, d: int, weights: list[float], gap: float, stretch: float = 1.5, k: int = 0
) -> Dataset:
    """Means about `gap` apart, with rotated axes that differ by a factor of `stretch`."""
    rng, shares = np.random.default_rng(0), np.array(weights) / sum(weights)
    labels, X = rng.choice(len(shares), size=n, p=shares), rng.normal(size=(n, d))
    for cluster in range(len(shares)):
        rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
        axes = np.geomspace(stretch**-0.5, stretch**0.5, d)[:, None] * rotation
        X[labels == cluster] = X[labels == cluster] @ axes + rng.normal(size=d) * gap / np.sqrt(
            2 * d
        )
    return Dataset(X, labels, k or len(shares))


DATASETS: dict[str, Callable[[], Dataset]] = {
    "iris": partial(table, datasets.load_iris, 3),
    "wine": partial(table, datasets.load_wine, 3),
    "breast cancer": partial(table, datasets.load_breast_cancer, 2),
    "diabetes": partial(table, datasets.load_diabetes, 3, labelled=False),
    "digits": partial(table, datasets.load_digits, 10),
    "overlapping, small": partial(synthetic, 600, 2, [1, 2, 3], 4),
    "china photo": partial(photo, "china.jpg"),
    "flower photo": partial(photo, "flower.jpg"),
    "overlapping, narrow": partial(synthetic, 100_000, 2, [1, 2, 3], 4),
    "overlapping, wide": partial(synthetic, 50_000, 8, [1] * 8, 4),
    "separated": partial(synthetic, 100_000, 10, [1] * 10, 15),
    "separated, wide": partial(synthetic, 20_000, 32, [1] * 16, 15),
    "unbalanced": partial(synthetic, 200_000, 4, [900, 90, 9, 1], 12),
    "elongated": partial(synthetic, 30_000, 5, [1] * 4, 6, stretch=30),
    "too many components": partial(synthetic, 20_000, 4, [1] * 3, 8, k=6),
}

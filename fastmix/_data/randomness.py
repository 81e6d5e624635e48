"""Reading `random_state`."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_idle: list[np.random.RandomState] = []


def as_random_state(random_state: Any) -> np.random.RandomState:
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state must be None, a seed or a RandomState. {error}") from error


def as_seed(random_state: Any) -> int:
    """An integer as it is, or one drawn from a generator or from NumPy's global one."""
    if type(random_state) is int or isinstance(random_state, Integral):
        return int(random_state)
    return int(as_random_state(random_state).randint(2**31 - 1))


class RandomNumbers:
    """`as_random_state` for the length of a `with` block, or for good if the generator `is_kept`.

    Seeding a used generator takes 3 microseconds, where a new one takes as long as a small fit.
    """

    def __init__(self, random_state: Any, *, is_kept: bool = False) -> None:
        self.is_lent = type(random_state) is int and 0 <= random_state < 2**32 and not is_kept
        if not self.is_lent:
            self.rng = as_random_state(random_state)
            return
        try:
            self.rng = _idle.pop()
        except IndexError:
            self.rng = np.random.RandomState()
        self.rng.seed(random_state)

    def __enter__(self) -> np.random.RandomState:
        return self.rng

    def __exit__(self, *_: object) -> None:
        if self.is_lent:
            _idle.append(self.rng)

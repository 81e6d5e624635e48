"""Independent fits on Python threads, which run side by side while they are in compiled code."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """`list(map(function, items))`, with the calling thread as one of `n_threads`.

    It raises the error of the first item that fails. After Ctrl-C it returns at once, and each
    other thread ends with the item that it has.
    """
    # Not an executor: its futures take as long as a small fit, and its threads outlive Ctrl-C.
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        while True:
            try:
                place = waiting.pop()
            except IndexError:
                return
            try:
                results[place] = function(items[place])
            except Exception as error:
                errors[place] = error
                waiting.clear()

    helpers = [
        threading.Thread(target=contextvars.copy_context().run, args=(work,), name="fastmix")
        for _ in range(min(n_threads, len(items)) - 1)
    ]
    try:
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            helper.join()
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    return results

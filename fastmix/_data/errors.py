"""Errors about one column of a table, which gain its name on their way out to the caller."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class ColumnError(ValueError):
    """Its message says "column N" of the argument called `table`."""

    def __init__(self, message: str, table: str = "X", column: int | None = None) -> None:
        super().__init__(message)
        self.table, self.column = table, column

    def add_name(self, table: Any) -> None:
        """Put the column's name after its position, once, if `table` has names."""
        names = list(getattr(table, "columns", ()))
        if self.column is not None and names and isinstance(name := names[self.column], str):
            place = f"column {self.column}"
            self.args, self.column = (str(self).replace(place, f"{place} ({name!r})", 1),), None

    def add_name_from_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.add_name(inspect.signature(function).bind(*args, **kwargs).arguments.get(self.table))


class NaNError(ColumnError):
    """A cell is NaN where that is not allowed."""


def names_columns(function: Function) -> Function:
    """Add the column's name to any `ColumnError` about one of the function's arguments."""

    @functools.wraps(function)
    def naming(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except ColumnError as error:
            error.add_name_from_call(function, args, kwargs)
            raise

    return cast(Function, naming)

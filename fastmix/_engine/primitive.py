"""A short way to write Numba intrinsics."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


class Emitter(NamedTuple):
    """Where an intrinsic writes its LLVM instructions."""

    context: Any
    builder: Any

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def shuffle(self, lanes: Sequence[int], first: Any, second: Any = None) -> Any:
        """Pick `lanes` from one vector, or from two laid end to end."""
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def join(self, vectors: Sequence[Any]) -> Any:
        """Lay a power-of-two number of equal vectors end to end."""
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        low, high = self.join(vectors[:half]), self.join(vectors[half:])
        return self.shuffle(range(2 * low.type.count), low, high)

    def splat(self, scalar: Any, lanes: int) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
        first = self.builder.insert_element(empty, scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(
            first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        )


def primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic of `define(*types) -> (return type, emit(code, *values))`."""

    def typer(typing_context: Any, *argument_types: Any) -> Any:
        returns, emit = define(*argument_types)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(Emitter(context, builder), *values)
            return context.get_dummy_value() if result is None else result

        return returns(*argument_types), generate

    context_parameter = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [context_parameter, *inspect.signature(define).parameters.values()]
    typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    typer.__name__, typer.__doc__ = define.__name__, define.__doc__
    return intrinsic(prefer_literal=True)(typer)

"""Numba's compiler, cut down to the part of the language that kernels and routines use.

They hold no closures, array expressions or counted references. The result is the same code from
two thirds of the time.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass


@functools.cache
def _resolve(context: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    return context.resolve_function_type(function, arguments, {})


class _Remembering:
    """A typing context that resolves each call once, where Numba does for every use and round."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, arguments, keywords)
        return _resolve(self._context, function, tuple(arguments))


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInference(typed_passes.NopythonTypeInference):
    _name = "fastmix_type_inference"

    def run_pass(self, state: Any) -> bool:
        context, state.typingctx = state.typingctx, _Remembering(state.typingctx)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


class _Lower(lowering.Lower):
    """Writes a loop over a `range` in 20 instructions. Numba's 110 make up 40% of a kernel."""

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        """Numba would look up the variable's size for a debugger."""
        return cgutils.alloca_once(self.builder, kind, name=name)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        builder, operation = self.builder, expression.op
        if operation not in ("getiter", "iternext", "pair_first", "pair_second"):
            return super().lower_expr(result_type, expression)
        kind, value = self.typeof(expression.value.name), self.loadvar(expression.value.name)
        if operation == "getiter" and kind == types.range_state64_type:
            start, stop, step = (builder.extract_value(value, field) for field in range(3))
            fields = [cgutils.alloca_once_value(builder, start), stop, step]
        elif operation == "iternext" and kind == types.range_iter64_type:
            counter, stop, step = (builder.extract_value(value, field) for field in range(3))
            index = builder.load(counter)
            builder.store(builder.add(index, step, flags=["nsw"]), counter)
            rises = builder.icmp_signed(">", step, step.type(0))
            before, after = (builder.icmp_signed(relation, index, stop) for relation in "<>")
            fields = [index, builder.select(rises, before, after)]
        elif isinstance(kind, types.Pair):
            return builder.extract_value(value, int(operation == "pair_second"))
        else:
            return super().lower_expr(result_type, expression)
        result = ir.Constant(self.context.get_value_type(result_type), ir.Undefined)
        for place, field in enumerate(fields):
            result = builder.insert_value(result, field, place)
        return result


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "fastmix_lowering"
    lowering_class = _Lower


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    _TypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    _Lowering,
    typed_passes.NoPythonBackend,
)


_SSA_PASSES = untyped_passes.ReconstructSSA, typed_passes.PreLowerStripPhis


class Compiler(compiler.Compiler):
    retypes_variables = True  # at each assignment. Else a variable has one type throughout

    def define_pipelines(self) -> list[Any]:
        if self.state.flags.auto_parallel.enabled:
            return super().define_pipelines()
        manager = PassManager("fastmix")
        for each in _PASSES:
            if self.retypes_variables or each not in _SSA_PASSES:
                manager.add_pass(each)
        manager.finalize()
        return [manager]

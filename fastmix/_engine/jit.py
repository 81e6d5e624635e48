"""The one compile policy.

No fastmath, so NaN and inf keep their meaning, and no reference counting, so compiled code
cannot allocate: callers own every array.
"""

import functools
import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import njit
from numba.core import codegen, config
from numba.extending import overload

from fastmix._engine.cache import KernelCache
from fastmix._engine.pipeline import Compiler

Compiled = Callable[..., Any]


class _EntryLibrary(codegen.JITCodeLibrary):
    """LLVM code that is optimised once, as a whole, and not function by function first."""

    vectorises_loops, highest_level = True, 3

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(
            speed_level=min(int(config.OPT), self.highest_level)
        )
        # Blocks already unroll the loops that matter. More would add a second of compiling.
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = self.vectorises_loops
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _RoutineLibrary(_EntryLibrary):
    # Most loops are a few turns long, and the others use blocks.
    vectorises_loops, highest_level = False, 1


class _LinkOnlyLibrary(_EntryLibrary):
    """LLVM code that is optimised and assembled only as part of the entry that it is linked into.

    Numba would otherwise do both again at every level of calls, which doubles the compile time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(Compiler):
    def compile_extra(self, function: Compiled) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Numba looks callees up by their entry point: any unique built-in method can stand in.
        handle = object().__dir__
        self.state.targetctx.insert_user_function(handle, result.fndesc, [result.library])
        return result._replace(entry_point=handle)


class _EntryCompiler(Compiler):
    library_class = _EntryLibrary

    def compile_extra(self, function: Compiled) -> Any:
        """Pause the garbage collector, which would take a tenth of the time and find little."""
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class RoutineCompiler(_EntryCompiler):
    library_class, retypes_variables = _RoutineLibrary, False


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INTERNAL = {
    **_OPTIONS,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "pipeline_class": _LinkOnlyCompiler,
}


def inline(function: Compiled) -> Compiled:
    """A helper merged into its callers. Constant arguments stay constants."""
    return njit(function, forceinline=True, **_INTERNAL)


def stage(function: Compiled) -> Compiled:
    """A serial step that only compiled code calls."""
    return njit(function, **_INTERNAL)


def polymorphic(function: Compiled) -> Any:
    """A helper with one `.register`ed body for each named tuple class of its first argument."""
    generic = functools.singledispatch(function)

    @overload(generic, jit_options={**_INTERNAL, "forceinline": True}, strict=False)
    def choose_body(first: Any, *rest: Any) -> Compiled:
        return generic.dispatch(first.instance_class)

    return generic


def refuse_without_jit(*arguments: Any) -> None:
    raise RuntimeError(
        "fastmix cannot run with NUMBA_DISABLE_JIT set, because its kernels use vector "
        "instructions that exist only in compiled code. Unset it, or set it to 0."
    )


def entry(function: Compiled, *, cached_as: Compiled | None = None, **options: Any) -> Any:
    """A function that Python calls, compiled on first use and cached on disk."""
    dispatcher = njit(function, **_OPTIONS | {"pipeline_class": _EntryCompiler} | options)
    dispatcher._cache = KernelCache(cached_as or function)
    return dispatcher

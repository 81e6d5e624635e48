"""The one launch gate: runs a serial task over the parts of a job, on one thread or many.

Every kernel shares one `parallel=True` driver, which reaches its task through a function pointer.
A driver for each kernel would make LLVM compile every task three more times.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils, config

from fastmix._engine import pool
from fastmix._engine.jit import Compiled, entry, refuse_without_jit, stage
from fastmix._engine.memory import address_of
from fastmix._engine.primitive import Emitter, primitive
from fastmix._engine.struct import Struct, Table
from fastmix._engine.threads import Split, round_up
from fastmix._engine.view import WORD

_DRIVER_ARGUMENTS = (types.int64,) * 5
_JOB_WORDS = 400


class Part(NamedTuple):
    """Items `start` to `stop` of a job. Sums belong to `number`, scratch memory to `worker`."""

    number: int
    start: int
    stop: int
    worker: int


class Job(Struct):
    """A kernel with its arguments, which routines run as a single part by `run_job`."""

    words = Table(_JOB_WORDS, dtype=np.int64)  # the part function, then the job as `_run` has it


@primitive
def _claim(counter_address: Any) -> Any:
    """The next unclaimed part number."""

    def emit(code: Emitter, address: Any) -> Any:
        counter = code.builder.inttoptr(address, WORD.as_pointer())
        return code.builder.atomic_rmw("add", counter, WORD(1), "monotonic")

    return types.int64, emit


@primitive
def _call(function_address: Any, job_address: Any, number: Any, worker: Any) -> Any:
    def emit(code: Emitter, address: Any, *arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [WORD] * 3)
        code.builder.call(code.builder.inttoptr(address, kind.as_pointer()), arguments)

    return types.none, emit


@primitive
def _address_of(view: Any) -> Any:
    return types.int64, lambda code, value: code.builder.ptrtoint(
        code.builder.extract_value(value, 0), WORD
    )


@stage
def run_job(job: Job, n_items: int) -> None:
    """Run a bound kernel over its first `n_items`, on the calling thread."""
    words = job.words
    words[2] = words[3] = n_items
    _call(words[0], _address_of(words) + 8, np.intp(0), np.intp(0))
    if words[1]:
        raise IndexError("A kernel left the bounds of an array.")


def _drive(function: int, job: int, counter: int, n_parts: int, n_workers: int) -> None:
    for worker in prange(n_workers):
        number = _claim(counter)
        while number < n_parts:
            _call(function, job, number, worker)
            number = _claim(counter)


_driver = entry(_drive, parallel=True)  # it owns the code at `_driver_address`, so it must live on


@functools.cache
def _driver_address() -> int:
    _driver.compile(_DRIVER_ARGUMENTS)
    compiled = _driver.overloads[_DRIVER_ARGUMENTS]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _define_part_function(code: Emitter, task: Any, argument_types: Any, job_type: Any) -> Any:
    """Define `void f(job address, part number, worker)`, which runs the task on one part."""
    context, module = code.context, code.builder.module
    part_type = types.NamedUniTuple(types.int64, 4, Part)
    signature = task.get_call_type(context.typing_context, (part_type, *argument_types), {})
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] * 3), "run_part")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    address, number, worker = function.args
    job = builder.inttoptr(address, job_type.as_pointer())
    failed, n_items, part_size, arguments = (
        cgutils.gep_inbounds(builder, job, 0, field) for field in range(4)
    )
    n_items, part_size = builder.load(n_items), builder.load(part_size)
    start = builder.mul(number, part_size)
    end = builder.add(start, part_size)
    stop = builder.select(builder.icmp_signed("<", end, n_items), end, n_items)
    part = context.make_tuple(builder, part_type, [number, start, stop, worker])
    compiled = task.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    status, _ = context.call_internal_no_propagate(
        builder,
        compiled.fndesc,
        signature,
        [part, *cgutils.unpack_tuple(builder, builder.load(arguments))],
    )
    with builder.if_then(status.is_error):
        builder.store(WORD(1), failed)
    builder.ret_void()
    return function


@primitive
def _run(task: Any, driver: Any, division: Any, arguments: Any) -> Any:
    """Run a range of parts, through the driver if its address is not 0. True if a task raised.

    The last of the sizes, if it is not 0, is the address of a `Job`'s words, which are filled.
    """

    def emit(code: Emitter, _: Any, address: Any, sizes: Any, values: Any) -> Any:
        builder, convention = code.builder, code.context.call_conv
        n_items, part_size, first, stop, n_workers, bound = cgutils.unpack_tuple(builder, sizes)
        fields = cgutils.make_anonymous_struct(builder, [WORD(0), n_items, part_size, values])
        job = cgutils.alloca_once_value(builder, fields)
        job_address = builder.ptrtoint(job, WORD)
        function = _define_part_function(code, task, arguments, fields.type)
        with builder.if_then(builder.icmp_signed("!=", bound, WORD(0))):
            words = builder.inttoptr(bound, WORD.as_pointer())
            n_bytes = code.context.get_abi_sizeof(fields.type)
            assert n_bytes < 8 * _JOB_WORDS
            builder.store(builder.ptrtoint(function, WORD), words)
            cgutils.raw_memcpy(builder, builder.gep(words, [WORD(1)]), job, WORD(n_bytes), 1)
        with builder.if_else(builder.icmp_signed("==", address, WORD(0))) as (serial, threaded):
            with serial, cgutils.for_range(builder, stop, start=first) as loop:
                builder.call(function, [job_address, loop.index, WORD(0)], attrs=("noinline",))
            with threaded:
                kind = convention.get_function_type(types.none, _DRIVER_ARGUMENTS)
                counter = builder.ptrtoint(cgutils.alloca_once_value(builder, first), WORD)
                convention.call_function(
                    builder,
                    builder.inttoptr(address, kind.as_pointer()),
                    types.none,
                    _DRIVER_ARGUMENTS,
                    [builder.ptrtoint(function, WORD), job_address, counter, stop, n_workers],
                )
        return builder.trunc(builder.load(cgutils.gep_inbounds(builder, job, 0, 0)), ir.IntType(1))

    return types.boolean, emit


def kernel(function: Compiled) -> Callable[..., None]:
    """Turn `function(part, *arguments)` into `launch(split, *arguments)`.

    The function is compiled serially and called once for each `Part`, in any order.
    """
    if config.DISABLE_JIT:
        return refuse_without_jit
    task = stage(function)

    def run_parts(driver: int, division: tuple[int, ...], *arguments: Any) -> bool:
        return _run(task, driver, division, arguments)

    # Symbols are named after this, and those of two cached kernels must not collide.
    run_parts.__qualname__ = f"{function.__module__}.{function.__name__}"
    run = entry(run_parts, cached_as=function, _nrt=False)

    @functools.wraps(function)
    def launch(division: Split, *arguments: Any) -> None:
        n_items, part_size, n_parts, n_workers, n_launches = division
        step = n_parts if n_launches == 1 else round_up(n_parts // n_launches, n_workers)
        for first in range(0, n_parts, step):
            parts = n_items, part_size, first, min(first + step, n_parts), n_workers, 0
            if n_workers > 1 and pool.ownership.acquire(blocking=False):
                try:
                    failed = _run_threaded(run, parts, arguments)
                finally:
                    pool.ownership.release()
            else:
                failed = run(0, parts, *arguments)
            if failed:
                raise IndexError(f"{function.__name__} left the bounds of an array.")

    launch.dispatcher = run  # type: ignore[attr-defined]
    return launch


def bind(job: Job, launch: Any, *arguments: Any) -> tuple[Any, ...]:
    """Make `job` the kernel with these arguments. Keep the result for as long as it is run."""
    launch.dispatcher(0, (0, 0, 0, 0, 1, address_of(job.words)), *arguments)
    return arguments


def _run_threaded(run: Compiled, parts: tuple[int, ...], arguments: tuple[Any, ...]) -> bool:
    pool.start()
    callers_threads, n_workers = numba.get_num_threads(), parts[4]
    if callers_threads == n_workers:
        return run(_driver_address(), parts, *arguments)
    numba.set_num_threads(n_workers)
    try:
        return run(_driver_address(), parts, *arguments)
    finally:
        numba.set_num_threads(callers_threads)

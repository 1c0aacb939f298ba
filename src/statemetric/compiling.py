"""Numba's decorators, as every kernel in the package uses them.

No kernel takes `parallel=True`. Numba's threading layers spin while they wait, kill forked
children, and change the thread count that torch shares. Kernels release the GIL instead, and run on
threads of our own.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, register_jitable

CACHE_LINE = 64  # bytes

Decorator = Callable[[Callable[..., Any]], Any]


def kernel(**options: Any) -> Decorator:
    """`njit` without the GIL or checks of division, cached on disk if any folder is writable."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba unpickles a cache before it sees that it is stale, and fails on a renamed class.
        source = Path(function.__code__.co_filename).read_bytes()
        function.__qualname__ += f"_{zlib.crc32(source):08x}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install and no home: compile in each process
            return njit(**options)(function)

    return decorate


def helper(**options: Any) -> Decorator:
    """For a function that only kernels call, and that allocates nothing.

    It counts no references and gets no entry from Python, which takes longer to compile than most
    functions do. Called from Python, it runs as Python.
    """
    return register_jitable(_nrt=False, no_cfunc_wrapper=True, error_model="numpy", **options)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)` starts an entry on its way to the cache. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # to read, into level 2, data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *flags])

    return types.void(array, index), emit

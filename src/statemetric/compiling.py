"""Numba's decorators, as every kernel in the package uses them.

No kernel takes `parallel=True`. Numba's threading layers spin while they wait, kill forked
children, and change the thread count that torch shares. Kernels release the GIL instead, and run on
threads of our own.
"""

import gc
import zlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import njit, types, version_info
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic, register_jitable

CACHE_LINE = 64  # bytes
NEWEST_KNOWN_NUMBA = (0, 68)  # `_LinkedOnly` overrides private methods, so later ones go without

Decorator = Callable[[Callable[..., Any]], Any]


class _LinkedOnly(JITCodeLibrary):
    """A helper's code, which is optimised and made machine code only as a part of its kernel.

    Numba would do both for each helper, and again for every caller on the way up.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)  # nothing is loaded that could hold one

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Compiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if self.state.flags.no_cpython_wrapper and version_info.short <= NEWEST_KNOWN_NUMBA:
            self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__name__)
        collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and frees few of them
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}


def kernel(**options: Any) -> Decorator:
    """`njit` without the GIL or checks of division, cached on disk if any folder is writable."""
    options = OPTIONS | {"nogil": True} | options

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
    return register_jitable(_nrt=False, **OPTIONS, **options)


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


@intrinsic
def transpose_tile(_: Any, matrix: Any, source: Any, target: Any) -> Any:
    """Copy a square, one cache line wide, to its transpose. Both are flat indices of corners."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(matrix)(context, builder, arguments[0])
        side = 8 * CACHE_LINE // matrix.dtype.bitwidth
        line = ir.VectorType(context.get_data_type(matrix.dtype), side).as_pointer()
        width, half = builder.extract_value(array.shape, 1), side // 2

        def row(corner: Any, k: int) -> Any:
            at = builder.add(corner, builder.mul(width, width.type(k)))
            return builder.bitcast(builder.gep(array.data, [at]), line)

        mask = ir.VectorType(ir.IntType(32), side)
        halves = [mask([h + k // 2 + k % 2 * side for k in range(side)]) for h in (0, half)]
        rows = [builder.load(row(arguments[1], k), align=1) for k in range(side)]
        for _ in range(half.bit_length()):  # so many perfect shuffles of the rows transpose them
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, part) for pair in pairs for part in halves]
        for k, values in enumerate(rows):
            builder.store(values, row(arguments[2], k), align=1)

    return types.void(matrix, types.intp, types.intp), emit

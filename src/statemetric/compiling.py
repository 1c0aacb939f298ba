"""Numba's decorators, as every kernel in the package uses them.

No kernel takes `parallel=True`. Numba's threading layers spin while they wait, kill forked
children, and change the thread count that torch shares. Kernels release the GIL instead, and run on
threads of our own.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

Decorator = Callable[[Callable[..., Any]], Any]


def kernel(**options: Any) -> Decorator:
    """`njit` without the GIL or checks of division, cached on disk if any folder is writable."""
    options = {"nogil": True, "error_model": "numpy"} | options

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install and no home: compile in each process
            return njit(**options)(function)

    return decorate

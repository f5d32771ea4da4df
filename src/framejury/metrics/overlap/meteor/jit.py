"""Compilation by Numba, kept on disk where there is a place for it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use. Numba renews its copy only when the function's own file changes: call no other's."""
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # neither the install nor the user's home can be written to
        return cast(Function, numba.njit(function))

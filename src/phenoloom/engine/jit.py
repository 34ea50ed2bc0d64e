"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Not "nnan" or "ninf", which would break isnan.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. Kernels take arrays and scalars, never functions."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it.

    It cannot allocate: counting references to its arrays would take longer than a short inner loop.
    """
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))

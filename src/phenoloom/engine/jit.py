"""The one way in which kernels are compiled."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Not "nnan" or "ninf", which would break isnan.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from phenoloom([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. Kernels take arrays and scalars, never functions."""
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
        # Numba's own stamp covers one file, and so misses an edit to a helper or constant from another.
        compiled._cache._cache_file._source_stamp = _hash_of_sources(Path(function.__code__.co_filename))
    except (OSError, RuntimeError):  # no source to read, or no cache folder that can be written
        compiled = numba.njit(**_OPTIONS)(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it.

    It cannot allocate: counting references to its arrays would take longer than a short inner loop.
    """
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


@cache
def _hash_of_sources(file: Path) -> str:
    """A hash of this file and of all our modules that it imports, directly or not."""
    files, digest = [file], hashlib.sha256()
    for each in files:  # which grows on the way
        text, imported = _read_module(each)
        digest.update(text)
        files += [path for path in imported if path not in files]
    return digest.hexdigest()


@cache
def _read_module(file: Path) -> tuple[bytes, list[Path]]:
    text, paths = file.read_bytes(), []
    for module, names in _IMPORT.findall(text.decode()):
        place = _PACKAGE.joinpath(*module.split("."))
        if place.is_dir():
            paths += [place / f"{name}.py" for name in re.findall(r"\w+", names)]
        else:
            paths.append(place.with_suffix(".py"))
    return text, [path for path in dict.fromkeys(paths) if path.is_file()]

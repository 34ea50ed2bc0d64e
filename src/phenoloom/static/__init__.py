"""Phenotypes of codes that occur together."""

from importlib import import_module
from typing import Any

# Imported on first use, so that scoring with a saved `SupervisedCP` loads no compiler.
_HOMES = {
    "KimCP": "kim",
    "NonNegativeCP": "cp",
    "SupervisedCP": "supervised",
    "code_similarities": "similarity",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

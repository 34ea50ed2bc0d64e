"""Readable phenotypes from health records."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `phenoloom --help` loads no numerical library.
_HOMES = {
    "Cooccurrence": "core.cooccurrence",
    "InputError": "core.errors",
    "KimCP": "static",
    "NonNegativeCP": "static",
    "OrderedSWoTTeD": "temporal",
    "SWoTTeD": "temporal",
    "Sequences": "core.sequences",
    "SupervisedCP": "static",
    "apply": "study.apply",
    "export": "study.export",
    "compare": "study.compare",
    "explain": "study.score",
    "load_model": "study.models",
    "on_cluster": "engine.backend",
    "on_disk": "engine.backend",
    "pool": "study.pool",
    "run": "study.run",
    "score": "study.score",
    "share": "study.share",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

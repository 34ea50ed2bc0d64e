"""The libraries that only some baselines need."""

from importlib.util import find_spec

from phenoloom.core.errors import InputError


def require(library: str, method: str, extra: str = "baselines") -> None:
    if find_spec(library) is None:
        raise InputError(f'{method} needs {library}: pip install "phenoloom[{extra}]"')

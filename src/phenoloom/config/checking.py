"""Values from the command line, Python or a file, as the types that their settings declare."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from phenoloom.config.settings import OPTIONS, kinds_of
from phenoloom.core.errors import InputError

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_OUT_OF_LIMITS = ("greater_than_equal", "less_than_equal")


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as its setting's type, under its setting's name. Text is read as it would be typed."""
    values = {}
    for key, value in given.items():
        name = key.lower().replace("-", "_")
        if name not in OPTIONS:
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, OPTIONS, n=1))
            raise InputError(f"there is no setting {key!r}{hint}")
        try:
            values[name] = _adapter(name).validate_python(_parsed(name, value))
        except ValidationError as error:
            raise InputError(f"{name} must be {_wanted(name, error)}, not {value!r}") from None
    return values


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    kind, *others = kinds_of(name)
    if limits := OPTIONS[name].limits:
        kind = Annotated[kind, Field(ge=limits[0], le=limits[1])]
    for other in others:
        kind |= other
    return TypeAdapter(kind)


def _wanted(name: str, error: ValidationError) -> str:
    faults, limits = error.errors(), OPTIONS[name].limits
    if limits and any(fault["type"] in _OUT_OF_LIMITS for fault in faults):
        return f"from {limits[0]} to {limits[1]:,}"
    choices = [fault["ctx"]["expected"] for fault in faults if fault["type"] == "literal_error"]
    return " or ".join([_WORDS[kind] for kind in kinds_of(name) if kind in _WORDS] + choices)


def _parsed(name: str, value: Any) -> Any:
    """The command line's notation undone: lists and pairs with commas, and choices in any case."""
    kinds = kinds_of(name)
    origins = list(map(get_origin, kinds))
    if tuple in origins:
        return _items(value)
    if Mapping in origins:
        return _pairs(name, value)
    if isinstance(value, bool) and bool not in kinds:
        return None  # pydantic would take True for 1
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.lower() if Literal in origins and isinstance(value, str) else value


def _items(value: Any) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = str(value).split(",")
    return [text for item in value if (text := str(item).strip())]


def _pairs(name: str, value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {
            str(key): "|".join(item) if isinstance(item, list | tuple) else str(item)
            for key, item in value.items()
        }
    given: list[list[str]] = []
    for item in _items(value):
        key, equals, text = item.partition("=")
        if equals:
            given.append([key.strip(), text.strip()])
        elif given:  # a comma inside the last value
            given[-1][1] += f",{item}"
        else:
            raise InputError(f"{name} takes NAME=VALUE pairs separated by commas, not {value!r}")
    pairs: dict[str, str] = {}
    for key, text in given:
        if pairs.setdefault(key, text) != text:
            if name != "columns":
                raise InputError(f"--{name} gives {key} twice, as {pairs[key]} and as {text}; give one")
            pairs[key] += f"|{text}"
    return pairs

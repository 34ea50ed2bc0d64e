"""Every setting of a study, and its file `study.toml`. Loads no numerical library."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions

_LIMITS = {
    "rank": (1, 1000),
    "phenotype_size": (2, 1000),
    "window": (1, 100),
    "max_gap": (0, 100),
    "folds": (2, 50),
    "distinctness": (0, 1),
    "omega": (0, 10**15),
    "mu": (0, 10**15),
    "jobs": (1, 1024),
    "seed": (0, 2**31 - 1),
    "min_patients": (1, 10**9),
}
# The settings that only some estimators take.
OWN_SETTINGS = {
    "supervised": ("phenotype_size", "distinctness", "similarity"),
    "kim": ("omega", "mu", "similarity"),
    "plain": ("loss",),
    "temporal": (
        "step",
        "running",
        "phenotype_size",
        "window",
        "max_gap",
        "learn_lengths",
        "loss",
        "background",
        "distinctness",
    ),
}
_OF_THE_INPUT = ("step", "running", "similarity")  # they shape what `fit` is given
_MAY_NAME_A_FILE = ("outcome", "index_time", "names")
WORKED_OUT = ("predicting", "code_map", "code_systems")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Settings(DataOptions):
    """How to prepare the data and what to fit. `docs/command.md` explains each field."""

    model: Literal["static", "temporal"] = "static"
    estimator: Literal["supervised", "kim", "plain"] | None = None
    rank: int | Literal["auto"] | None = None
    phenotype_size: int | None = None
    distinctness: float | None = None
    similarity: bool | None = None
    omega: float | None = None
    mu: float | None = None
    window: int | Literal["auto"] | None = None
    max_gap: int | None = None
    learn_lengths: bool | None = None
    loss: Literal["bernoulli", "poisson", "squared"] | None = None
    background: bool | None = None
    folds: int | None = None
    names: str | None = None
    jobs: int | None = None

    @classmethod
    def gather(cls, config: str | os.PathLike[str] | None = None, **given: Any) -> Self:
        """The settings of a file, overridden by those given. `None` counts as not given."""
        values = {} if config is None else _read_config(Path(config))
        values |= _checked({name: value for name, value in given.items() if value is not None})
        return cls(**values)

    def completed(self) -> Self:
        """With the defaults that depend on the model filled in, and contradictions refused."""
        rank, folds = (50, 10) if self.preset else (10, 5)
        shared = replace(self, rank=self.rank or rank, folds=self.folds or folds)
        if self.model == "temporal":
            if self.preset or self.estimator:
                given = "--preset" if self.preset else "--estimator"
                raise InputError(f"{given} belongs to a static study; leave it or --model temporal out")
            short = (self.observe or ("24h" if self.outcome else "stay")).lower() in ("24h", "48h")
            whole = replace(
                shared,
                step=self.step or ("6h" if short else "1d"),
                running=self.running or "starts",
                window=self.window or 3,
                max_gap=self.max_gap or 0,
                learn_lengths=bool(self.learn_lengths),
                loss=self.loss or "bernoulli",
                background=self.background is not False,
            )
        else:
            whole = replace(shared, estimator=self.estimator or ("kim" if self.preset else "supervised"))
            if whole.estimator != "plain" and self.similarity is None:
                whole = replace(whole, similarity=whole.estimator == "kim")
            if self.preset and whole.estimator == "kim":  # the paper's weights
                omega, mu = 1.0 if self.omega is None else self.omega, 1000.0 if self.mu is None else self.mu
                whole = replace(whole, omega=omega, mu=mu)
        whole._refuse_misplaced()
        return whole

    def _refuse_misplaced(self) -> None:
        for name in dict.fromkeys(chain(*OWN_SETTINGS.values())):
            if getattr(self, name) is not None and name not in OWN_SETTINGS[self.estimator or "temporal"]:
                takers = [
                    f"--{'model' if kind == 'temporal' else 'estimator'} {kind}"
                    for kind, names in OWN_SETTINGS.items()
                    if name in names
                ]
                raise InputError(f"--{name.replace('_', '-')} needs {' or '.join(takers)}")

    def estimator_parameters(self) -> dict[str, Any]:
        """The arguments of the estimator's constructor. Its own defaults stand for what was not set."""
        own = {name: getattr(self, name) for name in OWN_SETTINGS[self.estimator or "temporal"]}
        given = {
            name: value for name, value in own.items() if value is not None and name not in _OF_THE_INPUT
        }
        return given | {"n_components": self.rank, "random_state": self.seed, "n_jobs": self.jobs}

    @property
    def data_options(self) -> DataOptions:
        return DataOptions(**_data_fields(self))

    def prepared_as(self, options: DataOptions) -> Self:
        """These settings with the data options that a reader ended up using."""
        return replace(self, **_data_fields(options))

    def plain(self) -> dict[str, Any]:
        """The settings that have a value, as TOML and JSON can hold them."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value is not None
        }

    def chosen(self) -> dict[str, Any]:
        """`plain`, without what preparation works out from the other settings and the data."""
        return {name: value for name, value in self.plain().items() if name not in WORKED_OUT}

    def with_paths(self, convert: Any) -> Self:
        """With `convert(path)` applied to each setting that names a file."""
        return replace(self, **_convert_paths(self.plain(), Path(), convert))

    def to_toml(self) -> str:
        import tomli_w

        heading = "# Repeat this study with: phenoloom run DATA --config study.toml --out DIR\n"
        return heading + tomli_w.dumps(self.with_paths(Path.resolve).chosen())


def _data_fields(options: DataOptions) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(DataOptions)}


def _convert_paths(values: Mapping[str, Any], folder: Path, convert: Any) -> dict[str, Any]:
    def converted(text: str) -> str:
        # A column and its value may follow the file: outcomes.csv:status=dead.
        for cut in [len(text), *(i for i, sign in enumerate(text) if sign in ":=")]:
            if os.path.isfile(folder / text[:cut]):  # noqa: PTH113
                return f"{convert(folder / text[:cut])}{text[cut:]}"
        return text

    paths: dict[str, Any] = {name: converted(values[name]) for name in _MAY_NAME_A_FILE if name in values}
    if "group" in values:
        paths["group"] = {domain: converted(rule) for domain, rule in values["group"].items()}
    return paths


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = _checked(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read the settings file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
    return values | _convert_paths(values, path.parent, Path)


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    kinds, values = get_type_hints(Settings), {}
    for key, value in given.items():
        name = key.lower().replace("-", "_")
        if name not in kinds:
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, kinds, n=1))
            raise InputError(f"there is no setting {key!r}{hint}")
        values[name] = _coerced(name, value, kinds[name])
        low, high = _LIMITS.get(name, (None, None))
        if low is not None and values[name] != "auto" and not low <= values[name] <= high:
            raise InputError(f"{name} must be from {low} to {high:,}, not {value}")
    return values


def _coerced(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type of its setting. Text is read as it would be typed on the command line."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    wanted: list[str] = []
    for kind in kinds:
        origin = get_origin(kind)
        if origin is tuple:
            return tuple(_items(value))
        if origin is Mapping:
            return _pairs(name, value)
        if origin is Literal:
            if str(value).lower() in get_args(kind):
                return str(value).lower()
            wanted += map(repr, get_args(kind))
        elif kind in _KINDS:
            if (scalar := _scalar(value, kind)) is not None:
                return scalar
            wanted.append(_KINDS[kind])
    raise InputError(f"{name} must be {' or '.join(wanted)}, not {value!r}")


def _scalar(value: Any, kind: Any) -> Any:
    if kind is bool or isinstance(value, bool):
        return value if kind is type(value) else None
    if not isinstance(value, {str: os.PathLike, int: Integral, float: Real}[kind] | str):
        return None
    try:
        return kind(value)
    except ValueError:
        return None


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

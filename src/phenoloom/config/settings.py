"""Every setting of a study, and its file `study.toml`. Importing it loads the standard library only."""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from phenoloom.config.presets import find_preset
from phenoloom.core.durations import DAY, duration
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions, FittedPreparation, Option, option

_of_model = partial(option, section="model")
# The longest look-back, in days, for each default step: a window then has dozens of steps, not thousands.
_STEPS_OF_A_LOOKBACK = {"6h": 2, "1d": 92, "1mo": 731, "3mo": 3653, "1y": float("inf")}


@dataclass(frozen=True)
class Settings(DataOptions):
    """How to prepare the data and what to fit. A field is an option of the command, Python and `study.toml`."""

    model: Literal["static", "temporal"] = _of_model(
        "Codes that occur together, or patterns over time.", default="static"
    )
    estimator: Literal["supervised", "kim", "plain"] | None = _of_model(
        "The static model: SupervisedCP (default), KimCP or NonNegativeCP."
    )
    rank: int | Literal["auto"] | None = _of_model(
        "Number of phenotypes. Default 10.", "N|auto", limits=(1, 1000)
    )
    phenotype_size: int | None = _of_model(
        "The most codes in a phenotype. Default 15.",
        "N",
        limits=(2, 1000),
        only={"supervised": None, "temporal": None},
    )
    distinctness: float | None = _of_model(
        "From best prediction (0) to phenotypes that share the fewest codes (1).",
        "0..1",
        limits=(0, 1),
        only={"supervised": None, "temporal": None},
    )
    similarity: bool | None = _of_model(
        "Let codes that are used alike lend each other weight. On by default for KimCP.",
        only={"supervised": False, "kim": True},
        of_input=True,
    )
    omega: float | None = _of_model(
        "KimCP's weight of supervision. Default: scaled to the data; with --preset kim2017, 1.",
        "WEIGHT",
        limits=(0, 10**15),
        only={"kim": None},
    )
    mu: float | None = _of_model(
        "KimCP's weight of similarity. Default: scaled to the data; with --preset kim2017, 1000.",
        "WEIGHT",
        limits=(0, 10**15),
        only={"kim": None},
    )
    window: int | Literal["auto"] | None = _of_model(
        "Steps in a temporal phenotype. Default 3.", "N|auto", limits=(1, 100), only={"temporal": 3}
    )
    max_gap: int | None = _of_model(
        "Idle steps allowed inside an occurrence of a temporal phenotype. Default 0.",
        "N",
        limits=(0, 100),
        only={"temporal": 0},
    )
    learn_lengths: bool | None = _of_model(
        "Let each temporal phenotype learn its length, up to --window.", only={"temporal": False}
    )
    loss: Literal["bernoulli", "poisson", "squared"] | None = _of_model(
        "Temporal: bernoulli (default), poisson or squared. Plain CP: squared (default) or poisson.",
        "NAME",
        only={"plain": None, "temporal": "bernoulli"},
    )
    background: bool | None = _of_model(
        "Keep ubiquitous codes out of temporal phenotypes. Default on.", only={"temporal": True}
    )
    folds: int | None = _of_model("Folds for held-out scores and stability. Default 5.", "N", limits=(2, 50))
    names: str | None = _of_model("A table of phenotype and name.", "FILE", file=True)
    jobs: int | None = option("Threads. Default: every core.", "N", limits=(1, 1024))

    @classmethod
    def gather(cls, config: str | os.PathLike[str] | None = None, **given: Any) -> Self:
        """The settings of a file, overridden by those given. `None` counts as not given."""
        from phenoloom.config.checking import checked

        values = {} if config is None else _read_config(Path(config))
        return cls(**values | checked({name: value for name, value in given.items() if value is not None}))

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """The settings of a fitted model, from what `plain` gave."""
        settings = cls.gather(**{name: value for name, value in stored.items() if name not in _LEARNT})
        learnt = {name: stored[name] for name in _LEARNT if name in stored}
        return replace(settings, fitted=FittedPreparation(group=settings.group, **learnt))

    def completed(self) -> Self:
        """With the defaults that depend on the model filled in, and contradictions refused."""
        preset = find_preset(self.preset)
        defaults: dict[str, Any] = {"rank": preset.rank, "folds": preset.folds}
        if self.model == "temporal":
            if self.preset or self.estimator:
                given = "--preset" if self.preset else "--estimator"
                raise InputError(f"{given} belongs to a static study; leave it or --model temporal out")
            kind = "temporal"
            defaults["step"] = self._default_step()
        else:
            kind = defaults["estimator"] = self.estimator or preset.estimator
            defaults |= preset.parameters if kind == preset.estimator else {}
        for name, declared in OPTIONS.items():
            if kind in declared.only:
                defaults.setdefault(name, declared.only[kind])
            elif declared.only and getattr(self, name) is not None:
                takers = (
                    f"--{'model' if each == 'temporal' else 'estimator'} {each}" for each in declared.only
                )
                raise InputError(f"--{name.replace('_', '-')} needs {' or '.join(takers)}")
        return replace(
            self, **{name: value for name, value in defaults.items() if getattr(self, name) in (None, "")}
        )

    def _default_step(self) -> str:
        if self.lookback:
            days = duration(self.lookback, "--lookback") / DAY
            return next(step for step, longest in _STEPS_OF_A_LOOKBACK.items() if days <= longest)
        if self.index_code and not self.observe:  # all history
            return "1y"
        return (
            "6h" if (self.observe or ("24h" if self.outcome else "stay")).lower() in ("24h", "48h") else "1d"
        )

    def estimator_parameters(self) -> dict[str, Any]:
        """The arguments of the estimator's constructor. Its own defaults stand for what was not set."""
        kind = self.estimator or "temporal"
        own = {
            name: value
            for name, value in self._given().items()
            if kind in OPTIONS[name].only and not OPTIONS[name].of_input
        }
        return own | {"n_components": self.rank, "random_state": self.seed, "n_jobs": self.jobs}

    @property
    def data_options(self) -> DataOptions:
        return DataOptions(**_data_fields(self))

    def prepared_as(self, options: DataOptions) -> Self:
        """These settings with the defaults that a source filled in, and what preparation learnt."""
        return replace(self, **_data_fields(options))

    def _given(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in OPTIONS)
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values
            if value is not None
        }

    def chosen(self) -> dict[str, Any]:
        """The options that have a value, as JSON can hold them, with the grouping that was applied."""
        return self._given() | ({"group": self.fitted.group} if self.fitted else {})

    def plain(self) -> dict[str, Any]:
        """`chosen`, with all that preparation learnt: what a model file stores."""
        return self._given() | (asdict(self.fitted) if self.fitted else {})

    def with_paths(self, convert: Callable[[Path], object]) -> Self:
        """With `convert(path)` applied to each setting that names a file."""
        return replace(self, **_convert_paths(self._given(), Path(), convert))

    def to_toml(self) -> str:
        import tomli_w

        heading = "# Repeat this study with: phenoloom run DATA --config study.toml --out DIR\n"
        return heading + tomli_w.dumps(self.with_paths(Path.resolve)._given())


OPTIONS: dict[str, Option] = {
    field.name: field.metadata["option"] for field in fields(Settings) if field.metadata
}
# What a saved model decides for the data that it is applied to.
PART_OF_THE_MODEL = {name for name, each in OPTIONS.items() if each.section != "cohort"} - {"folds", "names"}
_LEARNT = {field.name for field in fields(FittedPreparation)} - OPTIONS.keys()


def kinds_of(name: str) -> tuple[Any, ...]:
    """The types that a setting may have, without None."""
    declared = Settings.__dataclass_fields__[name].type
    kinds = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
    return tuple(kind for kind in kinds if kind is not NoneType)


def _data_fields(options: DataOptions) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(DataOptions)}


def _convert_paths(
    values: Mapping[str, Any], folder: Path, convert: Callable[[Path], object]
) -> dict[str, Any]:
    def converted(text: Any) -> Any:
        if isinstance(text, Mapping):
            return {key: converted(each) for key, each in text.items()}
        # A column and its value may follow the file: outcomes.csv:status=dead.
        for cut in [len(text), *(i for i, sign in enumerate(text) if sign in ":=")]:
            if os.path.isfile(folder / text[:cut]):  # noqa: PTH113
                return f"{convert(folder / text[:cut])}{text[cut:]}"
        return text

    return {name: converted(value) for name, value in values.items() if OPTIONS[name].file}


def _read_config(path: Path) -> dict[str, Any]:
    from phenoloom.config.checking import checked

    try:
        values = checked(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read the settings file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
    # Format 1 wrote these settings and no [flags], and read no values from event tables.
    if {"wild_gap", "first_stay", "exclude_sites"} <= values.keys() and "flags" not in values:
        values["columns"] = {"value": ""} | values.get("columns", {})
    return values | _convert_paths(values, path.parent, Path)

"""The declared settings as command-line options. Values stay text here: `Settings` checks them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from phenoloom.config.settings import OPTIONS, Settings, kinds_of
from phenoloom.core.options import Section


def taking(
    *sections: Section, without: str = "", only: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of these sections, or `only` those named, in place of its `**settings`."""
    names = [name for section in sections for name in OPTIONS if OPTIONS[name].section == section] + [*only]

    def decorate(command: Any) -> Any:
        signature = inspect.signature(command)
        own = [item for item in signature.parameters.values() if item.kind is not item.VAR_KEYWORD]
        added = [_parameter(name) for name in names if name != without]

        @functools.wraps(command)
        def joining(**given: Any) -> None:
            for name in names:
                if (joiner := OPTIONS[name].joiner) and given.get(name) is not None:
                    given[name] = joiner.join(given[name]) or None
            command(**given)

        joining.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        joining.__annotations__ = {item.name: item.annotation for item in own + added}
        return joining

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    declared, kind, flag = OPTIONS[name], kinds_of(name)[0], name.replace("_", "-")
    default = getattr(Settings, name, None)
    text = declared.help + (f" Default {default}." if type(default) in (int, str) else "")
    annotation: Any
    if kind is bool:
        annotation = Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", help=text)]
    else:
        typed = typer.Option(f"--{flag}", metavar=declared.placeholder or "|".join(get_args(kind)), help=text)
        annotation = Annotated[list[str] | None, typed] if declared.joiner else Annotated[str | None, typed]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

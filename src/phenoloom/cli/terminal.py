"""Progress on a terminal, silence in a pipe, and the exit status."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import typer

from phenoloom.core.errors import InputError

INPUT_FAULT, INTERRUPTED = 2, 130


@contextmanager
def working() -> Iterator[Callable[[str, float], None]]:
    """Run a command's work with a progress callback; end on a fault with one line and its status."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop cleans up too
    try:
        with ExitStack() as stack, warnings.catch_warnings(record=True) as raised:
            yield stack.enter_context(_progress_bar()) if sys.stderr.isatty() else lambda *_: None
        for message in dict.fromkeys(str(warning.message) for warning in raised):
            typer.echo(f"Warning: {message}", err=True)
    except InputError as error:
        _stop(f"Error: {error}", INPUT_FAULT)
    except KeyboardInterrupt:
        _stop("Interrupted. No file was left half written.", INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _stop(message: str, status: int) -> None:
    typer.echo(message, err=True)
    raise typer.Exit(status)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    from numba.core import event
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1.001)  # a finished task would stop its clock

        class CompileNotice(event.Listener):
            told = False

            def on_start(self, _: Any) -> None:
                if not self.told:
                    self.told = True
                    bar.console.print("Compiling for this machine. This happens once.", highlight=False)

            def on_end(self, _: Any) -> None:
                """Nothing to add."""

        with event.install_listener("numba:compile", CompileNotice()):
            yield lambda step, share: bar.update(task, description=step, completed=share)

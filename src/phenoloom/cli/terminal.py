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
def working(*, compiles: bool = False) -> Iterator[Callable[[str, float], None]]:
    """Run a command's work with a progress callback; end on a fault with one line and its status."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop cleans up too
    try:
        with ExitStack() as stack, warnings.catch_warnings(record=True) as raised:
            if compiles:
                stack.enter_context(_compile_notice())
            yield stack.enter_context(_progress_bar()) if sys.stderr.isatty() else lambda *_: None
        for message in dict.fromkeys(str(warning.message) for warning in raised):
            typer.echo(f"Warning: {message}", err=True)
    except InputError as error:
        _stop(f"Error: {error}", INPUT_FAULT)
    except MemoryError:
        _stop("Error: out of memory; lower --rank or --max-codes, or take longer steps", 1)
    except (KeyboardInterrupt, Exception) as error:
        if not _was_interrupted(error):
            raise
        _stop("Interrupted. No file was left half written.", INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _was_interrupted(error: BaseException | None) -> bool:
    """DuckDB, Numba and imports each wrap a Ctrl-C in an error of their own."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _stop(message: str, status: int) -> None:
    typer.echo(message, err=True)
    raise typer.Exit(status)


def _compile_notice() -> Any:
    from numba.core import event

    class Notice(event.Listener):
        told = False

        def on_start(self, _: Any) -> None:
            if not self.told:
                self.told = True
                print("Compiling for this machine. Later runs skip this.", file=sys.stderr)

        def on_end(self, _: Any) -> None:
            """Nothing to add."""

    return event.install_listener("numba:compile", Notice())


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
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
        yield lambda step, share: bar.update(task, description=step, completed=share)

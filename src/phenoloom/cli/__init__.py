"""The phenoloom command."""

import atexit
import gc
import sys
from io import TextIOWrapper

from phenoloom.cli.commands import app


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a label must not stop a console that cannot show it
    # Imports make a million lasting objects. Searching them for cycles, also at exit, is a fifth of a small run.
    gc.set_threshold(100_000, 20, 100)
    atexit.register(gc.freeze)
    app(prog_name="phenoloom")

"""The phenoloom command."""

import sys
from io import TextIOWrapper

from phenoloom.cli.commands import app


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a label must not stop a console that cannot show it
    app(prog_name="phenoloom")

"""The phenoloom command."""

from phenoloom.cli.commands import app


def main() -> None:
    app(prog_name="phenoloom")

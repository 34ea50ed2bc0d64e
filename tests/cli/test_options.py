"""Options as they are typed."""

import typer
from typer.testing import CliRunner

from phenoloom.cli.options import taking
from phenoloom.config.settings import Settings


def test_a_list_that_is_given_twice_keeps_both_parts():
    app, seen = typer.Typer(), []

    @app.command()
    @taking("cohort")
    def command(**given):
        seen.append(Settings.gather(**given))

    typed = "--sites a --sites b,c --columns code=x --columns code=y --drop-codes p,q --drop-codes r"
    assert CliRunner().invoke(app, typed.split()).exit_code == 0
    assert seen == [Settings(sites=("a", "b", "c"), columns={"code": "x|y"}, drop_codes="p,q|r")]

"""Run the examples of the pages on whole studies, each page in an empty folder."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from phenoloom.cli.commands import app
from phenoloom.config.settings import OPTIONS

DOCS = Path(__file__).parents[2] / "docs"


def run_command(line, monkeypatch):
    """In this process, which spares each command its imports."""
    if setting := re.fullmatch(r"(\w+)=\$\((.*)\)", line):
        monkeypatch.setenv(setting[1], subprocess.check_output(setting[2], shell=True, text=True).strip())
        return
    program, *arguments = shlex.split(os.path.expandvars(line))
    ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (program, ran.exit_code) == ("phenoloom", 0), ran.output


@pytest.mark.parametrize("page", ["quick-start", "tutorial", "reading-phenotypes", "command", "python-api"])
def test_the_examples_run(page, request, tmp_path, monkeypatch):
    if page == "tutorial":
        (tmp_path / "eicu-demo").symlink_to(request.getfixturevalue("public_data").resolve() / "eicu-demo")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```(sh|python)\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_command(line, monkeypatch)
    if page == "quick-start":
        assert "Synthetic data" in (tmp_path / "demo/temporal/report.html").read_text(encoding="utf-8")


def test_every_option_is_documented():
    text = (DOCS / "command.md").read_text(encoding="utf-8").replace("--no-", "--")
    assert not [name for name in OPTIONS if f"--{name.replace('_', '-')}" not in text]

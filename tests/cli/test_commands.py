import json
import os
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from phenoloom.cli.commands import app
from phenoloom.report import page


def phenoloom(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A simulated cohort, faulty files beside it, and an earlier result in `out`."""
    folder = tmp_path_factory.mktemp("commands")
    phenoloom("simulate", "--out", folder, "--patients", 200, "--rank", 2)
    options = "--outcome", folder / "outcomes.csv", "--rank", 2, "--folds", 2, "--timings"
    ran = phenoloom("run", folder / "events.csv", "--out", folder / "out", *options)
    assert json.loads(ran.stdout.splitlines()[-1])["fitting"] > 0
    (folder / "no-code.csv").write_text("patient_id,time\n1,2020-01-01\n")
    (folder / "no-rows.csv").write_text("patient_id,code\n")
    (folder / "alive.csv").write_text((folder / "outcomes.csv").read_text().replace(",1\n", ",0\n"))
    return folder


@pytest.mark.parametrize("out", ["out", "new"])
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run absent.csv", "absent.csv"),
        ("run no-code.csv", "code"),
        ("run no-rows.csv", "rows"),
        ("run events.csv --outcome alive.csv", "one class"),
        ("run events.csv --min-patients 1000", "--min-patients"),
        ("run events.csv --rank many", "rank must be"),
        ("run events.csv --config absent.toml", "absent.toml"),
        ("run events.csv --names absent.csv", "absent.csv"),
        ("run events.csv --scratch here --scheduler there", "not both"),
        ("apply events.csv events.csv", "not a phenoloom model"),
        ("simulate --format xml", "--format"),
    ],
)
def test_a_fault_is_one_message_and_changes_nothing(folder, monkeypatch, command, cause, out):
    monkeypatch.chdir(folder)
    before = snapshot(folder)
    ran = phenoloom(*command.split(), "--out", out)
    assert (ran.exit_code, ran.output.count("\n")) == (2, 1)
    assert cause in ran.output
    assert snapshot(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_while_writing_leaves_the_earlier_result(folder, monkeypatch, number):
    before = snapshot(folder)
    monkeypatch.setattr(page, "render_page", lambda *_: signal.raise_signal(number))
    ran = phenoloom("run", folder / "events.csv", "--out", folder / "out", "--rank", 3, "--folds", 2)
    assert ran.exit_code == 130
    assert snapshot(folder) == before


def test_inspect_and_explain(folder):
    rows = len((folder / "events.csv").read_text().splitlines()) - 1
    assert f"{rows:,}  read" in phenoloom("inspect", folder / "events.csv").output
    assert phenoloom(
        "explain", folder / "out", folder / "events.csv", "--stay", "P00000003"
    ).output.startswith("Risk: ")
    assert "--stay ID" in phenoloom("explain", folder / "out", folder / "events.csv").output


def test_help_loads_no_numerical_library():
    code = "import sys; from phenoloom.cli import app; app(['run', '-h'], standalone_mode=False)"
    code += "; print(*sys.modules)"
    assert not {"numpy", "duckdb", "pyarrow"} & set(python(code).stdout.splitlines()[-1].split())


def test_scoring_loads_nothing_that_draws_or_validates(folder):
    code = "import sys, phenoloom; phenoloom.score('out', 'events.csv'); print(*sys.modules)"
    assert not {"matplotlib", "jinja2", "gensim", "statsmodels"} & set(
        python(code, cwd=folder).stdout.split()
    )


def test_only_the_first_run_says_that_it_is_compiling(tmp_path):
    (tmp_path / "job.py").write_text(
        "from phenoloom.cli.terminal import working\n"
        "from phenoloom.engine.jit import kernel\n"
        "@kernel\n"
        "def one(): return 1\n"
        "with working(compiles=True) as progress: progress('Fitting', one())\n"
    )
    first, second = (python("import job", cwd=tmp_path).stderr for _ in range(2))
    assert first.startswith("Compiling") and first.count("\n") == 1
    assert second == ""  # and progress stays out of a pipe


def test_a_terminal_shows_progress():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    code = (
        "from phenoloom.cli.terminal import working\nwith working() as progress: progress('Fitting it', 0.5)"
    )
    subprocess.run(
        [sys.executable, "-c", code], stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"}
    )
    assert b"Fitting it" in os.read(ours, 100_000)
    os.close(ours), os.close(theirs)


def test_inspect_takes_the_options_of_run_and_counts_ungrouped_codes(tmp_path):
    events = tmp_path / "events.csv"
    events.write_text("patient_id,time,domain,code\n1,0,dx,428.0\n1,1,dx,I50.9\n1,1,dx,U07.1\n")
    ran = CliRunner().invoke(app, ["inspect", str(events), "--model", "temporal", "--rank", "3"])
    assert ran.exit_code == 0
    assert "1  left ungrouped by the rule ccs (1 dx code)" in ran.output

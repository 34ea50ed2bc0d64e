import signal
import subprocess
import sys
from pathlib import Path

import pytest

from phenoloom.core.errors import InputError
from phenoloom.study.output import OutputFolder, heal


def write(out, files, command="run", inputs=(), then=lambda: None):
    with OutputFolder(out, command, inputs).draft() as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)
        then()


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".json")
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def interrupt():
    signal.raise_signal(signal.SIGINT)


def test_an_interrupted_first_run_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep" / "out", {"a": "1"}, then=interrupt)
    assert not list(tmp_path.iterdir())


def test_a_new_run_replaces_its_own_files_and_no_others(tmp_path):
    write(tmp_path, {"a": "1", "figures/stale.svg": "1"})
    (tmp_path / "figures" / "mine.svg").write_text("mine")
    write(tmp_path, {"events": "data"}, command="simulate")
    write(tmp_path, {"a": "2"})
    assert contents(tmp_path) == {"a": "2", "figures/mine.svg": "mine", "events": "data"}


def test_an_edited_file_is_kept(tmp_path):
    write(tmp_path, {"names.csv": "default", "stale": "1"})
    for name in ("names.csv", "stale"):
        (tmp_path / name).write_text("edited")
    write(tmp_path, {"names.csv": "new"})
    assert contents(tmp_path) == {"names.csv": "new", "names-edited-1.csv": "edited", "stale": "edited"}


def test_a_users_file_or_an_input_is_never_overwritten(tmp_path):
    write(tmp_path, {"a": "1"})
    (tmp_path / "b").write_text("mine")
    with pytest.raises(InputError, match="was not written by"):
        write(tmp_path, {"a": "2", "b": "2"})
    with pytest.raises(InputError, match="is an input"):
        write(tmp_path, {"a": "2"}, inputs=[tmp_path / "a"])
    with pytest.raises(InputError, match="is a file"):
        write(tmp_path / "b", {"a": "2"})
    assert contents(tmp_path) == {"a": "1", "b": "mine"}


@pytest.mark.parametrize("failing_move", range(6))
def test_a_failure_while_publishing_restores_the_earlier_result(tmp_path, monkeypatch, failing_move):
    write(tmp_path, {"a": "1", "b": "1"})
    moves, replace = iter(range(100)), Path.replace

    def flaky(source, target):
        if next(moves) == failing_move:
            raise PermissionError(13, "the file is open in another program")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(InputError, match="open in another program"):
        write(tmp_path, {"a": "2", "b": "2"})
    assert contents(tmp_path) == {"a": "1", "b": "1"}


def test_ctrl_c_while_publishing_waits_until_the_result_is_whole(tmp_path, monkeypatch):
    write(tmp_path, {"a": "1", "b": "1"})
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda source, target: (interrupt(), replace(source, target)))
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, {"a": "2", "b": "2"})
    assert contents(tmp_path) == {"a": "2", "b": "2"}


KILLED = """
import os, sys
from pathlib import Path
from tests.study.test_output import write

moves, replace = iter(range(100)), Path.replace
Path.replace = lambda *move: os._exit(9) if next(moves) == int(sys.argv[2]) else replace(*move)
write(Path(sys.argv[1]), {"a": "2", "b": "2"}, then=lambda: sys.argv[2] == "-1" and os._exit(9))
"""


def killed(out, at_move):
    run = subprocess.run([sys.executable, "-c", KILLED, out, str(at_move)], cwd=Path(__file__).parents[2])
    assert run.returncode == 9


@pytest.mark.parametrize("at_move", [0, 1, 4, 5])
def test_a_folder_that_a_kill_left_half_renamed_heals(tmp_path, at_move):
    write(tmp_path, {"a": "1", "b": "1"})
    killed(tmp_path, at_move)
    heal(tmp_path)
    assert contents(tmp_path) == {"a": "2", "b": "2"}
    write(tmp_path, {"a": "3"})
    assert contents(tmp_path) == {"a": "3"}


def test_the_draft_of_a_killed_run_goes_with_the_next_but_a_live_one_stays(tmp_path):
    killed(tmp_path / "deep" / "out", -1)
    assert "2" in contents(tmp_path).values()
    write(tmp_path / "other", {"a": "1"}, then=lambda: heal(tmp_path))
    assert contents(tmp_path) == {"other/a": "1"}

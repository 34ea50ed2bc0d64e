import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from phenoloom.cli import app
from phenoloom.config.settings import OPTIONS, Settings
from phenoloom.core.errors import InputError
from phenoloom.core.options import FittedPreparation


def test_every_setting_is_an_option():
    shown = CliRunner().invoke(app, ["run", "--help"]).output
    assert [name for name in OPTIONS if f"--{name.replace('_', '-')} " not in shown] == []


def test_declaring_the_options_loads_neither_pydantic_nor_numpy():
    code = "import sys, phenoloom.cli; sys.exit(bool({'pydantic', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_preparation_learnt_goes_in_the_model_and_not_in_the_settings_file():
    fitted = FittedPreparation(True, {"drug": "map"}, {"drug/1": "aspirin"}, {"drug": ""})
    settings = replace(Settings.gather(group="drug=atc.csv"), fitted=fitted)
    assert Settings.restore(settings.plain()).fitted == fitted
    assert 'drug = "atc.csv"' in settings.to_toml() and "aspirin" not in settings.to_toml()


def test_numpy_numbers_and_paths_are_taken(tmp_path):
    given = Settings.gather(rank=np.int64(4), seed=np.int32(2), mu=np.float32(0.5), outcome=tmp_path)
    assert given == Settings(rank=4, seed=2, mu=0.5, outcome=str(tmp_path))
    assert type(given.rank) is int


def test_text_is_read_as_the_type_of_its_setting():
    typed = Settings.gather(
        rank="8", window="Auto", sites="1, 2", group="drug=ancestor:1,2,lab=none", min_age="18"
    )
    assert typed == Settings(
        rank=8, window="auto", sites=("1", "2"), group={"drug": "ancestor:1,2", "lab": "none"}, min_age=18
    )


def test_the_file_gives_the_same_settings_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deaths.csv").touch()
    settings = Settings.gather(model="temporal", outcome="deaths.csv", columns={"code": 'a "b"'}).completed()
    (tmp_path / "study.toml").write_text(settings.to_toml())
    monkeypatch.chdir(tmp_path.parent)
    again = Settings.gather(tmp_path / "study.toml")
    assert again.plain() == settings.plain() | {"outcome": str(tmp_path.resolve() / "deaths.csv")}


def test_options_override_the_file_and_its_paths_start_from_its_folder(tmp_path):
    (tmp_path / "deaths.csv").touch()
    (tmp_path / "s.toml").write_bytes(
        b'\xef\xbb\xbfrank = 4\r\nMin-Patients = 5\r\noutcome = "deaths.csv"\r\n'
    )
    settings = Settings.gather(tmp_path / "s.toml", rank=6, seed=None)
    assert (settings.rank, settings.min_patients, settings.outcome) == (6, 5, str(tmp_path / "deaths.csv"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rnak": 3}, "did you mean 'rank'"),
        ({"rank": "many"}, "rank must be a whole number or 'auto'"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"rank": True}, "rank must be a whole number"),
        ({"rank": 0}, "rank must be from 1 to 1,000"),
        ({"distinctness": "nan"}, "distinctness must be from 0 to 1"),
        ({"unit": "visit"}, "unit must be 'stay' or 'patient'"),
        ({"max_codes": 0}, "max_codes must be from 1"),
        ({"first_stay": "maybe"}, "true or false"),
        ({"preset": "kim"}, "--preset takes kim2017"),
        ({"model": "deep"}, "'static' or 'temporal'"),
        ({"columns": "ITEM"}, "NAME=VALUE"),
        ({"window": 3}, "--window needs --model temporal"),
        ({"model": "temporal", "preset": "kim2017"}, "static study"),
    ],
)
def test_faults_are_named(given, message):
    with pytest.raises(InputError, match=message):
        Settings.gather(**given).completed()


def test_a_faulty_file_is_named_with_its_line(tmp_path):
    (tmp_path / "s.toml").write_text("seed = 1\nrank = auto\n")
    with pytest.raises(InputError, match=r"s\.toml.*line 2"):
        Settings.gather(tmp_path / "s.toml")


def test_the_preset_has_the_weights_of_the_paper():
    assert [Settings(preset="kim2017", mu=mu).completed().mu for mu in (None, 0)] == [1000, 0]
    assert Settings(preset="kim2017", estimator="supervised").completed().mu is None


def test_a_file_of_format_1_reads_no_values(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text('wild_gap = "none"\nfirst_stay = false\nexclude_sites = []\n', encoding="utf-8")
    assert Settings.gather(file).columns == {"value": ""}
    file.write_text(Settings(wild_gap="none").to_toml(), encoding="utf-8")
    assert Settings.gather(file).columns == {}

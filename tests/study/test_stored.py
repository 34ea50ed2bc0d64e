"""What users stored with an earlier version must open in every later one. Never write these files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

import phenoloom
from phenoloom.config.settings import Settings
from phenoloom.study.report import redraw

MODELS = sorted((Path(__file__).parent / "stored").glob("*/*.npz"))


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_and_its_settings_open_whole(model):
    expected = csv.read_csv(model.with_name(f"{model.stem}-scores.csv"))
    found = phenoloom.score(model, model.with_name("events.csv"))
    assert found.column_names[: expected.num_columns] == expected.column_names
    for column in expected.column_names[2:]:
        np.testing.assert_allclose(found[column], expected[column], atol=0.01)
    settings = Settings.gather(model.with_suffix(".toml")).completed()
    assert (settings.model, settings.rank, settings.observe) == (model.stem, 5, "stay")


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_report_is_drawn_again(model, tmp_path):
    stored = model.with_name(f"{model.stem}-report.json")
    shutil.copy(stored, tmp_path / "report.json")
    (tmp_path / ".phenoloom-run.json").write_text(json.dumps({"report.json": ""}))
    redraw(tmp_path, names={1: "Renamed"})
    before, after = (json.loads(file.read_text()) for file in (stored, tmp_path / "report.json"))
    assert after["performance"] == before["performance"] | {"covariates": None, "covariate_gap": None}
    page = (tmp_path / "report.html").read_text()
    assert "Renamed" in page and "Otsu" not in page

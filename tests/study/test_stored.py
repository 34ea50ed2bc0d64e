"""What users stored with an earlier version must open in every later one. Never write these files again."""

from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

import phenoloom
from phenoloom.config.settings import Settings

MODELS = sorted((Path(__file__).parent / "stored").glob("*/*.npz"))


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_and_its_settings_open_whole(model):
    expected = csv.read_csv(model.with_name(f"{model.stem}-scores.csv"))
    found = phenoloom.score(model, model.with_name("events.csv"))
    assert found.column_names == expected.column_names
    for column in expected.column_names[2:]:
        np.testing.assert_allclose(found[column], expected[column], atol=0.01)
    settings = Settings.gather(model.with_suffix(".toml")).completed()
    assert (settings.model, settings.rank, settings.observe) == (model.stem, 5, "stay")

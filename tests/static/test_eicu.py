"""Phenotypes of real records, on one fold seed of the eICU demo."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_short_phenotypes_carry_the_risk_and_come_back_in_other_hospitals(public_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    real = import_module("static_real")
    monkeypatch.setattr(real, "SEEDS", (0,))
    cohort = real.eicu("stay")
    ours, reference = (real.held_out(method, cohort, 10) for method in (real.ours, real.reference))
    assert ours["AUC"] > reference["AUC"] - 0.03
    assert ours["coherence"] > 0.2
    assert real.comes_back("eICU", cohort, 10) > 0.7

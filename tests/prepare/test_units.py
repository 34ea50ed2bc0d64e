import pytest

from phenoloom.prepare.units import conversion


@pytest.mark.parametrize(
    ("name", "value", "source", "expected", "target"),
    [
        ("Creatinine", 88.4, "µmol/L", 1.0, "mg/dL"),
        ("Creatinine [Mass/volume] in Serum", 1.0, "MG/DL", 88.4, "umol/l"),
        ("Glucose", 5.55, "mmol/L", 100, "mg/dL"),
        ("Urea nitrogen", 28, "mg/dL", 10, "mmol/L"),
        ("Calcium", 5, "mEq/L", 2.5, "mmol/L"),
        ("Sodium", 140, "mEq/L", 140, "mmol/L"),
        ("Albumin", 35, "g/L", 3.5, "g/dL"),
        ("Temperature", 98.6, "[degF]", 37, "Cel"),
        ("Temperature", 40, "°C", 104, "deg F"),
        ("PaCO2", 5.33, "kPa", 40, "mm[Hg]"),
        ("Weight", 220.5, "[lb_av]", 100, "kg"),
        ("Height", 70, "inches", 177.8, "cm"),
        ("Platelets", 150, "K/uL", 150, "10^9/L"),
        ("Platelets", 150_000, "cells/mm3", 150, "x10⁹/L"),
        ("Red cells", 4.5, "m/uL", 4.5, "10*12/L"),
        ("Heart rate", 80, "bpm", 80, "{beats}/min"),
        ("ALT", 40, "IU/L", 40, "Units/L"),
        ("Troponin", 0.04, "mcg/L", 40, "ng/L"),
        ("FiO2", 40, "%", 0.4, "fraction"),
        ("Anything", 3, "", 3, "furlongs"),
    ],
)
def test_known_units_are_converted(name, value, source, expected, target):
    factor, shift = conversion(source, target, name)
    assert factor * value + shift == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("Mystery", "mg/dL", "mmol/L"),
        ("Mystery mg/dL", "mg/dL", "mmol/L"),
        ("Vitamin K", "ng/mL", "nmol/L"),
        ("Creatine kinase", "ng/mL", "nmol/L"),
        ("Albumin/creatinine ratio", "mg/g", "mg/mmol"),
        ("Lymphocytes", "%", "K/uL"),
        ("HbA1c", "%", "mmol/mol"),
        ("Weight", "kg", "cm"),
    ],
)
def test_a_conversion_is_never_guessed(name, source, target):
    assert conversion(source, target, name) is None

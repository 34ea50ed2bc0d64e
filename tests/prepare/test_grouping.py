import pytest

from phenoloom.core.errors import InputError
from phenoloom.prepare.drug_names import drug_name
from tests.sources.tables import EICU, codes, folder, load, write


def grouped(*written, domain="diagnosis", **options):
    cohort = load(
        {"patient_id": range(len(written)), "code": written, "domain": [domain] * len(written)}, **options
    )
    return [code for (code,) in codes(cohort).values()], cohort.options


@pytest.mark.parametrize(
    ("rule", "written", "expected"),
    [
        ("category", ["428.0", "42823", "E878.1"], ["ICD9:428", "ICD9:428", "ICD9:E878"]),
        ("category", ["I50.9", "I5023"], ["ICD10:I50", "ICD10:I50"]),
        ("category", ["428.0", "I50.9"], ["ICD9:428", "ICD9:428"]),
        ("ccs", ["428.0", "I50.9", "local"], ["CCS:108", "CCS:108", "local"]),
        ("prefix:4", ["N02BE01", "N02BA01", "B01"], ["N02B", "N02B", "B01"]),
        ("none", ["428.0", "I50.9"], ["428.0", "I50.9"]),
    ],
)
def test_rules(rule, written, expected):
    assert grouped(*written, group={"diagnosis": rule})[0] == expected


def test_by_default_only_a_mix_of_icd_versions_is_grouped():
    assert grouped("428.0", "I50.9")[0] == ["CCS:108", "CCS:108"]
    assert grouped("428.0", "401.9")[0] == ["428.0", "401.9"]


def test_numbered_drugs_stay_apart():
    written = ["drug 1", "drug 2", "med 1 10 mg", "med 2 10 mg"]
    assert grouped(*written, domain="drug")[0] == written


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("5 ML VIAL : DILTIAZEM HCL 25 MG/5ML IV SOLN", "diltiazem"),
        ("Norepinephrine (mcg/min)", "norepinephrine"),
        ("POTASSIUM CHLORIDE 20 MEQ PO TBEC", "potassium chloride"),
        ("Piperacillin-Tazobactam Na", "piperacillin-tazobactam"),
        ("N02BE01", "N02BE01"),
    ],
)
def test_drug_names(text, name):
    assert drug_name(text) == name


@pytest.mark.parametrize(
    ("group", "training", "new"),
    [
        ({}, ["428.0", "I50.9"], ["428.0"]),
        ({}, ["428.0"], ["428.0", "I50.9"]),
        ({"diagnosis": "category"}, ["I50.9"], ["I50.9", "428.0"]),
    ],
)
def test_saved_options_repeat_the_grouping(group, training, new):
    found, options = grouped(*training, group=group)
    assert grouped(*new, **vars(options))[0][0] == found[0]


def test_a_saved_map_needs_no_file(tmp_path):
    path = write(tmp_path / "map.csv", "Code;Group\n010;one\n10;two")
    found, options = grouped("010", "10", "x", group={"diagnosis": path})
    with pytest.raises(InputError, match="holds none of its codes"):
        grouped("x", group={"diagnosis": path})
    (tmp_path / "map.csv").unlink()
    assert grouped("010", "10", "x", **vars(options))[0] == found == ["one", "two", "x"]


def test_saved_options_name_a_drug_that_new_data_leaves_blank(tmp_path):
    options = load(folder(tmp_path, EICU), domains=("drug",)).options
    write(tmp_path / "medication.csv", EICU["medication"].replace("ASPIRIN 81 MG PO TABS", ""))
    assert load(tmp_path, **vars(options)).codes.codes == ("aspirin",)


def test_eicu_diagnoses_by_their_icd_codes(tmp_path):
    data, group = folder(tmp_path, EICU), {"diagnosis": "ccs"}
    assert codes(load(data, domains=("icd",), group=group)) == {"2": [], "1": ["CCS:101"], "3": ["CCS:122"]}
    with pytest.raises(InputError, match="needs ICD codes"):
        load(data, group=group)

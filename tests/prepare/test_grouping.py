import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.core.errors import InputError
from phenoloom.core.options import FittedPreparation
from phenoloom.core.records import RawCode, Records, Rows
from phenoloom.prepare import holders, icd
from phenoloom.prepare.drug_names import drug_name
from tests.sources.tables import EICU, MIMIC_III, codes, folder, load, write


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
        ("Citalopram Hydrobromide", "citalopram"),
        ("amlodipine besilate 5 mg", "amlodipine"),
        ("Ketorolac Tromethamine", "ketorolac"),
        ("Oxybutynin Chloride ER", "oxybutynin"),
        ("Morphine Sulphate", "morphine"),
        ("Sodium Valproate", "valproate"),
        ("Methylprednisolone Sodium Succinate", "methylprednisolone"),
        ("Iso-Osmotic Sodium Chloride", "iso-osmotic sodium chloride"),
        ("Dimethyl Fumarate", "dimethyl fumarate"),
        ("Silver Nitrate", "silver nitrate"),
        ("Isosorbide Dinitrate", "isosorbide dinitrate"),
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


def cohort_of(*written, domain="diagnosis", **options):
    rows = {"patient_id": range(len(written)), "code": written, "domain": [domain] * len(written)}
    return load(rows, **options)


def labelled(*written, **options):
    cohort = cohort_of(*written, **options)
    return [cohort.codes.labels[code] for code in cohort.events.code]


def billed(tmp_path, *written, **options):
    """The same codes as MIMIC-III bills them."""
    header, first = MIMIC_III["DIAGNOSES_ICD"].splitlines()[:2]
    at = header.lower().split(",").index("icd9_code")
    cells = first.split(",")
    data = folder(tmp_path, MIMIC_III)
    rows = [",".join([*cells[:at], code, *cells[at + 1 :]]) for code in written]
    write(data / "DIAGNOSES_ICD.csv", "\n".join([header, *rows]))
    return load(data, domains=("diagnosis",), **options)


@pytest.mark.parametrize(
    ("ten", "nine"),
    [
        ("I25.10", "414.01"),
        ("J44.1", "491.21"),
        ("I48.91", "427.31"),
        ("N18.32", "585.3"),
        ("I25.1", "414.00"),
    ],
)
def test_ccs_joins_a_disease_across_versions_and_years(ten, nine):
    first, second = grouped(ten, nine)[0]
    assert first == second and first.startswith("CCS:")


def test_a_heading_that_spans_several_groups_is_counted_and_not_guessed(tmp_path):
    table = cohort_of("427", "427.31", "I48.0")
    for cohort in (table, billed(tmp_path, "427", "42731")):
        assert len(cohort.codes) == 2
        assert [code for code in cohort.codes.codes if code.startswith("CCS")] == ["CCS:106"]
        assert cohort.flow.rows_adjusted["left ungrouped by the rule ccs (1 diagnosis code)"] == 1


def test_icd9_takes_only_an_equivalent_that_is_certain():
    assert grouped("J44.1", "E46", group={"diagnosis": "icd9"})[0] == ["ICD9:49121", "E46"]


def test_a_category_has_its_own_title(tmp_path):
    group = {"diagnosis": "category"}
    assert labelled("427.31", group=group) == ["Cardiac dysrhythmias"]
    assert billed(tmp_path, "42731", group=group).codes.labels == ("Cardiac dysrhythmias",)
    assert labelled("E78.5", group=group)[0].startswith("Disorders of lipoprotein metabolism")
    assert labelled("36.15", domain="procedure", group={"procedure": "category"}) == [
        "Operations on vessels of heart"
    ]


@pytest.mark.parametrize(
    ("domain", "written", "title"),
    [
        ("dx", ["486-", "4280"], "Pneumonia, organism unspecified"),
        ("procedure", ["3893", "741-"], "Venous catheterization, not elsewhere classified"),
        ("diagnosis", ["3890", "42731"], "Conductive hearing loss"),
        ("event", ["96.04"], "Insertion of endotracheal tube"),
        ("procedure", ["0DTJ4ZZ"], "Resection of Appendix, Percutaneous Endoscopic Approach"),
        ("diagnosis", ["E11.7", "I50.9"], "Type 2 diabetes mellitus (E11.7)"),
    ],
)
def test_plain_codes_get_titles(domain, written, title):
    assert labelled(*written, domain=domain)[0] == title


@pytest.mark.parametrize(
    ("domain", "written"),
    [
        ("diagnosis", [f"D{number:03}" for number in range(1, 40)]),
        ("diagnosis", [str(number) for number in range(100, 160)]),
        ("diagnosis", ["K86", "T90", "A97", "R74", "U71", "L03", "P76", "D87", "N95", "W78"]),  # ICPC-2
        ("procedure", ["99213", "93000", "36415", "71020"]),  # CPT
        ("lab", ["50912", "50971", "51221", "50983"]),
        ("drug", ["B01", "N02", "C07"]),
    ],
)
def test_other_codes_are_not_taken_for_icd(domain, written):
    assert labelled(*written, domain=domain) == written


def test_the_table_settles_the_version_of_e_and_v_codes():
    assert labelled("E8889", "V270", "4280")[:2] == [
        "Unspecified fall",
        "Outcome of delivery, single liveborn",
    ]
    metabolic, rider, _ = labelled("E8889", "V270", "I509")
    assert metabolic == "Other specified metabolic disorders" and "otorcycle" in rider
    mixed = cohort_of("E8889", "E888.9", "E88.89", "4280", "I509")
    assert [own for (own,) in codes(mixed).values()][:3] == ["E8889", "CCS:2603", "CCS:58"]
    alone = cohort_of("E8889", **vars(cohort_of("E8889", "4280").options))
    assert alone.codes.labels == ("Unspecified fall",)


def test_the_spellings_of_an_icd_code_are_one_also_for_a_saved_model(tmp_path):
    trained = cohort_of(
        "E11.2", "E11.2", "E112", "e11.2†", "E11.2+", "ICD10CM:E11.2", "J81X", "J81-", "J81", "J81"
    )
    assert trained.codes.codes == ("E11.2", "J81")
    assert trained.codes.locate(cohort_of("E112", **vars(trained.options)).codes).tolist() == [0]
    mimic = billed(tmp_path, "4280", "428.0", group={"diagnosis": "icd"})
    assert cohort_of("428.0").codes.locate(mimic.codes).tolist() == [0]


def test_case_tells_drug_codes_apart_but_not_names():
    written = ["di1a.", "di1A.", "Aspirin", "ASPIRIN", "n02be01", "N02BE01"]
    for group in ({}, {"drug": "none"}, {"drug": "ingredient"}):
        assert len(cohort_of(*written, domain="drug", group=group).codes) == 4


def test_a_map_matches_any_spelling_and_counts_its_misses(tmp_path):
    group = {"diagnosis": write(tmp_path / "map.csv", "code,group\nH40.11x1,eye\n428.0,heart")}
    for cohort in (
        cohort_of("H4011X1", "4280", "I10", group=group),
        billed(tmp_path / "m", "4280", "486", group=group),
    ):
        assert "heart" in cohort.codes.codes
        assert cohort.flow.rows_adjusted["left ungrouped by the map (1 diagnosis code)"] == 1


def test_options_of_format_1_group_as_they_did():
    def earlier(*written, domain="diagnosis", rule):
        return grouped(*written, domain=domain, fitted=FittedPreparation(group={domain: rule}))[0]

    assert earlier("I25.10", "J44.1", "427", rule="ccs") == ["CCS:104", "CCS:128", "CCS:106"]
    assert earlier("E11.9", "E119", rule="none") == ["E11.9", "E119"]
    assert earlier("Citalopram Hydrobromide", domain="drug", rule="ingredient") == ["citalopram hydrobromide"]
    assert len(set(earlier("di1a.", "di1A.", domain="drug", rule="none"))) == 1


def test_a_label_needs_enough_patients_and_not_rows():
    patients = [*range(12), *[0] * 30]
    rows = {"patient_id": patients, "code": ["x"] * 42, "label": [""] * 12 + ["Mr Smith fell"] * 30}
    assert load(rows, min_patients=11).codes.labels == ("x",)
    rows["label"] = ["Shared"] * 11 + [""] + ["Mr Smith fell"] * 30
    assert load(rows, min_patients=11).codes.labels == ("Shared",)


def test_a_drug_code_takes_no_name_from_one_patient_and_a_rare_one_is_not_saved():
    rows = {
        "patient_id": [*range(12), *range(12), 0],
        "domain": ["drug"] * 25,
        "system": ["NDC"] * 25,
        "code": ["1"] * 12 + ["2"] * 12 + ["3"],
        "label": ["from her son"] + [""] * 11 + ["Aspirin"] * 13,
    }
    cohort = load(rows, min_patients=11, group={"drug": "ingredient"})
    assert cohort.codes.labels == ("Unnamed drug (NDC 1)", "aspirin")
    assert cohort.options.fitted.code_map == {"drug/NDC:1": "NDC:1", "drug/NDC:2": "aspirin"}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=80), st.sets(st.integers(0, 4)))
def test_holders_agree_with_counting(pairs, chosen):
    code, owner = np.array(pairs, dtype=np.int32).reshape(-1, 2).T
    batches = [Rows(owner[low : low + 7], code[low : low + 7]) for low in range(0, len(code), 7)]
    raws = [RawCode("d", "d", "", str(number), "label", "") for number in range(5)]
    records = Records("test", None, pa.table({}), raws, batches, {}, ("d",))
    found = holders.Holders(records, np.arange(10) // 2, 3).enough(chosen)
    assert found == (len({owner // 2 for code, owner in pairs if code in chosen}) >= 3)


def test_every_ccs_group_has_a_name():
    groups = {*icd.column("ICD9", "ccs").values(), *icd.column("ICD10", "ccs").values()}
    assert len(groups) > 280 and groups <= icd.column("CCS", "title").keys()

"""What real tables hold: odd codes, missing values, and each source's quirks."""

import numpy as np
import pytest

from benchmarks.mimic_sized import write_mimic
from phenoloom.core.errors import InputError
from tests.sources.tables import (
    EICU,
    MIMIC_III,
    OMOP,
    codes,
    column,
    folder,
    load,
    meds_folder,
    steps,
    values,
    whole,
    write,
)


def test_codes_and_ids_are_text_as_written(tmp_path):
    rows = "patient_id,code\n007,0010\n7,10\n7,10.0\nNA,NA\nNA,1e5\nNA,null"
    assert codes(load(write(tmp_path / "e.csv", rows))) == {
        "7": ["10", "10.0"],
        "NA": ["1e5", "NA", "null"],
        "007": ["0010"],
    }


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_omop_ids_keep_all_64_bits(tmp_path, ending):
    cohort = load(folder(tmp_path, OMOP, ending))
    assert column(cohort, "patient_id") == ["9007199254740993", "-9223372036854775807"]


def test_one_string_is_two_codes_in_two_domains(tmp_path):
    options = {"domains": ("diagnosis", "procedure"), "group": {"diagnosis": "none"}}
    found = load(folder(tmp_path, MIMIC_III), **options).codes
    pairs = zip(found.domains, found.codes, strict=True)
    assert [domain for domain, code in pairs if code == "ICD9:3893"] == ["diagnosis", "procedure"]


def test_one_string_is_two_codes_in_two_systems(tmp_path):
    data = write(tmp_path / "e.csv", "patient_id,code,icd_version\n1,E8809,9\n2,E8809,10")
    assert len(load(data).codes) == len(load(data, group={"event": "none"}).codes) == 2


def test_a_code_without_a_dictionary_entry_is_shown_raw(tmp_path):
    cohort = load(folder(tmp_path / "m", MIMIC_III), domains=("diagnosis",), group={"diagnosis": "none"})
    assert cohort.codes.labels == ("ICD9:3893", "Heart failure")
    omop = folder(tmp_path / "o", OMOP, condition_occurrence="9007199254740993,2,99,2020-02-01,,J18.9")
    assert load(omop, domains=("diagnosis",)).codes.labels == ("Heart failure", "J18.9")


def test_spellings_of_a_drug_are_one_drug(tmp_path):
    rows = "patient_id,domain,code\n1,drug,OxycoDONE\n2,Drug,Oxycodone \n3,drug,oxycodone 5 mg tab"
    assert len(load(write(tmp_path / "e.csv", rows, "4,drug,Oxycodone HCl")).codes) == 1


def test_zero_means_unmapped(tmp_path):
    cohort = load(write(tmp_path / "e.csv", "patient_id,ndc\n1,0\n1,00904"), columns={"code": "ndc"})
    assert (cohort.codes.codes, cohort.flow.rows_dropped) == (("00904",), {"no code": 1})
    unmapped = "9007199254740993,2,0,2020-02-01,,\n9007199254740993,2,0,2020-02-01,,X1"
    cohort = load(folder(tmp_path / "o", OMOP, condition_occurrence=unmapped), domains=("diagnosis",))
    assert (cohort.codes.codes, cohort.flow.rows_dropped) == (("11", "source:X1"), {"no code": 1})


def test_an_eicu_diagnosis_counts_once_whatever_its_icd_cell_holds(tmp_path):
    found = codes(load(folder(tmp_path, EICU), domains=("diagnosis",)))
    assert found == {"1": ["coronary artery disease"], "2": ["pneumonia"], "3": ["pneumonia"]}


def test_a_blank_eicu_drug_name_takes_that_of_its_code(tmp_path):
    data = folder(tmp_path, EICU, medication="2,0,20,30,No,,1820\n3,0,20,30,No,Aspirin,")
    assert codes(load(data, domains=("drug",))) == {stay: ["aspirin"] for stay in "123"}


@pytest.mark.parametrize("outcome", [None, "mortality"])
def test_cancelled_orders_are_left_out(tmp_path, outcome):
    cohort = load(folder(tmp_path, EICU, medication="2,0,20,2900,Yes,Heparin,2810"), outcome=outcome)
    assert "heparin" not in cohort.codes.codes
    assert cohort.flow.rows_dropped["a cancelled order"] == 1


def test_eicu_missing_values_old_age_and_apache_rows(tmp_path):
    names = (
        "eyes,motor,verbal,heartrate,meanbp,respiratoryrate,temperature,pao2,fio2,urine,vent,dialysis,"
        "ph,pco2,sodium,creatinine,bun,glucose,bilirubin,albumin,wbc,hematocrit"
    )
    data = folder(
        tmp_path,
        EICU,
        apacheApsVar=f"patientunitstayid,{names}\n1,-1,-1,-1,150{',-1' * 18}",
        apachePatientResult="patientunitstayid,apacheversion,apachescore\n1,IV,90\n1,IVa,90",
    )
    cohort = load(data, outcome="mortality", domains=("physiology",))
    assert (codes(cohort)["1"], values(cohort)["1"]) == (["Heart rate"], [("Heart rate", 150)])
    assert column(cohort, "age") == [70, 90, 50]


def test_base_fluids_are_left_out(tmp_path):
    cohort = load(folder(tmp_path, MIMIC_III, PRESCRIPTIONS="1,200,2100-03-01,2100-03-01,BASE,D5W"))
    assert cohort.flow.rows_dropped == {"a base fluid": 1}


def test_mimic_mortality_is_death_in_hospital(tmp_path):
    cohort = load(folder(tmp_path, MIMIC_III), outcome="mortality")
    assert dict(zip(column(cohort, "stay_id"), cohort.outcome, strict=True)) == {"200": 0, "100": 1, "300": 0}
    assert column(cohort, "age") == [50, 50, 90]


@pytest.mark.parametrize("ending", [".csv", ".csv.gz", ".parquet"])
@pytest.mark.parametrize("sharded", [False, True])
def test_case_format_and_shards_do_not_matter(tmp_path, ending, sharded):
    for table, text in MIMIC_III.items():
        header, *rows = text.splitlines()
        shards = {f"/part-{i}": [row] for i, row in enumerate(rows)} if sharded else {"": rows}
        for shard, lines in shards.items():
            write(tmp_path / "other" / f"{table.lower()}{shard}{ending}", header.lower(), *lines)
    options = {"outcome": "mortality", "observe": "stay", "step": "1d", "domains": ("diagnosis", "drug")}
    clean = folder(tmp_path / "clean", MIMIC_III)
    assert whole(load(tmp_path / "other", **options)) == whole(load(clean, **options))


def test_an_unknown_outcome_is_unlabelled(tmp_path):
    np.testing.assert_array_equal(load(folder(tmp_path, EICU), outcome="mortality").outcome, [0, 1, np.nan])


def test_a_site_without_drug_orders_is_shown(tmp_path):
    data = folder(tmp_path, EICU, medication="2,5,20,30,No,Aspirin,")
    notes = load(data).flow.stay_notes
    assert notes == {"at a site with no drug records: missing, not absent": 1}


def test_omop_drugs_roll_up_to_ingredients_also_where_a_saved_model_meets_no_vocabulary(tmp_path):
    cohort = load(folder(tmp_path, OMOP), outcome="mortality")
    assert (cohort.codes.codes, cohort.codes.labels, list(cohort.outcome)) == (("20",), ("Aspirin",), [1, 0])
    (tmp_path / "concept_ancestor.csv").unlink()
    assert codes(load(tmp_path, **vars(cohort.options))) == codes(cohort)


def test_an_omop_cohort_sets_the_windows(tmp_path):
    rows = "cohort_definition_id,subject_id,cohort_start_date,cohort_end_date"
    data = folder(tmp_path, OMOP, cohort=f"{rows}\n5,-9223372036854775807,2020-01-02,2020-01-04")
    assert list(steps(load(data, cohort_id=5, step="1d")).values()) == [[("11", 1, 1)]]
    with pytest.raises(InputError, match="no cohort 6; it has 5"):
        load(data, cohort_id=6)


def test_meds_gives_stays_deaths_and_splits(tmp_path):
    cohort = load(meds_folder(tmp_path), outcome="mortality")
    assert (list(cohort.outcome), column(cohort, "split")) == ([1, 0], ["train", "held_out"])


DESCRIPTION = """
title = "Our ward"
[stays]
from = "visits"
patient_id = "mrn"
stay_id = 'visit'
start = "arrived"
end = "departed"
outcomes = { mortality = "status = 'D'" }
[[events]]
domain = "drug"
from = "orders"
stay_id = "visit"
time = "given"
code = "upper(item)"
"""


def test_a_user_describes_a_source(tmp_path):
    visits = "MRN,Visit,Arrived,Departed,Status\np,v,2020-01-01 10:00,2020-01-04 10:00,D"
    data = folder(tmp_path, {"visits": visits, "orders": "visit,given,item\nv,2020-01-02 11:00,x"})
    cohort = load(
        data, source=write(data / "s.toml", DESCRIPTION), outcome="mortality", observe="2d", step="1d"
    )
    assert (cohort.flow.source, steps(cohort), cohort.outcome[0]) == ("Our ward", {"v": [("X", 1, 1)]}, 1)
    for wrong, right, message in (
        ("tme =", "time =", "s.toml, events, 1: there is no key tme; did you mean time"),
        ("itm", "item", "no column itm"),
        ("", 'patient_id = "mrn"', "stays, patient_id: this key is needed"),
        ("time = 3", 'time = "given"', "events, 1, time: .* string"),
        ("", 'code = "upper(item)"', "the events from orders need code or measures"),
        ("measures = 'mimic-lab'", 'code = "upper(item)"', "did you mean mimic-labs"),
    ):
        with pytest.raises(InputError, match=message):
            load(data, source=write(data / "s.toml", DESCRIPTION.replace(right, wrong)))


def test_a_missing_table_or_column_is_named(tmp_path):
    (folder(tmp_path, MIMIC_III) / "PRESCRIPTIONS.csv").unlink()
    with pytest.raises(InputError, match=r"no table prescriptions.*--domains diagnosis"):
        load(tmp_path)
    write(tmp_path / "PRESCRIPTIONS.csv", MIMIC_III["PRESCRIPTIONS"].replace(",DRUG\n", ",NAME\n"))
    with pytest.raises(InputError, match=r"PRESCRIPTIONS\.csv: it has no column drug"):
        load(tmp_path)


def test_laboratory_values_count_when_they_are_known(tmp_path):
    header = "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult"
    rows = "1,10,20,lactate,4.5\n2,10,20,lactate,1\n2,10,20,TSH,9\n3,10,1500,sodium,120"
    cohort = load(folder(tmp_path, EICU, lab=f"{header}\n{rows}"), outcome="mortality", domains=("lab",))
    assert values(cohort) == {"1": [("Lactate", 4.5)], "2": [("Lactate", 1)], "3": []}
    assert (cohort.codes.domains, cohort.codes.unit(0)) == (("measurement",), "mmol/L")


def test_a_flag_that_is_missing_or_no_flag_is_never_survival(tmp_path):
    row = "2,400,2101-01-01 00:00:00,2101-01-09 00:00:00,,"
    assert np.isnan(load(folder(tmp_path, MIMIC_III, ADMISSIONS=f"{row}NA"), outcome="mortality").outcome[-1])
    with pytest.raises(InputError, match="the flag dead is not 0/1"):
        load(folder(tmp_path, MIMIC_III, ADMISSIONS=f"{row}dead"), outcome="mortality")


def test_ids_that_pandas_wrote_as_fractions(tmp_path):
    assert "CCS:122" in codes(load(folder(tmp_path, MIMIC_III, DIAGNOSES_ICD="1.0,100.0,486")))["100"]


def test_spaces_after_separators(tmp_path):
    padded = EICU | {"patient": EICU["patient"].replace(",", ", ")}
    assert whole(load(folder(tmp_path / "a", padded))) == whole(load(folder(tmp_path / "b", EICU)))


def test_a_death_after_the_start_of_an_omop_visit_with_no_end_leaves_it_unlabelled(tmp_path):
    visits = OMOP["visit_occurrence"].replace("2020-02-05", "").replace("993,", "993.0,")
    cohort = load(folder(tmp_path, OMOP | {"visit_occurrence": visits}), outcome="mortality")
    np.testing.assert_array_equal(cohort.outcome, [np.nan, 0])


def test_the_benchmark_cohort_is_read_as_mimic(tmp_path):
    write_mimic(tmp_path, scale=0.002)
    cohort = load(tmp_path, outcome="mortality")
    assert (cohort.flow.source, cohort.options.domains) == ("MIMIC-III", ("lab", "age", "drug"))
    assert 0 < cohort.outcome.mean() < 0.3

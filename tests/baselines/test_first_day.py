import numpy as np
import pandas as pd
import pytest

from phenoloom import InputError
from phenoloom.baselines import read_first_day
from phenoloom.sources import delimited

ICU = pd.Timestamp("2150-01-02 12:00")


def at(hours):
    return str(ICU + pd.Timedelta(hours=hours))


def write(folder, **tables):
    for name, (header, *rows) in tables.items():
        pd.DataFrame(rows, columns=header.split()).to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(params=["III", "IV"])
def mimic(request, tmp_path):
    """Admission 10 has two ICU stays, 20 has an ICU stay with no readings, and 30 has none."""
    third = request.param == "III"
    charted = [
        (1, 220045, 80),
        (2, 220045, 130),
        (3, 220045, 900),  # impossible
        (30, 220045, 20),  # the second day
        (1, 223761, 102.2),
        (1, 223762, 36),
        *[(1, item, value) for item, value in [(220739, 3), (223900, 4), (223901, 6)]],
        (4, 223901, 5),  # the other parts carry over
        (12, 220739, 1),
        (12, 223901, 1),
        (4.5, 223835, 60),
    ]
    worded = [(12, 223900, "No Response-ETT", 1), (4, 223849, "CMV", None)]
    specimen, arterial = (50800, "ART") if third else (52033, "ART.")
    labs = [
        (-7, 50983, 110),
        (-5, 50983, 128),
        (2, 50821, 55),
        (5, 50821, 90),
        (5, 50818, 40),
        (6, 50821, 30),
    ]
    kinds = [(2, specimen, arterial), (5, specimen, arterial), (6, specimen, "VEN")]
    return write(
        tmp_path,
        patients=["subject_id gender dob", (1, "F", "2080-06-01"), (2, "M", "1850-01-01")]
        if third
        else ["subject_id gender anchor_age anchor_year", (1, "F", 67, 2148), (2, "M", 90, 2150)],
        admissions=[
            "subject_id hadm_id admittime admission_type",
            (1, 10, at(-10), "ELECTIVE"),
            (2, 20, at(0), "EMERGENCY"),
            (2, 30, at(500), "EMERGENCY"),
        ],
        icustays=["subject_id hadm_id intime", (1, 10, at(100)), (1, 10, at(0)), (2, 20, at(0))],
        chartevents=[
            "hadm_id charttime itemid value valuenum",
            *[(10, at(hours), item, value, value) for hours, item, value in charted],
            *[(10, at(hours), item, text, value) for hours, item, text, value in worded],
        ],
        labevents=[
            "subject_id charttime itemid value valuenum",
            *[(1, at(hours), item, value, value) for hours, item, value in labs],
            *[(1, at(hours), item, text, None) for hours, item, text in kinds],
        ],
        outputevents=[
            "hadm_id charttime itemid value",
            *[(10, at(hours), 226559, 400) for hours in (1, 20, 25)],
            (10, at(2), 227488, 100),
        ],
        services=["hadm_id transfertime curr_service", (10, at(-10), "CSURG"), (20, at(40), "SURG")],
        diagnoses_icd=["hadm_id icd9_code", (10, "19889"), (20, "042")]
        if third
        else ["hadm_id icd_code icd_version", (10, "C787", 10), (20, "042", 9)],
    )


def test_mimic_values_come_from_the_first_day_of_the_first_icu_stay(mimic):
    day = read_first_day(mimic)
    first, second = day.values.to_pylist()
    expected = {
        "stay_id": "10",
        "age": 69,
        "minutes_before_icu": 600,
        "heart_rate_min": 80,
        "heart_rate_max": 130,
        "temperature_min": 36,
        "temperature_max": 39,
        "sodium_min": 128,
        "urine": 700,
        "gcs_eyes": 3,
        "gcs_verbal": 4,
        "gcs_motor": 5,
        "ventilated": 1,
        "surgery": 1,
        "elective": 1,
        "metastatic_cancer": 1,
        "aids": 0,
    }
    assert {name: first[name] for name in expected} == expected
    assert (second["age"], second["aids"], second["ventilated"], second["heart_rate_max"]) == (90, 1, 0, None)
    assert not second["surgery"]
    gases = {gas["pao2"]: (gas["fio2"], gas["ventilated"]) for gas in day.gases.to_pylist()}
    assert gases == {55: (None, 0), 90: (0.6, 1)}
    assert day.missing()["heart_rate"] == day.missing()["arterial_gas"] == 1


def test_rows_follow_the_stays_asked_for(mimic):
    day = read_first_day(mimic, ["30", "10"])
    assert day.values["age"].to_pylist() == [None, 69]
    assert day.scores()["SAPS II"].items["oxygenation"].tolist() == [0, 9]


def test_a_missing_table_is_named(mimic):
    (mimic / "outputevents.csv").unlink()
    assert "outputevents" in read_first_day(mimic).absent_tables
    (mimic / "chartevents.csv").unlink()
    with pytest.raises(InputError, match="chartevents"):
        read_first_day(mimic)


def test_other_sources_are_refused(tmp_path):
    with pytest.raises(InputError, match="tables of eICU"):
        read_first_day(write(tmp_path, events=["patient_id code", (1, "a")]))


def test_eicu_reads_minus_one_as_missing_and_adds_the_first_days_laboratory_values(tmp_path):
    columns = (
        "patientunitstayid intubated vent dialysis eyes motor verbal meds urine wbc temperature "
        "respiratoryrate sodium heartrate meanbp ph hematocrit "
        "creatinine albumin pao2 pco2 bun glucose bilirubin fio2"
    )
    blank = dict.fromkeys(columns.split(), -1)
    sedated = blank | {
        "patientunitstayid": 1,
        "meds": 1,
        "heartrate": 140,
        "pao2": 70,
        "fio2": 50,
        "intubated": 1,
    }
    day = read_first_day(
        write(
            tmp_path,
            patient=["patientunitstayid age hospitaladmitoffset", (1, "> 89", -300), (2, "", 20)],
            apacheApsVar=[columns, tuple(sedated.values())],
            lab=[
                "patientunitstayid labresultoffset labname labresult",
                (1, 60, "potassium", 6.1),
                (1, 2000, "potassium", 2),
            ],
        )
    )
    first, second = day.values.to_pylist()
    assert (first["age"], first["minutes_before_icu"], first["gcs_motor"], first["sodium_min"]) == (
        90,
        300,
        6,
        None,
    )
    assert (first["heart_rate_max"], first["potassium_min"], second["age"]) == (140, 6.1, None)
    assert [(gas["fio2"], gas["paco2"], gas["ventilated"]) for gas in day.gases.to_pylist()] == [
        (0.5, None, 1)
    ]


def test_aps_iii_agrees_with_eicus_own(public_data):
    own = pd.read_csv(public_data / "eicu-demo" / "apachePatientResult.csv.gz")
    own = own[(own.apacheversion == "IVa") & (own.acutephysiologyscore >= 0)]
    ours = (
        read_first_day(public_data / "eicu-demo", own.patientunitstayid.astype(str)).scores()["APS III"].total
    )
    assert np.corrcoef(ours, own.acutephysiologyscore)[0, 1] > 0.999
    assert np.mean(ours == own.acutephysiologyscore) > 0.98


def test_the_mimic_iii_demo_has_nearly_every_item(public_data):
    scores = read_first_day(public_data / "mimic-iii-demo").scores()
    assert all(len(score.total) == 129 and score.missing.mean() < 2.5 for score in scores.values())
    assert 30 < np.median(scores["SAPS II"].total) < 45


def test_quoted_line_breaks_in_a_file_that_threads_share(mimic):
    expected = read_first_day(mimic).values
    charted = pd.read_csv(mimic / "chartevents.csv", dtype=str)
    note = "called, to ward, repeat, high\n1,b,x\nlow, haemolysed\n" * 20
    repeats = 2 * delimited._HAND_MADE_BYTES // len(note)
    repeated = pd.concat([charted, charted.iloc[[0] * repeats]])
    repeated.assign(note=note).to_csv(mimic / "chartevents.csv", index=False)
    assert read_first_day(mimic).values == expected

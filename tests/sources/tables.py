"""Tiny data sets in each source's layout, and plain views of a cohort."""

from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from phenoloom.core.options import DataOptions
from phenoloom.sources.opening import open_records
from phenoloom.study.loading import load_cohort

EICU = {
    "patient": """patientunitstayid,uniquepid,age,gender,hospitalid,unitdischargeoffset,hospitaldischargestatus,unitdischargestatus
        1,a,> 89,Female,7,4000,Expired,Alive
        2,a,70,Female,7,3000,Alive,Alive
        3,b,50,Male,8,3000,,Alive""",  # noqa: E501
    "diagnosis": """patientunitstayid,diagnosisoffset,diagnosisstring,icd9code
        1,10,cardiovascular|chest pain|coronary artery disease|known,"414.00, I25.10"
        2,10,pulmonary|infections|pneumonia,
        3,10,pulmonary|infections|pneumonia,486""",
    "medication": """patientunitstayid,drugorderoffset,drugstartoffset,drugstopoffset,drugordercancelled,drugname,drughiclseqno
        1,0,20,30,No,ASPIRIN 81 MG PO TABS,1820""",  # noqa: E501
}
MIMIC_III = {
    "PATIENTS": """SUBJECT_ID,GENDER,DOB,EXPIRE_FLAG
        1,F,2050-01-01 00:00:00,1
        2,M,1800-01-01 00:00:00,1""",
    "ADMISSIONS": """SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME,HOSPITAL_EXPIRE_FLAG
        1,100,2100-03-20 08:00:00,2100-03-23 12:00:00,2100-03-23 12:00:00,1
        1,200,2100-03-01 16:33:00,2100-03-06 12:00:00,,0
        2,300,2100-05-01 09:00:00,2100-05-11 12:00:00,,0""",
    "ICUSTAYS": """SUBJECT_ID,HADM_ID,INTIME,OUTTIME
        1,100,2100-03-21 08:00:00,2100-03-22 08:00:00
        2,300,2100-05-04 09:00:00,2100-05-09 09:00:00""",
    "DIAGNOSES_ICD": """SUBJECT_ID,HADM_ID,ICD9_CODE
        1,200,4280
        2,300,3893""",
    "D_ICD_DIAGNOSES": """ICD9_CODE,LONG_TITLE
        4280,Heart failure""",
    "PROCEDURES_ICD": """SUBJECT_ID,HADM_ID,ICD9_CODE
        2,300,3893""",
    "PRESCRIPTIONS": """SUBJECT_ID,HADM_ID,STARTDATE,ENDDATE,DRUG_TYPE,DRUG
        1,200,2100-03-01 00:00:00,2100-03-03 00:00:00,MAIN,Furosemide""",
}
OMOP = {
    "person": """person_id,year_of_birth,gender_concept_id
        -9223372036854775807,1950,8507
        9007199254740993,1960,8532""",
    "visit_occurrence": """visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date
        1,-9223372036854775807,9201,2020-01-01,2020-01-05
        2,9007199254740993,9201,2020-02-01,2020-02-05""",
    "death": """person_id,death_date
        9007199254740993,2020-02-05""",
    "condition_occurrence": """person_id,visit_occurrence_id,condition_concept_id,condition_start_date,condition_start_datetime,condition_source_value
        -9223372036854775807,1,11,2020-01-03,,I50""",  # noqa: E501
    "drug_exposure": """person_id,visit_occurrence_id,drug_concept_id,drug_exposure_start_date
        -9223372036854775807,1,21,2020-01-01
        9007199254740993,2,22,2020-02-01""",
    "concept": """concept_id,concept_name,concept_class_id
        11,Heart failure,Disorder
        20,Aspirin,Ingredient
        21,Aspirin 81 MG,Clinical Drug
        22,Aspirin 325 MG,Clinical Drug""",
    "concept_ancestor": """ancestor_concept_id,descendant_concept_id
        20,21
        20,22""",
}
MEDS = """subject_id,time,code
    1,,GENDER//F
    1,1950-01-01 00:00:00,MEDS_BIRTH
    1,2020-01-01 08:00:00,HOSPITAL_ADMISSION//URGENT
    1,2020-01-01 09:00:00,MEDICATION//Heparin//Administered
    1,2020-01-01 23:59:59,PROCEDURE//ICD//9//3893
    1,2020-01-03 09:00:00,MEDICATION//Insulin//Administered
    1,2020-01-04 08:00:00,DIAGNOSIS//ICD//9//4280
    1,2020-01-04 08:00:00,HOSPITAL_DISCHARGE//DIED
    1,2020-01-04 08:00:00,MEDS_DEATH
    2,2020-01-01 08:00:00,HOSPITAL_ADMISSION//URGENT
    2,2020-01-01 09:00:00,MEDICATION//Heparin//Administered
    2,2020-01-05 08:00:00,HOSPITAL_DISCHARGE//HOME"""


def write(path, *texts):
    """Write lines without their indentation. A Parquet file gets the types that Arrow infers."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(line.lstrip(" ") + "\n" for text in texts for line in text.splitlines()).encode()
    if path.suffix == ".parquet":
        options = pa.csv.ConvertOptions(strings_can_be_null=True)
        pa.parquet.write_table(pa.csv.read_csv(pa.BufferReader(data), convert_options=options), path)
    else:
        with pa.output_stream(path) as file:
            file.write(data)
    return str(path)


def folder(path, tables, ending=".csv", **added):
    """Write a data set, with `added` lines below each named table, or as a new one."""
    for table in tables | added:
        write(path / f"{table}{ending}", tables.get(table, ""), added.get(table, ""))
    return path


def meds_folder(path):
    write(path / "data" / "train" / "0.parquet", MEDS)
    write(path / "metadata" / "codes.parquet", "code,description", "PROCEDURE//ICD//9//3893,Line\n" * 2)
    write(path / "metadata" / "subject_splits.parquet", "subject_id,split\n1,train\n2,held_out")
    return path


def load(data, **options):
    """A cohort, in which every row must be kept or counted."""
    cohort = load_cohort(data, DataOptions(**{"min_patients": 1} | options))
    assert cohort.flow.rows_kept == len(cohort.events.code)
    return cohort


def column(cohort, name):
    return cohort.stays[name].to_pylist()


def steps(cohort):
    """For each stay, its events as (code, first step, last step)."""
    events = cohort.events
    rows = [
        (cohort.codes.codes[code], int(first), int(last))
        for code, first, last in zip(events.code, events.first_step, events.last_step, strict=True)
    ]
    bounds = zip(column(cohort, "stay_id"), events.offsets, events.offsets[1:], strict=False)
    return {stay: rows[low:high] for stay, low, high in bounds}


def codes(cohort):
    return {stay: [code for code, *_ in rows] for stay, rows in steps(cohort).items()}


def values(cohort):
    """For each stay, its measurements as (code, value)."""
    events = cohort.events
    names = [cohort.codes.codes[code] for code in events.code]
    rows = list(zip(names, events.value.astype(float).round(3).tolist(), strict=True))
    bounds = zip(column(cohort, "stay_id"), events.offsets, events.offsets[1:], strict=False)
    return {stay: sorted(row for row in rows[low:high] if row[1] == row[1]) for stay, low, high in bounds}


def whole(cohort):
    """All that a model sees of a cohort."""
    stays = cohort.stays.to_pydict() | {"outcome": list(map(str, cohort.outcome))}
    return stays, cohort.codes, {stay: sorted(rows) for stay, rows in steps(cohort).items()}


def read(data, **options):
    """The records, before any preparation."""
    with open_records(data, DataOptions(**options), "stay") as records:
        return records


def read_rows(records):
    """Each row as its patient, domain, code, value and unit."""
    found = []
    for rows in records.batches:
        values = [None] * len(rows.code) if rows.value is None else rows.value.tolist()
        for subject, code, value in zip(rows.subject, rows.code, values, strict=True):
            raw, patient = records.codes[code], records.subjects["patient_id"][subject].as_py()
            found.append((patient, raw.domain, raw.code, value if value == value else None, raw.unit))
    return found

"""Measurements and covariates of the described sources, and the findings that older models need."""

import pytest

from phenoloom.core.options import FittedPreparation
from tests.sources.tables import EICU, MEDS, OMOP, codes, folder, load, values, write

APACHE = """patientunitstayid,intubated,vent,dialysis,meds,eyes,motor,verbal,creatinine,heartrate,meanbp,respiratoryrate,temperature,pao2,fio2,urine,ph,pco2,sodium,bun,glucose,bilirubin,albumin,wbc,hematocrit
    1,1,1,0,0,1,2,1,4.2,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1"""  # noqa: E501
TREATMENT = (
    "patientunitstayid,treatmentoffset,treatmentstring\n2,5,pulmonary|ventilation|mechanical ventilation"
)
MEASUREMENT = """person_id,visit_occurrence_id,measurement_concept_id,measurement_date,value_as_number,range_low,range_high,unit_concept_id,unit_source_value
    9007199254740993,2,31,2020-02-01,2.5,0.5,1.2,8840,MG/DL.
    9007199254740993,2,31,2020-02-01,88,40,110,0,umol/L
    9007199254740993,2,31,2020-02-01,,,,,"""  # noqa: E501
MEDS_VALUES = """subject_id,time,code,numeric_value
    2,2020-01-01 10:00:00,LAB//50912//mg/dL,1.5
    2,2020-01-01 10:00:00,LAB//220045//bpm,90
    2,2020-01-01 10:00:00,LAB//220046//bpm,120
    2,2020-01-01 10:00:00,LAB//51519//UNK,
    2,2020-01-01 10:00:00,MEDICATION//Aspirin//Administered,81"""


def format1(domain):
    return FittedPreparation(group={domain: "none"})


def test_a_measurement_counts_once_and_a_fact_stays_a_code(tmp_path):
    data = folder(tmp_path, EICU, apacheApsVar=APACHE, treatment=TREATMENT)
    cohort = load(data, domains=("physiology", "treatment"))
    assert values(cohort)["1"] == [("Creatinine", 4.2), ("Glasgow coma scale", 4)]
    assert sorted(zip(cohort.codes.domains, cohort.codes.codes, strict=True)) == [
        ("finding", "Intubated"),
        ("measurement", "Creatinine"),
        ("measurement", "Glasgow coma scale"),
        ("treatment", "mechanical ventilation"),
    ]
    assert all("mechanical ventilation" in codes(cohort)[stay] for stay in "12")
    assert set(load(data, domains=("measurement",)).options.domains) == {"physiology", "age"}


def test_a_model_of_format_1_gets_its_nested_findings(tmp_path):
    data = folder(tmp_path, EICU, apacheApsVar=APACHE)
    cohort = load(data, domains=("physiology", "age"), fitted=format1("finding"))
    found = codes(cohort)["1"]
    assert (set(cohort.codes.domains), cohort.events.value) == ({"finding"}, None)
    assert [sum(word in code for code in found) for word in ("creatinine", "GCS", "Age")] == [3, 4, 3]
    assert {"Mechanical ventilation", "Intubated", "Raised creatinine (over 1.2 mg/dL)"} <= set(found)


def test_omop_measurements_keep_their_values_and_units(tmp_path):
    data = folder(tmp_path, OMOP, measurement=MEASUREMENT, concept="31,Creatinine,Lab Test")
    cohort = load(data, domains=("lab",))
    assert values(cohort)["2"] == [("31", 2.5), ("31", 88)]
    assert {cohort.codes.unit(code) for code in cohort.events.code} == {"mg/dL", "umol/L"}
    assert cohort.flow.rows_dropped == {"a measurement with no number": 1}
    assert load(data, domains=("lab",), fitted=format1("finding")).codes.labels == ("Creatinine, high",)


def test_meds_numbers_are_measurements_unless_they_are_doses(tmp_path):
    write(tmp_path / "data" / "0.parquet", MEDS)
    write(tmp_path / "data" / "1.parquet", MEDS_VALUES)
    write(tmp_path / "metadata" / "codes.parquet", "code,description\nLAB//50912//mg/dL,Creatinine")
    cohort = load(tmp_path, observe="24h")
    assert list(values(cohort).values()) == [[], [("Heart rate", 90), ("LAB//50912", 1.5)]]
    creatinine = cohort.codes.codes.index("LAB//50912")
    assert (cohort.codes.labels[creatinine], cohort.codes.unit(creatinine)) == ("Creatinine", "mg/dL")
    assert len(load(tmp_path, domains=("lab",)).events.code) == 4
    older = load(tmp_path, domains=("lab",), fitted=format1("lab"))
    assert "LAB//50912//mg/dL" in older.codes.codes and older.events.value is None


WARD = """[stays]
from = "visits"
patient_id = "mrn"
stay_id = "visit"
outcomes = { mortality = "yes(died)" }
covariates = { bmi = "num(kg) / num(m) ** 2" }
[[events]]
domain = "measurement"
from = "labs"
stay_id = "visit"
"""
TABLES = {
    "visits": "mrn,visit,died,kg,m,Smoker\np,v,0,100,2,yes\nq,w,0,45,1.5,no\nr,x,1,45,1.5,no",
    "labs": "visit,test,result,units\nv,CRP,<5,mg/L\nw,CRP,9000,mg/L",
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('code = "test"\nvalue = "result"\nunit = "units"', {"v": [("CRP", 5)], "w": [("CRP", 9000)]}),
        (
            """measures.CRP = { where = "test = 'CRP'", value = "ltrim(result, '<')", possible = [0, 900] }""",
            {"v": [("CRP", 5)], "w": []},
        ),
    ],
)
def test_a_user_describes_measurements(tmp_path, keys, expected):
    assert values(
        load(folder(tmp_path, TABLES), source=write(tmp_path / "s.toml", WARD + keys))
    ) == expected | {"x": []}


def test_covariates_are_described_or_are_columns_of_the_stays(tmp_path):
    source = write(tmp_path / "s.toml", WARD + 'code = "test"')
    options = {"outcome": "mortality", "observe": "stay", "covariates": ("bmi", "smoker")}
    covariates = load(folder(tmp_path, TABLES), source=source, **options).covariates.to_pydict()
    assert covariates["bmi"] == [25, 20, 20] and len(set(covariates["smoker"])) == 2

"""Each source's own conventions: which visits are stays, when a code is known, and who died."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.core.durations import DAY
from phenoloom.core.errors import OutcomeAbsent
from phenoloom.core.options import FittedPreparation
from phenoloom.sources.deaths import Deaths, stay_mortality
from tests.sources.tables import EICU, MIMIC_III, codes, column, folder, load, values, write

NAN = np.nan
VISITS = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date"


def omop(path, visits, extra="", deaths=None, **tables):
    """`visits` are "person,concept,first day,last day" in March 2020, then `extra` columns. Each has a drug."""
    rows, drugs = [], []
    for i, visit in enumerate(visits, start=1):
        person, concept, start, end, *rest = visit.split(",")
        start, end = (day and f"2020-03-{day:0>2}" for day in (start, end))
        rows.append(",".join([str(i), person, concept, start, end, *rest]))
        drugs.append(f"{person},{i},21,{start}")
    people = sorted({visit.split(",")[0] for visit in visits})
    base = {
        "person": ["person_id,year_of_birth", *(f"{person},1960" for person in people)],
        "visit_occurrence": [VISITS + extra, *rows],
        "drug_exposure": ["person_id,visit_occurrence_id,drug_concept_id,drug_exposure_start_date", *drugs],
        "condition_occurrence": ["person_id,visit_occurrence_id,condition_concept_id,condition_start_date"],
    } | ({} if deaths is None else {"death": ["person_id,death_date", *deaths]})
    return folder(path, {name: "\n".join(lines) for name, lines in base.items()} | tables)


def meds(path, *rows, header="subject_id,time,code"):
    write(path / "data" / "0.parquet", header, *rows)
    write(path / "metadata" / "codes.parquet", "code,description\nX,x")
    return path


def one_cohort(layout, path, stays, deaths):
    """Stays of (patient, first day, last day or None, discharged dead), and deaths of (patient, day)."""

    def at(day, hour):
        return f"2020-03-{day:02} {hour:02}:00:00" if day else ""

    if layout == "omop":
        visits = [
            f"{who},9201,{start},{end or ''},{32218 if dead else 8536}" for who, start, end, dead in stays
        ]
        return omop(
            path, visits, ",discharged_to_concept_id", [f"{who},2020-03-{day:02}" for who, day in deaths]
        )
    if layout == "meds":
        rows = [f"{who},{at(day, 9)},MEDS_DEATH" for who, day in deaths]
        for who, start, end, dead in stays:
            rows += [f"{who},{at(start, 8)},{code}" for code in ("HOSPITAL_ADMISSION", "MEDICATION//Heparin")]
            rows += [f"{who},{at(end, 10)},HOSPITAL_DISCHARGE//{'DIED' if dead else 'HOME'}"] * bool(end)
        return meds(path, *rows)
    untold = list(deaths)
    admissions, orders = ([MIMIC_III[table].splitlines()[0]] for table in ("ADMISSIONS", "PRESCRIPTIONS"))
    for i, (who, start, end, dead) in enumerate(stays):
        died = at(untold.pop(0)[1], 9) if untold and untold[0][0] == who else ""
        admissions.append(f"{who},{i},{at(start, 8)},{at(end, 10)},{died},{int(dead)}")
        orders.append(f"{who},{i},{at(start, 8)},,MAIN,Heparin")
    return folder(path, MIMIC_III | {"ADMISSIONS": "\n".join(admissions), "PRESCRIPTIONS": "\n".join(orders)})


def outcomes(data, **options):
    cohort = load(data, **{"outcome": "mortality", "observe": "stay", "domains": ("drug",)} | options)
    return cohort.outcome, cohort.flow.stay_notes


@pytest.mark.parametrize("layout", ["omop", "mimic", "meds"])
@pytest.mark.parametrize(
    ("stays", "deaths", "expected", "note"),
    [
        ([(1, 5, 9, True)], [(1, 2)], [NAN], "began after the patient's death"),
        ([(1, 5, 9, True), (1, 15, 19, True)], [(1, 9), (1, 19)], [1, NAN], "a second death"),
        ([(1, 5, 9, True), (1, 15, 19, False)], [], [1, NAN], "began after the patient's death"),
        ([(1, 5, 9, True)], [], [1], "no time of death"),
        ([(1, 5, 9, True)], [(1, 25)], [1], "dated later"),
        ([(1, 5, 9, False)], [(1, 7)], [1], "a live discharge"),
        ([(1, 5, None, False)], [], [NAN], "still in hospital"),
    ],
)
def test_contradictions_are_settled_alike_and_counted(tmp_path, layout, stays, deaths, expected, note):
    plain = [(2, 1, 4, False), (2, 11, 14, True)]
    found, notes = outcomes(one_cohort(layout, tmp_path, stays + plain, deaths))
    np.testing.assert_array_equal(found, [*expected, 0, 1])
    assert any(note in text for text in notes)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(1, 4), st.sampled_from([0, 1, NAN])), min_size=1, max_size=8
    ),
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 45)), max_size=3),
)
@settings(max_examples=100, derandomize=True, deadline=None)
def test_a_patient_dies_once_and_survives_only_stays_before_that(visits, dates):
    who, days, flag = map(np.array, zip(*visits, strict=True))
    start = 5 * np.arange(len(who)) * DAY
    end = start + days * DAY
    stays = pa.table(
        {"patient_id": who.astype(str), "start": start, "end": end, "outcome": flag.astype(float)}
    )
    time = np.array([day * DAY for _, day in dates], dtype=np.int64)
    deaths = Deaths(pa.array([str(patient) for patient, _ in dates], pa.string()), time, time, complete=True)
    outcome, _ = stay_mortality(stays, np.zeros(len(who), dtype=bool), deaths)
    for i in range(len(who)):
        dead = any(patient == who[i] and day * DAY <= end[i] for patient, day in dates)
        dead |= any((who[: i + 1] == who[i]) & (flag[: i + 1] == 1))
        assert not (dead and outcome[i] == 0)
        assert dead or outcome[i] != 1
        assert np.nansum(outcome[who == who[i]]) <= 1


def test_eicu_contradictions_are_unlabelled_and_counted(tmp_path):
    found, notes = outcomes(
        folder(tmp_path, EICU, patient="4,c,60,Male,7,3000,Alive,Expired\n5,d,60,Male,7,3000,,Expired")
    )
    np.testing.assert_array_equal(found[-2:], [NAN, 1])
    assert notes["died in a unit, but left the hospital alive: outcome unknown"] == 1
    assert np.isnan(outcomes(tmp_path, outcome="readmission:2d")[0][-2:]).all()


@pytest.mark.parametrize(
    "column", ["discharged_to_concept_id", "discharge_to_concept_id", "visit_type_concept_id"]
)
def test_still_a_patient_is_no_survivor(tmp_path, column):
    data = omop(
        tmp_path, ["1,9201,1,6,0", "2,9201,1,6,0", "3,9201,1,6,32220"], f",{column}", ["1,2020-03-06"]
    )
    np.testing.assert_array_equal(outcomes(data)[0], [1, 0, NAN])


def test_without_a_table_of_deaths_only_a_discharge_tells(tmp_path):
    data = omop(
        tmp_path, ["1,9201,1,6,4216643", "2,9201,1,6,8536", "3,9201,1,6,"], ",discharged_to_concept_id"
    )
    np.testing.assert_array_equal(outcomes(data)[0], [1, 0, NAN])
    with pytest.raises(OutcomeAbsent, match="give --outcome mortality"):
        outcomes(data, outcome="death")


@pytest.mark.parametrize("layout", ["omop", "meds"])
@pytest.mark.parametrize("outcome", ["mortality", "death"])
def test_a_source_that_records_no_death_has_no_mortality(tmp_path, layout, outcome):
    data = one_cohort(layout, tmp_path, [(1, 1, 5, False), (1, 8, 12, False)], [])
    with pytest.raises(OutcomeAbsent, match="no record of deaths"):
        outcomes(data, outcome=outcome)
    assert outcomes(data, outcome="readmission:30d")[0][0] == 1


def test_mortality_needs_stays_with_ends(tmp_path):
    rows = [
        "1,2020-03-01 08:00:00,RxNorm/1",
        "1,2020-03-20 08:00:00,MEDS_DEATH",
        "2,2020-03-01 08:00:00,RxNorm/1",
    ]
    with pytest.raises(OutcomeAbsent, match="no hospital stays"):
        outcomes(meds(tmp_path, *rows))
    data = meds(tmp_path, *rows, "1,2020-03-01 08:00:00,Visit/IP", "2,2020-03-01 08:00:00,Visit/ER")
    with pytest.raises(OutcomeAbsent, match="no ends"):
        outcomes(data)
    assert list(outcomes(data, outcome="death")[0]) == [1, 0]


def test_only_hospital_visits_and_their_descendants_are_stays(tmp_path):
    visits = [
        "1,9201,1,3",
        "1,2000000001,5,7",
        "1,2000000002,9,9",
        "1,0,11,11",
        "1,42898160,13,20",
        "1,8870,22,22",
    ]
    links = "ancestor_concept_id,descendant_concept_id\n9201,2000000001\n9202,2000000002"
    cohort = load(omop(tmp_path, visits, concept_ancestor=links), unit="stay")
    assert column(cohort, "stay_id") == ["1", "2", "6"]
    assert cohort.flow.stay_notes["visits that are not stays: neither inpatient nor emergency"] == 2
    assert cohort.flow.stay_notes["visits that are not stays: of no known kind"] == 1


def test_a_diagnosis_is_known_early_only_if_its_type_says_so(tmp_path):
    kinds = ["32817,", "2000000001,", "32019,", "32844,", "38000230,", "2000000002,", ",", "32817,32895"]
    header = "person_id,visit_occurrence_id,condition_concept_id,condition_start_date,"
    rows = [f"1,1,{i},2020-03-01,{kind}" for i, kind in enumerate(kinds, start=1)]
    data = omop(
        tmp_path,
        ["1,9201,1,6"],
        condition_occurrence="\n".join(
            [header + "condition_type_concept_id,condition_status_concept_id", *rows]
        ),
        concept_ancestor="ancestor_concept_id,descendant_concept_id\n32840,2000000001\n32817,2000000002",
    )
    cohort = load(data, observe="2d", domains=("diagnosis",))
    assert codes(cohort) == {"1": ["1", "2"]}
    assert cohort.flow.row_types["diagnosis, type 32019: known from discharge"] == 1
    assert len(codes(load(data, domains=("diagnosis",)))["1"]) == len(kinds)


def test_a_claim_waits_for_the_end_of_a_visit_that_is_no_stay(tmp_path):
    header = "person_id,visit_occurrence_id,drug_concept_id,drug_exposure_start_date,drug_type_concept_id"
    data = omop(
        tmp_path,
        ["1,42898160,1,20"],
        drug_exposure=f"{header}\n1,1,1,2020-03-01,32838\n1,1,2,2020-03-01,32844",
    )
    assert codes(load(data, observe="2d")) == {"1": ["1"]}


def test_omop_site_and_impossible_birthdays(tmp_path):
    people = "person_id,year_of_birth,month_of_birth,day_of_birth,care_site_id\n1,1960,0,0,9\n2,1960,6,31,9\n3,0,1,1,"
    data = omop(tmp_path, ["1,9201,1,6,4", "2,9201,1,6,", "3,9201,1,6,0"], ",care_site_id", person=people)
    cohort = load(data)
    assert (column(cohort, "site"), column(cohort, "age")) == (["4", "9", None], [60, 59, None])


def test_meds_from_omop_has_domains_visits_and_standing_facts(tmp_path):
    rows = [
        "1,1950-01-01 00:00:00,MEDS_BIRTH,",
        "1,1950-01-01 00:00:00,Gender/F,",
        "1,1950-01-01 00:00:00,Race/5,",
        "1,2020-03-01 08:00:00,Visit/IP,2020-03-05 08:00:00",
        *(f"1,2020-03-01 09:00:00,{code}," for code in ("SNOMED/1", "RxNorm/2", "ICD10CM/I50.9", "CPT4/3")),
        "1,2020-04-01 08:00:00,Visit/OP,2020-04-01 09:00:00",
        "1,2020-05-01 08:00:00,MEDS_DEATH,",
    ]
    data = meds(tmp_path, *rows, header="subject_id,time,code,end")
    cohort = load(data, outcome="mortality", domains=("diagnosis", "drug", "procedure", "race"))
    assert sorted(cohort.codes.domains) == ["diagnosis", "drug", "race"]
    assert (list(cohort.outcome), column(cohort, "age"), column(cohort, "sex")) == ([0], [70], ["F"])
    assert "drug" in load(data, unit="patient", observe="24h").codes.domains


def test_meds_reads_every_file_under_data(tmp_path):
    data = meds(tmp_path, "1,2020-03-01 08:00:00,A")
    for i, name in enumerate(("data.parquet", "site_b/ward.parquet", "train/0.parquet"), start=2):
        write(data / "data" / name, "subject_id,time,code", f"{i},2020-03-01 08:00:00,A")
    assert len(load(data)) == 4


def test_a_meds_drug_counts_only_if_it_was_given(tmp_path):
    given = {
        "heparin": "Administered",
        "insulin": "Delayed Started",
        "fentanyl": "Removed Existing / Applied New",
    }
    others = ("Hold Dose", "Stopped", "Stopped - Unscheduled", "Not Given", "Removed", "Refused")
    rows = [*given.items(), *(("warfarin", status) for status in others)]
    cohort = load(
        meds(tmp_path, *(f"1,2020-03-01 08:00:00,MEDICATION//{drug}//{status}" for drug, status in rows))
    )
    assert set(cohort.codes.codes) == set(given)
    assert sum(cohort.flow.rows_dropped.values()) == len(others)


def test_an_eicu_offset_of_zero_is_no_time(tmp_path):
    orders = "2,2000,0,2500,No,Heparin,\n2,0,0,2500,No,Warfarin,\n2,10,0,0,No,Insulin,"
    assert codes(load(folder(tmp_path, EICU, medication=orders), observe="24h", domains=("drug",)))["2"] == [
        "insulin"
    ]


def test_charting_errors_and_impossible_values_are_not_graded(tmp_path):
    charted = [(211, 150, 1), (211, 9999, 0), (52, -20, 0), (676, 98.6, 0), (618, 30, "")]
    rows = [f"1,200,{item},2100-03-01 18:00:00,,{value},{error}" for item, value, error in charted]
    chart = "\n".join(["subject_id,hadm_id,itemid,charttime,storetime,valuenum,error", *rows])
    cohort = load(folder(tmp_path / "m", MIMIC_III, CHARTEVENTS=chart), domains=("physiology",))
    assert values(cohort)["200"] == [("Respiratory rate", 30)]
    assert cohort.flow.rows_dropped == {"an impossible value": 3, "marked as a charting error": 1}
    lab = "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult"
    lab += "\n1,5,5,sodium,1400\n2,5,5,sodium,150"
    assert codes(load(folder(tmp_path / "e", EICU, lab=lab), domains=("lab",)))["1"] == []


def test_mimic_age_is_whole_years_at_admission(tmp_path):
    patients = "SUBJECT_ID,GENDER,DOB\n1,F,2035-12-01 00:00:00\n2,M,2035-01-01 00:00:00"
    found = values(load(folder(tmp_path, MIMIC_III | {"PATIENTS": patients}), domains=("age",)))
    assert (found["100"], found["300"]) == ([("Age", 64)], [("Age", 65)])


def test_the_flow_names_the_tables_that_fed_each_domain_and_those_absent(tmp_path):
    flow = load(folder(tmp_path / "e", EICU), outcome="mortality").flow
    assert (flow.tables["drug"], flow.absent["physiology"]) == (("medication",), ("apacheapsvar",))
    fitted = load(folder(tmp_path / "m", MIMIC_III)).options
    write(tmp_path / "m" / "PRESCRIPTIONS.csv", MIMIC_III["PRESCRIPTIONS"].splitlines()[0])
    assert load(tmp_path / "m", **vars(fitted)).flow.absent == {}  # three stays may have no drugs
    more = (f"2,{i},2101-01-{i:02} 08:00:00,2101-01-{i:02} 18:00:00,,0" for i in range(1, 21))
    write(tmp_path / "m" / "ADMISSIONS.csv", MIMIC_III["ADMISSIONS"], *more)
    assert load(tmp_path / "m", **vars(fitted)).flow.absent == {"drug": ("prescriptions",)}
    (tmp_path / "m" / "PRESCRIPTIONS.csv").unlink()
    assert load(tmp_path / "m", **vars(fitted)).flow.absent == {"drug": ("prescriptions",)}


def test_a_model_of_format_1_finds_its_codes_in_meds_from_omop(tmp_path):
    rows = [f"1,2020-03-01 09:00:00,{code}" for code in ("SNOMED/1", "RxNorm/2", "ICD10CM/I50.9")]
    saved = {"unit": "patient", "domains": ("event",), "fitted": FittedPreparation(group={"event": "none"})}
    cohort = load(meds(tmp_path, *rows), **saved)
    assert set(cohort.codes.domains) == {"event"}
    assert sorted(cohort.codes.codes) == ["ICD10CM/I50.9", "RxNorm/2", "SNOMED/1"]

"""Who is in the cohort, where their stays begin and end, and which outcomes could have been seen."""

import numpy as np
import pandas as pd
import pytest

from phenoloom.config.settings import Settings
from phenoloom.core.errors import InputError
from phenoloom.study.cross_validate import own_split
from tests.prepare.wards import Ward, at
from tests.sources.tables import EICU, MIMIC_III, OMOP, codes, column, folder, load, meds_folder, write

NAN = np.nan
WHOLE = {"observe": "stay"}


def table(tmp_path, header, *rows, name="e.csv"):
    return write(tmp_path / name, header, *rows)


def outcomes(cohort):
    return {
        stay: None if value != value else value
        for stay, value in zip(column(cohort, "stay_id"), cohort.outcome, strict=True)
    }


@pytest.mark.parametrize("header", ["patient_id", "stay_id"])
@pytest.mark.parametrize("stays", [{}, {"stay_id": [1, 2]}])
def test_a_labelled_person_with_no_events_stays(tmp_path, header, stays):
    labels = table(
        tmp_path, f"{header},outcome,sex,age", "1,1,female,> 89", "2,0,,", "3,0,Male,40", "4,,,", name="y.csv"
    )
    cohort = load({"patient_id": [1, 2], "code": ["a", "b"], "time": [0, 0]} | stays, outcome=labels)
    assert (codes(cohort), list(cohort.outcome)) == ({"1": ["a"], "2": ["b"], "3": []}, [1, 0, 0])
    assert (column(cohort, "sex"), column(cohort, "age")) == (["F", None, "M"], [90, None, 40])


def test_a_row_of_totals_is_nobody(tmp_path):
    labels = table(tmp_path, "patient_id,outcome", "1,1", "2,0", "Total,1", name="y.csv")
    cohort = load({"patient_id": [1, 2], "code": ["a", "b"]}, outcome=labels, **WHOLE)
    assert (len(cohort), cohort.flow.stay_notes) == (2, {"outcomes in the file for no stay in the data": 1})


def test_a_row_with_an_outcome_and_no_code_keeps_its_person(tmp_path):
    cohort = load(table(tmp_path, "patient_id,code,died", "1,a,1", "2,,0", "3,,"), outcome="died", **WHOLE)
    assert (codes(cohort), cohort.flow.rows_dropped) == ({"1": ["a"], "2": []}, {"no code": 2})


def test_labels_that_are_mostly_of_other_people_stop(tmp_path):
    labels = table(tmp_path, "patient_id,outcome", "1,1", "8,0", "9,0", name="y.csv")
    for data in {"patient_id": [1], "code": ["a"]}, folder(tmp_path / "m", MIMIC_III):
        with pytest.raises(InputError, match=r"2 of the 3 ids .* do not belong together"):
            load(data, outcome=labels, **WHOLE)


@pytest.mark.parametrize("source", ["events", "mimic", "omop"])
@pytest.mark.parametrize(("time", "hour"), [("index_time", 1), ("prediction_time", 25)])
def test_outcomes_by_patient_beside_index_times(tmp_path, source, time, hour):
    ward = Ward.drawn(3)
    index = table(tmp_path, f"patient_id,{time}", f"1,{at(hour)}", f"2,{at(hour)}", name="i.csv")
    labels = table(tmp_path, "patient_id,outcome", "1,0", "2,1", "3,1", name="y.csv")
    cohort = ward.load(source, tmp_path / "data", outcome=labels, index_time=index)
    assert (outcomes(cohort), len(cohort.events.code)) == ({"1#1": 0, "2#1": 1}, 4)


def test_outcomes_by_stay_beside_index_times_by_patient(tmp_path):
    index = table(tmp_path, "patient_id,index_time", "1,2100-03-01", "1,2100-03-21", name="i.csv")
    labels = table(tmp_path, "stay_id,outcome", "100,0", "200,1", name="y.csv")
    assert outcomes(load(folder(tmp_path / "m", MIMIC_III), outcome=labels, index_time=index)) == {
        "1#1": 1,
        "1#2": 0,
    }


def test_the_event_can_be_named(tmp_path):
    header, rows = "patient_id,code,status,vital", ("1,a,2.0,Dead.", "2,a,1,alive", "3,a,,unknown")
    data, labels = table(tmp_path, header, *rows), table(tmp_path, header, *rows, name="y.csv")
    for outcome in "vital", "status=2", "vital=dead", f"{labels}:status=2", f"{labels}:vital":
        assert outcomes(load(data, outcome=outcome, **WHOLE)) == {"1": 1, "2": 0, "3": None}
    mimic = load(folder(tmp_path / "m", MIMIC_III), outcome=f"{labels}:status=1")
    assert outcomes(mimic) == {"200": 0, "100": 0, "300": 1}
    for outcome, message in (
        ("status", "--outcome status=VALUE"),
        (f"{labels}:status", "y.csv:status=VALUE"),
        ("vital=died", "include Dead., alive"),
    ):
        with pytest.raises(InputError, match=message):
            load(data, outcome=outcome, **WHOLE)


def test_a_named_event_survives_in_a_settings_file(tmp_path):
    labels = table(tmp_path, "patient_id,status", name="y.csv")
    (tmp_path / "s.toml").write_text('outcome = "y.csv:status=2"')
    endpoint = Settings.gather(tmp_path / "s.toml").endpoint
    assert (endpoint.file, endpoint.name, endpoint.event) == (labels, "status", "2")


def test_the_outcome_in_a_table_of_people_and_codes_in_columns_of_two_names(tmp_path):
    tables = {
        "people": "person_id,died\n1,1\n2,0\n3,0",
        "told": "person_id,condition\n1,gout",
        "taken": "person_id,drug,second\n2,a,b",
    }
    options = Settings.gather(columns="code=condition,code=drug,code=second").columns
    cohort = load(folder(tmp_path, tables), outcome="died", columns=options, **WHOLE)
    assert (codes(cohort), list(cohort.outcome)) == ({"1": ["gout"], "2": ["a", "b"], "3": []}, [1, 0, 0])


def test_a_key_given_twice_is_never_read_as_the_last():
    with pytest.raises(InputError, match="gives drug twice"):
        Settings.gather(group="drug=none,drug=name")
    with pytest.raises(InputError, match="both a and b as the time"):
        load({"patient_id": [1], "code": ["x"], "a": [1], "b": [2]}, columns={"time": "a|b"})


@pytest.mark.parametrize(
    ("header", "dead", "alive"),
    [
        ("mortality", "1", "0"),
        ("died", "yes", "no"),
        ("date_of_death", "2020-01-20", ""),
        ("label", "died", ""),
    ],
)
def test_nobody_is_readmitted_after_a_death(tmp_path, header, dead, alive):
    stays = [("1,a", 1, alive), ("1,b", 11, alive), ("2,c", 1, dead)]
    rows = [f"{ids},2020-01-{day:02},first," for ids, day, _ in stays]
    rows += [f"{ids},2020-01-{day + 2:02},last,{mark}" for ids, day, mark in stays]
    rows += ["3,d,2020-06-01,first,", f"3,d,2020-06-03,last,{alive}"]  # too late to be followed for 30 days
    cohort = load(table(tmp_path, f"patient_id,stay_id,time,code,{header}", *rows), outcome="readmission:30d")
    assert outcomes(cohort) == {"a": 1, "b": 0, "c": None, "d": None}


def test_a_death_at_home_leaves_a_readmission_unknown(tmp_path):
    data = folder(
        tmp_path,
        OMOP,
        death="-9223372036854775807,2020-01-20",
        person="5,1970,8507",
        visit_occurrence="3,5,9201,2020-01-01,2020-01-05\n4,5,9201,2020-09-01,2020-09-05",
    )
    assert outcomes(load(data, outcome="readmission:30d")) == {"1": None, "2": None, "3": 0, "4": None}


def test_one_record_a_patient_cannot_show_a_readmission():
    with pytest.raises(InputError, match="cannot show a readmission"):
        Ward.drawn(3).load("events", None, outcome="readmission")


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("long_stay:7d", [0, NAN, 1, 0]), ("readmission", [0, NAN, NAN, NAN]), ("mortality", [0, NAN, NAN, 1])],
)
def test_an_open_stay_has_no_outcome_of_0(tmp_path, outcome, expected):
    rows = [f"{p},s{p},a,0,{end}" for p, end in ((1, 3), (2, ""), (3, ""), (4, 3))]
    data = table(tmp_path, "patient_id,stay_id,code,time,discharge_time", *rows, "3,s3,a,9,", "4,s4,died,3,3")
    np.testing.assert_array_equal(load(data, outcome=outcome).outcome, expected)


@pytest.mark.parametrize("outcome", ["long_stay:7d", "readmission"])
def test_an_open_admission_has_no_outcome_of_0(tmp_path, outcome):
    data = folder(
        tmp_path, MIMIC_III, PATIENTS="3,F,2050-01-01,0", ADMISSIONS="3,400,2100-01-01 08:00:00,,,0"
    )
    assert outcomes(load(data, outcome=outcome))["400"] is None


def test_a_patient_still_in_hospital_is_no_survivor(tmp_path):
    data = folder(tmp_path, OMOP, visit_occurrence="3,-9223372036854775807,9201,2020-06-01,")
    assert sorted(map(str, load(data, outcome="mortality", unit="patient", **WHOLE).outcome)) == [
        "1.0",
        "nan",
    ]


@pytest.mark.parametrize("header", ["admit_time", "discharge_time"])
@pytest.mark.parametrize("stay", ["", "s"])
def test_two_admissions_are_never_one_stay(tmp_path, header, stay):
    rows = (
        "1,a,2020-01-01 09:00,2020-01-01 09:00",
        "1,b,2020-01-01 09:00,2020-01-01",
        "1,c,2020-03-01 09:00,2020-03-01 09:00",
    )
    cohort = load(
        table(tmp_path, f"patient_id,code,time,{header},stay_id", *(f"{row},{stay}" for row in rows))
    )
    assert codes(cohort) == {stay or "1": ["a", "b"], f"{stay or 1}#2": ["c"]}


def test_a_discharge_that_stays_outlast_is_a_finding():
    ward = Ward.drawn(10)
    cohort = ward.given("Discharge - purulent", 2, ward.patients > 2).load("events", None)
    assert (len(cohort), "Discharge - purulent" in cohort.codes.codes) == (10, True)


def test_a_stay_with_later_events_has_not_ended():
    ward = Ward.drawn(10)
    cohort = (
        ward.given("Discharged", 100, ward.patients > 1)
        .given("Discharged", 2, ward.patients == 1)
        .load("events", None)
    )
    assert (len(cohort), "Discharged" in cohort.codes.codes) == (10, False)
    assert cohort.flow.stay_notes == {"in the data with events after a code of discharge: not ended by it": 1}


def test_a_tie_for_the_first_stay_is_counted(tmp_path):
    events = {"patient_id": [1, 1, 2, 2], "stay_id": [1, 2, 3, 4], "code": list("abcd"), "time": [0, 0, 5, 1]}
    mimic = folder(tmp_path / "m", MIMIC_III, ADMISSIONS="2,301,2100-05-01 09:00:00,2100-05-02 09:00:00,,0")
    for data in events, mimic, folder(tmp_path / "e", EICU, patient="4,b,50,Male,8,3000,Alive,Alive"):
        notes = load(data, first_stay=True).flow.stay_notes
        assert notes["first only by its id: the source cannot tell it from the next"] == 1


@pytest.mark.parametrize(
    "words", [("train", "valid", "Test"), ("TRAIN", "", "held-out"), ("training", "train", "validation")]
)
def test_test_patients_are_held_out(tmp_path, words):
    events = {"patient_id": [1, 2, 3], "code": list("aaa")}
    labels = table(
        tmp_path,
        "patient_id,outcome,split",
        *(f"{i},1,{word}" for i, word in enumerate(words, 1)),
        name="y.csv",
    )
    mimic = folder(
        tmp_path / "m", MIMIC_III, PATIENTS="3,F,2050-01-01,0", ADMISSIONS="3,400,2100-01-01,2100-01-05,,0"
    )
    for cohort in (
        load(events | {"split": words}),
        load(events, outcome=labels, **WHOLE),
        load(mimic, outcome=labels),
    ):
        assert column(cohort.take(own_split(cohort).test), "patient_id") == ["3"]


def test_an_unknown_side_of_a_split_is_an_error(tmp_path):
    events, meds = {"patient_id": [1], "code": ["a"], "split": ["B"]}, meds_folder(tmp_path)
    write(meds / "metadata" / "subject_splits.parquet", "subject_id,split\n1,train\n2,B")
    for data in events, meds:
        with pytest.raises(InputError, match="the split 'B' is not train, validation or test"):
            load(data)
    assert column(load(events, columns={"split": ""}), "split") == [None]


def test_sex_is_never_guessed_from_a_letter(tmp_path):
    words = ["Mujer", "Missing", "FEMALE", "m", "Frau"]
    assert column(load({"patient_id": range(5), "code": words, "sex": words}), "sex") == [
        "Mujer",
        "Missing",
        "F",
        "M",
        "Frau",
    ]
    assert column(load(folder(tmp_path, EICU, patient="4,c,50,Missing,8,3000,,")), "sex")[-1] == "Missing"


def test_age_is_age_at_the_window(tmp_path):
    rows = "1,a,2000-06-01", "1,b,2010-06-01", "1,c,2020-06-01"
    index = table(tmp_path, "patient_id,prediction_time", "1,2015-07-01", name="i.csv")
    for header, cells in ("age", (40, 50, 60)), ("birth_date", ["1960-05-01"] * 3):
        data = table(tmp_path, f"patient_id,code,time,{header}", *map("{},{}".format, rows, cells))
        ages = [
            column(load(data, **options), "age") for options in ({"index_time": index}, {}, {"observe": "1y"})
        ]
        assert ages == [[55], [60], [40]]
    omop = folder(tmp_path / "o", OMOP, condition_occurrence="9007199254740993,,11,1965-03-01,,I50")
    assert sorted(column(load(omop, unit="patient"), "age")) == [60, 70]


@pytest.mark.parametrize("names", [["flu", "gout"], [4280, 5849]])
def test_files_that_share_their_codes_are_one_table(tmp_path, names):
    def save(name, month, codes):
        rows = {"patient_id": [1, 2], "time": [f"2020-{month}-01", f"2020-{month}-20"], "code": codes}
        pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", index=False)

    save("dx_jan", "01", names)
    save("dx_feb", "02", names[::-1])
    assert load(tmp_path).codes.domains == ("event", "event")
    assert set(load(tmp_path, domains=("dx_jan", "dx_feb")).codes.domains) == {"dx_jan", "dx_feb"}
    save("orders", "01", ["a", "b"])
    assert load(tmp_path).codes.domains == ("dx", "dx", "orders", "orders")


def test_numbers_that_two_domains_share_do_not_join_them(tmp_path):
    rows = "patient_id,time,code\n1,0,1\n2,3,2"
    assert set(load(folder(tmp_path, {"diagnosis": rows, "drug": rows})).codes.domains) == {
        "diagnosis",
        "drug",
    }


def test_a_site_sends_no_domain_only_beyond_chance():
    sites = ["a"] * 10 + ["b"] * 10 + ["c"]
    rows = [(i, "dx", site) for i, site in enumerate(sites)] + [(i, "drug", "a") for i in range(6)]
    cohort = load(pd.DataFrame(rows, columns=["patient_id", "domain", "site"]).assign(code="x"))
    assert list(cohort.unsent("drug")) == [site == "b" for site in sites]
    assert (list(cohort.take(np.array([0, 10])).unsent("drug")), cohort.unsent("dx").any()) == (
        [False, True],
        False,
    )

"""Inclusion rules, outcomes and the paper's preset."""

import numpy as np
import pytest

from phenoloom.core.errors import InputError
from phenoloom.prepare.tensors import learn_vocabulary, to_matrices
from tests.sources.tables import EICU, MIMIC_III, codes, column, folder, load, steps, write


@pytest.fixture(scope="module")
def mimic(tmp_path_factory):
    orders = "1,100,2100-03-20,2100-03-20,MAIN,Heparin\n2,300,2100-05-01,2100-05-01,MAIN,Heparin"
    later = "2,300,2100-05-05,2100-05-10,MAIN,Insulin"
    return folder(tmp_path_factory.mktemp("mimic"), MIMIC_III, PRESCRIPTIONS=f"{orders}\n{later}")


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ({"min_age": 60}, ["300"]),
        ({"max_age": 60}, ["200", "100"]),
        ({"min_stay": "4d"}, ["200", "300"]),
        ({"max_stay": "4d"}, ["100"]),
        ({"unit": "patient"}, ["1", "2"]),
    ],
)
def test_inclusion(mimic, options, stays):
    assert column(load(mimic, **options), "stay_id") == stays


def test_sites(tmp_path):
    data = folder(tmp_path, EICU)
    assert list(codes(load(data, sites=("8",)))) == list(codes(load(data, exclude_sites=("7",)))) == ["3"]
    with pytest.raises(InputError, match="there is no site 77"):
        load(data, exclude_sites=("77",))


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("icu_mortality", [np.nan, 0, 0]),
        ("readmission:30d", [1, np.nan, 0]),
        ("readmission:7d", [0, np.nan, 0]),
        ("long_stay:7d", [0, 0, 1]),
    ],
)
def test_outcomes_of_the_source(mimic, outcome, expected):
    np.testing.assert_array_equal(load(mimic, outcome=outcome).outcome, expected)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("patient_id,outcome\n1,1.0E+00\n9,no", [1, 1, np.nan]),
        ("stay_id,outcome\n100,TRUE\n200,\n300,0", [np.nan, 1, 0]),
    ],
)
def test_outcomes_from_a_file(mimic, tmp_path, rows, expected):
    np.testing.assert_array_equal(load(mimic, outcome=write(tmp_path / "y.csv", rows)).outcome, expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("patient_id,outcome\n1,1\n1,0", "two outcomes for 1"),
        ("patient_id,outcome\n1,1\n2,maybe", "row 2 .*'maybe'"),
        ("patient_id,outcome\n001,1", "007 is not 7"),
        ("patient_id,died\n1,1", "--columns outcome=NAME"),
    ],
)
def test_a_faulty_outcome_file(mimic, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load(mimic, outcome=write(tmp_path / "y.csv", rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_age": 95}, "empty: none of 3 stays passes the rule 'aged 95 or more'"),
        ({"outcome": "long_stay:7d", "observe": "stay"}, "shorter --observe"),
        ({"outcome": "mortalty"}, "takes mortality, icu_mortality"),
        ({"observe": "soon"}, "length of time"),
        ({"domains": ("notes",)}, "no domain notes"),
    ],
)
def test_faulty_options(mimic, options, message):
    with pytest.raises(InputError, match=message):
        load(mimic, **options)


def test_the_first_days_from_icu_entry(mimic):
    cohort = load(mimic, index_time="icu", observe="3d", step="1d", min_stay="3d", domains=("drug", "age"))
    assert column(cohort, "steps") == [3]
    assert steps(cohort)["300"] == [("Age", 0, 0), ("insulin", 1, 2)]


@pytest.mark.parametrize("row", ["stay_id,index_time\n300", "patient_id,index_time\n2"])
def test_index_times_from_a_file(mimic, tmp_path, row):
    index = write(tmp_path / "i.csv", f"{row},2100-05-03")
    assert list(steps(load(mimic, index_time=index, observe="4d", step="1d")).values()) == [
        [("insulin", 2, 3)]
    ]


def test_the_kim2017_preset(tmp_path):
    people = range(3, 203)
    added = {
        "PATIENTS": [f"{p},F,2050-01-01,0" for p in people],
        "ADMISSIONS": [f"{p},{p}000,2100-01-01,2100-01-09,,{int(p < 52)}" for p in people],
        "DIAGNOSES_ICD": [f"{p},{p}000,{code}" for p in people for code in ("4019", "4019", "V5861", "E8788")]
        + [f"{p},{p}000,5849" for p in range(3, 9)]
        + [f"{p},{p}000,486" for p in range(3, 7)],
        "PRESCRIPTIONS": [f"{p},{p}000,2100-01-05,,MAIN,Insulin" for p in [*people, *[3] * 20]]
        + [f"{p},{p}000,2100-01-05,,MAIN,Heparin" for p in range(3, 9)],
    }
    data = folder(tmp_path, MIMIC_III, **{table: "\n".join(rows) for table, rows in added.items()})
    cohort = load(data, preset="kim2017")
    assert (len(set(cohort.patients)), len(cohort), cohort.outcome.sum()) == (100, 100, 50)
    assert (column(cohort, "stay_id")[0], cohort.true_rate) == ("100", 50 / 202)
    vocabulary = learn_vocabulary(cohort)
    assert vocabulary.codes == ("ICD9:4019", "ICD9:5849", "insulin")
    assert [matrix.max() for matrix in to_matrices(cohort, vocabulary).values()] == [1, 10]
    assert codes(load(data, preset="kim2017")) == codes(cohort) != codes(load(data, preset="kim2017", seed=1))


def test_mortality_from_codes_of_death():
    events = {
        "patient_id": [1, 1, 2, 3, 3],
        "stay_id": [1, 1, 2, 3, None],
        "code": ["a", "MEDS_DEATH", "a", "a", "died"],
    }
    cohort = load(events, outcome="mortality", observe="stay")
    np.testing.assert_array_equal(cohort.outcome, [1, 0, np.nan])
    assert cohort.codes.codes == ("a",)
    with pytest.raises(InputError, match="no code of death"):
        load(events | {"code": list("aaaaa")}, outcome="mortality", observe="stay")


def test_a_criterion_sees_only_the_events_in_the_window():
    rows = {"patient_id": [1, 1, 2, 2], "code": ["a", "sepsis", "a", "sepsis"], "time": [0, 1, 0, 5]}
    cohort = load(rows, observe="2d", with_code="sepsis")
    rule = "has a code matching “sepsis” in the window"
    assert codes(cohort) == {"1": ["a", "sepsis"]}
    assert [(each.rule, each.stays) for each in cohort.flow.stages] == [
        ("in the data", 2),
        (rule, 1),
    ]
    assert cohort.flow.rows_dropped == {f"its stay fails the rule: {rule}": 2}

"""Where events fall in time."""

import pytest

from phenoloom.core.errors import InputError
from tests.sources.tables import EICU, MIMIC_III, OMOP, column, folder, load, meds_folder, steps, write


def table(tmp_path, *rows, header="patient_id,code,time"):
    return write(tmp_path / "e.csv", header, *rows)


def test_an_order_dated_on_the_day_of_admission_starts_at_step_0_and_covers_its_days(tmp_path):
    data = folder(tmp_path, MIMIC_III)
    assert steps(load(data, step="1d"))["200"] == [("furosemide", 0, 2)]
    assert steps(load(data, step="6h", outcome="mortality", domains=("drug",)))["200"] == [
        ("furosemide", 0, 3)
    ]


def test_an_end_before_its_start_and_no_end(tmp_path):
    data = folder(tmp_path, EICU, medication="2,0,1500,100,No,Heparin,\n2,0,1600,,No,Insulin,")
    cohort = load(data, step="1d", domains=("drug",))
    assert steps(cohort)["2"] == [("heparin", 1, 1), ("insulin", 1, 2)]
    assert cohort.flow.rows_adjusted == {
        "ends before it starts: only its first step counts": 1,
        "no end: runs until the stay or the window ends": 1,
    }


def test_offsets_outside_the_stay(tmp_path):
    rows = "\n".join(f"3,{offset},a|b|{offset}," for offset in (-68229, -100, 3100, 525599))
    cohort = load(folder(tmp_path, EICU, diagnosis=rows), step="1d")
    assert steps(cohort)["3"] == [("-100", 0, 0), ("pneumonia", 0, 0), ("3100", 2, 2)]
    assert cohort.flow.rows_dropped == {"after the stay ended": 1, "before the stay began": 1}


@pytest.mark.parametrize("wild", ["1931-05-04", "2202-01-01"])
def test_one_wild_date_never_makes_a_stay_of_years(tmp_path, wild):
    rows = [f"{patient},a,2020-01-0{day}" for patient in range(4) for day in (1, 2, 3)]
    cohort = load(table(tmp_path, *rows, f"0,b,{wild}"), step="1d")
    assert (set(column(cohort, "steps")), sum(cohort.flow.rows_dropped.values())) == ({3}, 1)


def test_histories_of_years_keep_their_gaps(tmp_path):
    cohort = load(table(tmp_path, "1,a,2010-01-01", "1,a,2010-01-02", "1,b,2015-06-01"), step="1y")
    assert steps(cohort)["1"][-1] == ("b", 5, 5)


def test_zones_and_bare_dates_in_one_column(tmp_path):
    rows = (
        "1,a,2020-01-01",
        "1,b,2020-01-01 02:30",
        "1,c,2020-01-01T08:00:00+05:00",
        "1,d,2020-01-01T04:00:00Z",
    )
    assert [first for _, first, _ in steps(load(table(tmp_path, *rows), step="1h"))["1"]] == [0, 2, 3, 4]
    with pytest.raises(InputError, match=r"row 5 \(line 6 or below\): the time 'soon' is no date"):
        load(table(tmp_path, *rows, "1,e,soon"))


def test_omop_falls_back_on_the_date(tmp_path):
    assert ("11", 2, 2) in steps(load(folder(tmp_path, OMOP), step="1d"))["1"]


def test_meds_static_rows_do_not_set_step_0_and_no_row_is_doubled(tmp_path):
    cohort = load(meds_folder(tmp_path), step="1d", unit="patient", domains=("gender", "drug", "procedure"))
    expected = [("GENDER//F", 0, 0), ("heparin", 0, 0), ("PROCEDURE//ICD//9//3893", 0, 0), ("insulin", 2, 2)]
    assert (steps(cohort)["1"], cohort.flow.rows_read) == (expected, 12)


def test_stays_are_ordered_by_time_not_by_id(tmp_path):
    data = folder(tmp_path, MIMIC_III)
    assert column(load(data), "stay_id") == ["200", "100", "300"]
    assert column(load(data, first_stay=True), "stay_id") == ["200", "300"]


def test_a_row_without_a_stay_joins_the_one_at_its_time(tmp_path):
    named = "1,a,2020-01-01 10:00,x", "1,a,2020-01-03 10:00,x", "1,a,2020-03-01 10:00,y"
    loose = "1,b,2020-01-03,", "1,c,2020-01-03 18:00,", "1,d,2020-03-01 10:00,"
    cohort = load(table(tmp_path, *named, *loose, header="patient_id,code,time,stay_id"), step="1d")
    assert steps(cohort) == {"x": [("a", 0, 0), ("a", 2, 2), ("b", 2, 2)], "y": [("a", 0, 0), ("d", 0, 0)]}
    assert cohort.flow.rows_dropped == {"in no stay or window": 1}


@pytest.mark.parametrize(
    ("last", "step", "message"),
    [("2020-03-01", "1min", "limit is 10,000; give a longer --step"), ("2200-01-01", "1y", "over 150 years")],
)
def test_a_stay_past_a_limit_is_refused(tmp_path, last, step, message):
    with pytest.raises(InputError, match=message):
        load(table(tmp_path, "1,a,2020-01-01", f"1,a,{last}"), step=step)

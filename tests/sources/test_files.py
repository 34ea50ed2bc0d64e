"""Each file, table and row is read once, or listed as not read."""

import shutil

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.sources import delimited
from phenoloom.sources.opening import open_records
from phenoloom.study.output import OutputFolder
from tests.sources.tables import MEDS, MIMIC_III, codes, folder, load, meds_folder, whole, write

DRUGS = "patient_id,code\n1,heparin\n2,insulin"
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def account(data, **options):
    """The number of rows read, and what was not read."""
    with open_records(data, DataOptions(**options), "stay") as records:
        return sum(len(rows.code) for rows in records.batches) + records.dropped.total(), records.unread


@pytest.mark.parametrize("ending", [".csv", ".csv.gz"])
def test_an_unclosed_quotation_mark_names_its_line(tmp_path, ending):
    with pytest.raises(InputError, match="line 4 has a quotation mark that is not closed"):
        load(write(tmp_path / f"e{ending}", 'Export\npatient_id,code\n1,a\n2,"b\n3,c'))
    data = folder(tmp_path / "mimic", MIMIC_III, ending, DIAGNOSES_ICD='2,300,"4280\n2,300,4281')
    with pytest.raises(InputError, match=r"DIAGNOSES_ICD.*line 4 has a quotation mark"):
        load(data)


def test_two_stray_quotation_marks_hide_no_rows(tmp_path):
    rows = 'patient_id,code,label,note\n1,a,"big wound,\n2,b,x,\n3,c,tube 5",\n4,d,y,'
    with pytest.raises(InputError, match="line 2 has a quotation mark"):
        load(write(tmp_path / "e.csv", rows))


def test_quoted_line_breaks_in_a_file_that_threads_share(tmp_path):
    note = '"' + "called, to ward, repeat, high\n1,b,x\nlow, haemolysed\n" * 20 + '"'
    n_rows = 2 * delimited._HAND_MADE_BYTES // len(note)
    (tmp_path / "e.csv").write_text("patient_id,code,note\n" + f"1,a,{note}\n" * n_rows)
    assert account(tmp_path / "e.csv") == (n_rows, {})


@pytest.mark.parametrize("ending", WRITERS)
def test_files_of_statistical_programs(tmp_path, ending):
    for path in folder(tmp_path / "csv", MIMIC_III).iterdir():
        table = pd.read_csv(path)
        for column in table.filter(regex="TIME|DATE"):
            table[column] = pd.to_datetime(table[column])
        WRITERS[ending](table, str(tmp_path / f"{path.stem}.{ending}"))
    options = {"outcome": "mortality", "observe": "stay", "step": "1d"}
    expected = whole(load(tmp_path / "csv", **options))
    shutil.rmtree(tmp_path / "csv")
    assert whole(load(tmp_path, **options)) == expected


def test_labelled_categories_are_read_as_their_labels(tmp_path):
    table = pd.DataFrame({"patient_id": [1, 2], "code": [1, 2], "died": [0, 1]})
    labels = {"code": {1: "heparin", 2: "insulin"}, "died": {0: "Lived", 1: "Succumbed"}}
    pyreadstat.write_dta(table, str(tmp_path / "e.dta"), variable_value_labels=labels)
    cohort = load(tmp_path / "e.dta", outcome="died", observe="stay")
    assert (codes(cohort), cohort.outcome.tolist()) == ({"1": ["heparin"], "2": ["insulin"]}, [0, 1])


@pytest.mark.parametrize(("name", "message"), [("e.rds", "not in a format"), ("e.dta", "cannot read")])
def test_a_file_that_cannot_be_read_is_not_blamed_on_its_encoding(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x1f\x8b\x08\0\0\0\xff")
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_what_is_not_read_is_listed(tmp_path):
    for name in "drug.csv", "drug (1).csv", "drug.parquet", "lab.json":
        write(tmp_path / name, DRUGS)
    write(tmp_path / "a/b/c/d/e/f/diagnosis.csv", "patient_id,code\n1,sepsis")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    outcome = write(tmp_path / "y.csv", "patient_id,outcome\n1,1\n2,0")
    rows, unread = account(tmp_path, outcome=outcome)
    assert (rows, set(unread)) == (3, {"drug (1).csv", "drug.csv", "lab.json", "link"})


def test_a_described_source_lists_its_other_tables(tmp_path):
    data = folder(tmp_path, MIMIC_III, NOTEEVENTS="a,b\n1,2")
    rows, unread = account(data)
    assert "NOTEEVENTS.csv" in unread and "ADMISSIONS.csv" not in unread
    shutil.copy(data / "PRESCRIPTIONS.csv", data / "PRESCRIPTIONS (1).csv")
    assert account(data) == (rows, unread | {"PRESCRIPTIONS (1).csv": "a copy of PRESCRIPTIONS.csv"})


def test_sheets_of_one_name_in_two_workbooks(tmp_path):
    for month in "jan", "feb":
        book = openpyxl.Workbook()
        for sheet in book.active, book.create_sheet("drug"), book.create_sheet("old"):
            sheet.append(["patient_id", "code"])
            sheet.append([1, month])
        sheet.sheet_state = "hidden"
        book.save(tmp_path / f"{month}.xlsx")
    assert account(tmp_path) == (4, {f"{month}.xlsx, sheet old": "hidden" for month in ("jan", "feb")})


def test_meds_reads_all_that_is_under_data(tmp_path):
    rows, _ = account(meds_folder(tmp_path))
    for number, name in enumerate(["data.parquet", "train/extra.parquet"], start=3):
        write(tmp_path / "data" / name, MEDS.replace(" 1,", f" {number}1,").replace(" 2,", f" {number}2,"))
    assert account(tmp_path) == (3 * rows, {})


@pytest.mark.parametrize("out", ["", "drug", "drug/study"])
def test_an_output_hides_no_input_and_is_no_input(tmp_path, out):
    write(tmp_path / "drug" / "0.csv", DRUGS)
    with OutputFolder(tmp_path / out, "run").draft() as draft:
        for name in "report.html", "tables/scores.csv":
            write(draft / name, "patient_id,code\n9,ours")
    assert account(tmp_path) == (2, {})


@pytest.mark.parametrize("ending", [".csv", ".csv.gz"])
@pytest.mark.parametrize("quoted", ["x", '"x"'])
def test_stray_quotation_marks_hide_no_rows_of_a_large_file(tmp_path, monkeypatch, ending, quoted):
    monkeypatch.setattr(delimited, "_HAND_MADE_BYTES", 0)
    monkeypatch.setattr(delimited, "_CHUNK_BYTES", 7)
    sound = ["patient_id,code,note", *(f"{i:x}1,a,{quoted}" for i in range(60))]
    assert account(write(tmp_path / f"sound{ending}", *sound)) == (60, {})
    stray = "\n".join(['f1,a,"big, open wound', "2e,b,x", "", 'a3,c,tube 5"'])
    with pytest.raises(InputError, match="line 62 has a quotation mark that is not closed until line 65"):
        account(write(tmp_path / f"e{ending}", *sound, stray, "4,d,y"))


def test_prose_whose_lines_happen_to_have_the_headers_width_is_one_cell(tmp_path):
    note = '"seen, well, home\n' + "eats, walks, sleeps, talks\n" * 3 + 'no pain, no fever, alert, calm"'
    rows = "".join(f"{i},c{i % 3},2020-01-01 10:00,{note}\n" for i in range(30))
    (tmp_path / "events.csv").write_text("patient_id,code,time,comment\n" + rows)
    assert load(tmp_path / "events.csv").flow.rows_kept == 30

"""The small tables that go with the data: outcomes, index times and code maps."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME, Anchors
from phenoloom.sources.clock import BLANKS
from phenoloom.sources.files import file_store
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.session import name, plain_name
from phenoloom.sources.stores import Table

ID_NAMES = {
    "patient_id": ("patientid", "subject_id", "person_id", "uniquepid"),
    "stay_id": ("stayid", "hadm_id", "encounter_id", "visit_id", "visit_occurrence_id", "patientunitstayid"),
}
TIME_NAMES = (
    "timestamp",
    "datetime",
    "date",
    "event_time",
    "event_date",
    "start_time",
    "start_date",
    "step",
    "day",
)
_OUTCOME_NAMES = {**ID_NAMES, "outcome": ("boolean_value", "label"), "prediction_time": ()}
_INDEX_NAMES = {**ID_NAMES, "prediction_time": (), "index_time": ("index_date", "time", *TIME_NAMES)}
_MAP_NAMES = {"code": (), "group": ()}
_OUTCOMES = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), 1.0),
    **dict.fromkeys(("0", "no", "n", "false", "f"), 0.0),
    **dict.fromkeys(BLANKS, np.nan),
}


def find_columns(table: Table, wanted: Mapping[str, Collection[str]], options: DataOptions) -> dict[str, str]:
    """The table's column for each wanted one that it has: the one in `--columns`, or a usual name."""
    chosen = {key: plain_name(column) for key, column in options.columns.items()}
    found = {}
    for key, others in wanted.items():
        usual = [column for column in (key, *others) if column not in chosen.values()]
        if column := next((each for each in (chosen.get(key), *usual) if each in table.columns), None):
            if any(each.startswith(f"{column}#") for each in table.columns):
                raise InputError(f"{table.place} has two columns named {column}")
            found[key] = column
    return found


def outcome_values(texts: pa.Array, row: Callable[[int], str]) -> np.ndarray:
    """0, 1, or NaN where blank. `row` says where a row is, for the message about one that is neither."""
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"^([01])([.,]0*)?(e[-+]?0+)?$", r"\1")
    positions = pc.index_in(plain, pa.array(list(_OUTCOMES)))
    if positions.null_count:
        at = pc.index(positions.is_null(), True).as_py()
        raise InputError(
            f"{row(at + 1)}: the outcome {texts[at].as_py()!r} is not 0/1, yes/no, true/false or blank"
        )
    return np.array(list(_OUTCOMES.values()))[positions.to_numpy()]


def read_outcomes(scanner: Scanner, path: str, options: DataOptions) -> Anchors:
    """An outcome file. With a `prediction_time` column, as MEDS labels have, each row is a window's end."""
    table, columns = _open(scanner, path, _OUTCOME_NAMES, options, "outcome")
    if "outcome" not in columns:
        raise InputError(
            f"{table.place} has no column outcome; name the one to use with --columns outcome=NAME"
        )
    return _anchors(scanner, table, columns, "prediction_time")


def read_index_times(scanner: Scanner, path: str, options: DataOptions) -> Anchors:
    """A file of the times at which windows open, or with `prediction_time`, at which they close."""
    table, columns = _open(scanner, path, _INDEX_NAMES, options, "index time")
    if "prediction_time" in columns:
        columns.pop("index_time", None)
    elif "index_time" not in columns:
        raise InputError(f"{table.place} has no column index_time")
    return _anchors(
        scanner, table, columns, "prediction_time" if "prediction_time" in columns else "index_time"
    )


def read_code_map(scanner: Scanner, path: str) -> dict[str, str]:
    """A table of `code` and `group`."""
    table = _only_table(scanner, path, _MAP_NAMES, "code map")
    if missing := [column for column in _MAP_NAMES if column not in table.columns]:
        raise InputError(f"{table.place} has no column {missing[0]}; a code map has code and group")
    rows = scanner.small_table(table, {column: name(column) for column in _MAP_NAMES})
    groups: dict[str, str] = {}
    for code, group in zip(rows["code"].to_pylist(), rows["group"].to_pylist(), strict=True):
        if code and group and groups.setdefault(code, group) != group:
            raise InputError(f"{table.place} puts {code} in two groups, {groups[code]} and {group}")
    return groups


def _only_table(scanner: Scanner, path: str, expected: Collection[str], what: str) -> Table:
    if not Path(path).exists():
        raise InputError(f"there is no {what} file {path}")
    store = file_store(scanner.session, Path(path))
    tables = [entry.open(expected) for entry in store.entries]
    if not tables:
        raise InputError(f"{path} holds no tables")
    if Path(path).is_dir():
        return Table(
            path, " UNION ALL BY NAME ".join(f"({table.query})" for table in tables), tables[0].columns
        )
    # Of a workbook's sheets, the one that has the column that this kind of table is named for.
    return max(
        tables, key=lambda table: (plain_name(what) in table.columns, len(set(table.columns) & set(expected)))
    )


def _open(
    scanner: Scanner, path: str, wanted: Mapping[str, Collection[str]], options: DataOptions, what: str
) -> tuple[Table, dict[str, str]]:
    expected = {*wanted, *(each for names in wanted.values() for each in names)}
    table = _only_table(scanner, path, expected | set(map(plain_name, options.columns.values())), what)
    columns = find_columns(table, wanted, options)
    if not columns.keys() & ID_NAMES:
        raise InputError(f"{table.place} has no column patient_id or stay_id")
    return table, columns


def _anchors(scanner: Scanner, table: Table, columns: Mapping[str, str], time: str) -> Anchors:
    fields = {key: name(column) for key, column in columns.items()}
    ids = [key for key in ID_NAMES if key in columns]
    # Blank out a header that is there again, where files were joined.
    header = f"lower(trim({fields[ids[0]]})) = '{columns[ids[0]]}'"
    fields = {key: f"CASE WHEN ({header}) IS NOT TRUE THEN {cell} END" for key, cell in fields.items()}
    rows = scanner.small_table(table, fields, (time,))
    patient_id, stay_id = (rows[key].combine_chunks() if key in ids else None for key in ID_NAMES)
    anchors = Anchors(table.place, patient_id, stay_id)
    if "outcome" in columns:
        anchors = replace(anchors, outcome=outcome_values(rows["outcome"].combine_chunks(), table.row))
    if time not in columns:
        return anchors
    times = closing_time(rows, time) if time == "prediction_time" else rows[time].to_numpy()
    lacking = (times == NO_TIME) & pc.not_equal(rows[ids[0]], "").to_numpy()
    if lacking.any() and time == "prediction_time":
        raise InputError(f"{table.row(int(np.argmax(lacking)) + 1)} has no {time}")
    return replace(anchors, time=times, closes=time == "prediction_time")

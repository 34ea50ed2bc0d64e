"""The small tables that go with the data: outcomes, index times and code maps."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import YEAR, duration
from phenoloom.core.endpoint import Endpoint
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME, LabelTable
from phenoloom.sources.files import file_store
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.session import BLANKS, NO, YES, name, plain_name
from phenoloom.sources.stores import Table

ID_NAMES = {
    "patient_id": ("patientid", "subject_id", "person_id", "uniquepid"),
    "stay_id": (
        "stayid",
        "hadm_id",
        "encounter_id",
        "visit_id",
        "visit_occurrence_id",
        "patientunitstayid",
        "admission_id",
        "hospitalization_id",
        "episode_id",
        "icustay_id",
    ),
}
PERSON_NAMES = ("patient_nbr", "patient_no", "patient_number", "patient", "mrn")  # in a wide table
# The id of a person only in a table that has no other. In one with a row a stay, so are `ROW_IDS`.
_LAST_RESORT_IDS, ROW_IDS = ("recordid", "seqn", "participant_id"), ("record_id", "id")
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
# What an event table or an outcome file may say of a stay.
DETAIL_NAMES = {
    "discharge_time": ("dischtime", "discharge_date", "discharge_datetime", "discharged_at"),
    "age": (),
    "age_unit": ("age_units",),
    "sex": ("gender",),
    "site": (),
    "split": (),
}
_OUTCOME_NAMES = {**ID_NAMES, "outcome": ("boolean_value", "label"), "prediction_time": (), **DETAIL_NAMES}
_INDEX_NAMES = {**ID_NAMES, "prediction_time": (), "index_time": ("index_date", "time", *TIME_NAMES)}
_MAP_NAMES = {"code": (), "group": ()}
_UNKNOWN = (*BLANKS, "not stated", "not_stated", "not recorded", "not_recorded", "missing")  # as an outcome
_OUTCOMES = {
    **dict.fromkeys((*YES, "dead", "died", "deceased", "expired"), 1.0),
    **dict.fromkeys((*NO, "alive", "survived", "living"), 0.0),
    **dict.fromkeys(_UNKNOWN, np.nan),
}


def chosen_columns(options: DataOptions) -> dict[str, list[str]]:
    """The columns that `--columns` gives for each key. None at all leaves that key aside."""
    return {
        key: list(filter(None, map(plain_name, names.split("|")))) for key, names in options.columns.items()
    }


def expected_columns(wanted: Mapping[str, Collection[str]], options: DataOptions) -> set[str]:
    """Every name by which a table's header may be found."""
    names = (*wanted.values(), *chosen_columns(options).values())
    extras = map(plain_name, options.extra_columns)
    return {*wanted, *(each for others in names for each in others), *extras, *_LAST_RESORT_IDS, *ROW_IDS}


def extra_columns(table: Table, options: DataOptions) -> dict[str, str]:
    """The table's column for each covariate and follow-up that it has, by its name in the records."""
    return {
        f"extra:{each}": plain_name(each)
        for each in options.extra_columns
        if plain_name(each) in table.columns
    }


def find_columns(table: Table, wanted: Mapping[str, Collection[str]], options: DataOptions) -> dict[str, str]:
    """The table's column for each wanted one that it has: the first in `--columns`, or a usual name."""
    chosen, found = chosen_columns(options), {}
    taken = {column for columns in chosen.values() for column in columns}
    for key, others in wanted.items():
        if chosen.get(key) == []:
            continue
        named = [column for column in chosen.get(key, ()) if column in table.columns]
        if len(named) > 1 and key != "code":
            raise InputError(
                f"--columns gives both {named[0]} and {named[1]} as the {key} of {table.place}; give one"
            )
        usual = [column for column in (key, *others) if column not in taken and column in table.columns]
        if column := next(iter(named + usual), None):
            if any(each.startswith(f"{column}#") for each in table.columns):
                raise InputError(f"{table.place} has two columns named {column}")
            found[key] = column
    has_id = (found.keys() | chosen.keys()) & {*ID_NAMES} or {*PERSON_NAMES} & {*table.columns}
    if "stay_id" in wanted and not has_id:
        found |= find_columns(table, {"patient_id": _LAST_RESORT_IDS}, options)
    return found


def years(age: str) -> str:
    """SQL for an age as people type it: 70, "70 years", or "> 89" for 90."""
    bare = rf"regexp_replace({age}, '^\s*[<>=]+|\s*(\+|y\w*)\s*$', '', 'gi')"
    over = f"(ltrim({age}) LIKE '>%' AND ltrim({age}) NOT LIKE '>=%')::INTEGER"
    return f"try_cast(replace({bare}, ',', '.') AS DOUBLE) + {over}"


def in_years(rows: pa.Table, place: str) -> pa.Table:
    """`rows` with any `age_unit` applied to its `age`, and removed."""
    if "age_unit" not in rows.column_names:
        return rows
    units, rows = rows["age_unit"].combine_chunks().dictionary_encode(), rows.drop_columns("age_unit")
    if "age" not in rows.column_names:
        return rows
    short = {"": "y", "a": "y", "yr": "y", "m": "mo", "wk": "w"}
    words = [unit.lower().removesuffix("s") for unit in units.dictionary.to_pylist()]
    lengths = [duration(short.get(word, word), f"the age_unit of {place}") / YEAR for word in words]
    ages = pc.multiply(rows["age"], pa.array(lengths, pa.float64()).take(units.indices))
    return rows.set_column(rows.column_names.index("age"), "age", ages)


def outcome_values(
    texts: pa.Array, row: Callable[[int], str], prefix: str, options: DataOptions
) -> np.ndarray:
    """0, 1, or NaN where blank. For messages, `row` says where a row is and `prefix` names its column."""

    def plain(cells: pa.Array) -> pa.Array:
        words = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), ".")
        return pc.replace_substring_regex(words, r"^(\d+)([.,]0*)?(e[-+]?0+)?$", r"\1")

    cells, event = plain(texts), options.endpoint and options.endpoint.event
    if event:
        wanted = plain(pa.array([each.strip() for each in event.split("|")]))
        if not options.settled and (absent := set(wanted.to_pylist()) - set(pc.unique(cells).to_pylist())):
            some = ", ".join(sorted(filter(None, pc.unique(texts).to_pylist()))[:10])
            raise InputError(f"no outcome of {prefix} is {min(absent)!r}; its values include {some}")
        happened, blank = (np.asarray(pc.is_in(cells, each)) for each in (wanted, pa.array(_UNKNOWN)))
        return np.where(blank & ~happened, np.nan, happened)
    positions = pc.index_in(cells, pa.array(list(_OUTCOMES)))
    if positions.null_count:
        at = pc.index(positions.is_null(), True).as_py()
        raise InputError(
            f"{row(at + 1)}: the outcome {texts[at].as_py()!r} is not 0/1, yes/no, true/false, dead/alive or "
            f"blank; name the value that is the event with --outcome {shlex.quote(f'{prefix}=VALUE')}"
        )
    return np.array(list(_OUTCOMES.values()))[positions.to_numpy()]


def read_outcomes(
    scanner: Scanner, endpoint: Endpoint, options: DataOptions, table: Table | None = None
) -> LabelTable:
    """The file of `endpoint`, or a `table` that lies beside the events.

    With a `prediction_time` column, as MEDS labels have, each row is a window's end.
    """
    if endpoint.name:
        options = replace(options, columns={**options.columns, "outcome": endpoint.name})
    table = table or _only_table(
        scanner, str(endpoint.file), expected_columns(_OUTCOME_NAMES, options), "outcome"
    )
    columns = _with_ids(table, _OUTCOME_NAMES, options)
    if endpoint.name and columns.get("outcome") != plain_name(endpoint.name):
        raise InputError(f"{table.place} has no column {endpoint.name}")
    if "outcome" not in columns:
        raise InputError(
            f"{table.place} has no column outcome; name the one to use with --columns outcome=NAME"
        )
    return _label_table(scanner, table, columns, "prediction_time", options)


def read_index_times(scanner: Scanner, path: str, options: DataOptions) -> LabelTable:
    """A file of the times at which windows open, or with `prediction_time`, at which they close."""
    table = _only_table(scanner, path, expected_columns(_INDEX_NAMES, options), "index time")
    columns = _with_ids(table, _INDEX_NAMES, options)
    if "prediction_time" in columns:
        columns.pop("index_time", None)
    elif "index_time" not in columns:
        raise InputError(f"{table.place} has no column index_time")
    return _label_table(
        scanner, table, columns, "prediction_time" if "prediction_time" in columns else "index_time", options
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
    tables = [store.read(entry, expected) for entry in store.entries]
    if not tables:
        raise InputError(f"{path} holds no tables")
    if Path(path).is_dir():
        return stacked(tables, path)
    # Of a workbook's sheets, the one that has the column that this kind of table is named for.
    return max(
        tables, key=lambda table: (plain_name(what) in table.columns, len(set(table.columns) & set(expected)))
    )


def stacked(tables: Sequence[Table], place: str) -> Table:
    """Several tables of one layout as one."""
    query = " UNION ALL BY NAME ".join(f"({table.query})" for table in tables)
    return Table(place, query, tables[0].columns)


def _with_ids(table: Table, wanted: Mapping[str, Collection[str]], options: DataOptions) -> dict[str, str]:
    columns = find_columns(table, wanted, options)
    if not columns.keys() & ID_NAMES:
        columns |= find_columns(table, {"patient_id": ROW_IDS}, options)
    if not columns.keys() & ID_NAMES:
        raise InputError(f"{table.place} has no column patient_id or stay_id")
    return columns


def _label_table(
    scanner: Scanner, table: Table, columns: Mapping[str, str], time: str, options: DataOptions
) -> LabelTable:
    extras = extra_columns(table, options) if "outcome" in columns else {}
    fields = {key: f"{name(column)}::VARCHAR" for key, column in extras.items()}
    fields |= {key: name(column) for key, column in columns.items()}
    ids = [key for key in ID_NAMES if key in columns]
    # Blank out a header that is there again, where files were joined.
    header = f"lower(trim({fields[ids[0]]})) = '{columns[ids[0]]}'"
    fields = {key: f"CASE WHEN ({header}) IS NOT TRUE THEN {cell} END" for key, cell in fields.items()}
    if "age" in fields:
        fields["age"] = years(f"({fields['age']})::VARCHAR")
    rows = in_years(scanner.small_table(table, fields, (time, "discharge_time")), table.place)
    patient_id, stay_id = (rows[key].combine_chunks() if key in ids else None for key in ID_NAMES)
    labels = LabelTable(table.place, patient_id, stay_id)
    if "outcome" in columns:
        file = options.endpoint and options.endpoint.file
        prefix = f"{file}:{columns['outcome']}" if file else columns["outcome"]
        outcome = outcome_values(rows["outcome"].combine_chunks(), table.row, prefix, options)
        details = {key: rows[key] for key in (*DETAIL_NAMES, *extras) if key in rows.column_names}
        if details.pop("discharge_time", None) is not None:
            details["end"] = closing_time(rows, "discharge_time")
        labels = replace(labels, outcome=outcome, details=pa.table(details) if details else None)
    if time not in columns:
        return labels
    times = closing_time(rows, time) if time == "prediction_time" else rows[time].to_numpy()
    lacking = (times == NO_TIME) & pc.not_equal(rows[ids[0]], "").to_numpy()
    if lacking.any() and time == "prediction_time":
        raise InputError(f"{table.row(int(np.argmax(lacking)) + 1)} has no {time}")
    return replace(labels, time=times, closes=time == "prediction_time")

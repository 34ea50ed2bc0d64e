"""Wide tables: a row is a stay or a visit, and its columns hold codes, flags or measurements."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import MEASUREMENT, RawCode, Rows
from phenoloom.sources.distinct import JOINT
from phenoloom.sources.event_codes import NO_CODE, SAYS_NO, domain_name, says_no, system_name
from phenoloom.sources.numbers import NumberReader
from phenoloom.sources.scan import Scanner
from phenoloom.sources.session import BLANKS, YES, literal, literals, name, plain_name, reading
from phenoloom.sources.stores import Table

Kind = Literal["codes", "flags", "values"]
_EMPTY, _NO = -1, -2  # in place of a cell's code
EMPTY_CELLS = "empty cells of a wide table"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")  # in the first cell of a row
_MAX_INITIALS = 3  # a name this short is an abbreviation, such as BUN
# Units as they end a column's plain name.
_UNITS = {
    plain_name(unit): unit
    for unit in (
        *("mg/dL", "g/dL", "ug/dL", "mg/L", "g/L", "ug/L", "ng/L", "ng/mL", "pg/mL", "ug/mL", "mL/min"),
        *("mmol/L", "umol/L", "nmol/L", "pmol/L", "mEq/L", "mmol/mol", "U/L", "IU/L", "mIU/L", "1000/uL"),
        *("fL", "mmHg", "kPa", "bpm", "kg", "kg/m2", "cm"),
    )
} | {"pct": "%", "percent": "%"}
_WITH_UNIT = re.compile(rf"(.+?)_({'|'.join(_UNITS)})")


@dataclass(frozen=True)
class Feature:
    """A column of codes, a flag or a measurement."""

    column: str
    kind: Kind
    domain: str


def column_patterns(options: DataOptions) -> list[tuple[Kind, str, str]]:
    """Each pattern of `--codes`, `--flags` and `--values`, after its kind and its domain."""
    patterns: list[tuple[Kind, str, str]] = [("codes", *each) for each in options.codes.items()]
    patterns += [("flags", *each) for each in options.flags.items()]
    return [*patterns, ("values", MEASUREMENT, options.values)] if options.values else patterns


def find_features(
    columns: Collection[str], options: DataOptions, barred: Collection[str], by_name_only: Collection[str]
) -> list[Feature]:
    """The columns that the options choose, each under the first that fits. "!" before a glob leaves out.

    `barred` columns, such as the outcome, are never chosen, and no wildcard chooses one of `by_name_only`.
    """
    features: dict[str, Feature] = {}
    for kind, domain, pattern in column_patterns(options):
        globs = [each.strip() for each in re.split("[|,]", pattern)]
        wanted = [_plain_glob(each) for each in globs if not each.startswith("!")] or ["*"]
        unwanted = [_plain_glob(each[1:]) for each in globs if each.startswith("!")]
        for column in columns:
            fits = column in wanted if column in by_name_only else _fits(column, wanted)
            if fits and not (column in barred or column.startswith("#") or _fits(column, unwanted)):
                features.setdefault(column, Feature(column, kind, domain_name(domain)))
    return [features[column] for column in columns if column in features]


def _plain_glob(glob: str) -> str:
    """A glob for plain names, from one for names as the header has them."""
    return re.sub(r"(\[.*?\])|[^\w*?[]+", lambda found: found[1] or "_", glob.casefold()).strip("_")


def _fits(column: str, globs: Collection[str]) -> bool:
    return any(fnmatch.fnmatchcase(column, re.sub("_+", "_", glob)) for glob in globs)


def scan_wide(
    scanner: Scanner, table: Table, fields: Mapping[str, str], features: list[Feature], id_prefix: str
) -> None:
    """Add one event for each cell that holds something. `fields` is the SQL for what a row says of its stay.

    Rows that need an id get their number, after `id_prefix`.
    """
    if twice := [each.column for each in features if "#" in each.column]:
        raise InputError(f"{table.place} has two columns named {twice[0].partition('#')[0]}")
    fields = dict(fields)
    system = fields.pop("system", None)
    with reading(table.place):
        table, fields = _with_ids(scanner, _without_empty_rows(table, fields, features), fields, id_prefix)
        types = scanner.session.types(table.query)
    readers: list[_Texts | _Values] = []
    known: dict[tuple[str, str | None], _Positions] = {}
    for feature in features:
        cell, key = name(feature.column), f"cell {len(readers)}"
        if feature.kind == "values":
            number = NumberReader.number(cell, types[feature.column])
            fields |= {key: number, f"{key} text": NumberReader.text(cell, types[feature.column], number)}
            readers.append(_Values(scanner, feature, key, table.place))
        else:
            of_row = system if system and feature.kind == "codes" else None
            fields[key] = f"{cell}::VARCHAR" + (f" || chr(31) || coalesce({of_row}, '')" if of_row else "")
            flag = _flag_name(feature.column) if feature.kind == "flags" else None
            positions = known.setdefault((feature.domain, flag), _Positions(scanner, feature.domain, flag))
            readers.append(_Texts(scanner, key, positions))

    def read_cells(batch: pa.RecordBatch) -> None:
        for reader in readers:
            reader.read(batch)

    first = len(scanner.batches)
    totals = (
        f"list_contains({literals(_TOTALS)}, lower({name(table.columns[0])}))"
        if table.lines_above
        else "false"
    )
    fields["drop"] = (
        f"CASE WHEN {totals} THEN 'a row of totals' WHEN {fields['patient_id']} IS NULL THEN 'no patient id' END"
    )
    fields["code"] = "1::TINYINT"
    scanner.events(table, fields, lambda _, reason: (NO_CODE, reason), read_cells=read_cells)
    for rows, *columns in zip(scanner.batches[first:], *(each.settled() for each in readers), strict=True):
        _spread(rows, columns)


def _without_empty_rows(table: Table, fields: Mapping[str, str], features: list[Feature]) -> Table:
    """Empty rows, and the header again where files were joined, are no stays."""
    used = [each.column for each in features]
    used = [column for column in table.columns if name(column) in fields.values()] + used
    if not table.lines_above:  # a typed table has neither, and a row of nulls is a stay with nothing known
        return table
    filled = " OR ".join(f"trim({name(column)}) <> ''" for column in used)
    bare = f"regexp_replace(lower({name(used[0])}), '[^\\pL\\pN]', '', 'g')"
    filled = f"({filled}) AND {bare} IS DISTINCT FROM {literal(used[0].replace('_', ''))}"
    return replace(table, query=f"SELECT * FROM ({table.query}) WHERE {filled}")


def _with_ids(
    scanner: Scanner, table: Table, fields: dict[str, str], prefix: str
) -> tuple[Table, dict[str, str]]:
    """Where nothing else tells stays apart, each row is one."""
    if "patient_id" not in fields and "stay_id" in fields:
        return table, fields | {"patient_id": fields["stay_id"]}
    if patient := fields.get("patient_id"):
        repeats = f"SELECT count({patient}) > count(DISTINCT {patient}) FROM ({table.query})"
        apart = fields.keys() & {"stay_id", "time", "admitted", "discharged"}
        if apart or not scanner.session.db.execute(repeats).fetchall()[0][0]:
            return table, fields
    numbered = f'SELECT *, {literal(prefix)} || row_number() OVER () AS "#row" FROM ({table.query})'
    return replace(table, query=numbered), fields | {"stay_id" if patient else "patient_id": '"#row"'}


class _Cells(NamedTuple):
    """The events of one column in one batch."""

    row: np.ndarray
    code: np.ndarray
    value: np.ndarray | None


class _Texts:
    """A column of codes or a flag."""

    def __init__(self, scanner: Scanner, key: str, positions: "_Positions") -> None:
        self._scanner, self._key, self._positions = scanner, key, positions
        self._batches: list[_Cells] = []

    def read(self, batch: pa.RecordBatch) -> None:
        scanner, texts = self._scanner, pc.dictionary_encode(batch[self._key], null_encoding="encode")
        positions = np.array([self._positions[text] for text in texts.dictionary.to_pylist()], np.int32)
        code = positions.take(texts.indices.to_numpy())
        row, n_no = np.flatnonzero(code >= 0), int(np.count_nonzero(code == _NO))
        scanner.dropped[SAYS_NO] += n_no
        scanner.clock.cleaned[EMPTY_CELLS] += len(code) - len(row) - n_no
        self._batches.append(_Cells(row.astype(np.int32), code[row], None))

    def settled(self) -> list[_Cells]:
        return self._batches


class _Positions(dict[str | None, int]):
    """For each distinct text of a `flag`, or of a domain's columns of codes, its position among the codes."""

    def __init__(self, scanner: Scanner, domain: str, flag: str | None = None) -> None:
        self._codes, self._domain, self._flag = scanner.codes, domain, flag
        self._blanks = {*BLANKS, *map(str.casefold, scanner.session.nulls.of_column())}

    def __missing__(self, cell: str | None) -> int:
        text, _, system = map(str.strip, (cell or "").partition(JOINT))
        self[cell] = _EMPTY if text.casefold() in self._blanks else self._position(text, system)
        return self[cell]

    def _position(self, text: str, system: str) -> int:
        if self._flag is None:
            code = text.rstrip("- ")  # files of fixed width pad short codes so
        elif says_no(level := re.sub(r"(?<=\d)[.,]0+$", "", text.casefold())):
            return _NO
        else:
            code = self._flag if level in (*YES, "x", "checked", "present") else f"{self._flag}: {level}"
        raw = RawCode(self._domain, self._domain, system_name(system), code, "", "")
        return self._codes.setdefault(raw, len(self._codes)) if code else _EMPTY


def _flag_name(column: str) -> str:
    """The plain name, but an ICD code such as I50.9 as it was."""
    return column.upper().replace("_", ".") if re.fullmatch(r"[a-z]\d\d(_\d\w*)?", column) else column


class _Values:
    """A column of measurements."""

    def __init__(self, scanner: Scanner, feature: Feature, key: str, place: str) -> None:
        self._scanner, self._feature, self._key = scanner, feature, key
        self._numbers = NumberReader(scanner.session.nulls, f"{place}, column {feature.column}")
        self._batches: list[np.ndarray] = []

    def read(self, batch: pa.RecordBatch) -> None:
        self._batches.append(self._numbers.read(batch[self._key], batch[f"{self._key} text"]))

    def settled(self) -> list[_Cells]:
        scanner, column = self._scanner, self._feature.column
        stem, unit = found.groups() if (found := _WITH_UNIT.fullmatch(column)) else (column, "")
        initials = len(stem) <= _MAX_INITIALS and stem != "age"
        label = stem.upper() if initials else stem.replace("_", " ").capitalize()

        def position(unit: str) -> int:
            raw = RawCode(MEASUREMENT, MEASUREMENT, "", column, label, "", unit)
            return scanner.codes.setdefault(raw, len(scanner.codes))

        worded = {number: (at, texts) for number, at, texts in self._numbers.settle(scanner.clock.cleaned)}
        batches = []
        for number, values in enumerate(self._batches):
            code, n_words = np.full(len(values), position(_UNITS.get(unit, "")), np.int32), 0
            if number in worded:
                at, texts = worded[number]
                units = [self._numbers.units.get(text) for text in texts.dictionary.to_pylist()]
                code[at] = np.array([position(each) if each else _EMPTY for each in units])[texts.indices]
                n_words = int(np.isnan(values[at]).sum())
            row = np.flatnonzero(~np.isnan(values))
            scanner.dropped["words in a column of --values"] += n_words
            scanner.clock.cleaned[EMPTY_CELLS] += len(values) - len(row) - n_words
            batches.append(_Cells(row.astype(np.int32), code[row], values[row]))
        return batches


def _spread(rows: Rows, columns: list[_Cells]) -> None:
    """Make each row into one for each of its events, in the order of the columns."""
    row = np.concatenate([each.row for each in columns])
    order = np.argsort(row, kind="stable")
    rows.keep(row[order])
    rows.code = np.concatenate([each.code for each in columns])[order]
    if any(each.value is not None for each in columns):
        values = [np.full(len(each.row), np.nan) if each.value is None else each.value for each in columns]
        rows.value = np.concatenate(values, dtype=np.float32)[order]

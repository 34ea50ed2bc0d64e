"""Named tables in a file, a folder or a data frame. Each opens as a query of text and time columns."""

import datetime
import glob
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from phenoloom.core.errors import InputError
from phenoloom.sources.delimited import HEADER_WITHIN, column_names, find_header, text_table
from phenoloom.sources.session import Session, literal, name, plain_name, reading

_TEXT = r"\.(csv|tsv|txt|psv|tab)(\.gz|\.zip)?"
_PARQUET = r"\.(parquet|pq)"
_WORKBOOK = r"\.(xlsx|xlsm|xlsb|xls|ods)"
_ENDING = re.compile(f"({_TEXT}|{_PARQUET}|{_WORKBOOK})$", re.IGNORECASE)
_NAMELESS = re.compile(r"[\d_]+|(part|data|shard)_\d.*|train|tuning|held_out|test")
_DEPTH = 4


@dataclass(frozen=True)
class Table:
    """An open table. `place` names it in messages, and `lines_above` counts its title and header."""

    place: str
    query: str
    columns: list[str]
    lines_above: int | None = None
    typed: str | None = None  # the query before its numbers became text, where the table has types

    def row(self, number: int) -> str:
        """Where to find a row. Blank lines are not rows, so its line can be further down."""
        line = f" (line {number + self.lines_above} or below)" if self.lines_above else ""
        return f"{self.place}, row {number}{line}"


@dataclass(frozen=True)
class Entry:
    """A table that has not been opened. `open` takes the column names to expect in its header."""

    name: str
    place: str
    open: Callable[[Collection[str]], Table]
    folders: tuple[str, ...] = ()  # or a database's schema
    path: Path | None = None
    heading: Callable[[], Table] | None = None  # the table without its rows, where those cost a transfer

    def peek(self, expected: Collection[str]) -> Table:
        """The table, to be used only for its columns."""
        return self.heading() if self.heading else self.open(expected)

    @property
    def family(self) -> str:
        """The name without a shard's number. A shard with no name of its own takes its folder's."""
        for each in (self.name, *reversed(self.folders)):
            if not _NAMELESS.fullmatch(each):
                return re.sub(r"(_part)?_\d+(_of_\d+)?$", "", each)
        return ""


@dataclass(frozen=True)
class Store:
    """The tables of one source."""

    place: str
    entries: list[Entry]

    def find(self, table: str) -> list[Entry]:
        """The shards of a table: the files that bear its name, or those in a folder that does."""
        table = plain_name(table)
        named = [entry for entry in self.entries if table in (entry.name, entry.family)]
        found = named or [entry for entry in self.entries if entry.path and table in entry.folders]
        return list({(entry.folders, entry.name): entry for entry in found}.values())  # one format each

    def open(self, table: str, expected: Collection[str]) -> Table:
        entries = self.find(table)
        homes = {entry.folders for entry in entries if table not in entry.folders}
        if len(homes) > 1:
            fix = "give one data set's folder" if entries[0].path else "add ?schema=NAME to the URL"
            raise InputError(f"{table} is there twice, as {entries[0].place} and {entries[-1].place}; {fix}")
        shards = [entry.open(expected) for entry in entries]
        if len(shards) == 1:
            return shards[0]
        query = " UNION ALL BY NAME ".join(f"({shard.query})" for shard in shards)
        columns = list(dict.fromkeys(column for shard in shards for column in shard.columns))
        return Table(f"the {len(shards)} files of {table} in {self.place}", query, columns)


def as_table(session: Session, place: str, relation: str) -> Table:
    """A typed relation with plain column names, and with every column but dates and times as text."""
    types = session.types(f"SELECT * FROM {relation}")
    columns = column_names(list(types))
    renamed = ", ".join(f"{name(old)} AS {name(new)}" for old, new in zip(types, columns, strict=True))
    typed = f"SELECT {renamed} FROM {relation}"
    return Table(
        place, _text_query(typed, dict(zip(columns, types.values(), strict=True))), columns, typed=typed
    )


def with_numbers(session: Session, table: Table, ids: Collection[str], times: Collection[str]) -> Table:
    """`table` with whole-number ids and small numeric times left as numbers, which are read much faster."""
    if table.typed is None:
        return table
    types = session.types(table.typed)
    numbers = [column for column in ids if re.fullmatch("U?((TINY|SMALL|BIG)INT|INTEGER)", types[column])]
    for column in times:
        if re.search("INT$|INTEGER|DOUBLE", types[column]):
            # Larger ones may be dates such as 20240131, which only the reader of text tells apart.
            small = f"SELECT max(abs({name(column)}::DOUBLE)) < 1e6 FROM ({table.typed})"
            numbers += [column] if session.db.execute(small).fetchall()[0][0] else []
    return replace(table, query=_text_query(table.typed, types, numbers))


def _text_query(typed: str, types: dict[str, str], except_for: Collection[str] = ()) -> str:
    cells = [
        name(column) if column in except_for else f"{_as_text(name(column), kind)} AS {name(column)}"
        for column, kind in types.items()
    ]
    return f"SELECT {', '.join(cells)} FROM ({typed})"


def _as_text(column: str, kind: str) -> str:
    if kind == "DATE":
        return column
    if kind.startswith("TIMESTAMP"):
        return f"{column}::TIMESTAMP"
    if kind == "INTERVAL":
        return f"(epoch({column}) / 86400)::VARCHAR"
    if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):  # whole ids that were stored as fractions
        return f"nullif(regexp_replace({column}::VARCHAR, '\\.0+$', ''), 'nan')"
    return f"{column}::VARCHAR"


def file_store(session: Session, path: Path) -> Store:
    """The tables of a file, or of a folder and the folders within it."""
    if not path.is_dir():
        return Store(str(path), _entries(session, path, ()))
    entries = []
    for folder, children, files in os.walk(path, followlinks=True):
        within = Path(folder).relative_to(path).parts
        children[:] = sorted(child for child in children if child[0] != "." and len(within) < _DEPTH)
        if within and "report.html" in files:  # the output of an earlier run
            continue
        for file in sorted(files):
            if _ENDING.search(file) and not file.startswith((".", "~$")):
                entries += _entries(session, Path(folder, file), tuple(map(plain_name, within)))
    return Store(str(path), entries)


def _entries(session: Session, path: Path, folders: tuple[str, ...]) -> list[Entry]:
    stem = plain_name(_ENDING.sub("", path.name))
    if not re.search(_WORKBOOK + "$", path.name.lower()):
        return [Entry(stem, str(path), partial(_open_file, session, path), folders, path)]
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
    except (CalamineError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    sheets = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    places = {sheet: f"{path}, sheet {sheet}" if len(sheets) > 1 else str(path) for sheet in sheets}
    return [
        Entry(
            plain_name(sheet) if len(sheets) > 1 else stem,
            place,
            partial(_open_sheet, session, book, sheet, place),
            folders,
            path,
        )
        for sheet, place in places.items()
    ]


def _open_file(session: Session, path: Path, expected: Collection[str]) -> Table:
    with reading(str(path)):
        if re.search(_PARQUET + "$", path.name.lower()):
            return as_table(session, str(path), f"read_parquet({literal(glob.escape(str(path)))})")
        query, lines_above = text_table(session, path, expected)
        return Table(str(path), query, list(session.types(query)), lines_above)


def _open_sheet(session: Session, book: Any, sheet: str, place: str, expected: Collection[str]) -> Table:
    rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False) or [[""]]
    top, _ = find_header([list(map(str, row)) for row in rows[:HEADER_WITHIN]], expected)
    names = column_names(list(map(str, rows[top])))
    cells = list(zip(*rows[top + 1 :], strict=True)) or [()] * len(names)
    table = pa.table(dict(zip(names, map(text_column, cells), strict=True)))
    return Table(place, f"SELECT * FROM {session.register(table)}", names, top + 1)


def text_column(cells: Sequence[Any]) -> pa.Array:
    """Cells of any Python type as the text that a CSV file would hold."""
    # A workbook gives midnight as a bare date.
    timed = any(isinstance(cell, datetime.datetime) for cell in cells)

    def text(cell: Any) -> str | None:
        if cell is None or cell != cell:
            return None
        if isinstance(cell, float) and cell.is_integer():
            return str(int(cell))
        return f"{cell} 00:00:00" if timed and type(cell) is datetime.date else str(cell) or None

    return pa.array(map(text, cells), pa.string(), size=len(cells))


def frame_store(session: Session, frame: Any) -> Store:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    if hasattr(frame, "collect"):
        frame = frame.collect()
    try:
        table = _from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException):
        kind = type(frame).__name__
        raise InputError(f"the data must be a path, a database URL or a data frame, not a {kind}") from None
    place = "the data frame"
    with reading(place):
        opened = as_table(session, place, session.register(table))
    return Store(place, [Entry("events", place, lambda _: opened)])


def _from_pandas(frame: Any) -> pa.Table:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except pa.ArrowException:  # numbers and text in one column
            columns.append(text_column(column.where(column.notna(), None).tolist()))
    return pa.table(columns, names=[str(column) for column in frame.columns])

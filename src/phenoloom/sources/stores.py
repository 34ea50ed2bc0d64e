"""The named tables of a source. Each opens as a query of text and time columns."""

import datetime
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.sources.delimited import column_names
from phenoloom.sources.session import Session, name, plain_name, reading

_MAX_EXACT_FLOAT = 2**53  # a larger whole number has lost digits
_NAMELESS = re.compile(r"[\d_]+|(part|data|shard)_\d.*|train|tuning|held_out|test")


@dataclass(frozen=True)
class Table:
    """An open table. `place` names it in messages, and `lines_above` counts its title and header."""

    place: str
    query: str
    columns: list[str]
    lines_above: int | None = None
    typed: str | None = None  # the query before its numbers became text, where the table has types
    check: Callable[[], None] | None = None  # starts the check of a file whose rows are to be used
    n_left: int = 0  # rows that a `Subset` left in the database

    def row(self, number: int) -> str:
        """Where to find a row. Blank lines are not rows, so its line can be further down."""
        line = f" (line {number + self.lines_above} or below)" if self.lines_above else ""
        return f"{self.place}, row {number}{line}"


@dataclass(frozen=True)
class Subset:
    """The rows of a table that are needed: those whose `column` holds one of `ids`. More do no harm.

    `limits` has a first and a last time for each id. A row is not needed if all of its `starts` are after the
    last, or if all of its `starts` and `ends` are before the first. `ends` is None if rows may run on for ever.
    """

    column: str
    ids: tuple[str, ...]
    limits: tuple[tuple[int, int], ...] | None = None
    starts: tuple[str, ...] = ()
    ends: tuple[str, ...] | None = ()
    counted: bool = False  # the rows that are left must be counted, which takes the database a scan


@dataclass(frozen=True)
class Entry:
    """A table that has not been opened. `open` takes the column names to expect in its header."""

    name: str
    place: str
    open: Callable[[Collection[str]], Table]
    folders: tuple[str, ...] = ()  # or a database's schema
    path: Path | None = None
    is_empty: Callable[[], bool] | None = None  # where a database can tell without a transfer
    heading: Callable[[], Table] | None = None  # the table without its rows, where those cost a transfer
    narrowed: Callable[[Collection[str], Subset], Table] | None = None  # `open`, with less to transfer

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
    """The tables of one source. `skipped` has the reason for each file or table that was set aside."""

    place: str
    entries: list[Entry]
    skipped: dict[str, str] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def find(self, table: str) -> list[Entry]:
        """The shards of a table: the files that bear its name, and those in a folder that does.

        In a database, the name may begin with its schema.
        """
        schema, _, bare = table.rpartition(".")
        if named := [e for e in self.entries if schema and not e.path and e.name == plain_name(bare)]:
            return [entry for entry in named if plain_name(entry.folders[0]) == plain_name(schema)]
        table = plain_name(table)
        exact = [entry for entry in self.entries if entry.name == table]
        if exact and not exact[0].path:  # in a database, person_2020 beside person is a copy
            return exact

        def belongs(entry: Entry) -> bool:
            if table in (entry.name, entry.family):
                return True
            if not entry.path or table not in entry.folders:
                return False
            # concept/ may hold concept_ancestor.csv beside concept.csv.
            return not exact or set(entry.peek(()).columns) == set(exact[0].peek(()).columns)

        return list(filter(belongs, self.entries))

    def read(self, entry: Entry, expected: Collection[str], subset: Subset | None = None) -> Table:
        """Open a table whose rows will be used."""
        self._read.add(entry.place)
        table = entry.narrowed(expected, subset) if subset and entry.narrowed else entry.open(expected)
        if table.check:
            table.check()
        return table

    def skip(self, entry: Entry, reason: str) -> None:
        self.skipped[entry.place] = reason

    def unread(self, elsewhere: Collection[Path] = ()) -> dict[str, str]:
        """Each file or table that has not been read, named from the source's own folder, with the reason.

        `elsewhere` are files or folders that were read in their own right, such as the outcomes.
        """
        paths = {path.resolve() for path in elsewhere if path.exists()}
        files = {entry.place: entry.path.resolve() for entry in self.entries if entry.path and paths}
        read = self._read | {place for place, file in files.items() if paths & {file, *file.parents}}
        reasons = dict.fromkeys((entry.place for entry in self.entries), "not needed") | self.skipped
        return {
            place.removeprefix(self.place + os.sep): reason
            for place, reason in sorted(reasons.items())
            if place not in read
        }

    def open(self, table: str, expected: Collection[str], subset: Subset | None = None) -> Table:
        """All the shards of a table as one."""
        entries = self.find(table)
        if len(entries) > 1:  # OMOP's cohort table is empty in one schema, and filled in another
            entries = [entry for entry in entries if not (entry.is_empty and entry.is_empty())] or entries[:1]
        homes = {entry.folders for entry in entries if table not in entry.folders}
        if len(homes) > 1:
            fix = "give one data set's folder" if entries[0].path else "add ?schema=NAME to the URL"
            raise InputError(f"{table} is there twice, as {entries[0].place} and {entries[-1].place}; {fix}")
        shards = [self.read(entry, expected, subset) for entry in entries]
        if len(shards) == 1:
            return shards[0]
        query = " UNION ALL BY NAME ".join(f"({shard.query})" for shard in shards)
        columns = list(dict.fromkeys(column for shard in shards for column in shard.columns))
        n_left = sum(shard.n_left for shard in shards)
        return Table(f"the {len(shards)} files of {table} in {self.place}", query, columns, n_left=n_left)


def as_table(session: Session, place: str, relation: str) -> Table:
    """A typed relation with plain column names, and with every column but dates and times as text."""
    types = session.types(f"SELECT * FROM {relation}")
    columns = column_names(list(types))
    renamed = ", ".join(f"{name(old)} AS {name(new)}" for old, new in zip(types, columns, strict=True))
    typed = f"SELECT {renamed} FROM {relation}"
    return Table(
        place, _text_query(typed, dict(zip(columns, types.values(), strict=True))), columns, typed=typed
    )


def with_numbers(
    session: Session, table: Table, ids: Collection[str], times: Collection[str], values: Collection[str] = ()
) -> Table:
    """`table` with whole-number ids, small numeric times and values left as numbers, which are read much faster."""
    if table.typed is None:
        return table
    types = session.types(table.typed)
    numbers = [column for column in ids if re.fullmatch("U?((TINY|SMALL|BIG)INT|INTEGER)", types[column])]
    numbers += [column for column in values if re.search("INT$|INTEGER|DOUBLE|FLOAT|DECIMAL", types[column])]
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


def text_column(cells: Sequence[Any]) -> pa.Array:
    """Cells of any Python type as the text that a CSV file would hold."""
    # A workbook gives midnight as a bare date.
    timed = any(isinstance(cell, datetime.datetime) for cell in cells)

    def text(cell: Any) -> str | None:
        if cell is None or cell != cell:
            return None
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < _MAX_EXACT_FLOAT:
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
        columns = list(map(_local_dates, table.columns))
        opened = as_table(session, place, session.register(pa.table(columns, names=table.column_names)))
    return Store(place, [Entry("events", place, lambda _: opened)])


def _local_dates(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Midnights in a zone are dates, which UTC would move to the evening before."""
    if not getattr(column.type, "tz", None):
        return column
    local = pc.local_timestamp(column)
    return local if pc.all(pc.equal(local, pc.floor_temporal(local, unit="day"))).as_py() else column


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

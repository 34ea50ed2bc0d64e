"""Find the header of a text table, and write the SQL that reads the rows below it."""

import csv
import glob
import gzip
import io
import re
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.sources.session import Session, literal, name, plain_name, reading

HEADER_WITHIN = 50  # lines
FORMATS = "delimited text, Parquet, a workbook, SAS, Stata or SPSS"
_SEPARATORS = ",;\t|"
# Files this small may have been edited by hand. They are read on one thread, which lets rows be short.
_HAND_MADE_BYTES = 8_000_000
# On one thread, DuckDB takes a quotation mark that is never closed for the end of the file. A last row that
# holds this, in quotation marks, turns that into an error.
_LAST_ROW = "\x1e"
_CHUNK_BYTES = 2**20


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[int, int]:
    """The first row that names the most expected columns, or else the widest, and how well it does."""
    scores = [
        1000 * len({plain_name(cell) for cell in row if not cell.isdigit()}.intersection(expected))
        + sum(map(bool, row))
        for row in rows
    ]
    best = max(scores, default=0)
    # A later row must not win by its width alone: data rows can be fuller than their header.
    first = next((i for i, score in enumerate(scores) if score // 1000 == best // 1000 > 0), None)
    first = scores.index(best) if first is None and scores else first or 0
    return first, scores[first] if scores else 0


def column_names(header: Sequence[str]) -> list[str]:
    """Plain names. A blank or repeated one gets "#" and its position."""
    names: list[str] = []
    for position, cell in enumerate(map(plain_name, header), start=1):
        names.append(cell if cell and cell not in names else f"{cell}#{position}")
    return names


def text_table(
    session: Session, path: Path, expected: Collection[str]
) -> tuple[str, list[str], int, Callable[[], None] | None]:
    """Open a delimited file.

    Returns
    -------
    A query for its rows, all as text; its columns; the number of lines above them; and the check for stray quotation
    marks, if that is still to be run.
    """
    with _opened(path) as raw:
        head = raw.read(64)
    wide = head[:2] in (b"\xff\xfe", b"\xfe\xff")
    if b"\0" in head.partition(b"\n")[0] and not wide and not session.encoding:
        raise InputError(f"{path} is not in a format that is read ({FORMATS}), or needs --encoding")
    encoding = "utf-16" if wide else session.encoding or "utf-8-sig"
    hand_made = path.suffix.lower() != ".gz" and path.stat().st_size < _HAND_MADE_BYTES
    with _opened(path) as raw, _decoded(raw, encoding) as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, HEADER_WITHIN)]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    splits = {
        mark: [_cells(line, mark) for line in lines]
        for mark in _SEPARATORS
        if mark == "," or any(mark in line for line in lines)
    }
    found = {mark: find_header(rows, expected) for mark, rows in splits.items()}
    separator = max(found, key=lambda mark: found[mark][1])
    skip = found[separator][0] + 1
    columns = column_names(splits[separator][skip - 1])

    # OMOP's vocabulary files are tab-separated, with quotation marks that mean nothing.
    quote = "" if separator == "\t" and {"concept_id", "concept_name"} <= set(columns) else '"'

    def rows(file: Path, parallel: bool) -> str:
        settings = {
            "auto_detect": "false",
            "header": "false",
            "skip": skip,
            "delim": literal(separator),
            "quote": literal(quote),
            "escape": "'\"'",
            "compression": "'gzip'" if file.suffix.lower() == ".gz" else "'none'",
            "null_padding": hand_made,
            "parallel": parallel,
            "hive_partitioning": "false",
            "columns": "{" + ", ".join(f"{literal(column)}: 'VARCHAR'" for column in columns) + "}",
        }
        arguments = ", ".join(f"{key} = {value}" for key, value in settings.items())
        return f"read_csv({literal(glob.escape(str(file)))}, {arguments})"

    def checked(text: IO[str]) -> Iterator[str]:
        below = islice(enumerate(text, start=1), skip, None)
        return _checked(takewhile(lambda _: not session.closing, below), path, separator, quote, len(columns))

    def check() -> None:
        if quote and _has_odd_quotes(session, path):
            with reading(str(path)), _opened(path) as raw, _decoded(raw, encoding) as text:
                deque(checked(text), maxlen=0)

    def copied(last_row: str = "") -> Path:
        copy = session.scratch / f"{session.fresh_name()}.csv"
        with _opened(path) as raw, _decoded(raw, encoding) as text, copy.open("w", encoding="utf-8") as out:
            out.write("header\n" * skip)  # so that an error names the line as the user's file has it
            if encoding == "utf-8-sig" and not _has_odd_quotes(session, path):
                deque(islice(text, skip), maxlen=0)
                shutil.copyfileobj(text, out)
            else:
                out.writelines(checked(text))
            out.write(last_row)
        return copy

    direct = encoding == "utf-8-sig" and path.suffix.lower() != ".zip"
    relation = "" if hand_made else rows(path if direct else copied(), parallel=True)
    if hand_made or (session.careful and not _can_be_read(session, relation)):
        copy = copied(f"\n{quote}{_LAST_ROW}{quote}{separator * (len(columns) - 1)}\n")
        relation = f"{rows(copy, parallel=False)} WHERE {name(columns[0])} IS DISTINCT FROM '{_LAST_ROW}'"
    cells = "nullif(trim(COLUMNS(*)), '') AS '\\0'" if f"{separator} " in lines[skip - 1] else "*"
    return f"SELECT {cells} FROM {relation}", columns, skip, check if direct and not hand_made else None


def _can_be_read(session: Session, relation: str) -> bool:
    try:
        session.db.execute(f"SELECT count(*) FROM {relation}").fetchall()
    except (duckdb.InvalidInputException, duckdb.NotImplementedException):
        return False
    return True


def _has_odd_quotes(session: Session, path: Path) -> bool:
    """Whether some line has an odd number of quotation marks. If none has, every line is one row."""
    carried = 0
    with reading(str(path)), _opened(path) as raw:
        while not session.closing and (chunk := raw.read(_CHUNK_BYTES)):
            if carried or b'"' in chunk:
                data = np.frombuffer(chunk, np.uint8)
                marks = data[np.flatnonzero((data == ord('"')) | (data == ord("\n")) | (data == ord("\r")))]
                breaks = np.flatnonzero(marks != ord('"'))
                if ((breaks - np.arange(len(breaks)) + carried) & 1).any():
                    return True
                carried = (carried + len(marks) - len(breaks)) & 1
    return False


def _checked(
    lines: Iterable[tuple[int, str]], path: Path, separator: str, quote: str, width: int
) -> Iterator[str]:
    """The numbered lines, unless two stray quotation marks would make one cell of the rows between them.

    A cell's further lines are rows if most have the header's width, and a number, date or id in a column where
    its own row has one. Where that row has none, they are rows if there are several and all have that width.
    """

    def numbered(text: str) -> set[tuple[int, str]]:
        shapes = (re.sub(r"\w*\d\w*", "0", cell.strip('" \r\n')) for cell in text.split(separator))
        return {(column, shape) for column, shape in enumerate(shapes) if "0" in shape and len(shape) < 20}

    opened, own, n_lines, n_full, n_alike = 0, set[tuple[int, str]](), 0, 0, 0
    for number, line in lines:
        odd = quote and line.count(quote) % 2
        if opened and line.strip():
            n_lines += 1
            if line.count(separator) + 1 == width:
                n_full, n_alike = n_full + 1, n_alike + bool(own & numbered(line))
            if odd and (2 * n_alike > n_lines if own else n_full == n_lines > 2 and width > 3):
                raise InputError(
                    f"cannot read {path}: line {opened} has a quotation mark that is not closed until line {number}"
                )
            opened *= not odd
        elif odd and (separator + quote) in (separator + line):
            opened, own, n_lines, n_full, n_alike = number, numbered(line), 0, 0, 0
        yield line


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000].rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def _decoded(raw: Any, encoding: str) -> IO[str]:
    try:
        return io.TextIOWrapper(raw, encoding=encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != ".zip":
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
            yield raw
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.namelist() if not m.endswith("/") and not m.startswith("__MACOSX")]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files; unpack it, and give the folder")
            with archive.open(members[0]) as member:
                yield member
    except zipfile.BadZipFile as error:
        raise InputError(f"cannot read {path}: {error}") from None

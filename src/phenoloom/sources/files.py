"""The tables of a file or a folder. Each file is offered once, or set aside with a reason."""

import filecmp
import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.sources.delimited import HEADER_WITHIN, column_names, find_header, text_table
from phenoloom.sources.session import Session, literal, plain_name, reading
from phenoloom.sources.stores import Entry, Store, Table, as_table, text_column

_TEXT = r"\.(csv|tsv|txt|psv|tab)(\.gz|\.zip)?$"
_PARQUET = r"\.(parquet|pq)$"
_WORKBOOK = r"\.(xlsx|xlsm|xlsb|xls|ods)$"
_STATISTICAL = r"\.(sas7bdat|xpt|dta|sav|zsav|por)$"
_FORMATS = (_PARQUET, _TEXT, _STATISTICAL, _WORKBOOK)  # of a table in several, the first is read
_ENDING = re.compile("|".join(_FORMATS), re.IGNORECASE)


def file_store(session: Session, path: Path) -> Store:
    """The tables of a file, or of a folder and the folders within it."""
    store = Store(str(path), [])
    for file in _distinct(_table_files(path, store.skipped), store.skipped) if path.is_dir() else [path]:
        within = file.relative_to(path).parts[:-1]
        folders = tuple(plain_name(_ENDING.sub("", folder)) for folder in within)
        if re.search(_WORKBOOK, file.name.lower()):
            store.entries.extend(_sheets(session, file, folders, store.skipped))
        else:
            opener = _once(partial(_open_file, session, file))
            store.entries.append(Entry(_stem(file), str(file), opener, folders, file))
    return store


def _stem(path: Path) -> str:
    return plain_name(_ENDING.sub("", path.name))


def _once(opener: Callable[[Collection[str]], Table]) -> Callable[[Collection[str]], Table]:
    cached = cache(opener)
    return lambda expected: cached(frozenset(expected))


def _table_files(root: Path, skipped: dict[str, str]) -> Iterator[Path]:
    """The files in a known format, without hidden ones and those that our own commands wrote."""
    visited: dict[Path, Path] = {}
    ours: set[Path] = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read the folder {error.filename}: {error.strerror}")

    for name, children, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (first := visited.setdefault(folder.resolve(), folder)) != folder:
            skipped[name], children[:] = f"the same folder as {first.name}", []
            continue
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        ours.update(_outputs(folder))
        for file in (folder / each for each in sorted(files) if not each.startswith((".", "~$"))):
            if file.with_name(re.sub(r"-edited-\d+(?=\.\w+$)", "", file.name)) in ours:
                continue
            if _ENDING.search(file.name):
                yield file
            else:
                skipped[str(file)] = "not a format that is read"


def _outputs(folder: Path) -> Iterator[Path]:
    for listing in folder.glob(".phenoloom-*.json"):
        try:
            yield from (folder / name for name in json.loads(listing.read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError):
            raise InputError(f"cannot read {listing}, which lists the output of an earlier run") from None


def _distinct(files: Iterator[Path], skipped: dict[str, str]) -> list[Path]:
    """One format of each table, and no copy such as `drug (1).csv`."""

    def preference(file: Path) -> tuple[int, int]:
        form = next(i for i, ending in enumerate(_FORMATS) if re.search(ending, file.name.lower()))
        return form, len(str(file))

    names: dict[tuple[Path, str], Path] = {}
    sizes: defaultdict[int, list[Path]] = defaultdict(list)
    for file in sorted(files, key=preference):
        with reading(str(file)):
            alike = sizes[file.stat().st_size]
            # Two tables can be the same by chance, such as two with no rows, but then not by name too.
            related = (each for each in alike if _stem(each) in _stem(file) and each.parent in file.parents)
            original = next((each for each in related if filecmp.cmp(each, file, shallow=False)), None)
        if original:
            skipped[str(file)] = f"a copy of {original.name}"
        elif (first := names.setdefault((file.parent, _ENDING.sub("", file.name).lower()), file)) != file:
            skipped[str(file)] = f"taken for another format of {first.name}"
        alike.append(file)
    return sorted(names.values(), key=lambda file: (file.parent.parts, file.name))


def _open_file(session: Session, path: Path, expected: Collection[str]) -> Table:
    with reading(str(path)):
        if re.search(_PARQUET, path.name.lower()):
            return as_table(session, str(path), f"read_parquet({literal(glob.escape(str(path)))})")
        if re.search(_STATISTICAL, path.name.lower()):
            return as_table(session, str(path), session.register(_statistical_table(session, path, expected)))
        query, columns, lines_above, check = text_table(session, path, expected)
        begin = cache(partial(session.meanwhile, check)) if check else None
        return Table(str(path), query, columns, lines_above, check=begin)


def _statistical_table(session: Session, path: Path, expected: Collection[str]) -> pa.Table:
    """A file of SAS, Stata or SPSS. Only the expected columns are read, and the others are blank."""
    import pyreadstat

    ending = path.suffix.lower()[1:]
    read = getattr(pyreadstat, "read_" + {"xpt": "xport", "zsav": "sav"}.get(ending, ending))
    settings = {"output_format": "dict"} | ({"encoding": session.encoding} if session.encoding else {})
    try:
        names = read(str(path), metadataonly=True, **settings)[1].column_names
        wanted = [column for column in names if plain_name(column) in expected] or names[:1]
        columns, about = read(str(path), usecols=wanted, **settings)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    arrays = {}
    for column, cells in columns.items():
        # Categories are stored as numbers that differ from file to file. A flag's 0 and 1 do not.
        labels = about.variable_value_labels.get(column, {})
        values = {cell for cell in cells if cell == cell} if labels else set()
        if values <= {*labels, None} and not values <= {0, 1, None}:
            cells = [labels.get(cell) for cell in cells]
        array = pa.array(cells, from_pandas=True)
        arrays[column] = pc.if_else(pc.equal(array, ""), None, array) if array.type == pa.string() else array
    blank = pa.nulls(len(arrays[wanted[0]]), pa.string())
    return pa.table([arrays.get(column, blank) for column in names], names=names)


def _sheets(session: Session, path: Path, folders: tuple[str, ...], skipped: dict[str, str]) -> list[Entry]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
    except (CalamineError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    sheets = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    skipped |= {f"{path}, sheet {sheet}": "hidden" for sheet in book.sheet_names if sheet not in sheets}
    places = {sheet: f"{path}, sheet {sheet}" if len(sheets) > 1 else str(path) for sheet in sheets}
    return [
        Entry(
            plain_name(sheet) if len(sheets) > 1 else _stem(path),
            place,
            _once(partial(_open_sheet, session, book, sheet, place)),
            folders,
            path,
        )
        for sheet, place in places.items()
    ]


def _open_sheet(session: Session, book: Any, sheet: str, place: str, expected: Collection[str]) -> Table:
    rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False) or [[""]]
    top, _ = find_header([list(map(str, row)) for row in rows[:HEADER_WITHIN]], expected)
    names = column_names(list(map(str, rows[top])))
    cells = list(zip(*rows[top + 1 :], strict=True)) or [()] * len(names)
    table = pa.table(dict(zip(names, map(text_column, cells), strict=True)))
    return Table(place, f"SELECT * FROM {session.register(table)}", names, top + 1)

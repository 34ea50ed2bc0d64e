"""Clean the cells of a table: words for no value, ids that passed through a float, and times."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.records import NO_TIME
from phenoloom.sources.session import ID_FIELDS, Session, literals, name, reading
from phenoloom.sources.stores import Table
from phenoloom.sources.times import Clock, TimeReader


def clean_table(
    session: Session,
    clock: Clock,
    table: Table,
    *,
    used: Collection[str] | None = None,
    ids: Collection[str] = (),
    keys: Collection[str] = (),
    times: Collection[str] = (),
    births: Collection[str] = (),
    verbatim: Collection[str] = (),
) -> Table:
    """`table` as SQL can join and compare it. Names that it lacks are ignored.

    Words for no value become null, though a `verbatim` column keeps those that can be codes. `ids` become
    whole. `times` and `births` become dates or timestamps, for which a table that spells them is held in memory.
    `keys` are ids that the scanner will make whole, once for each distinct one.
    Where the `used` columns are named, the others are not to be relied on.
    """
    with reading(table.place):
        types = (
            session.types(table.query)
            if table.lines_above is None
            else dict.fromkeys(table.columns, "VARCHAR")
        )
        stored = session.types(table.typed) if table.typed else {}
        cells = []
        for column, kind in types.items():
            cell = name(column)
            # What was stored as a whole number can be nothing but a number of the user's for no value.
            plain = "INT" in stored.get(column, "") and not session.nulls.numbers
            if kind == "VARCHAR" and not plain and (used is None or column in used):
                words = session.nulls.of_column(verbatim=column in verbatim, is_id=column in ids)
                cell = _without_nulls(
                    cell, words, f"whole_id({cell})" if column in ids and column not in keys else cell
                )
            cells.append(f"{cell} AS {name(column)}")
        query = f"SELECT {', '.join(cells)} FROM ({table.query})"
        if spelt := [column for column in (*times, *births) if types.get(column) == "VARCHAR"]:
            kept = [column for column in types if used is None or column in used]
            reader = TimeReader(session, clock, table, types, births, ahead=True)
            rows = session.db.sql(reader.select(query, list(map(name, kept)), spelt)).to_arrow_table()
            query = f"SELECT * FROM {session.register(_with_times(rows, reader, clock, spelt).select(kept))}"
    return replace(table, query=query, typed=None)


def _with_times(rows: pa.Table, reader: TimeReader, clock: Clock, columns: list[str]) -> pa.Table:
    starts = 0
    read: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {column: [] for column in columns}
    for batch in rows.to_batches():
        for column, parts in read.items():
            parts.append(reader.read(batch, column, starts))
        starts += len(batch)
    reader.settle()
    for column, parts in read.items():
        times = pa.chunked_array(
            [pa.array(values, mask=values == NO_TIME) for values, _ in parts], pa.int64()
        )
        if clock.kind in ("number", "stay"):
            times = pc.divide(times.cast(pa.float64(), safe=False), float(clock.unit))
        else:
            times = times.cast(pa.timestamp("us"))
            if all(np.all(dated | (values == NO_TIME)) for values, dated in parts):
                times = times.cast(pa.date32())
        rows = rows.set_column(rows.column_names.index(column), column, times)
    return rows


def _without_nulls(cell: str, words: Collection[str], otherwise: str) -> str:
    """SQL that is null where a text cell is one of `words`."""
    ordered = sorted(words)
    # Most cells are passed over by their length or their first digit. IN would become a join.
    possible = f"strlen({cell}) <= {max(len(word.encode()) for word in ordered)}"
    if not any(word[:1].isdigit() for word in ordered):
        possible += f" AND ({cell} < '0' OR {cell} >= ':')"
    listed = f"list_contains({literals(ordered)}, {cell})"
    return f"CASE WHEN {possible} AND {listed} THEN NULL ELSE {otherwise} END"


def trimmed(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.utf8_rtrim(column, "\0")).fill_null("")


def clean_field(session: Session, field: str, column: pa.Array) -> pa.Array:
    """A field's text, trimmed, with "" for no value and with whole ids. Other types are left as they are."""
    if not pa.types.is_string(column.type):
        return column
    column = trimmed(column)
    column = pc.if_else(pc.is_in(column, pa.array(session.nulls.of_field(field))), "", column)
    if field in ID_FIELDS and pc.any(pc.match_substring_regex(column, "[.,+]")).as_py():
        ids = session.register(pa.table({"id": column}))
        return session.db.sql(f"SELECT whole_id(id) FROM {ids}").to_arrow_table()[0].combine_chunks()
    return column

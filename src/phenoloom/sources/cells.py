"""Clean the cells of a table: words for no value, ids that passed through a float, and times."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.records import NO_TIME
from phenoloom.sources.clock import Clock, TimeReader
from phenoloom.sources.nulls import ID_FIELDS
from phenoloom.sources.session import Session, literal, name, reading
from phenoloom.sources.stores import Table


def clean_table(
    session: Session,
    clock: Clock,
    table: Table,
    *,
    ids: Collection[str] = (),
    times: Collection[str] = (),
    births: Collection[str] = (),
    verbatim: Collection[str] = (),
) -> Table:
    """`table` as SQL can join and compare it. Names that it lacks are ignored.

    Words for no value become null, though a `verbatim` column keeps those that can be codes. `ids` become
    whole. `times` and `births` become dates or timestamps, which costs a pass over the table.
    """
    with reading(table.place):
        types = session.types(table.query)
        cells = {}
        for column, kind in types.items():
            cell = name(column)
            if kind == "VARCHAR":
                words = session.nulls.of_column(verbatim=column in verbatim, is_id=column in ids)
                cell = _without_nulls(cell, words, f"whole_id({cell})" if column in ids else cell)
            cells[column] = f"{cell} AS {name(column)}"
        query = f"SELECT {', '.join(cells.values())} FROM ({table.query})"
        timed = [column for column in types if column in times or column in births]
        # Typed times that may be births have nothing to be read or judged by.
        if any(types[column] == "VARCHAR" or column not in births for column in timed):
            reader = TimeReader(session, clock, table, types, births)
            query = _with_times(session, clock, reader, query, list(types), timed)
    return replace(table, query=query, typed=None)


def _with_times(
    session: Session, clock: Clock, reader: TimeReader, query: str, columns: list[str], timed: list[str]
) -> str:
    rows = session.db.sql(reader.select(query, [], timed)).to_arrow_table()
    batch = pa.record_batch([column.combine_chunks() for column in rows.columns], names=rows.column_names)
    read = {column: reader.read(batch, column, 0) for column in timed}
    reader.settle()
    parsed = {}
    for column, (values, dated) in read.items():
        blank = values == NO_TIME
        if clock.kind in ("number", "stay"):
            parsed[column] = pa.array(values / clock.unit, mask=blank)
        else:
            parsed[column] = pa.array(values, pa.timestamp("us"), mask=blank)
            if np.all(dated | blank):
                parsed[column] = parsed[column].cast(pa.date32())
    cells = [f"{'parsed' if column in parsed else 'given'}.{name(column)}" for column in columns]
    beside = session.register(pa.table(parsed))
    return f"SELECT {', '.join(cells)} FROM ({query}) AS given POSITIONAL JOIN {beside} AS parsed"


def _without_nulls(cell: str, words: Collection[str], otherwise: str) -> str:
    """SQL that is null where a text cell is one of `words`."""
    ordered = sorted(words)
    # Most cells are passed over by their length or their first digit. IN would become a join.
    possible = f"strlen({cell}) <= {max(len(word.encode()) for word in ordered)}"
    if not any(word[:1].isdigit() for word in ordered):
        possible += f" AND ({cell} < '0' OR {cell} >= ':')"
    listed = f"list_contains([{', '.join(map(literal, ordered))}], {cell})"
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

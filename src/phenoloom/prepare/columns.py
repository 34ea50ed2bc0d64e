"""Small operations on the Arrow tables that hold stays and patients. A missing value is null in them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.records import NO_TIME

TYPES = {
    **dict.fromkeys(("start", "end", "last", "index", "birth", "next_start"), pa.int64()),
    **dict.fromkeys(("death", "aged_at"), pa.int64()),  # `aged_at` is the time at which `age` holds
    **dict.fromkeys(("age", "outcome", "order"), pa.float64()),
    **dict.fromkeys(("patient_id", "stay_id", "sex", "site", "split"), pa.string()),
}


def with_nulls(table: pa.Table) -> pa.Table:
    """A table with every column of `TYPES`, and null for each blank, NaN or `NO_TIME`."""
    columns = {}
    for name, kind in TYPES.items():
        if name not in table.column_names:
            columns[name] = pa.nulls(len(table), kind)
            continue
        column = table[name].combine_chunks()
        nothing = "" if kind == pa.string() else NO_TIME
        blank = pc.is_nan(column) if kind == pa.float64() else pc.equal(column, nothing)
        columns[name] = pc.if_else(blank, None, column)
    return pa.table(columns)


def put(table: pa.Table, **columns: np.ndarray | pa.Array | pa.ChunkedArray) -> pa.Table:
    """`table` with these columns added or replaced. In a NumPy column, NaN and `NO_TIME` are missing."""
    arrays = {
        name: pa.array(column, mask=(column == NO_TIME) | (column != column))
        if isinstance(column, np.ndarray)
        else column
        for name, column in columns.items()
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | arrays)


def times(table: pa.Table, name: str) -> np.ndarray:
    """A time column, with `NO_TIME` where it is null."""
    return table[name].fill_null(NO_TIME).to_numpy().copy()


def flags(mask: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(mask.fill_null(False))


def positions(ids: pa.Array | pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Where each id first stands in `among`, or -1."""
    return np.asarray(pc.index_in(ids, among, skip_nulls=True).fill_null(-1))


def pick(
    column: pa.Array | pa.ChunkedArray | pa.Table, rows: np.ndarray
) -> pa.Array | pa.ChunkedArray | pa.Table:
    """`column[rows]`, with null for row -1."""
    return column.take(pa.array(rows, mask=rows < 0))


def look_up(values: np.ndarray, rows: np.ndarray, otherwise: float = -1) -> np.ndarray:
    """`values[rows]`, with `otherwise` for row -1."""
    return np.append(values, np.array(otherwise, dtype=values.dtype))[rows]


def both_ids(patient_id: pa.Array | pa.ChunkedArray, stay_id: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One key for a patient's stay, since stays may be numbered from 1 for each patient."""
    return pc.binary_join_element_wise(patient_id, stay_id.fill_null(""), "\x1f")


def summarise(table: pa.Table, group: np.ndarray) -> pa.Table:
    """One row for each group from 0 up: the least of each column, but the greatest `end` and `outcome`."""
    names = [name for name in TYPES if table[name].null_count < len(table)]
    wanted = [(name, "max" if name in ("end", "last", "outcome") else "min") for name in names]
    grouped = table.append_column("group", pa.array(group)).filter(pa.array(group >= 0)).group_by("group")
    summary = grouped.aggregate(wanted).sort_by("group")
    return with_nulls(pa.table({name: summary[f"{name}_{how}"] for name, how in wanted}))

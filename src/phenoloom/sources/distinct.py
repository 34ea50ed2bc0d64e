"""Rows as small numbers: the distinct combinations of a few columns, and which one each row has."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

JOINT = "\x1f"


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct rows, and those rows as their cells joined by `JOINT`."""
    position, example = _numbered(_filled(columns))
    return position, _joined(columns, example)


def runs_of_rows(columns: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Like `distinct_rows`, but only neighbours are merged: far cheaper, and a stay's rows stand together."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    changed[:1] = True
    for column in _filled(columns):
        changed[pc.run_end_encode(column).run_ends.to_numpy()[:-1]] = True
    return np.cumsum(changed, dtype=np.int32) - 1, _joined(columns, np.flatnonzero(changed))


def _filled(columns: Sequence[pa.Array]) -> list[pa.Array]:
    return [column for column in columns if column.null_count < len(column)] or [columns[0].is_null()]


def _joined(columns: Sequence[pa.Array], rows: np.ndarray) -> pa.Array:
    cells = (column.take(rows).cast(pa.string()).fill_null("") for column in columns)
    return pc.binary_join_element_wise(*cells, JOINT)


def _numbered(columns: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row that equal rows share, and one row of each number."""
    position, count = _encoded(columns[0])
    for column in columns[1:]:
        other, size = _encoded(column)
        pairs = position * np.int64(size) + other
        if count * size <= len(pairs):
            seen = np.bincount(pairs) > 0
            position, count = (np.cumsum(seen, dtype=np.int32) - 1)[pairs], int(seen.sum())
        else:
            position, count = _encoded(pa.array(pairs))
    example = np.empty(count, dtype=np.int64)
    example[position] = np.arange(len(position))
    return position, example


def _encoded(column: pa.Array) -> tuple[np.ndarray, int]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def at_least(batches: Iterable[pa.RecordBatch], n_rows: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of `n_rows` or more, since each batch has a fixed cost."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += len(batch)
        if size >= n_rows:
            yield pa.concat_batches(held) if len(held) > 1 else batch
            held, size = [], 0
    if size:
        yield pa.concat_batches(held)

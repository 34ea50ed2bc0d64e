"""Rows as small numbers: the distinct combinations of a few columns, and which one each row has."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

JOINT = "\x1f"
_AHEAD = 2  # batches


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct rows, and those rows as their cells joined by `JOINT`."""
    position, values = _encoded(columns[0])
    cells = [values]
    for column in columns[1:]:
        other, values = _encoded(column)
        if len(values) == 1 or len(cells[0]) == 1:
            position, seen = position + other, np.arange(len(cells[0]) * len(values))
        else:
            position, seen = _renumbered(
                position * np.int64(len(values)) + other, len(cells[0]) * len(values)
            )
        cells = [*(each.take(seen // len(values)) for each in cells), values.take(seen % len(values))]
    return position, _joined(cells)


def runs_of_rows(columns: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Like `distinct_rows`, but only neighbours are merged: far cheaper, and a stay's rows stand together."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    changed[:1] = True
    for column in columns:
        if column.null_count < len(column):
            changed[pc.run_end_encode(column).run_ends.to_numpy()[:-1]] = True
    firsts = np.flatnonzero(changed)
    position = np.repeat(np.arange(len(firsts), dtype=np.int32), np.diff(firsts, append=len(changed)))
    return position, _joined([column.take(firsts) for column in columns])


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    return pc.binary_join_element_wise(
        *(column.cast(pa.string()) for column in columns), JOINT, null_handling="replace"
    )


def _encoded(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    if column.null_count == len(column):
        return np.zeros(len(column), dtype=np.int32), pa.nulls(1, pa.string())
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def _renumbered(numbers: np.ndarray, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Each number's position among those that occur, and those. All lie below `end`."""
    if end > len(numbers):
        position, seen = _encoded(pa.array(numbers))
        return position, seen.to_numpy()
    occurs = np.bincount(numbers) > 0
    return (np.cumsum(occurs, dtype=np.int32) - 1).take(numbers), np.flatnonzero(occurs)


def coded_ahead(
    batches: Iterable[pa.RecordBatch], fields: list[str]
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, pa.Array]]:
    """Each batch with the `distinct_rows` of some fields, which other threads work out in the meantime."""
    with ThreadPoolExecutor(_AHEAD) as pool:
        waiting: deque[tuple[pa.RecordBatch, Future[tuple[np.ndarray, pa.Array]]]] = deque()
        for batch in batches:
            waiting.append((batch, pool.submit(distinct_rows, batch.select(fields).columns)))
            if len(waiting) > _AHEAD:
                batch, coding = waiting.popleft()
                yield batch, *coding.result()
        yield from ((batch, *coding.result()) for batch, coding in waiting)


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

"""Scan each table once. Rows become arrays of numbers, and only distinct ids and codes stay text."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_CODES_READ
from phenoloom.core.ragged import offsets_of, take_rows
from phenoloom.core.records import NEVER, NO_TIME, RawCode, Rows, latest_instant
from phenoloom.sources.cells import clean_field, trimmed
from phenoloom.sources.distinct import JOINT, at_least, coded_ahead, runs_of_rows
from phenoloom.sources.numbers import NumberReader
from phenoloom.sources.session import NullWords, Session, name, reading
from phenoloom.sources.stores import Table
from phenoloom.sources.times import Clock, TimeReader

BATCH_ROWS = 100_000
EMPTY_ROW = "empty"  # a reason to drop that is not counted, since such a line is no row
_MAX_SUBJECTS_HELD = 2_000_000  # before those of several batches are merged
_CODE_FIELDS = ("drop", "timing", "domain", "system", "code", "label", "unit")
# Where one is a mere word, it need not be read with each row.
_CONSTANT_FIELDS = ("timing", "domain", "system")
_WORD = re.compile(r"'(\w+)'")
_TIME_FIELDS = ("time", "end", "known", "cancelled")

Progress = Callable[[str, float], None]
# An SQL expression for each field. A time may have several, of which the first with a value counts.
Fields = Mapping[str, str | Sequence[str]]
# Given a row's code and its reason to be dropped, the same again, after a source's own rules.
Judge = Callable[[RawCode, str], tuple[RawCode, str]]


@dataclass
class Scanner:
    """Gathers the event rows of a source. `subject_fields` are the fields that say whose row it is."""

    session: Session
    clock: Clock
    subject_fields: tuple[str, ...] = ("patient_id", "stay_id")
    progress: Progress | None = None
    codes: dict[RawCode, int] = field(default_factory=dict)
    batches: list[Rows] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    # For each code that holds a result in words, the position of its test and those words.
    results: dict[int, tuple[int, str]] = field(default_factory=dict)
    _subjects: pa.Array = field(default_factory=lambda: pa.array([], pa.large_string()))
    _unmerged: list[tuple[Rows, pa.Array]] = field(default_factory=list)

    def events(
        self,
        table: Table,
        given: Fields,
        judge: Judge,
        *,
        implied: Mapping[str, Sequence[str]] | None = None,
        by_day: bool = False,
        open_ended: bool = False,
        worded: bool = False,
        read_cells: Callable[[pa.RecordBatch], None] | None = None,
    ) -> None:
        """Read one table. `given` holds an SQL expression for each field that it has.

        With `by_day`, midnight means a day with no time. With `open_ended`, no end means still running.
        A row whose code is in `implied` is read again for each of the codes that it implies.
        A `value` may be a number or its text. Where it is words, the row has no value, and with `worded` it
        gets a code of its own, which is listed in `results`. `read_cells` is handed the kept rows of the
        fields named "cell ...", batch by batch.
        """
        fields, fallbacks = _flattened(given)
        constants = {
            key: found[1] for key in _CONSTANT_FIELDS if (found := _WORD.fullmatch(fields.get(key, "")))
        }
        code_fields = [key for key in _CODE_FIELDS if key in fields and key not in constants]
        time_fields = [key for key in fields if fallbacks.get(key, key) in _TIME_FIELDS]
        keys = [*code_fields, *(key for key in self.subject_fields if key in fields)]
        cells = [key for key in fields if key.startswith("cell ")]
        verdicts = _Verdicts(judge, code_fields, constants, self.codes, self.session.nulls)
        first, rows_before = len(self.batches), 0
        timed = []
        numbers = NumberReader(self.session.nulls, table.place)
        with reading(table.place):
            times, batches = self._stream(table, fields, keys + cells, time_fields)
            for batch, indices, distinct in coded_ahead(at_least(batches, BATCH_ROWS), code_fields):
                code = self._positions(indices, distinct, verdicts, table)
                kept = np.flatnonzero(code >= 0) if code.min() < 0 else None
                subject, subjects = self._subjects_of(batch, kept)
                rows = Rows(subject, code if kept is None else code[kept])
                read = {key: times.read(batch, key, rows_before, kept) for key in time_fields}
                timed.append((rows, read))
                rows.time, rows.dated = read.get("time", (None, None))
                rows.end, rows.end_dated = read.get("end", (None, None))
                rows.known, rows.cancelled = (read.get(key, (None,))[0] for key in ("known", "cancelled"))
                if "value" in fields:
                    rows.value = numbers.read(*_kept(batch, ["value number", "value text"], kept).columns)
                if read_cells:
                    read_cells(_kept(batch, cells, kept))
                self.batches.append(rows)
                self._unmerged.append((rows, subjects))
                if sum(len(own) for _, own in self._unmerged) > max(
                    _MAX_SUBJECTS_HELD, 2 * len(self._subjects)
                ):
                    self._merge_subjects()
                rows_before += len(batch)
                if self.progress:
                    share = min(max(self.session.db.query_progress() / 100, 0), 1)
                    self.progress(f"Reading {Path(table.place).name}", share)
        for number, at, words in numbers.settle(self.clock.cleaned):
            self._add_results(self.batches[first + number], at, words, numbers.units, worded)
        self.check_size(table)
        domains = np.unique([raw.domain for raw in self.codes], return_inverse=True)[1]
        times.settle(by_day=by_day, groups=lambda batch: domains[self.batches[first + batch].code])
        for rows, read in timed:
            _fall_back(read, fallbacks)
            for values, dated in (read[key] for key in ("known", "cancelled") if key in read):
                values[:] = latest_instant(values, dated)
            if open_ended and rows.end is not None:
                rows.end[rows.end == NO_TIME] = NEVER
        if implied:
            self._add_implied(self.batches[first:], implied)

    def _add_results(
        self, rows: Rows, at: np.ndarray, words: pa.DictionaryArray, units: Mapping[str, str], worded: bool
    ) -> None:
        """Give the rows `at` the codes that their `words` make: the test in a cell's own unit, or its result."""
        tests, texts = list(self.codes), words.dictionary.to_pylist()
        pairs, pair = np.unique(np.int64(len(texts)) * rows.code[at] + words.indices, return_inverse=True)
        positions = []
        for test, text in (divmod(each, len(texts)) for each in pairs.tolist()):
            raw, result = tests[test], " ".join(texts[text].casefold().split())
            if texts[text] in units:
                raw = raw._replace(unit=units[texts[text]])
            elif worded:
                raw = raw._replace(code=f"{raw.code}: {result}", label=raw.label and f"{raw.label}: {result}")
                self.results[self.codes.setdefault(raw, len(self.codes))] = test, result
            positions.append(self.codes.setdefault(raw, len(self.codes)))
        rows.code[at] = np.array(positions)[pair]

    def _add_implied(self, batches: list[Rows], implied: Mapping[str, Sequence[str]]) -> None:
        own = [[raw, *(raw._replace(code=code) for code in implied.get(raw.code, ()))] for raw in self.codes]
        codes = np.array(
            [self.codes.setdefault(raw, len(self.codes)) for each in own for raw in each], np.int32
        )
        offsets = offsets_of(np.array(list(map(len, own))))
        for rows in batches:
            repeats, entries = take_rows(offsets, rows.code)
            for column, values in vars(rows).items():
                setattr(rows, column, None if values is None else np.repeat(values, np.diff(repeats)))
            rows.code = codes[entries]

    def small_table(
        self, table: Table, given: Fields, time_fields: Collection[str] = (), *, by_day: bool = False
    ) -> pa.Table:
        """A whole table, such as the stays. Text is cleaned, and times are microseconds or `NO_TIME`.

        A time field `x` comes with a field `x_dated`, which marks the bare dates.
        """
        fields, fallbacks = _flattened(given)
        timed = [key for key in fields if fallbacks.get(key, key) in time_fields]
        plain = [key for key in fields if key not in timed]
        with reading(table.place):
            times, batches = self._stream(table, fields, plain, timed)
            whole = batches.read_all().combine_chunks()
            columns = {key: clean_field(self.session, key, whole[key].combine_chunks()) for key in plain}
        batch = pa.record_batch(
            [column.combine_chunks() for column in whole.columns], names=whole.column_names
        )
        read = {key: times.read(batch, key, 0) for key in timed}
        times.settle(by_day=by_day)
        _fall_back(read, fallbacks)
        for key, (values, dated) in read.items():
            columns |= {key: pa.array(values), f"{key}_dated": pa.array(dated)}
        return pa.table(columns)

    def subjects(self) -> pa.Table:
        """The distinct subjects. From here on, each row's `subject` is a position in this table."""
        self._merge_subjects()
        parts = pc.split_pattern(self._subjects.cast(pa.string()), JOINT)
        if pc.any(pc.not_equal(pc.list_value_length(parts), len(self.subject_fields))).as_py():
            raise InputError("an id holds the control character U+001F; check the separator and the encoding")
        given = {key: pc.list_element(parts, i) for i, key in enumerate(self.subject_fields)}
        with reading("the events"):
            subjects = pa.table({key: clean_field(self.session, key, cells) for key, cells in given.items()})
        nobody = pc.and_(pc.equal(subjects["patient_id"], ""), pc.not_equal(trimmed(given["patient_id"]), ""))
        return self._without(subjects, nobody.to_numpy()) if pc.any(nobody).as_py() else subjects

    def _without(self, subjects: pa.Table, nobody: np.ndarray) -> pa.Table:
        """Drop the subjects whose patient id was a word for no value, and count their rows."""
        position = np.cumsum(~nobody, dtype=np.int32) - 1
        for rows in self.batches:
            kept = ~nobody[rows.subject]
            self.dropped["no patient id"] += int((~kept).sum())
            rows.keep(kept)
            rows.subject = position[rows.subject]
        return subjects.filter(~nobody)

    def _subjects_of(self, batch: pa.RecordBatch, kept: np.ndarray | None) -> tuple[np.ndarray, pa.Array]:
        blank = pa.nulls(len(batch), pa.int8())
        columns = [batch[key] if key in batch.column_names else blank for key in self.subject_fields]
        return runs_of_rows(columns if kept is None else [column.take(kept) for column in columns])

    def _merge_subjects(self) -> None:
        """Number the subjects of the latest batches as one. Those merged before keep their numbers."""
        added = [own.cast(pa.large_string()) for _, own in self._unmerged]
        distinct, done = pa.concat_arrays([self._subjects, *added]).dictionary_encode(), len(self._subjects)
        positions = distinct.indices.to_numpy()
        for rows, own in self._unmerged:
            rows.subject = positions[done : done + len(own)][rows.subject]
            done += len(own)
        self._subjects, self._unmerged = distinct.dictionary, []

    def _stream(
        self, table: Table, fields: Mapping[str, str], keys: list[str], time_fields: list[str]
    ) -> tuple[TimeReader, pa.RecordBatchReader]:
        # Two steps, so that a field's name never hides a column of the same name from another field.
        named = ", ".join(f"{sql} AS {name('field ' + key)}" for key, sql in fields.items())
        renamed = ", ".join(f"{name('field ' + key)} AS {name(key)}" for key in fields)
        query = f"SELECT {renamed} FROM (SELECT {named} FROM ({table.query}))"
        types = self.session.types(query) if time_fields or "value" in fields else {}
        if "value" in fields:
            number = NumberReader.number("value", types["value"])
            text = NumberReader.text("value", types["value"], '"value number"')
            query = (
                f'SELECT *, {text} AS "value text" FROM (SELECT *, {number} AS "value number" FROM ({query}))'
            )
            keys = [*keys, "value number", "value text"]
        times = TimeReader(self.session, self.clock, table, types, births=("birth",))
        query = times.select(query, list(map(name, keys)), time_fields)
        return times, self.session.db.sql(query).to_arrow_reader(2 * BATCH_ROWS)

    def _positions(
        self, indices: np.ndarray, distinct: pa.Array, verdicts: "_Verdicts", table: Table
    ) -> np.ndarray:
        """Each row's position in `codes`, or -1 if it is dropped. Dropped rows are counted here."""
        keys = distinct.to_numpy(zero_copy_only=False)
        positions = np.fromiter(map(verdicts.__getitem__, keys), np.int32, len(keys))
        if len(dropped := np.flatnonzero(positions < 0)):
            counts = np.bincount(indices)[dropped].tolist()
            for key, count in zip(keys[dropped], counts, strict=True):
                if verdicts.reasons[key] != EMPTY_ROW:
                    self.dropped[verdicts.reasons[key]] += count
        self.check_size(table)
        return positions.take(indices)

    def check_size(self, table: Table) -> None:
        """Refuse a table that has brought the codes past their limit."""
        if len(self.codes) > MAX_CODES_READ:
            raise InputError(
                f"{table.place} has over {MAX_CODES_READ:,} distinct codes and labels, which is the limit; "
                "check that these columns hold codes, not ids or free text"
            )


class _Verdicts(dict[str, int]):
    """For each distinct row of a table: its position in `codes`, or -1 if it has one of the `reasons` to be dropped."""

    def __init__(
        self,
        judge: Judge,
        fields: list[str],
        constants: dict[str, str],
        codes: dict[RawCode, int],
        nulls: NullWords,
    ) -> None:
        self._judge, self._fields, self._constants, self._codes = judge, fields, constants, codes
        self._nulls = [nulls.of_field(key) for key in fields]
        self.reasons: dict[str, str] = {}

    def __missing__(self, key: str) -> int:
        raw, reason = self._judge(*self._split(key))
        if reason or not raw.code:
            self[key], self.reasons[key] = -1, reason or "no code"
        else:
            self[key] = self._codes.setdefault(raw, len(self._codes))
        return self[key]

    def _split(self, key: str) -> tuple[RawCode, str]:
        texts = map(str.strip, key.replace("\0", "").split(JOINT, len(self._fields) - 1))
        cells = self._constants | {
            key: text
            for key, text, nulls in zip(self._fields, texts, self._nulls, strict=True)
            if text not in nulls
        }
        domain, system, code, label, timing, unit = (cells.get(each, "") for each in RawCode._fields[1:])
        raw = RawCode(domain, domain, system, code, " ".join(label.split()), timing, unit)
        return raw, cells.get("drop", "")


def _kept(batch: pa.RecordBatch, fields: list[str], rows: np.ndarray | None) -> pa.RecordBatch:
    return batch.select(fields) if rows is None else batch.select(fields).take(rows)


def _flattened(fields: Fields) -> tuple[dict[str, str], dict[str, str]]:
    """One expression a field, and for each field that was added as a fallback, the field that it serves."""
    flat, fallbacks = {}, {}
    for key, given in fields.items():
        flat[key], *others = [given] if isinstance(given, str) else given
        for number, sql in enumerate(others, start=2):
            flat[f"{key}#{number}"], fallbacks[f"{key}#{number}"] = sql, key
    return flat, fallbacks


def _fall_back(read: dict[str, tuple[np.ndarray, np.ndarray]], fallbacks: Mapping[str, str]) -> None:
    """Fill the blanks of each time from its fallbacks, in place, and remove those."""
    for fallback, key in fallbacks.items():
        blank = read[key][0] == NO_TIME
        for own, other in zip(read[key], read.pop(fallback), strict=True):
            np.copyto(own, other, where=blank)


def closing_time(table: pa.Table, column: str) -> np.ndarray:
    """A time field of `Scanner.small_table` as an end: a bare date means the end of that day."""
    return latest_instant(table[column].to_numpy(), table[f"{column}_dated"].to_numpy())

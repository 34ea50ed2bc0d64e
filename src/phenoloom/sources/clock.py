"""Time columns to microseconds. DuckDB reads ISO times; other spellings wait until their table is read."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.ragged import offsets_of
from phenoloom.core.records import NEVER, NO_TIME, ClockKind
from phenoloom.sources.spellings import Spellings
from phenoloom.sources.stores import Table

BLANKS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "<na>", "-", ".", "?", "unknown")


@dataclass
class Clock:
    """How one source counts time. `unit` is the microseconds in 1, where times are numbers."""

    unit: int
    date_order: str | None = None
    kind: ClockKind | None = None


@dataclass(frozen=True)
class _Waiting:
    column: str
    texts: pa.DictionaryArray
    rows: np.ndarray  # in the batch
    rows_before: int
    values: np.ndarray
    dated: np.ndarray


class TimeReader:
    """Reads the time columns of one table, batch by batch. The arrays are complete after `settle`."""

    def __init__(self, clock: Clock, table: Table, types: dict[str, str]) -> None:
        self._clock, self._table, self._types = clock, table, types
        self._waiting: list[_Waiting] = []
        self._kinds: set[ClockKind] = set()

    def select(self, query: str, others: list[str], columns: list[str]) -> str:
        """`query` with each time column as its value, whether it is a bare date, and any text left unread."""
        values, cells = ["*"], list(others)
        for column in columns:
            value, dated, text = self._cells(column)
            values.append(f'{value} AS "{column} value"')
            cells += [f'"{column} value"', f'coalesce({dated}, false) AS "{column} dated"']
            cells.append(f'{text} AS "{column} text"')
        return f"SELECT {', '.join(cells)} FROM (SELECT {', '.join(values)} FROM ({query}))"

    def _cells(self, column: str) -> tuple[str, str, str]:
        kind, cell = self._types[column], f'"{column}"'
        if kind == "VARCHAR":
            # A cast would drop a zone without applying it, so only zoneless shapes take this path.
            iso = (
                f"{cell} LIKE '____-__-__%' AND (strlen({cell}) IN (10, 16, 19) "
                f"OR regexp_full_match({cell}, '.{{19}}(\\.[0-9]+Z?|Z)'))"
            )
            value = f"CASE WHEN {iso} THEN epoch_us(TRY_CAST({cell} AS TIMESTAMP)) END"
            dated, text = f"strlen({cell}) = 10", f'CASE WHEN "{column} value" IS NULL THEN {cell} END'
        elif kind == "DATE" or kind.startswith("TIMESTAMP"):
            value = f"CASE WHEN isfinite({cell}) THEN epoch_us({cell}::TIMESTAMP) END"
            dated, text = str(kind == "DATE"), "NULL::BOOLEAN"
        else:
            value, dated, text = f"({cell} * {self._clock.unit}::DOUBLE)::BIGINT", "false", "NULL::BOOLEAN"
        return value, dated, text

    def read(
        self, batch: pa.RecordBatch, column: str, rows_before: int, kept: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The times of a batch's kept rows, and which of them are bare dates."""
        value, dated, text = (batch[f"{column} {part}"] for part in ("value", "dated", "text"))
        if kept is not None:
            value, dated, text = (array.take(kept) for array in (value, dated, text))
        if value.null_count < len(value):
            self._kinds.add(
                "calendar" if self._types[column].startswith(("VARCHAR", "DATE", "TIME")) else "number"
            )
        values = value.fill_null(NO_TIME).to_numpy(zero_copy_only=False, writable=True)
        flags = dated.to_numpy(zero_copy_only=False, writable=True)
        if text.null_count < len(text):
            rows = np.arange(len(text), dtype=np.int32) if kept is None else kept.astype(np.int32)
            self._waiting.append(_Waiting(column, text.dictionary_encode(), rows, rows_before, values, flags))
        return values, flags

    def settle(self) -> None:
        """Parse the spellings that waited, now that all of them can vote on the order of day and month."""
        for kind in sorted(self._kinds):
            self._expect(kind)
        if not self._waiting:
            return
        spellings = pa.concat_arrays([waiting.texts.dictionary for waiting in self._waiting])
        distinct = pc.utf8_trim_whitespace(spellings).dictionary_encode()
        offsets = offsets_of(np.array([len(waiting.texts.dictionary) for waiting in self._waiting]))
        self._positions = np.split(distinct.indices.to_numpy(), offsets[1:-1])
        values, dated = self._parse(distinct.dictionary)
        for waiting, positions in zip(self._waiting, self._positions, strict=True):
            indices = waiting.texts.indices
            unread = indices.is_valid().to_numpy(zero_copy_only=False)
            at = positions[indices.drop_null().to_numpy()]
            waiting.values[unread], waiting.dated[unread] = values[at], dated[at]
        self._waiting = []

    def _parse(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        def matches(pattern: str) -> np.ndarray:
            return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

        blank = pc.is_in(pc.utf8_lower(texts), pa.array(BLANKS)).to_numpy(zero_copy_only=False)
        number = matches(r"^[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?$")
        number &= not (matches(r"^(19|2[012])\d\d(0\d|1[012])[0-3]\d$") | ~number).all()  # 20240131
        if 2 * number.sum() >= max((~blank).sum(), 1) and self._clock.kind != "calendar":
            self._refuse(~number & ~blank, texts, "is not a number, as the other times are")
            comma, thousands = matches(","), matches(r"^[-+]?[1-9]\d{0,2},\d{3}$")
            if not (comma & ~thousands).any():
                self._refuse(thousands, texts, "could have a decimal comma or a thousands separator")
            thousands = matches(r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
            if not (matches(r"\.") & ~thousands).any():  # a program that writes 1.250 also writes 0.250
                fault = "could have a decimal point or a thousands separator"
                self._refuse(thousands & matches("0$"), texts, fault)
            amounts = pc.replace_substring(pc.if_else(number, texts, "0"), ",", ".").cast(pa.float64())
            scaled = amounts.to_numpy() * self._clock.unit
            self._refuse(
                abs(scaled) > NEVER / 4, texts, "is too large; say what 1 means, as in --time-unit 1s"
            )
            self._expect("number")
            return np.where(blank, NO_TIME, scaled.round().astype(np.int64)), np.zeros(len(texts), bool)

        spellings, order = Spellings(texts), self._clock.date_order
        readings = [spellings.read(each) for each in ([order] if order else ["dmy", "mdy"])]
        readings.sort(key=lambda values: int((values == NO_TIME).sum()))
        fault = f"is no date or time with --date-order {order}" if order else "is no date or time"
        self._refuse((readings[0] == NO_TIME) & ~blank, texts, fault)
        if ((readings[-1] == NO_TIME) == blank).all():
            fault = "could have the day or the month first; give --date-order dmy or --date-order mdy"
            self._refuse(readings[0] != readings[-1], texts, fault)
        if not blank.all():
            self._expect("calendar")
        return readings[0], spellings.dated & ~blank

    def _expect(self, kind: ClockKind) -> None:
        known = self._clock.kind = self._clock.kind or kind
        if (known == "calendar") != (kind == "calendar"):
            here, there = ("dates", "plain numbers")[:: 1 if kind == "calendar" else -1]
            raise InputError(f"{self._table.place} has {here} as times, but the other times are {there}")

    def _refuse(self, faulty: np.ndarray, texts: pa.Array, fault: str) -> None:
        if faulty.any():
            self._name_first(faulty, texts, fault)

    def _name_first(self, faulty: np.ndarray, texts: pa.Array, fault: str) -> NoReturn:
        waiting, positions = next(
            pair for pair in zip(self._waiting, self._positions, strict=True) if faulty[pair[1]].any()
        )
        entry = int(np.argmax(faulty[positions]))
        row = waiting.rows_before + int(waiting.rows[pc.index(waiting.texts.indices, entry).as_py()]) + 1
        text = texts[positions[entry]].as_py()[:60]
        raise InputError(f"{self._table.row(row)}: the {waiting.column} {text!r} {fault}")

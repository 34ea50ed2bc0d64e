"""Time columns to microseconds.

DuckDB reads ISO times. Other spellings are parsed after the scan, once for each distinct day and time of day.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, HOUR, SECOND, YEAR, duration
from phenoloom.core.errors import InputError
from phenoloom.core.ragged import offsets_of
from phenoloom.core.records import NEVER, NO_TIME, ClockKind
from phenoloom.sources.dates import blank_placeholders, mark_midnights
from phenoloom.sources.session import BLANKS, NUMBER, Session
from phenoloom.sources.stores import Table
from phenoloom.sources.time_spellings import Spellings

_NO_DATE = r"^(0+([-/.]0+[-/.]0+([ T].*)?)?|-?infinity|-1)$"  # such as MySQL's 0000-00-00
_COMPACT_DATE = r"^((1[789]|2[012])\d\d(0\d|1[012])[0-3]\d|99991231)([012]\d[0-5]\d([0-5]\d)?)?(\.0+)?$"
_ELAPSED = r"^(?P<sign>-?)(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
# Unix times from 1973 to 2286 lie between these in seconds, and a thousand times higher in each finer unit.
_MIN_EPOCH, _MAX_EPOCH = 1e8, 1e10
_SAS_ORIGIN = -3653 * DAY  # 1960-01-01, from which Stata counts too
_MAX_GAP_OF_LAST_DATES = 2 * YEAR  # tables of one export end together, and a wrong origin is ten years off
_JULIAN_EPOCH = 2440587.5  # the day of 1970-01-01, as SQLite's julianday() counts
_MAX_JULIAN_DISTANCE = 100_000  # days
# The moment of a prediction is exact: the end of its day would let in what followed it.
_EXACT_FIELDS = ("prediction_time",)
_NUMBERS_TO_DATES = (
    "in a spreadsheet, format the column as dates, or say where the numbers count from: "
    "--time-unit '1d since 1970', or '1d since 1960' for SAS and Stata"
)


@dataclass
class Clock:
    """How one source counts time. `unit` is the microseconds in 1, where times are numbers."""

    unit: int = DAY
    date_order: str | None = None
    kind: ClockKind | None = None
    unit_given: bool = False
    cleaned: Counter[str] = field(default_factory=Counter)  # cells that were not read as they stand
    first_place: str = "the rest of the data"  # the table that settled `kind`
    origin: int | None = None  # the moment that the number 0 stands for, if the user has said
    elapsed: bool = False  # 07:30 is known to be a time since the start, and no time of day
    columns: list["_Column"] = field(default_factory=list)  # those on the calendar that have been read

    @classmethod
    def of(cls, time_unit: str | None, date_order: str | None, kind: ClockKind | None) -> "Clock":
        """`time_unit` is a length such as "1h", perhaps with an origin: "1s since 1960"."""
        length, *since = re.split(r"(?i)\s+since\s+", (time_unit or "1d").strip(), maxsplit=1)
        clock = cls(
            duration(length, "--time-unit"), date_order, kind, bool(time_unit), elapsed=bool(time_unit)
        )
        if since:
            try:
                clock.origin = int(np.datetime64(since[0], "us").astype(np.int64))
            except ValueError:
                raise InputError(
                    f"--time-unit takes a year or date after 'since', not {since[0]!r}"
                ) from None
            clock.kind = kind or "calendar"
        return clock

    def check_origin(self) -> None:
        """Refuse numbers that were taken to count from 1970, if ages or windows hang on that guess.

        They do beside written dates. The guess stands if both kinds end together or, beside births alone,
        if even bare dates are in seconds and none is in the future: SAS and Stata count dates in days.
        """
        counted = [column for column in self.columns if column.unit]
        # A description can compute a timestamp from numbers, which is then no witness.
        written = [
            column
            for column in self.columns
            if not column.unit
            and not any(column.typed and each.cleaned and each.birth >= column.birth for each in counted)
        ]
        if self.origin is not None or not counted or not written:
            return
        last = max(counted, key=lambda column: column.latest)
        if witnesses := [column.latest for column in written if not column.birth]:
            if abs(max(witnesses) - last.latest) < _MAX_GAP_OF_LAST_DATES:
                return
        elif any(column.whole_days and column.unit < DAY for column in counted) and not (
            0 < last.latest - time.time() * SECOND < -_SAS_ORIGIN
        ):
            return
        unit = "1d" if last.unit == DAY else "1s"
        raise InputError(
            f"{last.place} has numbers as times, beside dates in {written[0].place}. Say where they count "
            f"from: --time-unit '{unit} since 1970' for Unix and R, or '{unit} since 1960' for SAS and Stata"
        )


@dataclass(frozen=True)
class _Column:
    """What a column of times shows of the origin. `unit` is 0 where it was written as dates."""

    place: str
    unit: float
    latest: int
    whole_days: bool
    birth: bool
    typed: bool
    cleaned: bool  # read ahead of a description's SQL


@dataclass(frozen=True)
class _Batch:
    """One column's times in one batch. `texts` holds the cells that wait to be parsed."""

    values: np.ndarray
    dated: np.ndarray
    texts: pa.DictionaryArray | None
    rows: np.ndarray | None  # where only some rows of the batch were kept
    rows_before: int


class _Unread:
    """The distinct texts that wait in one column."""

    def __init__(self, table: Table, column: str, batches: list[_Batch]) -> None:
        self._table, self._column = table, column.partition("#")[0]
        self._waiting = [(batch, batch.texts) for batch in batches if batch.texts is not None]
        spellings = [texts.dictionary for _, texts in self._waiting]
        distinct = pc.utf8_trim_whitespace(pa.concat_arrays(spellings)).dictionary_encode()
        offsets = offsets_of(np.array(list(map(len, spellings))))
        self._positions = np.split(distinct.indices.to_numpy(), offsets[1:-1])
        self.texts = distinct.dictionary

    def matches(self, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(self.texts, pattern).to_numpy(zero_copy_only=False)

    def fill(self, values: np.ndarray, dated: np.ndarray) -> None:
        """Give each row the time of its text."""
        for (batch, texts), positions in zip(self._waiting, self._positions, strict=True):
            unread = texts.indices.is_valid().to_numpy(zero_copy_only=False)
            at = positions[texts.indices.drop_null().to_numpy()]
            batch.values[unread], batch.dated[unread] = values[at], dated[at]

    def refuse(self, faulty: np.ndarray, fault: str) -> None:
        """Name the first row whose text is faulty, if one is."""
        for (batch, texts), positions in zip(self._waiting, self._positions, strict=True):
            if faulty[positions].any():
                entry = int(np.argmax(faulty[positions]))
                row = pc.index(texts.indices, entry).as_py()
                row = batch.rows_before + int(row if batch.rows is None else batch.rows[row]) + 1
                text = self.texts[positions[entry]].as_py()[:60]
                raise InputError(f"{self._table.row(row)}: the {self._column} {text!r} {fault}")


@dataclass(frozen=True)
class _Dates:
    """A column's texts as dates, under each order of day and month that is allowed."""

    unread: _Unread
    blank: np.ndarray
    dated: np.ndarray
    readings: dict[str, np.ndarray]

    def failures(self, order: str) -> np.ndarray:
        return (self.readings[order] == NO_TIME) & ~self.blank


class TimeReader:
    """Reads the time columns of one table, batch by batch. The arrays are complete after `settle`.

    `births` are columns in which 1 January 1970 or 1900 is no placeholder. `ahead` says that the times
    will be read again, from the result of a description's SQL.
    """

    def __init__(
        self,
        session: Session,
        clock: Clock,
        table: Table,
        types: dict[str, str],
        births: Collection[str] = (),
        *,
        ahead: bool = False,
    ) -> None:
        self._nulls, self._clock, self._table, self._types = session.nulls, clock, table, types
        self._births, self._ahead = births, ahead
        self._units: dict[str, float] = {}  # of the columns that count from an origin
        self._columns: defaultdict[str, list[_Batch]] = defaultdict(list)
        self._kinds: dict[str, ClockKind] = {}  # of the columns in which DuckDB read a time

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
                f"CASE strlen({cell}) WHEN 19 THEN {cell} LIKE '____-__-_____:__:__' "
                f"WHEN 10 THEN {cell} LIKE '____-__-__' WHEN 16 THEN {cell} LIKE '____-__-_____:__' "
                f"ELSE regexp_full_match({cell}, '....-..-.....:..:..(\\.[0-9]+Z?|Z)') END"
            )
            value = f"CASE WHEN {iso} THEN epoch_us(TRY_CAST({cell} AS TIMESTAMP)) END"
            dated, text = f"strlen({cell}) = 10", f'CASE WHEN "{column} value" IS NULL THEN {cell} END'
        elif kind == "DATE" or kind.startswith("TIMESTAMP"):
            value = f"CASE WHEN isfinite({cell}) THEN epoch_us({cell}::TIMESTAMP) END"
            dated, text = str(kind == "DATE"), "NULL::BOOLEAN"
        else:
            for number in self._nulls.numbers:
                cell = f"nullif({cell}, {number})"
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
            calendar = self._types[column].startswith(("VARCHAR", "DATE", "TIME"))
            self._kinds[column] = "calendar" if calendar else "number"
        values = value.fill_null(NO_TIME).to_numpy(zero_copy_only=False, writable=True)
        flags = dated.to_numpy(zero_copy_only=False, writable=True)
        if text.null_count < len(text):
            self._columns[column].append(_Batch(values, flags, text.dictionary_encode(), kept, rows_before))
        else:
            self._columns[column].append(_Batch(values, flags, None, None, rows_before))
        return values, flags

    def settle(self, *, by_day: bool = False, groups: Callable[[int], np.ndarray] | None = None) -> None:
        """Parse the spellings that waited, blank the placeholders, and mark the midnights that are dates.

        With `by_day`, every midnight is one. `groups` gives the domain of each row of the nth batch.
        """
        for kind in sorted(self._kinds.values()):
            self._expect(kind)
        waiting = [key for key, own in self._columns.items() if any(each.texts is not None for each in own)]
        self._fill_dates([dates for column in waiting if (dates := self._parse(column))])
        if self._clock.kind != "calendar":
            return
        values = {column: [batch.values for batch in batches] for column, batches in self._columns.items()}
        named = Spellings(pa.array(self._nulls.added, pa.string())).read(self._clock.date_order or "dmy")
        if count := blank_placeholders(values, self._births, named[named != NO_TIME]):
            self._clock.cleaned["placeholder dates, read as blank"] += count
        for column, batches in self._columns.items():
            for batch in batches:
                np.logical_and(batch.dated, batch.values != NO_TIME, out=batch.dated)
            self._record(column, values[column])
            if column not in _EXACT_FIELDS:
                mark_midnights(values[column], [batch.dated for batch in batches], groups, always=by_day)

    def _record(self, column: str, batches: list[np.ndarray]) -> None:
        latest, unit = max(each.max(initial=NO_TIME) for each in batches), self._units.get(column, 0)
        if latest != NO_TIME:
            whole_days = bool(unit) and not any((each[each != NO_TIME] % DAY).any() for each in batches)
            birth, typed = column in self._births, self._types[column] != "VARCHAR"
            self._clock.columns.append(
                _Column(self._table.place, unit, int(latest), whole_days, birth, typed, self._ahead)
            )

    def _parse(self, column: str) -> _Dates | None:
        """Fill in a column of numbers, or return one of dates, whose order of day and month is still open."""
        unread = _Unread(self._table, column, self._columns[column])
        words = pa.array([*BLANKS, *map(str.lower, self._nulls.of_column())])
        blank = pc.is_in(pc.utf8_lower(unread.texts), words).to_numpy(zero_copy_only=False)
        elapsed = unread.matches(_ELAPSED)
        if 2 * elapsed.sum() > (~blank).sum() and "calendar" not in (
            self._clock.kind,
            self._kinds.get(column),
        ):
            unread.refuse(~elapsed & ~blank, "is not in hours and minutes, as the other times are")
            unread.fill(self._elapsed(unread, elapsed & ~blank), np.zeros(len(blank), bool))
            return None
        number, no_date = unread.matches(f"^{NUMBER}$") & ~blank, unread.matches(_NO_DATE)
        if number.any():
            compact = unread.matches(_COMPACT_DATE)
            dates = compact.any() or self._clock.kind == "calendar"
            if dates and (compact | no_date)[number].all():
                number[:] = False
        if number.any() and 2 * number.sum() >= (~blank).sum() and self._kinds.get(column) != "calendar":
            unread.refuse(~number & ~blank, "is not a number, as the other times are")
            unread.fill(self._numbers(column, unread, number), np.zeros(len(blank), bool))
            return None
        blank |= no_date
        texts = pc.if_else(blank, "", pc.replace_substring_regex(unread.texts, r"^(\d+)\.0+$", r"\1"))
        spellings = Spellings(texts, whole=column not in self._kinds, past=column in self._births)
        orders = [self._clock.date_order] if self._clock.date_order else ["dmy", "mdy"]
        return _Dates(
            unread, blank, spellings.dated & ~blank, {each: spellings.read(each) for each in orders}
        )

    def _fill_dates(self, columns: list[_Dates]) -> None:
        """Fill in a table's dates, in the one order of day and month that reads them all."""
        if not columns:
            return
        failed = {order: sum(each.failures(order).sum() for each in columns) for order in columns[0].readings}
        best, *others = sorted(failed, key=failed.__getitem__)
        given = f" with --date-order {best}" if self._clock.date_order else ""
        for dates in columns:
            fault = f"is no date or time{given}; if it stands for no value, name it with --missing"
            dates.unread.refuse(dates.failures(best), fault)
        for dates, other in product(columns, (order for order in others if not failed[order])):
            fault = "could have the day or the month first; give --date-order dmy or --date-order mdy"
            dates.unread.refuse(dates.readings[best] != dates.readings[other], fault)
        for dates in columns:
            dates.unread.fill(dates.readings[best], dates.dated)
            if not dates.blank.all():
                self._expect("calendar")

    def _elapsed(self, unread: _Unread, given: np.ndarray) -> np.ndarray:
        """Times such as 47:30. Until one reaches 24 hours, they could be times of day whose date is missing."""
        parts = pc.extract_regex(pc.if_else(given, unread.texts, "0:00"), _ELAPSED)
        times = sum(
            pc.utf8_lpad(parts.field(part), 1, "0").cast(pa.float64()).to_numpy() * length
            for part, length in (("hours", HOUR), ("minutes", 60 * SECOND), ("seconds", SECOND))
        ) * np.where(pc.equal(parts.field("sign"), "-"), -1, 1)
        self._clock.elapsed |= bool(((times >= DAY) | (times < 0)).any())
        if not self._clock.elapsed:
            fault = (
                "is no date; add the column `date` or, if it is the time since admission, give --time-unit 1h"
            )
            unread.refuse(given, fault)
        self._expect("number")
        return np.where(given, times.round().astype(np.int64), NO_TIME)

    def _numbers(self, column: str, unread: _Unread, number: np.ndarray) -> np.ndarray:
        comma, thousands = unread.matches(","), unread.matches(r"^[-+]?[1-9]\d{0,2},\d{3}$")
        if not (comma & ~thousands).any():
            unread.refuse(thousands, "could have a decimal comma or a thousands separator")
        thousands = unread.matches(r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
        if not (unread.matches(r"\.") & ~thousands).any():  # a program that writes 1.250 also writes 0.250
            fault = "could have a decimal point or a thousands separator"
            unread.refuse(thousands & unread.matches("0$"), fault)
        texts = pc.replace_substring(pc.if_else(number, unread.texts, "0"), ",", ".")
        amounts = texts.cast(pa.float64()).to_numpy()
        if (times := self._as_epochs(column, amounts, number)) is not None:
            self._expect("calendar")
        elif self._clock.kind == "calendar":
            unread.refuse(number, f"is a number among dates; {_NUMBERS_TO_DATES}")
        if times is None:
            times = amounts * self._clock.unit
            self._expect("number")
        unread.refuse(abs(times) > NEVER / 4, "is too large; say what 1 means, as in --time-unit 1s")
        return np.where(number, times.round().astype(np.int64), NO_TIME)

    def _as_epochs(self, column: str, amounts: np.ndarray, number: np.ndarray) -> np.ndarray | None:
        """Microseconds since 1970, if the numbers are moments on the calendar and not offsets."""
        clock, sizes = self._clock, abs(amounts[number & (amounts != 0)])
        calendar = clock.kind == "calendar"
        if clock.kind in ("number", "stay") or not len(sizes):
            return None
        usual = np.median(sizes)
        if calendar and abs(usual - _JULIAN_EPOCH) < _MAX_JULIAN_DISTANCE:
            return ((amounts - _JULIAN_EPOCH) * (DAY / 1000)).round() * 1000 * (amounts != 0)
        units = [
            unit
            for unit in (SECOND, SECOND / 1000, 1, 1 / 1000)
            if _MIN_EPOCH <= usual * unit / SECOND < _MAX_EPOCH
            and (unit == clock.unit or not clock.unit_given or clock.origin is not None)
        ]
        if not units and not (clock.unit_given and calendar):
            return None
        self._units[column] = units[0] if units else clock.unit
        return amounts * self._units[column] + (clock.origin or 0)

    def _expect(self, kind: ClockKind) -> None:
        clock = self._clock
        if clock.kind is None:
            clock.kind, clock.first_place = kind, self._table.place
        if (clock.kind == "calendar") != (kind == "calendar"):
            here, there = ("dates", "plain numbers")[:: 1 if kind == "calendar" else -1]
            raise InputError(
                f"{self._table.place} has {here} as times, but {clock.first_place} has {there}; {_NUMBERS_TO_DATES}"
            )

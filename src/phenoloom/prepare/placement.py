"""Put each row in its stay and window, or count it under the reason that leaves it out."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phenoloom.core.cohort import Stage
from phenoloom.core.durations import DAY, YEAR
from phenoloom.core.records import NEVER, NO_TIME, Records, Rows, latest_instant
from phenoloom.prepare.columns import times
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import closing, overlaps
from phenoloom.prepare.stays import Stays

COUNTED_AGAIN = "in several stays or windows: read once for each"
UNTIMED = -1  # the `until` of a row with no time of its own, where a model sees only starts
_STATIC, _DISCHARGE, _SUMMARY = 1, 2, 3
_TIMINGS = {"static": _STATIC, "discharge": _DISCHARGE, "summary": _SUMMARY}


@dataclass(frozen=True)
class Placed:
    """Kept rows. `begin` and `until` count from the stay's start; `until` is None if no row has an end."""

    stay: np.ndarray  # positions among the kept stays
    code: np.ndarray  # positions in `Records.codes`
    begin: np.ndarray
    until: np.ndarray | None  # `NEVER` for a row that runs to the end, however long that is
    value: np.ndarray | None = None  # as in `Rows`

    def take(self, rows: np.ndarray | slice) -> "Placed":
        until = None if self.until is None else self.until[rows]
        value = None if self.value is None else self.value[rows]
        return Placed(self.stay[rows], self.code[rows], self.begin[rows], until, value)

    @staticmethod
    def joined(pieces: "list[Placed]") -> "Placed":
        columns = ((each.stay, each.code, each.begin) for each in pieces)
        stay, code, begin = map(np.concatenate, zip(*columns, strict=True))
        until = value = None
        if any(each.until is not None for each in pieces):
            until = np.concatenate([each.begin if each.until is None else each.until for each in pieces])
        if any(each.value is not None for each in pieces):
            value = np.concatenate(
                [
                    np.full(len(each.code), np.nan, np.float32) if each.value is None else each.value
                    for each in pieces
                ]
            )
        return Placed(stay, code, begin, until, value)


@dataclass(frozen=True)
class Selection:
    """`failed` is 0 for a kept stay, and otherwise the position in `stages` of the rule that left it out."""

    stages: tuple[Stage, ...]
    failed: np.ndarray
    true_rate: float | None = None  # of the outcome, before stays were sampled by it


class Placer:
    """Places batches of rows, and keeps the counts. `code_reasons` leaves out codes, by reason."""

    def __init__(
        self,
        records: Records,
        stays: Stays,
        selection: Selection,
        plan: Plan,
        code_reasons: dict[str, np.ndarray],
    ) -> None:
        self.dropped: Counter[str] = Counter()
        self.adjusted: Counter[str] = Counter()
        self._stays, self._selection, self._plan = stays, selection, plan
        self._code_reasons = {reason: marked for reason, marked in code_reasons.items() if marked.any()}
        self._timing = np.array([_TIMINGS.get(raw.timing, 0) for raw in records.codes], dtype=np.int8)
        self._start, self._end, self._last = (times(stays.table, name) for name in ("start", "end", "last"))
        self._last[self._start == NO_TIME] = NEVER
        self._earliest = np.where(self._start == NO_TIME, -NEVER, self._start - stays.margin)
        self._start[self._start == NO_TIME] = 0
        self._close = self._start + plan.observe if plan.observe else None
        if records.index and records.index.closes:
            self._close = times(stays.table, "index") + 1
        self._kept_as = np.cumsum(selection.failed == 0, dtype=np.int32) - 1

    def place(self, rows: Rows) -> Placed:
        timing = self._timing[rows.code] if self._timing.any() else None
        time, latest, known = self._row_times(rows, timing)
        at, stay = self._pair(rows, time, latest)
        # A pair's verdict is 0 to keep it, or 1 + the position in `reasons` of the first rule that it breaks.
        verdict, reasons = np.zeros(len(stay), dtype=np.int8), []

        def drop(reason: str, faulty: np.ndarray) -> None:
            if faulty.any():
                reasons.append(reason)
                verdict[faulty & (verdict == 0)] = len(reasons)

        code, time, latest, known = rows.code[at], time[at], latest[at], known[at]
        end = None if rows.end is None else rows.end[at]
        failed = self._selection.failed[stay] if self._selection.failed.any() else None
        for position, stage in enumerate(self._selection.stages[1:] if failed is not None else (), start=1):
            drop(f"its stay fails the rule: {stage.rule}", np.asarray(failed == position))
        for reason, marked in self._code_reasons.items():
            drop(reason, marked[code])
        timed = time != NO_TIME
        untimed = ~timed if timing is None else ~timed & (timing[at] != _STATIC)
        close = None if self._close is None else self._close[stay]
        if rows.cancelled is not None:
            cancelled = rows.cancelled[at]
            drop(
                "a cancelled order",
                (cancelled != NO_TIME) & (cancelled < (NEVER if close is None else close)),
            )
        if close is not None:
            if timing is not None:
                drop(
                    "coded at discharge, after the window closed",
                    (timing[at] == _DISCHARGE) & (known >= close),
                )
            drop("no time, so perhaps after the window closed", untimed)
            drop("after the window closed", latest >= close)
            drop("entered after the window closed", known >= close)
        start = self._start[stay]
        early = timed & (latest < self._earliest[stay])
        if timing is not None:
            early &= timing[at] != _STATIC
        drop("before the stay began", early if end is None else early & (end < start))
        drop("after the stay ended", time > self._last[stay] + self._stays.margin)

        kept = verdict == 0 if reasons else slice(None)
        self._count(len(rows.code), at, verdict, reasons)
        stay, code, start, time, timed = stay[kept], code[kept], start[kept], time[kept], timed[kept]
        self._adjust("no time: put at the start", untimed[kept] & (rows.time is not None))
        self._adjust("begun before the stay: put at its start", timed & (latest[kept] < start))
        self._adjust("just after the stay: put at its end", time > self._last[stay])
        begin = _elapsed(
            np.where(timed, time, start), start, None if rows.dated is None else rows.dated[at][kept]
        )
        until = None
        if end is not None and rows.end_dated is not None and self._plan.step:
            until = self._until(stay, time, begin, end[kept], rows.end_dated[at][kept])
        if self._plan.options.running == "starts":
            timeless = np.isin(self._timing, (_STATIC, _SUMMARY))[code]
            timeless |= True if rows.time is None else rows.time[at][kept] == NO_TIME
            if timeless.any():
                until = np.where(timeless, UNTIMED, begin if until is None else until)
        value = None if rows.value is None else rows.value[at][kept]
        return Placed(self._kept_as[stay], code, begin, until, value)

    def _until(
        self, stay: np.ndarray, time: np.ndarray, begin: np.ndarray, end: np.ndarray, dated: np.ndarray
    ) -> np.ndarray:
        """When each kept row ends, counted from the start of its stay."""
        start, timed = self._start[stay], time != NO_TIME
        backwards = (end != NO_TIME) & (latest_instant(end, dated) < time)
        self._adjust("ends before it starts: only its first step counts", backwards)
        self._adjust("no end: runs until the stay or the window ends", end == NEVER)
        endless = (end == NEVER) | ((end > self._last[stay] + YEAR) & (self._close is None))
        until = np.maximum(_elapsed(np.where(timed & (end != NO_TIME), end, start), start, dated), begin)
        return np.where(endless, NEVER, until)

    def row_times(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """When each row happened, the latest that this can have been, and when it was entered."""
        return self._row_times(rows, self._timing[rows.code] if self._timing.any() else None)

    def _row_times(self, rows: Rows, timing: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        none = np.full(len(rows.code), NO_TIME)
        time, latest = (none, none) if rows.time is None else (rows.time, closing(rows))
        known = none if rows.known is None else rows.known
        if timing is not None and (late := timing == _DISCHARGE).any():
            discharge = np.where(late, self._stays.discharge_of_subject[rows.subject], NO_TIME)
            if len(loose := np.flatnonzero(late & (discharge == NO_TIME) & (time != NO_TIME))):
                patient, low, high = self._stays.visits
                subject = self._stays.patient_of_subject[rows.subject[loose]]
                row, visit = overlaps(subject, latest[loose], patient, low, high)
                np.maximum.at(discharge, loose[row], high[visit])
            known = np.maximum(known, discharge)
            undated = (time == NO_TIME) & (discharge != NEVER)
            time, latest = np.where(undated, discharge, time), np.where(undated, discharge, latest)
        return time, latest, known

    def _pair(
        self, rows: Rows, time: np.ndarray, latest: np.ndarray
    ) -> tuple[np.ndarray | slice, np.ndarray]:
        """Rows and their stays. A row that names no stay goes to its patient's stays that it lies in."""
        stays = self._stays
        stay = stays.stay_of_subject[rows.subject]
        if stay.min(initial=0) >= 0:
            return slice(None), stay
        named, patient = np.flatnonzero(stay >= 0), stays.patient_of_subject[rows.subject]
        loose = (stay < 0) & (patient >= 0)
        at, to = [named], [stay[named]]
        static = self._timing[rows.code] == _STATIC
        timed, dated = loose & ~static & (time != NO_TIME), latest != time
        earliest, high = self._reach
        always = np.full(len(stays), NO_TIME)
        for chosen, low, top in (
            (timed & ~dated, earliest, high),
            (timed & dated, earliest, high // DAY * DAY + DAY - 1),  # the whole of the last day
            (loose & (static | ((time == NO_TIME) & self._alone[patient])), always, -(always + 2)),
        ):
            if len(these := np.flatnonzero(chosen)):
                row, window = overlaps(patient[these], latest[these], stays.patient, low, top)
                at.append(these[row])
                to.append(window)
        return np.concatenate(at), np.concatenate(to).astype(np.int32)

    @cached_property
    def _reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and last time at which a row that names no stay joins each stay."""
        stays, low, high = self._stays, self._earliest.copy(), self._last
        if self._close is not None:  # the last event may lie after the window, so it must not matter
            high = np.where(self._end == NO_TIME, np.maximum(high, self._close), high)
            high = high if stays.margin else np.minimum(high, self._close)
        # The day before a stay, and its first instant, may still belong to the one before it.
        if stays.margin:
            follows = np.flatnonzero(np.diff(stays.patient) == 0) + 1
            before, start = self._last[follows - 1], self._start[follows]
            low[follows] = np.clip(before + 1, low[follows], start + (before == start))
        return low, high

    @cached_property
    def _alone(self) -> np.ndarray:
        """Whether each patient has one stay, so that a row with no stay and no time can only belong to it."""
        stays = self._stays
        return np.bincount(stays.patient, minlength=stays.patient_of_subject.max(initial=0) + 1) == 1

    def _count(self, n_rows: int, at: np.ndarray | slice, verdict: np.ndarray, reasons: list[str]) -> None:
        if not isinstance(at, slice):
            best = np.full(n_rows, len(reasons) + 1, dtype=np.int8)
            np.minimum.at(best, at, verdict)
            self.adjusted[COUNTED_AGAIN] += int((verdict == 0).sum() - (best == 0).sum())
            verdict, reasons = best, [*reasons, "in no stay or window"]
        if reasons:
            self.dropped.update(dict(zip(reasons, np.bincount(verdict).tolist()[1:], strict=False)))

    def _adjust(self, rule: str, rows: np.ndarray) -> None:
        self.adjusted[rule] += int(np.count_nonzero(rows))


def _elapsed(time: np.ndarray, start: np.ndarray, dated: np.ndarray | None) -> np.ndarray:
    """Time since the start, and 0 before it. A bare date counts whole days from the start's own date."""
    if dated is not None and dated.any():
        start = start - dated * (start % DAY)
    return np.maximum(time - start, 0)

"""Learn each measurement's cut-offs from training stays, and grade any stays by them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from phenoloom.core.cohort import Cohort, Events
from phenoloom.core.errors import InputError
from phenoloom.core.grade import Grade
from phenoloom.core.ragged import owners, owners_at
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary
from phenoloom.prepare.reference_ranges import Range, reference_range
from phenoloom.prepare.steps import in_pieces
from phenoloom.prepare.units import conversion

# The shares of the measured patients that lie beyond a grade's start, and beyond the point where it is full.
START_SHARE, FULL_SHARE = 0.4, 0.025
GRAVE_SHARE = 0.1  # of the patients beyond a normal limit have the grade in full
# A side whose tail is shorter than this share of the other's is pressed against the test's healthy end.
MIN_TAIL_RATIO = 1 / 3
# A value is impossible this many tails (from the median to the outer hundredth) beyond the end of the tail.
MAX_TAILS = 4
LIMIT_FACTORS = 2, 50  # but for positive values never nearer than the first factor, nor beyond the second
MAX_SHIFT = 5  # where no unit is stated, a median that is further from the cut-offs tells of another unit
MIN_STAYS_FOR_SHIFT = 20
MAX_STRAY_SHARE = 0.02  # of a measurement's rows may be in units that cannot be converted; they are left out
MAX_VALUES_FOR_LIMITS = 500_000  # over all measurements
MIN_VALUES_FOR_LIMITS = 20
MIN_LEVELS_FOR_SENTINEL = 10  # with fewer distinct values, a lone negative one may be a level of a score
# A value beside one of these is a dose or a count, and the code's presence is what matters.
CODED_DOMAINS = DRUG_DOMAINS | {f"{name}{s}" for name in ("condition", "procedure") for s in ("", "s")}
CODED_DOMAINS |= {"diagnosis", "diagnoses"}


class Reading(NamedTuple):
    """For each code of a cohort, how its values become those of a vocabulary's measurement."""

    slot: np.ndarray  # the measurement's place in `vocabulary.sources`, or -1
    factor: np.ndarray  # NaN where the unit cannot be converted
    shift: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, codes: Vocabulary, vocabulary: Vocabulary) -> "Reading":
        slot, columns = vocabulary.sources.locate(codes), np.full((4, len(codes)), np.nan, dtype=np.float32)
        slot[~np.append(vocabulary.graded, False)[slot]] = -1
        for code in np.flatnonzero(slot >= 0).tolist():
            grade = vocabulary.grades[slot[code]]
            change = conversion(codes.unit(code), grade.unit, grade.name) or (np.nan, np.nan)
            lowest = -np.inf if grade.lowest is None else grade.lowest
            columns[:, code] = *change, lowest, np.inf if grade.highest is None else grade.highest
        return cls(slot, *columns)

    def converted(self, events: "Events | _Sample") -> np.ndarray:
        """Each event's value in the measurement's unit; NaN if it has none, or is of no measurement."""
        if events.value is None:
            return np.full(len(events.code), np.nan, dtype=np.float32)
        return events.value * self.factor.take(events.code) + self.shift.take(events.code)

    def usable(self, events: Events) -> np.ndarray:
        """`converted`, with NaN for the impossible values too."""
        values = self.converted(events)
        values[(values < self.lowest.take(events.code)) | (values > self.highest.take(events.code))] = np.nan
        return values


def stay_values(cohort: Cohort, vocabulary: Vocabulary) -> sparse.csr_array:
    """(stays, codes): the mean or the last value of the measurement behind each grade. A stored 0 is a value."""
    return sparse.vstack(list(_stay_values(cohort, vocabulary)), format="csr")


def _stay_values(cohort: Cohort, vocabulary: Vocabulary) -> Iterator[sparse.csr_array]:
    """`stay_values`, for one run of stays at a time."""
    reading = Reading.of(cohort.codes, vocabulary)
    ones, codes = np.ones(len(cohort.codes), dtype=complex), np.arange(len(cohort.codes), dtype=np.int32)
    graded, read = np.flatnonzero(vocabulary.graded), reading.slot >= 0
    square = len(vocabulary), len(vocabulary)
    slots, sides = reading.slot.astype(np.int32), np.array([vocabulary.slots[graded], graded], np.int32)
    into = sparse.csr_array((ones[read], (codes[read], slots[read])), (len(codes), len(vocabulary)))
    into = into @ sparse.csr_array((np.ones(len(graded)), tuple(sides)), square)
    for events in in_pieces(cohort.events):
        # One product gives the sums and, as their imaginary parts, the counts; so a sum of 0 stays stored.
        values = reading.usable(events)
        if keeps_last(vocabulary):
            values = _only_last(values, owners(events.offsets) * len(vocabulary) + reading.slot[events.code])
        terms = np.empty(len(values), dtype=complex)
        terms.imag = known = ~np.isnan(values)
        terms.real = np.where(known, values, 0)
        rows = terms, events.code, events.offsets.astype(np.int32)
        sums = sparse.csr_array(rows, (len(events.offsets) - 1, len(codes))) @ into
        sums.data = sums.data.real / sums.data.imag
        yield sums


def keeps_last(vocabulary: Vocabulary) -> bool:
    """Whether the grades are of last values. All of one vocabulary's have the same summary."""
    return next(grade.summary for grade in vocabulary.grades if grade) == "last"


def _only_last(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """NaN in place of all but the last known value of each series."""
    known, kept = np.flatnonzero(~np.isnan(values))[::-1], np.full_like(values, np.nan)
    last = known[np.unique(series[known], return_index=True)[1]]
    kept[last] = values[last]
    return kept


def graded(values: np.ndarray, codes: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The grade of each value, by the cut-offs of its code in the vocabulary."""
    start, full = np.array([(each.start, each.full) if each else (0, 1) for each in vocabulary.grades]).T
    grades = (values - start.take(codes)) * (1 / (full - start)).take(codes)
    # Values are held in 32 bits, so one that is written as the cut-off itself may lie a hair beyond it.
    grades *= grades > (3e-7 * np.abs(start / (full - start))).take(codes)
    return np.minimum(grades, 1, out=grades).astype(np.float32)


def stay_grades(cohort: Cohort, vocabulary: Vocabulary) -> sparse.csr_array:
    """(stays, codes): the grades. What was not measured is 0, and so are the codes that are no grades."""
    pieces = []
    for piece in _stay_values(cohort, vocabulary):
        piece.data = graded(piece.data, piece.indices, vocabulary)
        piece.eliminate_zeros()
        pieces.append(piece)
    return sparse.vstack(pieces, format="csr")


def unusable_rows(cohort: Cohort, vocabulary: Vocabulary) -> dict[str, int]:
    """The rows of the vocabulary's measurements that give no grade, by reason."""
    if not vocabulary.grades:
        return {}
    reading, counts = Reading.of(cohort.codes, vocabulary), Counter[str]()
    for events in in_pieces(cohort.events):
        measured = reading.slot[events.code] >= 0
        blank = measured if events.value is None else measured & np.isnan(events.value)
        unconverted, unusable = (
            measured & np.isnan(values) for values in (reading.converted(events), reading.usable(events))
        )
        counts["a measurement with no value"] += int(blank.sum())
        counts["a value in a unit that cannot be converted"] += int((unconverted & ~blank).sum())
        counts["an impossible value"] += int((unusable & ~unconverted).sum())
    return dict(+counts)


def converted_rows(cohort: Cohort, vocabulary: Vocabulary) -> dict[str, int]:
    """The rows whose value is changed to another unit, as a line of the flow."""
    if not (vocabulary.grades and cohort.codes.units):
        return {}
    factor = Reading.of(cohort.codes, vocabulary).factor
    count = int(np.count_nonzero((np.abs(factor - 1) > 0)[cohort.events.code]))
    return {"a value in another unit: converted": count} if count else {}


def learn_grades(cohort: Cohort, patients: np.ndarray) -> dict[int, list[Grade]]:
    """The grades of the cohort's measurements, by position in its codes. `patients` counts each code's.

    A measurement in several units has a code for each: the commonest gets the grades, and the others none.
    Codes that are no measurements are left out of the result.
    """
    if cohort.events.value is None:
        return {}
    codes, min_patients = cohort.codes, max(cohort.options.min_patients, 1)
    found: dict[int, list[Grade]] = {}
    drafts: dict[int, Grade] = {}
    for members in _measurements(cohort, patients):
        found |= {code: [] for code in members}
        if patients[members].sum() >= min_patients:
            main = max(members, key=lambda code: (bool(codes.unit(code)), patients[code]))
            key = codes.keys[main] if codes.keys else codes.codes[main]
            drafts[main] = Grade(
                codes.codes[main],
                key,
                codes.labels[main],
                codes.unit(main),
                0,
                1,
                summary=cohort.options.repeated or "mean",
            )
    if not drafts:
        return found

    def drafted() -> Vocabulary:
        return codes.with_grades(list(drafts), {code: [grade] for code, grade in drafts.items()})

    require_one_unit(cohort, drafted(), (patients >= min_patients) & _is_own_table(cohort))
    medians = {}
    for main, values in zip(list(drafts), _sampled_values(cohort, drafted()), strict=True):
        medians[main] = float(np.median(values)) if len(values) else 0.0
        # Lying from 0 to 1 marks a flag, which is simply present or absent.
        lowest, highest = (
            (0.0, 1.0) if np.isin(values, (0, 1)).all() and len(values) else possible_range(values)
        )
        drafts[main] = replace(drafts[main], lowest=lowest, highest=highest)
    means, patient = (
        stay_values(cohort, drafted()).tocsc(),
        cohort.patients,
    )
    for column, (main, draft) in enumerate(drafts.items()):
        entries = slice(*means.indptr[column : column + 2])
        # Each patient counts once, by the first stay that was measured.
        values = means.data[entries][np.unique(patient[means.indices[entries]], return_index=True)[1]]
        if draft.is_flag:
            found[main] = [draft] * int(np.count_nonzero(values) >= min_patients)
        else:
            sides = cut_offs(values, min_patients, reference_range(draft.name, draft.unit))
            found[main] = [replace(draft, start=a, full=b) for a, b in sides]
    if codes.units:  # rows with no unit beside rows with one; the cut-offs would have stretched to hold both
        usual = {main: [replace(drafts[main], start=at, full=at)] for main, at in medians.items()}
        require_one_scale(cohort, codes.with_grades([main for main in usual if codes.unit(main)], usual))
    return found


def _measurements(cohort: Cohort, patients: np.ndarray) -> Iterator[list[int]]:
    """The codes, one a unit, of each measurement: what has a value in most rows, and is no dose or count."""
    codes, rows, valued = cohort.codes, np.zeros(len(cohort.codes)), np.zeros(len(cohort.codes))
    for events in in_pieces(cohort.events):
        assert events.value is not None
        rows += np.bincount(events.code, minlength=len(codes))
        valued += np.bincount(events.code[~np.isnan(events.value)], minlength=len(codes))
    by_key = defaultdict(list)
    for code, first in enumerate(codes.locate(codes).tolist()):
        if patients[code] and codes.domains[code] not in CODED_DOMAINS:
            by_key[first].append(code)
    return (own for own in by_key.values() if 2 * valued[own].sum() >= rows[own].sum())


def _is_own_table(cohort: Cohort) -> bool:
    """A user can mend an event table. A warehouse has some test in odd units, and it must not stop a study."""
    return cohort.flow.source == "event table"


def require_one_unit(cohort: Cohort, vocabulary: Vocabulary, judged: np.ndarray) -> None:
    """Refuse a measurement with more than stray rows in another unit. `judged` marks the cohort's codes."""
    codes, reading = cohort.codes, Reading.of(cohort.codes, vocabulary)
    strays = np.flatnonzero((reading.slot >= 0) & np.isnan(reading.factor) & judged)
    rows = np.bincount(cohort.events.code, minlength=len(codes)) if len(strays) else np.zeros(0)
    most = MAX_STRAY_SHARE if _is_own_table(cohort) else 0.5
    faults = [
        (vocabulary.grades[reading.slot[code]], codes.unit(code))
        for code in strays.tolist()
        if rows[code] > most * rows[reading.slot == reading.slot[code]].sum()
    ]
    if faults:
        listed = "; ".join(f"{grade.name} from {unit} to {grade.unit}" for grade, unit in faults[:10])
        raise InputError(
            f"there is no known conversion of {listed}{' and more' * (len(faults) > 10)}. Convert the values "
            "to one unit, give each unit its own code, or leave the measurement out with --drop-codes"
        )


def require_one_scale(cohort: Cohort, vocabulary: Vocabulary) -> None:
    """Refuse values that have no unit to convert by, and that lie on another scale than the cut-offs."""
    if not vocabulary.grades or cohort.events.value is None:
        return
    codes, slot = cohort.codes, Reading.of(cohort.codes, vocabulary).slot
    events = _sample(cohort.events)
    order = np.argsort(events.code, kind="stable")
    ends = np.cumsum(np.bincount(events.code, minlength=len(codes)))
    for code, rows in enumerate(np.split(order, ends[:-1])):
        grade = vocabulary.grades[slot[code]] if slot[code] >= 0 else None
        if not grade or grade.is_flag or grade.start <= 0 or (grade.unit and codes.unit(code)):
            continue
        rows = rows[~np.isnan(events.value[rows])]
        if len(np.unique(events.stay[rows])) < MIN_STAYS_FOR_SHIFT:
            continue
        median, top = float(np.median(events.value[rows])), max(grade.start, grade.full)
        lowest = max(min(grade.start, grade.full) / MAX_SHIFT, grade.lowest or 0)
        if 0 < median < lowest or median > min(
            max(MAX_SHIFT * grade.start, 2 * top), grade.highest or np.inf
        ):
            raise InputError(
                f"the values of {grade.name} seem to be in another unit: those with none to convert by have a median "
                f"of {median:.2g}, where about {grade.start:.3g}{f' {grade.unit}'.rstrip()} is usual. "
                "Convert them, or leave the measurement out with --drop-codes"
            )


class _Sample(NamedTuple):
    stay: np.ndarray
    code: np.ndarray
    value: np.ndarray


def _sample(events: Events) -> _Sample:
    """Rows from all over the cohort. They are drawn, since a stride could keep meeting the same test."""
    assert events.value is not None
    rows = np.arange(0, len(events.code), stride := len(events.code) // MAX_VALUES_FOR_LIMITS + 1)
    rows = np.minimum(rows + np.random.default_rng(0).integers(stride, size=len(rows)), len(events.code) - 1)
    return _Sample(owners_at(events.offsets, rows), events.code[rows], events.value[rows])


def _sampled_values(cohort: Cohort, vocabulary: Vocabulary) -> list[np.ndarray]:
    """Each code's values, from a sample of the rows."""
    reading, sample = Reading.of(cohort.codes, vocabulary), _sample(cohort.events)
    values = reading.converted(sample)
    slot, values = reading.slot[sample.code][~np.isnan(values)], values[~np.isnan(values)]
    ends = np.cumsum(np.bincount(slot, minlength=len(vocabulary)))
    return np.split(values[np.argsort(slot.astype(np.min_scalar_type(len(ends))), kind="stable")], ends[:-1])


def possible_range(values: np.ndarray) -> tuple[float | None, float | None]:
    """The limits beyond which a value is a slip, a loose lead or a code for "missing"; None for no limit.

    A positive measurement's tails are taken in ratios, so that a skewed test keeps its true extremes.
    """
    if len(values) < MIN_VALUES_FOR_LIMITS:
        return None, None
    levels = np.unique(values)
    if len(levels) >= MIN_LEVELS_FOR_SENTINEL and levels[0] < 0 <= levels[1]:  # such as -1 or -999
        values = values[values >= 0]
    ordered, outer = np.sort(values).astype(float), max(len(values) // 100, 1)
    low, median, high = ordered[[outer, len(ordered) // 2, -1 - outer]]
    if low == high:
        return None, None
    if low < 0:
        reach = 2 * MAX_TAILS * (high - low)
        return _rounded(low - reach, reach), _rounded(high + reach, reach)
    if median == 0:
        return 0.0, None
    # A tail that ends at a floor or a ceiling says nothing of how far values may go, so the longer one counts.
    factor = np.clip(max(high / median, median / low if low else np.inf) ** MAX_TAILS, *LIMIT_FACTORS)
    lowest = 0.0 if factor == LIMIT_FACTORS[1] else _rounded(low / factor, low / factor)
    return lowest, _rounded(high * factor, high * factor)


def cut_offs(values: np.ndarray, min_patients: int, normal: Range | None = None) -> list[tuple[float, float]]:
    """The start and the full point of the high side and of the low, for those that are no healthy side.

    `values` has one entry a patient. A cut-off is the rounded mean of `min_patients` neighbouring values,
    with as many patients at or beyond it, so it is nobody's own value. Where the `normal` range is known,
    it gives the sides and their starts.
    """
    n, width = len(values), min_patients
    if n < 3 * width:
        return []
    ordered = np.sort(values)

    def point(share: float, sign: int) -> float:
        first = max(round(share * n) - width // 2, width - 1)
        return float(ordered[::-sign][first : first + width].mean())

    if normal:
        sides = []
        for limit, sign in ((normal[1], 1), (normal[0], -1)):
            if limit is not None:
                full = point(np.mean(sign * (values - limit) > 1e-5 * limit) * GRAVE_SHARE, sign)
                if (gap := sign * (full - limit)) > 1e-5 * limit:
                    sides.append((limit, _rounded(full, gap)))
        return sides
    median, low, high = float(np.median(ordered)), point(FULL_SHARE, -1), point(FULL_SHARE, 1)
    # A log-normal test, such as urine output, is short of room below only because it cannot be negative.
    floored = median - low < MIN_TAIL_RATIO * (high - median) and (low <= 0 or median / low < high / median)
    capped = high - median < MIN_TAIL_RATIO * (median - low)
    sides = []
    for sign in [1] * (not capped) + [-1] * (not floored):
        # The later choices serve scores and flags, where many patients share one value.
        for shares in ((START_SHARE, FULL_SHARE), (0.5, FULL_SHARE), (0.5, 0)):
            start, full = (point(share, sign) for share in shares)
            if (gap := sign * (full - start)) > 1e-5 * abs(start):
                sides.append((_rounded(start, min(gap, abs(start) or gap)), _rounded(full, gap)))
                break
    return sides


def _rounded(value: float, scale: float) -> float:
    """To the power of ten that is a fifth to a fiftieth of `scale`."""
    return round(float(value), -int(np.floor(np.log10(scale / 5)))) + 0.0

"""Columns of measurements to numbers.

DuckDB reads plain numbers. Other spellings are parsed after the scan, once for each distinct text, since only
a whole column shows whether the comma of 1,250 marks decimals or thousands.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.sources.session import BLANKS, NullWords

# Perhaps a limit such as "<", the digits, an exponent, and a laboratory's flag such as "H" or a per cent sign.
_WRITTEN = re.compile(
    r"(?P<limit>[<>≤≥]=?|=[<>])?[= ]*(?P<sign>[-+]?)(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?|[\d.,]*\d[.,]?)"
    r"(?P<exponent>e[-+]?\d+)? *(?:%|\*+|\(?(?:hh?|ll?)\)?)?"
)
# A unit after the number. Other letters make it a word, as in stage 3b.
_UNIT = re.compile(r"(?i)(?<=\d)\s*([a-zµμ]*/[a-zµμ][\w/.]*|mm ?hg|kpa|bpm|fl|pg|kg|lbs?|cm|ml|sec|° ?[cf])$")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}


def parse_numbers(
    texts: Sequence[str],
    nulls: NullWords,
    place: str,
    *,
    has_fractions: bool = False,
    has_whole: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The number of each distinct text of a column, or NaN, and which texts mean no value.

    A limit such as "<0.01" is read as the limit. `has_fractions` says that other cells have a decimal point,
    and `has_whole` that some have none.
    """
    plain = [
        unicodedata.normalize("NFKC", _UNIT.sub("", text.strip())).replace("−", "-").lower() for text in texts
    ]
    words = {*BLANKS, *map(str.lower, nulls.of_column())}
    blank = np.array([text in words or text.startswith("#") for text in plain], dtype=bool)
    found = {i: match for i, text in enumerate(plain) if not blank[i] and (match := _WRITTEN.fullmatch(text))}
    shown = {_decimal_mark(match["digits"]) for match in found.values()} | {"." if has_fractions else ""}
    shown.discard("")
    numbers = np.full(len(texts), np.nan)
    for i, match in found.items():
        digits = re.sub("[ '’]", "", match["digits"])
        mark = _decimal_mark(digits) or ("," if shown == {","} else ".")
        # A program that writes a fraction as 1.250 writes no whole number without a point.
        doubted = len(shown) != 1 if "," in digits else not shown and has_whole and digits.endswith("0")
        if doubted and not digits.isdigit() and not _decimal_mark(digits):
            sign = "comma" if "," in digits else "point"
            raise InputError(
                f"{place}: {texts[i]!r} could have a decimal {sign} or a thousands separator; "
                "export the numbers without separators, and with a decimal point"
            )
        whole, _, fraction = digits.partition(mark)
        other = _OTHER_MARK[mark]
        if not fraction.strip("0123456789") and (other not in whole or _GROUPED[other].fullmatch(whole)):
            numbers[i] = float(
                f"{match['sign']}{whole.replace(other, '')}.{fraction}{match['exponent'] or ''}"
            )
    blank |= np.isin(numbers, nulls.numbers)
    return np.where(blank | np.isinf(numbers), np.nan, numbers), blank


def _decimal_mark(digits: str) -> str:
    """The decimal mark that these digits prove, or "" for such as 12 and 1,250."""
    marks = re.findall("[.,]", digits)
    if not marks:
        return ""
    if _GROUPED[marks[-1]].fullmatch(digits):
        return _OTHER_MARK[marks[-1]] if len(marks) > 1 else ""
    return marks[-1] if marks.count(marks[-1]) == 1 else ""


class NumberReader:
    """Reads one column of values, batch by batch. The arrays are complete after `settle`."""

    def __init__(self, nulls: NullWords, place: str) -> None:
        self._nulls, self._place = nulls, place
        self.units: dict[str, str] = {}  # of the texts such as "1.4 mg/dL"
        self._batches: list[tuple[np.ndarray, np.ndarray, pa.DictionaryArray | None]] = []

    @staticmethod
    def number(cell: str, kind: str) -> str:
        """SQL for the plain number in a cell of the SQL type `kind`."""
        number = f"TRY_CAST({cell} AS FLOAT)"
        # Beside decimal commas, 1.250 is over a thousand. A cast would also read 1_2 as 12.
        plain = f"CASE WHEN NOT ({cell} LIKE '%.___' OR contains({cell}, '_')) THEN {number} END"
        return plain if kind == "VARCHAR" else number

    @staticmethod
    def text(cell: str, kind: str, number: str) -> str:
        """SQL for the text that `number` has left unread."""
        return f"CASE WHEN {number} IS NULL THEN {cell} END" if kind == "VARCHAR" else "NULL::BOOLEAN"

    def read(self, number: pa.Array, text: pa.Array) -> np.ndarray:
        """The values of a batch, with NaN where there is none."""
        values = number.to_numpy(zero_copy_only=False, writable=True)
        values[np.isinf(values) | np.isin(values, np.array(self._nulls.numbers, np.float32))] = np.nan
        waiting = np.asarray(pc.indices_nonzero(text.is_valid()))
        self._batches.append(
            (values, waiting, text.drop_null().dictionary_encode() if len(waiting) else None)
        )
        return values

    def settle(self, cleaned: Counter[str]) -> Iterator[tuple[int, np.ndarray, pa.DictionaryArray]]:
        """Parse the texts that waited.

        Yields
        ------
        For each batch with results in words or with `units`: its number, those rows and their texts.
        """
        spellings = [texts.dictionary for _, _, texts in self._batches if texts is not None]
        if not spellings:
            return
        distinct = pc.unique(pa.concat_arrays(spellings))
        has_fractions = any((values % 1 > 0).any() for values, _, _ in self._batches)
        has_whole = any((values % 1 == 0).any() for values, _, _ in self._batches)
        numbers, blank = parse_numbers(
            distinct.to_pylist(), self._nulls, self._place, has_fractions=has_fractions, has_whole=has_whole
        )
        numbers[abs(numbers) > np.finfo(np.float32).max] = np.nan
        self.units = {
            text: unit[1]
            for text in distinct.filter(~np.isnan(numbers)).to_pylist()
            if (unit := _UNIT.search(text.strip()))
        }
        with_unit = np.asarray(pc.is_in(distinct, pa.array(self.units, distinct.type)))
        limit = np.asarray(pc.match_substring_regex(distinct, "[<>≤≥]")) & ~np.isnan(numbers)
        for number, (values, rows, texts) in enumerate(self._batches):
            if texts is None:
                continue
            at = pc.index_in(texts.dictionary, distinct).to_numpy()[texts.indices]
            values[rows] = numbers[at]
            if n_limits := int(limit[at].sum()):
                cleaned["values such as <0.01 or >200, read as that limit"] += n_limits
            if (worded := (np.isnan(numbers) & ~blank | with_unit)[at]).any():
                yield number, rows[worded], texts.filter(worded)

"""What the codes of a user's table are: measurements, plain codes, or facts of the stay such as its sex."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.records import MEASUREMENT, RawCode
from phenoloom.core.vocabulary import DRUG_DOMAINS
from phenoloom.sources.scan import Scanner
from phenoloom.sources.session import NO, plain_name

ONE_DOMAIN = "event"
NO_CODE = RawCode("", "", "", "no code", "", "")  # holds the place of a row that only bears an outcome
SAYS_NO = "a flag or result that says no, negative or normal"
_NEGATIVE = {*NO, "negative", "neg", "normal", "absent", "not_detected", "non_reactive", "unchecked", "none"}
# A number beside one of these is a dose, a count or a rank, and what matters is that the code is there.
_NEVER_MEASURED = {
    *DRUG_DOMAINS,
    "diagnosis",
    "diagnoses",
    "condition",
    "conditions",
    "procedure",
    "procedures",
}
_SEX, _AGE = ("sex", "gender"), ("age",)


def domain_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or ONE_DOMAIN


@cache
def system_name(text: str) -> str:
    icd = re.fullmatch(r"(?i)(?:icd[-_ ]?)?(9|10)(?:[-_ ]?cm)?", text)
    return f"ICD{icd[1]}" if icd else text


def says_no(result: str) -> bool:
    return result[:1] not in "<>" and plain_name(result) in _NEGATIVE


def with_stated_facts(scanner: Scanner, subjects: pa.Table) -> pa.Table:
    """`subjects` with the age and the sex that rows such as "Age, 54" give, where no column does."""
    if all(rows.value is None for rows in scanner.batches):
        return subjects
    codes = list(scanner.codes)
    tests = [plain_name(codes[_test(scanner, i)].code) for i in range(len(codes))]
    for column, names in (("age", _AGE), ("sex", _SEX)):
        own = np.isin(tests, names)
        if column in subjects.column_names or not own.any():
            continue
        code, value = np.full(len(subjects), -1), np.full(len(subjects), np.nan, np.float32)
        worded = np.isin(np.arange(len(codes)), list(scanner.results))
        for rows in reversed(scanner.batches):  # so that the first row stands
            if rows.value is not None:
                at = np.flatnonzero(own[rows.code])[::-1]
                at = at[worded[rows.code[at]] | ~np.isnan(rows.value[at])]
                code[rows.subject[at]], value[rows.subject[at]] = rows.code[at], rows.value[at]
        if (code < 0).all():
            continue
        stated = pa.array(code, mask=code < 0)
        words = pa.array([scanner.results.get(i, (i, ""))[1] for i in range(len(codes))]).take(stated)
        numbers = pa.array(value, from_pandas=True).cast(pa.string())
        subjects = subjects.append_column(column, pc.coalesce(numbers, words, ""))
        if column == "age" and "age_unit" not in subjects.column_names:
            units = pa.array([raw.unit for raw in codes]).take(stated)
            subjects = subjects.append_column("age_unit", units.fill_null(""))
    return subjects


def _test(scanner: Scanner, position: int) -> int:
    return scanner.results[position][0] if position in scanner.results else position


def final_codes(
    scanner: Scanner, domains: Mapping[str, str], unnamed: Collection[str], id_columns: Collection[str]
) -> list[RawCode]:
    """Recode the rows, so that each code is a measurement with a value in every row, or has none at all.

    `domains` renames domains. Measurements leave the `unnamed` ones, which only a file's name gave, for
    their own. Rows that are neither are dropped and counted.
    """
    scanned = list(scanner.codes)
    if not domains and NO_CODE not in scanner.codes and all(rows.value is None for rows in scanner.batches):
        return scanned
    # A row's case is twice its code, and one more if it has a value.
    counts = np.zeros(2 * len(scanned), np.int64)
    for rows in scanner.batches:
        rows.code = 2 * rows.code + (False if rows.value is None else ~np.isnan(rows.value))
        counts += np.bincount(rows.code, minlength=len(counts))
    has_results: defaultdict[tuple[str, str], bool] = defaultdict(bool)
    for i in range(len(scanned)):
        test = scanned[_test(scanner, i)]
        domain = domains.get(test.domain, test.domain)
        has_results[domain, test.code] |= bool(counts[2 * i + 1]) or i in scanner.results

    codes: dict[RawCode, int] = {}
    position, measured = np.full(len(counts), -1, np.int32), np.zeros(len(counts), bool)
    for case in np.flatnonzero(counts).tolist():
        i, has_value = divmod(case, 2)
        raw, test, reason = scanned[i], scanned[_test(scanner, i)], ""
        domain = domains.get(raw.domain, raw.domain)
        if not test.domain:  # `NO_CODE`, in any unit
            reason = "no code"
        elif raw.domain in _NEVER_MEASURED or not has_results[domain, test.code]:
            raw = test
            if has_value or i in scanner.results:
                scanner.clock.cleaned[f"values of {domain} rows, which are read as codes"] += int(
                    counts[case]
                )
        elif plain_name(test.code) in id_columns:
            reason = "the id again"
        elif plain_name(test.code) in _SEX:
            reason = "the sex, which describes the stay"
        elif has_value:
            domain, measured[case] = MEASUREMENT if raw.domain in unnamed else domain, True
        elif i not in scanner.results:
            reason = "a measurement with no value"
        elif says_no(scanner.results[i][1]):
            reason = SAYS_NO
        if reason:
            scanner.dropped[reason] += int(counts[case])
        else:
            raw = raw._replace(part=domain, domain=domain, unit=raw.unit if measured[case] else "")
            position[case] = codes.setdefault(raw, len(codes))

    ignored = (position >= 0) & ~measured & (np.arange(len(counts)) % 2 == 1)
    for rows in scanner.batches:
        if not measured.any():
            rows.value = None
        elif rows.value is not None and ignored.any():
            rows.value[ignored[rows.code]] = np.nan
        rows.code = position.take(rows.code)
        if rows.code.min(initial=0) < 0:
            rows.keep(rows.code >= 0)
    return list(codes)

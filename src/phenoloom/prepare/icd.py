"""Reading ICD codes, and their titles and groups by the tables of CMS, NCHS and AHRQ in `icd_tables/`."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from importlib.resources import files
from math import log
from typing import NamedTuple

import pyarrow.parquet as pq

from phenoloom.core.vocabulary import DRUG_DOMAINS

DIAGNOSES, PROCEDURES = ("ICD9", "ICD10"), ("ICD9Proc", "ICD10PCS")
_SHAPES = {
    "ICD9": re.compile(r"(\d{3}|V\d\d|E\d{3})(\.?\d{1,2})?"),
    "ICD10": re.compile(r"[A-Z]\d[\dA-Z](\.?[\dA-Z]{1,4})?"),
    "ICD9Proc": re.compile(r"\d\d(\.?\d{1,2})?"),
    "ICD10PCS": re.compile(r"[\dA-Z]{7}"),
}
_SYSTEM = r"(?:ICD|CIM|CIE)[-_ ]?(9|10)[-_ ]?([A-Z]*)"
# A code may begin with its system. After it come daggers, asterisks, and the fillers of a fixed width.
_WRITTEN = re.compile(
    rf"(?:{_SYSTEM}[:/]+)?[†*]?(\w{{3}}(?=\.?X$|\.$)|\w{{2,7}}(?:\.\w{{1,4}})?)(?:\.?X|\.)?(?:\.?[-†‡+*! ]+)?"
)
_OF_PROCEDURES = re.compile(r"proc|surg|operat|intervention|^p[crx](?![a-z])")
_OF_DIAGNOSES = re.compile(r"diag|dx|icd|condition|problem|disease|comorb|cause")

# The share of all texts of a system's shape that are codes, by their length; the last holds for longer ones.
_BY_CHANCE = {
    "ICD9": {3: 0.9, 4: 0.55, 5: 0.1},
    "ICD10": {3: 0.75, 4: 0.4, 5: 0.1},
    "ICD9Proc": {2: 0.99, 3: 0.3, 4: 0.4},
    "ICD10PCS": {7: 0.001},
}
_UNLISTED = 0.15  # of real codes beyond their category: national editions have some that the US tables lack
_UNLISTED_CATEGORIES = 0.02
# Evidence is a log likelihood ratio. Less is needed the more reason there is to expect ICD codes.
_EVIDENCE_OF_DOTS = 6.0
_MIN_EVIDENCE, _MIN_EVIDENCE_IF_NAMED, _MIN_EVIDENCE_IF_ASKED = 5.0, 0.4, -3.0
_MIN_SHAPED_SHARE = 0.1  # below it, the few with an ICD shape are the short ones among other numbers


class Code(NamedTuple):
    """An ICD code in capitals, without its dot."""

    system: str
    text: str

    @property
    def version(self) -> int:
        return 10 if "10" in self.system else 9

    @property
    def category(self) -> "Code":
        external_cause = self.system == "ICD9" and self.text[0] == "E"
        return self._replace(text=self.text[: 2 if self.system == "ICD9Proc" else 3 + external_cause])

    def __str__(self) -> str:
        return f"ICD{self.version}:{self.text}"


class _Candidate(NamedTuple):
    """A text with the systems whose shape it has. `stated` is whether its source says that it is ICD."""

    text: str
    systems: tuple[str, ...]
    dotted: bool
    stated: bool

    def listed_in(self) -> list[str]:
        return [system for system in self.systems if self.text in column(system, "title")]


@cache
def column(table: str, name: str) -> dict[str, str]:
    """One column of a table, by code, in the order of the codes."""
    with files(__package__).joinpath("icd_tables", f"{table}.parquet").open("rb") as file:
        rows = pq.ParquetFile(file).read(["code", name], use_threads=False).drop_null()
    return dict(zip(*(values.to_numpy(zero_copy_only=False) for values in rows.columns), strict=True))


@cache
def _codes_with(table: str, name: str) -> list[str]:
    return list(column(table, name))


def values_below(code: Code, name: str) -> list[str]:
    """The values in a column of a code and of all the codes that it heads."""
    codes, values = _codes_with(code.system, name), column(code.system, name)
    return [
        values[each] for each in codes[bisect_left(codes, code.text) : bisect_left(codes, code.text + "~")]
    ]


def bare(written: str) -> str:
    """A code of any version without its dot and marks, or "" if `written` cannot be one."""
    match = _WRITTEN.fullmatch(written.upper())
    return match[3].replace(".", "") if match else ""


def read(
    domain: str, written: Sequence[tuple[str, str]], *, asked: bool = False, earlier: Collection[str] = ()
) -> list[Code | None]:
    """Read the distinct codes of one domain, each given as its stated system, or "", and its text.

    Which systems the domain holds is settled from all of its codes together, since E and V codes exist in
    both versions, and since local codes can look like ICD's. `asked` is whether the user has said that they
    are ICD codes. `earlier` holds the systems of a model's training data, which stand unless others show.

    Returns
    -------
    One `Code` for each, or None for what is no ICD code or could be either of two.
    """
    kinds = _kinds(domain)
    candidates = [_candidate(system, text, kinds) for system, text in written]
    shaped = [each for each in candidates if each]
    needed = _MIN_EVIDENCE_IF_NAMED if len(kinds) == 2 else _MIN_EVIDENCE
    if asked or earlier or any(each.stated for each in shaped):
        needed = _MIN_EVIDENCE_IF_ASKED
    elif len(shaped) < _MIN_SHAPED_SHARE * len(written) or _numbered_serially(shaped):
        return [None] * len(written)
    systems = _systems(shaped, kinds, needed)
    if systems <= set(earlier):
        systems = set(earlier)
    return [each and _settled(each, systems, open_to_any=needed < _MIN_EVIDENCE) for each in candidates]


def _kinds(domain: str) -> tuple[str, ...]:
    if domain in DRUG_DOMAINS:
        return ()
    if _OF_PROCEDURES.search(domain):
        return PROCEDURES
    return DIAGNOSES if _OF_DIAGNOSES.search(domain) else DIAGNOSES + PROCEDURES


def _candidate(system: str, written: str, kinds: Sequence[str]) -> _Candidate | None:
    if not (match := _WRITTEN.fullmatch(written.upper())):
        return None
    version, edition, text = match.groups()
    if system:
        if not (stated := re.fullmatch(_SYSTEM, system.upper())):
            return None
        version, edition = stated.groups()
    if version:
        kinds = PROCEDURES if edition in ("PCS", "PROC") else kinds
        kinds = [kind for kind in kinds if version in kind]
    systems = tuple(kind for kind in kinds if _SHAPES[kind].fullmatch(text))
    return _Candidate(text.replace(".", ""), systems, "." in text, bool(version)) if systems else None


def _numbered_serially(shaped: Sequence[_Candidate]) -> bool:
    """Whether these are a local list such as D01, D02, D03. Real tables have gaps."""
    numbers = defaultdict(set)
    for each in shaped:
        if each.dotted or not (match := re.fullmatch(r"(\D?)(\d+)", each.text)):
            return False
        numbers[match[1]].add(int(match[2]))
    count = sum(map(len, numbers.values()))
    span = sum(max(each) - min(each) + 1 for each in numbers.values())
    return count >= max(3 * len(numbers), 0.95 * span)


def _systems(shaped: Iterable[_Candidate], kinds: Sequence[str], needed: float) -> set[str]:
    """Take the system with the most evidence, then any other with enough in the codes that are left."""
    left, systems = [each for each in shaped if len(each.listed_in()) < 2], set[str]()
    while evidence := {
        system: _evidence(system, own)
        for system in kinds
        if system not in systems and (own := [each for each in left if system in each.systems])
    }:
        best = max(evidence, key=evidence.__getitem__)
        # A second system must list a code of its own, or any typing error would bring it in.
        if evidence[best] < needed or (systems and not any(best in each.listed_in() for each in left)):
            break
        systems.add(best)
        left = [each for each in left if best not in each.listed_in()]
    return systems


def _evidence(system: str, candidates: Sequence[_Candidate]) -> float:
    """How much likelier these texts are as codes of `system` than as arbitrary ones of the same shape."""
    titles, by_length = column(system, "title"), _BY_CHANCE[system]
    total = _EVIDENCE_OF_DOTS * any(each.dotted for each in candidates)
    for each in candidates:
        chance = by_length[min(len(each.text), max(by_length))]
        unlisted = _UNLISTED_CATEGORIES if len(each.text) == min(by_length) else _UNLISTED
        total += log((1 - unlisted) / chance if each.text in titles else unlisted / (1 - chance))
    return total


def _settled(candidate: _Candidate, systems: set[str], open_to_any: bool) -> Code | None:
    """The one reading that is left by the table's systems, then by being listed, then by being billable."""
    codes = [Code(system, candidate.text) for system in candidate.systems if system in systems]
    if not codes and (candidate.stated or (open_to_any and not systems and len(candidate.listed_in()) > 1)):
        codes = [Code(system, candidate.text) for system in candidate.systems]
    if len(codes) > 1:
        codes = [code for code in codes if code.text in column(code.system, "title")] or [
            code for code in codes if title(code.category)
        ]
    if len(codes) > 1:
        codes = [code for code in codes if len(values_below(code, "title")) == 1]
    return codes[0] if len(codes) == 1 else None


def with_headings(code: Code) -> list[Code]:
    """A code, and the headings above it up to its category."""
    return [code._replace(text=code.text[:n]) for n in range(len(code.text), len(code.category.text) - 1, -1)]


def title(code: Code) -> str:
    """The agency's title of a code or heading, or ""."""
    return column(code.system, "title").get(code.text, "")


def _nearest_values(code: Code, name: str) -> list[str]:
    """The code's value; for a heading, those below it; for a code newer than the table, its heading's."""
    if own := column(code.system, name).get(code.text):
        return [own]
    return next((values for each in with_headings(code) if (values := values_below(each, name))), [])


def _agreed(values: Iterable[str]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def ccs(code: Code) -> str | None:
    """The number of a diagnosis's Clinical Classifications Software category, unless it spans several."""
    return _agreed(_nearest_values(code, "ccs"))


def icd9_equivalents(code: Code) -> list[Code]:
    """The ICD-9 diagnoses that a diagnosis may stand for, by the General Equivalence Mappings.

    Of several, those that AHRQ puts in the code's own category are preferred: J44.1 is no asthma.
    """
    if code.system == "ICD9":
        return [code]
    nines = [Code("ICD9", text) for texts in _nearest_values(code, "icd9") for text in texts.split()]
    group = ccs(code)
    return [nine for nine in nines if group and ccs(nine) == group] or nines


def as_icd9(code: Code, *, category: bool = False) -> Code | None:
    """The ICD-9 code, or category, on which all of a diagnosis's equivalents agree."""
    text = _agreed((nine.category if category else nine).text for nine in icd9_equivalents(code))
    return Code("ICD9", text) if text else None

"""The rules of `--group` that need no counts: what each makes of one raw code."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from phenoloom.core.errors import InputError
from phenoloom.core.records import RawCode
from phenoloom.core.vocabulary import DRUG_DOMAINS
from phenoloom.prepare import icd
from phenoloom.prepare.drug_names import drug_name, looks_like_a_product
from phenoloom.prepare.grouping_format1 import written

ICD_RULES = ("icd", "ccs", "category", "icd9", "icd9-category")
RULE = re.compile(rf"{'|'.join(ICD_RULES)}|auto|none|map|ingredient|name|prefix:0*[1-9]\d*|ancestor:.+", re.I)
RULE_CHOICES = (
    "none, icd, category, ccs, icd9, icd9-category, ingredient, name, prefix:N, ancestor:LEVEL or a map file"
)
_ATC = re.compile(r"[a-z]\d\d[a-z]{1,2}(\d\d)?", re.I)
_CODE_LIKE = re.compile(r"\S*[\d.]\S*")


class Group(NamedTuple):
    """What a rule makes of one raw code."""

    key: str  # shared by all spellings
    text: str
    title: str = ""  # from an agency or a dictionary
    label: str = ""  # from the rows, so perhaps about one patient
    missed: bool = False  # the rule had no group for it


@dataclass
class Domain:
    """The raw codes of one domain, with their positions in `Records.codes` and their readings as ICD."""

    name: str
    members: list[int]
    raws: list[RawCode]
    readings: list[icd.Code | None] = field(default_factory=list)

    @property
    def systems(self) -> list[str]:
        return sorted({code.system for code in self.readings if code})

    def ungrouped(self, n: int, *, missed: bool = False) -> Group:
        """A code by itself. The spellings of an ICD code are one."""
        raw, code = self.raws[n], self.readings[n]
        if code is None:
            return Group(self.key(written(raw)), written(raw), "", raw.label, missed)
        title = icd.title(code)
        if not title and code.system == "ICD10":  # other editions, and later years, divide headings further
            heading = next(filter(None, map(icd.title, icd.with_headings(code))), "")
            title = heading and f"{heading} ({raw.code})"
        return Group(f"{code.system}:{code.text}", written(raw), title, raw.label, missed)

    def named(self, text: str, title: str = "") -> Group:
        return Group(self.key(text), text, title)

    def key(self, text: str) -> str:
        """Letter case tells codes apart, as in Read's di1a. and di1A., but not drug names or ATC codes."""
        caseless = self.name in DRUG_DOMAINS and (not _CODE_LIKE.fullmatch(text) or _ATC.fullmatch(text))
        return text.casefold() if caseless else text


def by_icd(domain: Domain, n: int, kind: str) -> Group:
    code = domain.readings[n]
    if code is None or kind in ("icd", "auto"):
        return domain.ungrouped(n, missed=kind != "icd")
    if kind != "category" and code.system in icd.PROCEDURES:
        return domain.ungrouped(n, missed=True)
    if kind == "ccs":
        number = icd.ccs(code)
        if number is None:
            return domain.ungrouped(n, missed=True)
        return domain.named(f"CCS:{number}", icd.column("CCS", "title")[number])
    group = code.category if kind == "category" else icd.as_icd9(code, category=kind != "icd9")
    if group is None:
        return domain.ungrouped(n, missed=True)
    label = domain.raws[n].label if group == code and not icd.title(group) else ""
    return Group(f"{group.system}:{group.text}", str(group), icd.title(group), label)


def by_prefix(domain: Domain, n: int, length: int) -> Group:
    raw, code = domain.raws[n], domain.readings[n]
    whole = code.text if code else raw.code.replace(".", "")
    title = icd.title(code._replace(text=whole[:length])) if code else ""
    group = domain.named(written(raw._replace(code=whole[:length])), title)
    return group._replace(label=raw.label * (len(whole) <= length))


def by_name(domain: Domain, n: int) -> Group:
    """A gentle `ingredient`, for a column that may hold codes: only a product's name is changed."""
    raw = domain.raws[n]
    if raw.system or not looks_like_a_product(raw.code):
        return domain.ungrouped(n)
    return domain.named(drug_name(raw.code))


def by_map(domain: Domain, code_map: Mapping[str, str]) -> Callable[[int], Group]:
    """Look codes up as written, and failing that in any spelling that the map gives one group."""
    prefix = f"{domain.name}/"
    groups = {key.removeprefix(prefix): group for key, group in code_map.items() if key.startswith(prefix)}
    by_key, by_code = defaultdict(set), defaultdict(set)
    for text, group in groups.items():
        by_key[domain.key(text)].add(group)
        by_code[icd.bare(text)].add(group)

    def mapped(n: int) -> Group:
        raw, code = domain.raws[n], domain.readings[n]
        alike = by_code[code.text] if code else by_key[domain.key(raw.code)]
        group = groups.get(written(raw)) or groups.get(raw.code) or (min(alike) if len(alike) == 1 else "")
        return domain.named(group) if group else domain.ungrouped(n, missed=True)

    return mapped


def check_fit(domain: Domain, rule: str, groups: Sequence[Group]) -> None:
    """Refuse a grouping that was asked for and would do nothing."""
    name, example = domain.name, min(map(written, domain.raws))
    if rule == "map" and all(group.missed for group in groups):
        raise InputError(f"the code map for {name} holds none of its codes, such as {example}")
    if rule in ICD_RULES and not domain.systems:
        raise InputError(f"--group {name}={rule} needs ICD codes, but {name} has codes such as {example}")
    if rule in ICD_RULES and rule not in ("icd", "category") and set(domain.systems) <= set(icd.PROCEDURES):
        raise InputError(f"{rule} groups diagnoses; for {name} use category, prefix:N or a map file")

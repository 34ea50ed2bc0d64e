"""The grouping that models of format 1 were fitted with, by which they still score. It must never change."""

import re
from collections import Counter
from collections.abc import Mapping

from phenoloom.core.records import RawCode
from phenoloom.prepare import icd
from phenoloom.prepare.drug_names import drug_name, looks_like_a_product

_SHAPE = re.compile(r"(\d{3}|[A-Z]\d[\dA-Z])\.?[\dA-Z]{0,4}|E\d{3}\.?\d?")
_NOT_YET_IN_ICD10 = ("E8382", "E8810", "E8811")  # ICD-9 codes that ICD-10-CM has since used too
_SALTS = frozenset(
    """hcl hydrochloride hbr sodium sod na potassium calcium magnesium sulfate bisulfate citrate tartrate
    bitartrate succinate succ fumarate maleate mesylate besylate acetate bromide phosphate gluconate oxalate
    hyclate propionate lactate""".split()  # noqa: SIM905
)
_MINERALS = (
    "sodium",
    "potassium",
    "calcium",
    "magnesium",
    "ferrous",
    "zinc",
    "barium",
    "aluminum",
    "lithium",
    "iron",
)


def group(raw: RawCode, rule: str, code_map: Mapping[str, str]) -> str | None:
    """The text of a code's group, or None if it stayed as written."""
    kind, _, length = rule.partition(":")
    if kind == "map":
        return code_map.get(f"{raw.domain}/{written(raw)}") or code_map.get(f"{raw.domain}/{raw.code}")
    if kind.lower() == "prefix":
        return written(raw._replace(code=raw.code.replace(".", "")[: int(length)]))
    if kind in ("ccs", "category", "icd9", "icd9-category"):
        return _by_icd(raw, kind)
    if raw.system:
        return code_map.get(f"{raw.domain}/{written(raw)}") if kind == "ingredient" else None
    if kind == "ingredient" or (kind == "name" and looks_like_a_product(raw.code, _SALTS)):
        return drug_name(raw.code, _without_salts)
    return None


def written(raw: RawCode) -> str:
    return f"{raw.system}:{raw.code}" if raw.system else raw.code


def _without_salts(words: list[str]) -> list[str]:
    return words if words[0] in _MINERALS else [word for word in words if word not in _SALTS] or words


def _by_icd(raw: RawCode, kind: str) -> str | None:
    text = raw.code.replace(".", "").upper()
    system = raw.system or _system(raw.code, text)
    if system not in icd.DIAGNOSES:
        return None
    if "proc" in raw.domain:
        return written(raw._replace(code=text[: 2 if system == "ICD9" else 3]))
    code = icd.Code(system, text)
    if kind == "category":
        return str(code.category)
    nines = [text]
    if system == "ICD10":
        found = (_own_or_below(each, "icd9") for each in icd.with_headings(code))
        nines = " ".join(next(filter(None, found), [])).split()
    if kind == "ccs":
        return _commonest(
            [f"CCS:{each}" for nine in nines for each in _own_or_below(icd.Code("ICD9", nine), "ccs")]
        )
    codes = [icd.Code("ICD9", nine) for nine in nines]
    return _commonest([str(nine if kind == "icd9" else nine.category) for nine in codes])


def _own_or_below(code: icd.Code, name: str) -> list[str]:
    if own := icd.column(code.system, name).get(code.text):
        return [own]
    values = icd.values_below(code, name) if len(code.text) >= 3 else []
    return sorted(values, key=int) if name == "ccs" else values


def _system(code: str, text: str) -> str | None:
    if not _SHAPE.fullmatch(code.upper()):
        return None
    nine, ten, category = (
        bool(icd.values_below(icd.Code(*each), "title"))
        for each in (("ICD9", text), ("ICD10", text), ("ICD10", text[:3]))
    )
    if text[0].isdigit() or code.find(".") == 4:
        return "ICD9" if nine else None
    if nine and not (text[0] == "E" and code.find(".") == 3):
        return "ICD10" if ten and text[0] != "V" and text not in _NOT_YET_IN_ICD10 else "ICD9"
    return "ICD10" if ten or category else None


def _commonest(values: list[str]) -> str | None:
    """Of equals, the last."""
    return Counter(reversed(values)).most_common(1)[0][0] if values else None

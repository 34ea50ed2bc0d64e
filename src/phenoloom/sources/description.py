"""A source as data: the TOML form that `docs/standard-sources.md` explains."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from phenoloom.core.errors import InputError
from phenoloom.sources.session import literal, plain_name

BUILT_IN = ("eicu", "mimic-iii", "mimic-iv", "omop", "meds")
NORMAL, IMPOSSIBLE = "a normal value", "an impossible value"  # in place of a finding
ROW_FIELDS = (
    "patient_id",
    "stay_id",
    "system",
    "code",
    "label",
    "time",
    "end",
    "known",
    "cancelled",
    "drop",
    "timing",
)
PERSON_FIELDS = ("patient_id", "age", "birth", "sex", "site", "split")
STAY_FIELDS = (*PERSON_FIELDS, "stay_id", "start", "end", "order", "next_start")


def _text(*keys: str) -> dict[str, Any]:
    """Keys that hold text. A time may be a list, of which the first with a value is taken."""
    return {key: str | list if key in ("time", "start", "end", "known") else str for key in keys}


# The keys of each section with their types, and the keys that it must have.
_SECTIONS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "": (
        _text("title", "time_unit", "clock")
        | dict.fromkeys(("recognise", "optional", "columns", "concepts", "defaults", "group"), dict)
        | dict.fromkeys(("stays", "patients", "deaths", "cohorts", "ancestors"), dict)
        | {"events": list, "shifted_dates": bool},
        ("events",),
    ),
    "stays": (
        _text("from", "drop", "open", *STAY_FIELDS)
        | dict.fromkeys(("outcomes", "conflicts", "index_times"), dict)
        | {"by_day": bool},
        ("from", "patient_id", "stay_id"),
    ),
    "patients": (_text("from", "end", *PERSON_FIELDS) | {"outcomes": dict}, ("from", "patient_id")),
    "deaths": (_text("from", "patient_id", "time") | {"complete": bool}, ("from", "patient_id", "time")),
    "columns": (dict.fromkeys(("ids", "times", "births", "verbatim"), list), ()),
    "concept set": (dict.fromkeys(("ids", "with_descendants"), list), ()),
    "cohorts": (
        _text("from", "cohort_id", "patient_id", "start", "end"),
        ("from", "cohort_id", "patient_id", "start"),
    ),
    "ancestors": (
        _text("from", "links", "code", "ancestor", "level", "label"),
        ("from", "code", "ancestor", "level", "label"),
    ),
    "defaults": (dict.fromkeys(("stay", "window", "temporal"), list), ()),
    "events": (
        _text("from", "name", "domain", "domain_from", "type", *ROW_FIELDS)
        | dict.fromkeys(("optional", "by_day", "open_ended", "wide"), bool)
        | {"dictionary": dict, "measures": dict | str},
        ("from",),
    ),
    "measure": (_text("where", "value"), ("where", "value")),
    "dictionary": (_text("from", "system", "code", "label") | {"fallback": bool}, ("from", "code", "label")),
}


@dataclass(frozen=True)
class Description:
    """A checked description. `words` holds every name in it, among which are the columns to expect."""

    title: str
    sections: Mapping[str, Any]
    words: frozenset[str]

    def section(self, key: str) -> Mapping[str, Any]:
        return self.sections.get(key, {})

    @property
    def events(self) -> list[Mapping[str, Any]]:
        return self.sections["events"]

    def columns(self, kind: str) -> list[str]:
        """The columns to clean as "ids", "times", "births" or "verbatim". Any name in -id is an id."""
        listed = list(map(plain_name, self.section("columns").get(kind, ())))
        return listed + sorted(word for word in self.words if kind == "ids" and word.endswith("id"))


def load_description(source: str) -> Description:
    """A built-in description by its name, or a user's by its path."""
    known = {plain_name(each).replace("_", ""): each for each in BUILT_IN} | {
        "mimic3": "mimic-iii",
        "mimic4": "mimic-iv",
    }
    if stem := known.get(plain_name(source).replace("_", "")):
        return built_in(stem)
    if not source.lower().endswith(".toml"):
        raise InputError(f"--source takes {', '.join(BUILT_IN)}, events or a .toml file, not {source!r}")
    try:
        return _parse(Path(source).read_text(encoding="utf-8-sig"), Path(source).name)
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"cannot read the description {source}: {error}") from None


@cache
def built_in(stem: str) -> Description:
    return _parse(_shipped(stem), stem)


def _shipped(stem: str) -> str:
    return files("phenoloom.sources").joinpath("descriptions", f"{stem}.toml").read_text(encoding="utf-8")


def _parse(text: str, origin: str) -> Description:
    sections = tomllib.loads(text)
    _check(sections, "", origin)
    for entry in sections["events"]:
        for either in (("code", "measures"), ("domain", "domain_from"), ("patient_id", "stay_id")):
            if not entry.keys() & either:
                raise InputError(f"{origin}: the events from {entry['from']} need {' or '.join(either)}")
        if "patient_id" not in entry and "stays" not in sections:
            raise InputError(
                f"{origin}: the events from {entry['from']} need patient_id, or a [stays] section"
            )
        if isinstance(entry.get("measures"), str):
            _refuse_unknown([entry["measures"]], _library("measures"), f"{origin}: there are no measures")
            entry["measures"] = _library("measures")[entry["measures"]]
        _refuse_unknown(entry.get("measures", {}), _library("findings"), f"{origin}: there is no measure")
        for measure, given in entry.get("measures", {}).items():
            if not isinstance(given, str):
                _check(given, "measure", f"{origin}, {measure}")
    for key, given in sections.get("concepts", {}).items():
        _check(given, "concept set", f"{origin}, {key}")
    if sections.get("clock", "stay") not in ("stay", "calendar"):
        raise InputError(f'{origin}: clock can only be "stay" or "calendar"')
    if "deaths" in sections and not sections.get("stays", {}).keys() >= {"start", "end"}:
        raise InputError(f"{origin}: [deaths] needs [stays] with a start and an end")
    # In a column that is itself the code, NA may be sodium.
    codes = [entry["code"] for entry in sections["events"] if "code" in entry]
    sections.setdefault("columns", {"verbatim": codes})
    return Description(
        sections.get("title", origin),
        sections,
        frozenset(re.findall(r"\w+", str(sections).replace("\\n", " ").casefold())),
    )


def _check(section: Any, kind: str, origin: str) -> None:
    types, required = _SECTIONS[kind]
    where = f"{origin}, [{kind}]" if kind else origin
    if not isinstance(section, dict):
        raise InputError(f"{where} must be a table")
    _refuse_unknown(section, types, f"{where}: there is no key")
    if missing := [key for key in required if key not in section]:
        raise InputError(f"{where} needs {missing[0]}")
    for key, value in section.items():
        if not isinstance(value, types[key]):
            wanted = {str: "text", dict: "a table", list: "a list", bool: "true or false"}.get(
                types[key], "text or a list" if types[key] == str | list else "a table"
            )
            raise InputError(f"{where}: {key} must be {wanted}")
        if key in _SECTIONS:
            for part in value if isinstance(value, list) else [value]:
                _check(part, key, origin)


def _refuse_unknown(given: Collection[str], known: Collection[str], message: str) -> None:
    for key in given:
        if key not in known:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key, list(known), n=1))
            raise InputError(f"{message} {key}{hint}")


@cache
def _library(stem: str) -> dict[str, Any]:
    return tomllib.loads(_shipped(stem))


def _grades(measure: str) -> list[tuple[str, str]]:
    """The tests of a measure with their findings, the gravest first."""
    return [item for item in _library("findings")[measure].items() if item[0] != "possible"]


def finding_sql(measures: Mapping[str, Any], wide: bool) -> str:
    """SQL for the gravest finding of a row, `NORMAL` or `IMPOSSIBLE`; null if it measures none of `measures`.

    A wide row holds several measures, and becomes one row for each.
    """
    cases = []
    for measure, given in measures.items():
        value = given if isinstance(given, str) else given["value"]
        where = f"({value}) IS NOT NULL" if isinstance(given, str) else given["where"]
        tests = [*_grades(measure), ("IS NOT NULL", NORMAL)]
        if limits := _library("findings")[measure].get("possible"):
            tests.insert(0, (f"NOT BETWEEN {limits[0]} AND {limits[1]}", IMPOSSIBLE))
        bands = " ".join(f"WHEN ({value}) {test} THEN {literal(text)}" for test, text in tests)
        cases.append(f"WHEN {where} THEN CASE {bands} END")
    if wide:
        return f"unnest([{', '.join(f'CASE {case} END' for case in cases)}])"
    return f"CASE {' '.join(cases)} END"


@cache
def milder_findings() -> dict[str, list[str]]:
    """For each finding, those that follow from it: a coma is also impaired consciousness."""
    milder = {}
    for grades in map(_grades, _library("findings")):
        for i, (test, text) in enumerate(grades, start=1):
            milder[text] = [other for side, other in grades[i:] if side[0] == test[0]]
    return milder

"""Read a source as the models of format 1 need it. They know measurements only as findings of fixed limits."""

from functools import cache

from phenoloom.core.records import MEASUREMENT
from phenoloom.sources.measures import IMPOSSIBLE, NOT_MEASURED, MeasuredRows, for_each_measure
from phenoloom.sources.schema import BUILT_IN, Description, EventTable, built_in, shipped_table
from phenoloom.sources.session import literal

_NORMAL = "a normal value"  # in place of a finding
_FINDING = '"the finding"'

# An OMOP result was "high" or "low" by the reference range of its own row.
_OMOP_LAB = {
    "domain": "finding",
    "system": "CASE WHEN num(value_as_number) < num(range_low) THEN 'low' ELSE 'high' END",
    "code": "nullif(measurement_concept_id, '0')",
    "label": None,
    "drop": """CASE WHEN (num(value_as_number) < num(range_low) OR num(value_as_number) > num(range_high))
        IS NOT TRUE THEN 'not outside a reference range' END""",
    "dictionary": {
        "from": "{concept}, (VALUES ('low'), ('high')) AS sides(side)",
        "system": "side",
        "code": "concept_id",
        "label": "concept_name || ', ' || side",
    },
}


def as_format1(description: Description) -> Description:
    """A built-in description without its values. A user's own is as it was when the model was fitted."""
    stem = next((stem for stem in BUILT_IN if built_in(stem) is description), None)
    if stem is None:
        return description
    given = description.model_dump(by_alias=True, exclude_unset=True, exclude={"aliases"})
    for entry in given["events"]:
        if entry.get("domain") == MEASUREMENT:
            entry |= _OMOP_LAB if stem == "omop" else {"domain": "finding"}
        if stem == "meds":
            entry["from"] = entry["from"].replace("numeric_value IS NOT NULL", "false")
        entry |= {"value": None, "unit": None}
    return Description.model_validate(given)


def graded_rows(entry: EventTable) -> MeasuredRows:
    """Each row's gravest finding. The scanner adds the `milder_findings`."""
    findings, expressions = shipped_table("findings-format1"), []
    for key, measure in entry.measures.items():
        tests = [*_grades(key), ("IS NOT NULL", _NORMAL)]
        if limits := findings.get(key, {}).get("possible"):
            tests.insert(0, (f"NOT BETWEEN {limits[0]} AND {limits[1]}", IMPOSSIBLE))
        bands = " ".join(f"WHEN ({measure.value}) {test} THEN {literal(text)}" for test, text in tests)
        expressions.append(f"CASE {bands} END")
    drop = f"""coalesce({entry.drop or "NULL"}, CASE WHEN {_FINDING} IS NULL THEN '{NOT_MEASURED}'
        WHEN {_FINDING} IN ('{_NORMAL}', '{IMPOSSIBLE}') THEN {_FINDING} END)"""
    return MeasuredRows(
        f"{for_each_measure(entry, expressions)} AS {_FINDING}",
        {"code": _FINDING, "drop": drop},
        f"{_FINDING} <> '{_NORMAL}'",
    )


@cache
def milder_findings() -> dict[str, list[str]]:
    """For each finding, those that follow from it: a coma is also impaired consciousness."""
    milder = {}
    for grades in map(_grades, shipped_table("findings-format1")):
        for i, (test, text) in enumerate(grades, start=1):
            milder[text] = [other for side, other in grades[i:] if side[0] == test[0]]
    return milder


def _grades(measure: str) -> list[tuple[str, str]]:
    """The tests of a measure with their findings, the gravest first."""
    tests = shipped_table("findings-format1").get(measure, {})
    return [item for item in tests.items() if item[0] != "possible"]

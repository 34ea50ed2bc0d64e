"""The `measures` of a description as SQL: one row for each, with its name, unit and value."""

from collections.abc import Iterable
from typing import NamedTuple

from phenoloom.sources.schema import EventTable, shipped_table
from phenoloom.sources.session import literal

NOT_MEASURED = "no value, or a test that is not read"
_WHICH, _VALUE = '"the measure"', '"the value"'


class MeasuredRows(NamedTuple):
    """SQL over an entry's table: columns to add, the scanner's fields, and which rows are worth parsing."""

    columns: str
    fields: dict[str, str]
    wanted: str


def for_each_measure(entry: EventTable, expressions: Iterable[str]) -> str:
    """SQL for the expression of the row's measure. A wide row holds several, and becomes one row for each."""
    cases = [
        f"WHEN {measure.where} THEN {sql}"
        for measure, sql in zip(entry.measures.values(), expressions, strict=True)
    ]
    if entry.wide:
        return f"unnest([{', '.join(f'CASE {case} END' for case in cases)}])"
    return f"CASE {' '.join(cases)} END"


def measured_rows(entry: EventTable) -> MeasuredRows:
    """A measurement keeps its value. What is only yes or no becomes a code where it is yes."""
    library, known, facts = shipped_table("measures"), [], {}
    for number, key in enumerate(entry.measures, start=1):
        if fact := library["facts"].get(key):
            facts[number] = fact["test"]
        known.append(fact or library["names"].get(key, {"code": key}))

    def listed(expressions: Iterable[str]) -> str:
        return f"CASE {_WHICH} {' '.join(f'WHEN {i} THEN {sql}' for i, sql in enumerate(expressions, 1))} END"

    measures = list(entry.measures.values())
    which = for_each_measure(entry, map(str, range(1, len(measures) + 1)))
    value = for_each_measure(entry, (f"({measure.value})::DOUBLE" for measure in measures))
    denied = "".join(
        f" WHEN {_WHICH} = {number} AND NOT {_VALUE} {test} THEN 'a finding that is absent'"
        for number, test in facts.items()
    )
    domain = entry.domain_from or literal(entry.domain)
    fields = {
        "code": listed(literal(each["code"]) for each in known),
        "drop": f"coalesce({entry.drop or 'NULL'}, CASE WHEN {_VALUE} IS NULL THEN '{NOT_MEASURED}'{denied} END)",
    }
    if facts:
        fields["domain"] = listed(literal(each["domain"]) if "domain" in each else domain for each in known)
    if len(facts) < len(measures):
        fields["value"] = listed("NULL" if i in facts else _VALUE for i in range(1, len(measures) + 1))
        fields["unit"] = listed(
            measure.unit or literal(each.get("unit", ""))
            for measure, each in zip(measures, known, strict=True)
        )
    return MeasuredRows(f"{which} AS {_WHICH}, {value} AS {_VALUE}", fields, f"{_VALUE} IS NOT NULL")

"""The `measures` of a description as SQL: one row for each, with its name, unit and value."""

from collections.abc import Iterable
from typing import NamedTuple

from phenoloom.sources.schema import EventTable, Measure, shipped_table
from phenoloom.sources.session import literal

NOT_MEASURED, IMPOSSIBLE = "no value, or a test that is not read", "an impossible value"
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
    domain = entry.domain_from or literal(entry.domain)
    own = [_fields_of(key, measure, domain) for key, measure in entry.measures.items()]
    fields = {}
    for key in dict.fromkeys(key for each in own for key in each):
        cases = [f"WHEN {number} THEN {each[key]}" for number, each in enumerate(own) if key in each]
        fields[key] = f"CASE {_WHICH} {' '.join(cases)} END"
    if {each["domain"] for each in own} == {domain}:
        del fields["domain"]  # a constant is not read with each row
    blank = f"CASE WHEN {_VALUE} IS NULL THEN '{NOT_MEASURED}' END"
    fields["drop"] = f"coalesce({entry.drop or 'NULL'}, {blank}, {fields.get('drop', 'NULL')})"
    which = for_each_measure(entry, map(str, range(len(own))))
    value = for_each_measure(entry, (f"({measure.value})::DOUBLE" for measure in entry.measures.values()))
    return MeasuredRows(f"{which} AS {_WHICH}, {value} AS {_VALUE}", fields, f"{_VALUE} IS NOT NULL")


def _fields_of(key: str, measure: Measure, domain: str) -> dict[str, str]:
    library = shipped_table("measures")
    if fact := library["facts"].get(key):
        absent = f"CASE WHEN NOT {_VALUE} {fact['test']} THEN 'a finding that is absent' END"
        return {"domain": literal(fact["domain"]), "code": literal(fact["code"]), "drop": absent}
    known = library["names"].get(key, {"code": key})
    unit = measure.unit or literal(known.get("unit", ""))
    fields = {"domain": domain, "code": literal(known["code"]), "value": _VALUE, "unit": unit}
    # The library's limits are in the library's unit.
    if limits := measure.possible or (None if measure.unit else known.get("possible")):
        fields["drop"] = f"CASE WHEN {_VALUE} NOT BETWEEN {limits[0]} AND {limits[1]} THEN '{IMPOSSIBLE}' END"
    return fields

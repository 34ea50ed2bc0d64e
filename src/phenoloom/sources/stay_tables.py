"""The stays and patients of a described source, with their outcomes settled."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.endpoint import DEATH_OUTCOMES
from phenoloom.core.errors import OutcomeAbsent
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NEVER, NO_TIME
from phenoloom.sources.deaths import UNPLACED, Deaths, after_death, patient_deaths, stay_mortality
from phenoloom.sources.described_tables import DescribedTables
from phenoloom.sources.scan import Fields, Scanner, closing_time
from phenoloom.sources.schema import DeathTable, Description, ObservationTable, PatientTable, StayTable
from phenoloom.sources.session import name, plain_name, reading
from phenoloom.sources.stores import Table

_TEXTS = ("patient_id", "stay_id", "sex", "site", "split", "drop")
_TIMES = ("start", "end", "birth", "index", "next_start", "time")
_NUMBERS = ("age", "order", "outcome", "open")
_INSTEAD = "give --outcome death for a death at any time, or a file of outcomes"


@dataclass(frozen=True)
class People:
    """`stays` and `patients` are as in `Records`. `other_visits` are the visits that are no stays."""

    stays: pa.Table | None
    patients: pa.Table | None
    other_visits: pa.Table | None
    notes: Counter[str]


def read_people(
    scanner: Scanner,
    tables: DescribedTables,
    description: Description,
    options: DataOptions,
    outcome: str | None,
) -> People:
    """Read `[stays]`, `[patients]` and `[deaths]`. An outcome is 0 only where a 1 could have been recorded."""

    def read(section: PatientTable | DeathTable | None, outcome: str | None = None) -> pa.Table | None:
        if not section:
            return None
        fields, rows = _fields(section, outcome, options.index_time), tables.relation(section.source)
        if isinstance(section, PatientTable):
            fields = {**fields, **_extra_fields(scanner, section, rows, options)}
        table = scanner.small_table(
            rows, fields, _TIMES, by_day=isinstance(section, StayTable) and section.by_day
        )
        if "end" in fields:
            table = _with(table, "end", closing_time(table, "end"))
        return table if len(table) else None

    notes: Counter[str] = Counter()
    asked = plain_name(options.outcome or "") == outcome  # readmission reads deaths too, to leave them out
    dated = description.deaths
    of_stays = "mortality" if dated and outcome == "death" else outcome
    stays, other_visits = _only_stays(read(description.stays, of_stays), notes)
    patients = read(description.patients, outcome)
    deaths = _deaths(read(dated), dated.complete) if dated else None
    if stays is not None:
        if not asked and "conflict" in stays.column_names:
            stays = stays.drop_columns("conflict")
        stays = _settled(stays, deaths, of_stays, notes)
    if patients is not None and deaths is not None:
        ends = _times(patients, "end")
        died = np.minimum(
            deaths.first(patients["patient_id"], deaths.latest), np.where(ends == NO_TIME, NEVER, ends)
        )
        patients = _with(patients, "end", np.where(died == NEVER, NO_TIME, died))
    observed = description.observation
    if patients is not None and observed and options.code_patterns and not tables.missing(observed.source):
        until = _observed_until(scanner, tables, observed, patients["patient_id"])
        patients = _with(patients, "observed_until", until)
    if deaths is not None and deaths.complete and outcome in DEATH_OUTCOMES:
        if asked and not options.settled:  # a saved model can score without outcomes
            _check_recorded(description.title, stays, deaths, outcome, notes)
        if patients is not None:
            patients = _with(patients, "outcome", patient_deaths(patients["patient_id"], stays, deaths))
            if stays is not None and outcome == "death":
                stays = stays.drop_columns("outcome")
                notes.pop(UNPLACED, None)
    return People(stays, patients, other_visits, notes)


def _fields(section: PatientTable | DeathTable, outcome: str | None, index_time: str | None) -> Fields:
    fields = section.expressions(*_TEXTS, *_TIMES, *_NUMBERS)
    for field, key, chosen in (
        ("outcome", "outcomes", outcome),
        ("conflict", "conflicts", outcome),
        ("index", "index_times", index_time),
    ):
        if sql := getattr(section, key, {}).get(chosen):
            fields[field] = sql
    for field in fields.keys() - set(_TIMES):
        fields[field] = f"({fields[field]})::{'DOUBLE' if field in _NUMBERS else 'VARCHAR'}"
    return fields


def _extra_fields(scanner: Scanner, section: PatientTable, rows: Table, options: DataOptions) -> Fields:
    """The covariates that the section describes, or that are columns of its table."""
    if not options.extra_columns:
        return {}
    with reading(rows.place):
        known = {column: name(column) for column in scanner.session.types(rows.query)}
    known |= {plain_name(key): sql for key, sql in section.covariates.items()}
    return {
        f"extra:{column}": f"({known[plain_name(column)]})::VARCHAR"
        for column in options.extra_columns
        if plain_name(column) in known
    }


def _observed_until(
    scanner: Scanner, tables: DescribedTables, section: ObservationTable, patient_id: pa.ChunkedArray
) -> np.ndarray:
    """The end of each patient's last period of observation, or `NO_TIME`."""
    fields = {"patient_id": f"({section.patient_id})::VARCHAR", "end": section.end}
    periods = scanner.small_table(tables.relation(section.source), fields, ("end",), by_day=True)
    last = (
        _with(periods, "end", closing_time(periods, "end")).group_by("patient_id").aggregate([("end", "max")])
    )
    return last["end_max"].take(pc.index_in(patient_id, last["patient_id"])).fill_null(NO_TIME).to_numpy()


def _only_stays(visits: pa.Table | None, notes: Counter[str]) -> tuple[pa.Table | None, pa.Table | None]:
    if visits is None or "drop" not in visits.column_names:
        return visits, None
    is_stay = np.asarray(pc.equal(visits["drop"], ""))
    stays, others = visits.filter(is_stay), visits.filter(~is_stay)
    notes.update(_counted(others["drop"], "visits that are not stays: {}"))
    return stays if len(stays) else None, others if len(others) else None


def _deaths(table: pa.Table | None, complete: bool) -> Deaths:
    if table is None:
        return Deaths(pa.array([], pa.string()), np.zeros(0, np.int64), np.zeros(0, np.int64), complete)
    ids = table["patient_id"].combine_chunks()
    return Deaths(ids, table["time"].to_numpy(), closing_time(table, "time"), complete)


def _settled(stays: pa.Table, deaths: Deaths | None, outcome: str | None, notes: Counter[str]) -> pa.Table:
    """The stays with no end where they are open, and no outcome where that cannot be known."""
    names, end = stays.column_names, _times(stays, "end")
    is_open = stays["open"].to_numpy() == 1 if "open" in names else np.zeros(len(stays), dtype=bool)
    if deaths is not None and outcome == "mortality":
        flagged = stays if "outcome" in names else _with(stays, "outcome", np.full(len(stays), np.nan))
        values, settled = stay_mortality(flagged, is_open, deaths)
        stays = _with(stays, "outcome", values)
        notes.update(settled)
    elif "outcome" in names:
        values = stays["outcome"].to_numpy()
        if deaths is not None:
            unknown = {"began after the patient's death": after_death(stays, deaths)}
        else:
            unknown = {
                "still in hospital": (values == 0) & (is_open | (end == NO_TIME)) & (end != NO_TIME).any()
            }
        for reason, these in unknown.items():
            values = np.where(these, np.nan, values)
            notes += Counter({f"{reason}: outcome unknown": int(these.sum())})
        stays = _with(stays, "outcome", values)
    if "conflict" in names:
        torn = np.asarray(pc.not_equal(stays["conflict"], ""))
        notes.update(_counted(stays["conflict"].filter(torn), "{}: outcome unknown"))
        stays = _with(stays, "outcome", np.where(torn, np.nan, stays["outcome"].to_numpy()))
    return _with(stays, "end", np.where(is_open, NO_TIME, end)) if is_open.any() else stays


def _check_recorded(
    title: str, stays: pa.Table | None, deaths: Deaths, outcome: str, notes: Counter[str]
) -> None:
    in_stays = stays is not None and (stays["outcome"].to_numpy() == 1).any()
    if not deaths.shows_survival and not (in_stays and outcome == "mortality"):
        remedy = "--outcome mortality, which the discharges tell" if in_stays else "a file of outcomes"
        raise OutcomeAbsent(
            f"the {title} data has no record of deaths, so nobody is known to have survived; "
            f"add its deaths, or give {remedy}"
        )
    if outcome == "mortality" and stays is None:
        raise OutcomeAbsent(
            f"mortality is death in hospital, and the {title} data has no hospital stays; {_INSTEAD}"
        )
    if outcome == "mortality" and notes[UNPLACED]:
        raise OutcomeAbsent(
            f"the {title} stays have no ends, so there is no telling who died in hospital; {_INSTEAD}"
        )


def _counted(reasons: pa.ChunkedArray, template: str) -> dict[str, int]:
    return {template.format(each["values"]): each["counts"] for each in pc.value_counts(reasons).to_pylist()}


def _times(table: pa.Table, column: str) -> np.ndarray:
    return table[column].to_numpy() if column in table.column_names else np.full(len(table), NO_TIME)


def _with(table: pa.Table, column: str, values: np.ndarray) -> pa.Table:
    others = [each for each in table.column_names if each != column]
    return table.select(others).append_column(column, pa.array(values))

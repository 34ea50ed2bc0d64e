"""The plain event table: one file, one file a domain, a database table or a data frame."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import pyarrow as pa

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import DEATH_OUTCOMES, RawCode, Records
from phenoloom.core.vocabulary import DRUG_DOMAINS
from phenoloom.sources.scan import EMPTY_ROW, Scanner, closing_time
from phenoloom.sources.session import literal, name, plain_name, reading
from phenoloom.sources.side_tables import ID_NAMES, TIME_NAMES, find_columns, outcome_values
from phenoloom.sources.stores import Entry, Store, Table, with_numbers

# Each column with the other names under which it is recognised.
COLUMNS = {
    **ID_NAMES,
    "code": (),
    "time": TIME_NAMES,
    "end_time": ("endtime", "end_date", "stop_time", "stop_date"),
    "domain": (),
    "label": ("description",),
    "system": ("code_system", "icd_version"),
    "recorded_time": (),
    "admit_time": ("admittime", "admission_time", "admit_date", "admission_date"),
    "discharge_time": ("dischtime", "discharge_date"),
    "age": (),
    "sex": ("gender",),
    "site": (),
    "split": (),
}
_FIELDS = {
    "end_time": "end",
    "recorded_time": "known",
    "admit_time": "admitted",
    "discharge_time": "discharged",
}
_OF_THE_STAY = ("admitted", "discharged", "age", "sex", "site", "split", "outcome")
_IDS, _TIMES = ("patient_id", "stay_id", "code"), ("time", "end_time", "recorded_time")
_ONE_DOMAIN = "event"


def read_event_tables(scanner: Scanner, store: Store, options: DataOptions, outcome: str | None) -> Records:
    """`outcome` names a column of the table itself, if the outcome is not in a file."""
    if unknown := [key for key in options.columns if key not in (*COLUMNS, "outcome")]:
        raise InputError(f"--columns can name {', '.join(COLUMNS)} and outcome, not {unknown[0]}")
    expected = {*COLUMNS, *(each for names in COLUMNS.values() for each in names)}
    expected |= {*map(plain_name, options.columns.values()), outcome or "code"}
    tables, skipped = _event_tables(store, options, expected)
    families = {entry.family for entry, _, _ in tables}
    plans = []
    for entry, table, columns in tables:
        fields = {_FIELDS.get(key, key): name(column) for key, column in columns.items()}
        if columns.get("time") == "time" and "date" in table.columns:  # perhaps the time of day stands apart
            whole_time = "regexp_matches(time::VARCHAR, '^ *[0-9]{1,2}:') IS FALSE"
            joined = "nullif(concat_ws(' ', nullif(split_part(date::VARCHAR, ' 00:00:00', 1), ''), time), '')"
            fields["time"] = f"CASE WHEN {whole_time} THEN time::VARCHAR ELSE {joined} END"
        if outcome and outcome in table.columns:
            fields["outcome"] = name(outcome)
        if "domain" not in fields and len(families) > 1:
            fields["domain"] = literal(entry.family)
        plans.append((entry.open(expected) if entry.heading else table, fields, columns))
    attributes = [key for key in _OF_THE_STAY if any(key in fields for _, fields, _ in plans)]
    if outcome and "outcome" not in attributes and outcome not in DEATH_OUTCOMES:
        raise InputError(
            f"there is no outcome file {options.outcome}, and {store.place} has no such column; "
            "--outcome takes a table of patient_id or stay_id, and outcome"
        )
    scanner.owner_fields += tuple(attributes)
    for table, fields, columns in plans:
        patient, code = fields["patient_id"], fields["code"]
        blank = f"{patient} IS NULL OR ({code} IS NULL AND trim({patient}::VARCHAR) = '')"
        fields["drop"] = f"CASE WHEN {blank} THEN 'no patient id' END"
        ids, times = ([columns[key] for key in keys if key in columns] for keys in (_IDS, _TIMES))
        with reading(table.place):
            table = with_numbers(scanner.session, table, ids, times)
        scanner.events(table, fields, _judge(columns))
    codes, owners = list(scanner.codes), scanner.owners()
    if not codes:
        raise InputError(f"{store.place} has no rows with a patient_id and a code")

    found = sorted({raw.domain for raw in codes})
    wanted = tuple(dict.fromkeys(domain.casefold() for domain in options.domains))
    absent = [domain for domain in wanted if domain not in found]
    if absent and (not options.settled or len(absent) == len(wanted)):
        raise InputError(f"there is no domain {absent[0]}; this data has {', '.join(found[:30])}")
    return Records(
        source="event table" + (f" (not read: {', '.join(skipped[:10])})" if skipped else ""),
        clock=scanner.clock.kind,
        owners=_typed(scanner, owners, store.place) if attributes else owners,
        codes=codes,
        batches=scanner.batches,
        dropped=scanner.dropped,
        parts=wanted or tuple(found),
        default_groups={domain: "name" if domain in DRUG_DOMAINS else "auto" for domain in found},
    )


def _event_tables(
    store: Store, options: DataOptions, expected: Collection[str]
) -> tuple[list[tuple[Entry, Table, dict[str, str]]], list[str]]:
    """The tables that hold events with their columns, and the names of the other tables."""
    named = [options.outcome, options.index_time, *options.group.values()]
    aside = {Path(path).resolve() for path in named if path and Path(path).is_file()}
    entries = list({(entry.folders, entry.name): entry for entry in store.entries}.values())
    if len({entry.path for entry in entries}) > 1:
        entries = [entry for entry in entries if not entry.path or entry.path.resolve() not in aside]
    tables, others, unread = [], [], []
    for entry in entries:
        try:
            table = entry.peek(expected)
        except InputError:
            if len(entries) == 1 or not entry.place.lower().endswith(".txt"):
                raise
            unread.append(entry.name)  # notes that lie beside the tables
            continue
        columns = find_columns(table, COLUMNS, options)
        if "patient_id" in columns and "code" in columns:
            tables.append((entry, table, columns))
        else:
            others.append((entry, table, columns))
    # A table with codes and times is meant as events, so its want of a patient id is a fault.
    faulty = [each for each in others if not tables or {"code", "time"} <= each[2].keys()]
    if faulty:
        _, table, columns = max(faulty, key=lambda each: len(each[2]))
        key = "patient_id" if "patient_id" not in columns else "code"
        wanted = options.columns.get(key, key)
        raise InputError(
            f"{table.place} has no column {wanted}; its columns are {_listed(table.columns)}. "
            f"Name the one to use with --columns {key}=NAME"
        )
    if not tables:
        raise InputError(f"{store.place} holds no tables (CSV, TSV, Parquet or xlsx)")
    for key, column in options.columns.items():
        if (
            key in COLUMNS
            and not options.settled
            and all(columns.get(key) != plain_name(column) for _, _, columns in tables)
        ):
            table = tables[0][1]
            raise InputError(
                f"{table.place} has no column {column}; its columns are {_listed(table.columns)}"
            )
    return tables, [entry.name for entry, _, _ in others] + unread


def _listed(columns: Collection[str]) -> str:
    """Without a header these would be a patient's row, so names that look like values are not shown."""
    names = [column for column in columns if not column.startswith("#")]
    if any(column[0].isdigit() for column in names) or not names:
        return "not named (is the header row missing?)"
    return ", ".join(names[:30])


def _judge(columns: Mapping[str, str]) -> Callable[[RawCode, str], tuple[RawCode, str]]:
    zero_is_unmapped = re.search("ndc|concept_id", columns["code"])

    def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
        if reason and not (raw.code or raw.label):
            return raw, EMPTY_ROW
        headed = {"code": raw.code, "domain": raw.domain, "label": raw.label}
        if all(plain_name(text) == columns[key] for key, text in headed.items() if key in columns):
            return raw, EMPTY_ROW  # the header again, where files were joined
        if zero_is_unmapped and not raw.code.strip("0"):
            return raw, "no code"
        if raw.code == "MEDS_BIRTH":  # it would open every window at birth
            return raw, "a birth"
        domain = unicodedata.normalize("NFKC", raw.domain).casefold().rstrip(".") or _ONE_DOMAIN
        icd = re.fullmatch(r"(?i)(?:icd[-_ ]?)?(9|10)(?:[-_ ]?cm)?", raw.system)
        return RawCode(domain, domain, f"ICD{icd[1]}" if icd else raw.system, raw.code, raw.label, ""), reason

    return judge


def _typed(scanner: Scanner, owners: pa.Table, place: str) -> pa.Table:
    """The columns that describe a stay, which were gathered as text."""
    renamed = {"admitted": "start", "discharged": "end"}
    fields = {renamed.get(key, key): name(key) for key in owners.column_names}
    if "age" in fields:
        years = (
            r"try_cast(replace(regexp_replace(age, '^[<>=]+|\s*(\+|y\w*)$', '', 'gi'), ',', '.') AS DOUBLE)"
        )
        fields["age"] = f"{years} + (age LIKE '>%' AND age NOT LIKE '>=%')::INTEGER"
    table = Table(f"the stays of {place}", f"SELECT * FROM {scanner.session.register(owners)}", [])
    typed = scanner.small_table(table, fields, ("start", "end"))
    columns = dict(zip(typed.column_names, typed.columns, strict=True))
    if "end" in fields:
        columns["end"] = closing_time(typed, "end")
    if "outcome" in fields:
        columns["outcome"] = outcome_values(typed["outcome"].combine_chunks(), lambda _: place)
    return pa.table(columns)

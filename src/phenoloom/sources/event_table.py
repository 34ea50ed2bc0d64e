"""The plain event table: one file, one file a domain, a database table or a data frame."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME, LabelTable, RawCode, Records, Rows
from phenoloom.core.vocabulary import DRUG_DOMAINS
from phenoloom.sources.scan import EMPTY_ROW, Scanner, closing_time
from phenoloom.sources.session import literal, name, plain_name, reading
from phenoloom.sources.side_tables import (
    DETAIL_NAMES,
    ID_NAMES,
    TIME_NAMES,
    chosen_columns,
    expected_columns,
    find_columns,
    outcome_values,
    read_outcomes,
    years,
)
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
    "admit_time": (
        "admittime",
        "admission_time",
        "admit_date",
        "admission_date",
        "admission_datetime",
        "admitted_at",
    ),
    "birth_date": ("date_of_birth", "dob", "birthdate"),
    "death_time": ("deathtime", "death_date", "date_of_death", "dod"),
    **DETAIL_NAMES,
}
# For a readmission: the columns that say whether a stay ended in death, unless --columns outcome names one.
_DEATH_COLUMNS = ("mortality", "death", "died", "dead", "deceased", "expired", "hospital_expire_flag")
_FIELDS = {
    "end_time": "end",
    "recorded_time": "known",
    "admit_time": "admitted",
    "discharge_time": "discharged",
    "birth_date": "birth",
    "death_time": "death",
}
_OF_THE_STAY = ("admitted", "discharged", "birth", "death", "age", "sex", "site", "split", "outcome")
_IDS, _TIMES = ("patient_id", "stay_id", "code"), ("time", "end_time", "recorded_time")
# A `time` column may hold only the time of day, beside a `date` that may bear a midnight in any spelling.
_DATE_AND_TIME = r"""CASE WHEN regexp_matches(time::VARCHAR, '[0-9]') IS NOT TRUE
        THEN regexp_replace(date::VARCHAR, '(?i)(\d)[ T:]+(0?0[:.]00.*|12[:.]00[0:. ]*AM)$', '\1')
    WHEN NOT regexp_matches(time::VARCHAR, '^ *\d{1,2}:') THEN time::VARCHAR
    WHEN regexp_matches(date::VARCHAR, '[0-9]')
        THEN regexp_replace(date::VARCHAR, '(\d)([ T:]+\d{1,2}[:.]\d\d.*|\.0+$)', '\1') || ' ' || time END"""
_NO_CODE = RawCode("", "", "", "no code", "", "")  # holds the place of a row that only bears an outcome
ONE_DOMAIN = "event"
MIN_SHARE = 0.5  # of one file's rows, patients or time, to be in common with another's


@dataclass(frozen=True)
class _Found:
    """A table's heading, with its column for each of `COLUMNS` that it has."""

    entry: Entry
    table: Table
    columns: dict[str, str]


def read_event_tables(scanner: Scanner, store: Store, options: DataOptions) -> Records:
    """The events, with the outcome if that is a column of theirs or of a table beside them."""
    if unknown := [key for key in options.columns if key not in (*COLUMNS, "outcome")]:
        raise InputError(f"--columns can name {', '.join(COLUMNS)} and outcome, not {unknown[0]}")
    candidates = _outcome_columns(options)
    expected = expected_columns(COLUMNS, options) | set(candidates)
    tables, others = _event_tables(store, options, expected)
    outcome = next((each for each in candidates if any(each in one.table.columns for one in tables)), None)
    outcomes = None if outcome else _outcomes_beside(scanner, store, others, options, expected)

    by_file = len({each.entry.family for each in tables}) > 1
    plans = [(each, _fields(each, outcome, by_file)) for each in tables]
    attributes = [key for key in _OF_THE_STAY if any(key in fields for _, fields in plans)]
    scanner.subject_fields += tuple(attributes)
    for each, fields in plans:
        table = store.read(each.entry, expected)
        named = [column for column in chosen_columns(options).get("code", ()) if column in table.columns]
        for column in named or [each.columns["code"]]:
            _scan(scanner, table, fields | {"code": name(column)}, each.columns | {"code": column})
    subjects = scanner.subjects()
    # A name that the user or a saved model gives for a domain stays a domain.
    given = {domain.casefold() for domain in (*options.domains, *options.group)}
    files = {_domain(each.entry.family) for each in tables if by_file and "domain" not in each.columns}
    codes = _recoded(scanner, joined_domains(list(scanner.codes), scanner.batches, subjects, files - given))
    if not codes:
        raise InputError(f"{store.place} has no rows with a patient_id and a code")

    found = sorted({raw.domain for raw in codes})
    wanted = tuple(dict.fromkeys(domain.casefold() for domain in options.domains))
    if not options.settled and (absent := [domain for domain in wanted if domain not in found]):
        raise InputError(f"there is no domain {absent[0]}; this data has {', '.join(found[:30])}")
    return Records(
        source="event table",
        clock=scanner.clock.kind,
        subjects=_typed(scanner, subjects, store.place, outcome, options) if attributes else subjects,
        codes=codes,
        batches=scanner.batches,
        dropped=scanner.dropped,
        parts=wanted or tuple(found),
        default_groups={domain: "name" if domain in DRUG_DOMAINS else "auto" for domain in found},
        outcomes=outcomes,
    )


def _outcome_columns(options: DataOptions) -> list[str]:
    """The names under which the events may bear the outcome or, for a readmission, a death."""
    endpoint = options.endpoint
    if endpoint is None or endpoint.file or endpoint.kind == "long_stay":
        return []
    if endpoint.name:
        return [plain_name(endpoint.name), *chosen_columns(options).get("outcome", ())[: endpoint.is_death]]
    return chosen_columns(options).get("outcome", list(_DEATH_COLUMNS))


def _outcomes_beside(
    scanner: Scanner, store: Store, others: list[_Found], options: DataOptions, expected: Collection[str]
) -> LabelTable | None:
    """The outcomes of the one table without codes, such as a table of people, that has their column."""
    endpoint = options.endpoint
    if endpoint is None or endpoint.file or not endpoint.name:
        return None
    column = plain_name(endpoint.name)
    holders = [each for each in others if column in each.table.columns and each.columns.keys() & ID_NAMES]
    if len(holders) > 1:
        raise InputError(
            f"both {holders[0].table.place} and {holders[1].table.place} have a column {column}; "
            f"choose with --outcome FILE:{options.outcome}"
        )
    if holders:
        return read_outcomes(scanner, endpoint, options, store.read(holders[0].entry, expected))
    if not endpoint.is_death:
        raise InputError(
            f"there is no outcome file {endpoint.name}, and {store.place} has no such column; "
            "--outcome takes a table of patient_id or stay_id, and outcome"
        )
    return None


def _fields(found: _Found, outcome: str | None, by_file: bool) -> dict[str, str]:
    """The SQL for each field of a table's rows."""
    fields = {_FIELDS.get(key, key): name(column) for key, column in found.columns.items()}
    if found.columns.get("time") == "time" and "date" in found.table.columns:
        fields["time"] = _DATE_AND_TIME
    if outcome and outcome in found.table.columns:
        fields["outcome"] = name(outcome)
    if "domain" not in fields and by_file:
        fields["domain"] = literal(found.entry.family)
    return fields


def _scan(scanner: Scanner, table: Table, fields: dict[str, str], columns: Mapping[str, str]) -> None:
    patient, code = fields["patient_id"], fields["code"]
    blank = f"{patient} IS NULL OR ({code} IS NULL AND trim({patient}::VARCHAR) = '')"
    ids, times = ([columns[key] for key in keys if key in columns] for keys in (_IDS, _TIMES))
    with reading(table.place):
        table = with_numbers(scanner.session, table, ids, times if scanner.clock.origin is None else ())
    unlabelled = (
        f"WHEN {code} IS NULL AND {fields['outcome']} IS NULL THEN 'no code'" if "outcome" in fields else ""
    )
    drop = {"drop": f"CASE WHEN {blank} THEN 'no patient id' {unlabelled} END"}
    scanner.events(table, fields | drop, _judge(columns, labelled="outcome" in fields))


def _recoded(scanner: Scanner, domains: Mapping[str, str]) -> list[RawCode]:
    """The codes in their final `domains`. Rows with no code have left their subjects, and are now dropped."""
    if not domains and _NO_CODE not in scanner.codes:
        return list(scanner.codes)
    codes: dict[RawCode, int] = {}
    position = np.full(len(scanner.codes), -1, dtype=np.int32)
    for i, raw in enumerate(scanner.codes):
        if raw != _NO_CODE:
            domain = domains.get(raw.domain, raw.domain)
            position[i] = codes.setdefault(raw._replace(part=domain, domain=domain), len(codes))
    for rows in scanner.batches:
        rows.code = position[rows.code]
        if n_blank := int((rows.code < 0).sum()):
            scanner.dropped["no code"] += n_blank
            rows.keep(rows.code >= 0)
    return list(codes)


def _event_tables(
    store: Store, options: DataOptions, expected: Collection[str]
) -> tuple[list[_Found], list[_Found]]:
    """The tables that hold events, and the others."""
    named = [options.endpoint and options.endpoint.file, options.index_time, *options.group.values()]
    aside = {Path(path).resolve() for path in named if path and Path(path).is_file()}
    entries = store.entries
    if len({entry.path for entry in entries}) > 1:
        entries = [entry for entry in entries if not entry.path or entry.path.resolve() not in aside]
    tables, others = [], []
    for entry in entries:
        try:
            table = entry.peek(expected)
        except InputError:
            if len(entries) == 1 or not entry.place.lower().endswith(".txt"):
                raise
            store.skip(entry, "not a table")  # notes that lie beside the tables
            continue
        found = _Found(entry, table, find_columns(table, COLUMNS, options))
        if {"patient_id", "code"} <= found.columns.keys():
            tables.append(found)
        else:
            others.append(found)
            store.skip(entry, "no column " + ("code" if "patient_id" in found.columns else "patient_id"))
    # A table with codes and times is meant as events, so its want of a patient id is a fault.
    if faulty := [each for each in others if not tables or {"code", "time"} <= each.columns.keys()]:
        nearest = max(faulty, key=lambda each: len(each.columns))
        key = "patient_id" if "patient_id" not in nearest.columns else "code"
        raise InputError(
            f"{nearest.table.place} has no column {options.columns.get(key, key)}; its columns are "
            f"{_listed(nearest.table.columns)}. Name the one to use with --columns {key}=NAME"
        )
    if not tables:
        unread = "".join(f"; {place}: {reason}" for place, reason in list(store.unread().items())[:3])
        raise InputError(f"{store.place} holds no tables that can be read{unread}")
    for key, columns in chosen_columns(options).items():
        if key in COLUMNS and not options.settled:
            for column in columns:
                if not any(column in each.table.columns for each in (*tables, *others)):
                    table = tables[0].table
                    raise InputError(
                        f"{table.place} has no column {column}; its columns are {_listed(table.columns)}"
                    )
    return tables, others


def _listed(columns: Collection[str]) -> str:
    """Without a header these would be a patient's row, so names that look like values are not shown."""
    names = [column for column in columns if not column.startswith("#")]
    if any(column[0].isdigit() for column in names) or not names:
        return "not named (is the header row missing?)"
    return ", ".join(names[:30])


def _domain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or ONE_DOMAIN


def _judge(columns: Mapping[str, str], labelled: bool) -> Callable[[RawCode, str], tuple[RawCode, str]]:
    zero_is_unmapped = re.search("ndc|concept_id", columns["code"])

    def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
        if reason == "no patient id" and not (raw.code or raw.label):
            return raw, EMPTY_ROW
        headed = {"code": raw.code, "domain": raw.domain, "label": raw.label}
        if all(plain_name(text) == columns[key] for key, text in headed.items() if key in columns):
            return raw, EMPTY_ROW  # the header again, where files were joined
        if not raw.code or (zero_is_unmapped and not raw.code.strip("0")):
            return (_NO_CODE, reason) if labelled else (raw, "no code" if raw.code else reason)
        if raw.code == "MEDS_BIRTH":  # it would open every window at birth
            return raw, "a birth"
        domain = _domain(raw.domain)
        icd = re.fullmatch(r"(?i)(?:icd[-_ ]?)?(9|10)(?:[-_ ]?cm)?", raw.system)
        return RawCode(domain, domain, f"ICD{icd[1]}" if icd else raw.system, raw.code, raw.label, ""), reason

    return judge


def _typed(
    scanner: Scanner, subjects: pa.Table, place: str, outcome: str | None, options: DataOptions
) -> pa.Table:
    """The columns that describe a stay, which were gathered as text."""
    renamed = {"admitted": "start", "discharged": "end"}
    fields = {renamed.get(key, key): name(key) for key in subjects.column_names}
    if "age" in fields:
        fields["age"] = years("age")
    table = Table(f"the stays of {place}", f"SELECT * FROM {scanner.session.register(subjects)}", [])
    typed = scanner.small_table(table, fields, ("start", "end", "birth", "death"))
    columns = dict(zip(typed.column_names, typed.columns, strict=True))
    columns |= {key: closing_time(typed, key) for key in ("end", "death") if key in fields}
    if outcome:
        columns["outcome"] = outcome_values(
            typed["outcome"].combine_chunks(), lambda _: place, outcome, options
        )
    return pa.table(columns)


@dataclass
class _Contents:
    rows_by_code: dict[str, int]
    patients: np.ndarray
    period: tuple[float, float] | None  # without the earliest and the latest twentieth of the rows


def joined_domains(
    codes: list[RawCode], batches: list[Rows], subjects: pa.Table, names: Collection[str]
) -> dict[str, str]:
    """The domain for each of these `names` of files that shares its codes with another.

    Plain numbers are shared by chance, as 3893 is by a diagnosis and a procedure. Files of those are one
    table only if they also divide the patients or the time between them.
    """
    if len(names) < 2:
        return {}
    texts = {name: {raw.code for raw in codes if raw.domain == name} for name in sorted(names)}
    pairs = [(one, other) for one, other in combinations(texts, 2) if texts[one] & texts[other]]
    contents = {
        name: _contents(name, codes, batches, subjects) for name in {each for pair in pairs for each in pair}
    }
    tables = {name: frozenset([name]) for name in texts}
    for one, other in pairs:
        if tables[one] != tables[other] and _belong_together(contents[one], contents[other]):
            both = tables[one] | tables[other]
            tables |= dict.fromkeys(both, both)
    found = {raw.domain for raw in codes}
    joined: dict[str, str] = {}
    for table in sorted({each for each in tables.values() if len(each) > 1}, key=min):
        words = [word for word in min(table).split("_") if all(word in name.split("_") for name in table)]
        name = ONE_DOMAIN if found <= table else "_".join(words)
        taken = (found - table) | set(joined.values())
        joined |= dict.fromkeys(table, name if name and name not in taken else min(table))
    return joined


def _contents(name: str, codes: list[RawCode], batches: list[Rows], subjects: pa.Table) -> _Contents:
    own = np.array([raw.domain == name for raw in codes])
    batches = [rows for rows in batches if len(rows.code) and own[rows.code[0]]]  # each is from one file
    counts = sum(
        (np.bincount(rows.code, minlength=len(codes)) for rows in batches), np.zeros(len(codes), int)
    )
    rows_by_code: dict[str, int] = {}
    for i in np.flatnonzero(own):
        rows_by_code[codes[i].code] = rows_by_code.get(codes[i].code, 0) + int(counts[i])
    patient = pc.index_in(subjects["patient_id"], subjects["patient_id"]).to_numpy()
    present = np.zeros(len(subjects), dtype=bool)
    for rows in batches:
        present[patient[rows.subject]] = True
    times = [rows.time[rows.time != NO_TIME] for rows in batches if rows.time is not None]
    period = np.percentile(np.concatenate(times), [5, 95]) if sum(map(len, times)) else None
    return _Contents(rows_by_code, present, None if period is None else (period[0], period[1]))


def _belong_together(one: _Contents, other: _Contents) -> bool:
    shared = one.rows_by_code.keys() & other.rows_by_code.keys()
    smaller = min(one, other, key=lambda each: len(each.rows_by_code)).rows_by_code
    if sum(smaller[code] for code in shared) <= MIN_SHARE * sum(smaller.values()):
        return False
    if not all(code.replace(".", "").isdigit() for code in shared):
        return True
    if (one.patients & other.patients).sum() < MIN_SHARE * min(one.patients.sum(), other.patients.sum()):
        return True
    if one.period is None or other.period is None:
        return False
    return min(one.period[1], other.period[1]) < max(one.period[0], other.period[0])

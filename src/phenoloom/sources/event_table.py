"""A user's own tables, long or wide: one file, one file a domain, a database table or a data frame."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import MEASUREMENT, LabelTable, RawCode, Records
from phenoloom.core.vocabulary import DRUG_DOMAINS
from phenoloom.sources.distinct import JOINT
from phenoloom.sources.event_codes import (
    NO_CODE,
    ONE_DOMAIN,
    domain_name,
    final_codes,
    system_name,
    with_stated_facts,
)
from phenoloom.sources.scan import EMPTY_ROW, Scanner, closing_time
from phenoloom.sources.session import literal, name, plain_name, reading
from phenoloom.sources.side_tables import (
    DETAIL_NAMES,
    ID_NAMES,
    PERSON_NAMES,
    ROW_IDS,
    TIME_NAMES,
    chosen_columns,
    expected_columns,
    extra_columns,
    find_columns,
    in_years,
    outcome_values,
    read_outcomes,
    stacked,
    years,
)
from phenoloom.sources.split_tables import joined_domains
from phenoloom.sources.stores import Entry, Store, Table, with_numbers
from phenoloom.sources.wide_table import Feature, column_patterns, find_features, scan_wide

# Each column with the other names under which it is recognised.
COLUMNS = {
    **ID_NAMES,
    "code": (),
    "value": ("valuenum", "numeric_value", "value_as_number", "result_value"),
    "unit": ("units", "valueuom"),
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
_TEST_NAMES = ("parameter", "test", "test_name", "variable", "analyte", "itemid")  # a code, beside a value
_OF_THE_EVENT = ("code", "value", "unit", "domain", "label")  # which a wide table's columns are not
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
_OF_THE_STAY = (
    "admitted",
    "discharged",
    "birth",
    "death",
    "age",
    "age_unit",
    "sex",
    "site",
    "split",
    "outcome",
)
_IDS, _TIMES = ("patient_id", "stay_id", "code"), ("time", "end_time", "recorded_time")
# A `time` column may hold only the time of day, beside a `date` that may bear a midnight in any spelling.
_DATE_AND_TIME = r"""CASE WHEN regexp_matches(time::VARCHAR, '[0-9]') IS NOT TRUE
        THEN regexp_replace(date::VARCHAR, '(?i)(\d)[ T:]+(0?0[:.]00.*|12[:.]00[0:. ]*AM)$', '\1')
    WHEN NOT regexp_matches(time::VARCHAR, '^ *\d{1,2}:') THEN time::VARCHAR
    WHEN regexp_matches(date::VARCHAR, '[0-9]')
        THEN regexp_replace(date::VARCHAR, '(\d)([ T:]+\d{1,2}[:.]\d\d.*|\.0+$)', '\1') || ' ' || time END"""


@dataclass(frozen=True)
class _Found:
    """A table's heading, with its column for each of `COLUMNS` that it has. A wide one has `features`."""

    entry: Entry
    table: Table
    columns: dict[str, str]
    features: list[Feature]

    @property
    def is_long(self) -> bool:
        return {"patient_id", "code"} <= self.columns.keys()


def read_event_tables(scanner: Scanner, store: Store, options: DataOptions) -> Records:
    """The events, with the outcome if that is a column of theirs or of a table beside them."""
    if unknown := [key for key in options.columns if key not in (*COLUMNS, "outcome")]:
        raise InputError(f"--columns can name {', '.join(COLUMNS)} and outcome, not {unknown[0]}")
    candidates = _outcome_columns(options)
    expected = expected_columns(COLUMNS, options) | {*candidates, *_TEST_NAMES, *PERSON_NAMES}
    expected |= {plain_name(part) for *_, pattern in column_patterns(options) for part in pattern.split("|")}
    expected.discard("")  # of a bare wildcard; it would make a header of any row with an empty cell
    tables, others = _event_tables(store, options, expected)
    long = [each for each in tables if each.is_long]
    # Beside long tables, a wide one with no times says who the people are, as a table without codes does.
    people = [each for each in tables if long and each.features and "time" not in each.columns]
    bearers = [each.table for each in tables if each not in people or not _outcome_is_named(options)]
    outcome = next((each for each in candidates if any(each in table.columns for table in bearers)), None)
    outcomes = None if outcome else _outcomes_beside(scanner, store, others + people, options, expected)

    by_file = len({each.entry.family for each in tables}) > 1
    plans = [(each, _fields(each, outcome, by_file, options)) for each in tables]
    given_fields = dict.fromkeys(key for _, fields in plans for key in fields)
    scanner.subject_fields += tuple(key for key in given_fields if key in _OF_THE_STAY or "extra:" in key)
    for each, fields in plans:
        features = [feature.column for feature in each.features]
        table = _with_numbers(scanner, store.read(each.entry, {*expected, *features}), each)
        if each.features:
            scan_wide(scanner, table, fields, each.features, f"{each.entry.name}:" * (len(tables) > 1))
            continue
        named = [column for column in chosen_columns(options).get("code", ()) if column in table.columns]
        for column in named or [each.columns["code"]]:
            _scan(scanner, table, fields | {"code": name(column)}, each.columns | {"code": column})
    subjects = with_stated_facts(scanner, scanner.subjects())
    for each in others + people:
        subjects = _with_covariates(scanner, subjects, store, each, options, expected)
    # A name that the user or a saved model gives for a domain stays a domain.
    given = {
        domain.casefold() for domain in (*options.domains, *options.group, *options.codes, *options.flags)
    }
    files = {domain_name(each.entry.family) for each in long if by_file and "domain" not in each.columns}
    domains = joined_domains(list(scanner.codes), scanner.batches, subjects, files - given)
    id_columns = {each.columns[key] for each in long for key in ID_NAMES if key in each.columns}
    unnamed = files if MEASUREMENT in given else files - given
    codes = final_codes(scanner, domains, {ONE_DOMAIN, *unnamed}, id_columns)
    if not codes:
        raise InputError(f"{store.place} has no rows with a patient_id and a code")

    found = sorted({raw.domain for raw in codes})
    wanted = tuple(dict.fromkeys(domain.casefold() for domain in options.domains))
    if not options.settled and (absent := [domain for domain in wanted if domain not in found]):
        raise InputError(f"there is no domain {absent[0]}; this data has {', '.join(found[:30])}")
    return Records(
        source="event table",
        clock=scanner.clock.kind,
        subjects=_typed(scanner, subjects, store.place, outcome, options),
        codes=codes,
        batches=scanner.batches,
        dropped=scanner.dropped,
        parts=wanted or tuple(found),
        default_groups={domain: "name" if domain in DRUG_DOMAINS else "auto" for domain in found},
        outcomes=outcomes,
    )


def _outcome_is_named(options: DataOptions) -> bool:
    return bool(options.endpoint and options.endpoint.name)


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
    """The outcomes of the table without codes, such as one of people, that has their column, or of its parts."""
    endpoint = options.endpoint
    if endpoint is None or endpoint.file or not endpoint.name:
        return None
    column = plain_name(endpoint.name)
    holders = [each for each in others if column in each.table.columns and each.columns.keys() & ID_NAMES]
    if unlike := [each for each in holders if set(each.table.columns) != set(holders[0].table.columns)]:
        raise InputError(
            f"both {holders[0].table.place} and {unlike[0].table.place} have a column {column}; "
            f"choose with --outcome FILE:{options.outcome}"
        )
    if holders:
        first, *rest = (store.read(each.entry, expected) for each in holders)
        table = stacked([first, *rest], f"{first.place} and {len(rest)} more") if rest else first
        return read_outcomes(scanner, endpoint, options, table)
    if not endpoint.is_death:
        raise InputError(
            f"there is no outcome file {endpoint.name}, and {store.place} has no such column; "
            "--outcome takes a table of patient_id or stay_id, and outcome"
        )
    return None


def _with_covariates(
    scanner: Scanner,
    subjects: pa.Table,
    store: Store,
    people: _Found,
    options: DataOptions,
    expected: Collection[str],
) -> pa.Table:
    """`subjects` with its gaps filled by the covariates that a table of people or of stays has."""
    wanted = {each.lower() for each in options.covariates}
    wanted |= {"age_unit"} if "age" in wanted else set()
    columns = {key: column for key, column in people.columns.items() if key in wanted & {*DETAIL_NAMES}}
    columns |= extra_columns(people.table, options)
    ids = [
        key for key in ID_NAMES if key in people.columns and pc.any(pc.not_equal(subjects[key], "")).as_py()
    ]
    if not columns or not ids or "time" in people.columns:
        return subjects
    fields = {
        key: f"{name(column)}::VARCHAR"
        for key, column in (columns | {key: people.columns[key] for key in ids}).items()
    }
    rows = scanner.small_table(store.read(people.entry, expected), fields)
    ours, theirs = (
        pc.binary_join_element_wise(*each.select(ids).columns, JOINT) for each in (subjects, rows)
    )
    for key, column in columns.items():
        stated = pc.and_(pc.not_equal(rows[key], ""), pc.not_equal(rows[ids[-1]], ""))
        keys, cells = theirs.filter(stated), rows[key].filter(stated)
        if (at := pc.index(pc.not_equal(cells, cells.take(pc.index_in(keys, keys))), True).as_py()) >= 0:
            who = keys[at].as_py().replace(JOINT, ", stay ")
            raise InputError(
                f"{people.table.place} gives two values of {column} for {who}; give one row a stay, with its stay_id"
            )
        filled = cells.take(pc.index_in(ours, keys)).fill_null("")
        if key in subjects.column_names:
            filled = pc.if_else(pc.equal(subjects[key], ""), filled, subjects[key])
            subjects = subjects.drop_columns(key)
        subjects = subjects.append_column(key, filled)
    return subjects


def _fields(found: _Found, outcome: str | None, by_file: bool, options: DataOptions) -> dict[str, str]:
    """The SQL for each field of a table's rows."""
    fields = {_FIELDS.get(key, key): name(column) for key, column in found.columns.items()}
    fields |= {key: name(column) for key, column in extra_columns(found.table, options).items()}
    if found.columns.get("time") == "time" and "date" in found.table.columns:
        fields["time"] = _DATE_AND_TIME
    if outcome and outcome in found.table.columns:
        fields["outcome"] = name(outcome)
    if "domain" not in fields and by_file and found.is_long:
        fields["domain"] = literal(found.entry.family)
    return fields


def _with_numbers(scanner: Scanner, table: Table, found: _Found) -> Table:
    ids, times, values = (
        [found.columns[key] for key in keys if key in found.columns] for keys in (_IDS, _TIMES, ["value"])
    )
    values += [each.column for each in found.features if each.kind == "values"]
    with reading(table.place):
        return with_numbers(
            scanner.session, table, ids, times if scanner.clock.origin is None else (), values
        )


def _scan(scanner: Scanner, table: Table, fields: dict[str, str], columns: Mapping[str, str]) -> None:
    patient, code = fields["patient_id"], fields["code"]
    blank = f"{patient} IS NULL OR ({code} IS NULL AND trim({patient}::VARCHAR) = '')"
    unlabelled = (
        f"WHEN {code} IS NULL AND {fields['outcome']} IS NULL THEN 'no code'" if "outcome" in fields else ""
    )
    drop = {"drop": f"CASE WHEN {blank} THEN 'no patient id' {unlabelled} END"}
    scanner.events(table, fields | drop, _judge(columns, labelled="outcome" in fields), worded=True)


def _found(entry: Entry, table: Table, options: DataOptions) -> _Found:
    """What each column of a table is. A long table is never wide."""
    barred = {plain_name(options.follow_up_column), *_outcome_columns(options)[:1]}
    barred |= {plain_name(options.endpoint.name or "outcome")} if options.endpoint else set()
    columns = {
        key: column
        for key, column in find_columns(table, COLUMNS, options).items()
        if column not in barred or key not in ("time", "value")
    }
    # A model that has met no values takes each row as a code, as it did in training.
    if "value" not in columns or (options.settled and not options.learnt.measured):
        columns = {key: column for key, column in columns.items() if key not in ("value", "unit")}
    elif "code" not in columns:
        columns |= find_columns(table, {"code": _TEST_NAMES}, options)
    if (found := _Found(entry, table, columns, [])).is_long:
        return found
    of_rows = {key: column for key, column in columns.items() if key not in _OF_THE_EVENT}
    if "patient_id" not in of_rows:
        names = PERSON_NAMES + ROW_IDS * ("stay_id" not in of_rows)
        of_rows |= find_columns(table, {"patient_id": names}, options)
    barred |= {column for key, column in of_rows.items() if key not in ("age", "sex", "site")}
    by_name_only = {*of_rows.values(), *extra_columns(table, options).values(), *_DEATH_COLUMNS}
    features = find_features(table.columns, options, barred, by_name_only)
    return replace(found, columns=of_rows, features=features) if features else found


def _event_tables(
    store: Store, options: DataOptions, expected: Collection[str]
) -> tuple[list[_Found], list[_Found]]:
    """The tables that hold events, and the others."""
    named = [options.endpoint and options.endpoint.file, options.index_time, *options.group.values()]
    aside = {Path(path).resolve() for path in named if path and Path(path).is_file()}
    entries = store.entries
    if len({entry.path for entry in entries}) == 1:
        aside = set()
    tables, others = [], []
    for entry in (entry for entry in entries if not entry.path or entry.path.resolve() not in aside):
        try:
            table = entry.peek(expected)
        except InputError:
            if len(entries) == 1 or not entry.place.lower().endswith(".txt"):
                raise
            store.skip(entry, "not a table")  # notes that lie beside the tables
            continue
        found = _found(entry, table, options)
        if found.is_long or found.features:
            tables.append(found)
        else:
            others.append(found)
            store.skip(entry, "no column " + ("code" if "patient_id" in found.columns else "patient_id"))
    for entry in (entry for entry in entries if entry.path and entry.path.resolve() in aside):
        # The outcome's file may hold features too, but a wildcard that is met elsewhere does not reach it.
        if _unmet(tables, options) and (found := _found(entry, entry.peek(expected), options)).features:
            tables.append(found)
    if (unmet := _unmet(tables, options)) and (tables or others) and not (options.settled and tables):
        nearest = max(tables + others, key=lambda each: len(each.table.columns))
        long = "; with a column code it is a long table, unless you give --columns code=" * nearest.is_long
        raise InputError(
            f"no column fits {unmet[0]}; {nearest.table.place} has {_listed(nearest.table.columns)}{long}"
        )
    # A table with codes and times is meant as events, so its want of a patient id is a fault.
    if faulty := [each for each in others if not tables or {"code", "time"} <= each.columns.keys()]:
        nearest = max(faulty, key=lambda each: len(each.columns))
        key = "patient_id" if "patient_id" not in nearest.columns else "code"
        raise InputError(
            f"{nearest.table.place} has no column {options.columns.get(key, key)}; its columns are "
            f"{_listed(nearest.table.columns)}. Name the one to use with --columns {key}=NAME"
            + _wide_advice(nearest)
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


def _unmet(tables: list[_Found], options: DataOptions) -> list[str]:
    """The options for wide tables that choose no column, as they were typed."""
    met = {(feature.kind, feature.domain) for each in tables for feature in each.features}
    return [
        f"--{kind} {pattern}" if kind == "values" else f"--{kind} {domain}={pattern}"
        for kind, domain, pattern in column_patterns(options)
        if (kind, domain_name(domain)) not in met
    ]


def _wide_advice(found: _Found) -> str:
    if "code" in found.columns:
        return ""
    stems = Counter(each[1] for column in found.table.columns if (each := re.fullmatch(r"(\D+)\d+", column)))
    stem = stems.most_common(1)[0][0] if stems else "dx"
    return (
        ". If it is a wide table, with a row a stay, name its columns of codes, of flags or of measurements: "
        f"--codes 'diagnosis={stem}[0-9]*', --flags DOMAIN=PATTERN or --values PATTERN"
    )


def _listed(columns: Collection[str]) -> str:
    """Without a header these would be a patient's row, so names that look like values are not shown."""
    names = [column for column in columns if not column.startswith("#")]
    if any(column[0].isdigit() for column in names) or not names:
        return "not named (is the header row missing?)"
    return ", ".join(names[:30])


def _judge(columns: Mapping[str, str], labelled: bool) -> Callable[[RawCode, str], tuple[RawCode, str]]:
    zero_is_unmapped = re.search("ndc|concept_id", columns["code"])

    def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
        if reason == "no patient id" and not (raw.code or raw.label):
            return raw, EMPTY_ROW
        headed = {"code": raw.code, "domain": raw.domain, "label": raw.label}
        if all(plain_name(text) == columns[key] for key, text in headed.items() if key in columns):
            return raw, EMPTY_ROW  # the header again, where files were joined
        if not raw.code or (zero_is_unmapped and not raw.code.strip("0")):
            return (NO_CODE, reason) if labelled else (raw, "no code" if raw.code else reason)
        if raw.code == "MEDS_BIRTH":  # it would open every window at birth
            return raw, "a birth"
        domain = domain_name(raw.domain)
        return RawCode(domain, domain, system_name(raw.system), raw.code, raw.label, "", raw.unit), reason

    return judge


def _typed(
    scanner: Scanner, subjects: pa.Table, place: str, outcome: str | None, options: DataOptions
) -> pa.Table:
    """The columns that describe a stay, which were gathered as text."""
    if subjects.column_names == list(ID_NAMES):
        return subjects
    renamed = {"admitted": "start", "discharged": "end"}
    fields = {renamed.get(key, key): name(key) for key in subjects.column_names}
    if "age" in fields:
        fields["age"] = years("age")
    table = Table(f"the stays of {place}", f"SELECT * FROM {scanner.session.register(subjects)}", [])
    typed = in_years(scanner.small_table(table, fields, ("start", "end", "birth", "death")), place)
    columns = dict(zip(typed.column_names, typed.columns, strict=True))
    columns |= {key: closing_time(typed, key) for key in ("end", "death") if key in fields}
    if outcome:
        columns["outcome"] = outcome_values(
            typed["outcome"].combine_chunks(), lambda _: place, outcome, options
        )
    return pa.table(columns)

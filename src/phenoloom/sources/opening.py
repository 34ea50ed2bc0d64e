"""Recognise what a user's data is, and read it with the files that go with it."""

import os
import re
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from phenoloom.core.errors import InputError, OutcomeAbsent
from phenoloom.core.options import DataOptions
from phenoloom.core.records import Purpose, Records
from phenoloom.sources.databases import DATABASE_FILES, database_file_store, database_store, is_url
from phenoloom.sources.event_codes import ONE_DOMAIN
from phenoloom.sources.event_table import read_event_tables
from phenoloom.sources.files import file_store
from phenoloom.sources.reader import DescribedSource
from phenoloom.sources.scan import Progress, Scanner
from phenoloom.sources.schema import BUILT_IN, Description, built_in, load_description
from phenoloom.sources.session import Session, plain_name, read_in_session
from phenoloom.sources.side_tables import (
    DETAIL_NAMES,
    ID_NAMES,
    read_code_map,
    read_index_times,
    read_outcomes,
)
from phenoloom.sources.stores import Store, frame_store
from phenoloom.sources.times import Clock
from phenoloom.sources.wide_table import column_patterns

_GROUPING = re.compile(r"[a-z0-9-]+|(prefix|ancestor):.*", re.IGNORECASE)


def open_records(
    data: Any, options: DataOptions, purpose: Purpose, progress: Progress | None = None
) -> AbstractContextManager[Records]:
    """The records of a path, URL or frame. Their `ancestors` can be called until the context ends."""
    if options.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"--date-order takes dmy or mdy, not {options.date_order!r}")
    read = partial(_read, data=data, options=options, purpose=purpose, progress=progress)
    return read_in_session(read, options.encoding, options.missing)


def _read(
    session: Session,
    stack: ExitStack,
    data: Any,
    options: DataOptions,
    purpose: Purpose,
    progress: Progress | None,
) -> Records:
    store = open_store(session, data, stack)
    description = recognise(store, options.source)
    if description and description.title == "MEDS" and options.settled and not options.learnt.code_systems:
        # A model of format 1 has all codes without "//" in one domain, and needs them read so again.
        description = built_in("meds-format1") if ONE_DOMAIN in options.domains else description
    unit, kind = (description.time_unit, description.clock) if description else (None, None)
    clock = Clock.of(unit or options.time_unit, options.date_order, kind)
    clock.elapsed |= options.settled  # a new stay may be shorter than a day
    scanner = Scanner(session, clock, progress=progress)
    source = DescribedSource(scanner, store, description) if description else None
    endpoint = options.endpoint
    outcome = _own_outcome(options, source) if source else None
    outcome_file = endpoint.file if endpoint and not outcome else None
    named_index = source and options.index_time in source.index_times

    # The small files come first, so that a fault in one is found at once.
    outcomes = read_outcomes(scanner, endpoint, options) if endpoint and outcome_file else None
    index = None
    if outcomes and outcomes.closes:
        index = outcomes
    elif options.index_time and not named_index:
        index = read_index_times(scanner, options.index_time, options)
    maps = {
        key: read_code_map(scanner, rule)
        for key, rule in options.group.items()
        if not _GROUPING.fullmatch(rule)
    }
    if options.cohort_table and options.cohort_id is None:
        raise InputError("--cohort-table needs --cohort-id, the number of a cohort in that table")
    if options.cohort_id is not None:
        if index or not source:
            raise InputError("--cohort-id needs OMOP tables, and sets the index times itself")
        index = source.cohort(options.cohort_id, options.cohort_table)

    if source is None:
        records = read_event_tables(scanner, store, options)
        outcomes = outcomes or records.outcomes
        index = outcomes if outcomes and outcomes.closes else index
    elif not options.settled and {key for key, column in options.columns.items() if column} - {
        "outcome",
        *ID_NAMES,
        *(DETAIL_NAMES if outcomes else ()),
    }:
        raise InputError(
            "--columns is for event tables; to read other columns, give --source with a .toml file"
        )
    elif not options.settled and column_patterns(options):
        raise InputError(
            f"--codes, --flags and --values are for wide tables, and {store.place} has a layout that is known; "
            "leave them out, or give --source events"
        )
    else:
        records = source.read(options, purpose, outcome, index)
    clock.check_origin()
    side_files = [Path(path) for path in (outcome_file, options.index_time, *options.group.values()) if path]
    return replace(
        records,
        outcomes=outcomes,
        index=index,
        maps=maps,
        unread=store.unread(side_files),
        cleaned=clock.cleaned,
    )


def _own_outcome(options: DataOptions, source: DescribedSource) -> str | None:
    """The outcome for a described source to read from its own tables."""
    endpoint, known = options.endpoint, source.outcomes
    if endpoint is None:
        return None
    if not endpoint.event and (name := plain_name(str(options.outcome))) in known:
        return name
    if endpoint.competes_with_death:
        return "mortality" if "mortality" in known else None
    if endpoint.kind == "recorded" and not endpoint.file:
        choices = ", ".join([*known, "readmission:30d", "long_stay:7d"])
        fault = OutcomeAbsent if endpoint.is_death else InputError
        raise fault(f"there is no outcome or file {options.outcome}; --outcome takes {choices} or a file")
    return None


def open_store(session: Session, data: Any, stack: ExitStack) -> Store:
    """The tables of a path, URL or frame. `stack` closes a database's connection."""
    if not isinstance(data, str | os.PathLike):
        return frame_store(session, data)
    if is_url(data) and not os.path.exists(data):  # noqa: PTH110
        return database_store(session, str(data), stack)
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.is_file() and path.suffix.lower() in DATABASE_FILES:
        return database_file_store(session, path, stack)
    return file_store(session, path)


def recognise(store: Store, source: str | None) -> Description | None:
    """The description that fits the tables, or None for an event table."""
    if source:
        return None if plain_name(source) in ("events", "event_table", "table") else load_description(source)
    if len(store.entries) < 2:
        return None
    descriptions = list(map(load_description, BUILT_IN))
    fitting = [each for each in descriptions if not _lacking(store, each)]
    if len(fitting) > 1:
        titles = " and ".join(each.title for each in fitting)
        raise InputError(f"{store.place} holds {titles}; give one data set, or choose with --source")
    if fitting:
        return fitting[0]
    for description in descriptions:
        everyday = {"medication", "diagnosis", "treatment", "prescriptions", "lab", "patient", "data"}
        own = {entry.source for entry in description.events if store.find(entry.source)} - everyday
        if own:
            raise InputError(
                f"{store.place} looks like {description.title.removesuffix('-III')}, but it has no "
                f"{_lacking(store, description)}; if it holds event tables, give --source events"
            )
    return None


def _lacking(store: Store, description: Description) -> str:
    for table, columns in description.recognise.items():
        if not (entries := store.find(table)):
            return f"table {table}"
        found = entries[0].peek(description.words).columns
        if missing := [column for column in columns if column not in found]:
            return f"column {missing[0]} in {table}"
    return ""

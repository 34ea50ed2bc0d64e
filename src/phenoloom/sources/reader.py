"""Run a description against the tables of a store."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.endpoint import DEATH_OUTCOMES
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import MEASUREMENT, NO_TIME, LabelTable, Purpose, RawCode, Records
from phenoloom.sources.described_tables import DescribedTables
from phenoloom.sources.format1 import as_format1, graded_rows, milder_findings
from phenoloom.sources.measures import measured_rows
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.schema import Description, EventTable, Sql, is_column, tables_in
from phenoloom.sources.session import ID_FIELDS, literal, name, plain_name, reading
from phenoloom.sources.stay_tables import read_people
from phenoloom.sources.stores import Store, Subset
from phenoloom.sources.subsets import LEFT_IN_DATABASE, cohort_subsets

# A few patients who are to be scored may have no row of a domain. Among more, the domain was not sent.
MIN_UNITS_TO_MISS_ROWS = 20
_TYPE_MARK = "|"  # joins a row's timing and its type in one field, until the tables are read
_CODE_FIELDS = ("system", "code", "label", "value", "unit", "drop", "timing")
_TIME_FIELDS = ("time", "end", "known", "cancelled")


class DescribedSource:
    """The tables of a store, as a description says to read them."""

    def __init__(self, scanner: Scanner, store: Store, description: Description) -> None:
        self._scanner, self._session = scanner, scanner.session
        self._store, self._description = store, description
        self._tables = DescribedTables(scanner, store, description)

    @property
    def outcomes(self) -> list[str]:
        description = self._description
        named = [
            key
            for section in (description.stays, description.patients)
            if section
            for key in section.outcomes
        ]
        if description.deaths and description.deaths.complete:
            named += DEATH_OUTCOMES
        return list(dict.fromkeys(named))

    @property
    def index_times(self) -> list[str]:
        return list(self._description.stays.index_times) if self._description.stays else []

    def read(
        self, options: DataOptions, purpose: Purpose, outcome: str | None, index: LabelTable | None = None
    ) -> Records:
        """The records. A database sends only the rows that the windows of `index` can hold."""
        if format1 := options.settled and not options.learnt.code_systems:
            self._description = as_format1(self._description)
        self._tables = DescribedTables(
            self._scanner,
            self._store,
            self._description,
            words=[plain_name(column) for column in options.extra_columns],
            subsets=cohort_subsets(self._description, index, options),
        )
        parts, absent = self._choose_parts(options, purpose)
        self._tables.define_concepts()
        people = read_people(self._scanner, self._tables, self._description, options, outcome)
        labels: dict[int, str] = {}
        fed: dict[str, tuple[str, ...]] = {}
        for entry in self._description.events:
            own = [part for part in parts if part not in absent and (entry.domain_from or part == entry.part)]
            # A code that is no feature can still choose the cohort, or be its outcome.
            searched = bool(
                options.code_patterns and (entry.domain_from or not (entry.value or entry.measures))
            )
            if (own or searched) and not self._tables.missing(entry.source):
                first, rows_before = len(self._scanner.codes), self._rows_read()
                self._scan(entry, None if searched else parts, format1)
                labels |= self._tables.look_up(entry.dictionary, first)
                for part in own if self._rows_read() > rows_before else ():
                    fed[part] = tuple(dict.fromkeys([*fed.get(part, ()), *tables_in(entry.source)]))
        n_units = max(
            (len(table) for table in (people.stays, people.patients) if table is not None), default=0
        )
        if not options.settled or n_units >= MIN_UNITS_TO_MISS_ROWS:
            absent |= {
                part: self._tables_of(part) for part in parts if part not in fed and part not in absent
            }
        elif any(entry.domain_from for entry in self._description.events):
            absent = {part: tables for part, tables in absent.items() if tables}
        codes, row_types = self._without_types(labels)
        subjects = self._scanner.subjects()
        self._date_bills(codes, subjects, people.other_visits)
        section, ancestors = self._description.ancestors, None
        if section and not self._tables.missing(section.source):
            ancestors = partial(self._tables.ancestors, section)
        return Records(
            source=self._description.title,
            clock=self._scanner.clock.kind,
            subjects=subjects,
            codes=codes,
            batches=self._scanner.batches,
            dropped=self._scanner.dropped,
            parts=parts if options.domains or not fed else tuple(part for part in parts if part in fed),
            shifted_dates=self._description.shifted_dates,
            stays=people.stays,
            patients=people.patients,
            tables=fed,
            absent=absent,
            notes=people.notes,
            row_types=row_types,
            default_groups={
                key: rule
                for key, rule in self._description.group.items()
                if ancestors or "ancestor" not in rule
            },
            ancestors=ancestors,
        )

    def cohort(self, cohort_id: int, table: str | None = None) -> LabelTable:
        """The windows of one cohort, from the description's table of cohorts or another like it."""
        section = self._description.cohorts
        if not section:
            raise InputError(
                f"--cohort-id needs a cohort table, which {self._description.title} does not have"
            )
        fields = section.expressions("start", "end")
        fields |= {
            key: f"({sql})::VARCHAR" for key, sql in section.expressions("cohort_id", "patient_id").items()
        }
        source = table or section.source
        if table and not self._store.find(table):
            raise InputError(
                f"{self._store.place} has no table {table}, which --cohort-table names"
                + "; if the URL has ?schema=, list this table's schema there too" * ("." in table)
            )
        own = Subset(section.cohort_id.casefold(), (str(cohort_id),))
        subsets = {source: own} if is_column(section.cohort_id) else {}
        rows = self._scanner.small_table(
            self._tables.relation(source, subsets=subsets), fields, ("start", "end")
        )
        chosen = rows.filter(pc.equal(rows["cohort_id"], str(cohort_id)))
        if not len(chosen):
            rows = self._scanner.small_table(
                self._tables.relation(source), {"cohort_id": fields["cohort_id"]}
            )
            known = ", ".join(sorted(set(rows["cohort_id"].to_pylist()))[:20]) or "none"
            raise InputError(f"the cohort table has no cohort {cohort_id}; it has {known}")
        end = closing_time(chosen, "end") if "end" in fields else None
        ids = chosen["patient_id"].combine_chunks()
        return LabelTable(f"cohort {cohort_id}", ids, None, chosen["start"].to_numpy(), end)

    def _choose_parts(
        self, options: DataOptions, purpose: Purpose
    ) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        """The parts to read, and the tables that each wanted part lacks.

        For a saved model a missing part is only reported: `study.needs` decides whether it can be scored.
        """
        entries = [entry for entry in self._description.events if entry.domain]
        found = [entry.part for entry in entries if not self._tables.missing(entry.source)]
        for entry in self._description.events:
            found += self._domains_in(entry.source, entry.domain_from) if entry.domain_from else []
        defaults = self._description.defaults
        asked = list(options.domains)
        for alias in options.domains if not options.settled else ():
            if meant := [part for part in self._description.aliases.get(alias, ()) if part in found]:
                asked[asked.index(alias) : asked.index(alias) + 1] = meant
        wanted = (
            asked
            or defaults.get(purpose)
            or defaults.get("stay")
            or [*(entry.part for entry in entries), *found]
        )
        if options.settled and not options.domains:  # a model from another source names only its domains
            lacking = options.learnt.code_systems.keys() - {
                entry.domain for entry in entries if entry.part in wanted
            }
            more = [entry.part for entry in entries if entry.domain in lacking]
            wanted = [*wanted, *more, *(part for part in found if part in lacking)]
        absent = {}
        for part in (part for part in wanted if part not in found):
            own = [entry for entry in entries if entry.part == part]
            if options.settled or (not options.domains and all(entry.optional for entry in own)):
                absent[part] = tuple(
                    dict.fromkeys(t for entry in own for t in self._tables.missing(entry.source))
                )
                continue
            if own:
                others = ",".join(each for each in wanted if each in found)
                raise InputError(
                    f"{self._store.place} has no table {self._tables.missing(own[0].source)[0]}, which holds "
                    f"the domain {part}"
                    + (f"; to go on without it, give --domains {others}" if others else "")
                )
            raise InputError(f"there is no domain {part}; this data has {', '.join(dict.fromkeys(found))}")
        usual = [part for part in wanted if part in found]
        parts = asked or (usual if set(usual) - {MEASUREMENT} else found)
        return tuple(dict.fromkeys(parts)), absent

    def _domains_in(self, source: str, domain: Sql) -> list[str]:
        table, words = self._tables.relation(source), re.findall(r"\w+", domain.casefold())
        with reading(table.place):
            used = [name(column) for column in self._session.types(table.query) if column in words]
            rows = f"SELECT DISTINCT {', '.join(used) or 1} FROM ({table.query})"
            found = self._session.db.execute(f"SELECT DISTINCT {domain} FROM ({rows}) ORDER BY 1").fetchall()
        return [row[0] for row in found if row[0]]

    def _tables_of(self, part: str) -> tuple[str, ...]:
        own = [entry for entry in self._description.events if entry.part == part]
        return tuple(dict.fromkeys(table for entry in own for table in tables_in(entry.source)))

    def _rows_read(self) -> int:
        return self._scanner.dropped.total() + sum(len(rows.code) for rows in self._scanner.batches)

    def _without_types(self, labels: Mapping[int, str]) -> tuple[list[RawCode], Counter[str]]:
        """The codes with their labels, and the number of rows of each type of record."""
        codes = [raw._replace(label=labels.get(i, raw.label)) for i, raw in enumerate(self._scanner.codes)]
        row_types: Counter[str] = Counter()
        if typed := [i for i, raw in enumerate(codes) if _TYPE_MARK in raw.timing]:
            counts = np.zeros(len(codes), dtype=np.int64)
            for rows in self._scanner.batches:
                counts += np.bincount(rows.code, minlength=len(codes))
            for i in typed:
                timing, _, kind = codes[i].timing.partition(_TYPE_MARK)
                known = "from discharge" if timing == "discharge" else "from its own time"
                row_types[f"{codes[i].part}, type {kind or 'not given'}: known {known}"] += int(counts[i])
                codes[i] = codes[i]._replace(timing=timing)
        return codes, row_types

    def _date_bills(self, codes: list[RawCode], subjects: pa.Table, visits: pa.Table | None) -> None:
        """Set the time of entry of each billed code to the end of its visit, where that visit is not a stay."""
        late = np.array([raw.timing == "discharge" for raw in codes], dtype=bool)
        if visits is None or "end" not in visits.column_names or not late.any():
            return
        ends = visits["end"].take(pc.index_in(subjects["stay_id"], visits["stay_id"]))
        end_of_subject = ends.fill_null(NO_TIME).to_numpy()
        for rows in self._scanner.batches:
            if (billed := late[rows.code]).any():
                known = np.where(billed, end_of_subject[rows.subject], NO_TIME)
                rows.known = known if rows.known is None else np.maximum(known, rows.known)

    def _scan(self, entry: EventTable, parts: Sequence[str] | None, format1: bool) -> None:
        """Read an entry's rows of these parts, or of all."""
        fields = entry.expressions(*ID_FIELDS, *_CODE_FIELDS, *_TIME_FIELDS)
        others = str([value for key, value in entry if key not in ID_FIELDS]).casefold()
        keys = frozenset(
            sql for sql in entry.expressions(*ID_FIELDS).values() if sql.casefold() not in others
        )
        table = self._tables.relation(entry.source, keys)
        if table.n_left:
            self._scanner.dropped[LEFT_IN_DATABASE] += table.n_left * max(entry.wide * len(entry.measures), 1)
        fields["domain"] = entry.domain_from or literal(entry.domain)
        if entry.type:
            fields["timing"] = f"concat({fields.get('timing', 'NULL')}, '{_TYPE_MARK}', {entry.type})"
        if entry.measures:
            measured = graded_rows(entry) if format1 else measured_rows(entry)
            table = replace(table, query=f"SELECT *, {measured.columns} FROM ({table.query})")
            # Most rows are of other tests, and their ids and times need not be parsed.
            for key in fields.keys() & {*ID_FIELDS, "time", "known"}:
                fields[key] = _only_if(measured.wanted, fields[key])
            fields |= measured.fields

        def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
            raw = raw._replace(part=entry.part) if entry.domain else raw
            return raw, reason or ("" if parts is None or raw.part in parts else "a domain that is not used")

        implied = milder_findings() if entry.measures and format1 else {}
        self._scanner.events(
            table, fields, judge, implied=implied, by_day=entry.by_day, open_ended=entry.open_ended
        )


def _only_if(condition: Sql, field: str | list[str]) -> str | list[str]:
    template = f"CASE WHEN {condition} THEN {{}} END"
    return template.format(field) if isinstance(field, str) else list(map(template.format, field))

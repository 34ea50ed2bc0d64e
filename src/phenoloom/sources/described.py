"""Run a description against the tables of a store."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.endpoint import DEATH_OUTCOMES
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME, Anchors, RawCode, Records
from phenoloom.sources.described_people import read_people
from phenoloom.sources.described_tables import DescribedTables, tables_in
from phenoloom.sources.description import (
    IMPOSSIBLE,
    NORMAL,
    ROW_FIELDS,
    Description,
    finding_sql,
    milder_findings,
)
from phenoloom.sources.nulls import ID_FIELDS
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.session import literal, name, reading
from phenoloom.sources.stores import Store

# A few patients who are to be scored may have no row of a domain. Among more, the domain was not sent.
MIN_UNITS_TO_MISS_ROWS = 20
_TYPE_MARK = "|"  # while a table is scanned, a row's type rides behind its timing


class DescribedSource:
    """The tables of a store, as a description says to read them."""

    def __init__(self, scanner: Scanner, store: Store, description: Description) -> None:
        self._scanner, self._session = scanner, scanner.session
        self._store, self._description = store, description
        self._tables = DescribedTables(scanner, store, description)

    @property
    def outcomes(self) -> list[str]:
        sections = map(self._description.section, ("stays", "patients"))
        named = [key for section in sections for key in section.get("outcomes", {})]
        if self._description.section("deaths").get("complete"):
            named += DEATH_OUTCOMES
        return list(dict.fromkeys(named))

    @property
    def index_times(self) -> list[str]:
        return list(self._description.section("stays").get("index_times", {}))

    def read(self, options: DataOptions, purpose: str, outcome: str | None) -> Records:
        """`purpose` picks the default domains: "stay", "window" or "temporal"."""
        parts, absent = self._choose_parts(options, purpose)
        self._tables.define_concepts()
        people = read_people(self._scanner, self._tables, self._description, options, outcome)
        labels: dict[int, str] = {}
        fed: dict[str, tuple[str, ...]] = {}
        for entry in self._description.events:
            own = [
                part
                for part in parts
                if part not in absent and ("domain_from" in entry or part == _part(entry))
            ]
            if own and not self._tables.missing(entry["from"]):
                first, rows_before = len(self._scanner.codes), self._rows_read()
                self._scan(entry, parts)
                labels |= self._look_up(entry.get("dictionary"), first)
                for part in own if self._rows_read() > rows_before else ():
                    fed[part] = tuple(dict.fromkeys([*fed.get(part, ()), *tables_in(entry["from"])]))
        n_units = max(
            (len(table) for table in (people.stays, people.patients) if table is not None), default=0
        )
        if not options.settled or n_units >= MIN_UNITS_TO_MISS_ROWS:
            absent |= {
                part: self._tables_of(part) for part in parts if part not in fed and part not in absent
            }
        elif any("domain_from" in entry for entry in self._description.events):
            absent = {part: tables for part, tables in absent.items() if tables}
        codes, row_types = self._without_types(labels)
        owners = self._scanner.owners()
        self._date_bills(codes, owners, people.other_visits)
        ancestors = self._description.section("ancestors")
        has_ancestors = ancestors and not self._tables.missing(ancestors["from"])
        groups = self._description.section("group")
        return Records(
            source=self._description.title,
            clock=self._scanner.clock.kind,
            owners=owners,
            codes=codes,
            batches=self._scanner.batches,
            dropped=self._scanner.dropped,
            parts=parts if options.domains or not fed else tuple(part for part in parts if part in fed),
            shifted_dates=self._description.sections.get("shifted_dates", False),
            stays=people.stays,
            patients=people.patients,
            tables=fed,
            absent=absent,
            notes=people.notes,
            row_types=row_types,
            default_groups={
                key: rule for key, rule in groups.items() if has_ancestors or "ancestor" not in rule
            },
            ancestors=self._ancestors if has_ancestors else None,
        )

    def cohort(self, cohort_id: int) -> Anchors:
        section = self._description.section("cohorts")
        if not section:
            raise InputError(
                f"--cohort-id needs a cohort table, which {self._description.title} does not have"
            )
        fields = {key: section[key] for key in ("start", "end") if key in section}
        fields |= {key: f"({section[key]})::VARCHAR" for key in ("cohort_id", "patient_id")}
        rows = self._scanner.small_table(self._tables.relation(section["from"]), fields, ("start", "end"))
        chosen = rows.filter(pc.equal(rows["cohort_id"], str(cohort_id)))
        if not len(chosen):
            known = ", ".join(sorted(set(rows["cohort_id"].to_pylist()))[:20]) or "none"
            raise InputError(f"the cohort table has no cohort {cohort_id}; it has {known}")
        end = closing_time(chosen, "end") if "end" in fields else None
        ids = chosen["patient_id"].combine_chunks()
        return Anchors(f"cohort {cohort_id}", ids, None, chosen["start"].to_numpy(), end)

    def _choose_parts(
        self, options: DataOptions, purpose: str
    ) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        """The parts to read, and the tables that each wanted part lacks.

        A saved model may want what this data lacks. Whether it can do without is for scoring to say.
        """
        entries = [entry for entry in self._description.events if "domain" in entry]
        found = [_part(entry) for entry in entries if not self._tables.missing(entry["from"])]
        for entry in self._description.events:
            if "domain_from" in entry:
                table = self._tables.relation(entry["from"])
                with reading(table.place):
                    words = set(re.findall(r"\w+", entry["domain_from"].casefold()))
                    used = [name(column) for column in self._session.types(table.query) if column in words]
                    rows = f"SELECT DISTINCT {', '.join(used) or 1} FROM ({table.query})"
                    query = f"SELECT DISTINCT {entry['domain_from']} FROM ({rows}) ORDER BY 1"
                    found += [row[0] for row in self._session.db.execute(query).fetchall() if row[0]]
        defaults = self._description.section("defaults")
        wanted = (
            options.domains or defaults.get(purpose) or defaults.get("stay") or [*map(_part, entries), *found]
        )
        if options.settled and not options.domains:  # a model from another source names only its domains
            lacking = options.learnt.code_systems.keys() - {
                entry["domain"] for entry in entries if _part(entry) in wanted
            }
            more = [_part(entry) for entry in entries if entry["domain"] in lacking]
            wanted = [*wanted, *more, *(part for part in found if part in lacking)]
        absent = {}
        for part in (part for part in wanted if part not in found):
            own = [entry for entry in entries if _part(entry) == part]
            if options.settled or (not options.domains and all(entry.get("optional") for entry in own)):
                absent[part] = tuple(
                    dict.fromkeys(t for entry in own for t in self._tables.missing(entry["from"]))
                )
                continue
            if own:
                others = ",".join(each for each in wanted if each in found)
                raise InputError(
                    f"{self._store.place} has no table {self._tables.missing(own[0]['from'])[0]}, which holds "
                    f"the domain {part}"
                    + (f"; to go on without it, give --domains {others}" if others else "")
                )
            raise InputError(f"there is no domain {part}; this data has {', '.join(dict.fromkeys(found))}")
        parts = options.domains or [part for part in wanted if part in found] or found
        return tuple(dict.fromkeys(parts)), absent

    def _tables_of(self, part: str) -> tuple[str, ...]:
        own = [entry for entry in self._description.events if "domain" in entry and _part(entry) == part]
        return tuple(dict.fromkeys(table for entry in own for table in tables_in(entry["from"])))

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

    def _date_bills(self, codes: list[RawCode], owners: pa.Table, visits: pa.Table | None) -> None:
        """A code that is known from discharge waits for its visit's end, also if that visit is no stay."""
        late = np.array([raw.timing == "discharge" for raw in codes], dtype=bool)
        if visits is None or "end" not in visits.column_names or not late.any():
            return
        ends = visits["end"].take(pc.index_in(owners["stay_id"], visits["stay_id"]))
        end_of_owner = ends.fill_null(NO_TIME).to_numpy()
        for rows in self._scanner.batches:
            if (billed := late[rows.code]).any():
                known = np.where(billed, end_of_owner[rows.owner], NO_TIME)
                rows.known = known if rows.known is None else np.maximum(known, rows.known)

    def _scan(self, entry: Mapping[str, Any], parts: Sequence[str]) -> None:
        fields = {key: entry[key] for key in ROW_FIELDS if key in entry}
        others = str([value for key, value in entry.items() if key not in ID_FIELDS]).casefold()
        keys = frozenset(
            entry[key] for key in ID_FIELDS if key in entry and entry[key].casefold() not in others
        )
        table = self._tables.relation(entry["from"], keys)
        fields["domain"] = entry.get("domain_from") or literal(entry["domain"])
        if "type" in entry:
            fields["timing"] = f"concat({fields.get('timing', 'NULL')}, '{_TYPE_MARK}', {entry['type']})"
        if "measures" in entry:
            finding = finding_sql(entry["measures"], entry.get("wide", False))
            table = replace(table, query=f'SELECT *, {finding} AS "the finding" FROM ({table.query})')
            # Most rows are normal or not graded, and their ids and times need not be parsed.
            for key in fields.keys() & {"patient_id", "stay_id", "time", "known"}:
                fields[key] = _if_abnormal(fields[key])
            fields["code"] = '"the finding"'

        def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
            if "measures" in entry and raw.code in ("", NORMAL, IMPOSSIBLE):
                return raw, reason or raw.code or "no value, or a test that is not graded"
            raw = raw._replace(part=_part(entry)) if "domain" in entry else raw
            return raw, reason or ("" if raw.part in parts else "a domain that is not used")

        flags = {key: entry.get(key, False) for key in ("by_day", "open_ended")}
        implied = milder_findings() if "measures" in entry else {}
        self._scanner.events(table, fields, judge, implied=implied, **flags)

    def _look_up(self, dictionary: Mapping[str, Any] | None, first: int) -> dict[int, str]:
        """Labels for the codes from position `first` on. Joining distinct codes can never double a row."""
        codes = list(self._scanner.codes)[first:]
        if not dictionary or not codes or self._tables.missing(dictionary["from"], strictly=True):
            return {}
        named = {raw[2:4] for raw in codes if raw.label} if dictionary.get("fallback") else set()
        wanted = self._session.register(pa.table({"code": [raw.code for raw in codes]}))
        table = self._tables.relation(dictionary["from"])
        system, code, label = (
            f"trim(({dictionary.get(key, literal(''))})::VARCHAR)" for key in RawCode._fields[2:5]
        )
        with reading(table.place):
            rows = self._session.db.execute(
                f"""SELECT s, c, first(l ORDER BY n DESC, l) FROM (
                    SELECT {system} AS s, {code} AS c, {label} AS l, count(*) AS n FROM ({table.query})
                    WHERE {code} IN (SELECT * FROM {wanted}) AND {label} <> '' GROUP BY ALL) GROUP BY ALL"""
            ).fetchall()
        labels = {row[:2]: row[2] for row in rows if row[:2] not in named}
        return {first + i: labels[raw[2:4]] for i, raw in enumerate(codes) if raw[2:4] in labels}

    def _ancestors(self, codes: Sequence[str], level: str) -> dict[str, tuple[str, str]]:
        """A code with several ancestors, such as a drug with two ingredients, gets them joined."""
        section = self._description.section("ancestors")
        table = self._tables.relation(section["from"])
        wanted = self._session.register(pa.table({"code": pa.array(codes, pa.string())}))
        levels = ", ".join(literal(each.strip().lower()) for each in re.split("[,+]", level))
        with reading(table.place):
            rows = self._session.db.execute(
                f"""SELECT c, string_agg(a, '+' ORDER BY l, a), string_agg(l, ' + ' ORDER BY l, a) FROM (
                    SELECT DISTINCT {section["code"]} AS c, {section["ancestor"]} AS a,
                        {section["label"]} AS l
                    FROM ({table.query}) WHERE {section["code"]} IN (SELECT * FROM {wanted})
                    AND (lower({section["level"]}) IN ({levels}) OR {section["ancestor"]} IN ({levels}))
                ) GROUP BY c"""
            ).fetchall()
        return {code: (ancestor, label) for code, ancestor, label in rows}


def _if_abnormal(field: str | list[str]) -> str | list[str]:
    template = f"""CASE WHEN "the finding" <> {literal(NORMAL)} THEN {{}} END"""
    return template.format(field) if isinstance(field, str) else list(map(template.format, field))


def _part(entry: Mapping[str, Any]) -> str:
    return entry.get("name", entry["domain"])

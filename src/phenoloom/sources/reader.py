"""Run a description against the tables of a store."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.endpoint import DEATH_OUTCOMES
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME, LabelTable, Purpose, RawCode, Records
from phenoloom.sources.cells import clean_table
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.schema import (
    IMPOSSIBLE,
    NORMAL,
    AncestorTable,
    Columns,
    Description,
    Dictionary,
    EventTable,
    Sql,
    finding_sql,
    milder_findings,
)
from phenoloom.sources.session import ID_FIELDS, literal, literals, name, plain_name, reading
from phenoloom.sources.stay_tables import read_people
from phenoloom.sources.stores import Store, Table

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
# A few patients who are to be scored may have no row of a domain. Among more, the domain was not sent.
MIN_UNITS_TO_MISS_ROWS = 20
_TYPE_MARK = "|"  # joins a row's timing and its type in one field, until the tables are read
_ROW_FIELDS = ("system", "code", "label", "time", "end", "known", "cancelled", "drop", "timing")


def tables_in(source: str) -> list[str]:
    """The tables of a `from`: its name, or those in braces."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(source))) or [source]


class DescribedTables:
    """Opens each table once, and turns a `from` into a query.

    `words` and `optional` add to the description's, for SQL that is not part of it.
    """

    def __init__(
        self,
        scanner: Scanner,
        store: Store,
        description: Description,
        words: Collection[str] = (),
        optional: Mapping[str, list[str]] | None = None,
    ) -> None:
        self._scanner, self._store, self._description = scanner, store, description
        self._words, self._optional = (
            description.words.union(words),
            {**description.optional, **(optional or {})},
        )
        # In a column that is itself the code, NA may be sodium.
        columns = description.columns or Columns(
            verbatim=[each.code for each in description.events if each.code]
        )
        self._roles = {role: list(map(plain_name, names)) for role, names in columns}
        self._roles["ids"] += [word for word in self._words if word.endswith("id")]
        self._opened: dict[tuple[str, frozenset[str]], Table] = {}

    def missing(self, source: str, strictly: bool = False) -> list[str]:
        """The tables of a `from` that the store lacks. An optional table in a join is read as empty."""
        excused = self._optional if "{" in source and not strictly else ()
        return [table for table in tables_in(source) if not self._store.find(table) and table not in excused]

    def relation(self, source: str, keys: frozenset[str] = frozenset()) -> Table:
        """A `from` as a table. `keys` are columns that serve only to say whose row it is."""
        if missing := self.missing(source):
            raise InputError(f"{self._store.place} has no table {missing[0]}")
        if not _PLACEHOLDER.search(source):
            return self.table(source, keys)
        query = _PLACEHOLDER.sub(lambda match: f"({self.table(match[1]).query}) AS {name(match[1])}", source)
        places = [self.table(table).place for table in tables_in(source) if self._store.find(table)]
        return Table(" with ".join(places), f"SELECT * FROM {query}", [])

    def table(self, table: str, keys: frozenset[str] = frozenset()) -> Table:
        """A table with clean cells, and blanks for the optional columns that it lacks."""
        if (table, keys) not in self._opened:
            found, times = Table(table, "SELECT 1 LIMIT 0", []), self._roles["times"] + self._roles["births"]
            if self._store.find(table):
                opened = self._store.open(table, self._words)
                found = clean_table(
                    self._scanner.session,
                    self._scanner.clock,
                    opened,
                    used=self._words,
                    keys=keys,
                    **self._roles,
                )
            blanks = "".join(
                f", NULL::{'TIMESTAMP' if key in times else 'VARCHAR'} AS {name(key)}"
                for key in map(plain_name, self._optional.get(table, ()))
                if key not in found.columns
            )
            self._opened[table, keys] = replace(
                found, query=f"SELECT *{blanks} FROM ({found.query})", typed=None
            )
        return self._opened[table, keys]

    def define_concepts(self) -> None:
        """Make each set of `[concepts]` an SQL function, which says whether it holds an id."""
        sets, ancestors = self._description.concepts, self._description.ancestors
        db, below = self._scanner.session.db, defaultdict(list)
        roots = {root for given in sets.values() for root in given.with_descendants}
        if roots and ancestors and not self.missing(links := ancestors.links or ancestors.source):
            table = self.relation(links)
            with reading(table.place):
                for root, code in db.execute(
                    f"SELECT {ancestors.ancestor}, {ancestors.code} FROM ({table.query}) "
                    f"WHERE {ancestors.ancestor} IN ({', '.join(map(literal, roots))})"
                ).fetchall():
                    below[root].append(code)
        for key, given in sets.items():
            families = (each for root in given.with_descendants for each in (root, *below[str(root)]))
            members = literals(("", *given.ids, *families))
            db.execute(
                f"CREATE OR REPLACE MACRO {name(key)}(id) AS coalesce(list_contains({members}, id::VARCHAR), false)"
            )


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

    def read(self, options: DataOptions, purpose: Purpose, outcome: str | None) -> Records:
        parts, absent = self._choose_parts(options, purpose)
        self._tables.define_concepts()
        people = read_people(self._scanner, self._tables.relation, self._description, options, outcome)
        labels: dict[int, str] = {}
        fed: dict[str, tuple[str, ...]] = {}
        for entry in self._description.events:
            own = [part for part in parts if part not in absent and (entry.domain_from or part == entry.part)]
            if own and not self._tables.missing(entry.source):
                first, rows_before = len(self._scanner.codes), self._rows_read()
                self._scan(entry, parts)
                labels |= self._look_up(entry.dictionary, first)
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
            ancestors = partial(self._ancestors, section)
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

    def cohort(self, cohort_id: int) -> LabelTable:
        section = self._description.cohorts
        if not section:
            raise InputError(
                f"--cohort-id needs a cohort table, which {self._description.title} does not have"
            )
        fields = section.expressions("start", "end")
        fields |= {
            key: f"({sql})::VARCHAR" for key, sql in section.expressions("cohort_id", "patient_id").items()
        }
        rows = self._scanner.small_table(self._tables.relation(section.source), fields, ("start", "end"))
        chosen = rows.filter(pc.equal(rows["cohort_id"], str(cohort_id)))
        if not len(chosen):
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
        wanted = (
            options.domains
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
        parts = options.domains or [part for part in wanted if part in found] or found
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

    def _scan(self, entry: EventTable, parts: Sequence[str]) -> None:
        fields = entry.expressions(*ID_FIELDS, *_ROW_FIELDS)
        others = str([value for key, value in entry if key not in ID_FIELDS]).casefold()
        keys = frozenset(
            sql for sql in entry.expressions(*ID_FIELDS).values() if sql.casefold() not in others
        )
        table = self._tables.relation(entry.source, keys)
        fields["domain"] = entry.domain_from or literal(entry.domain)
        if entry.type:
            fields["timing"] = f"concat({fields.get('timing', 'NULL')}, '{_TYPE_MARK}', {entry.type})"
        if entry.measures:
            finding = finding_sql(entry.measures, entry.wide)
            table = replace(table, query=f'SELECT *, {finding} AS "the finding" FROM ({table.query})')
            # Most rows are normal or not graded, and their ids and times need not be parsed.
            for key in fields.keys() & {"patient_id", "stay_id", "time", "known"}:
                fields[key] = _if_abnormal(fields[key])
            fields["code"] = '"the finding"'

        def judge(raw: RawCode, reason: str) -> tuple[RawCode, str]:
            if entry.measures and raw.code in ("", NORMAL, IMPOSSIBLE):
                return raw, reason or raw.code or "no value, or a test that is not graded"
            raw = raw._replace(part=entry.part) if entry.domain else raw
            return raw, reason or ("" if raw.part in parts else "a domain that is not used")

        implied = milder_findings() if entry.measures else {}
        self._scanner.events(
            table, fields, judge, implied=implied, by_day=entry.by_day, open_ended=entry.open_ended
        )

    def _look_up(self, dictionary: Dictionary | None, first: int) -> dict[int, str]:
        """Labels for the codes from position `first` on. Joining distinct codes can never double a row."""
        codes = list(self._scanner.codes)[first:]
        if not dictionary or not codes or self._tables.missing(dictionary.source, strictly=True):
            return {}
        named = {raw[2:4] for raw in codes if raw.label} if dictionary.fallback else set()
        wanted = self._session.register(pa.table({"code": [raw.code for raw in codes]}))
        table = self._tables.relation(dictionary.source)
        system, code, label = (
            f"trim(({sql})::VARCHAR)" for sql in (dictionary.system, dictionary.code, dictionary.label)
        )
        with reading(table.place):
            rows = self._session.db.execute(
                f"""SELECT s, c, first(l ORDER BY n DESC, l) FROM (
                    SELECT {system} AS s, {code} AS c, {label} AS l, count(*) AS n FROM ({table.query})
                    WHERE {code} IN (SELECT * FROM {wanted}) AND {label} <> '' GROUP BY ALL) GROUP BY ALL"""
            ).fetchall()
        labels = {row[:2]: row[2] for row in rows if row[:2] not in named}
        return {first + i: labels[raw[2:4]] for i, raw in enumerate(codes) if raw[2:4] in labels}

    def _ancestors(
        self, section: AncestorTable, codes: Sequence[str], level: str
    ) -> dict[str, tuple[str, str]]:
        """A code with several ancestors, such as a drug with two ingredients, gets them joined."""
        table = self._tables.relation(section.source)
        wanted = self._session.register(pa.table({"code": pa.array(codes, pa.string())}))
        levels = ", ".join(literal(each.strip().lower()) for each in re.split("[,+]", level))
        with reading(table.place):
            rows = self._session.db.execute(
                f"""SELECT c, string_agg(a, '+' ORDER BY l, a), string_agg(l, ' + ' ORDER BY l, a) FROM (
                    SELECT DISTINCT {section.code} AS c, {section.ancestor} AS a,
                        {section.label} AS l
                    FROM ({table.query}) WHERE {section.code} IN (SELECT * FROM {wanted})
                    AND (lower({section.level}) IN ({levels}) OR {section.ancestor} IN ({levels}))
                ) GROUP BY c"""
            ).fetchall()
        return {code: (ancestor, label) for code, ancestor, label in rows}


def _if_abnormal(field: str | list[str]) -> str | list[str]:
    template = f"""CASE WHEN "the finding" <> {literal(NORMAL)} THEN {{}} END"""
    return template.format(field) if isinstance(field, str) else list(map(template.format, field))

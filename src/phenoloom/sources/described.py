"""Run a description against the tables of a store."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import Anchors, RawCode, Records
from phenoloom.sources.description import (
    IMPOSSIBLE,
    NORMAL,
    ROW_FIELDS,
    STAY_FIELDS,
    Description,
    finding_sql,
    milder_findings,
)
from phenoloom.sources.scan import Scanner, closing_time
from phenoloom.sources.session import literal, name, plain_name, reading
from phenoloom.sources.stores import Store, Table

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_TIMES = ("start", "end", "birth", "index", "next_start")
_NUMBERS = ("age", "order", "outcome")


class DescribedSource:
    """The tables of a store, as a description says to read them."""

    def __init__(self, scanner: Scanner, store: Store, description: Description) -> None:
        self._scanner, self._session = scanner, scanner.session
        self._store, self._description = store, description
        self._opened: dict[str, Table] = {}

    @property
    def outcomes(self) -> list[str]:
        sections = map(self._description.section, ("stays", "patients"))
        return list(dict.fromkeys(key for section in sections for key in section.get("outcomes", {})))

    @property
    def index_times(self) -> list[str]:
        return list(self._description.section("stays").get("index_times", {}))

    def read(self, options: DataOptions, purpose: str, outcome: str | None) -> Records:
        """`purpose` picks the default domains: "stay", "window" or "temporal"."""
        parts = self._choose_parts(options, purpose)
        stays, patients = (self._people(key, outcome, options.index_time) for key in ("stays", "patients"))
        labels: dict[int, str] = {}
        for entry in self._description.events:
            if ("domain_from" in entry or _part(entry) in parts) and not self._missing(entry["from"]):
                first = len(self._scanner.codes)
                self._scan(entry, parts)
                labels |= self._look_up(entry.get("dictionary"), first)
        codes = [raw._replace(label=labels.get(i, raw.label)) for i, raw in enumerate(self._scanner.codes)]
        ancestors = self._description.section("ancestors")
        has_ancestors = ancestors and not self._missing(ancestors["from"])
        groups = self._description.section("group")
        return Records(
            source=self._description.title,
            clock=self._scanner.clock.kind,
            owners=_whole_ids(self._scanner.owners()),
            codes=codes,
            batches=self._scanner.batches,
            dropped=self._scanner.dropped,
            parts=parts,
            stays=stays,
            patients=patients,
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
        fields = {key: f"({section[key]})::VARCHAR" for key in section if key != "from"}
        rows = self._scanner.small_table(self._relation(section["from"]), fields, _TIMES)
        chosen = rows.filter(pc.equal(rows["cohort_id"], str(cohort_id)))
        if not len(chosen):
            known = ", ".join(sorted(set(rows["cohort_id"].to_pylist()))[:20]) or "none"
            raise InputError(f"the cohort table has no cohort {cohort_id}; it has {known}")
        end = closing_time(chosen, "end") if "end" in fields else None
        ids = chosen["patient_id"].combine_chunks()
        return Anchors(f"cohort {cohort_id}", ids, None, chosen["start"].to_numpy(), end)

    def _choose_parts(self, options: DataOptions, purpose: str) -> tuple[str, ...]:
        entries = [entry for entry in self._description.events if "domain" in entry]
        found = [_part(entry) for entry in entries if not self._missing(entry["from"])]
        for entry in self._description.events:
            if "domain_from" in entry:
                table = self._relation(entry["from"])
                with reading(table.place):
                    query = f"SELECT DISTINCT {entry['domain_from']} FROM ({table.query}) ORDER BY 1"
                    found += [row[0] for row in self._session.db.execute(query).fetchall() if row[0]]
        defaults = self._description.section("defaults")
        wanted = (
            options.domains or defaults.get(purpose) or defaults.get("stay") or [*map(_part, entries), *found]
        )
        for part in wanted:
            own = [entry for entry in entries if _part(entry) == part]
            dispensable = options.settled or not options.domains
            if part in found or (dispensable and all(entry.get("optional") for entry in own)):
                continue
            if own:
                others = ",".join(each for each in wanted if each in found)
                raise InputError(
                    f"{self._store.place} has no table {self._missing(own[0]['from'])[0]}, which holds "
                    f"the domain {part}"
                    + (f"; to go on without it, give --domains {others}" if others else "")
                )
            raise InputError(f"there is no domain {part}; this data has {', '.join(dict.fromkeys(found))}")
        return tuple(dict.fromkeys(options.domains or [part for part in wanted if part in found] or found))

    def _scan(self, entry: Mapping[str, Any], parts: Sequence[str]) -> None:
        table = self._relation(entry["from"])
        fields = {key: entry[key] for key in ROW_FIELDS if key in entry}
        fields["domain"] = entry.get("domain_from") or literal(entry["domain"])
        if "measures" in entry:
            finding = finding_sql(entry["measures"], entry.get("wide", False))
            table = replace(table, query=f'SELECT *, {finding} AS "the finding" FROM ({table.query})')
            # Most rows are normal or not graded, and their ids and times need not be parsed.
            for key in fields.keys() & {"patient_id", "stay_id", "time", "known"}:
                fields[key] = f"""CASE WHEN "the finding" <> {literal(NORMAL)} THEN {fields[key]} END"""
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
        if not dictionary or not codes or self._missing(dictionary["from"], strictly=True):
            return {}
        named = {raw[2:4] for raw in codes if raw.label} if dictionary.get("fallback") else set()
        wanted = self._session.register(pa.table({"code": [raw.code for raw in codes]}))
        table = self._relation(dictionary["from"])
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
        table = self._relation(section["from"])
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

    def _people(self, key: str, outcome: str | None, index_time: str | None) -> pa.Table | None:
        section = self._description.section(key)
        if not section:
            return None
        fields = {field: section[field] for field in STAY_FIELDS if field in section}
        if outcome in section.get("outcomes", {}):
            fields["outcome"] = section["outcomes"][outcome]
        if index_time in section.get("index_times", {}):
            fields["index"] = section["index_times"][index_time]
        for field in fields.keys() - set(_TIMES):
            fields[field] = f"({fields[field]})::{'DOUBLE' if field in _NUMBERS else 'VARCHAR'}"
        table = self._scanner.small_table(self._relation(section["from"]), fields, _TIMES)
        if "end" in fields:
            table = table.drop_columns("end").append_column("end", pa.array(closing_time(table, "end")))
        return _whole_ids(table) if len(table) else None

    def _missing(self, source: str, strictly: bool = False) -> list[str]:
        """The tables of a `from` that the store lacks. Only a joined table can be stood in for."""
        joined = _PLACEHOLDER.findall(source)
        excused = self._description.section("optional") if joined and not strictly else ()
        return [table for table in joined or [source] if not self._store.find(table) and table not in excused]

    def _relation(self, source: str) -> Table:
        if missing := self._missing(source):
            raise InputError(f"{self._store.place} has no table {missing[0]}")
        if not (joined := _PLACEHOLDER.findall(source)):
            return self._table(source)
        query = _PLACEHOLDER.sub(lambda match: f"({self._table(match[1]).query}) AS {name(match[1])}", source)
        places = dict.fromkeys(self._table(table).place for table in joined if self._store.find(table))
        return Table(" with ".join(places), f"SELECT * FROM {query}", [])

    def _table(self, table: str) -> Table:
        """A table with blanks for the optional columns that it lacks."""
        if table not in self._opened:
            absent = Table(table, "SELECT 1 LIMIT 0", [])
            found = self._store.open(table, self._description.words) if self._store.find(table) else absent
            optional = map(plain_name, self._description.section("optional").get(table, ()))
            blanks = "".join(
                f", NULL::VARCHAR AS {name(key)}" for key in optional if key not in found.columns
            )
            query = f"SELECT *{blanks} FROM ({found.query})"
            self._opened[table] = Table(found.place, query, found.columns, found.lines_above)
        return self._opened[table]


def _whole_ids(table: pa.Table) -> pa.Table:
    """pandas writes the id 123 as 123.0 in those tables where the column has a blank."""
    for i, column in enumerate(table.column_names):
        if column in ("patient_id", "stay_id"):
            table = table.set_column(i, column, pc.replace_substring_regex(table[i], r"^(-?\d+)\.0+$", r"\1"))
    return table


def _part(entry: Mapping[str, Any]) -> str:
    return entry.get("name", entry["domain"])

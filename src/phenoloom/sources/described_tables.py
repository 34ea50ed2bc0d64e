"""The tables that a description names, opened and cleaned, and what its vocabularies say of a code."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from phenoloom.core.errors import InputError
from phenoloom.sources.cells import clean_table
from phenoloom.sources.scan import Scanner
from phenoloom.sources.schema import (
    PLACEHOLDER,
    AncestorTable,
    Columns,
    Description,
    Dictionary,
    Sql,
    is_column,
    tables_in,
)
from phenoloom.sources.session import literal, literals, name, plain_name, reading
from phenoloom.sources.stores import Store, Subset, Table


class DescribedTables:
    """Opens each table once, and turns a `from` into a query.

    `words` and `optional` add to the description's, for SQL that is not part of it.
    A database sends only the `subsets` of the tables that have one.
    """

    def __init__(
        self,
        scanner: Scanner,
        store: Store,
        description: Description,
        words: Collection[str] = (),
        optional: Mapping[str, list[str]] | None = None,
        subsets: Mapping[str, Subset] | None = None,
    ) -> None:
        self._subsets = subsets or {}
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
        self._opened: dict[tuple[str, frozenset[str], Subset | None], Table] = {}

    def missing(self, source: str, strictly: bool = False) -> list[str]:
        """The tables of a `from` that the store lacks. An optional table in a join is read as empty."""
        excused = self._optional if "{" in source and not strictly else ()
        return [table for table in tables_in(source) if not self._store.find(table) and table not in excused]

    def relation(
        self, source: str, keys: frozenset[str] = frozenset(), subsets: Mapping[str, Subset] | None = None
    ) -> Table:
        """A `from` as a table. `keys` are columns that serve only to say whose row it is."""
        if missing := self.missing(source):
            raise InputError(f"{self._store.place} has no table {missing[0]}")
        subsets = {**self._subsets, **(subsets or {})}
        if not PLACEHOLDER.search(source):
            return self.table(source, keys, subsets.get(source))
        tables = {table: self.table(table, subset=subsets.get(table)) for table in tables_in(source)}
        query = PLACEHOLDER.sub(lambda match: f"({tables[match[1]].query}) AS {name(match[1])}", source)
        place = " with ".join(table.place for key, table in tables.items() if self._store.find(key))
        return Table(place, f"SELECT * FROM {query}", [], n_left=tables[tables_in(source)[0]].n_left)

    def table(self, table: str, keys: frozenset[str] = frozenset(), subset: Subset | None = None) -> Table:
        """A table with clean cells, and blanks for the optional columns that it lacks."""
        if subset and not any(entry.narrowed for entry in self._store.find(table)):
            subset = None  # a file is opened once, whoever asks
        if (table, keys, subset) not in self._opened:
            found, times = Table(table, "SELECT 1 LIMIT 0", []), self._roles["times"] + self._roles["births"]
            if self._store.find(table):
                opened = self._store.open(table, self._words, subset)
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
            self._opened[table, keys, subset] = replace(
                found, query=f"SELECT *{blanks} FROM ({found.query})", typed=None
            )
        return self._opened[table, keys, subset]

    def define_concepts(self) -> None:
        """Make each set of `[concepts]` an SQL function, which says whether it holds an id."""
        sets, ancestors = self._description.concepts, self._description.ancestors
        db, below = self._scanner.session.db, defaultdict(list)
        roots = {root for given in sets.values() for root in given.with_descendants}
        if roots and ancestors and not self.missing(links := ancestors.links or ancestors.source):
            table = self.relation(links, subsets=_holding(links, ancestors.ancestor, roots))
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

    def look_up(self, dictionary: Dictionary | None, first: int) -> dict[int, str]:
        """Labels for the codes from position `first` on. Joining distinct codes can never double a row."""
        codes = list(self._scanner.codes)[first:]
        if not dictionary or not codes or self.missing(dictionary.source, strictly=True):
            return {}
        named = {raw[2:4] for raw in codes if raw.label} if dictionary.fallback else set()
        wanted = self._scanner.session.register(pa.table({"code": [raw.code for raw in codes]}))
        table = self.relation(
            dictionary.source,
            subsets=_holding(dictionary.source, dictionary.code, (raw.code for raw in codes)),
        )
        system, code, label = (
            f"trim(({sql})::VARCHAR)" for sql in (dictionary.system, dictionary.code, dictionary.label)
        )
        with reading(table.place):
            rows = self._scanner.session.db.execute(
                f"""SELECT s, c, first(l ORDER BY n DESC, l) FROM (
                    SELECT {system} AS s, {code} AS c, {label} AS l, count(*) AS n FROM ({table.query})
                    WHERE {code} IN (SELECT * FROM {wanted}) AND {label} <> '' GROUP BY ALL) GROUP BY ALL"""
            ).fetchall()
        labels = {row[:2]: row[2] for row in rows if row[:2] not in named}
        return {first + i: labels[raw[2:4]] for i, raw in enumerate(codes) if raw[2:4] in labels}

    def ancestors(
        self, section: AncestorTable, codes: Sequence[str], level: str
    ) -> dict[str, tuple[str, str]]:
        """A code with several ancestors, such as a drug with two ingredients, gets them joined."""
        links = section.links or section.source
        subsets = _holding(links, section.code, codes)
        if section.ids and any(entry.narrowed for entry in self._store.find(links)):
            linked = self.relation(links, subsets=subsets)
            with reading(linked.place):
                above = self._scanner.session.db.execute(
                    f"SELECT DISTINCT {section.ancestor} FROM ({linked.query})"
                ).fetchall()
            for other, column in section.ids.items():
                subsets |= _holding(other, column, (row[0] for row in above))
        table = self.relation(section.source, subsets=subsets)
        wanted = self._scanner.session.register(pa.table({"code": pa.array(codes, pa.string())}))
        levels = ", ".join(literal(each.strip().lower()) for each in re.split("[,+]", level))
        with reading(table.place):
            rows = self._scanner.session.db.execute(
                f"""SELECT c, string_agg(a, '+' ORDER BY l, a), string_agg(l, ' + ' ORDER BY l, a) FROM (
                    SELECT DISTINCT {section.code} AS c, {section.ancestor} AS a,
                        {section.label} AS l
                    FROM ({table.query}) WHERE {section.code} IN (SELECT * FROM {wanted})
                    AND (lower({section.level}) IN ({levels}) OR {section.ancestor} IN ({levels}))
                ) GROUP BY c"""
            ).fetchall()
        return {code: (ancestor, label) for code, ancestor, label in rows}


def _holding(source: str, column: Sql, values: Iterable[object]) -> dict[str, Subset]:
    """The subsets of a `from` that hold these values. A vocabulary has millions of rows, and a study few codes."""
    subset = Subset(column.casefold(), tuple(sorted(set(map(str, values)))))
    return dict.fromkeys(tables_in(source), subset) if is_column(column) else {}

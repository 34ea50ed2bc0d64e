"""The tables that a description names, opened with clean cells."""

import re
from collections import defaultdict
from dataclasses import replace

from phenoloom.core.errors import InputError
from phenoloom.sources.description import Description
from phenoloom.sources.scan import Scanner
from phenoloom.sources.session import literal, name, plain_name, reading
from phenoloom.sources.stores import Store, Table

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


def tables_in(source: str) -> list[str]:
    """The tables of a `from`: its name, or those in braces."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(source))) or [source]


class DescribedTables:
    """Opens each table once, and turns a `from` into a query."""

    def __init__(self, scanner: Scanner, store: Store, description: Description) -> None:
        self._scanner, self._store, self._description = scanner, store, description
        self._opened: dict[tuple[str, frozenset[str]], Table] = {}

    def missing(self, source: str, strictly: bool = False) -> list[str]:
        """The tables of a `from` that the store lacks. Only a joined table can be stood in for."""
        excused = self._description.section("optional") if "{" in source and not strictly else ()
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
            description, found = self._description, Table(table, "SELECT 1 LIMIT 0", [])
            kinds = {kind: description.columns(kind) for kind in ("ids", "times", "births", "verbatim")}
            if self._store.find(table):
                found = self._scanner.clean(
                    self._store.open(table, description.words), used=description.words, keys=keys, **kinds
                )
            blanks = "".join(
                f", NULL::{'TIMESTAMP' if key in kinds['times'] + kinds['births'] else 'VARCHAR'} AS {name(key)}"
                for key in map(plain_name, description.section("optional").get(table, ()))
                if key not in found.columns
            )
            self._opened[table, keys] = replace(
                found, query=f"SELECT *{blanks} FROM ({found.query})", typed=None
            )
        return self._opened[table, keys]

    def define_concepts(self) -> None:
        """Make each set of `[concepts]` an SQL function, which says whether it holds an id."""
        sets, ancestors = self._description.section("concepts"), self._description.section("ancestors")
        db, below = self._scanner.session.db, defaultdict(list)
        roots = {root for given in sets.values() for root in given.get("with_descendants", ())}
        links = ancestors.get("links", ancestors.get("from"))
        if roots and links and not self.missing(links):
            table = self.relation(links)
            with reading(table.place):
                for root, code in db.execute(
                    f"SELECT {ancestors['ancestor']}, {ancestors['code']} FROM ({table.query}) "
                    f"WHERE {ancestors['ancestor']} IN ({', '.join(map(literal, roots))})"
                ).fetchall():
                    below[root].append(code)
        for key, given in sets.items():
            families = (
                each for root in given.get("with_descendants", ()) for each in (root, *below[str(root)])
            )
            members = ", ".join(sorted(set(map(literal, ("", *given.get("ids", ()), *families)))))
            db.execute(
                f"CREATE OR REPLACE MACRO {name(key)}(id) AS coalesce(list_contains([{members}], id::VARCHAR), false)"
            )

"""Tables in PostgreSQL, SQLite or DuckDB, by URL. No DuckDB extension is used, and nothing is written."""

import json
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from phenoloom.core.durations import DAY
from phenoloom.core.errors import InputError
from phenoloom.sources.session import Session, literal, name, plain_name, reading
from phenoloom.sources.stores import Entry, Store, Subset, Table, as_table, text_column

DATABASE_FILES = (".duckdb", ".ddb", ".sqlite", ".sqlite3", ".db")
_URL = re.compile(r"([a-z][a-z0-9]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
# Materialized views are not in information_schema, and a partition's rows are also its parent's.
_POSTGRESQL_TABLES = """SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_|^information_schema$'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(pg_class.oid, 'SELECT')"""
_POSTGRESQL_PARENTS = """SELECT cn.nspname::text, c.relname::text, pn.nspname::text, p.relname::text FROM pg_inherits
    JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
    JOIN pg_class p ON p.oid = inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace"""
_POSTGRESQL_COLUMNS = """SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""

# Ids that cleaning may turn into a wanted one, such as " 12", 12.0 and 1e+05, and blank ones.
_ODD_ID = "({0} = '' OR {0} <> trim({0}) OR {0} LIKE '%+%' OR {0} LIKE '%.%0' OR {0} LIKE '%,%0')"
_MAX_DAYS = 700_000  # from 1970: within the dates that PostgreSQL can hold


class _Request(NamedTuple):
    """What to fetch of a table. None is every column, or every row."""

    columns: frozenset[str] | None
    limit: int | None = None
    subset: Subset | None = None


@dataclass(frozen=True)
class _Listing:
    """A database's tables as (schema, name), and the parent of each partition.

    `fetch` gives a table a name in our session. `count` counts its rows, where `fetch` can leave some behind.
    """

    tables: list[tuple[str, str]]
    fetch: Callable[[str, str, _Request], str]
    count: Callable[[str, str], int] | None = None
    parents: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)


def is_url(data: object) -> bool:
    return isinstance(data, str) and ("://" in data or bool(re.search(r"(?i)\bpassword\s*=|:.*@", data)))


def without_password(url: str) -> str:
    """A URL without its user, password and settings, wherever they stand."""
    scheme, _, rest = url.rpartition("://") if url.count("://") < 2 else url.partition("://")
    rest = (
        re.sub(r"(?is)\w*(password|pwd)\s*=.*", "", rest)
        if re.search(r"(?i)[?&\s]\w*password\s*=", f" {rest}")
        else rest
    )
    return (f"{scheme}://" if scheme else "") + rest.rpartition("@")[2].partition("?")[0].strip()


def database_store(session: Session, url: str, stack: ExitStack) -> Store:
    """The tables at a URL. `?schema=A,B` and `?table=NAME` narrow them. `stack` closes the connection."""
    place, match = without_password(url), _URL.fullmatch(url)
    scheme = match[1].lower() if match else ""
    if not match or scheme not in ("postgresql", "postgres", "sqlite", "duckdb"):
        raise InputError(f"{place}: a database URL begins with postgresql://, sqlite:/// or duckdb:///")
    address, _, query = match[2].partition("?")
    settings = [setting for setting in query.split("&") if setting]
    ours = {
        key: set(map(plain_name, unquote(value).split(",")))
        for key, _, value in (setting.partition("=") for setting in settings)
        if key in ("schema", "table")
    }
    if scheme.startswith("postgres"):
        theirs = "&".join(setting for setting in settings if setting.partition("=")[0] not in ours)
        if "@" in address.partition("/")[2] or address.count("@") > 1 or re.match(r"[^@=]*@", query):
            raise InputError(
                f"{place}: write @, / and ? in a password as %40, %2F and %3F, or set PGPASSWORD"
            )
        listing = _postgresql(session, f"postgresql://{address}?{theirs}".rstrip("?"), place, stack)
    else:
        # Three slashes begin a relative path and four an absolute one, but three are often typed for both.
        paths = [Path(unquote(address).removeprefix("/")), Path(unquote(address))]
        path = next((path for path in paths if path.is_file()), None)
        if path is None:
            raise InputError(f"there is no database file {paths[0]}")
        listing = _duckdb(session, path) if scheme == "duckdb" else _sqlite(session, path, stack)

    return _store(session, place, listing, ours)


def database_file_store(session: Session, path: Path, stack: ExitStack) -> Store:
    """The tables of an SQLite or DuckDB file."""
    with reading(str(path)), path.open("rb") as file:
        is_sqlite = file.read(6) == b"SQLite"
    return _store(
        session, str(path), _sqlite(session, path, stack) if is_sqlite else _duckdb(session, path), {}
    )


def _store(session: Session, place: str, listing: _Listing, chosen: dict[str, set[str]]) -> Store:
    @cache
    def opened(schema: str, table: str, request: _Request) -> Table:
        with reading(where := f"table {table} of {place}"):
            found = as_table(session, where, copy := listing.fetch(schema, table, request))
            if not (request.subset and request.subset.counted and listing.count):
                return found
            n_fetched = session.db.execute(f"SELECT count(*) FROM {copy}").fetchall()[0][0]
            return replace(found, n_left=listing.count(schema, table) - n_fetched)

    def open_table(schema: str, table: str, expected: Collection[str], subset: Subset | None = None) -> Table:
        return opened(schema, table, _Request(frozenset(expected), subset=subset))

    def is_empty(schema: str, table: str) -> bool:
        first = opened(schema, table, _Request(frozenset(), 1))
        with reading(first.place):
            return not session.db.execute(f"SELECT 1 FROM ({first.query}) LIMIT 1").fetchall()

    tables = {
        (schema, table)
        for schema, table in listing.tables
        if plain_name(schema) in chosen.get("schema", [plain_name(schema)])
        and plain_name(table) in chosen.get("table", [plain_name(table)])
    }
    entries = [
        Entry(
            plain_name(table),
            f"{schema}.{table}",
            partial(open_table, schema, table),
            (schema,),
            is_empty=partial(is_empty, schema, table),
            heading=partial(opened, schema, table, _Request(None, 0)),
            narrowed=partial(open_table, schema, table) if listing.count else None,
        )
        for schema, table in sorted(tables)
        if listing.parents.get((schema, table)) not in tables
    ]
    return Store(place, entries)


def _duckdb(session: Session, path: Path) -> _Listing:
    with reading(str(path)):
        session.db.execute(f"ATTACH {literal(path)} AS kept (READ_ONLY, TYPE duckdb)")
        tables = session.db.execute(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = 'kept'"
        ).fetchall()
    return _Listing(tables, lambda schema, table, _request: f"kept.{name(schema)}.{name(table)}")


def _select(relation: str, cells: dict[str, str], request: _Request, conditions: list[str]) -> str:
    """A query for the wanted columns only: the others, such as names and notes, never leave the database.

    No row meets two of the `conditions`. They are asked apart, since an OR would keep an index from being used.
    """
    wanted, limit = request.columns, request.limit
    chosen = [cell for column, cell in cells.items() if wanted is None or plain_name(column) in wanted]
    query = f"SELECT {', '.join(chosen or ['1'])} FROM {relation} AS t"
    query = " UNION ALL ".join(f"{query} WHERE {condition}" for condition in conditions) or query
    return query if limit is None else f"{query} LIMIT {limit}"


def _sqlite_conditions(columns: list[str], subset: Subset | None) -> list[str]:
    """SQLite has no type for times, so only the ids narrow a table."""
    if not subset or not (found := [each for each in columns if plain_name(each) == subset.column]):
        return []
    key = f"CAST(t.{name(found[0])} AS TEXT)"
    listed = f"{key} IN (SELECT value FROM json_each({literal(json.dumps(subset.ids))}))"
    return [f"{key} IS NULL OR {listed} OR {_ODD_ID.format(key)}"]


def _postgresql_conditions(types: dict[str, str], subset: Subset | None) -> list[str]:
    """The subset as a join with a list in the query, since a user who may only read can create no table."""
    columns = {plain_name(column): (f"t.{name(column)}", kind) for column, kind in types.items()}
    if not subset or subset.column not in columns:
        return []
    key, kind = columns[subset.column]
    limits = subset.limits or [(0, 0)] * len(subset.ids)
    wanted = [
        {"id": text, "opens": max(first // DAY, -_MAX_DAYS), "closes": min(last // DAY + 1, _MAX_DAYS)}
        for text, (first, last) in zip(subset.ids, limits, strict=True)
    ]
    if kind in ("smallint", "integer", "bigint"):
        wanted = [each for each in wanted if _is_bigint(str(each["id"]))]
        kind, odd = "bigint", f"{key} IS NULL"
    else:
        key, kind = f"{key}::text", "text"
        odd = f"({key} IS NULL OR {_ODD_ID.format(key)})"
    tests = [f"c.id = {key}"]
    starts, ends = (
        [columns[each] for each in own if each in columns] for own in (subset.starts, subset.ends or ())
    )
    if subset.limits and starts and all(re.match("timestamp|date", each) for _, each in starts + ends):
        day = "timestamp '1970-01-01' + c.{} * interval '1 day'".format
        tests.append(f"(least({', '.join(cell for cell, _ in starts)}) > {day('closes')}) IS NOT TRUE")
        if subset.ends is not None:
            cells = ", ".join(cell for cell, _ in starts + ends)
            tests.append(f"(greatest({cells}) < {day('opens')}) IS NOT TRUE")
    listed = f"json_to_recordset({literal(json.dumps(wanted))}) AS c(id {kind}, opens int, closes int)"
    return [f"NOT ({odd}) AND EXISTS (SELECT FROM {listed} WHERE {' AND '.join(tests)})", odd]


def _is_bigint(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,19}", text)) and -(2**63) <= int(text) < 2**63


def _copied(session: Session, stream: pa.RecordBatchReader) -> str:
    """A stream can be read only once, so keep it in a table, which spills to disk if it must."""
    source, copy = session.register(stream), session.fresh_name()
    session.db.execute(f"CREATE TABLE {copy} AS SELECT * FROM {source}")
    return copy


def _sqlite(session: Session, path: Path, stack: ExitStack) -> _Listing:
    try:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        db = stack.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
        tables = db.execute(
            "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        ).fetchall()
    except sqlite3.Error as error:
        raise InputError(f"cannot read {path} as SQLite: {error}") from None

    def fetch(_schema: str, table: str, request: _Request) -> str:
        columns = [row[0] for row in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        cells = {column: name(column) for column in columns}
        cursor = db.execute(_select(name(table), cells, request, _sqlite_conditions(columns, request.subset)))
        schema = pa.schema([(column[0], pa.string()) for column in cursor.description])
        batches = (
            pa.record_batch(list(map(text_column, zip(*rows, strict=True))), schema=schema)
            for rows in iter(lambda: cursor.fetchmany(100_000), [])
        )
        return _copied(session, pa.RecordBatchReader.from_batches(schema, batches))

    def count(_schema: str, table: str) -> int:
        return int(db.execute(f"SELECT count(*) FROM {name(table)}").fetchone()[0])

    return _Listing(tables, fetch, count)


def _postgresql(session: Session, url: str, place: str, stack: ExitStack) -> _Listing:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise InputError("reading PostgreSQL needs its driver: pip install adbc-driver-postgresql") from None
    secrets = re.findall(r"^postgresql://[^:@/]*:([^@]+)@", url) + re.findall(r"password=([^&]+)", url)

    @contextmanager
    def asking() -> Iterator[None]:
        try:
            yield
        except dbapi.Error as error:
            cause = " ".join(str(error).replace(url, place).split())
            for secret in secrets:
                cause = cause.replace(secret, "***").replace(unquote(secret), "***")
            raise InputError(f"cannot read {place}: {cause.rpartition('[libpq] ')[2]}") from None

    with asking():
        cursor: Any = stack.enter_context(stack.enter_context(dbapi.connect(url)).cursor())
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL standard_conforming_strings = on")  # a backslash in an id is no escape
        cursor.execute(_POSTGRESQL_TABLES)
        tables = cursor.fetchall()
        cursor.execute(_POSTGRESQL_PARENTS)
        parents = {row[:2]: row[2:] for row in cursor.fetchall()}

    def fetch(schema: str, table: str, request: _Request) -> str:
        with asking():
            relation = f"{name(schema)}.{name(table)}"
            cursor.execute(_POSTGRESQL_COLUMNS, (relation,))
            types = dict(cursor.fetchall())
            cells = {
                column: name(column) + ("" if re.match("timestamp|date|double|real", kind) else "::text")
                for column, kind in types.items()
            }
            cursor.execute(_select(relation, cells, request, _postgresql_conditions(types, request.subset)))
            return _copied(session, cursor.fetch_record_batch())

    def count(schema: str, table: str) -> int:
        with asking():
            cursor.execute(f"SELECT count(*) FROM {name(schema)}.{name(table)}")
            return int(cursor.fetchall()[0][0])

    return _Listing(tables, fetch, count, parents)

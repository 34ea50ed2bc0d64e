"""A DuckDB connection that works offline, and the rules for blanks, ids and flags that all tables share."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import TypeVar

import duckdb

from phenoloom.core.errors import InputError
from phenoloom.core.scratch import remove_abandoned, scratch_folder

# How databases write a null. No code or id is spelt so.
_DATABASE_NULLS = ("", "NULL", "\\N")
# How R, pandas, SAS and spreadsheets write one. These can also be codes: NA is sodium.
_OTHER_NULLS = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "None",
    "null",
    "Null",
    "(null)",
    ".",
)
# In a column of times or flags, where no code can be meant, these too are blank. All are in lower case.
BLANKS = (*sorted({word.lower() for word in (*_DATABASE_NULLS, *_OTHER_NULLS)}), "-", "?", "unknown")
YES, NO = ("1", "yes", "y", "true", "t"), ("0", "no", "n", "false", "f")
ID_FIELDS = ("patient_id", "stay_id")
_VERBATIM_FIELDS = ("patient_id", "code", "group")
NUMBER = r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?"
# whole_id restores an id that was written as a float: pandas' 123.0, or R's 1e+05. It refuses one that has
# lost digits: a spreadsheet's 1.23457E+11, or a float past 2^53. More digits than a float holds are kept.
_MACROS = """
CREATE MACRO num(x) AS CASE WHEN x IN ('', ' ', 'NA') THEN NULL ELSE x::DOUBLE END;
CREATE MACRO whole(x) AS regexp_replace(trim(x), '\\.0+$', '');
CREATE MACRO whole_id(x) AS CASE
    WHEN NOT (contains(x, '+') OR x < '!' OR suffix(x, ' ') OR (suffix(x, '0') AND (x LIKE '%.%' OR x LIKE '%,%')))
        THEN x
    WHEN NOT regexp_full_match(trim(x), '-?(\\d+[.,]0+|\\d([.,]\\d+)?[eE]\\+\\d\\d)') THEN nullif(trim(x), '')
    WHEN abs(replace(x, ',', '.')::DOUBLE) < 2 ** 53 AND (NOT contains(x, 'E')
        OR strlen(regexp_extract(x, '[.,](\\d+)', 1)) >= split_part(x, '+', 2)::INTEGER)
        THEN replace(x, ',', '.')::DOUBLE::BIGINT::VARCHAR
    WHEN NOT contains(x, '+') AND replace(x, ',', '.')::DOUBLE::HUGEINT::VARCHAR <> whole(x) THEN whole(x)
    ELSE error('the id ' || x || ' has been rounded, as by a spreadsheet; export the ids again as text') END;
CREATE MACRO yes(x) AS CASE WHEN list_contains({yes}, lower(trim(x))) THEN true
    WHEN list_contains({no}, lower(trim(x))) THEN false
    WHEN x IS NULL OR list_contains({blanks}, lower(trim(x))) THEN NULL
    WHEN try_cast(replace(x, ',', '.') AS DOUBLE) IN (0, 1) THEN try_cast(replace(x, ',', '.') AS DOUBLE) = 1
    ELSE error('the flag ' || x || ' is not 0/1, yes/no, true/false or blank') END;
"""
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class NullWords:
    """The cells that mean no value. `added` are the user's own."""

    added: Collection[str] = ()

    @cached_property
    def numbers(self) -> list[float]:
        return [float(word.replace(",", ".")) for word in self.added if re.fullmatch(NUMBER, word)]

    def of_column(self, *, verbatim: bool = False, is_id: bool = False) -> frozenset[str]:
        """A number such as 999 can stand for no value, but never in place of an id."""
        words = [word for word in self.added if not re.fullmatch(NUMBER, word)]
        if not is_id:
            words += [*self.added, *(f"{number}" for number in self.numbers)]
        return frozenset((*_DATABASE_NULLS, *words, *(() if verbatim else _OTHER_NULLS)))

    def of_field(self, field: str) -> frozenset[str]:
        return self.of_column(verbatim=field in _VERBATIM_FIELDS, is_id=field in ID_FIELDS)


class MalformedTextError(InputError):
    """A text file is faulty, or a thread began to read it inside a quoted cell."""


def name(text: str) -> str:
    """`text` as an SQL identifier."""
    return '"' + text.replace('"', '""') + '"'


def literal(text: object) -> str:
    """`text` as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    """`texts` as an SQL list of strings."""
    return f"[{', '.join(map(literal, texts))}]"


def plain_name(text: str) -> str:
    """A name without its letter case, spaces and punctuation: "Patient ID" is patient_id."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


@dataclass
class Session:
    """One reading of one source."""

    db: duckdb.DuckDBPyConnection
    scratch: Path
    encoding: str | None = None
    nulls: NullWords = field(default_factory=NullWords)
    careful: bool = False  # try each large text file first, to see whether threads can share it
    _serial: Iterator[int] = field(default_factory=count)
    closing: bool = False  # tells the checks that still run to give up
    _pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2))
    _checks: list[Future[None]] = field(default_factory=list)

    def meanwhile(self, check: Callable[[], None]) -> None:
        """Run a check on another thread. If it fails, the session ends in its error."""
        self._checks.append(self._pool.submit(check))

    def await_checks(self) -> None:
        for check in self._checks:
            check.result()

    def stop_checks(self) -> None:
        self.closing = True
        self._pool.shutdown(cancel_futures=True)

    def fresh_name(self) -> str:
        return f"_scratch_{next(self._serial)}"

    def register(self, table: object) -> str:
        """The SQL name of an Arrow table or stream."""
        self.db.register(fresh := self.fresh_name(), table)
        return fresh

    def types(self, query: str) -> dict[str, str]:
        """The SQL type of each column of a query."""
        return {row[0]: row[1] for row in self.db.execute(f"DESCRIBE {query}").fetchall()}


@contextmanager
def open_session(
    encoding: str | None = None, missing: Collection[str] = (), *, careful: bool = False
) -> Iterator[Session]:
    remove_abandoned(Path(gettempdir()), "phenoloom-")
    with scratch_folder(Path(gettempdir()), "phenoloom-") as scratch:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
            "memory_limit": "1500MB",
        }
        with duckdb.connect(config=settings) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = true")
            db.execute("SET enable_progress_bar_print = false; SET progress_bar_time = 0")
            db.execute("SET streaming_buffer_size = '64MB'")  # DuckDB reads ahead while a batch is coded
            words = {"yes": YES, "no": NO, "blanks": BLANKS}
            db.execute(_MACROS.format_map({key: literals(own) for key, own in words.items()}))
            session = Session(db, scratch, encoding, NullWords([word.strip() for word in missing]), careful)
            try:
                yield session
                session.await_checks()
            finally:
                session.stop_checks()


@contextmanager
def read_in_session(
    read: Callable[[Session, ExitStack], _Result], encoding: str | None, missing: Collection[str] = ()
) -> Iterator[_Result]:
    """The result of `read`, whose session and stack stay open until the context ends.

    Threads share a large text file by guessing where rows begin, which quoted line breaks can defeat.
    It is then read again, on one thread.
    """
    for careful in False, True:
        with open_session(encoding, missing, careful=careful) as session, ExitStack() as stack:
            try:
                result = read(session, stack)
            except MalformedTextError:
                if careful:
                    raise
                continue
            session.await_checks()
            yield result
            return


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn a failure to read `place` into a message for the user."""
    try:
        yield
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except (duckdb.Error, OSError, EOFError, UnicodeError) as error:
        fault = MalformedTextError if re.search("CSV Error on Line|Parallel CSV", str(error)) else InputError
        raise fault(f"cannot read {place}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    text = str(error)
    if isinstance(error, UnicodeError) or "Invalid unicode" in text:
        return "it is not in the expected text encoding; name its own, such as --encoding cp1252"
    if column := re.search(r'(?:Referenced column|have a column named) "(.+?)"', text):
        return f"it has no column {column[1]}"
    line = re.search(r"CSV Error on Line: (\d+)", text)
    if line and (sizes := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text)):
        more = "more" if int(sizes[2]) > int(sizes[1]) else "fewer"
        return f"line {line[1]} has {more} cells than the header's {sizes[1]}"
    if line and "unterminated quote" in text:
        return f"line {line[1]} has a quotation mark that is not closed"
    return re.sub(r"^[\w ]+ Error: ", "", text.partition("\n")[0])

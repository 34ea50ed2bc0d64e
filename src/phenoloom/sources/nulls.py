"""The words that stand for no value."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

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
ID_FIELDS = ("patient_id", "stay_id")
_VERBATIM_FIELDS = ("patient_id", "code", "group")
NUMBER = r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?"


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

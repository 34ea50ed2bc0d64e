"""Codes and their readable labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from phenoloom.core.grade import Grade

DRUG_DOMAINS = frozenset({"drug", "drugs", "medication", "medications", "prescription", "prescriptions"})


def identity(domain: str, code: str) -> tuple[str, str]:
    """What tells a code apart where there are no `keys`: its text, or for a drug its text in any case."""
    return domain, code.casefold() if domain in DRUG_DOMAINS else code


@dataclass(frozen=True)
class Vocabulary:
    """An ordered list of codes. A code is identified by its domain and its key, never by its label.

    `codes` holds the commonest spelling of each, and `keys` what all its spellings share.

    A cohort's vocabulary has a measurement once for each of its `units`. A model's has it once for each side,
    such as "Creatinine:high", and `grades` holds the `Grade` of each such code, and None for the others.
    Both are empty where there is no measurement.
    """

    domains: tuple[str, ...]
    codes: tuple[str, ...]
    labels: tuple[str, ...]
    keys: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    grades: tuple[Any, ...] = ()

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> "Vocabulary":
        """From what `dataclasses.asdict` made of one."""
        columns: dict[str, Any] = {name: tuple(column) for name, column in saved.items()}
        columns["grades"] = tuple(each and Grade(**each) for each in saved.get("grades", ()))
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Iterable[int]) -> "Vocabulary":
        chosen = list(positions)
        columns = self.domains, self.codes, self.labels, self.keys, self.units, self.grades
        return Vocabulary(*(column and tuple(column[i] for i in chosen) for column in columns))

    def with_grades(self, positions: Sequence[int], grades: Mapping[int, Sequence[Grade]]) -> "Vocabulary":
        """The codes at `positions`, where each measurement gives way to its `grades`."""
        entries = [(i, grade) for i in positions for grade in grades.get(i, [None])]
        taken, sides = self.take(i for i, _ in entries), tuple(grade for _, grade in entries)
        codes, keys = (
            tuple(f"{text}:{grade.side}" if grade else text for text, grade in zip(own, sides, strict=False))
            for own in (taken.codes, taken.keys)
        )
        labels = tuple(grade.label if grade else self.labels[i] for i, grade in entries)
        return Vocabulary(taken.domains, codes, labels, keys, (), sides if any(sides) else ())

    def unit(self, position: int) -> str:
        return self.units[position] if self.units else ""

    @cached_property
    def graded(self) -> np.ndarray:
        """Whether each code is a side of a measurement."""
        return np.array([grade is not None for grade in self.grades or [None] * len(self)], dtype=bool)

    @cached_property
    def sources(self) -> "Vocabulary":
        """Each code as the data has it: a grade's is its measurement. Look up a cohort's codes in this."""
        if not self.grades:
            return self
        columns = {"code": self.codes, "name": self.labels, "key": self.keys}
        return Vocabulary(
            self.domains,
            *(
                tuple(getattr(grade, name, text) for text, grade in zip(column, self.grades, strict=False))
                for name, column in columns.items()
            ),
        )

    @cached_property
    def slots(self) -> np.ndarray:
        """Where `sources.locate` finds each code's source. The two sides of a measurement share a slot."""
        return self.sources.locate(self.sources)

    def by_domain(self) -> dict[str, np.ndarray]:
        """The positions of each domain's codes, with domains in order of first appearance."""
        domains = np.array(self.domains, dtype=object)
        return {domain: np.flatnonzero(domains == domain) for domain in dict.fromkeys(self.domains)}

    def locate(self, other: "Vocabulary") -> np.ndarray:
        """Where each code of `other` stands in this vocabulary, or -1."""
        if not (self.keys and other.keys):
            positions = {key: i for i, key in enumerate(map(identity, self.domains, self.codes))}
            keys = map(identity, other.domains, other.codes)
            return np.array([positions.get(key, -1) for key in keys], dtype=np.int64)
        pairs = zip(other.domains, other.keys, strict=True)
        return np.fromiter(map(self._positions.get, pairs, repeat(-1)), np.int64, len(other))

    @cached_property
    def _positions(self) -> dict[tuple[str, str], int]:
        # A code that is its own key, such as the group of a map, also finds the code that is spelt so.
        return {
            pair: i
            for column in (self.codes, self.keys)
            for i, pair in enumerate(zip(self.domains, column, strict=True))
        }

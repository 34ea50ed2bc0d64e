"""Codes and their readable labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

DRUG_DOMAINS = frozenset({"drug", "drugs", "medication", "medications", "prescription", "prescriptions"})


def identity(domain: str, code: str) -> tuple[str, str]:
    """What two spellings of one code share. Letter case tells codes apart, but not drug names."""
    return domain, code.casefold() if domain in DRUG_DOMAINS else code


@dataclass(frozen=True)
class Vocabulary:
    """An ordered list of codes. A code is identified by its domain and its text, never by its label."""

    domains: tuple[str, ...]
    codes: tuple[str, ...]
    labels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Iterable[int]) -> "Vocabulary":
        chosen = list(positions)
        return Vocabulary(
            *(tuple(column[i] for i in chosen) for column in (self.domains, self.codes, self.labels))
        )

    def by_domain(self) -> dict[str, np.ndarray]:
        """The positions of each domain's codes, with domains in order of first appearance."""
        domains = np.array(self.domains, dtype=object)
        return {domain: np.flatnonzero(domains == domain) for domain in dict.fromkeys(self.domains)}

    def locate(self, other: "Vocabulary") -> np.ndarray:
        """Where each code of `other` stands in this vocabulary, or -1."""
        positions = {key: i for i, key in enumerate(map(identity, self.domains, self.codes))}
        keys = map(identity, other.domains, other.codes)
        return np.array([positions.get(key, -1) for key in keys], dtype=np.int64)

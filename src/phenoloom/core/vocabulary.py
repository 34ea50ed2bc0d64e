"""Codes and their readable labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

DRUG_DOMAINS = frozenset({"drug", "drugs", "medication", "medications", "prescription", "prescriptions"})


def identity(domain: str, code: str) -> tuple[str, str]:
    """What tells a code apart where there are no `keys`: its text, or for a drug its text in any case."""
    return domain, code.casefold() if domain in DRUG_DOMAINS else code


@dataclass(frozen=True)
class Vocabulary:
    """An ordered list of codes. A code is identified by its domain and its key, never by its label.

    `codes` holds the commonest spelling of each, and `keys` what all its spellings share.
    """

    domains: tuple[str, ...]
    codes: tuple[str, ...]
    labels: tuple[str, ...]
    keys: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Iterable[int]) -> "Vocabulary":
        chosen = list(positions)
        columns = self.domains, self.codes, self.labels, self.keys
        return Vocabulary(*(column and tuple(column[i] for i in chosen) for column in columns))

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
        # A code that is its own key, such as the group of a map, also finds the code that is spelt so.
        by_key, by_text = (
            {pair: i for i, pair in enumerate(zip(self.domains, column, strict=True))}
            for column in (self.keys, self.codes)
        )
        return np.array(
            [
                by_key.get((domain, key), by_text.get((domain, key), -1))
                for domain, key in zip(other.domains, other.keys, strict=True)
            ],
            dtype=np.int64,
        )

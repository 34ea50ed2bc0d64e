"""Whether enough patients have a code or label for it to be published."""

from collections.abc import Iterable

import numpy as np

from phenoloom.core.records import Records
from phenoloom.core.vocabulary import DRUG_DOMAINS

_ROWS_AT_A_TIME = 2**17  # most codes reach the minimum in the first rows, and are then passed over


class Holders:
    """Up to `minimum` of the patients of each raw code, which settles any union of codes too.

    Drugs, and codes that the data names or groups, are followed to the end. Others are followed only until their
    domain, whose name is text from the data too, has a code of enough patients.
    """

    def __init__(self, records: Records, patient_of_subject: np.ndarray, minimum: int) -> None:
        self._minimum = minimum
        self._pairs = np.zeros(0, dtype=np.int64)  # sorted; a code in the upper half, a patient in the lower
        self._starts = np.zeros(len(records.codes) + 1, dtype=np.int64)
        followed = np.array(
            [
                bool(raw.label or raw.system or records.ancestors or raw.domain in DRUG_DOMAINS)
                for raw in records.codes
            ]
        )
        numbers: dict[str, int] = {}
        domain = np.array([numbers.setdefault(raw.domain, len(numbers)) for raw in records.codes], dtype=int)
        wanting, fresh = np.full(len(followed), minimum > 1), []
        for rows in records.batches:
            if not wanting.any():
                break
            for low in range(0, len(rows.code), _ROWS_AT_A_TIME):
                at = low + np.flatnonzero(wanting[rows.code[low : low + _ROWS_AT_A_TIME]])
                patient = patient_of_subject[rows.subject[at]]
                fresh.append((rows.code[at].astype(np.int64) << 32 | patient)[patient >= 0])
                if sum(map(len, fresh)) > len(self._pairs):
                    self._absorb(fresh)
                    short = np.diff(self._starts) < minimum
                    wanting = short & (followed | ~np.isin(domain, domain[~short]))
        self._absorb(fresh)

    def _absorb(self, fresh: list[np.ndarray]) -> None:
        pairs = np.sort(np.concatenate([self._pairs, *fresh]))
        fresh.clear()
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        firsts = np.arange(len(self._starts)) << 32
        rank = np.arange(len(pairs)) - np.searchsorted(pairs, firsts)[pairs >> 32]
        self._pairs = pairs[rank < self._minimum]
        self._starts = np.searchsorted(self._pairs, firsts)

    def enough(self, codes: Iterable[int]) -> bool:
        """Whether at least `minimum` patients have one of these positions in `Records.codes`."""
        patients: set[int] = set()
        for code in codes:
            patients.update((self._pairs[self._starts[code] : self._starts[code + 1]] & 0xFFFFFFFF).tolist())
            if len(patients) >= self._minimum:
                return True
        return self._minimum <= 1

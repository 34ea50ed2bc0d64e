"""Event tables of any size with planted phenotypes, drawn a piece at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from phenoloom.core.errors import InputError

_EVENTS_AT_A_TIME = 1_000_000
_NOISE = 0.25  # of all events
_N_ROUTINE = 3  # drugs that most patients get, whatever their phenotypes
_FIRST_DAY = np.datetime64("2100-01-01T08:00", "ms")


class Simulation:
    """Patients with one stay each, who have several phenotypes amid routine drugs and stray codes.

    Without a `window`, a stay lasts a day. With one, it lasts two to four windows of days, and each phenotype
    unfolds from a random day.
    """

    def __init__(
        self,
        rank: int,
        window: int | None,
        *,
        events_each: int = 20,
        n_codes: int | None = None,
        seed: int = 0,
    ) -> None:
        self._seed, self._window, self._events_each = seed, window, events_each
        rng, steps = np.random.default_rng(seed), window or 1
        self._occurrences, chances = (3.0, (0.85, 1.0)) if window else (1.7, (0.3, 0.9))
        size = max(2, round((1 - _NOISE) * events_each / (self._occurrences * steps * np.mean(chances))))
        n_codes = n_codes or max(200, 2 * rank * size)
        if n_codes < size + _N_ROUTINE:
            raise InputError(f"{events_each} events a patient need at least {size + _N_ROUTINE} codes")
        # (phenotypes, steps * size): each entry's code, step and chance.
        drawn = [rng.choice(n_codes - _N_ROUTINE, size, replace=False) for _ in range(rank * steps)]
        self._codes, self._lags = np.reshape(drawn, (rank, -1)), np.repeat(np.arange(steps), size)
        self._chances = rng.uniform(*chances, self._codes.shape)
        self._popularity = _shares(rng.uniform(0.5, 1.5, rank))
        self._effects = rng.normal(size=rank)
        stray = _shares(rng.lognormal(size=n_codes - _N_ROUTINE))
        self._noise = np.r_[stray, np.full(_N_ROUTINE, 1 / _N_ROUTINE)] / 2
        self.domains = ["diagnosis" if code < 0.4 * n_codes else "drug" for code in range(n_codes)]
        self.codes = [f"{domain}_{code:03}" for code, domain in enumerate(self.domains)]

    def planted(self) -> list[tuple[int, int, int, float]]:
        """(phenotype, code, step, chance) for each code of each phenotype."""
        return [
            (phenotype, int(code), int(lag), float(chance))
            for phenotype, row in enumerate(zip(self._codes, self._chances, strict=True))
            for code, chance, lag in zip(*row, self._lags, strict=True)
        ]

    def pieces(self, n_patients: int) -> Iterator[tuple[pa.Table, pa.Table]]:
        """The events and the outcomes of one run of patients after another."""
        size = max(_EVENTS_AT_A_TIME // self._events_each, 1)
        for first in range(0, n_patients, size):
            yield self._piece(
                first, min(size, n_patients - first), np.random.default_rng([self._seed, first, 1])
            )

    def _piece(self, first: int, n: int, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
        steps = self._window or 1
        days = rng.integers(2 * steps, 4 * steps + 1, n) if self._window else np.ones(n, dtype=int)
        owner = np.repeat(np.arange(n), 1 + rng.poisson(self._occurrences - 1, n))
        phenotype = rng.choice(len(self._codes), len(owner), p=self._popularity)
        start = rng.integers(days[owner] - steps + 1)
        occurrence, entry = np.nonzero(rng.random((len(owner), len(self._lags))) < self._chances[phenotype])
        stray = np.repeat(np.arange(n), rng.poisson(_NOISE * self._events_each, n))

        patient = np.r_[owner[occurrence], stray]
        noise = rng.choice(len(self._noise), len(stray), p=self._noise)
        code = np.r_[self._codes[phenotype[occurrence], entry], noise]
        day = np.r_[start[occurrence] + self._lags[entry], rng.integers(days[stray])]
        order = np.argsort(patient * 4 * steps + day, kind="stable")
        patient, code, day = patient[order], code[order], day[order]

        numbers = pc.utf8_lpad(pa.array(first + np.arange(n)).cast(pa.string()), 8, "0")
        ids = pc.binary_join_element_wise("P", numbers, "")
        events = {
            "patient_id": ids.take(patient),
            "time": pa.array(_FIRST_DAY + np.timedelta64(1, "D") * day).cast(pa.timestamp("s")),
            "domain": pa.array(self.domains).take(code),
            "code": pa.array(self.codes).take(code),
        }
        burden = np.bincount(owner, self._effects[phenotype] - self._effects @ self._popularity, n)
        died = rng.random(n) < expit(-2 + burden)
        return pa.table(events), pa.table({"patient_id": ids, "outcome": died.astype(np.int8)})


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / sizes.sum()

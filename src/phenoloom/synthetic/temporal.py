"""Stays built from known temporal phenotypes, as in section 5.1.1 of Sebia et al. (2024)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.core.ragged import offsets_of, owners_at, runs
from phenoloom.core.sequences import Sequences

_MOST_DRAWS = 20


@dataclass(frozen=True)
class PlantedSequences:
    """Binary stays, with the (phenotypes, codes, window) array and the occurrences that made them."""

    X: Sequences
    phenotypes: np.ndarray
    starts: np.ndarray  # (patients, phenotypes, steps), True where an occurrence begins

    @property
    def pathways(self) -> list[np.ndarray]:
        """A (phenotypes, starts) array a stay, as `SWoTTeD.pathways` gives."""
        counts = np.maximum(self.X.lengths - self.phenotypes.shape[2] + 1, 1)
        return [
            starts[:, :count].astype(np.float32) for starts, count in zip(self.starts, counts, strict=True)
        ]


def planted_sequences(
    n_patients: int = 500,
    n_codes: int = 20,
    n_components: int = 4,
    window: int = 3,
    *,
    n_steps: int | tuple[int, int] = 10,
    start_rate: float = 0.3,
    n_successive: int = 0,
    lengths: Sequence[int] | None = None,
    gap_rate: float = 0.0,
    seed: int = 0,
) -> PlantedSequences:
    """Draw phenotypes of one or two codes a step, start them at random, and record the union of their events.

    A phenotype starts with probability `start_rate`, but never on two steps in a row. `n_steps` is the length
    of every stay, or the shortest and the longest. The first `n_successive` phenotypes repeat the same codes on
    each step (section 6.1). `lengths` gives each phenotype its own length, up to `window`. A share `gap_rate`
    of the occurrences pauses for one step somewhere in the middle.
    """
    if n_codes < 2 * n_successive or n_codes < 2:
        raise InputError(f"{n_codes} codes are too few for these phenotypes")
    rng = np.random.default_rng(seed)
    own_lengths = np.full(n_components, window) if lengths is None else np.asarray(lengths)
    phenotypes = np.zeros((n_components, n_codes, window), dtype=np.float32)
    repeated = rng.permutation(n_codes)
    for r, length in enumerate(own_lengths):
        if r < n_successive:
            phenotypes[r, repeated[2 * r : 2 * r + rng.integers(1, 3)], :length] = 1
            continue
        for _ in range(_MOST_DRAWS):  # a phenotype that is planted twice cannot be found twice
            phenotypes[r] = 0
            for own_step in range(length):
                phenotypes[r, rng.choice(n_codes, rng.integers(1, 3), replace=False), own_step] = 1
            if not (phenotypes[:r] == phenotypes[r]).all(axis=(1, 2)).any():
                break

    shortest, longest = (n_steps, n_steps) if isinstance(n_steps, int) else n_steps
    stay_lengths = rng.integers(shortest, longest + 1, n_patients)
    last_starts = np.maximum(stay_lengths[:, None] - own_lengths, 0)
    starts = np.zeros((n_patients, n_components, longest), dtype=bool)
    for step in range(longest):
        drawn = rng.random((n_patients, n_components)) < start_rate
        starts[:, :, step] = drawn & (step <= last_starts) & ~starts[:, :, step - 1]

    stay, phenotype, start = np.nonzero(starts)
    pauses = (rng.random(len(stay)) < gap_rate) & (start < last_starts[stay, phenotype])
    first_late_lag = np.where(pauses, rng.integers(1, np.maximum(own_lengths[phenotype], 2)), window)
    owner, code, lag = np.nonzero(phenotypes)
    sizes = np.bincount(owner, minlength=n_components)
    entry = runs(offsets_of(sizes)[phenotype], sizes[phenotype])
    stay, start, first_late_lag = (
        np.repeat(each, sizes[phenotype]) for each in (stay, start, first_late_lag)
    )
    steps = start + lag[entry] + (lag[entry] >= first_late_lag)
    inside = steps < stay_lengths[stay]
    X = Sequences.from_events(
        stay[inside], code[entry][inside], steps[inside], lengths=stay_lengths, n_codes=n_codes
    )
    return PlantedSequences(X, phenotypes, starts)


def ordered_treatments(
    n_patients: int = 1_000,
    n_codes: int = 30,
    n_components: int = 4,
    *,
    case_rate: float = 0.3,
    seed: int = 0,
) -> tuple[Sequences, np.ndarray]:
    """Planted stays that each get two more codes once, on successive steps, and an outcome that their order decides.

    The treatments are the last two codes. The outcome is 1 where the last code comes second.
    """
    X = planted_sequences(n_patients, n_codes - 2, n_components, seed=seed).X
    rng, stays = np.random.default_rng([seed, 1]), np.arange(n_patients)
    y, first = (rng.random(n_patients) < case_rate).astype(int), rng.integers(X.lengths - 1)
    codes = np.r_[X.codes, np.repeat([n_codes - 2, n_codes - 1], n_patients)]
    steps = np.r_[X.steps, first + 1 - y, first + y]
    return Sequences.from_events(
        np.r_[X.stays, stays, stays], codes, steps, lengths=X.lengths, n_codes=n_codes
    ), y


def ward_protocols(
    n_patients: int = 800,
    n_protocols: int = 4,
    n_other_codes: int = 15,
    *,
    share: float = 0.2,
    recorded: float = 0.9,
    seed: int = 0,
) -> PlantedSequences:
    """Stays of 4 to 11 steps, in which three-step protocols mostly begin on admission, among unrelated codes.

    Each protocol reaches a `share` of the patients, has four to six codes of its own, and each of its events is
    `recorded` with that chance. The other codes come last: one is on 60% of the steps, and the rest ever rarer.
    """
    rng, n_own = np.random.default_rng(seed), 6 * n_protocols
    phenotypes = np.zeros((n_protocols, n_own + n_other_codes, 3), dtype=np.float32)
    for r, size in enumerate(rng.integers(4, 7, n_protocols)):
        phenotypes[r, 6 * r + np.arange(size), np.r_[0, 1, 2, rng.integers(3, size=size - 3)]] = 1
    lengths = rng.integers(4, 12, n_patients)
    stay, protocol = np.nonzero(rng.random((n_patients, n_protocols)) < share)
    start = rng.integers(lengths[stay] - 2) * (rng.random(len(stay)) < 0.2)
    starts = np.zeros((n_patients, n_protocols, lengths.max()), dtype=bool)
    starts[stay, protocol, start] = True
    owner, code, lag = np.nonzero(phenotypes)
    occurrence, entry = np.nonzero(
        (protocol[:, None] == owner) & (rng.random((len(stay), len(owner))) < recorded)
    )

    rates = np.r_[np.full(n_own, 0.003), 0.6, 0.15 / np.arange(1, n_other_codes) ** 0.6]
    offsets = offsets_of(lengths)
    stray_codes = np.repeat(np.arange(len(rates)), rng.poisson(-np.log1p(-rates) * offsets[-1]))
    slots = rng.integers(offsets[-1], size=len(stray_codes))
    stray_stays = owners_at(offsets, slots)
    cells = (
        np.r_[stay[occurrence], stray_stays],
        np.r_[code[entry], stray_codes],
        np.r_[start[occurrence] + lag[entry], slots - offsets[stray_stays]],
    )
    return PlantedSequences(
        Sequences.from_events(*cells, lengths=lengths, n_codes=len(rates)), phenotypes, starts
    )


def with_noise(X: Sequences, *, added: float = 0.0, deleted: float = 0.0, seed: int = 0) -> Sequences:
    """Delete a share of the events, and add a share more in empty cells (section 6.3)."""
    rng = np.random.default_rng(seed)
    slot_offsets = offsets_of(X.lengths)
    n_cells, n_added = slot_offsets[-1] * X.n_codes, round(added * len(X.codes))
    taken = (slot_offsets[X.stays] + X.steps) * X.n_codes + X.codes
    drawn = rng.choice(n_cells, min(n_cells, n_added + len(taken)), replace=False)
    cells = np.concatenate(
        [taken[rng.random(len(taken)) >= deleted], drawn[~np.isin(drawn, taken)][:n_added]]
    )
    slots, codes = np.divmod(cells, X.n_codes)
    stays = owners_at(slot_offsets, slots)
    return Sequences.from_events(
        stays, codes, slots - slot_offsets[stays], lengths=X.lengths, n_codes=X.n_codes
    )

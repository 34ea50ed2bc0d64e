"""From a cohort to a vocabulary, and to the matrices and sequences that models take."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_CODES
from phenoloom.core.ragged import offsets_of, owners, runs
from phenoloom.core.sequences import Sequences
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary
from phenoloom.prepare.abnormal_runs import measured_cells
from phenoloom.prepare.grades import Reading, converted_rows, learn_grades, stay_grades, unusable_rows
from phenoloom.prepare.steps import in_pieces

# Kim et al. 2017: the least share of patients for a diagnosis and for a drug, and the cap on counts.
_KIM_DIAGNOSIS_SHARE, _KIM_DRUG_SHARE, _KIM_CAP = 0.05, 0.10, 10


@dataclass(frozen=True)
class Coverage:
    """How much of a cohort a vocabulary covers. `codes_absent` counts its codes that the cohort lacks."""

    rows_inside: int
    rows_outside: int
    codes_inside: int
    codes_outside: int
    codes_absent: int


def learn_vocabulary(cohort: Cohort) -> Vocabulary:
    """The codes that enough of these patients have, sorted by domain and code. Give it training stays.

    A measurement gives its grades, with cut-offs learnt from these stays.
    """
    options, patient = cohort.options, cohort.patients
    n_patients = int(patient.max(initial=-1)) + 1
    stays = np.arange(len(patient), dtype=np.int32)
    own = sparse.csr_array((np.ones(len(patient), bool), (patient, stays)), (n_patients, len(patient)))
    held = own @ _entries(cohort, bool)
    patients = _tally(held.indices, len(cohort.codes))
    grades = learn_grades(cohort, patients)
    if cohort.codes.units:  # a code in several units counts once: under its grades, or else its last unit
        into = cohort.codes.slots.copy()
        for code in (code for code, sides in grades.items() if sides):
            into[cohort.codes.slots == cohort.codes.slots[code]] = code
        merged = sparse.csr_array((np.ones(len(into), bool), (np.arange(len(into)), into)), (len(into),) * 2)
        patients = _tally((held @ merged).indices, len(into))
    patients[[code for code, sides in grades.items() if not sides]] = 0
    least = np.full(len(patients), float(max(options.min_patients, 1)))
    if options.preset:
        shares = [
            _KIM_DRUG_SHARE if domain in DRUG_DOMAINS else _KIM_DIAGNOSIS_SHARE
            for domain in cohort.codes.domains
        ]
        least = np.maximum(least, n_patients * np.array(shares))
    chosen = np.flatnonzero(patients >= least)
    if not len(chosen):
        raise InputError(
            f"no code is held by {options.min_patients} or more of the {n_patients:,} patients; "
            "lower --min-patients, or merge codes with --group"
            + f". A measurement needs {3 * options.min_patients}, with values that differ"
            * bool(grades)
        )
    chosen = chosen[np.argsort(-patients[chosen], kind="stable")[: options.max_codes]]
    if len(chosen) > MAX_CODES:
        raise InputError(
            f"there are {len(chosen):,} codes, and the limit is {MAX_CODES:,}; use --max-codes or --group"
        )
    return cohort.codes.with_grades(sorted(chosen, key=lambda i: (cohort.codes.domains[i], i)), grades)


def code_sequences(cohort: Cohort, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, and each stay's codes in time order as positions in the vocabulary."""
    position = vocabulary.locate(cohort.codes).astype(np.int32)
    sizes, codes = [], []
    for events in in_pieces(cohort.events):
        code = position[events.code]
        sizes.append(np.diff(offsets_of(code >= 0)[events.offsets]))
        codes.append(code[code >= 0])
    return offsets_of(np.concatenate(sizes)), np.concatenate(codes)


def to_matrices(cohort: Cohort, vocabulary: Vocabulary) -> dict[str, sparse.csr_array]:
    """One (stays, codes) matrix a domain: 0 or 1 for a code, and from 0 to 1 for a grade.

    Under the kim2017 preset drugs are counted up to 10, which is then also the cap on each co-occurrence.
    """
    position, entries = vocabulary.locate(cohort.codes).astype(np.int32), _entries(cohort, np.float32)
    known = np.flatnonzero(position >= 0).astype(np.int32)
    into = sparse.csr_array(
        (np.ones(len(known), np.float32), (known, position[known])), (len(position), len(vocabulary))
    )
    matrices, grades = {}, stay_grades(cohort, vocabulary) if vocabulary.grades else None
    for domain, members in vocabulary.by_domain().items():
        counts = entries @ into[:, members]
        counts = matrices[domain] = counts if grades is None else counts + grades[:, members]
        counts.sort_indices()
        cap = _KIM_CAP if cohort.options.preset and domain in DRUG_DOMAINS else 1
        np.minimum(counts.data, cap, out=counts.data)
    return matrices


def to_sequences(cohort: Cohort, vocabulary: Vocabulary) -> Sequences:
    """Stays x codes x steps, with 1 where an order starts, or on every step that it covers: see `running`.

    Events that have no time of their own cover no step, and go into `untimed`. A measurement is an order
    that starts when its value turns abnormal.
    """
    position = vocabulary.locate(cohort.codes)
    lengths = cohort.stays["steps"].to_numpy().astype(np.int32)
    as_starts = cohort.options.running == "starts"
    # A cell's key holds its stay, code and step in separate bits, so that one sort orders all three.
    step_bits, code_bits = int(lengths.max(initial=1)).bit_length(), len(vocabulary).bit_length()

    def unpacked(cells: np.ndarray, n_stays: int) -> tuple[np.ndarray, ...]:
        sizes = np.diff(np.searchsorted(cells, np.arange(n_stays + 1) << (code_bits + step_bits)))
        codes, steps = (cells >> step_bits) & (2**code_bits - 1), cells & (2**step_bits - 1)
        return sizes, codes.astype(np.uint16), steps.astype(np.uint16)

    def joined(pieces: list[tuple[np.ndarray, ...]]) -> Sequences:
        sizes, codes, steps = (np.concatenate(part, dtype=np.int32) for part in zip(*pieces, strict=True))
        pieces.clear()
        ones = np.ones(len(codes), dtype=np.float32)
        return Sequences(offsets_of(sizes), codes, steps, ones, lengths, len(vocabulary))

    def packed(stays: np.ndarray, codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return (((stays << code_bits) + codes) << step_bits) + steps

    timed, untimed, durations, changes, grades = [], [], [], [], []
    reading, done = Reading.of(cohort.codes, vocabulary) if vocabulary.grades else None, 0
    for events in in_pieces(cohort.events):
        code, n_stays = position[events.code], len(events.offsets) - 1
        cells = packed(owners(events.offsets), code, events.first_step)
        covered = events.last_step - events.first_step + 1
        if reading:
            abnormal, so_far = measured_cells(events, lengths[done : done + n_stays], reading, vocabulary)
            code, covered = np.r_[code, abnormal.code], np.r_[covered, abnormal.amount]
            cells, keys = np.r_[cells, packed(*abnormal[:3])], packed(*so_far[:3])
            order, done = np.argsort(keys), done + n_stays
            changes.append(unpacked(keys[order], n_stays))
            grades.append(so_far.amount[order])
        untimed.append(unpacked(_distinct(cells[(code >= 0) & (covered == 0)]), n_stays))
        kept = (code >= 0) & (covered > 0)
        cells, covered = cells[kept], covered[kept]
        if as_starts:
            cells, covered = _merged_runs(cells, covered, step_bits)
            durations.append(covered.astype(np.uint16))
        else:
            cells = _distinct(runs(cells, covered) if covered.max(initial=0) > 1 else cells)
        timed.append(unpacked(cells, n_stays))
    facts = joined(untimed)
    return replace(
        joined(timed),
        durations=np.concatenate(durations, dtype=np.int32) if as_starts else None,
        untimed=facts if len(facts.codes) else None,
        grades=replace(joined(changes), values=np.concatenate(grades)) if reading else None,
        graded=vocabulary.graded if reading else None,
    )


def _distinct(cells: np.ndarray) -> np.ndarray:
    cells.sort()
    return cells[np.diff(cells, prepend=-1) > 0]


def _merged_runs(cells: np.ndarray, covered: np.ndarray, step_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The first cell and the length of each run. Orders of one code that overlap or touch are one run.

    No run reaches the next code's first cell, since a stay has fewer than `2**step_bits` steps.
    """
    keys = np.sort((cells << step_bits) + covered)
    cells = keys >> step_bits
    ends = np.maximum.accumulate(cells + (keys & (2**step_bits - 1)))
    firsts = np.flatnonzero(cells > np.r_[-1, ends[:-1]][: len(cells)])
    return cells[firsts], np.maximum.reduceat(ends, firsts) - cells[firsts]


def coverage(cohort: Cohort, vocabulary: Vocabulary) -> Coverage:
    rows = _tally(cohort.events.code, len(cohort.codes))
    slot = vocabulary.sources.locate(cohort.codes)
    inside, outside = rows[slot >= 0], rows[slot < 0]
    found = int(np.isin(vocabulary.slots, slot[rows > 0]).sum())
    return Coverage(
        int(inside.sum()), int(outside.sum()), found, int(np.count_nonzero(outside)), len(vocabulary) - found
    )


def final_flow(cohort: Cohort, vocabulary: Vocabulary) -> Flow:
    """The cohort's flow, with the rows of codes outside the vocabulary, and unusable values, counted as dropped."""
    outside = coverage(cohort, vocabulary).rows_outside
    reason = {"a code outside the vocabulary (rare, or unseen in training)": outside} if outside else {}
    return replace(
        cohort.flow,
        rows_dropped=cohort.flow.rows_dropped | reason | unusable_rows(cohort, vocabulary),
        rows_adjusted=cohort.flow.rows_adjusted | converted_rows(cohort, vocabulary),
    )


def _entries(cohort: Cohort, kind: type) -> sparse.csr_array:
    """A 1 for each event, in (stays, the cohort's codes). A product with it sums repeats without a sort."""
    code = cohort.events.code
    offsets = cohort.events.offsets.astype(np.int32 if len(code) < 2**31 else np.int64)
    return sparse.csr_array((np.ones(len(code), kind), code, offsets), (len(cohort), len(cohort.codes)))


def _tally(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """`bincount` without its 64-bit copy of `codes`."""
    counts = np.zeros(n_codes, dtype=np.int64)
    np.add.at(counts, codes, 1)
    return counts

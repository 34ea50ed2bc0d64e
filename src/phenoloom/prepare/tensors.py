"""From a cohort to a vocabulary, and to the matrices and sequences that models take."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_CODES
from phenoloom.core.ragged import offsets_of, runs
from phenoloom.core.sequences import Sequences
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary

# Kim et al. 2017: the least share of patients for a diagnosis and for a drug, and the cap on counts.
_KIM_DIAGNOSIS_SHARE, _KIM_DRUG_SHARE, _KIM_CAP = 0.05, 0.10, 10
_EVENTS_AT_A_TIME = 4_000_000


@dataclass(frozen=True)
class Coverage:
    """How much of a cohort a vocabulary covers. `codes_absent` counts its codes that the cohort lacks."""

    rows_inside: int
    rows_outside: int
    codes_inside: int
    codes_outside: int
    codes_absent: int


def learn_vocabulary(cohort: Cohort) -> Vocabulary:
    """The codes that enough of these patients have, sorted by domain and code. Give it training stays only."""
    options, patient = cohort.options, cohort.patients
    by_stay = _counts(cohort.events.offsets, cohort.events.code, len(cohort.codes))
    n_patients = int(patient.max(initial=-1)) + 1
    if n_patients < len(cohort):
        by_stay = (
            sparse.csr_array((np.ones(len(patient), np.float32), (patient, np.arange(len(patient)))))
            @ by_stay
        )
    patients = np.bincount(by_stay.indices, minlength=len(cohort.codes))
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
        )
    chosen = chosen[np.argsort(-patients[chosen], kind="stable")[: options.max_codes]]
    if len(chosen) > MAX_CODES:
        raise InputError(
            f"there are {len(chosen):,} codes, and the limit is {MAX_CODES:,}; use --max-codes or --group"
        )
    return cohort.codes.take(sorted(chosen, key=lambda i: (cohort.codes.domains[i], i)))


def code_sequences(cohort: Cohort, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Each stay's codes in time order, as positions in the vocabulary: stay i owns `offsets[i]:offsets[i + 1]`."""
    codes = vocabulary.locate(cohort.codes).astype(np.int32)[cohort.events.code]
    inside = codes >= 0
    return offsets_of(inside)[cohort.events.offsets], codes[inside]


def to_matrices(cohort: Cohort, vocabulary: Vocabulary) -> dict[str, sparse.csr_array]:
    """One (stays, codes) matrix a domain: 0 or 1, or under the kim2017 preset counts up to 10."""
    counts = _counts(*code_sequences(cohort, vocabulary), len(vocabulary))
    np.minimum(counts.data, _KIM_CAP if cohort.options.preset else 1, out=counts.data)
    return {domain: counts[:, members] for domain, members in vocabulary.by_domain().items()}


def to_sequences(cohort: Cohort, vocabulary: Vocabulary) -> Sequences:
    """Stays x codes x steps, with 1 on every step that an event covers."""
    position, offsets = vocabulary.locate(cohort.codes), cohort.events.offsets
    lengths = cohort.stays["steps"].to_numpy().astype(np.int32)
    longest = int(lengths.max(initial=1))
    # In pieces, so that the 64-bit keys of all the cells are never held at once.
    cuts = np.searchsorted(offsets, np.arange(_EVENTS_AT_A_TIME, offsets[-1], _EVENTS_AT_A_TIME))
    sizes, codes, steps = [], [], []
    for rows in np.split(np.arange(len(cohort)), cuts):
        events = cohort.events.take(rows)
        code = position[events.code]
        starts = (np.repeat(np.arange(len(rows)), np.diff(events.offsets)) * len(vocabulary) + code) * longest
        cells = runs(
            starts + events.first_step, np.where(code >= 0, events.last_step - events.first_step + 1, 0)
        )
        cells.sort()
        pair, step = np.divmod(cells[np.diff(cells, prepend=-1) > 0], longest)
        stay, code = np.divmod(pair, len(vocabulary))
        sizes.append(np.bincount(stay, minlength=len(rows)))
        codes.append(code.astype(np.int32))
        steps.append(step.astype(np.int32))
    offsets = offsets_of(np.concatenate(sizes))
    values = np.ones(offsets[-1], dtype=np.float32)
    return Sequences(offsets, np.concatenate(codes), np.concatenate(steps), values, lengths, len(vocabulary))


def coverage(cohort: Cohort, vocabulary: Vocabulary) -> Coverage:
    rows = np.bincount(cohort.events.code, minlength=len(cohort.codes))
    known = vocabulary.locate(cohort.codes) >= 0
    inside, outside = rows[known], rows[~known]
    found = int(np.count_nonzero(inside))
    return Coverage(
        int(inside.sum()), int(outside.sum()), found, int(np.count_nonzero(outside)), len(vocabulary) - found
    )


def final_flow(cohort: Cohort, vocabulary: Vocabulary) -> Flow:
    """The cohort's flow, with the rows of codes outside the vocabulary counted as dropped."""
    outside = coverage(cohort, vocabulary).rows_outside
    reason = {"a code outside the vocabulary (rare, or unseen in training)": outside} if outside else {}
    return replace(cohort.flow, rows_dropped=cohort.flow.rows_dropped | reason)


def _counts(offsets: np.ndarray, codes: np.ndarray, n_codes: int) -> sparse.csr_array:
    offsets = offsets.astype(np.int32 if len(codes) < 2**31 else np.int64)
    counts = sparse.csr_array(
        (np.ones(len(codes), np.float32), codes.copy(), offsets), shape=(len(offsets) - 1, n_codes)
    )
    counts.sum_duplicates()
    return counts

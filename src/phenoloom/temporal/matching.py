"""Where in each stay a phenotype matches best: the most weight that any one window of the record meets.

It depends on the record alone.
A code counts once in a window, at its largest weight: a drug that runs for days says no more than one dose.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import kernel
from phenoloom.temporal.phenotypes import Entries, Phenotypes
from phenoloom.temporal.window_geometry import WindowGeometry


class Matches(NamedTuple):
    """(stays, phenotypes). A place is `(start + span - 1) * variants + variant`."""

    scores: np.ndarray
    places: np.ndarray


def best_matches(X: Sequences, layout: WindowGeometry, components: np.ndarray) -> Matches:
    """`components` is (phenotypes, codes, window). A window may overhang either end of the stay."""
    entries = Phenotypes.from_dense(layout, components, np.zeros(X.n_codes)).entries
    return Matches(*_match(X.offsets, X.codes, X.steps, X.values, X.lengths, entries))


def matched_steps(layout: WindowGeometry, places: np.ndarray) -> np.ndarray:
    """(places, window): the step of the stay on which each step of the phenotype fell."""
    starts, variants = np.divmod(places.astype(np.int64), layout.variants)
    return starts[:, None] - (layout.span - 1) + layout.lags[variants]


@kernel
def _match(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    entries: Entries,
) -> tuple[np.ndarray, np.ndarray]:
    variants, lead = entries.variants, entries.span - 1
    scores = np.zeros((len(lengths), entries.n_rows // variants), dtype=np.float32)
    places = np.zeros(scores.shape, dtype=np.int32)
    sums = np.zeros((entries.n_rows, lengths.max() + lead), dtype=np.float32)
    # The last code that added to each start, and what it added. A stay's events are sorted by code.
    last_code, counted = np.full(sums.shape, -1), np.zeros_like(sums)
    touched = np.zeros(entries.n_rows, dtype=np.bool_)
    for stay, length in enumerate(lengths):
        for at in range(offsets[stay], offsets[stay + 1]):
            if values[at] > 0:
                code = codes[at]
                for entry in range(entries.offsets[code], entries.offsets[code + 1]):
                    row, start = entries.rows[entry], steps[at] - entries.lags[entry] + lead
                    if last_code[row, start] != code:
                        last_code[row, start], counted[row, start], touched[row] = code, 0, True
                    if entries.weights[entry] > counted[row, start]:
                        sums[row, start] += entries.weights[entry] - counted[row, start]
                        counted[row, start] = entries.weights[entry]
        for row in range(entries.n_rows):  # a tie goes to the window without a gap, then to the earliest
            if touched[row]:
                r, variant = divmod(row, variants)
                for start in range(length + lead):
                    if sums[row, start] > scores[stay, r]:
                        scores[stay, r], places[stay, r] = sums[row, start], start * variants + variant
                    sums[row, start], last_code[row, start] = 0, -1
                touched[row] = False
    return scores, places

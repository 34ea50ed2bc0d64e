"""Whether a phenotype's steps come in its order more often than chance would have it.

Let A[l, t] be the weight of the phenotype's step l that starts on step t of a stay. The stay *follows* the
phenotype by F = Σ_{l < m} Σ_t A[l, t] A[m, t + m - l]. Two things are subtracted from F:

- its exact mean when the stay's steps are shuffled. Whole steps move, so orders given together stay together,
  and a bundle gains nothing;
- F of the phenotype run backwards, since orders that only lie close together have no order.

Where order means nothing, both differences have mean 0.
"""

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import kernel
from phenoloom.temporal.phenotypes import Entries, Phenotypes
from phenoloom.temporal.window_geometry import WindowGeometry


def following(X: Sequences, components: np.ndarray) -> np.ndarray:
    """(stays, phenotypes, 3): F as recorded, with the steps shuffled, and backwards. Only starts count."""
    X = X.starts()
    entries = Phenotypes.from_dense(
        WindowGeometry(components.shape[2]), components, np.zeros(X.n_codes)
    ).entries
    return _following(X.offsets, X.codes, X.steps, X.values, X.lengths, entries)


def order_z(follows: np.ndarray) -> np.ndarray:
    """For each phenotype, the lesser z-score of the two differences. The rows of `follows` are independent."""
    gains = (follows[:, :, :1] - follows[:, :, 1:]).astype(np.float64)
    return (gains.sum(axis=0) / np.sqrt(np.square(gains).sum(axis=0) + 1e-12)).min(axis=1)


@kernel
def _following(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    entries: Entries,
) -> np.ndarray:
    rank, window = entries.n_rows, entries.window
    follows = np.zeros((len(lengths), rank, 3), dtype=np.float32)
    met, totals = np.zeros((rank, window, lengths.max())), np.zeros((rank, window))
    for stay, length in enumerate(lengths):
        for at in range(offsets[stay], offsets[stay + 1]):
            if values[at] > 0:
                for entry in range(entries.offsets[codes[at]], entries.offsets[codes[at] + 1]):
                    met[entries.rows[entry], entries.lags[entry], steps[at]] += entries.weights[entry]
                    totals[entries.rows[entry], entries.lags[entry]] += entries.weights[entry]
        for r in range(rank):
            for early in range(window):
                if totals[r, early] == 0:
                    continue
                for late in range(early + 1, min(window, early + length)):
                    gap, pairs = late - early, totals[r, early] * totals[r, late]
                    if pairs == 0:
                        continue
                    for step in range(length):
                        pairs -= met[r, early, step] * met[r, late, step]
                    follows[stay, r, 1] += pairs * (length - gap) / (length * (length - 1))
                    for step in range(length - gap):
                        follows[stay, r, 0] += met[r, early, step] * met[r, late, step + gap]
                        follows[stay, r, 2] += met[r, late, step] * met[r, early, step + gap]
                met[r, early, :length] = totals[r, early] = 0
    return follows

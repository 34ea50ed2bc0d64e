"""Kernels that visit single events, on pathways in the table form of `tiles.by_stay`."""

import numpy as np

from phenoloom.engine.jit import kernel
from phenoloom.temporal.phenotypes import Entries


@kernel
def convolve_at(table: np.ndarray, lines: np.ndarray, codes: np.ndarray, entries: Entries) -> np.ndarray:
    """The convolution at single cells, without the background. A cell's line is that of its step as a start."""
    out = np.empty(len(lines), dtype=np.float32)
    flat, n_rows = table.ravel(), table.shape[1]
    shifts = entries.rows - entries.lags * n_rows
    for cell in range(len(lines)):
        at, summed = lines[cell] * n_rows, np.float32(0)
        for entry in range(
            np.uint64(entries.offsets[codes[cell]]), np.uint64(entries.offsets[codes[cell] + 1])
        ):
            summed += entries.weights[entry] * flat[np.uint64(at + shifts[entry])]
        out[cell] = summed
    return out


@kernel
def match(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    first_lines: np.ndarray,
    entries: Entries,
    out: np.ndarray,
) -> None:
    """Add to a table, for each start, the sum of the phenotype's weights times the values that they meet."""
    for stay in range(len(first_lines)):
        for at in range(offsets[stay], offsets[stay + 1]):
            if values[at] > 0:
                line = first_lines[stay] + steps[at]
                for entry in range(entries.offsets[codes[at]], entries.offsets[codes[at] + 1]):
                    out[line - entries.lags[entry], entries.rows[entry]] += (
                        entries.weights[entry] * values[at]
                    )


@kernel
def convolve_stay(table: np.ndarray, line: int, entries: Entries, out: np.ndarray) -> None:
    """Add one stay's convolution to a (codes, steps) array. `line` is that of its first step."""
    for code in entries.codes:
        for entry in range(entries.offsets[code], entries.offsets[code + 1]):
            first, row = line - entries.lags[entry], entries.rows[entry]
            for step in range(out.shape[1]):
                out[code, step] += entries.weights[entry] * table[first + step, row]

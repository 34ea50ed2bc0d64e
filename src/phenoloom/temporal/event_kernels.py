"""Kernels that visit single events, on pathways in the table form of `tiles.by_stay`."""

import numpy as np

from phenoloom.engine.jit import kernel
from phenoloom.engine.lanes import LANES, aligned_zeros, load, padded, store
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
def _correlate(
    table: np.ndarray,
    lines: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    last_lag: int,
    out: np.ndarray,
) -> None:
    n_rows, width = table.shape[1], out.shape[1]
    for event in range(len(lines)):
        weight = weights[event]
        if weight == 0:
            continue
        source, target = (lines[event] - last_lag) * n_rows, codes[event] * width
        for at in range(0, width, LANES):
            store(out, target + at, load(out, target + at) + weight * load(table, source + at))


def correlate(
    table: np.ndarray, lines: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_codes: int, lags: range
) -> np.ndarray:
    """(rows, codes, lags): the sum over events of their weight times the start that lies `lag` steps earlier."""
    n_rows = table.shape[1]
    width = len(lags) * n_rows
    out = aligned_zeros(n_codes, padded(width))
    _correlate(table, lines, codes, weights.astype(np.float32, copy=False), lags[-1], out)
    return out[:, :width].reshape(n_codes, len(lags), n_rows).transpose(2, 0, 1)[:, :, ::-1]


@kernel
def pair_table(
    lines: np.ndarray,
    codes: np.ndarray,
    shares: np.ndarray,
    n_codes: int,
    anchors: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each anchor (first code, second code, lag), fill a column with the lesser of the two codes' shares."""
    places, count = np.zeros(n_codes, dtype=np.int64), 1  # place 0 takes the codes of no anchor
    for row in range(len(anchors)):
        for side in range(2):
            if not places[anchors[row, side]]:
                places[anchors[row, side]] = count
                count += 1
    present = np.zeros((len(out), count), dtype=np.float32)
    for event in range(len(lines)):
        present[lines[event], places[codes[event]]] = shares[event]
    for event in range(len(lines)):
        if places[codes[event]] and shares[event] > 0:
            for row in range(len(anchors)):
                if anchors[row, 0] == codes[event]:
                    second = present[lines[event] + anchors[row, 2], places[anchors[row, 1]]]
                    out[lines[event], row] = min(shares[event], second)


@kernel
def match(
    lines: np.ndarray, codes: np.ndarray, values: np.ndarray, entries: Entries, out: np.ndarray
) -> None:
    """Add to a table, for each start, the sum of the phenotype's weights times the values that they meet."""
    for event in range(len(lines)):
        for entry in range(entries.offsets[codes[event]], entries.offsets[codes[event] + 1]):
            out[lines[event] - entries.lags[entry], entries.rows[entry]] += (
                entries.weights[entry] * values[event]
            )


@kernel
def convolve_stay(table: np.ndarray, line: int, entries: Entries, out: np.ndarray) -> None:
    """Add one stay's convolution to a (codes, steps) array. `line` is that of its first step."""
    for code in entries.codes:
        for entry in range(entries.offsets[code], entries.offsets[code + 1]):
            first, row = line - entries.lags[entry], entries.rows[entry]
            for step in range(out.shape[1]):
                out[code, step] += entries.weights[entry] * table[first + step, row]


@kernel
def sole_credit(
    table: np.ndarray,
    lines: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    fitted: np.ndarray,
    entries: Entries,
    prices: np.ndarray,
) -> np.ndarray:
    """For each phenotype, the shares of events that would go unexplained without it, at each code's price."""
    credit = np.zeros(entries.n_rows // entries.variants)
    flat, shifts = table.ravel(), entries.rows - entries.lags * entries.n_rows
    owners = entries.rows // entries.variants
    for event in range(len(lines)):
        code, at = codes[event], lines[event] * entries.n_rows
        spare, price = max(fitted[event] - values[event], 0), prices[code] / values[event]
        end, given = np.uint64(entries.offsets[code + 1]), np.float32(0)
        for entry in range(np.uint64(entries.offsets[code]), end):
            given += entries.weights[entry] * flat[np.uint64(at + shifts[entry])]
            if entry + np.uint64(1) == end or owners[entry + np.uint64(1)] != owners[entry]:
                credit[np.uint64(owners[entry])] += price * max(given - spare, 0)
                given = np.float32(0)
    return credit

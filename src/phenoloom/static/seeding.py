"""Where the search for phenotypes starts: groups of codes that are correlated."""

import numpy as np

from phenoloom.static.components import unit_rows
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed
from phenoloom.static.mixture import shares
from phenoloom.static.records import Records, Sample

_POWER_STEPS = 10
_ROTATIONS = 20


def _covariance_times(block: Records, vectors: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, ...]:
    scores = multiply(block.codes, vectors)
    scores -= block.recorded @ means
    return multiply_transposed(block.codes, scores), block.recorded.T @ scores


def embed_codes(sample: Sample, rank: int, generator: np.random.Generator) -> np.ndarray:
    """The leading directions of the codes' correlations, by subspace iteration: (codes, at most rank)."""
    # Rare codes are damped, since their correlations are mostly chance.
    scale = 1 / np.sqrt(sample.with_code + 2 + 0.1 * sample.with_code.mean())[:, None]
    means = sample.indicator * sample.rates
    own = (sample.with_code * (1 - sample.rates))[:, None] * scale**2
    image = generator.normal(size=(len(scale), min(rank + 6, len(scale))))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(image)[0]
        vectors = as_factor(basis * scale)
        by_code, by_mode = sample.workers.sum(
            _covariance_times, sample.blocks, vectors, (means @ vectors).astype("f4")
        )
        # Most of each code's correlation with itself is taken out: it would only slow the iteration.
        image = (by_code - means.T @ by_mode)[:, : basis.shape[1]] * scale - 0.5 * own * basis
    values, turn = np.linalg.eigh(basis.T @ image)
    return (basis @ turn * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :rank]


def _varimax(loadings: np.ndarray) -> np.ndarray:
    """Rotate the columns until each has a few large entries."""
    turned = loadings
    for _ in range(_ROTATIONS):
        squares = turned * turned
        left, _, right = np.linalg.svd(loadings.T @ (turned * (squares - squares.mean(axis=0))))
        turned = loadings @ (left @ right)
    return turned


def starting_rates(
    embedding: np.ndarray, sample: Sample, listed: np.ndarray, n_known: int, generator: np.random.Generator
) -> np.ndarray:
    """The known code lists, then the strongest groups of correlated codes that differ from those before."""
    turned = _varimax(embedding).T
    # Conditions that exclude each other share one direction, so both of its ends are candidates.
    groups = np.maximum(np.vstack([turned, -turned]), 0) ** 2
    strength, shapes = np.linalg.norm(groups, axis=1), unit_rows(groups)
    start = listed * np.sqrt(sample.with_code)
    for r in range(len(start)):
        if r >= n_known:
            start[r] = groups[strength.argmax()] * np.sqrt(sample.with_code) * (strength.max() > 1e-9)
        strength *= np.maximum(1 - (shapes @ unit_rows(start[[r]])[0]) ** 2, 0) ** 2
    blur = sample.rates * generator.uniform(0.5, 1.5, start.shape)
    return shares(start) + 0.1 * shares(blur)

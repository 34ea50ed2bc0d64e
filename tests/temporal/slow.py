"""The temporal model's formulas as plain loops over dense arrays, and small random cases for them."""

from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

from phenoloom.core.sequences import Sequences
from phenoloom.temporal.losses import GAP_COST, POISSON, SATURATED, SQUARED
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.tiles import by_stay, make_block, reset_pathways
from phenoloom.temporal.window_geometry import WindowGeometry

layouts = st.builds(WindowGeometry, st.integers(1, 4), st.integers(0, 2), st.booleans(), st.booleans())
seeds = st.integers(0, 10_000)


def random_case(seed, layout, counts=False, rank=3, n_codes=5):
    """Up to 40 stays of mixed length with hidden steps and cells, in a block with random pathways."""
    rng = np.random.default_rng(seed)
    lengths = np.sort(rng.integers(1, 13, rng.integers(1, 40)))
    stays = [
        (rng.random((n_codes, n)) < 0.3) * rng.integers(1, 4 if counts else 2, (n_codes, n)) for n in lengths
    ]
    masks = [rng.random(stay.shape[index % 2 :]) < 0.85 for index, stay in enumerate(stays)]
    X = Sequences.from_arrays(stays, masks)
    dense = (
        rng.random((rank, n_codes, layout.window)) * (rng.random((rank, n_codes, layout.window)) < 0.5)
    ).astype("f4")
    phenotypes = Phenotypes.from_dense(layout, dense, rng.uniform(0.01, 0.2, n_codes))
    block = make_block(X, layout)
    reset_pathways(block, rank)
    block.pathways *= rng.uniform(0.1, 9, len(block.pathways)).astype("f4")
    return SimpleNamespace(X=X, dense=dense, phenotypes=phenotypes, block=block, layout=layout, rng=rng)


def pathways_of(case):
    """A (phenotypes, variants, starts) array a stay."""
    table = by_stay(case.block, case.phenotypes.entries.n_rows).astype(float)
    spans = zip(case.block.origins, case.block.starts[:, 0], strict=True)
    return [table[first : first + n].T.reshape(len(case.dense), -1, n) for first, n in spans]


def contacts(layout, W, length):
    """Each (variant, start, step of the phenotype, step of the stay) that meet."""
    for variant, start in np.ndindex(W.shape[1:]):
        for own, lag in enumerate(layout.lags[variant]):
            if 0 <= start - layout.lead + lag < length:
                yield variant, start, own, start - layout.lead + lag


def convolve(layout, P, W, length):
    Y = np.zeros((P.shape[1], length))
    for variant, start, own, step in contacts(layout, W, length):
        Y[:, step] += W[:, variant, start] @ P[:, :, own]
    return Y


def cell_terms(loss, X, Y):
    """Each cell's loss, and the slopes of its reward and cost. All are zero where X is NaN."""
    if loss == SQUARED:
        terms = Y**2 - 2 * X * Y, 2 * X, 2 * Y
    elif loss == POISSON:
        terms = Y - X * np.log(Y), X / Y, np.ones_like(Y)
    else:
        rewarded = np.minimum(Y, (1 + Y) / 2) if loss == SATURATED else Y
        terms = np.log1p(Y) - X * np.log(rewarded), X / (Y + (loss == SATURATED) * (Y > 1)), 1 / (1 + Y)
    return [np.where(np.isnan(X), 0, term) for term in terms]


def penalty(layout, W, beta):
    usage, value = W.sum(axis=1), GAP_COST * W[:, 1:].sum()
    for r, start in np.ndindex(usage.shape):
        nearby = usage[r, max(start - layout.window, 0) : start + layout.window + 1].sum()
        value += beta * usage[r, start] * np.log(max(nearby, 1))
    return value

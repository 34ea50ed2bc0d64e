"""A whole unsupervised fit: search on a sample, then descend on every stay."""

from typing import NamedTuple

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.workers import Workers
from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.descent import Descent
from phenoloom.temporal.layout import Layout
from phenoloom.temporal.lengths import trim
from phenoloom.temporal.losses import BERNOULLI, SATURATED, Objective
from phenoloom.temporal.moves import drop_passengers
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.search import search, K

K.update(sat=1, bs=0, f=10, nf=2, last=10, g=6,ss=8000,se=300)
_SEARCHED_STEPS = 100_000  # or this many for each phenotype, if that is more:
_SEARCHED_STEPS_EACH = 2_000


class Fitted(NamedTuple):
    components: np.ndarray
    background: np.ndarray
    rates: np.ndarray  # each code's mean over all cells
    value: float
    n_sweeps: int


def sample_of(X: Sequences, n_steps: int, rng: np.random.Generator) -> Sequences:
    """Random stays that hold about `n_steps` steps, or all of them."""
    total = int(X.lengths.sum())
    if total <= 1.5 * n_steps:
        return X
    return X[np.sort(rng.choice(len(X), -(-len(X) * n_steps // total), replace=False))]


def fit(
    workers: Workers,
    X: Sequences,
    layout: Layout,
    objective: Objective,
    rank: int,
    n_rounds: int,
    rng: np.random.Generator,
) -> Fitted:
    # Eq. 7 pays for odds above 1 and charges for honest repeats, and both mislead the moves.
    loss = SATURATED if objective.loss == BERNOULLI and K['sat'] else objective.loss
    sample = sample_of(X, max(K['ss'], K['se'] * rank), rng)
    descent = Descent(workers, sample, layout, objective._replace(loss=loss, beta=K['bs']*objective.beta))
    phenotypes = search(descent, rank, n_rounds, rng)
    for _ in range(K['nf']):
        if descent.is_exact(phenotypes): break
        phenotypes = descent.run(descent.widen(phenotypes), K['f'])
    if sample is not X:
        searching, descent = descent, Descent(workers, X, layout, descent.objective)
        descent.n_sweeps = searching.n_sweeps
        phenotypes = descent.resume(descent.cover(phenotypes.to_dense(), rng))
        phenotypes = descent.run(descent.widen(phenotypes), K['g'])
    descent.objective = objective
    phenotypes = drop_passengers(descent, phenotypes)
    if layout.open_start:
        phenotypes = descent.resume(trim(phenotypes.to_dense()))
    return _finish(descent, phenotypes, pinned=0)


def refit(
    workers: Workers, X: Sequences, layout: Layout, objective: Objective, dense: np.ndarray, pinned: int
) -> Fitted:
    """Fit all but the first `pinned` phenotypes again, from these weights."""
    descent = Descent(workers, X, layout, objective)
    return _finish(descent, descent.resume(dense, pinned), pinned)


def _finish(descent: Descent, phenotypes: Phenotypes, pinned: int) -> Fitted:
    phenotypes = descent.run(phenotypes, K['last'], pinned=pinned)
    dense = phenotypes.to_dense()
    explained = descent.sum(tasks.usage, phenotypes.entries)[0] * dense.sum(axis=(1, 2))
    explained[:pinned] = np.inf
    components = dense[np.argsort(-explained, kind="stable")]
    rates = descent.totals / descent.n_cells
    return Fitted(components, phenotypes.background, rates, float(descent.value), descent.n_sweeps)

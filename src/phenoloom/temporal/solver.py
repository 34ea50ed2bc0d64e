"""A whole fit without labels: search on a sample, then descend on every stay."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.workers import Workers
from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.lengths import trim
from phenoloom.temporal.losses import Objective
from phenoloom.temporal.marginal_gain import by_gain, marginal_gains
from phenoloom.temporal.moves import drop_spurious_codes
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.search import search
from phenoloom.temporal.window_geometry import WindowGeometry

_SWEEPS = 10  # in each stage after the search


class Fitted(NamedTuple):
    components: np.ndarray
    background: np.ndarray
    rates: np.ndarray  # each code's mean over all cells
    value: float
    n_sweeps: int


@dataclass(frozen=True)
class Solver:
    workers: Workers
    layout: WindowGeometry
    objective: Objective
    rank: int
    rng: np.random.Generator

    def fit(self, X: Sequences, n_rounds: int) -> Fitted:
        sample = self._sample(X)
        descent = Descent(self.workers, sample, self.layout, self.objective, self.rank)
        phenotypes = search(descent, self.rank, n_rounds, self.rng)
        if sample is not X:
            n_sweeps = descent.n_sweeps
            descent = Descent(self.workers, X, self.layout, descent.objective, self.rank)
            descent.n_sweeps = n_sweeps
            phenotypes = descent.resume(descent.cover(phenotypes.to_dense(), self.rng))
            phenotypes = descent.run(descent.grow_active_set(phenotypes), _SWEEPS // 2)
        phenotypes = drop_spurious_codes(descent, phenotypes)
        descent.objective = self.objective
        if self.layout.open_start:
            phenotypes = descent.resume(trim(phenotypes.to_dense()))
        return _finish(descent, phenotypes, pinned=0)

    def make_room(self, X: Sequences, fitted: Fitted, newcomers: np.ndarray) -> Fitted:
        """Put the newcomers first, as they are, in place of their twins or of the phenotypes worth least."""
        sample = self._sample(X)
        descent = Descent(self.workers, sample, self.layout, self.objective, self.rank)
        gains = marginal_gains(descent, descent.resume(fitted.components))
        pinned, pool = len(newcomers), np.concatenate([newcomers, fitted.components])
        order = by_gain(pool, np.r_[np.full(pinned, np.inf), gains])
        kept = order[order >= pinned][: self.rank - pinned]
        if sample is not X:
            descent = Descent(self.workers, X, self.layout, self.objective, self.rank)
        descent.n_sweeps = fitted.n_sweeps
        return _finish(descent, descent.resume(np.concatenate([newcomers, pool[kept]]), pinned), pinned)

    def _sample(self, X: Sequences) -> Sequences:
        """Random stays, enough to tell the phenotypes apart. A small or cheap cohort is searched whole."""
        total, work_a_step = int(X.lengths.sum()), X.n_codes + 4 * self.rank * self.layout.window
        n_steps = max(8_000, 300 * self.rank, 3_000_000 // work_a_step, min(total // 10, 300_000))
        count = max(-(-len(X) * n_steps // total), 500)
        return X if len(X) <= 1.5 * count else X[np.sort(self.rng.choice(len(X), count, replace=False))]


def _finish(descent: Descent, phenotypes: Phenotypes, pinned: int) -> Fitted:
    phenotypes = descent.run(phenotypes, _SWEEPS, pinned=pinned)
    dense = phenotypes.to_dense()
    explained = descent.sum(tasks.usage, phenotypes.entries)[0] * dense.sum(axis=(1, 2))
    explained[:pinned] = np.inf
    components = dense[np.argsort(-explained, kind="stable")]
    rates = descent.totals / descent.n_cells
    return Fitted(components, phenotypes.background, rates, descent.value, descent.n_sweeps)

"""Lower the objective from given phenotypes, by sweeps over all blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenoloom.engine.workers import Workers
from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.layout import Layout
from phenoloom.temporal.losses import (
    SQUARED,
    FLOOR,
    MOST_ODDS,
    POISSON,
    Objective,
    best_constant,
    expected_value,
    constant_losses,
)
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.sweep import INERTIA, MOST_GROWTH
from phenoloom.temporal.tiles import reset_pathways

FIRST_PATHWAY = 0.1
LEAST_WEIGHT = 1e-4  # a falling weight below this leaves the list
_PRUNE_EVERY = 3
_MOST_ADMITTED = 6  # new weights of one code at a time
_ADMIT_ABOVE = 1.1  # the estimated pull over push at which a zero weight joins the list


class Descent:
    """Blocks of stays with their pathways, and the objective that they are fitted to."""

    def __init__(self, workers: Workers, blocks: Sequence[Any], layout: Layout, objective: Objective) -> None:
        self.workers, self.blocks, self.layout, self.objective = workers, blocks, layout, objective
        self.totals, self.n_events, cells = self.sum(tasks.count_codes)
        self.n_cells = np.maximum(cells, 1)
        self.constants = best_constant(objective.loss, self.totals / self.n_cells)
        self.resting = self.constants if objective.background else np.full(len(cells), FLOOR)
        self.n_sweeps = 0
        self.value = np.inf  # of the objective, at the last sweep

    def sum(self, task: Any, *shared: Any) -> list[np.ndarray]:
        return self.workers.sum(task, self.blocks, *shared)

    def cover(self, dense: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Without a background, put each code that no phenotype holds into some, so that it can be explained."""
        if self.objective.background or self.objective.loss == SQUARED:
            return dense
        codes = np.flatnonzero((self.totals > 0) & ~dense.any(axis=(0, 2)))
        dense = dense.copy()
        for step in {0, self.layout.window - 1}:
            dense[rng.integers(len(dense), size=len(codes)), codes, step] = np.minimum(self.constants[codes], 1)
        return dense

    def begin(self, dense: np.ndarray, kept: np.ndarray | None = None) -> Phenotypes:
        """Take (rank, codes, window) weights, and fresh pathways for all but the `kept` phenotypes."""
        levels = np.full(len(dense), FIRST_PATHWAY)
        if kept is not None:
            levels[kept] = np.nan
        self.workers.map(reset_pathways, self.blocks, levels)
        background = np.maximum(self.resting * np.where(dense.any(axis=(0, 2)), 0.5, 1), FLOOR)
        return Phenotypes.from_dense(self.layout, dense, background)

    def run(
        self, phenotypes: Phenotypes, n_sweeps: int, first_updates: int = 1, pinned: int = 0
    ) -> Phenotypes:
        """Sweep `n_sweeps` times. The first `pinned` phenotypes keep their weights."""
        objective, variants = self.objective, self.layout.variants
        self.n_sweeps += n_sweeps
        change = np.ones(len(phenotypes.weights))
        for sweep in range(1, n_sweeps + 1):
            entries, last = phenotypes.entries, sweep == n_sweeps
            n_updates = first_updates if sweep == 1 else 1
            pull, push, losses, penalty = self.sum(tasks.sweep_block, entries, objective, n_updates, True, last)
            if last:
                self.value = penalty + self._by_code(phenotypes, losses).sum()
            background, n = phenotypes.background, len(entries.rows)
            if objective.background:
                background = self.resting.copy()
                stepped = phenotypes.background[entries.codes] * pull[n:] / (push[n:] + 1e-12)
                background[entries.codes] = np.clip(stepped, FLOOR, max(MOST_ODDS, objective.most_weight))
            pull, push = (part[:n].reshape(-1, variants).sum(axis=1) for part in (pull, push))
            ratio = np.where(phenotypes.owners < pinned, 1, pull / (push + objective.alpha + 1e-12))
            carried = INERTIA * (np.minimum(change, MOST_GROWTH) - 1)
            change = ratio * (1 + carried * (carried * (ratio - 1) > 0))
            weights = np.minimum(phenotypes.weights * change, objective.most_weight)
            phenotypes = phenotypes.reweighted(weights, background)
            if last or sweep % _PRUNE_EVERY == 0:
                kept = (weights > LEAST_WEIGHT) | (ratio >= 1)
                phenotypes, change = phenotypes.keep(kept), change[kept]
        return phenotypes

    def _by_code(self, phenotypes: Phenotypes, swept: np.ndarray) -> np.ndarray:
        costs = constant_losses(self.objective.loss, phenotypes.background, self.totals, self.n_cells)
        costs[phenotypes.entries.codes] = swept  # a sweep skips the codes that no phenotype holds
        return costs + self.objective.alpha * np.bincount(phenotypes.codes, phenotypes.weights, minlength=len(costs))

    def widen(self, phenotypes: Phenotypes, allowed: np.ndarray | None = None) -> Phenotypes:
        """Give a small value to the zero weights that would grow, on the `allowed` (rank, window) steps.

        Their pull is exact, since it needs the events alone. Their push is estimated from each code's mean.
        """
        objective, layout = self.objective, self.layout
        pull, usage = (
            by_step(part, layout)
            for part in self.sum(tasks.pull_everywhere, phenotypes.entries, objective.loss)
        )
        means = self.totals / self.n_cells
        slopes = {SQUARED: 2 * means, POISSON: np.ones_like(means)}.get(objective.loss, 1 - means)
        push = usage * slopes[:, None] + objective.alpha + 1e-12
        dense = phenotypes.to_dense()
        growth = np.where(dense == 0, pull / push, 0)
        if allowed is not None:
            growth *= allowed[:, None, :]
        by_code = growth.transpose(1, 0, 2).reshape(len(means), -1)
        cut = max(by_code.shape[1] - _MOST_ADMITTED, 0)
        wanted = growth >= np.maximum(np.partition(by_code, cut, axis=1)[:, [cut]], _ADMIT_ABOVE)
        scale = np.maximum(0.1 * expected_value(objective.loss, self.constants), 2 * LEAST_WEIGHT)
        first = np.minimum(scale, objective.most_weight)[:, None].astype(np.float32)
        return Phenotypes.from_dense(layout, np.where(wanted, first, dense), phenotypes.background)


def by_step(by_lag: np.ndarray, layout: Layout) -> np.ndarray:
    """From (rows, codes, lags) to (rank, codes, window), adding up the variants."""
    variants = layout.variants
    return sum(by_lag[variant::variants][:, :, lags] for variant, lags in enumerate(layout.lags))  # type: ignore[return-value]

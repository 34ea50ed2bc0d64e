"""Lower the objective from given phenotypes, by sweeps over all blocks."""

from typing import Any

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import kernel
from phenoloom.engine.workers import Workers
from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.losses import (
    FLOOR,
    MAX_ODDS,
    POISSON,
    SATURATED,
    SQUARED,
    Objective,
    best_constant,
    constant_losses,
    expected_value,
)
from phenoloom.temporal.phenotypes import Entries, Phenotypes
from phenoloom.temporal.starts import INERTIA, MAX_GROWTH
from phenoloom.temporal.sweep import GRADIENTS, SCORED
from phenoloom.temporal.tiles import make_block, reset_pathways, split
from phenoloom.temporal.window_geometry import WindowGeometry

MIN_WEIGHT = 1e-4  # a falling weight below this leaves the list
MAX_ADMITTED = 3  # new weights of one code at a time
_ADMIT_ABOVE = 1.2  # the estimated pull over push at which a zero weight joins the list


class Descent:
    """Blocks of stays with their pathways, and the objective that they are fitted to."""

    def __init__(
        self, workers: Workers, X: Sequences, layout: WindowGeometry, objective: Objective, rank: int
    ) -> None:
        self.workers, self.layout, self.objective = workers, layout, objective
        self.blocks = workers.hold(split(X, rank * layout.window), lambda rows: make_block(X[rows], layout))
        self.totals, self.n_events, cells = self.sum(tasks.count_codes)
        self.n_cells = np.maximum(cells, 1)
        self.constants = best_constant(objective.loss, self.totals / self.n_cells)
        self.resting = self.constants if objective.background else np.full(len(cells), FLOOR)
        self.min_share = 0.0  # of its code's largest weight; a falling weight below it leaves the list
        self.still = np.zeros(len(cells), dtype=bool)  # the codes whose weights stay as they are
        self.n_sweeps = 0
        self.value = np.inf  # of the objective, at the last sweep

    def sum(self, task: Any, *shared: Any) -> list[np.ndarray]:
        return self.workers.sum(task, self.blocks, *shared)

    def cover(self, dense: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Without a background, put each code that no phenotype holds into some, so that it can be explained."""
        if self.objective.background or self.objective.loss == SQUARED:
            return dense
        codes = np.flatnonzero((self.totals > 0) & ~dense.any(axis=(0, 2)))
        if not len(codes):
            return dense
        dense, frozen = dense.copy(), dense.sum(axis=2)
        loads = frozen / np.maximum(frozen.sum(axis=0), 1e-12) @ self.totals
        # No sweep can move a code to a phenotype that never starts at its events, so the lightest get most.
        room = np.cumsum(np.maximum(self.totals.sum() / len(dense) - loads, 0))
        for step in {0, self.layout.window - 1}:
            codes = rng.permutation(codes)
            filled = (np.cumsum(self.totals[codes]) - self.totals[codes] / 2) / self.totals[codes].sum()
            owners = np.searchsorted(room, filled * room[-1])
            dense[owners, codes, step] = np.minimum(self.constants[codes], 1)
        return dense

    def begin(self, dense: np.ndarray) -> Phenotypes:
        """Take (rank, codes, window) weights, and fresh pathways."""
        self.workers.map(reset_pathways, self.blocks, len(dense))
        background = np.maximum(self.resting * np.where(dense.any(axis=(0, 2)), 0.5, 1), FLOOR)
        return Phenotypes.from_dense(self.layout, dense, background)

    def resume(self, dense: np.ndarray, pinned: int = 0) -> Phenotypes:
        """Take weights that are already good, and let fresh pathways catch up before the weights move."""
        return self.run(self.begin(dense), 3, first_updates=8, pinned=pinned)

    def run(
        self, phenotypes: Phenotypes, n_sweeps: int, first_updates: int = 1, pinned: int = 0
    ) -> Phenotypes:
        """Sweep `n_sweeps` times. The first `pinned` phenotypes keep their weights."""
        self.n_sweeps += n_sweeps
        changes = np.ones(len(phenotypes.weights))
        for sweep in range(1, n_sweeps + 1):
            entries, last = phenotypes.entries, sweep == n_sweeps
            shared = (
                entries,
                self.objective,
                first_updates if sweep == 1 else 1,
                SCORED if last else GRADIENTS,
            )
            pairs, swept = self.sum(tasks.sweep_block, *shared)
            if last:
                self.value = float(swept) + self._unswept(phenotypes)
            frozen = self.still[phenotypes.codes] | (phenotypes.owners < pinned)
            weights, background, kept = _step(
                entries, pairs, changes, self.resting, self.objective, frozen, self.min_share
            )
            phenotypes, changes = phenotypes.reweighted(weights, background).keep(kept), changes[kept]
        return phenotypes

    def _unswept(self, phenotypes: Phenotypes) -> float:
        """What a sweep leaves out of the objective: the codes that no phenotype holds, and the weights' cost."""
        costs = constant_losses(self.objective.loss, phenotypes.background, self.totals, self.n_cells)
        costs[phenotypes.entries.codes] = 0
        return float(costs.sum() + self.objective.alpha * phenotypes.weights.sum())

    def misfit(self, phenotypes: Phenotypes) -> float:
        """How far the last sweep was from rebuilding binary data: each event's loss above the least possible."""
        if self.objective.loss != SATURATED or self.objective.beta > 0:
            return np.inf
        loss = self.value - self.objective.alpha * phenotypes.weights.sum()
        return float(loss / self.n_events.sum() - np.log(2))

    def growth(self, phenotypes: Phenotypes) -> tuple[np.ndarray, np.ndarray]:
        """Pull over push for every weight, those at zero too, and the starts that reach each step of a phenotype.

        The pull is exact, since it needs the events alone. The push is estimated from each code's mean.
        """
        loss, means = self.objective.loss, self.totals / self.n_cells
        sums = self.sum(tasks.pull_everywhere, phenotypes.entries, loss)
        grad_neg, usage = (by_step(part, self.layout) for part in sums)
        slopes = {SQUARED: 2 * means, POISSON: np.ones_like(means)}.get(loss, 1 - means)
        return grad_neg / (usage * slopes[:, None] + self.objective.alpha + 1e-12), usage[:, 0]

    def grow_active_set(self, phenotypes: Phenotypes) -> Phenotypes:
        """Give a small value to the zero weights that would grow."""
        objective, dense, (growth, usage) = self.objective, phenotypes.to_dense(), self.growth(phenotypes)
        growth *= dense == 0
        # A rare code meets some phenotype by chance, and the background has it anyway.
        if objective.background:
            rising = owners, codes, steps = np.nonzero(growth > _ADMIT_ABOVE)
            ratios, expected = growth[rising], usage[owners, steps] * (self.n_events / self.n_cells)[codes]
            evidence = expected * (ratios * np.log(ratios) - ratios + 1)  # a log likelihood ratio
            growth[rising] *= evidence > 2 / 3 * np.log(len(self.totals))
        wanted = growth >= np.maximum(nth_largest(growth.swapaxes(0, 1), MAX_ADMITTED), _ADMIT_ABOVE)
        scale = np.maximum(0.1 * expected_value(objective.loss, self.constants), 2 * MIN_WEIGHT)
        first = np.minimum(scale, objective.max_weight)[:, None].astype(np.float32)
        return Phenotypes.from_dense(self.layout, np.where(wanted, first, dense), phenotypes.background)


@kernel
def _step(
    entries: Entries,
    pairs: np.ndarray,
    changes: np.ndarray,
    resting: np.ndarray,
    objective: Objective,
    frozen: np.ndarray,
    min_share: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next weights and background, and which weights are worth keeping. Updates `changes` in place."""
    variants, n_entries = entries.variants, len(entries.rows)
    weights, kept = np.empty(len(changes), dtype=np.float32), np.empty(len(changes), dtype=np.bool_)
    for at in range(len(changes)):
        grad_neg = grad_pos = 0.0
        for entry in range(at * variants, (at + 1) * variants):
            grad_neg += pairs[entry, 0]
            grad_pos += pairs[entry, 1]
        owner = entries.rows[at * variants] // variants
        # The sums saw the old pathways. The new ones have already made up for part of any shortfall.
        before, after = pairs[n_entries + len(entries.codes) + owner]
        ratio = (
            1.0 if frozen[at] else grad_neg / (grad_pos * after / (before + 1e-30) + objective.alpha + 1e-12)
        )
        carried = INERTIA * (min(changes[at], MAX_GROWTH) - 1)
        changes[at] = ratio * (1 + carried) if carried * (ratio - 1) > 0 else ratio
        weights[at] = min(entries.weights[at * variants] * changes[at], objective.max_weight)
        kept[at] = ratio >= 1
    if objective.max_pathway > 1:
        _hold_scales(entries, weights, changes)
    for code in entries.codes:
        own = range(entries.offsets[code] // variants, entries.offsets[code + 1] // variants)
        least = MIN_WEIGHT
        for at in own:
            least = max(least, min_share * weights[at])
        for at in own:
            kept[at] |= weights[at] > least
    background = resting.astype(np.float32)
    if objective.background:
        for place, code in enumerate(entries.codes):
            grad_neg, grad_pos = pairs[n_entries + place]
            stepped = entries.background[code] * grad_neg / (grad_pos + 1e-12)
            background[code] = min(max(stepped, FLOOR), max(MAX_ODDS, objective.max_weight))
    return weights, background, kept


@kernel
def _hold_scales(entries: Entries, weights: np.ndarray, changes: np.ndarray) -> None:
    """Without bounds a phenotype and its pathway can trade scale for ever, so its largest weight stays put."""
    owners = entries.rows[:: entries.variants] // entries.variants
    before, after = np.zeros(entries.n_rows), np.full(entries.n_rows, 1e-30)
    for at, owner in enumerate(owners):
        before[owner] = max(before[owner], entries.weights[at * entries.variants])
        after[owner] = max(after[owner], weights[at])
    for at, owner in enumerate(owners):
        weights[at] *= before[owner] / after[owner]
        changes[at] *= before[owner] / after[owner]


def nth_largest(values: np.ndarray, n: int) -> np.ndarray:
    """For each index of the first axis, as a column: the n-th largest value, or the least if there are fewer."""
    rows = values.reshape(len(values), -1)
    cut = max(rows.shape[1] - n, 0)
    return np.partition(rows, cut, axis=1)[:, [cut]]


def by_step(by_lag: np.ndarray, layout: WindowGeometry) -> np.ndarray:
    """From (rows, codes, lags) to (rank, codes, window), adding up the variants."""
    variants = layout.variants
    return sum(by_lag[variant::variants][:, :, lags] for variant, lags in enumerate(layout.lags))  # type: ignore[return-value]

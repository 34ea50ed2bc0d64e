"""One cohort's pair counts, and the phenotypes that they give at any rank and for any outcome."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.threads import one_blas_thread
from phenoloom.engine.workers import Workers
from phenoloom.static.associations import Associations, OutcomeColumn, outcome_column
from phenoloom.static.components import KnownCodes, unit_rows
from phenoloom.static.pair_counts import PairCounts, Strata
from phenoloom.static.similarity import checked_similarities, normalised_cut
from phenoloom.static.symmetric_nmf import BARRED, FREE, PINNED, Penalties, Solver

# Pairs are counted among the most frequent codes: twice as many as the phenotypes can hold, within these
# bounds. A rarer code's scaled covariances are too small to win a place.
MIN_COUNTED_CODES, MAX_COUNTED_CODES = 1000, 4000
MAX_OVERLAP_PENALTY = 8.0  # μ at a distinctness of 1. It falls with the fourth power, to 0.5 at the default
MIN_RELATIVE_LOADING = 0.1  # of a phenotype's largest. A large cohort can show ties too faint to matter
SIMILARITY_WEIGHT = 0.5  # two codes that are only like each other count as half of the strongest pair
MIN_CODE_GAIN = 0.012  # τ, beyond chance: a code that adds less is only more to read


class SearchSettings(NamedTuple):
    phenotype_size: int
    distinctness: float
    n_init: int
    max_iter: int
    tol: float


class Found(NamedTuple):
    """Phenotypes over all codes. `SupervisedCP` explains the fields, where they end in an underscore."""

    components: np.ndarray
    loadings: np.ndarray
    gains: np.ndarray
    losses: list[float]
    converged: bool


def counted_codes(stays: np.ndarray, known: KnownCodes, phenotype_size: int) -> np.ndarray:
    """The codes whose pairs a fit uses, the most frequent first. `stays` counts those of every code."""
    most = np.clip(2 * len(known.listed) * phenotype_size, MIN_COUNTED_CODES, MAX_COUNTED_CODES)
    by_frequency = np.argsort(-stays, kind="stable")[: np.count_nonzero(stays)]
    return by_frequency[(np.arange(len(by_frequency)) < most) | known.listed[:, by_frequency].any(axis=0)]


class CountSearch:
    """The search from sums alone, which may be those of several hospitals. `frequencies` has every code."""

    def __init__(
        self,
        counts: PairCounts,
        frequencies: np.ndarray,
        n_people: int,
        settings: SearchSettings,
        known: KnownCodes,
    ) -> None:
        self.counts, self.frequencies, self.settings, self.known = counts, frequencies, settings, known
        self.associations = Associations.of(counts, n_people)
        self._pairs = self.associations.capped(counts)

    def solve(self, rank: int, outcome: OutcomeColumn, generator: np.random.Generator) -> Found:
        """The best of the starts."""
        size, distinctness, n_init, max_iter, tol = self.settings
        associations, codes = self.associations, self.counts.codes
        penalties = Penalties(
            size,
            MAX_OVERLAP_PENALTY * distinctness**4,
            MIN_CODE_GAIN + associations.chance_gains,
            np.sqrt(associations.variances),
        )
        roles = np.select([self.known.pinned, self.known.allowed], [PINNED, FREE], BARRED)[: self.known.count]
        starts = []
        with one_blas_thread():
            for start in range(n_init):
                solver = Solver(self._pairs, outcome, penalties)
                for listed, own_roles in zip(self.known.listed, roles, strict=False):
                    solver.place_known(np.flatnonzero(listed[codes]), own_roles[codes].astype(np.int8))
                solver.place_best(rank, generator if start else None)
                starts.append(solver.refine(max_iter, tol))
        best = min(starts, key=lambda factors: factors.losses[-1])

        components, loadings = (
            np.zeros((rank, len(self.frequencies))),
            np.zeros((rank + 1, len(self.frequencies))),
        )
        clear = best.loadings >= MIN_RELATIVE_LOADING * best.loadings.max(axis=1, keepdims=True)
        W = best.loadings * (clear | self.known.pinned[:rank, codes])
        components[:, codes] = unit_rows(
            associations.tuned(W / associations.scale, outcome) * associations.scale
        )
        loadings[:, codes] = np.vstack([W, associations.length_loadings]) / associations.scale
        gains = np.where(components.any(axis=1), np.maximum(best.gains, 1e-9), 0)
        return Found(components, loadings, gains, best.losses, best.converged)

    def unexplained(self, loadings: np.ndarray) -> float:
        """The share of the squares of these stays' associations that another fit's phenotypes leave."""
        W, pairs = loadings[:-1, self.counts.codes] * self.associations.scale, self.associations.pairs
        used = np.flatnonzero(W.any(axis=0))
        model = W[:, used].T @ W[:, used]
        np.fill_diagonal(model, 0)
        gain = (model * (2 * pairs[np.ix_(used, used)] - model)).sum()
        return float(1 - gain / max(np.vdot(pairs, pairs), 1e-12))


class PhenotypeSearch(CountSearch):
    """Only the constructor counts pairs. `known` has a row for each place that may be asked for."""

    def __init__(
        self,
        workers: Workers,
        X: Cooccurrence,
        settings: SearchSettings,
        known: KnownCodes,
        similarity: Any = None,
        groups: Any = None,
        sites: Any = None,
    ) -> None:
        self.presence = X.presence()
        sizes = X.shape[1:]
        modes, stays = np.repeat(np.arange(len(sizes)), sizes), np.zeros(sum(sizes), dtype=np.int64)
        np.add.at(stays, self.presence.indices, 1)
        recorded = np.full(len(sizes), len(X)) - (0 if X.missing is None else X.missing.sum(axis=0))
        totals = np.bincount(self.presence.indices, self.presence.data, len(stays)) if X.graded else stays
        frequencies = totals / np.maximum(recorded, 1)[modes]
        codes = counted_codes(stays, known, settings.phenotype_size)
        counts = PairCounts.count(workers, self.presence, codes, modes, Strata.of(X, sites))
        n_people = len(X) if groups is None else len(np.unique(groups))
        super().__init__(counts, frequencies, n_people, settings, known)
        if similarity is not None:
            alike = sparse.block_diag([*map(normalised_cut, checked_similarities(similarity, sizes))], "csr")
            self._pairs = (
                self._pairs + SIMILARITY_WEIGHT * alike[codes][:, codes].astype(np.float32).toarray()
            )
            np.fill_diagonal(self._pairs, 0)

    def find(
        self,
        rank: int,
        y: np.ndarray | None,
        generator: np.random.Generator,
        expected: np.ndarray | None = None,
    ) -> Found:
        """`solve`, where `y` is 0, 1 or NaN for each stay that was counted."""
        return self.solve(
            rank, outcome_column(self.associations, self.counts, self.presence, y, expected), generator
        )

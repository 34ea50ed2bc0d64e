"""The stages of a `SupervisedCP` fit, and how `distinctness` sets each of them."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.workers import Workers
from phenoloom.static.components import KnownCodes, heaviest_first, unit_rows
from phenoloom.static.guide import fit_guide
from phenoloom.static.mixture import Mixture, fit_mixture, prune
from phenoloom.static.pairing import pair_modes
from phenoloom.static.records import Sample, hold_records
from phenoloom.static.seeding import embed_codes, starting_rates
from phenoloom.static.steering import split_points, steer

# More stays than this hardly change the phenotypes. The guide still learns from every label.
SAMPLE_STAYS = 100_000
_SAMPLE_STAYS_PER_CODE = 20
_SETTLING_STEPS = 10
_EXCHANGE_RATE = 0.4  # the share of prediction that must be gained for each share of description lost


class Search:
    """The state of one fit. `phenotypes` is (rank, all codes), with rows of length 1 or 0."""

    phenotypes: np.ndarray
    thresholds: np.ndarray

    def __init__(
        self,
        workers: Workers,
        X: Cooccurrence,
        columns: dict[str, np.ndarray],
        known: KnownCodes,
        similarities: list[sparse.csr_array] | None,
        generator: np.random.Generator,
        distinctness: float,
        tol: float,
    ) -> None:
        self.X, self.columns, self.known = X, columns, known
        self.generator, self.distinctness = generator, distinctness
        self.sampled, size = X, max(SAMPLE_STAYS, _SAMPLE_STAYS_PER_CODE * sum(X.shape[1:]))
        if len(X) > size:
            rows = np.sort(generator.choice(len(X), size, replace=False))
            self.sampled, columns = X[rows], {name: column[rows] for name, column in columns.items()}
        self.sample = Sample(workers, hold_records(workers, self.sampled, columns), X.shape[1:])
        self.frequencies = self.sample.frequencies if self.sampled is X else X.patients_by_code() / len(X)
        neighbours = None if similarities is None else _lending(similarities)
        self.factorise = partial(fit_mixture, self.sample, neighbours=neighbours, tol=tol)
        self.rivalry = (0.05 + 0.6 * distinctness) * ~known.listed

    def describe(self, n_init: int, max_iter: int) -> None:
        """Find phenotypes without labels."""
        known, ends = self.known, []
        for _ in range(n_init):
            self.embedding = embed_codes(self.sample, len(known.listed), self.generator)
            start = starting_rates(self.embedding, self.sample, known.listed, known.count, self.generator)
            ends.append(self.factorise(start * known.allowed, rivalry=self.rivalry, max_iter=max_iter))
        self._adopt(min(ends, key=lambda end: end.loss))

    def pair(self) -> None:
        """With two code modes, fit the phenotypes to the co-occurrences themselves."""
        if len(self.X.modes) == 2:
            permitted, room = self.known.allowed[: len(self.phenotypes)], 2 ** (1 - 2 * self.distinctness)
            most_overlap, most_length = 0.056 * room**2, 0.095 * room
            given = self.phenotypes, self.mixture.background, permitted
            self._set(pair_modes(self.sample, self.sampled, *given, most_overlap, most_length))

    def follow(self, room: int) -> None:
        """Steer the phenotypes by the outcome. If single codes add enough, the `room` weakest make way."""
        sample, n_covariates = self.sample, self.columns["covariates"].shape[1]
        labelled = sample.blocks
        if self.sampled is not self.X:
            labelled = hold_records(sample.workers, self.X, self.columns)
        guide = fit_guide(sample, labelled, self.phenotypes, self.thresholds, self.columns["y"], n_covariates)
        del labelled
        size = (self.mixture.counts * (self.phenotypes > 0)).sum(axis=1)
        kept = heaviest_first(size, self.known.count)[: len(size) - room]
        lost = 1 - size[kept].sum() / max(size.sum(), 1e-30)
        n_outcome = room if guide.code_gain > _EXCHANGE_RATE * lost else 0
        if n_outcome:
            settled = self.factorise(
                self.mixture.rates[kept], rivalry=self.rivalry[kept], max_iter=_SETTLING_STEPS
            )
            self._adopt(replace(settled, n_iter=self.mixture.n_iter))
        self.pair()
        self.steered = steer(
            sample,
            guide,
            self.phenotypes,
            self.thresholds,
            signs=min(n_outcome, 2),
            n_covariates=n_covariates,
            leeway=0.8 - 0.6 * self.distinctness,
            sparsity=0.04 * 25**self.distinctness,
        )
        points = split_points(self.steered.points, self.embedding, n_outcome)
        rows = np.vstack([self.steered.phenotypes, np.abs(points)])
        lengths = np.linalg.norm(rows, axis=1)
        self.phenotypes = unit_rows(rows)
        self.thresholds = np.r_[self.thresholds, np.zeros(n_outcome)] / np.where(lengths > 0, lengths, 1)
        self.coef = np.r_[self.steered.coef, np.sign(points.sum(axis=1))] * lengths

    def weights(self) -> np.ndarray:
        """The length of each phenotype's memberships over all patients."""
        return np.hypot(*self.sample.mean_and_spread(self.phenotypes, self.thresholds)) * np.sqrt(len(self.X))

    def _adopt(self, mixture: Mixture) -> None:
        self.mixture = mixture
        self._set(prune(mixture, self.sample, cut=0.02 * 16**self.distinctness))

    def _set(self, rows: np.ndarray) -> None:
        """No pinned code that any patient has is lost. Membership begins above the average points."""
        pinned = self.known.pinned[: len(rows)] & (self.frequencies > 0)
        self.phenotypes = unit_rows(np.maximum(unit_rows(rows), 0.05 * pinned))
        self.thresholds = self.phenotypes @ self.sample.frequencies


def _lending(similarities: list[sparse.csr_array]) -> sparse.csr_array:
    """Column j shares code j's weight among its neighbours. A code without any keeps it."""
    joined = sparse.block_diag(similarities, format="csr")
    joined = joined + sparse.diags_array(1.0 * (joined.sum(axis=0) == 0))
    return sparse.csr_array(joined / joined.sum(axis=0), dtype=np.float32)

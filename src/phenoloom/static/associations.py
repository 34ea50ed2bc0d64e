"""What short phenotypes are fitted to: how codes go with each other, and with the outcome, on one scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import sger

from phenoloom.static.pair_counts import PairCounts

# A code's variance is padded before it scales a covariance, since a rare code's correlations are mostly
# chance, and a group that hardly anyone is in should not take a place.
PRIOR_STAYS = 400
VARIANCE_FLOOR = 0.002
# Long records have more of every code. This share of each code's regression on the record's length is taken
# out; all of it would also take out the conditions that make a record long.
LENGTH_SHARE = 0.5
OUTCOME_WEIGHT = 15.0  # beside the pairs of codes, for an outcome that half of the stays have
TUNING_SD = 0.5  # the prior standard deviation of the factor by which the outcome may change a weight
_SLOPE_PRIOR_STAYS = 20
MIN_STANDARD_ERRORS = 2.5  # of a code's association with the rest of its phenotype


class OutcomeColumn(NamedTuple):
    """The codes' scaled covariances with the outcome, and the weight λ of their fit."""

    covariances: np.ndarray  # less the part that is due to the length of the record
    weight: float
    whole: np.ndarray  # with that part
    n_labelled: float


@dataclass(frozen=True)
class Associations:
    """Scaled covariances of the counted codes, less the part that is due to the length of the record."""

    pairs: np.ndarray  # (codes, codes) in float32, with a zero diagonal
    scale: np.ndarray  # (codes,): a loading divided by this is in units of the code's presence
    with_length: np.ndarray  # (codes,): each code's scaled covariance with the length, at unit variance
    length_weights: np.ndarray  # (codes,): the length, as a sum over the scaled codes
    variances: np.ndarray  # (codes,), scaled
    n_people: int
    people_per_stay: float  # one person's stays are much alike, so chance is reckoned by people

    @classmethod
    def of(cls, counts: PairCounts, n_people: int) -> "Associations":
        n_stays = np.maximum(counts.recorded_stays, 1)
        # A grade is a code of smaller size, and its padding shrinks with it; else codes would crowd grades out.
        scale = (counts.variances + (PRIOR_STAYS / n_stays + VARIANCE_FLOOR) * counts.sizes**2) ** -0.5
        pairs = counts.covariances()
        pairs *= scale.astype(np.float32)
        pairs *= scale.astype(np.float32)[:, None]
        variances, with_length = (
            np.maximum(pairs.diagonal(), 0).astype(float),
            pairs.sum(axis=1).astype(float),
        )
        per_length = max(with_length.sum(), variances.sum(), 1e-12) ** -0.5
        with_length *= per_length
        pairs = sger(-_variance_removed(), with_length, with_length, a=pairs.T, overwrite_a=True).T
        np.fill_diagonal(pairs, 0)
        # The strongest pair becomes 1, so that the other constants mean the same on any cohort. Where even
        # that pair is no stronger than chance would make it, chance sets the unit.
        unit = max(pairs.max(), 5 * variances.max() / np.sqrt(n_people), 1e-9)
        pairs /= np.float32(unit)
        root = np.sqrt(unit)
        weights = np.full(len(scale), per_length * root)
        return cls(
            pairs,
            scale / root,
            with_length / root,
            weights,
            variances / unit,
            n_people,
            n_people / counts.stays.sum(),
        )

    def capped(self, counts: PairCounts) -> np.ndarray:
        """`pairs` as the solver sees them: those of two grades are held to `counts.grade_ceilings`."""
        if counts.squares is None:
            return self.pairs
        graded, ceilings = counts.grade_ceilings()
        pairs, block, spread = self.pairs.copy(), np.ix_(graded, graded), np.sqrt(self.variances[graded])
        pairs[block] = np.minimum(pairs[block], ceilings * np.outer(spread, spread))
        return pairs

    @property
    def chance_gains(self) -> np.ndarray:
        """What each code can take off the objective by chance alone, in a phenotype of frequent codes."""
        return 2 * MIN_STANDARD_ERRORS**2 * self.variances * np.quantile(self.variances, 0.9) / self.n_people

    @property
    def length_loadings(self) -> np.ndarray:
        """The loadings of the factor that was taken out of `pairs`."""
        return np.sqrt(_variance_removed()) * self.with_length

    def outcome(self, covariances: np.ndarray, rate: float, n_labelled: float) -> OutcomeColumn:
        """From the codes' covariances with an outcome of unit variance, which the share `rate` of stays have.

        The weight grows as the outcome gets rarer, since the same odds ratios then make smaller covariances.
        It shrinks by the share of the covariances that is chance, and so vanishes for shuffled labels.
        """
        scaled, n_labelled = covariances * self.scale, n_labelled * self.people_per_stay
        signal = 1 - self.variances.sum() / n_labelled / max(scaled @ scaled, 1e-12)
        adjusted = scaled - LENGTH_SHARE * self.with_length * (self.length_weights @ scaled)
        return OutcomeColumn(
            adjusted, OUTCOME_WEIGHT * max(signal, 0) / np.sqrt(4 * rate * (1 - rate)), scaled, n_labelled
        )

    def tuned(self, weights: np.ndarray, outcome: OutcomeColumn) -> np.ndarray:
        """Let each weight move by up to a factor of 2, to predict the outcome. No code comes or goes.

        `weights` is (phenotypes, codes), for the scaled codes. The factors are those of a ridge regression
        towards 1, given the least-squares slope of the outcome on each membership.
        """
        used = np.flatnonzero(weights.any(axis=0))
        if not outcome.weight or not len(used):
            return weights
        W, length, target = weights[:, used], self.length_loadings[used], outcome.whole[used]
        covariances = self.pairs[np.ix_(used, used)] + np.outer(length, length)
        np.fill_diagonal(covariances, self.variances[used])
        gram = W @ covariances @ W.T
        gram += np.diag(gram.diagonal() * _SLOPE_PRIOR_STAYS / outcome.n_labelled + 1e-9)
        effects = W * np.linalg.solve(gram, W @ target)[:, None]
        system = covariances * np.square(effects).sum(axis=0) + np.eye(len(used)) / (
            TUNING_SD**2 * outcome.n_labelled
        )
        factors = 1 + effects * np.linalg.solve(system, target - covariances @ effects.sum(axis=0))
        tuned = np.zeros_like(weights)
        tuned[:, used] = W * np.clip(factors, 0.5, 2)
        return tuned


def _variance_removed() -> float:
    return 1 - (1 - LENGTH_SHARE) ** 2


def outcome_column(
    associations: Associations,
    counts: PairCounts,
    presence: sparse.csr_array,
    y: np.ndarray | None,
    expected: np.ndarray | None = None,
) -> OutcomeColumn:
    """The column of `y - expected`, within strata and from the labelled stays. With one class it has no weight."""
    if y is None or not 0 < np.nansum(y) < (~np.isnan(y)).sum():
        return OutcomeColumn(np.zeros(len(counts.codes)), 0.0, np.zeros(len(counts.codes)), 0)
    strata, known = counts.strata, ~np.isnan(y)
    rate = float(y[known].mean())
    freedom = strata.degrees_of_freedom(np.bincount(strata.of_stay, known)).diagonal()
    residuals = y if expected is None else y - expected
    sums = (strata.centred(residuals).astype(np.float32) @ presence)[counts.codes]
    spread = max(residuals[known].std(), 1e-12)
    return associations.outcome(sums / freedom[counts.modes] / spread, rate, freedom.max())

"""How often two codes occur in one stay, and the covariances that follow. One pass gives all that a fit needs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.jit import kernel
from phenoloom.engine.workers import Workers

MIN_SITE_STAYS = 3  # centring a smaller site on itself would use up most of its stays, so these are pooled
# Where a mode usually has this many codes, chance leaves under 1 stay in 100 with none. Those with none are
# taken as not recorded, or all its codes would seem to occur together.
FULL_RECORD = 5
# Measurements that go together more closely are mostly one thing measured twice, as blood pressure by cuff
# and by line. Counted in full, each such set would take places of its own.
MAX_GRADE_CORRELATION = 0.4
MIN_GRADE_SIZE = 0.05  # so that a grade which hardly leaves 0 is not blown up
MAX_SITES = 1000  # the smaller ones beyond are pooled too
_PAIRS_PER_BLOCK = 200_000_000  # a block returns every pair's count, which its own work must outweigh


@dataclass(frozen=True)
class Strata:
    """Stays that share a site and the modes that are recorded. Codes are compared within strata only."""

    of_stay: np.ndarray  # (stays,)
    recorded: np.ndarray  # (strata, modes), boolean

    @classmethod
    def of(cls, X: Cooccurrence, sites: Any = None) -> "Strata":
        keys = np.zeros(len(X), dtype=np.int64) if sites is None else _site_numbers(sites, len(X))
        recorded = np.ones((keys.max() + 1, len(X.modes)), dtype=bool)
        for mode, matrix in enumerate(X.modes):
            missing = np.diff(matrix.indptr[X.offsets]) == 0
            # A stay with no grade may have been measured and found normal.
            if (X.graded and X.graded[mode]) or matrix.nnz < FULL_RECORD * np.count_nonzero(~missing):
                missing &= False if X.missing is None else X.missing[:, mode]
            if missing.any():
                split, keys = np.unique(2 * keys + missing, return_inverse=True)
                recorded = recorded[split // 2]
                recorded[:, mode] = split % 2 == 0
        return cls(keys, recorded)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Each stay's value less its stratum's mean; 0 in place of NaN."""
        known = ~np.isnan(values)
        totals = np.bincount(self.of_stay, np.where(known, values, 0))
        means = totals / np.maximum(np.bincount(self.of_stay, known), 1)
        return np.where(known, values - means[self.of_stay], 0)

    def degrees_of_freedom(self, stays: np.ndarray) -> np.ndarray:
        """(modes, modes): the stays that have both recorded, less one for each of their strata."""
        return np.maximum((self.recorded.T * np.maximum(stays - 1, 0)) @ self.recorded, 1)


def _site_numbers(sites: Any, n_stays: int) -> np.ndarray:
    if np.shape(sites) != (n_stays,):
        raise InputError(f"sites has shape {np.shape(sites)}, but there are {n_stays:,} patients")
    names = np.asarray(sites)
    _, site, stays = np.unique(
        names.astype(str) if names.dtype == object else names, return_inverse=True, return_counts=True
    )
    apart = (stays >= MIN_SITE_STAYS) & (np.argsort(np.argsort(-stays, kind="stable")) < MAX_SITES)
    return np.unique(np.where(apart, np.arange(len(stays)), -1), return_inverse=True)[1][site]


@dataclass(frozen=True)
class PairCounts:
    """Counts of stays, over the `codes` that a fit may use. Those of two cohorts add up.

    With grades, `pairs` are sums of products and `singles` are sums.
    """

    codes: np.ndarray  # positions with the modes side by side, the most frequent first
    modes: np.ndarray  # of each of these codes
    pairs: np.ndarray  # the lower triangle of (codes, codes), row after row, without the diagonal
    singles: np.ndarray  # (strata, codes)
    stays: np.ndarray  # (strata,)
    strata: Strata
    squares: np.ndarray | None = None  # (codes,), the sums of squares; None where every cell is 0 or 1

    @classmethod
    def count(
        cls,
        workers: Workers,
        presence: sparse.csr_array,
        codes: np.ndarray,
        modes: np.ndarray,
        strata: Strata,
    ) -> "PairCounts":
        """`presence` is (stays, all codes), from 0 to 1, and `modes` gives the mode of each of its columns."""
        place = np.full(presence.shape[1], -1, dtype=np.int32)
        place[codes] = np.arange(len(codes))
        graded = presence.data.min(initial=1) < 1

        def block(rows: slice) -> tuple[np.ndarray, ...]:
            offsets = presence.indptr[rows.start : rows.stop + 1]
            entries = slice(offsets[0], offsets[-1])
            parts = offsets - offsets[0], presence.indices[entries], strata.of_stay[rows]
            return (*parts, presence.data[entries]) if graded else parts

        held = workers.hold(_equal_work(presence.indptr), block)
        pairs, singles, *squares = workers.sum(_count_block, held, place, len(codes), len(strata.recorded))
        return cls(codes, modes[codes], pairs, singles, np.bincount(strata.of_stay), strata, *squares)

    @property
    def _sums_of_squares(self) -> np.ndarray:
        return self.singles.sum(axis=0) if self.squares is None else self.squares

    @property
    def variances(self) -> np.ndarray:
        """Of each code over all the stays that record it, whatever their strata."""
        n_stays = np.maximum(self.recorded_stays, 1)
        return np.maximum(self._sums_of_squares / n_stays - (self.singles.sum(axis=0) / n_stays) ** 2, 0)

    @property
    def recorded_stays(self) -> np.ndarray:
        """For each code, the stays whose record has its mode."""
        return (self.stays @ self.strata.recorded)[self.modes]

    @property
    def sizes(self) -> np.ndarray:
        """Each code's typical amount in the stays that have it: 1, or less for a grade."""
        if self.squares is None:
            return np.ones(len(self.codes))
        return np.clip(self.squares / np.maximum(self.singles.sum(axis=0), 1e-9), MIN_GRADE_SIZE, 1)

    def grade_ceilings(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the graded codes, and the highest correlation that a fit may see in each pair.

        Two grades that no stay has together, as the sides of one measurement, are kept apart by -1.
        """
        graded = np.flatnonzero(self._sums_of_squares < (1 - 1e-6) * self.singles.sum(axis=0))
        later, earlier = np.tril_indices(len(graded), -1)
        met = self.pairs[graded[later] * (graded[later] - 1) // 2 + graded[earlier]] > 0
        ceilings = np.zeros((len(graded), len(graded)), dtype=np.float32)
        ceilings[later, earlier] = ceilings[earlier, later] = np.where(met, MAX_GRADE_CORRELATION, -1)
        return graded, ceilings

    def covariances(self) -> np.ndarray:
        """(codes, codes) within strata, in float32. Each pair is taken over the stays that record both."""
        spread = (self.singles / np.sqrt(self.stays)[:, None]).astype(np.float32)
        matrix = np.dot(spread.T, spread)
        per_stay = 1 / self.strata.degrees_of_freedom(self.stays)
        _subtract_from_counts(matrix, self.pairs, self._sums_of_squares, self.modes, per_stay)
        return matrix


def _equal_work(offsets: np.ndarray) -> list[slice]:
    """Runs of stays with about as many pairs, in an even number so that two threads finish together."""
    work = np.r_[0, np.cumsum((np.diff(offsets) + 2.0) ** 2 / 2)]
    cuts = np.searchsorted(work, np.linspace(0, work[-1], 3 + 2 * int(work[-1] / 2 // _PAIRS_PER_BLOCK)))
    return [slice(begin, end) for begin, end in pairwise(np.unique(cuts).tolist())]


def _count_block(
    block: tuple[np.ndarray, ...], place: np.ndarray, n_codes: int, n_strata: int
) -> tuple[np.ndarray, ...]:
    offsets, codes, strata, *grades = block
    kind = np.float64 if grades else np.int32
    pairs, singles = np.zeros(n_codes * (n_codes - 1) // 2, kind), np.zeros((n_strata, n_codes), kind)
    own = np.empty(n_codes, dtype=np.int64)
    if not grades:
        _count(offsets, codes, strata, place, own, None, None, pairs, singles)
        return pairs, singles
    _count(offsets, codes, strata, place, own, grades[0], np.empty(n_codes), pairs, singles)
    counted = place[codes] >= 0
    return pairs, singles, np.bincount(place[codes][counted], grades[0][counted].astype(float) ** 2, n_codes)


@kernel
def _count(
    offsets: np.ndarray,
    codes: np.ndarray,
    strata: np.ndarray,
    place: np.ndarray,
    own: np.ndarray,
    grades: Any,
    own_grades: Any,
    pairs: np.ndarray,
    singles: np.ndarray,
) -> None:
    """`own` and `own_grades` are room for one stay. Without `grades`, it compiles to whole-number counting."""
    for stay in range(len(strata)):
        n = 0
        for entry in range(offsets[stay], offsets[stay + 1]):
            code = place[codes[entry]]
            if code < 0:
                continue
            if grades is None:
                singles[strata[stay], code] += 1
            else:
                singles[strata[stay], code] += grades[entry]
                own_grades[n] = grades[entry]
            for earlier in range(n):
                high, low = max(code, own[earlier]), min(code, own[earlier])
                pair = np.uint64((high * (high - 1) >> 1) + low)
                if grades is None:
                    pairs[pair] += 1
                else:
                    pairs[pair] += own_grades[n] * own_grades[earlier]
            own[n] = code
            n += 1


@kernel
def _subtract_from_counts(
    chance: np.ndarray, pairs: np.ndarray, squares: np.ndarray, modes: np.ndarray, per_stay: np.ndarray
) -> None:
    """Turn the counts that chance would give into covariances, in place."""
    entry = 0
    for high in range(len(squares)):
        for low in range(high):
            value = (pairs[entry] - chance[high, low]) * per_stay[modes[high], modes[low]]
            chance[high, low] = chance[low, high] = value
            entry += 1
        chance[high, high] = (squares[high] - chance[high, high]) * per_stay[modes[high], modes[high]]

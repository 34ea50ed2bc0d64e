"""One site's stays, summed into what the static fit needs."""

from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.pooling.bands import banded
from phenoloom.results.pooling import CodeCounts, StratumCounts
from phenoloom.static.pair_counts import Strata

MIN_BANDS_IN_A_STRATUM = 5  # in a smaller one nearly every count is hidden, so it would only add noise


def shareable_strata(X: Cooccurrence, sites: np.ndarray, patients: np.ndarray, min_patients: int) -> Strata:
    """The strata of a fit on these stays, with the small ones pooled."""
    least = MIN_BANDS_IN_A_STRATUM * (min_patients - 1)
    strata = Strata.of(X, _small_ones_pooled(sites, patients, least))
    of_stay = _small_ones_pooled(strata.of_stay, patients, least)
    recorded = np.zeros((of_stay.max() + 1, len(X.modes)), dtype=bool)
    np.logical_or.at(recorded, of_stay, strata.recorded[strata.of_stay])
    return Strata(of_stay, recorded)


def _small_ones_pooled(groups: np.ndarray, patients: np.ndarray, least: int) -> np.ndarray:
    """Groups of under `least` patients become one, which joins the largest if it is still too small."""
    sizes = np.bincount(np.unique(np.column_stack([groups, patients]), axis=0)[:, 0])
    small = sizes[groups] < least
    rest = -1 if len(np.unique(patients[small])) >= least or small.all() else sizes.argmax()
    return np.unique(np.where(small, rest, groups), return_inverse=True)[1]


class SiteCounter:
    """Banded sums over sets of stays. A set of too few patients sums to 0, however many stays they had."""

    def __init__(self, presence: sparse.csr_array, patients: np.ndarray, min_patients: int) -> None:
        self._presence, self._patients = presence.astype(np.float64), patients
        self._min_patients = min_patients
        self._repeats = len(np.unique(patients)) < len(patients)

    def stays(self, chosen: np.ndarray) -> Any:
        enough = len(np.unique(self._patients[chosen])) >= self._min_patients
        return banded(np.count_nonzero(chosen) * enough, self._min_patients)

    def codes(self, weights: np.ndarray) -> list[Any]:
        """Each code's sum over the stays, each of which counts by its weight."""
        rows = np.flatnonzero(weights)
        return banded(self._sums(rows, weights[rows]), self._min_patients)

    def squares(self) -> list[Any]:
        return banded(self._presence.power(2).sum(axis=0), self._min_patients)

    def pairs(self) -> list[tuple[int, int, Any]]:
        """Two codes and their sum of products, wherever its band is above 0."""
        by_code, found = self._presence.tocsc(), []
        for code in range(by_code.shape[1]):
            own = slice(by_code.indptr[code], by_code.indptr[code + 1])
            sums = self._sums(by_code.indices[own], by_code.data[own])[:code]
            others = np.flatnonzero(sums >= self._min_patients if self._min_patients > 1 else sums)
            bands = banded(sums[others], self._min_patients)
            found += [(other, code, band) for other, band in zip(others.tolist(), bands, strict=True)]
        return found

    def _sums(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        stays = self._presence[rows]
        sums = weights.astype(np.float64) @ stays
        if not self._repeats or not len(rows):  # a sum is then at most the number of patients
            return sums
        patient = np.unique(self._patients[rows], return_inverse=True)[1]
        held = sparse.csr_array((np.ones(len(rows)), (patient, np.arange(len(rows))))) @ stays
        return sums * (np.bincount(held.indices, minlength=len(sums)) >= self._min_patients)


def count_outcome_and_codes(
    counter: SiteCounter, vocabulary: Vocabulary, strata: Strata, y: np.ndarray, expected: np.ndarray | None
) -> tuple[list[StratumCounts], list[CodeCounts]]:
    """`y` is 0, 1 or NaN. `expected` has each stay's expected events, where they differ within a stratum."""
    known, domains = ~np.isnan(y), np.array(list(vocabulary.by_domain()))
    masks = [strata.of_stay == number for number in range(len(strata.recorded))]
    totals = [
        StratumCounts(
            domains=domains[recorded].tolist(),
            stays=counter.stays(mask),
            labelled=counter.stays(mask & known),
            events=counter.stays(mask & (y == 1)),
        )
        for mask, recorded in zip(masks, strata.recorded, strict=True)
    ]
    columns: dict[str, Any] = {
        "domain": vocabulary.domains,
        "code": vocabulary.codes,
        "label": vocabulary.labels,
        "key": vocabulary.keys,
        "stays": counter.codes(np.ones(len(y))),
        "events": counter.codes(y == 1),
    }
    if vocabulary.graded.any():
        columns["squares"] = counter.squares()
    if len(masks) > 1:
        columns["by_stratum"] = zip(*(counter.codes(mask) for mask in masks), strict=True)
    if known.any() and not known.all():
        columns["labelled"] = zip(*(counter.codes(mask & known) for mask in masks), strict=True)
    if expected is not None:
        columns["expected"] = counter.codes(np.where(known, y - strata.centred(y - expected), 0))
    rows = zip(*columns.values(), strict=True)
    return totals, [CodeCounts(**dict(zip(columns, row, strict=True))) for row in rows]

"""The sites' files on one vocabulary, added up to the sums of a fit on all their stays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.special import bdtr

from phenoloom.core.grade import Grade
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.pooling.bands import unbanded
from phenoloom.results.pooling import Scale, SiteCounts
from phenoloom.static.associations import OutcomeColumn
from phenoloom.static.components import known_codes
from phenoloom.static.pair_counts import PairCounts, Strata
from phenoloom.static.phenotype_search import CountSearch, SearchSettings, counted_codes

# A site never sends a code if chance would hardly keep it out of the file, even at half of its rate elsewhere.
MIN_RELATIVE_RATE, MAX_CHANCE = 0.5, 0.001
MAX_HIDDEN_OUTCOME = 0.9  # beyond it, risks would follow the rounding and not the patients


def joint_vocabulary(files: Sequence[SiteCounts], max_codes: int | None) -> Vocabulary:
    """The codes of all files by domain and key, each spelt as where it is most frequent."""
    stays: Counter[tuple[str, str]] = Counter()
    shown = {}
    for code in sorted(
        (code for file in files for code in file.codes), key=lambda c: (c.stays, c.label, c.code)
    ):
        stays[code.domain, code.key] += code.stays  # type: ignore[assignment]
        shown[code.domain, code.key] = code.domain, code.code, code.label, code.key
    kept = sorted(sorted(stays), key=lambda key: -stays[key])[:max_codes]
    graded = {(each.domain, each.key): each for each in files[0].scales}
    plain = [shown[key] for key in kept if key not in graded]
    return scaled_vocabulary(plain, [graded[key] for key in kept if key in graded])


def scaled_vocabulary(plain: Sequence[tuple[str, str, str, str]], scales: Sequence[Scale]) -> Vocabulary:
    """Codes, each as (domain, code, label, key), and graded measurements, in the order of a study's."""
    rows: list[tuple[Any, ...]] = [(*row, None) for row in plain]
    rows += [(each.domain, each.code, each.label, each.key, Grade(**dict(each.grade))) for each in scales]
    domains, codes, labels, keys, grades = zip(*sorted(rows, key=itemgetter(0, 3)), strict=True)
    return Vocabulary(domains, codes, labels, keys, (), grades if scales else ())


@dataclass(frozen=True)
class SiteSums:
    """A file's counts over the joint vocabulary, with an estimate in place of each band."""

    file: SiteCounts
    places: np.ndarray  # of the file's codes in the vocabulary, or -1
    listed: np.ndarray  # (codes,), boolean
    never_sent: np.ndarray  # (codes,), boolean
    sent: np.ndarray  # (codes,): the stays at which each one's domain is sent
    recorded: np.ndarray  # (strata, modes), boolean
    stays: np.ndarray  # (strata,)
    singles: np.ndarray  # (strata, codes)

    def estimate(self, bands: Any, expected: Any = 0.0) -> np.ndarray:
        return unbanded(bands, self.file.min_patients, expected)

    def column(self, name: str) -> np.ndarray:
        return _column(self.file, name, self.places, len(self.listed))

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.estimate([stratum.labelled for stratum in self.file.strata])

    @cached_property
    def events(self) -> float:
        return float(self.estimate(self.file.events))

    @cached_property
    def excess(self) -> np.ndarray:
        """Each code's events, less those expected of its stays' strata."""
        if not self.events:
            return np.zeros(len(self.listed))
        holders = self.singles * (self.labelled / self.stays)[:, None]
        if self.file.codes[0].labelled is not None:
            holders = self.estimate(self.column("labelled"), holders)
        evenly = self.labelled * self.events / self.labelled.sum()
        events = _scaled(self.estimate([stratum.events for stratum in self.file.strata], evenly), self.events)
        expected = events / np.maximum(self.labelled, 1) @ holders
        if self.file.codes[0].expected is not None:
            expected = self.estimate(self.column("expected"), expected)
        # A hidden count is no evidence unless more was expected. A lower guess would make all codes protective.
        bands = self.column("events")
        telling = (bands > 0) | (expected >= self.file.min_patients - 1)
        observed = np.where(telling, self.estimate(bands, expected), expected)
        return np.minimum(observed, holders.sum(axis=0)) - expected

    def squares(self, graded: np.ndarray) -> np.ndarray:
        """Each code's sum of squares. A hidden one is taken as that of grades spread evenly from 0 to 1."""
        totals = self.singles.sum(axis=0)
        estimates = self.estimate(self.column("squares"), 2 / 3 * totals)
        return np.where(graded, np.clip(estimates, totals**2 / self.stays.sum(), totals), totals)

    def pair_bands(self, codes: np.ndarray) -> np.ndarray:
        """The file's pairs among `codes`, as the lower triangle of `PairCounts`."""
        counted = np.full(len(self.listed) + 1, -1)
        counted[codes] = np.arange(len(codes))
        ends = np.sort(counted[self.places[self._pairs[:, :2].astype(np.int64)]], axis=1)
        low, high = ends[ends[:, 0] >= 0].T
        bands = np.zeros(len(codes) * (len(codes) - 1) // 2)
        bands[high * (high - 1) // 2 + low] = self._pairs[ends[:, 0] >= 0, 2]
        return bands

    def pairs(self, codes: np.ndarray) -> np.ndarray:
        """The same with estimates. A hidden pair's starts from what independence would give."""
        singles, lower = self.singles[:, codes], np.tri(len(codes), k=-1, dtype=bool)
        chance, totals = (singles / self.stays[:, None]).T @ singles, singles.sum(axis=0)
        estimates = self.estimate(self.pair_bands(codes), chance[lower])
        return np.minimum(estimates, np.minimum.outer(totals, totals)[lower])

    @cached_property
    def _pairs(self) -> np.ndarray:
        return np.array(self.file.pairs, dtype=np.float64).reshape(-1, 3)


def _column(file: SiteCounts, name: str, places: np.ndarray, n_codes: int) -> np.ndarray:
    """A field of the file's codes, with the vocabulary along the last axis."""
    values = np.array([getattr(code, name) or 0 for code in file.codes], dtype=np.float64).T
    spread = np.zeros((*values.shape[:-1], n_codes + 1))
    spread[..., places] = values
    return spread[..., :-1]


def _scaled(parts: np.ndarray, total: Any) -> np.ndarray:
    return parts * (total / np.maximum(parts.sum(axis=0), 1e-9))


class Pool:
    """The sums of all sites, from which any one can be left out."""

    def __init__(
        self, files: Sequence[SiteCounts], vocabulary: Vocabulary, rank: int, settings: SearchSettings
    ) -> None:
        self.vocabulary, self._settings = vocabulary, settings
        self.sizes = tuple(map(len, vocabulary.by_domain().values()))
        self._modes = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.sites = self._aligned(files)
        self._known = known_codes(None, None, rank, self.sizes)
        holders = np.vstack([site.singles for site in self.sites]).sum(axis=0)
        self.codes = counted_codes(holders, self._known, settings.phenotype_size)
        slots = vocabulary.slots[self.codes]  # the two sides of a measurement never meet, whatever is hidden
        self._can_meet = (slots[:, None] != slots)[np.tri(len(slots), k=-1, dtype=bool)]
        self._pairs = sum(site.pairs(self.codes) for site in self.sites)

    def _aligned(self, files: Sequence[SiteCounts]) -> list[SiteSums]:
        vocabulary, n_codes = self.vocabulary, len(self.vocabulary)
        position = {key: i for i, key in enumerate(zip(vocabulary.domains, vocabulary.keys, strict=True))}
        places = [np.array([position.get((c.domain, c.key), -1) for c in file.codes]) for file in files]
        width = files[0].min_patients
        listed = np.array([np.isin(np.arange(n_codes), own) for own in places])
        bands = [_column(file, "stays", own, n_codes) for file, own in zip(files, places, strict=True)]
        totals = unbanded(bands, width, listed * width)  # a listed grade may sum to less than a band
        by_domain = [{each.domain: each.sent for each in file.domains} for file in files]
        sent = unbanded([[own.get(domain, 0) for domain in vocabulary.domains] for own in by_domain], width)
        elsewhere = totals.sum(axis=0) / np.maximum(sent.sum(axis=0) - sent, 1)
        chances = bdtr(
            width - 1, np.maximum(sent, width).astype(np.int64), np.minimum(MIN_RELATIVE_RATE * elsewhere, 1)
        )
        never_sent = ~listed & (sent > 0) & (chances < MAX_CHANCE)
        totals = np.where(listed | never_sent, totals, unbanded(0, width, elsewhere * sent))
        sites = []
        for number, file in enumerate(files):
            recorded = np.array(
                [[name in each.domains for name in vocabulary.by_domain()] for each in file.strata]
            )
            stays = unbanded([each.stays for each in file.strata], width)
            singles = _scaled(stays[:, None] * recorded[:, self._modes], totals[number])
            if len(stays) > 1:
                by_stratum = _column(file, "by_stratum", places[number], n_codes)
                singles = _scaled(unbanded(by_stratum, width, singles), totals[number])
            facts = places[number], listed[number], never_sent[number], sent[number]
            sites.append(SiteSums(file, *facts, recorded, stays, np.minimum(singles, stays[:, None])))
        return sites

    def search(self, without: SiteSums | None = None) -> tuple[CountSearch, OutcomeColumn]:
        """What `PhenotypeSearch` would hold for the stays of these sites, and their outcome's column."""
        sites, codes = [site for site in self.sites if site is not without], self.codes
        singles, stays, recorded, labelled = (
            np.concatenate([getattr(site, name) for site in sites])
            for name in ("singles", "stays", "recorded", "labelled")
        )
        pairs = self._can_meet * (self._pairs if without is None else self._pairs - without.pairs(codes))
        strata = Strata(np.zeros(0, dtype=np.int64), recorded)
        graded = self.vocabulary.graded
        squares = np.sum([site.squares(graded) for site in sites], axis=0)[codes] if graded.any() else None
        counts = PairCounts(codes, self._modes[codes], pairs, singles[:, codes], stays, strata, squares)
        frequencies = np.minimum(singles.sum(axis=0) / np.maximum(sum(site.sent for site in sites), 1), 1)
        n_people = int(sum(site.estimate(site.file.patients) for site in sites))
        search = CountSearch(counts, frequencies, n_people, self._settings, self._known)

        if not (events := sum(site.events for site in sites)):
            return search, OutcomeColumn(np.zeros(len(codes)), 0.0, np.zeros(len(codes)), 0)
        rate = events / labelled.sum()
        variances = [site.labelled.sum() * (site.file.residual_sd or 0) ** 2 for site in sites]
        spread = np.sqrt(sum(variances) / labelled.sum() or rate * (1 - rate))
        freedom = strata.degrees_of_freedom(labelled).diagonal()
        covariances = np.sum([site.excess for site in sites], axis=0)[codes] / freedom[counts.modes] / spread
        return search, search.associations.outcome(covariances, rate, freedom.max())

    @property
    def rate(self) -> float:
        """The share of labelled stays with the event."""
        return sum(site.events for site in self.sites) / max(sum(s.labelled.sum() for s in self.sites), 1)

    @cached_property
    def hidden_outcome(self) -> float:
        """The share of all entries whose code's events are hidden."""
        files = [site.file for site in self.sites]
        entries = np.array([(code.stays, code.events == 0) for file in files for code in file.codes])
        return float(entries.prod(axis=1).sum() / max(entries[:, 0].sum(), 1)) * (files[0].min_patients > 1)

    @property
    def gives_risks(self) -> bool:
        return bool(self.rate) and self.hidden_outcome <= MAX_HIDDEN_OUTCOME

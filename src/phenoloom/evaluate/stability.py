"""Whether phenotypes come back when the seed and the patients change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.matching import match_weights, similarities

STABLE = 0.8  # the mean similarity to its counterparts that a phenotype needs
RECOGNISABLE = 0.5  # below this similarity a refit's phenotype is no counterpart to measure a risk with
LOOSE = 0.05  # the mean correlation among its codes that a static phenotype needs
HABIT = 0.2  # the share of its variance between sites from which a phenotype is partly their habits
TWIN = 0.8  # the similarity from which two phenotypes of one model count as the same
SHADOW = 0.6  # the correlation of memberships from which they do too


@dataclass(frozen=True)
class PhenotypeSet:
    """Phenotypes of either kind, as (phenotypes, codes, steps) weights. Static ones have one step."""

    weights: np.ndarray
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def modes(self) -> list[np.ndarray]:
        """One (phenotypes, codes x steps) array a domain."""
        return [
            self.weights[:, codes].reshape(len(self), -1) for codes in self.vocabulary.by_domain().values()
        ]

    def match(self, other: "PhenotypeSet") -> tuple[np.ndarray, np.ndarray]:
        """Each phenotype's one-to-one partner in `other`, or -1, and the cosine similarity of their weights.

        The vocabularies may differ: a code that one set lacks has weight 0 in it.
        """
        places = self.vocabulary.locate(other.vocabulary)
        new = places < 0
        places[new] = len(self.vocabulary) + np.arange(new.sum())
        shape = len(self.vocabulary) + new.sum(), max(self.weights.shape[2], other.weights.shape[2])
        mine, theirs = (np.zeros((len(each), *shape), dtype=np.float32) for each in (self, other))
        mine[:, : len(self.vocabulary), : self.weights.shape[2]] = self.weights
        theirs[:, places, : other.weights.shape[2]] = other.weights
        rows, columns, cosines = match_weights(mine, theirs)
        partner, similarity = np.full(len(self), -1), np.zeros(len(self))
        partner[rows], similarity[rows] = columns, cosines
        return partner, similarity

    def counterparts(self, refit: "PhenotypeSet") -> tuple[np.ndarray, np.ndarray]:
        """`match`, but a twin shares its original's partner instead of competing for it."""
        originals = np.arange(len(self))
        for twin, earlier in self.twins.items():
            originals[twin] = originals[earlier]
        distinct, places = np.unique(originals, return_inverse=True)
        partner, similarity = PhenotypeSet(self.weights[distinct], self.vocabulary).match(refit)
        return partner[places], similarity[places]

    def cohesion(self, presence: Any) -> np.ndarray:
        """How surely each phenotype's codes go together in a (stays, codes) matrix of 0 to 1.

        It is the weighted mean correlation between two of them, less three standard errors of chance. Refits
        can agree on a common code that goes with no other; this tells it from a real group.
        """
        spread = np.sqrt(np.maximum((presence * presence).mean(axis=0) - presence.mean(axis=0) ** 2, 0))
        weights = self.weights.max(axis=2).astype(float) * (spread > 1e-6)
        own, pairs = (weights**2).sum(axis=1), weights.sum(axis=1) ** 2
        variance = (presence @ (weights / np.maximum(spread, 1e-6)).T).var(axis=0)
        chance = np.sqrt(2 * np.maximum(own**2 - (weights**4).sum(axis=1), 0) / presence.shape[0])
        return np.divide(
            variance - own - 3 * chance, pairs - own, out=np.zeros(len(self)), where=pairs > 1.001 * own
        )

    @cached_property
    def twins(self) -> dict[int, int]:
        """For each phenotype that repeats an earlier one, that earlier one."""
        return _repeats(similarities(self.weights, self.weights) >= TWIN)


def shadows(memberships: np.ndarray) -> dict[int, int]:
    """For each phenotype whose members are those of an earlier one, that earlier one.

    A surplus phenotype often takes some of a real one's codes. The two then share no code, but their stays.
    """
    centred = memberships - memberships.mean(axis=0)
    spread = np.linalg.norm(centred, axis=0)
    return _repeats(centred.T @ centred > SHADOW * np.outer(spread, spread))


def site_shares(memberships: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """The share of each phenotype's variance that lies between sites, less what chance puts there (ω²).

    NaN where there is only one site, or no site with two stays.
    """
    _, site, stays = np.unique(sites, return_inverse=True, return_counts=True)
    if not 1 < len(stays) < len(site):
        return np.full(memberships.shape[1], np.nan)
    centred = memberships - memberships.mean(axis=0)
    total = np.square(centred).sum(axis=0)
    between = np.array([(np.bincount(site, column) ** 2 / stays).sum() for column in centred.T])
    noise = (total - between) / (len(site) - len(stays))
    return np.clip((between - (len(stays) - 1) * noise) / np.maximum(total + noise, 1e-12), 0, 1)


def _repeats(alike: np.ndarray) -> dict[int, int]:
    earlier = np.tril(alike, -1)
    return {int(number): int(earlier[number].argmax()) for number in np.flatnonzero(earlier.any(axis=1))}

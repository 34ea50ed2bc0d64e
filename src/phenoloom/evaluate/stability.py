"""Whether phenotypes come back when the seed and the patients change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.static_match import match_static

STABLE = 0.8  # the mean similarity to its counterparts that a phenotype needs
LOOSE = 0.05  # the mean correlation among its codes that a static phenotype needs
TWIN = 0.8  # the similarity from which two phenotypes of one model count as the same


@dataclass(frozen=True)
class PhenotypeSet:
    """Phenotypes of either kind, as (phenotypes, codes, steps) weights. Static ones have one step."""

    weights: np.ndarray
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return len(self.weights)

    def match(self, other: "PhenotypeSet") -> tuple[np.ndarray, np.ndarray]:
        """Each phenotype's one-to-one partner in `other`, or -1, and the cosine similarity of their weights.

        The vocabularies may differ: a code that one set lacks has weight 0 in it.
        """
        places = self.vocabulary.locate(other.vocabulary)
        new = places < 0
        places[new] = len(self.vocabulary) + np.arange(new.sum())
        shape = len(self.vocabulary) + new.sum(), max(self.weights.shape[2], other.weights.shape[2])
        mine, theirs = np.zeros((len(self), *shape)), np.zeros((len(other), *shape))
        mine[:, : len(self.vocabulary), : self.weights.shape[2]] = self.weights
        theirs[:, places, : other.weights.shape[2]] = other.weights
        rows, columns, similarities = match_weights(mine, theirs)
        partner, similarity = np.full(len(self), -1), np.zeros(len(self))
        partner[rows], similarity[rows] = columns, similarities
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
        """The weighted mean correlation between two codes of each phenotype, in a 0/1 (stays, codes) matrix.

        Refits can agree on a common code that goes with no other. This tells it from a real group.
        """
        rates = presence.mean(axis=0)
        spread = np.sqrt(rates * (1 - rates))
        weights = self.weights.max(axis=2) * (spread > 1e-6)
        own, pairs = (weights**2).sum(axis=1), weights.sum(axis=1) ** 2
        variance = (presence @ (weights / np.maximum(spread, 1e-6)).T).var(axis=0)
        return np.divide(variance - own, pairs - own, out=np.zeros(len(self)), where=pairs > 1.001 * own)

    @cached_property
    def twins(self) -> dict[int, int]:
        """For each phenotype that repeats an earlier one, that earlier one."""
        weights, twins = self.weights[:, self.weights.any(axis=(0, 2))], {}
        for number in range(1, len(self) if weights.size else 0):
            _, (earlier,), (similarity,) = match_weights(weights[[number]], weights[:number])
            if similarity >= TWIN:
                twins[number] = int(earlier)
        return twins


def match_weights(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best one-to-one pairs of two (phenotypes, codes, steps) arrays, and each pair's similarity."""
    if a.shape[2] == 1:
        return match_static([a[:, :, 0]], [b[:, :, 0]])
    from phenoloom.evaluate.temporal_metrics import match_temporal

    return match_temporal(a, b)

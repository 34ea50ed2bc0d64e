"""Simulated stays with the pooled counts, for what sums alone do not give: who is a member, and a first risk."""

import numpy as np
from scipy.special import logit, ndtri

from phenoloom.outcomes.logistic import best_intercept, binned, newton_logistic
from phenoloom.static.associations import OutcomeColumn
from phenoloom.static.phenotype_search import CountSearch

N_STAND_INS = 20_000
_PRIOR_VARIANCE = 2.0  # of the log-odds that all phenotypes together explain
# The stand-ins are a rough copy, so the regression trusts them as it would a cohort with this many events.
MAX_EVENTS = 3


def simulate_memberships(
    search: CountSearch, components: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """(stand-ins, phenotypes). Codes are cut from correlated normals, so as to keep their rates and odds ratios."""
    weights = components[:, search.counts.codes]
    used = np.flatnonzero(weights.any(axis=0))
    if not len(used):
        return np.zeros((N_STAND_INS, len(components)))
    rates = np.clip(search.frequencies[search.counts.codes[used]], 1e-6, 1 - 1e-6)
    covariances = search.counts.covariances()[np.ix_(used, used)]
    values, vectors = np.linalg.eigh(_tetrachoric(rates, covariances, search.counts.stays.sum()))
    root = vectors * np.sqrt(np.maximum(values, 0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    normals = generator.standard_normal((N_STAND_INS, len(used)), dtype=np.float32) @ root.T.astype(
        np.float32
    )
    return (normals < ndtri(rates)) @ weights[:, used].T


def _tetrachoric(rates: np.ndarray, covariances: np.ndarray, n_stays: float) -> np.ndarray:
    """The correlations of the normals, by Bonett and Price's approximation from each pair's odds ratio."""
    first, second = rates[:, None], rates[None, :]
    both = first * second + covariances
    cells = np.maximum([both, first - both, second - both, 1 - first - second + both], 0)
    cells += 0.5 / n_stays  # or two rare codes that never met by chance would be opposites
    odds_ratio = cells[0] * cells[3] / (cells[1] * cells[2])
    smallest = np.minimum(np.minimum(first, 1 - first), np.minimum(second, 1 - second))
    correlations = np.cos(
        np.pi / (1 + odds_ratio ** ((1 - np.abs(first - second) / 5 - (0.5 - smallest) ** 2) / 2))
    )
    np.fill_diagonal(correlations, 1)
    return correlations


def first_risk(
    memberships: np.ndarray, search: CountSearch, components: np.ndarray, outcome: OutcomeColumn, rate: float
) -> tuple[np.ndarray, float]:
    """The coefficients and intercept of a ridge logistic regression, from the sums.

    Its likelihood needs the outcome only through each membership's covariance with it, which the files give.
    The stand-ins supply the rest: how memberships are spread.
    """
    spread = memberships.std(axis=0)
    spread[spread == 0] = np.inf
    scores = (memberships - memberships.mean(axis=0)) / spread
    covariances = components[:, search.counts.codes] @ (outcome.whole / search.associations.scale)
    covariances *= np.sqrt(rate * (1 - rate)) / spread
    # Any labels with these covariances have the same likelihood; the linear ones are the simplest.
    labels = rate + scores @ np.linalg.lstsq(scores.T @ scores / len(scores), covariances, rcond=1e-6)[0]
    design, rank = np.column_stack([np.ones(len(scores)), scores]), scores.shape[1]
    each = min(outcome.n_labelled, MAX_EVENTS / min(rate, 1 - rate)) / len(scores)
    start, precision = np.r_[logit(rate), np.zeros(rank)], np.r_[1e-6, np.full(rank, rank / _PRIOR_VARIANCE)]
    coef = (
        newton_logistic(design, labels, start, start, precision, np.full(len(scores), each))[0][1:] / spread
    )
    return coef, best_intercept(*binned(memberships @ coef, np.full(len(scores), rate)))

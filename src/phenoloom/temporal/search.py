"""Find good phenotypes: rounds of drafting too many, letting them compete, and keeping the best."""

import numpy as np

from phenoloom.temporal.losses import BERNOULLI, SATURATED
from phenoloom.temporal.marginal_gain import by_gain, marginal_gains, start_costs, twins
from phenoloom.temporal.moves import recentre, spread_noise, surroundings
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.seeding import doubted, reseed

SPARE_DRAFTS = 2  # in a round; more find nothing more
MIN_GAIN = 0.01  # of one phenotype's share of the objective
_EXACT = 2e-3  # the misfit at which no move could do better
_NOISY = 0.2  # the misfit that is taken for noise after one round; a third of it after three
# Rounds without that gain; one more near an exact fit, or beside a background, where rounds are cheap.
_PATIENCE = 2
MIN_SHARE = 0.07  # for `Descent.min_share`: drafts need not be exact, and short lists sweep faster


def search(descent: Descent, rank: int, n_rounds: int, rng: np.random.Generator) -> Phenotypes:
    """The phenotypes of the round with the lowest objective. Their pathways are left in the blocks.

    Eq. 7 pays for odds above 1, which misleads the moves, so the descent is left with the saturated loss. Its β
    also penalises true repeats, and is left out while the data can be nearly rebuilt. In noisier data it is what
    keeps phenotypes from falling apart into single codes.
    """
    wanted = descent.objective
    if wanted.loss == BERNOULLI:
        descent.objective = wanted._replace(loss=SATURATED, beta=0.0)
    pool = rank + SPARE_DRAFTS
    candidates = np.zeros((0, len(descent.totals), descent.layout.window), dtype=np.float32)
    known = Phenotypes.from_dense(descent.layout, candidates, np.zeros(len(descent.totals)))
    lowest, idle = np.inf, 0
    descent.min_share = MIN_SHARE
    for round_ in range(1, n_rounds + 1):
        candidates = np.concatenate(
            [candidates, reseed(descent, known, candidates, pool - len(candidates), rng)]
        )
        rivals = _settle(descent, candidates, 5, rng)
        candidates = recentre(descent, surroundings(descent, rivals))
        latest = _settle(
            descent, candidates[by_gain(candidates, marginal_gains(descent, rivals))[:rank]], 7, rng
        )
        value = descent.value + start_costs(descent, latest).sum()
        idle = 0 if lowest - value > MIN_GAIN * abs(value) / rank else idle + 1
        if value < lowest or round_ == 1:
            best, lowest = latest, value
        misfit = descent.misfit(latest)
        patience = _PATIENCE + (misfit < _NOISY or wanted.background)
        if idle >= patience or misfit < _EXACT or round_ == n_rounds:
            break
        if misfit > max(_NOISY / round_, _NOISY / 3) and descent.objective.beta != wanted.beta:
            descent.objective, lowest, idle = descent.objective._replace(beta=wanted.beta), np.inf, 0
        lift = surroundings(descent, latest)
        known, candidates = doubted(latest, lift), recentre(descent, lift)
        candidates = candidates[~twins(candidates)]
    descent.min_share = 0.0
    best = best if best is latest else descent.resume(best.to_dense())
    if descent.misfit(best) >= _EXACT:
        best = descent.run(descent.grow_active_set(best), 10)
        best = descent.run(descent.grow_active_set(spread_noise(descent, best)), 10)
    return best


def _settle(descent: Descent, candidates: np.ndarray, n_sweeps: int, rng: np.random.Generator) -> Phenotypes:
    phenotypes = descent.run(descent.begin(descent.cover(candidates, rng)), 4, first_updates=3)
    return descent.run(descent.grow_active_set(phenotypes), n_sweeps)

"""Find good phenotypes: rounds of drafting too many, letting them compete, and keeping the best."""

import numpy as np

from phenoloom.temporal.descent import Descent
from phenoloom.temporal.losses import BERNOULLI, SATURATED
from phenoloom.temporal.merit import by_merit, start_costs, twins, worth
from phenoloom.temporal.moves import recentre, spread_noise, surroundings
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.seeding import doubted, reseed

SPARE_DRAFTS = 2  # in a round; more find nothing more
_LEAST_GAIN = 0.01  # of one phenotype's share of the objective
_EXACT = 2e-3  # the misfit at which no move could do better
_NOISY = 0.2  # the misfit that is taken for noise after one round; a third of it after three
# Rounds without that gain; one more near an exact fit, or beside a background, where rounds are cheap.
_PATIENCE = 2
_LEAST_SHARE = 0.07  # for `Descent.least_share`: drafts need not be exact, and short lists sweep faster


def search(descent: Descent, rank: int, n_rounds: int, rng: np.random.Generator) -> Phenotypes:
    """The phenotypes of the round with the lowest objective. Their pathways are left in the blocks.

    Eq. 7 pays for odds above 1, which misleads the moves, so the descent is left with the saturated loss. Its β
    charges for honest repeats, and is left out while the data can be nearly rebuilt. In noisier data it is what
    keeps phenotypes from falling apart into single codes.
    """
    wanted = descent.objective
    if wanted.loss == BERNOULLI:
        descent.objective = wanted._replace(loss=SATURATED, beta=0.0)
    pool = rank + SPARE_DRAFTS
    drafts = np.zeros((0, len(descent.totals), descent.layout.window), dtype=np.float32)
    known = Phenotypes.from_dense(descent.layout, drafts, np.zeros(len(descent.totals)))
    lowest, idle = np.inf, 0
    descent.least_share = _LEAST_SHARE
    for round_ in range(1, n_rounds + 1):
        drafts = np.concatenate([drafts, reseed(descent, known, drafts, pool - len(drafts), rng)])
        rivals = _settle(descent, drafts, 5, rng)
        drafts = recentre(descent, surroundings(descent, rivals))
        latest = _settle(descent, drafts[by_merit(drafts, worth(descent, rivals))[:rank]], 7, rng)
        value = descent.value + start_costs(descent, latest).sum()
        idle = 0 if lowest - value > _LEAST_GAIN * abs(value) / rank else idle + 1
        if value < lowest or round_ == 1:
            best, lowest = latest, value
        misfit = descent.misfit(latest)
        patience = _PATIENCE + (misfit < _NOISY or wanted.background)
        if idle >= patience or misfit < _EXACT or round_ == n_rounds:
            break
        if misfit > max(_NOISY / round_, _NOISY / 3) and descent.objective.beta != wanted.beta:
            descent.objective, lowest, idle = descent.objective._replace(beta=wanted.beta), np.inf, 0
        lift = surroundings(descent, latest)
        known, drafts = doubted(latest, lift), recentre(descent, lift)
        drafts = drafts[~twins(drafts)]
    descent.least_share = 0.0
    best = best if best is latest else descent.resume(best.to_dense())
    if descent.misfit(best) >= _EXACT:
        best = descent.run(descent.widen(best), 10)
        best = descent.run(descent.widen(spread_noise(descent, best)), 10)
    return best


def _settle(descent: Descent, drafts: np.ndarray, n_sweeps: int, rng: np.random.Generator) -> Phenotypes:
    phenotypes = descent.run(descent.begin(descent.cover(drafts, rng)), 4, first_updates=3)
    return descent.run(descent.widen(phenotypes), n_sweeps)

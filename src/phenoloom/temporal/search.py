"""Find good phenotypes: rounds of drafting too many, letting them compete, and keeping the best."""

import numpy as np

from phenoloom.temporal.descent import Descent
from phenoloom.temporal.moves import recentre, reseed, twins, worth
from phenoloom.temporal.phenotypes import Phenotypes

K = dict(extra=.3, pat=2, a=4, u=3, b=5, c=7, v=0, gain=1e-3)


def search(descent: Descent, rank: int, n_rounds: int, rng: np.random.Generator) -> Phenotypes:
    """The phenotypes of the round with the lowest objective. Their pathways are left in the blocks."""
    pool = rank + max(2, round(K['extra'] * rank))
    drafts = np.zeros((0, len(descent.totals), descent.layout.window), dtype=np.float32)
    latest, lowest, idle = None, np.inf, 0
    for round_ in range(1, n_rounds + 1):
        drafts = np.concatenate([drafts, reseed(descent, latest, drafts, pool - len(drafts), rng)])
        rivals = _settle(descent, drafts, K['b'], rng)
        drafts = recentre(descent, rivals)
        latest = _settle(descent, drafts[by_merit(descent, rivals, drafts)[:rank]], K['c'], rng)
        if K['v']: print(round_, descent.value, len(latest.weights), (descent.value-latest.weights.sum())/descent.n_events.sum()-np.log(2))
        idle = idle + 1 if descent.value > lowest - K['gain'] * abs(descent.value) else 0
        if descent.value < lowest:
            best, lowest = latest, descent.value
        if idle == K['pat'] or descent.is_exact(latest) or round_ == n_rounds:
            break
        drafts = recentre(descent, latest)
        drafts = drafts[~twins(drafts)]
    return best if best is latest else descent.resume(best.to_dense())


def by_merit(descent: Descent, phenotypes: Phenotypes, shapes: np.ndarray) -> np.ndarray:
    """The phenotypes in order of what each alone explains, with twins among their `shapes` last."""
    order = np.argsort(-worth(descent, phenotypes), kind="stable")
    return order[np.argsort(twins(shapes[order]), kind="stable")]


def _settle(descent: Descent, drafts: np.ndarray, n_sweeps: int, rng: np.random.Generator) -> Phenotypes:
    phenotypes = descent.run(descent.begin(descent.cover(drafts, rng)), K['a'], K['u'])
    return descent.run(descent.widen(phenotypes), n_sweeps)

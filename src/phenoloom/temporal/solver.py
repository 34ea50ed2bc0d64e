import numpy as np
from phenoloom.temporal.descent import Descent
from phenoloom.temporal.moves import drop_passengers, recentre, reseed, twins, worth
K=dict(bs=1,rounds=16,pat=2,a=4,b=5,c=7,u=3,final=2,dp=1,verbose=0,sat=1,extra=.2,f=10,last=10,wid=0)

def ranked(descent, phenotypes, dense):
    order = np.argsort(-worth(descent, phenotypes), kind="stable")
    repeats = twins(dense[order])
    return order[np.argsort(repeats, kind="stable")], int((~repeats).sum())

def settle(descent, dense, rng, n):
    phenotypes = descent.run(descent.begin(descent.cover(dense, rng)), K['a'], K['u'])
    return descent.run(descent.widen(phenotypes), n)

def search(descent, rank, rng):
    n_codes, window = len(descent.totals), descent.layout.window
    pool = rank + max(2, round(K['extra']*rank))
    dense, phenotypes = np.zeros((0, n_codes, window), np.float32), None
    best, lowest, idle = None, np.inf, 0
    obj=descent.objective
    if obj.loss==0: descent.objective=obj._replace(loss=K['sat'],beta=obj.beta*K['bs'])
    for round_ in range(K['rounds']):
        dense = np.concatenate([dense, reseed(descent, phenotypes, dense, pool-len(dense), rng)])
        phenotypes = settle(descent, dense, rng, K['b'])
        dense, shifts, usage = recentre(descent, phenotypes)
        order, distinct = ranked(descent, phenotypes, dense)
        phenotypes = settle(descent, dense[order[:rank]], rng, K['c'])
        if K['verbose']: print(round_, round(descent.value), len(phenotypes.weights), 'shift',(shifts!=0).sum(),'distinct',distinct, 'new',(order[:rank]>=rank).sum())
        idle = idle+1 if descent.value > lowest - 1e-3*abs(descent.value) else 0
        if descent.value < lowest: best, lowest = phenotypes, descent.value
        if idle >= K['pat']: break
        dense, shifts, usage = recentre(descent, phenotypes)
        dense = dense[~twins(dense)]
    phenotypes = best if best is phenotypes else descent.run(descent.begin(best.to_dense()), 3, 8)
    for _ in range(K['final']):
        phenotypes = descent.run(descent.widen(phenotypes), K['f'])
        if K['verbose']: print('final',round(descent.value), len(phenotypes.weights))
    descent.objective=obj
    for _ in range(K['wid']):
        phenotypes = descent.run(descent.widen(phenotypes), K['f'])
    if K['dp']: phenotypes = drop_passengers(descent, phenotypes)
    return descent.run(phenotypes,K['last'])

from typing import NamedTuple
from phenoloom.temporal.tiles import split, make_block


class Fitted(NamedTuple):
    components: np.ndarray
    background: np.ndarray
    rates: np.ndarray
    value: float
    n_sweeps: int


def fit(workers, X, layout, objective, rank, n_rounds, rng):
    d = Descent(workers, [make_block(X[r], layout) for r in split(X)], layout, objective)
    p = search(d, rank, rng)
    return Fitted(p.to_dense(), p.background, d.totals / d.n_cells, float(d.value), d.n_sweeps)


def lengths(c):
    return np.full(len(c), c.shape[2])

"""Switch off each heuristic of the temporal solver in turn. python benchmarks/temporal_ablation.py [--seeds 3]

The first column is the real-order test on eICU's days, for the solver alone: the best match among 36
phenotypes. The others are FIT_P on planted data.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from common import show
from temporal_real import real_orders, with_protocols

from phenoloom import Sequences, SWoTTeD
from phenoloom.core.ragged import runs
from phenoloom.evaluate.matching import similarities
from phenoloom.evaluate.temporal_metrics import fit_p
from phenoloom.synthetic.temporal import planted_sequences, ward_protocols, with_noise


def off(name, replacement):
    return patch(f"phenoloom.temporal.{name}", replacement)


def unchanged(descent, phenotypes):
    return phenotypes


HEURISTICS = {
    "Nothing": nullcontext(),
    "Saturated loss and late beta": off("search.BERNOULLI", -1),
    "Recentring": off(
        "search.recentre", lambda descent, lift: lift[:, :, 2:5] ** 2 * (lift[:, :, 2:5] > 0.2)
    ),
    "Doubting merged phenotypes": off("search.doubted", lambda phenotypes, lift: phenotypes),
    "Spreading noise": off("search.spread_noise", unchanged),
    "Short lists in the search": off("search.MIN_SHARE", 0.0),
    "Dropping spurious codes": off("solver.drop_spurious_codes", unchanged),
    "Seeding by company": off("seeding._company", lambda descent, _, mass, *rest: np.zeros(len(mass))),
    "The cost of starts": off("marginal_gain._charges_starts", lambda descent: False),
    "Covering every code": off("multiplicative_updates.Descent.cover", lambda self, dense, rng: dense),
}


def real_order_test(seed):
    X, _ = real_orders("eICU, days")
    (stays, codes, steps, durations), planted = with_protocols("eICU, days", seed)
    durations = np.minimum(durations, X.lengths[stays] - steps)
    cells = np.repeat(stays, durations), np.repeat(codes, durations), runs(steps, durations)
    starts = Sequences.from_events(*cells, lengths=X.lengths, n_codes=X.n_codes).starts()
    found = SWoTTeD(36, background=True, random_state=seed).fit(starts).components_
    return similarities(planted, found).max(axis=1).mean()


def recovery(data, seed, noise=None, **parameters):
    X = with_noise(data.X, seed=seed, **noise) if noise else data.X
    model = SWoTTeD(len(data.phenotypes), random_state=seed, **parameters).fit(X)
    return fit_p(data.phenotypes, model.components_)


TESTS = {
    "Real orders": real_order_test,
    "Rank 12, 20 codes": lambda seed: recovery(planted_sequences(350, 20, 12, seed=seed), seed),
    "Rank 36, repeats": lambda seed: recovery(
        planted_sequences(350, 60, 36, n_successive=18, seed=seed), seed
    ),
    "30% added": lambda seed: recovery(planted_sequences(350, 60, 12, seed=seed), seed, {"added": 0.3}),
    "Rank 36, 30% deleted": lambda seed: recovery(
        planted_sequences(350, 60, 36, seed=seed), seed, {"deleted": 0.3}
    ),
    "Among 3,000 codes": lambda seed: recovery(
        ward_protocols(3000, 10, 3000, share=0.03, seed=seed), seed, background=True
    ),
    "Rare protocols": lambda seed: recovery(
        ward_protocols(2000, 10, 300, share=0.04, seed=seed), seed, background=True
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, rows = range(parser.parse_args().seeds), []
    for heuristic, switch in HEURISTICS.items():
        with switch:
            means = {name: np.mean([test(seed) for seed in seeds]).item() for name, test in TESTS.items()}
        rows.append({"Switched off": heuristic, **means})
    show(rows)

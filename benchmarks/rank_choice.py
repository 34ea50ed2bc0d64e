"""How often `--rank auto` finds the planted rank, and whether surplus phenotypes are marked.

python benchmarks/rank_choice.py [--models static temporal] [--seeds 10] [--patients 1000]

The cohorts are those of `phenoloom simulate`. At twice the true rank, the planted phenotypes are paired one
to one with the fitted ones, and the rest are surplus.
"""

import argparse

import numpy as np
from common import show

import phenoloom
from phenoloom.config.settings import Settings
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.study.fit import choose_sizes
from phenoloom.synthetic.simulation import Simulation


def trial(model, rank, n_patients, seed):
    """The rank chosen, and at twice the true rank the numbers of surplus and of true phenotypes marked."""
    window = 3 if model == "temporal" else None
    simulation = Simulation(rank, window, seed=seed)
    ((events, _),) = simulation.pieces(n_patients)
    doubled = phenoloom.run(events, model=model, rank=2 * rank, seed=seed)
    undecided = Settings.gather(model=model, rank="auto", seed=seed).completed()
    chosen = choose_sizes(doubled.cohort, undecided)[0].rank

    weights = np.zeros((rank, len(simulation.codes), window or 1))
    for *cell, chance in simulation.planted():
        weights[*cell] = chance
    truth = PhenotypeSet(weights, Vocabulary(simulation.domains, simulation.codes, simulation.codes))
    partners, _ = truth.match(doubled.study_model.phenotypes)
    marked = np.array([bool(marks) for marks in doubled.metrics["marks"]])
    return chosen, np.delete(marked, partners).sum(), marked[partners].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["static", "temporal"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--patients", type=int, default=1000)
    given = parser.parse_args()
    rows = []
    for model in given.models:
        for rank in (3, 8, 15):
            trials = [trial(model, rank, given.patients, seed) for seed in range(given.seeds)]
            chosen, surplus, true = np.transpose(trials)
            rows.append(
                {
                    "Model": model,
                    "True rank": rank,
                    "Within 1": f"{np.sum(abs(chosen - rank) <= 1)} of {given.seeds}",
                    "Chosen": " ".join(map(str, chosen)),
                    "Surplus marked": f"{surplus.sum()} of {rank * given.seeds}",
                    "True marked": f"{true.sum()} of {rank * given.seeds}",
                }
            )
    show(rows)


if __name__ == "__main__":
    main()

"""The experiments of Sebia et al. (2024), on our SWoTTeD and our baselines. Needs the `baselines` extra.

python benchmarks/swotted_paper.py [--quick] [--only sweep noise] [--mimic FULL_MIMIC_IV]
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from common import data_folder, show, timed
from scipy import stats
from sequence_data import STEPS, bike, e_shop, split
from statsmodels.stats.multitest import multipletests

from phenoloom import InputError, SWoTTeD
from phenoloom.core.options import DataOptions
from phenoloom.core.sequences import as_sequences
from phenoloom.evaluate.temporal_metrics import diversity, fit_p, similarity
from phenoloom.prepare.tensors import learn_vocabulary, to_sequences
from phenoloom.study.loading import load_cohort
from phenoloom.study.methods import BASELINES
from phenoloom.synthetic.temporal import planted_sequences, with_noise

RANKS = (4, 12, 36)
WEIGHTS = (0, 0.5, 1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Size:
    runs: int
    planted_sets: int
    real_runs: int
    real_stays: int | None
    tuning_stays: int
    whole_grid: bool


FULL, QUICK = Size(10, 20, 10, None, 500, True), Size(5, 4, 2, 300, 80, False)


def on_planted(seeds, rank, *, n_successive=0, noise=None, **parameters):
    """Medians of FIT_P, held-out FIT_X, and their versions that forgive scale: cosine and capped FIT_X.

    The data is the paper's default: 500 stays, 20 codes, 10 steps and a window of 3.
    """
    scores = []
    for seed in range(seeds):
        truth = planted_sequences(n_components=rank, n_successive=n_successive, seed=seed)
        train, test = split(truth.X, seed)
        train = with_noise(train, seed=seed, **noise) if noise else train
        model = SWoTTeD(rank, 3, random_state=seed, **parameters).fit(train)
        recovery = (measure(truth.phenotypes, model.components_) for measure in (fit_p, similarity))
        fits = (model.fit_score(test, capped=capped) for capped in (False, True))
        scores.append(np.ravel(list(zip(recovery, fits, strict=True))))
    return np.median(scores, axis=0).tolist()


def pair(scores):
    return "{:.2f} / {:.2f}".format(*scores)


def sweep(size, _):
    """Fig. 5: FIT_P / FIT_X by alpha and beta."""
    show(
        [
            {"rank": rank, "alpha": alpha}
            | {
                f"beta {beta}": pair(on_planted(size.runs, rank, alpha=alpha, beta=beta))
                if size.whole_grid or alpha == 1 or beta == 0.5
                else ""
                for beta in WEIGHTS
            }
            for rank, alpha in product(RANKS, WEIGHTS)
        ]
    )


def succession(size, _):
    """Fig. 6: FIT_P / FIT_X where 6 of 10 phenotypes repeat their codes, at alpha 2."""
    show([{f"beta {b}": pair(on_planted(size.runs, 10, n_successive=6, alpha=2, beta=b)) for b in WEIGHTS}])


def noise(size, _):
    """Fig. 11: FIT_P after events were added to, or deleted from, the training stays."""
    for kind, shares in (("added", (0, 0.1, 0.3, 0.5, 1, 1.5)), ("deleted", (0, 0.1, 0.3, 0.5, 0.6, 0.7))):
        show(
            [
                {"background": background}
                | {
                    f"{share:.0%} {kind}": on_planted(
                        size.runs, 4, noise={kind: share}, background=background
                    )[0]
                    for share in shares
                }
                for background in (False, True)
            ]
        )


def normalisation(size, _):
    """Appendix B.1: with and without the bounds on P and W."""
    rows = []
    for rank, bounded in product(RANKS, (True, False)):
        scores = on_planted(size.runs, rank, bounded=bounded)
        names = ("FIT_P", "FIT_X", "cosine with the truth", "capped FIT_X")
        rows.append({"rank": rank, "bounded": bounded} | dict(zip(names, scores, strict=True)))
    show(rows)


def tuned_baselines(train, rank, seed, size):
    """Each baseline at the one of `compare`'s settings that has the best FIT_X within the training stays."""
    inner, check = split(train[: size.tuning_stays], seed)
    for method in BASELINES["temporal"]:
        models = [
            method.model(rank, random_state=seed, **{**method.fixed, method.parameter: value})
            for value in method.values
        ]
        try:
            yield method.name, max(models, key=lambda model: model.fit(inner).fit_score(check))
        except InputError as error:
            print(f"left out: {error}")


def planted(size, _):
    """Figs. 7 and 8: median FIT_P / FIT_X on phenotypes of one step, and the Wilcoxon ranking."""
    scores = defaultdict(dict)
    for rank, seed in product(RANKS, range(size.planted_sets)):
        truth = planted_sequences(n_components=rank, window=1, seed=seed)
        train, test = split(truth.X, seed)
        ours = "SWoTTeD", SWoTTeD(rank, 1, random_state=seed)
        for name, model in [ours, *tuned_baselines(train, rank, seed, size)]:
            model.fit(train)
            scores[name][rank, seed] = fit_p(truth.phenotypes, model.components_), model.fit_score(test)

    def median(found, rank):
        own = [value for (each, _), value in found.items() if each == rank]
        return pair(np.median(own, axis=0)) if own else ""

    show([{"": name} | {f"rank {r}": median(found, r) for r in RANKS} for name, found in scores.items()])
    common = sorted(set.intersection(*map(set, scores.values())))
    print(f"Ranking on the {len(common)} data sets that every method could fit")
    for place, measure in enumerate(("FIT_P", "FIT_X")):
        show(
            ranking({name: [found[key][place] for key in common] for name, found in scores.items()}, measure)
        )


def ranking(scores, measure):
    """Mean ranks, and each method against SWoTTeD: Wilcoxon's signed-rank test with Holm's correction."""
    values = np.round(list(scores.values()), 3)  # or rounding errors would rank two exact fits
    ranks = stats.rankdata(-values, axis=0).mean(axis=1)
    tests = [
        stats.wilcoxon(values[0], other).pvalue if (values[0] != other).any() else 1 for other in values[1:]
    ]
    corrected = ["", *multipletests(tests, method="holm")[1].tolist()]
    return [
        {measure: name, "mean rank": float(rank), "p against SWoTTeD": p}
        for name, rank, p in zip(scores, ranks, corrected, strict=True)
    ]


def mimic(folder):
    """The first ten days of the admissions that last so long, over the 200 most frequent codes."""
    cohort = load_cohort(folder, DataOptions(step="1d", min_stay=f"{STEPS}d", max_codes=200, min_patients=1))
    return to_sequences(cohort, learn_vocabulary(cohort)).first(STEPS)


def real(size, options):
    """Figs. 9, 10, 12 and 13: held-out FIT_X, time, dissimilarity between runs, and diversity."""
    name = "MIMIC-IV" if options.mimic else "MIMIC-IV demo"
    sets = {"Bike": bike(), "E-Shop": e_shop(), name: mimic(options.mimic or data_folder() / "mimic-iv-demo")}
    for name, X in sets.items():
        X = as_sequences(X[np.random.default_rng(0).permutation(len(X))[: size.real_stays]])
        print(name, X)
        show([row for rank in RANKS for row in on_real(X, rank, size)])


def on_real(X, rank, size):
    runs = defaultdict(list)
    for seed in range(size.real_runs):
        train, test = split(X, seed)
        ours = {f"SWoTTeD, window {w}": SWoTTeD(rank, w, random_state=seed) for w in (1, 3, 5)}
        ours["SWoTTeD, window 3, squared"] = SWoTTeD(rank, 3, loss="squared", random_state=seed)
        for name, model in [*ours.items(), *tuned_baselines(train, rank, seed, size)]:
            seconds, _ = timed(lambda model=model, train=train: model.fit(train))
            precision = model.hidden_scores(test, seed)["average_precision"]
            runs[name].append((model.fit_score(test), precision, seconds, model.components_))
    for name, results in runs.items():
        fits, precisions, seconds, phenotypes = zip(*results, strict=True)
        yield {
            "rank": rank,
            "method": name,
            "FIT_X": float(np.mean(fits)),
            "hidden events, average precision": float(np.mean(precisions)),
            "seconds": float(np.median(seconds)),
            "dissimilarity": float(np.mean([1 - similarity(*two, 0) for two in combinations(phenotypes, 2)])),
            "diversity": float(np.mean([diversity(each) for each in phenotypes])),
        }


EXPERIMENTS = {each.__name__: each for each in (sweep, succession, planted, real, noise, normalisation)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--quick", action="store_true", help="fewer runs, and 300 stays of each real data set"
    )
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--mimic", metavar="FOLDER", help="a full MIMIC-IV, in place of the demo")
    options = parser.parse_args()
    for experiment in map(EXPERIMENTS.get, options.only):
        print(f"\n{experiment.__doc__}", flush=True)
        experiment(QUICK if options.quick else FULL, options)

"""How well SWoTTeD finds planted phenotypes: python benchmarks/temporal_recovery.py [--peer]

`--peer` adds the noise experiment beside swotted, which takes a few minutes the first time.
"""

import sys

import numpy as np
from common import show, timed
from scipy import sparse
from sequence_data import planted, split
from sklearn.metrics import roc_auc_score

from phenoloom import Cooccurrence, SupervisedCP, SWoTTeD
from phenoloom.evaluate.temporal_metrics import fit_p, pairing
from phenoloom.synthetic.temporal import ordered_treatments, ward_protocols, with_noise

SEEDS = range(100, 110)
GAP_SEEDS = range(100, 140)  # both models are mostly exact, so ten do not tell them apart
RANKS = (4, 12, 36)


def fitted(data, seed, **parameters):
    rank, _, window = data.phenotypes.shape
    return SWoTTeD(rank, window, random_state=seed, **parameters).fit(split(data.X)[0])


def spread(name, values):
    return {f"median {name}": float(np.median(values)), f"least {name}": float(min(values))}


def recovery():
    for rank in RANKS:
        for name, window, options in [
            ("window 3", 3, {}),
            ("window 5", 5, {}),
            ("stays of 1 to 20 steps", 3, {"n_steps": (1, 20)}),
            ("half are successive events", 3, {"n_successive": rank // 2}),
        ]:
            cohorts = {seed: planted(rank, window, seed, **options) for seed in SEEDS}
            scores = [
                fit_p(data.phenotypes, fitted(data, seed).components_) for seed, data in cohorts.items()
            ]
            yield {"data": name, "rank": rank, **spread("FIT_P", scores)}


def ward():
    """A protocol is found if a phenotype has its codes on their steps, and no other protocol's."""
    for name, options in {
        "each in 30% of 800 stays": {"share": 0.3},
        "70% of their events recorded": {"recorded": 0.7},
        "each in 4% of 2,000 stays": {"n_patients": 2_000, "share": 0.04},
        "in 3% of 3,000 stays, among 3,000 codes": {
            "n_patients": 3_000,
            "n_other_codes": 3_000,
            "share": 0.03,
        },
    }.items():
        row = {"protocols": name}
        for rank in (4, 10):
            right = []
            for seed in SEEDS:
                data, own = ward_protocols(n_protocols=rank, seed=seed, **options), slice(6 * rank)
                found = (
                    SWoTTeD(rank, background=True, random_state=seed).fit(data.X).components_[:, own] > 0.3
                )
                right += [(found == true[own]).all(axis=(1, 2)).any() for true in data.phenotypes]
            row[f"found of {rank}"] = float(np.mean(right))
        yield row


def lengths():
    for rank in (5, 10, 20):
        truth, scores, right = np.arange(rank) % 5 + 1, [], []
        for seed in SEEDS:
            data = planted(rank, 6, seed, lengths=truth, n_steps=15)
            model = fitted(data, seed, learn_lengths=True)
            scores.append(fit_p(data.phenotypes, model.components_))
            right.append(model.lengths_[pairing(data.phenotypes, model.components_)] == truth)
        yield {"lengths 1 to 5, rank": rank, "true length": float(np.mean(right)), **spread("FIT_P", scores)}


def gaps():
    fitted(planted(4, 3), 0, max_gap=1)
    for rank in RANKS:
        for max_gap in (0, 1):
            cohorts = {seed: planted(rank, 3, seed, gap_rate=0.3) for seed in GAP_SEEDS}
            runs = [timed(lambda s=s, d=d, g=max_gap: fitted(d, s, max_gap=g)) for s, d in cohorts.items()]
            scores = [
                fit_p(d.phenotypes, run[1].components_) for d, run in zip(cohorts.values(), runs, strict=True)
            ]
            summary = {"mean FIT_P": float(np.mean(scores)), "least FIT_P": min(scores)}
            fits = [
                run[1].fit_score(split(d.X)[1], capped=True)
                for d, run in zip(cohorts.values(), runs, strict=True)
            ]
            summary["capped FIT_X"] = float(np.mean(fits))
            yield {
                "30% gaps, rank": rank,
                "max_gap": max_gap,
                **summary,
                "s": np.mean([run[0] for run in runs]),
            }


def order():
    aucs, found = [], []
    for seed in SEEDS:
        X, y = ordered_treatments(2_000, seed=seed)
        present = sparse.csr_array((np.ones(len(X.codes)), (X.stays, X.codes))).sign()
        static = Cooccurrence.from_matrices(present[:, ::2], present[:, 1::2])
        shuffled = np.random.default_rng(seed).permutation(y)
        runs = [(SWoTTeD(6), X, y), (SWoTTeD(6), X, shuffled), (SupervisedCP(6), static, y)]
        for model, data, labels in runs:
            model.set_params(random_state=seed).fit(data[:1400], labels[:1400])
            aucs.append(roc_auc_score(labels[1400:], model.predict_proba(data[1400:])[:, 1]))
        carrier = runs[0][0].components_[runs[0][0].coef_.argmax()]
        found.append(np.argwhere(carrier > 0.1).tolist() == [[28, 0], [29, 1]])
    means = dict(
        zip(("temporal AUC", "shuffled", "static"), np.reshape(aucs, (-1, 3)).mean(axis=0), strict=True)
    )
    yield {**means, "planted phenotype carries the risk": f"{sum(found)} of {len(found)}"}


def noise():
    import swotted_peer

    for kind in ("deleted", "added"):
        for rank in RANKS:
            scores = []
            for seed in range(3):
                data = planted(rank, 3, seed)
                train, test = split(np.stack(with_noise(data.X, seed=seed, **{kind: 0.3}).to_arrays()))
                models = [SWoTTeD(rank, 3, background=on, random_state=seed) for on in (False, True)]
                ours = [model.fit(train).components_ for model in models]
                theirs = swotted_peer.converged(train, test, rank, 3)[0]
                scores.append([fit_p(data.phenotypes, found) for found in (*ours, theirs)])
            means = zip(("FIT_P", "with background", "swotted"), np.mean(scores, axis=0), strict=True)
            yield {"30% of events": kind, "rank": rank, **dict(means)}


if __name__ == "__main__":
    for experiment in (recovery, ward, lengths, gaps, order, *[noise] * ("--peer" in sys.argv)):
        show(list(experiment()))

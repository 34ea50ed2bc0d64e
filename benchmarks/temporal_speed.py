"""SWoTTeD beside swotted and torchnmf, and as the cohort grows.

    python benchmarks/temporal_speed.py [swotted] [torchnmf] [growth] [shapes] [loop] [--data planted,bike,e-shop]

swotted is timed on a few epochs and scaled to 200. Its losses come from whole runs, which are kept in build/.
"""

import argparse
import tracemalloc
from functools import partial

import numpy as np
import sequence_data
from common import show, timed

from phenoloom import Sequences, SWoTTeD
from phenoloom.evaluate.temporal_metrics import fit_x
from phenoloom.synthetic.temporal import planted_sequences
from phenoloom.temporal.blocks import sweep_block
from phenoloom.temporal.sweep import GRADIENTS
from phenoloom.temporal.tiles import make_block, reset_pathways

FLOOR = 1e-3
LARGE_BATCHES = (500, 1_000, 5_000)


def convolve(phenotypes, pathways):
    n_starts, window = pathways.shape[2], phenotypes.shape[2]
    fitted = np.zeros((len(pathways), phenotypes.shape[1], n_starts + window - 1), dtype=np.float32)
    for lag in range(window):
        fitted[:, :, lag : lag + n_starts] += phenotypes[:, :, lag].T @ pathways
    return fitted


def loss_a_stay(X, phenotypes, pathways):
    odds = np.maximum(convolve(phenotypes, pathways), FLOOR)
    return float((np.log1p(odds) - X * np.log(odds)).sum() / len(X))


def beside_swotted(names):
    import swotted_peer as peer

    def whole_run(train, rank, window, batch):
        """From the difference of two short runs, so that swotted's start-up is not scaled too."""
        extra = 20 if len(train) < 1_000 else 3
        short, _ = timed(lambda: peer.fit(train, rank, window, batch, epochs=1), 2)
        longer, model = timed(lambda: peer.fit(train, rank, window, batch, epochs=1 + extra))
        return (longer - short) * peer.EPOCHS / extra, model, 1 + extra

    def compare(name, rank, window):
        train, test = sequence_data.load(name, rank, window)
        fit_time, model = timed(lambda: SWoTTeD(rank, window, random_state=0).fit(train), 3)
        projection_time, pathways = timed(lambda: model.pathways(test), 3)
        small, theirs, epochs = whole_run(train, rank, window, 50)
        batches = {min(batch, len(train)) for batch in LARGE_BATCHES}
        large = min(whole_run(train, rank, window, batch)[0] for batch in batches)
        their_projection = timed(lambda: peer.project(theirs, test), 2)[0] * peer.EPOCHS / epochs
        return {
            "data": name,
            "rank": rank,
            "window": window,
            "fit, s": fit_time,
            "x batch 50": small / fit_time,
            "x large batch": large / fit_time,
            "x projection": their_projection / projection_time,
            "loss": f"{loss_a_stay(test, model.components_, np.stack(pathways)):.2f}",
            "swotted's": f"{loss_a_stay(test, *peer.converged(train, test, rank, window)):.2f}",
        }

    return [compare(name, rank, window) for name in names for rank in (4, 12, 36) for window in (1, 3, 5)]


def beside_torchnmf(names):
    import torch
    from torchnmf.nmf import NMFD

    def theirs(X, rank, phenotypes=None):
        torch.manual_seed(0)
        if phenotypes is None:
            model = NMFD(X.shape, rank, T=3)
        else:
            model = NMFD(W=phenotypes, H=(len(X), rank, X.shape[2] - 2), trainable_W=False)
        model.fit(torch.from_numpy(X), beta=2)
        return model

    def compare(name, rank):
        train, test = sequence_data.load(name, rank, 3)
        ours = SWoTTeD(rank, 3, loss="squared", bounded=False, random_state=0)
        our_time, _ = timed(lambda: ours.fit(train), 2)
        their_time, model = timed(lambda: theirs(train, rank))
        rebuilt = theirs(test, rank, model.W.detach())().detach().numpy()
        bounded = SWoTTeD(rank, 3, loss="squared", random_state=0).fit(train)
        scores = {
            "FIT_X": ours.fit_score(test),
            "torchnmf's": fit_x(test, rebuilt),
            "FIT_X in [0, 1]": bounded.fit_score(test),
        }
        return {"data": name, "rank": rank, **scores, "fit, s": our_time, "x torchnmf": their_time / our_time}

    return [compare(name, rank) for name in names if name != "planted" for rank in (12, 36)]


def measure(name, X, rank=12, **parameters):
    model = SWoTTeD(rank, random_state=0, **parameters)
    seconds = {"fit, s": timed(lambda: model.fit(X))[0], "transform, s": timed(lambda: model.transform(X))[0]}
    tracemalloc.start()
    model.fit(X)
    sizes = {
        "MB": tracemalloc.get_traced_memory()[1] / 2**20,
        "dense MB": X.n_codes * X.lengths.sum() / 2**18,
    }
    tracemalloc.stop()
    return {"data": name, "stays": f"{len(X):,}", "events": f"{len(X.codes):,}", **seconds, **sizes}


def skewed(lengths, n_codes, n_events):
    """Stays whose codes are as unequally frequent as real ones."""
    rng = np.random.default_rng(0)
    stays = rng.choice(len(lengths), n_events, p=lengths / lengths.sum())
    cells = stays, rng.zipf(1.2, n_events) % n_codes, rng.integers(lengths[stays])
    return Sequences.from_events(*cells, lengths=lengths, n_codes=n_codes)


def growth(_):
    bike = Sequences.from_arrays(sequence_data.bike())
    return [measure(f"Bike x {times}", bike[np.tile(np.arange(len(bike)), times)]) for times in (1, 10, 100)]


def shapes(_):
    short = np.arange(20_000) % 19 + 1
    cohorts = {
        "5,000 codes": skewed(np.full(10_000, 20), 5_000, 300_000),
        "20,000 codes": skewed(short, 20_000, 2_000_000),
        "stays of a year": skewed(np.full(1_000, 365), 300, 2_000_000),
        "five stays of 5,000 steps": skewed(np.r_[short[:5_000], [5_000] * 5], 300, 500_000),
    }
    return [
        *(measure(name, X, 20, background=True) for name, X in cohorts.items()),
        measure("5,000 codes, no background", cohorts["5,000 codes"], 20),
        measure("rank 200", planted_sequences(5_000, 600, 200, start_rate=0.02).X, 200, background=True),
    ]


def loop(names):
    """Multiply-adds a second on one core: five for each weight, stay and step, with no credit for the rest."""
    rows = []
    for name in names:
        train, _ = sequence_data.load(name, 36, 3)
        projector = SWoTTeD(36, beta=0, random_state=0).fit(train)._projector()
        block = make_block(Sequences.from_arrays(train[:350]), projector.phenotypes.layout)
        reset_pathways(block, 36)
        # With a higher bound no code is rare, so every weight meets every step.
        entries, objective = projector.phenotypes.entries, projector.objective._replace(max_pathway=2.0)
        seconds, _ = timed(partial(sweep_block, block, entries, objective, 1, GRADIENTS), 50)
        rows.append(
            {
                "data": name,
                "weights": len(entries.rows),
                "G multiply-adds/s": 5e-9 * len(entries.rows) * 3_500 / seconds,
            }
        )
    return rows


if __name__ == "__main__":
    parts = {
        "swotted": beside_swotted,
        "torchnmf": beside_torchnmf,
        "growth": growth,
        "shapes": shapes,
        "loop": loop,
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data", default="planted,bike,e-shop")
    arguments = parser.parse_args()
    SWoTTeD().fit(sequence_data.planted(4, 3).X).pathways(sequence_data.planted(4, 3).X)  # compile
    for part in arguments.parts or parts:
        show(parts[part](arguments.data.split(",")))

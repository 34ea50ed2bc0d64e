"""SWoTTeD beside swotted and torchnmf, and as the cohort grows.

    python benchmarks/temporal_speed.py [swotted] [torchnmf] [growth] [--data planted,bike,e-shop]

swotted is timed on a few epochs and scaled to 200. Its losses come from whole runs, which are kept in build/.
"""

import argparse
import tracemalloc

import numpy as np
import sequence_data
from common import show, timed

from phenoloom import Sequences, SWoTTeD
from phenoloom.evaluate.temporal_metrics import fit_x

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


def growth(_):
    def measure(name, X):
        seconds, _ = timed(lambda: SWoTTeD(12, random_state=0).fit(X), 2)
        tracemalloc.start()
        SWoTTeD(12, random_state=0).fit(X)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        dense = 4 * X.n_codes * int(X.lengths.sum()) / 2**20
        return {
            "data": name,
            "stays": len(X),
            "events": len(X.codes),
            "s": seconds,
            "MB": peak,
            "dense MB": dense,
        }

    bike = Sequences.from_arrays(sequence_data.bike())
    rows = [measure(f"Bike x {times}", bike[np.tile(np.arange(len(bike)), times)]) for times in (1, 10, 100)]
    rng = np.random.default_rng(0)
    for n_stays in (10_000, 100_000):
        size = 30 * n_stays
        cells = rng.integers(n_stays, size=size), rng.zipf(1.2, size) % 5_000, rng.integers(20, size=size)
        rows.append(
            measure("5,000 codes", Sequences.from_events(*cells, lengths=np.full(n_stays, 20), n_codes=5_000))
        )
    return rows


if __name__ == "__main__":
    parts = {"swotted": beside_swotted, "torchnmf": beside_torchnmf, "growth": growth}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data", default="planted,bike,e-shop")
    arguments = parser.parse_args()
    SWoTTeD().fit(sequence_data.planted(4, 3).X).pathways(sequence_data.planted(4, 3).X)  # compile
    for part in arguments.parts or parts:
        show(parts[part](arguments.data.split(",")))

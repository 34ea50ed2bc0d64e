"""One large fit of each model on one thread, on two, on disk, and on two one-thread Dask workers.

python benchmarks/placement.py [STAYS]
"""

import sys
import tempfile

import numpy as np
from common import show, timed
from distributed import Client, LocalCluster
from static_data import paper_sized

from phenoloom import NonNegativeCP, SupervisedCP, SWoTTeD, on_cluster, on_disk
from phenoloom.engine.cluster import OnCluster
from phenoloom.synthetic.temporal import planted_sequences, with_noise

traffic = []


def counting(self, *call, run=OnCluster.run):
    before, answer = self.bytes_moved, run(self, *call)
    traffic.append((len(self), self.bytes_moved - before))
    return answer


def compare(model, X, y, client):
    def fit(n_jobs):
        found = model.set_params(n_jobs=n_jobs, random_state=0).fit(X, y).components_
        return np.concatenate([part.ravel() for part in found])

    with on_cluster(client):
        model.fit(X[:2_000], None if y is None else y[:2_000])  # loads the kernels everywhere
    (one, expected), (two, threaded) = timed(lambda: fit(1)), timed(lambda: fit(2))
    with tempfile.TemporaryDirectory() as folder, on_disk(folder):
        disk, from_disk = timed(lambda: fit(2))
    traffic.clear()
    with on_cluster(client):
        dask, from_dask = timed(lambda: fit(2))
    n_blocks = max(traffic)[0]
    return {
        "model": type(model).__name__,
        "2 threads, s": two,
        "speed-up over 1": one / two,
        "disk / threads": disk / two,
        "Dask / threads": dask / two,
        "same model": all(np.array_equal(expected, other) for other in (threaded, from_disk, from_dask)),
        "calls": len(traffic),
        "blocks": n_blocks,
        "kB a pass": np.median([size for count, size in traffic if count == n_blocks]) / 1e3,
    }


if __name__ == "__main__":
    n_stays = int(sys.argv[1]) if sys.argv[1:] else 200_000
    OnCluster.run = counting
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        X, y = paper_sized(n_stays)
        rows = [
            compare(NonNegativeCP(50, max_iter=60, tol=0), X, None, client),
            compare(SupervisedCP(50), X, y, client),
        ]
        X = with_noise(planted_sequences(20_000, 300, 20, start_rate=0.1).X, added=0.3, deleted=0.1)
        X = X[np.arange(n_stays) % len(X)]
        show([*rows, compare(SWoTTeD(20, background=True), X, None, client)])

"""The static models' speed and memory: beside GenTen and TensorLy, on awkward shapes, and in their loops.

python benchmarks/static_speed.py [genten] [tensorly] [loops] [shapes] [million] [startup]

`genten` and `tensorly` need the `bench` extra, and TensorLy's dense tensor needs about 8 GB.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import peak_megabytes, show, timed
from scipy import sparse
from static_data import paper_sized

from phenoloom import Cooccurrence, KimCP, NonNegativeCP, SupervisedCP
from phenoloom.static import kernels, nnls
from phenoloom.synthetic.static import planted_cooccurrence

RANK = 50
TENSORLY_SWEEPS = 10


def apart(job, *arguments):
    """Run a job in a process of its own, so that neither its memory nor its threads affect another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def plain(X, sweeps):
    return NonNegativeCP(RANK, max_iter=sweeps, tol=0, random_state=0).fit(X)


def a_sweep(fit, few, many, repeats):
    """The difference between a long and a short fit, which leaves out their set-up."""
    return (timed(lambda: fit(many), repeats)[0] - timed(lambda: fit(few), repeats)[0]) / (many - few)


def _genten_sweep():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # GenTen prints from C++
    import pygenten
    import pyttb

    X, _ = paper_sized()
    coords, values = X.to_coo()
    tensor = pyttb.sptensor(coords.astype(np.int64), values[:, None].astype(float), X.shape)
    return a_sweep(
        lambda n: pygenten.cp_als(tensor, rank=RANK, maxiters=n, tol=0, printitn=0) and None, 1, 7, 2
    )


def _our_times():
    X, y = paper_sized()
    sweep = a_sweep(lambda n: plain(X, n), 10, 210, 3)
    return sweep, timed(lambda: SupervisedCP(RANK, random_state=0).fit(X, y), 4)[0], peak_megabytes()


def genten():
    theirs, (sweep, whole, peak) = apart(_genten_sweep), apart(_our_times)
    times = {"GenTen sweep": theirs, "NonNegativeCP sweep": sweep, "whole SupervisedCP fit": whole}
    show([{"job": job, "ms": 1000 * t, "GenTen sweep / this": theirs / t} for job, t in times.items()])
    print(f"peak memory of our process: {peak:.0f} MB")


def _tensorly_fit():
    from tensorly.decomposition import non_negative_parafac_hals as hals

    X, _ = paper_sized()
    dense = np.einsum("ij,ik->ijk", *(matrix.toarray() for matrix in X.modes))
    seconds, (weights, factors) = timed(lambda: hals(dense, RANK, TENSORLY_SWEEPS, "random", random_state=0))
    A, B, C = (factor.astype(np.float64) for factor in (factors[0] * weights, *factors[1:]))
    excess = ((A.T @ A) * (B.T @ B) * (C.T @ C)).sum() - 2 * (A * (X.modes[0] @ B) * (X.modes[1] @ C)).sum()
    return seconds, 1 - float(np.sqrt(1 + excess / X.squared_norm()))


def tensorly():
    (theirs, fit), (X, _) = apart(_tensorly_fit), paper_sized()
    fits = 1 - plain(X, 500).loss_curve_
    sweeps = int(np.argmax(fits >= fit)) + 1 if fits.max() >= fit else len(fits)
    ours = timed(lambda: plain(X, sweeps), 3)[0]
    rows = [
        ("TensorLy HALS", TENSORLY_SWEEPS, fit, theirs),
        ("NonNegativeCP", sweeps, fits[sweeps - 1], ours),
    ]
    show(
        [
            {"solver": s, "sweeps": n, "fit": f"{f:.5f}", "s": t, "times sooner": theirs / t}
            for s, n, f, t in rows
        ]
    )


def loops():
    """Multiply-adds a second on one core, with no credit for padding. A dense product shows the limit."""
    from threadpoolctl import threadpool_limits

    codes, generator = paper_sized(2500)[0].presence(), np.random.default_rng(0)
    by_patient, by_code = (kernels.as_factor(generator.random((n, RANK))) for n in codes.shape)
    gram, square = (by_code.T @ by_code)[:RANK, :RANK], np.ones((512, 512), dtype=np.float32)
    target, entries = by_patient * 100, codes.nnz * RANK
    jobs = {
        "gather": (lambda: kernels.multiply(codes, by_code), entries),
        "scatter": (lambda: kernels.multiply_transposed(codes, by_patient), entries),
        "observed over expected": (
            lambda: kernels.observed_over_expected(codes, by_patient, by_code),
            entries,
        ),
        "coordinate descent": (
            lambda: nnls.hals(by_patient.copy(), gram, target, 5),
            5 * 2500 * RANK**2,
        ),
        "BLAS product, for scale": (lambda: square @ square, 512**3),
    }
    with threadpool_limits(1):
        show([{"loop": k, "G multiply-adds/s": n / timed(job, 50)[0] / 1e9} for k, (job, n) in jobs.items()])


def _planted(*arguments, **options):
    cohort = planted_cooccurrence(*arguments, **options)
    return cohort.X, cohort.y


def _with_huge_patients():
    X, y = _planted(10_000, (2000, 3000), 20)
    modes = [sparse.vstack([np.ones((5, matrix.shape[1])), matrix[5:]]) for matrix in X.modes]
    return Cooccurrence.from_matrices(*modes), y


AWKWARD = {
    "30 stays": (lambda: _planted(30), 10),
    "20,000 codes, 20,000 stays": (lambda: _planted(20_000, (8000, 12_000), 50, noise=15), RANK),
    "rank 200": (paper_sized, 200),
    "one mode": (lambda: _planted(10_000, (500,), 30), RANK),
    "three modes": (lambda: _planted(10_000, (200, 300, 100), 30), RANK),
    "six modes": (lambda: _planted(10_000, (100,) * 6, 30), RANK),
    "five patients with all 5,000 codes": (_with_huge_patients, RANK),
}
LARGE = {
    f"{n:,} stays of 100 codes": (lambda n=n: _planted(n, (200, 300), 40, codes_each=25, noise=30), RANK)
    for n in (100_000, 1_000_000)
}


def _shape(name):
    make, rank = (AWKWARD | LARGE)[name]
    X, y = make()
    row = {"shape": name, "stored values": f"{sum(matrix.nnz for matrix in X.modes):,}"}
    for model in (NonNegativeCP(rank, max_iter=30, tol=0), KimCP(rank), SupervisedCP(rank)):
        model.set_params(random_state=0).fit(X[:30])  # loads the kernels
        row[f"{type(model).__name__}, s"] = timed(lambda model=model: model.fit(X, y))[0]
    return row | {"transform, s": timed(lambda: model.transform(X))[0], "peak MB": peak_megabytes()}


def shapes():
    show([apart(_shape, name) for name in AWKWARD])


def million():
    show([apart(_shape, name) for name in LARGE])


def startup():
    """Whole processes: scoring one patient, and a first fit that must compile."""

    def python(code, repeats, **environment):
        command = [sys.executable, "-c", code]
        return timed(lambda: subprocess.run(command, check=True, env=os.environ | environment), repeats)[0]

    fit = "from phenoloom.synthetic.static import *; import phenoloom; c = planted_cooccurrence(500); "
    fit += "phenoloom.SupervisedCP().fit(c.X, c.y)"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.npz"
        SupervisedCP().fit(*_planted(500)).save(path)
        score = f"import numpy, phenoloom as p; p.load_model({str(path)!r}).predict_proba("
        score += "p.Cooccurrence.from_matrices(numpy.ones((1, 80)), numpy.ones((1, 120))))"
        times = {
            "import sklearn, scipy.sparse and numba": python("import sklearn.base, scipy.sparse, numba", 3),
            "score one patient": python(score, 3),
            "first small fit": python(fit, 1, NUMBA_CACHE_DIR=folder),
            "second small fit": python(fit, 1, NUMBA_CACHE_DIR=folder),
        }
    show([{"process": name, "s": seconds} for name, seconds in times.items()])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (genten, tensorly, loops, shapes, million, startup)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()

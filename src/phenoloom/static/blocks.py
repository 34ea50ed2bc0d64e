"""Cut patients into blocks whose sizes depend on the data alone."""

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence

_SMALLEST = 100_000  # units of work; below this, calling a task costs as much as running it
_PER_TERM = 24  # a term's dense row costs about as much as this many stored values
_PER_CODE = 32  # each block returns a row for every code, which its own work must outweigh


def block_slices(X: Cooccurrence) -> list[slice]:
    """Runs of patients of about equal work, in an even number so that two threads finish together."""
    work = np.arange(len(X) + 1) + _PER_TERM * X.offsets
    for matrix in X.modes:
        work += matrix.indptr[X.offsets]
    count = int(work[-1] // max(_SMALLEST, _PER_CODE * sum(X.shape[1:])))
    cuts = np.searchsorted(work, np.linspace(0, work[-1], max(1, count - count % 2) + 1))
    cuts = np.unique(cuts).tolist()
    return [slice(begin, end) for begin, end in zip(cuts, cuts[1:], strict=False)]

"""The one rule for counts that leave a site: each is known only to a band as wide as `min_patients`.

Hiding small cells alone would not do, since two margins and a total give the other cells of a table. A
difference of two bands is itself at least a band wide, so no such arithmetic ends in a small count.
"""

from typing import Any

import numpy as np


def banded(sums: Any, min_patients: int) -> Any:
    """Each sum rounded down to a multiple of `min_patients`, as plain numbers. With 1, nothing is rounded."""
    sums = np.asarray(sums, dtype=np.float64)
    if min_patients > 1:
        sums = sums // min_patients * min_patients
    return (sums.astype(np.int64) if (sums % 1 == 0).all() else sums).tolist()


def unbanded(bands: Any, min_patients: int, expected: Any = 0.0) -> np.ndarray:
    """An estimate of each sum: the middle of its band, except in the lowest, where most are far below that.

    There it is the mean, within the band, of a geometric count whose mean is `expected`: a Poisson count whose
    rate is known only roughly. Clipping `expected` would overstate codes that exclude each other.
    """
    bands, expected = np.asarray(bands, dtype=np.float64), np.maximum(expected, 0.0)
    beyond = (expected / (expected + 1)) ** min_patients  # the chance of a count above the band
    hidden = np.clip(expected - min_patients * beyond / (1 - beyond), 0, (min_patients - 1) / 2)
    return np.where(bands > 0, bands + (min_patients - 1) / 2, hidden)

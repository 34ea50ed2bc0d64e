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
    """The middle of each band. In the lowest, where most counts are far below that, the nearest to `expected`."""
    bands = np.asarray(bands, dtype=np.float64)
    return np.where(bands > 0, bands + (min_patients - 1) / 2, np.clip(expected, 0, min_patients - 1))

"""The uncertainty of a score that each fold of a cross-validation gives once."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from phenoloom.evaluate.performance import Estimate


def mean_over_folds(scores: Sequence[float]) -> Estimate:
    """The mean, with the 95% interval of Nadeau and Bengio's corrected t test.

    Folds share training stays, so the variance of the mean of k folds is `s² (1/k + 1/(k - 1))` and not `s² / k`.
    A fold without a finite score does not count. One fold gives NaN bounds.
    """
    finite = np.array([score for score in scores if np.isfinite(score)])
    k, mean, reach = len(finite), float(finite.mean()) if len(finite) else np.nan, np.nan
    if k > 1:
        reach = float(stdtrit(k - 1, 0.975) * finite.std(ddof=1) * np.sqrt(1 / k + 1 / (k - 1)))
    return Estimate(mean, mean - reach, mean + reach)

import numpy as np
from hypothesis import given

from phenoloom.temporal.matching import best_matches, matched_steps
from tests.temporal import slow


def met(X, weights, steps):
    """For each code and step of the phenotype, the weight that the record meets there."""
    inside = (steps >= 0) & (steps < X.shape[1])
    return weights * (X[:, np.clip(steps, 0, X.shape[1] - 1)] > 0) * inside


@given(slow.seeds, slow.layouts)
def test_the_best_match_is_that_of_a_loop(seed, layout):
    case = slow.random_case(seed, layout)
    weights = case.rng.uniform(0.1, 1, (5, layout.window, 17)).astype("f4")
    matches = best_matches(case.X, layout, weights.transpose(2, 0, 1))
    for stay, X in enumerate(case.X.to_arrays()):
        for r in (0, 16):
            windows = [start + lags for start in range(-layout.span, X.shape[1]) for lags in layout.lags]
            best = max(met(X, weights[:, :, r], steps).max(axis=1).sum() for steps in windows)
            there = met(X, weights[:, :, r], matched_steps(layout, matches.places[[stay], r])[0])
            np.testing.assert_allclose([matches.scores[stay, r], there.max(axis=1).sum()], best, rtol=1e-5)

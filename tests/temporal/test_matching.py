import numpy as np
from hypothesis import given

from phenoloom.temporal.matching import best_matches, match_gradient, matched_steps
from tests.temporal import slow


def met(X, weights, steps):
    """For each code and step of the phenotype, the weight that the record meets there."""
    inside = (steps >= 0) & (steps < X.shape[1])
    return weights * (X[:, np.clip(steps, 0, X.shape[1] - 1)] > 0) * inside


@given(slow.seeds, slow.layouts)
def test_the_best_match_and_its_gradient_match_a_loop(seed, layout):
    case = slow.random_case(seed, layout)
    weights = case.rng.uniform(0.1, 1, (5, layout.window, 17)).astype("f4")
    slopes = case.rng.normal(size=(len(case.X), 17))
    matches, gradient = best_matches(case.X, layout, weights), np.zeros(weights.shape)
    for stay, X in enumerate(case.X.to_arrays()):
        for r in (0, 16):
            windows = [start + lags for start in range(-layout.span, X.shape[1]) for lags in layout.lags]
            best = max(met(X, weights[:, :, r], steps).max(axis=1).sum() for steps in windows)
            there = met(X, weights[:, :, r], matched_steps(layout, matches.places[[stay], r])[0])
            np.testing.assert_allclose([matches.scores[stay, r], there.max(axis=1).sum()], best, rtol=1e-5)
            gradient[np.arange(5), there.argmax(axis=1), r] += slopes[stay, r] * there.any(axis=1)
    found = match_gradient(case.X, layout, weights, matches, slopes)
    np.testing.assert_allclose(found[:, :, [0, 16]], gradient[:, :, [0, 16]], atol=1e-4)

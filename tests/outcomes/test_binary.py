import numpy as np
import pytest

from phenoloom.outcomes.binary import BinaryOutcome


def test_risks_and_rates_hold_at_the_true_rate_of_a_balanced_sample():
    labels, noise = np.arange(2000) % 2 * 1.0, np.random.default_rng(0).random((2000, 2))
    outcome = BinaryOutcome(labels, true_rate=0.1)
    for predictor in (outcome.regress(noise), outcome.reference_model(noise, np.arange(2000), 0)):
        assert outcome.risk(predictor(noise)).mean() == pytest.approx(0.1, abs=0.005)
    assert outcome.rate(outcome.known, 2000, 1000) == pytest.approx(0.1)


def test_one_class_gives_the_fit_no_target():
    outcome = BinaryOutcome(np.array([1, np.nan, 1, 0]))
    assert outcome.target is outcome.labels and outcome.take(np.arange(3)).target is None

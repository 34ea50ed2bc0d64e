import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from phenoloom.outcomes import binary_scores


def cohort(seed, n=400):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-1.5, 1.2, n)).round(2).clip(0.01, 0.99)
    return risk, (rng.random(n) < risk) * 1.0, np.arange(n)


def test_scores_match_scikit_learn_with_ties():
    risk, outcome, patients = cohort(0)
    assert binary_scores.auc(risk, outcome, patients).value == pytest.approx(roc_auc_score(outcome, risk))
    brier = binary_scores.brier(risk, outcome, patients, np.ones(400))
    assert brier.value == pytest.approx(brier_score_loss(outcome, risk))


def test_the_auc_interval_covers_the_truth_95_times_in_100():
    truth = binary_scores.auc(*cohort(999, 400_000)).value
    intervals = [binary_scores.auc(*cohort(seed)) for seed in range(400)]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) == pytest.approx(0.95, abs=0.03)


def test_repeating_a_patients_stay_does_not_narrow_the_interval():
    once = cohort(1)
    assert binary_scores.auc(*(np.tile(column, 4) for column in once)) == pytest.approx(
        binary_scores.auc(*once)
    )


def test_odds_ratios_are_adjusted_for_one_another():
    rng = np.random.default_rng(0)
    cause = rng.random(20_000) < 0.3
    companion = rng.random(20_000) < 0.1 + 0.6 * cause
    outcome = (rng.random(20_000) < expit(-2 + np.log(3) * cause)) * 1.0
    first, second = binary_scores.odds_ratios(np.column_stack([cause, companion]), outcome, np.arange(20_000))
    assert first.low < 3 < first.high < 3.6
    assert second.low < 1 < second.high


def test_the_slope_halves_when_log_odds_are_doubled():
    risk, outcome, _ = cohort(2, 50_000)
    assert binary_scores.calibration_slope(risk, outcome) == pytest.approx(1, abs=0.05)
    too_sure = risk**2 / (risk**2 + (1 - risk) ** 2)
    assert binary_scores.calibration_slope(too_sure, outcome) == pytest.approx(0.5, abs=0.03)


def test_a_balanced_sample_is_corrected_to_the_true_rate():
    outcome = np.array([0.0, 1.0] * 50)
    assert np.average(outcome, weights=binary_scores.sampling_weights(outcome, 0.1)) == pytest.approx(0.1)
    assert expit(binary_scores.sampling_shift(outcome, 0.1)) == pytest.approx(0.1)

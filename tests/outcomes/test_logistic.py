import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from phenoloom import InputError
from phenoloom.outcomes.folds import assign_folds
from phenoloom.outcomes.logistic import calibration, check_outcome, fit_head, newton_logistic


@pytest.fixture
def data():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(4000, 3))
    return features, 1.0 * (generator.random(4000) < expit(features @ [1, -0.5, 0] - 2))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 2], "patient 2 has 2"),
        ([1, 1, np.nan], "one class"),
        ([np.nan] * 3, "no patient has a known outcome"),
        ([0, 1], "there are 3 patients"),
        (["dead", "alive", "dead"], "must be 0, 1 or NaN"),
    ],
)
def test_bad_outcomes(y, message):
    with pytest.raises(InputError, match=message):
        check_outcome(y, 3)


def test_newton_agrees_with_scikit_learn(data):
    counts = np.arange(4000) % 3
    weights, _ = newton_logistic(*data, np.zeros(3), np.zeros(3), np.full(3, 10.0), counts)
    peer = LogisticRegression(C=0.1, fit_intercept=False, tol=1e-8).fit(*data, sample_weight=counts)
    np.testing.assert_allclose(weights, peer.coef_[0], atol=1e-4)


def test_the_head_finds_the_truth_in_any_unit_and_skips_the_unlabelled(data):
    features, y = data
    scaled = np.column_stack([features * [1e6, 1e-4, 1], np.full(4000, 7.0)])
    coef, intercept = fit_head(scaled, np.where(np.arange(4000) < 500, np.nan, y))
    np.testing.assert_allclose([*(coef * [1e6, 1e-4, 1, 1]), intercept], [1, -0.5, 0, 0, -2], atol=0.15)


def test_the_head_stays_flat_on_noise():
    generator = np.random.default_rng(1)
    coef, _ = fit_head(generator.normal(size=(200, 50)), generator.integers(0, 2, 200) * 1.0)
    assert np.linalg.norm(coef) < 0.3


def test_calibration_undoes_overconfidence_and_keeps_ranks(data):
    features, y = data
    truth = features @ [1, -0.5, 0] - 2
    assert calibration(2 * truth + 1, y) == pytest.approx((0.5, -0.5), abs=0.12)
    assert calibration(-truth, y)[0] > 0


def test_folds_are_stratified_and_keep_groups_whole():
    groups = np.repeat(np.arange(100), 2)
    y = np.where(groups < 90, groups < 10, np.nan)
    folds = assign_folds(y, groups, np.random.default_rng(0))
    assert (folds[::2] == folds[1::2]).all()
    assert (folds[180:] == -1).all()
    assert np.bincount(folds[y == 1]).tolist() == [4] * 5

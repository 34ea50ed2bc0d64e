import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from phenoloom import Cooccurrence, InputError, SupervisedCP
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.performance import calibration_slope
from phenoloom.evaluate.static_match import match_static
from phenoloom.evaluate.yardstick import fit_yardstick
from phenoloom.static import search
from phenoloom.synthetic.static import planted_cooccurrence

TRAIN, TEST = slice(4000), slice(4000, None)


@pytest.fixture(scope="module")
def cohort():
    return planted_cooccurrence(12_000, seed=3)


def fitted(*data, rank=8, distinctness=0.5, **inputs):
    return SupervisedCP(rank, distinctness=distinctness, random_state=0).fit(*data, **inputs)


def match(cohort, model):
    return match_static(cohort.components, model.components_)[2].mean()


@pytest.mark.parametrize("shape", [{}, {"comorbidity": 1.5}, {"missing": 0.4}, {"sizes": (100, 150, 80)}])
def test_planted_phenotypes_are_recovered_without_labels(shape):
    cohort = planted_cooccurrence(**shape, seed=5)
    model = fitted(cohort.X)
    assert match(cohort, model) > 0.9
    assert (model.background_[-1][-3:] > 0.5).all()  # the ubiquitous drugs


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"codes_each": 3, "strength": 0.25, "n_ubiquitous": 0, "noise": 0.5},
        {"outcome_rate": 0.03},
        {"code_signal": 1.0, "signal_modes": [0]},
        {"code_signal": 0.0},
    ],
)
def test_risks_rival_a_regression_on_all_codes_and_are_calibrated(shape):
    cohort = planted_cooccurrence(12_000, **shape, seed=4)
    X, y, codes = cohort.X, cohort.y, cohort.X.presence()
    risk = fitted(X[TRAIN], y[TRAIN], rank=16).predict_proba(X[TEST])[:, 1]
    rival = fit_yardstick(codes[TRAIN], y[TRAIN] * 1.0, np.arange(4000), 0).decision_function(codes[TEST])
    assert roc_auc_score(y[TEST], risk) > roc_auc_score(y[TEST], rival) - 0.02
    assert calibration_slope(risk, y[TEST]) == pytest.approx(1, abs=0.2)
    assert risk.mean() == pytest.approx(y[TRAIN].mean(), rel=0.1)


def test_shuffled_labels_give_flat_risks(cohort):
    y = np.random.default_rng(0).permutation(cohort.y)
    risk = fitted(cohort.X[TRAIN], y[TRAIN]).predict_proba(cohort.X[TEST])[:, 1]
    assert roc_auc_score(y[TEST], risk) == pytest.approx(0.5, abs=0.03)
    assert risk.std() < 0.02


def test_groups_keep_repeated_stays_from_inflating_risks(cohort):
    people = np.repeat(np.arange(300), 5)
    y = np.random.default_rng(0).integers(0, 2, 300)[people]
    risk = fitted(cohort.X[people], y, groups=people).predict_proba(cohort.X[TEST])[:, 1]
    assert risk.std() < 0.05


def test_memberships_and_risks_can_be_worked_out_by_hand(small):
    model = fitted(small.X, small.y, rank=5)
    points = sum(matrix @ rows.T for matrix, rows in zip(small.X.modes, model.components_, strict=True))
    memberships = np.maximum(points - model.thresholds_, 0)
    np.testing.assert_allclose(model.transform(small.X), memberships, atol=1e-12)
    np.testing.assert_allclose(
        model.predict_proba(small.X)[:, 1], expit(memberships @ model.coef_ + model.intercept_)
    )


def test_outcome_phenotypes_appear_only_where_they_help_and_may():
    by_codes, by_phenotypes = (planted_cooccurrence(4000, code_signal=share, seed=6) for share in (1.0, 0.0))
    assert fitted(by_codes.X, by_codes.y).from_outcome_.sum() == 2
    assert not fitted(by_phenotypes.X, by_phenotypes.y).from_outcome_.any()
    model = SupervisedCP(8, max_outcome_phenotypes=0, random_state=0).fit(by_codes.X, by_codes.y)
    assert not model.from_outcome_.any()
    assert match(by_codes, model) > 0.9


def test_distinctness_shortens_and_separates(cohort):
    loose, tight = (fitted(cohort.X[TRAIN], cohort.y[TRAIN], rank=20, distinctness=d) for d in (0, 1))
    assert overlap(tight.components_) < overlap(loose.components_)
    assert relative_length(tight.components_) < relative_length(loose.components_)


def test_the_scale_of_counts_and_the_order_of_patients_do_not_matter(cohort):
    X = cohort.X[TRAIN]
    expected = fitted(X).components_
    for other in Cooccurrence.from_matrices(X.modes[0] * 1e9, X.modes[1] * 1e8), X[np.arange(4000)[::-1]]:
        assert match_static(expected, fitted(other).components_)[2].min() > 0.999


def test_a_few_huge_patients_do_not_take_over(cohort):
    modes = [sparse.vstack([np.full((5, matrix.shape[1]), 10), matrix]) for matrix in cohort.X[TRAIN].modes]
    assert match(cohort, fitted(Cooccurrence.from_matrices(*modes))) > 0.9


def test_patients_without_drugs_are_members_by_their_diagnoses(cohort):
    model, X = fitted(cohort.X[TRAIN]), cohort.X[TEST]
    memberships = model.transform(Cooccurrence.from_matrices(X.modes[0], 0 * X.modes[1]))
    for planted, found, _ in zip(*match_static(cohort.components, model.components_), strict=True):
        assert roc_auc_score(cohort.memberships[TEST, planted], memberships[:, found]) > 0.85


def test_a_large_cohort_is_searched_on_a_sample_but_every_label_counts(cohort, monkeypatch):
    whole = fitted(cohort.X[:9000], cohort.y[:9000], rank=10)
    monkeypatch.setattr(search, "SAMPLE_STAYS", 1000)
    monkeypatch.setattr(search, "_SAMPLE_STAYS_PER_CODE", 1)
    sampled, held_out = fitted(cohort.X[:9000], cohort.y[:9000], rank=10), (cohort.X[9000:], cohort.y[9000:])
    assert match(cohort, sampled) > 0.9
    assert sampled.score(*held_out) > whole.score(*held_out) - 0.01
    np.testing.assert_array_equal(np.hstack(sampled.frequencies_), np.hstack(whole.frequencies_))


def test_covariates_enter_the_risk_in_their_own_units(cohort):
    generator = np.random.default_rng(0)
    X, age = cohort.X[TRAIN], generator.normal(60, 15, 4000)
    y = generator.random(4000) < expit(0.08 * (age - 70))
    covariates = np.column_stack([np.where(np.arange(4000) < 20, np.nan, age), np.ones(4000)])
    model = fitted(X, y, covariates)
    np.testing.assert_allclose(model.covariate_coef_, [0.08, 0], atol=0.01)
    assert model.score(X, y, covariates=covariates) > 0.75
    with pytest.raises(InputError, match="fitted with 2 covariates"):
        model.predict_proba(X)
    with pytest.raises(InputError, match="need an outcome"):
        fitted(X, None, covariates)


def test_similar_codes_join_one_phenotype(cohort):
    member, stranger = np.flatnonzero(cohort.components[0][0])[0], cohort.components[0].sum(axis=0).argmin()
    link = sparse.coo_array(([1.0], ([member], [stranger])), shape=(80, 80))
    X = cohort.X[TRAIN].modes[0]
    without, linked = (fitted(X, similarity=given).components_[0] for given in (None, [link]))
    assert linked[linked[:, member].argmax(), stranger] > without[without[:, member].argmax(), stranger]


def test_unlabelled_patients_are_not_counted_as_survivors(cohort):
    y = np.where(np.arange(4000) % 2, cohort.y[TRAIN], np.nan)
    risk = fitted(cohort.X[TRAIN], y).predict_proba(cohort.X[TEST])[:, 1]
    assert risk.mean() == pytest.approx(np.nanmean(y), abs=0.02)

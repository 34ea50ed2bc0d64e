import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from phenoloom import Cooccurrence, InputError, SupervisedCP
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.matching import match_static
from phenoloom.outcomes.binary_scores import calibration_slope
from phenoloom.outcomes.reference_model import fit_reference_model
from phenoloom.synthetic.static import planted_cooccurrence

TRAIN, TEST = slice(4000), slice(4000, None)


@pytest.fixture(scope="module")
def cohort():
    return planted_cooccurrence(12_000, seed=3)


def fitted(*data, rank=8, distinctness=0.5, **inputs):
    return SupervisedCP(rank, distinctness=distinctness, random_state=0).fit(*data, **inputs)


def match(cohort, model):
    return match_static(cohort.components, model.components_)[2].mean()


@pytest.mark.parametrize(
    "shape", [{}, {"comorbidity": 1.5}, {"missing": 0.4}, {"sizes": (100, 150, 80), "codes_each": 5}]
)
def test_planted_phenotypes_are_recovered_without_labels(shape):
    cohort = planted_cooccurrence(**shape, seed=5)
    model = fitted(cohort.X)
    assert match(cohort, model) > 0.93
    assert model.components_[-1][:, -3:].max() < 0.1  # the ubiquitous drugs
    assert model.converged_
    assert (np.diff(model.loss_curve_) <= 1e-6).all()


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"codes_each": 3, "strength": 0.25, "n_ubiquitous": 0, "noise": 0.5},
        {"outcome_rate": 0.03},
    ],
)
def test_risks_rival_a_regression_on_all_codes_and_are_calibrated(shape):
    cohort = planted_cooccurrence(12_000, **shape, code_signal=0.0, seed=4)
    X, y, codes = cohort.X, cohort.y, cohort.X.presence()
    risk = fitted(X[TRAIN], y[TRAIN], rank=16).predict_proba(X[TEST])[:, 1]
    rival = fit_reference_model(codes[TRAIN], y[TRAIN] * 1.0, np.arange(4000), 0).decision_function(
        codes[TEST]
    )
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


@pytest.mark.parametrize("size", [2, 5, 15])
def test_no_phenotype_is_longer_than_asked(cohort, size):
    model = SupervisedCP(12, phenotype_size=size).fit(cohort.X[TRAIN], cohort.y[TRAIN])
    lengths = np.count_nonzero(np.hstack(model.components_), axis=1)
    assert min(size, 12) <= lengths.max() <= size


def two_groups(n=6000, seed=0):
    """A common group of codes 0 to 4 and a rarer one of 5 to 9, among codes that go with nothing."""
    generator = np.random.default_rng(seed)
    members = generator.random((n, 2)) < [0.3, 0.08]
    chances = np.hstack(
        [0.02 + np.repeat(members, 5, axis=1) * np.repeat([0.7, 0.5], 5), np.full((n, 20), 0.1)]
    )
    return generator.random(chances.shape) < chances, members, generator


def test_the_outcome_decides_which_group_gets_the_place():
    X, members, generator = two_groups()
    y = generator.random(len(X)) < 0.03 + 0.6 * members[:, 1]
    assert set(np.argsort(-fitted(X, rank=1).components_[0][0])[:5]) == {0, 1, 2, 3, 4}
    assert set(np.argsort(-fitted(X, y, rank=1).components_[0][0])[:5]) == {5, 6, 7, 8, 9}


def test_a_hospitals_habit_is_no_phenotype_where_sites_are_known():
    X, _, generator = two_groups()
    sites = generator.integers(0, 10, len(X))
    X[:, 10:16] = generator.random((len(X), 6)) < np.where(sites < 4, 0.9, 0.02)[:, None]
    pooled, within = (fitted(X, rank=2, sites=given).components_[0] for given in (None, sites.astype(str)))
    assert pooled[:, 10:16].max() > 0.3
    assert not within[:, 10:16].any()
    with pytest.raises(InputError, match="sites has shape"):
        fitted(X, sites=sites[:5])


def test_a_missing_domain_is_not_absent_in_the_fit_or_the_risk():
    cohort = planted_cooccurrence(8000, n_components=4, strength=0.7, code_signal=0.0, seed=2)
    (diagnoses, drugs), y, unsent = cohort.X.modes, cohort.y, np.arange(8000) % 2 == 1
    masked = np.ma.array(drugs.toarray(), mask=np.repeat(unsent[:, None], drugs.shape[1], axis=1))
    X = Cooccurrence.from_matrices(diagnoses, masked)
    model = fitted(X, y, rank=4)
    assert match(cohort, model) > 0.9
    with_drugs, without = model.transform(cohort.X[unsent]), model.transform(X[unsent])
    members = cohort.memberships[unsent]
    np.testing.assert_allclose(members.T @ without, members.T @ with_drugs, rtol=0.25)
    assert model.predict_proba(X[unsent])[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)


def test_more_starts_never_end_higher_and_a_short_fit_says_so(cohort):
    X, y = cohort.X[:600], cohort.y[:600]
    one, five = (SupervisedCP(14, n_init=n, random_state=0).fit(X, y).loss_curve_[-1] for n in (1, 5))
    assert five <= one
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert not SupervisedCP(8, max_iter=1, tol=1e-12).fit(X).converged_


def test_pins_keep_their_codes_and_seeds_only_start_there(cohort):
    planted = np.flatnonzero(cohort.components[0][0])
    stranger = int(cohort.components[0].sum(axis=0).argmin())
    lists = [[*planted[:2].tolist(), stranger], []]
    pinned = SupervisedCP(3, pinned=[lists]).fit(cohort.X[TRAIN]).components_
    assert set(np.flatnonzero(pinned[0][0])) == set(lists[0])
    assert pinned[1][0].any()
    seeded = SupervisedCP(3, seeds=[lists]).fit(cohort.X[TRAIN]).components_
    assert set(np.flatnonzero(seeded[0][0])) >= set(planted)

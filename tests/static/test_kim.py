from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.metrics import roc_auc_score

from phenoloom import InputError, KimCP
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.static import code_similarities
from phenoloom.static.clusters import spectral_clusters
from phenoloom.static.kim import best_stretch, descend_quartic
from phenoloom.static.similarity import normalised_cut
from phenoloom.synthetic.static import planted_cooccurrence


@pytest.fixture(scope="module")
def cohort():
    return planted_cooccurrence(1200, (80, 100), 12, seed=2)


@pytest.fixture(scope="module")
def similarity(cohort):
    codes = cohort.X[:500].presence()
    return code_similarities(codes.indptr, codes.indices, cohort.X.shape[1:], vector_size=32)


@pytest.mark.parametrize(("omega", "mu"), [(0, 0), (30, 0), (0, 1000), (30, 1000), (1, None), (None, None)])
def test_the_objective_never_rises(cohort, similarity, omega, mu):
    y = np.where(np.arange(1200) % 3, cohort.y, np.nan)
    model = KimCP(8, omega=omega, mu=mu, max_iter=25, tol=0, random_state=0).fit(cohort.X, y, similarity)
    assert (np.diff(model.loss_curve_) <= 1e-6 * model.loss_curve_[0]).all()
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def test_steps_on_a_code_factor_end_where_eq_14_vanishes():
    generator = np.random.default_rng(0)
    basis, target, columns = generator.random((3, 9)), generator.random((7, 3)), generator.random((7, 3))
    graph, gram = normalised_cut(generator.random((7, 7))), basis @ basis.T
    for _ in range(600):
        columns = descend_quartic(columns, gram, target, graph, mu=2.0)
    gradient = 2 * (columns @ gram - target) + 8 * (columns @ columns.T - graph.toarray()) @ columns
    assert columns.any()
    np.testing.assert_allclose(np.minimum(columns, gradient), 0, atol=1e-4)


@pytest.mark.parametrize("with_similarity", [False, True])
def test_the_defaults_end_near_a_long_run(cohort, similarity, with_similarity):
    data = cohort.X[:500], cohort.y[:500], similarity if with_similarity else None
    default, long = (
        KimCP(10, random_state=0).fit(*data),
        KimCP(10, max_iter=1500, tol=0, random_state=0).fit(*data),
    )
    assert default.n_iter_ < default.max_iter
    assert default.loss_curve_[-1] < 1.02 * long.loss_curve_[-1]
    assert default.loss_curve_[-1] < 0.95 * default.loss_curve_[0]


def test_stretching_ends_at_the_best_lengths():
    generator = np.random.default_rng(0)
    truth, costs = generator.random((12, 3)) ** 4, np.array([0, 0.1, 0.3])
    graph, stretch = sparse.csr_array(truth @ truth.T), np.ones(3)
    columns = truth * [0.2, 1, 5]
    for _ in range(50):
        stretch *= best_stretch(columns * stretch, graph, costs * stretch**2)

    def objective(squares):
        return np.square(graph.toarray() - columns * squares @ columns.T).sum() + costs @ squares

    best = optimize.minimize(objective, np.ones(3), bounds=[(0, None)] * 3, tol=1e-12)
    assert objective(stretch**2) == pytest.approx(best.fun, rel=1e-3)


def test_similarity_makes_short_and_distinct_phenotypes(cohort, similarity):
    plain, distinct = (KimCP(20, mu=mu, random_state=0).fit(cohort.X, None, similarity) for mu in (0, None))
    assert overlap(distinct.components_) < 0.8 * overlap(plain.components_)
    assert distinct.fit_score(cohort.X) > 0.8 * plain.fit_score(cohort.X)
    assert relative_length(distinct.components_) < relative_length(plain.components_)
    weights = np.hstack(distinct.components_)
    assert weights[weights > 0].min() >= 1e-3


def test_the_default_supervision_moves_phenotypes_towards_the_outcome(cohort):
    plain = KimCP(5, random_state=0).fit(cohort.X)
    off, default = (KimCP(5, omega=omega, random_state=0).fit(cohort.X, cohort.y) for omega in (0, None))
    np.testing.assert_array_equal(np.hstack(off.components_), np.hstack(plain.components_))
    assert default.omega_ == pytest.approx(cohort.X.squared_norm() / 1200, rel=0.01)
    assert np.abs(np.hstack(default.components_) - np.hstack(plain.components_)).max() > 0.05
    assert default.score(cohort.X, cohort.y) > off.score(cohort.X, cohort.y) + 0.01


def test_real_records_converge_to_distinct_phenotypes(public_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cohort = import_module("static_data").eicu_benchmark()
    X, sequences = cohort.X, cohort.sequences
    similarity = code_similarities(sequences.indptr, sequences.indices, X.shape[1:], vector_size=32)
    plain, distinct = (KimCP(mu=mu, random_state=0).fit(X, None, similarity) for mu in (0, None))
    assert 10 < distinct.n_iter_ < distinct.max_iter
    assert overlap(distinct.components_) < overlap(plain.components_) * 2 / 3
    assert relative_length(distinct.components_) < relative_length(plain.components_)


def test_shuffled_labels_predict_nothing(cohort):
    y = np.random.default_rng(0).integers(0, 2, 1200)
    model = KimCP(10, random_state=0).fit(cohort.X[:400], y[:400])
    assert roc_auc_score(y[400:], model.decision_function(cohort.X[400:])) == pytest.approx(0.5, abs=0.06)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("settings", [{"omega": 1e15}, {"mu": 1e15}, {"ridge": 1e15}, {"n_components": 150}])
def test_extreme_settings_are_finite(cohort, similarity, settings):
    model = KimCP(**{"n_components": 4, "max_iter": 10} | settings).fit(cohort.X, cohort.y, similarity)
    assert np.isfinite(model.predict_proba(cohort.X)).all()
    assert np.hstack(model.components_).any()


def test_word2vec_is_reproducible_and_finds_planted_neighbours(cohort, similarity):
    codes = cohort.X[:500].presence()
    again = code_similarities(codes.indptr, codes.indices, cohort.X.shape[1:], vector_size=32)
    for matrix, twin, truth in zip(similarity, again, cohort.components, strict=True):
        dense, together = matrix.toarray(), truth.T @ truth > 0
        np.testing.assert_array_equal(dense, twin.toarray())
        np.testing.assert_allclose(dense, dense.T)
        assert np.linalg.eigvalsh(dense)[-1] == pytest.approx(1)  # as Eq. 8 implies
        assert matrix.nnz <= 2 * len(dense) * int(np.log2(len(dense)))
        assert dense[together].mean() > 3 * dense[~together].mean()


def test_clusters_are_the_graphs_pieces():
    graph = normalised_cut(sparse.block_diag([np.ones((n, n)) for n in (3, 4, 5)]))
    clusters = {tuple(np.flatnonzero(row)) for row in spectral_clusters(graph, 3, seed=0)}
    assert clusters == {(0, 1, 2), (3, 4, 5, 6), (7, 8, 9, 10, 11)}


def test_a_users_own_similarity(small):
    own = small.components[0].T @ small.components[0]
    assert KimCP(4).fit(small.X, similarity=[own, None]).mu_ > 0
    for given, message in ([own], "list of 2"), ([own, own], "30 x 30"), ([own * np.nan, None], "NaN"):
        with pytest.raises(InputError, match=message):
            KimCP(4).fit(small.X, similarity=given)

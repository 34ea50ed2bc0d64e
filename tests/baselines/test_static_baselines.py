import pickle

import numpy as np
import pytest
from scipy.linalg import solve_sylvester
from sklearn.base import clone

from phenoloom import Cooccurrence, InputError, load_model
from phenoloom.baselines import Limestone, Marble, Rubik, marble
from phenoloom.baselines.rubik import sylvester
from phenoloom.core.cooccurrence import as_cooccurrence
from phenoloom.evaluate.distinctness import overlap
from phenoloom.evaluate.matching import match_static
from phenoloom.synthetic.static import planted_cooccurrence

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MODELS = [Rubik, Marble, Limestone]


def planted(bias, seed=0):
    """The dense mean of three phenotypes with codes of their own, beside a flat bias."""
    rng = np.random.default_rng(seed)
    codes = [np.kron(np.eye(3), np.ones(width)) * rng.uniform(1, 2, 3 * width) for width in (4, 5)]
    loadings = rng.exponential(size=(150, 3)) * (rng.random((150, 3)) < 0.5)
    return np.einsum("ir,rj,rk->ijk", loadings, *codes) + bias * rng.uniform(0.5, 1.5, (150, 1, 1)), codes


def test_rubik_lowers_its_objective_and_recovers_phenotypes_and_bias():
    tensor, codes = planted(bias=0.5)
    model = Rubik(3, random_state=0).fit(tensor)
    assert model.loss_curve_[-1] < 0.02 < model.loss_curve_[0]
    assert match_static(codes, model.components_)[2].min() > 0.99
    np.testing.assert_allclose(model.bias_[0], 12**-0.5, atol=0.02)
    assert model.fit_score(tensor) > 0.97


def test_orthogonality_parts_the_first_modes_codes():
    X = planted_cooccurrence(400, (20, 30), 5).X
    loose, strict = (
        Rubik(5, orthogonality=weight, bias=False, random_state=0).fit(X) for weight in (0, X.squared_norm())
    )
    assert overlap(strict.components_[:1]) < 0.03 < 0.1 < overlap(loose.components_[:1])
    assert not np.hstack(strict.bias_).any()


def test_guidance_holds_the_first_phenotype_to_its_profile():
    tensor, _ = planted(bias=0)
    profile = np.r_[1, 1, np.zeros(10)] / 2**0.5
    model = Rubik(3, known=[profile], guidance=1e7, bias=False, random_state=0).fit(tensor)
    assert model.components_[0][0] @ profile > 0.99
    with pytest.raises(InputError, match="profiles of 12 codes"):
        Rubik(3, known=[[1, 0]]).fit(tensor)


def test_the_low_rank_sylvester_solver_agrees_with_scipys():
    thin, root, right = (np.random.default_rng(0).normal(size=shape) for shape in [(9, 3), (3, 3), (9, 3)])
    curvature = root @ root.T + np.eye(3)
    np.testing.assert_allclose(
        sylvester(thin, curvature, right), solve_sylvester(thin @ thin.T, curvature, right)
    )


def test_limestone_descends_and_recovers_poisson_phenotypes():
    mean, codes = planted(bias=0)
    counts = np.random.default_rng(1).poisson(mean)
    model = Limestone(3, random_state=0).fit(counts)
    assert (np.diff(model.loss_curve_) <= 1e-4 * model.loss_curve_[0]).all()
    assert match_static(codes, model.components_)[2].min() > 0.99


def test_limestones_loss_is_the_divergence_of_the_dense_tensor():
    counts = np.random.default_rng(1).poisson(planted(bias=0.1)[0])
    model = Limestone(3, threshold=0, tol=1e-7, random_state=0).fit(counts)
    mean = np.einsum("ir,rj,rk->ijk", model.transform(counts), *model.components_)
    seen = counts > 0
    divergence = (counts[seen] * np.log(counts[seen] / mean[seen])).sum() - counts.sum() + mean.sum()
    assert model.loss_curve_[-1] == pytest.approx(divergence, rel=1e-3)


def test_marble_leaves_the_bias_out_of_its_phenotypes():
    mean, codes = planted(bias=0.1)
    counts = np.random.default_rng(1).poisson(mean)
    model = Marble(3, bias=0.1 * mean.size / mean.sum(), threshold=0.05, random_state=0).fit(counts)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    truth, found, similarity = match_static(codes, model.components_)
    assert similarity.min() > 0.99
    for rows, own in zip(model.components_, codes, strict=True):
        np.testing.assert_array_equal(rows[found] > 0, own[truth] > 0)
    assert all((bias > 0).all() for bias in model.bias_)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("sizes", [(15,), (15, 20), (10, 12, 14)])
def test_the_estimator_contract(kind, sizes, tmp_path):
    cohort = planted_cooccurrence(200, sizes, 3, codes_each=3, missing=0.1)
    X, model = cohort.X, kind(3, max_iter=60, random_state=0)
    memberships = model.fit(X, cohort.y).transform(X)
    assert [rows.shape for rows in model.components_] == [(3, size) for size in sizes]
    assert memberships.shape == (200, 3) and memberships.min() >= 0 < memberships.max()
    np.testing.assert_array_equal(clone(model).fit_transform(X), memberships)
    np.testing.assert_allclose(model.transform(X[[7, 3]]), memberships[[7, 3]], rtol=1e-4)
    assert model.hidden_scores(X)["average_precision"] > X.presence().mean()
    model.save(tmp_path / "model.npz")
    for copy in (load_model(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("rank", [1, 12, 40])
def test_any_rank_gives_a_finite_model(kind, rank):
    X = Cooccurrence.from_matrices(np.eye(4)[[0, 1, 2, 0, 1]], np.eye(3)[[0, 1, 2, 0, 0]])
    assert np.isfinite(kind(rank, random_state=0).fit_transform(X)).all()


def test_marble_refuses_a_tensor_that_it_could_not_hold(monkeypatch):
    monkeypatch.setattr(marble, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="sample of the patients"):
        Marble(3).fit(as_cooccurrence(planted(bias=1)[0]))

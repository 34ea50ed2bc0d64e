"""What scikit-learn and users expect of every static estimator, on good input and on awkward input."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from phenoloom import Cooccurrence, InputError, KimCP, NonNegativeCP, SupervisedCP, load_model
from phenoloom.engine.workers import Workers
from phenoloom.static import blocks
from phenoloom.synthetic.static import planted_cooccurrence

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MODELS = {
    "squared": NonNegativeCP(4, max_iter=30, tol=0, random_state=0),
    "poisson": NonNegativeCP(4, loss="poisson", max_iter=20, tol=0, random_state=0),
    "kim": KimCP(4, max_iter=20, tol=0, random_state=0),
    "supervised": SupervisedCP(4, random_state=0),
}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture
def many_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_SMALLEST", 100)
    monkeypatch.setattr(blocks, "_PER_CODE", 1)


def assert_same(first, second, X):
    np.testing.assert_array_equal(np.hstack(first.components_), np.hstack(second.components_))
    np.testing.assert_array_equal(first.transform(X), second.transform(X))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def assert_finite(model, X):
    assert np.isfinite(np.hstack(model.components_)).all()
    assert np.isfinite(model.transform(X)).all()
    assert np.isfinite(model.predict_proba(X)).all()
    assert 0 <= model.fit_score(X) <= 1


def test_shapes_order_and_scale(model, small):
    model.fit(small.X, small.y)
    assert [rows.shape for rows in model.components_] == [(4, 20), (4, 30)]
    assert (np.hstack(model.components_) >= 0).all()
    assert (np.diff(model.weights_) <= 0).all()
    squared_length = 1 if isinstance(model, SupervisedCP) else 2
    np.testing.assert_allclose(np.square(np.hstack(model.components_)).sum(axis=1), squared_length, rtol=1e-3)
    np.testing.assert_allclose(model.predict_proba(small.X).sum(axis=1), 1)
    assert model.score(small.X, small.y) > 0.6


def test_pickle_and_file_keep_the_model(model, small, tmp_path):
    model.fit(small.X, small.y).save(tmp_path / "model.npz")
    assert_same(model, pickle.loads(pickle.dumps(model)), small.X)
    assert_same(model, load_model(tmp_path / "model.npz"), small.X)
    with np.load(tmp_path / "model.npz") as archive:
        assert all(len(small.X) not in archive[name].shape for name in archive)


def test_a_refit_forgets_the_first(model, small):
    fresh = clone(model).fit(small.X, small.y)
    assert_same(model.fit(small.X[:100], small.y[:100]).fit(small.X, small.y), fresh, small.X)
    with pytest.raises(InputError, match="without an outcome"):
        model.fit(small.X).predict_proba(small.X)
    with pytest.raises(NotFittedError):
        clone(model).transform(small.X)


def test_seed_and_threads(model, small, many_blocks):
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    one, two = (clone(model).set_params(n_jobs=n).fit(small.X, small.y) for n in (1, 2))
    assert_same(one, two, small.X)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_fits_keep_the_engines_contract(model, small, many_blocks, monkeypatch):
    """Held blocks are out of the driver's reach, and they, the tasks and their arguments all pickle."""

    class Held:
        def __init__(self, held):
            self.pickles = [pickle.dumps(block) for block in held]

        def __len__(self):
            return len(self.pickles)

    def run(self, task, held, *shared):
        if not isinstance(held, Held):
            return [task(block, *shared) for block in copy.deepcopy(held)]
        results = []
        for index, stored in enumerate(held.pickles):
            block, (job, arguments) = pickle.loads(stored), pickle.loads(pickle.dumps((task, shared)))
            results.append(job(block, *arguments))
            held.pickles[index] = pickle.dumps(block)
        return results

    def add(self, *arguments):
        return [np.sum(parts, axis=0, dtype=np.float64) for parts in zip(*run(self, *arguments), strict=True)]

    expected = clone(model).fit(small.X, small.y).predict_proba(small.X)
    monkeypatch.setattr(
        Workers, "hold", lambda self, items, make=None: Held(map(make, items) if make else items)
    )
    monkeypatch.setattr(Workers, "map", run)
    monkeypatch.setattr(Workers, "sum", add)
    np.testing.assert_allclose(model.fit(small.X, small.y).predict_proba(small.X), expected, atol=1e-4)


def test_memberships_depend_on_the_patient_alone(model, small, many_blocks):
    memberships = model.fit_transform(small.X, small.y)
    for rows in (np.arange(300), np.random.default_rng(0).permutation(300), [7], [3, 3, 250]):
        np.testing.assert_array_equal(model.transform(small.X[rows]), memberships[rows])


def test_coordinates_score_as_matrices_do(model, small):
    X = small.X[np.flatnonzero(np.all([np.diff(matrix.indptr) for matrix in small.X.modes], axis=0))]
    cells = Cooccurrence.from_coo(*X.to_coo(), X.shape)
    np.testing.assert_allclose(model.fit(X).transform(cells), model.transform(X), atol=2e-3)
    assert clone(model).fit(cells).fit_score(X) == pytest.approx(model.fit_score(X), abs=0.03)


def test_pipeline_grid_search_and_frames(model, small):
    pipeline = make_pipeline(model, LogisticRegression())
    search = GridSearchCV(
        pipeline, {f"{pipeline.steps[0][0]}__n_components": [2, 4]}, scoring="roc_auc", cv=2
    )
    assert search.fit(small.X, small.y).best_score_ > 0.55
    assert GridSearchCV(model, {"n_components": [3]}, cv=2).fit(small.X, small.y).best_score_ > 0.55
    frame = model.set_output(transform="pandas").fit_transform(small.X, small.y)
    assert list(frame.columns) == [f"phenotype_{r}" for r in (1, 2, 3, 4)]
    assert model.predict_proba(small.X).shape == (300, 2)


def test_grid_search_in_two_processes(small):
    searches = [GridSearchCV(MODELS["supervised"], {"distinctness": [0.2]}, cv=2, n_jobs=n) for n in (1, 2)]
    assert searches[0].fit(small.X, small.y).best_score_ == searches[1].fit(small.X, small.y).best_score_


def test_scoring_a_saved_model_loads_no_compiler(small, tmp_path):
    SupervisedCP(3).fit(small.X.modes[0], small.y).save(tmp_path / "model.npz")
    code = (
        "import sys, numpy, phenoloom; phenoloom.load_model(sys.argv[1]).predict_proba(numpy.ones((1, 20)))"
    )
    subprocess.run([sys.executable, "-c", f"{code}; assert 'numba' not in sys.modules", tmp_path], check=True)


def test_empty_patients_and_unseen_codes(model, small):
    diagnoses, drugs = (matrix.toarray() for matrix in small.X.modes)
    diagnoses[:, 2] = diagnoses[5] = drugs[5] = 0
    training = Cooccurrence.from_matrices(diagnoses, drugs)
    memberships = model.fit_transform(training, small.y)
    assert memberships.shape == (300, 4)
    assert not memberships[5].any()
    assert not model.components_[0][:, 2].any()
    diagnoses[:7, 2] = 1
    new = Cooccurrence.from_matrices(diagnoses, drugs)
    assert model.unseen_codes(new) == [{2: 7}, {}]
    np.testing.assert_allclose(model.transform(new), memberships, atol=1e-6)


@pytest.mark.parametrize("rank", [1, 16, 70])
def test_any_rank_is_finite_and_names_useless_phenotypes(model, rank):
    cohort = planted_cooccurrence(40, (4, 5), 2, codes_each=2, n_ubiquitous=1, outcome_rate=0.4)
    model.set_params(n_components=rank).fit(cohort.X, cohort.y)
    assert_finite(model, cohort.X)
    empty = np.flatnonzero(~np.hstack(model.components_).any(axis=1))
    np.testing.assert_array_equal(model.empty_phenotypes_, empty)
    assert not model.transform(cohort.X)[:, empty].any()
    if rank == 70:
        assert len(empty) + len(model.twin_phenotypes_) > 0


@pytest.mark.parametrize(
    ("matrices", "y"),
    [
        ([np.eye(2), np.eye(2)], [0, 1]),
        ([np.ones((6, 1)), np.ones((6, 1))], [0, 1, 0, 0, 1, 0]),
        ([np.ones((30, 4)), np.ones((30, 3))], [1] + [0] * 29),
        ([np.eye(12)], [0, 1] + [np.nan] * 10),
        ([np.eye(9, 3) * 1e6, np.eye(9, 4) * 1e5], [0, 1, 1] * 3),
        ([np.random.default_rng(m).integers(0, 2, (40, 3)) for m in range(6)], [0, 1] * 20),
    ],
)
def test_tiny_and_degenerate_cohorts(model, matrices, y):
    X = Cooccurrence.from_matrices(*matrices)
    assert_finite(model.fit(X, y), X)


def test_single_masked_cells_are_refused_and_masked_rows_are_never_read(model, small):
    diagnoses, generator = small.X.modes[0].toarray(), np.random.default_rng(0)
    for cells in (diagnoses, np.ones((9, 4, 5))):
        with pytest.raises(InputError, match="cannot leave out single masked cells"):
            model.fit(np.ma.array(cells, mask=generator.random(cells.shape) < 0.1))
    mask = np.repeat(generator.random((300, 1)) < 0.1, 20, axis=1)
    fits = []
    for filling in (0, np.nan):
        masked = np.ma.array(np.where(mask, filling, diagnoses), mask=mask)
        fits.append(clone(model).fit(Cooccurrence.from_matrices(masked, small.X.modes[1]), small.y))
    assert_same(*fits, small.X)


def test_the_input_is_left_alone(model, small):
    before = pickle.dumps([(matrix.data, matrix.indices) for matrix in small.X.modes])
    model.fit(small.X, small.y).hidden_scores(small.X)
    assert pickle.dumps([(matrix.data, matrix.indices) for matrix in small.X.modes]) == before


def test_hidden_codes_favour_the_planted_rank(model):
    cohort = planted_cooccurrence(900, (30, 40), 6, n_ubiquitous=0)
    fits = [clone(model).set_params(n_components=rank).fit(cohort.X[:600]) for rank in (1, 6)]
    too_few, enough = (fit.hidden_scores(cohort.X[600:]) for fit in fits)
    assert enough["average_precision"] > too_few["average_precision"]


def test_faults_name_their_cause(model, small):
    with pytest.raises(InputError, match="n_components must be a whole number"):
        clone(model).set_params(n_components=0).fit(small.X)
    with pytest.raises(InputError, match="no patient has any code"):
        model.fit(sparse.csr_array((5, 4)))
    with pytest.raises(InputError, match="one class"):
        model.fit(small.X, np.zeros(300))
    with pytest.raises(InputError, match="join the domains"):
        model.fit(list(small.X.modes))
    with pytest.raises(InputError, match=r"\(20, 30\) codes, but X has \(30, 20\)"):
        model.fit(small.X).transform(Cooccurrence.from_matrices(*small.X.modes[::-1]))

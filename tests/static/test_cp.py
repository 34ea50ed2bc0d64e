import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning

from phenoloom import Cooccurrence, InputError, KimCP, NonNegativeCP, SupervisedCP
from phenoloom.evaluate.matching import match_static
from phenoloom.static import cp
from phenoloom.static.least_squares import backward_elimination, random_start
from phenoloom.synthetic.static import planted_cooccurrence


@pytest.mark.parametrize("shape", [(30, 8), (30, 5, 6), (12, 3, 4, 3)])
def test_losses_fall_and_are_the_dense_tensors(random_tensor, rebuild, shape):
    dense, X = random_tensor(shape)
    squared = NonNegativeCP(3, max_iter=150, tol=0, random_state=0).fit(X)
    error = np.linalg.norm(dense - rebuild(squared.transform(X), squared.components_)) / np.linalg.norm(dense)
    assert squared.n_iter_ == 150
    assert (np.diff(squared.loss_curve_) < 1e-6).all()
    assert squared.loss_curve_[-1] == pytest.approx(error, abs=1e-3)
    assert squared.fit_score(X) == pytest.approx(1 - error, abs=1e-5)
    np.testing.assert_allclose(squared.weights_, np.linalg.norm(squared.transform(X), axis=0), rtol=0.02)

    poisson = NonNegativeCP(3, loss="poisson", max_iter=300, tol=0, random_state=0).fit(X)
    divergence = kl_div(dense, rebuild(poisson.transform(X), poisson.components_)).sum()
    assert (np.diff(poisson.loss_curve_) < 1e-3).all()
    assert poisson.loss_curve_[-1] == pytest.approx(divergence, rel=0.01)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_an_exact_tensor_is_recovered(rebuild, loss):
    generator = np.random.default_rng(0)
    truth = [generator.random((3, size)) ** 4 for size in (10, 12)]
    dense = rebuild(generator.random((40, 3)) ** 2, truth)
    model = NonNegativeCP(3, loss=loss, n_init=3, max_iter=200, tol=0, random_state=0).fit(dense)
    assert match_static(truth, model.components_)[2].min() > 0.99


def test_the_best_of_several_starts_is_kept(small):
    settings = {"n_components": 7, "max_iter": 3, "tol": 0}
    shared = np.random.default_rng(0)  # gives single fits the starts that one fit draws in turn
    singles = [NonNegativeCP(**settings, random_state=shared).fit(small.X).loss_curve_[-1] for _ in range(6)]
    best = NonNegativeCP(**settings, n_init=6, random_state=0).fit(small.X).loss_curve_[-1]
    assert best == min(singles) < singles[0]


def test_the_worst_seed_beats_the_usual_random_start(monkeypatch):
    X = planted_cooccurrence(2000, (200, 220), 20, n_ubiquitous=0, comorbidity=0.2).X

    def errors():
        return [NonNegativeCP(20, random_state=seed).fit(X).loss_curve_[-1] for seed in range(5)]

    pruned = errors()
    monkeypatch.setattr(
        cp, "pruned_start", lambda _, X, known, generator: random_start(known, X.shape[1:], generator)
    )
    assert max(pruned) < np.median(errors())


@given(st.integers(2, 7), st.integers(0, 1), st.integers(0, 1000))
def test_elimination_drops_what_a_refit_would_miss_least(size, n_known, seed):
    generator = np.random.default_rng(seed)
    loadings, basis = generator.random((20, size)), generator.normal(size=(size, 30))
    data, kept = loadings @ basis, list(range(size))

    def error_without(dropped):
        return np.linalg.lstsq(basis[[r for r in kept if r != dropped]].T, data.T)[1].sum()

    while len(kept) > max(1, size // 2):
        kept.remove(min(kept[n_known:], key=error_without))
    assert backward_elimination(loadings.T @ loadings, basis @ basis.T, len(kept), n_known).tolist() == kept


@pytest.mark.parametrize("kind", [NonNegativeCP, KimCP])
def test_empty_slices_change_nothing(small, kind):
    """So many that whole blocks hold nothing else."""
    diagnoses, drugs = small.X.modes
    padded = Cooccurrence.from_matrices(
        sparse.vstack([diagnoses] * 100), sparse.vstack([drugs, sparse.csr_array((99 * 300, 30))])
    )
    alone, among = (
        kind(4, max_iter=30, tol=0, random_state=0).fit(X, np.resize(small.y, len(X)))
        for X in (small.X, padded)
    )
    np.testing.assert_allclose(among.loss_curve_, alone.loss_curve_, rtol=1e-5)
    np.testing.assert_allclose(among.transform(padded)[:300], alone.transform(small.X), atol=1e-5)
    assert not among.transform(padded)[300:].any()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["alive", "dead"], "holds text"),
        (np.array(["no", "yes"], object), "holds text"),
        ([0, 1, 2], "3 different"),
    ],
)
def test_labels_that_are_not_binary_are_ignored_aloud(small, labels, message):
    with pytest.warns(UserWarning, match=message):
        assert not hasattr(NonNegativeCP(2).fit(small.X, np.resize(labels, 300)), "coef_")


def test_stopping_early_warns(small):
    with pytest.warns(ConvergenceWarning, match="after 2 sweeps"):
        NonNegativeCP(4, max_iter=2).fit(small.X)


def test_memory_follows_the_codes_not_the_cells():
    X = Cooccurrence.from_matrices(*[np.ones((3, 400))] * 5)
    assert X.nnz == 3 * 400**5
    assert NonNegativeCP(1).fit(X).fit_score(X) > 0.99
    with pytest.raises(InputError, match="Poisson loss visits each non-zero cell"):
        NonNegativeCP(1, loss="poisson").fit(X)


@pytest.mark.parametrize("model", [NonNegativeCP(4), NonNegativeCP(4, loss="poisson"), SupervisedCP(4)])
def test_pinned_and_seeded_phenotypes_come_first(model):
    small = planted_cooccurrence(500, (30, 40), 4, n_ubiquitous=0)
    lists = [[np.flatnonzero(rows[r]).tolist() for rows in small.components] for r in (2, 0)]
    pinned, seeded = [lists[0][0][:2], []], [lists[1][0][:2], lists[1][1][:1]]
    model.set_params(pinned=[pinned], seeds=[seeded], random_state=0).fit(small.X, small.y)
    assert np.flatnonzero(model.components_[0][0]).tolist() == pinned[0]
    assert model.components_[1][0].any()
    assert match_static([small.components[0][[0]]], [model.components_[0][[1]]])[2] > 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pinned": [[[0], [99]]]}, "code 99 in mode 1"),
        ({"seeds": [[0, 1]]}, "2 lists of code positions"),
        ({"seeds": [[[], []]]}, "lists no code"),
        ({"pinned": [[[0], [0]]] * 3}, "n_components is 2"),
        ({"loss": "huber"}, "'squared' or 'poisson'"),
    ],
)
def test_bad_settings(small, settings, message):
    with pytest.raises(InputError, match=message):
        NonNegativeCP(2, **settings).fit(small.X)

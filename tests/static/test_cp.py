import numpy as np
import pytest
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning

from phenoloom import Cooccurrence, InputError, NonNegativeCP, SupervisedCP
from phenoloom.evaluate.static_match import match_static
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


def test_more_starts_never_fit_worse(small):
    one, four = (NonNegativeCP(7, n_init=n, random_state=0).fit(small.X).loss_curve_[-1] for n in (1, 4))
    assert four <= one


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

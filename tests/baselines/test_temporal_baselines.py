import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import kl_div, xlogy
from sklearn.base import clone

from phenoloom import InputError, Sequences, SWoTTeD, load_model
from phenoloom.baselines import CNTF, PARAFAC2, SWIFT, LogPar, extra
from phenoloom.baselines.logpar import UnlabelledLoss, penalties
from phenoloom.baselines.steps import Steps
from phenoloom.baselines.transport import Transport, cosine_costs
from phenoloom.evaluate.matching import match_weights
from phenoloom.synthetic.temporal import planted_sequences

PHENOTYPES = np.kron(np.eye(3), [1.0, 0.8, 0.6, 0.9])  # (3, 12)
QUICK = {
    "CNTF": (CNTF(3, hidden_size=8, max_iter=14), "torch"),
    "CNTF without LSTM": (CNTF(3, beta=0, max_iter=14), "numpy"),
    "LogPar": (LogPar(3, max_iter=60), "numpy"),
    "PARAFAC2": (PARAFAC2(3, max_iter=8), "tensorly"),
    "SWIFT": (SWIFT(3, max_iter=10), "numpy"),
}


@pytest.fixture(params=QUICK)
def model(request):
    model, library = QUICK[request.param]
    pytest.importorskip(library, reason=f"{library} is in the baselines extra")
    return clone(model).set_params(random_state=0)


@pytest.fixture(scope="module")
def stays():
    return planted_sequences(60, 12, 3, 1, n_steps=(1, 8)).X


def recovery(model):
    return match_weights(PHENOTYPES[:, :, None], model.components_)[2].min()


def test_cntf_descends_and_recovers_poisson_phenotypes():
    rng = np.random.default_rng(0)
    X = [rng.poisson(PHENOTYPES.T @ rng.gamma(0.5, 4, (3, length))) for length in rng.integers(1, 9, 80)]
    model = CNTF(3, beta=0, random_state=0).fit(X)
    assert (np.diff(model.loss_curve_) < 1e-4).all()
    assert recovery(model) > 0.99
    divergences = [
        kl_div(x, m + 1e-12).sum() / x.shape[1] for x, m in zip(X, model.reconstruct(X), strict=True)
    ]
    assert model.loss_curve_[-1] == pytest.approx(np.mean(divergences), rel=0.01)


def test_cntfs_lstm_learns_pathways_that_follow_a_rule_and_not_others():
    torch = pytest.importorskip("torch", reason="torch is in the baselines extra")
    rng, state = np.random.default_rng(0), torch.get_rng_state()
    cycles = [(rng.integers(3) + np.arange(length)) % 3 for length in rng.integers(2, 9, 100)]
    losses = []
    for order in (cycles, [rng.integers(3, size=len(cycle)) for cycle in cycles]):
        X = [(PHENOTYPES[phenotypes].T > 0) * 1.0 for phenotypes in order]
        model = CNTF(3, beta=1, hidden_size=16, batch_size=20, random_state=0).fit(X)
        assert recovery(model) > 0.97
        losses.append(model.loss_curve_)
    assert losses[0][-1] < 0.3 * losses[0][10]
    assert losses[0][-1] < 0.5 * losses[1][-1]
    assert torch.equal(state, torch.get_rng_state())


def test_logpar_lowers_its_objective_and_recovers_logistic_phenotypes():
    rng = np.random.default_rng(0)
    chances = np.tanh(3 * PHENOTYPES.T @ (rng.random((200, 3, 8)) < 0.2) / 2)
    model = LogPar(3, random_state=0).fit(rng.random(chances.shape) < chances)
    assert model.loss_curve_[-1] < 0.2 * model.loss_curve_[0]
    assert recovery(model) > 0.95


def test_logpars_loss_and_gradients_agree_with_the_formulas(stays):
    X = stays[:6].hide(np.array([0, 1]), np.array([2, Sequences.WHOLE_STEP]), np.array([0, 0]))
    steps, rng, cells = Steps.of(X), np.random.default_rng(0), np.hstack(X.to_arrays()).T
    loss = UnlabelledLoss(steps, np.array([0.01, 0.1]), np.zeros(6, dtype=int))

    def slow(flat):
        p = np.tanh(flat.reshape(cells.shape) / 2)
        negative = 0.1 * -np.log(1 - p[cells == 0]).sum() - 0.01 * -np.log(1 - p[cells == 1]).sum()
        return 0.01 * -np.log(p[cells == 1]).sum() + max(negative, 0)

    scores = rng.uniform(0.2, 2, cells.shape)
    value, gradient = loss(scores.copy())
    assert value == pytest.approx(slow(scores.ravel()))
    np.testing.assert_allclose(gradient.ravel(), approx_fprime(scores.ravel(), slow), atol=1e-5)

    U, rest = rng.random((len(cells), 2)), (np.eye(2), 0.1, 0.01)
    numeric = approx_fprime(U.ravel(), lambda flat: penalties(steps, flat.reshape(U.shape), *rest)[0])
    np.testing.assert_allclose(penalties(steps, U, *rest)[1].ravel(), numeric, atol=1e-4)


def test_parafac2_descends_and_recovers_its_own_model_in_new_stays():
    pytest.importorskip("tensorly", reason="tensorly is in the baselines extra")
    rng = np.random.default_rng(0)
    # Pathways on steps of their own are non-negative and orthogonal, as the model asks.
    turns = [rng.permutation(length) % 3 == np.arange(3)[:, None] for length in rng.integers(3, 10, 60)]
    X = [PHENOTYPES.T @ (own * rng.uniform(0.5, 2, own.shape) * rng.uniform(0.2, 3, (3, 1))) for own in turns]
    model = PARAFAC2(3, random_state=0).fit(X[:40])
    assert model.loss_curve_[-1] < 0.02 < model.loss_curve_[0]
    assert recovery(model) > 0.98
    assert model.fit_score(X[40:]) > 0.95


def test_swift_descends_and_recovers_cp_phenotypes():
    rng = np.random.default_rng(0)
    loadings = rng.gamma(2, 2, (50, 3)) * (rng.random((50, 3)) < 0.5)
    X = rng.poisson(np.einsum("ir,rj,rt->ijt", loadings, PHENOTYPES, rng.uniform(0.2, 1, (3, 6))))
    model = SWIFT(3, random_state=0).fit(X)
    assert model.loss_curve_[-1] < model.loss_curve_[1] and np.diff(model.loss_curve_[1:]).max() < 1
    assert recovery(model) > 0.95


def test_transport_agrees_with_optimising_the_whole_plan():
    counts, masses = np.array([[2.0, 0, 1]]), np.array([[0.5, 1, 3]])
    costs = cosine_costs(np.random.default_rng(0).random((4, 3)), 1)

    def objective(flat):
        plan = flat.reshape(3, 2)  # nothing arrives where there is no count
        margins = kl_div(plan.sum(axis=1), masses[0]).sum() + kl_div(plan.sum(axis=0), [2, 1]).sum()
        return (costs[:, [0, 2]] * plan).sum() + xlogy(plan, plan).sum() / 5 + 2 * margins

    best = minimize(objective, np.ones(6), bounds=[(1e-9, None)] * 6, tol=1e-14)
    arrivals = np.zeros((1, 3))
    assert Transport(counts, 1, costs, 2, 5).move(masses, arrivals, 30) == pytest.approx(best.fun, abs=1e-5)
    np.testing.assert_allclose(arrivals[0], best.x.reshape(3, 2).sum(axis=1), atol=1e-3)


def test_the_interface_is_swotteds(model, stays, tmp_path):
    y = np.arange(60) % 2
    memberships = model.fit(stays, y).transform(stays)
    assert model.components_.shape == (3, 12, 1) and model.components_.min() >= 0
    assert [w.shape for w in model.pathways(stays)] == [(3, n) for n in stays.lengths]
    assert [m.shape for m in model.reconstruct(stays)] == [(12, n) for n in stays.lengths]
    assert model.forecast(stays).shape == (60, 12) and 0 < model.fit_score(stays) <= 1
    assert not memberships[np.diff(stays.offsets) == 0].any()
    np.testing.assert_array_equal(clone(model).fit_transform(stays.to_arrays()), memberships)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.npz").predict_proba(stays), model.predict_proba(stays)
    )


def test_a_stays_memberships_do_not_depend_on_the_others(model, stays):
    model.fit(stays[stays.lengths < 7])
    rows = [int(stays.lengths.argmax()), int(np.argsort(stays.lengths)[30])]
    whole = model.transform(stays)
    for row in rows:
        np.testing.assert_allclose(model.transform(stays[[row]])[0], whole[row], rtol=0.02, atol=1e-3)


def test_masked_cells_change_nothing(model, stays):
    arrays = stays.to_arrays()
    mask = [np.random.default_rng(0).random(x.shape) > 0.2 for x in arrays]
    mask[0] = np.zeros(stays.lengths[0], dtype=bool)
    filled = (
        [np.where(seen, x, filler) for x, seen in zip(arrays, mask, strict=True)] for filler in (0, np.nan)
    )
    np.testing.assert_array_equal(*(clone(model).fit(X, mask=mask).components_ for X in filled))


def test_the_hidden_cells_are_swotteds_and_are_predicted_better_than_by_chance(model):
    rng = np.random.default_rng(0)
    X = PHENOTYPES.T @ (rng.random((60, 3, 1)) < rng.choice([0, 0.6], (60, 3, 6))) > 0
    ours, theirs = (each.fit(X).predict_hidden(X, seed=3) for each in (SWoTTeD(3, 1, random_state=0), model))
    np.testing.assert_array_equal(ours[:3], theirs[:3])
    assert model.hidden_scores(X)["average_precision"] > 1.5 * X.mean()


def test_the_forecast_learns_what_follows_what():
    X = [(PHENOTYPES[(first + np.arange(5)) % 3].T > 0) * 1.0 for first in range(60)]
    forecast = CNTF(3, beta=0, random_state=0).fit(X).forecast([x[:, :4] for x in X])
    np.testing.assert_allclose(forecast, [x[:, 4] for x in X], atol=0.15)


def test_bad_input_is_named(stays, monkeypatch):
    with pytest.raises(InputError, match="0 or 1, not 2"):
        LogPar().fit(np.full((2, 3, 4), 2))
    with pytest.raises(InputError, match="13 phenotypes in 12 codes"):
        PARAFAC2(13).fit(stays)
    with pytest.raises(InputError, match="no event"):
        SWIFT().fit(np.zeros((2, 3, 4)))
    with pytest.raises(InputError, match="3 codes, and the model 12"):
        LogPar(max_iter=1).fit(stays).transform(np.ones((2, 3, 4)))
    with pytest.raises(InputError, match="36,000,000 cells in memory"):
        SWIFT().fit(np.ones((6000, 2, 2)))
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    for model in (CNTF(3), PARAFAC2(3)):
        with pytest.raises(InputError, match=r'pip install "phenoloom\[baselines\]"'):
            model.fit(stays)


def test_a_saved_model_is_used_without_the_extra(stays, tmp_path):
    CNTF(3, beta=0).fit(stays).set_params(beta=1.0).save(tmp_path / "model.npz")
    script = (
        "import sys, numpy, phenoloom; phenoloom.load_model(sys.argv[1]).transform(numpy.ones((1, 12, 2)));"
        "assert not {'torch', 'tensorly'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.npz"], check=True)

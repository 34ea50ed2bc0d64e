from copy import deepcopy

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from phenoloom import InputError, SWoTTeD, load_model
from phenoloom.evaluate.temporal_metrics import fit_p
from phenoloom.synthetic.temporal import ordered_treatments, planted_sequences


def held_out_auc(model, X, y):
    return roc_auc_score(y[1000:], model.fit(X[:1000], y[:1000]).predict_proba(X[1000:])[:, 1])


@pytest.fixture(scope="module")
def ordered():
    X, y = ordered_treatments(2_000)
    return SWoTTeD(6, random_state=0).fit(X[:1000], y[:1000]), X[1000:], y[1000:]


def test_the_order_of_two_treatments_carries_the_risk(ordered):
    model, X, y = ordered
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.95
    assert np.argwhere(model.components_[model.coef_.argmax()]).tolist() == [[28, 0], [29, 1]]
    assert model.from_outcome_.tolist() == [True] + [False] * 5
    found = model.occurrences(X)
    assert found.stays[found.phenotypes == 0].tolist() == np.flatnonzero(y).tolist()
    np.testing.assert_allclose(model.start_profile(X).sum(axis=1), model.transform(X).sum(axis=0), rtol=0.01)


def test_shuffled_labels_shape_nothing_and_score_a_half():
    X, y = ordered_treatments(3_000)
    model = SWoTTeD(6, random_state=0)
    assert held_out_auc(model, X, np.random.default_rng(0).permutation(y)) == pytest.approx(0.5, abs=0.04)
    np.testing.assert_array_equal(model.components_, SWoTTeD(6, random_state=0).fit(X[:1000]).components_)


def test_the_score_is_the_auc_and_the_risks_take_a_mask(ordered):
    model, X, y = ordered
    assert model.score(X, y) == roc_auc_score(y, model.decision_function(X))
    assert model.score(X) < 0
    stays, cases = X[y == 1].to_arrays(), X[y == 1]
    mask = [np.broadcast_to(np.arange(30)[:, None] < 29, stay.shape) for stay in stays]
    assert (
        model.predict_proba(stays, mask=mask)[:, 1].mean()
        < 0.2
        < 0.8
        < model.predict_proba(cases)[:, 1].mean()
    )


def test_a_new_window_changes_nothing_until_the_next_fit(ordered):
    model, X, _ = ordered
    np.testing.assert_array_equal(deepcopy(model).set_params(window=1).transform(X), model.transform(X))


def test_empty_phenotypes_are_reported(ordered):
    assert not len(ordered[0].empty_phenotypes_)
    model = SWoTTeD(3, alpha=1e9, random_state=0).fit(ordered_treatments(120)[0])
    assert model.empty_phenotypes_.tolist() == [0, 1, 2]


def test_phenotypes_that_already_predict_are_all_kept():
    data = planted_sequences(1_500, 40, start_rate=0.1)
    y = np.random.default_rng(0).random(1_500) < np.where(data.starts[:, 0].any(axis=1), 0.6, 0.1)
    model = SWoTTeD(4, random_state=0)
    assert held_out_auc(model, data.X, y) > 0.7
    assert fit_p(data.phenotypes, model.components_) > 0.98


def test_the_risk_at_a_step_sees_nothing_later(ordered):
    model, X, y = ordered
    risks, early = model.risk_by_step(X), model.risk_by_step(X.first(4))
    np.testing.assert_array_equal(np.array(risks)[:, :4], early)
    np.testing.assert_allclose(np.array(risks)[:, -1], model.predict_proba(X)[:, 1])
    aucs = [roc_auc_score(y, step) for step in np.transpose(risks)]
    assert aucs[0] < 0.65 < 0.95 < aucs[-1]


def test_unlabelled_stays_and_groups_are_accepted():
    X, y = ordered_treatments(600)
    labels = np.where(np.arange(600) % 3, y, np.nan)
    model = SWoTTeD(4, random_state=0)
    np.testing.assert_array_equal(
        model.fit_transform(X, labels, groups=np.arange(600) // 2), model.transform(X)
    )
    assert roc_auc_score(y[::3], model.predict_proba(X[::3])[:, 1]) > 0.95
    with pytest.raises(InputError, match="groups"):
        model.fit(X, y, groups=[1, 2])
    with pytest.raises(InputError, match="without an outcome"):
        model.fit(X).predict_proba(X)


def test_a_saved_model_keeps_its_outcome_lengths_and_gaps(tmp_path):
    X, y = ordered_treatments(400)
    model = SWoTTeD(5, 4, learn_lengths=True, max_gap=1, random_state=0).fit(X, y)
    model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.lengths_, model.lengths_)
    for method in ("transform", "predict_proba", "forecast"):
        np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))

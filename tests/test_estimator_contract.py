"""What scikit-learn and users expect of an estimator of either family."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from phenoloom import InputError, KimCP, NonNegativeCP, OrderedSWoTTeD, SupervisedCP, SWoTTeD, load_model
from phenoloom.static.base import StaticModel
from phenoloom.synthetic.static import planted_cooccurrence
from phenoloom.synthetic.temporal import ordered_treatments


@pytest.fixture(scope="module", params=[NonNegativeCP, KimCP, SupervisedCP, SWoTTeD, OrderedSWoTTeD])
def fitted(request):
    if issubclass(request.param, StaticModel):
        cohort = planted_cooccurrence(300, n_components=4)
        X, y = cohort.X, cohort.y
    else:
        X, y = ordered_treatments(300, 60, 8)
    return request.param(4, random_state=0).fit(X, y), X, y


def test_each_patient_has_a_membership_in_each_named_phenotype(fitted):
    model, X, _ = fitted
    memberships = model.transform(X)
    assert memberships.shape == (len(X), len(model.get_feature_names_out())) == (300, 4)
    assert memberships.min() >= 0 and memberships.any()


def test_scores_depend_on_the_patient_alone(fitted):
    model, X, _ = fitted
    rows = np.arange(200, 0, -7)
    np.testing.assert_allclose(model.transform(X[rows]), model.transform(X)[rows], rtol=1e-4, atol=1e-6)


def test_a_pickle_a_file_and_a_refitted_clone_score_alike(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.npz")
    for copy in (
        pickle.loads(pickle.dumps(model)),
        load_model(tmp_path / "model.npz"),
        clone(model).fit(X, y),
    ):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_the_score_with_an_outcome_is_the_auc(fitted):
    model, X, y = fitted
    assert model.score(X, y) == pytest.approx(roc_auc_score(y, model.predict_proba(X)[:, 1]), abs=1e-3)


def test_a_clone_is_unfitted_and_checks_its_parameters_at_fit(fitted):
    model, X, _ = fitted
    with pytest.raises(NotFittedError):
        clone(model).transform(X)
    with pytest.raises(InputError, match="n_components"):
        clone(model).set_params(n_components=0).fit(X)

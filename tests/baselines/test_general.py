"""The general-purpose methods give what their libraries give, and are not misled by hidden codes."""

import numpy as np
import pytest
from sklearn import cluster, decomposition

from phenoloom import InputError
from phenoloom.baselines import general
from phenoloom.synthetic.static import planted_cooccurrence


@pytest.fixture(scope="module")
def X():
    return planted_cooccurrence(400, (20, 30), 4, codes_each=4, n_ubiquitous=0).X


@pytest.fixture(scope="module")
def presence(X):
    return X.presence().astype(float)


@pytest.fixture(params=[general.NMF, general.LDA, general.KMeans, general.LatentClasses])
def kind(request):
    if request.param is general.LatentClasses:
        pytest.importorskip("stepmix", reason="StepMix is an extra")
    return request.param


def test_memberships_are_scikit_learns(X, presence):
    nmf = decomposition.NMF(4, init="nndsvda", random_state=0).fit(presence).transform(presence)
    np.testing.assert_allclose(general.NMF(4, random_state=0).fit(X).transform(X), nmf, atol=1e-6)
    shares = decomposition.LatentDirichletAllocation(4, random_state=0).fit_transform(presence)
    np.testing.assert_allclose(
        general.LDA(4, random_state=0).fit(X).transform(X), shares * presence.sum(axis=1)[:, None]
    )
    labels = cluster.KMeans(4, n_init=10, random_state=0).fit_predict(presence)
    for soft in (False, True):
        memberships = general.KMeans(4, soft=soft, random_state=0).fit(X).transform(X)
        np.testing.assert_array_equal(memberships.argmax(axis=1), labels)


def test_memberships_are_stepmixs(X, presence):
    library = pytest.importorskip("stepmix.stepmix", reason="StepMix is an extra")
    model = library.StepMix(4, measurement="binary", abs_tol=1e-4, random_state=0, progress_bar=0)
    posteriors = model.fit(presence.toarray()).predict_proba(presence.toarray())
    np.testing.assert_allclose(
        general.LatentClasses(4, random_state=0).fit(X).transform(X), posteriors, atol=1e-8
    )


def test_hidden_codes_are_predicted_at_their_rate(kind, X, presence):
    model = kind(4, random_state=0).fit(X)
    shown = np.arange(50) % 3 > 0
    expected = model._loadings((presence * shown).tocsr(), shown) @ model.profiles_
    assert expected[:, ~shown].mean() == pytest.approx(presence[:, ~shown].mean(), rel=0.15)
    single = kind(1, random_state=0).fit(X)
    assert model.hidden_scores(X)["average_precision"] > 0.1 + single.hidden_scores(X)["average_precision"]


def test_a_stay_without_codes_is_scored(kind, X):
    assert np.isfinite(kind(4, random_state=0).fit(X.presence()).transform(np.zeros((1, 50)))).all()


def test_limits_are_named(X, monkeypatch):
    with pytest.raises(InputError, match="cannot exceed the 50"):
        general.NMF(51).fit(X)
    pytest.importorskip("stepmix", reason="StepMix is an extra")
    monkeypatch.setattr(general, "MAX_DENSE_CELLS", 100)
    with pytest.raises(InputError, match="20,000 cells"):
        general.LatentClasses(2).fit(X)

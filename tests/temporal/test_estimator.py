import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from phenoloom import InputError, SWoTTeD
from phenoloom.evaluate.temporal_metrics import fit_x, fit_x_capped
from phenoloom.synthetic.temporal import planted_sequences, with_noise
from phenoloom.temporal.window_geometry import WindowGeometry
from tests.temporal import slow

X = with_noise(planted_sequences(200, n_steps=(1, 12)).X, added=0.1)


@pytest.fixture(scope="module")
def model():
    return SWoTTeD(4, random_state=0).fit(X)


def test_the_result_depends_on_the_seed_alone():
    large = with_noise(planted_sequences(1_500, 60, 8).X, added=0.2)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    one, two = (SWoTTeD(8, n_rounds=2, random_state=3, n_jobs=n_jobs).fit(large) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.components_, two.components_)
    np.testing.assert_array_equal(one.transform(large), two.transform(large))
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_stay_is_scored_alike_in_any_company(model):
    rows = np.random.default_rng(0).permutation(200)[:37]
    for method in (model.transform, model.forecast):
        np.testing.assert_array_equal(method(X[rows]), method(X)[rows])
        np.testing.assert_array_equal(method(X[7]), method(X)[[7]])


def test_every_form_of_input_gives_the_same_model():
    regular = planted_sequences(100).X
    forms = regular, regular.to_arrays(), np.stack(regular.to_arrays()), np.stack(regular.to_arrays()) > 0
    first, *others = (SWoTTeD(4, random_state=0).fit(form).components_ for form in forms)
    for other in others:
        np.testing.assert_array_equal(first, other)


def test_the_reconstruction_is_the_convolution(model):
    stays, rebuilt = X.to_arrays(), model.reconstruct(X)
    for stay, pathway, found in zip(stays, model.pathways(X), rebuilt, strict=True):
        assert pathway.shape == (4, max(stay.shape[1] - 2, 1))
        expected = slow.convolve(WindowGeometry(3), model.components_, pathway[:, None], stay.shape[1])
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert model.fit_score(X) == pytest.approx(fit_x(stays, rebuilt), abs=1e-5)
    assert model.fit_score(X, capped=True) == pytest.approx(fit_x_capped(stays, rebuilt), abs=1e-5)


def test_stays_shorter_than_the_window_are_fitted_and_scored():
    data = planted_sequences(400, n_steps=(1, 3))
    memberships = SWoTTeD(4, random_state=0).fit_transform(data.X)
    for length in (1, 2, 3):
        assert memberships[(data.X.lengths == length) & data.starts.any(axis=(1, 2))].sum(axis=1).min() > 0


def test_an_empty_stay_or_code_keeps_its_row_at_zero():
    stays = [np.vstack([stay, np.zeros(stay.shape[1])]) for stay in X.to_arrays()] + [np.zeros((21, 5))]
    model = SWoTTeD(4, random_state=0).fit(stays)
    assert not model.components_[:, -1].any()
    assert not model.transform(stays)[-1].any()


def test_what_masked_cells_hold_does_not_matter():
    stays = np.stack(planted_sequences(100).X.to_arrays())
    mask = np.random.default_rng(0).random(stays.shape) < 0.8
    first, *others = (
        SWoTTeD(4, random_state=0).fit(np.where(mask, stays, filler), mask=mask).components_
        for filler in (0, 999, np.nan)
    )
    assert first.max() > 0.9
    for other in others:
        np.testing.assert_array_equal(first, other)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "nan"), (-1, "-1"), (5, "Bernoulli")])
def test_a_bad_value_is_refused_by_patient_and_code(value, cause):
    stays = np.zeros((4, 5, 6))
    stays[2, 3, 1] = value
    with pytest.raises(InputError, match=f"patient 2, code 3.*{cause}"):
        SWoTTeD(2).fit(stays)


@pytest.mark.parametrize(
    "parameters",
    [{"n_components": 0}, {"window": 2.5}, {"loss": "l1"}, {"alpha": -1}, {"window": 30, "max_gap": 3}],
    ids=str,
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        SWoTTeD(**parameters).fit(X)


def test_other_codes_and_no_events_are_refused(model):
    with pytest.raises(InputError, match="7 codes"):
        model.transform(np.ones((1, 7, 3)))
    with pytest.raises(InputError, match="no event"):
        SWoTTeD().fit(np.zeros((3, 4, 5)))


@given(
    slow.seeds,
    st.fixed_dictionaries(
        {
            "n_components": st.sampled_from([1, 3, 40]),
            "window": st.sampled_from([1, 3, 15]),
            "loss": st.sampled_from(["bernoulli", "poisson", "squared"]),
            "alpha": st.sampled_from([0, 1, 1e9]),
            "beta": st.sampled_from([None, 1e9]),
            "bounded": st.booleans(),
            "background": st.booleans(),
            "learn_lengths": st.booleans(),
            "max_gap": st.integers(0, 1),
        }
    ),
)
def test_any_settings_give_finite_results(seed, parameters):
    stays = slow.random_case(seed, WindowGeometry(1), counts=parameters["loss"] != "bernoulli").X
    if not (stays.values > 0).any():
        return
    y = np.arange(len(stays)) % 2 if len(stays) > 1 else None
    model = SWoTTeD(**parameters, n_rounds=2, random_state=seed).fit(stays, y)
    results = [model.components_, model.transform(stays), model.forecast(stays), model.start_profile(stays)]
    for result in results + ([] if y is None else [model.predict_proba(stays)]):
        assert np.isfinite(result).all()
        assert (result >= 0).all()


def test_it_is_a_scikit_learn_estimator(model):
    np.testing.assert_array_equal(clone(model).fit(X[:50]).fit_transform(X), model.transform(X))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))
    frame = clone(model).set_output(transform="pandas").fit_transform(X)
    assert list(frame.columns) == [f"phenotype_{r}" for r in range(1, 5)]
    y = X.lengths > 6
    assert make_pipeline(clone(model), LogisticRegression()).fit(X, y).score(X, y) > 0.8


def test_a_grid_search_finds_the_window():
    regular = planted_sequences(300, 40).X
    search = GridSearchCV(SWoTTeD(4, random_state=0), {"window": [1, 3]}, cv=2, n_jobs=2).fit(regular)
    assert search.best_params_ == {"window": 3}

"""Our Cox regression and scores against statsmodels, lifelines and slow, obvious loops."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy import sparse
from statsmodels.duration.hazard_regression import PHReg

from phenoloom.core.errors import InputError
from phenoloom.outcomes.concordance import concordance_influence
from phenoloom.outcomes.cox import RiskSets, censoring_survival
from phenoloom.outcomes.intervals import Z
from phenoloom.outcomes.time_to_event import TimeToEvent

pytestmark = pytest.mark.filterwarnings("ignore:::lifelines")
FLAT = np.zeros(3), np.full(3, 1e-9)


def sample(n=300, death_rate=0.0, ties=False, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    clocks = rng.exponential(size=(3, n)) / np.array(
        [np.exp(X @ [0.7, -0.4, 0]), *np.full((2, n), [[0.6], [death_rate + 1e-12]])]
    )
    times, first = clocks.min(axis=0), clocks.argmin(axis=0)
    return X, TimeToEvent((first == 0) * 1.0, np.ceil(8 * times) / 8 if ties else times, first == 2, 0.5)


def frame(X, outcome):
    return pd.DataFrame(X, columns=list("abc")).assign(time=outcome.times, event=outcome.events)


@pytest.mark.parametrize("ties", [False, True])
def test_cox_regression_is_that_of_statsmodels_and_lifelines(ties):
    X, outcome = sample(ties=ties)
    coef, hessian, loss = RiskSets(outcome.times, outcome.events).newton(X, *FLAT)
    first = PHReg(outcome.times, X, outcome.labels, ties="efron").fit()
    second = CoxPHFitter().fit(frame(X, outcome), "time", "event")
    for params, errors in ((first.params, first.bse), (second.params_, second.standard_errors_)):
        np.testing.assert_allclose(coef, params, atol=1e-3)
        np.testing.assert_allclose(np.sqrt(np.diag(np.linalg.inv(hessian))), errors, rtol=1e-3)
    assert loss == pytest.approx(-second.log_likelihood_)


def test_risks_at_the_horizon_and_the_sparse_ridge_are_those_of_lifelines():
    X, outcome = sample()
    theirs = CoxPHFitter().fit(frame(X, outcome), "time", "event")
    fit, last = outcome.posterior(X, *FLAT), outcome.times[outcome.times <= 0.5].max()
    survival = theirs.predict_survival_function(frame(X, outcome), [last]).to_numpy()[0]
    np.testing.assert_allclose(outcome.risk(X @ fit.coef + fit.intercept), 1 - survival, atol=1e-3)
    spread = X.std(axis=0, ddof=1)  # lifelines penalises standardised columns, by the mean log likelihood
    ridge = CoxPHFitter(penalizer=0.1).fit(frame(X / spread, outcome), "time", "event").params_
    ours = RiskSets(outcome.times, outcome.events).ridge(sparse.csr_array(X / spread), 1 / 30, np.zeros(3))
    np.testing.assert_allclose(ours, ridge, atol=2e-3)


def test_hazard_ratios_are_clustered_by_patient_as_in_lifelines():
    X, outcome = sample(150)
    patients = np.repeat(np.arange(150), 3)
    X, outcome = X[patients], outcome.take(patients)
    outcome.times[:] += np.random.default_rng(1).random(450) * 1e-3
    theirs = CoxPHFitter().fit(frame(X, outcome).assign(id=patients), "time", "event", cluster_col="id")
    ratio, _, high = np.log(outcome.effects(X, patients)).T
    np.testing.assert_allclose(ratio, theirs.params_, atol=2e-3)
    np.testing.assert_allclose((high - ratio) / Z, theirs.standard_errors_, rtol=0.01)


def test_fine_and_gray_is_a_weighted_cox_regression_on_the_expanded_rows():
    from lifelines import CoxTimeVaryingFitter

    X, outcome = sample(70, death_rate=0.7)
    times, moments = outcome.times, np.sort(outcome.times[outcome.events])
    followed = KaplanMeierFitter().fit(times, ~outcome.events & ~outcome.competing).predict
    rows = [(*X[i], 0, times[i], outcome.events[i], 1.0) for i in range(70)]
    for i in np.flatnonzero(outcome.competing):
        ends = moments[moments > times[i]]
        spans = zip(np.r_[times[i], ends], ends, strict=False)
        rows += [(*X[i], start, stop, False, followed(stop) / followed(times[i])) for start, stop in spans]
    table = pd.DataFrame(rows, columns=[*"abc", "start", "stop", "event", "weight"])
    theirs = CoxTimeVaryingFitter().fit(table, "event", "start", "stop", weights_col="weight")
    np.testing.assert_allclose(outcome.posterior(X, *FLAT).coef, theirs.params_, atol=1e-3)


def test_risks_and_rates_are_cumulative_incidences_where_death_competes():
    X, outcome = sample(20_000, death_rate=2.0)
    hazard = np.exp(X @ [0.7, -0.4, 0])
    truth = hazard / (hazard + 2) * (1 - np.exp(-(hazard + 2) * 0.5))
    risk, patients = outcome.risk(outcome.regress(X)(X)), np.arange(len(X))
    assert outcome.rate(patients, 0, 0) == pytest.approx(truth.mean(), abs=0.01)
    assert np.abs(risk - truth).mean() < 0.015
    assert outcome.brier(truth, patients).value == pytest.approx((truth * (1 - truth)).mean(), abs=0.005)
    assert outcome.calibration_slope(truth) == pytest.approx(1, abs=0.05)
    assert outcome.effects(X, patients)[0].value == pytest.approx(np.exp(0.7), rel=0.03)


def test_curves_are_those_of_lifelines():
    _, outcome = sample()
    at = np.array([0.1, 0.5, 1.0])
    survival, followed = (
        KaplanMeierFitter().fit(outcome.times, e).predict(at) for e in (outcome.events, ~outcome.events)
    )
    np.testing.assert_allclose(outcome.incidence(at), 1 - survival)
    np.testing.assert_allclose(censoring_survival(outcome.times, ~outcome.events, at), followed)


def test_concordance_is_that_of_lifelines():
    X, outcome = sample(ties=True)
    ours = outcome.discrimination(X[:, 0].round(1), np.arange(len(X)))
    assert ours.value == pytest.approx(concordance_index(outcome.times, -X[:, 0].round(1), outcome.events))
    assert ours.low < ours.value < ours.high


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4), st.booleans()), min_size=1, max_size=12))
def test_concordance_and_influence_match_all_pairs(stays):
    risk, times, events = map(np.array, zip(*stays, strict=True))
    pairs = events[:, None] & ((times[:, None] < times) | ((times[:, None] == times) & ~events))
    value, influence = concordance_influence(risk, times, events)
    if not pairs.any():
        assert np.isnan(value)
        return
    right = (np.sign(risk[:, None] - risk) + 1) / 2
    excess = pairs * (right - right[pairs].mean()) / pairs.sum()
    assert value == pytest.approx(right[pairs].mean())
    np.testing.assert_allclose(influence, excess.sum(axis=0) + excess.sum(axis=1), atol=1e-12)


def test_a_group_that_was_not_followed_to_the_horizon_has_no_rate():
    _, outcome = sample()
    assert np.isnan(outcome.rate((outcome.times < 0.3) & ~outcome.events, 0, 0))


@pytest.mark.parametrize(("horizon", "message"), [(900.0, "nobody is followed"), (1e-7, "no event comes")])
def test_a_horizon_outside_the_data_is_refused(horizon, message):
    _, own = sample()
    with pytest.raises(InputError, match=message):
        TimeToEvent(own.labels, own.times, own.competing, horizon).check()

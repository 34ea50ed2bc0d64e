from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import phenoloom
from phenoloom import OrderedSWoTTeD, Sequences, load_model
from phenoloom.core.options import DataOptions
from phenoloom.evaluate.matching import similarities
from phenoloom.evaluate.temporal_prediction import forecast_scores
from phenoloom.prepare.tensors import learn_vocabulary, to_sequences
from phenoloom.study.loading import load_cohort
from phenoloom.synthetic.temporal import ordered_treatments, ward_protocols
from phenoloom.temporal.order_test import following

seeds = st.integers(0, 2**16)


def table(X, **columns):
    cells = {"patient_id": X.stays, "code": X.codes.astype(str), "time": X.steps + 0.5}
    return pa.table(cells | {"admit_time": 0 * X.steps, "discharge_time": X.lengths[X.stays] - 0.1} | columns)


@given(seeds)
def test_starts_and_durations_rebuild_the_presence(seed):
    rng = np.random.default_rng(seed)
    stays = [rng.random((3, length)) < 0.6 for length in rng.integers(1, 6, 4)]
    X = Sequences.from_arrays(stays).starts()
    for stay, starts, running in zip(stays, X.to_arrays(), X.running_at_end(), strict=True):
        np.testing.assert_array_equal(starts, np.diff(stay.astype(int), prepend=0) > 0)
        np.testing.assert_array_equal(running, stay[:, -1])
    assert X.first(2).durations.sum() == sum(stay[:, :2].sum() for stay in stays)


@given(seeds)
def test_following_is_that_of_a_loop_over_every_shuffle(seed):
    rng = np.random.default_rng(seed)
    X = Sequences.from_arrays([rng.random((4, length)) < 0.4 for length in (1, 2, 4)]).starts()
    patterns = (rng.random((2, 4, 3)) * (rng.random((2, 4, 3)) < 0.6)).astype("f4")

    def follows(met):
        pairs = combinations(range(3), 2)
        return sum(met[a, t] * met[b, t + b - a] for a, b in pairs for t in range(met.shape[1] - b + a))

    for stay, found in zip(X.to_arrays(), following(X, patterns), strict=True):
        for pattern, row in zip(patterns, found, strict=True):
            met = pattern.T @ stay
            shuffled = np.mean([follows(met[:, order]) for order in permutations(range(met.shape[1]))])
            np.testing.assert_allclose(row, [follows(met), shuffled, follows(met[:, ::-1])], atol=1e-5)


def test_orders_that_overlap_or_touch_are_one_run_and_an_untimed_row_is_on_no_step():
    rows = [("a", 0, 2), ("a", 1, 1), ("a", 3, 3), ("a", 5, 6), ("b", 6, 6), ("old", None, None)]
    events = pa.table(dict(zip(("code", "time", "end_time"), zip(*rows, strict=True), strict=True)))
    events = events.append_column("patient_id", pa.array([1] * 6))
    read = {}
    for running in ("starts", "presence"):
        cohort = load_cohort(events, DataOptions(step="1d", min_patients=1, running=running))
        read[running] = to_sequences(cohort, learn_vocabulary(cohort))
    X = read["starts"]
    assert np.c_[X.codes, X.steps, X.durations].tolist() == [[0, 0, 4], [0, 5, 2], [1, 6, 1]]
    assert X.untimed.codes.tolist() == [2]
    assert read["presence"].to_arrays()[0].sum(axis=1).tolist() == [6, 1, 1]


@pytest.fixture(scope="module")
def wards():
    data = ward_protocols(600, 3)
    return data, phenoloom.run(table(data.X, end_time=data.X.steps + 1.5), model="temporal", rank=5, folds=3)


def test_patterns_come_first_with_their_evidence_and_begin_at_their_first_event(wards):
    data, result = wards
    found = np.zeros((5, *data.phenotypes.shape[1:]))
    found[:, list(map(int, result.study_model.vocabulary.codes))] = result.model.components_
    assert similarities(data.phenotypes, found[:3]).max(axis=1).min() > 0.95
    assert found[:3, :, 0].any(axis=1).all() and not found[3:, :, 1:].any()
    assert found[:3].max() < 1
    assert ["→" in name for name in result.names] == [True] * 3 + [False] * 2
    first = result.findings["phenotypes"][0]
    assert first["order"]["ratio"] > 2
    assert first["codes"][0]["runs"]["steps"] == 2
    page = result._repr_html_()
    assert all(text in page for text in ("Usually runs", "+1 day", "as often as with their days shuffled"))


def test_new_orders_are_forecast_and_running_ones_are_not(wards, tmp_path):
    _, result = wards
    X = result.study_model.tensor(result.cohort)
    scores = forecast_scores(result.model, X, X)
    assert scores["model"]["average_precision"] > 1.2 * scores["step_rate"]["average_precision"]
    result.model.save(tmp_path / "model.npz")
    chances = load_model(tmp_path / "model.npz").forecast(X.first(2))
    np.testing.assert_array_equal(chances == 0, X.first(2).running_at_end())


@pytest.mark.parametrize("control", ["shuffled", "same start"])
def test_no_order_is_stated_where_there_is_none(control):
    X, rng = ward_protocols(600, 3).X, np.random.default_rng(0)
    steps = rng.integers(X.lengths[X.stays]) if control == "shuffled" else 0 * X.steps
    events = table(replace(X, steps=steps), end_time=steps + X.codes % 4 + 0.5)
    result = phenoloom.run(events, model="temporal", rank=4, folds=3)
    assert not result.model.components_[:, :, 1:].any()


def test_an_order_that_other_patients_do_not_bear_out_gives_way_to_a_bundle(wards, monkeypatch):
    monkeypatch.setattr("phenoloom.study.families.order_evidence.MIN_HELD_OUT_Z", 99)
    result = phenoloom.run(table(wards[0].X), model="temporal", rank=3, folds=2)
    assert set(result.phenotypes["step"].to_pylist()) == {0}
    assert not any("→" in name for name in result.names)


def test_an_order_that_decides_the_outcome_keeps_its_arrow(tmp_path):
    X, y = ordered_treatments(600)
    result = phenoloom.run(
        table(X, outcome=y[X.stays]), model="temporal", outcome="outcome", observe="stay", rank=6, folds=3
    )
    assert result.metrics["auc"] > 0.95
    assert result.names[0] == "28 → 29"


def test_untimed_codes_bear_on_the_risk_from_when_they_are_known_and_lie_on_no_step():
    X, rng = ward_protocols(800, 2).X, np.random.default_rng(0)
    frail, n_codes = np.flatnonzero(rng.random(800) < 0.3), X.n_codes + 1
    y = rng.random(800) < np.where(np.isin(np.arange(800), frail), 0.8, 0.1)
    known = frail, 0 * frail + X.n_codes, 0 * frail + 2
    X = replace(X, n_codes=n_codes, untimed=Sequences.from_events(*known, lengths=X.lengths, n_codes=n_codes))
    model = OrderedSWoTTeD(2, random_state=0).fit(X, y)
    assert not model.components_[:, -1].any()
    early, late = (roc_auc_score(y, [risks[step] for risks in model.risk_by_step(X)]) for step in (1, 2))
    assert early < 0.6 < 0.8 < late


def test_a_site_that_sends_no_drugs_has_about_the_same_risks():
    generator, rows = np.random.default_rng(0), []
    for patient in range(600):
        septic, site = patient % 2, "AB"[patient >= 400]
        died = int(generator.random() < (0.5 if septic else 0.1))
        for domain in ("diagnosis", "drug")[: 1 + (site == "A")]:
            codes = [f"{domain} {'xy'[septic]}{k}" for k in "abc" if generator.random() < 0.9]
            rows += [(patient, site, domain, code, generator.integers(3), died) for code in codes]
    events = pd.DataFrame(rows, columns=["patient_id", "site", "domain", "code", "time", "outcome"])
    options = {"model": "temporal", "outcome": "outcome", "observe": "stay", "rank": 2, "folds": 2}
    scores = phenoloom.run(events, **options).memberships.to_pandas()
    ids = scores.patient_id.astype(int)
    risks = scores.risk.groupby([ids % 2, ids >= 400]).mean().unstack()
    np.testing.assert_allclose(risks[True], risks[False], atol=0.05)
    assert risks.loc[1].min() > 0.4

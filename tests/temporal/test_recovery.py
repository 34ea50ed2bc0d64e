import numpy as np
import pytest

from phenoloom import Sequences, SWoTTeD
from phenoloom.engine.workers import Workers
from phenoloom.evaluate.temporal_metrics import fit_p, fit_w, pairing, similarity
from phenoloom.evaluate.temporal_prediction import forecast_scores, hidden_cell_scores
from phenoloom.synthetic.temporal import planted_sequences, ward_protocols, with_noise
from phenoloom.temporal.losses import LOSSES, Objective
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.window_geometry import WindowGeometry


@pytest.mark.parametrize(
    "options",
    [{}, {"window": 5}, {"n_steps": (1, 20)}, {"n_successive": 4}, {"n_patients": 8_000}],
    ids=str,
)
def test_planted_phenotypes_are_recovered(options):
    data = planted_sequences(**{"n_patients": 350, "n_codes": 60, "n_components": 8} | options)
    model = SWoTTeD(8, data.phenotypes.shape[2], random_state=0).fit(data.X)
    assert fit_p(data.phenotypes, model.components_) > 0.98
    assert model.fit_score(data.X, capped=True) > 0.7


def test_planted_starts_are_recovered():
    data = planted_sequences(start_rate=0.1)
    model = SWoTTeD(4, random_state=0).fit(data.X)
    found = [(pathway > 0.9).astype(float) for pathway in model.pathways(data.X)]
    assert fit_w(data.phenotypes, model.components_, data.pathways, found) > 0.9
    counts = model.transform(data.X)[:, pairing(data.phenotypes, model.components_)]
    assert np.abs(counts - data.starts.sum(axis=2)).mean() < 0.2


@pytest.mark.parametrize("loss", ["poisson", "squared"])
@pytest.mark.parametrize("bounded", [True, False])
def test_other_losses_find_the_same_shapes(loss, bounded):
    data = planted_sequences(n_codes=40)
    model = SWoTTeD(4, loss=loss, bounded=bounded, random_state=0).fit(data.X)
    assert similarity(data.phenotypes, model.components_) > 0.95
    assert model.components_.max() <= 1 or not bounded


@pytest.mark.parametrize("noise", ["added", "deleted"])
def test_noise_leaves_the_shapes(noise):
    data = planted_sequences(n_codes=40)
    model = SWoTTeD(4, background=True, random_state=0).fit(with_noise(data.X, **{noise: 0.3}))
    assert similarity(data.phenotypes, model.components_) > 0.95


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"share": 0.3},
        {"n_patients": 2_000, "share": 0.04},
        {"n_patients": 2_000, "n_other_codes": 2_000, "share": 0.05},
    ],
    ids=["often together", "rare", "among many codes"],
)
def test_protocols_that_begin_on_admission_are_found_and_kept_apart(options, seed):
    data = ward_protocols(**options, seed=seed)
    found = SWoTTeD(4, background=True, random_state=seed).fit(data.X).components_
    found = found[pairing(data.phenotypes, found)]
    np.testing.assert_array_equal(found[:, :24] > 0.3, data.phenotypes[:, :24])


def test_without_a_background_noise_is_spread_thinly():
    data = planted_sequences(n_codes=40)
    found = SWoTTeD(4, random_state=0).fit(with_noise(data.X, added=0.3)).components_
    only_noise = found[:, ~data.phenotypes.any(axis=(0, 2))]
    assert (only_noise > 0).mean() > 0.7
    assert only_noise.max() < 0.05


def test_codes_that_never_meet_are_shared_out_evenly():
    rates = np.linspace(1, 5, 60)
    visits = np.random.default_rng(0).choice(60, (1_000, 1, 10), p=rates / rates.sum())
    found = SWoTTeD(4, 1, random_state=0).fit(visits == np.arange(60)[:, None]).components_
    assert np.bincount(found[:, :, 0].argmax(axis=0), rates / rates.sum()).min() > 0.15


def test_the_background_keeps_a_ubiquitous_drug_out():
    data = planted_sequences(n_codes=30)
    drug = np.random.default_rng(0).random((500, 1, 10)) < 0.8
    model = SWoTTeD(4, background=True, random_state=0).fit(np.hstack([np.stack(data.X.to_arrays()), drug]))
    assert model.components_[:, -1].max() < 0.1
    assert model.background_[-1] == pytest.approx(4, rel=0.15)
    assert fit_p(data.phenotypes, model.components_[:, :-1]) > 0.98


@pytest.mark.parametrize("loss", LOSSES.values())
def test_sweeps_lower_the_objective(loss):
    X, rng = with_noise(planted_sequences().X, added=0.3), np.random.default_rng(0)
    with Workers(1) as workers:
        descent = Descent(workers, X, WindowGeometry(3), Objective(loss, 1.0, 0.5, 1.0, 1.0, True), 4)
        phenotypes, values = descent.begin(rng.random((4, 20, 3), dtype=np.float32)), []
        for _ in range(8):
            phenotypes = descent.run(phenotypes, 5)
            values.append(descent.value)
    assert (np.diff(values) < 0).all()


def test_each_phenotype_learns_its_length():
    lengths = [1, 2, 3, 4, 5]
    data = planted_sequences(n_codes=60, n_components=5, window=6, lengths=lengths, n_steps=15)
    model = SWoTTeD(5, 6, learn_lengths=True, random_state=0).fit(data.X)
    assert model.lengths_[pairing(data.phenotypes, model.components_)].tolist() == lengths
    assert fit_p(data.phenotypes, model.components_) > 0.95

    longest = model.lengths_.argmax()
    cut_off = Sequences.from_arrays([data.phenotypes[4][:, 1:4]])
    assert model.pathways(cut_off)[0][longest].argmax() == 4  # one step before admission


def test_a_late_step_is_matched_where_it_fell():
    data = planted_sequences(n_codes=40, gap_rate=0.3, start_rate=0.15)
    model, rigid = (SWoTTeD(4, max_gap=gap, random_state=0).fit(data.X) for gap in (1, 0))
    assert fit_p(data.phenotypes, model.components_) > 0.9
    assert model.fit_score(data.X, capped=True) > rigid.fit_score(data.X, capped=True) + 0.1

    stay = np.zeros((40, 8))
    stay[:, [2, 3, 5]] = data.phenotypes[0]
    found = model.occurrences([stay])
    assert found.phenotypes.tolist() == [pairing(data.phenotypes, model.components_)[0]]
    assert found.steps.tolist() == [[2, 3, 5]]


def test_unseen_cells_are_predicted_better_than_by_plain_rules():
    X = planted_sequences(600, 40, start_rate=0.1).X
    model = SWoTTeD(4, background=True, random_state=0).fit(X[:400])
    for score in (forecast_scores, hidden_cell_scores):
        losses = {rule: scores["log_loss"] for rule, scores in score(model, X[:400], X[400:]).items()}
        assert losses["model"] < 0.7 * min(loss for rule, loss in losses.items() if rule != "model")

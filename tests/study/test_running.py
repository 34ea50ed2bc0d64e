import csv
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import phenoloom
from phenoloom.study import cross_validate, fit, run
from phenoloom.synthetic.simulation import Simulation


def simulated(rank=3, window=None, n_patients=400):
    return next(Simulation(rank, window).pieces(n_patients))


def test_the_files_hold_what_the_interface_promises(finished):
    result, out = finished
    metrics = json.loads((out / "metrics.json").read_text())
    cohort = metrics["cohort"]
    assert {"fit", "overlap", "relative_length", "observe"} <= metrics.keys()
    assert 0.6 < metrics["auc"] < 0.85
    assert (cohort["patients"], cohort["rows_read"]) == (
        600,
        cohort["rows_kept"] + sum(cohort["rows_dropped"].values()),
    )
    columns = pq.read_schema(out / "memberships.parquet").names
    scores, flags = ([f"{name}_{n}" for n in range(1, 7)] for name in ("phenotype", "member"))
    assert columns == ["patient_id", "stay_id", *scores, "risk", *flags, "dominant"]
    rows = list(csv.DictReader((out / "phenotypes.csv").read_text().splitlines()))
    assert list(rows[0]) == ["phenotype", "domain", "code", "label", "step", "weight"]
    assert {row["step"] for row in rows} == ({""} if metrics["model"] == "static" else {"0", "1", "2"})
    assert ("Retrospective" in (out / "report.html").read_text()) == (metrics["observe"] == "stay")
    assert result.seconds["fitting"] > 0


def test_the_settings_file_repeats_the_run_byte_for_byte_even_from_disk(finished, icu, tmp_path):
    _, out = finished
    phenoloom.run(icu / "events.csv", config=out / "study.toml", out=tmp_path, scratch=tmp_path / "scratch")
    for file in filter(lambda file: file.is_file(), out.rglob("*")):
        assert (tmp_path / file.relative_to(out)).read_bytes() == file.read_bytes(), file.name


def test_only_the_memberships_hold_a_patient(finished, icu):
    result, out = finished
    with np.load(out / "model.npz") as model:
        assert all(len(result.cohort) not in model[name].shape for name in model)
        texts = [str(model["header"])]
    texts += [(out / name).read_text() for name in ("report.html", "report.json", "metrics.json")]
    assert not [text for text in texts if re.search(r"\b[PS]\d{7}\b", text) or str(icu) in text]


def test_no_published_table_has_a_small_cell(finished):
    def cells(node):
        if isinstance(node, dict):
            if node.get("events") is not None:
                yield from (node["events"], node["stays"] - node["events"])
            node = list(node.values())
        for child in node if isinstance(node, list) else ():
            yield from cells(child)

    findings = finished[0].findings
    counts = list(cells(findings))
    for phenotype in findings["phenotypes"]:
        bars = (phenotype.get("onset") or {}).get("bars", [])
        counts += [round(bar["share"] * phenotype["members"]) for bar in bars]
    assert len(counts) > 20
    assert not [count for count in counts if 0 < count < 11]


def test_shuffled_labels_score_as_chance(tmp_path):
    events, outcomes = simulated(n_patients=3000)
    shuffled = np.random.default_rng(0).permutation(outcomes["outcome"].to_numpy())
    pq.write_table(outcomes.set_column(1, "outcome", pa.array(shuffled)), tmp_path / "y.parquet")
    metrics = phenoloom.run(events, outcome=tmp_path / "y.parquet", rank=6, folds=3).metrics
    assert [metrics["auc"], metrics["reference_auc"]] == pytest.approx([0.5, 0.5], abs=0.04)


def test_nothing_is_learnt_or_chosen_from_the_patients_that_it_scores(icu, monkeypatch):
    seen, shared = {}, []
    learn, add_scores = fit.learn_vocabulary, cross_validate.HeldOut.add_scores

    def ids(cohort):
        return set(cohort.stays["patient_id"].to_pylist())

    def learning(cohort):
        vocabulary = learn(cohort)
        seen[id(vocabulary)] = vocabulary, ids(cohort)
        return vocabulary

    def choosing(cohort, settings):
        seen["choice"] = ids(cohort)
        return fit.choose_sizes(cohort, settings)

    def scoring(self, model, rows):
        shared.append(ids(self.cohort.take(rows)) & (seen[id(model.vocabulary)][1] | seen.pop("choice")))
        return add_scores(self, model, rows)

    monkeypatch.setattr(fit, "learn_vocabulary", learning)
    monkeypatch.setattr(cross_validate, "choose_sizes", choosing)
    monkeypatch.setattr(cross_validate.HeldOut, "add_scores", scoring)
    phenoloom.run(icu / "events.csv", outcome=icu / "outcomes.csv", rank="auto", folds=2)
    assert shared == [set(), set()]


def test_a_large_cohort_is_refitted_on_a_sample_and_sized_on_the_rest(monkeypatch):
    chosen_on = []
    monkeypatch.setattr(cross_validate, "MAX_STAYS", 300)
    monkeypatch.setattr(
        run,
        "choose_sizes",
        lambda cohort, *rest: chosen_on.append(cohort) or fit.choose_sizes(cohort, *rest),
    )
    result = phenoloom.run(simulated(n_patients=900)[0], rank="auto", folds=2)
    (spare,) = (set(cohort.stays["patient_id"].to_pylist()) for cohort in chosen_on)
    assert result.findings["sampled"] and len(result.memberships) == 900
    assert len(spare) + len(result.held_out.cohort) == 900
    assert spare.isdisjoint(result.held_out.cohort.stays["patient_id"].to_pylist())


@pytest.mark.parametrize(("model", "window"), [("static", None), ("temporal", 2)])
def test_auto_finds_the_rank_and_a_surplus_is_marked(model, window):
    events, _ = simulated(window=window)
    options = {"model": model, "window": window, "folds": 2}
    auto = phenoloom.run(events, rank="auto", **options)
    assert auto.metrics["rank"] == 3
    assert "Chosen: 3" in auto.figure("rank").to_svg()
    assert sum(not marks for marks in phenoloom.run(events, rank=6, **options).metrics["marks"]) == 3


def test_auto_finds_the_window():
    result = phenoloom.run(simulated(window=2)[0], model="temporal", rank=3, window="auto", folds=2)
    assert result.metrics["window"] == 2
    assert "Choice of window" in result._repr_html_()


def test_the_preset_adds_the_papers_tables(tmp_path):
    events, outcomes = simulated(n_patients=900)
    pq.write_table(outcomes, tmp_path / "y.parquet")
    result = phenoloom.run(
        events, preset="kim2017", outcome=tmp_path / "y.parquet", rank=3, mu=0, folds=3, out=tmp_path
    )
    paper = result.findings["paper"]
    assert type(result.model).__name__ == "KimCP"
    assert paper["scores"]["auc"][0] == pytest.approx(result.metrics["auc"], abs=0.05)
    assert min(row["p_value"] for row in paper["selected"]) < 0.05
    assert paper["selected"][0]["name"] in (tmp_path / "report.html").read_text()
    rate = outcomes["outcome"].to_numpy().mean()
    assert result.findings["performance"]["model"]["predicted"] == pytest.approx(rate, abs=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"estimator": "plain", "loss": "poisson"},
        {"model": "temporal", "max_gap": 1, "learn_lengths": True, "distinctness": 0.9},
    ],
)
def test_model_options_reach_the_estimator_and_the_report(options):
    result = phenoloom.run(simulated(window=2, n_patients=150)[0], rank=2, folds=2, **options)
    page = result._repr_html_()
    for name in options.keys() - {"model", "estimator"}:
        assert result.model.get_params()[name] == options[name]
        assert f"{name} = {options[name]}" in page


@pytest.mark.parametrize("model", ["static", "temporal"])
@pytest.mark.parametrize("n_patients", [1, 3])
def test_a_tiny_cohort_still_gets_its_files(model, n_patients, tmp_path):
    events = pa.table(
        {
            "patient_id": np.repeat(np.arange(n_patients), 2),
            "code": ["a", "b"] * n_patients,
            "time": [0, 1] * n_patients,
        }
    )
    result = phenoloom.run(events, model=model, min_patients=1, out=tmp_path)
    assert result.metrics["cohort"]["stays"] == n_patients
    assert "nan" not in re.sub(r"base64,\S+", "", (tmp_path / "report.html").read_text())


def test_one_stays_risk_is_explained_and_drawn(finished, icu):
    result, out = finished
    scores = phenoloom.score(out, icu / "events.csv")
    row = int(np.argmax(scores["risk"]))
    stay = scores["stay_id"][row].as_py()
    why = phenoloom.explain(out, icu / "events.csv", stay)
    assert why.risk == pytest.approx(scores["risk"][row].as_py(), rel=1e-4)
    log_odds = why.baseline + sum(reason.log_odds for reason in why.reasons)
    assert 1 / (1 + np.exp(-log_odds)) == pytest.approx(why.risk)
    assert why.reasons[0].codes[0] in repr(result.explain(stay))
    if result.settings.model == "temporal":
        assert "Reconstruction" in result.plot_record(stay).to_svg()
        assert result.plot_risk(stay).axes[0].lines[0].get_ydata()[-1] == pytest.approx(why.risk, rel=1e-3)


def test_a_source_with_its_own_split_is_scored_on_its_held_out_patients_alone(tmp_path):
    events, outcomes = simulated(n_patients=900)
    held_out = pc.is_in(events["patient_id"], outcomes["patient_id"][600:])
    events = events.append_column("split", pc.if_else(held_out, "held_out", "train"))
    labels = outcomes["outcome"].to_numpy()

    def study(labels):
        pq.write_table(outcomes.set_column(1, "outcome", pa.array(labels)), tmp_path / "y.parquet")
        return phenoloom.run(events, outcome=tmp_path / "y.parquet", rank=3, folds=2)

    result, flipped = study(labels), study(np.r_[labels[:600], 1 - labels[600:]])
    scored = set(result.held_out.cohort.stays["patient_id"].to_pylist())
    assert scored == set(events.filter(held_out)["patient_id"].to_pylist())
    assert result.report.design == "split" and result.memberships.equals(flipped.memberships)
    assert flipped.metrics["auc"] == pytest.approx(1 - result.metrics["auc"])

import csv
import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import phenoloom
from phenoloom import InputError
from phenoloom.baselines import extra
from phenoloom.cli.commands import app
from phenoloom.config.settings import Settings
from phenoloom.study import methods
from phenoloom.study.loading import load_cohort
from phenoloom.synthetic.static import planted_cooccurrence
from phenoloom.synthetic.temporal import planted_sequences

QUICK = {"rank": 3, "folds": 2}


@pytest.fixture(scope="module")
def events():
    """Three domains, two stays a patient, and an outcome."""
    cohort = planted_cooccurrence(300, (12, 14, 10), 3, codes_each=3, outcome_rate=0.3, signal=3, missing=0.1)
    parts = [
        pd.DataFrame({"stay": matrix.nonzero()[0], "code": matrix.nonzero()[1], "domain": domain})
        for matrix, domain in zip(cohort.X.modes, ["diagnosis", "drug", "finding"], strict=True)
    ]
    rows = pd.concat(parts)
    stay = rows.pop("stay")
    return rows.assign(patient_id="P" + (stay // 2).astype(str) + "x", stay_id=stay, died=cohort.y[stay])


@pytest.fixture(scope="module")
def sequences():
    X = planted_sequences(60, 10, 3, 2, n_steps=(2, 6)).X
    return pd.DataFrame({"patient_id": X.stays, "code": X.codes, "time": X.steps})


def by_name(result):
    return {row["method"]: row for row in result.table}


def test_the_static_comparison_and_its_files(events, tmp_path):
    options = QUICK | {"outcome": "died", "observe": "stay"}
    result = phenoloom.compare(events, out=tmp_path, **options)
    ours, regression, *others = result.table
    assert [row["method"] for row in others] == [
        "KimCP",
        "CP",
        "Rubik",
        "Marble",
        "Limestone",
        "NMF",
        "LDA",
        "k-means",
        *["StepMix"] * bool(find_spec("stepmix")),
    ]
    assert ours["auc"] == pytest.approx(phenoloom.run(events, **options).metrics["auc"], abs=1e-3)
    assert ours["fit"] is None  # of another tensor
    for row in (regression, *others):
        assert 0.5 < row["auc_low"] < row["auc"] < row["auc_high"]
        assert row["auc_gap"] == pytest.approx(ours["auc"] - row["auc"])
    assert all(row["fit_seconds"] > 0 and 0 < row["stability"] <= 1 for row in others)
    n_codes = sum(result.findings["cohort"]["codes"].values())
    for row in (ours, *others):
        assert row["size"] == pytest.approx(n_codes * row["relative_length"], rel=0.3)
        assert 0 < row["coherence"] < 1

    assert json.loads((tmp_path / "comparison.json").read_text()) == result.findings
    with (tmp_path / "comparison.csv").open() as file:
        assert [float(row["auc"]) for row in csv.DictReader(file)] == [row["auc"] for row in result.table]
    page = (tmp_path / "report.html").read_text()
    assert all(
        text in page for text in ("Limestone", "Retrospective", "Left out: Severity", "data:image/svg")
    )
    assert not any(b"P17x" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    again = phenoloom.compare(events, config=tmp_path / "study.toml", methods="rubik")
    assert by_name(again)["Rubik"]["auc"] == by_name(result)["Rubik"]["auc"]


def test_no_baseline_sees_a_patient_that_scores_it(events, monkeypatch):
    seen, fit = [], methods.Baseline.fit

    def watched(self, training):
        fitted = fit(self, training)

        def risk(cohort):
            seen.append([set(each.stays["patient_id"].to_pylist()) for each in (training.cohort, cohort)])
            return fitted.risk(cohort)

        return methods.FoldFit(risk, 0.0)

    monkeypatch.setattr(methods.Baseline, "fit", watched)
    phenoloom.compare(events, outcome="died", observe="stay", methods=["cp"], **QUICK)
    assert [len(train & test) for train, test in seen] == [0, 0]
    assert len(seen[0][1] | seen[1][1]) == 150


def test_gathering_domains_into_two_modes_keeps_each_weight_with_its_code(events):
    settings = Settings(rank=3).completed()
    training = methods.Training(load_cohort(events, settings.data_options), settings)
    domains = np.array(training.vocabulary.domains)
    assert [set(domains[codes]) for codes in training.modes] == [{"diagnosis", "finding"}, {"drug"}]
    model = phenoloom.NonNegativeCP(3).fit(training.tensor(training.cohort))
    np.testing.assert_array_equal(
        training.phenotypes(model).weights[:, domains == "drug", 0], model.components_[1]
    )


def test_without_the_extra_the_rest_still_runs(sequences, tmp_path, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    sequences.to_csv(tmp_path / "events.csv", index=False)
    arguments = [
        "compare",
        str(tmp_path / "events.csv"),
        "--out",
        str(tmp_path / "out"),
        "--model",
        "temporal",
    ]
    ended = CliRunner().invoke(app, [*arguments, "--rank", "3", "--folds", "2", "--window", "2"])
    assert ended.exit_code == 0, ended.output
    assert 'Left out: CNTF: CNTF needs torch: pip install "phenoloom[baselines]"' in ended.output
    findings = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert list(findings["left_out"]) == ["CNTF", "PARAFAC2"]
    precision = {method["name"]: method["forecast_precision"][0] for method in findings["methods"]}
    assert len(precision) == 5 and next(iter(precision.values())) > precision["SWIFT"]


def test_without_stepmix_it_is_listed_with_how_to_install_it(events, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    result = phenoloom.compare(events, methods="stepmix,kmeans", **QUICK)
    assert 'Left out: StepMix: the latent class model needs stepmix: pip install "phenoloom[stepmix]"' in str(
        result
    )
    assert list(by_name(result))[1:] == ["k-means"]


def test_the_extras_baselines_run(sequences):
    for library in ("torch", "tensorly"):
        pytest.importorskip(library, reason=f"{library} is in the baselines extra")
    found = by_name(phenoloom.compare(sequences, model="temporal", methods="CNTF, parafac2", **QUICK))
    assert found["CNTF"]["fit"] > 0.2 and found["PARAFAC2"]["fit"] > 0.2


def test_a_large_cohort_is_sampled_and_the_output_says_so(events):
    result = phenoloom.compare(events, stays=100, methods="", **QUICK)
    assert 60 <= result.findings["sample"] <= 140 and "sample of about" in str(result)


def test_too_few_events_give_no_auc(events):
    rare = events.assign(died=(events.stay_id < 8) * 1)
    result = phenoloom.compare(rare, outcome="died", observe="stay", methods="cp", **QUICK)
    assert "auc" not in result.table[0]
    assert "at least 11 patients" in result.findings["left_out"]["Regression on all codes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "swift"}, "no static baseline swift"),
        ({"stays": 3}, "--stays"),
        ({"window": 3}, "--window"),
    ],
)
def test_bad_options_are_named(events, options, message):
    with pytest.raises(InputError, match=message):
        phenoloom.compare(events, **options)


def test_another_report_is_never_overwritten(events, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        phenoloom.compare(events, out=tmp_path)


def test_severity_scores_stand_only_beside_their_own_window(public_data):
    options = QUICK | {"outcome": "mortality", "methods": "severity"}
    first_day = phenoloom.compare(public_data / "eicu-demo", **options)
    assert all(
        by_name(first_day)[name]["auc"] > 0.65 for name in ("APACHE II", "SAPS II", "OASIS", "APS III")
    )
    assert first_day.findings["missing"]["shares"]["potassium"] == 1
    shorter = phenoloom.compare(public_data / "eicu-demo", observe="12h", **options)
    assert "--observe 24h" in shorter.findings["left_out"]["Severity scores"]
    from_admission = phenoloom.compare(public_data / "mimic-iii-demo", **options)
    assert "--index-time icu" in from_admission.findings["left_out"]["Severity scores"]

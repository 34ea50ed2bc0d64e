"""Whole studies of a time to an event, and with covariates."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import phenoloom
from phenoloom.core.errors import InputError
from phenoloom.outcomes.formula import RiskFormula

N = 1500
OPTIONS = {"rank": 3, "folds": 2, "covariates": "age,sex", "observe": "stay"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Group 0 triples the hazard. Group 1 only marks the old, and age is the main cause."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("times")
    age, sex = rng.uniform(30, 90, N).round(), rng.choice(["F", "M"], N)
    groups = rng.random((N, 4)) < 0.25
    groups[:, 1] = age + rng.normal(0, 5, N) > 72
    rows = [(i, "visit", 0) for i in range(N)]
    rows += [(i, f"g{g}c{c}", c) for i, g in np.argwhere(groups) for c in range(4) if rng.random() < 0.85]
    events = pd.DataFrame(rows, columns=["patient_id", "code", "time"])
    events.assign(age=age[events.patient_id], sex=sex[events.patient_id]).to_csv(
        folder / "events.csv", index=False
    )
    times = rng.exponential(2000 / np.exp(np.log(3) * groups[:, 0] + 0.05 * (age - 60)))
    ends = rng.uniform(200, 1500, N)
    labels = pd.DataFrame({"patient_id": range(N), "outcome": (times < ends) * 1})
    labels.to_csv(folder / "binary.csv", index=False)
    labels.assign(follow_up=np.minimum(times, ends)).to_csv(folder / "times.csv", index=False)
    return folder


@pytest.fixture(scope="module", params=["static", "temporal"])
def study(request, data):
    options = OPTIONS | {"model": request.param, "outcome": str(data / "times.csv"), "horizon": "1y"}
    return phenoloom.run(data / "events.csv", out=data / request.param, **options), data / request.param


def test_phenotypes_add_to_the_covariates_and_risks_are_calibrated(study):
    metrics, scores = study[0].metrics, study[0].report.performance
    assert metrics["concordance"] > metrics["covariates_concordance"] + 0.015
    assert metrics["concordance"] == pytest.approx(metrics["reference_concordance"], abs=0.015)
    assert scores.model.predicted == pytest.approx(scores.rate, abs=0.02)
    assert scores.model.slope == pytest.approx(1, abs=0.15)
    assert "cumulative incidences at 1 year" in (study[1] / "report.html").read_text()


def test_a_saved_model_scores_explains_and_validates_as_its_study_did(study, data):
    result, folder = study
    scored = phenoloom.score(folder, data / "events.csv")
    model, cohort = result.study_model, result.cohort
    np.testing.assert_allclose(scored["risk"], model.score(model.tensor(cohort), cohort.covariates)[1])
    why = phenoloom.explain(folder, data / "events.csv", scored["patient_id"][7].as_py())
    total = why.baseline + sum(reason.log_odds for reason in why.reasons)
    assert 1 - np.exp(-np.exp(total)) == pytest.approx(scored["risk"][7].as_py(), rel=1e-4)
    assert "within 1 year" in str(why)
    applied = phenoloom.apply(folder, data / "events.csv", outcome=str(data / "times.csv"))
    assert applied.metrics["concordance"] == pytest.approx(result.metrics["concordance"], abs=0.02)
    with pytest.raises(InputError, match="gives risks at 1 year"):
        phenoloom.apply(folder, data / "events.csv", outcome=str(data / "times.csv"), horizon="2y")


def test_the_model_file_holds_nothing_with_an_entry_for_each_time(study):
    with np.load(study[1] / "model.npz") as saved:
        assert max(max(saved[name].shape, default=0) for name in saved) < 100
    formula = json.loads(json.dumps(asdict(RiskFormula.of(phenoloom.load_model(study[1])))))
    assert formula["horizon_days"] == 365.25
    assert formula["covariates"][0]["slope"] == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("outcome", ["binary.csv", "times.csv"])
def test_the_outcome_steers_by_what_the_covariates_leave(data, outcome):
    def leading_group(**options):
        result = phenoloom.run(
            data / "events.csv", outcome=str(data / outcome), **OPTIONS | {"rank": 1} | options
        )
        return result.report.phenotypes[0].codes[0].code[:2]

    assert (leading_group(covariates=None), leading_group()) == ("g1", "g0")


def test_compare_gives_every_method_the_covariates(data):
    found = phenoloom.compare(data / "events.csv", outcome=str(data / "times.csv"), methods="NMF", **OPTIONS)
    scores = [row.auc[0] for row in found.report.methods]
    assert len(scores) == 3
    assert min(scores) > 0.7

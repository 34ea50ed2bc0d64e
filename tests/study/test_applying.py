import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import phenoloom
from phenoloom import InputError
from phenoloom.core import model_file
from phenoloom.study.report import redraw
from phenoloom.synthetic.icu import icu_cohort


def test_the_training_data_gets_the_final_models_scores_and_no_claim_of_validation(finished, icu, tmp_path):
    _, out = finished
    result = phenoloom.apply(
        out / "model.npz", icu / "events.csv", outcome=icu / "outcomes.csv", out=tmp_path
    )
    assert pq.read_table(tmp_path / "memberships.parquet").equals(phenoloom.score(out, icu / "events.csv"))
    assert "Training AUC" in repr(result)
    assert "Not a validation" in (tmp_path / "report.html").read_text()


def test_one_stay_alone_scores_as_it_did_in_the_cohort(finished, icu, tmp_path):
    _, out = finished
    stay = icu_cohort(600).events.filter(pc.field("stay_id") == "S0000007")
    (expected,) = (
        phenoloom.score(out, icu / "events.csv").filter(pc.field("stay_id") == "S0000007").to_pylist()
    )
    assert phenoloom.score(out, stay).to_pylist() == [pytest.approx(expected, abs=1e-4)]
    assert phenoloom.apply(out, stay, out=tmp_path).findings["cohort"]["stays"] is None


def test_a_model_of_some_sites_is_validated_on_the_others(icu):
    data, outcome = icu / "events.csv", icu / "outcomes.csv"
    trained = phenoloom.run(data, outcome=outcome, sites="North,South", rank=6, folds=2)
    west = phenoloom.run(data, sites="West", observe="24h", rank=4, folds=2)
    result = phenoloom.apply(trained, data, outcome=outcome, sites="West", beside=west)
    assert set(result.cohort.stays["site"].to_pylist()) == {"West"}
    assert "External AUC" in repr(result) and result.metrics["auc"] > 0.6
    assert result.metrics["transfer"]["row_share"] > 0.9
    assert max(each["similarity"] for each in result.findings["beside"]["phenotypes"]) > 0.8
    assert "Beside another model" in result._repr_html_()
    assert phenoloom.apply(trained, data).metrics["transfer"]["holds_training_stays"]


def test_data_that_the_model_cannot_read_is_refused(finished):
    other = pa.table({"patient_id": ["a", "a"], "code": ["x", "y"], "time": [0, 3], "domain": ["drug"] * 2})
    with pytest.raises(InputError, match="none of the model's"):
        phenoloom.apply(finished[1], other)
    with pytest.raises(InputError, match="rank is part of the model"):
        phenoloom.apply(finished[1], other, rank=3)


def test_a_damaged_or_newer_model_is_refused(finished, icu, tmp_path):
    whole, file = finished[1] / "model.npz", tmp_path / "model.npz"
    contents = model_file.read_model_file(whole)

    def refusal():
        with pytest.raises(InputError) as raised:
            phenoloom.apply(file, icu / "events.csv")
        return str(raised.value)

    file.write_bytes(whole.read_bytes()[:-200])
    assert "damaged" in refusal()
    model_file.write_model_file(file, contents | {"format_version": 99})
    assert "newer phenoloom" in refusal()
    del contents["fitted"]["study_"]["prevalence"]
    model_file.write_model_file(file, contents)
    assert "damaged" in refusal()
    del contents["fitted"]["study_"]
    model_file.write_model_file(file, contents)
    assert "no vocabulary" in refusal()


def test_renaming_changes_the_report_and_the_model_but_no_number(finished, tmp_path):
    result, source = finished
    out = shutil.copytree(source, tmp_path / "out")
    (out / "names.csv").write_text("Phenotype;Name\r\n2;Sépsis, early\r\n3;\r\n", encoding="utf-8-sig")
    redraw(out)
    names = [result.names[0], "Sépsis, early", *result.names[2:]]
    model = phenoloom.load_model(out)
    assert model.study_["names"] == names
    assert np.array_equal(model.coef_, result.model.coef_)
    for page in ("report.html", "figures/phenotypes.svg"):
        assert "Sépsis, early" in (out / page).read_text(encoding="utf-8")
    with pytest.raises(InputError, match="no phenotype 7"):
        redraw(out, names={7: "Seventh"})

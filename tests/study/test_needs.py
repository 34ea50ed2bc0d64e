"""Scoring needs what fitting had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import phenoloom
from phenoloom import InputError
from tests.sources.tables import write

OPTIONS = {"rank": 3, "folds": 2}
KINDS = [("heart", "digoxin"), ("lung", "salbutamol"), ("kidney", "sevelamer")]


def table(n=150):
    rows = [
        {"patient_id": str(i), "domain": domain, "code": f"{word} {letter}", "mortality": str(int(i % 5 < 2))}
        for i in range(n)
        for domain, word in zip(("diagnosis", "drug"), KINDS[i % 3], strict=True)
        for letter in np.random.default_rng(i).choice(list("abcd"), 3, replace=False)
        if domain == "diagnosis" or i % 10
    ]
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="module")
def trained():
    return phenoloom.run(table(), outcome="mortality", observe="stay", **OPTIONS)


def recoded(data, pattern):
    codes = pc.replace_substring_regex(data["code"], f"^({pattern})", r"local \1")
    return data.drop_columns("code").append_column("code", codes)


@pytest.mark.parametrize(
    "lacking",
    [table().filter(pc.field("domain") != "drug"), recoded(table(), "digoxin|salbutamol|sevelamer")],
)
def test_a_domain_that_is_absent_or_never_matches_must_be_accepted_by_name(trained, lacking):
    for accepted in (None, "diagnosis"):
        with pytest.raises(InputError, match=r"drug \(0 of 150 stays.*--accept-missing drug"):
            phenoloom.apply(trained, lacking, accept_missing=accepted)
    result = phenoloom.apply(trained, lacking, accept_missing="drug")
    assert result.cohort.unsent("drug").all()
    assert "Scored without drug" in repr(result) and "Scored without drug" in result._repr_html_()


def test_one_patient_may_have_no_drugs(trained):
    alone = phenoloom.apply(trained, table().filter(pc.field("patient_id") == "10")).memberships
    (expected,) = (
        phenoloom.apply(trained, table()).memberships.filter(pc.field("patient_id") == "10").to_pylist()
    )
    assert alone.to_pylist() == [pytest.approx(expected, abs=1e-4)]


def test_a_phenotype_whose_codes_the_data_never_has_has_no_prevalence(trained):
    phenotypes = phenoloom.apply(trained, recoded(table(), "kidney|sevelamer")).findings["phenotypes"]
    renal = [each["codes"][0]["code"].split()[0] in KINDS[2] for each in phenotypes]
    assert sum(renal) == 1
    assert [each["prevalence"] is None for each in phenotypes] == renal
    assert ["codes absent" in each["marks"] for each in phenotypes] == renal


def test_a_map_brings_local_codes_to_the_model(trained, tmp_path):
    names = [f"{drug} {letter}" for _, drug in KINDS for letter in "abcd"]
    path = write(tmp_path / "map.csv", "\n".join(["code,group", *(f"local {name},{name}" for name in names)]))
    result = phenoloom.apply(trained, recoded(table(), "digoxin|salbutamol|sevelamer"), group={"drug": path})
    assert result.memberships.equals(phenoloom.apply(trained, table()).memberships)


def test_an_absent_outcome_is_done_without_but_a_faulty_one_is_an_error(trained):
    data = table().drop_columns("mortality")
    assert phenoloom.apply(trained, data).metrics["auc"] is None
    faulty = data.append_column("mortality", [["perhaps", *table()["mortality"].to_pylist()[1:]]])
    with pytest.raises(InputError, match="perhaps"):
        phenoloom.apply(trained, faulty)


def test_a_table_that_fitting_had_is_needed_and_another_source_reads_its_own(tmp_path):
    def eicu(folder, stays):
        ids = [(i, KINDS[i % 3]) for i in stays]
        header = (
            "patientunitstayid,uniquepid,gender,age,hospitalid,unitdischargeoffset,hospitaldischargestatus"
        )
        tables = {
            "patient": [
                f"{header},unitdischargestatus",
                *(f"{i},p{i},Male,60,1,4000,Alive,Alive" for i, _ in ids),
            ],
            "diagnosis": [
                "patientunitstayid,diagnosisoffset,diagnosisstring,icd9code",
                *(f"{i},9,a|b|{kind[0]}," for i, kind in ids),
            ],
            "infusiondrug": [
                "patientunitstayid,infusionoffset,drugname,drugrate",
                *(f"{i},9,{kind[1]},5" for i, kind in ids),
            ],
        }
        folder.mkdir()
        for name, lines in tables.items():
            write(folder / f"{name}.csv", "\n".join(lines))
        return folder

    model = phenoloom.run(eicu(tmp_path / "all", range(1, 61)), domains="diagnosis,infusion", **OPTIONS)
    one = eicu(tmp_path / "one", [1])
    (one / "infusiondrug.csv").unlink()
    with pytest.raises(InputError, match=r"(?i)table infusiondrug.*--accept-missing infusion"):
        phenoloom.apply(model, one)
    assert len(phenoloom.apply(model, one, accept_missing="infusionDrug,drug").memberships) == 1

    # The model's `infusion` is no domain of an event table, which calls the same codes `drug`.
    rows = {"patient_id": ["1", "1"], "domain": ["diagnosis", "drug"], "code": KINDS[1]}
    scored = phenoloom.apply(model, pa.table(rows)).memberships.drop_columns(["patient_id", "stay_id"])
    expected = model.memberships.filter(pc.field("patient_id") == "p1").select(scored.column_names)
    assert scored.to_pylist() == [pytest.approx(expected.to_pylist()[0], abs=1e-4)]

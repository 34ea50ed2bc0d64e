"""Measurements, from an event table to grades, events and a saved model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phenoloom
from phenoloom import InputError
from phenoloom.core.grade import Grade
from phenoloom.prepare.grades import cut_offs, possible_range
from phenoloom.prepare.tensors import final_flow, learn_vocabulary, to_matrices, to_sequences
from phenoloom.study.models import StudyModel
from tests.sources.tables import load

quick = settings(max_examples=5, deadline=None, derandomize=True)
ADMITTED = pd.Timestamp("2020-01-01 10:00")
HOURS = (0, 2, 7, 13, 20, 30, 60)


def labs(n=240, seed=0):
    """A fifth of the patients have renal failure, and most of those die. A fifth of the tests are not done."""
    random = np.random.default_rng(seed)
    ill, patient = random.random(n) < 0.2, np.repeat(np.arange(n), len(HOURS))
    died = random.random(n) < np.where(ill, 0.7, 0.1)

    def test(code, unit, usual, effect):
        level = (random.normal(0, 0.15, n) + effect * ill * random.uniform(0.5, 1.5, n))[patient]
        values = np.round(usual * np.exp(level + random.normal(0, 0.1, len(patient))), 2)
        time = ADMITTED + pd.to_timedelta(np.tile(HOURS, n), "h")
        rows = pd.DataFrame(
            {"patient_id": patient, "time": time, "code": code, "value": values, "unit": unit}
        )
        return rows[(random.random(len(rows)) < 0.8) | (code == "Creatinine")]

    tests = [("Creatinine", "mg/dL", 0.9, 1.5), ("Urea", "mmol/L", 5, 1), ("Bicarbonate", "mmol/L", 24, -0.5)]
    rows = pd.concat([test(*each) for each in [*tests, ("Ferritin", "ng/mL", 250, 0)]], ignore_index=True)
    return rows.assign(mortality=died[rows.patient_id].astype(int))


def grades_of(rows, vocabulary=None, **options):
    cohort = load(rows, **{"min_patients": 11} | options)
    vocabulary = vocabulary or learn_vocabulary(cohort)
    grades = to_matrices(cohort, vocabulary)["measurement"].toarray()
    return grades[np.argsort(cohort.stays["patient_id"].to_numpy().astype(int))], vocabulary, cohort


def in_micromoles(rows, chosen, unit="µmol/L"):
    chosen = chosen & (rows.code == "Creatinine")
    return rows.assign(value=rows.value.mask(chosen, rows.value * 88.4017), unit=rows.unit.mask(chosen, unit))


@pytest.mark.parametrize("repeated", ["mean", "last"])
def test_a_grade_is_a_line_over_the_summary_and_missing_is_zero(repeated):
    rows = labs().query("code != 'Urea' or patient_id >= 20").sample(frac=1, random_state=0)
    grades, vocabulary, _ = grades_of(rows, repeated=repeated)
    summaries = rows.sort_values("time").pivot_table("value", "patient_id", "code", repeated)
    for column, grade in zip(grades.T, vocabulary.grades, strict=True):
        line = (summaries[grade.code] - grade.start) / (grade.full - grade.start)
        assert column == pytest.approx(line.clip(0, 1).fillna(0), abs=1e-5)
    assert {"Creatinine:high", "Bicarbonate:low", "Ferritin:high", "Ferritin:low"} <= set(vocabulary.codes)
    assert "Creatinine:low" not in vocabulary.codes


def test_labels_give_the_cut_offs_in_the_unit():
    grade = Grade("50912", "50912", "Creatinine", "mg/dL", 1.4, 4.0)
    assert (grade.label, grade.short_label) == ("Creatinine above 1.4 mg/dL, in full at 4", "High creatinine")
    assert Grade("pH", "pH", "pH", "", 7.35, 7.2).label == "pH below 7.35, in full at 7.2"


@pytest.mark.parametrize(
    ("draw", "sides"),
    [
        (lambda z: 140 + 4 * z, [1, -1]),  # sodium
        (lambda z: 100 * np.exp(0.7 * z - 0.1 * z * z), [1, -1]),  # urine: skewed, but low is a disease
        (lambda z: 10 + 20 * np.exp(z), [1]),  # ALT
        (lambda z: 100 - 2 * np.exp(z), [-1]),  # oxygen saturation
        (lambda z: np.maximum(z - 1, 0), [1]),  # mostly 0
        (lambda z: 0 * z + 5, []),
    ],
)
def test_the_healthy_side_of_a_test_has_no_grade(draw, sides):
    found = cut_offs(draw(np.random.default_rng(0).normal(size=4000)), 11)
    assert [np.sign(full - start) for start, full in found] == sides


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.integers(1, 300))
def test_the_most_extreme_patients_have_no_say_in_a_cut_off(seed, n):
    values = np.sort(np.random.default_rng(seed).normal(50, 10, n))
    found = cut_offs(values, 11)
    assert not np.isin(found, values).any()
    assert bool(found) == (n >= 33)
    values[:10] -= 100
    values[-10:] += 100
    assert cut_offs(values, 11) == found


def test_impossible_values_are_counted_and_change_no_grade():
    rows = labs()
    grades, vocabulary, _ = grades_of(rows)
    slips = rows[rows.code == "Creatinine"].head(3).assign(value=[-4, 9999, 1e30])
    found, learnt, cohort = grades_of(pd.concat([rows, slips]))
    assert final_flow(cohort, learnt).rows_dropped == {"an impossible value": 3}
    assert found == pytest.approx(grades)
    assert learnt.labels == vocabulary.labels


def test_true_extremes_and_negative_levels_are_possible_but_a_sentinel_is_not():
    z = np.random.default_rng(0).normal(size=2000)
    assert possible_range(22 * np.exp(0.6 * z))[1] > 3000  # hepatitis, among healthy people's ALT
    assert possible_range(3 * z)[0] < -30  # base excess
    assert possible_range(np.sign(z.round()))[0] < -1
    assert possible_range(np.where(z > 0, 170 + 8 * z, -1))[0] > 0


def test_a_flag_is_present_or_absent_and_a_dose_is_no_measurement():
    rows = labs().assign(domain="measurement")
    first = rows.drop_duplicates("patient_id").assign(unit="")
    flags = first.assign(code="Ventilated", value=first.patient_id % 2)
    doses = first.assign(domain="drug", code="heparin", value=first.patient_id, unit=["IU", "mL"] * 120)
    grades, vocabulary, cohort = grades_of(pd.concat([rows, flags, doses]))
    assert (vocabulary.labels[0].lower(), vocabulary.labels[-1]) == ("heparin", "Ventilated")
    assert grades[:, -1].tolist() == [0, 1] * 120
    assert to_matrices(cohort, vocabulary)["drug"].toarray().tolist() == [[1]] * 240


def test_a_warehouse_leaves_out_and_counts_what_it_cannot_convert():
    rows = labs()
    cohort = load(in_micromoles(rows, rows.patient_id % 3 == 0, "drams"), min_patients=11)
    cohort = replace(cohort, flow=replace(cohort.flow, source="OMOP"))
    dropped = final_flow(cohort, learn_vocabulary(cohort)).rows_dropped
    assert dropped == {"a value in a unit that cannot be converted": 80 * len(HOURS)}


def test_mixed_units_are_converted_or_refused():
    rows = labs()
    grades, vocabulary, _ = grades_of(rows)
    third = rows.patient_id % 3 == 0
    found, learnt, cohort = grades_of(in_micromoles(rows, third))
    assert learnt.labels == vocabulary.labels
    assert found == pytest.approx(grades, abs=1e-4)
    assert final_flow(cohort, learnt).rows_adjusted["a value in another unit: converted"] == 80 * len(HOURS)
    with pytest.raises(InputError, match="no known conversion of Creatinine from drams to mg/dL"):
        grades_of(in_micromoles(rows, third, "drams"))
    with pytest.raises(InputError, match="Creatinine seem to be in another unit"):
        grades_of(in_micromoles(rows, third, ""))
    _, learnt, cohort = grades_of(in_micromoles(rows, rows.patient_id == 0, "drams"))
    assert final_flow(cohort, learnt).rows_dropped == {"a value in a unit that cannot be converted": 7}


@quick
@given(st.integers(0, 2**31), st.sampled_from(["mean", "last"]))
def test_nothing_after_the_window_changes_a_cut_off_or_a_grade(seed, repeated):
    rows, random = labs(80), np.random.default_rng(seed)
    late, changed = rows.time >= ADMITTED + pd.Timedelta("24h"), rows.copy()
    changed.loc[late, "value"] = random.normal(0, 1000, late.sum())
    changed.loc[late, "unit"] = random.choice(["g/L", "drams", ""], late.sum())
    changed.loc[late, "code"] = random.choice(["Urea", "Creatinine", "Lactate"], late.sum())
    before, after = (
        grades_of(each, observe="24h", outcome="mortality", step="6h", repeated=repeated)
        for each in (rows, changed)
    )
    assert before[1] == after[1]
    assert np.array_equal(before[0], after[0])
    assert np.array_equal(*(to_sequences(each[2], each[1]).to_arrays() for each in (before, after)))


@quick
@given(st.integers(0, 2**31), st.sampled_from(["mean", "last"]))
def test_a_value_that_turns_abnormal_starts_a_run_and_bundles_see_the_static_grades(seed, repeated):
    rows, options = labs(60, seed), {"step": "6h", "running": "starts", "repeated": repeated}
    rows["value"] += np.random.default_rng(seed).normal(0, 0.002, len(rows))  # no value lies on a threshold
    _, vocabulary, cohort = grades_of(rows, **options)
    X, expected = to_sequences(cohort, vocabulary), []
    means = rows.groupby(["patient_id", "code", (rows.time - ADMITTED) // pd.Timedelta("6h")]).value.mean()
    for stay, patient in enumerate(cohort.stays["patient_id"].to_numpy().astype(int)):
        for code, grade in enumerate(vocabulary.grades):
            running = False
            for step, value in means.get((patient, grade.code), {}).items():
                share = (np.float32(value) - grade.start) / (grade.full - grade.start)
                if share >= 0.5 and not running:
                    expected.append([stay, code, step, X.lengths[stay] - step])
                    running = True
                elif share <= 1e-6 and running:
                    expected[-1][3], running = step - expected[-1][2], False
    assert np.column_stack([X.stays, X.codes, X.steps, X.durations]).tolist() == expected
    for seen, window in ((X, cohort), (X.first(2)[::1], load(rows, observe="12h", **options))):
        static = to_matrices(window, vocabulary)["measurement"].toarray()
        assert seen.last_grades().toarray() == pytest.approx(static, abs=1e-5)


@pytest.mark.parametrize("model", ["static", "temporal"])
def test_a_saved_model_grades_other_data_in_its_own_units(tmp_path, model):
    rows, file = labs(), tmp_path / "model.npz"
    result = phenoloom.run(rows, outcome="mortality", rank=2, model=model, folds=2)
    result.model.save(file)
    assert result.metrics["auc"] > 0.7
    assert StudyModel.load(file).vocabulary == result.study_model.vocabulary
    assert any(
        {"Creatinine:high", "Urea:high"} <= {c.code for c in each.codes} for each in result.report.phenotypes
    )
    risks, everyone = phenoloom.score(file, rows)["risk"].to_numpy(), rows.patient_id >= 0
    assert phenoloom.score(file, in_micromoles(rows, everyone))["risk"].to_numpy() == pytest.approx(
        risks, abs=1e-4
    )
    worst = result.cohort.stays["stay_id"][int(risks.argmax())].as_py()
    assert any("Creatinine" in code for reason in result.explain(worst).reasons for code in reason.codes)
    for changed, cause in (
        (in_micromoles(rows, everyone, "drams"), "no known conversion"),
        (in_micromoles(rows, everyone).drop(columns="unit"), "another unit"),
        (rows.assign(domain="measurement").drop(columns=["value", "unit"]), "lacks what the model"),
    ):
        with pytest.raises(InputError, match=cause):
            phenoloom.score(file, changed)

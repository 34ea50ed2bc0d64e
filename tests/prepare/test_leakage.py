"""Nothing that was known only later, or only of test patients, may reach a model."""

import numpy as np
import pandas as pd
import pytest

import phenoloom
from phenoloom.core.errors import InputError
from phenoloom.prepare.tensors import learn_vocabulary
from tests.sources.tables import EICU, MIMIC_III, codes, column, folder, load, meds_folder, steps, write

START = pd.Timestamp("2020-01-01 10:00")


def hours(*rows, **columns):
    """One patient's events from (code, hour), with the outcome in the table."""
    code, hour = zip(*rows, strict=True)
    time = START + pd.to_timedelta(hour, "h")
    return pd.DataFrame({"patient_id": 1, "code": code, "time": time, "outcome": 1} | columns)


def ward(n_patients=240, rate=0.3):
    """Two stays a patient. Those with the outcome have higher codes."""
    random, stay = np.random.default_rng(0), np.repeat(np.arange(2 * n_patients), 12)
    outcome = (random.random(n_patients) < rate).astype(int)[stay // 2]
    code = random.integers(10, size=len(stay)) + 2 * outcome
    hour = np.where(np.diff(stay, prepend=-1), 0, random.integers(72, size=len(stay)))
    time = START + pd.to_timedelta(hour + 1000 * (stay % 2), "h")
    columns = {"patient_id": stay // 2, "stay_id": stay, "outcome": outcome, "time": time, "hour": hour}
    return pd.DataFrame(columns | {"code": code, "domain": np.where(code % 2, "drug", "diagnosis")})


def test_billed_codes_are_dated_at_discharge(tmp_path):
    data, domains = folder(tmp_path, MIMIC_III), ("diagnosis", "procedure", "drug")
    cohort = load(data, outcome="mortality", domains=domains)
    assert cohort.codes.domains == ("drug",)
    assert cohort.flow.rows_dropped == {"coded at discharge, after the window closed": 3}
    assert steps(load(data, step="1d", domains=domains))["200"][-1] == ("CCS:108", 4, 4)


def test_a_meds_label_sees_its_own_instant_but_no_billed_code(tmp_path):
    rows = (
        "subject_id,prediction_time,boolean_value",
        "1,2020-01-03 09:00:00,true",
        "1,2020-01-03 08:59:59,false",
    )
    cohort = load(meds_folder(tmp_path / "m"), outcome=write(tmp_path / "y.parquet", *rows), observe="stay",
                  domains=("drug", "procedure", "diagnosis"))  # fmt: skip
    assert (codes(cohort), list(cohort.outcome)) == (
        {"1#1": ["heparin"], "1#2": ["heparin", "insulin"]},
        [0, 1],
    )


def test_a_stay_that_ended_inside_the_window_is_left_out_and_counted(tmp_path):
    data = folder(tmp_path, EICU, patient="4,c,60,Male,7,600,Expired,Expired", diagnosis="4,5,a|b|shock,")
    cohort = load(data, outcome="mortality", domains=("diagnosis",))
    assert [stage.stays for stage in cohort.flow.stages] == [4, 3]
    assert cohort.flow.rows_dropped == {"its stay fails the rule: still there at 24h": 1}


@pytest.mark.parametrize(
    ("ending", "later"),
    [
        ("DEATH", []),
        ("DEATH", [("b", 90)]),
        *(("Discharged home", later) for later in ([], [("bill", 9)], [("b", 900)])),
    ],
)
def test_an_ending_inside_the_window_ends_the_stay(ending, later):
    events = pd.concat([hours(("a", 0), (ending, 5), *later), hours(("a", 0), patient_id=2)])
    assert column(load(events, outcome="outcome"), "patient_id") == ["2"]


@pytest.mark.parametrize(
    "code",
    ["MEDS_DEATH", "Died in hospital", "HOSPITAL_DISCHARGE//HOME", "Time of death", "Brain death", "R99"],
)
def test_death_or_discharge_is_never_a_feature(code):
    kept = ["Vaginal discharge", "Family history of sudden death", "Discharge planning"]
    events = hours(*zip([*kept, code], [0, 1, 2, 50], strict=True))
    assert codes(load(events, outcome="outcome", observe="stay")) == {"1": kept}


def test_meds_death_is_never_a_feature(tmp_path):
    domains = ("event", "hospital_discharge", "drug")
    cohort = load(meds_folder(tmp_path), outcome="mortality", observe="stay", domains=domains)
    assert cohort.codes.codes == ("heparin", "insulin")


def test_an_event_counts_from_when_it_was_known():
    events = hours(("a", 0), ("late", 1), ("untimed", None), ("edge", 24))
    events["recorded_time"] = START + pd.to_timedelta([0, 30, None, 24], "h")
    assert codes(load(events, outcome="outcome")) == {"1": ["a"]}
    with pytest.raises(InputError, match=r"no times.*--observe stay"):
        load(events.drop(columns=["time", "recorded_time"]), outcome="outcome")


def test_a_bare_date_that_the_window_ends_in_is_outside_it(tmp_path):
    data = folder(tmp_path, MIMIC_III, PRESCRIPTIONS="1,200,2100-03-02 00:00:00,,MAIN,Morphine")
    assert codes(load(data, outcome="mortality", domains=("drug",)))["200"] == ["furosemide"]


@pytest.mark.parametrize("model", ["static", "temporal"])
def test_nothing_after_the_window_changes_a_membership_or_a_risk(model):
    events = ward(60)
    result = phenoloom.run(events, model=model, outcome="outcome", rank=2, folds=2)
    late = events.hour >= 24
    changed = events.assign(
        code=events.code.mask(late, 3),
        domain=events.domain.mask(late, "drug"),
        time=events.time.mask(late, events.time + pd.Timedelta(days=20)),
    )
    expected = phenoloom.apply(result, events).memberships
    for other in events[~late], changed.sample(frac=1, random_state=0):
        assert phenoloom.apply(result, other).memberships.equals(expected)


def test_a_patient_is_never_on_both_sides_of_a_split():
    events = ward(120, rate=0.5)
    # A patient's own codes give the outcome away to a model that has seen the other stay.
    events["code"] = events.patient_id + 1000 * (events.domain == "drug")
    events["time"] = START
    events.loc[::3, "code"] = 5000
    result = phenoloom.run(events, outcome="outcome", rank=2, min_patients=1)
    assert result.metrics["yardstick_auc"] < 0.65


def test_the_vocabulary_counts_only_the_patients_that_it_is_given():
    events = {"patient_id": [1, 1, 2, 3, 4], "stay_id": [1, 2, 3, 4, 5], "code": list("aabbc")}
    cohort = load(events, min_patients=2)
    assert learn_vocabulary(cohort).codes == ("b",)
    with pytest.raises(InputError, match="no code is held by 2 or more of the 2 patients"):
        learn_vocabulary(cohort.take(np.arange(3)))


def test_risks_from_a_balanced_sample_are_corrected_to_the_true_rate():
    events = ward(600, rate=0.1)
    events["code"] = np.random.default_rng(1).integers(10, size=len(events))
    result = phenoloom.run(events, outcome="outcome", preset="kim2017", rank=2, folds=2)
    assert result.cohort.outcome.mean() == 0.5
    assert result.cohort.true_rate == pytest.approx(events.outcome.mean())
    assert np.mean(np.asarray(result.memberships["risk"])) == pytest.approx(events.outcome.mean(), abs=0.04)

"""The data checks the design: what stops a study, and what settles it."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.prepare.design_checks import CrossTable, _holders
from phenoloom.study.loading import load_cohort
from tests.prepare.wards import SOURCES, Ward, at
from tests.sources.tables import codes, load, whole, write

WARD = Ward.drawn()
EVERYONE = np.ones(len(WARD.died), dtype=bool)


def outcome_file(tmp_path, **columns):
    pd.DataFrame({"patient_id": WARD.patients, "outcome": WARD.died} | columns).to_csv(
        tmp_path / "y.csv", index=False
    )
    return str(tmp_path / "y.csv")


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=3)
@given(
    seed=st.integers(0, 99),
    window=st.sampled_from([12, 24, 48]),
    delay=st.integers(0, 50),
    name=st.sampled_from(["heparin", "sedación paliativa", "zzz"]),
    step=st.sampled_from([None, "6h"]),
)
def test_a_revealing_event_after_the_window_never_gets_out(
    tmp_path_factory, source, seed, window, delay, name, step
):
    ward, options = Ward.drawn(24, seed), {"observe": f"{window}h", "step": step}
    revealing = ward.given(name, window + delay, ward.died)
    plain, planted = (
        each.load(source, tmp_path_factory.mktemp(source), **options) for each in (ward, revealing)
    )
    assert planted.flow.rows_read == plain.flow.rows_read + ward.died.sum()
    assert (whole(planted), planted.options) == (whole(plain), plain.options)
    assert (list(planted.outcome), len(planted.events.code)) == (list(ward.died), 24 * (3 + (window > 30)))


@pytest.mark.parametrize("source", SOURCES)
def test_a_code_that_equals_the_outcome_stops_a_prediction_until_it_is_dropped(tmp_path, source):
    ward = WARD.given("exitus", 20, WARD.died)
    with pytest.raises(
        InputError, match=r"(?i)'exitus'.*20 of 20 stays with the outcome and 0 of 40"
    ) as fault:
        ward.load(source, tmp_path)
    pattern = shlex.split(re.search("--drop-codes (.*)", str(fault.value))[1])[0]
    cohort = ward.load(source, tmp_path, drop_codes=pattern)
    assert cohort.flow.rows_dropped["a code in --drop-codes"] == 20
    assert whole(cohort) == whole(WARD.load(source, tmp_path))


def test_a_retrospective_study_names_the_code():
    flow = WARD.given("患者死亡", 90, WARD.died).load("events", None, observe="stay").flow
    assert "'患者死亡' (drug) all but equals the outcome" in flow.cautions[0]
    assert flow.stay_notes == {"with the code '患者死亡' (drug), which all but equals the outcome": 20}


def test_a_code_of_survivors_and_several_wordings_are_found_too():
    with pytest.raises(InputError, match=r"'entlassen'.*0 of 20 stays"):
        WARD.given("entlassen", 20, ~WARD.died).load("events", None)
    ward = WARD
    for i, name in enumerate(["décès", "verstorben", "óbito"]):
        ward = ward.given(name, 20, WARD.died & (np.cumsum(WARD.died) % 3 == i))
    with pytest.raises(InputError, match=r"one of the codes 'décès'.*'verstorben'.*'óbito'"):
        ward.load("events", None)


def test_a_strong_predictor_is_no_fault():
    number = np.where(WARD.died, np.cumsum(WARD.died), np.cumsum(~WARD.died))
    ward = WARD.given("adrenaline", 2, np.where(WARD.died, number <= 16, number <= 3))
    assert "adrenaline" in ward.load("events", None).codes.codes


def test_a_code_for_each_patient_is_no_wording_of_the_outcome():
    assert len(load(WARD.events().assign(code=WARD.drugs.patient), outcome="mortality")) == 60


def test_counts_agree_with_plain_ones():
    cohort = WARD.load("events", None, observe="stay")
    has = np.array([[code in own for code in cohort.codes.codes] for own in codes(cohort).values()])
    np.testing.assert_array_equal(_holders(cohort), [has[~WARD.died].sum(axis=0), has[WARD.died].sum(axis=0)])
    expected = np.corrcoef(has[:, 0], WARD.died)[0, 1]
    assert CrossTable.of(has[:, 0], cohort.outcome).correlation == pytest.approx(expected)


@pytest.mark.parametrize("days", [[10], [400, 250, 90]])
def test_history_must_not_open_the_window(days):
    history = [WARD.events().query("time == @at(0)").assign(time=at(-24 * n), domain="past") for n in days]
    events, options = pd.concat([*history, WARD.events()]), {"outcome": "mortality", "wild_gap": "none"}
    with pytest.raises(InputError, match=r"window of 24h keeps only \d+% .*first event.*--index-time"):
        load(events, **options)
    assert len(load(events.assign(admit_time=at(0)), **options).events.code) == 3 * 60
    assert len(load(events, known={"past:*": "before"}, **options).events.code) == (3 + len(days)) * 60


def test_a_window_at_the_start_of_lifelong_records_stops(tmp_path):
    ward = WARD.given("vaccine", -24 * 3000, EVERYONE)
    with pytest.raises(InputError, match="window of 24h keeps only"):
        ward.load("meds", tmp_path, unit="patient")


@pytest.mark.parametrize("source", ["events", "mimic", "omop"])
def test_index_times_that_miss_the_events_stop(tmp_path, source):
    rows = [f"{patient},{at(0 if patient < 3 else -1000)}" for patient in WARD.patients]
    index = write(tmp_path / "index.csv", "patient_id,index_time", *rows)
    with pytest.raises(InputError, match="events for only 2 of 60 stays"):
        WARD.load(source, tmp_path / "data", index_time=index, outcome=outcome_file(tmp_path))


@pytest.mark.parametrize(
    ("icd", "time"), [(["I46.9", "E11.9"], at(0)), (["4280", "41401"], str(at(0).date()))]
)
def test_icd_codes_at_the_first_moment_must_be_declared(icd, time):
    billed = WARD.events().query("time == @at(0)").assign(domain="dx", code=icd * 30, time=time)
    events = pd.concat([WARD.events(), billed]).astype({"time": str}).assign(admit_time=at(0))
    with pytest.raises(InputError, match=r"ICD codes of dx.*--known 'dx:\*=discharge'"):
        load(events, outcome="mortality")
    for when, domains in ("discharge", {"drug"}), ("time", {"drug", "dx"}):
        assert set(load(events, outcome="mortality", known={"dx:*": when}).codes.domains) == domains
    assert set(load(events.assign(recorded_time=at(20)), outcome="mortality").codes.domains) == {"drug", "dx"}
    assert set(load(events, outcome="mortality", observe="stay").codes.domains) == {"drug", "dx"}


def test_a_later_admission_does_not_hide_billing_codes():
    first = WARD.events().query("time == @at(0)").assign(domain="dx", code="I50.9")
    with pytest.raises(InputError, match="ICD codes of dx"):
        load(pd.concat([WARD.events(), first, first.assign(time=at(1000))]), outcome="mortality")


def test_codes_that_only_look_like_icd_need_no_declaration():
    first = (
        WARD.events().query("time == @at(0)").assign(domain="atc", code=["A10BA02", "C09AA05", "220045"] * 20)
    )
    assert "A10BA02" in load(pd.concat([WARD.events(), first]), outcome="mortality").codes.codes


def test_silence_that_tells_the_outcome_asks_for_the_ends_of_stays(tmp_path):
    early = WARD.died & (np.cumsum(WARD.died) <= 10)
    ward = replace(WARD, drugs=WARD.drugs[~early[WARD.drugs.patient - 1] | (WARD.drugs.hour < 10)])
    with pytest.raises(
        InputError, match=r"silence.*10 of 20 stays with the outcome and 0 of 40.*discharge_time"
    ):
        ward.load("events", None)
    ends = outcome_file(tmp_path, discharge_time=at(np.where(early, 10, 100)))
    assert (
        len(ward.load("events", None, outcome=ends)) == len(ward.load("events", None, min_stay="24h")) == 50
    )

    meds = ward.events().rename(columns={"patient_id": "subject_id"})[["subject_id", "time", "code"]]
    write(tmp_path / "m/data/0.parquet", meds.to_csv(index=False))
    write(tmp_path / "m/metadata/codes.parquet", "code,description\na,b")
    with pytest.raises(InputError, match="silence gives the outcome away"):
        load(tmp_path / "m", outcome=outcome_file(tmp_path))


def test_an_extract_of_the_first_day_is_no_fault():
    assert len(replace(WARD, drugs=WARD.drugs.query("hour < 24")).load("events", None)) == 60


def test_events_for_one_group_only_stop(tmp_path):
    events = WARD.events().query("mortality == 0").drop(columns="mortality")
    with pytest.raises(InputError, match="having no events all but equals the outcome"):
        load(events, outcome=outcome_file(tmp_path))


def test_faults_can_be_listed_and_a_saved_model_is_only_cautioned():
    events = WARD.given("exitus", 20, WARD.died).events()
    cohort = load_cohort(events, DataOptions(outcome="mortality"), strict=False)
    assert "exitus" in cohort.flow.faults[0]
    assert "exitus" in load_cohort(events, cohort.options).flow.cautions[0]


@pytest.mark.parametrize(
    "options", [{"drop_codes": "heparine"}, {"known": {"lab:*": "before"}}, {"known": {"*": "soon"}}]
)
def test_a_pattern_that_fits_nothing_is_an_error(options):
    with pytest.raises(InputError, match=r"no code fits|--known takes"):
        WARD.load("events", None, **options)

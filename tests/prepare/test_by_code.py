"""Cohorts, windows, outcomes and treatments that codes define."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phenoloom
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.study.accounts import cohort_summary
from phenoloom.study.loading import load_cohort
from tests.sources.tables import codes, column, load


def table(rows):
    return dict(zip(("patient_id", "code", "time"), map(list, zip(*rows, strict=True)), strict=True))


def histories(**patients):
    """An event table from texts such as "asthma@0 nsaid@10", with times in days."""
    events = ((name, *event.split("@")) for name, text in patients.items() for event in text.split())
    return table([(name, code, float(day)) for name, code, day in events])


PEOPLE = histories(
    bleeds="asthma@0 ulcer@900 nsaid@1000 nsaid@1010 bleed@1030 bleed@1500",
    late="ulcer@90 nsaid@100 bleed@700",
    lost="asthma@0 nsaid@10 cough@50",
    dies="nsaid@0 MEDS_DEATH@100",
    well="bleed@0 nsaid@5 cough@800",
    gone="ulcer@0 nsaid@20",
    never="asthma@0 bleed@400",
)
NEW_USERS = {"index_code": "NSAID", "lookback": "1y", "outcome": "code:ble*"}


def by_id(cohort, name):
    return dict(zip(column(cohort, "patient_id"), column(cohort, name), strict=True))


def test_the_window_closes_at_the_first_index_code():
    cohort = load(PEOPLE, index_code="nsaid", lookback="1y")
    assert codes(cohort)["bleeds"] == ["ulcer", "nsaid"]
    assert codes(load(PEOPLE, index_code="nsaid"))["bleeds"] == ["asthma", "ulcer", "nsaid"]
    flow = cohort_summary(cohort, cohort.codes, 1).flow
    assert [(each.left_out, each.reasons) for each in flow] == [(1, ["never had a code matching “nsaid”"])]


def test_the_time_to_a_code_is_censored_and_death_competes():
    cohort = load(PEOPLE, **NEW_USERS)
    expected = {"bleeds": 30, "late": 600, "lost": 40, "dies": 100, "well": 795, "gone": np.nan}
    assert by_id(cohort, "follow_up") == pytest.approx(expected, nan_ok=True)
    assert [name for name, value in by_id(cohort, "outcome").items() if value == 1] == ["late", "bleeds"]
    assert [name for name, value in by_id(cohort, "competing").items() if value] == ["dies"]
    assert cohort.design.noun == "people"
    assert cohort.design.window == "the year up to the first code matching “NSAID”"
    assert not cohort.design.retrospective


def test_within_a_horizon_the_outcome_is_unknown_where_the_record_ends_first():
    cohort = load(PEOPLE, **NEW_USERS, horizon="1y")
    expected = {"bleeds": 1, "late": 0, "lost": np.nan, "dies": 0, "well": 0, "gone": np.nan}
    assert by_id(cohort, "outcome") == pytest.approx(expected, nan_ok=True)
    assert "follow_up" not in cohort.stays.column_names


def test_time_counts_from_the_close_of_a_window_that_opens_the_record():
    data = histories(a="x@0 y@5", b="x@0 y@1 x@9", c="x@0 y@2")
    cohort = load(data, observe="2d", outcome="code:y")
    assert column(cohort, "outcome") == [1, 0, 1]
    assert column(cohort, "follow_up") == pytest.approx([3, 7, 0], abs=1e-6)


def test_with_and_without_see_only_the_window():
    assert set(codes(load(PEOPLE, **NEW_USERS, with_code="ulcer|asthma"))) == {
        "bleeds",
        "late",
        "lost",
        "gone",
    }
    assert set(codes(load(PEOPLE, **NEW_USERS, with_code="asthma"))) == {"lost"}
    assert set(codes(load(PEOPLE, **NEW_USERS, without_code="bleed|ulcer"))) == {"lost", "dies"}


def test_a_treatment_is_in_the_window_and_no_feature():
    cohort = load(PEOPLE, **NEW_USERS, treatment="asthma")
    assert [name for name, value in by_id(cohort, "treated").items() if value] == ["lost"]
    assert "asthma" not in cohort.codes.codes


def test_a_dropped_code_or_domain_still_chooses_the_cohort():
    data = {"patient_id": [1, 1, 2], "domain": ["drug", "note", "drug"], "code": ["a", "frail", "a"]}
    for options in ({"drop_codes": "frail"}, {"domains": ("drug",)}):
        assert codes(load(data, with_code="note:fra*", **options)) == {"1": ["a"]}


@pytest.mark.parametrize("pattern", ["diagnosis:038*", "038.9", "0389", "unspecified septicemia", "038"])
def test_a_pattern_fits_a_code_before_and_after_grouping(pattern):
    data = {"patient_id": [1, 2, 3], "domain": ["diagnosis"] * 3, "code": ["0389", "4280", "5849"]}
    assert list(codes(load(data, with_code=pattern, group={"diagnosis": "category"}))) == ["1"]


@pytest.mark.parametrize(
    "option", ["with_code", "without_code", "drop_codes", "index_code", "treatment", "outcome"]
)
def test_a_pattern_that_fits_nothing_is_an_error(option):
    typed = {option: "code:ulc" if option == "outcome" else "ulc"}
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')}: no code fits 'ulc'"):
        load(PEOPLE, **NEW_USERS | typed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lookback": "1y"}, "reaches back from an index"),
        ({**NEW_USERS, "observe": "2y"}, "both give the window's length"),
        ({**NEW_USERS, "follow_up": "days"}, "a column or a file"),
        ({"outcome": "death", "horizon": "1y"}, "--horizon goes with"),
        ({"treatment": "nsaid"}, "--treatment needs an --outcome"),
        ({"outcome": "code:bleed", "unit": "patient", "observe": "stay"}, "needs a window"),
    ],
)
def test_a_design_that_cannot_be_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        load(PEOPLE, **options)


def test_saved_options_prepare_new_people_alike():
    trained = load(PEOPLE, **NEW_USERS, without_code="bleed", treatment="asthma")
    scored = load_cohort(histories(new="cough@0 ulcer@600 nsaid@700"), replace(trained.options, outcome=None))
    assert codes(scored) == {"new": ["ulcer", "nsaid"]}
    assert column(scored, "treated") == [False]


def test_the_time_to_a_readmission_is_censored_at_the_last_admission():
    stays = [(1, "01-01", "01-05"), (1, "02-04", "02-06"), (2, "01-01", "01-11"), (3, "03-01", "03-02")]
    data = {"patient_id": [each[0] for each in stays], "stay_id": [1, 2, 3, 4], "code": list("aaaa")}
    data["admit_time"] = data["time"] = [f"2021-{each[1]} 12:00" for each in stays]
    data["discharge_time"] = [f"2021-{each[2]} 12:00" for each in stays]
    cohort = load(data, outcome="readmission:time", observe="stay")
    np.testing.assert_array_equal(cohort.outcome, [1, 0, 0, np.nan])
    np.testing.assert_allclose(column(cohort, "follow_up"), [30, 23, 49, np.nan])


EVENTS = st.lists(st.tuples(st.integers(1, 6), st.sampled_from("abcxyz"), st.integers(0, 40)), max_size=40)
LATER = st.lists(
    st.tuples(st.integers(1, 6), st.sampled_from([*"abcxyz", "MEDS_DEATH"]), st.integers(1, 900)), max_size=20
)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(EVENTS, LATER, LATER, st.booleans())
def test_nothing_after_the_window_changes_a_place_in_the_cohort(events, one, other, indexed):
    # Patient 0 is always kept, patient 9 has every code, and each window closes on day 50.
    rows = [*events, (0, "a", 45), (0, "z", 60), *((9, code, 1) for code in "abcxyz")]
    rows += [(patient, *event) for patient in range(10) for event in (("start", 0), ("index", 50))]
    window = {"index_code": "index", "lookback": "30d"} if indexed else {"observe": "1201h"}

    def prepared(later):
        data = table(rows + [(patient, code, 50 + days) for patient, code, days in later])
        data["value"] = [
            float(len(later) * day) if code == "c" and day > 50 else 1.0 if code == "c" else None
            for code, day in zip(data["code"], data["time"], strict=True)
        ]
        options = {"with_code": "a|c", "without_code": "x", "treatment": "y", "outcome": "code:z"}
        cohort = load_cohort(data, DataOptions(min_patients=1, **window, **options), strict=False)
        return codes(cohort), column(cohort, "treated")

    assert prepared(one) == prepared(other)
    seen = [(patient, code) for patient, code, day in rows if day >= 20 or not indexed]
    kept = {patient for patient, code in seen if code in ("a", "c")} - {p for p, code in seen if code == "x"}
    assert set(prepared(one)[0]) == set(map(str, kept))


def test_a_saved_model_is_validated_on_its_own_outcome_by_code():
    rng, rows = np.random.default_rng(0), []
    for patient in range(200):
        own = ("ulcer", "gastritis") if patient % 2 else ("asthma", "cough")
        rows += [(patient, code, 0.0) for code in own if rng.random() < 0.8] + [(patient, "nsaid", 9.0)]
        bleeds = rng.random() < (0.5 if patient % 2 else 0.1)
        rows.append((patient, "bleed" if bleeds else "visit", 10 + rng.exponential(300)))
    study = phenoloom.run(table(rows), **NEW_USERS, rank=2, folds=2)
    applied = phenoloom.apply(study, table(rows))
    assert applied.cohort.stays["follow_up"] == study.cohort.stays["follow_up"]
    with pytest.raises(InputError, match="predicts the time to an event"):
        phenoloom.apply(study, table(rows), outcome="code:bleed", horizon="1y")


def test_the_site_of_a_later_stay_does_not_choose_the_cohort():
    data = table([(1, "nsaid", 5), (1, "cough", 90), (2, "cough", 0), (2, "nsaid", 50)])
    data |= {"stay_id": [1, 2, 3, 4], "site": ["south", "north", "north", "south"]}
    assert by_id(load(data, index_code="nsaid", sites=("south",)), "site") == {"1": "south", "2": "south"}

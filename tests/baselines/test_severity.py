import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoloom import InputError
from phenoloom.baselines import apache_ii, aps_iii, oasis, saps_ii
from phenoloom.baselines.measurements import on_scale, point_tables

_ = np.nan
# A and B are the two cases of Knaus et al. (1991); C sits on boundaries, lacks values and has renal failure.
PATIENTS = {
    "age": [56, 79, 90],
    "heart_rate_min": [125, 110, 38],
    "heart_rate_max": [125, 110, 118],
    "mean_pressure_min": [75, 82, 62],
    "mean_pressure_max": [75, 82, 135],
    "systolic_pressure_min": [105, 120, 85],
    "systolic_pressure_max": [105, 120, 205],
    "temperature_min": [39.8, 37.5, 35.5],
    "temperature_max": [39.8, 37.5, 39.0],
    "respiratory_rate_min": [36, 10, 12],
    "respiratory_rate_max": [36, 10, 25],
    "haematocrit_min": [24, 32, 29],
    "haematocrit_max": [24, 32, 41],
    "white_cells_min": [1.2, 12, 3],
    "white_cells_max": [1.2, 12, 20],
    "creatinine_min": [2.2, 1.8, 1.4],
    "creatinine_max": [2.2, 1.8, 3.5],
    "urine": [1200, 1800, 380],
    "urea_nitrogen_min": [85, 22, 28],
    "urea_nitrogen_max": [85, 22, 60],
    "sodium_min": [136, 142, 124],
    "sodium_max": [136, 142, 146],
    "potassium_min": [5.6, 4.2, 2.9],
    "potassium_max": [5.6, 4.2, 5.0],
    "bicarbonate_min": [11, 24, 17],
    "bicarbonate_max": [11, 24, 22],
    "albumin": [2.4, 2.8, _],
    "bilirubin": [3.3, 2.5, _],
    "glucose_min": [246, 190, 55],
    "glucose_max": [246, 190, 190],
    "minutes_before_icu": [2880, 360, 5],
    "ventilated": [1, 1, 0],
    "fio2": [0.7, 0.4, _],
    "pao2": [68, 95, _],
    "paco2": [26, 38, _],
    "ph": [7.24, 7.42, _],
    "gcs_eyes": [4, 3, 2],
    "gcs_verbal": [4, 5, 2],
    "gcs_motor": [6, 6, 4],
    "surgery": [0, 1, 1],
    "elective": [0, 1, 0],
    "organ_insufficiency": [1, 0, 0],
    "haematological_malignancy": [1, 0, 0],
}
WORKED = {
    apache_ii: (
        "temperature mean_pressure heart_rate respiratory_rate oxygenation acid_base sodium potassium "
        "creatinine haematocrit white_cells age gcs chronic_health",
        [
            [3, 0, 2, 3, 3, 3, 0, 1, 3, 2, 2, 3, 1, 5],
            [0, 0, 2, 1, 0, 0, 0, 0, 2, 0, 0, 6, 1, 0],
            [3, 3, 4, 1, _, 3, 2, 2, 8, 2, 2, 6, 7, 0],
        ],
        [31, 12, 43],
        [0.7328, 0.1462, 0.9666],
    ),
    saps_ii: (
        "age heart_rate systolic_pressure temperature urine urea_nitrogen white_cells potassium sodium "
        "bicarbonate bilirubin oxygenation gcs chronic_disease admission",
        [
            [7, 4, 0, 3, 0, 10, 0, 3, 0, 6, 0, 11, 0, 10, 6],
            [16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0],
            [18, 11, 5, 3, 11, 6, 3, 3, 5, 3, _, 0, 13, 0, 8],
        ],
        [60, 22, 89],
        [0.6809, 0.0467, 0.9638],
    ),
    oasis: (
        "minutes_before_icu age heart_rate mean_pressure respiratory_rate temperature urine gcs ventilation "
        "elective_surgery",
        [[2, 6, 3, 0, 6, 2, 5, 3, 9, 6], [0, 9, 3, 0, 1, 2, 1, 3, 9, 0], [5, 7, 3, 0, 1, 4, 10, 4, 0, 6]],
        [42, 28, 40],
        [0.3058, 0.0688, 0.2545],
    ),
    aps_iii: (
        "heart_rate mean_pressure temperature respiratory_rate haematocrit white_cells creatinine urine "
        "urea_nitrogen sodium albumin bilirubin glucose oxygenation acid_base neurological",
        [
            [7, 6, 0, 9, 3, 5, 7, 5, 12, 0, 6, 6, 3, 11, 9, 3],
            [5, 0, 0, 0, 3, 0, 4, 4, 7, 0, 0, 5, 0, 0, 0, 0],
            [5, 9, 2, 7, 3, 1, 10, 15, 11, 2, _, _, 9, _, _, 24],
        ],
        [92, 28, 98],
        [0.4780, 0.0426, 0.5487],
    ),
}


@pytest.mark.parametrize("score", WORKED)
@pytest.mark.parametrize("as_table", [dict, pd.DataFrame, pa.table])
def test_worked_examples(score, as_table):
    names, items, totals, probabilities = WORKED[score]
    found = score(as_table(PATIENTS))
    assert sorted(found.items) == sorted(names.split())
    np.testing.assert_array_equal(np.transpose([found.items[name] for name in names.split()]), items)
    assert found.total.tolist() == totals
    assert found.missing.tolist() == np.isnan(items).sum(axis=1).tolist()
    np.testing.assert_allclose(found.probability, probabilities, atol=5e-5)


SCALES = [scale for score in WORKED for scale in point_tables()[score.__name__].values()]


@given(st.sampled_from(SCALES), st.sampled_from([-0.001, 0, 0.001]))
def test_look_up_agrees_with_reading_the_bands_in_turn(scale, nudge):
    bounds = [(text.split()[0], float(text.split()[1])) for text in scale[1::2]]
    assert [bound for _, bound in bounds] == sorted({bound for _, bound in bounds})
    for value in (bound + nudge for _, bound in bounds):
        inside = [value <= bound if sign == "<=" else value < bound for sign, bound in bounds]
        assert on_scale(scale, np.array(value)) == scale[::2][[*inside, True].index(True)]


def test_closed_bounds_keep_their_value():
    assert oasis({"heart_rate": [106.5, 125, 125.1]}).items["heart_rate"].tolist() == [1, 3, 6]
    assert apache_ii({"pao2": [60, 60.5, 70, 71]}).items["oxygenation"].tolist() == [3, 1, 1, 0]


def test_a_tie_in_distance_takes_the_higher_points():
    assert aps_iii({"heart_rate_min": [38], "heart_rate_max": [112]}).items["heart_rate"] == 8


def test_the_worst_of_several_gases_counts_and_ph_stays_with_its_own_paco2():
    gases = {
        "row": [1, 1, 1],
        "pao2": [45, 90, 60],
        "fio2": [_, 1.0, 0.4],
        "paco2": [40, 32, 55],
        "ph": [7.4, 7.42, 7.1],
        "ventilated": [0, 1, 1],
    }
    values = {"ventilated": [0, 1]}
    np.testing.assert_array_equal(aps_iii(values, gases).items["oxygenation"], [_, 15])
    np.testing.assert_array_equal(aps_iii(values, gases).items["acid_base"], [_, 4])
    np.testing.assert_array_equal(saps_ii(values, gases).items["oxygenation"], [0, 11])


def test_dialysis_rules_out_acute_renal_failure():
    values = {"creatinine": [4, 4], "urine": [100, 100], "chronic_dialysis": [0, 1]}
    assert apache_ii(values).items["creatinine"].tolist() == [8, 4]
    assert aps_iii(values).items["creatinine"].tolist() == [10, 7]


def test_an_implausible_examination_is_missing():
    found = aps_iii({"gcs_eyes": [1, 1], "gcs_verbal": [5, 1], "gcs_motor": [6, 1]})
    np.testing.assert_array_equal(found.items["neurological"], [_, 48])


def test_the_reason_for_admission_moves_only_the_probability():
    found = apache_ii({"age": [70, 70], "diagnosis_weight": [_, -3.353]})
    assert found.total.tolist() == [5, 5]
    assert found.probability[1] < found.probability[0] / 20


@pytest.mark.parametrize(
    ("values", "gases", "message"),
    [
        ({"temperature": [98.6]}, None, "row 0: temperature is 98.6"),
        ({"fio2": [0.4, 40]}, None, "row 1: fio2 is 40"),
        ({"sodium_min": [-1]}, None, "sodium_min is -1"),
        ({"age": ["> 89"]}, None, "age must hold numbers"),
        ({"pulse": [80]}, None, "no column"),
        ({"age": [1, 2], "urine": [3]}, None, "equally long"),
        ({"age": [50]}, {"row": [1], "ph": [7.2]}, "`row` of its stay"),
    ],
)
def test_bad_values_are_named(values, gases, message):
    with pytest.raises(InputError, match=message):
        apache_ii(values, gases)

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.outcomes.covariates import CovariateCoding, covariate_design
from phenoloom.outcomes.formula import RiskFormula
from phenoloom.outcomes.horizon import horizon_of, horizon_text
from phenoloom.temporal.supervision import case_base_sample


class Stays(SimpleNamespace):
    def __len__(self):
        return self.covariates.num_rows


def cohort(**columns):
    table = pa.table(columns)
    return Stays(covariates=table, patients=np.arange(table.num_rows), options=DataOptions())


@pytest.fixture
def training():
    age = [None] * 20 + list(np.linspace(20, 90, 180))
    return cohort(age=age, race=["A", " a", "b", "C", ""] * 39 + ["Jane Doe"] * 5, flag=[1] * 3 + [0] * 197)


def test_the_design_is_centred_and_of_full_rank(training):
    design = covariate_design(training)
    assert design.shape[1] == np.linalg.matrix_rank(np.column_stack([design, np.ones(200)])) - 1 == 5
    np.testing.assert_allclose(design[:, [0, 2, 3, 4]].mean(axis=0), 0, atol=0.01)


def test_the_saved_terms_give_the_regressions_sum_and_name_nothing_rare(training):
    coding, coef = CovariateCoding.learn(training), np.array([0.5, -1, 2, 0.3, -0.7])
    terms = coding.terms(coef)
    np.testing.assert_allclose(
        sum(term.of(training.covariates) for term in terms), coding.design(training) @ coef
    )
    assert [(term.name, sorted(term.levels)) for term in terms] == [("age", []), ("race", ["a", "b", "c"])]


def test_new_data_is_coded_as_the_training_stays_were(training):
    coding = CovariateCoding.learn(training)
    new = coding.design(cohort(age=[20.0, 90.0], race=["B", "unseen"]))
    np.testing.assert_allclose(new[0, 2:], coding.design(training)[2, 2:])
    np.testing.assert_allclose(new[:, 0], coding.design(training)[[20, -1], 0])
    assert not new[1, 2:].any()


def test_covariates_that_do_not_fit_the_model_are_named(training):
    formula = RiskFormula([], 0.0, "logit", None, CovariateCoding.learn(training).terms(np.ones(5)))
    with pytest.raises(InputError, match="needs the covariate race"):
        formula.offset(pa.table({"age": [50]}))
    with pytest.raises(InputError, match="age was a number"):
        formula.offset(pa.table({"age": ["old"], "race": ["a"]}))
    with pytest.warns(UserWarning, match="most values of race"):
        formula.offset(pa.table({"age": [50], "race": ["white"]}))


@pytest.mark.parametrize(("longest", "text"), [(45, "30 days"), (3000, "5 years"), (2, "1 day")])
def test_the_default_horizon_is_a_round_time_that_a_quarter_reach(longest, text):
    stays = pa.table({"follow_up": [np.nan, *np.linspace(0.1, longest, 100)]})
    assert horizon_text(horizon_of(SimpleNamespace(stays=stays, options=DataOptions()))) == text


def test_a_case_base_sample_keeps_only_what_the_expected_events_leave():
    rng = np.random.default_rng(0)
    old, ill = rng.random((2, 20_000)) < 0.3
    expected = np.where(old, 0.2, 0.02)
    rows, labels = case_base_sample((rng.random(20_000) < expected * (1 + ill)) * 1.0, expected, rng)

    def odds_ratio(group):
        inside, outside = labels[group[rows]].mean(), labels[~group[rows]].mean()
        return inside / (1 - inside) / (outside / (1 - outside))

    assert (odds_ratio(old), odds_ratio(ill)) == pytest.approx((1, 2), rel=0.15)

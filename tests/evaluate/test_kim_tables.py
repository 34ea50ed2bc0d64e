import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from phenoloom import NonNegativeCP
from phenoloom.evaluate import kim_tables
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.synthetic.static import planted_cooccurrence


class Identity:
    """A model whose memberships are its input."""

    weights_ = np.arange(20.0, 0, -1)

    def transform(self, X):
        return X


def memberships_and_outcome(seed, effects=(0, 3, 0, -3)):
    generator = np.random.default_rng(seed)
    memberships = np.maximum(generator.uniform(-1, 1, (1500, 20)), 0)
    return memberships, 1.0 * (generator.random(1500) < expit(memberships[:, :4] @ effects))


def test_the_operating_point_comes_from_training_patients():
    train, test = np.array([1.0, 2, 3, 4]), np.array([0.0, 1, 2, 3, 9])
    scores = kim_tables.discrimination(train, [0, 0, 1, 1], test, [0, 0, 1, 1, np.nan])
    assert scores == {"auc": 1, "sensitivity": 0.5, "specificity": 1}
    assert np.isnan(kim_tables.discrimination(train, [0, 0, 1, 1], test, [0] * 5)["auc"])


def test_rmse_is_the_residual_over_the_non_zeros():
    cohort = planted_cooccurrence(200, (12, 15), 3)
    model = NonNegativeCP(3, random_state=0).fit(cohort.X, cohort.y)
    dense = np.einsum("ij,ik->ijk", *(matrix.toarray() for matrix in cohort.X.modes))
    residual = dense - np.einsum("ir,rj,rk->ijk", model.transform(cohort.X), *model.components_)
    scores = kim_tables.fold_scores(model, cohort.X, cohort.y, cohort.X, cohort.y)
    assert scores["rmse"] == pytest.approx(np.linalg.norm(residual) / np.sqrt((dense > 0).sum()), rel=1e-4)


def test_intervals_are_students_widened_for_shared_training_stays():
    values = [0.7, 0.8, 0.75, 0.9]
    mean, low, high = kim_tables.over_folds([{"auc": value} for value in [*values, np.nan]])["auc"]
    students = np.ptp(stats.ttest_1samp(values, 0).confidence_interval())
    assert (mean, (low + high) / 2) == pytest.approx([np.mean(values)] * 2)
    assert high - low == pytest.approx(students * np.sqrt(1 + 4 / 3))
    assert np.isnan(kim_tables.over_folds([{"auc": 0.7}])["auc"].low)


def test_selection_takes_the_real_effects_first_and_no_twin():
    memberships, y = memberships_and_outcome(0)
    memberships[:, 4], memberships[:, 5] = memberships[:, 1], 0
    chosen = kim_tables.forward_selection(memberships, y)
    assert set(chosen[:2]) in ({1, 3}, {4, 3})
    assert not {1, 4} <= set(chosen)
    assert len(chosen) <= 5


def test_effects_are_estimated_on_held_out_patients():
    train, test = memberships_and_outcome(0), memberships_and_outcome(1)
    rows = {row.phenotype: row for row in kim_tables.selected_phenotypes(Identity(), *train, *test)}
    assert (rows[1].coefficient, rows[3].coefficient) == pytest.approx((3, -3), abs=0.5)
    assert (rows[1].high_risk, rows[3].high_risk, rows[1].common) == (True, False, True)
    assert rows[1].p_value < 1e-10
    assert rows[1].prevalence == pytest.approx(0.5, abs=0.05)
    none, *_, highest = kim_tables.outcome_by_membership(
        rows[1].levels, SmallCellSuppressor(np.arange(1500), 11, test[1] == 1)
    )
    assert none == (0, 0, pytest.approx(test[1][test[0][:, 1] == 0].mean()))
    assert highest.rate > none.rate + 0.3


@pytest.mark.parametrize("repeats", [1, 4])
def test_p_values_hold_their_level_after_selection_and_with_repeated_stays(repeats):
    p_values, patients = [], np.repeat(np.arange(400), repeats)
    for seed in range(0, 80, 2):
        train, test = (memberships_and_outcome(seed + half, effects=[0] * 4) for half in (0, 1))
        rows = kim_tables.selected_phenotypes(
            Identity(), *train, test[0][patients], test[1][patients], patients
        )
        p_values += [row.p_value for row in rows]
    assert len(p_values) > 20
    assert np.mean(np.array(p_values) < 0.05) < 0.15


def test_members_of_one_outcome_give_no_coefficient():
    train, (memberships, y) = memberships_and_outcome(0), memberships_and_outcome(1)
    memberships[y == 0, 1] = 0
    rows = {row.phenotype: row for row in kim_tables.selected_phenotypes(Identity(), *train, memberships, y)}
    assert np.isnan(rows[1].coefficient)
    assert rows[3].coefficient < 0


def test_small_bands_are_pooled():
    levels, died = np.repeat([0, 1, 2], [40, 4, 36]), np.arange(80) % 2 == 0
    bands = kim_tables.outcome_by_membership(levels, SmallCellSuppressor(np.arange(80), 11, died))
    assert bands == [(0, 0, 0.5), (0, 1, 0.5)]

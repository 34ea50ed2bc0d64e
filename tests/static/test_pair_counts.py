"""The counting kernels and the solver, against slow and obvious versions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom import Cooccurrence, InputError, SupervisedCP
from phenoloom.engine.workers import Workers
from phenoloom.static.associations import OutcomeColumn
from phenoloom.static.pair_counts import PairCounts, Strata
from phenoloom.static.symmetric_nmf import SLOPE_RIDGE, Penalties, Solver

quick = settings(max_examples=20, deadline=None, derandomize=True)


@quick
@given(st.integers(0, 2**31), st.integers(1, 4))
def test_covariances_are_within_strata_and_over_the_stays_that_record_both(seed, n_sites):
    generator = np.random.default_rng(seed)
    cells, modes = generator.random((80, 9)) < 0.4, np.repeat([0, 1], [4, 5])
    sites, missing = np.arange(80) % n_sites, (generator.random((80, 2)) < 0.3) * [False, True]
    cells &= ~missing[:, modes]
    X, codes = (
        Cooccurrence.from_matrices(cells[:, :4], cells[:, 4:], missing=missing),
        generator.permutation(9)[:7],
    )
    with Workers(2) as workers:
        found = PairCounts.count(workers, X.presence(), codes, modes, Strata.of(X, sites)).covariances()
    strata = 2 * sites + missing[:, 1]
    for (j, k), value in np.ndenumerate(found):
        both = ~missing[:, modes[codes[j]]] & ~missing[:, modes[codes[k]]]
        parts = [cells[strata == each][:, codes[[j, k]]] * 1.0 for each in np.unique(strata[both])]
        products = sum((part - part.mean(axis=0)).prod(axis=1).sum() for part in parts)
        assert value == pytest.approx(products / (both.sum() - len(parts)), abs=1e-5)


def objective(C, c, lam, penalties, W, b):
    errors, squares = C - W.T @ W, W**2
    overlap = np.triu(squares @ squares.T, 1).sum()
    outcome = np.square(c - b @ W).sum() + SLOPE_RIDGE * b @ b
    pairs = np.square(errors).sum() - np.square(errors.diagonal()).sum()
    return pairs + lam * outcome + penalties.overlap * overlap + ((W > 0) @ penalties.prices).sum()


@quick
@given(st.integers(0, 2**31), st.sampled_from([0.0, 20.0]), st.sampled_from([0.0, 3.0]), st.integers(2, 8))
def test_the_solver_reports_its_objective_and_ends_where_no_weight_can_lower_it(seed, lam, overlap, size):
    generator = np.random.default_rng(seed)
    truth = generator.random((4, 20)) * (generator.random((4, 20)) < 0.3)
    noise = generator.normal(0, 0.03, (20, 20))
    C, c = (truth.T @ truth + noise + noise.T).astype(np.float32), generator.normal(0, 0.1, 4) @ truth
    np.fill_diagonal(C, 0)
    penalties = Penalties(size, overlap, generator.uniform(0, 0.02, 20), np.full(20, 1.2))
    solver = Solver(C, OutcomeColumn(c, lam, c, 100), penalties)
    solver.place_best(3)
    factors = solver.refine(500, 1e-9)
    W, b = factors.loadings, np.array([phenotype.slope for phenotype in solver._phenotypes])
    reached = objective(C, c, lam, penalties, W, b)
    assert factors.losses[-1] == pytest.approx(
        reached - objective(C, c, lam, penalties, 0 * W, 0 * b), abs=1e-3
    )
    assert (np.diff(factors.losses) < 1e-5).all()
    assert np.count_nonzero(W, axis=1).max() <= size
    for cell in map(tuple, np.argwhere(W)):
        for factor in (0.9, 1.1):
            moved = W.copy()
            moved[cell] = min(moved[cell] * factor, 1.2)
            assert objective(C, c, lam, penalties, moved, b) > reached - 1e-3


@quick
@given(st.integers(0, 2**31))
def test_grades_count_as_shares_of_a_code_and_a_stay_without_any_is_still_recorded(seed):
    generator = np.random.default_rng(seed)
    counts, grades = generator.poisson(1, (80, 3)), generator.uniform(-0.2, 1, (80, 8)).clip(0)
    grades[:10] = 0
    X, codes = (
        Cooccurrence.from_matrices(counts, grades, graded=[False, True])[:],
        generator.permutation(11)[:9],
    )
    with Workers(2) as workers:
        found = PairCounts.count(workers, X.presence(), codes, np.repeat([0, 1], [3, 8]), Strata.of(X))
    cells = np.hstack([counts > 0, grades])[:, codes]
    assert found.covariances() == pytest.approx(np.cov(cells.T), abs=1e-5)
    assert found.variances == pytest.approx(cells.var(axis=0), abs=1e-5)


def test_the_two_sides_of_a_measurement_share_no_phenotype():
    generator = np.random.default_rng(0)
    measured, z = generator.random((3000, 1)) < 0.3, generator.normal(size=(3000, 4))
    grades = np.hstack([z, -z]).clip(0, 1) * measured  # all go together, by being measured at all
    X = Cooccurrence.from_matrices(grades, graded=[True])
    model = SupervisedCP(3).fit(X)
    (weights,) = model.components_
    assert weights.any()
    assert not (weights[:, :4] * weights[:, 4:]).any()
    assert model.transform(X) == pytest.approx(grades @ weights.T, abs=1e-5)


@pytest.mark.parametrize(("graded", "cause"), [([True], "between 0 and 1"), ([0], "True or False")])
def test_unclear_grades_are_refused(graded, cause):
    with pytest.raises(InputError, match=cause):
        Cooccurrence.from_matrices([[0.5, 2]], graded=graded)

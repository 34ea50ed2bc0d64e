import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.temporal import blocks
from phenoloom.temporal.losses import BERNOULLI, POISSON, SATURATED, SQUARED, Objective
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.rare_codes import MIN_CODES, find_rare_codes
from phenoloom.temporal.starts import MIN_PATHWAY
from phenoloom.temporal.sweep import SCORED
from tests.temporal import slow

N_HEAVY = 3


def rare_case(seed, layout, counts=False):
    case = slow.random_case(seed, layout, counts, n_codes=N_HEAVY + MIN_CODES + 2)
    case.dense[0, :, 0] = 1
    case.dense[:, N_HEAVY:] *= 0.02
    case.phenotypes = Phenotypes.from_dense(layout, case.dense, case.phenotypes.background / 20)
    return case


def objective_of(loss, max_pathway=1.0):
    return Objective(loss, 1.0, 0.0, 1.0, max_pathway, True)


def terms(loss, layout, P, background, W, X):
    """The rewards and the costs of one stay, with the cost of the rare codes linear in the starts."""
    cost = (lambda y: y) if loss == POISSON else np.log1p
    level = background[:, None]
    Y = slow.convolve(layout, P, W, X.shape[1]) + level
    costs = cost(level) + slow.convolve(layout, cost(P + level) - cost(level), W, X.shape[1])
    costs[:N_HEAVY] = cost(Y[:N_HEAVY])
    return np.array([np.nansum(X * np.log(Y)), costs[~np.isnan(X)].sum()])


def slopes(function, array, at):
    nudge = np.zeros_like(array)
    nudge[at] = 1e-7
    return (function(array + nudge) - function(array - nudge)) / 2e-7


@given(slow.seeds, slow.layouts, st.sampled_from([BERNOULLI, POISSON]))
def test_a_sweep_follows_the_slopes_of_the_linear_cost(seed, layout, loss):
    case = rare_case(seed, layout, counts=loss == POISSON)
    found, entries = case.phenotypes, case.phenotypes.entries
    P, levels = case.dense.astype(float), entries.background.astype(float)
    stays = list(zip(slow.pathways_of(case), case.X.to_arrays(), strict=True))
    assert (find_rare_codes(entries, objective_of(loss)).places >= 0).sum() == MIN_CODES + 2
    pairs, value = blocks.sweep_block(case.block, entries, objective_of(loss), 1, SCORED)

    def summed(P, levels):
        return sum(terms(loss, layout, P, levels, *stay) for stay in stays)

    reward, cost = summed(P, levels)
    gaps = sum(slow.penalty(layout, W, 0) for W, _ in stays)
    assert value == pytest.approx(cost - reward + gaps, rel=1e-4, abs=1e-2)

    at, code = case.rng.integers(len(found.codes)), case.rng.integers(len(levels))
    by_weight = pairs[: len(entries.rows)].reshape(-1, layout.variants, 2).sum(axis=1)
    cell = found.owners[at], found.codes[at], found.steps[at]
    assert by_weight[at] == pytest.approx(slopes(lambda P: summed(P, levels), P, cell), rel=1e-3, abs=1e-3)
    expected = slopes(lambda levels: summed(P, levels), levels, code)
    assert pairs[len(entries.rows) + code] == pytest.approx(expected, rel=1e-3, abs=1e-3)

    if layout.variants == 1:  # several share one bound
        W, X = stays[-1]
        start = 0, 0, case.rng.integers(W.shape[2])
        grad_neg, grad_pos = slopes(lambda W: terms(loss, layout, P, levels, W, X), W, start)
        stepped = np.clip(W[start] * grad_neg / (grad_pos + 1e-12), MIN_PATHWAY, 1)
        assert slow.pathways_of(case)[-1][start] == pytest.approx(stepped, rel=2e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (objective_of(SATURATED), True),
        (objective_of(POISSON, 1e9), True),
        (objective_of(BERNOULLI, 1e9), False),
        (objective_of(SQUARED), False),
    ],
)
def test_codes_are_rare_only_where_their_cost_is_nearly_linear(objective, expected):
    places = find_rare_codes(rare_case(0, slow.WindowGeometry(3)).phenotypes.entries, objective).places
    assert (places[:N_HEAVY] < 0).all()
    assert (places[N_HEAVY:] >= 0).tolist() == [expected] * (MIN_CODES + 2)

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.temporal import blocks
from phenoloom.temporal.losses import POISSON, Objective
from phenoloom.temporal.starts import MIN_PATHWAY
from phenoloom.temporal.sweep import SCORED
from tests.temporal import slow


@given(slow.seeds, slow.layouts, st.integers(0, 3), st.sampled_from([0.0, 0.5]), st.sampled_from([0.3, 1e9]))
def test_a_sweep_matches_the_formulas(seed, layout, loss, beta, bound):
    case = slow.random_case(seed, layout, counts=loss >= POISSON)
    P, entries, before = case.dense.astype(float), case.phenotypes.entries, slow.pathways_of(case)
    objective = Objective(loss, 1.0, beta, 1.0, bound, True)
    pairs, value = blocks.sweep_block(case.block, entries, objective, 1, SCORED)

    on_weights, on_background, expected = np.zeros((2, *P.shape)), np.zeros((2, P.shape[1])), 0.0
    pushed = np.zeros((len(P), 2))
    for X, W, after in zip(case.X.to_arrays(), before, slow.pathways_of(case), strict=True):
        Y = slow.convolve(layout, P, W, X.shape[1]) + entries.background[:, None]
        losses, *slopes = slow.cell_terms(loss, X, Y)
        expected += losses[entries.codes].sum() + slow.penalty(layout, W, beta)
        on_background += np.sum(slopes, axis=2)
        on_starts = np.zeros((2, *W.shape))
        for variant, start, own, step in slow.contacts(layout, W, X.shape[1]):
            for side in range(2):
                on_starts[side, :, variant, start] += P[:, :, own] @ slopes[side][:, step]
                on_weights[side, :, :, own] += np.outer(W[:, variant, start], slopes[side][:, step])
        pushed += np.einsum("rvs,trvs->rt", on_starts[1], [W, after])
        for at in np.ndindex(W.shape):
            nudge = np.zeros_like(W)
            nudge[at] = 1e-7
            if beta or at[1]:
                on_starts[1][at] += (
                    slow.penalty(layout, W + nudge, beta) - slow.penalty(layout, W, beta)
                ) / 1e-7
        stepped = np.maximum(W * on_starts[0] / (on_starts[1] + 1e-12), MIN_PATHWAY) * (W > 0)
        stepped *= bound / np.maximum(stepped.sum(axis=1, keepdims=True), bound)
        np.testing.assert_allclose(after, stepped, rtol=2e-3, atol=1e-6)

    n, found = len(entries.rows), case.phenotypes
    by_weight = pairs[:n].reshape(-1, layout.variants, 2).sum(axis=1).T
    np.testing.assert_allclose(by_weight, on_weights[:, found.owners, found.codes, found.steps], rtol=1e-4)
    np.testing.assert_allclose(pairs[n:][: len(entries.codes)].T, on_background[:, entries.codes], rtol=1e-4)
    np.testing.assert_allclose(pairs[-len(P) :], pushed, rtol=1e-4)
    np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-2)


def stays_of(case):
    """Each stay's record, pathways and reconstruction."""
    for X, W in zip(case.X.to_arrays(), slow.pathways_of(case), strict=True):
        yield (
            X,
            W,
            slow.convolve(case.layout, case.dense, W, X.shape[1]) + case.phenotypes.background[:, None],
        )


def unexplained_shares(X, Y):
    return np.where(X > 0, np.maximum(1 - Y / np.fmax(X, 1), 0), 0)


def assert_sums_around(found, stays, lags):
    """A stay is its (rows, starts) values, the step of its first start, its cells' weights, and its hidden steps."""
    expected, reached = map(np.zeros_like, found)
    for starts, first, weights, hidden_steps in stays:
        for start, (place, lag) in product(range(starts.shape[1]), enumerate(lags)):
            if 0 <= (step := first + start + lag) < weights.shape[1] and step not in hidden_steps:
                expected[:, :, place] += np.outer(starts[:, start], weights[:, step])
                reached[:, 0, place] += starts[:, start]
    np.testing.assert_allclose(found[0], expected, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found[1], reached, rtol=1e-3, atol=1e-4)


def hidden_steps(case):
    return [stay.steps[stay.codes < 0] for stay in map(case.X.__getitem__, range(len(case.X)))]


@given(slow.seeds, slow.layouts)
def test_codes_are_counted_with_what_is_unexplained(seed, layout):
    case = slow.random_case(seed, layout, counts=True)
    cells = np.hstack(case.X.to_arrays())
    counted = np.nansum(cells, axis=1), (cells > 0).sum(axis=1), (~np.isnan(cells)).sum(axis=1)
    np.testing.assert_array_equal(blocks.count_codes(case.block), counted)

    shares = np.hstack([unexplained_shares(X, Y) for X, _, Y in stays_of(case)])
    expected = np.sum([shares, shares**2, shares > 0.8], axis=2)
    np.testing.assert_allclose(blocks.unexplained(case.block, case.phenotypes.entries), expected, atol=1e-3)


@given(slow.seeds, slow.layouts)
def test_the_events_around_starts_match_a_loop(seed, layout):
    case, lags = slow.random_case(seed, layout), range(1 - layout.window, 2 * layout.window - 1)
    stays = zip(stays_of(case), hidden_steps(case), strict=True)
    found = blocks.surroundings(case.block, case.phenotypes.entries, lags)
    assert_sums_around(found, ((W[:, 0], -layout.lead, X > 0, hidden) for (X, W, _), hidden in stays), lags)


@given(slow.seeds, slow.layouts, st.integers(0, 3))
def test_the_pull_on_every_weight_matches_a_loop(seed, layout, loss):
    case = slow.random_case(seed, layout, counts=loss >= POISSON)
    stays = (
        (W.reshape(-1, W.shape[2]), -layout.lead, slow.cell_terms(loss, X, Y)[1], hidden)
        for (X, W, Y), hidden in zip(stays_of(case), hidden_steps(case), strict=True)
    )
    assert_sums_around(
        blocks.pull_everywhere(case.block, case.phenotypes.entries, loss), stays, range(layout.span)
    )


@given(slow.seeds, slow.layouts)
def test_credit_is_what_would_go_unexplained(seed, layout):
    case = slow.random_case(seed, layout)
    entries, prices, expected = case.phenotypes.entries, case.rng.random(5), np.zeros(3)
    for X, W in zip(case.X.to_arrays(), slow.pathways_of(case), strict=True):
        parts = [slow.convolve(layout, case.dense[[r]], W[[r]], X.shape[1]) for r in range(3)]
        Y = sum(parts) + entries.background[:, None]
        expected += [
            prices @ ((np.minimum(Y, 1) - np.minimum(Y - part, 1)) * (X > 0)).sum(axis=1) for part in parts
        ]
    np.testing.assert_allclose(blocks.credit(case.block, entries, prices)[0], expected, rtol=1e-3, atol=1e-4)


@given(slow.seeds, slow.layouts)
def test_an_anchor_starts_where_both_of_its_codes_are_unexplained(seed, layout):
    case, reach = slow.random_case(seed, layout, counts=True), layout.window - 1
    anchors, lags, stays = np.array([[0, 1, reach], [3, 3, 0], [1, 0, -reach]]), range(-reach, reach + 1), []
    for (X, _, Y), hidden in zip(stays_of(case), hidden_steps(case), strict=True):
        shares = unexplained_shares(X, Y)
        later = np.pad(shares, ((0, 0), (reach, reach)))
        starts = [np.minimum(shares[a], later[b, reach + lag :][: X.shape[1]]) for a, b, lag in anchors]
        stays.append((np.array(starts), 0, shares, hidden))
    assert_sums_around(
        blocks.unexplained_around(case.block, case.phenotypes.entries, anchors, lags), stays, lags
    )


@given(slow.seeds, slow.layouts)
def test_mixtures_of_unexplained_events_match_a_loop(seed, layout):
    case, lags = slow.random_case(seed, layout, counts=True), range(1 - layout.window, layout.window)
    mixing = case.rng.random((5, 3), dtype=np.float32)
    shares = [unexplained_shares(X, Y) for X, _, Y in stays_of(case)]
    stays = (
        (mixing.T @ each, 0, each, hidden) for each, hidden in zip(shares, hidden_steps(case), strict=True)
    )
    assert_sums_around(blocks.mixed_around(case.block, case.phenotypes.entries, mixing, lags), stays, lags)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.temporal import blocks
from phenoloom.temporal.losses import POISSON, Objective
from phenoloom.temporal.starts import LEAST_PATHWAY
from phenoloom.temporal.sweep import SCORED, fitted_events
from phenoloom.temporal.tiles import events_of
from tests.temporal import slow


@given(slow.seeds, slow.layouts, st.integers(0, 3), st.sampled_from([0.0, 0.5]))
def test_a_sweep_matches_the_formulas(seed, layout, loss, beta):
    case = slow.random_case(seed, layout, counts=loss >= POISSON)
    P, entries, before = case.dense.astype(float), case.phenotypes.entries, slow.pathways_of(case)
    objective = Objective(loss, 1.0, beta, 1.0, 1e9, True)
    pairs, value = blocks.sweep_block(case.block, entries, objective, 1, SCORED)

    on_weights, on_background, expected = np.zeros((2, *P.shape)), np.zeros((2, P.shape[1])), 0.0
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
        for at in np.ndindex(W.shape):
            nudge = np.zeros_like(W)
            nudge[at] = 1e-7
            if beta or at[1]:
                on_starts[1][at] += (
                    slow.penalty(layout, W + nudge, beta) - slow.penalty(layout, W, beta)
                ) / 1e-7
        stepped = np.maximum(W * on_starts[0] / (on_starts[1] + 1e-12), LEAST_PATHWAY) * (W > 0)
        np.testing.assert_allclose(after, stepped, rtol=2e-3, atol=1e-6)

    n, found = len(entries.rows), case.phenotypes
    by_weight = pairs[:n].reshape(-1, layout.variants, 2).sum(axis=1).T
    np.testing.assert_allclose(by_weight, on_weights[:, found.owners, found.codes, found.steps], rtol=1e-4)
    np.testing.assert_allclose(pairs[n:][: len(entries.codes)].T, on_background[:, entries.codes], rtol=1e-4)
    np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-2)


@given(slow.seeds, slow.layouts)
def test_tiles_give_back_each_event_with_its_reconstruction(seed, layout):
    case = slow.random_case(seed, layout, counts=True)
    block, entries = case.block, case.phenotypes.entries
    events = events_of(block)
    fitted = fitted_events(block.tiles, block.pathways, entries, len(events.lines))
    found = sorted(zip(*events, fitted, strict=True))
    expected = []
    for origin, X, W in zip(block.origins, case.X.to_arrays(), slow.pathways_of(case), strict=True):
        Y = slow.convolve(layout, case.dense, W, X.shape[1]) + entries.background[:, None]
        expected += [(origin + layout.lead + t, c, X[c, t], Y[c, t]) for c, t in np.argwhere(X > 0)]
    np.testing.assert_allclose(found, sorted(expected), rtol=1e-5)

    cells = np.hstack(case.X.to_arrays())
    counted = np.nansum(cells, axis=1), (cells > 0).sum(axis=1), (~np.isnan(cells)).sum(axis=1)
    np.testing.assert_array_equal(blocks.count_codes(block), counted)


@given(slow.seeds, slow.layouts)
def test_the_events_around_starts_match_a_loop(seed, layout):
    case, lags = slow.random_case(seed, layout), range(1 - layout.window, 2 * layout.window - 1)
    events, exposure = blocks.surroundings(case.block, case.phenotypes.entries, lags)
    expected, reached = np.zeros(events.shape), np.zeros(exposure.shape)
    for X, W in zip(case.X.to_arrays(), slow.pathways_of(case), strict=True):
        for start, (place, lag) in ((s, pair) for s in range(W.shape[2]) for pair in enumerate(lags)):
            if 0 <= (step := start - layout.lead + lag) < X.shape[1]:
                expected[:, :, place] += np.outer(W[:, 0, start], X[:, step] > 0)
                reached[:, 0, place] += W[:, 0, start]
    np.testing.assert_allclose(events, expected, rtol=1e-4)
    np.testing.assert_allclose(exposure, reached, rtol=1e-4)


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


@given(slow.seeds)
def test_an_anchor_starts_where_both_of_its_codes_are_unexplained(seed):
    case = slow.random_case(seed, slow.Layout(3))
    blocks.mark_unexplained(case.block, None)
    _, exposure = blocks.unexplained_around(case.block, np.array([[0, 1, 2], [3, 3, 0]]), range(1))
    stays = [X > 0 for X in case.X.to_arrays()]
    assert exposure.ravel().tolist() == [
        sum((X[0, :-2] & X[1, 2:]).sum() for X in stays),
        sum(X[3].sum() for X in stays),
    ]

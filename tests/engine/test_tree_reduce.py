import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.engine.tree_reduce import LISTED, SUMMED, leaves, whole_branches


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40))
def test_a_sum_is_the_same_to_the_bit_however_the_blocks_are_shared_out(homes):
    whole = range(len(homes))
    results = [(np.random.default_rng(block).lognormal(0, 9, 5),) for block in whole]
    shares = [[block for block in whole if homes[block] == home] for home in set(homes)]
    branches = [branch for share in shares for branch in whole_branches(share, whole)]

    def joined(joining, results, branches):
        parts = {each: joining.stream((results[block] for block in leaves(each)), each) for each in branches}
        return joining.branches(parts, whole)

    assert joined(LISTED, whole, branches) == list(whole)
    np.testing.assert_array_equal(joined(SUMMED, results, branches), joined(SUMMED, results, [whole]))
    np.testing.assert_allclose(joined(SUMMED, results, branches), np.sum(results, axis=0), rtol=1e-12)


def test_a_run_of_leaves_is_a_few_branches():
    whole = range(1_000)
    assert whole_branches(leaves(whole)[:500], whole) == [range(0, 1_000, 2)]
    assert len(whole_branches(leaves(whole)[333:667], whole)) < 20

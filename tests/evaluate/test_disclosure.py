from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.evaluate.disclosure import SmallCellSuppressor, coarsened, part_of, pool_counts

stays = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 5), st.booleans()), min_size=1, max_size=150)


@settings(max_examples=300)
@given(stays, st.integers(1, 12))
def test_no_cell_of_a_tally_holds_a_few_patients(rows, min_cell_count):
    patients, levels, events = map(np.array, zip(*rows, strict=True))
    groups = SmallCellSuppressor(patients, min_cell_count, events).tally(levels)
    positions = coarsened(levels, groups)
    for (position, group), event in product(enumerate(groups), (False, True)):
        cell = (positions == position) & (events == event)
        assert cell.sum() == (group.events if event else group.stays - group.events)
        assert not 0 < len(set(patients[cell])) < min_cell_count
    totals_are_safe = not any(
        0 < len(set(patients[events == event])) < min_cell_count for event in (False, True)
    )
    assert sum(group.stays for group in groups) == (len(rows) if totals_are_safe else 0)


@settings(max_examples=300)
@given(st.lists(st.integers(0, 40), max_size=7), st.integers(1, 12))
def test_no_subtraction_from_the_total_leaves_a_small_count(counts, min_cell_count):
    shown = [count for _, count in pool_counts(counts, min_cell_count)]
    assert sum(shown) == (sum(counts) if sum(counts) >= min_cell_count else 0)
    for signs in product((0, 1), repeat=len(shown)):
        assert not 0 < sum(shown) - np.dot(signs, shown) < min_cell_count


def test_safe_rows_are_left_apart():
    assert pool_counts([20, 3, 9, 11, 30, 2], 11) == [
        (range(1), 20),
        (range(1, 3), 12),
        (range(3, 4), 11),
        (range(4, 6), 32),
    ]


def test_a_part_is_hidden_when_it_or_the_rest_is_small():
    assert [part_of(part, 100, 11) for part in (0, 10, 11, 89, 90, 100)] == [0, None, 11, 89, None, 100]


def test_many_stays_of_a_few_patients_are_a_small_count():
    patients = np.r_[np.repeat([0, 1], 400), np.arange(2, 100)]
    assert SmallCellSuppressor(patients, 11).count(patients < 2) is None
    assert SmallCellSuppressor(patients, 11).count(patients < 11) == 809

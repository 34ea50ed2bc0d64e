from hypothesis import given
from hypothesis import strategies as st

from phenoloom.evaluate.rank_choice import Choice, RecurrenceTrial, Trial, choose_rank, choose_window


def curve(truth):
    """Each true component lowers the loss alike; a surplus one leaves it, and is not found again."""
    return lambda size: Trial(1 - 0.01 * min(size, truth), min(1, truth / size))


@given(st.integers(1, 50))
def test_the_search_ends_at_the_bend_without_trying_every_rank(truth):
    choice = choose_rank(curve(truth), most=50)
    assert choice.chosen == truth
    assert len(choice.trials) <= 20


def test_the_rank_stays_within_its_bound():
    assert max(choose_rank(curve(20), most=7).trials) == 7


@given(st.integers(1, 6))
def test_the_shortest_sufficient_window_is_chosen(truth):
    def ranks(window):  # a short window needs more pieces, and a long one is less stable
        pieces = -(-truth // window)
        return Choice(4 * pieces, {4 * pieces: curve(truth)(window)})

    assert choose_window(ranks, 1.0, 6).chosen == truth


def test_recurrence_at_a_high_rank_is_found_though_low_ranks_never_recur():
    assert choose_rank(lambda rank: RecurrenceTrial(0.5, 1.0 if rank == 15 else 0.3), 50).chosen == 15

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.outcome_tables import MEMBER, OutcomeTables, discrimination_by_step
from phenoloom.outcomes.binary import BinaryOutcome

LEAST = 11


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(20, 400), st.floats(0.02, 0.6), st.sampled_from([0, 0.02, 0.2]))
def test_no_table_gives_away_a_small_count(seed, n, rate, unknown):
    rng = np.random.default_rng(seed)
    outcome = np.where(rng.random(n) < unknown, np.nan, rng.random(n) < rate)
    risk, strength = rng.random(n), rng.random(n) * (rng.random(n) < rng.random())
    suppressor = SmallCellSuppressor(np.arange(n), LEAST)
    tables = OutcomeTables(suppressor, BinaryOutcome(outcome), risk)
    if not tables.estimable:
        return
    totals = tables.totals()
    derived = [n - totals.stays, totals.events, totals.stays - totals.events]
    members = suppressor.among(tables.counted).count(strength[tables.counted] >= MEMBER)
    bands = tables.by_membership(strength)
    for table in (tables.scores(risk).bins, tables.subgroups(rng.integers(4, size=n), "abcd"), bands):
        assert not table or sum(row.stays for row in table) == totals.stays
        derived += [count for row in table for count in (row.events, row.stays - row.events)]
        assert all(row.rate == row.events / row.stays for row in table)
    if bands and members:
        derived.append(members - bands[-1].stays)
    assert not [count for count in derived if 0 < count < LEAST]


def test_bands_are_named_by_what_was_pooled():
    strength = np.repeat([0.0, 0.5, 1.0], 100)

    def bands(events):
        outcome = np.concatenate([np.arange(100) < count for count in events]) * 1.0
        tables = OutcomeTables(SmallCellSuppressor(np.arange(300), LEAST), BinaryOutcome(outcome), strength)
        return [(row.band, row.events) for row in tables.by_membership(strength)]

    assert bands([12, 20, 40]) == [("Not a member", 12), ("Partial member", 20), ("Strong member", 40)]
    assert bands([12, 3, 40]) == [("Not a member", 12), ("Member", 43)]
    assert bands([2, 20, 40]) == [("Not, or partial", 22), ("Strong member", 40)]
    assert bands([30, 2, 4]) == []


def test_each_step_is_scored_on_the_stays_that_reached_it():
    risks = np.array([[0.1, 0.9, 0.5], [0.8, 0.2, np.nan], [0.9, np.nan, np.nan], [0, 1, np.nan]])
    outcome, suppressor = BinaryOutcome(np.array([1, 0, 0, np.nan])), SmallCellSuppressor(np.arange(4), 1)
    assert [each.value for each in discrimination_by_step(risks, outcome, suppressor)] == [0, 1]

import numpy as np
import pytest
from scipy.special import expit
from statsmodels.api import GLM, families
from statsmodels.stats.multitest import multipletests

from phenoloom.evaluate.curves import incidence_curves
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.effects import Effects, holm
from phenoloom.outcomes.binary import BinaryOutcome
from phenoloom.outcomes.time_to_event import TimeToEvent


def confounded(seed, n, interaction=1.0, timed=False, copies=1):
    """The old are more often members of phenotypes 1 and 2, treated and dead. Ratios of 2, 1 and 0.5 are planted."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=(n, 1))
    members = rng.random((n, 3)) < expit(age * [1, 1, 0] - 0.8)
    treated = rng.random(n) < expit(age[:, 0] - 0.5)
    log_ratio = age[:, 0] + members @ np.log([2, 1, 0.5]) + np.log(interaction) * treated * members[:, 0]
    rows = np.tile(np.arange(n), copies)
    if timed:
        times, ends = rng.exponential(3000 * np.exp(-log_ratio)), rng.uniform(0, 3000, n)
        outcome = TimeToEvent((times < ends) * 1.0, np.minimum(times, ends), np.zeros(n, bool), 365)
    else:
        outcome = BinaryOutcome((rng.random(n) < expit(log_ratio - 1.5)) * 1.0)
    outcome = outcome.take(rows)
    return (
        Effects(SmallCellSuppressor(rows, 11), outcome, members[rows], [1, 2, 3], age[rows]),
        treated[rows],
        outcome,
        members,
    )


@pytest.mark.parametrize("timed", [False, True])
def test_planted_ratios_are_recovered_under_confounding_by_age(timed):
    effects = confounded(0, 20_000, timed=timed)[0].of_membership()
    assert [each.adjusted.value for each in effects] == pytest.approx([2, 1, 0.5], rel=0.1)
    assert effects[1].crude.low > 1.6


@pytest.mark.parametrize("timed", [False, True])
def test_a_planted_interaction_is_recovered(timed):
    effects, treated, *_ = confounded(0, 20_000, interaction=0.4, timed=timed)
    first, _, unrelated = effects.of_treatment(treated)
    assert [first.adjusted.value, first.interaction.value] == pytest.approx([0.4, 0.4], rel=0.15)
    assert first.corrected_p_value < 1e-6 and unrelated.corrected_p_value > 0.05
    assert first.crude.low > first.adjusted.high


@pytest.mark.parametrize("copies", [1, 3])
def test_the_interaction_test_is_calibrated_also_where_patients_repeat(copies):
    trials = [confounded(seed, 1500, copies=copies) for seed in range(200)]
    found = [effects.of_treatment(treated) for effects, treated, *_ in trials]
    assert np.mean([each.p_value < 0.05 for own in found for each in own]) == pytest.approx(0.05, abs=0.025)
    assert np.mean([min(each.corrected_p_value for each in own) < 0.05 for own in found]) < 0.09


def test_the_crude_ratio_and_holms_correction_are_those_of_statsmodels():
    effects, _, outcome, members = confounded(1, 5000)
    fitted = GLM(outcome.labels, np.column_stack([members[:, 0], np.ones(5000)]), families.Binomial()).fit()
    assert effects.of_membership()[0].crude == pytest.approx(
        np.exp([fitted.params[0], *fitted.conf_int()[0]]), rel=0.005
    )
    p_values = [0.04, 0.001, 0.5, 0.012, 0.04]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_a_ratio_that_gives_a_small_cell_away_is_withheld():
    members, died = (np.arange(200) < 50)[:, None], (np.arange(200) % 100 > 45) * 1.0
    counts = SmallCellSuppressor(np.arange(200), 11)
    (effect,) = Effects(counts, BinaryOutcome(died), members, [1], np.empty((200, 0))).of_membership()
    assert (effect.stays, effect.events, effect.crude, effect.adjusted) == (50, None, None, None)


@pytest.mark.parametrize("n", [300, 5000])
def test_curves_follow_the_product_limit_and_no_step_is_a_small_count(n):
    _, _, outcome, members = confounded(2, n, timed=True)
    drawn = incidence_curves(SmallCellSuppressor(np.arange(n), 11), outcome, members[:, :2], [1, 2])
    assert drawn.unit == "years" and drawn.curves
    for curve in drawn.curves:
        own = outcome.take(members[:, curve.phenotype - 1])
        edges = np.array([point.time for point in curve.points]) * 365.25
        for point, edge in zip(curve.points, edges, strict=True):
            steps = [1 - 1 / np.sum(own.times >= time) for time in own.times[own.events & (own.times < edge)]]
            assert point.incidence == pytest.approx(1 - np.prod(steps), abs=6e-4)
            assert point.at_risk == (np.sum(own.times >= edge) if point.time in drawn.ticks else None)
        counts = [np.histogram(own.times[own.events == event], [*edges, np.inf])[0] for event in (0, 1)]
        assert not [count for count in np.ravel(counts) if 0 < count < 11]

import numpy as np
import pytest
from scipy import sparse

from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.stability import LOOSE, PhenotypeSet, shadows, site_shares


def phenotypes(weights, codes):
    weights = np.array(weights, dtype=float)
    return PhenotypeSet(
        np.atleast_3d(weights), Vocabulary(("drug",) * len(codes), tuple(codes), tuple(codes))
    )


def test_partners_are_found_by_code_across_vocabularies():
    mine = phenotypes([[1, 1, 0], [0, 0, 1], [0, 0, 0]], "abc")
    partner, similarity = mine.match(phenotypes([[1, 0, 0, 1], [0, 2, 2, 0]], "cbaz"))
    assert partner.tolist() == [1, 0, -1]
    assert similarity == pytest.approx([1, 0.5**0.5, 0])


def test_a_shift_in_time_is_no_difference_but_the_order_is():
    forwards, later, backwards = (
        [[[1, 0, 0], [0, 1, 0]]],
        [[[0, 1, 0], [0, 0, 1]]],
        [[[0, 1, 0], [1, 0, 0]]],
    )
    assert phenotypes(forwards, "ab").match(phenotypes(later, "ab"))[1] == pytest.approx(1)
    assert phenotypes(forwards, "ab").match(phenotypes(backwards, "ab"))[1] < 0.5


def test_a_twin_shares_its_originals_counterpart():
    doubled = phenotypes([[1, 1, 0], [0, 0, 1], [1, 0.9, 0]], "abc")
    assert doubled.twins == {2: 0}
    assert doubled.counterparts(phenotypes([[0, 0, 1], [1, 1, 0]], "abc"))[0].tolist() == [1, 0, 1]


def test_phenotypes_with_the_same_members_are_shadows():
    rng = np.random.default_rng(0)
    first, second, noise = rng.random((3, 500))
    assert shadows(np.column_stack([first, second, first + 0.3 * noise, 0 * first])) == {2: 0}


def test_only_codes_that_go_together_cohere():
    rng = np.random.default_rng(0)
    ill = rng.random((2000, 1)) < 0.3
    presence = np.hstack([rng.random((2000, 2)) < 0.05 + 0.6 * ill, rng.random((2000, 2)) < 0.5]) * 1.0
    sets = phenotypes([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]], "abcd")
    together, apart, alone = sets.cohesion(sparse.csr_array(presence))
    assert together == pytest.approx(np.corrcoef(presence.T)[0, 1] - 3 / 2000**0.5)
    assert max(apart, alone) < LOOSE


def test_the_share_between_sites_leaves_out_chance():
    generator = np.random.default_rng(0)
    sites = generator.integers(0, 500, 3000)
    habit = generator.normal(size=500)[sites] + generator.normal(size=3000)
    memberships = np.column_stack([habit, generator.normal(size=3000), np.zeros(3000)])
    np.testing.assert_allclose(site_shares(memberships, sites), [0.5, 0, 0], atol=0.04)
    assert np.isnan(site_shares(memberships, 0 * sites)).all()

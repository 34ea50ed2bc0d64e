"""The headline figures, on one fold seed of the eICU benchmark cohort."""

from importlib import import_module
from pathlib import Path

import pytest

from phenoloom import KimCP, NonNegativeCP, SupervisedCP
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.static import code_similarities


@pytest.fixture(scope="module")
def quality(public_data):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        return import_module("static_quality")


@pytest.fixture(scope="module")
def cohort(quality):
    return quality.eicu_benchmark()


def test_supervised_cp_predicts_and_is_distinct(quality, cohort):
    ours = quality.cross_validated(SupervisedCP(50, random_state=0), cohort, seeds=[0])
    assert ours["AUC"] > quality.cross_validated(quality.Codes(), cohort, seeds=[0])["AUC"] - 0.01
    assert ours["overlap"] <= 0.06
    assert ours["length"] <= 0.10
    assert ours["fit"] > NonNegativeCP(50, random_state=0).fit(cohort.X).fit_score(cohort.X) / 2


def test_kims_similarity_model_is_short_and_distinct(cohort):
    X, sequences = cohort.X, cohort.sequences
    similarity = code_similarities(sequences.indptr, sequences.indices, X.shape[1:], vector_size=32)
    plain, distinct = (KimCP(mu=mu, random_state=0).fit(X, None, similarity) for mu in (0, None))
    assert overlap(distinct.components_) < 0.02
    assert relative_length(distinct.components_) < relative_length(plain.components_)

"""The exported memberships do not know the outcome of the stay that they describe."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import phenoloom
from phenoloom.study import cross_validate
from phenoloom.study.models import StudyModel
from phenoloom.study.out_of_fold import alignment
from phenoloom.synthetic.simulation import Simulation


def columns(table, prefix):
    return np.column_stack([table[name] for name in table.column_names if name.startswith(prefix)])


def study(folder, labels, n_patients=600, **options):
    events, outcomes = next(Simulation(3, None).pieces(n_patients))
    known = pa.array(labels(outcomes["outcome"].to_numpy().astype(float)), from_pandas=True)
    pq.write_table(outcomes.set_column(1, "outcome", known).drop_null(), folder / "y.parquet")
    return phenoloom.run(events, outcome=folder / "y.parquet", rank=3, folds=3, **options), events


@pytest.mark.parametrize("most_scored", [50_000, 200])
def test_a_model_that_remembers_its_labels_does_not_export_them(most_scored, tmp_path, monkeypatch):
    """Each model is made to add its training stays' labels to their scores, as the worst overfit would."""
    fit, score, memory = cross_validate.fit_model, StudyModel.score, {}

    def records(model, X):
        return [
            row.tobytes()
            for row in sparse.csr_array(X.presence()).toarray()[:, np.argsort(model.vocabulary.codes)]
        ]

    def remembering(cohort, settings):
        model = fit(cohort, settings)
        memory[id(model.estimator)] = dict(
            zip(records(model, model.tensor(cohort)), cohort.outcome, strict=True)
        )
        return model

    def leaking(model, X, *covariates):
        memberships, risks = score(model, X, *covariates)
        seen = np.array([memory[id(model.estimator)].get(record, 0) for record in records(model, X)])
        return memberships + 10 * seen[:, None], (risks + seen) / 2

    monkeypatch.setattr(cross_validate, "fit_model", remembering)
    monkeypatch.setitem(phenoloom.run.__globals__, "fit_model", remembering)
    monkeypatch.setattr(StudyModel, "score", leaking)
    monkeypatch.setattr(cross_validate, "MAX_STAYS", most_scored)
    result, _ = study(tmp_path, np.random.default_rng(0).permutation)
    model, labels = result.study_model, result.cohort.outcome
    assert roc_auc_score(labels, model.score(model.tensor(result.cohort))[0][:, 0]) > 0.95
    for scores in [*columns(result.memberships, "phenotype_").T, result.memberships["risk"]]:
        assert roc_auc_score(labels, scores) == pytest.approx(0.5, abs=0.1)


def test_shuffled_labels_leave_a_regression_on_the_memberships_at_chance(tmp_path):
    statistics = []
    for seed in range(8):
        result, _ = study(tmp_path, np.random.default_rng(seed).permutation, 300)
        scores, labels = columns(result.memberships, "phenotype_"), result.cohort.outcome
        scores, labels = scores - scores.mean(axis=0), labels - labels.mean()
        statistics.append(labels @ scores @ np.linalg.lstsq(scores, labels)[0] / labels.var())
    assert sum(statistics) < 43  # the 99th percentile of chi-squared with 8 x 3 degrees of freedom


def test_the_export_is_whole_and_on_the_final_models_scale(finished, icu):
    result, out = finished
    exported, final = (
        columns(each, "phenotype_") for each in (result.memberships, phenoloom.score(out, icu / "events.csv"))
    )
    assert np.isfinite(exported).all() and not np.allclose(exported, final)
    stable = np.array(result.metrics["stability"]) > 0.9
    assert stable.any()
    assert np.diag(np.corrcoef(exported.T, final.T), exported.shape[1])[stable].min() > 0.9
    assert exported.mean(axis=0)[stable] == pytest.approx(final.mean(axis=0)[stable], rel=0.15)
    assert roc_auc_score(result.cohort.outcome, result.memberships["risk"]) == pytest.approx(
        result.metrics["auc"]
    )

    members, dominant = columns(result.memberships, "member_"), result.memberships["dominant"].to_numpy()
    assert members.sum(axis=0).tolist() == [each.members for each in result.report.phenotypes]
    assert (np.column_stack([~members.any(axis=1), members])[np.arange(len(members)), dominant] == 1).all()


def test_patients_without_an_outcome_keep_the_final_models_scores(tmp_path):
    result, events = study(
        tmp_path, lambda y: np.where(np.arange(len(y)) % 3, y, np.nan), out=tmp_path / "out"
    )
    exported, final = (
        columns(each, "phenotype_")
        for each in (result.memberships, phenoloom.score(tmp_path / "out", events))
    )
    unknown = np.isnan(result.cohort.outcome)
    assert unknown.sum() == 200 and np.array_equal(exported[unknown], final[unknown])
    assert not np.allclose(exported[~unknown], final[~unknown])


def test_a_fit_without_an_outcome_exports_its_own_scores(tmp_path):
    events, _ = next(Simulation(3, None).pieces(200))
    assert phenoloom.run(events, rank=3, folds=2, out=tmp_path).memberships.equals(
        phenoloom.score(tmp_path, events)
    )


def test_a_phenotype_without_a_counterpart_is_mixed_from_the_refits():
    own = np.random.default_rng(0).exponential(size=(500, 3))
    final = np.column_stack([3 * own[:, 2], own[:, 0] + 2 * own[:, 1], np.zeros(500)])
    assert own @ alignment(own, final, np.array([2, -1, -1])) == pytest.approx(final)

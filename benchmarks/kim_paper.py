"""Rerun Tables 2, 3 and 5 of Kim et al. 2017, with `SupervisedCP` beside their models.

The cohort is `nhds` (the default), the eICU demo's `eicu`, or the folder of a full MIMIC-III or of any other
source that phenoloom reads, from which it draws the paper's own cohort.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from common import data_folder, show
from real_data import MIN_PATIENTS, nhds_adults
from static_data import eicu_benchmark

from phenoloom import Cooccurrence, InputError, KimCP, SupervisedCP
from phenoloom.baselines import Rubik, read_first_day
from phenoloom.core.options import DataOptions
from phenoloom.core.ragged import take_rows
from phenoloom.evaluate import kim_tables
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.outcomes.folds import mean_over_folds, patient_folds
from phenoloom.prepare import tensors
from phenoloom.static import code_similarities
from phenoloom.study.loading import load_cohort

COLUMNS = ("rmse", "auc", "sensitivity", "specificity", "relative_length", "overlap")
OMEGA, MU = 1, 1000  # the paper's


@dataclass
class Split:
    """The tensor, and what was learnt about its codes from the training stays."""

    X: Cooccurrence
    similarity: list
    labels: list[str]


class NhdsCohort:
    """NHDS adults who have a procedure: all deaths, and as many survivors. Procedures stand for the drugs."""

    MIN_SHARES = 0.01, 0.005  # of diagnoses and procedures. The paper's 5% and 10% would leave very few
    data = None  # no measurements, so no severity scores

    def __init__(self):
        self.cohort, generator = nhds_adults(), np.random.default_rng(0)
        treated = np.diff(self.cohort.X.modes[1].indptr) > 0
        died, survived = (np.flatnonzero(treated & (self.cohort.y == outcome)) for outcome in (1, 0))
        rows = np.sort(np.r_[died, generator.choice(survived, len(died), replace=False)])
        self.X, self.y, self.patients = self.cohort.X[rows], self.cohort.y[rows], np.arange(len(rows))

    def split(self, train):
        modes = zip(self.X[train].modes, self.MIN_SHARES, strict=True)
        common = [matrix.mean(axis=0) >= share for matrix, share in modes]
        X = Cooccurrence.from_matrices(
            *(matrix[:, kept] for matrix, kept in zip(self.X.modes, common, strict=True))
        )
        codes = X[train].presence()  # they have no times, and a stay's codes all fit in Word2Vec's window
        labels = np.array(self.cohort.codes)[np.concatenate(common)].tolist()
        return Split(X, code_similarities(codes.indptr, codes.indices, X.shape[1:]), labels)


class EicuCohort:
    def __init__(self):
        self.cohort, self.data = eicu_benchmark(), data_folder() / "eicu-demo"
        self.y, self.patients = self.cohort.y.astype(float), self.cohort.patients
        self.stay_ids = self.cohort.stay_ids

    def split(self, train):
        X, sequences = self.cohort.X, self.cohort.sequences
        offsets, entries = take_rows(sequences.indptr, train)
        return Split(
            X, code_similarities(offsets, sequences.indices[entries], X.shape[1:]), self.cohort.labels
        )


class PaperCohort:
    def __init__(self, data):
        self.cohort, self.data = load_cohort(data, DataOptions(preset="kim2017", outcome="mortality")), data
        self.y, self.patients = self.cohort.outcome, self.cohort.patients
        self.stay_ids = self.cohort.stays["stay_id"].to_pylist()

    def split(self, train):
        training = self.cohort.take(train)
        vocabulary = tensors.learn_vocabulary(training)
        X = Cooccurrence.from_matrices(*tensors.to_matrices(self.cohort, vocabulary).values())
        similarity = code_similarities(*tensors.code_sequences(training, vocabulary), X.shape[1:])
        return Split(X, similarity, list(vocabulary.labels))


def fitted_models(rank, X, y, patients, similarity):
    def kim(**weights):
        return KimCP(rank, random_state=0, **weights).fit(X, y, similarity)

    return {
        "CP": kim(omega=0, mu=0),
        "Supervised": kim(omega=OMEGA, mu=0),
        "Rubik": Rubik(rank, bias=False, random_state=0).fit(X, y),
        "Similarity": kim(omega=0, mu=MU),
        "Supervised + similarity": kim(omega=OMEGA, mu=MU),
        "Similarity, 100 times the paper's mu": kim(omega=0, mu=100 * MU),
        "Supervised, default omega": kim(mu=0),
        "KimCP's defaults": kim(),
        "SupervisedCP": SupervisedCP(rank, random_state=0).fit(X, y, groups=patients),
    }


def severity_scores(cohort):
    if cohort.data is None:
        return {}
    try:
        scores = read_first_day(cohort.data, cohort.stay_ids).scores()
    except InputError as error:
        print(f"no severity scores: {error}")
        return {}
    return {name: np.asarray(score.total, dtype=float) for name, score in scores.items()}


def table_2(cohort, rank, n_folds):
    y, severity, folds = cohort.y, severity_scores(cohort), {}
    for train, test in patient_folds(cohort.patients, y, 10, seed=0)[:n_folds]:
        for name, score in severity.items():
            known = np.where(np.isnan(score), np.nan, y)
            row = kim_tables.discrimination(score[train], known[train], score[test], known[test])
            folds.setdefault(name, []).append(row)
        split = cohort.split(train)
        X_train = split.X[train]
        for name, model in fitted_models(
            rank, X_train, y[train], cohort.patients[train], split.similarity
        ).items():
            row = kim_tables.fold_scores(model, X_train, y[train], split.X[test], y[test])
            folds.setdefault(name, []).append(row)
    rows = []
    for name, scores in folds.items():
        cells = {
            k: f"{e.value:.3f} ±{e.high - e.value:.3f}" for k, e in kim_tables.over_folds(scores).items()
        }
        gap = mean_over_folds(
            [own["auc"] - plain["auc"] for own, plain in zip(scores, folds["CP"], strict=True)]
        )
        cells["auc less CP's"] = f"{gap.value:+.3f} ±{gap.high - gap.value:.3f}"
        rows.append({"Table 2": name} | dict.fromkeys(COLUMNS, "") | cells)
    show(rows)


def tables_3_and_5(cohort, rank):
    """From the similarity-only model, as in the paper. Half the patients fit and select; the rest test."""
    y, (train, test) = cohort.y, patient_folds(cohort.patients, cohort.y, 2, seed=0)[0]
    split = cohort.split(train)
    model = KimCP(rank, omega=0, mu=MU, random_state=0).fit(split.X[train], y[train], split.similarity)
    chosen = kim_tables.selected_phenotypes(
        model, split.X[train], y[train], split.X[test], y[test], cohort.patients[test]
    )
    if not chosen:
        print("Tables 3 and 5: no phenotype was selected")
        return
    table_3, table_5, census = [], [], SmallCellSuppressor(cohort.patients[test], MIN_PATIENTS, y[test] == 1)
    for row in chosen:
        leading = [
            split.labels[first + rows[row.phenotype].argmax()][-32:]
            for first, rows in zip(np.cumsum([0, *split.X.shape[1:-1]]), model.components_, strict=True)
        ]
        place = f"{'common' if row.common else 'rare'}, {'high' if row.high_risk else 'low'} risk"
        figures = {name: getattr(row, name) for name in ("coefficient", "p_value", "weight", "prevalence")}
        table_3.append({"Table 3": row.phenotype + 1, "leading codes": "; ".join(leading)} | figures)
        table_3[-1]["Fig. 4"] = "" if np.isnan(row.coefficient) else place
        bands = kim_tables.outcome_by_membership(row.levels, census)
        rates = ", ".join(f"{band.low:g} to {band.high:g}: {band.rate:.2f}" for band in bands)
        table_5.append({"Table 5": row.phenotype + 1, "deaths by membership": rates})
    show(table_3)
    show(table_5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="nhds", help="nhds, eicu, or the folder of a source")
    parser.add_argument("--rank", type=int, default=50)
    parser.add_argument("--quick", action="store_true", help="run 2 of the 10 folds")
    arguments = parser.parse_args()
    named = {"nhds": NhdsCohort, "eicu": EicuCohort}
    cohort = named[arguments.data]() if arguments.data in named else PaperCohort(arguments.data)
    table_2(cohort, arguments.rank, 2 if arguments.quick else 10)
    tables_3_and_5(cohort, arguments.rank)

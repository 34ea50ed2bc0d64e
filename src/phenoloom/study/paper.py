"""The tables of Kim et al. 2017."""

from dataclasses import replace

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.kim_tables import outcome_by_membership, over_folds, selected_phenotypes
from phenoloom.outcomes.folds import patient_folds
from phenoloom.results.study import (
    PaperBand,
    PaperRow,
    PaperTables,
)
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.fit import fit_model
from phenoloom.study.models import StudyModel
from phenoloom.study.names import default_names


def paper_tables(final: StudyModel, cohort: Cohort, held_out: HeldOut) -> PaperTables:
    """Table 2 from the folds. Tables 3 and 5 from a model of half the patients, scored on the other half."""
    scores = {
        name: tuple(np.clip(estimate, 0, None if name == "rmse" else 1))  # the others are shares
        for name, estimate in over_folds(held_out.paper_scores).items()
    }
    return PaperTables(scores=scores, selected=_selected(final, cohort))


def _selected(final: StudyModel, cohort: Cohort) -> list[PaperRow]:
    settings = final.settings
    known = cohort.take(np.flatnonzero(~np.isnan(cohort.outcome)))
    training, tested = map(known.take, patient_folds(known.patients, known.outcome, 2, settings.seed)[0])
    suppressor = SmallCellSuppressor(tested.patients, settings.min_patients, tested.outcome == 1)
    try:
        half = fit_model(training, replace(settings, seed=settings.seed + 1))
    except InputError:
        return []
    if not half.predicts or not suppressor.count(tested.outcome == 1):
        return []
    parts = half.tensor(training), training.outcome, half.tensor(tested), tested.outcome, tested.patients
    names, (partner, similarity) = default_names(half), half.phenotypes.match(final.phenotypes)
    rows = []
    for row in selected_phenotypes(half.estimator, *parts):
        bands = outcome_by_membership(row.levels, suppressor)
        # The prevalence must be a sum of the same cells as the rates, or their difference could be small.
        apart = len(bands) == 1 or bands[0].high == 0
        members = replace(suppressor, events=None).count(row.levels > 0) if apart else None
        shown = [PaperBand(**band._asdict()) for band in bands if len(bands) > 1]
        rows.append(
            PaperRow(
                **{name: getattr(row, name) for name in ("coefficient", "p_value", "weight", "common")},
                name=names[row.phenotype],
                nearest=partner[row.phenotype] + 1,
                similarity=similarity[row.phenotype],
                prevalence=members and members / len(suppressor),
                bands=shown,
            )
        )
    return rows

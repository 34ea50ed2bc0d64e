"""The tables of Kim et al. 2017, as findings."""

from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.evaluate.disclosure import Census
from phenoloom.evaluate.folds import patient_folds
from phenoloom.evaluate.kim_tables import MEMBERSHIP_BINS, over_folds, selected_phenotypes
from phenoloom.study.fitting import fit_model
from phenoloom.study.models import StudyModel
from phenoloom.study.names import default_names
from phenoloom.study.validating import HeldOut


def paper_tables(final: StudyModel, cohort: Cohort, held_out: HeldOut) -> dict[str, Any]:
    """Table 2 from the folds. Tables 3 and 5 from a model of half the patients, scored on the other half."""
    return {"scores": over_folds(held_out.paper_scores), "selected": _selected(final, cohort)}


def _selected(final: StudyModel, cohort: Cohort) -> list[dict[str, Any]]:
    settings = final.settings
    known = cohort.take(np.flatnonzero(~np.isnan(cohort.outcome)))
    training, tested = map(known.take, patient_folds(known.patients, known.outcome, 2, settings.seed)[0])
    census = Census(tested.patients, settings.min_patients, tested.outcome == 1)
    try:
        half = fit_model(training, replace(settings, seed=settings.seed + 1))
    except InputError:
        return []
    if not half.predicts or not census.count(tested.outcome == 1):
        return []
    parts = half.tensor(training), training.outcome, half.tensor(tested), tested.outcome, tested.patients
    names, (partner, similarity) = default_names(half), half.phenotypes.match(final.phenotypes)
    involved = half.estimator.transform(parts[2]) > 0
    rows = []
    for row in selected_phenotypes(half.estimator, *parts):
        # Level 0 is no membership, so that the prevalence is a sum of the same cells as the rates.
        groups = census.tally(np.where(involved[:, row.phenotype], 1 + row.bins, 0))
        apart = len(groups) == 1 or groups[0].levels == range(1)
        members = Census(census.patients, census.least).count(involved[:, row.phenotype]) if apart else None
        bands = [
            {
                "from": max(group.levels.start - 1, 0) / MEMBERSHIP_BINS,
                "to": 1.0 if group is groups[-1] else (group.levels.stop - 1) / MEMBERSHIP_BINS,
                "rate": group.events / group.stays,
            }
            for group in groups
        ]
        rows.append(
            {name: getattr(row, name) for name in ("coefficient", "p_value", "weight", "common")}
            | {
                "name": names[row.phenotype],
                "nearest": partner[row.phenotype] + 1,
                "similarity": similarity[row.phenotype],
                "prevalence": members and members / len(census),
                "bands": bands if len(bands) > 1 else [],
            }
        )
    return rows

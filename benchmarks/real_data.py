"""The real cohorts on which static phenotypes are judged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import data_folder
from scipy import sparse

from phenoloom import Cooccurrence

MIN_PATIENTS = 11


@dataclass
class RealCohort:
    X: Cooccurrence
    y: np.ndarray  # 0, 1, or NaN for unknown
    patients: np.ndarray
    sites: np.ndarray | None  # the hospital, or for NHDS the region
    codes: list[str]  # with the modes side by side


def eicu(observe, outcome="mortality"):
    """The stays and codes of `phenoloom run` on the eICU demo."""
    # Here, so that the other cohorts load under any version.
    from phenoloom.core.options import DataOptions
    from phenoloom.prepare.tensors import learn_vocabulary
    from phenoloom.study.families.static import Static
    from phenoloom.study.loading import load_cohort

    cohort = load_cohort(data_folder() / "eicu-demo", DataOptions(outcome=outcome, observe=observe))
    vocabulary, sites = learn_vocabulary(cohort), cohort.sites
    return RealCohort(
        Static().tensor(cohort, vocabulary), cohort.outcome, cohort.patients, sites, [*vocabulary.labels]
    )


def nhds_adults():
    """Discharges at 18 or older with a stated status: diagnoses, procedures, and death in hospital."""
    return nhds("age_unit == 'years' and age >= 18 and dc_status != 'not_stated'", "dc_status == 'dead'")


def nhds(who, event):
    table = pd.read_parquet(data_folder() / "nhds-2010/discharges.parquet").query(who).reset_index(drop=True)
    long = [table.filter(regex=rf"^{prefix}\d").melt(ignore_index=False).value for prefix in ("dx", "pc")]
    matrices, codes = zip(*(_presence(cells.str.rstrip("-"), len(table)) for cells in long), strict=True)
    y, regions = table.eval(event).to_numpy(float), table.region.to_numpy(str)
    return RealCohort(
        Cooccurrence.from_matrices(*matrices), y, np.arange(len(y)), regions, [*codes[0], *codes[1]]
    )


def other_outcomes():
    """Each cohort with its rank."""
    return {
        "NHDS children, a stay of over a week": (
            nhds("age_unit != 'years' or age < 18", "care_days > 7"),
            15,
        ),
        "NHDS from 75, discharged but not home": (
            nhds("age_unit == 'years' and age >= 75", "dc_status != 'home'"),
            20,
        ),
        "NHANES, death within three years": (nhanes(36), 10),
        "eICU, first day, a stay of over 4 days": (eicu("24h", "long_stay:4d"), 10),
    }


def nhanes(months=108):
    """People with a condition or a drug, and whether they died within so many months."""
    people, conditions, drugs = (
        pd.read_parquet(data_folder() / f"nhanes/{name}.parquet")
        for name in ("people", "conditions", "prescriptions")
    )
    ids = pd.Index(people.person_id)
    long = [table.iloc[:, 1].set_axis(ids.get_indexer(table.person_id)) for table in (conditions, drugs)]
    matrices, codes = zip(*(_presence(cells, len(people)) for cells in long), strict=True)
    X = Cooccurrence.from_matrices(*matrices)
    y = ((people.died == 1) & (people.months <= months)).to_numpy(float)
    rows = np.flatnonzero((np.diff(X.presence().indptr) > 0) & ((y == 1) | (people.months >= months)))
    return RealCohort(X[rows], y[rows], np.arange(len(rows)), None, [*codes[0], *codes[1]])


def _presence(cells, n_stays):
    """The 0/1 matrix of the codes that enough stays have, from codes indexed by stay; and those codes."""
    cells = cells.dropna().astype(str)
    columns, codes = pd.factorize(cells, sort=True)
    matrix = sparse.csr_array((np.ones(len(cells)), (cells.index, columns)), (n_stays, len(codes))) > 0
    common = np.flatnonzero(matrix.sum(axis=0) >= MIN_PATIENTS)
    return matrix[:, common], codes[common].tolist()

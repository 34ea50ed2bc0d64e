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


def nhds_adults():
    """Discharges at 18 or older with a stated status: diagnoses, procedures, and death in hospital."""
    table = pd.read_parquet(data_folder() / "nhds-2010/discharges.parquet")
    table = table.query("age_unit == 'years' and age >= 18 and dc_status != 'not_stated'").reset_index(
        drop=True
    )
    long = [table.filter(regex=rf"^{prefix}\d").melt(ignore_index=False).value for prefix in ("dx", "pc")]
    matrices, codes = zip(*(_presence(cells.str.rstrip("-"), len(table)) for cells in long), strict=True)
    y, regions = (table.dc_status == "dead").to_numpy(float), table.region.to_numpy(str)
    return RealCohort(
        Cooccurrence.from_matrices(*matrices), y, np.arange(len(y)), regions, [*codes[0], *codes[1]]
    )


def nhanes(months=108):
    """People with a condition or a drug, and whether they died within nine years."""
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

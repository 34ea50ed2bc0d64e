"""The cohorts of the static benchmarks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import data_folder
from scipy import sparse

from phenoloom import Cooccurrence
from phenoloom.core.ragged import offsets_of
from phenoloom.synthetic.static import planted_cooccurrence

# Keyword arguments of planted_cooccurrence.
SHAPES = {
    "ordinary": {"n_patients": 4000, "sizes": (150, 200), "n_components": 15},
    "three codes a stay": {
        "n_patients": 10_000,
        "sizes": (150, 100),
        "n_components": 20,
        "codes_each": 3,
        "strength": 0.25,
        "comorbidity": 0.3,
        "n_ubiquitous": 0,
        "noise": 0.5,
    },
    "2% outcome": {"n_patients": 12_000, "sizes": (150, 200), "n_components": 15, "outcome_rate": 0.02},
    "signal in one domain": {
        "n_patients": 5000,
        "sizes": (150, 200),
        "n_components": 15,
        "code_signal": 1.0,
        "signal_modes": [0],
    },
    "50,000 stays": {"n_patients": 50_000, "sizes": (200, 300), "n_components": 30},
    "five domains, 30% missing": {
        "n_patients": 3000,
        "sizes": (100, 120, 80, 30, 50),
        "n_components": 12,
        "codes_each": 3,
        "noise": 1,
        "missing": 0.3,
    },
}


@dataclass
class Benchmark:
    X: Cooccurrence
    y: np.ndarray
    patients: np.ndarray
    sequences: sparse.csr_array  # row i's column indices are stay i's codes in time order
    stay_ids: list[str]
    labels: list[str]  # of the diagnoses, then the drugs


def eicu_benchmark():
    """Whole stays of the eICU demo with a known outcome, a diagnosis and an uncancelled drug order.

    Diagnoses are cut to three levels and kept if 0.5% of stays have them; drugs go by HICL code, else by
    name, and are kept if 2% have them. Drug counts are capped at 10.
    """
    folder = data_folder() / "eicu-demo"
    stays, diagnoses, drugs = (
        pd.read_csv(folder / f"{name}.csv.gz", low_memory=False).rename(columns={"patientunitstayid": "stay"})
        for name in ("patient", "diagnosis", "medication")
    )
    diagnoses = diagnoses.assign(
        code=diagnoses.diagnosisstring.str.split("|").str[:3].str.join("|"), time=diagnoses.diagnosisoffset
    )
    drugs = drugs.assign(
        code=drugs.drughiclseqno.astype("string").fillna(drugs.drugname), time=drugs.drugstartoffset
    )
    drugs = drugs[(drugs.drugordercancelled == "No") & drugs.code.notna()]
    stays = stays[
        stays.hospitaldischargestatus.notna() & stays.stay.isin(diagnoses.stay) & stays.stay.isin(drugs.stay)
    ]
    matrices, events, labels = [], [], []
    for table, share, cap in ((diagnoses, 0.005, 1), (drugs, 0.02, 10)):
        table = table[table.stay.isin(stays.stay)]
        table = table[table.groupby("code").stay.transform("nunique") >= share * len(stays)]
        rows, codes = pd.Index(stays.stay).get_indexer(table.stay), pd.factorize(table.code, sort=True)[0]
        events.append(np.column_stack([rows, table.time, codes + sum(m.shape[1] for m in matrices)]))
        counts = sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=(len(stays), codes.max() + 1))
        matrices.append(counts.minimum(cap))
        names = table.get("drugname", table.code).groupby(codes).first()
        labels += names.fillna("unnamed drug").tolist()
    rows, _, codes = np.unique(np.vstack(events), axis=0).T
    offsets = offsets_of(np.bincount(rows, minlength=len(stays)))
    return Benchmark(
        Cooccurrence.from_matrices(*matrices),
        (stays.hospitaldischargestatus == "Expired").to_numpy(dtype=np.int64),
        pd.factorize(stays.uniquepid)[0],
        sparse.csr_array((np.ones(len(codes)), codes, offsets)),
        stays.stay.astype(str).tolist(),
        labels,
    )


def paper_sized(n_patients=10_028):
    """A generated cohort with the paper's shape, and about 3.8 million non-zero cells."""
    first = planted_cooccurrence(
        n_patients, (202,), 40, codes_each=5, n_ubiquitous=0, noise=4.5, comorbidity=0.7
    )
    second = planted_cooccurrence(n_patients, (316,), 40, codes_each=20, noise=20, comorbidity=0.7)
    # One seed gives both cohorts the same members.
    drugs = second.X.modes[0].copy()
    drugs.data = np.minimum(np.random.default_rng(0).geometric(0.6, drugs.nnz), 10)
    return Cooccurrence.from_matrices(first.X.modes[0], drugs), second.y

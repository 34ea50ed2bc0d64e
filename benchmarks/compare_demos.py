"""`phenoloom compare` with its defaults on the public data sets, and our APS III beside eICU's own.

python benchmarks/compare_demos.py [aps eicu mimic-iii mimic-iv bike]
"""

import sys

import numpy as np
import pandas as pd
from common import data_folder, show, timed
from sequence_data import bike

from phenoloom import compare
from phenoloom.baselines import read_first_day


def aps():
    folder = data_folder() / "eicu-demo"
    own = pd.read_csv(folder / "apachePatientResult.csv.gz")
    own = own[(own.apacheversion == "IVa") & (own.acutephysiologyscore >= 0)]
    day = read_first_day(folder, own.patientunitstayid.astype(str))
    ours, values = day.scores()["APS III"], day.values.to_pandas()
    differs = ours.total != own.acutephysiologyscore.to_numpy()
    at_13 = (values.ventilated_at_worst_rate == 1) & (values.respiratory_rate_min == 13)
    gradient = values.index.isin(day.gases.to_pandas().query("ventilated == 1 and fio2 >= 0.5").row)
    row = {
        "stays": len(own),
        "correlation": f"{np.corrcoef(ours.total, own.acutephysiologyscore)[0, 1]:.4f}",
        "different": differs.sum(),
        "of those, ventilated at a rate of 13": (differs & at_13).sum(),
        "others scored on the A-a gradient": (differs & ~at_13 & gradient).sum(),
    }
    show([row])


def bike_events():
    """The first ten stations of each bicycle, as an event table."""
    return pd.DataFrame(np.argwhere(bike()), columns=["patient_id", "code", "time"])


def run(data, **options):
    seconds, result = timed(lambda: compare(data, **options))
    print(f"{result}\n{seconds:.0f} s in all")


JOBS = {
    "aps": aps,
    "eicu": lambda: run(data_folder() / "eicu-demo", outcome="mortality"),
    "mimic-iii": lambda: run(data_folder() / "mimic-iii-demo", outcome="mortality", index_time="icu"),
    "mimic-iv": lambda: run(data_folder() / "mimic-iv-demo", model="temporal"),
    "bike": lambda: run(bike_events(), model="temporal"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        print(f"\n{name}", flush=True)
        JOBS[name]()

import numpy as np
import pyarrow.compute as pc

from phenoloom.synthetic.icu import icu_cohort
from phenoloom.synthetic.icu_conditions import ACUTE


def test_a_seed_gives_one_cohort():
    assert icu_cohort(100, 1).events.equals(icu_cohort(100, 1).events)
    assert not icu_cohort(100, 1).events.equals(icu_cohort(100, 2).events)


def test_conditions_bring_their_codes_and_their_risk():
    cohort = icu_cohort(3000)
    died = cohort.outcomes["outcome"].to_numpy().astype(float)
    for condition, affected in zip(ACUTE, cohort.conditions.T, strict=True):
        for code in (next(iter(condition.diagnoses)), condition.protocol[0][0]):
            holders = cohort.events.filter(pc.field("code") == code)["stay_id"].unique()
            has = pc.is_in(cohort.outcomes["stay_id"], holders).to_numpy()
            assert has[affected].mean() > 0.8 > 0.05 > has[~affected].mean()
    rates = died @ cohort.conditions / cohort.conditions.sum(axis=0)
    assert np.corrcoef(rates, [condition.log_odds for condition in ACUTE])[0, 1] > 0.85

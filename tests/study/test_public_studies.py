import pytest
from pyarrow import csv

import phenoloom


def test_a_model_of_some_eicu_hospitals_holds_at_the_others(public_data):
    data = public_data / "eicu-demo"
    sites = sorted(csv.read_csv(data / "patient.csv.gz")["hospitalid"].unique().to_pylist())
    trained = phenoloom.run(data, outcome="mortality", sites=sites[::2], folds=2)
    applied = phenoloom.apply(trained, data, exclude_sites=sites[::2])
    assert len(trained.cohort) + len(applied.cohort) == 1627
    assert applied.metrics["auc_interval"][0] > 0.55


@pytest.mark.parametrize("model", ["static", "temporal"])
def test_a_model_of_mimic_iii_reads_mimic_iv(public_data, model):
    trained = phenoloom.run(public_data / "mimic-iii-demo", model=model, rank=4, folds=2)
    assert phenoloom.apply(trained, public_data / "mimic-iv-demo").metrics["transfer"]["row_share"] > 0.4

import pytest

from tests.sources.tables import column, load


@pytest.mark.parametrize(
    ("name", "patients"), [("eicu-demo", 1841), ("mimic-iii-demo", 100), ("omop-gibleed", 2694)]
)
def test_every_patient_is_read(public_data, name, patients):
    assert load(public_data / name).flow.stages[-1].patients == patients


def test_mimic_iv_has_the_same_patients_and_deaths_in_every_layout(public_data):
    def people(name):
        cohort = load(public_data / name, outcome="mortality", observe="stay", unit="patient")
        return dict(zip(column(cohort, "patient_id"), cohort.outcome, strict=True))

    native, omop, meds = map(people, ("mimic-iv-demo", "omop-mimic-iv-demo", "meds-mimic-iv-demo"))
    assert (len(native), sum(native.values())) == (len(omop), sum(omop.values())) == (100, 15)
    assert meds == native


def test_meds_labels(public_data):
    data = public_data / "meds-mimic-iv-demo"
    assert len(load(data, outcome=str(data / "tasks" / "ICU Mortality first 24h.parquet"))) == 74


def test_sequence_data_as_an_event_table(public_data):
    columns = {"patient_id": "session ID", "code": "page 2 (clothing model)", "time": "order"}
    cohort = load(public_data / "e-shop", columns=columns, step="event")
    assert (len(cohort), sum(column(cohort, "steps"))) == (24_026, 165_474)

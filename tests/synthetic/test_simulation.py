import pyarrow.parquet as pq
import pytest

from phenoloom.study.examples import write_simulation
from phenoloom.synthetic import simulation


@pytest.mark.parametrize("model", ["static", "temporal"])
def test_pieces_make_one_table_of_the_size_asked_for(model, tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_EVENTS_AT_A_TIME", 30_000)
    write_simulation(tmp_path, model=model, n_patients=1000, events_each=100, file_format="parquet")
    events, outcomes = (pq.ParquetFile(tmp_path / f"{name}.parquet") for name in ("events", "outcomes"))
    assert events.num_row_groups == 4
    assert events.metadata.num_rows == pytest.approx(100_000, rel=0.05)
    assert len(outcomes.read()["patient_id"].unique()) == 1000


def test_a_seed_gives_one_cohort():
    first, again, other = (next(simulation.Simulation(3, 2, seed=seed).pieces(50))[0] for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)

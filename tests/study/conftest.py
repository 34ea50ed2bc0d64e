import pytest
from pyarrow import csv

import phenoloom
from phenoloom.synthetic.icu import icu_cohort

OPTIONS = {"static": {}, "temporal": {"observe": "stay"}}


@pytest.fixture(scope="session")
def icu(tmp_path_factory):
    """A folder with the events and outcomes of a small synthetic cohort."""
    folder, cohort = tmp_path_factory.mktemp("icu"), icu_cohort(600)
    csv.write_csv(cohort.events, folder / "events.csv")
    csv.write_csv(cohort.outcomes, folder / "outcomes.csv")
    return folder


@pytest.fixture(scope="session", params=OPTIONS)
def finished(request, icu, tmp_path_factory):
    """The result and the folder of a run of each model. Tests must change neither."""
    out, model = tmp_path_factory.mktemp(request.param), request.param
    options = {"model": model, "rank": 6, "folds": 3, "outcome": icu / "outcomes.csv", **OPTIONS[model]}
    return phenoloom.run(icu / "events.csv", out=out, **options), out

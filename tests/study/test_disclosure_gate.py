"""Neither one patient's text nor a small count reaches a file that is meant for sharing."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import csv
from scipy.special import expit

import phenoloom

MARKER = "Zqxmarker"
PATIENTS = 200
PLACES = ("code", "domain", "label", "sex", "site", "system")


def events(seed, places, few):
    """Three kinds of patient. The first has the marker on many rows, and `few` lack the commonest code."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(PATIENTS):
        own = {"patient_id": f"P{patient}", "label": "", "system": ""}
        own |= {"sex": "FM"[patient % 2], "site": f"Site {patient % 3}"}
        own |= {key: MARKER for key in ("sex", "site") if key in places and patient == 0}
        codes = [("drug", "saline")] * (patient >= few) + [
            (domain, f"{domain} {'abc'[patient % 3]}{letter}")
            for domain in ("diagnosis", "drug")
            for letter in random.choice(list("uvwxy"), 3, replace=False)
        ]
        rows += [own | {"domain": domain, "code": code, "time": random.integers(4)} for domain, code in codes]
        if patient == 0:
            rows += [rows[-1] | {key: MARKER} for key in places for _ in range(30)]
    return pa.Table.from_pylist(rows)


def shared_texts(out):
    for file in out.rglob("*"):
        if file.suffix == ".npz":
            with np.load(file) as model:
                yield file.name, str(model["header"])
        elif file.is_file() and file.name != "memberships.parquet":
            yield file.name, file.read_text(encoding="utf-8")


def counts_in(node):
    """Every count of stays, patients or rows, and the remainders that follow from them."""
    if isinstance(node, dict):
        keys = ("stays", "patients", "events", "members", "left_out", "rows", "rows_read", "rows_kept")
        yield from (node[key] for key in keys if isinstance(node.get(key), int))
        for whole, part in (("stays", "events"), ("stays", "patients"), ("rows_read", "rows_kept")):
            if node.get(whole) and node.get(part):
                yield node[whole] - node[part]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from counts_in(child)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    places=st.sets(st.sampled_from(PLACES)),
    few=st.integers(1, 10),
    rare_outcome=st.booleans(),
    model=st.sampled_from(["static", "temporal"]),
    parquet=st.booleans(),
)
@example(seed=0, places=set(PLACES), few=4, rare_outcome=False, model="static", parquet=True)
@example(seed=1, places={"label"}, few=3, rare_outcome=True, model="static", parquet=False)
def test_a_marker_and_a_small_count_never_get_out(seed, places, few, rare_outcome, model, parquet):
    with TemporaryDirectory() as name:
        folder, table = Path(name), events(seed, sorted(places), few)
        data = folder / ("events.parquet" if parquet else "events.csv")
        (pq.write_table if parquet else csv.write_csv)(table, data)
        died = (
            np.arange(PATIENTS) < few if rare_outcome else np.random.default_rng(seed).random(PATIENTS) < 0.4
        )
        outcomes = pa.table({"patient_id": [f"P{i}" for i in range(PATIENTS)], "outcome": died.astype(int)})
        csv.write_csv(outcomes, folder / "y.csv")
        options = {"outcome": folder / "y.csv", "observe": "stay", "model": model, "rank": 3, "folds": 2}
        try:
            result = phenoloom.run(data, out=folder / "run", **options)
        except phenoloom.InputError:  # too few events to fit, which publishes nothing
            assert rare_outcome and not (folder / "run").exists()
            return
        phenoloom.apply(folder / "run", data, outcome=folder / "y.csv", out=folder / "apply")
        for out in (folder / "run", folder / "apply"):
            assert not [name for name, text in shared_texts(out) if MARKER.lower() in text.lower()]
            metrics, findings = (
                json.loads((out / name).read_text()) for name in ("metrics.json", "report.json")
            )
            assert not [count for count in counts_in([metrics, findings]) if 0 < count < 11]
            assert (metrics["auc"] is None) == rare_outcome
        saved = phenoloom.load_model(folder / "run")
        shares = [*saved.study_["domain_shares"].values(), *np.hstack(getattr(saved, "frequencies_", [[]]))]
        counts = np.round(np.array(shares) * len(result.cohort))
        assert not [count for count in [*counts, *(PATIENTS - counts)] if 0 < count < 11]
        if rare_outcome:
            assert PATIENTS * expit(saved.intercept_) != pytest.approx(few, abs=0.02)


def test_totals_that_differ_by_a_few_are_not_both_in_the_metrics():
    table = events(0, (), 0)
    stay = [
        f"{patient}-{i if i < 3 else 'main'}" for i, patient in enumerate(table["patient_id"].to_pylist())
    ]
    codes = ["rare", *table["code"].to_pylist()[1:]]
    table = table.drop_columns("code").append_column("code", [codes]).append_column("stay_id", [stay])
    counts = phenoloom.run(table, rank=3, folds=2).metrics["cohort"]
    assert (counts["stays"], counts["patients"]) == (PATIENTS + 3, None)
    assert (counts["rows_kept"], counts["rows_read"], counts["rows_dropped"]) == (len(table) - 1, None, {})

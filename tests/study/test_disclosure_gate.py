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
        elif file.suffix == ".pdf":  # its text is compressed, so read the same figure as SVG
            yield file.name, file.with_suffix(".svg").read_text(encoding="utf-8")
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


def ward(seed, n, unknown):
    """Stays with uneven sites, a rare sex, a rare flag and a treatment; and outcomes for all but `unknown`."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(n):
        own = {
            "patient_id": f"P{patient}",
            "sex": random.choice(["F", "M", "X"], p=[0.49, 0.49, 0.02]),
            "site": f"Site {min(random.geometric(0.35), 8)}",
            "age": int(random.integers(20, 95)),
            "frail": int(random.random() < 0.08),
        }
        codes = [f"{'abc'[patient % 3]}{letter}" for letter in random.choice(list("uvwxy"), 3, replace=False)]
        codes += ["steroid"] * (random.random() < 0.35)
        rows += [own | {"domain": domain, "code": code} for code in codes for domain in ("diagnosis", "drug")]
    died = random.random(n) < 0.1 + 0.15 * (np.arange(n) % 3)
    outcomes = pa.table({"patient_id": [f"P{i}" for i in range(n)], "outcome": died.astype(int)})
    return pa.Table.from_pylist(rows), outcomes[unknown:]


def published_sets(result):
    """For each published count, the mask of the stays that it counts."""
    report, stays = result.report, result.cohort.stays
    everyone, died = np.ones(len(stays), dtype=bool), result.cohort.outcome == 1
    known = ~np.isnan(result.cohort.outcome)
    scored = np.isin(np.arange(len(stays)), result.held_out.rows)
    scored &= known | report.performance.absorbed
    total = report.analysis.table1[0].overall.stays
    analysed = next(mask for mask in (everyone, known, scored) if mask.sum() == total)
    members = [result.memberships[f"member_{each.number}"].to_numpy() == 1 for each in report.phenotypes]
    age, treated = stays["age"].to_numpy(), stays["treated"].to_numpy()
    bands = np.array(["under 45", "45 to 64", "65 to 79", "80 and over"])[
        np.searchsorted([45, 65, 80], age, "right")
    ]
    values = {"Sex": stays["sex"], "Site": stays["site"], "Age": bands, "Age band": bands}
    values["frail"] = result.cohort.covariates["frail"].cast(pa.string())

    def level(variable, names, siblings):
        """`others` stands for the values that no row names. Those are the rarest, so they lie at the end."""
        column = np.asarray(values[variable], dtype=str)
        order = sorted(dict.fromkeys(column), key=lambda value: -np.sum(column == value))
        unnamed = [value for value in order if not any(value in own for own in siblings)]
        ambiguous = "others" in names and sum("others" in own for own in siblings) > 1
        return None if ambiguous else np.isin(column, [*names, *unnamed * ("others" in names)])

    yield len(stays), everyone
    yield from ((report.performance.stays, scored), (report.performance.events, scored & died))
    for variable, rows in report.performance.subgroups.items():
        for row in rows:
            if (mask := level(variable, row.levels, [each.levels for each in rows])) is not None:
                yield from ((row.stays, mask & scored), (row.events, mask & scored & died))
    for row in report.analysis.table1:
        mask = {"N": everyone, "Treated": treated, "Outcome": died}.get(row.variable)
        if row.level:
            siblings = [
                each.level.split("; ") for each in report.analysis.table1 if each.variable == row.variable
            ]
            mask = level(row.variable, row.level.split("; "), siblings)
        for cell, group in zip([row.overall, *row.members], [everyone, *members], strict=True):
            if cell and mask is not None:
                yield cell.stays, mask & group & analysed
    for effects, exposed in ((report.analysis.effects, everyone), (report.analysis.treatment, treated)):
        for effect in effects:
            mask = members[effect.phenotype - 1] & exposed & analysed
            yield effect.stays, mask
            yield from [(effect.events, mask & died)] * (effect.events is not None)
    strengths = result.study_model.strengths(
        np.column_stack([result.memberships[f"phenotype_{each.number}"] for each in report.phenotypes])
    )
    for each, member, strong in zip(report.phenotypes, members, strengths.T >= 0.75, strict=True):
        masks = {"Not a member": ~member, "Member": member, "Partial member": member & ~strong}
        masks |= {"Strong member": strong, "Not, or partial": ~strong}
        yield from [(each.members, member & analysed)] * (each.members is not None)
        for band in each.bands:
            mask = masks[band.band] & analysed
            yield from ((band.stays, mask), (band.events, mask & died))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([250, 700]),
    unknown=st.sampled_from([0, 4, 15, 60]),
    sampled=st.booleans(),
)
def test_no_published_count_less_another_is_a_small_count(seed, n, unknown, sampled):
    table, outcomes = ward(seed, n, unknown)
    with TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr("phenoloom.study.cross_validate.MAX_STAYS", int(0.8 * n) if sampled else n)
        csv.write_csv(outcomes, Path(name, "y.csv"))
        options = {
            "covariates": "age,frail",
            "treatment": "steroid",
            "observe": "stay",
            "rank": 3,
            "folds": 2,
        }
        result = phenoloom.run(table, outcome=Path(name, "y.csv"), **options)
    counts, masks = map(np.array, zip(*published_sets(result), strict=True))
    assert len(counts) > 30 and (counts == masks.sum(axis=1)).all()
    inside = masks * 1 @ masks.T == counts  # the set of each column lies within that of the row
    differences = (counts[:, None] - counts)[inside & (counts > 0)]
    assert not [count for count in [*counts, *differences] if 0 < count < 11]

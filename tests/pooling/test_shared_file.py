"""Attempts to work a small count, or one patient's code, out of a shared file."""

import json
import tempfile
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import phenoloom
from phenoloom.pooling.bands import unbanded

MARKER = "zzmarker"


def sent(table, **options):
    """The file's contents, and all text that leaves with it."""
    with tempfile.TemporaryDirectory() as folder:
        shared = phenoloom.share(table, out=Path(folder, "site.json"), **options)
        text = shared.path.read_text(encoding="utf-8")
        return json.loads(text), text + shared.page.read_text(encoding="utf-8")


def events(has, **columns):
    stay, code = np.nonzero(has)
    table = {"patient_id": stay.astype(str), "domain": "finding", "code": [f"item_{each}" for each in code]}
    return pd.DataFrame(table | {name: column[stay] for name, column in columns.items()})


def possible_cells(both, first, second, total, width):
    """For each cell of a two-by-two table, all values that it has in a table that fits the four bands."""
    a, j, k, n = np.array(list(product(*(range(low, low + width) for low in (both, first, second, total))))).T
    cells = np.array([a, j - a, k - a, n - j - k + a])
    return [set(cell.tolist()) for cell in cells[:, (cells >= 0).all(axis=0)]]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(60, 200), st.sampled_from([5, 11]))
def test_no_cell_can_be_worked_out_to_a_small_count(seed, n, least):
    rng = np.random.default_rng(seed)
    has = rng.random((n, 6)) < [0.15, 0.5, 0.95, 1, 0, 0]
    has[:, 4] = has[:, 1] & (rng.random(n) < 0.9)  # nearly the same code, and nearly its opposite
    has[:, 5] = ~has[:, 1] ^ (rng.random(n) < 0.03)
    y = rng.random(n) < 0.3 + 0.3 * has[:, 0]
    file, _ = sent(events(has, outcome=1 * y), outcome="outcome", observe="stay", min_patients=least)
    codes, pairs = file["codes"], {(low, high): count for low, high, count in file["pairs"]}
    columns = [has[:, int(code["code"][-1])] for code in codes]
    tables = [
        (pairs.get((j, k), 0), codes[j]["stays"], codes[k]["stays"], columns[j], columns[k])
        for j, k in combinations(range(len(codes)), 2)
    ]
    if file["events"]:
        tables += [
            (c["events"], c["stays"], file["events"], own, y) for c, own in zip(codes, columns, strict=True)
        ]
    small = 0
    for *bands, first, second in tables:
        truth = [np.sum(one & other) for other in (second, ~second) for one in (first, ~first)]
        truth[1:3] = truth[2:0:-1]
        for count, possible in zip(truth, possible_cells(*bands, file["stays"], least), strict=True):
            assert count in possible
            if count < least:
                small += 1
                assert len(possible) >= least - 1
    assert small


def test_the_rest_of_a_partition_stays_hidden():
    """A code's stays in two age bands do not give its few in the third."""
    files = []
    for few in (1, 6):
        band = np.repeat([0, 1, 2, 2], [30, 24, few, 40 - few])
        has = np.column_stack([np.arange(len(band)) < 54 + few, np.eye(3, dtype=bool)[band]])
        files.append({name: sent(events(has))[0][name] for name in ("stays", "codes", "pairs", "strata")})
    assert files[0] == files[1]


def test_one_patients_text_and_pairs_are_in_no_file(tmp_path):
    has = np.random.default_rng(0).random((300, 4)) < 0.4
    has[:, 3] &= ~has[:, 2]
    table = events(has).assign(label="Common", site="main")
    table["stay_id"] = table.patient_id
    rows = [
        ("finding", "item_2", "Common"),
        ("finding", "item_3", "Common"),
        ("finding", "item_0", MARKER),
        ("finding", MARKER, MARKER),
        (MARKER, "item_0", "Common"),
    ]
    own = [(MARKER, f"{MARKER}{stay}", MARKER, *row) for stay in range(150) for row in rows]
    columns = ["patient_id", "stay_id", "site", "domain", "code", "label"]
    table = pd.concat([table, pd.DataFrame(own, columns=columns)])
    codes = [MARKER, "item_0", "item_1", "item_2", "item_3"]
    pd.DataFrame({"code": codes, "group": codes}).to_csv(tmp_path / "map.csv", index=False)
    for options in ({}, {"group": {"finding": str(tmp_path / "map.csv")}}):
        file, text = sent(table, **options)
        assert MARKER not in text.lower()
        assert [code["code"] for code in file["codes"]] == codes[1:]
        assert [2, 3] not in [pair[:2] for pair in file["pairs"]]
        assert len(file["strata"]) == 1


def test_a_hidden_count_is_the_mean_of_a_geometric_one_within_its_band():
    expected, counts = np.array([0, 0.3, 4, 500]), np.arange(11)
    chances = (expected / (expected + 1))[:, None] ** counts
    np.testing.assert_allclose(unbanded(0, 11, expected), chances @ counts / chances.sum(axis=1))
    assert unbanded([22, 0], 11).tolist() == [27, 0]
    assert unbanded([22, 0], 1, 3.0).tolist() == [22, 0]

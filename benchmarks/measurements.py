"""Graded measurements on PhysioNet 2012, at 48 hours.

python benchmarks/measurements.py static      AUC beside the reference, and come-back between sets A and B
python benchmarks/measurements.py summaries   the reference's AUC for each way to sum up repeated values
python benchmarks/measurements.py temporal    the orders of one set, tested in the other
python benchmarks/measurements.py speed       ten million values beside ten million codes
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from common import data_folder, show, timed
from sklearn.metrics import roc_auc_score

import phenoloom
from phenoloom.core.cohort import Events
from phenoloom.core.options import DataOptions
from phenoloom.core.ragged import offsets_of, owners
from phenoloom.evaluate.matching import similarities
from phenoloom.prepare.grades import Reading
from phenoloom.prepare.tensors import learn_vocabulary, to_matrices
from phenoloom.study.cross_validate import reference_risk
from phenoloom.study.fit import fit_model
from phenoloom.study.loading import load_cohort
from phenoloom.temporal.order_test import following, order_z

# The type of unit is a category, written as a number.
OPTIONS = {"missing": ("-1",), "observe": "48h", "drop_codes": "ICUType"}


def one_set(name):
    folder = data_folder() / "physionet-2012"
    return folder / f"set-{name}.parquet", {"outcome": f"{folder}/Outcomes-{name}.txt:In-hospital_death"}


def in_codes_of(other, model):
    """`model`'s weights over the codes of `other`."""
    places = model.vocabulary.locate(other.vocabulary)
    return model.phenotypes.weights[:, places] * (places >= 0)[:, None]


def come_back(model, wider):
    """The mean of each phenotype's best cosine with those of a fit of twice the rank."""
    own = model.phenotypes.weights
    return float(similarities(own[own.any(axis=(1, 2))], in_codes_of(model, wider)).max(axis=1).mean())


def static():
    rows = []
    for repeated in ("mean", "last"):
        sets = [
            load_cohort(path, DataOptions(**OPTIONS, **own, repeated=repeated))
            for path, own in map(one_set, "ab")
        ]
        for rank in (10, 20):
            folder, options = data_folder() / "physionet-2012", OPTIONS | {"outcome": "In-hospital_death"}
            result = phenoloom.run(folder, rank=rank, repeated=repeated, **options)
            narrow, wide = (
                [fit_model(each, replace(result.settings, rank=size)) for each in sets]
                for size in (rank, 2 * rank)
            )
            rows.append(
                {"repeated": repeated, "rank": rank}
                | {name: result.metrics[name] for name in ("auc", "reference_auc")}
                | {"comes back": np.mean(list(map(come_back, narrow, wide[::-1])))}
            )
            if rank == 10:
                for each in result.report.phenotypes:
                    print(f"{each.name}: {', '.join(code.code for code in each.codes)}")
    show(rows)


def summaries():
    sets = [load_cohort(path, DataOptions(**OPTIONS, **own)) for path, own in map(one_set, "ab")]

    def summed_up(cohort, how):
        events, vocabulary = cohort.events, learn_vocabulary(cohort)
        values = pd.Series(Reading.of(cohort.codes, vocabulary).usable(events))
        if how == "furthest from the median":
            away = (values - values.groupby(events.code).transform("median")).abs()
            values = values.where(
                away == away.groupby([owners(events.offsets), events.code]).transform("max")
            )
            how = "max"
        found = values.groupby([owners(events.offsets), events.code]).agg(how).dropna()
        stay, code = (found.index.get_level_values(level).to_numpy() for level in (0, 1))
        offsets, steps = offsets_of(np.bincount(stay, minlength=len(cohort))), np.zeros(len(code), np.int32)
        return replace(
            cohort, events=Events(offsets, code.astype(np.int32), steps, steps, found.to_numpy(np.float32))
        )

    rows = []
    for how in ("furthest from the median", "median", "mean", "last"):
        a, b = (summed_up(cohort, how) for cohort in sets)
        scores = [
            roc_auc_score(test.outcome, reference_risk(train, learn_vocabulary(train), 0)(test))
            for train, test in ((a, b), (b, a))
        ]
        rows.append({"summary": how, "reference AUC": np.mean(scores)})
    show(rows)


def temporal():
    results = [
        phenoloom.run(path, model="temporal", rank=12, **OPTIONS, **own) for path, own in map(one_set, "ab")
    ]
    rows = []
    for name, own, other in zip("AB", results, results[::-1], strict=True):
        model, ordered = own.study_model, own.model.ordered_ & ~own.model.from_outcome_
        print(f"Set {name}: AUC {own.metrics['auc']:.3f}, reference {own.metrics['reference_auc']:.3f}")
        z = order_z(following(model.tensor(other.cohort), own.model.components_[ordered]))
        cosines = similarities(model.phenotypes.weights[ordered], in_codes_of(model, other.study_model))
        rows += [
            {
                "set": name,
                "pattern": title,
                "z in the other set": float(score),
                "best cosine there": float(cosine),
            }
            for title, score, cosine in zip(np.array(own.names)[ordered], z, cosines.max(axis=1), strict=True)
        ]
    show(rows or [{"pattern": "none"}])


def speed():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for kind, value in (("codes", ""), ("values", ", round(exp(2 * random()), 2) AS value")):
            for suffix in ("parquet", "csv"):
                path = Path(folder) / f"{kind}.{suffix}"
                events = f"SELECT range // 100 AS patient_id, 'test' || hash(range) % 200 AS code {value}"
                duckdb.sql(f"{events} FROM range(10000000)").query("events", f"COPY events TO '{path}'")

                def prepare(path=path):
                    cohort = load_cohort(path, DataOptions())
                    return to_matrices(cohort, learn_vocabulary(cohort))

                rows.append({"rows": kind, "file": suffix, "seconds": timed(prepare, 2)[0]})
    show(rows)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (static, summaries, temporal, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    jobs[parser.parse_args().job]()

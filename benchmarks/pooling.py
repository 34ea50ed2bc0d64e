"""Models pooled from sites' files, against fits on rows: `python benchmarks/pooling.py [nhds] [eicu] [layouts]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_folder, show
from sklearn.metrics import roc_auc_score

import phenoloom
from phenoloom.config.settings import Settings
from phenoloom.outcomes.folds import patient_folds
from phenoloom.outcomes.logistic import fit_head
from phenoloom.study.fit import fit_model
from phenoloom.study.loading import load_cohort


def on_rows(cohort, **options):
    return fit_model(cohort, Settings.gather(**options).completed().prepared_as(cohort.options))


def through_files(tables, **options):
    with tempfile.TemporaryDirectory() as folder:
        files = [
            phenoloom.share(table, out=Path(folder, f"{n}.json"), **options) for n, table in enumerate(tables)
        ]
        return phenoloom.pool(files), max(file.path.stat().st_size for file in files)


def risks(model, cohort):
    return model.estimator.predict_proba(model.tensor(cohort))[:, 1]


def cohort_of(table, **options):
    return load_cohort(table, Settings.gather(**options).completed().data_options)


def nhds_events():
    """Adults with a stated status, as an event table with the region as the site."""
    table = pd.read_parquet(data_folder() / "nhds-2010/discharges.parquet")
    table = table.query("age_unit == 'years' and age >= 18 and dc_status != 'not_stated'")
    stays = pd.DataFrame(
        {"patient_id": table.index, "outcome": 1 * (table.dc_status == "dead"), "site": table.region}
    )
    parts = [
        table.filter(regex=rf"^{prefix}\d")
        .melt(ignore_index=False)
        .value.dropna()
        .str.rstrip("-")
        .to_frame("code")
        .assign(domain=domain)
        for prefix, domain in (("dx", "diagnosis"), ("pc", "procedure"))
    ]
    return pd.concat(parts).query("code != ''").join(stays).astype({"site": str})


def nhds(ranks=(10, 20)):
    """Two thirds of each region give the counts, and the other third is scored."""
    events, rows = nhds_events(), []
    tested = np.random.default_rng(0).random(events.patient_id.max() + 1)[events.patient_id] < 1 / 3
    train, study = events[~tested], {"outcome": "outcome", "observe": "stay", "drop_codes": "V667"}
    held_out = cohort_of(events[tested], **study)
    for least in (11, 1):
        cohort = cohort_of(train, min_patients=least, **study)
        with tempfile.TemporaryDirectory() as folder:
            files = [
                phenoloom.share(table, out=Path(folder, f"{site}.json"), min_patients=least, **study)
                for site, table in train.groupby("site")
            ]
            for rank in ranks:
                whole, pooled = on_rows(cohort, rank=rank), phenoloom.pool(files, rank=rank).study_model
                nearly = on_rows(cohort.take(np.flatnonzero(np.arange(len(cohort)) % 100)), rank=rank)
                rows.append(
                    {
                        "min patients": least,
                        "rank": rank,
                        "match": f"{whole.phenotypes.match(pooled.phenotypes)[1].mean():.4f}",
                        "match of 99% of rows": f"{whole.phenotypes.match(nearly.phenotypes)[1].mean():.4f}",
                        "AUC, rows": f"{roc_auc_score(held_out.outcome, risks(whole, held_out)):.4f}",
                        "AUC, files": f"{roc_auc_score(held_out.outcome, risks(pooled, held_out)):.4f}",
                        "predicted / observed": risks(pooled, held_out).mean() / held_out.outcome.mean(),
                        "largest file, MB": max(file.path.stat().st_size for file in files) / 1e6,
                    }
                )
    show(rows)


def as_table(cohort):
    """The cohort's events in its window as an event table, so that any of its patients can be a site's."""
    stays = cohort.stays.select(["patient_id", "stay_id", "outcome", "site"]).to_pandas()
    table = stays.iloc[np.repeat(np.arange(len(stays)), np.diff(cohort.events.offsets))]
    codes = cohort.events.code
    return table.assign(domain=np.array(cohort.codes.domains)[codes], code=np.array(cohort.codes.keys)[codes])


def eicu(seeds=(0,), n_folds=3):
    """Hospitals are dealt into groups. Each group's held-out patients are scored by its own model, and the pooled."""
    study = {"outcome": "outcome", "observe": "stay"}
    table = as_table(cohort_of(data_folder() / "eicu-demo", outcome="mortality"))
    cohort = cohort_of(table, **study)
    for n_groups in (4, 20):
        scores, hidden = [], []
        for seed in seeds:
            group = np.random.default_rng(seed).permutation(cohort.sites.max() + 1)[cohort.sites] % n_groups
            found = np.full((4, len(cohort)), np.nan)
            folds = patient_folds(cohort.patients, cohort.outcome, n_folds, seed)
            for train, test in folds:
                parts = [cohort.take(train[group[train] == g]) for g in range(n_groups)]
                tables = [table[table.stay_id.isin(part.stays["stay_id"].to_pylist())] for part in parts]
                pooled = through_files(tables, **study)[0]
                hidden += [site.hidden_pairs for site in pooled.report.sites]
                found[0, test] = risks(on_rows(cohort.take(train)), cohort.take(test))
                if pooled.study_model.predicts:
                    found[1, test] = risks(pooled.study_model, cohort.take(test))
                for g, part in enumerate(parts):
                    own = test[group[test] == g]
                    if len(own) and np.nansum(part.outcome):
                        found[2, own] = risks(on_rows(part), cohort.take(own))
                        model = pooled.study_model
                        seen, unseen = (
                            model.estimator.transform(model.tensor(c)) for c in (part, cohort.take(own))
                        )
                        found[3, own] = unseen @ fit_head(seen, part.outcome)[0]
                scores += [
                    [
                        roc_auc_score(cohort.outcome[own], np.nan_to_num(each[own])) for each in found
                    ]  # no risk scores 0.5
                    for own in (
                        test[(group[test] == g) & ~np.isnan(cohort.outcome[test])] for g in range(n_groups)
                    )
                    if len(set(cohort.outcome[own])) == 2
                ]
        means = dict(
            zip(
                ("all rows", "first-round risk", "own model", "pooled phenotypes, own regression"),
                np.mean(scores, axis=0).tolist(),
                strict=True,
            )
        )
        show([{"groups": n_groups, **means, "pairs hidden": float(np.mean(hidden))}])


def layouts():
    with tempfile.TemporaryDirectory() as folder:
        names = ("mimic-iv-demo", "meds-mimic-iv-demo")
        print(
            phenoloom.pool([phenoloom.share(data_folder() / name, out=Path(folder, name)) for name in names])
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("nhds", "eicu", "layouts"):
        {"nhds": nhds, "eicu": eicu, "layouts": layouts}[part]()

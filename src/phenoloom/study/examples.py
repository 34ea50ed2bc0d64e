"""The demo, and simulated cohorts with planted phenotypes."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from phenoloom.core.errors import InputError
from phenoloom.report.page import write_csv
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within

_DEMO_STUDIES = {
    "static": {"rank": 8, "observe": "24h"},
    "temporal": {"rank": 8, "observe": "stay", "step": "1d", "window": 3},
}


def write_demo(
    out: str | os.PathLike[str], *, n_patients: int = 3000, seed: int = 0, progress: Progress = quiet
) -> str:
    """Write a synthetic ICU cohort and both kinds of study of it. Returns what to tell the user."""
    from tempfile import TemporaryDirectory

    from phenoloom.study.results import FILES
    from phenoloom.study.running import run
    from phenoloom.synthetic.icu import icu_cohort

    out = Path(out)
    data = OutputFolder(out, "demo")
    data.check(["events.csv", "outcomes.csv"])
    for model in _DEMO_STUDIES:
        OutputFolder(out / model, "run").check(FILES["run"])
    cohort, results = icu_cohort(n_patients, seed), {}
    with TemporaryDirectory(prefix="phenoloom-") as scratch:
        csv.write_csv(cohort.outcomes, outcomes := Path(scratch, "outcomes.csv"))
        for number, (model, options) in enumerate(_DEMO_STUDIES.items()):
            part = within(progress, number * 0.45, (number + 1) * 0.45)
            results[model] = run(
                cohort.events, model=model, outcome=outcomes, seed=seed, progress=part, **options
            )
    progress("Drawing the reports", 0.9)
    with data.draft() as folder:
        csv.write_csv(cohort.events, folder / "events.csv")
        csv.write_csv(cohort.outcomes, folder / "outcomes.csv")
    lines = [f"A synthetic ICU cohort, of no real patient, is in {out / 'events.csv'}."]
    for model, result in results.items():
        result.findings.update(synthetic=True, data="Synthetic ICU cohort")
        replace(result, settings=replace(result.settings, outcome=str(out / "outcomes.csv"))).save(
            out / model
        )
        lines += [f"{model.capitalize()}: {result}", f"  Report: {out / model / 'report.html'}"]
    return "\n".join(lines)


def write_simulation(
    out: str | os.PathLike[str], *, model: str, n_patients: int, rank: int, window: int, seed: int
) -> str:
    """Write `events.csv`, the planted phenotypes in `planted.csv`, and for a static cohort `outcomes.csv`."""
    if model not in ("static", "temporal"):
        raise InputError(f"model must be 'static' or 'temporal', not {model!r}")
    output = OutputFolder(out, "simulate")
    output.check(["events.csv", "planted.csv"])
    ids = pa.array([f"P{number:07}" for number in range(n_patients)])
    tables, events = {}, {}
    if model == "static":
        from phenoloom.synthetic.static import planted_cooccurrence

        sizes = {"diagnosis": max(80, 10 * rank), "drug": max(120, 15 * rank)}
        static = planted_cooccurrence(n_patients, list(sizes.values()), rank, seed=seed)
        weights, (stays, codes) = np.hstack(static.components)[:, :, None], static.X.presence().nonzero()
        tables["outcomes.csv"] = pa.table({"patient_id": ids, "outcome": static.y})
    else:
        from phenoloom.synthetic.temporal import planted_sequences

        sizes, steps = {"event": max(20, 5 * rank)}, 3 * window + 1
        timed = planted_sequences(
            n_patients, sizes["event"], rank, window, n_steps=steps, start_rate=min(0.2, 1 / rank), seed=seed
        )
        weights, stays, codes = timed.phenotypes, timed.X.stays, timed.X.codes
        events["time"] = np.datetime64("2100-01-01") + timed.X.steps.astype("timedelta64[D]")
    domains = [domain for domain, size in sizes.items() for _ in range(size)]
    names = [f"{domain}_{number:03}" for domain, size in sizes.items() for number in range(size)]
    columns = {
        "patient_id": ids.take(stays),
        "domain": pa.array(domains).take(codes),
        "code": pa.array(names).take(codes),
    }
    tables["events.csv"] = pa.table(columns | events)
    planted = [
        (
            f"planted_{r + 1}",
            domains[code],
            names[code],
            step if model == "temporal" else None,
            weights[r, code, step],
        )
        for r, code, step in np.argwhere(weights)
    ]
    with output.draft() as folder:
        for name, table in tables.items():
            csv.write_csv(table, folder / name)
        write_csv(folder / "planted.csv", ["phenotype", "domain", "code", "step", "weight"], planted)
    return f"{len(stays):,} synthetic events of {n_patients:,} patients are in {Path(out) / 'events.csv'}."

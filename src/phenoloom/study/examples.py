"""The demo, and simulated cohorts with planted phenotypes."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyarrow import csv, parquet

from phenoloom.core.errors import InputError
from phenoloom.report.tables import write_csv
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.synthetic.simulation import Simulation

_WRITERS = {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}
_DEMO_STUDIES: dict[str, Any] = {
    "static": {"rank": 10, "observe": "24h"},
    "temporal": {"rank": 8, "observe": "stay", "step": "1d", "window": 3},
}


def write_demo(
    out: str | os.PathLike[str], *, n_patients: int = 3000, seed: int = 0, progress: Progress = quiet
) -> str:
    """Write a synthetic ICU cohort and both kinds of study of it. Returns what to tell the user."""
    from phenoloom.study.result import FILES
    from phenoloom.study.run import run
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
        result.report = result.report.replace(synthetic=True, data="Synthetic ICU cohort")
        replace(result, settings=replace(result.settings, outcome=str(out / "outcomes.csv"))).save(
            out / model
        )
        lines += [f"{model.capitalize()}: {result}", f"  Report: {out / model / 'report.html'}"]
    return "\n".join(lines)


def write_simulation(
    out: str | os.PathLike[str],
    *,
    model: str = "static",
    n_patients: int = 1000,
    rank: int = 5,
    window: int = 3,
    file_format: str = "csv",
    progress: Progress = quiet,
    **design: Any,
) -> str:
    """Write `events`, `outcomes` and the truth, `planted.csv`. `design` goes to `Simulation`."""
    for name, value, known in (("model", model, ("static", "temporal")), ("format", file_format, _WRITERS)):
        if value not in known:
            raise InputError(f"--{name} takes {' or '.join(known)}, not {value!r}")
    names = [f"events.{file_format}", f"outcomes.{file_format}"]
    output = OutputFolder(out, "simulate")
    output.check([*names, "planted.csv"])
    simulation = Simulation(rank, window if model == "temporal" else None, **design)
    planted = [
        (f"planted_{number + 1}", simulation.domains[code], simulation.codes[code], step, round(chance, 3))
        for number, code, step, chance in simulation.planted()
    ]
    n_events = n_written = 0
    with output.draft() as folder, ExitStack() as files:
        write_csv(folder / "planted.csv", ["phenotype", "domain", "code", "step", "weight"], planted)
        writers: dict[str, Any] = {}
        for events, outcomes in simulation.pieces(n_patients):
            for name, table in zip(names, (events, outcomes), strict=True):
                if name not in writers:
                    writers[name] = files.enter_context(_WRITERS[file_format](folder / name, table.schema))
                writers[name].write_table(table)
            n_events, n_written = n_events + len(events), n_written + len(outcomes)
            progress("Writing events", n_written / n_patients)
    return f"{n_events:,} synthetic events of {n_patients:,} patients are in {Path(out) / names[0]}."

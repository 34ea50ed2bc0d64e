"""The commands. Each imports its work only when it runs, so that `--help` is instant."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from phenoloom import __version__
from phenoloom.cli.options import taking
from phenoloom.cli.terminal import working

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so patients' data
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A folder (eICU, MIMIC-III, MIMIC-IV, OMOP, MEDS), a database URL or an event table.",
    ),
]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")]
Config = Annotated[Path | None, typer.Option(metavar="study.toml", help="Every option, as a file.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.npz, or the folder of a run.")]
Beside = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="Show another model's phenotypes beside these.")
]
Timings = Annotated[bool, typer.Option("--timings", help="End with each step's seconds, as a line of JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Seed of every random choice.")]
_OF_A_POOLED_FIT = ("rank", "phenotype_size", "distinctness", "seed")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"phenoloom {__version__}")
        raise typer.Exit


def _announce(result: Any, out: Path, timings: bool) -> None:
    from phenoloom.study.accounts import remarks

    for remark in remarks(result.cohort.flow, brief=True) if hasattr(result, "cohort") else ():
        typer.echo(remark, err=True)
    typer.echo(f"{result}\nReport: {out / 'report.html'}")
    if timings:
        typer.echo(json.dumps({step: round(seconds, 3) for step, seconds in result.seconds.items()}))


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Readable phenotypes from health records. Start with: phenoloom demo --out demo"""


@app.command()
def demo(
    out: Out = Path("demo"),
    patients: Annotated[int, typer.Option(min=200, max=2_000_000, metavar="N", help="Cohort size.")] = 3000,
    seed: Seed = 0,
) -> None:
    """Fit both models to a synthetic ICU cohort."""
    with working(compiles=True) as progress:
        from phenoloom.study.examples import write_demo

        summary = write_demo(out, n_patients=patients, seed=seed, progress=progress)
    typer.echo(summary)


@app.command()
@taking("model", "preparation", "cohort")
def inspect(data: Data, config: Config = None, **settings: Any) -> None:
    """Show what would be read, and what left out."""
    with working() as progress:
        from phenoloom.study.inspect import inspect_data

        account = inspect_data(data, config=config, progress=progress, **settings)
    typer.echo(account)


@app.command()
@taking("model", "preparation", "cohort")
def run(
    data: Data,
    out: Out,
    config: Config = None,
    scratch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the main fit on disk, with checkpoints.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the main fit on a Dask cluster.")
    ] = None,
    timings: Timings = False,
    **settings: Any,
) -> None:
    """Find phenotypes; write scores, model and report."""
    with working(compiles=True) as progress:
        from phenoloom.study.run import run

        result = run(
            data, out=out, config=config, scratch=scratch, scheduler=scheduler, progress=progress, **settings
        )
    _announce(result, out, timings)


@app.command()
@taking("cohort")
def apply(
    model: Model, data: Data, out: Out, beside: Beside = None, timings: Timings = False, **settings: Any
) -> None:
    """Score another cohort with a saved model."""
    with working(compiles=True) as progress:
        from phenoloom.study.apply import apply

        result = apply(model, data, out=out, beside=beside, progress=progress, **settings)
    _announce(result, out, timings)


@app.command()
@taking("cohort")
def explain(
    model: Model,
    data: Data,
    stay: Annotated[str | None, typer.Option(metavar="ID", help="A stay_id, or a patient_id.")] = None,
    **settings: Any,
) -> None:
    """Show the phenotypes and codes behind one stay's risk."""
    with working(compiles=True):
        from phenoloom.study.score import explain

        explanation = explain(model, data, stay, **settings)
    typer.echo(explanation)


@app.command()
@taking("model", "preparation", "cohort", without="names")
def compare(
    data: Data,
    out: Out,
    config: Config = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Baselines to run, such as rubik,severity. Default: all."),
    ] = None,
    stays: Annotated[
        int | None,
        typer.Option(metavar="N", help="Sample about this many stays. Default: a few minutes' work."),
    ] = None,
    **settings: Any,
) -> None:
    """Set our model beside the baselines, on the same folds."""
    with working(compiles=True) as progress:
        from phenoloom.study.compare import compare

        result = compare(
            data, out=out, config=config, methods=methods, stays=stays, progress=progress, **settings
        )
    _announce(result, out, timings=False)


@app.command()
@taking("preparation", "cohort", only=_OF_A_POOLED_FIT[:-1])
def share(
    data: Data,
    out: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The file to write, such as north.json.")
    ],
    config: Config = None,
    pooled: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Second round: say how this pooled model does here.")
    ] = None,
    scales: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The agreed cut-offs of measurements.")
    ] = None,
    propose_scales: Annotated[
        bool, typer.Option("--propose-scales", help="Write this site's cut-offs, for all sites' --scales.")
    ] = False,
    **settings: Any,
) -> None:
    """Write one hospital's counts, to be pooled."""
    with working() as progress:
        from phenoloom.study.share import share

        rounds: Any = {"pooled": pooled, "scales": scales, "propose_scales": propose_scales}
        shared = share(data, out=out, config=config, progress=progress, **rounds, **settings)
    typer.echo(shared)


@app.command()
@taking(only=(*_OF_A_POOLED_FIT, "names"))
def pool(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="What `share` wrote at each site.")],
    out: Out,
    config: Config = None,
    pooled: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Second round: the folder that the first one wrote.")
    ] = None,
    **settings: Any,
) -> None:
    """Fit one model to several hospitals' counts."""
    with working(compiles=True) as progress:
        from phenoloom.study.pool import pool

        result = pool(files, out=out, config=config, pooled=pooled, progress=progress, **settings)
    _announce(result, out, timings=False)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of an earlier run or apply.")],
    names: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of phenotype and name. Default: DIR/names.csv."),
    ] = None,
    beside: Beside = None,
) -> None:
    """Redraw a report with new names, without refitting."""
    with working():
        from phenoloom.study.report import redraw

        redraw(folder, names=names, beside=beside)
    typer.echo(f"Report: {folder / 'report.html'}")


@app.command()
def export(
    model: Model,
    kind: Annotated[str, typer.Option("--format", metavar="json|sql", help="Kind of text.")] = "json",
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="A warehouse's own SQL, such as tsql.")
    ] = None,
    codes_of: Annotated[
        str | None, typer.Option(metavar="DATA", help="Also list this data's spellings.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a file instead of printing.")
    ] = None,
) -> None:
    """Print a static model's whole definition, for use without Python."""
    with working():
        from phenoloom.study.export import export

        text = export(model, kind, dialect=dialect, codes_of=codes_of)
        if out:
            out.write_text(text, encoding="utf-8")
    typer.echo(f"Definition: {out}\n" if out else text, nl=False)


@app.command()
def simulate(
    out: Out,
    model: Annotated[str, typer.Option(metavar="static|temporal", help="The kind to plant.")] = "static",
    patients: Annotated[int, typer.Option(min=1, max=10_000_000, metavar="N", help="Cohort size.")] = 1000,
    rank: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Phenotypes to plant.")] = 5,
    window: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="Steps in a temporal one.")] = 3,
    events: Annotated[int, typer.Option(min=5, max=10_000, metavar="N", help="Mean events a patient.")] = 20,
    codes: Annotated[
        int | None, typer.Option(min=10, max=1_000_000, metavar="N", help="Distinct codes.")
    ] = None,
    file_format: Annotated[
        str, typer.Option("--format", metavar="csv|parquet", help="Kind of file.")
    ] = "csv",
    seed: Seed = 0,
) -> None:
    """Write an event table with planted phenotypes."""
    with working() as progress:
        from phenoloom.study.examples import write_simulation

        design: Any = {"rank": rank, "window": window, "events_each": events, "n_codes": codes, "seed": seed}
        summary = write_simulation(
            out, model=model, n_patients=patients, file_format=file_format, progress=progress, **design
        )
    typer.echo(summary)

"""The settings as command-line options, declared once for all the commands that take them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

# name: (placeholder, help). No placeholder makes a switch. Values stay text here: `Settings` checks them.
Options = dict[str, tuple[str | None, str]]

MODEL: Options = {
    "model": ("static|temporal", "Codes that occur together (default), or patterns over time."),
    "estimator": (
        "supervised|kim|plain",
        "The static model: SupervisedCP (default), KimCP or NonNegativeCP.",
    ),
    "rank": ("N|auto", "Number of phenotypes. Default 10."),
    "phenotype_size": ("N", "The most codes in a phenotype. Default 15."),
    "window": ("N|auto", "Steps in a temporal phenotype. Default 3."),
    "distinctness": ("0..1", "From best prediction (0) to phenotypes that share the fewest codes (1)."),
    "similarity": (None, "Let codes that are used alike lend each other weight. On by default for KimCP."),
    "omega": (
        "WEIGHT",
        "KimCP's weight of supervision. Default: scaled to the data; with --preset kim2017, 1.",
    ),
    "mu": (
        "WEIGHT",
        "KimCP's weight of similarity. Default: scaled to the data; with --preset kim2017, 1000.",
    ),
    "max_gap": ("N", "Idle steps allowed inside an occurrence of a temporal phenotype. Default 0."),
    "learn_lengths": (None, "Let each temporal phenotype learn its length, up to --window."),
    "loss": (
        "NAME",
        "Temporal: bernoulli (default), poisson or squared. Plain CP: squared (default) or poisson.",
    ),
    "background": (None, "Keep ubiquitous codes out of temporal phenotypes. Default on."),
    "folds": ("N", "Folds for held-out scores and stability. Default 5."),
    "names": ("FILE", "A table of phenotype and name."),
}
PREPARATION: Options = {
    "observe": ("24h|48h|stay", "Which events count. Default: 24h with an outcome, stay without."),
    "step": ("1d|6h|event", "Length of one step of the temporal model. Default 1d, or 6h within 24h or 48h."),
    "running": ("starts|presence", "An order that lasts counts where it starts (default), or on every step."),
    "domains": ("A,B", "Kinds of code to use, such as diagnosis,drug."),
    "max_codes": ("N", "Keep only the most frequent codes."),
    "unit": ("stay|patient", "What one row of the study is."),
    "preset": ("kim2017", "The cohort, model and analyses of Kim et al. 2017."),
}
COHORT: Options = {
    "outcome": (
        "mortality|FILE|COLUMN=VALUE",
        "The source's own outcome, a table of ids and outcome, or the value of a column that is the event.",
    ),
    "min_patients": ("N", "Leave out codes of fewer patients, and hide smaller counts. Default 11."),
    "sites": ("A,B", "Keep only these sites."),
    "exclude_sites": ("A,B", "Leave out these sites."),
    "min_age": ("YEARS", "Youngest age kept."),
    "max_age": ("YEARS", "Oldest age kept."),
    "min_stay": ("DURATION", "Shortest stay kept, such as 2d."),
    "max_stay": ("DURATION", "Longest stay kept."),
    "first_stay": (None, "Keep only each patient's first stay."),
    "index_time": ("FILE", "A table of ids and the times at which their windows open."),
    "cohort_id": ("N", "Keep one cohort of an OMOP database."),
    "group": ("DOMAIN=RULE,...", "Roll codes up: category, ccs, prefix:N, ancestor:..., none or a map file."),
    "drop_codes": ("PATTERN", "Codes that are no features, such as 'note:*|Z51.5'."),
    "known": ("PATTERN=WHEN,...", "When codes were known: before (history), time (as dated) or discharge."),
    "source": ("NAME", "Override the source that was recognised."),
    "columns": ("code=ITEM,...", "Name the columns of an event table."),
    "date_order": ("dmy|mdy", "How to read a date such as 01/02/2024."),
    "time_unit": ("DURATION", "What 1 means in numeric times: 1d (the default), or 1s since 1960."),
    "wild_gap": ("DURATION|none", "A lone time this far from the rest of its stay is a mistake."),
    "encoding": ("NAME", "Encoding of text files. Default UTF-8."),
    "missing": ("TEXT,...", "Further cells that mean no value, such as ? or -1."),
    "accept_missing": ("A,B", "Apply a model although the data lacks these tables or domains."),
    "seed": ("N", "Seed of every random choice. Default 0."),
    "jobs": ("N", "Threads. Default: every core."),
}

# The options that take a list, and what joins the lists where one is given several times.
_JOINERS = {
    **dict.fromkeys(("domains", "sites", "exclude_sites", "missing", "accept_missing"), ","),
    **dict.fromkeys(("group", "columns", "known"), ","),
    "drop_codes": "|",
}


def taking(*groups: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options in place of its `**settings`."""

    def decorate(command: Any) -> Any:
        signature = inspect.signature(command)
        own = [item for item in signature.parameters.values() if item.kind is not item.VAR_KEYWORD]
        added = [_parameter(name, *details) for group in groups for name, details in group.items()]

        @functools.wraps(command)
        def joining(**given: Any) -> None:
            lists = {name: given[name] for name in _JOINERS if isinstance(given.get(name), list)}
            command(**given | {name: _JOINERS[name].join(texts) or None for name, texts in lists.items()})

        joining.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        joining.__annotations__ = {item.name: item.annotation for item in own + added}
        return joining

    return decorate


def _parameter(name: str, placeholder: str | None, text: str) -> inspect.Parameter:
    flag = name.replace("_", "-")
    annotation: Any
    if placeholder is None:
        annotation = Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", help=text)]
    elif name in _JOINERS:
        annotation = Annotated[list[str] | None, typer.Option(f"--{flag}", metavar=placeholder, help=text)]
    else:
        annotation = Annotated[str | None, typer.Option(f"--{flag}", metavar=placeholder, help=text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

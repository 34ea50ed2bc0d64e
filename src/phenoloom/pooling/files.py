"""Reading and writing the files that sites exchange, and whether they belong together."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from phenoloom.config.settings import OPTIONS
from phenoloom.core.endpoint import parse_endpoint
from phenoloom.core.errors import InputError
from phenoloom.results.pooling import Scales, SharedFile, SiteCounts, SiteSummary

KINDS: dict[str, type[SharedFile]] = {"counts": SiteCounts, "summary": SiteSummary, "scales": Scales}
# How a site's own data is laid out. Any other option of the cohort must be the same at all sites.
LAYOUT = frozenset(
    {
        "source",
        "columns",
        "codes",
        "flags",
        "values",
        "domains",
        "known",
        "outcome",
        "follow_up",
        "index_time",
    }
    | {"date_order", "encoding", "missing", "time_unit", "wild_gap", "seed"}
)
# These name a site's own hospitals, tables and files, and stay there.
PRIVATE = frozenset(
    {"sites", "exclude_sites", "cohort_id", "cohort_table", "accept_missing", "jobs", "names"}
)


def to_text(file: SharedFile) -> str:
    """JSON with one code, or one pair, on each line."""

    def lines(value: Any) -> str:
        if not isinstance(value, list) or not value:
            return json.dumps(value, ensure_ascii=False)
        return "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in value) + "\n]"

    fields = file.plain(exclude_none=True)
    fields = {"kind": fields.pop("kind")} | fields
    return "{\n" + ",\n".join(f'"{name}": {lines(value)}' for name, value in fields.items()) + "\n}\n"


def read_shared(path: str | os.PathLike[str]) -> SharedFile:
    try:
        contents = json.loads(Path(path).read_bytes())
        kind = KINDS[contents["kind"]]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole file written by `phenoloom share`") from error
    try:
        file = kind.model_validate(contents)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(
            f"{path} is damaged, or comes from a newer phenoloom ({where}: {fault['msg']})"
        ) from error
    if isinstance(file, SiteCounts) and not _fits_together(file):
        raise InputError(f"{path} is damaged: its pairs, codes and strata do not fit together")
    return file


def _fits_together(file: SiteCounts) -> bool:
    n_strata, first = len(file.strata), file.codes[0]
    shape = n_strata * (n_strata > 1), n_strata * bool(first.labelled)
    return (
        all(low < high < len(file.codes) for low, high, _ in file.pairs)
        and all((len(code.by_stratum or ()), len(code.labelled or ())) == shape for code in file.codes)
        and len({(code.domain, code.key) for code in file.codes}) == len(file.codes)
        and all(each.stays and each.labelled <= each.stays for each in file.strata)
        and file.patients > 0
        and (not file.events or any(each.labelled for each in file.strata))
    )


def site_names(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Each file's name without its ending, or with its folders where that does not tell them apart."""
    whole = [Path(path).absolute() for path in paths]
    stems = [path.stem for path in whole]
    if len(set(stems)) == len(stems):
        return stems
    common = os.path.commonpath([path.parent for path in whole])
    return [path.relative_to(common).as_posix() for path in whole]


def require_agreement(names: Sequence[str], files: Sequence[SharedFile]) -> None:
    """Refuse a file that is given twice, or whose cohort was made under other settings than the first."""
    seen: dict[str, str] = {}
    for name, file in zip(names, files, strict=True):
        figures = file.model_dump_json(exclude={*SharedFile.model_fields, "fingerprints"})
        if figures in seen:
            raise InputError(f"{seen[figures]} and {name} hold the same counts: a site is given twice")
        seen[figures] = name
        if unknown := file.settings.keys() - OPTIONS.keys():
            raise InputError(f"{name} comes from a newer phenoloom, with the option {min(unknown)}")
        first, own = (
            _agreed(each.settings) | {"min_patients": each.min_patients} for each in (files[0], file)
        )
        if getattr(file, "scales", None) != getattr(files[0], "scales", None):
            raise InputError(f"{names[0]} and {name} were not made with the same --scales")
        for option in sorted(first.keys() | own.keys()):
            if first.get(option) != own.get(option):
                raise InputError(
                    f"the files were made under other settings: --{option.replace('_', '-')} is "
                    f"{first.get(option, 'not set')} in {names[0]}, and {own.get(option, 'not set')} in {name}. "
                    "Run `phenoloom share` with the same study.toml at every site"
                )


def _agreed(settings: Mapping[str, Any]) -> dict[str, Any]:
    agreed = {
        name: value
        for name, value in settings.items()
        if name not in LAYOUT and OPTIONS[name].section != "model"
    }
    if outcome := settings.get("outcome"):  # a recorded one is a column or a file of the site's own
        endpoint = parse_endpoint(outcome)
        timed = " in time" * endpoint.is_timed(settings.get("follow_up"), settings.get("horizon"))
        agreed["outcome"] = ("a recorded outcome" if endpoint.kind == "recorded" else outcome) + timed
    # A map is the site's way from its own codes to the common ones.
    rules = {domain: rule for domain, rule in agreed.pop("group", {}).items() if rule != "map"}
    return (
        agreed
        | ({"group": rules} if rules else {})
        | ({"index_time": "given"} if "index_time" in settings else {})
    )

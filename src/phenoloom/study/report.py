"""Draw a report again from its `report.json`, with no data and no refit."""

import json
import os
from pathlib import Path

from phenoloom.core.errors import InputError
from phenoloom.core.model_file import read_model_file, write_model_file
from phenoloom.report import page, tables
from phenoloom.report.study_tables import write_tables
from phenoloom.results.study import (
    FORMAT_VERSION,
    ReportData,
)
from phenoloom.study.families import FAMILIES
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, renamed
from phenoloom.study.output import OutputFolder, heal
from phenoloom.study.summarise import RULES, side_by_side


def redraw(
    folder: str | os.PathLike[str],
    *,
    names: Names | None = None,
    beside: str | os.PathLike[str] | None = None,
) -> None:
    """Rename the phenotypes of a run's report and model, by `names` or the folder's own `names.csv`."""
    folder = Path(folder)
    heal(folder)
    report, own_names = _read_report(folder / "report.json"), folder / "names.csv"
    in_place = names is None or (
        isinstance(names, str | os.PathLike) and Path(names).resolve() == own_names.resolve()
    )
    if names is None and own_names.is_file():
        names = own_names
    report = report.named(renamed(report.names, names))
    if beside is not None:
        report = side_by_side(report, StudyModel.load(beside))
    external = report.design == "external"
    with OutputFolder(folder, "apply" if external else "run").draft(amend=True) as draft:
        page.write_report(report, draft)
        write_tables(report, draft)
        if not in_place:
            tables.write_names(report, draft)
        if not external and (folder / "model.npz").is_file():
            contents = read_model_file(folder / "model.npz")
            contents["fitted"]["study_"]["names"] = report.names
            write_model_file(draft / "model.npz", contents)


def _read_report(path: Path) -> ReportData:
    if not path.is_file():
        raise InputError(f"{path.parent} holds no report.json; give the folder that run or apply wrote")
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format_version"] == 1:
            stored = {"rules": RULES, "timed": FAMILIES[stored["settings"]["model"]].timed} | stored
        if stored["format_version"] <= FORMAT_VERSION:
            return ReportData.model_validate(stored)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error})") from error
    raise InputError(f"{path} comes from a newer phenoloom; upgrade phenoloom")

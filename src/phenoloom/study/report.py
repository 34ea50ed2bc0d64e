"""Draw a report again from its findings, with no data and no refit."""

import json
import os
from pathlib import Path
from typing import Any

from phenoloom.core.errors import InputError
from phenoloom.core.model_file import read_model_file, write_model_file
from phenoloom.report import page, tables
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, renamed
from phenoloom.study.output import OutputFolder, heal
from phenoloom.study.summarise import FORMAT_VERSION, side_by_side


def redraw(
    folder: str | os.PathLike[str],
    *,
    names: Names | None = None,
    beside: str | os.PathLike[str] | None = None,
) -> None:
    """Rename the phenotypes of a run's report and model, by `names` or the folder's own `names.csv`."""
    folder = Path(folder)
    heal(folder)
    findings, own_names = _read_findings(folder / "report.json"), folder / "names.csv"
    in_place = names is None or (
        isinstance(names, str | os.PathLike) and Path(names).resolve() == own_names.resolve()
    )
    if names is None and own_names.is_file():
        names = own_names
    chosen = renamed([phenotype["name"] for phenotype in findings["phenotypes"]], names)
    for phenotype, name in zip(findings["phenotypes"], chosen, strict=True):
        phenotype["name"] = name
    if beside is not None:
        findings["beside"] = side_by_side(findings, StudyModel.load(beside))
    external = findings["design"] == "external"
    with OutputFolder(folder, "apply" if external else "run").draft(amend=True) as draft:
        page.write_report(findings, draft)
        if not in_place:
            tables.write_names(findings, draft)
        if not external and (folder / "model.npz").is_file():
            contents = read_model_file(folder / "model.npz")
            contents["fitted"]["study_"]["names"] = chosen
            write_model_file(draft / "model.npz", contents)


def _read_findings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} holds no report.json; give the folder that run or apply wrote")
    try:
        findings = json.loads(path.read_text(encoding="utf-8"))
        newer = findings["format_version"] > FORMAT_VERSION
        if not newer and not {"phenotypes", "design", "settings", "cohort"} <= findings.keys():
            raise ValueError("parts of it are missing")
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error})") from error
    if newer:
        raise InputError(f"{path} comes from a newer phenoloom; upgrade phenoloom")
    return findings

"""Phenotypes' names: defaults from their leading codes, and a user's own from a small table."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.report.wording import shorten
from phenoloom.study.models import StudyModel

Names = str | os.PathLike[str] | Mapping[int | str, str]

MAX_LABEL = 48
_CLEAR = 0.35  # the share of the weightiest code's weight that a code needs to enter the name
MAX_CANDIDATES = 5  # a name comes from the heaviest codes
_DIAGNOSES = ("diagnos", "condition", "dx")
_COLUMNS = ("phenotype", "name")


def default_names(model: StudyModel) -> list[str]:
    """Two leading labels each, or more where two phenotypes would share a name."""
    names: list[str] = []
    for weights in model.phenotypes.weights:
        leading = _leading(weights, model.vocabulary)
        candidates = [_joined(leading[:count]) for count in range(2, 5)]
        names.append(next((name for name in candidates if name not in names), candidates[0]))
    return names


def _joined(codes: list[tuple[int, str]]) -> str:
    by_step = groupby(sorted(codes, key=itemgetter(0)), key=itemgetter(0))
    return " → ".join(" + ".join(label for _, label in run) for _, run in by_step) or "Empty"


def _leading(weights: np.ndarray, vocabulary: Vocabulary) -> list[tuple[int, str]]:
    """(step, label) of the weightiest codes. A pattern's second is its weightiest on another step."""
    peaks, steps = weights.max(axis=1), weights.argmax(axis=1)
    held = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    codes = [code for code in held[:MAX_CANDIDATES] if peaks[code] > _CLEAR * peaks.max()]
    if not codes:
        return []
    # Of the two that lead, a diagnosis is said first.
    first = next((code for code in codes[:2] if vocabulary.domains[code].startswith(_DIAGNOSES)), codes[0])
    later = [code for code in held if steps[code] != steps[first]]
    labelled: dict[str, int] = {}
    for code in [first, *later[:1], *codes]:
        label = vocabulary.grades[code].short_label if vocabulary.graded[code] else vocabulary.labels[code]
        labelled.setdefault(shorten(label, MAX_LABEL), steps[code])
    return [(step, label) for label, step in labelled.items()]


def read_names(names: Names, rank: int | None = None) -> dict[int, str]:
    """Names by phenotype position. A phenotype is `3` or `phenotype_3`; an empty name changes nothing."""
    pairs = names.items() if isinstance(names, Mapping) else _read_table(Path(names))
    where = "names" if isinstance(names, Mapping) else str(names)
    found: dict[int, str] = {}
    for key, text in pairs:
        name = re.sub(r"[\s\x00-\x1f]+", " ", str(text or "")).strip()
        name = re.sub(r"^'(?=[=+\-@])", "", name)  # undo the spreadsheet guard
        if not name:
            continue
        number = re.fullmatch(r"(?:phenotype)?[ _]?(\d{1,6})(?:[.,]0+)?", str(key).strip().lower())
        if not number or not 1 <= int(number[1]) <= (rank or np.inf):
            known = f"; the model has phenotype_1 to phenotype_{rank}" if rank else ""
            raise InputError(f"{where}: there is no phenotype {key!r}{known}")
        if found.setdefault(int(number[1]) - 1, name) != name:
            raise InputError(f"{where}: phenotype {number[1]} has two names")
    return found


def renamed(current: Sequence[str], names: Names | None) -> list[str]:
    own = {} if names is None else read_names(names, len(current))
    return [own.get(position, name) for position, name in enumerate(current)]


def _read_table(path: Path) -> list[tuple[str, str]]:
    from phenoloom.sources.files import file_store
    from phenoloom.sources.session import open_session, reading

    if not path.is_file():
        raise InputError(f"there is no names file at {path}")
    with open_session() as session, reading(str(path)):
        for entry in file_store(session, path).entries:
            table = entry.open(_COLUMNS)
            if set(_COLUMNS) <= set(table.columns):
                return session.db.execute(f"SELECT phenotype, name FROM ({table.query})").fetchall()
    raise InputError(f"{path} needs the columns phenotype and name")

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

_LONGEST_LABEL = 48
_CLEAR = 0.35  # the share of the weightiest code's merit that a code needs to enter the name
_TIE_BREAK = 0.01
_DIAGNOSES = ("diagnos", "condition", "dx")
_COLUMNS = ("phenotype", "name")


def default_names(model: StudyModel) -> list[str]:
    """Two leading labels each, or more where two phenotypes would share a name."""
    names: list[str] = []
    distinctiveness = model.family.distinctiveness(model.estimator)
    for weights, leaning in zip(model.phenotypes.weights, model.leanings, strict=True):
        leading = _leading(weights, distinctiveness, model.vocabulary, not leaning)
        candidates = [_joined(leading[:count], leaning) for count in range(2, 5)]
        names.append(next((name for name in candidates if name not in names), candidates[0]))
    return names


def _joined(codes: list[tuple[int, str]], leaning: int) -> str:
    by_step = groupby(sorted(codes, key=itemgetter(0)), key=itemgetter(0))
    name = " → ".join((", " if leaning else " + ").join(label for _, label in run) for _, run in by_step)
    if name and leaning:
        return f"Signs of {'higher' if leaning > 0 else 'lower'} risk: {name}"
    return name or "Empty"


def _leading(
    weights: np.ndarray, distinctiveness: np.ndarray, vocabulary: Vocabulary, by_diagnosis: bool
) -> list[tuple[int, str]]:
    """(step, label) of a diagnosis or the weightiest code, one of another step or domain, and the rest."""
    peaks = weights.max(axis=1)
    merit = peaks * distinctiveness + _TIE_BREAK * weights.sum(axis=1)
    codes = [code for code in np.argsort(-merit, kind="stable")[:50] if merit[code] > _CLEAR * merit.max()]
    if not codes:
        return []
    onsets = {code: int(np.argmax(weights[code] >= peaks[code] / 2)) for code in codes}
    diagnoses = [code for code in codes if vocabulary.domains[code].startswith(_DIAGNOSES)]
    first = diagnoses[0] if diagnoses and by_diagnosis else codes[0]
    later = [code for code in codes if onsets[code] != onsets[first]]
    elsewhere = [code for code in codes if vocabulary.domains[code] != vocabulary.domains[first]]
    labelled: dict[str, int] = {}
    for code in [first, *(later or elsewhere)[:1], *codes]:
        labelled.setdefault(shorten(vocabulary.labels[code], _LONGEST_LABEL), onsets[code])
    return [(onset, label) for label, onset in labelled.items()]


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

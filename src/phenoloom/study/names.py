"""Phenotypes' names: defaults from their leading codes, and a user's own from a small table."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.report.wording import shorten

Names = str | os.PathLike[str] | Mapping[int | str, str]

_LONGEST_LABEL = 42
_COLUMNS = ("phenotype", "name")


def default_names(phenotypes: PhenotypeSet) -> list[str]:
    """Two leading labels each, or more where two phenotypes would share a name."""
    names: list[str] = []
    for weights in phenotypes.weights:
        leading = _leading(weights, phenotypes)
        candidates = [_joined(leading[:count]) for count in range(2, 5)]
        names.append(next((name for name in candidates if name not in names), candidates[0]))
    return names


def _joined(codes: list[tuple[int, int, str]]) -> str:
    by_step = groupby(sorted(codes, key=itemgetter(0, 1)), key=itemgetter(0))
    name = " → ".join(" + ".join(label for _, _, label in together) for _, together in by_step)
    return name or "Empty"


def _leading(weights: np.ndarray, phenotypes: PhenotypeSet) -> list[tuple[int, int, str]]:
    """(step, domain, label) of the heaviest code, the heaviest in another domain or step, and the rest."""
    vocabulary = phenotypes.vocabulary
    domains = list(dict.fromkeys(vocabulary.domains))
    peaks, steps = weights.max(axis=1), weights.argmax(axis=1)
    codes = [code for code in np.argsort(-peaks, kind="stable")[:50] if peaks[code] > 0.2 * peaks.max()]
    leading = [
        (
            int(steps[code]),
            domains.index(vocabulary.domains[code]),
            shorten(vocabulary.labels[code], _LONGEST_LABEL),
        )
        for code in codes
    ]
    unlike = (entry for entry in leading if entry[:2] != leading[0][:2] and entry[2] != leading[0][2])
    return list(dict.fromkeys([*leading[:1], *[*unlike][:1], *leading]))


def read_names(names: Names, rank: int | None = None) -> dict[int, str]:
    """Names by phenotype position. A phenotype is `3` or `phenotype_3`; an empty name changes nothing."""
    pairs = names.items() if isinstance(names, Mapping) else _read_table(Path(names))
    where = "names" if isinstance(names, Mapping) else str(names)
    found: dict[int, str] = {}
    for key, text in pairs:
        name = re.sub(r"^'(?=[=+\-@])", "", " ".join(str(text or "").split()))  # undo the spreadsheet guard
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
    from phenoloom.sources.session import open_session, reading
    from phenoloom.sources.stores import file_store

    if not path.is_file():
        raise InputError(f"there is no names file at {path}")
    with open_session() as session, reading(str(path)):
        for entry in file_store(session, path).entries:
            table = entry.open(_COLUMNS)
            if set(_COLUMNS) <= set(table.columns):
                return session.db.execute(f"SELECT phenotype, name FROM ({table.query})").fetchall()
    raise InputError(f"{path} needs the columns phenotype and name")

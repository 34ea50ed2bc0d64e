"""Read the values that severity scores need from the tables of eICU or MIMIC."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pyarrow as pa

from phenoloom.baselines.measurements import RANGES
from phenoloom.baselines.severity import SCORES, Severity
from phenoloom.core.durations import DAY
from phenoloom.core.errors import InputError
from phenoloom.sources.described_tables import DescribedTables
from phenoloom.sources.opening import open_store, recognise
from phenoloom.sources.scan import Scanner
from phenoloom.sources.session import Session, read_in_session, reading
from phenoloom.sources.times import Clock


@dataclass(frozen=True)
class _Recipe:
    """The SQL scripts that make `stays`, `readings` and `gases`, and the tables that they read."""

    scripts: tuple[str, ...]
    needed: tuple[str, ...]
    optional: dict[str, str]  # with their columns; one that is absent reads as blank


_MIMIC_OPTIONAL = {
    "labevents": "subject_id itemid charttime value valuenum",
    "outputevents": "hadm_id itemid charttime value",
    "services": "hadm_id transfertime curr_service",
    "diagnoses_icd": "hadm_id icd9_code icd_code icd_version",
    "procedureevents_mv": "hadm_id itemid starttime",
}
_MIMIC_NEEDED = ("admissions", "icustays", "patients", "chartevents")
RECIPES = {
    "eICU": _Recipe(
        ("eicu",),
        ("patient", "apacheapsvar"),
        {
            "apachepredvar": "patientunitstayid electivesurgery oobventday1 oobintubday1 aids "
            "lymphoma leukemia metastaticcancer hepaticfailure cirrhosis immunosuppression",
            "lab": "patientunitstayid labresultoffset labname labresult",
            "vitalperiodic": "patientunitstayid observationoffset systemicsystolic",
            "vitalaperiodic": "patientunitstayid observationoffset noninvasivesystolic",
        },
    ),
    "MIMIC-III": _Recipe(("mimic-iii", "mimic"), _MIMIC_NEEDED, _MIMIC_OPTIONAL),
    "MIMIC-IV": _Recipe(("mimic-iv", "mimic"), _MIMIC_NEEDED, _MIMIC_OPTIONAL),
}


@dataclass(frozen=True)
class FirstDay:
    """The first 24 hours in the ICU: one row of `values` a stay, and any number of `gases`."""

    values: pa.Table
    gases: pa.Table
    absent_tables: tuple[str, ...]

    def scores(self) -> dict[str, Severity]:
        return {title: score(self.values, self.gases) for title, score in SCORES.items()}

    def missing(self) -> dict[str, int]:
        """For each measure, how many stays have no value."""
        columns = [column for column in self.values.column_names[1:] if not column.endswith("_max")]
        counts = {column.removesuffix("_min"): self.values[column].null_count for column in columns}
        return counts | {"arterial_gas": len(self.values) - len(np.unique(self.gases["row"]))}


def read_first_day(
    data: Any,
    stay_ids: Sequence[str] | None = None,
    *,
    source: str | None = None,
    encoding: str | None = None,
) -> FirstDay:
    """The first-day values of a folder or database of eICU, MIMIC-III or MIMIC-IV.

    A stay is what `phenoloom run` calls one: in MIMIC an admission, here with its first ICU stay. With
    `stay_ids` the rows are those stays in that order; one with no ICU stay has only missing values.
    """

    def read(session: Session, stack: ExitStack) -> FirstDay:
        store = open_store(session, data, stack)
        description = recognise(store, source)
        if description is None or description.title not in RECIPES:
            raise InputError(f"severity scores need the tables of {', '.join(RECIPES)}")
        recipe = RECIPES[description.title]
        if lacking := [table for table in recipe.needed if not store.find(table)]:
            raise InputError(f"severity scores need the table {lacking[0]}, which the data lacks")
        scripts = [_script(stem) for stem in recipe.scripts]
        words = set(re.findall(r"\w+", re.sub("--.*", "", "\n".join(scripts))))
        optional = {table: columns.split() for table, columns in recipe.optional.items()}
        scanner = Scanner(session, Clock(DAY, kind=description.clock))
        with reading("the tables of the first day"):
            tables = DescribedTables(scanner, store, description, words, optional)
            for table in (*recipe.needed, *recipe.optional):
                session.db.execute(f"CREATE TEMP VIEW {table} AS {tables.table(table).query}")
            _choose(session, stay_ids)
            for script in scripts:
                session.db.execute(script)
            values, gases = _gather(session, every_stay=stay_ids is None)
        return FirstDay(values, gases, tuple(t for t in recipe.optional if t in words and not store.find(t)))

    with read_in_session(read, encoding) as first_day:
        return first_day


def _script(stem: str) -> str:
    return files(__package__).joinpath("sql", f"{stem}.sql").read_text(encoding="utf-8")


def _choose(session: Session, stay_ids: Sequence[str] | None) -> None:
    """Define `chosen(stay_id)`, so that only the wanted stays' readings are ever held."""
    ids = pa.array([] if stay_ids is None else stay_ids).cast(pa.string())
    listed = session.register(pa.table({"stay_id": ids, "row": np.arange(len(ids))}))
    session.db.execute(f"CREATE TEMP TABLE wanted AS FROM {listed}")
    session.db.execute(f"CREATE MACRO chosen(id) AS {stay_ids is None} OR id IN (SELECT stay_id FROM wanted)")


def _gather(session: Session, every_stay: bool) -> tuple[pa.Table, pa.Table]:
    if every_stay:
        session.db.execute(
            "INSERT INTO wanted "
            "SELECT stay_id, row_number() OVER (ORDER BY len(stay_id), stay_id) - 1 FROM stays"
        )
    extremes = ", ".join(
        f"{end}(value) FILTER (measure = '{measure}') AS {measure}_{end}"
        for measure in RANGES
        for end in ("min", "max")
    )
    values = f"""SELECT * EXCLUDE ("row") FROM wanted LEFT JOIN stays USING (stay_id)
        LEFT JOIN (SELECT stay_id, {extremes} FROM readings GROUP BY stay_id) USING (stay_id)
        ORDER BY "row" """
    gases = "SELECT * EXCLUDE (stay_id) FROM wanted JOIN gases USING (stay_id) ORDER BY ALL"
    return session.db.sql(values).to_arrow_table(), session.db.sql(gases).to_arrow_table()

"""Covariates as columns of a regression, and as the plain terms of a saved risk model."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError

MAX_LEVELS = 50  # of one category, the most frequent; each is a dense column


@dataclass(frozen=True)
class CovariateTerm:
    """What one covariate adds to the linear predictor. An average training stay gets 0.

    A number adds `slope * (value - mean)`. A category adds `levels[value]`, by its trimmed lower-case text,
    and 0 for a value that is not listed. An empty cell adds `missing`.
    """

    name: str
    mean: float | None = None  # None for a category
    slope: float = 0.0
    levels: dict[str, float] = field(default_factory=dict)
    missing: float = 0.0

    def of(self, table: pa.Table | None) -> np.ndarray:
        if table is None or self.name not in table.column_names:
            raise InputError(f"this model's risk needs the covariate {self.name}, which the data lacks")
        if self.mean is not None:
            values = _numbers(table, self.name)
            return np.where(np.isnan(values), self.missing, self.slope * (values - self.mean))
        texts = _texts(table, self.name)
        position = pc.index_in(texts, pa.array(list(self.levels), pa.string())).fill_null(-1).to_numpy()
        added = np.array([*self.levels.values(), 0.0])[position]
        return np.where(texts.is_null().to_numpy(), self.missing, added)

    def warn_of_unseen(self, table: pa.Table) -> None:
        """Most values unseen suggests another spelling, such as F for female."""
        if self.levels and len(texts := _texts(table, self.name).drop_null()):
            seen = pc.is_in(texts, pa.array(list(self.levels), pa.string())).to_numpy()
            if seen.mean() < 0.5:
                message = f"most values of {self.name} are none of the model's ({', '.join(self.levels)})"
                warnings.warn(f"{message}, and count as average", stacklevel=2)


@dataclass(frozen=True)
class CovariateCoding:
    """The columns of a design matrix, each centred and of unit variance on the stays that it was learnt on.

    A number is one column, and a category has one for each level but its most frequent. Gaps get a column too.
    A level, or a gap, that fewer than `--min-patients` patients have counts as average, and is never named.
    """

    columns: tuple[CovariateTerm, ...]

    @classmethod
    def learn(cls, cohort: Cohort) -> "CovariateCoding":
        table = cohort.covariates
        if table is None:
            return cls(())
        patients, fewest = cohort.patients, cohort.options.min_patients
        return cls(tuple(c for name in table.column_names for c in _columns(table, name, patients, fewest)))

    def design(self, cohort: Cohort) -> np.ndarray:
        """(stays, columns)."""
        design = np.empty((len(cohort), len(self.columns)))
        for place, column in enumerate(self.columns):
            design[:, place] = column.of(cohort.covariates)
        return design

    def terms(self, coef: np.ndarray) -> list[CovariateTerm]:
        """One term a covariate; together they give `design @ coef`."""
        terms: dict[str, CovariateTerm] = {}
        for column, weight in zip(self.columns, coef.tolist(), strict=True):
            total = terms.get(column.name, CovariateTerm(column.name))
            terms[column.name] = CovariateTerm(
                column.name,
                column.mean,
                total.slope + weight * column.slope,
                {level: total.levels.get(level, 0) + weight * each for level, each in column.levels.items()},
                total.missing + weight * column.missing,
            )
        return list(terms.values())


def covariate_design(cohort: Cohort) -> np.ndarray:
    """(stays, columns): the cohort's covariates, coded on these same stays. No columns if it has none."""
    return CovariateCoding.learn(cohort).design(cohort)


def _columns(table: pa.Table, name: str, patients: np.ndarray, fewest: int) -> list[CovariateTerm]:
    def common(stays: np.ndarray) -> bool:
        return int(np.count_nonzero(np.bincount(patients[stays]))) >= fewest

    if pa.types.is_integer(kind := table[name].type) or pa.types.is_floating(kind):
        values = _numbers(table, name)
        gaps = np.isnan(values)
        if not common(~gaps):
            return []
        spread, columns = float(values[~gaps].std()), []
        # Rounded well within its spread, so that the mean does not count the patients with a rare value.
        mean = round(float(values[~gaps].mean()), 1 - int(np.floor(np.log10(spread)))) if spread else 0.0
        if common(~gaps & (values != np.median(values[~gaps]))):
            columns.append(CovariateTerm(name, mean, 1 / spread))
        if common(gaps):
            columns.append(CovariateTerm(name, mean, missing=float(1 / gaps.std())))
        return columns

    encoded = _texts(table, name).combine_chunks().dictionary_encode()
    position, names = encoded.indices.fill_null(-1).to_numpy(), [None, *encoded.dictionary.to_pylist()]
    stays = np.bincount(position + 1, minlength=len(names))
    frequent = sorted(range(len(names)), key=lambda k: (-stays[k], names[k] or ""))[:MAX_LEVELS]
    kept = {names[k]: int(stays[k]) for k in frequent if common(position + 1 == k)}
    columns = []
    for level in list(kept)[1:]:
        share = kept[level] / sum(kept.values())
        added = {other: ((other == level) - share) / (share * (1 - share)) ** 0.5 for other in kept}
        levels = {other: each for other, each in added.items() if other is not None}
        columns.append(CovariateTerm(name, levels=levels, missing=added.get(None, 0.0)))
    return columns


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    try:
        values = table[name].cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid as error:
        raise InputError(f"the covariate {name} was a number in training, but holds text here") from error
    if np.isinf(values).any():
        raise InputError(f"the covariate {name} holds an infinite value")
    return values


def _texts(table: pa.Table, name: str) -> pa.ChunkedArray:
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(table[name].cast(pa.string())))
    return pc.if_else(pc.equal(texts, ""), None, texts)

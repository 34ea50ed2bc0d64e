"""A table of first-day values as the severity scores read it, and the look-up of points."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from phenoloom.core.errors import InputError

RANGES = (
    "heart_rate",
    "systolic_pressure",
    "mean_pressure",
    "respiratory_rate",
    "temperature",
    "sodium",
    "potassium",
    "bicarbonate",
    "creatinine",
    "urea_nitrogen",
    "haematocrit",
    "white_cells",
    "albumin",
    "bilirubin",
    "glucose",
)
SINGLES = ("age", "minutes_before_icu", "urine", "gcs_eyes", "gcs_verbal", "gcs_motor")
FLAGS = (
    "ventilated",
    "ventilated_at_worst_rate",
    "cpap",
    "surgery",
    "elective",
    "chronic_dialysis",
    "organ_insufficiency",
    "aids",
    "haematological_malignancy",
    "metastatic_cancer",
)
GASES = ("fio2", "pao2", "paco2", "ph")

# Outside these a value is in another unit, or stands for "missing".
_LIMITS = {
    "temperature": (10, 50),
    "fio2": (0.2, 1),
    "gcs_eyes": (1, 4),
    "gcs_verbal": (1, 5),
    "gcs_motor": (1, 6),
    "diagnosis_weight": (-10, 10),
} | dict.fromkeys(FLAGS, (0, 1))


class Measurements:
    """Named columns of a dict or a data frame. An absent column is missing for every row."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._names = set(getattr(table, "column_names", None) or getattr(table, "columns", table))
        known = [name for name in self._names if _measure(name) in (*RANGES, *SINGLES, *FLAGS, *GASES)]
        if not known:
            raise InputError("the table has no column that a severity score reads, such as heart_rate or age")
        lengths = {len(np.atleast_1d(table[name])) for name in known}
        if len(lengths) > 1:
            raise InputError(f"the columns must be equally long, but have {sorted(lengths)} rows")
        self._length = lengths.pop()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            return np.full(len(self), np.nan)
        try:
            values = np.atleast_1d(np.asarray(self._table[name], dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the column {name} must hold numbers, with NaN for missing ({error})"
            ) from error
        low, high = _LIMITS.get(_measure(name), (0, np.inf))
        if (outside := (values < low) | (values > high)).any():
            allowed = f"at least {low}" if high == np.inf else f"from {low} to {high}"
            raise InputError(
                f"row {outside.argmax()}: {name} is {values[outside][0]:g}, but must be {allowed}; "
                "check its unit, and give NaN for a missing value"
            )
        return values

    def flag(self, name: str) -> np.ndarray:
        return self[name] == 1

    def extremes(self, name: str) -> np.ndarray:
        """(2, rows): the lowest and the highest, from the columns `name_min`, `name_max` and `name`."""
        given = [self[name], self[f"{name}_min"], self[f"{name}_max"]]
        return np.array([np.fmin.reduce(given), np.fmax.reduce(given)])


def _measure(column: Any) -> str:
    return str(column).removesuffix("_min").removesuffix("_max")


@cache
def point_tables() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("severity_points.toml").read_text(encoding="utf-8"))


def on_scale(scale: list[Any], values: np.ndarray) -> np.ndarray:
    """The points of each value, or NaN where it is missing."""
    bounds = [(sign, float(bound)) for sign, bound in map(str.split, scale[1::2])]
    starts = [np.nextafter(bound, np.inf) if sign == "<=" else bound for sign, bound in bounds]
    return np.where(np.isnan(values), np.nan, np.take(scale[::2], np.digitize(values, starts)))


def on_grid(name: str, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    grid = point_tables()["grids"][name]
    points = np.array(grid["points"])[np.digitize(down, grid["rows"]), np.digitize(across, grid["columns"])]
    return np.where(np.isnan(down + across), np.nan, points)

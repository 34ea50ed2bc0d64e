"""APACHE II, SAPS II, OASIS and APS III, from a table of first-day values.

`values` is a dict or data frame with one row a stay; `docs/baselines.md` lists its columns and units. `gases`
may list several arterial samples a stay, each with the `row` of its stay. Without it, each stay's one sample
is read from `values`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from phenoloom.baselines.measurements import Measurements, on_grid, on_scale, point_tables
from phenoloom.core.errors import InputError

_BEST_GCS = {"gcs_eyes": 4, "gcs_verbal": 5, "gcs_motor": 6}


@dataclass(frozen=True)
class Severity:
    """One score of many stays. An item is NaN where it is missing, and then adds nothing to `total`."""

    items: dict[str, np.ndarray]
    total: np.ndarray
    probability: np.ndarray  # of death in hospital, by the published equation

    @property
    def missing(self) -> np.ndarray:
        """How many items each stay lacks."""
        return np.isnan(list(self.items.values())).sum(axis=0)


def apache_ii(values: Any, gases: Any = None) -> Severity:
    """0 to 71. Without the column `diagnosis_weight`, the probability ignores the reason for admission."""
    day = _Day(values, gases, "apache_ii")
    items = day.worst("temperature", "mean_pressure", "heart_rate", "respiratory_rate", "sodium", "potassium")
    items |= day.worst("creatinine", "haematocrit", "white_cells", "age")
    items["creatinine"] *= 1 + day.renal_failure
    items["oxygenation"] = day.oxygenation(by_gradient=day.gases["fio2"] >= 0.5)
    ph = day.worst_sample(day.points("ph", day.gases["ph"]))
    items["acid_base"] = np.where(np.isnan(ph), day.worst("bicarbonate")["bicarbonate"], ph)
    items["gcs"] = 15 - day.gcs.sum(axis=0)
    items["chronic_health"] = day.values.flag("organ_insufficiency") * np.where(day.elective_surgery, 2, 5)
    total = _total(items)
    emergency_surgery = day.values.flag("surgery") & ~day.elective_surgery
    log_odds = (
        -3.517 + 0.146 * total + 0.603 * emergency_surgery + np.nan_to_num(day.values["diagnosis_weight"])
    )
    return Severity(items, total, expit(log_odds))


def saps_ii(values: Any, gases: Any = None) -> Severity:
    """0 to 163."""
    day = _Day(values, gases, "saps_ii")
    items = day.worst("age", "heart_rate", "systolic_pressure", "temperature", "urine", "urea_nitrogen")
    items |= day.worst("white_cells", "potassium", "sodium", "bicarbonate", "bilirubin")
    ratios = day.points("oxygenation", np.round(day.gases["pao2"] / day.gases["fio2"], 6))
    oxygenation = day.worst_sample(np.where(_supported(day.gases), ratios, np.nan))
    items["oxygenation"] = np.where(np.isnan(oxygenation) & ~_supported(day.values), 0, oxygenation)
    items["gcs"] = day.points("gcs", day.gcs.sum(axis=0))
    diseases = map(day.values.flag, ("aids", "haematological_malignancy", "metastatic_cancer"))
    items["chronic_disease"] = np.select(list(diseases), [17, 10, 9])
    items["admission"] = np.select([day.elective_surgery, day.values.flag("surgery")], [0, 8], 6)
    total = _total(items)
    return Severity(items, total, expit(-7.7631 + 0.0737 * total + 0.9971 * np.log1p(total)))


def oasis(values: Any, gases: Any = None) -> Severity:
    """0 to 75. It reads no gas, and takes `gases` only so that the four scores are called alike."""
    day = _Day(values, gases, "oasis")
    items = day.worst("minutes_before_icu", "age", "heart_rate", "mean_pressure", "respiratory_rate")
    items |= day.worst("temperature", "urine")
    items["gcs"] = day.points("gcs", day.gcs.sum(axis=0))
    items["ventilation"] = 9 * day.values.flag("ventilated")
    items["elective_surgery"] = 6 * ~day.elective_surgery
    total = _total(items)
    return Severity(items, total, expit(-6.1746 + 0.1275 * total))


def aps_iii(values: Any, gases: Any = None) -> Severity:
    """0 to 252: the physiology part of APACHE III. The probability is mimic-code's calibration of it."""
    day = _Day(values, gases, "aps_iii")
    items = {name: day.furthest(name, name) for name in point_tables()["midpoints"]}
    items |= day.worst("urine", "urea_nitrogen", "bilirubin")
    then = day.values["ventilated_at_worst_rate"]
    ventilated = np.where(np.isnan(then), day.values["ventilated"], then) == 1
    items["respiratory_rate"][ventilated] = day.furthest("respiratory_rate", "ventilated_rate")[ventilated]
    items["creatinine"][day.renal_failure] = 10
    items["oxygenation"] = day.oxygenation(
        by_gradient=day.gases.flag("ventilated") & (day.gases["fio2"] >= 0.5)
    )
    items["acid_base"] = day.worst_sample(on_grid("acid_base", day.gases["ph"], day.gases["paco2"]))
    eyes, verbal, motor = day.gcs
    items["neurological"] = np.where(
        eyes > 1, on_grid("eyes_open", motor, verbal), on_grid("eyes_closed", motor, verbal)
    )
    total = _total(items)
    return Severity(items, total, expit(-4.4360 + 0.04726 * total))


SCORES = {"APACHE II": apache_ii, "SAPS II": saps_ii, "OASIS": oasis, "APS III": aps_iii}


def _total(items: dict[str, np.ndarray]) -> np.ndarray:
    return np.nansum(list(items.values()), axis=0).astype(np.int64)


def _supported(table: Measurements) -> np.ndarray:
    return table.flag("ventilated") | table.flag("cpap")


class _Day:
    """The first day's values, read on one score's scales."""

    def __init__(self, values: Any, gases: Any, score: str) -> None:
        self.values, self._scales = Measurements(values), point_tables()[score]
        self.gases = self.values if gases is None else Measurements(gases)
        rows = np.arange(len(self.values)) if gases is None else self.gases["row"]
        if not np.isin(rows, np.arange(len(self.values))).all():
            raise InputError(f"each gas needs the `row` of its stay, from 0 to {len(self.values) - 1}")
        self._rows = rows.astype(np.int64)

    def points(self, scale: str, values: np.ndarray) -> np.ndarray:
        return on_scale(self._scales[scale], values)

    def worst(self, *names: str) -> dict[str, np.ndarray]:
        """The higher points of each measure's two extremes."""
        return {name: self.points(name, self.values.extremes(name)).max(axis=0) for name in names}

    def furthest(self, name: str, scale: str) -> np.ndarray:
        """The points of the extreme that is further from the midpoint; on a tie, the higher points."""
        extremes = self.values.extremes(name)
        distances = np.abs(extremes - point_tables()["midpoints"][name]).round(6)
        return np.where(distances < distances.max(axis=0), 0, self.points(scale, extremes)).max(axis=0)

    def worst_sample(self, points: np.ndarray) -> np.ndarray:
        worst = np.full(len(self.values), np.nan)
        np.fmax.at(worst, self._rows, points)
        return worst

    def oxygenation(self, by_gradient: np.ndarray) -> np.ndarray:
        pao2, fio2 = self.gases["pao2"], self.gases["fio2"]
        gradient = np.round(713 * fio2 - self.gases["paco2"] / 0.8 - pao2, 6)
        return self.worst_sample(
            np.where(by_gradient, self.points("aado2", gradient), self.points("pao2", pao2))
        )

    @property
    def gcs(self) -> np.ndarray:
        """(3, stays): eyes, verbal and motor. A part that is missing beside the others counts as normal."""
        parts = np.array([self.values[name] for name in _BEST_GCS])
        absent = np.isnan(parts)
        return np.where(absent & ~absent.all(axis=0), np.c_[list(_BEST_GCS.values())], parts)

    @property
    def renal_failure(self) -> np.ndarray:
        failing = (self.values.extremes("creatinine")[1] >= 1.5) & (self.values["urine"] < 410)
        return failing & ~self.values.flag("chronic_dialysis")

    @property
    def elective_surgery(self) -> np.ndarray:
        return self.values.flag("surgery") & self.values.flag("elective")

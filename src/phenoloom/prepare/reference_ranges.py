"""Where common measurements stop being normal.

Quantiles cannot tell this in a sick cohort, nor among a day's worst values, which lie on both sides of normal.
"""

from phenoloom.prepare.units import conversion

Range = tuple[float | None, float | None]  # None on a side that is no disease

# Usual limits for adults, by the names that the described sources give. None was fitted to data.
_RANGES: dict[str, tuple[str, float | None, float | None]] = {
    "age": ("years", None, 65),
    "glasgow coma scale": ("", 15, None),
    "heart rate": ("/min", 60, 100),
    "mean arterial pressure": ("mmHg", 70, 105),
    "respiratory rate": ("/min", 12, 20),
    "temperature": ("°C", 36, 38),
    "oxygen saturation": ("%", 95, None),
    "pao2/fio2": ("mmHg", 300, None),
    "urine output per day": ("mL", 800, 3000),
    "ph": ("", 7.35, 7.45),
    "paco2": ("mmHg", 35, 45),
    "lactate": ("mmol/L", None, 2),
    "bicarbonate": ("mmol/L", 22, 29),
    "sodium": ("mmol/L", 135, 145),
    "potassium": ("mmol/L", 3.5, 5),
    "creatinine": ("mg/dL", None, 1.2),
    "urea nitrogen": ("mg/dL", None, 20),
    "glucose": ("mg/dL", 70, 140),
    "bilirubin": ("mg/dL", None, 1.2),
    "albumin": ("g/dL", 3.5, None),
    "white cell count": ("10^9/L", 4, 11),
    "haematocrit": ("%", 36, None),
    "platelets": ("10^9/L", 150, 450),
    "inr": ("", None, 1.2),
}


def reference_range(name: str, unit: str) -> Range | None:
    """The normal range in this unit, or None unless both the measurement and its unit are known."""
    if name.casefold() not in _RANGES:
        return None
    own_unit, *limits = _RANGES[name.casefold()]
    if bool(unit) != bool(own_unit) or not (change := conversion(own_unit, unit, name)):
        return None
    low, high = (limit and float(f"{limit * change.factor + change.shift:.3g}") for limit in limits)
    return low, high

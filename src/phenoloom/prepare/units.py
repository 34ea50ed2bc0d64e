"""Conversions between the units of a measurement."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

_PREFIXES = {"": 1.0, "k": 1e3, "d": 0.1, "c": 0.01, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
# Each spelling's base unit, and its size in that unit. A count has no base unit.
_UNITS = {
    prefix + base: (base, size)
    for base in ("g", "l", "mol", "eq", "m", "s", "u", "osm")
    for prefix, size in _PREFIXES.items()
} | {
    "lb": ("g", 453.59237),
    "oz": ("g", 28.349523),
    "in": ("m", 0.0254),
    "min": ("s", 60.0),
    "h": ("s", 3600.0),
    "d": ("s", 86400.0),
    "mm3": ("l", 1e-6),
    "mmhg": ("mmhg", 1.0),
    "kpa": ("mmhg", 7.50062),
    "cmh2o": ("mmhg", 0.735559),
    "kat": ("u", 6e7),
    "ukat": ("u", 60.0),
    "": ("", 1.0),
    "k": ("", 1e3),
    "%": ("", 0.01),
}
_SPELLINGS = {
    r"[\s\[\]°]|\{.*?\}|_av|_i\b": "",  # UCUM writes mm[Hg], [lb_av] and {beats}/min
    "μ|mc(?=[glm])": "u",
    "iu|units?": "u",
    "^bpm$": "/min",
    "^(beats|breaths|insp|cells|#|1)(?=/)|^(fraction|ratio|1)$": "",
    "^thou(sand)?s?": "k",
    "^m(?=/[um]l)|^mill(ion)?s?(?=/)": "10^6",
    "^lbs$|^pounds?$": "lb",
    "^inch(es)?$": "in",
    "^torr$": "mmhg",
    "^percent$": "%",
    "sec(ond)?s?$": "s",
    "hr$|hours?$": "h",
    "days?$": "d",
    r"^(deg(rees?)?\.?)?(c|cel|celsius)$": "celsius",
    r"^(deg(rees?)?\.?)?(f|fahrenheit)$": "fahrenheit",
}
# By the names of a substance: its grams a mole and its charge. The first that fits counts.
_SUBSTANCES = {
    "creatinine|creat": (113.12, 0),
    "urea nitrogen|bun": (28.014, 0),
    "urea": (60.06, 0),
    "glucose": (180.16, 0),
    "bilirubin|bili": (584.66, 0),
    "lactate(?! dehy)|lactic acid": (90.08, 1),
    "triglycerides?": (885.7, 0),
    "cholesterol|hdl|ldl": (386.65, 0),
    "uric acid|urate": (168.11, 0),
    "calcium|^ca$": (40.078, 2),
    "magnesium|^mg$": (24.305, 2),
    "phosphate|phosphorus": (30.974, 0),
    "iron": (55.845, 0),
    "sodium|^na$": (22.99, 1),
    "potassium|^k$": (39.098, 1),
    "chloride|^cl$": (35.45, 1),
    "bicarbonate|hco3|co2|anion gap|base excess": (61.017, 1),
}


class Conversion(NamedTuple):
    """The converted value is `factor * value + shift`."""

    factor: float = 1.0
    shift: float = 0.0


@cache
def conversion(source: str, target: str, name: str) -> Conversion | None:
    """From one unit to another, or None if there is no sure way. A blank unit is taken for the other.

    The measurement's `name` tells the substance, for a change between mass, moles and equivalents.
    """
    if not (source and target):
        return Conversion()
    source, target = _spelt(source), _spelt(target)
    if source == target:
        return Conversion()
    if {source, target} == {"celsius", "fahrenheit"}:
        return Conversion(1.8, 32) if source == "celsius" else Conversion(1 / 1.8, -32 / 1.8)
    given, wanted = _in_base_units(source, name), _in_base_units(target, name)
    return Conversion(given[1] / wanted[1]) if given[0] == wanted[0] else None


def _spelt(unit: str) -> str:
    unit = re.sub("(?<=10)(?=[³⁶⁹¹])", "^", re.sub(r"^G(?=/[lL]$)(?=/l)", "10^9", unit))
    unit = unicodedata.normalize("NFKC", unit).casefold()
    for pattern, spelling in _SPELLINGS.items():
        unit = re.sub(pattern, spelling, unit)
    return unit


def _in_base_units(unit: str, name: str) -> tuple[list[str], float]:
    """The base units of the numerator and of each denominator, and the unit's size in them."""
    words = re.sub(r"[\W_]+", " ", name.casefold()).strip()
    substance = (facts for names, facts in _SUBSTANCES.items() if re.search(rf"\b({names})\b", words))
    grams, charge = next(substance, (0.0, 0))
    bases, total = [], 1.0
    for place, part in enumerate(unit.split("/")):
        power = re.fullmatch(r"x?10[*^e](\d{1,2})", part)
        base, size = ("", 10.0 ** int(power[1])) if power else _UNITS.get(part, (part, 1.0))
        if place == 0 and "/" in unit and (per_mole := {"g": grams, "eq": charge}.get(base)):
            base, size = "mol", size / per_mole
        bases.append(base)
        total *= 1 / size if place else size
    return bases, total

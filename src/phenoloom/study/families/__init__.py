"""The kinds of model, by the name that `--model` gives them."""

from phenoloom.study.families.base import Family
from phenoloom.study.families.static import Static
from phenoloom.study.families.temporal import Temporal

FAMILIES: dict[str, Family] = {"static": Static(), "temporal": Temporal()}

"""The kinds of model, by the name that `--model` gives them."""

from phenoloom.study.family import Family
from phenoloom.study.static_family import Static
from phenoloom.study.temporal_family import Temporal

FAMILIES: dict[str, Family] = {"static": Static(), "temporal": Temporal()}

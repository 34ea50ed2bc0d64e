"""Phenotypes of codes that occur together."""

from phenoloom.static.cp import NonNegativeCP
from phenoloom.static.kim import KimCP
from phenoloom.static.similarity import code_similarities
from phenoloom.static.supervised import SupervisedCP

__all__ = ["KimCP", "NonNegativeCP", "SupervisedCP", "code_similarities"]

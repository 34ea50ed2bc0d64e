"""Phenotypes that unfold over several steps."""

from phenoloom.temporal.estimator import SWoTTeD
from phenoloom.temporal.ordered import OrderedSWoTTeD

__all__ = ["OrderedSWoTTeD", "SWoTTeD"]

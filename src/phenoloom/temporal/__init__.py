"""Phenotypes that unfold over several steps."""

from phenoloom.temporal.estimator import SWoTTeD

__all__ = ["SWoTTeD"]

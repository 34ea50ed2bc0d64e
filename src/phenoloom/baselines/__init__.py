"""The methods that the two papers compare against. `docs/baselines.md` says how each was adapted.

Importing this loads neither torch nor TensorLy: a method asks for its library when it is fitted.
"""

from phenoloom.baselines.cntf import CNTF
from phenoloom.baselines.first_day import read_first_day
from phenoloom.baselines.logpar import LogPar
from phenoloom.baselines.marble import Limestone, Marble
from phenoloom.baselines.parafac2 import PARAFAC2
from phenoloom.baselines.rubik import Rubik
from phenoloom.baselines.severity import apache_ii, aps_iii, oasis, saps_ii
from phenoloom.baselines.swift import SWIFT

__all__ = [
    "CNTF",
    "PARAFAC2",
    "SWIFT",
    "Limestone",
    "LogPar",
    "Marble",
    "Rubik",
    "apache_ii",
    "aps_iii",
    "oasis",
    "read_first_day",
    "saps_ii",
]

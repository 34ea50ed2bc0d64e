"""One side of a measurement, as a feature from 0 to 1."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Grade:
    """A straight line in the measurement's own unit: 0 up to `start`, and 1 from `full` on.

    It is applied to the mean of a stay's values from `lowest` to `highest`. Values outside those are
    impossible, and None is no limit. `code`, `key` and `name` are the measurement's, as in a `Vocabulary`.
    """

    code: str
    key: str
    name: str
    unit: str
    start: float
    full: float
    lowest: float | None = None
    highest: float | None = None

    @property
    def side(self) -> Literal["high", "low"]:
        return "high" if self.full > self.start else "low"

    @property
    def label(self) -> str:
        """Such as "Creatinine above 1.4 mg/dL, in full at 4". A flag of 0 or 1 has only its name."""
        if (self.start, self.full, self.lowest, self.highest) == (0, 1, 0, 1):
            return self.name
        start, full = (np.format_float_positional(cut, trim="-") for cut in (self.start, self.full))
        beyond = f"{'above' if self.side == 'high' else 'below'} {start} {self.unit}".rstrip()
        return f"{self.name} {beyond}, in full at {full}"

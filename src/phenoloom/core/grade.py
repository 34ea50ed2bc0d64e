"""One side of a measurement, as a feature from 0 to 1."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Grade:
    """A straight line in the measurement's own unit: 0 up to `start`, and 1 from `full` on.

    It is applied to the `summary` of a stay's values from `lowest` to `highest`. Values outside those are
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
    summary: Literal["mean", "last"] = "mean"

    @property
    def side(self) -> Literal["high", "low"]:
        return "high" if self.full > self.start else "low"

    @property
    def is_flag(self) -> bool:
        """Whether the values are 0 or 1, for absent and present."""
        return (self.lowest, self.highest) == (0, 1) == (self.start, self.full)

    @property
    def short_label(self) -> str:
        """Such as "High creatinine"."""
        word = self.name.partition(" ")[0]
        name = self.name[0].lower() + self.name[1:] if word[1:].islower() and len(word) > 2 else self.name
        return self.name if self.is_flag else f"{self.side.capitalize()} {name}"

    @property
    def label(self) -> str:
        """Such as "Creatinine above 1.4 mg/dL, in full at 4"."""
        if self.is_flag:
            return self.name
        start, full = (np.format_float_positional(cut, trim="-") for cut in (self.start, self.full))
        beyond = f"{'above' if self.side == 'high' else 'below'} {start} {self.unit}".rstrip()
        return f"{self.name} {beyond}, in full at {full}"

"""What a reader hands to preparation: rows as numbers, and their distinct subjects and codes as text."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from phenoloom.core.durations import DAY

NO_TIME = np.iinfo(np.int64).min
NEVER = 2**61  # later than any time, with room to add to it
MEASUREMENT = "measurement"  # the domain of rows with a value, unless the data names another

# Dates; plain numbers on one axis a patient; or numbers that start again in each stay.
ClockKind = Literal["calendar", "number", "stay"]
# Which default domains of a source apply: those for whole stays, for a window, or for a temporal model.
Purpose = Literal["stay", "window", "temporal"]


def latest_instant(time: np.ndarray, dated: np.ndarray) -> np.ndarray:
    """The latest that each time can mean: a bare date lasts until the end of its day."""
    return time + dated * (DAY - 1) if dated.any() else time


class RawCode(NamedTuple):
    """A code as the source has it.

    `part` is the name by which `--domains` selects it. `timing` is "static" for a standing fact,
    "discharge" for a code that exists only once its stay is over, "summary" for the worst value of a period,
    "declared" for one that the user says was known at its time, and otherwise empty.
    """

    part: str
    domain: str
    system: str
    code: str
    label: str
    timing: str
    unit: str = ""  # of a measurement, as written; one code in two units is two `RawCode`s


@dataclass
class Rows:
    """A batch of event rows. Times are microseconds or `NO_TIME`; a column that a source lacks is None."""

    subject: np.ndarray  # positions in `Records.subjects`
    code: np.ndarray  # positions in `Records.codes`
    time: np.ndarray | None = None
    dated: np.ndarray | None = None  # the time is a day, with no time of day
    end: np.ndarray | None = None  # `NEVER` for an order that was not stopped
    end_dated: np.ndarray | None = None
    known: np.ndarray | None = None  # when the row was entered
    cancelled: np.ndarray | None = None
    value: np.ndarray | None = None  # float32, NaN for a row that is no measurement

    def keep(self, rows: np.ndarray) -> None:
        """Leave only these rows."""
        for column, values in vars(self).items():
            setattr(self, column, None if values is None else values[rows])


@dataclass(frozen=True)
class LabelTable:
    """Ids with times or outcomes: an outcome file, an index-time file, MEDS labels or an OMOP cohort."""

    name: str
    patient_id: pa.Array | None
    stay_id: pa.Array | None
    time: np.ndarray | None = None
    end: np.ndarray | None = None
    outcome: np.ndarray | None = None
    closes: bool = False  # `time` is the last instant of a window, not its first
    details: pa.Table | None = None  # any of `age`, `sex`, `site`, `split` and `end` that the file has


@dataclass
class Records:
    """Everything read from one source.

    A subject is a distinct pair of patient id and stay id, with whatever else the rows say of that stay.
    `stays` has `patient_id`, `stay_id`, `start` and `end`, and `patients` has `patient_id`; either is None
    where the source has no such table. They and `subjects` (`patient_id`, `stay_id`) may also have `age`,
    `birth`, `death`, `sex`, `site`, `split`, `outcome`, `index`, `order` and `next_start`. Blank ids are "".
    """

    source: str
    clock: ClockKind | None  # None where nothing has a time
    subjects: pa.Table
    codes: list[RawCode]
    batches: list[Rows]
    dropped: Counter[str]
    parts: tuple[str, ...]  # those to use
    shifted_dates: bool = False  # each patient's dates are moved by an amount of their own
    stays: pa.Table | None = None
    patients: pa.Table | None = None
    default_groups: dict[str, str] = field(default_factory=dict)
    # For concept ids and a level, the id and name of each one's ancestor.
    ancestors: Callable[[Sequence[str], str], dict[str, tuple[str, str]]] | None = None
    outcomes: LabelTable | None = None
    index: LabelTable | None = None
    maps: dict[str, dict[str, str]] = field(default_factory=dict)  # a user's groups, by domain and code
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # those that fed each part
    absent: dict[str, tuple[str, ...]] = field(default_factory=dict)  # those that a wanted part lacks
    unread: dict[str, str] = field(default_factory=dict)  # why each file or table was not read
    notes: Counter[str] = field(default_factory=Counter)  # counts of stays, such as contradictions settled
    row_types: Counter[str] = field(default_factory=Counter)  # rows read, by their type of record
    cleaned: Counter[str] = field(default_factory=Counter)  # cells that were read under a stated rule

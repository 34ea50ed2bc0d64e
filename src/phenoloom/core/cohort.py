"""The stays under study, their events, and the account of what was left out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from phenoloom.core.options import DataOptions
from phenoloom.core.ragged import offsets_of, take_rows
from phenoloom.core.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stage:
    """What remained after one inclusion rule."""

    rule: str
    stays: int
    patients: int
    failure: str = ""  # what is true of those left out, after their number: "ended before 24 hours"


@dataclass(frozen=True)
class Design:
    """The words in which a report speaks of a study."""

    noun: Literal["stays", "people"] = "stays"
    window: str = ""  # as in "the events of the first 24 hours"
    outcome: str | None = None  # where the option's own text would not do
    retrospective: bool = False  # the window may hold the outcome, or what follows it


@dataclass(frozen=True)
class Flow:
    """Where every event row went: `rows_read == rows_kept + sum(rows_dropped.values())`."""

    source: str
    stages: tuple[Stage, ...]
    rows_read: int
    rows_dropped: dict[str, int]
    rows_adjusted: dict[str, int]  # rows that were kept under a stated rule, such as an end before its start
    stay_notes: dict[str, int]  # kept stays that deserve a mention, such as those of a site with no drugs
    # As in `Records`. The names of unread files may name patients, so they are for the terminal alone.
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    absent: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    row_types: dict[str, int] = field(default_factory=dict)
    cleaned: dict[str, int] = field(default_factory=dict)
    matched: dict[str, dict[str, int]] = field(default_factory=dict)  # each pattern's labels; terminal alone
    # What the data says against the design. A fault stops a study, and a caution is shown with its result.
    faults: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    @property
    def rows_kept(self) -> int:
        return self.rows_read - sum(self.rows_dropped.values())


@dataclass(frozen=True)
class Events:
    """One entry a kept row, in time order within each stay. Stay i owns `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray
    code: np.ndarray  # positions in the cohort's vocabulary
    first_step: np.ndarray  # 0 in a static cohort
    # Inclusive. It is `first_step - 1` for an event with no time of its own, which covers no step.
    last_step: np.ndarray
    value: np.ndarray | None = None  # float32, NaN for an event that is no measurement; None if none is

    def take(self, rows: np.ndarray) -> "Events":
        if 16 * len(rows) < len(self.offsets) or not (np.diff(rows) > 0).all():
            return self._at(*take_rows(self.offsets, rows))
        sizes = np.diff(self.offsets)
        chosen = np.zeros(len(sizes), dtype=bool)  # a mask is an eighth the size of positions
        chosen[rows] = True
        return self._at(offsets_of(sizes[rows]), np.repeat(chosen, sizes))

    def between(self, low: int, high: int) -> "Events":
        """The events of stays `low:high`, without a copy."""
        offsets = self.offsets[low : high + 1]
        return self._at(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def _at(self, offsets: np.ndarray, entries: np.ndarray | slice) -> "Events":
        first = self.first_step[entries]
        last = first if self.last_step is self.first_step else self.last_step[entries]
        return Events(
            offsets, self.code[entries], first, last, None if self.value is None else self.value[entries]
        )


@dataclass(frozen=True)
class Cohort:
    """Prepared stays with all their codes. Which codes a model uses is learnt later, on training stays.

    `stays` has the columns `patient_id` and `stay_id` (text), `steps` (at least 1), `outcome` (0, 1, or NaN
    where unknown), and `age`, `sex`, `site` and `split` (null where the source lacks them). A time to an
    event adds `follow_up` (days from the window's close) and `competing` (whether death came first), and
    `--treatment` adds `treated`. `covariates` has the columns of `--covariates`, as numbers or text.
    """

    stays: pa.Table
    events: Events
    codes: Vocabulary
    flow: Flow
    options: DataOptions  # with every default filled in
    true_rate: float | None = None  # the outcome's rate before sampling, if stays were sampled by outcome
    unsent_by_domain: dict[str, np.ndarray] = field(default_factory=dict)  # see `unsent`
    covariates: pa.Table | None = None
    design: Design = Design()

    def __len__(self) -> int:
        return self.stays.num_rows

    def take(self, rows: np.ndarray) -> "Cohort":
        unsent = {domain: marked[rows] for domain, marked in self.unsent_by_domain.items()}
        covariates = None if self.covariates is None else self.covariates.take(rows)
        return replace(
            self,
            stays=self.stays.take(rows),
            events=self.events.take(rows),
            unsent_by_domain=unsent,
            covariates=covariates,
        )

    def unsent(self, domain: str) -> np.ndarray:
        """Whether each stay's site sends no records of `domain`, so that its codes are missing, not absent."""
        return self.unsent_by_domain.get(domain, np.zeros(len(self), dtype=bool))

    @property
    def outcome(self) -> np.ndarray:
        return self.stays["outcome"].to_numpy()

    @property
    def sites(self) -> np.ndarray:
        """A number for each stay's site. Stays with none share one."""
        names = self.stays["site"].cast(pa.string()).fill_null("").combine_chunks()
        return names.dictionary_encode().indices.to_numpy()

    @cached_property
    def patients(self) -> np.ndarray:
        """A number for each stay's patient, to group folds by."""
        return self.stays["patient_id"].combine_chunks().dictionary_encode().indices.to_numpy()

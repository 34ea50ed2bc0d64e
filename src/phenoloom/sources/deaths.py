"""Who died in which stay, from a source's dated deaths and the flags on its stays."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, YEAR
from phenoloom.core.records import NEVER, NO_TIME

MAX_STAY = YEAR  # where no stay has an end, a death later than this is not in the stay
UNPLACED = "a death that no end of a stay places in it or after it: outcome unknown"


@dataclass(frozen=True)
class Deaths:
    """Dated deaths, one row each. With `complete`, a patient who has no row did not die."""

    patient_id: pa.Array
    time: np.ndarray  # or `NO_TIME`; a bare date is its first instant
    latest: np.ndarray  # the same, but a bare date is its last instant
    complete: bool

    def first(self, patient_id: pa.Array, times: np.ndarray) -> np.ndarray:
        """For each patient, the least of these deaths' `times`, or `NEVER`."""
        return _earliest(patient_id, self.patient_id, times)

    def lists(self, patient_id: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(patient_id, self.patient_id))

    @property
    def shows_survival(self) -> bool:
        """Whether having no row means being alive. An empty table was not filled in."""
        return self.complete and len(self.time) > 0


def after_death(stays: pa.Table, deaths: Deaths) -> np.ndarray:
    """Which stays began on a day after their patient's death."""
    return stays["start"].to_numpy() // DAY > deaths.first(stays["patient_id"], deaths.time) // DAY


def stay_mortality(stays: pa.Table, is_open: np.ndarray, deaths: Deaths) -> tuple[np.ndarray, Counter[str]]:
    """Whether each stay ended in death. `stays["outcome"]` is its own flag: 1, 0 or null.

    A flag of death, or a death dated within the stay, gives 1 and outranks a live discharge. It is 0 only
    where the stay is over, and its flag or a complete table of deaths says so. A patient dies once: the
    first death stands, and later stays are unknown.

    Returns
    -------
    1, 0 or NaN for each stay, and how many stays each rule for a contradiction settled.
    """
    patient, start, end = stays["patient_id"], stays["start"].to_numpy(), stays["end"].to_numpy()
    flag = stays["outcome"].to_numpy()
    flagged = flag == 1
    # Discharges that never tell of a death are no record of survival.
    alive = (flag == 0) & (flagged.any() or not deaths.complete)
    died = deaths.first(patient, deaths.time)
    dated, ended = died != NEVER, end != NO_TIME

    # A death often has only its day. A live discharge at an earlier hour is then believed.
    until = np.where(ended, end, start)
    inside = dated & (start != NO_TIME) & np.where(alive, died <= until, died // DAY <= until // DAY)
    too_late = after_death(stays, deaths)
    first_start = _earliest(patient, patient, np.where(flagged, start, NO_TIME))
    first_end = _earliest(patient, patient, np.where(flagged & (start == first_start), until, NO_TIME))
    second = (start > first_start) & (start >= first_end)

    survived = alive | (deaths.shows_survival & (dated | ~deaths.lists(patient)))
    unplaced = np.zeros(len(stays), dtype=bool)
    if not ended.any():  # the source has no ends, so a stay without one need not be open
        came_again = -_earliest(patient, patient, -np.maximum(start, -NEVER)) > start
        unplaced = dated & ~came_again & (died - np.maximum(start, -NEVER) <= MAX_STAY)
    running = is_open | (~ended & ended.any())

    rules = (  # the first that holds decides
        (second & flagged, np.nan, "a second death of one patient: outcome unknown"),
        (too_late | second, np.nan, "began after the patient's death: outcome unknown"),
        (inside & alive, 1, "a live discharge, but a death dated within the stay: died"),
        (inside, 1, ""),
        (flagged & dated, 1, "discharged dead, but the death is dated later: died in the stay"),
        (flagged, 1, "discharged dead, with no time of death: died"),
        (running, np.nan, "still in hospital: outcome unknown"),
        (unplaced & ~alive, np.nan, UNPLACED),
        (survived, 0, ""),
    )
    rule = np.select([holds for holds, _, _ in rules], range(len(rules)), len(rules))
    counts = np.bincount(rule, minlength=len(rules)).tolist()
    notes = Counter({note: count for (_, _, note), count in zip(rules, counts, strict=False) if note})
    redated = deaths.time // DAY > deaths.first(deaths.patient_id, deaths.time) // DAY
    notes["its patient has two dates of death: the first stands"] = int(
        np.asarray(pc.is_in(patient, deaths.patient_id.filter(redated))).sum()
    )
    return np.array([*(value for _, value, _ in rules), np.nan])[rule], +notes


def patient_deaths(patient_id: pa.Array, stays: pa.Table | None, deaths: Deaths) -> np.ndarray:
    """Whether each patient ever died: 1, 0 or NaN. `stays["outcome"]` is death in the stay."""
    outcome = np.full(len(patient_id), 0.0 if deaths.shows_survival else np.nan)
    if stays is not None:
        own = stays["outcome"].to_numpy()
        for value, chosen in ((np.nan, np.isnan(own)), (1, own == 1)):
            outcome[np.asarray(pc.is_in(patient_id, stays["patient_id"].filter(chosen)))] = value
    outcome[deaths.lists(patient_id)] = 1
    return outcome


def _earliest(wanted: pa.Array, ids: pa.Array, times: np.ndarray) -> np.ndarray:
    """For each wanted id, the least of the times that `ids` has for it, or `NEVER`."""
    least, timed = np.full(len(ids) + 1, NEVER), times != NO_TIME
    np.minimum.at(least, np.asarray(pc.index_in(ids, ids))[timed], times[timed])
    return least[np.asarray(pc.index_in(wanted, ids).fill_null(-1))]

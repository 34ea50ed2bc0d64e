"""Measurements over steps: when a value turns abnormal, how long it stays so, and the grades so far."""

from typing import NamedTuple

import numpy as np

from phenoloom.core.cohort import Events
from phenoloom.core.ragged import owners
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare.grades import Reading, graded, keeps_last

# A value turns abnormal at this grade, and normal again only at 0, so that noise at a cut-off is no event.
ONSET_GRADE = 0.5


class Cells(NamedTuple):
    """Entries by stay, code of the vocabulary and step, each with one amount."""

    stay: np.ndarray
    code: np.ndarray
    step: np.ndarray
    amount: np.ndarray


def measured_cells(
    events: Events, lengths: np.ndarray, reading: Reading, vocabulary: Vocabulary
) -> tuple[Cells, Cells]:
    """The abnormal runs with their numbers of steps, and the grade of the values so far wherever it changes.

    A step's value is the mean of its rows. A run lasts until a step is measured as normal, or the stay ends.
    A value with no time of its own gives a run of 0 steps.
    """
    values, n_steps = reading.usable(events), int(lengths.max(initial=1))
    known = np.flatnonzero(~np.isnan(values))
    series = owners(events.offsets)[known] * len(vocabulary) + reading.slot[events.code[known]]
    keys, cell = np.unique(series * n_steps + events.first_step[known], return_inverse=True)
    sums, counts = np.bincount(cell, values[known]), np.bincount(cell)
    timed = np.bincount(cell, events.last_step[known] >= events.first_step[known]) > 0
    series, step = np.divmod(keys, n_steps)
    stay, slot = np.divmod(series, len(vocabulary))
    begins = np.diff(series, prepend=-1) != 0
    if keeps_last(vocabulary):
        last = np.zeros(len(keys), dtype=np.int64)
        np.maximum.at(last, cell, known)
        summaries = values[last]
    else:
        summaries = _running_sums(sums, begins) / _running_sums(counts, begins)

    runs, so_far = [], []
    for side in ("high", "low"):
        own = [i for i, grade in enumerate(vocabulary.grades) if grade and grade.side == side]
        code_of_slot = np.full(len(vocabulary), -1)
        code_of_slot[vocabulary.slots[own]] = own
        code = code_of_slot[slot]
        at = np.flatnonzero(code >= 0)
        grades = graded(summaries[at], code[at], vocabulary)
        changed = grades != np.where(begins[at], 0, np.roll(grades, 1))
        so_far.append(Cells(stay[at[changed]], code[at[changed]], step[at[changed]], grades[changed]))

        grades = graded(sums[at] / counts[at], code[at], vocabulary)
        abnormal = grades >= ONSET_GRADE
        facts = at[abnormal & ~timed[at]]
        runs.append(Cells(stay[facts], code[facts], step[facts], 0 * facts))
        decisive = (abnormal | (grades == 0)) & timed[at]
        at, abnormal = at[decisive], abnormal[decisive]
        turns = abnormal != (np.roll(abnormal, 1) & (np.diff(series[at], prepend=-1) == 0))
        at, abnormal = at[turns], abnormal[turns]
        ends = np.where(np.diff(series[at], append=-1) == 0, np.roll(step[at], -1), lengths[stay[at]])
        at, ends = at[abnormal], ends[abnormal]
        runs.append(Cells(stay[at], code[at], step[at], ends - step[at]))
    return _joined(runs), _joined(so_far)


def _running_sums(amounts: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """Sums that start again wherever `begins`, by doubling. One long `cumsum` would mix stays' rounding."""
    sums, places = amounts.astype(float), np.arange(len(amounts))
    depth, reach = places - np.maximum.accumulate(places * begins), 1
    while len(later := np.flatnonzero(depth >= reach)):
        sums[later] += sums[later - reach]
        reach *= 2
    return sums


def _joined(parts: list[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))

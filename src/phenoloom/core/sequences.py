"""The sparse patients x codes x steps tensor, with stays of any length."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.errors import InputError
from phenoloom.core.ragged import as_rows, offsets_of, owners, owners_at, take_rows


@dataclass(frozen=True, eq=False)
class Sequences:
    """Events by stay, code and step. Stay i owns the entries `offsets[i]:offsets[i + 1]`.

    Entries are sorted by code, then step. An entry whose value is NaN is a cell that was not observed;
    one whose code is `WHOLE_STEP` hides every code of its step.

    With `durations`, an entry is the start of an order that runs for that many steps. `untimed` holds what has
    no time of its own, such as age, each at the step from which it is known. It enters no phenotype.

    The codes marked in `graded` are sides of measurements. Their entries say when a value turned abnormal, and
    `grades` has the grade of the stay's values so far, on each step where that changes.

    `missing` is (stays, domains): true where a domain was not recorded. `domain_sizes` counts each one's codes.
    """

    WHOLE_STEP = -1

    offsets: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    values: np.ndarray
    lengths: np.ndarray
    n_codes: int
    durations: np.ndarray | None = None
    untimed: "Sequences | None" = None
    grades: "Sequences | None" = None
    graded: np.ndarray | None = None
    missing: np.ndarray | None = None
    domain_sizes: tuple[int, ...] = ()

    @classmethod
    def from_events(
        cls, stays: Any, codes: Any, steps: Any, *, lengths: Any, n_codes: int, values: Any = None
    ) -> "Sequences":
        """From one entry an event. Without `values` a cell is 0 or 1; with them, repeats are summed."""
        lengths = np.asarray(lengths, dtype=np.int32)
        if (lengths < 1).any():
            raise InputError(f"patient {np.argmin(lengths)} has no steps; a stay needs at least one")
        stays, codes, steps = (np.asarray(index, dtype=np.int64) for index in (stays, codes, steps))
        amounts = np.ones(len(stays)) if values is None else np.asarray(values, dtype=np.float64)
        if not stays.shape == codes.shape == steps.shape == amounts.shape:
            raise InputError("stays, codes, steps and values must be equally long")

        def refuse(faulty: np.ndarray, fault: str) -> None:
            if faulty.any():
                at = np.argmax(faulty)
                cell = f"patient {stays[at]}, code {codes[at]}, step {steps[at]}"
                raise InputError(f"{cell}: {fault.format(amounts[at])}")

        refuse((stays < 0) | (stays >= len(lengths)), f"there are only {len(lengths)} patients")
        refuse((codes < 0) | (codes >= n_codes), f"there are only {n_codes} codes")
        refuse((steps < 0) | (steps >= lengths[stays]), "the step lies outside the stay")
        refuse(~np.isfinite(amounts) | (amounts < 0), "{:g} is not a finite, non-negative value")
        present = amounts > 0
        merged = cls._merge(
            stays[present], codes[present], steps[present], amounts[present], lengths, n_codes
        )
        if values is None:
            merged.values[:] = 1
        return merged

    @classmethod
    def from_arrays(cls, stays: Iterable[Any], mask: Iterable[Any] | None = None) -> "Sequences":
        """From a (patients, codes, steps) array, or a list of (codes, steps) arrays, dense or sparse.

        `mask` holds, for each stay, True where it was observed: one flag a step, or one a cell.
        """
        if isinstance(stays, np.ndarray) and stays.ndim == 3 and stays.size and mask is None:
            whole = cls._from_dense(stays)
            # A faulty value goes on to the slow way, which names it.
            if np.isfinite(whole.values).all() and (whole.values > 0).all():
                return whole
        matrices = [stay if sparse.issparse(stay) else np.asarray(stay) for stay in stays]
        if not matrices:
            raise InputError("there are no patients")
        masks = [None] * len(matrices) if mask is None else list(mask)
        if len(masks) != len(matrices):
            raise InputError(f"the mask has {len(masks)} patients, and the data {len(matrices)}")
        events, hidden = [], []
        for patient, (matrix, observed) in enumerate(zip(matrices, masks, strict=True)):
            if matrix.ndim != 2 or matrix.shape[0] != matrices[0].shape[0]:
                raise InputError(
                    f"patient {patient} has shape {matrix.shape}; all need (codes, steps), with equal codes"
                )
            code, step, value = _entries(matrix)
            if observed is not None:
                observed = np.asarray(observed, dtype=bool)
                if observed.shape not in (matrix.shape, matrix.shape[1:]):
                    raise InputError(
                        f"patient {patient}: a mask of {observed.shape} for data of {matrix.shape}"
                    )
                seen = np.broadcast_to(observed, matrix.shape)[code, step]
                code, step, value = code[seen], step[seen], value[seen]
                rows, columns = np.nonzero(~np.atleast_2d(observed))
                rows = rows if observed.ndim == 2 else np.full(len(rows), cls.WHOLE_STEP)
                hidden.append((np.full(len(rows), patient), rows, columns))
            events.append((np.full(len(code), patient), code, step, value))
        *cells, values = map(np.concatenate, zip(*events, strict=True))
        lengths = np.array([matrix.shape[1] for matrix in matrices])
        built = cls.from_events(*cells, values=values, lengths=lengths, n_codes=matrices[0].shape[0])
        return built.hide(*map(np.concatenate, zip(*hidden, strict=True))) if hidden else built

    @classmethod
    def _from_dense(cls, array: np.ndarray) -> "Sequences":
        """Its cells already lie in the order of the entries."""
        n_stays, n_codes, n_steps = array.shape
        flat = np.flatnonzero(array != 0)  # quicker than on the values
        offsets = np.searchsorted(flat, np.arange(n_stays + 1) * (n_codes * n_steps))
        lines = flat // n_steps
        codes, steps = lines - lines // n_codes * n_codes, flat - lines * n_steps  # quicker than divmod
        values, lengths = array.take(flat).astype(np.float32), np.full(n_stays, n_steps, dtype=np.int32)
        return cls(offsets, codes.astype(np.int32), steps.astype(np.int32), values, lengths, n_codes)

    @classmethod
    def _merge(
        cls,
        stays: np.ndarray,
        codes: np.ndarray,
        steps: np.ndarray,
        values: np.ndarray,
        lengths: np.ndarray,
        n_codes: int,
    ) -> "Sequences":
        keys = _keys(stays, codes, steps, lengths, n_codes)
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        totals = np.add.reduceat(values[order], firsts).astype(np.float32)
        kept = order[firsts]
        offsets = offsets_of(np.bincount(stays[kept], minlength=len(lengths)))
        return cls(
            offsets, codes[kept].astype(np.int32), steps[kept].astype(np.int32), totals, lengths, n_codes
        )

    def hide(self, stays: np.ndarray, codes: np.ndarray, steps: np.ndarray) -> "Sequences":
        """A copy in which the given cells count as not observed."""
        mine = (self.stays, self.codes, self.steps, self.values)
        theirs = (stays, codes, steps, np.full(len(stays), np.nan))
        stays, codes, steps, values = (np.concatenate(pair) for pair in zip(mine, theirs, strict=True))
        slots = offsets_of(self.lengths)[stays] + steps
        whole = codes == self.WHOLE_STEP
        kept = whole | ~np.isin(slots, slots[whole])
        return self._merge(stays[kept], codes[kept], steps[kept], values[kept], self.lengths, self.n_codes)

    def first(self, n_steps: int | np.ndarray) -> "Sequences":
        """Each stay up to `n_steps` steps."""
        lengths = np.minimum(self.lengths, n_steps).astype(np.int32)
        kept = np.flatnonzero(self.steps < self._for_each_entry(lengths))
        early = self._entries_at(kept, np.searchsorted(kept, self.offsets), lengths)
        if early.durations is not None:
            np.minimum(early.durations, early._for_each_entry(lengths) - early.steps, out=early.durations)
        return self._with_parts(early, lambda part: part.first(n_steps))

    def starts(self) -> "Sequences":
        """Only the first step of each run of a code, with `durations`. A repeat on the next step is the same run."""
        if self.durations is not None:
            return self
        events = self.values > 0
        continues = np.zeros(len(events), dtype=bool)
        continues[1:] = events[1:] & events[:-1] & (np.diff(self.steps) == 1) & (np.diff(self.codes) == 0)
        continues[self.offsets[self.offsets < len(events)]] = False
        kept = np.flatnonzero(~continues)
        firsts = self._entries_at(kept, np.searchsorted(kept, self.offsets), self.lengths)
        durations = np.diff(kept, append=len(events)).astype(np.int32)
        return self._with_parts(replace(firsts, durations=durations), lambda part: part)

    def last_grades(self) -> sparse.csr_array:
        """(stays, codes): each measurement's grade over all the steps."""
        if (grades := self.grades) is None:
            return sparse.csr_array((len(self), self.n_codes), dtype=np.float32)
        stays = grades.stays
        last = (np.diff(stays * self.n_codes + grades.codes, append=-1) != 0) & (grades.values > 0)
        cells = stays[last], grades.codes[last]
        return sparse.csr_array((grades.values[last], cells), (len(self), self.n_codes))

    def _with_parts(self, events: "Sequences", cut: Callable[["Sequences"], "Sequences"]) -> "Sequences":
        """`events`, with our `untimed` and `grades` cut in the same way."""
        untimed, grades = (None if part is None else cut(part) for part in (self.untimed, self.grades))
        return replace(
            events,
            untimed=untimed,
            grades=grades,
            graded=self.graded,
            missing=self.missing,
            domain_sizes=self.domain_sizes,
        )

    def _entries_at(self, at: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> "Sequences":
        durations = None if self.durations is None else self.durations[at]
        return Sequences(
            offsets, self.codes[at], self.steps[at], self.values[at], lengths, self.n_codes, durations
        )

    def by_step(self) -> sparse.csr_array:
        """(all steps of all stays, codes): 1 for each event."""
        events, slots = self.values > 0, offsets_of(self.lengths)
        cells = (self._for_each_entry(slots[:-1]) + self.steps)[events], self.codes[events]
        return sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), (slots[-1], self.n_codes))

    def running_at_end(self) -> np.ndarray:
        """(stays, codes): whether each code is present on the stay's last step, wherever it started."""
        ends = self.steps + (1 if self.durations is None else self.durations)
        chosen = np.flatnonzero((ends >= self._for_each_entry(self.lengths)) & (self.values > 0))
        running = np.zeros((len(self), self.n_codes), dtype=bool)
        running[owners_at(self.offsets, chosen), self.codes[chosen]] = True
        return running

    def at(self, stays: np.ndarray, codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The values of single cells: NaN where hidden, and 0 where empty or outside the stay."""
        keys = _keys(self.stays, self.codes, self.steps, self.lengths, self.n_codes)
        keys, values = np.append(keys, np.iinfo(np.int64).max), np.append(self.values, 0)

        def find(codes: np.ndarray | int) -> np.ndarray:
            wanted = _keys(stays, codes, steps, self.lengths, self.n_codes)
            places = np.searchsorted(keys, wanted)
            return np.where(
                (keys[places] == wanted) & (steps >= 0) & (steps < self.lengths[stays]), values[places], 0
            )

        return find(codes) + find(self.WHOLE_STEP)

    def column(self, steps: np.ndarray) -> np.ndarray:
        """(stays, codes): one step of each stay, with NaN where it was not observed."""
        chosen = np.flatnonzero(self.steps == self._for_each_entry(steps))
        stays, codes = owners_at(self.offsets, chosen), self.codes[chosen]
        column = np.zeros((len(self), self.n_codes), dtype=np.float32)
        column[stays, codes] = self.values[chosen]
        column[stays[codes == self.WHOLE_STEP]] = np.nan
        return column

    def _for_each_entry(self, of_stays: np.ndarray) -> np.ndarray:
        return np.repeat(of_stays.astype(np.int32), np.diff(self.offsets))

    @property
    def stays(self) -> np.ndarray:
        """The stay of each entry."""
        return owners(self.offsets)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.n_codes, int(self.lengths.max(initial=0))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, key: object) -> "Sequences":
        rows = as_rows(key, len(self))
        offsets, at = take_rows(self.offsets, rows)
        chosen = self._entries_at(at, offsets, self.lengths[rows])
        missing = None if self.missing is None else self.missing[rows]
        return replace(self._with_parts(chosen, lambda part: part[rows]), missing=missing)

    def __repr__(self) -> str:
        return f"Sequences({len(self)} stays, {self.n_codes} codes, {int((self.values > 0).sum())} events)"

    def to_arrays(self) -> list[np.ndarray]:
        """A dense (codes, steps) array a stay, with NaN where nothing was observed."""
        arrays = []
        for length, begin, end in zip(self.lengths, self.offsets[:-1], self.offsets[1:], strict=True):
            codes, steps = self.codes[begin:end], self.steps[begin:end]
            array = np.zeros((self.n_codes, length), dtype=np.float32)
            array[codes, steps] = self.values[begin:end]
            array[:, steps[codes == self.WHOLE_STEP]] = np.nan
            arrays.append(array)
        return arrays


def _keys(stays: np.ndarray, codes: Any, steps: np.ndarray, lengths: np.ndarray, n_codes: int) -> np.ndarray:
    """One number a cell, in the order of the entries."""
    return (stays.astype(np.int64, copy=False) * (n_codes + 1) + codes + 1) * int(
        lengths.max(initial=1)
    ) + steps


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if sparse.issparse(matrix):
        return sparse.find(matrix)
    codes, steps = np.nonzero(matrix)
    return codes, steps, matrix[codes, steps]


def as_sequences(X: Any, mask: Any = None) -> Sequences:
    """Whatever a temporal model accepts, as `Sequences`."""
    if not isinstance(X, Sequences):
        return Sequences.from_arrays(X, mask)
    if mask is not None:
        raise InputError("a mask goes with arrays; to hide cells of a Sequences, use its hide method")
    return X

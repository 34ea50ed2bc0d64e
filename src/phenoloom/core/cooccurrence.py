"""The patients x codes x codes tensor, held without ever being built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.errors import InputError
from phenoloom.core.ragged import as_rows, offsets_of, owners, owners_at, take_rows

LARGEST_COUNT = 1e12
_TERMS_AT_ONCE = 20_000  # bounds the 64-bit copies
_SINGLE_CELLS_MASKED = (
    "the static models cannot leave out single masked cells: mask a patient's whole row of a domain, "
    "or count the cells as absent with .filled(0)"
)


@dataclass(frozen=True, eq=False, repr=False)
class Cooccurrence:
    """Counts of codes that occur together: one mode of patients, and one or more modes of codes.

    A patient's slice is a sum of *terms* that share no cell. A term is the outer product of one row of each
    matrix in `modes`, and patient i owns the terms `offsets[i]:offsets[i + 1]`. Build one with
    `from_matrices` (one term a patient) or `from_coo` (one term a fibre).

    `missing` is (patients, modes): true where the mode was not recorded, which is not the same as no codes.
    `code_names` holds the column names of the modes that came as data frames. `graded` is empty, or says
    of each mode whether it holds grades from 0 to 1.
    """

    modes: tuple[sparse.csr_array, ...]
    offsets: np.ndarray
    missing: np.ndarray | None = None
    code_names: tuple[list[str], ...] = ()
    graded: tuple[bool, ...] = ()

    @classmethod
    def from_matrices(cls, *matrices: Any, missing: Any = None, graded: Any = None) -> "Cooccurrence":
        """From one (patients, codes) matrix a domain, sparse or dense.

        `missing` is (patients, domains), true where a patient's domain was not recorded. A row that is masked
        whole says the same. `graded` has one boolean a domain: true if its cells are grades from 0 to 1, each
        of which counts as that share of a code.
        """
        if not matrices:
            raise InputError("give at least one patients x codes matrix")
        modes = tuple(_as_counts(matrix, mode) for mode, matrix in enumerate(matrices))
        heights = [matrix.shape[0] for matrix in modes]
        if len(set(heights)) > 1:
            raise InputError(f"the matrices must have one row for each patient, but have {heights} rows")
        names = tuple(list(map(str, getattr(matrix, "columns", ()))) for matrix in matrices)
        missing = _missing_modes(missing, matrices, modes)
        return cls(modes, np.arange(heights[0] + 1), missing, names, _graded_modes(graded, modes))

    @classmethod
    def from_coo(cls, coords: Any, values: Any, shape: Sequence[int]) -> "Cooccurrence":
        """From any sparse tensor. `coords` is (non-zeros, modes), patients first; repeats are summed."""
        coords, values = _checked_cells(coords, values, shape)
        if len(shape) == 2:
            return cls.from_matrices(sparse.coo_array((values, tuple(coords.T)), shape=tuple(shape)))
        order = np.lexsort(coords.T[::-1])
        coords, values = coords[order], values[order]
        begins = np.ones(len(coords), dtype=bool)
        begins[1:] = (coords[1:, :-1] != coords[:-1, :-1]).any(axis=1)
        heads = coords[begins]
        last = sparse.coo_array((values, (np.cumsum(begins) - 1, coords[:, -1])), (len(heads), shape[-1]))
        leading = [_one_hot(heads[:, m], np.ones(len(heads)), shape[m]) for m in range(1, len(shape) - 1)]
        offsets = offsets_of(np.bincount(heads[:, 0], minlength=shape[0]))
        return cls((*leading, _compact(sparse.csr_array(last))), offsets)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *(matrix.shape[1] for matrix in self.modes))

    @property
    def nnz(self) -> int:
        """The number of non-zero cells that the tensor would have."""
        return int(np.prod([np.diff(matrix.indptr) for matrix in self.modes], axis=0, dtype=float).sum())

    @property
    def one_term_each(self) -> bool:
        return bool((np.diff(self.offsets) == 1).all())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"Cooccurrence(shape={self.shape}, nnz={self.nnz})"

    def __getitem__(self, key: Any) -> "Cooccurrence":
        rows: slice | np.ndarray
        if isinstance(key, slice) and key.step is None:  # cutting blocks must not cost a pass over everyone
            begin, end, _ = key.indices(len(self))
            offsets = self.offsets[begin : max(begin, end) + 1]
            modes = tuple(_run_of_rows(matrix, offsets[0], offsets[-1]) for matrix in self.modes)
            rows, offsets = key, offsets - offsets[0]
        else:
            rows = as_rows(key, len(self))
            offsets, terms = take_rows(self.offsets, rows)
            modes = tuple(_compact(matrix[terms]) for matrix in self.modes)
        return Cooccurrence(
            modes, offsets, None if self.missing is None else self.missing[rows], self.code_names, self.graded
        )

    def squared_norms(self) -> np.ndarray:
        """The sum of the squares of each patient's cells."""
        by_term = np.ones(self.offsets[-1])
        for begin in range(0, len(by_term), _TERMS_AT_ONCE):
            end = min(begin + _TERMS_AT_ONCE, len(by_term))
            for matrix in self.modes:
                part = _run_of_rows(matrix, begin, end)
                part.data = np.square(part.data, dtype=np.float64)
                by_term[begin:end] *= part.sum(axis=1)
        return np.bincount(owners(self.offsets), by_term, len(self))

    def squared_norm(self) -> float:
        """The sum of the squares of all cells."""
        return float(self.squared_norms().sum())

    def patients_by_code(self) -> np.ndarray:
        """How many patients have each code, with the modes side by side."""
        counts = np.zeros(sum(self.shape[1:]), dtype=np.int64)
        for begin in range(0, len(self), _TERMS_AT_ONCE):
            part = self[begin : begin + _TERMS_AT_ONCE]
            matrices = part.modes if part.one_term_each else [part.presence()]
            counts += np.concatenate(
                [np.bincount(each.indices, minlength=each.shape[1]) for each in matrices]
            )
        return counts

    def by_patient(self) -> sparse.csr_array:
        """The (patients, terms) matrix that adds up each patient's terms."""
        n_terms = self.offsets[-1]
        parts = (np.ones(n_terms, dtype=np.float32), np.arange(n_terms), self.offsets)
        return _compact(sparse.csr_array(parts, shape=(len(self), n_terms)))

    def presence(self) -> sparse.csr_array:
        """Ones for the codes that each patient has, with the modes side by side: (patients, all codes).

        A graded mode keeps its grades.
        """
        joined = sparse.hstack(self.modes, format="csr")
        if not self.one_term_each:
            joined = self.by_patient() @ joined
        if self.graded:
            joined.data = np.where(np.repeat(self.graded, self.shape[1:])[joined.indices], joined.data, 1)
        else:
            joined.data = np.ones_like(joined.data)
        return _compact(joined)

    def fibres(self) -> "Cooccurrence":
        """The same tensor with one code a term in every mode but the last, which lists all its cells."""
        modes, patients = list(self.modes), owners(self.offsets)
        for m in range(len(modes) - 1):
            split = modes[m]
            terms = owners(split.indptr)
            modes = [matrix[terms] if other != m else matrix for other, matrix in enumerate(modes)]
            modes[m], patients = _one_hot(split.indices, np.ones(split.nnz), split.shape[1]), patients[terms]
            modes[-1].data *= np.repeat(split.data, np.diff(modes[-1].indptr))
        offsets = offsets_of(np.bincount(patients, minlength=len(self)))
        return Cooccurrence(tuple(map(_compact, modes)), offsets)

    def to_coo(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (non-zeros, modes) and values of the tensor's cells, for other libraries."""
        fibres = self.fibres()
        *leading, last = fibres.modes
        terms = owners(last.indptr)
        columns = [
            owners(fibres.offsets)[terms],
            *(matrix.indices[terms] for matrix in leading),
            last.indices,
        ]
        return np.column_stack(columns), last.data.copy()


def as_cooccurrence(X: Any) -> Cooccurrence:
    """Take a `Cooccurrence`, one patients x codes matrix, or a dense tensor with patients first."""
    if isinstance(X, Cooccurrence):
        return X
    if isinstance(X, list | tuple | dict):
        raise InputError("join the domains first: Cooccurrence.from_matrices(diagnoses, drugs)")
    if np.ndim(X) > 2:
        tensor = sparse.coo_array(X if sparse.issparse(X) else _unmasked(X))
        return Cooccurrence.from_coo(np.column_stack(tensor.coords), tensor.data, tensor.shape)
    return Cooccurrence.from_matrices(X)


def _unmasked(cells: Any) -> Any:
    if np.ma.is_masked(cells):
        raise InputError(_SINGLE_CELLS_MASKED)
    return np.ma.getdata(cells) if np.ma.isMaskedArray(cells) else cells


def _missing_modes(
    missing: Any, matrices: Sequence[Any], modes: Sequence[sparse.csr_array]
) -> np.ndarray | None:
    shape = modes[0].shape[0], len(modes)
    if missing is not None and np.shape(missing) != shape:
        raise InputError(f"missing must be patients x domains, {shape}, but has shape {np.shape(missing)}")
    missing = np.zeros(shape, dtype=bool) if missing is None else np.array(missing, dtype=bool)
    for mode, (matrix, counts) in enumerate(zip(matrices, modes, strict=True)):
        if np.ma.is_masked(matrix):
            if (matrix.mask.any(axis=1) != matrix.mask.all(axis=1)).any():
                raise InputError(_SINGLE_CELLS_MASKED)
            missing[:, mode] |= matrix.mask[:, 0]
        if (both := missing[:, mode] & (np.diff(counts.indptr) > 0)).any():
            raise InputError(
                f"patient {both.argmax()} has codes in matrix {mode}, which is marked as missing"
            )
    return missing if missing.any() else None


def _graded_modes(graded: Any, modes: Sequence[sparse.csr_array]) -> tuple[bool, ...]:
    if graded is None:
        return ()
    flags = np.asarray(graded)
    if flags.shape != (len(modes),) or flags.dtype != bool:
        raise InputError(f"graded must be one True or False for each of the {len(modes)} matrices")
    for mode in np.flatnonzero(flags).tolist():
        if (largest := modes[mode].data.max(initial=0)) > 1:
            raise InputError(f"grades must lie between 0 and 1, but matrix {mode} holds {largest:g}")
    return tuple(flags.tolist()) if flags.any() else ()


def _compact(matrix: sparse.csr_array) -> sparse.csr_array:
    """Give the matrix the one set of types that the kernels are compiled for."""
    matrix.data = matrix.data.astype(np.float32, copy=False)
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    matrix.sort_indices()
    return matrix


def _run_of_rows(matrix: sparse.csr_array, begin: int, end: int) -> sparse.csr_array:
    """Consecutive rows that share the matrix's memory, which SciPy's constructor would not let them do."""
    entries = slice(matrix.indptr[begin], matrix.indptr[end])
    rows = sparse.csr_array((end - begin, matrix.shape[1]), dtype=np.float32)
    rows.data, rows.indices = matrix.data[entries], matrix.indices[entries]
    rows.indptr = matrix.indptr[begin : end + 1] - matrix.indptr[begin]
    return rows


def _one_hot(codes: np.ndarray, values: np.ndarray, n_codes: int) -> sparse.csr_array:
    return _compact(sparse.csr_array((values, codes, np.arange(len(codes) + 1)), (len(codes), n_codes)))


def _first_bad_count(values: np.ndarray) -> int | None:
    bad = ~((values >= 0) & (values <= LARGEST_COUNT))
    return int(bad.argmax()) if bad.any() else None


def _bad_count(value: float, place: str) -> InputError:
    return InputError(f"counts must lie between 0 and {LARGEST_COUNT:g}, but {place} holds {value:g}")


def _as_counts(matrix: Any, mode: int) -> sparse.csr_array:
    try:
        if not sparse.issparse(matrix):
            matrix = np.ma.filled(matrix, 0) if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
            matrix = matrix if matrix.dtype.kind in "biu" else matrix.astype(np.float32, copy=False)
        counts = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        counts.check_format()
    except (TypeError, ValueError) as error:
        raise InputError(f"matrix {mode} is not a patients x codes matrix of numbers ({error})") from error
    if counts.ndim != 2 or counts.shape[1] == 0:
        raise InputError(f"matrix {mode} must be patients x codes, but has shape {counts.shape}")
    if (entry := _first_bad_count(counts.data)) is not None:
        patient = owners_at(counts.indptr, entry)
        raise _bad_count(
            counts.data[entry], f"patient {patient}, code {counts.indices[entry]} of matrix {mode}"
        )
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return _compact(counts)


def _checked_cells(coords: Any, values: Any, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Whole coordinates inside `shape`, and their values, without the zeros."""
    if len(shape) < 2 or not all(1 <= size < 2**31 for size in shape):
        raise InputError(f"shape must give the patients and at least one mode of codes, not {tuple(shape)}")
    values = _unmasked(values)
    try:
        coords, values = np.asarray(coords), np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"coords and values must be arrays of numbers ({error})") from error
    if values.ndim != 1 or coords.shape != (len(values), len(shape)):
        raise InputError(
            f"coords must be (non-zeros, {len(shape)}) with one value each, "
            f"but coords is {coords.shape} and values is {values.shape}"
        )
    if coords.dtype.kind not in "iu" and (coords.dtype.kind != "f" or (coords != np.floor(coords)).any()):
        raise InputError("coords must be whole numbers")

    def place(entry: int) -> str:
        return f"patient {coords[entry, 0]}, codes {coords[entry, 1:].tolist()}"

    outside = ((coords < 0) | (coords >= np.asarray(shape))).any(axis=1)
    if outside.any():
        raise InputError(f"{place(int(outside.argmax()))} lies outside the shape {tuple(shape)}")
    if (entry := _first_bad_count(values)) is not None:
        raise _bad_count(values[entry], place(entry))
    kept = values.astype(np.float32) > 0
    return coords[kept].astype(np.int32), values[kept]

"""Which codes are used alike: Word2Vec on time-ordered records, as in Kim et al. 2017."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.errors import InputError
from phenoloom.core.ragged import take_rows
from phenoloom.static.components import unit_rows

_ROWS_AT_ONCE = 512
_ENOUGH_EVENTS, _EVENTS_PER_CODE = 500_000, 200
_LONGEST_SENTENCE = 10_000  # gensim ignores what comes after


@dataclass(frozen=True)
class _Sentences:
    """The records as gensim reads them, made afresh for each epoch so that they are never all in memory."""

    offsets: np.ndarray
    codes: np.ndarray

    def __iter__(self) -> Iterator[list[str]]:
        for begin, end in zip(self.offsets, self.offsets[1:], strict=False):
            for first in range(begin, end, _LONGEST_SENTENCE):
                yield list(map(str, self.codes[first : min(end, first + _LONGEST_SENTENCE)].tolist()))


def code_similarities(
    offsets: Any, codes: Any, sizes: Sequence[int], seed: int = 0, *, vector_size: int = 500, window: int = 30
) -> list[sparse.csr_array]:
    """One sparse (codes, codes) similarity matrix a mode. The same seed gives the same matrices.

    Patient i's codes in time order are `codes[offsets[i]:offsets[i + 1]]`, as positions among all modes side
    by side; `sizes` holds each mode's number of codes. Each code keeps its log2(codes) nearest neighbours by
    cosine, and the result is made symmetric and scaled for a normalised cut (Eq. 8). From a million
    events on, evenly spaced patients stand for the rest.
    """
    try:
        from gensim.models import Word2Vec
    except ImportError as error:
        raise InputError(
            "learning which codes are alike needs gensim, which comes with phenoloom up to Python 3.13. "
            "Install gensim, use such a Python, or fit without similarity (--no-similarity)"
        ) from error

    offsets, codes = np.asarray(offsets), np.asarray(codes)
    if len(codes) and not 0 <= codes.min() <= codes.max() < sum(sizes):
        raise InputError(f"code positions must lie from 0 to {sum(sizes) - 1}")
    if (stride := len(codes) // max(_ENOUGH_EVENTS, _EVENTS_PER_CODE * sum(sizes))) > 1:
        offsets, entries = take_rows(offsets, np.arange(0, len(offsets) - 1, stride))
        codes = codes[entries]
    vectors = np.zeros((sum(sizes), vector_size))
    if len(codes):
        # One worker, since more would make the order of updates vary. Skip-gram, and no thinning of frequent
        # codes: in a vocabulary of a few hundred, nearly every code is frequent.
        settings = {"min_count": 1, "workers": 1, "sg": 1, "sample": 0, "epochs": _epochs(len(codes))}
        sentences = _Sentences(offsets, codes)
        learnt = Word2Vec(sentences, vector_size=vector_size, window=window, seed=seed, **settings).wv
        vectors[np.array(learnt.index_to_key, dtype=np.int64)] = learnt.vectors
    return [normalised_cut(_nearest(unit_rows(rows))) for rows in np.split(vectors, np.cumsum(sizes)[:-1])]


def _epochs(n_events: int) -> int:
    return int(np.clip(200_000 // n_events, 1, 5))


def _nearest(vectors: np.ndarray) -> sparse.csr_array:
    """Each row's largest positive cosines with other rows."""
    count = max(1, int(np.log2(len(vectors))))
    parts = []
    for begin in range(0, len(vectors), _ROWS_AT_ONCE):
        cosines = np.maximum(vectors[begin : begin + _ROWS_AT_ONCE] @ vectors.T, 0)
        np.fill_diagonal(cosines[:, begin:], 0)
        np.put_along_axis(cosines, np.argpartition(cosines, -count, axis=1)[:, :-count], 0, axis=1)
        parts.append(sparse.csr_array(cosines))
    return sparse.vstack(parts, format="csr")


def normalised_cut(similarity: Any) -> sparse.csr_array:
    """`D^-1/2 S D^-1/2` of the symmetric part S of a similarity matrix, where D holds the row sums."""
    matrix = sparse.csr_array(similarity, dtype=np.float64)
    matrix = (matrix + matrix.T) / 2
    degrees = matrix.sum(axis=1)
    scale = sparse.diags_array(1 / np.sqrt(np.where(degrees > 0, degrees, 1)))
    return sparse.csr_array(scale @ matrix @ scale)


def checked_similarities(similarity: Any, sizes: Sequence[int]) -> list[sparse.csr_array]:
    """One symmetric, non-negative matrix a mode, from the user's own. `None` gives an empty one."""
    if not isinstance(similarity, list | tuple) or len(similarity) != len(sizes):
        raise InputError(f"similarity must be a list of {len(sizes)} matrices, one a mode (None to skip one)")
    checked = []
    for mode, (given, size) in enumerate(zip(similarity, sizes, strict=True)):
        if given is not None and np.shape(given) != (size, size):
            raise InputError(f"similarity {mode} must be {size} x {size}, but has shape {np.shape(given)}")
        matrix = sparse.csr_array((size, size) if given is None else given, dtype=np.float64)
        if not np.isfinite(matrix.data).all():
            raise InputError(f"similarity {mode} holds NaN or an infinite value")
        matrix = matrix.maximum(0)
        checked.append(sparse.csr_array((matrix + matrix.T) / 2))
    return checked

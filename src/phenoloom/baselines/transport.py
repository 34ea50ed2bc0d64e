"""Unbalanced entropic transport between the fibres of a model and those of the data, along one mode."""

import numpy as np
from scipy import sparse

from phenoloom.core.ragged import owners
from phenoloom.engine.jit import kernel

_TINY = 1e-300


def cosine_costs(tensor: np.ndarray, mode: int) -> np.ndarray:
    """The cosine distance between the slices of a mode. An empty slice is at distance 1 from the others."""
    rows = np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)
    products = (rows @ rows.T).astype(np.float64)
    lengths = np.maximum(np.sqrt(np.diag(products)), 1e-30)
    costs = np.clip(1 - products / np.outer(lengths, lengths), 0, 1)
    np.fill_diagonal(costs, 0)
    return costs


class Transport:
    """The plans `diag(u) K diag(v)` of the fibres that hold a count. They are never formed.

    Each minimises `<C, T> + Σ T log T / rho + marginal · (KL(T1 | m) + KL(Tᵀ1 | x))`.
    v is zero wherever x is, so it is sparse, and it is kept as the start of the next call.
    """

    def __init__(self, tensor: np.ndarray, mode: int, costs: np.ndarray, marginal: float, rho: float) -> None:
        self._mode, self._marginal, self._rho = mode, marginal, rho
        fibres = np.moveaxis(tensor, mode, -1)
        self._filled = np.nonzero(fibres.any(axis=-1))
        self._v = sparse.csr_array(fibres[self._filled], dtype=np.float64)
        self._counts, self._fibres = self._v.data.copy(), owners(self._v.indptr)
        self._kernel = np.exp(-rho * costs - 1)

    def move(self, model: np.ndarray, arrivals: np.ndarray, n_steps: int) -> float:
        """Improve the plans, and add each one's `T1` to `arrivals`. Returns the dual of the mode's loss."""
        v, counts, stiffness = self._v, self._counts, self._marginal * self._rho
        masses = np.moveaxis(model, self._mode, -1)[self._filled]
        for step in range(n_steps + 1):
            reach = v @ self._kernel
            u = masses / np.maximum(reach, _TINY)
            u **= stiffness / (stiffness + 1)
            sent = np.multiply(u, reach, out=reach)
            wanted = np.bincount(self._fibres, counts * v.data ** (-1 / stiffness), len(masses))
            if step < n_steps:
                received = np.maximum(_at_entries(v.indptr, v.indices, u, self._kernel), _TINY)
                # Sinkhorn's steps are slow to find the total mass, which has a closed form.
                balance = np.clip(sent.sum(axis=1) / np.maximum(wanted, _TINY), 1e-3, 1e3)
                logs = np.log(counts / received) - stiffness / 2 * np.log(balance)[self._fibres]
                v.data = np.exp(np.clip(logs * stiffness / (stiffness + 1), -300, 300))
        np.moveaxis(arrivals, self._mode, -1)[self._filled] += sent
        unmoved = model.sum() + counts.sum() - sent.sum() - wanted.sum()
        return float(self._marginal * unmoved - sent.sum() / self._rho)


@kernel
def _at_entries(indptr: np.ndarray, indices: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The stored cells of `rows @ columns.T`, in float64: the plans' scales overflow float32."""
    out = np.empty(len(indices))
    for row in range(len(rows)):
        for entry in range(indptr[row], indptr[row + 1]):
            total = 0.0
            for i in range(rows.shape[1]):
                total += rows[row, i] * columns[indices[entry], i]
            out[entry] = total
    return out

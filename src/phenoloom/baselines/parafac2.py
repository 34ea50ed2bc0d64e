"""Non-negative PARAFAC2, fitted by TensorLy."""

from contextlib import suppress
from typing import Any

import numpy as np

from phenoloom.baselines.extra import require
from phenoloom.baselines.single_step import SingleStepModel
from phenoloom.baselines.steps import Steps
from phenoloom.core.errors import InputError

_STARTS = 20
_PROJECTION_ROUNDS = 20


class PARAFAC2(SingleStepModel):
    """`X_k ≈ Q_k H diag(s_k) Vᵀ` by least squares, with orthonormal Q_k and non-negative s_k and V.

    Pathways can be negative, and a membership is the length of a pathway.

    Parameters
    ----------
    n_components : the number of phenotypes, at most the number of codes
    max_iter, tol : TensorLy's limits. `loss_curve_` holds its relative error
    random_state : the seed
    """

    _max_cells = 50_000_000

    def __init__(
        self, n_components: int = 8, *, max_iter: int = 200, tol: float = 1e-5, random_state: Any = None
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _solve(self, steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[float]]:
        self._require("tol", at_least=1e-15)
        if self.n_components > (n_codes := steps.events.shape[1]):
            raise InputError(f"PARAFAC2 cannot find {self.n_components} phenotypes in {n_codes} codes")
        require("tensorly", "PARAFAC2")
        from tensorly.decomposition import parafac2

        rates = steps.events.sum(axis=0) / np.maximum(steps.offsets[-1] - steps.hidden.sum(axis=0), 1)
        filled = steps.events.toarray() + steps.hidden.toarray() * rates
        # TensorLy refuses a Q_k with fewer rows than columns, so short stays get empty steps.
        slices = [
            np.pad(stay.T, ((0, max(self.n_components - stay.shape[1], 0)), (0, 0))).astype(np.float64)
            for stay in steps.split(filled)
        ]
        limits = {"n_iter_max": self.max_iter, "tol": self.tol}
        for seed in rng.integers(2**31, size=_STARTS).tolist():
            # TensorLy stops when a phenotype dies, and its error at an exact fit can round to NaN.
            with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore"):
                (weights, (S, H, V), _), errors = parafac2(
                    slices,
                    self.n_components,
                    nn_modes=[0, 2],
                    random_state=seed,
                    return_errors=True,
                    **limits,
                )
                break
        else:
            raise InputError(f"PARAFAC2 lost a phenotype from each of {_STARTS} starts: lower the rank")
        lengths = np.linalg.norm(H, axis=0)
        self.shared_factor_ = H / np.where(lengths > 0, lengths, 1)
        return V, S * weights * lengths, np.nan_to_num(errors).tolist()

    def _project(self, steps: Steps, columns: np.ndarray) -> np.ndarray:
        """Alternate each stay's best Q_k and its best s_k, refilling hidden cells from the model."""
        H, gram, rank = self.shared_factor_, columns.T @ columns, columns.shape[1]
        seen, hidden = steps.events @ columns, steps.hidden.tocoo()
        rows, codes = hidden.coords
        hidden.data = self.code_rates_[codes]
        scales = np.tile(1 / np.maximum(np.sqrt(np.diag(gram)), 1e-12), (len(steps), 1))
        pathways = np.zeros(seen.shape)
        for _ in range(_PROJECTION_ROUNDS):
            scores = seen + hidden @ columns
            for group in steps.of_equal_length:
                stays = steps.stays[group[:, 0]]
                left, singular, right = np.linalg.svd(
                    scores[group] * scales[stays, None] @ H.T, full_matrices=False
                )
                # A direction that the stay does not span would be arbitrary.
                B = left * (singular > 1e-9 * singular[:, :1])[:, None] @ right @ H
                curvature, target, own = B.mT @ B * gram, (B * scores[group]).sum(axis=1), scales[stays]
                for r in range(rank):
                    slope = target[:, r] - (curvature[:, r] * own).sum(axis=1)
                    own[:, r] = np.maximum(own[:, r] + slope / np.maximum(curvature[:, r, r], 1e-12), 0)
                scales[stays], pathways[group] = own, B * own[:, None]
            hidden.data = np.einsum("ir,ir->i", pathways[rows], columns[codes])
        return pathways

    def _memberships(self, steps: Steps, pathways: np.ndarray) -> np.ndarray:
        return np.sqrt(steps.by_stay(pathways**2))

"""What Rubik and Marble share: phenotypes beside one rank-one term for what all patients have."""

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.static.base import TensorModel
from phenoloom.static.components import Solution, unit_rows


class BiasedModel(TensorModel):
    """`bias_` holds one (codes,) array a mode, of length 1, or of zeros where there is no bias.

    A new patient gets a free weight on the bias, which is not among the memberships.
    """

    def _tensor_components(self) -> list[np.ndarray]:
        return [np.vstack(pair) for pair in zip(self.components_, self.bias_, strict=True)]

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        return self._project(workers, X, self._tensor_components())[:, :-1]

    def _split_off_bias(self, joined: Solution, threshold: float) -> Solution:
        """Keep the last component as the bias, and return the others without their entries under `threshold`.

        The rows may have any scale, which is the scale that the threshold applies to.
        """
        self.bias_ = [unit_rows(rows[-1:])[0] for rows in joined.components]
        kept = [np.where(rows[:-1] >= threshold, rows[:-1], 0) for rows in joined.components]
        weights = joined.weights[:-1] * np.prod([np.linalg.norm(rows, axis=1) for rows in kept], axis=0)
        if not np.isfinite(weights).all():
            raise InputError(f"{type(self).__name__} diverged: lower its penalties, or rescale the counts")
        return Solution(list(map(unit_rows, kept)), weights, joined.losses, joined.converged)

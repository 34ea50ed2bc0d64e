"""LogPar: logistic PARAFAC2 with a loss for positive and unlabelled cells."""

from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.baselines.single_step import SingleStepModel
from phenoloom.baselines.steps import Steps
from phenoloom.core.errors import InputError
from phenoloom.core.ragged import owners

_BOUNDS = 1e-4, 2.0  # of every factor's entries
_BATCH = 32  # stays, over which the authors clamp the loss and sum the smoothness
_NEARNESS = np.exp(-1 / 7)  # of two steps, read as days
_LEAST_CHANCE = 1e-6


class LogPar(SingleStepModel):
    """LogPar (Yin et al., KDD 2020): a cell is 1 with probability `tanh(U_k diag(s_k) Vᵀ / 2)`.

    It minimises `UnlabelledLoss`, a logistic loss in which a zero may be an unrecorded one, plus the
    penalties of `uniqueness` and `smoothness`.

    Parameters
    ----------
    n_components : the number of phenotypes
    prior : the assumed share of true positives, π. None takes the share of ones in the data
    uniqueness : μ_1, the weight of `|U_kᵀU_k - Φ|²`
    smoothness : μ_2, the weight of the changes of U_k from step to step
    learning_rate, max_iter : the first size and the number of Adam steps. A projection takes half as many
    random_state : the seed
    """

    _max_cells = 100_000_000

    def __init__(
        self,
        n_components: int = 8,
        *,
        prior: float | None = 0.005,
        uniqueness: float = 1e-5,
        smoothness: float = 1e-6,
        learning_rate: float = 0.5,
        max_iter: int = 200,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.uniqueness = uniqueness
        self.smoothness = smoothness
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.random_state = random_state

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return np.tanh(scores / 2)

    def _solve(self, steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[float]]:
        for name in ("uniqueness", "smoothness", "learning_rate"):
            self._require(name, at_least=0)
        if self.prior is not None:
            self._require("prior", at_least=1e-9, at_most=1)
        rank, (n_rows, n_codes), n_ones = self.n_components, steps.events.shape, steps.events.nnz
        n_zeros = max(n_rows * n_codes - steps.hidden.nnz - n_ones, 1)
        prior = self.prior or n_ones / (n_ones + n_zeros)
        self.cell_weights_ = len(steps) * np.array([prior / n_ones, 1 / n_zeros])
        loss = UnlabelledLoss(steps, self.cell_weights_, rng.permutation(len(steps)) // _BATCH)
        U, s, V = (_Adam(rng.random((size, rank))) for size in (n_rows, len(steps), n_codes))
        V.values *= min(1, 16 * prior / rank)  # the best constant prediction is the prior
        losses = []
        for rate in self._rates(self.max_iter):
            self.cross_product_ = _cross_products(steps, U.values).mean(axis=0)
            value, by_score, pathways = self._step(steps, loss, U, s, V.values, rate)
            V.step(by_score.T @ pathways, rate)
            losses.append(value / len(steps))
        return V.values, U.values * s.values[steps.stays], losses

    def _project(self, steps: Steps, columns: np.ndarray) -> np.ndarray:
        loss = UnlabelledLoss(steps, self.cell_weights_, np.arange(len(steps)))
        U, s = (_Adam(np.full((size, columns.shape[1]), 0.5)) for size in (steps.offsets[-1], len(steps)))
        for rate in self._rates(self.max_iter // 2 + 1):
            self._step(steps, loss, U, s, columns.astype(np.float32), rate)
        return (U.values * s.values[steps.stays]).astype(np.float64)

    def _rates(self, count: int) -> np.ndarray:
        return np.linspace(self.learning_rate, 0, count, endpoint=False, dtype=np.float32)

    def _step(
        self, steps: Steps, loss: "UnlabelledLoss", U: "_Adam", s: "_Adam", V: np.ndarray, rate: float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Move U and s. Returns the objective, its gradient in the scores, and the pathways before."""
        scales = s.values[steps.stays]
        pathways = U.values * scales
        value, by_score = loss(pathways @ V.T)
        by_pathway = by_score @ V
        penalty, by_penalty = penalties(
            steps, U.values, self.cross_product_, self.uniqueness, self.smoothness
        )
        s.step(steps.by_stay(by_pathway * U.values), rate)
        U.step(by_pathway * scales + by_penalty, rate)
        return value + penalty, by_score, pathways


class UnlabelledLoss:
    """A risk in which a zero is unlabelled. Its part for the negatives is clamped within each group."""

    def __init__(self, steps: Steps, cell_weights: np.ndarray, groups: np.ndarray) -> None:
        if (steps.events.data != 1).any():
            raise InputError(f"LogPar takes 0 or 1, not {steps.events.data[steps.events.data != 1][0]:g}")
        self._one, self._zero = cell_weights.tolist()
        self._ones, self._hidden = _cells(steps.events), _cells(steps.hidden)
        self._groups = groups[steps.stays]

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the direction in the scores that lowers it. `scores` is overwritten."""
        rows = self._ones[0]
        remainder = np.exp(-scores)
        chances = np.maximum((1 - remainder[self._ones]) / (1 + remainder[self._ones]), _LEAST_CHANCE)
        remainder += 1
        as_negative = np.add(scores, np.log(remainder / 2), out=scores)  # -log(1 - p)
        gradient = np.divide(self._zero, remainder, out=remainder)
        for cells in (as_negative, gradient):
            cells[self._hidden] = 0
            cells[self._ones] *= -self._one / self._zero
        negative = self._zero * np.bincount(self._groups, as_negative.sum(axis=1))
        # Where the risk of the negatives is below zero, the step raises it and does nothing else.
        sound = (negative >= 0)[self._groups]
        gradient *= np.where(sound, np.float32(1), np.float32(-0.5))[:, None]
        gradient[self._ones] -= sound[rows] * self._one * (1 - chances**2) / (2 * chances)
        return float(np.maximum(negative, 0).sum() - self._one * np.log(chances).sum()), gradient


def penalties(
    steps: Steps, U: np.ndarray, shared: np.ndarray, uniqueness: float, smoothness: float
) -> tuple[float, np.ndarray]:
    """The two penalties summed over stays, and their gradient in U."""
    excess = _cross_products(steps, U) - shared
    gradient = np.empty_like(U)
    for rows in steps.of_equal_length:
        gradient[rows] = 4 * uniqueness * U[rows] @ excess[steps.stays[rows[:, 0]]]
    changes = np.diff(U, axis=0) * (steps.positions[1:, None] > 0)
    weight = float(smoothness * _BATCH * _NEARNESS)
    gradient[1:] += weight * np.sign(changes)
    gradient[:-1] -= weight * np.sign(changes)
    return float(uniqueness * np.square(excess).sum() + weight * np.abs(changes).sum()), gradient


def _cross_products(steps: Steps, U: np.ndarray) -> np.ndarray:
    products = np.empty((len(steps), U.shape[1], U.shape[1]), dtype=U.dtype)
    for rows in steps.of_equal_length:
        products[steps.stays[rows[:, 0]]] = U[rows].mT @ U[rows]
    return products


def _cells(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    return owners(matrix.indptr), matrix.indices


class _Adam:
    """A factor that takes Adam steps on its logarithm. Plain steps, clipped at zero, kill most phenotypes."""

    def __init__(self, start: np.ndarray) -> None:
        self.values = start.astype(np.float32)
        self._mean, self._square, self._count = np.zeros_like(self.values), np.zeros_like(self.values), 0

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self._count += 1
        gradient = gradient * self.values
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient**2 - self._square)
        size = rate * (1 - 0.99**self._count) ** 0.5 / (1 - 0.9**self._count)
        self.values = np.clip(
            self.values * np.exp(-size * self._mean / (np.sqrt(self._square) + 1e-12)), *_BOUNDS
        )

"""SWIFT: non-negative CP of stays x steps x codes under a Wasserstein loss."""

from typing import Any

import numpy as np

from phenoloom.baselines.single_step import SingleStepModel
from phenoloom.baselines.steps import Steps
from phenoloom.baselines.transport import Transport, cosine_costs
from phenoloom.core.sequences import Sequences

_FLOOR = 1e-12
_PROJECTION_SWEEPS = 10


class SWIFT(SingleStepModel):
    """SWIFT (Afshar et al., AAAI 2021), written from its published outline and not checked against its code.

    It minimises the sum, over the three modes, of the entropic cost of unbalanced transport between the
    data's fibres and the model's.

    A stay's pathway is its loadings times profiles over the steps that all stays share. Moving mass
    between two stays, steps or codes costs the cosine distance between their slices of the training data.

    Parameters
    ----------
    n_components : the number of phenotypes
    marginal : λ, the price of mass that a plan creates or destroys
    rho : ρ, the inverse of the entropy's weight
    max_iter, transport_iter : the sweeps, and the transport steps in each, which go on from the last sweep's
    random_state : the seed
    """

    _max_cells = 25_000_000

    def __init__(
        self,
        n_components: int = 8,
        *,
        marginal: float = 1.0,
        rho: float = 50.0,
        max_iter: int = 50,
        transport_iter: int = 3,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.marginal = marginal
        self.rho = rho
        self.max_iter = max_iter
        self.transport_iter = transport_iter
        self.random_state = random_state

    def _cells(self, X: Sequences) -> int:
        """The padded tensor, or the largest matrix of costs. A projection has none between stays."""
        sizes = X.shape[hasattr(self, "components_") :]
        return max(int(np.prod(X.shape)), max(sizes) ** 2)

    def _solve(self, steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[float]]:
        self._require("marginal", at_least=1e-3, at_most=1e3)
        self._require("rho", at_least=1e-3, at_most=300)
        self._require("transport_iter", at_least=1, whole=True)
        tensor, observed = _padded(steps)
        costs = [cosine_costs(tensor, mode) for mode in range(3)]
        plans = [Transport(tensor, mode, costs[mode], self.marginal, self.rho) for mode in range(3)]
        factors = [rng.random((size, self.n_components)) for size in tensor.shape]
        factors[0] *= tensor.sum() / _model(factors, observed).sum()
        losses = [self._sweep(plans, factors, observed, range(3)) for _ in range(self.max_iter)]
        self.step_profiles_, self.step_costs_, self.code_costs_ = factors[1], costs[1], costs[2]
        return factors[2], factors[0][steps.stays] * factors[1][steps.positions], losses

    def _project(self, steps: Steps, columns: np.ndarray) -> np.ndarray:
        """No mass moves between new stays, so none depends on another. Late steps repeat the last."""
        tensor, observed = _padded(steps)
        known = np.minimum(np.arange(tensor.shape[1]), len(self.step_profiles_) - 1)
        costs = {1: self.step_costs_[np.ix_(known, known)], 2: self.code_costs_}
        plans = [Transport(tensor, mode, costs[mode], self.marginal, self.rho) for mode in costs]
        factors = [np.ones((len(steps), columns.shape[1])), self.step_profiles_[known], columns]
        for _ in range(_PROJECTION_SWEEPS):  # the Poisson fit is a cheap and close start
            _multiply(factors, 0, tensor, observed)
        for _ in range(_PROJECTION_SWEEPS):
            self._sweep(plans, factors, observed, [0])
        return factors[0][steps.stays] * factors[1][steps.positions]

    def _sweep(
        self, plans: list[Transport], factors: list[np.ndarray], observed: np.ndarray, modes: Any
    ) -> float:
        model, arrivals = _model(factors, observed), np.zeros(observed.shape)
        loss = sum(plan.move(model, arrivals, self.transport_iter) for plan in plans)
        arrivals /= len(plans)
        for mode in modes:
            _multiply(factors, mode, arrivals, observed)
        return loss


def _padded(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """(stays, steps, codes): the counts, and 1 for each cell that was observed."""
    tensor, observed = np.zeros((2, len(steps), steps.lengths.max(), steps.events.shape[1]))
    tensor[steps.stays, steps.positions] = steps.events.toarray()
    observed[steps.stays, steps.positions] = 1 - steps.hidden.toarray()
    return tensor, observed


def _model(factors: list[np.ndarray], observed: np.ndarray) -> np.ndarray:
    pathways = (factors[0][:, None] * factors[1]).reshape(-1, factors[0].shape[1])
    return ((pathways @ factors[2].T).reshape(observed.shape) + _FLOOR) * observed


def _multiply(factors: list[np.ndarray], mode: int, target: np.ndarray, observed: np.ndarray) -> None:
    """One multiplicative update of a factor, towards `target` under the Poisson loss."""
    others = [item for other, factor in enumerate(factors) if other != mode for item in (factor, [other, 3])]
    ratios = target / np.maximum(_model(factors, observed), _FLOOR)
    gains, exposure = (
        np.einsum(cells, [0, 1, 2], *others, [mode, 3], optimize=True) for cells in (ratios, observed)
    )
    factors[mode] = np.maximum(factors[mode] * gains / np.maximum(exposure, _FLOOR), _FLOOR)

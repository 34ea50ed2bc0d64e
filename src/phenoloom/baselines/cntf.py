"""CNTF with one mode of codes: Poisson factorisation of the steps, with an LSTM on the pathways."""

from typing import Any

import numpy as np

from phenoloom.baselines.extra import require
from phenoloom.baselines.single_step import SingleStepModel
from phenoloom.baselines.steps import Steps
from phenoloom.static.kernels import FLOOR, as_factor, multiply, multiply_transposed, observed_over_expected

_WARM_UP = 10  # epochs without the LSTM
_UPDATES = 3  # of the pathways and the phenotypes in an epoch
_PROJECTION_UPDATES = 100
_CURVATURE = 8  # a square has 2, but a step is both a target and an input of the LSTM


class CNTF(SingleStepModel):
    """CNTF (Yin et al., AAAI 2019). Over stays k of T steps, it minimises

        Σ_k [ Σ_cells (m - x log m) / T + beta · mean_t,r (w_t - LSTM(w_1 ... w_t-1))² ],     m = W Uᵀ

    Parameters
    ----------
    n_components : the number of phenotypes
    beta : the weight of the LSTM's error. Above 0 a fit needs torch; a fitted model never does
    hidden_size, n_layers, learning_rate, batch_size : of the LSTM and its Adam steps
    max_iter : the number of epochs. The LSTM joins after the tenth
    random_state : the seed
    """

    def __init__(
        self,
        n_components: int = 8,
        *,
        beta: float = 1.0,
        hidden_size: int = 200,
        n_layers: int = 2,
        learning_rate: float = 0.01,
        batch_size: int = 200,
        max_iter: int = 50,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.beta = beta
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state

    def _solve(self, steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[float]]:
        rank, events = self.n_components, steps.events
        foresight = self._foresight(steps, rng)
        columns, pathways = (as_factor(rng.random((size, rank))) for size in events.shape[::-1])
        shares = (1 / steps.lengths[steps.stays, None]).astype(np.float32)
        losses, error = [], 0.0
        stiffness = anchors = np.zeros_like(pathways)
        for epoch in range(self.max_iter):
            if foresight and epoch >= _WARM_UP:
                error, gradient = foresight.train(pathways[:, :rank])
                # The LSTM's error, as a parabola about the present pathways.
                stiffness = self.beta * _CURVATURE * foresight.weights / shares
                anchors = stiffness * pathways - self.beta * as_factor(gradient) / shares
            for _ in range(_UPDATES):
                _update_pathways(steps, pathways, columns, stiffness, anchors)
                weighted = pathways * shares
                explained = multiply_transposed(
                    events, weighted, observed_over_expected(events, pathways, columns)
                )
                columns *= explained / np.maximum(_exposure(weighted, steps.hidden.T @ weighted), FLOOR)
                # Otherwise the LSTM's error could be shrunk at will, by moving scale into the phenotypes.
                peaks = np.maximum(columns.max(axis=0), FLOOR)
                columns[:, :rank] = np.maximum(columns / peaks, FLOOR)[:, :rank]
                pathways *= peaks
            losses.append((_divergence(steps, pathways, columns, shares) + self.beta * error) / len(steps))
        return columns[:, :rank] * (columns[:, :rank] > FLOOR), pathways[:, :rank], losses

    def _foresight(self, steps: Steps, rng: np.random.Generator) -> Any:
        for name in ("hidden_size", "n_layers", "batch_size"):
            self._require(name, at_least=1, whole=True)
        self._require("beta", at_least=0)
        self._require("learning_rate", at_least=0)
        if not self.beta or steps.lengths.max() < 2:
            return None
        require("torch", "CNTF")
        from phenoloom.baselines.lstm import PathwayLSTM

        sizes = self.n_components, self.hidden_size, self.n_layers
        return PathwayLSTM(steps, *sizes, self.learning_rate, self.batch_size, rng)

    def _project(self, steps: Steps, columns: np.ndarray) -> np.ndarray:
        rank = columns.shape[1]
        columns, pathways = as_factor(columns), as_factor(np.ones((steps.offsets[-1], rank)))
        for _ in range(_PROJECTION_UPDATES):
            pathways *= _explained(steps, pathways, columns) / _pathway_exposure(steps, columns)
            pathways *= pathways > FLOOR
        return pathways[:, :rank].astype(np.float64)


def _exposure(factor: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    return factor.sum(axis=0) - hidden


def _pathway_exposure(steps: Steps, columns: np.ndarray) -> np.ndarray:
    """What one unit of each pathway entry adds to the observed cells of its step."""
    return np.maximum(_exposure(columns, multiply(steps.hidden, columns)), 1e-4)


def _explained(steps: Steps, pathways: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return multiply(steps.events, columns, observed_over_expected(steps.events, pathways, columns))


def _update_pathways(
    steps: Steps, pathways: np.ndarray, columns: np.ndarray, stiffness: np.ndarray, anchors: np.ndarray
) -> None:
    """Minimise `exposure·w - counts·log w + stiffness·w²/2 - anchors·w` for each entry w of the pathways."""
    counts = pathways * _explained(steps, pathways, columns)
    slope = _pathway_exposure(steps, columns) - anchors
    root = np.sqrt(slope**2 + 4 * stiffness * counts)
    best = np.where(
        slope > 0, 2 * counts / (root + np.abs(slope) + FLOOR), (root - slope) / (2 * stiffness + 1e-4)
    )
    pathways[:] = np.maximum(best, FLOOR) * (pathways > 0)


def _divergence(steps: Steps, pathways: np.ndarray, columns: np.ndarray, shares: np.ndarray) -> float:
    events = steps.events
    surprise = events.data * (np.log(observed_over_expected(events, pathways, columns)) - 1)
    mass = (shares * pathways * _pathway_exposure(steps, columns)).sum(dtype=np.float64)
    return float(mass + np.repeat(shares, np.diff(events.indptr)).astype(np.float64) @ surprise)

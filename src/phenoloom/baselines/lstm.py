"""CNTF's LSTM. This is the only module that imports torch."""

import numpy as np
import torch

from phenoloom.baselines.steps import Steps


class PathwayLSTM:
    """One LSTM for all stays, which predicts each step of a pathway from the steps before it."""

    def __init__(
        self,
        steps: Steps,
        rank: int,
        hidden_size: int,
        n_layers: int,
        learning_rate: float,
        batch_size: int,
        rng: np.random.Generator,
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**31)))
            self._lstm = torch.nn.LSTM(rank, hidden_size, n_layers, batch_first=True)
            self._output = torch.nn.Linear(hidden_size, rank)
            torch.nn.init.uniform_(self._output.weight, -0.1, 0.1)
            torch.nn.init.zeros_(self._output.bias)
        self._optimiser = torch.optim.Adam(
            [*self._lstm.parameters(), *self._output.parameters()], learning_rate
        )
        self._rng, lengths = rng, steps.lengths
        followers = np.maximum(lengths - 1, 1)[steps.stays]
        self.weights = (1 / (followers * rank)).astype(np.float32)[:, None]  # of each row's error
        stays = np.argsort(lengths, kind="stable")[(lengths < 2).sum() :]  # like lengths need little padding
        self._batches = []
        for batch in np.split(stays, range(batch_size, len(stays), batch_size)):
            positions = np.arange(lengths[batch].max())
            inside = positions < lengths[batch, None]
            self._batches.append((steps.offsets[batch, None] + positions * inside, inside))

    def train(self, pathways: np.ndarray) -> tuple[float, np.ndarray]:
        """Take one Adam step a batch. Returns the summed error, and its gradient in the pathways."""
        total, gradient = 0.0, np.zeros_like(pathways)
        for number in self._rng.permutation(len(self._batches)):
            rows, inside = self._batches[number]
            batch = torch.from_numpy(pathways[rows]).requires_grad_()
            foreseen = torch.relu(self._output(self._lstm(batch[:, :-1])[0]))
            weights = torch.from_numpy(self.weights[rows[:, 1:]] * inside[:, 1:, None])
            error = (weights * (batch[:, 1:] - foreseen) ** 2).sum()
            self._optimiser.zero_grad()
            error.backward()
            self._optimiser.step()
            total += error.item()
            gradient[rows[inside]] = np.asarray(batch.grad)[inside]
        return total, gradient

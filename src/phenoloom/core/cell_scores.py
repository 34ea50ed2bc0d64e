"""How well predicted probabilities tell present cells from absent ones."""

import numpy as np

_LEAST_PROBABILITY = 1e-6


def cell_scores(
    present: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """The mean log loss of a cell, and the average precision. Both are NaN where no cell is present."""
    from sklearn.metrics import average_precision_score

    if not present.any():
        return {"log_loss": float("nan"), "average_precision": float("nan")}
    chances = np.clip(predicted.astype(np.float64), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return {
        "log_loss": float(np.average(-np.log(np.where(present, chances, 1 - chances)), weights=weights)),
        "average_precision": float(average_precision_score(present, predicted, sample_weight=weights)),
    }

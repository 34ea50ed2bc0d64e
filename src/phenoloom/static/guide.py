"""The guide: a calibrated ridge logistic regression on all codes, which the phenotypes then learn to follow.

Labels enter `SupervisedCP` here and nowhere else. Every penalty is fitted on every inner fold at once, one
model a lane, so the whole cross-validation costs about as much as one fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import entr, expit, logit, softmax

from phenoloom.core.outcome import calibration, log_losses
from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.lanes import LANES, Lanes, aligned_zeros, load, log, maximum, minimum, store
from phenoloom.static.kernels import TILE, as_factor, clear, gather, multiply, scatter, whole
from phenoloom.static.lbfgs import dots, minimise_columns
from phenoloom.static.records import Records, Sample, per_spread, scoring

FOLDS = 5
# Prior variances of the log-odds that come from single codes, and from memberships.
_PRIORS = np.array(
    [
        *[(1e-4, 0.02), (1e-4, 0.4), (1e-4, 3)],
        *[(0.25, 0.05), (1, 0.05), (3, 0.05), (9, 0.05)],
        *[(0.1, 1), (0.5, 1), (2, 1), (8, 1), (40, 1)],
    ]
)
_WITHOUT_CODES = _PRIORS[:, 0] < 0.01
_N_MODELS = FOLDS * len(_PRIORS)
# Row f marks the lanes that train on fold f.
_TRAINS = as_factor(np.arange(FOLDS)[:, None] != np.arange(_N_MODELS) % FOLDS)
# Log-odds are tallied in narrow bins, so that calibrating them costs the same for any number of patients.
_BINS_PER_UNIT = 64
_BINS = np.arange(-20 * _BINS_PER_UNIT, 20 * _BINS_PER_UNIT + 1) / _BINS_PER_UNIT


@dataclass(frozen=True)
class Guide:
    code_weights: np.ndarray  # (codes,), in log-odds
    code_gain: float  # the share of the explained held-out deviance that memberships alone cannot reach
    rate: float  # the mean risk
    information: float  # the divergence of the risks from their mean, summed over the sample


def tally(log_odds: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The patients and the cases in each bin of log-odds: (2, bins)."""
    bins = np.rint((np.clip(log_odds, _BINS[0], _BINS[-1]) - _BINS[0]) * _BINS_PER_UNIT).astype(np.intp)
    return np.array([np.bincount(bins, weights, len(_BINS)) for weights in (None, y)])


def calibrate(tallies: np.ndarray) -> tuple[float, float, float]:
    """The slope and shift that calibrate tallied log-odds, and their loss afterwards."""
    used = tallies[0] > 0
    counts, rates = tallies[0, used], tallies[1, used] / tallies[0, used]
    slope, shift = calibration(_BINS[used], rates, counts)
    return slope, shift, float(counts @ log_losses(slope * _BINS[used] + shift, rates))


def _set_features(block: Records, weights: np.ndarray, thresholds: np.ndarray, scale: np.ndarray) -> None:
    """A one, the scaled memberships and the covariates, numbered on from the codes."""
    memberships = block.memberships(weights, thresholds)[:, : len(scale)] * scale
    dense = np.hstack([np.ones((len(memberships), 1)), memberships, block.covariates], dtype=np.float32)
    kept, n_codes = dense != 0, len(weights)
    numbers = np.broadcast_to(np.arange(n_codes, n_codes + dense.shape[1], dtype=np.int32), dense.shape)
    indptr = np.r_[0, kept.sum(axis=1).cumsum()].astype(np.int32)
    block.features = sparse.csr_array(
        (dense[kept], numbers[kept], indptr), (len(dense), n_codes + dense.shape[1])
    )


def _training_loss(block: Records, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    features, space = block.features, aligned_zeros(2 + len(models), TILE)
    inputs = *block.entries, features.indptr, features.indices, features.data
    _logistic(*inputs, block.y, block.folds, _TRAINS, models, space[:2], space[2:])
    return space[1], space[2:]


@inlined
def _exp(value: Lanes) -> Lanes:
    """To about five digits, and held between e^-30 and e^30."""
    z = minimum(maximum(value, -30), 30) * (1 / 64)
    power = 1 + z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720))))))
    for _ in range(6):
        power = power * power
    return power


@kernel
def _logistic(
    indptr: np.ndarray,
    codes: np.ndarray,
    ones: np.ndarray,
    feature_indptr: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    y: np.ndarray,
    folds: np.ndarray,
    trains: np.ndarray,
    models: np.ndarray,
    lines: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add each lane's loss to `lines[1]`, and its gradient. `lines[0]` is scratch."""
    zero = whole(0)
    for row in range(len(y)):
        if folds[row] < 0:
            continue
        begin, end, first, last = indptr[row], indptr[row + 1], feature_indptr[row], feature_indptr[row + 1]
        clear(lines, zero)
        gather(codes, ones, begin, end, models, lines, zero)
        gather(features, values, first, last, models, lines, zero)
        sign = 1 - 2 * y[row]
        for lane in range(0, TILE, LANES):
            # Against the label.
            odds = _exp(load(lines, lane) * sign) * load(trains, folds[row] * TILE + lane)
            store(lines, TILE + lane, load(lines, TILE + lane) + log(odds + 1))
            store(lines, lane, odds / (odds + 1) * sign)
        scatter(codes, ones, begin, end, lines, zero, gradient, zero)
        scatter(features, values, first, last, lines, zero, gradient, zero)


def _tally_held_out(block: Records, models: np.ndarray, blends: np.ndarray) -> tuple[np.ndarray]:
    """For each blend of the priors, the labelled patients' log-odds from the fold that left them out."""
    known = np.flatnonzero(block.folds >= 0)
    log_odds = (multiply(block.codes, models) + multiply(block.features, models))[:, :_N_MODELS]
    held_out = log_odds.reshape(-1, len(_PRIORS), FOLDS)[known, :, block.folds[known]]
    return (np.array([tally(blended, block.y[known]) for blended in blends @ held_out.T]),)


def _set_risks(block: Records, model: np.ndarray) -> tuple[float, float]:
    block.risks = expit(block.codes @ model[: block.codes.shape[1]] + block.features @ model)
    block.features = block.features[:0]
    return block.risks.sum(), (entr(block.risks) + entr(1 - block.risks)).sum()


def fit_guide(
    sample: Sample,
    labelled: Sequence[Records],
    phenotypes: np.ndarray,
    thresholds: np.ndarray,
    y: np.ndarray,
    n_covariates: int,
) -> Guide:
    """Fit on the `labelled` blocks' codes, memberships and covariates, and give the sample its risks."""
    workers, (rank, n_codes) = sample.workers, phenotypes.shape
    mean, spread = sample.mean_and_spread(phenotypes, thresholds)
    for blocks in [labelled] if labelled is sample.blocks else [labelled, sample.blocks]:
        workers.map(
            _set_features, blocks, *scoring(phenotypes, thresholds), per_spread(spread).astype(np.float32)
        )

    # Rows are the codes, the intercept, the memberships and the covariates; columns are the models.
    variances = sample.frequencies * (1 - sample.frequencies)
    means = np.r_[sample.frequencies, 0, mean * per_spread(spread), np.zeros(n_covariates)].astype(np.float32)
    precision = np.ones((len(means), TILE), dtype=np.float32)
    code_prior, membership_prior = np.repeat(_PRIORS, FOLDS, axis=0).T
    precision[:n_codes, :_N_MODELS] = max(variances.sum(), 0.1) / code_prior
    precision[n_codes] = 0.1
    precision[n_codes + 1 :][:rank, :_N_MODELS] = rank / membership_prior
    base = float(np.nanmean(y))
    certainty = np.count_nonzero(~np.isnan(y)) * base * (1 - base)
    curvature = precision + np.r_[variances, np.ones(len(means) - n_codes)][:, None] * certainty

    def uncentred(point: np.ndarray) -> np.ndarray:
        models = as_factor(point)
        models[n_codes] += logit(base) - means @ point
        return models

    def objective(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loss, gradient = workers.sum(_training_loss, labelled, uncentred(point))
        gradient, shrink = gradient.astype(np.float32), precision * point
        return loss + dots(shrink, point) / 2, gradient - np.outer(means, gradient[n_codes]) + shrink

    models = uncentred(minimise_columns(objective, curvature.astype(np.float32), 1e-4 * certainty))
    (tallies,) = workers.sum(_tally_held_out, labelled, models, np.eye(len(_PRIORS)))
    slopes, _, losses = np.array([calibrate(prior) for prior in tallies]).T
    # With few cases the best prior is a matter of luck, so those that come close are averaged.
    blend = slopes * softmax(-losses / 2)
    slope, shift, _ = calibrate(workers.sum(_tally_held_out, labelled, models, blend[None])[0][0])
    model = models[:, :_N_MODELS] @ np.repeat(slope * blend / FOLDS, FOLDS)
    model[n_codes] += shift
    risk, entropy = workers.sum(_set_risks, sample.blocks, model)

    rate = float(risk / sample.n_patients)
    information = sample.n_patients * (entr(rate) + entr(1 - rate)) - entropy
    explained = np.count_nonzero(~np.isnan(y)) * (entr(base) + entr(1 - base)) - losses.min()
    gain = losses[_WITHOUT_CODES].min() - losses.min()
    code_gain = float(gain / max(explained, gain)) if gain > 1 else 0.0  # less than one nat is luck
    return Guide(model[:n_codes], code_gain, rate, max(float(information), 1e-6))

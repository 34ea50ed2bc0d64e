"""Sparse symmetric NMF of the codes' associations C, with the outcome's associations c as one more column.

    minimise  Σ_{j≠k} (C - WᵀW)²_jk  +  λ (‖c - Wᵀb‖² + ρ ‖b‖²)  +  μ Σ_{r<s} Σ_j W²_rj W²_sj  +  Σ_{W_rj>0} τ_j

over b, and 0 ≤ W ≤ each code's spread with at most K codes a row. Phenotypes are placed one by one
where they gain most, and then improved in turn. Every step lowers the objective, and reads only
the rows of C of one phenotype's codes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.static.associations import OutcomeColumn

SLOPE_RIDGE = 0.06  # ρ. Without it, codes that never meet could fit the outcome with tiny weights
BARRED, FREE, PINNED = 0, 1, 2  # what a code may be in one phenotype
_MIN_PINNED_WEIGHT = 0.05
_START_WEIGHT = 0.5
_GROWTH_STEPS = 4  # changes of codes, from a single one to a candidate phenotype
_PASSES = 4  # of coordinate descent over one phenotype's weights
_START_NOISE = 0.3  # further starts see each candidate's gain through this much log-normal noise


class Penalties(NamedTuple):
    size: int  # K
    overlap: float  # μ
    prices: np.ndarray  # τ of each code
    ceilings: np.ndarray  # each code's spread. Unbounded, the hub of a star of codes would grow without end


class Phenotype(NamedTuple):
    codes: np.ndarray
    weights: np.ndarray
    slope: float  # its entry of b
    gain: float  # what the objective would rise by without it


@dataclass(frozen=True)
class Factors:
    """`loadings` is W, and `losses` the objective after each sweep, less that of no phenotypes at all."""

    loadings: np.ndarray
    gains: np.ndarray
    losses: list[float]
    converged: bool


class Solver:
    """The phenotypes placed so far, and what they leave of C and c."""

    def __init__(self, pairs: np.ndarray, outcome: OutcomeColumn, penalties: Penalties) -> None:
        self._pairs, self._outcome = pairs.copy(), outcome.covariances.copy()
        self._weight, self._penalties = float(outcome.weight), penalties
        self._shared = np.zeros(len(pairs))  # Σ_r W²_rj
        self._free = np.full(len(pairs), FREE, dtype=np.int8)
        self._scratch = np.empty((3, len(pairs)), dtype=np.float32)
        self._phenotypes: list[Phenotype] = []
        self._roles: list[np.ndarray] = []
        self._loss = 0.0

    def place_known(self, codes: np.ndarray, roles: np.ndarray) -> None:
        """Place a phenotype that starts from the user's codes."""
        start = np.full(len(codes), _START_WEIGHT)
        self._place(self._improved(codes, start, roles, _GROWTH_STEPS), roles)

    def place_best(self, rank: int, generator: np.random.Generator | None = None) -> None:
        """Fill the places up to `rank`, each with the best phenotype that grows from a single code.

        A candidate's gain hardly ever rises as others are placed, so only the best few are grown again.
        """
        positive = np.maximum(self._pairs, 0)
        promise = np.einsum("ij,ij->i", positive, positive) + 0.1 * self._weight * self._outcome**2
        seeds = np.argsort(-promise, kind="stable")[: max(rank, 8) * min(self._penalties.size, 15), None]
        luck = np.ones(len(seeds)) if generator is None else generator.lognormal(0, _START_NOISE, len(seeds))
        bounds, start = np.full(len(seeds), np.inf), np.array([_START_WEIGHT])
        while len(self._phenotypes) < rank:
            best, highest = Phenotype(seeds[0, :0], start[:0], 0.0, 0.0), 0.0
            for seed in np.argsort(-bounds, kind="stable"):
                if bounds[seed] <= highest:
                    break
                candidate = self._improved(seeds[seed], start, self._free, _GROWTH_STEPS)
                bounds[seed] = candidate.gain * luck[seed]
                if bounds[seed] > highest:
                    best, highest = candidate, bounds[seed]
            self._place(best, self._free)

    def refine(self, max_iter: int, tol: float) -> Factors:
        """Improve each phenotype in turn, until a sweep lowers the objective by less than `tol` of it."""
        losses, converged = [self._loss], False
        while len(losses) <= max_iter and not converged:
            for r, (phenotype, roles) in enumerate(zip(self._phenotypes, self._roles, strict=True)):
                self._explain(phenotype, -1.0)
                self._loss += self._gain(phenotype)
                improved = self._improved(phenotype.codes, phenotype.weights, roles, 1)
                self._phenotypes[r] = improved
                self._loss -= improved.gain
                self._explain(improved, 1.0)
            converged = losses[-1] - self._loss <= tol * abs(self._loss)
            losses.append(self._loss)
        loadings = np.zeros((len(self._phenotypes), len(self._pairs)))
        for row, phenotype in zip(loadings, self._phenotypes, strict=True):
            row[phenotype.codes] = phenotype.weights
        return Factors(loadings, np.array([each.gain for each in self._phenotypes]), losses[1:], converged)

    def _place(self, phenotype: Phenotype, roles: np.ndarray) -> None:
        self._phenotypes.append(phenotype)
        self._roles.append(roles)
        self._loss -= phenotype.gain
        self._explain(phenotype, 1.0)

    def _explain(self, phenotype: Phenotype, sign: float) -> None:
        _subtract(self._pairs, self._outcome, self._shared, *phenotype[:3], sign)

    def _gain(self, phenotype: Phenotype) -> float:
        """That of a phenotype which is not placed, exactly as it stands."""
        codes, weights, slope, _ = phenotype
        squares, (_, overlap, prices, _) = weights**2, self._penalties
        pairs = (
            2 * weights @ self._pairs[codes[:, None], codes] @ weights
            - squares.sum() ** 2
            + squares @ squares
        )
        outcome = slope * (2 * weights @ self._outcome[codes] - slope * (squares.sum() + SLOPE_RIDGE))
        return float(
            pairs + self._weight * outcome - overlap * squares @ self._shared[codes] - prices[codes].sum()
        )

    def _improved(self, codes: np.ndarray, weights: np.ndarray, roles: np.ndarray, steps: int) -> Phenotype:
        size, overlap, prices, ceilings = self._penalties
        size = max(size, len(codes))  # the user's own list may be longer
        found, work = np.empty((2, size), dtype=np.int64), np.empty((size + 3, size))
        found[0, : len(codes)], work[0, : len(codes)] = codes, weights
        residuals = self._pairs, self._outcome, self._shared
        n, slope, gain = _improve(
            *residuals,
            roles,
            self._weight,
            overlap,
            prices,
            ceilings,
            found,
            work,
            self._scratch,
            len(codes),
            steps,
        )
        return Phenotype(found[0, :n], work[0, :n], slope, gain)


@kernel
def _subtract(
    pairs: np.ndarray,
    outcome: np.ndarray,
    shared: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    slope: float,
    sign: float,
) -> None:
    for p in range(len(codes)):
        outcome[codes[p]] -= sign * slope * weights[p]
        shared[codes[p]] += sign * weights[p] * weights[p]
        for q in range(len(codes)):
            if p != q:
                pairs[codes[p], codes[q]] -= sign * weights[p] * weights[q]


@inlined
def _descend(
    pairs: np.ndarray,
    outcome: np.ndarray,
    shared: np.ndarray,
    roles: np.ndarray,
    lam: float,
    overlap: float,
    prices: np.ndarray,
    ceilings: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    block: np.ndarray,
    n: int,
) -> tuple[int, float, float]:
    """Coordinate descent on the first `n` codes' weights; those that reach 0 go. Gives n, slope and gain."""
    for p in range(n):
        for q in range(n):
            block[p, q] = pairs[codes[p], codes[q]]
    slope = squares = towards = 0.0
    for done in range(_PASSES + 1):
        squares = towards = 0.0
        for p in range(n):
            squares += weights[p] * weights[p]
            towards += weights[p] * outcome[codes[p]]
        slope = towards / (squares + SLOPE_RIDGE)
        for p in range(n if done < _PASSES and n > 1 else 0):
            squares -= weights[p] * weights[p]
            pull = lam * slope * outcome[codes[p]]
            for q in range(n):
                pull += 2 * block[p, q] * weights[q]
            curvature = 2 * max(squares, 0.0) + lam * slope * slope + overlap * shared[codes[p]] + 1e-9
            best = min(pull / curvature, ceilings[codes[p]])
            weights[p] = max(best, _MIN_PINNED_WEIGHT if roles[codes[p]] == PINNED else 0.0)
            squares += weights[p] * weights[p]
    gain, kept = lam * slope * towards - squares * squares, 0
    for p in range(n):
        gain += weights[p] * weights[p] * (weights[p] * weights[p] - overlap * shared[codes[p]])
        for q in range(n):
            gain += 2 * block[p, q] * weights[p] * weights[q]
    for p in range(n):
        if weights[p] > 0:
            gain -= prices[codes[p]]
            codes[kept], weights[kept] = codes[p], weights[p]
            kept += 1
    return kept, slope, gain


@kernel
def _improve(
    pairs: np.ndarray,
    outcome: np.ndarray,
    shared: np.ndarray,
    roles: np.ndarray,
    lam: float,
    overlap: float,
    prices: np.ndarray,
    ceilings: np.ndarray,
    found: np.ndarray,
    work: np.ndarray,
    scratch: np.ndarray,
    n: int,
    steps: int,
) -> tuple[int, float, float]:
    """Refit one phenotype, whose `n` codes and weights begin `found[0]` and `work[0]`.

    A step ranks all codes by what each would gain, and takes the best K if the objective falls.
    """
    codes, weights, new_codes, new_weights, ranks = found[0], work[0], found[1], work[1], work[2]
    together, values, gains = scratch[0], scratch[1], scratch[2]
    size, m, slope, gain = len(codes), n, 0.0, -np.inf
    for p in range(n):
        new_codes[p], new_weights[p] = codes[p], weights[p]
    for step in range(steps + 1):
        m, new_slope, new_gain = _descend(
            pairs, outcome, shared, roles, lam, overlap, prices, ceilings, new_codes, new_weights, work[3:], m
        )
        if new_gain <= gain and n > 1:
            break
        n, slope, gain = m, new_slope, new_gain
        squares = 0.0
        for p in range(n):
            codes[p], weights[p] = new_codes[p], new_weights[p]
            squares += weights[p] * weights[p]
        if step == steps:
            break
        if n == 1:  # a lone code's slope is mostly its own, and would hide the codes that go with it
            new_slope = 0.0

        for code in range(len(together)):
            together[code] = 0
        for p in range(n):
            row, weight = pairs[codes[p]], np.float32(weights[p])
            for code in range(len(together)):
                together[code] += weight * row[code]
        # Each code's best weight, and its gain there. Without branches, so that it runs on vectors.
        towards, flat = lam * new_slope, 2 * squares + lam * new_slope**2 + 1e-9
        for code in range(len(together)):
            pull = 2 * together[code] + towards * outcome[code]
            values[code] = pull / (flat + overlap * shared[code])
            fits = (together[code] > 0) & (pull > 0) & (roles[code] != BARRED)
            gains[code] = fits * (pull * values[code] - prices[code])
        for p in range(n):
            code = codes[p]
            pull = 2 * together[code] + towards * outcome[code]
            values[code] = pull / (flat + overlap * shared[code] - 2 * weights[p] ** 2)
            gains[code] = (min(together[code], pull) > 0) * (pull * values[code] - prices[code])
            if n == 1 or roles[code] == PINNED:
                values[code], gains[code] = weights[p], np.inf
        m, bar = 0, 0.0
        for code in range(len(gains)):
            if gains[code] > bar:
                p = min(m, size - 1)
                while p > 0 and ranks[p - 1] < gains[code]:
                    ranks[p], new_codes[p] = ranks[p - 1], new_codes[p - 1]
                    p -= 1
                ranks[p], new_codes[p] = gains[code], code
                m = min(m + 1, size)
                bar = ranks[m - 1] if m == size else 0.0
        for p in range(m):
            new_weights[p] = values[new_codes[p]]
    if n == 1 and roles[codes[0]] != PINNED:  # one code is no group
        return 0, 0.0, 0.0
    return n, slope, gain

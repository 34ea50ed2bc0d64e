"""Cohorts with planted co-occurrence phenotypes, comorbid patients, ubiquitous codes and an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError

_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class PlantedCooccurrence:
    """A generated cohort and the truth behind it."""

    X: Cooccurrence
    y: np.ndarray  # (patients,), 0 or 1
    components: list[np.ndarray]  # one (n_components, codes) array a mode: a member's chance of each code
    memberships: np.ndarray  # (patients, n_components), boolean
    risks: np.ndarray  # (patients,), the true chance of the outcome


def planted_cooccurrence(
    n_patients: int = 2000,
    sizes: Sequence[int] = (80, 120),
    n_components: int = 8,
    *,
    codes_each: int = 6,
    strength: float = 0.6,
    comorbidity: float = 0.7,
    n_ubiquitous: int = 3,
    noise: float = 1.5,
    missing: float = 0.0,
    outcome_rate: float = 0.15,
    signal: float = 1.8,
    code_signal: float = 0.5,
    signal_modes: Sequence[int] | None = None,
    seed: int = 0,
) -> PlantedCooccurrence:
    """Draw a cohort in which each patient has one phenotype, and `comorbidity` more on average.

    A phenotype has `codes_each` random codes a mode, so phenotypes may share some, and a member has each
    with a chance of about `strength`. Nine in ten patients have each of the last `n_ubiquitous` codes of the
    last mode. Each patient also has about `noise` stray codes a mode, and lacks each mode but the first with
    chance `missing`. The outcome's log-odds have the standard deviation `signal`. The share `code_signal` of
    their variance comes from a fifth of the single codes of `signal_modes`, and the rest from the phenotypes.
    """
    usable = [*sizes[:-1], sizes[-1] - n_ubiquitous]
    if min(usable) < codes_each:
        raise InputError(f"modes of {tuple(sizes)} codes are too small for {codes_each} codes a phenotype")
    generator = np.random.default_rng(seed)
    popularity = generator.uniform(0.5, 1.5, n_components)
    popularity /= popularity.sum()
    memberships = generator.random((n_patients, n_components)) < comorbidity * popularity
    memberships[np.arange(n_patients), generator.choice(n_components, n_patients, p=popularity)] = True

    components, matrices, code_effects = [], [], np.zeros(n_patients)
    for mode, (size, n_usable) in enumerate(zip(sizes, usable, strict=True)):
        chances = np.zeros((n_components, size))
        for row in chances:
            codes = generator.choice(n_usable, codes_each, replace=False)
            row[codes] = np.minimum(strength * generator.uniform(0.5, 1.5, codes_each), 0.95)
        stray = generator.lognormal(0, 1, size)
        stray = np.minimum(noise * stray / stray.sum(), 0.5)
        stray[n_usable:] = 0.9
        recorded = generator.random(n_patients) >= (missing if mode else 0)
        components.append(chances)
        matrices.append(_draw(memberships, chances, stray, recorded, generator))
        if signal_modes is None or mode in signal_modes:
            code_effects += matrices[-1] @ (generator.normal(size=size) * (generator.random(size) < 0.2))

    phenotype_effects = memberships @ generator.normal(size=n_components)
    log_odds = signal * (
        np.sqrt(code_signal) * _standard(code_effects)
        + np.sqrt(1 - code_signal) * _standard(phenotype_effects)
    )
    risks = expit(log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - outcome_rate, -50, 50))
    y = (generator.random(n_patients) < risks).astype(np.int64)
    return PlantedCooccurrence(Cooccurrence.from_matrices(*matrices), y, components, memberships, risks)


def _draw(
    memberships: np.ndarray,
    chances: np.ndarray,
    stray: np.ndarray,
    recorded: np.ndarray,
    generator: np.random.Generator,
) -> sparse.csr_array:
    """A code is present if any of the patient's phenotypes, or chance, brings it."""
    parts, height = [], max(1, _CELLS_AT_ONCE // len(stray))
    for begin in range(0, len(memberships), height):
        rows = slice(begin, begin + height)
        absent = np.exp(memberships[rows] @ np.log1p(-chances)) * (1 - stray)
        parts.append(sparse.csr_array((generator.random(absent.shape) > absent) & recorded[rows, None]))
    return sparse.vstack(parts, format="csr")


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)

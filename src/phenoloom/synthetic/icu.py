"""A synthetic ICU cohort with recognisable conditions, for the demo. It describes no real patient."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit

from phenoloom.core.ragged import offsets_of, owners, runs
from phenoloom.synthetic.icu_conditions import ACUTE, CHRONIC, ROUTINE

_READMITTED = 0.12
_SECOND_CONDITION = 0.3
_DOSE_RECORDED = 0.88
_STRAY_CODES_A_STAY = 1.0


@dataclass(frozen=True)
class IcuCohort:
    """`events` is an event table; `outcomes` has `stay_id` and `outcome`; `conditions` is (stays, ACUTE)."""

    events: pa.Table
    outcomes: pa.Table
    conditions: np.ndarray


def icu_cohort(n_patients: int = 3000, seed: int = 0) -> IcuCohort:
    """Stays with acute conditions and their protocols, amid chronic disease, routine care and noise."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), 1 + (rng.random(n_patients) < _READMITTED))
    n_stays = len(patient)
    shares = np.array([condition.share for condition in ACUTE])
    conditions = rng.random((n_stays, len(ACUTE))) < _SECOND_CONDITION * shares
    conditions[np.arange(n_stays), rng.choice(len(ACUTE), n_stays, p=shares)] = True
    days = 3 + rng.poisson(1 + conditions.sum(axis=1))

    labels = {code: label for condition in ACUTE for code, label in condition.diagnoses.items()}
    labels |= {code: label for code, (label, _) in CHRONIC.items()}
    drugs = [drug for condition in ACUTE for day in condition.protocol for drug in day] + list(ROUTINE)
    codes = list(dict.fromkeys([*labels, *drugs]))
    stay, code, day = _draw_events(rng, conditions, days, {name: i for i, name in enumerate(codes)})

    age = np.clip(rng.normal(63, 15, n_patients), 18, 90).round().astype(int)[patient]
    log_odds = -2.9 + conditions @ [condition.log_odds for condition in ACUTE] + 0.02 * (age - 63)
    died = rng.random(n_stays) < expit(log_odds)
    admitted = np.datetime64("2100-01-01T08:00", "s") + np.timedelta64(1, "D") * (
        rng.integers(365, size=n_patients)[patient] + 90 * (np.diff(patient, prepend=-1) == 0)
    )
    stay_ids = pa.array([f"S{number:07}" for number in range(n_stays)])
    events = {
        "patient_id": pa.array([f"P{number:07}" for number in range(n_patients)]).take(patient[stay]),
        "stay_id": stay_ids.take(stay),
        "time": admitted[stay] + np.timedelta64(1, "D") * day,
        "domain": pa.array(["diagnosis" if name in labels else "drug" for name in codes]).take(code),
        "code": pa.array(codes).take(code),
        "label": pa.array([labels.get(name, name) for name in codes]).take(code),
        "age": age[stay],
        "sex": pa.array(["female", "male"]).take(rng.integers(2, size=n_patients)[patient[stay]]),
        "site": pa.array(["North", "South", "West"]).take(rng.integers(3, size=n_patients)[patient[stay]]),
    }
    outcomes = {"stay_id": stay_ids, "outcome": died.astype(np.int8)}
    return IcuCohort(pa.table(events), pa.table(outcomes), conditions)


def _draw_events(
    rng: np.random.Generator, conditions: np.ndarray, days: np.ndarray, position: dict[str, int]
) -> np.ndarray:
    """Distinct (stay, code, day) triples as three rows, in order of stay and day."""
    n_stays, parts = len(days), []

    def record(stays: np.ndarray, name: str, on_days: np.ndarray | int, chance: float) -> None:
        triples = np.stack(np.broadcast_arrays(stays, position[name], on_days))
        parts.append(triples[:, rng.random(len(stays)) < chance])

    for condition, affected in zip(ACUTE, conditions.T, strict=True):
        stays = np.flatnonzero(affected)
        # A second condition may be a complication that sets in later.
        late = (conditions[stays].sum(axis=1) > 1) & (rng.random(len(stays)) < 0.4)
        onset = late * rng.integers(days[stays] - len(condition.protocol) + 1)
        for place, name in enumerate(condition.diagnoses):
            record(stays, name, onset, 0.95 - 0.17 * place)
        for offset, drugs in enumerate(condition.protocol):
            for name in drugs:
                record(stays, name, onset + offset, _DOSE_RECORDED)
    for name, (_, share) in CHRONIC.items():
        record(np.arange(n_stays), name, 0, share)
    for name, chance in ROUTINE.items():
        record(owners(offsets_of(days)), name, runs(np.zeros_like(days), days), chance)
    stray = rng.integers(n_stays, size=int(_STRAY_CODES_A_STAY * n_stays))
    parts.append(np.stack([stray, rng.integers(len(position), size=len(stray)), rng.integers(days[stray])]))

    stay, code, day = np.concatenate(parts, axis=1)
    shape = (n_stays, days.max(), len(position))
    stay, day, code = np.unravel_index(np.unique(np.ravel_multi_index((stay, day, code), shape)), shape)
    return np.stack([stay, code, day])

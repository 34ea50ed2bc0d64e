"""Why one stay has the risk that it has."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.study.models import StudyModel

MAX_CODES = 6
_NOTICEABLE = 0.01  # log-odds


@dataclass(frozen=True)
class Reason:
    """What one phenotype adds to the log-odds, and the stay's own codes in it, heaviest first.

    `phenotype` is None for the codes that have no time of their own and that no phenotype holds.
    """

    phenotype: int | None
    name: str
    membership: float
    log_odds: float
    codes: list[str]


@dataclass(frozen=True, repr=False)
class Explanation:
    """`baseline` plus the reasons' log-odds is the log-odds of `risk`. Reasons come strongest first."""

    risk: float
    baseline: float
    reasons: list[Reason]

    def __repr__(self) -> str:
        lines = [f"Risk {self.risk:.1%}. A stay in no phenotype has {expit(self.baseline):.1%}."]
        for reason in self.reasons:
            if abs(reason.log_odds) >= _NOTICEABLE:
                number = f"{reason.phenotype}. " if reason.phenotype else ""
                lines.append(f"  odds x {np.exp(reason.log_odds):.2f}  {number}{reason.name}")
                lines += [f"               through: {'; '.join(reason.codes)}"] * bool(reason.codes)
        return "\n".join(lines)


def explain_stay(model: StudyModel, stay: Cohort) -> Explanation:
    """Divide the log-odds of a cohort of one stay among the phenotypes."""
    if not model.predicts:
        raise InputError("this model gives no risks, because it was fitted without --outcome")
    X, estimator = model.tensor(stay), model.estimator
    (memberships,), (risk,) = model.score(X)
    (contributions,) = estimator.risk_contributions(X)
    own = model.vocabulary.locate(stay.codes.take(np.unique(stay.events.code)))
    own = own[own >= 0]
    reasons, names = [], model.record.names
    for number in np.argsort(-np.abs(contributions), kind="stable"):
        weights = model.phenotypes.weights[number, own].max(axis=1)
        heaviest = np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights), MAX_CODES)]
        codes = [model.vocabulary.labels[code] for code in own[heaviest]]
        name, membership = names[number], float(memberships[number])
        reasons.append(Reason(int(number) + 1, name, membership, float(contributions[number]), codes))
    if hasattr(estimator, "adjusting_coef_") and (log_odds := float(estimator.adjustment(X)[0])):
        adjusting = own[np.argsort(-np.abs(estimator.adjusting_coef_[own]), kind="stable")[:MAX_CODES]]
        codes = [model.vocabulary.labels[code] for code in adjusting if estimator.adjusting_coef_[code]]
        reasons.append(Reason(None, "Other facts with no time of their own", 0.0, log_odds, codes))
        reasons.sort(key=lambda reason: -abs(reason.log_odds))
    return Explanation(float(risk), float(estimator.intercept_), reasons)

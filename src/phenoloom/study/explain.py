"""Why one stay has the risk that it has."""

from dataclasses import dataclass

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.outcomes.formula import inverse_link
from phenoloom.outcomes.horizon import horizon_text
from phenoloom.study.families.base import presence
from phenoloom.study.models import StudyModel

MAX_CODES = 6
_NOTICEABLE = 0.01  # log-odds


@dataclass(frozen=True)
class Reason:
    """What one phenotype adds to the log-odds, and the stay's own codes in it, heaviest first.

    `phenotype` is None for a covariate, and for the codes that have no time of their own and that no phenotype holds.
    """

    phenotype: int | None
    name: str
    membership: float
    log_odds: float
    codes: list[str]


@dataclass(frozen=True, repr=False)
class Explanation:
    """`baseline` plus the reasons' log-odds is the log-odds of `risk`. Reasons come strongest first.

    With a `horizon`, risks hold within that time, and log cumulative hazards take the place of log-odds.
    """

    risk: float
    baseline: float
    reasons: list[Reason]
    horizon: str | None = None

    def __repr__(self) -> str:
        scale, within = ("hazard", f" within {self.horizon}") if self.horizon else ("odds", "")
        baseline = inverse_link(self.baseline, "cloglog" if self.horizon else "logit")
        lines = [f"Risk {self.risk:.1%}{within}. A stay in no phenotype has {baseline:.1%}."]
        for reason in self.reasons:
            if abs(reason.log_odds) >= _NOTICEABLE:
                number = f"{reason.phenotype}. " if reason.phenotype else ""
                lines.append(f"  {scale} x {np.exp(reason.log_odds):.2f}  {number}{reason.name}")
                lines += [f"               through: {'; '.join(reason.codes)}"] * bool(reason.codes)
        return "\n".join(lines)


def explain_stay(model: StudyModel, stay: Cohort) -> Explanation:
    """Divide the log-odds of a cohort of one stay among the phenotypes."""
    if not model.predicts:
        raise InputError("this model gives no risks, because it was fitted without --outcome")
    X, estimator = model.tensor(stay), model.estimator
    (memberships,), (risk,) = model.score(X, stay.covariates)
    (contributions,) = estimator.risk_contributions(X)
    shares = presence(stay, model.vocabulary)
    own = shares.indices
    reasons, names = [], model.record.names
    for number in np.argsort(-np.abs(contributions), kind="stable"):
        weights = model.phenotypes.weights[number, own].max(axis=1) * shares.data
        heaviest = np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights), MAX_CODES)]
        codes = [model.vocabulary.labels[code] for code in own[heaviest]]
        name, membership = names[number], float(memberships[number])
        reasons.append(Reason(int(number) + 1, name, membership, float(contributions[number]), codes))
    if hasattr(estimator, "adjusting_coef_") and (log_odds := float(estimator.adjustment(X)[0])):
        adjusting = own[np.argsort(-np.abs(estimator.adjusting_coef_[own]), kind="stable")[:MAX_CODES]]
        codes = [model.vocabulary.labels[code] for code in adjusting if estimator.adjusting_coef_[code]]
        reasons.append(Reason(None, "Other facts with no time of their own", 0.0, log_odds, codes))
    formula = model.formula
    for term in formula.covariates:
        added = float(term.of(stay.covariates)[0])
        reasons.append(Reason(None, f"{term.name}, against the average", 0.0, added, []))
    reasons.sort(key=lambda reason: -abs(reason.log_odds))
    horizon = horizon_text(formula.horizon_days) if formula.horizon_days else None
    return Explanation(float(risk), formula.intercept, reasons, horizon)

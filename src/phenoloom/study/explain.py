"""Why one stay has the risk that it has."""

from dataclasses import dataclass

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.outcome_tables import MEMBER
from phenoloom.outcomes.formula import Link, inverse_link
from phenoloom.outcomes.horizon import horizon_text
from phenoloom.prepare.grades import stay_values
from phenoloom.report.wording import percent
from phenoloom.study.families.base import presence
from phenoloom.study.models import StudyModel

MAX_CODES = 6
MIN_LOG_ODDS = 0.05  # a reason that moves the odds by less is not printed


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
    member: bool = False
    covariate: bool = False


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
        link: Link = "cloglog" if self.horizon else "logit"
        within = f" within {self.horizon}" if self.horizon else ""
        total = self.baseline + sum(reason.log_odds for reason in self.reasons)
        adjusted = " and average covariates" if any(reason.covariate for reason in self.reasons) else ""
        lines = [
            f"Risk{within}: {_percent(self.risk)}. "
            f"With no sign of any phenotype{adjusted} it would be {_percent(inverse_link(self.baseline, link))}."
        ]
        for heading, sign in (("Raised by", 1), ("Lowered by", -1)):
            reasons = [reason for reason in self.reasons if sign * reason.log_odds >= MIN_LOG_ODDS]
            lines += [f"\n{heading}"] * bool(reasons)
            for reason in reasons:
                number = f"{reason.phenotype}. " if reason.phenotype else ""
                partly = " (some signs, not a member)" if reason.phenotype and not reason.member else ""
                lines.append(f"  {number}{reason.name}{partly}")
                lines += [f"      in this record: {'; '.join(reason.codes)}"] * bool(reason.codes)
                without = _percent(inverse_link(total - reason.log_odds, link))
                scale = "hazard" if self.horizon else "odds"
                lines.append(
                    f"      {scale} x {np.exp(reason.log_odds):.2f}; without it the risk is {without}"
                )
        return "\n".join([*lines, "\nThese are associations. They do not say what a treatment would do."])


def _percent(risk: float | np.ndarray) -> str:
    return "under 0.1%" if risk < 0.001 else "over 99%" if risk > 0.99 else percent(float(risk))


def explain_stay(model: StudyModel, stay: Cohort) -> Explanation:
    """Divide the log-odds of a cohort of one stay among the phenotypes."""
    if not model.predicts:
        raise InputError("this model gives no risks, because it was fitted without --outcome")
    X, estimator = model.tensor(stay), model.estimator
    (memberships,), (risk,) = model.score(X, stay.covariates)
    (contributions,) = estimator.risk_contributions(X)
    shares = presence(stay, model.vocabulary)
    own, members = shares.indices, model.strengths(memberships) >= MEMBER
    reasons, names, labels = [], model.record.names, _own_labels(model.vocabulary, stay, own)
    for number in np.argsort(-np.abs(contributions), kind="stable"):
        weights = model.phenotypes.weights[number, own].max(axis=1) * shares.data
        heaviest = np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights), MAX_CODES)]
        codes = list(dict.fromkeys(labels[code] for code in own[heaviest]))
        sizes = float(memberships[number]), float(contributions[number])
        reasons.append(Reason(int(number) + 1, names[number], *sizes, codes, bool(members[number])))
    if hasattr(estimator, "adjusting_coef_") and (log_odds := float(estimator.adjustment(X)[0])):
        adjusting = own[np.argsort(-np.abs(estimator.adjusting_coef_[own]), kind="stable")[:MAX_CODES]]
        codes = [labels[code] for code in adjusting if estimator.adjusting_coef_[code]]
        reasons.append(Reason(None, "Other facts with no time of their own", 0.0, log_odds, codes))
    formula = model.formula
    for term in formula.covariates:
        added = float(term.of(stay.covariates)[0])
        value = stay.covariates[term.name][0].as_py() if stay.covariates else None
        shown = "unknown" if value is None else f"{value:g}" if isinstance(value, float) else value
        reasons.append(
            Reason(None, f"{term.name} {shown}, against the average", 0.0, added, [], covariate=True)
        )
    reasons.sort(key=lambda reason: -abs(reason.log_odds))
    horizon = horizon_text(formula.horizon_days) if formula.horizon_days else None
    return Explanation(float(risk), formula.intercept, reasons, horizon)


def _own_labels(vocabulary: Vocabulary, stay: Cohort, codes: np.ndarray) -> dict[int, str]:
    """The labels of a stay's codes. A measurement has the stay's own value: "Lactate 4.2 mmol/L"."""
    labels = {code: vocabulary.labels[code] for code in codes}
    if vocabulary.grades:
        values = stay_values(stay, vocabulary).toarray()[0]
        for code in codes:
            if (grade := vocabulary.grades[code]) and not grade.is_flag:
                value = np.format_float_positional(values[code], 3, fractional=False, trim="-")
                labels[code] = f"{grade.name} {value} {grade.unit}".rstrip()
    return labels

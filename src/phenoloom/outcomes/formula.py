"""A fitted risk model as plain numbers."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from phenoloom.outcomes.covariates import CovariateTerm

Link = Literal["logit", "cloglog"]


def inverse_link(linear_predictor: Any, link: Link) -> np.ndarray:
    if link == "logit":
        return expit(linear_predictor)
    return -np.expm1(-np.exp(np.minimum(linear_predictor, 50)))


def apply_link(risk: np.ndarray, link: Link) -> np.ndarray:
    risk = np.clip(risk, 1e-12, 1 - 1e-12)
    return logit(risk) if link == "logit" else np.log(-np.log1p(-risk))


@dataclass(frozen=True)
class RiskFormula:
    """With z = `intercept` + memberships @ `coefficients` + the terms of `covariates`, the risk is

    - 1 / (1 + exp(-z)) for the link "logit";
    - 1 - exp(-exp(z)) for "cloglog": the risk within `horizon_days`, where `intercept` is the log of the
      baseline's cumulative hazard at that time.
    """

    coefficients: list[float]
    intercept: float
    link: Link
    horizon_days: float | None
    covariates: list[CovariateTerm]

    @classmethod
    def of(cls, estimator: Any) -> "RiskFormula":
        horizon = getattr(estimator, "horizon_days_", None)
        return cls(
            np.asarray(estimator.coef_).tolist(),
            float(estimator.intercept_),
            "cloglog" if horizon else "logit",
            horizon,
            [CovariateTerm(**term) for term in getattr(estimator, "covariate_terms_", [])],
        )

    def risk(self, linear_predictor: Any) -> np.ndarray:
        return inverse_link(linear_predictor, self.link)

    def offset(self, covariates: pa.Table | None) -> Any:
        """What the covariates add to each stay's z; 0 if the model has none."""
        added = sum(term.of(covariates) for term in self.covariates)
        for term in self.covariates:
            term.warn_of_unseen(covariates)
        return added

    def adjusted(self, risks: np.ndarray, covariates: pa.Table | None) -> np.ndarray:
        """(stays, any) risks at average covariates, moved to each stay's own."""
        if not self.covariates:
            return risks
        return self.risk(apply_link(risks, self.link) + self.offset(covariates)[:, None])

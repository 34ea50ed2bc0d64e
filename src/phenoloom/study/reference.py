"""The risks that need no phenotypes: from all codes, and from the covariates alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.outcomes.covariates import CovariateCoding
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.study.families.base import presence

COVARIATE_SCALE = 10.0  # so that the ridge shrinks a covariate a hundredth as much as a code

Risk = Callable[[Cohort], np.ndarray]


def reference_risk(training: Cohort, vocabulary: Vocabulary, seed: int) -> Risk:
    """The risks of any stays, from a ridge regression on all the codes and covariates of `training`."""
    outcome, coding = outcome_of(training), CovariateCoding.learn(training)

    def features(cohort: Cohort) -> Any:
        codes = presence(cohort, vocabulary)
        if not coding.columns:
            return codes
        return sparse.hstack([codes, sparse.csr_array(COVARIATE_SCALE * coding.design(cohort))], format="csr")

    predictor = outcome.reference_model(features(training), training.patients, seed)
    return lambda cohort: outcome.risk(predictor(features(cohort)))


def covariate_risk(training: Cohort) -> Risk:
    """The risks of any stays, from a regression on the covariates of `training` alone."""
    outcome, coding = outcome_of(training), CovariateCoding.learn(training)
    design = coding.design(training)
    coef, intercept = outcome.fit(design[:, :0], design)
    return lambda cohort: outcome.risk(coding.design(cohort) @ coef + intercept)

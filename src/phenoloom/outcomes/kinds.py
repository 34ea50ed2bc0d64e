"""Which kind of outcome a study has. A new kind is chosen here, and nowhere else."""

from phenoloom.core.cohort import Cohort
from phenoloom.core.options import DataOptions
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.binary import BinaryOutcome


def outcome_kind(options: DataOptions) -> type[Outcome]:
    return BinaryOutcome


def outcome_of(cohort: Cohort) -> Outcome:
    """With no outcome in the study, it is unknown for every stay."""
    return outcome_kind(cohort.options).of(cohort)

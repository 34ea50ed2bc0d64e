"""Which kind of outcome a study has. A new kind is chosen here, and nowhere else."""

from phenoloom.core.cohort import Cohort
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.binary import BinaryOutcome
from phenoloom.outcomes.time_to_event import TimeToEvent


def outcome_of(cohort: Cohort) -> Outcome:
    """With no outcome in the study, it is unknown for every stay."""
    return (TimeToEvent if "follow_up" in cohort.stays.column_names else BinaryOutcome).of(cohort)

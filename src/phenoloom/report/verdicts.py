"""What a report may claim. Each claim rests on an interval, never on an estimate alone."""

import math

from phenoloom.results.base import Estimate
from phenoloom.results.phenotypes import Phenotype
from phenoloom.results.study import ReportData

MIN_LEAD = 0.005  # of an AUC; a bound under this prints as 0.00
MAX_GAP_OF_EQUALS = 0.03  # of an AUC; two models whose whole interval lies within it are about as good
MIN_SHARE_RATIO = 1.5  # large cohorts make any shift certain, so it must also be large
MIN_EVENTS = 100  # the usual least for a validation; with fewer, an AUC is known to about ±0.05 at best
Z = 1.959964


def against_reference(gap: Estimate) -> str:
    """How the phenotypes separate outcomes, beside the reference model."""
    if gap.low >= MIN_LEAD:
        return "better than"
    if max(-gap.low, gap.high) <= MAX_GAP_OF_EQUALS:
        return "about as well as" if gap.high >= 0 else "nearly as well as"
    return "less well than" if gap.high <= -MIN_LEAD else "neither clearly better nor worse than"


def findings(report: ReportData) -> list[Phenotype]:
    """The phenotypes with no mark whose effect is clear, from the surest."""
    clear = [each for each in report.phenotypes if not each.marks and _margin(each) > 0]
    return sorted(clear, key=_margin, reverse=True)


def _margin(phenotype: Phenotype) -> float:
    """How far the effect's interval lies from 1, as a ratio less 1."""
    _, low, high = phenotype.odds_ratio or (1, 1, 1)
    return max(low, 1 / high) - 1


def shifts(report: ReportData, phenotype: Phenotype) -> list[str]:
    """How a phenotype's share and effect in another cohort clearly differ from those in its own study."""
    if not report.transfer:
        return []
    found, position = [], phenotype.number - 1
    before, now = report.transfer.prevalence[position], phenotype.prevalence
    if before and now and phenotype.members and not phenotype.leaning:
        error = math.sqrt(before * (1 - before) * now / phenotype.members)
        if abs(now - before) > Z * error and max(now / before, before / now) >= MIN_SHARE_RATIO:
            found.append("more common here" if now > before else "less common here")
    old, new = (report.transfer.odds_ratios or {position: None})[position], phenotype.odds_ratio
    if old and new:
        reach = math.hypot(*(math.log(each.high / each.low) / 2 for each in (old, new)))
        if abs(math.log(new.value / old.value)) > reach:
            found.append("higher risk here" if new.value > old.value else "lower risk here")
    return found

"""How findings are put into words and which codes are shown, in the page and the figures alike."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from phenoloom.results.comparison import ComparisonData
from phenoloom.results.phenotypes import (
    Code,
    OtherPhenotype,
    Phenotype,
)
from phenoloom.results.study import (
    Exclusion,
    ReportData,
)

MIN_RELATIVE_WEIGHT = 0.05  # of a phenotype's largest weight
MAX_LISTED = 200  # further codes under a card
MAX_LABEL = 250  # letters in a figure; the longest titles of ICD-10 fit


def peak(row: Code) -> float:
    return max(row.weights)


def leading_codes(phenotype: Phenotype | OtherPhenotype, most: int) -> list[Code]:
    """The codes of the name and the heaviest others, in order of time, or else by domain from the heaviest.

    Where codes are listed by domain, each domain's first has a place.
    """
    codes, name, timed = phenotype.codes, phenotype.name.lower(), span(phenotype) > 1
    clear = [row for row in codes if peak(row) >= MIN_RELATIVE_WEIGHT * peak(codes[0])]
    firsts = {} if timed else {row.domain: row for row in reversed(clear)}
    named = re.split(r" [+→] ", name)
    chosen = sorted(clear, key=lambda row: not (row is firsts.get(row.domain) or row.label.lower() in named))
    groups = list(dict.fromkeys(map(heading, clear)))
    place = _onset if timed else lambda row: groups.index(heading(row))
    return sorted(chosen[:most], key=lambda row: (place(row), -peak(row)))


def other_codes(phenotype: Phenotype | OtherPhenotype, shown: list[Code]) -> list[Code]:
    """The further codes that weigh enough to be listed and searched for."""
    least = MIN_RELATIVE_WEIGHT * peak(phenotype.codes[0])
    keys = {(row.domain, row.code) for row in shown}
    rest = [row for row in phenotype.codes if peak(row) >= least and (row.domain, row.code) not in keys]
    return rest[:MAX_LISTED]


def first_step(phenotype: Phenotype | OtherPhenotype) -> int:
    """The step of a pattern's first event."""
    held = (step for row in phenotype.codes for step, weight in enumerate(row.weights) if weight)
    return min(held, default=0)


def span(phenotype: Phenotype | OtherPhenotype) -> int:
    """The steps from the first to the last that holds a code."""
    held = (step for row in phenotype.codes for step, weight in enumerate(row.weights) if weight)
    return 1 + max(held, default=0) - first_step(phenotype)


def heading(row: Code) -> str:
    """The group in which a phenotype without an order lists a code."""
    return row.domain + ", no time of its own" * bool(row.untimed)


def _onset(row: Code) -> int:
    return next(step for step, weight in enumerate(row.weights) if weight >= peak(row) / 2)


def step_unit(step: str | None) -> str:
    return {"1d": "day", "24h": "day", "event": "event"}.get(step or "", "step")


def step_label(step: str | None, position: int) -> str:
    """Such as "Day 2" or "6–12 h"."""
    if step_unit(step) == "step" and (size := re.fullmatch(r"(\d+)\s*([a-z]+)", step or "")):
        return f"{int(size[1]) * position}–{int(size[1]) * (position + 1)} {size[2]}"
    return f"{step_unit(step).capitalize()} {position + 1}"


def duration(step: str | None, count: int) -> str:
    """Such as "2 days" or "12 h"."""
    if step_unit(step) == "step" and (size := re.fullmatch(r"(\d+)\s*([a-z]+)", step or "")):
        return f"{int(size[1]) * count} {size[2]}"
    return f"{count} {step_unit(step)}{'s' * (count != 1)}"


def lag_label(step: str | None, position: int) -> str:
    """A step of a pattern, whose clock is not the stay's: "Start", "+1 day"."""
    return f"+{duration(step, position)}" if position else "Start"


def steps_label(step: str | None, first: int, last: int | None) -> str:
    """Such as "Day 2–4" or "6–18 h". With no `last`, "From day 2"."""
    begin = step_label(step, first)
    if last is None:
        return "From " + re.sub(r"–\d+", "", begin).lower()
    end = re.split(r"–|^[A-Za-z]+ ", step_label(step, last))[-1]
    return begin if first == last else f"{begin.partition('–')[0]}–{end}"


def auc_kind(report: ReportData) -> str:
    if report.transfer and report.transfer.holds_training_stays:
        return "training"
    if is_retrospective(report):
        return "retrospective"
    return "external" if report.design == "external" else "held-out"


def outcome_name(report: ReportData) -> str:
    """Such as "death in hospital". An outcome from a file, or the saved model's own, has no name."""
    given = "mortality" if report.synthetic else str(report.settings.get("outcome") or "")
    kind, _, length = given.lower().replace("-", "_").partition(":")
    in_hospital = report.cohort.source.startswith(("eICU", "MIMIC")) and not report.terms.horizon
    names = {
        "mortality": "death in hospital" if in_hospital else "mortality",
        "icu_mortality": "death in the ICU",
        "death": "death",
        "readmission": f"readmission within {length or '30d'}",
        "long_stay": f"a stay of over {length or '7d'}",
    }
    column = "the outcome" + (f" “{given}”" if re.fullmatch(r"\w+(=.+)?", given) else "")
    return report.cohort.outcome or names.get(kind, column)


def is_retrospective(report: ReportData | ComparisonData) -> bool:
    whole = report.cohort.retrospective
    return report.predicts and (report.settings.get("observe") == "stay" if whole is None else whole)


def window(report: ReportData | ComparisonData) -> str:
    observe = report.settings["observe"]
    return report.cohort.window or ("the whole stay" if observe == "stay" else f"the first {observe}")


def units(report: ReportData | ComparisonData) -> str:
    return report.cohort.noun


def unit(report: ReportData) -> str:
    return "stay" if units(report) == "stays" else "person"


def population(report: ReportData) -> str:
    """Such as "1,333 patients at 186 sites. Median age 66 (quartiles 54 to 77); 45% female." """
    cohort = report.cohort
    origin = [f"{cohort.patients:,} patients"] if cohort.patients and units(report) == "stays" else []
    if cohort.sites and cohort.sites > 1:
        origin.append(f"{cohort.sites:,} sites")
    people = ["median age {:.0f} (quartiles {:.0f} to {:.0f})".format(*cohort.age)] if cohort.age else []
    if cohort.female is not None:
        people.append(f"{percent(cohort.female)} female")
    parts = " at ".join(origin), "; ".join(people), f"events of {window(report)}"
    return " ".join(f"{sentence(part)}." for part in parts if part)


class FlowBox(NamedTuple):
    kept: bool
    size: str
    text: str


def flow(report: ReportData | ComparisonData) -> list[FlowBox]:
    """From the source to the cohort: each count that remained, and between them those left out."""
    cohort, boxes = report.cohort, list[FlowBox]()
    left = (cohort.stays or 0) + sum(step.left_out or 0 for step in cohort.flow)
    for step in cohort.flow:
        if step.left_out:
            boxes.append(
                FlowBox(True, count(left), f"{units(report)} {'left' if boxes else 'in the source'}")
            )
        boxes.append(FlowBox(False, count(step.left_out) if step.left_out else "A few", exclusion(step)))
        left -= step.left_out or 0
    patients = f", of {cohort.patients:,} patients" if cohort.patients and units(report) == "stays" else ""
    return [*boxes, FlowBox(True, count(left), f"{units(report)} studied{patients}")]


def exclusion(step: Exclusion) -> str:
    return ", or ".join(step.reasons or (f"did not meet the rule “{rule}”" for rule in step.rules))


def rebuilds_records(report: ReportData) -> bool:
    """Whether the model tries to rebuild the records, so that its fit to them means something."""
    return report.estimator not in ("SupervisedCP", "OrderedSWoTTeD") and report.held_out_fit is not None


def is_graded(report: ReportData) -> bool:
    return any(row.code.endswith((":high", ":low")) for each in report.phenotypes for row in each.codes)


def found(report: ReportData) -> list[Phenotype]:
    return [each for each in report.phenotypes if "empty" not in each.marks]


def title(report: ReportData) -> str:
    kind = "temporal phenotypes" if report.timed else "phenotypes"
    if auc_kind(report) == "training":
        return f"{kind.capitalize()}, applied to {units(report)} that trained them"
    if report.design == "external":
        return f"{'Retrospective e' if is_retrospective(report) else 'E'}xternal validation of {kind}"
    if is_retrospective(report):
        return f"Retrospective analysis: {kind} and {outcome_name(report)}"
    if report.predicts:
        return f"{kind.capitalize()} and {outcome_name(report)}"
    return kind.capitalize()


def listed(names: Sequence[str]) -> str:
    """Such as "age, sex and weight"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def summary(report: ReportData, n_stays: int) -> str:
    """A few sentences for the terminal."""
    lines = [
        f"{len(found(report))} phenotypes, {n_stays:,} {units(report)}, {sum(report.cohort.codes.values()):,} codes."
    ]
    if marked := sum(bool(phenotype.marks) for phenotype in found(report)):
        lines.append(f"{marked} marked as doubtful.")
    if scores := report.performance:
        lines.append(f"{auc_kind(report).capitalize()} {report.terms.score} {interval(scores.model.auc)}.")
    elif report.predicts:
        lines.append(f"Risks are not scored: {report.unscored}.")
    if report.transfer and report.transfer.missing:
        lines.append(f"Scored without {', '.join(report.transfer.missing)}, which the model was fitted with.")
    return " ".join(lines)


def interval(estimate: Sequence[float | None] | None, digits: int = 2) -> str:
    if estimate is None:
        return "not estimated"
    if estimate[1] is None:
        return number(estimate[0], digits)
    return "{} ({} to {})".format(*(number(value, digits) for value in estimate))


def ratio(estimate: Sequence[float] | None) -> str:
    if estimate is None:
        return "not estimated"
    return "{} ({} to {})".format(*(f"{x:.{2 if x < 9.995 else 1 if x < 99.95 else 0}f}" for x in estimate))


def direction(phenotype: Phenotype) -> str:
    """ "higher" or "lower" where the odds ratio's interval leaves out 1, else "unclear"."""
    _, low, high = phenotype.odds_ratio or (1, 1, 1)
    return "higher" if low > 1 else "lower" if high < 1 else "unclear"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.{1 if 0 < share < 0.0995 else 0}f}%"


def number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:z,.{digits}f}".replace("-", "−")


def count(value: int | None) -> str:
    return "not shown" if value is None else f"{value:,}"


def shorten(text: str, most: int) -> str:
    """One line of printable text."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    if len(text) <= most:
        return text
    return text[: max(text.rfind(" ", most // 2, most), 0) or most - 1].rstrip(" ,(") + "…"


def wrap(text: str, width: int) -> list[str]:
    """The lines of a figure's label, each of about `width` Latin letters."""
    text = shorten(text, MAX_LABEL)
    breadth = len(text) + sum(east_asian_width(letter) in "WF" for letter in text)
    return textwrap.wrap(text, width * len(text) // breadth) if text else [""]

"""How findings are put into words and which codes are shown, in the page and the figures alike."""

import re
from collections.abc import Sequence

from phenoloom.results.phenotypes import (
    Code,
    OtherPhenotype,
    Phenotype,
)
from phenoloom.results.study import (
    ReportData,
)

MIN_RELATIVE_WEIGHT = 0.05  # of a phenotype's largest weight


def peak(row: Code) -> float:
    return max(row.weights)


def leading_codes(phenotype: Phenotype | OtherPhenotype, most: int) -> list[Code]:
    """The heaviest codes, with a place for each domain's first, in order of domain or of time."""
    codes = phenotype.codes
    clear = [row for row in codes if peak(row) >= MIN_RELATIVE_WEIGHT * peak(codes[0])]
    firsts = {row.domain: row for row in reversed(clear)}
    chosen = sorted(clear, key=lambda row: row is not firsts[row.domain])[:most]
    if span(phenotype) == 1:
        return sorted(chosen, key=lambda row: (heading(row), -peak(row)))
    return sorted(chosen, key=lambda row: (_onset(row), -peak(row)))


def span(phenotype: Phenotype | OtherPhenotype) -> int:
    """The steps up to the last that holds a code."""
    return 1 + max((step for row in phenotype.codes for step, w in enumerate(row.weights) if w), default=0)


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
    deaths = report.settings.get("outcome") == "mortality" or report.synthetic
    return "mortality" if deaths else "the outcome"


def is_retrospective(report: ReportData) -> bool:
    return report.predicts and report.settings.get("observe") == "stay"


def title(report: ReportData) -> str:
    kind = "temporal phenotypes" if report.timed else "phenotypes"
    if auc_kind(report) == "training":
        return f"{kind.capitalize()}, applied to stays that trained them"
    if report.design == "external":
        return f"{'Retrospective e' if is_retrospective(report) else 'E'}xternal validation of {kind}"
    if is_retrospective(report):
        return f"Retrospective analysis: {kind} and {outcome_name(report)}"
    if report.predicts:
        return f"{kind.capitalize()} of the first {report.settings['observe']} and {outcome_name(report)}"
    return kind.capitalize()


def summary(report: ReportData, n_stays: int) -> str:
    """A few sentences for the terminal."""
    lines = [
        f"{len(report.names)} phenotypes, {n_stays:,} stays, {sum(report.cohort.codes.values()):,} codes."
    ]
    if marked := sum(bool(phenotype.marks) for phenotype in report.phenotypes):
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
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*estimate, n=digits).replace("-", "−")


def ratio(estimate: Sequence[float] | None) -> str:
    if estimate is None:
        return "not estimated"
    return "{} ({} to {})".format(*(f"{x:.{2 if x < 1 else 1 if x < 9.95 else 0}f}" for x in estimate))


def direction(phenotype: Phenotype) -> str:
    """ "higher" or "lower" where the odds ratio's interval leaves out 1, else "unclear"."""
    _, low, high = phenotype.odds_ratio or (1, 1, 1)
    return "higher" if low > 1 else "lower" if high < 1 else "unclear"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.{1 if 0 < share < 0.1 else 0}f}%"


def number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:,.{digits}f}".replace("-", "−")


def count(value: int | None) -> str:
    return "not shown" if value is None else f"{value:,}"


def shorten(text: str, most: int) -> str:
    """One line of printable text."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    if len(text) <= most:
        return text
    return text[: max(text.rfind(" ", most // 2, most), 0) or most - 1].rstrip(" ,(") + "…"

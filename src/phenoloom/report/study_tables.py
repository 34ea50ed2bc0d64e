"""Every table of the report as a CSV file. They are drawn from the report alone, so they hold nothing more."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from phenoloom.report import wording
from phenoloom.report.tables import write_csv
from phenoloom.results.analysis import Effect, Summary, TreatmentEffect
from phenoloom.results.base import Record
from phenoloom.results.study import ReportData

Row = dict[str, Any]
MAIN_TABLES = ("table1", "effects")  # these lie beside the report, and the others in `tables/`


def write_tables(report: ReportData, folder: Path) -> None:
    """Write each of `study_tables`."""
    (folder / "tables").mkdir()
    for name, rows in study_tables(report).items():
        path = (folder if name in MAIN_TABLES else folder / "tables") / f"{name}.csv"
        write_csv(path, list(rows[0]), (row.values() for row in rows))


def study_tables(report: ReportData) -> dict[str, list[Row]]:
    """By name, the rows of the tables that this report has. None is a cell that may not be published."""
    tables = _cohort(report) | _phenotypes(report) | _analysis(report) | _scores(report)
    return {name: rows for name, rows in tables.items() if rows}


def table1_cell(cell: Summary | None, thousands: str = "") -> str:
    """Such as "120 (34%)" or "67 [55, 78]"."""
    if cell and cell.quartiles:
        return "{:g} [{:g}, {:g}]".format(*cell.quartiles)
    return f"{cell.stays:{thousands}} ({wording.percent(cell.share)})" if cell else ""


def _cohort(report: ReportData) -> dict[str, list[Row]]:
    cohort, transfer = report.cohort, report.transfer
    flow = [
        {"step": "; ".join(step.reasons or step.rules), "left_out": step.left_out, "left": None}
        for step in cohort.flow
    ]
    left = cohort.stays
    for step, row in zip(reversed(cohort.flow), reversed(flow), strict=True):
        row["left"], left = left, left and left + (step.left_out or 0)
    rows = []
    if cohort.rows:
        dropped = [("dropped", "; ".join(each.reasons), each.rows) for each in cohort.rows.dropped]
        adjusted = [("kept under a rule", *each) for each in cohort.rows.adjusted]
        rows = [("read", "", cohort.rows.read), *dropped, ("kept", "", cohort.rows.kept), *adjusted]
    return {
        "flow": [{"step": "in the source", "left_out": None, "left": left}, *flow],
        "rows": [dict(zip(("fate", "reason", "rows"), row, strict=True)) for row in rows],
        "notes": [{"note": note, "count": count} for note, count in cohort.notes],
        "coverage": [dict(domain) for domain in transfer.domains] if transfer else [],
    }


def _phenotypes(report: ReportData) -> dict[str, list[Row]]:
    transfer, summary = report.transfer, []
    for r, each in enumerate(report.phenotypes):
        row = _named(report, each.number) | {"members": each.members, "prevalence": each.prevalence}
        row |= {"prevalence_in_training": transfer.prevalence[r]} if transfer else {}
        row |= _bounds(_effect_key(report), each.odds_ratio)
        row |= {"stability": each.stability, "site_share": each.site_share, "marks": "; ".join(each.marks)}
        summary.append(row)
    return {
        "summary": summary,
        "outcome_by_membership": [
            _named(report, each.number) | {"band": band.band} | dict(band)
            for each in report.phenotypes
            for band in each.bands
        ],
        "onset": [
            _named(report, each.number) | dict(bar)
            for each in report.phenotypes
            for bar in (each.onset.bars if each.onset else ())
        ],
        "refits": [
            _named(report, r + 1) | {f"refit_{k + 1}": each for k, each in enumerate(similarities)}
            for r, similarities in enumerate(zip(*report.refits, strict=True))
        ],
        "choices": [
            {
                "size": name,
                "value": value,
                "loss": loss,
                "stability": stability,
                "chosen": value == tried.chosen,
            }
            for name, tried in report.choices.items()
            for value, loss, stability in zip(tried.values, tried.losses, tried.stabilities, strict=True)
        ],
        "beside": [_fields(each, "codes") for each in report.beside.phenotypes] if report.beside else [],
    }


def _analysis(report: ReportData) -> dict[str, list[Row]]:
    if not (analysis := report.analysis):
        return {}
    table1: list[Row] = []
    numbers: list[Row] = []
    for row in analysis.table1:
        key: Row = {"variable": row.variable, "level": row.level}
        table1.append(key | {"all": table1_cell(row.overall)})
        cells = {f"phenotype_{number}": row.members[number - 1] for number in analysis.described}
        for column, cell in cells.items():
            table1[-1] |= {column: table1_cell(cell), f"{column}_smd": cell and cell.difference}
        for column, cell in ({"all": row.overall} | cells).items():
            if cell:
                quartiles = dict(zip(("median", "q1", "q3"), cell.quartiles or [None] * 3, strict=True))
                counts = {"group": column, "stays": cell.stays, "share": cell.share}
                numbers.append(key | counts | quartiles | {"smd": cell.difference})
    over_time = analysis.survival
    return {
        "table1": table1,
        "table1_numbers": numbers,
        "effects": list(_effects(report, analysis.effects)),
        "treatment": list(_effects(report, analysis.treatment)),
        "survival": [
            _named(report, curve.phenotype) | {over_time.unit: point.time} | _fields(point, "time")
            for curve in over_time.curves
            for point in curve.points
        ]
        if over_time
        else [],
    }


def _effects(report: ReportData, effects: Sequence[Effect]) -> Iterator[Row]:
    for effect in effects:
        row = _named(report, effect.phenotype) | {"measure": report.terms.effect.lower()}
        row |= {"stays": effect.stays, "events": effect.events}
        row |= _bounds("crude", effect.crude) | _bounds("adjusted", effect.adjusted)
        if isinstance(effect, TreatmentEffect):
            row |= _bounds("interaction", effect.interaction)
            row |= {"interaction_p": effect.p_value, "interaction_p_corrected": effect.corrected_p_value}
        elif report.analysis and report.analysis.covariates:
            row |= _bounds("covariate_adjusted", effect.covariate_adjusted)
        yield row


def _scores(report: ReportData) -> dict[str, list[Row]]:
    key, scores, paper = report.terms.key, report.performance, report.paper
    tables = {
        "predictions": [
            {"task": task, "rule": rule} | dict(own)
            for task, rules in report.predictions.items()
            for rule, own in rules.items()
        ]
    }
    if scores:
        methods = [(name, own) for name in ("model", "reference") if (own := getattr(scores, name))]
        tables["performance"] = [
            {"method": name}
            | _bounds(key, own.auc)
            | _bounds("brier", own.brier)
            | _fields(own, "auc", "brier", "bins")
            for name, own in methods
        ]
        tables["calibration"] = [{"method": name} | dict(cell) for name, own in methods for cell in own.bins]
        tables["subgroups"] = [
            {"variable": name, "level": "; ".join(row.levels)}
            | _fields(row, "levels", "auc")
            | _bounds(key, row.auc)
            for name, rows in scores.subgroups.items()
            for row in rows
        ]
        tables["by_step"] = [{"step": step} | _bounds(key, each) for step, each in enumerate(scores.by_step)]
    if paper:
        tables["kim_scores"] = [
            {"score": name} | _bounds("value", each) for name, each in paper.scores.items()
        ]
        tables["kim_selected"] = [_fields(row, "bands") for row in paper.selected]
        tables["kim_bands"] = [
            {"name": row.name} | dict(band) for row in paper.selected for band in row.bands
        ]
    return tables


def _named(report: ReportData, number: int) -> Row:
    return {"phenotype": f"phenotype_{number}", "name": report.names[number - 1]}


def _effect_key(report: ReportData) -> str:
    return report.terms.effect.lower().replace(" ", "_")


def _bounds(name: str, estimate: Sequence[float | None] | None) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or [None] * 3, strict=True))


def _fields(record: Record, *left_out: str) -> Row:
    return {name: value for name, value in record if name not in left_out}

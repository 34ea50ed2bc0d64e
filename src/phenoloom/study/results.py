"""What a run or an external validation gives back."""

import json
import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError
from phenoloom.evaluate import performance
from phenoloom.report import wording
from phenoloom.study.explaining import Explanation, explain
from phenoloom.study.findings import plain, side_by_side
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, renamed
from phenoloom.study.output import OutputFolder
from phenoloom.study.settings import Settings
from phenoloom.study.validating import HeldOut

if TYPE_CHECKING:
    from phenoloom.report.canvas import Picture

_SHARED_FILES = (
    "report.html",
    "report.json",
    "phenotypes.csv",
    "names.csv",
    "memberships.parquet",
    "metrics.json",
)
FILES = {"run": (*_SHARED_FILES, "model.npz", "study.toml"), "apply": _SHARED_FILES}


@dataclass(frozen=True, repr=False)
class Result:
    """A finished study. It shows its report in a notebook.

    `memberships` and `metrics` are the files of those names; `findings` is what the report is drawn from.
    `cohort`, `held_out` and `memberships` are patient-level.
    """

    study_model: StudyModel
    settings: Settings
    cohort: Cohort
    held_out: HeldOut
    memberships: pa.Table
    metrics: dict[str, Any]
    findings: dict[str, Any]
    inputs: tuple[object, ...] = field(default=())  # files that saving must not overwrite

    @property
    def model(self) -> Any:
        """The fitted estimator."""
        return self.study_model.estimator

    @property
    def names(self) -> list[str]:
        return [phenotype["name"] for phenotype in self.findings["phenotypes"]]

    @property
    def phenotypes(self) -> pa.Table:
        """The rows of `phenotypes.csv`."""
        from phenoloom.report.page import phenotype_rows

        return pa.Table.from_pylist(phenotype_rows(self.findings))

    def rename(self, names: Names | None) -> Self:
        """Name phenotypes, from a mapping such as `{3: "Septic shock"}` or a table of phenotype and name."""
        for phenotype, name in zip(self.findings["phenotypes"], renamed(self.names, names), strict=True):
            phenotype["name"] = name
        self.model.study_["names"] = self.names
        return self

    def beside(self, other: "Result | str | os.PathLike[str]") -> Self:
        """Add another result's, or saved model's, phenotypes to the report, each beside its nearest here."""
        model = other.study_model if isinstance(other, Result) else StudyModel.load(other)
        self.findings["beside"] = side_by_side(self.findings, model)
        return self

    def figure(self, name: str = "phenotypes", **options: Any) -> "Picture":
        """One of the report's figures, as a Matplotlib figure."""
        from phenoloom.report.figures import available

        figures = available(self.findings)
        if name not in figures:
            raise InputError(f"this result has no figure {name!r}; it has {', '.join(figures)}")
        return figures[name](**options)

    def explain(self, stay_id: object) -> Explanation:
        """The phenotypes and codes behind one stay's risk."""
        return explain(self.study_model, self._stay(stay_id))

    def plot_record(self, stay_id: object) -> "Picture":
        """One stay's record beside its pathway and its reconstruction."""
        from phenoloom.report.patient_figures import record

        X = self._sequence(stay_id)
        views = X.to_arrays()[0], self.model.pathways(X)[0], self.model.reconstruct(X)[0]
        early = self.model.window + self.model.max_gap - 1 if self.model.learn_lengths else 0
        return record(*views, self.study_model.vocabulary.labels, self.names, self.settings.step, early)

    def plot_risk(self, stay_id: object) -> "Picture":
        """One stay's risk at each step, from its events up to that step."""
        from phenoloom.report.patient_figures import risk_curve

        X = self._sequence(stay_id)
        return risk_curve(self.model.risk_by_step(X)[0], self.settings.step)

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write the output folder, whole or not at all."""
        with OutputFolder(out, self._command, self.inputs).draft() as folder:
            self.write(folder)

    def write(self, folder: Path) -> None:
        from phenoloom.report import page

        page.write_report(self.findings, folder)
        page.write_phenotypes(self.findings, folder)
        page.write_names(self.findings, folder)
        pq.write_table(self.memberships, folder / "memberships.parquet", use_dictionary=False)
        (folder / "metrics.json").write_text(json.dumps(self.metrics, indent=2) + "\n", encoding="utf-8")
        if self._command == "run":
            self.model.save(folder / "model.npz")
            (folder / "study.toml").write_text(self.settings.to_toml(), encoding="utf-8")

    def __repr__(self) -> str:
        counts, scores = self.metrics["cohort"], self.findings["performance"]
        lines = [f"{len(self.names)} phenotypes, {counts['stays']:,} stays, {counts['codes']:,} codes."]
        if marked := sum(bool(phenotype["marks"]) for phenotype in self.findings["phenotypes"]):
            lines.append(f"{marked} marked as doubtful.")
        if scores:
            kind = "Retrospective" if wording.is_retrospective(self.findings) else "Held-out"
            lines.append(f"{kind} AUC {wording.interval(scores['model']['auc'])}.")
        elif self.findings["predicts"]:
            lines.append(f"Risks are not scored: {self.findings['unscored']}.")
        return " ".join(lines)

    def _repr_html_(self) -> str:
        from phenoloom.report.page import draw_figures, render_page

        page = escape(render_page(self.findings, draw_figures(self.findings)))
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width:100%;height:80vh;border:0"></iframe>'

    @property
    def _command(self) -> str:
        return "apply" if self.held_out.design == "external" else "run"

    def _stay(self, stay_id: object) -> Cohort:
        return find_stay(self.cohort, stay_id)

    def _sequence(self, stay_id: object) -> Any:
        if self.settings.model != "temporal":
            raise InputError('this figure needs model="temporal"')
        return self.study_model.tensor(self._stay(stay_id))


def find_stay(cohort: Cohort, identifier: object) -> Cohort:
    """The cohort of the one stay with this `stay_id`, or failing that with this `patient_id`."""
    for column in ("stay_id", "patient_id"):
        rows = np.flatnonzero(pc.equal(cohort.stays[column], str(identifier)).fill_null(False).to_numpy())
        if len(rows) == 1:
            return cohort.take(rows)
        if len(rows) > 1:
            raise InputError(f"{len(rows)} stays have the {column} {identifier}; give the id of one stay")
    raise InputError(f"no stay of the cohort has the stay_id or patient_id {identifier}")


def score_stays(model: StudyModel, cohort: Cohort) -> tuple[np.ndarray, pa.Table]:
    """The (stays, phenotypes) memberships, and the table of them with ids and risks."""
    X = model.tensor(cohort)
    memberships = model.estimator.transform(X)
    columns = {name: cohort.stays[name] for name in ("patient_id", "stay_id")}
    columns |= zip(model.estimator.get_feature_names_out(), memberships.T, strict=True)
    return memberships, pa.table(columns | ({"risk": model.risk(X)} if model.predicts else {}))


def gather_metrics(findings: dict[str, Any], cohort: Cohort, flow: Flow, held_out: HeldOut) -> dict[str, Any]:
    """`metrics.json`. It is for the analyst, so its counts are exact however small."""
    scores: dict[str, Any] = {"auc": None}
    outcome, patients = held_out.cohort.outcome, held_out.cohort.patients
    for prefix, risk in (("", held_out.risk), ("yardstick_", held_out.yardstick)):
        scored = ~np.isnan(risk) & ~np.isnan(outcome)
        if performance.has_both_classes(outcome[scored]):
            value, *bounds = performance.auc(risk[scored], outcome[scored], patients[scored])
            scores |= {f"{prefix}auc": value, f"{prefix}auc_interval": bounds}
    if published := findings["performance"]:
        scores |= {"brier": published["model"]["brier"][0], "calibration_slope": published["model"]["slope"]}
        scores |= {"auc_by_step": [auc for auc, *_ in published["by_step"]]} if published["by_step"] else {}
    counts = {
        "patients": int(cohort.patients.max()) + 1,
        "stays": len(cohort),
        "codes": sum(findings["cohort"]["codes"].values()),
        "rows_read": flow.rows_read,
        "rows_kept": flow.rows_kept,
        "rows_dropped": flow.rows_dropped,
    }
    return plain(
        {name: findings[name] for name in ("fit", "held_out_fit", "overlap", "relative_length")}
        | {name: findings["settings"].get(name) for name in ("model", "observe")}
        | {"rank": len(findings["phenotypes"]), "window": findings["steps"]}
        | {"retrospective": wording.is_retrospective(findings)}
        | scores
        | findings["predictions"]
        | {name: [each[name] for each in findings["phenotypes"]] for name in ("stability", "marks")}
        | {"cohort": counts}
    )

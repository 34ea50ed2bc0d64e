"""What a run or an external validation gives back."""

import json
import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.report import tables, wording
from phenoloom.report.study_tables import study_tables, write_tables
from phenoloom.results.study import (
    ReportData,
)
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.explain import Explanation, explain_stay
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, renamed
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import timed
from phenoloom.study.score import find_stay
from phenoloom.study.summarise import side_by_side

if TYPE_CHECKING:
    from phenoloom.report.canvas import Picture

_SHARED_FILES = (
    "report.html",
    "report.json",
    "phenotypes.csv",
    "names.csv",
    "memberships.parquet",
    "metrics.json",
    "table1.csv",
    "effects.csv",
)
FILES = {"run": (*_SHARED_FILES, "model.npz", "study.toml"), "apply": _SHARED_FILES}
_PHENOTYPES = pa.schema(zip(tables.COLUMNS, [*[pa.string()] * 4, pa.int64(), pa.float64()], strict=True))


@dataclass(repr=False)
class Result:
    """A finished study. It shows its report in a notebook.

    `memberships` and `metrics` are the files of those names; `report` is what the report is drawn from.
    `cohort`, `held_out` and `memberships` are patient-level.
    """

    study_model: StudyModel
    settings: Settings
    cohort: Cohort
    held_out: HeldOut
    memberships: pa.Table
    report: ReportData
    inputs: tuple[object, ...] = field(default=())  # files that saving must not overwrite
    seconds: dict[str, float] = field(default_factory=dict)  # of each step; no file holds them

    @property
    def model(self) -> Any:
        """The fitted estimator."""
        return self.study_model.estimator

    @property
    def names(self) -> list[str]:
        return self.report.names

    @property
    def phenotypes(self) -> pa.Table:
        """The rows of `phenotypes.csv`."""
        return pa.Table.from_pylist(tables.phenotype_rows(self.report), _PHENOTYPES)

    @property
    def findings(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return self.report.plain()

    @property
    def metrics(self) -> dict[str, Any]:
        return tables.metrics(self.report)

    def rename(self, names: Names | None) -> Self:
        """Name phenotypes, from a mapping such as `{3: "Septic shock"}` or a table of phenotype and name."""
        self.report = self.report.named(renamed(self.names, names))
        self.study_model.rename(self.names)
        return self

    def beside(self, other: "Result | str | os.PathLike[str]") -> Self:
        """Add another result's, or saved model's, phenotypes to the report, each beside its nearest here."""
        model = other.study_model if isinstance(other, Result) else StudyModel.load(other)
        self.report = side_by_side(self.report, model)
        return self

    def table(self, name: str = "table1") -> pa.Table:
        """One of the report's tables, as its CSV file holds it."""
        found = study_tables(self.report)
        if name not in found:
            raise InputError(f"this result has no table {name!r}; it has {', '.join(found)}")
        return pa.Table.from_pylist(found[name])

    def figure(self, name: str = "phenotypes", **options: Any) -> "Picture":
        """One of the report's figures, as a Matplotlib figure."""
        from phenoloom.report.figures import available

        figures = available(self.report)
        if name not in figures:
            raise InputError(f"this result has no figure {name!r}; it has {', '.join(figures)}")
        return figures[name](**options)

    def explain(self, stay_id: object) -> Explanation:
        """The phenotypes and codes behind one stay's risk."""
        return explain_stay(self.study_model, find_stay(self.cohort, stay_id))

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

    @timed("report")
    def save(self, out: str | os.PathLike[str]) -> None:
        """Write the output folder, whole or not at all."""
        with OutputFolder(out, self._command, self.inputs).draft() as folder:
            self.write(folder)

    def write(self, folder: Path) -> None:
        from phenoloom.report import page

        page.write_report(self.report, folder)
        tables.write_phenotypes(self.report, folder)
        tables.write_names(self.report, folder)
        write_tables(self.report, folder)
        pq.write_table(self.memberships, folder / "memberships.parquet", use_dictionary=False)
        (folder / "metrics.json").write_text(json.dumps(self.metrics, indent=2) + "\n", encoding="utf-8")
        if self._command == "run":
            self.model.save(folder / "model.npz")
            (folder / "study.toml").write_text(self.settings.to_toml(), encoding="utf-8")

    def __repr__(self) -> str:
        return wording.summary(self.report, len(self.cohort))

    def _repr_html_(self) -> str:
        from phenoloom.report.page import draw_figures, render_page

        page = escape(render_page(self.report, draw_figures(self.report)))
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="{style}"></iframe>'

    @property
    def _command(self) -> str:
        return "apply" if self.held_out.design == "external" else "run"

    def _sequence(self, stay_id: object) -> Any:
        if not self.report.timed:
            raise InputError('this figure needs model="temporal"')
        return self.study_model.tensor(find_stay(self.cohort, stay_id))

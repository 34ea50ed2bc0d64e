"""What the report says follows from its numbers."""

import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import phenoloom
from phenoloom.report import comparison, diagrams, figures, verdicts, wording
from phenoloom.report.page import render_page
from phenoloom.results.base import Estimate
from phenoloom.results.comparison import ComparisonData, MethodNotes, MethodRow
from phenoloom.results.study import Exclusion, Transfer
from phenoloom.synthetic.icu import icu_cohort


@pytest.fixture(scope="module")
def report():
    return phenoloom.run(icu_cohort(300).events, rank=3, folds=2).report


def text(report):
    page = re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]+>", "", render_page(report, {}))
    return " ".join(page.split())


def changed(report, **changes):
    """With changes to its first phenotype."""
    return report.replace(phenotypes=[report.phenotypes[0].replace(**changes), *report.phenotypes[1:]])


@pytest.mark.parametrize(
    ("gap", "claim"),
    [
        ((0.004, 0.001, 0.008), "about as well as"),
        ((-0.01, -0.012, -0.008), "nearly as well as"),
        ((0.03, 0.01, 0.05), "better than"),
        ((-0.05, -0.08, -0.02), "less well than"),
        ((0.0, -0.1, 0.1), "neither clearly better nor worse than"),
    ],
)
def test_a_claim_against_the_reference_rests_on_its_interval(gap, claim):
    assert verdicts.against_reference(Estimate(*gap)) == claim


def test_only_a_clear_effect_with_no_mark_is_a_finding(report):
    for ratio, marks, count in [((2, 1.2, 3), [], 1), ((2, 0.9, 4), [], 0), ((2, 1.2, 3), ["unstable"], 0)]:
        assert len(verdicts.findings(changed(report, odds_ratio=ratio, marks=marks))) == count


@pytest.mark.parametrize(
    ("members", "share", "ratio", "shifts"),
    [
        (200, 0.4, (0.6, 0.3, 1.2), ["more common here", "lower risk here"]),
        (20_000, 0.22, (2.0, 1.1, 3.6), []),  # certain, but slight
        (3, 0.1, (0.6, 0.05, 7), []),  # large, but perhaps chance
    ],
)
def test_a_shift_is_both_large_and_beyond_chance(report, members, share, ratio, shifts):
    transfer = Transfer.model_construct(prevalence=[0.2], odds_ratios=[Estimate(2.35, 1.4, 3.9)])
    here = changed(report, members=members, prevalence=share, odds_ratio=ratio).replace(transfer=transfer)
    assert verdicts.shifts(here, here.phenotypes[0]) == shifts


def test_an_empty_phenotype_takes_a_line_and_no_card(report):
    empty = changed(report, marks=["empty"], codes=[])
    assert render_page(empty, {}).count('<article class="card"') == 2
    assert "Phenotype 1 came out empty" in text(empty) and "3 phenotypes (1 of them empty)" in text(empty)


def test_a_fit_is_shown_only_for_a_model_that_rebuilds_the_records(report):
    assert "Fit," not in text(report) and "Fit," in text(report.replace(estimator="NonNegativeCP"))


def test_the_methods_and_the_flow_count_those_left_out(report):
    flow = [Exclusion(rules=["adult"], reasons=["were under 18"], left_out=40)]
    cohort = report.cohort.replace(flow=flow, noun="people", window="the year up to the index", stays=300)
    people = report.replace(cohort=cohort)
    assert [box.size for box in wording.flow(people)] == ["340", "40", "300"]
    for phrase in ("We studied 300 people", "40 who were under 18", "the events of the year up to the index"):
        assert phrase in text(people)
    assert "40 were under 18" in diagrams.flow(people).to_svg()


@pytest.mark.parametrize("retrospective", [False, True])
def test_history_up_to_an_index_is_not_retrospective(report, retrospective):
    study = report.replace(predicts=True, cohort=report.cohort.replace(retrospective=retrospective))
    assert ("retrospective" in text(study).lower()) == retrospective


def test_a_figure_keeps_a_long_label_whole(report):
    name = (
        "Hypertensive heart and chronic kidney disease with heart failure and stage 5 chronic kidney disease"
    )
    drawn = ElementTree.fromstring(diagrams.phenotypes(changed(report, name=name)).to_svg())
    assert name in " ".join(" ".join(drawn.itertext()).split())


def test_the_numbers_of_close_points_do_not_overprint():
    places = figures._apart(np.ones((8, 2)))
    assert min(np.linalg.norm(a - b) for a, b in combinations(places, 2)) > 0.11


def test_a_comparison_marks_the_best_and_says_what_is_chance():
    def row(name, auc, brier, gap=(None, None, None)):
        scores = {"auc": (auc, None, None), "brier": (brier, None, None), "auc_gap": gap}
        return MethodRow(name=name, kind="baseline", notes=MethodNotes(), **scores)

    ours, other = row("Ours", 0.7, 0.1), row("Other", 0.72, 0.2, (-0.02, -0.05, 0.01))
    report = ComparisonData.model_construct(methods=[ours, other])
    assert comparison.best(report, "auc") == [other] and comparison.best(report, "brier") == [ours]
    assert re.search("number 2 of 2.*includes 0", comparison.verdict(report))
    report = ComparisonData.model_construct(methods=[ours, row("Other", 0.8, 0.1, (-0.1, -0.15, -0.05))])
    assert "clearly behind: Other" in comparison.verdict(report)

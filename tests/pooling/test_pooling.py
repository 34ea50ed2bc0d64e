import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import phenoloom
from phenoloom import InputError
from phenoloom.cli.commands import app
from phenoloom.config.settings import Settings
from phenoloom.core.grade import Grade
from phenoloom.pooling.second_round import LINEAR, random_effects
from phenoloom.results.base import Estimate
from phenoloom.results.pooling import Cutoffs
from phenoloom.study.fit import fit_model
from phenoloom.study.loading import load_cohort

STUDY = {"outcome": "outcome", "observe": "stay"}
EFFECTS = np.array([1.5, 0.0, -1.0])


def hospital(name, n=1500, values=False):
    """Three conditions, each with three diagnoses and two drugs, among unrelated codes."""
    rng = np.random.default_rng(list(name.encode()))
    has = rng.random((n, 3)) < 0.25
    chances = np.hstack([np.repeat(0.03 + 0.7 * has, 5, axis=1), np.full((n, 15), 0.1), np.ones((n, 1))])
    stay, code = np.nonzero(rng.random(chances.shape) < chances)
    table = pd.DataFrame({"stay": stay, "domain": np.where(code % 5 < 3, "finding", "drug")})
    table["code"] = [f"item_{each}" for each in code]
    if values:
        measured = {"stay": range(n), "domain": "measurement", "code": "marker"}
        table = pd.concat([table, pd.DataFrame(measured | {"value": rng.normal(10 + 3 * has[:, 0])})])
    stay, times = table.pop("stay").to_numpy(), rng.exponential(2000 * np.exp(-(has @ EFFECTS)))
    ends = rng.uniform(200, 1500, n)
    return table.assign(
        patient_id=[f"{name}{each}" for each in stay],
        site=name,
        outcome=1 * (rng.random(n) < expit(has @ EFFECTS - 1.5))[stay],
        died=1 * (times < ends)[stay],
        days=np.minimum(times, ends)[stay],
    )


def shared(folder, tables, **options):
    return [
        phenoloom.share(table, out=folder / f"site{n}.json", **options).path for n, table in enumerate(tables)
    ]


def on_rows(tables, **options):
    settings = Settings.gather(**options).completed()
    cohort = load_cohort(pd.concat(tables), settings.data_options)
    return fit_model(cohort, settings.prepared_as(cohort.options))


@pytest.fixture(scope="module")
def sites():
    return [hospital(name) for name in ("north", "south", "west")]


@pytest.fixture(scope="module")
def first_round(sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    files = shared(folder, sites, **STUDY)
    return files, phenoloom.pool(files, out=folder / "pooled", rank=3), folder / "pooled"


@pytest.mark.parametrize("outcome", [{"outcome": "outcome"}, {}])
def test_with_nothing_hidden_the_phenotypes_are_those_of_all_rows(sites, tmp_path, outcome):
    north, south, west = sites
    unlabelled = south.assign(outcome=south.outcome.where(~south.patient_id.str.endswith("7")))
    tables = [pd.concat([north, unlabelled]), west[west.domain != "drug"]]
    options = {"observe": "stay", "min_patients": 1, **outcome}
    pooled, whole = (
        phenoloom.pool(shared(tmp_path, tables, **options), rank=3),
        on_rows(tables, rank=3, **options),
    )
    assert pooled.study_model.vocabulary == whole.vocabulary
    for name in ("components_", "frequencies_"):
        ours, theirs = (np.hstack(getattr(model, name)) for model in (pooled.model, whole.estimator))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert pooled.report.sites[1].domains_unsent == ["drug"]


def test_rounded_counts_give_nearly_the_same_model_which_scores_new_stays(sites, first_round):
    _, pooled, folder = first_round
    whole, new = on_rows(sites, rank=3, **STUDY), hospital("east")
    assert whole.phenotypes.match(pooled.study_model.phenotypes)[1].min() > 0.97
    np.testing.assert_allclose(np.sort(pooled.study_model.typical), np.sort(whole.typical), rtol=0.15)
    scores = phenoloom.score(folder / "model.npz", new).to_pandas()
    assert roc_auc_score(new.groupby("patient_id").outcome.first()[scores.patient_id], scores.risk) > 0.66
    assert "Risks are uncalibrated" in (folder / "report.html").read_text(encoding="utf-8")
    assert min(pooled.metrics["stability"]) > 0.95
    applied = phenoloom.apply(folder, new, outcome="outcome", out=folder.parent / "applied")
    assert applied.metrics["auc"] > 0.66
    exported = CliRunner().invoke(app, ["export", str(folder), "--format", "json"])
    assert pooled.names[0] in exported.output


def test_the_second_round_calibrates_and_finds_the_effects(sites, first_round, tmp_path):
    folder = first_round[2]
    files = shared(tmp_path, sites, pooled=folder)
    final = phenoloom.pool(files, pooled=folder, out=tmp_path / "final")
    everyone = pd.concat(sites)
    risks = phenoloom.score(tmp_path / "final", everyone)["risk"].to_numpy()
    assert risks.mean() == pytest.approx(everyone.groupby("patient_id").outcome.first().mean(), abs=0.005)
    low, middle, high = sorted(each.odds_ratio for each in final.report.phenotypes)
    assert low.high < 1 < high.low
    assert middle.value == pytest.approx(1, abs=0.25)
    assert final.metrics["auc"] is None  # these stays gave the counts
    assert final.metrics["apparent_auc"] > 0.66
    assert len(pd.read_csv(tmp_path / "final" / "effects.csv")) == 3 * 4
    with pytest.raises(InputError, match="summary of another model"):
        phenoloom.pool(files, pooled=tmp_path / "final")
    with pytest.raises(InputError, match="another round"):
        phenoloom.pool(files)


def test_a_model_does_not_decide_what_a_site_hides(sites, tmp_path):
    phenoloom.pool(shared(tmp_path, sites[:1], min_patients=1, **STUDY), rank=3, out=tmp_path / "pooled")
    summary = phenoloom.share(sites[1], out=tmp_path / "summary.json", pooled=tmp_path / "pooled").contents
    assert [count % 11 for count in (summary.stays, summary.events, *summary.members)] == [0] * 5


def test_a_site_with_too_few_events_sends_no_outcome(sites, first_round, tmp_path):
    few = sites[0].assign(outcome=1 * sites[0].patient_id.isin([f"north{n}" for n in range(10)]))
    file = phenoloom.share(few, out=tmp_path / "few.json", **STUDY)
    assert not any(each.events for each in (file.contents, *file.contents.strata, *file.contents.codes))
    assert phenoloom.pool(file, rank=3).metrics["risk"] == "none"
    assert "for few to send it" in repr(phenoloom.pool(file, first_round[0][1], rank=3))


def test_no_risks_are_given_where_nearly_every_codes_outcome_is_hidden(tmp_path):
    table = hospital("small", n=400).query("code != 'item_30'")
    table["outcome"] = 1 * table.patient_id.isin(table.patient_id.unique()[:12])
    pooled = phenoloom.pool(shared(tmp_path, [table], **STUDY), rank=3)
    assert pooled.metrics["risk"] == "none"
    assert "gives no risks" in repr(pooled)


def test_random_effects_by_hand():
    forest = random_effects([Estimate(x, x - 1.96, x + 1.96) for x in (0, 4)] + [None], LINEAR)
    assert (forest.i_squared, forest.tau**2) == pytest.approx((7 / 8, 7), abs=1e-3)
    assert forest.pooled == pytest.approx((2, 2 - 3.92, 2 + 3.92), abs=1e-3)


def test_a_time_to_an_event(sites, tmp_path):
    study = {"outcome": "died", "follow_up": "days", "observe": "stay"}
    with pytest.raises(InputError, match="--horizon"):
        shared(tmp_path, sites, **study)
    study["horizon"] = "1y"
    exact = phenoloom.pool(shared(tmp_path, sites[:1], min_patients=1, **study), rank=3)
    whole = on_rows(sites[:1], rank=3, min_patients=1, **study)
    np.testing.assert_allclose(
        np.hstack(exact.model.components_), np.hstack(whole.estimator.components_), atol=1e-4
    )
    phenoloom.pool(shared(tmp_path, sites, **study), rank=3, out=tmp_path / "first")
    summaries = shared(tmp_path / "second", sites, pooled=tmp_path / "first")
    final = phenoloom.pool(summaries, pooled=tmp_path / "first", out=tmp_path / "final")
    assert final.metrics["apparent_concordance"] > 0.65
    truth = np.mean(
        -np.expm1(-365.25 / 2000 * np.exp((np.random.default_rng(0).random((10**5, 3)) < 0.25) @ EFFECTS))
    )
    risks = phenoloom.score(tmp_path / "final", hospital("east"))["risk"].to_numpy()
    assert risks.mean() == pytest.approx(truth, abs=0.025)


def test_measurements_need_agreed_scales(tmp_path):
    tables = [hospital(name, values=True) for name in ("north", "south")]
    without = shared(tmp_path / "plain", tables, **STUDY)
    assert "need agreed --scales" in repr(phenoloom.pool(without, rank=3))
    scales = phenoloom.share(tables[0], out=tmp_path / "scales.json", propose_scales=True, **STUDY)
    files = shared(tmp_path, tables, scales=scales, **STUDY)
    pooled = phenoloom.pool(files, rank=3, out=tmp_path / "pooled")
    assert on_rows(tables, rank=3, **STUDY).phenotypes.match(pooled.study_model.phenotypes)[1].min() > 0.95
    assert any(
        {"marker:high", "item_0"} <= {code.code for code in each.codes} for each in pooled.report.phenotypes
    )
    assert len(phenoloom.score(tmp_path / "pooled", tables[1])) == 1500
    with pytest.raises(InputError, match="same --scales"):
        phenoloom.pool(files[0], without[1])


def test_agreed_scales_keep_every_field_of_a_grade():
    grade = Grade("k", "k", "Potassium", "mmol/L", 5.0, 6.5, 1.0, 12.0, "last")
    assert set(Cutoffs.model_fields) == set(asdict(grade))
    assert Grade(**dict(Cutoffs.model_validate_json(Cutoffs(**asdict(grade)).model_dump_json()))) == grade


def test_the_commands_pool_two_layouts_with_no_options(sites, tmp_path):
    north, south = (table[["patient_id", "domain", "code"]] for table in sites[:2])
    north.to_csv(tmp_path / "north.csv", index=False)
    south[south.code != "item_0"].replace({"item_1": "<b>=own</b>"}).to_parquet(tmp_path / "south.parquet")
    for name in ("north.csv", "south.parquet"):
        done = CliRunner().invoke(app, ["share", str(tmp_path / name), "--out", str(tmp_path / name[:5])])
        assert done.exit_code == 0, done.output
    files = [str(tmp_path / name) for name in ("north", "south")]
    done = CliRunner().invoke(app, ["pool", *files, "--out", str(tmp_path / "out"), "--rank", "3"])
    assert done.exit_code == 0, done.output
    report = json.loads((tmp_path / "out" / "pooled.json").read_text(encoding="utf-8"))
    assert {code for _, code, _ in report["sites"][1]["never_sent"]} == {"item_0", "item_1"}
    for page in (tmp_path / "south.html", tmp_path / "out" / "report.html"):
        assert "&lt;b&gt;=own" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("other", [{"min_patients": 5}, {"outcome": None}, {"group": "finding=prefix:6"}])
def test_files_made_under_other_settings_are_refused(sites, first_round, tmp_path, other):
    with pytest.raises(InputError, match=f"other settings: --{next(iter(other)).replace('_', '-')}"):
        phenoloom.pool(first_round[0][1], shared(tmp_path, sites[:1], **STUDY | other))


def test_a_site_given_twice_and_a_damaged_file_are_refused(first_round, tmp_path):
    first, copy = first_round[0][0], tmp_path / "copy.json"
    text = first.read_text(encoding="utf-8")
    copy.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for again in (first, copy):
        with pytest.raises(InputError, match="given twice"):
            phenoloom.pool(first, again)
    for damaged in (
        text[:-100],
        "",
        "[]",
        text.replace("[0, 1,", "[0, 999,"),
        text.replace('"stays": ', '"stays": -'),
    ):
        copy.write_text(damaged, encoding="utf-8")
        with pytest.raises(InputError, match=r"damaged|not a whole file"):
            phenoloom.pool(copy)


@pytest.mark.parametrize("option", [{"model": "temporal"}, {"covariates": "age"}, {"rank": "auto"}])
def test_what_needs_rows_is_refused(sites, tmp_path, option):
    with pytest.raises(InputError, match="cannot be pooled"):
        shared(tmp_path, sites, **option)


def test_share_overwrites_only_its_own_file(sites, tmp_path):
    (tmp_path / "site0.json").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        shared(tmp_path, sites)
    assert (tmp_path / "site0.json").read_text() == "mine"

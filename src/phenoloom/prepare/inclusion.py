"""The rules that decide which stays are studied."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Stage
from phenoloom.core.errors import InputError
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare.columns import flags, times
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.stays import Stays


@dataclass(frozen=True)
class Selection:
    """`failed` is 0 for a kept stay, and otherwise the position in `stages` of the rule that left it out."""

    stages: tuple[Stage, ...]
    failed: np.ndarray
    true_rate: float | None


def select(stays: Stays, records: Records, plan: Plan) -> Selection:
    failed = np.zeros(len(stays), dtype=np.int8)
    stages: list[Stage] = []

    def apply(rule: str, passes: np.ndarray, hint: str = "") -> None:
        failed[(failed == 0) & ~passes] = len(stages)
        kept = stays.patient[failed == 0]
        if not len(kept):
            before = (
                f"none of {stages[-1].stays:,} stays passes the rule '{rule}'"
                if stages
                else "there are no stays"
            )
            raise InputError(f"the cohort is empty: {before}{hint}")
        stages.append(Stage(rule, len(kept), int(np.count_nonzero(np.bincount(kept)))))

    apply("in the data", np.ones(len(stays), dtype=bool))
    for rule in _rules(stays, records, plan):
        apply(*rule)
    true_rate = None
    if plan.options.preset and plan.options.outcome:
        outcome = stays.table["outcome"].to_numpy()
        apply("outcome known", ~np.isnan(outcome))
        apply(
            "one stay a patient: the one with the outcome, or else the first",
            _one_each(stays, failed == 0, outcome),
        )
        true_rate = float(outcome[failed == 0].mean())
        if 0 < true_rate < 1:
            apply(
                "all with the outcome, and as many without",
                _balanced(failed == 0, outcome, plan.options.seed),
            )
    return Selection(tuple(stages), failed, true_rate)


def _rules(stays: Stays, records: Records, plan: Plan) -> Iterator[tuple[str, np.ndarray, str]]:
    options, table = plan.options, stays.table

    def column(name: str, option: str) -> pa.ChunkedArray:
        if table[name].null_count == len(table):
            raise InputError(
                f"{option} needs each stay's {name.replace('start', 'times')}, which the data lacks"
            )
        return table[name]

    if options.first_stay:  # stays are in time order within each patient
        yield "the patient's first stay", np.diff(stays.patient, prepend=-1) != 0, ""
    if options.sites:
        yield "at a chosen site", _at(column("site", "--sites"), options.sites, check=True), ""
    if options.exclude_sites:
        at = _at(column("site", "--exclude-sites"), options.exclude_sites, check=not plan.settled)
        yield "not at an excluded site", ~at, ""
    if options.min_age is not None:
        old_enough = pc.greater_equal(column("age", "--min-age"), options.min_age)
        yield f"aged {options.min_age:g} or more", flags(old_enough), ""
    if options.max_age is not None:
        young_enough = pc.less_equal(column("age", "--max-age"), options.max_age)
        yield f"aged {options.max_age:g} or less", flags(young_enough), ""
    if options.index_time or records.index:
        yield "has an index time", flags(table["index"].is_valid()), ""
    start, end = times(table, "start"), times(table, "end")
    length = times(table, "last") - start
    if plan.min_stay:
        column("start", "--min-stay")
        yield f"lasted {options.min_stay} or more", length + 1 >= plan.min_stay, ""
    if plan.max_stay:
        column("start", "--max-stay")
        yield f"lasted {options.max_stay} or less", length <= plan.max_stay, ""
    if plan.predicting and (closes := bool(records.index and records.index.closes)) | bool(plan.observe):
        close = times(table, "index") if closes else start + (plan.observe or 0)
        hint = "; give a shorter --observe, or --observe stay"
        when = "the prediction time" if closes else options.observe
        if (end != NO_TIME).any():
            yield f"still there at {when}", (end == NO_TIME) | (end >= close), hint


def tied_for_first(stays: Stays) -> np.ndarray:
    """The first stays that nothing but their id puts before the patient's second."""
    order, start = stays.table["order"].fill_null(0).to_numpy(), times(stays.table, "start")
    same = (np.diff(stays.patient) == 0) & (order[1:] == order[:-1]) & (start[1:] == start[:-1])
    return (np.diff(stays.patient, prepend=-1) != 0) & np.append(same, False)


def _at(site: pa.ChunkedArray, sites: tuple[str, ...], check: bool) -> np.ndarray:
    known = sorted(pc.unique(site).drop_null().to_pylist(), key=lambda text: (len(text), text))
    if check and (absent := [each for each in sites if each not in known]):
        raise InputError(
            f"there is no site {absent[0]}; the data has {', '.join(known[:20])}"
            + ", ..." * (len(known) > 20)
        )
    return flags(pc.is_in(site, pa.array(sites)))


def _one_each(stays: Stays, kept: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    candidates = np.flatnonzero(kept)
    candidates = candidates[np.argsort(-outcome[candidates], kind="stable")]
    _, first = np.unique(stays.patient[candidates], return_index=True)
    return np.isin(np.arange(len(kept)), candidates[first])


def _balanced(kept: np.ndarray, outcome: np.ndarray, seed: int) -> np.ndarray:
    chosen = kept & (outcome == 1)
    others = np.flatnonzero(kept & (outcome == 0))
    chosen[np.random.default_rng(seed).permutation(others)[: chosen.sum()]] = True
    return chosen

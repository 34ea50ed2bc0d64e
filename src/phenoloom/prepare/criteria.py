"""The criteria that decide which stays are studied. Each has its line in the cohort flow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.config.presets import find_preset
from phenoloom.core.cohort import Stage
from phenoloom.core.durations import in_words
from phenoloom.core.errors import InputError
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare.by_code import in_window
from phenoloom.prepare.columns import flags, times
from phenoloom.prepare.design import quoted
from phenoloom.prepare.placement import Selection
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.stays import Stays


@dataclass
class Candidates:
    """What a criterion may look at. `kept` marks the stays that passed the criteria before it."""

    stays: Stays
    records: Records
    plan: Plan
    kept: np.ndarray

    def having(self, marked: np.ndarray) -> np.ndarray:
        """Whether each stay has one of the marked codes in its window."""
        return in_window(marked, self.stays, self.records, self.plan)

    @property
    def outcome(self) -> np.ndarray:
        return self.stays.table["outcome"].to_numpy()

    def column(self, name: str, option: str) -> pa.ChunkedArray:
        """A column of the stays that `option` cannot do without."""
        if (column := self.stays.table[name]).null_count == len(column):
            raise InputError(
                f"{option} needs each stay's {name.replace('start', 'times')}, which the data lacks"
            )
        return column


@dataclass(frozen=True)
class Criterion:
    """A rule for inclusion. `rule` is true of those who are kept, and `failure` of those who are not.

    `passes` marks the stays that meet it, or returns None if it does not apply to this data.
    """

    rule: str
    failure: str
    passes: Callable[[Candidates], np.ndarray | None]
    hint: str = ""  # ends the error, if no stay passes
    samples_by_outcome: bool = False


def criteria_of(plan: Plan, records: Records, named: Mapping[str, np.ndarray]) -> Iterator[Criterion]:
    """The criteria that the options ask for, in order. `named` marks the codes of each option's pattern."""
    options, closes = plan.options, bool(records.index and records.index.closes)
    youngest, oldest, shortest, longest = options.min_age, options.max_age, plan.min_stay, plan.max_stay
    if options.index_code:  # first, since ages and windows are those at the index
        codes = f"code matching {quoted(options.index_code)}"
        yield Criterion(f"has a {codes}", f"never had a {codes}", _indexed)
    if options.first_stay:  # stays are in time order within each patient
        yield Criterion(
            "the patient's first stay",
            "were not the patient's first stay",
            lambda c: np.diff(c.stays.patient, prepend=-1) != 0,
        )
    if options.sites:
        yield Criterion(
            "at a chosen site",
            "were at another site",
            lambda c: _at(c.column("site", "--sites"), options.sites, True),
        )
    if sites := options.exclude_sites:
        yield Criterion(
            "not at an excluded site",
            "were at an excluded site",
            lambda c: ~_at(c.column("site", "--exclude-sites"), sites, not plan.settled),
        )
    if youngest is not None:
        yield Criterion(
            f"aged {youngest:g} or more",
            f"were under {youngest:g} or of unknown age",
            lambda c: c.column("age", "--min-age").to_numpy() >= youngest,
        )
    if oldest is not None:
        yield Criterion(
            f"aged {oldest:g} or less",
            f"were over {oldest:g} or of unknown age",
            lambda c: c.column("age", "--max-age").to_numpy() <= oldest,
        )
    if (options.index_time or records.index) and not options.index_code:
        yield Criterion("has an index time", "had no index time", _indexed)
    if shortest:
        yield Criterion(
            f"lasted {options.min_stay} or more",
            f"lasted under {in_words(str(options.min_stay))}",
            lambda c: _length(c, "--min-stay") + 1 >= shortest,
        )
    if longest:
        yield Criterion(
            f"lasted {options.max_stay} or less",
            f"lasted over {in_words(str(options.max_stay))}",
            lambda c: _length(c, "--max-stay") <= longest,
        )
    if plan.predicting and (closes or plan.observe):
        yield Criterion(
            f"still there at {'the prediction time' if closes else options.observe}",
            f"ended before {'the prediction time' if closes else in_words(str(options.observe))}",
            lambda c: _still_there(c.stays.table, None if closes else plan.observe),
            hint="; give a shorter --observe, or --observe stay",
        )
    if options.with_code:
        codes = f"code matching {quoted(options.with_code)} in the window"
        yield Criterion(
            f"has a {codes}",
            f"had no {codes}",
            lambda c: c.having(named["--with-code"]),
            hint=". A code counts only if it was known when the window closed, which a code of discharge is not",
        )
    if options.without_code:
        codes = f"code matching {quoted(options.without_code)} in the window"
        yield Criterion(f"has no {codes}", f"had a {codes}", lambda c: ~c.having(named["--without-code"]))
    if find_preset(options.preset).balanced and options.outcome:
        yield Criterion("outcome known", "had no known outcome", lambda c: ~np.isnan(c.outcome))
        yield Criterion(
            "one stay a patient: the one with the outcome, or else the first",
            "were further stays of a patient",
            _one_each,
        )
        yield Criterion(
            "all with the outcome, and as many without",
            "were not drawn as controls",
            _balanced,
            samples_by_outcome=True,
        )


def select(stays: Stays, records: Records, plan: Plan, criteria: Iterable[Criterion]) -> Selection:
    """Apply `criteria` in order, and count what remains after each."""
    candidates = Candidates(stays, records, plan, np.ones(len(stays), dtype=bool))
    failed, true_rate = np.zeros(len(stays), dtype=np.int8), None
    stages: list[Stage] = []
    for criterion in (Criterion("in the data", "", lambda c: c.kept), *criteria):
        if criterion.samples_by_outcome:
            true_rate = float(candidates.outcome[candidates.kept].mean())
        if (passes := criterion.passes(candidates)) is None:
            continue
        failed[candidates.kept & ~passes] = len(stages)
        candidates.kept = failed == 0
        if not len(patients := stays.patient[candidates.kept]):
            why = stages and f"none of {stages[-1].stays:,} stays passes the rule '{criterion.rule}'"
            raise InputError(f"the cohort is empty: {why or 'there are no stays'}{criterion.hint}")
        n_patients = int(np.count_nonzero(np.bincount(patients)))
        stages.append(Stage(criterion.rule, len(patients), n_patients, criterion.failure))
    return Selection(tuple(stages), failed, true_rate)


def tied_for_first(stays: Stays) -> np.ndarray:
    """The first stays that nothing but their id puts before the patient's second."""
    order, start = stays.table["order"].fill_null(0).to_numpy(), times(stays.table, "start")
    same = (np.diff(stays.patient) == 0) & (order[1:] == order[:-1]) & (start[1:] == start[:-1])
    return (np.diff(stays.patient, prepend=-1) != 0) & np.append(same, False)


def _indexed(candidates: Candidates) -> np.ndarray:
    return flags(candidates.stays.table["index"].is_valid())


def _at(site: pa.ChunkedArray, sites: tuple[str, ...], check: bool) -> np.ndarray:
    known = sorted(pc.unique(site).drop_null().to_pylist(), key=lambda text: (len(text), text))
    if check and (absent := [each for each in sites if each not in known]):
        raise InputError(
            f"there is no site {absent[0]}; the data has {', '.join(known[:20])}"
            + ", ..." * (len(known) > 20)
        )
    return flags(pc.is_in(site, pa.array(sites)))


def _length(candidates: Candidates, option: str) -> np.ndarray:
    candidates.column("start", option)
    return times(candidates.stays.table, "last") - times(candidates.stays.table, "start")


def _still_there(table: pa.Table, window: int | None) -> np.ndarray | None:
    """With no `window`, each stay's closes at its index time."""
    end = times(table, "end")
    close = times(table, "start") + window if window else times(table, "index")
    there = (end == NO_TIME) | (end >= close)
    if "follow_up" in table.column_names and (lost := table["follow_up"].to_numpy() < 0).any():
        return there & ~lost
    return there if (end != NO_TIME).any() else None


def _one_each(candidates: Candidates) -> np.ndarray:
    kept = np.flatnonzero(candidates.kept)
    kept = kept[np.argsort(-candidates.outcome[kept], kind="stable")]
    _, first = np.unique(candidates.stays.patient[kept], return_index=True)
    return np.isin(np.arange(len(candidates.kept)), kept[first])


def _balanced(candidates: Candidates) -> np.ndarray | None:
    chosen = candidates.kept & (candidates.outcome == 1)
    others = np.flatnonzero(candidates.kept & (candidates.outcome == 0))
    if not chosen.any() or not len(others):
        return None
    chosen[np.random.default_rng(candidates.plan.options.seed).permutation(others)[: chosen.sum()]] = True
    return chosen

"""What the data says against the design of a study: rules on counts and times, never on words.

Each check returns its faults as messages that name the cause and the option that settles it.
`benchmarks/design_checks.py` measures how often they stop a sound cohort.
"""

import shlex
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from phenoloom.core.cohort import Cohort
from phenoloom.core.durations import DAY
from phenoloom.core.ragged import owners
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare.columns import look_up, times
from phenoloom.prepare.grouping import read_as_icd
from phenoloom.prepare.patterns import pattern_for
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import closing, rows_after
from phenoloom.prepare.stays import MIN_TIME_AT_HOME, Stays
from phenoloom.prepare.steps import stay_ranges

MIN_STAYS = 20  # a share of fewer says little
MAX_P_VALUE = 1e-4  # of Fisher's exact test, and divided among the codes: chance must not stop a study

# A window that a first event opens is adrift if most of the record lies beyond a silence: one of a month,
# or of three windows if it also outlasts the rest of the record. No hospital stay is silent for so long.
LONG_SILENCE, MIN_SILENT_WINDOWS = 30 * DAY, 3
MAX_SHARE_ADRIFT = 0.25
MIN_SHARE_OF_ROWS = 0.02  # the first day of a stay of seven weeks has more
MIN_SHARE_OF_WINDOWS_FILLED = 0.1

MAX_SHARE_AT_FIRST_MOMENT = 0.98  # diagnoses that are charted as they are made spread over the stay

# The phi coefficient of a code that four in five stays with the outcome have, and no other stay.
MAX_CORRELATION = 0.85
# Codes are different wordings of the outcome if nearly all their stays have it, beyond chance, and if a stay
# seldom has two of them.
MIN_PRECISION, MAX_CHANCE_OF_WORDING, MAX_WORDINGS_A_STAY = 0.98, 0.05, 1.2

# Silence tells the outcome if it changes the odds fivefold, and alone gives an AUC of 0.55.
MAX_ODDS_RATIO, MAX_DIFFERENCE = 5.0, 0.1


def adrift_windows(records: Records, stays: Stays, kept: np.ndarray, plan: Plan) -> list[str]:
    """Windows that open at a first event, such as old history, and miss the record that follows."""
    judged = kept & stays.opened_by_event
    if not plan.observe or records.index or plan.options.index_time or judged.sum() < MIN_STAYS:
        return []
    close, last = times(stays.table, "start") + plan.observe, times(stays.table, "last")
    if not (last > close + MIN_SILENT_WINDOWS * plan.observe)[judged].any():
        return []
    group = np.where(look_up(judged, stays.stay_of_subject, False), stays.stay_of_subject, -1)
    following, n_after, n_rows = (each[judged] for each in rows_after(records, group, close))
    silence, rest = following - close[judged], last[judged] - following
    long = np.minimum(max(LONG_SILENCE, plan.observe), np.maximum(rest, MIN_SILENT_WINDOWS * plan.observe))
    adrift = (2 * n_after > n_rows) & (silence > long)
    share = 1 - n_after.sum() / max(n_rows.sum(), 1)
    if adrift.mean() <= MAX_SHARE_ADRIFT and share >= MIN_SHARE_OF_ROWS:
        return []
    cause = ""
    if adrift.mean() > MAX_SHARE_ADRIFT:
        cause = (
            f", and in {adrift.mean():.0%} of stays most rows come only after a silence, typically of "
            f"{np.median(silence[adrift]) / DAY:,.1f} days, as when old history comes first"
        )
    return [
        f"the window of {plan.options.observe} keeps only {share:.0%} of the rows: it opens at each stay's "
        f"first event{cause}. Say when the window opens with --index-time FILE or --columns admit_time=NAME, "
        "mark history with --known 'DOMAIN:*=before', or give a longer --observe"
    ]


def empty_windows(cohort: Cohort) -> list[str]:
    """Windows that all but miss the events."""
    filled = int(np.count_nonzero(np.diff(cohort.events.offsets)))
    if len(cohort) < MIN_STAYS or filled >= MIN_SHARE_OF_WINDOWS_FILLED * len(cohort):
        return []
    reasons = "; ".join(f"{reason}: {n:,}" for reason, n in list(cohort.flow.rows_dropped.items())[:2])
    return [
        f"the window keeps events for only {filled:,} of {len(cohort):,} stays (rows left out: "
        f"{reasons or 'none'}). Check the times of admission or of --index-time, or give a longer --observe"
    ]


def billed_codes(records: Records, stays: Stays, unwanted: np.ndarray, plan: Plan) -> list[str]:
    """ICD codes that all bear their stay's first moment. Billing dates them so, though it codes them later."""
    suspects = [
        i
        for i, (raw, code) in enumerate(zip(records.codes, read_as_icd(records.codes), strict=True))
        if not raw.timing and not unwanted[i] and (code or raw.system.upper().startswith("ICD"))
    ]
    if not suspects:
        return []
    suspect = np.isin(np.arange(len(records.codes)), suspects)
    n_rows, n_first = np.zeros((2, len(suspect)), dtype=np.int64)
    for rows in records.batches:
        if rows.time is None:
            continue
        at = np.flatnonzero(suspect[rows.code])
        time, start = rows.time[at], stays.start_of_subject[rows.subject[at]]
        judged = (time != NO_TIME) & (closing(rows)[at] >= start - DAY) & (start != NO_TIME)
        if plan.observe:  # later rows may be those of another admission
            judged &= time < start + max(plan.observe, MIN_TIME_AT_HOME)
        if rows.known is not None:
            judged &= rows.known[at] == NO_TIME
        n_rows += np.bincount(rows.code[at[judged]], minlength=len(suspect))
        n_first += np.bincount(rows.code[at[judged & (time <= start)]], minlength=len(suspect))
    domains, faults = np.array([raw.domain for raw in records.codes]), []
    for domain in dict.fromkeys(domains[n_rows > 0]):
        codes = np.flatnonzero((domains == domain) & (n_rows > 0))
        total = n_rows[codes].sum()
        if total < MIN_STAYS or n_first[codes].sum() <= MAX_SHARE_AT_FIRST_MOMENT * total:
            continue
        late, early = (shlex.quote(f"{domain}:*={when}") for when in ("discharge", "time"))
        faults.append(
            f"the ICD codes of {domain}, such as {records.codes[max(codes, key=n_rows.__getitem__)].code}, "
            "all bear the first moment of their stay, as billing codes do that are written after "
            f"discharge. Say when they were known: --known {late}, --known {early} if they were known "
            "on admission, or --columns recorded_time=NAME"
        )
    return faults


@dataclass(frozen=True)
class CrossTable:
    """How many labelled stays have a trait, among those with the outcome and those without."""

    cases: int
    controls: int
    n_cases: int
    n_controls: int

    @classmethod
    def of(cls, trait: np.ndarray, outcome: np.ndarray) -> "CrossTable":
        sides = (outcome == 1, outcome == 0)
        return cls(*(int((trait & side).sum()) for side in sides), *(int(side.sum()) for side in sides))

    @property
    def correlation(self) -> float:
        return float(_phi(np.array(self.cases), np.array(self.controls), self.n_cases, self.n_controls))

    @property
    def p_value(self) -> float:
        from scipy.stats import fisher_exact  # slow to load, and needed only once a check is about to fail

        rest = [self.n_cases - self.cases, self.n_controls - self.controls]
        return float(fisher_exact([[self.cases, self.controls], rest]).pvalue)

    def __str__(self) -> str:
        return (
            f"{self.cases:,} of {self.n_cases:,} stays with the outcome and "
            f"{self.controls:,} of {self.n_controls:,} without"
        )


def _phi(cases: np.ndarray, controls: np.ndarray, n_cases: int, n_controls: int) -> np.ndarray:
    holders = (cases + controls).astype(float)
    spread = np.sqrt(holders * (n_cases + n_controls - holders) * n_cases * n_controls)
    return (cases * float(n_controls) - controls * float(n_cases)) / np.maximum(spread, 1)


def telling_silence(cohort: Cohort, table: pa.Table, plan: Plan) -> list[str]:
    """Stays of unknown end that fall silent inside the window, where that goes with the outcome."""
    start, end, last = (times(table, name) for name in ("start", "end", "last"))
    judged = (end == NO_TIME) & (start != NO_TIME)
    counts = CrossTable.of((last - start + 1 < (plan.observe or 0))[judged], cohort.outcome[judged])
    if not counts.n_cases or not counts.n_controls:
        return []
    low, high = sorted((counts.cases / counts.n_cases, counts.controls / counts.n_controls))
    strong = high - low >= MAX_DIFFERENCE and high * (1 - low) >= MAX_ODDS_RATIO * low * (1 - high)
    if not strong or counts.p_value > MAX_P_VALUE:
        return []
    window = plan.options.observe
    return [
        f"silence gives the outcome away: {counts} have no event after the window of {window}, so they may "
        "have ended inside it. Give the end of each stay in a column discharge_time, of the events or of the "
        f"outcome file, or keep only stays with later events with --min-stay {window}"
    ]


def missing_records(cohort: Cohort) -> list[str]:
    """Stays with no events at all, where that all but equals the outcome."""
    counts = CrossTable.of(np.diff(cohort.events.offsets) == 0, cohort.outcome)
    if abs(counts.correlation) < MAX_CORRELATION or counts.p_value > MAX_P_VALUE:
        return []
    return [
        f"having no events all but equals the outcome: {counts} have none in the window. "
        "Export the events of both groups alike, and check the times of --index-time"
    ]


@dataclass(frozen=True)
class Giveaway:
    """Codes that all but equal the outcome: one alone, or several wordings between them."""

    codes: tuple[int, ...]  # positions in the cohort's vocabulary
    counts: CrossTable


def giveaways(cohort: Cohort) -> list[Giveaway]:
    """The codes whose presence or absence all but equals the outcome, the strongest first."""
    outcome, n_codes = cohort.outcome, len(cohort.codes)
    sizes = int((outcome == 1).sum()), int((outcome == 0).sum())
    if not all(sizes):
        return []
    controls, cases = _holders(cohort)
    frequent = cases + controls >= cohort.options.min_patients  # no other code can enter a model
    strength = abs(_phi(cases, controls, *sizes)) * frequent
    alone = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength >= MAX_CORRELATION)]
    found = [Giveaway((int(i),), CrossTable(int(cases[i]), int(controls[i]), *sizes)) for i in alone]
    wordings = frequent & (cases >= MIN_PRECISION * (cases + controls))
    wordings &= (sizes[0] / sum(sizes)) ** cases < MAX_CHANCE_OF_WORDING / n_codes
    if not found and cases[wordings].sum() >= MAX_CORRELATION**2 * sizes[0]:
        holds = np.bincount(
            owners(cohort.events.offsets)[wordings[cohort.events.code]], minlength=len(cohort)
        )
        counts = CrossTable.of(holds > 0, outcome)
        if (
            counts.correlation >= MAX_CORRELATION
            and cases[wordings].sum() <= MAX_WORDINGS_A_STAY * counts.cases
        ):
            found = [Giveaway(tuple(np.flatnonzero(wordings).tolist()), counts)]
    return [each for each in found if each.counts.p_value <= MAX_P_VALUE / n_codes]


def _holders(cohort: Cohort) -> np.ndarray:
    """(2, codes): the stays without the outcome that have each code, and those with it."""
    sides = np.stack([cohort.outcome == 0, cohort.outcome == 1], axis=1).astype(np.int32)
    holders, edges = np.zeros((len(cohort.codes), 2), dtype=np.int64), stay_ranges(cohort.events.offsets)
    for low, high in pairwise(edges):
        events = cohort.events.between(low, high)
        cells = (np.ones(len(events.code), dtype=bool), events.code, events.offsets)
        # By columns, each code's stays come in order, so that repeats are merged without a sort.
        present = sparse.csr_array(cells, shape=(high - low, len(holders))).tocsc()
        present.sum_duplicates()
        holders += present.T @ sides[low:high]
    return holders.T


def name_giveaways(cohort: Cohort, found: list[Giveaway]) -> tuple[str, str, Counter[str]]:
    """What was found, the option that drops the codes, and a note for each with the stays that have it."""
    codes = cohort.codes

    def named(each: Giveaway) -> str:
        names = ", ".join(f"{codes.labels[i]!r} ({codes.domains[i]})" for i in each.codes[:10])
        return f"the code {names}" if len(each.codes) == 1 else f"having one of the codes {names}"

    others = "".join(f"; so does {named(each)}" for each in found[1:10])
    chosen = [(codes.domains[i], codes.codes[i]) for each in found[:10] for i in each.codes]
    notes = {
        f"with {named(each)}, which all but equals the outcome": each.counts.cases + each.counts.controls
        for each in found[:10]
    }
    return (
        f"{named(found[0])} all but equals the outcome: {found[0].counts} have it{others}",
        f"--drop-codes {pattern_for(chosen)}",
        Counter(notes),
    )

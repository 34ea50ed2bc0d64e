"""From a source's records to a cohort."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from phenoloom.config.presets import find_preset
from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError, OutcomeAbsent
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare import design_checks as checks
from phenoloom.prepare.by_code import in_window, with_index
from phenoloom.prepare.columns import flags, put, times
from phenoloom.prepare.covariates import covariates_of
from phenoloom.prepare.criteria import criteria_of, select, tied_for_first
from phenoloom.prepare.design import design_of
from phenoloom.prepare.follow_up import follow_up_unit, with_follow_up
from phenoloom.prepare.grouping import group_codes, supplementary
from phenoloom.prepare.holders import Holders
from phenoloom.prepare.named_codes import NamedCodes
from phenoloom.prepare.patterns import with_declared_timing
from phenoloom.prepare.people import final_sides, sexes
from phenoloom.prepare.placement import COUNTED_AGAIN, Placer
from phenoloom.prepare.plan import Plan, fit_to_records
from phenoloom.prepare.spans import mentions_of_death
from phenoloom.prepare.stays import Stays, find_stays, source_stays
from phenoloom.prepare.steps import check_steps, ordered_events, step_bounds

# A site sends no records of a domain if chance would so rarely leave all of its stays without any.
MAX_CHANCE_OF_NO_RECORDS = 0.05


def assemble(records: Records, plan: Plan) -> Cohort:
    """Empties `records.batches`, to free them."""
    plan = fit_to_records(plan, records)
    given = plan.options
    _check_clock(records, plan)
    records = with_declared_timing(records, given)
    stays = source_stays(records, plan)
    holders = Holders(records, stays.patient_of_subject, given.min_patients)
    counts = np.zeros(len(records.codes), dtype=np.int64)
    for rows in records.batches:
        counts += np.bincount(rows.code, minlength=len(counts))
    named = NamedCodes(records, given, counts, holders)
    records = with_index(records, named.marked.get("--index-code"), stays, plan)
    stays = with_follow_up(find_stays(stays, records, plan), records, plan, named.marked.get("--outcome"))
    closes = bool(records.index and records.index.closes)
    selection = select(stays, records, plan, criteria_of(plan, records, named.marked))
    kept = selection.failed == 0
    table, notes = stays.table.filter(kept), records.notes + stays.notes
    notes.update({note: int(marked[kept].sum()) for note, marked in stays.marks.items()})
    if plan.options.outcome and table["outcome"].null_count == len(table):
        raise OutcomeAbsent(f"the outcome {plan.options.outcome} is not known for any stay in the cohort")
    if plan.options.first_stay:
        notes["first only by its id: the source cannot tell it from the next"] = int(
            tied_for_first(stays)[kept].sum()
        )
    bounds = step_bounds(table, plan, closes)
    covariates = covariates_of(stays, kept, records, plan)
    if given.treatment:
        table = put(
            table, treated=pa.array(in_window(named.marked["--treatment"], stays, records, plan)[kept])
        )
    measured = (
        given.learnt.measured if given.settled else any(rows.value is not None for rows in records.batches)
    )

    # These checks need the rows outside the window too.
    reasons = _codes_to_drop(records, stays, plan, named)
    faults: list[str] = []
    cautions: list[str] = []
    if prospective := plan.predicting and bool(plan.observe or closes):
        # Nothing after the window may decide whether a saved model scores a stay.
        (cautions if plan.settled else faults).extend(checks.adrift_windows(records, stays, kept, plan))
    if prospective and plan.endpoint:
        unwanted = np.any(list(reasons.values()), axis=0)
        faults += checks.billed_codes(records, stays, unwanted, plan)

    placer, pieces = Placer(records, stays, selection, plan, reasons), []
    while records.batches:
        pieces.append(placer.place(records.batches.pop()))
    dropped = records.dropped + placer.dropped
    n_kept = sum((np.bincount(piece.code, minlength=len(counts)) for piece in pieces), 0 * counts)
    if not n_kept.any():
        raise InputError(_why_empty(dropped, plan))
    grouping = group_codes(records, given, n_kept, counts, holders)
    events, steps = ordered_events(pieces, grouping.position, bounds, plan)
    check_steps(steps, table)

    options = replace(
        plan.options,
        domains=grouping.parts,
        unit=stays.unit,
        wild_gap=stays.wild_gap,
        follow_up=given.follow_up and f"{given.follow_up_column}:{follow_up_unit(plan)}",
        fitted=replace(
            given.learnt,
            predicting=plan.predicting,
            group=grouping.rules,
            code_map=grouping.code_map,
            code_systems=grouping.systems,
            measured=measured,
        ),
        # The labels' times are the windows, also when the outcome is left aside.
        index_time=plan.options.outcome if closes and records.outcomes is records.index else given.index_time,
    )
    rows_read = int(counts.sum()) + records.dropped.total() + placer.adjusted[COUNTED_AGAIN]
    flow = Flow(
        records.source,
        selection.stages,
        rows_read,
        _by_size(dropped),
        _by_size(placer.adjusted + grouping.remarks),
        {},
        tables=records.tables,
        absent=records.absent,
        unread=records.unread,
        row_types=_by_size(records.row_types),
        cleaned=_by_size(records.cleaned),
        matched=named.examples,
    )
    cohort = Cohort(_public(table, steps, plan), events, grouping.codes, flow, options, selection.true_rate)
    design = design_of(table, stays.unit, records, plan)
    cohort = replace(cohort, unsent_by_domain=_unsent(cohort), covariates=covariates, design=design)
    notes.update(_notes(cohort, table, plan, closes))
    if prospective:
        faults += checks.empty_windows(cohort) if plan.endpoint else []
        faults += checks.telling_silence(cohort, table, plan) if not closes else []
        faults += checks.missing_records(cohort)
    if found := checks.giveaways(cohort):
        finding, option, having = checks.name_giveaways(cohort, found)
        notes.update(having)
        if prospective and not given.settled:
            faults.append(
                f"{finding}. If it records the outcome or what follows it, leave it out with {option}"
            )
        else:
            cautions.append(
                f"{finding}, so the scores may only restate it; a study leaves it out with {option}"
            )
    flow = replace(flow, stay_notes=_by_size(notes), faults=tuple(faults), cautions=tuple(cautions))
    return replace(cohort, flow=flow)


def _check_clock(records: Records, plan: Plan) -> None:
    indexed = records.index or plan.options.index_code
    if records.clock is not None and not indexed:
        return
    if any(rows.time is not None and (rows.time != NO_TIME).any() for rows in records.batches):
        return
    if plan.observe or indexed:
        raise InputError(
            "the events have no times, so there is no telling which came within the window; name a time "
            "column with --columns time=NAME or, if all of them came before the outcome, give --observe stay"
        )
    if plan.step:
        raise InputError(
            "the events have no times, and a temporal model needs them; name a time column with "
            "--columns time=NAME, or give --step event to take each row as one step"
        )
    if plan.by_event:
        before = 0
        for rows in records.batches:
            rows.time, rows.dated = before + np.arange(len(rows.code)), np.zeros(len(rows.code), dtype=bool)
            before += len(rows.code)


def _codes_to_drop(records: Records, stays: Stays, plan: Plan, named: NamedCodes) -> dict[str, np.ndarray]:
    reasons = {
        "a domain that is not used": np.array([raw.part not in records.parts for raw in records.codes])
    }
    if plan.predicting:
        reasons["death or discharge, which gives the outcome away"] = (
            mentions_of_death(records.codes) | stays.discharges
        )
    if find_preset(plan.options.preset).drops_v_and_e_codes:
        reasons["a V or E code"] = supplementary(records.codes)
    for option in ("--treatment", "--drop-codes"):
        if option in named.marked:
            reasons[f"a code in {option}"] = named.marked[option]
    return reasons


def _why_empty(dropped: Counter[str], plan: Plan) -> str:
    reasons = (
        "; ".join(f"{reason}: {count:,}" for reason, count in dropped.most_common(3)) or "there are none"
    )
    return f"the cohort is empty: no event rows are left ({reasons})" + "; try --observe stay" * bool(
        plan.observe
    )


def _by_size(counts: Counter[str]) -> dict[str, int]:
    return {key: int(count) for key, count in sorted((+counts).items(), key=lambda item: (-item[1], item[0]))}


def _public(table: pa.Table, steps: np.ndarray, plan: Plan) -> pa.Table:
    columns = {
        "patient_id": table["patient_id"],
        "stay_id": table["stay_id"],
        "steps": steps.astype(np.int32),
        "outcome": table["outcome"].fill_null(np.nan)
        if plan.options.outcome
        else np.full(len(table), np.nan),
        "age": table["age"],
        "sex": sexes(table["sex"]),
        "site": table["site"],
        "split": final_sides(table["split"]),
    }
    if plan.options.timed:  # with no outcome, as when a saved model scores new stays, all are unknown
        known = ~np.isnan(np.asarray(columns["outcome"]))
        found = "follow_up" in table.column_names
        columns["follow_up"] = np.where(known, table["follow_up"].to_numpy() if found else np.nan, np.nan)
        columns["competing"] = table["competing"] if found else np.zeros(len(table), dtype=bool)
    if plan.options.treatment:
        columns["treated"] = table["treated"]
    return pa.table(columns).combine_chunks()


def _notes(cohort: Cohort, table: pa.Table, plan: Plan, closes: bool) -> dict[str, int]:
    notes = {"no events": int((np.diff(cohort.events.offsets) == 0).sum())}
    if plan.options.outcome:
        notes["outcome unknown: not used as a label"] = int(np.isnan(cohort.outcome).sum())
    if "competing" in cohort.stays.column_names:
        notes["died before the outcome: a competing risk"] = int(flags(cohort.stays["competing"]).sum())
    if plan.predicting and plan.observe and not closes:
        silent = (
            flags(table["end"].is_null())
            & flags(table["start"].is_valid())
            & (times(table, "last") - times(table, "start") < plan.observe)
        )
        notes["no discharge time and no event after the window: may have ended inside it"] = int(silent.sum())
    for domain, unsent in cohort.unsent_by_domain.items():
        notes[f"at a site with no {domain} records: missing, not absent"] = int(unsent.sum())
    return notes


def _unsent(cohort: Cohort) -> dict[str, np.ndarray]:
    """For each domain that some site does not send, the stays of those sites."""
    lacking = {domain.casefold() for domain in cohort.options.accept_missing} - set(cohort.codes.domains)
    unsent = {domain: np.ones(len(cohort), dtype=bool) for domain in sorted(lacking)}
    if cohort.stays["site"].null_count == len(cohort):
        return unsent
    sites = cohort.stays["site"].combine_chunks().dictionary_encode()
    site, offsets = sites.indices.fill_null(len(sites.dictionary)).to_numpy(), cohort.events.offsets
    filled, sizes = np.diff(offsets) > 0, np.bincount(site)
    for domain in sorted(cohort.options.learnt.group.keys() & cohort.codes.domains):  # not those of a few
        inside = (np.array(cohort.codes.domains) == domain)[cohort.events.code]
        holders = site[filled][np.logical_or.reduceat(inside, offsets[:-1][filled])]
        sending = np.bincount(holders, minlength=len(sizes)) > 0
        share = len(holders) / sizes[sending].sum()
        if (silent := ~sending & ((1 - share) ** sizes < MAX_CHANCE_OF_NO_RECORDS)).any():
            unsent[domain] = silent[site]
    return unsent

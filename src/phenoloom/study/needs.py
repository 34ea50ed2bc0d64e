"""Scoring needs what fitting had: which tables and domains a model reads, and which of them data lacks."""

import os
import shlex
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtr

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.evaluate.disclosure import blurred_shares
from phenoloom.prepare.grades import require_one_scale, require_one_unit
from phenoloom.sources.opening import open_store, recognise
from phenoloom.sources.session import open_session
from phenoloom.study.models import StudyModel

# A domain is missing if its codes reach under a tenth of the share of stays that they reached in training,
# and chance cannot explain it. One patient may well have no drugs; a thousand may not.
MIN_RELATIVE_REACH, MAX_CHANCE = 0.1, 0.001
_SHARE_IF_NOT_RECORDED = 0.5  # as in models of format 1


def parts_to_read(model: StudyModel, data: Any, settings: Settings) -> tuple[str, ...]:
    """The `domains` setting that gives the model its domains from `data`. Empty leaves it to the source."""
    parts, entries = model.settings.domains, []
    if isinstance(data, str | os.PathLike):
        with open_session(settings.encoding) as session, ExitStack() as stack:
            description = recognise(open_store(session, data, stack), settings.source)
        entries = description.events if description else []
    named = {entry.part for entry in entries if entry.domain}
    if not named:  # its codes bear their domains
        return tuple(dict.fromkeys([*parts, *model.vocabulary.domains]))
    return parts if named >= set(parts) else ()


def domain_shares(model: StudyModel, cohort: Cohort) -> dict[str, float]:
    """The share of stays with a code of the model, by domain, as far as it may be published."""
    reached = _stays_reached(model, cohort)
    shares = np.array(list(reached.values())) / len(cohort)
    blurred = blurred_shares(shares, len(cohort), model.settings.min_patients)
    return dict(zip(reached, blurred.tolist(), strict=True))


def missing_inputs(model: StudyModel, cohort: Cohort) -> dict[str, str]:
    """Why each table or domain that the model leans on counts as missing, by the name that accepts it."""
    vocabulary, flow = model.vocabulary, cohort.flow
    weighted = model.phenotypes.weights.max(axis=(0, 2)) > 0
    leaned_on = {domain: codes for domain, codes in vocabulary.by_domain().items() if weighted[codes].any()}
    missing = {}
    for part in model.settings.domains:
        if tables := flow.absent.get(part):
            if part in leaned_on or part not in model.settings.group:
                missing[part] = f"there are no rows of the table {' or '.join(tables)}"
        elif part not in model.settings.group and part not in cohort.options.domains:
            missing[part] = "not among the tables read"
    in_training = model.record.domain_shares
    for domain, reached in _stays_reached(model, cohort).items():
        share = in_training.get(domain, _SHARE_IF_NOT_RECORDED)
        too_few = reached < MIN_RELATIVE_REACH * share * len(cohort)
        if domain in leaned_on and too_few and bdtr(reached, len(cohort), share) < MAX_CHANCE:
            example = vocabulary.sources.codes[leaned_on[domain][0]]
            missing.setdefault(
                domain,
                f"{reached:,} of {len(cohort):,} stays have one of the model's codes, such as {example!r}",
            )
    return missing


def require_inputs(model: StudyModel, cohort: Cohort) -> Cohort:
    """Refuse a cohort that lacks what the model leans on, unless its options accept that by name.

    Returns
    -------
    The cohort, in which an accepted domain is marked as missing rather than absent.
    """
    vocabulary = model.vocabulary
    if (vocabulary.sources.locate(cohort.codes) < 0).all():
        raise InputError(
            f"none of the model's {len(vocabulary):,} codes occurs in this data. It has codes such as "
            f"{vocabulary.sources.codes[0]!r} ({vocabulary.domains[0]}); map the data's codes to the model's first"
        )
    if vocabulary.grades:
        used = vocabulary.take(np.flatnonzero(model.phenotypes.weights.any(axis=(0, 2))))
        require_one_unit(cohort, used, np.ones(len(cohort.codes), dtype=bool))
        require_one_scale(cohort, used)
    missing = missing_inputs(model, cohort)
    accepted = {name.casefold() for name in cohort.options.accept_missing}
    refused = defaultdict(list)
    for name, reason in missing.items():
        if accepted.isdisjoint(map(str.casefold, [name, *cohort.flow.absent.get(name, ())])):
            refused[reason].append(name)
    if refused:
        lacks = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in refused.items())
        raise InputError(
            f"this data lacks what the model was fitted with, so its scores would mislead: {lacks}. "
            "Supply it, or map this data's codes with --group. To score without it, give "
            f"--accept-missing {shlex.quote(','.join(missing))}"
        )
    reached = _stays_reached(model, cohort) if missing else {}
    unsent = {name: np.ones(len(cohort), dtype=bool) for name in missing if reached.get(name) == 0}
    return replace(cohort, unsent_by_domain=cohort.unsent_by_domain | unsent)


def _stays_reached(model: StudyModel, cohort: Cohort) -> dict[str, int]:
    """The number of stays with a code of the model, by domain."""
    by_domain, events = model.vocabulary.by_domain(), cohort.events
    bits = np.zeros(len(model.vocabulary) + 1, dtype=np.min_scalar_type(2 ** len(by_domain) - 1))
    for bit, codes in enumerate(by_domain.values()):
        bits[codes] = 1 << bit
    starts = events.offsets[:-1][np.diff(events.offsets) > 0]
    slot = model.vocabulary.sources.locate(cohort.codes)
    of_events = bits[slot][events.code]
    if model.vocabulary.grades:  # a measurement's code with no value tells nothing
        blank = True if events.value is None else np.isnan(events.value)
        of_events[np.append(model.vocabulary.graded, False)[slot][events.code] & blank] = 0
    held = np.bitwise_or.reduceat(of_events, starts)
    return {domain: int(np.count_nonzero(held & 1 << bit)) for bit, domain in enumerate(by_domain)}

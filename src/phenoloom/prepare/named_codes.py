"""The codes that a study's patterns name, and the rows that bear them."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from phenoloom.core.errors import InputError, OutcomeAbsent
from phenoloom.core.options import DataOptions
from phenoloom.core.records import Records, Rows
from phenoloom.prepare import icd
from phenoloom.prepare.grouping import group_codes, read_as_icd
from phenoloom.prepare.holders import Holders
from phenoloom.prepare.patterns import matches

_ICD_PREFIX = re.compile(r"^ICD\d+:")


class NamedCodes:
    """Which of `Records.codes` each option's pattern fits: as written, by ICD title, or as grouped.

    `marked["--with-code"]` is a mask of codes. Every domain that was read counts, also one that gives no
    features. A pattern that fits nothing is an error, unless it came with a saved model.
    """

    def __init__(self, records: Records, options: DataOptions, counts: np.ndarray, holders: Holders) -> None:
        self.marked: dict[str, np.ndarray] = {}
        self.examples: dict[str, dict[str, int]] = {}  # the rows of each label that an option names
        patterns = options.code_patterns | (
            {"--drop-codes": options.drop_codes} if options.drop_codes else {}
        )
        if not patterns or not records.codes:
            self.marked = dict.fromkeys(patterns, np.zeros(0, dtype=bool))
            return
        parts = tuple(dict.fromkeys([*records.parts, *(raw.part for raw in records.codes)]))
        grouping = group_codes(replace(records, parts=parts), options, counts, counts, holders)
        groups = grouping.codes
        group_names = [
            list(zip(groups.domains, groups.codes, groups.labels, strict=True)),
            [
                (domain, _ICD_PREFIX.sub("", code), "")
                for domain, code in zip(groups.domains, groups.codes, strict=True)
            ],
        ]
        read = [
            (raw.domain, code) for raw, code in zip(records.codes, read_as_icd(records.codes), strict=True)
        ]
        titles = [icd.title(code) if code else "" for _, code in read]
        own_names = [
            [(raw.domain, raw.code, raw.label) for raw in records.codes],
            [(domain, *_spellings(code)) for domain, code in read],
            [(domain, "", title) for (domain, _), title in zip(read, titles, strict=True)],
        ]
        for option, pattern in patterns.items():
            marked, of_groups = (
                np.any([matches(pattern, each) for each in names], axis=0)
                for names in (own_names, group_names)
            )
            marked |= np.append(of_groups, False)[grouping.position]
            if not marked.any() and (option == "--outcome" or not options.settled):
                raise (OutcomeAbsent if option == "--outcome" else InputError)(
                    f"{option}: no code fits {pattern!r}. A pattern fits a whole code or label, so write "
                    "*TEXT* for a part of one, and DOMAIN:* for a whole domain"
                )
            self.marked[option], rows = marked, self.examples.setdefault(option, {})
            for i in np.flatnonzero(marked):
                raw = records.codes[i]
                label = f"{raw.domain}: {raw.label or titles[i] or raw.code}"
                rows[label] = rows.get(label, 0) + int(counts[i])


def _spellings(code: icd.Code | None) -> tuple[str, str]:
    """An ICD code without its dot and with it."""
    if code is None:
        return "", ""
    category = code.category.text
    return code.text, f"{category}.{code.text[len(category) :]}".rstrip(".")


def rows_with(records: Records, marked: np.ndarray) -> Iterator[Rows]:
    """The rows of the marked codes, batch by batch."""
    for rows in records.batches:
        chosen = copy(rows)
        chosen.keep(np.flatnonzero(marked[rows.code]))
        yield chosen

"""Which codes, as a table spells them, stand for each of a model's codes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from phenoloom.core.options import DataOptions
from phenoloom.core.records import RawCode, Records
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary
from phenoloom.prepare import icd
from phenoloom.prepare.grouping import group_codes
from phenoloom.prepare.holders import Holders

# What is done to a trimmed code before it is compared: nothing; lower case; no dots; or upper case with no
# dots, dashes, stars or daggers. Letter case changes in ASCII only, as in every database.
Form = Literal["exact", "lower", "undotted", "icd"]
REMOVED = {"undotted": ".", "icd": ".-*+†"}


class CodeList(NamedTuple):
    equals: list[str]
    starts_with: list[str]


def in_form(code: str, form: Form) -> str:
    letters = code.encode()
    letters = letters.lower() if form == "lower" else letters.upper() if form == "icd" else letters
    return letters.decode().translate(dict.fromkeys(map(ord, REMOVED.get(form, ""))))


def code_lists(
    vocabulary: Vocabulary, domain: str, options: DataOptions, also: Iterable[str] = ()
) -> tuple[Form, dict[int, CodeList]]:
    """The form in which a domain's codes are compared, and the list of each position in the vocabulary.

    Every code that is known to exist, and those of `also`, go through the model's own grouping.
    """
    learnt, own = options.learnt, vocabulary.by_domain()[domain].tolist()
    rule, _, length = learnt.group.get(domain, "none").partition(":")
    systems = [system for system in learnt.code_systems.get(domain, "").split("+") if system]
    if not learnt.code_systems and rule in ("ccs", "category", "icd9", "icd9-category"):  # model format 1
        systems = list(icd.DIAGNOSES)
    mapped = [key.partition("/")[2] for key in learnt.code_map if key.partition("/")[0] == domain]
    written = [*(vocabulary.codes[position] for position in own), *mapped, *also]
    written += [text.partition(":")[2] for text in written if ":" in text and (systems or mapped)]
    if rule in ("ccs", "icd9", "icd9-category"):
        written += [code for system in systems for code in icd.column(system, "title")]
    texts = list(dict.fromkeys(filter(None, written)))
    positions = _grouped(vocabulary, domain, texts, options)

    form: Form = "icd" if systems and rule != "none" else "undotted" if rule == "prefix" else "exact"
    if form == "exact" and domain in DRUG_DOMAINS and _distinct_in("lower", texts, positions):
        form = "lower"
    equals, starts_with = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    for text, position in zip(texts, positions, strict=True):
        if position < 0:
            continue
        key = in_form(text, form)
        if rule == "prefix" and len(key) >= int(length):
            starts_with[position].add(key[: int(length)])
        elif rule == "category" and icd.bare(text):
            starts_with[position].add(icd.bare(vocabulary.codes[position]))
        else:
            spellings = (text, text.lower(), text.upper()) if form == "lower" else (text,)
            equals[position] |= {in_form(spelling, form) for spelling in spellings}
    slots = vocabulary.locate(vocabulary)  # both sides of a measurement have one list
    return form, {
        each: CodeList(sorted(equals[slots[each]]), sorted(starts_with[slots[each]])) for each in own
    }


def _distinct_in(form: Form, texts: Sequence[str], positions: Sequence[int]) -> bool:
    """Whether no two codes that the model tells apart become one."""
    keys = [in_form(text, form) for text in texts]
    return len(set(keys)) == len(set(zip(keys, positions, strict=True)))


def _grouped(vocabulary: Vocabulary, domain: str, texts: Sequence[str], options: DataOptions) -> list[int]:
    """The position in the vocabulary that scoring would give each of these codes, or -1."""
    codes = [RawCode(domain, domain, "", text, "", "") for text in texts]
    records = Records("", None, pa.table({}), codes, [], Counter(), (domain,))
    ones = np.ones(len(codes), dtype=np.int64)
    settled = replace(options, group=options.learnt.group)
    grouping = group_codes(records, settled, ones, ones, Holders(records, ones, 1))
    return vocabulary.locate(grouping.codes)[grouping.position].tolist()

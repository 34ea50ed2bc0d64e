"""From the codes of a source to the codes of a study. All work here is on distinct codes, never on rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_DOMAINS
from phenoloom.core.options import DataOptions
from phenoloom.core.records import RawCode, Records
from phenoloom.core.vocabulary import Vocabulary, identity
from phenoloom.prepare import icd
from phenoloom.prepare.drug_names import drug_name, looks_like_a_product

Grouper = Callable[[RawCode], tuple[str, str]]  # a code, and its label or ""
_BY_ICD = ("ccs", "category", "icd9", "icd9-category")
_CHOICES = (
    "none, category, ccs, icd9, icd9-category, ingredient, name, prefix:N, ancestor:LEVEL or a map file"
)


@dataclass(frozen=True)
class Grouping:
    """`position` leads from `Records.codes` to `codes`, or to -1. `rules` and `code_map` repeat it."""

    codes: Vocabulary
    position: np.ndarray
    rules: dict[str, str]
    code_map: dict[str, str]


def group_codes(records: Records, options: DataOptions, used: np.ndarray, counts: np.ndarray) -> Grouping:
    """Group the codes marked in `used`. `counts`, the rows of each, chooses among spellings and labels."""
    by_domain = defaultdict(list)
    for i, raw in enumerate(records.codes):
        if raw.part in records.parts:
            by_domain[raw.domain].append(i)
    if len(by_domain) > MAX_DOMAINS:
        raise InputError(
            f"there are {len(by_domain):,} domains, and the limit is {MAX_DOMAINS}; choose with --domains"
        )
    asked = {domain.casefold(): rule for domain, rule in options.group.items()}
    if not options.settled and (unknown := asked.keys() - by_domain.keys()):
        raise InputError(f"--group names {min(unknown)}, but the domains are {', '.join(sorted(by_domain))}")
    code_map = dict(options.code_map)
    for domain, groups in records.maps.items():
        asked[domain.casefold()] = "map"
        code_map |= {f"{domain.casefold()}/{code}": group for code, group in groups.items()}

    rules, keys = dict(asked), {}
    spellings: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    labels: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for domain, members in sorted(by_domain.items()):
        raws = [records.codes[i] for i in members]
        rule = asked.get(domain) or records.default_groups.get(domain, "none")
        if options.preset and domain not in asked and rule == "ccs":
            rule = "icd9"
        rules[domain] = rule = rule if options.settled and rule == "category" else _decided(rule, raws)
        found = _found_in_source(rule, domain, raws, counts[members], records, options.settled)
        if domain not in asked or not options.settled:  # a saved map is never added to
            seen = sorted({_written(records.codes[i]) for i in members if used[i]} & found.keys())
            code_map |= {f"{domain}/{code}": found[code][0] for code in seen}
        grouper = _grouper(rule, domain, code_map, found)
        if domain in asked and not options.settled:
            _check_fit(rule, domain, raws, grouper)
        for i, raw in zip(members, raws, strict=True):
            code, label = grouper(raw)
            key = identity(domain, code)
            spellings[key][code] += counts[i]
            if label:
                labels[key][label] += counts[i]
            if used[i]:
                keys[i] = key
    ordered = {key: position for position, key in enumerate(sorted(set(keys.values())))}
    position = np.full(len(records.codes), -1, dtype=np.int32)
    position[list(keys)] = [ordered[key] for key in keys.values()]
    texts = tuple(_most_used(spellings[key]) for key in ordered)
    shown = tuple(_most_used(labels[key]) or text for key, text in zip(ordered, texts, strict=True))
    if records.stays is not None:  # an event table's labels are its owner's, and stay as written
        shown = _told_apart(shown, texts)
    return Grouping(Vocabulary(tuple(key[0] for key in ordered), texts, shown), position, rules, code_map)


def _check_fit(rule: str, domain: str, raws: list[RawCode], grouper: Grouper) -> None:
    """Refuse a grouping that was asked for and would do nothing."""
    example = min(map(_written, raws))
    if rule == "map" and all(grouper(raw)[0] == _written(raw) for raw in raws):
        raise InputError(f"the code map for {domain} holds none of its codes, such as {example}")
    if rule in _BY_ICD and not any(map(_version, raws)):
        raise InputError(f"--group {domain}={rule} needs ICD codes, but {domain} has codes such as {example}")


def _told_apart(labels: Iterable[str], codes: Sequence[str]) -> tuple[str, ...]:
    """A source's labels, begun with a capital, and with the code added where several codes share one."""
    shown = [label[0].upper() + label[1:] if label.split()[0].islower() else label for label in labels]
    uses = Counter(shown)
    pairs = zip(shown, codes, strict=True)
    return tuple(
        f"{label} ({code})" if uses[label] > 1 and label.casefold() != code.casefold() else label
        for label, code in pairs
    )


def supplementary(raw: RawCode) -> bool:
    """Whether a diagnosis is one of ICD-9's V and E codes, or stands for one."""
    version = _version(raw) if raw.domain.startswith("diagnos") else None
    return bool(version and (icd.commonest(icd.as_icd9(raw.code, version)) or "0")[0] in "VE")


def _most_used(counts: Counter[str]) -> str:
    return min(counts, key=lambda text: (-counts[text], text), default="")


def _written(raw: RawCode) -> str:
    return f"{raw.system}:{raw.code}" if raw.system else raw.code


def _version(raw: RawCode) -> int | None:
    return {"ICD9": 9, "ICD10": 10}.get(raw.system) if raw.system else icd.version_of(raw.code)


def _mixes_icd_versions(raws: list[RawCode]) -> bool:
    if any("proc" in raw.domain for raw in raws[:1]):
        return False
    if systems := {raw.system for raw in raws} - {""}:
        return {"ICD9", "ICD10"} <= systems
    # Look at shapes first, so that other codes never cost the loading of the ICD tables.
    shaped = [raw.code for raw in raws if icd.SHAPE.fullmatch(raw.code)]
    numeric, lettered = (
        [code for code in shaped if re.match(first, code)] for first in (r"\d", "[A-DF-UW-Z]")
    )
    if not (numeric and lettered and len(shaped) >= 0.9 * len(raws)):
        return False
    return all(
        np.mean([icd.bare(code) in icd.titles(v) for code in codes]) >= 0.8
        for v, codes in ((9, numeric), (10, lettered))
    )


def _decided(rule: str, raws: list[RawCode]) -> str:
    """The rule itself, or where it would split a disease between ICD versions, one that does not."""
    rule = rule if ":" in rule else rule.lower()
    if rule == "auto":
        return "ccs" if _mixes_icd_versions(raws) else "none"
    return "icd9-category" if rule == "category" and _mixes_icd_versions(raws) else rule


def _found_in_source(
    rule: str, domain: str, raws: list[RawCode], counts: np.ndarray, records: Records, settled: bool
) -> dict[str, tuple[str, str]]:
    """The groups, with their labels, that come from the data itself and so must be saved with a model."""
    kind, _, level = rule.partition(":")
    if kind.lower() == "ancestor" and level:
        if records.ancestors:
            return records.ancestors([raw.code for raw in raws if not raw.system], level)
        if not settled:
            raise InputError(f"--group {domain}={rule} needs OMOP's concept and concept_ancestor tables")
    # A drug with a code of some system takes the name that its rows most often bear.
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for raw, count in zip(raws, counts, strict=True):
        if rule == "ingredient" and raw.system and raw.label:
            names[_written(raw)][drug_name(raw.label)] += count
    return {code: (_most_used(votes),) * 2 for code, votes in names.items()}


def _as_written(raw: RawCode) -> tuple[str, str]:
    return _written(raw), raw.label


def _grouper(
    rule: str, domain: str, code_map: Mapping[str, str], found: Mapping[str, tuple[str, str]]
) -> Grouper:
    kind, _, argument = rule.partition(":")

    def mapped(raw: RawCode) -> tuple[str, str]:
        group = code_map.get(f"{domain}/{_written(raw)}") or code_map.get(f"{domain}/{raw.code}")
        return (group, "") if group else _as_written(raw)

    def ingredient(raw: RawCode) -> tuple[str, str]:
        if not raw.system:
            name = drug_name(raw.code)
            return name, raw.label if name == raw.code else ""
        if saved := code_map.get(f"{domain}/{_written(raw)}"):
            return saved, ""
        return _written(raw), found.get(_written(raw), ("", f"Unnamed drug ({raw.system} {raw.code})"))[1]

    def ancestor(raw: RawCode) -> tuple[str, str]:
        group, label = found.get(_written(raw)) or _as_written(raw)
        saved = code_map.get(f"{domain}/{_written(raw)}", group)
        return saved, label if saved == group else ""

    def prefix(raw: RawCode) -> tuple[str, str]:
        code, length = raw.code.replace(".", ""), int(argument)
        return _written(raw._replace(code=code[:length])), raw.label if len(code) <= length else ""

    if kind in _BY_ICD:
        return lambda raw: _by_icd(kind, raw)
    if kind.lower() == "ancestor" and argument:
        return ancestor
    if kind.lower() == "prefix" and argument.isdecimal() and int(argument) > 0:
        return prefix
    groupers: dict[str, Grouper] = {
        "none": _as_written,
        "map": mapped,
        "ingredient": ingredient,
        "name": _named,
    }
    if rule not in groupers:
        raise InputError(f"--group {domain}= takes {_CHOICES}, not {rule!r}")
    return groupers[rule]


def _named(raw: RawCode) -> tuple[str, str]:
    """A gentle `ingredient`, for a column that may hold codes: only a product's name is changed."""
    if raw.system or not looks_like_a_product(raw.code):
        return _as_written(raw)
    return drug_name(raw.code), ""


def _by_icd(kind: str, raw: RawCode) -> tuple[str, str]:
    version = _version(raw)
    if version is None:
        return _as_written(raw)
    if "proc" in raw.domain:  # only diagnoses have equivalents and titles
        if kind != "category":
            raise InputError(
                f"{kind} groups diagnoses; for {raw.domain} use category, prefix:N or a map file"
            )
        return _written(raw._replace(code=icd.bare(raw.code)[: 2 if version == 9 else 3])), ""
    if kind == "ccs":
        group = icd.ccs(raw.code, version)
        return (f"CCS:{group[0]}", group[1]) if group else _as_written(raw)
    if kind == "category":
        code: str | None = icd.category(raw.code, version)
    else:
        nines = icd.as_icd9(raw.code, version)
        version, code = (
            9,
            icd.commonest([nine if kind == "icd9" else icd.category(nine, 9) for nine in nines]),
        )
    return (f"ICD{version}:{code}", icd.titles(version).get(code, raw.label)) if code else _as_written(raw)

"""From the codes of a source to the codes of a study. All work here is on distinct codes, never on rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phenoloom.config.presets import find_preset
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_DOMAINS
from phenoloom.core.options import DataOptions
from phenoloom.core.records import RawCode, Records
from phenoloom.core.vocabulary import Vocabulary, identity
from phenoloom.prepare import grouping_format1, icd
from phenoloom.prepare.code_labels import most_used, told_apart
from phenoloom.prepare.drug_names import drug_name
from phenoloom.prepare.grouping_format1 import written
from phenoloom.prepare.grouping_rules import (
    ICD_RULES,
    RULE,
    RULE_CHOICES,
    Domain,
    Group,
    by_icd,
    by_map,
    by_name,
    by_prefix,
    check_fit,
)
from phenoloom.prepare.holders import Holders


@dataclass(frozen=True)
class Grouping:
    """`position` leads from `Records.codes` to `codes`, or to -1.

    `parts`, `rules`, `code_map` and `systems` repeat the grouping on other data. `remarks` counts the kept rows whose
    code could not be grouped or named.
    """

    codes: Vocabulary
    position: np.ndarray
    rules: dict[str, str]
    code_map: dict[str, str]
    systems: dict[str, str]
    remarks: Counter[str]
    parts: tuple[str, ...]


def group_codes(
    records: Records, options: DataOptions, kept: np.ndarray, counts: np.ndarray, holders: Holders
) -> Grouping:
    """Group the codes that have `kept` rows. `counts`, all rows of each, chooses spellings and labels."""
    domains = _domains(records.codes, records.parts)
    if len(domains) > MAX_DOMAINS:
        raise InputError(
            f"there are {len(domains):,} domains, and the limit is {MAX_DOMAINS}; choose with --domains"
        )
    asked = {domain.casefold(): rule for domain, rule in options.group.items()}
    if not options.settled and (unknown := asked.keys() - domains.keys()):
        raise InputError(f"--group names {min(unknown)}, but the domains are {', '.join(domains)}")
    grouper = _Grouper(records, options, kept, counts, holders)
    asked |= dict.fromkeys(map(str.casefold, records.maps), "map")

    # The name of a domain is published with a model's settings, unless too few patients have it.
    rare = {name for name, domain in domains.items() if not holders.enough(domain.members)} - asked.keys()
    rare = set() if options.settled or options.domains or len(rare) == len(domains) else rare

    rules, systems, remarks = dict(asked), dict(options.learnt.code_systems), Counter[str]()
    places: dict[int, int] = {}
    rows: list[tuple[str, str, str, str, str]] = []
    for name, domain in domains.items():
        rule = rules[name] = grouper.decide(domain, asked.get(name))
        groups = grouper.group(domain, rule)
        if name in asked and not options.settled:
            check_fit(domain, rule, groups)
        if not grouper.format1:
            systems.setdefault(name, "+".join(domain.systems))
        by_key: dict[str, dict[int, Group]] = defaultdict(dict)
        for i, group in zip(domain.members, groups, strict=True):
            by_key[group.key][i] = group
        keys = {
            group.key for group, n_kept in zip(groups, kept[domain.members].tolist(), strict=True) if n_kept
        }
        used = {key: by_key[key] for key in sorted(keys)}
        texts = [most_used((group.text, counts[i]) for i, group in own.items()) for own in used.values()]
        labels = [grouper.label(own) for own in used.values()]
        if name not in rare:
            remarks += _remarks(domain, rule, list(used.values()), labels, kept)
        shown = told_apart(labels, texts, as_written=records.stays is None)
        for (key, own), text, label in zip(used.items(), texts, shown, strict=True):
            for unit in sorted({records.codes[i].unit for i in own if kept[i]}):
                places |= {i: len(rows) for i in own if records.codes[i].unit == unit}
                rows.append((name, text, label, key, unit))
    rules, systems = ({name: own[name] for name in own if name not in rare} for own in (rules, systems))
    parts = tuple(part for part in records.parts if part not in rare)
    position = np.full(len(records.codes), -1, dtype=np.int32)
    position[list(places)] = list(places.values())
    position[kept == 0] = -1
    *columns, units = zip(*rows, strict=True)
    codes = replace(Vocabulary(*columns[:3] if grouper.format1 else columns), units=units * any(units))
    return Grouping(codes, position, rules, grouper.code_map, systems, remarks, parts)


def read_as_icd(codes: Sequence[RawCode]) -> list[icd.Code | None]:
    """Each raw code as an ICD code, or None. The version is settled for each domain as a whole."""
    found: list[icd.Code | None] = [None] * len(codes)
    for domain in _domains(codes).values():
        for i, code in zip(domain.members, _read(domain), strict=True):
            found[i] = code
    return found


def supplementary(codes: Sequence[RawCode]) -> np.ndarray:
    """Whether each is one of ICD-9's V and E codes, or stands only for such."""
    nines = (
        icd.icd9_equivalents(code) if code and code.system in icd.DIAGNOSES else []
        for code in read_as_icd(codes)
    )
    return np.array([bool(own) and all(nine.text[0] in "VE" for nine in own) for own in nines], dtype=bool)


def _domains(codes: Sequence[RawCode], parts: Sequence[str] | None = None) -> dict[str, Domain]:
    members = defaultdict(list)
    for i, raw in enumerate(codes):
        if parts is None or raw.part in parts:
            members[raw.domain].append(i)
    return {name: Domain(name, own, [codes[i] for i in own]) for name, own in sorted(members.items())}


def _read(
    domain: Domain, *, asked: bool = False, earlier: Sequence[str] = (), by_shape: bool = True
) -> list[icd.Code | None]:
    pairs = [(raw.system, raw.code) for raw in domain.raws]
    distinct = [pair for pair in dict.fromkeys(pairs) if by_shape or pair[0]]
    codes = dict(zip(distinct, icd.read(domain.name, distinct, asked=asked, earlier=earlier), strict=True))
    return list(map(codes.get, pairs))


class _Grouper:
    """Applies rules. What it learns from the data about codes of enough patients joins `code_map`."""

    def __init__(
        self, records: Records, options: DataOptions, kept: np.ndarray, counts: np.ndarray, holders: Holders
    ) -> None:
        self._records, self._options, self._holders = records, options, holders
        self._kept, self._counts = kept, counts
        self.format1 = options.settled and not options.learnt.code_systems
        self.code_map = dict(options.learnt.code_map)
        for domain, groups in records.maps.items():
            self.code_map |= {f"{domain.casefold()}/{code}": group for code, group in groups.items()}

    def decide(self, domain: Domain, asked: str | None) -> str:
        """Read the domain's codes, and settle its rule: one that splits no disease between ICD versions."""
        options = self._options
        rule = asked or self._records.default_groups.get(domain.name, "none")
        if not RULE.fullmatch(rule):
            raise InputError(f"--group {domain.name}= takes {RULE_CHOICES}, not {rule!r}")
        kind, colon, argument = rule.partition(":")
        rule = kind.lower() + colon + argument
        rule = rule if asked else find_preset(options.preset).default_rules.get(rule, rule)
        if self.format1:
            domain.readings = [None] * len(domain.raws)
            return rule
        earlier = [system for system in options.learnt.code_systems.get(domain.name, "").split("+") if system]
        # A source's own numbers, such as OMOP's concepts, are never taken for ICD codes by their shape.
        by_shape = rule in (*ICD_RULES, "auto") or (not rule.startswith("ancestor") and bool(asked))
        by_shape = by_shape and bool(earlier or rule in ICD_RULES or not options.settled)
        domain.readings = _read(domain, asked=rule in ICD_RULES, earlier=earlier, by_shape=by_shape)
        mixed = set(icd.DIAGNOSES) == set(domain.systems)
        if rule == "auto":
            return "ccs" if mixed else "icd" if domain.systems else "none"
        return "icd9-category" if rule == "category" and mixed and not options.settled else rule

    def group(self, domain: Domain, rule: str) -> list[Group]:
        kind, _, argument = rule.partition(":")
        each = range(len(domain.raws))
        if kind == "ancestor":
            groups = list(self._by_ancestor(domain, argument))
        elif self.format1:
            texts = (grouping_format1.group(raw, rule, self.code_map) for raw in domain.raws)
            groups = [domain.named(text) if text else domain.ungrouped(n) for n, text in enumerate(texts)]
        elif kind == "ingredient":
            groups = list(self._by_ingredient(domain))
        elif kind == "map":
            groups = list(map(by_map(domain, self.code_map), each))
        elif kind == "none":
            alone = map(domain.ungrouped, each)
            groups = [
                group._replace(key=group.text) if code else group
                for group, code in zip(alone, domain.readings, strict=True)
            ]
        elif kind == "prefix":
            groups = [by_prefix(domain, n, int(argument)) for n in each]
        elif kind == "name":
            groups = [by_name(domain, n) for n in each]
        else:
            groups = [by_icd(domain, n, kind) for n in each]
        if kind in ("name", "ingredient"):  # SQL cannot work a name out, so an export lists the spellings
            group_of = dict(zip(domain.members, groups, strict=True))
            for code, members in self._by_written(domain).items():
                group = group_of[members[0]]
                if not self._records.codes[members[0]].system and domain.key(code) != group.key:
                    self._learn(domain, code, members, group.text)
        if self.format1:
            return [group._replace(key=identity(domain.name, group.text)[1]) for group in groups]
        return groups

    def label(self, own: Mapping[int, Group]) -> tuple[str, bool]:
        """A group's commonest label that enough patients have, or else its title; and whether it is a label.

        A label on every row of a code has the code's patients, and no model takes a code of too few.
        """
        if len(own) == 1:
            (only,) = own.values()
            return only.label or only.title, bool(only.label)
        bearers = defaultdict(list)
        for i, group in own.items():
            bearers[group.label].append(i)
        label = most_used(
            (label, sum(self._counts[i] for i in codes))
            for label, codes in bearers.items()
            if label and (len(bearers) == 1 or self._holders.enough(codes))
        )
        return label or most_used((group.title, 1) for group in own.values() if group.title), bool(label)

    def _by_written(self, domain: Domain) -> dict[str, list[int]]:
        members = defaultdict(list)
        for i, raw in zip(domain.members, domain.raws, strict=True):
            members[written(raw)].append(i)
        return members

    def _learn(self, domain: Domain, code: str, members: list[int], group: str) -> None:
        if not self._options.settled and self._kept[members].any() and self._holders.enough(members):
            self.code_map[f"{domain.name}/{code}"] = group

    def _by_ancestor(self, domain: Domain, level: str) -> Iterator[Group]:
        ancestors = self._records.ancestors
        if not ancestors and not self._options.settled:
            raise InputError(
                f"--group {domain.name}=ancestor:{level} needs OMOP's concept and concept_ancestor tables"
            )
        found = ancestors([raw.code for raw in domain.raws if not raw.system], level) if ancestors else {}
        for code, members in self._by_written(domain).items():
            if code in found:
                self._learn(domain, code, members, found[code][0])
        for n, raw in enumerate(domain.raws):
            group, title = found.get(written(raw), ("", ""))
            saved = self.code_map.get(f"{domain.name}/{written(raw)}", group)
            yield domain.named(saved, title * (saved == group)) if saved else domain.ungrouped(n, missed=True)

    def _by_ingredient(self, domain: Domain) -> Iterator[Group]:
        """A drug with a code of some system takes the name that its rows most often bear."""
        texts = (raw.label if raw.system else raw.code for raw in domain.raws)
        names = {i: text and drug_name(text) for i, text in zip(domain.members, texts, strict=True)}
        bearers = defaultdict(list)
        for i, name in names.items():
            bearers[name].append(i)
        settled, chosen = self._options.settled, {}
        for code, members in self._by_written(domain).items():
            if not self._records.codes[members[0]].system:
                continue
            own = {names[i] for i in members}
            shared = {name for name in own if settled or len(own) == 1 or self._holders.enough(bearers[name])}
            if not settled and self._holders.enough(members):
                votes = [(names[i], self._counts[i]) for i in members if names[i] in shared]
            else:  # what is not saved follows from the kept rows alone, or later rows could change a score
                votes = [(names[i], self._kept[i]) for i in members if self._kept[i]]
            name = most_used(vote for vote in votes if vote[0])
            name = name if name in shared else ""
            chosen[code] = self.code_map.get(f"{domain.name}/{code}") or name or code
            self._learn(domain, code, members, chosen[code])
        for i, raw in zip(domain.members, domain.raws, strict=True):
            if not raw.system:
                yield domain.named(names[i])._replace(label=raw.label * (names[i] == raw.code))
            elif chosen[written(raw)] == written(raw):
                yield domain.named(written(raw), f"Unnamed drug ({raw.system} {raw.code})")._replace(
                    missed=True
                )
            else:
                yield domain.named(chosen[written(raw)])


def _remarks(
    domain: Domain,
    rule: str,
    used: Sequence[Mapping[int, Group]],
    labels: Sequence[tuple[str, bool]],
    kept: np.ndarray,
) -> Counter[str]:
    """The kept rows of the codes that have no group, and of those among ICD codes that have no title."""
    grouper = "the map" if rule == "map" else f"the rule {rule}"
    among_icd = bool(domain.systems) and rule != "map"
    kinds = {
        f"left ungrouped by {grouper}": [own for own in used if any(group.missed for group in own.values())],
        "with no title": [
            own for own, (label, _) in zip(used, labels, strict=True) if among_icd and not label
        ],
    }
    return Counter(
        {
            f"{kind} ({len(groups):,} {domain.name} code{'s' * (len(groups) > 1)})": int(
                sum(kept[i] for own in groups for i in own)
            )
            for kind, groups in kinds.items()
        }
    )

"""From the codes of a source to the codes of a study. All work here is on distinct codes, never on rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from phenoloom.config.presets import find_preset
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_DOMAINS
from phenoloom.core.options import DataOptions
from phenoloom.core.records import RawCode, Records
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary, identity
from phenoloom.prepare import grouping_format1, icd
from phenoloom.prepare.drug_names import drug_name, looks_like_a_product
from phenoloom.prepare.grouping_format1 import written
from phenoloom.prepare.holders import Holders

_BY_ICD = ("icd", "ccs", "category", "icd9", "icd9-category")
_RULE = re.compile(rf"{'|'.join(_BY_ICD)}|auto|none|map|ingredient|name|prefix:0*[1-9]\d*|ancestor:.+", re.I)
_CHOICES = (
    "none, icd, category, ccs, icd9, icd9-category, ingredient, name, prefix:N, ancestor:LEVEL or a map file"
)
_ATC = re.compile(r"[a-z]\d\d[a-z]{1,2}(\d\d)?", re.I)
_CODE_LIKE = re.compile(r"\S*[\d.]\S*")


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


class _Group(NamedTuple):
    """What a rule makes of one raw code."""

    key: str  # shared by all spellings
    text: str
    title: str = ""  # from an agency or a dictionary
    label: str = ""  # from the rows, so perhaps about one patient
    missed: bool = False  # the rule had no group for it


@dataclass
class _Domain:
    """The raw codes of one domain, with their positions in `Records.codes` and their readings as ICD."""

    name: str
    members: list[int]
    raws: list[RawCode]
    readings: list[icd.Code | None] = field(default_factory=list)

    @property
    def systems(self) -> list[str]:
        return sorted({code.system for code in self.readings if code})

    def ungrouped(self, n: int, *, missed: bool = False) -> _Group:
        """A code by itself. The spellings of an ICD code are one."""
        raw, code = self.raws[n], self.readings[n]
        if code is None:
            return _Group(self.key(written(raw)), written(raw), "", raw.label, missed)
        title = icd.title(code)
        if not title and code.system == "ICD10":  # other editions, and later years, divide headings further
            heading = next(filter(None, map(icd.title, icd.with_headings(code))), "")
            title = heading and f"{heading} ({raw.code})"
        return _Group(f"{code.system}:{code.text}", written(raw), title, raw.label, missed)

    def named(self, text: str, title: str = "") -> _Group:
        return _Group(self.key(text), text, title)

    def key(self, text: str) -> str:
        """Letter case tells codes apart, as in Read's di1a. and di1A., but not drug names or ATC codes."""
        caseless = self.name in DRUG_DOMAINS and (not _CODE_LIKE.fullmatch(text) or _ATC.fullmatch(text))
        return text.casefold() if caseless else text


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
    rows: list[tuple[str, str, str, str]] = []
    for name, domain in domains.items():
        rule = rules[name] = grouper.decide(domain, asked.get(name))
        groups = grouper.group(domain, rule)
        if name in asked and not options.settled:
            _check_fit(domain, rule, groups)
        if not grouper.format1:
            systems.setdefault(name, "+".join(domain.systems))
        by_key: dict[str, dict[int, _Group]] = defaultdict(dict)
        for i, group in zip(domain.members, groups, strict=True):
            by_key[group.key][i] = group
        keys = {
            group.key for group, n_kept in zip(groups, kept[domain.members].tolist(), strict=True) if n_kept
        }
        used = {key: by_key[key] for key in sorted(keys)}
        texts = [_most_used((group.text, counts[i]) for i, group in own.items()) for own in used.values()]
        labels = [grouper.label(own) for own in used.values()]
        if name not in rare:
            remarks += _remarks(domain, rule, list(used.values()), labels, kept)
        shown = _told_apart(labels, texts, as_written=records.stays is None)
        for (key, own), text, label in zip(used.items(), texts, shown, strict=True):
            places |= dict.fromkeys(own, len(rows))
            rows.append((name, text, label, key))
    rules, systems = ({name: own[name] for name in own if name not in rare} for own in (rules, systems))
    parts = tuple(part for part in records.parts if part not in rare)
    position = np.full(len(records.codes), -1, dtype=np.int32)
    position[list(places)] = list(places.values())
    position[kept == 0] = -1
    columns = list(zip(*rows, strict=True))
    codes = Vocabulary(*columns[:3] if grouper.format1 else columns)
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


def _domains(codes: Sequence[RawCode], parts: Sequence[str] | None = None) -> dict[str, _Domain]:
    members = defaultdict(list)
    for i, raw in enumerate(codes):
        if parts is None or raw.part in parts:
            members[raw.domain].append(i)
    return {name: _Domain(name, own, [codes[i] for i in own]) for name, own in sorted(members.items())}


def _read(
    domain: _Domain, *, asked: bool = False, earlier: Sequence[str] = (), by_shape: bool = True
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

    def decide(self, domain: _Domain, asked: str | None) -> str:
        """Read the domain's codes, and settle its rule: one that splits no disease between ICD versions."""
        options = self._options
        rule = asked or self._records.default_groups.get(domain.name, "none")
        if not _RULE.fullmatch(rule):
            raise InputError(f"--group {domain.name}= takes {_CHOICES}, not {rule!r}")
        kind, colon, argument = rule.partition(":")
        rule = kind.lower() + colon + argument
        rule = rule if asked else find_preset(options.preset).default_rules.get(rule, rule)
        if self.format1:
            domain.readings = [None] * len(domain.raws)
            return rule
        earlier = [system for system in options.learnt.code_systems.get(domain.name, "").split("+") if system]
        # A source's own numbers, such as OMOP's concepts, are never taken for ICD codes by their shape.
        by_shape = rule in (*_BY_ICD, "auto") or (not rule.startswith("ancestor") and bool(asked))
        by_shape = by_shape and bool(earlier or rule in _BY_ICD or not options.settled)
        domain.readings = _read(domain, asked=rule in _BY_ICD, earlier=earlier, by_shape=by_shape)
        mixed = set(icd.DIAGNOSES) == set(domain.systems)
        if rule == "auto":
            return "ccs" if mixed else "icd" if domain.systems else "none"
        return "icd9-category" if rule == "category" and mixed and not options.settled else rule

    def group(self, domain: _Domain, rule: str) -> list[_Group]:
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
            groups = list(map(_mapper(domain, self.code_map), each))
        elif kind == "none":
            alone = map(domain.ungrouped, each)
            groups = [
                group._replace(key=group.text) if code else group
                for group, code in zip(alone, domain.readings, strict=True)
            ]
        elif kind == "prefix":
            groups = [_by_prefix(domain, n, int(argument)) for n in each]
        elif kind == "name":
            groups = [_by_name(domain, n) for n in each]
        else:
            groups = [_by_icd(domain, n, kind) for n in each]
        if self.format1:
            return [group._replace(key=identity(domain.name, group.text)[1]) for group in groups]
        return groups

    def label(self, own: Mapping[int, _Group]) -> tuple[str, bool]:
        """A group's commonest label that enough patients have, or else its title; and whether it is a label.

        A label on every row of a code has the code's patients, and no model takes a code of too few.
        """
        if len(own) == 1:
            (only,) = own.values()
            return only.label or only.title, bool(only.label)
        bearers = defaultdict(list)
        for i, group in own.items():
            bearers[group.label].append(i)
        label = _most_used(
            (label, sum(self._counts[i] for i in codes))
            for label, codes in bearers.items()
            if label and (len(bearers) == 1 or self._holders.enough(codes))
        )
        return label or _most_used((group.title, 1) for group in own.values() if group.title), bool(label)

    def _by_written(self, domain: _Domain) -> dict[str, list[int]]:
        members = defaultdict(list)
        for i, raw in zip(domain.members, domain.raws, strict=True):
            members[written(raw)].append(i)
        return members

    def _learn(self, domain: _Domain, code: str, members: list[int], group: str) -> None:
        if not self._options.settled and self._kept[members].any() and self._holders.enough(members):
            self.code_map[f"{domain.name}/{code}"] = group

    def _by_ancestor(self, domain: _Domain, level: str) -> Iterator[_Group]:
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

    def _by_ingredient(self, domain: _Domain) -> Iterator[_Group]:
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
            name = _most_used(vote for vote in votes if vote[0])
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


def _by_icd(domain: _Domain, n: int, kind: str) -> _Group:
    code = domain.readings[n]
    if code is None or kind in ("icd", "auto"):
        return domain.ungrouped(n, missed=kind != "icd")
    if kind != "category" and code.system in icd.PROCEDURES:
        return domain.ungrouped(n, missed=True)
    if kind == "ccs":
        number = icd.ccs(code)
        if number is None:
            return domain.ungrouped(n, missed=True)
        return domain.named(f"CCS:{number}", icd.column("CCS", "title")[number])
    group = code.category if kind == "category" else icd.as_icd9(code, category=kind != "icd9")
    if group is None:
        return domain.ungrouped(n, missed=True)
    label = domain.raws[n].label if group == code and not icd.title(group) else ""
    return _Group(f"{group.system}:{group.text}", str(group), icd.title(group), label)


def _by_prefix(domain: _Domain, n: int, length: int) -> _Group:
    raw, code = domain.raws[n], domain.readings[n]
    whole = code.text if code else raw.code.replace(".", "")
    title = icd.title(code._replace(text=whole[:length])) if code else ""
    group = domain.named(written(raw._replace(code=whole[:length])), title)
    return group._replace(label=raw.label * (len(whole) <= length))


def _by_name(domain: _Domain, n: int) -> _Group:
    """A gentle `ingredient`, for a column that may hold codes: only a product's name is changed."""
    raw = domain.raws[n]
    if raw.system or not looks_like_a_product(raw.code):
        return domain.ungrouped(n)
    return domain.named(drug_name(raw.code))


def _mapper(domain: _Domain, code_map: Mapping[str, str]) -> Callable[[int], _Group]:
    """Look codes up as written, and failing that in any spelling that the map gives one group."""
    prefix = f"{domain.name}/"
    groups = {key.removeprefix(prefix): group for key, group in code_map.items() if key.startswith(prefix)}
    by_key, by_icd = defaultdict(set), defaultdict(set)
    for text, group in groups.items():
        by_key[domain.key(text)].add(group)
        by_icd[icd.bare(text)].add(group)

    def mapped(n: int) -> _Group:
        raw, code = domain.raws[n], domain.readings[n]
        alike = by_icd[code.text] if code else by_key[domain.key(raw.code)]
        group = groups.get(written(raw)) or groups.get(raw.code) or (min(alike) if len(alike) == 1 else "")
        return domain.named(group) if group else domain.ungrouped(n, missed=True)

    return mapped


def _check_fit(domain: _Domain, rule: str, groups: Sequence[_Group]) -> None:
    """Refuse a grouping that was asked for and would do nothing."""
    name, example = domain.name, min(map(written, domain.raws))
    if rule == "map" and all(group.missed for group in groups):
        raise InputError(f"the code map for {name} holds none of its codes, such as {example}")
    if rule in _BY_ICD and not domain.systems:
        raise InputError(f"--group {name}={rule} needs ICD codes, but {name} has codes such as {example}")
    if rule in _BY_ICD and rule not in ("icd", "category") and set(domain.systems) <= set(icd.PROCEDURES):
        raise InputError(f"{rule} groups diagnoses; for {name} use category, prefix:N or a map file")


def _remarks(
    domain: _Domain,
    rule: str,
    used: Sequence[Mapping[int, _Group]],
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


def _told_apart(labels: Sequence[tuple[str, bool]], codes: Sequence[str], as_written: bool) -> list[str]:
    """Labels begun with a capital, and with the code added where several codes share one.

    With `as_written` this is done to titles alone: an event table's labels and codes are its owner's.
    """
    texts = [label or code for (label, _), code in zip(labels, codes, strict=True)]
    ours = [not as_written or bool(label and not from_rows) for label, from_rows in labels]
    shown = [
        text[0].upper() + text[1:] if tidy and text.split()[0].islower() else text
        for text, tidy in zip(texts, ours, strict=True)
    ]
    uses = Counter(shown)
    return [
        f"{text} ({code})" if tidy and uses[text] > 1 and text.casefold() != code.casefold() else text
        for text, code, tidy in zip(shown, codes, ours, strict=True)
    ]


def _most_used(uses: Iterable[tuple[str, int]]) -> str:
    totals: dict[str, int] = {}
    for text, count in uses:
        totals[text] = totals.get(text, 0) + count
    if len(totals) == 1:
        return text
    return min(totals, key=lambda text: (-totals[text], text), default="")

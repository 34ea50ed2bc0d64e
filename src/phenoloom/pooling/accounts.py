"""Each site's part in a pooled model, and what did not align."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from phenoloom.pooling.sums import Pool
from phenoloom.results.pooling import Site

MIN_ALIGNED_SHARE = (
    0.5  # of a site's entries in a domain; with less, its codes are probably of another system
)
WEAK_RISK_FROM = 0.6  # of `Pool.hidden_outcome`


def site_account(pool: Pool, number: int, name: str, components: np.ndarray, without: np.ndarray) -> Site:
    site, vocabulary = pool.sites[number], pool.vocabulary
    totals = sum(each.singles.sum(axis=0) for each in pool.sites)
    overall = totals / np.maximum(sum(each.sent for each in pool.sites), 1)
    weights = components * site.listed
    with np.errstate(invalid="ignore"):
        relative = weights @ (site.singles.sum(axis=0) / np.maximum(site.sent, 1)) / (weights @ overall)
    sent = {each.domain for each in site.file.domains}

    def by_frequency(chosen: np.ndarray) -> list[tuple[str, str, str]]:
        codes = [code for code in np.argsort(-totals, kind="stable").tolist() if chosen[code]]
        return [(vocabulary.domains[code], vocabulary.codes[code], vocabulary.labels[code]) for code in codes]

    return Site(
        name=name,
        source=site.file.source,
        outcome=site.file.settings.get("outcome"),
        stays=site.file.stays,
        events=site.file.events,
        codes=site.listed.sum(),
        hidden_pairs=np.mean(site.pair_bands(pool.codes) == 0) * (site.file.min_patients > 1)
        if len(pool.codes) > 1
        else 0,
        domains_unsent=[domain for domain in vocabulary.by_domain() if domain not in sent],
        never_sent=by_frequency(site.never_sent),
        only_here=by_frequency(site.listed & ~_listed_elsewhere(pool, number)),
        weight_listed=(weights.sum(axis=1) / np.maximum(components.sum(axis=1), 1e-12)).round(2).tolist(),
        relative_score=relative.round(2).tolist(),
        without=without.round(3).tolist(),
    )


def _listed_elsewhere(pool: Pool, number: int) -> np.ndarray:
    return sum(site.listed.astype(int) for site in pool.sites) > pool.sites[number].listed


def cautions(names: Sequence[str], pool: Pool) -> list[str]:
    """What a reader must know before the phenotypes."""
    files, found = {name: site.file for name, site in zip(names, pool.sites, strict=True)}, []
    for (first, one), (second, other) in combinations(files.items(), 2):
        if not set(one.fingerprints).isdisjoint(other.fingerprints):
            found.append(f"{first} and {second} seem to hold some of the same stays, which then count twice.")
    for domain, codes in pool.vocabulary.by_domain().items():
        rules = {
            name: each.rule for name, file in files.items() for each in file.domains if each.domain == domain
        }
        if lacking := [name for name in names if name not in rules]:
            found.append(
                f"No {domain} codes come from {', '.join(lacking)}: they are missing there, not absent."
            )
        apart = [
            name
            for number, (name, site) in enumerate(zip(names, pool.sites, strict=True))
            if name in rules and len(rules) > 1
            if np.average(
                _listed_elsewhere(pool, number)[codes],
                weights=site.column("stays")[codes] + site.listed[codes] + 1e-9,
            )
            < MIN_ALIGNED_SHARE
        ]
        if apart:
            found.append(
                f"The {domain} codes of {', '.join(apart)} do not align: most of their entries have a code "
                "that no other site lists. Map them to common codes with --group."
            )
        if len(set(rules.values())) > 1:
            listed = ", ".join(f"{rule} at {name}" for name, rule in rules.items())
            found.append(
                f"The {domain} codes were grouped by different rules: {listed}. Name one with --group."
            )
        if "map" in rules.values():
            found.append(
                f"A site's map of {domain} codes stays there. Give it again, with --group, to apply the model."
            )
    if silent := [name for name, file in files.items() if "outcome" in file.settings and not file.events]:
        found.append(
            f"Too few patients had the outcome, or were without it, for {', '.join(silent)} to send it."
        )
    if pool.rate and pool.hidden_outcome > WEAK_RISK_FROM:
        verdict = "so the risks rest on little" if pool.gives_risks else "so the model gives no risks"
        found.append(
            f"The outcome is hidden for the codes of {pool.hidden_outcome:.0%} of all entries, {verdict}. "
            "Fit a regression on the memberships at your own site instead."
        )
    if plain := [name for name, file in files.items() if file.measurements_left_out]:
        found.append(f"The measurements of {', '.join(plain)} are left out: they need agreed --scales.")
    return found

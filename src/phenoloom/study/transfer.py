"""How another cohort stands to the one that a model was fitted on."""

from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare.tensors import coverage
from phenoloom.results.phenotypes import (
    QualityFlags,
)
from phenoloom.results.study import (
    DomainCoverage,
    ReportData,
    Transfer,
)
from phenoloom.study.models import StudyModel
from phenoloom.study.needs import domain_shares, missing_inputs

MIN_PATIENTS_IN_A_FINGERPRINT = 11
MIN_WEIGHT_IN_THE_DATA = 0.5  # of a phenotype; with less, its members here are not its members in training


def record_study(model: StudyModel, report: ReportData, training: Cohort) -> None:
    """Give the model what `apply` compares another cohort with."""
    model.keep(
        names=report.names,
        prevalence=[each.prevalence for each in report.phenotypes],
        stability=[each.stability for each in report.phenotypes],
        marks=[each.model_dump(include=set(QualityFlags.model_fields)) for each in report.phenotypes],
        fit=report.held_out_fit,
        auc=report.performance and report.performance.model.auc.value,
        odds_ratios=[each.odds_ratio and list(each.odds_ratio) for each in report.phenotypes],
        row_share=known_share(training, model),
        domain_shares=domain_shares(model, training),
        fingerprints=fingerprints(training),
    )


def transfer(model: StudyModel, cohort: Cohort) -> Transfer:
    """How the model's codes cover the cohort, and the figures of its own study."""
    recorded, used = model.record, used_codes(cohort)
    positions = model.vocabulary.sources.locate(used)
    seen, unknown = np.isin(model.vocabulary.slots, positions), positions < 0
    theirs, peaks = used.by_domain(), model.phenotypes.weights.max(axis=2)
    domains = [
        DomainCoverage(
            domain=domain,
            known=len(codes),
            seen=seen[codes].sum(),
            unknown=unknown[theirs.get(domain, [])].sum(),
        )
        for domain, codes in model.vocabulary.by_domain().items()
    ]
    return Transfer(
        prevalence=recorded.prevalence,
        fit=recorded.fit,
        auc=recorded.auc,
        odds_ratios=recorded.odds_ratios,
        training_row_share=recorded.row_share,
        domains=domains,
        missing=list(missing_inputs(model, cohort)),
        measurable=(peaks @ seen >= MIN_WEIGHT_IN_THE_DATA * peaks.sum(axis=1)).tolist(),
        codes_seen=seen.sum(),
        row_share=known_share(cohort, model),
        holds_training_stays=not set(recorded.fingerprints).isdisjoint(fingerprints(cohort)),
    )


def used_codes(cohort: Cohort) -> Vocabulary:
    return cohort.codes.take(np.flatnonzero(np.bincount(cohort.events.code)))


def known_share(cohort: Cohort, model: StudyModel) -> float:
    """The share of the cohort's events whose code the model knows, to a whole percent."""
    counts = coverage(cohort, model.vocabulary)
    return round(counts.rows_inside / (counts.rows_inside + counts.rows_outside), 2)


def fingerprints(cohort: Cohort) -> list[str]:
    """A digest of all the stays, and one of each site's, by which training stays are known again.

    Each covers many ids and numbers of events together, so it cannot be tested for a single patient.
    """
    parts = cohort.stays["patient_id"], cohort.stays["stay_id"], pa.array(np.diff(cohort.events.offsets))
    texts = pc.binary_join_element_wise(
        *(part.cast(pa.string()) for part in parts), "/", null_handling="skip"
    )
    stays = pa.table({"site": cohort.stays["site"], "text": texts, "patient": cohort.patients}).sort_by(
        "text"
    )
    digests = set()
    for keys in ([], ["site"]):
        groups = stays.append_column("all", pa.nulls(len(stays), pa.int8())).group_by(
            ["all", *keys], use_threads=False
        )
        table = groups.aggregate([("text", "list"), ("patient", "count_distinct")])
        lists = table.filter(pc.field("patient_count_distinct") >= MIN_PATIENTS_IN_A_FINGERPRINT)["text_list"]
        digests |= {sha256(text.encode()).hexdigest() for text in pc.binary_join(lists, "\n").to_pylist()}
    return sorted(digests)

"""How often analyses of `memberships.parquet` find something where the outcome was shuffled.

python benchmarks/shuffled_labels.py [--cohorts static temporal eicu] [--shuffles 40] [--patients 500]

`static` and `temporal` are the two models on the demo's generated cohort, and `eicu` is the static model on the
eICU demo. Each row counts the shuffles in which a test was significant at 0.05; chance is one in twenty.
The regressions are logistic, with likelihood-ratio tests. The interaction is the study's own, for a treatment
that is given at random.
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from common import data_folder, show
from statsmodels.api import Logit

from phenoloom.config.settings import Settings
from phenoloom.study.loading import load_cohort
from phenoloom.study.progress import quiet
from phenoloom.study.run import _study
from phenoloom.study.score import score_stays
from phenoloom.synthetic.icu import icu_cohort


def prepared(name, n_patients):
    if name == "eicu":
        data, options = data_folder() / "eicu-demo", {}
    else:
        generated = icu_cohort(n_patients)
        deaths = generated.outcomes.rename_columns(["stay_id", "mortality"])
        data, options = (
            generated.events.join(deaths, "stay_id").sort_by("stay_id"),
            {"model": name, "rank": 6, "folds": 3, "observe": "stay"},
        )
    settings = Settings.gather(outcome="mortality", **options).completed()
    return load_cohort(data, settings.data_options), settings


def regression(features, labels):
    known = ~np.isnan(labels)
    features = features[known].astype(float)
    # An orthogonal basis of the same columns, since an empty or repeated one would stop the fit.
    basis, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    design = np.column_stack([np.ones(known.sum()), basis[:, sizes > 1e-6 * sizes[0]]])
    return Logit(labels[known], design).fit(disp=False).llr_pvalue if design.shape[1] > 1 else 1.0


def trial(cohort, settings, seed):
    random = np.random.default_rng(seed)
    labels, treated = random.permutation(cohort.outcome), random.random(len(cohort)) < 0.4
    stays = (
        cohort.stays.drop_columns("outcome")
        .append_column("outcome", [labels])
        .append_column("treated", [treated])
    )
    cohort = replace(cohort, stays=stays)
    result = _study(cohort, settings, quiet, nullcontext())
    table = result.memberships

    def exported(prefix):
        return np.column_stack([table[name] for name in table.column_names if name.startswith(prefix)])

    return {
        "phenotype_*": regression(exported("phenotype_"), labels),
        "member_*": regression(exported("member_"), labels),
        "risk": regression(exported("risk"), labels),
        "the final model's memberships": regression(score_stays(result.study_model, cohort)[0], labels),
        "the final model's risk": regression(score_stays(result.study_model, cohort)[1][:, None], labels),
        "any interaction": min(
            (each.corrected_p_value for each in result.report.analysis.treatment), default=1.0
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", nargs="+", default=["static", "temporal", "eicu"])
    parser.add_argument("--shuffles", type=int, default=40)
    parser.add_argument("--patients", type=int, default=500)
    given = parser.parse_args()
    for name in given.cohorts:
        cohort, settings = prepared(name, given.patients)
        trials = [trial(cohort, settings, seed) for seed in range(given.shuffles)]
        p_values = {test: np.array([each[test] for each in trials]) for test in trials[0]}
        show(
            [
                {
                    "Cohort": name,
                    "Test": test,
                    "Under 0.05": f"{np.sum(p < 0.05)} of {len(p)}",
                    "Smallest p": p.min(),
                }
                for test, p in p_values.items()
            ]
        )


if __name__ == "__main__":
    main()

"""Each feature through Python and through the command, on a small and a large cohort from a fresh seed.

python benchmarks/features.py [--patients 2000 20000] [--seed N]
"""

import argparse
import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

from common import show, timed
from study_steps import PHENOLOOM, launch, simulated

import phenoloom
from phenoloom.prepare import tensors
from phenoloom.static.similarity import code_similarities
from phenoloom.study.families import FAMILIES


def features(folder, model, n_patients, seed):
    """Yields each feature's name, its Python call, and its command if it has one."""
    data, out, *flags = simulated(folder, model, "--patients", n_patients, "--events", 40, "--seed", seed)
    options = {"model": model, "observe": "stay", "outcome": str(folder / "outcomes.parquet")}
    run, elsewhere = ("run", data, "--out", out, *flags), ("--out", folder / "other")
    result = phenoloom.run(data, **options)
    fitted, cohort, family = result.model, result.cohort, FAMILIES[model]
    vocabulary = tensors.learn_vocabulary(cohort)
    X = family.tensor(cohort, vocabulary)

    yield "run", lambda: phenoloom.run(data, out=out, **options), run
    yield "run --rank auto", lambda: phenoloom.run(data, rank="auto", **options), (*run, "--rank", "auto")
    yield "report", lambda: result.save(out), ("report", out)
    yield "apply", lambda: phenoloom.apply(out, data), ("apply", out, data, *elsewhere)
    yield "build the tensor", lambda: family.tensor(cohort, vocabulary), None
    yield "transform", lambda: fitted.transform(X), None
    yield (
        "save and load",
        lambda: (fitted.save(folder / "m.npz"), phenoloom.load_model(folder / "m.npz")),
        None,
    )
    yield "fit", lambda: type(fitted)(**fitted.get_params()).fit(X, cohort.outcome), None
    if model == "temporal":
        yield "forecast", lambda: fitted.forecast(X), None
    else:
        counts, pooled = folder / "counts.json", folder / "pooled"
        yield "export", lambda: phenoloom.export(out, "sql"), ("export", out, "--format", "sql")
        yield (
            "share",
            lambda: phenoloom.share(data, out=counts, **options),
            ("share", data, "--out", counts, *flags),
        )
        yield "pool", lambda: phenoloom.pool([counts], out=pooled), ("pool", counts, "--out", pooled)
        sizes = [len(positions) for positions in vocabulary.by_domain().values()]
        yield (
            "similarity",
            lambda: code_similarities(*tensors.code_sequences(cohort, vocabulary), sizes, 0),
            None,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", nargs="+", type=int, default=[2_000, 20_000])
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    given, rows = parser.parse_args(), {}
    for n in given.patients:
        for model in FAMILIES:
            with TemporaryDirectory() as folder:
                for name, call, command in features(Path(folder), model, n, given.seed):
                    python, (seconds, megabytes, _) = (
                        timed(call)[0],
                        launch(*PHENOLOOM, *command) if command else [""] * 3,
                    )
                    row = rows.setdefault((model, name), {"model": model, "feature": name})
                    row |= {
                        f"{n:,}: Python, s": python,
                        f"{n:,}: command, s": seconds,
                        f"{n:,}: MB": megabytes,
                    }
    print(f"seed {given.seed}")
    show(list(rows.values()))


if __name__ == "__main__":
    main()

"""Whether this checkout and another give the same tables and scores.

    python benchmarks/same_results.py OTHER_CHECKOUT [--only eicu,nhds] [--keep FOLDER]

Every value that the other checkout writes must be here too; keys that are new here are allowed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import data_folder

STUDIES = {
    "demo": "demo",
    "eicu": "run {data}/eicu-demo --outcome mortality",
    "eicu-auto": "run {data}/eicu-demo --outcome mortality --rank auto --folds 2",
    "eicu-kim": "run {data}/eicu-demo --outcome mortality --preset kim2017 --rank 5 --mu 0 --folds 3",
    "eicu-compare": "compare {data}/eicu-demo --outcome mortality --folds 2 --methods nmf",
    "mimic": "run {data}/mimic-iv-demo --rank 5",
    "mimic-temporal": "run {data}/mimic-iv-demo --model temporal --rank 4 --folds 2",
    "mimic-apply": "apply {out}/mimic {data}/mimic-iii-demo",
    "nhds": "run {events} --outcome outcome --observe stay --rank 15 --folds 3",
}
# Each study runs in the one process, which compiles the kernels once.
RUNNER = """
import json, sys
from phenoloom.cli import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, sys.argv
"""


def write_nhds(path):
    """The adults' diagnoses and procedures as an event table, with death in hospital."""
    table = pd.read_parquet(data_folder() / "nhds-2010/discharges.parquet")
    table = table.query("age_unit == 'years' and age >= 18 and dc_status != 'not_stated'")
    parts = []
    for domain, prefix in (("diagnosis", "dx"), ("procedure", "pc")):
        codes = table.filter(regex=rf"^{prefix}\d").melt(ignore_index=False).value.dropna().str.rstrip("-")
        died = (table.dc_status == "dead").astype(int)[codes.index].to_numpy()
        columns = {"patient_id": codes.index, "domain": domain, "code": codes.to_numpy(), "outcome": died}
        parts.append(pd.DataFrame(columns))
    pd.concat(parts).to_parquet(path, index=False)


def run_studies(checkout, names, out, events):
    places = {"data": data_folder(), "out": out, "events": events}
    commands = [
        [*(word.format(**places) for word in STUDIES[name].split()), "--out", str(out / name)]
        for name in names
    ]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, "-c", RUNNER, json.dumps(commands)]
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)


def contents(file):
    if file.suffix == ".json":
        return json.loads(file.read_text(encoding="utf-8"))
    return (pd.read_csv if file.suffix == ".csv" else pd.read_parquet)(file).to_dict("list")


def differences(theirs, ours, place):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in (key for key in theirs if "_seconds" not in key and key != "format_version"):
            yield from differences(theirs[key], ours.get(key, "missing"), f"{place}/{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for position, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, f"{place}/{position}")
    elif isinstance(theirs, float) and isinstance(ours, float):
        if not (math.isclose(theirs, ours, rel_tol=1e-9) or (math.isnan(theirs) and math.isnan(ours))):
            yield f"{place}: {theirs} there, {ours} here"
    elif theirs != ours:
        yield f"{place}: {str(theirs)[:60]} there, {str(ours)[:60]} here"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", default=",".join(STUDIES))
    parser.add_argument("--keep", type=Path, help="keep the outputs here, and reuse the other checkout's")
    options = parser.parse_args()
    names, found = options.only.split(","), []
    with TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        theirs, ours, events = folder / "other", folder / "this", folder / "nhds.parquet"
        folder.mkdir(exist_ok=True)
        if "nhds" in names:
            write_nhds(events)
        run_studies(options.other, [name for name in names if not (theirs / name).exists()], theirs, events)
        run_studies(Path(__file__).resolve().parents[1], names, ours, events)
        for name in names:
            tables = [
                file.relative_to(theirs)
                for file in sorted((theirs / name).rglob("[!.]*"))
                if file.suffix in (".json", ".csv", ".parquet")
            ]
            own = [
                line
                for table in tables
                for line in differences(contents(theirs / table), contents(ours / table), table)
            ]
            print(f"{name}: {len(tables)} files, {len(own)} differences", *own[:5], sep="\n  ")
            found += own
    sys.exit(bool(found))


if __name__ == "__main__":
    main()

"""Every timing of docs/performance.md, one script after another: python benchmarks/everything.py

It takes about an hour, and wants a quiet machine and `make bench-setup`.
"""

import subprocess
import sys
from pathlib import Path

JOBS = [
    "features.py",
    "reading.py",
    "reading.py --values --layouts csv parquet",
    "static_real.py speed",
    "static_speed.py",
    "temporal_speed.py",
    "placement.py",
    *(f"study_steps.py {job}" for job in ("start", "scale", "mimic", "wide")),
    "compare_demos.py",
]

if __name__ == "__main__":
    failed = []
    for job in JOBS:
        print(f"\n## {job}\n", flush=True)
        if subprocess.run([sys.executable, *job.split()], cwd=Path(__file__).parent, check=False).returncode:
            failed.append(job)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)

"""What the benchmark scripts share."""

import os
import resource
import sys
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table


def data_folder():
    """The folder of public data sets. A script that needs it ends here where it is absent."""
    folder = Path(os.environ.get("PHENOLOOM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        print("skipped: the public data sets are absent; set PHENOLOOM_DATA to their folder")
        sys.exit()
    return folder


def timed(job, repeats=1):
    """The shortest of `repeats` wall times in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes():
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def show(rows):
    """Print a list of dicts as a Markdown table."""
    table = Table(*rows[0], box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    Console(width=200, markup=False, highlight=False).print(table)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

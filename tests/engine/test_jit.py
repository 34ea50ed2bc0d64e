import os
import shutil
import subprocess
import sys

import pytest

from phenoloom.engine import jit

KERNEL = """
from phenoloom.engine.jit import kernel
from phenoloom.helper import scaled

@kernel
def answer(x):
    return scaled(x)

if __name__ == "__main__":
    print(answer(1), answer.stats.cache_hits.total())
"""
HELPER = """
from phenoloom.engine.jit import inlined
from phenoloom.scale import SCALE

@inlined
def scaled(x):
    return SCALE * x
"""


@pytest.fixture
def package(tmp_path):
    """A package of our name with one kernel, whose constant lies two imports away."""
    package = tmp_path / "phenoloom"
    (package / "engine").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "engine")
    for name, text in {"__init__": "", "main": KERNEL, "helper": HELPER, "scale": "SCALE = 2"}.items():
        (package / f"{name}.py").write_text(text)
    return package


def answer_and_cache_hits(package, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-m", "phenoloom.main"]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).split()


def test_an_edit_in_another_file_reaches_a_cached_kernel(package):
    assert answer_and_cache_hits(package) == ["2", "0"]
    assert answer_and_cache_hits(package) == ["2", "1"]
    (package / "scale.py").write_text("SCALE = 3")
    assert answer_and_cache_hits(package) == ["3", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is XDG's")
@pytest.mark.parametrize(("folder", "hits"), [("cache", "1"), ("phenoloom/__pycache__", "0")])
def test_an_install_that_cannot_be_written_works(package, folder, hits):
    (package / "__pycache__").touch()  # a file in the folder's place stops even root
    home = {"XDG_CACHE_HOME": str(package.parent / folder)}
    assert [answer_and_cache_hits(package, **home) for _ in range(2)] == [["2", "0"], ["2", hits]]

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from phenoloom import Cooccurrence, InputError, NonNegativeCP, SupervisedCP, SWoTTeD, on_cluster, on_disk
from phenoloom.engine.cluster import OnCluster
from phenoloom.engine.disk import BlockFile
from phenoloom.engine.workers import Workers
from phenoloom.synthetic.temporal import ordered_treatments


def temporal(seed=0):
    X, y = ordered_treatments(1_500, 60, 8)
    model = SWoTTeD(10, n_rounds=2, random_state=seed).fit(X, y)
    return np.r_[model.components_.ravel(), model.coef_]


def static(kind=SupervisedCP):
    rng = np.random.default_rng(0)
    matrices = [(rng.random((6_000, n_codes)) < 0.3).astype(float) for n_codes in (40, 50)]
    y = rng.random(6_000) < 0.2 + 0.4 * matrices[0][:, 0]
    return np.hstack(kind(4, random_state=0).fit(Cooccurrence.from_matrices(*matrices), y).components_)


def plain():
    return static(NonNegativeCP)


@pytest.mark.parametrize("fit", [temporal, static, plain])
def test_blocks_on_disk_give_the_same_model_and_leave_nothing(fit, tmp_path):
    with on_disk(tmp_path):
        found = fit()
    np.testing.assert_array_equal(found, fit())
    assert not list(tmp_path.iterdir())


@pytest.fixture
def tasks_run(monkeypatch):
    """Counts the tasks that run on disk, and stops the fit at the `fatal` one."""

    class Counter:
        count, fatal = 0, None

    def run(self, task, shared, original=BlockFile.run):
        Counter.count += 1
        if Counter.count == Counter.fatal:
            raise KeyboardInterrupt
        return original(self, task, shared)

    monkeypatch.setattr(BlockFile, "run", run)
    return Counter


def interrupted(fit, folder, tasks_run):
    """Stop a fit two thirds of the way, and return the number of tasks in a whole one."""
    with on_disk(folder):
        fit()
    whole, tasks_run.fatal = tasks_run.count, tasks_run.count * 5 // 3
    with pytest.raises(KeyboardInterrupt), on_disk(folder, checkpoint_seconds=0):
        fit()
    tasks_run.count, tasks_run.fatal = 0, None
    return whole


@pytest.mark.parametrize("fit", [temporal, plain])
def test_an_interrupted_fit_resumes(fit, tmp_path, tasks_run, monkeypatch):
    monkeypatch.setattr("phenoloom.engine.disk._WORK_PER_CHECKPOINT", 0)
    whole = interrupted(fit, tmp_path, tasks_run)
    with on_disk(tmp_path):
        found = fit()
    np.testing.assert_array_equal(found, fit())
    assert tasks_run.count < 0.45 * whole


def test_the_checkpoint_of_another_fit_is_not_used(tmp_path, tasks_run):
    interrupted(temporal, tmp_path, tasks_run)
    with on_disk(tmp_path):
        found = temporal(seed=1)
    np.testing.assert_array_equal(found, temporal(seed=1))


KILLED = """
import os, sys
import numpy as np
from phenoloom import on_disk
from phenoloom.engine import disk
from phenoloom.engine.workers import Workers

def grow(block, step):
    block *= 2
    block += step
    print(step, flush=True)
    if step == int(sys.argv[2]):
        os._exit(9)
    return (block.sum(),)

disk._WORK_PER_CHECKPOINT = 0
with on_disk(sys.argv[1], checkpoint_seconds=0), Workers(1) as workers:
    blocks = workers.hold([np.ones(3)])
    print([int(workers.sum(grow, blocks, step)[0]) for step in range(4)])
"""


def test_a_process_killed_inside_a_task_resumes_from_before_it(tmp_path):
    def run(fatal):
        return subprocess.run([sys.executable, "-c", KILLED, tmp_path, fatal], capture_output=True, text=True)

    assert run("2").returncode == 9
    assert run("-1").stdout.splitlines() == ["2", "3", "[6, 15, 36, 81]"]


def test_a_scratch_folder_serves_one_run_and_one_user(tmp_path):
    with on_disk(tmp_path):
        (own,) = tmp_path.iterdir()
        with pytest.raises(InputError, match="another run"), on_disk(tmp_path):
            pass
    if os.name == "posix":
        own.mkdir()
        own.chmod(0o777)
        with pytest.raises(InputError, match="other users"), on_disk(tmp_path):
            pass


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_fit():
    expected = temporal(), static()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for fit, model in zip((temporal, static), expected, strict=True):
            np.testing.assert_array_equal(pool.apply_async(fit).get(timeout=120), model)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.mark.parametrize("fit", [temporal, static])
def test_a_cluster_gives_the_same_model(fit, client):
    with on_cluster(client.scheduler.address):
        found = fit()
    np.testing.assert_array_equal(found, fit())


def test_an_address_without_a_port_is_refused():
    with pytest.raises(InputError, match="no Dask scheduler"), on_cluster("127.0.0.1"):
        pass


def test_a_task_that_fails_on_a_worker_raises_its_own_error(client):
    with on_cluster(client), Workers() as workers, pytest.raises(ZeroDivisionError):
        workers.map(divmod, workers.hold([1, 2]), 0)


def test_killing_a_worker_in_mid_fit_gives_the_same_model(client, monkeypatch):
    killed = []

    def run(self, *call, original=OnCluster.run):
        if len(self._calls) == 20 and not killed:
            killed.append(client.run(os.getpid)[self._homes[0]])
            os.kill(killed[0], 9)
        return original(self, *call)

    monkeypatch.setattr(OnCluster, "run", run)
    with on_cluster(client):
        found = temporal()
    assert killed
    np.testing.assert_array_equal(found, temporal())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_keeps_no_blocks(tmp_path, monkeypatch):
    def open_full(path, mode, original=Path.open):
        return original(Path("/dev/full") if path.name == "1.a" else path, mode)

    monkeypatch.setattr(Path, "open", open_full)
    with pytest.raises(InputError, match="scratch space: No space"), on_disk(tmp_path), Workers(1) as workers:
        workers.hold([np.ones(10_000), np.ones(10_000)])
    assert not list(tmp_path.glob("*/blocks-*"))

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pytest

from phenoloom.engine.threads import thread_count
from phenoloom.engine.workers import Workers


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_sums_do_not_depend_on_the_threads(n_jobs):
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=4) * 10.0 ** rng.integers(-9, 9) for _ in range(100)]
    with Workers(n_jobs) as workers:
        scaled, count = workers.sum(lambda block, factor: (block * factor, 1), blocks, 3.0)
        assert workers.map(np.sum, blocks) == [block.sum() for block in blocks]
    assert count == 100
    np.testing.assert_allclose(scaled, 3 * sum(blocks), rtol=1e-12)
    with Workers(1) as workers:
        np.testing.assert_array_equal(scaled, workers.sum(lambda block: (block * 3.0,), blocks)[0])


def test_an_error_in_a_block_reaches_the_caller():
    with Workers(2) as workers, pytest.raises(ZeroDivisionError):
        workers.map(lambda block: 1 / block, [1, 2, 0, 3])


def test_default_threads_respect_the_limit_that_joblib_sets(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count(None) == 1
    assert thread_count(3) == 3


def test_a_worker_of_joblib_or_multiprocessing_takes_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert joblib.Parallel(2, backend="threading")([joblib.delayed(thread_count)(None)] * 2) == [1, 1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(thread_count, None).result() == 1

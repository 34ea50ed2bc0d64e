"""Run one task on many blocks, on the threads of this process."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController

from phenoloom.engine.tree_reduce import TreeReduce, leaves

_WAVE = 16  # blocks for each thread at a time; bounds the results held in memory before they are summed


@cache
def _cores() -> int:
    from joblib import cpu_count

    return cpu_count()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Inside this `with` block BLAS does not compete with our threads."""
    return _thread_pools().limit(limits=1, user_api="blas")


def thread_count(n_jobs: int | None) -> int:
    """`None` takes every core, unless `OMP_NUM_THREADS` is set or this already is one worker of several."""
    from joblib.parallel import get_active_backend

    if n_jobs is not None:
        return max(1, n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs)
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, min(int(limit), _cores()))
    return 1 if multiprocessing.parent_process() or get_active_backend()[0].nesting_level else _cores()


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(1, count - 1))

    def close(self) -> None:
        self._pool.shutdown()

    def stream(self, task: Callable[..., Any], blocks: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """`task(block, *shared)` for each block, in block order."""
        remaining = iter(blocks)
        while wave := list(islice(remaining, _WAVE * self.count)):
            yield from self._run(task, wave, shared)

    def join(
        self, task: Callable[..., Any], blocks: Sequence[Any], shared: Any, reduction: TreeReduce
    ) -> Any:
        whole = range(len(blocks))
        return reduction.stream(self.stream(task, [blocks[index] for index in leaves(whole)], *shared), whole)

    def _run(self, task: Callable[..., Any], blocks: list[Any], shared: tuple[Any, ...]) -> list[Any]:
        results: list[Any] = [None] * len(blocks)
        waiting = iter(range(len(blocks)))

        def drain() -> None:
            for index in waiting:
                results[index] = task(blocks[index], *shared)

        # The caller works too: a sweep can be shorter than the time it takes to wake a thread.
        helpers = [self._pool.submit(drain) for _ in range(min(self.count, len(blocks)) - 1)]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

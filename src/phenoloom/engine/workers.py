"""Map a kernel over fixed blocks of patients, and add up what it returns.

Blocks never depend on the number of threads and sums are taken in block order, so neither does any result.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Result = TypeVar("Result")

_WAITING_PER_THREAD = 8  # bounds the results held in memory before they are summed


@cache
def _cores() -> int:
    from joblib import cpu_count

    return cpu_count()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def thread_count(n_jobs: int | None) -> int:
    """`None` takes every core, or `OMP_NUM_THREADS`, which joblib and Dask set in their workers."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        n_jobs = min(int(limit), _cores()) if limit.isdigit() else _cores()
    return max(1, n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs)


class Workers:
    """The threads of one fit. Inside the `with` block BLAS runs on one thread, so it does not compete."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_threads = thread_count(n_jobs)

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._exits.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        self._pool = self._exits.enter_context(ThreadPoolExecutor(max(1, self.n_threads - 1)))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def hold(self, blocks: Iterable[Block]) -> Sequence[Block]:
        """Keep the blocks of a fit. From here on, only the tasks of `map` and `sum` may touch them."""
        return list(blocks)

    def map(self, task: Callable[..., Result], blocks: Sequence[Block], *shared: Any) -> list[Result]:
        """`task(block, *shared)` for each block, in block order. A task may change its own block."""
        return list(self._stream(task, blocks, shared))

    def sum(self, task: Callable[..., Any], blocks: Sequence[Block], *shared: Any) -> list[np.ndarray]:
        """Add up, in float64, the tuple of arrays or scalars that the task returns for each block."""
        results = self._stream(task, blocks, shared)
        totals = [np.array(part, dtype=np.float64) for part in next(results)]
        for result in results:
            for running, part in zip(totals, result, strict=True):
                running += part
        return totals

    def _stream(self, task: Callable[..., Result], blocks: Sequence[Block], shared: Any) -> Iterator[Result]:
        size = _WAITING_PER_THREAD * self.n_threads
        for begin in range(0, len(blocks), size):
            yield from self._wave(task, blocks[begin : begin + size], shared)

    def _wave(self, task: Callable[..., Result], blocks: Sequence[Block], shared: Any) -> list[Result]:
        results: list[Any] = [None] * len(blocks)
        waiting = iter(range(len(blocks)))

        def drain() -> None:
            for index in waiting:
                results[index] = task(blocks[index], *shared)

        # The caller works too: a sweep can be shorter than the time it takes to wake a thread.
        helpers = [self._pool.submit(drain) for _ in range(min(self.n_threads, len(blocks)) - 1)]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

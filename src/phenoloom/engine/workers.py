"""Map a kernel over fixed blocks of patients, and add up what it returns.

Blocks never depend on the number of threads and sums are taken in a fixed order, so neither does any result.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self, TypeVar

import numpy as np

from phenoloom.engine.backend import backend
from phenoloom.engine.block_store import BlockStore
from phenoloom.engine.threads import Threads, one_blas_thread, thread_count
from phenoloom.engine.tree_reduce import LISTED, SUMMED, TreeReduce

Result = TypeVar("Result")


class Workers:
    """The threads of one fit, and the blocks that it holds."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_threads = thread_count(n_jobs)

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._exits.enter_context(one_blas_thread())
        self._threads = self._exits.enter_context(closing(Threads(self.n_threads)))
        return self

    def __exit__(self, *failure: Any) -> None:
        self._exits.__exit__(*failure)

    def hold(self, blocks: Iterable[Any], make: Callable[[Any], Any] | None = None) -> Sequence[Any]:
        """Keep the blocks of a fit in the chosen `backend`. Only the tasks of `map` and `sum` may touch them.

        With `make`, the threads first make a block of each item. Tasks must be deterministic module-level functions.
        """
        if make is not None:
            blocks = self._threads.stream(make, blocks)
        if (chosen := backend.get()) is None:
            return list(blocks)
        store = chosen(blocks, self._threads)
        self._exits.push(lambda kind, *_: store.close(finished=kind is None))
        return store

    def map(self, task: Callable[..., Result], blocks: Sequence[Any], *shared: Any) -> list[Result]:
        """`task(block, *shared)` for each block, in block order. A task may change its own block."""
        return self._run(task, blocks, shared, LISTED) if len(blocks) else []

    def sum(self, task: Callable[..., Any], blocks: Sequence[Any], *shared: Any) -> list[np.ndarray]:
        """Add up, in float64, the tuple of arrays or scalars that the task returns for each block."""
        return [np.array(part, dtype=np.float64) for part in self._run(task, blocks, shared, SUMMED)]

    def _run(
        self, task: Callable[..., Any], blocks: Sequence[Any], shared: Any, reduction: TreeReduce
    ) -> Any:
        if isinstance(blocks, BlockStore):
            return blocks.run(task, shared, reduction)
        return self._threads.join(task, blocks, shared, reduction)

"""Blocks on the workers of a Dask cluster. Only a task's shared arguments and its results travel.

Blocks change in place, which Dask's task graph cannot express, so each worker keeps its own and is called
directly. When a worker dies, its blocks are sent to the others, and the calls so far are made again on them.
"""

import asyncio
import secrets
import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from phenoloom.engine.block_store import BlockStore, Log, dumps, loads
from phenoloom.engine.threads import Threads, one_blas_thread
from phenoloom.engine.tree_reduce import TreeReduce, leaves, whole_branches

_PARCEL = 2  # blocks sent at once; few, so that buffers are used again
_MAX_FAILURES = 5  # in one call
_WAIT_FOR_WORKERS = 120  # seconds


class OnCluster(BlockStore):
    def __init__(self, blocks: Iterable[Any], client: Any) -> None:
        self._client, self._key = client, f"phenoloom-{secrets.token_hex(8)}"
        self._blocks, self._calls = (Log(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        for block in blocks:
            self._blocks.append(dumps(block))
        self._homes: dict[int, str] = {}
        self.bytes_moved = 0  # by calls, leaving out the blocks themselves

    def __len__(self) -> int:
        return len(self._blocks)

    def run(self, task: Callable[..., Any], shared: tuple[Any, ...], reduction: TreeReduce) -> Any:
        call, waiting, failures = dumps(task, shared, reduction), leaves(range(len(self))), list[Exception]()
        joined: dict[range, Any] = {}
        while waiting:
            threads = self._client.nthreads()
            if not threads:
                self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
                continue
            # A block that has had this call is rebuilt only in the next, when the call is in the log.
            self._settle(
                [index for index in waiting if self._homes.get(index) not in threads], threads, failures
            )
            joined |= self._ask(call, waiting, failures)
            if len(failures) > _MAX_FAILURES:
                raise ConnectionError(f"the Dask workers keep failing: {failures[-1]!r}") from failures[-1]
            answered = set[int]().union(*joined)
            waiting = [index for index in waiting if index not in answered]
        self._calls.append(call)
        return reduction.branches(joined, range(len(self)))

    def close(self, finished: bool) -> None:
        self._blocks.file.close()
        self._calls.file.close()
        self._client.run(_forget, self._key, on_error="ignore")

    def _settle(self, homeless: list[int], threads: dict[str, int], failures: list[Exception]) -> None:
        """Give each worker a run of the blocks, and bring them up to date."""
        places = [address for address, count in sorted(threads.items()) for _ in range(count)]
        self._homes |= {index: places[at * len(places) // len(homeless)] for at, index in enumerate(homeless)}
        for home, indices in self._by_home(homeless).items():
            for first in range(0, len(indices), _PARCEL):
                if self._homes.get(indices[first]) == home:
                    self._send(indices[first : first + _PARCEL], home, failures)
        for call in range(len(self._calls) if homeless else 0):
            self._ask(self._calls[call], homeless, failures)

    def _send(self, indices: list[int], home: str, failures: list[Exception]) -> None:
        try:  # unlike `run`, `scatter` does not copy large values on the way
            sent = self._client.scatter([self._blocks[index] for index in indices], [home], hash=False)
        except (KeyError, OSError) as error:  # KeyError: the scheduler has just dropped the worker
            return self._lose(home, error, failures)
        self._run_on(
            [home], failures, _receive, {index: each.key for index, each in zip(indices, sent, strict=True)}
        )

    def _lose(self, address: str, error: Exception, failures: list[Exception]) -> None:
        failures.append(error)
        self._homes = {index: home for index, home in self._homes.items() if home != address}

    def _by_home(self, indices: list[int]) -> dict[str, list[int]]:
        shares: dict[str, list[int]] = {}
        for index in indices:
            if index in self._homes:
                shares.setdefault(self._homes[index], []).append(index)
        return shares

    def _ask(self, call: bytes, indices: list[int], failures: list[Exception]) -> dict[range, Any]:
        """The joined results of those blocks whose workers answer."""
        shares = {home: whole_branches(own, range(len(self))) for home, own in self._by_home(indices).items()}
        results: dict[range, Any] = {}
        for reply in self._run_on(list(shares), failures, _serve, shares, call) if shares else ():
            self.bytes_moved += len(call) + len(reply)
            (answer,) = loads(reply)
            if isinstance(answer, Exception):
                raise answer
            results |= answer
        return results

    def _run_on(self, addresses: list[str], failures: list[Exception], *job: Any) -> list[Any]:
        function, *arguments = job
        replies = self._client.run(function, self._key, *arguments, workers=addresses, on_error="return")
        for address, reply in replies.items():
            if isinstance(reply, Exception):
                self._lose(address, reply, failures)
        return [reply for reply in replies.values() if not isinstance(reply, Exception)]


_BLOCKS: dict[tuple[str, str], dict[int, Any]] = {}  # in a worker's process, by fit and worker


def _receive(key: str, sent: dict[int, str], dask_worker: Any) -> None:
    held = _BLOCKS.setdefault((key, dask_worker.address), {})
    held |= {index: loads(dask_worker.data[name])[0] for index, name in sent.items()}


async def _serve(key: str, shares: dict[str, list[range]], call: bytes, dask_worker: Any) -> bytes:
    branches = shares[dask_worker.address]
    blocks = [_BLOCKS[key, dask_worker.address][index] for branch in branches for index in leaves(branch)]

    def work() -> bytes:
        try:
            task, shared, reduction = loads(call)
            with closing(Threads(dask_worker.state.nthreads)) as threads, one_blas_thread():
                results = threads.stream(task, blocks, *shared)
                return dumps({branch: reduction.stream(results, branch) for branch in branches})
        except Exception as error:  # the task's own, which the caller must not take for a lost worker
            return dumps(error)

    return await asyncio.to_thread(work)


def _forget(key: str, dask_worker: Any) -> None:
    _BLOCKS.pop((key, dask_worker.address), None)

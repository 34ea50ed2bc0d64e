"""Blocks on the workers of a Dask cluster. Only a task's shared arguments and its results travel.

Blocks change in place, which Dask's task graph cannot express, so each worker keeps its own and is called
directly. When a worker dies, its blocks are sent to the others, and the calls so far are made again on them.
"""

import asyncio
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from phenoloom.engine.held import Combine, Held, Log, frozen, thawed
from phenoloom.engine.threads import Threads, one_blas_thread

_WAVE = 64  # blocks for each thread in one round trip
_PARCEL = 2  # blocks sent at once; few, so that buffers are used again
_MOST_FAILURES = 5  # in one call
_WAIT_FOR_WORKERS = 120  # seconds


class OnCluster(Held):
    def __init__(self, blocks: Iterable[Any], client: Any) -> None:
        self._client, self._key = client, f"phenoloom-{secrets.token_hex(8)}"
        self._blocks, self._calls = (Log(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        for block in blocks:
            self._blocks.append(frozen(block))
        self._homes: dict[int, str] = {}
        self.bytes_moved = 0  # by calls, leaving out the blocks themselves

    def __len__(self) -> int:
        return len(self._blocks)

    def run(self, task: Callable[..., Any], shared: tuple[Any, ...], combine: Combine) -> Any:
        call = frozen(task, shared)
        answer = combine(self._stream(call))
        self._calls.append(call)
        return answer

    def close(self, finished: bool) -> None:
        self._blocks.file.close()
        self._calls.file.close()
        self._client.run(_forget, self._key, on_error="ignore")

    def _stream(self, call: bytes) -> Iterator[Any]:
        done, failures = 0, list[Exception]()
        results: dict[int, Any] = {}
        while done < len(self):
            threads = self._client.nthreads()
            if not threads:
                self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
                continue
            # A block that has had this call is rebuilt only in the next, when the call is in the log.
            waiting = [index for index in range(done, len(self)) if index not in results]
            wave = waiting[: _WAVE * sum(threads.values())]
            self._settle(
                [index for index in wave if self._homes.get(index) not in threads], threads, failures
            )
            results |= self._ask(call, wave, failures)
            if len(failures) > _MOST_FAILURES:
                raise ConnectionError(f"the Dask workers keep failing: {failures[-1]!r}") from failures[-1]
            while done in results:
                yield results.pop(done)
                done += 1

    def _settle(self, homeless: list[int], threads: dict[str, int], failures: list[Exception]) -> None:
        """Deal blocks out to the workers, and bring them up to date."""
        places = [address for address, count in sorted(threads.items()) for _ in range(count)]
        self._homes |= {index: places[index % len(places)] for index in homeless}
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

    def _ask(self, call: bytes, indices: list[int], failures: list[Exception]) -> dict[int, Any]:
        """The results of those blocks whose workers answer."""
        shares = self._by_home(indices)
        results: dict[int, Any] = {}
        for reply in self._run_on(list(shares), failures, _serve, shares, call) if shares else ():
            self.bytes_moved += len(call) + len(reply)
            (answer,) = thawed(reply)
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


_HELD: dict[tuple[str, str], dict[int, Any]] = {}  # in a worker's process, by fit and worker


def _receive(key: str, sent: dict[int, str], dask_worker: Any) -> None:
    held = _HELD.setdefault((key, dask_worker.address), {})
    held |= {index: thawed(dask_worker.data[name])[0] for index, name in sent.items()}


async def _serve(key: str, shares: dict[str, list[int]], call: bytes, dask_worker: Any) -> bytes:
    indices = shares[dask_worker.address]
    blocks = [_HELD[key, dask_worker.address][index] for index in indices]

    def work() -> bytes:
        try:
            task, shared = thawed(call)
            with closing(Threads(dask_worker.state.nthreads)) as threads, one_blas_thread():
                return frozen(dict(zip(indices, threads.stream(task, blocks, *shared), strict=True)))
        except Exception as error:  # the task's own, which the caller must not take for a lost worker
            return frozen(error)

    return await asyncio.to_thread(work)


def _forget(key: str, dask_worker: Any) -> None:
    _HELD.pop((key, dask_worker.address), None)

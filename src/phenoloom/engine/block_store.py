"""Blocks that live outside the fitting process's memory, and the log from which they can be rebuilt."""

import io
import pickle
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from phenoloom.engine.tree_reduce import TreeReduce

_CACHE_LINE = 64


class BlockStore(Sequence[Any]):
    """Tasks are deterministic, so a block's state follows from its first state and the calls so far."""

    @abstractmethod
    def run(self, task: Callable[..., Any], shared: tuple[Any, ...], reduction: TreeReduce) -> Any:
        """Join the results of `task(block, *shared)`."""

    @abstractmethod
    def close(self, finished: bool) -> None:
        """Let go of the blocks. `finished` is false if the fit ended in an error."""

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("only a task can reach a held block")


class Log:
    """Byte strings, appended to a file and read back by number."""

    def __init__(self, file: IO[bytes], ends: Sequence[int] = ()) -> None:
        self.file, self.ends = file, list(ends)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> bytes:
        end = self.ends[index]
        return self.file.read(end - self.file.seek(self.ends[index - 1] if index else 0))

    def append(self, record: bytes) -> None:
        self.ends.append(self.file.seek(self.ends[-1] if self.ends else 0) + self.file.write(record))


def take_apart(value: Any) -> tuple[bytes, list[memoryview]]:
    """The pickle of a value without its arrays' contents, and views of those."""
    buffers: list[pickle.PickleBuffer] = []
    return pickle.dumps(value, 5, buffer_callback=buffers.append), [buffer.raw() for buffer in buffers]


def line_up(arrays: list[memoryview]) -> tuple[list[Any], list[tuple[int, int]]]:
    """Pieces that, joined, begin each array on a cache line, as the kernels want; and where each then lies."""
    pieces, spans, begin = list[Any](), [], 0
    for array in arrays:
        pieces += array, bytes(-len(array) % _CACHE_LINE)
        spans.append((begin, begin + len(array)))
        begin += len(array) + len(pieces[-1])
    return pieces, spans


def put_together(outline: bytes, spans: list[tuple[int, int]], memory: memoryview) -> Any:
    return pickle.loads(outline, buffers=[memory[begin:end] for begin, end in spans])


def dumps(*values: Any) -> bytes:
    """A copy that later changes to the arrays do not reach."""
    outline, arrays = take_apart(values)
    pieces, spans = line_up(arrays)
    return b"".join([pickle.dumps((outline, spans)), *pieces])


def loads(data: bytes) -> Any:
    stream = io.BytesIO(data)
    outline, spans = pickle.load(stream)
    spare = np.empty(len(data) - stream.tell() + _CACHE_LINE, dtype=np.uint8)
    memory = spare[-spare.ctypes.data % _CACHE_LINE :].data
    stream.readinto(memory)
    return put_together(outline, spans, memory)

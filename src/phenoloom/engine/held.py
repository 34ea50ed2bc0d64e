"""Blocks that live outside the fitting process's memory, and the log from which they can be rebuilt."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

Combine = Callable[[Iterator[Any]], Any]


class Held(Sequence[Any]):
    """Tasks are deterministic, so a block's state follows from its first state and the calls so far."""

    @abstractmethod
    def run(self, task: Callable[..., Any], shared: tuple[Any, ...], combine: Combine) -> Any:
        """`combine` the results of `task(block, *shared)`, which arrive in block order."""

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


def frozen(*values: Any) -> bytes:
    """A copy that later changes to the arrays do not reach."""
    return pickle.dumps(values, pickle.HIGHEST_PROTOCOL)

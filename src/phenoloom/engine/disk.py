"""Blocks in files, mapped into memory one at a time, with checkpoints from which a killed fit resumes.

A checkpoint is a copy of the blocks and the answer to every call so far. A resumed fit runs its own code from
the start, and is given those answers until they run out; so no solver knows about checkpoints.
"""

import hashlib
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from phenoloom import __version__
from phenoloom.engine.block_store import BlockStore, Log, dumps, line_up, loads, put_together, take_apart
from phenoloom.engine.threads import Threads
from phenoloom.engine.tree_reduce import TreeReduce

_WORK_PER_CHECKPOINT = 20  # at least this many times as long as the last one took


class BlockFile:
    """A block's arrays lie in the file, where tasks change them in place. The rest of it is `outline`."""

    def __init__(self, path: Path, block: Any) -> None:
        self.path, self.spans = path, list[tuple[int, int]]()
        self._keep(block, None)

    def run(self, task: Callable[..., Any], shared: tuple[Any, ...]) -> Any:
        with self.path.open("r+b") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0))
        block = put_together(self.outline, self.spans, mapped)
        result = dumps(task(block, *shared))  # a result may be a view of the block
        self._keep(block, mapped)
        return loads(result)[0]

    def _keep(self, block: Any, mapped: memoryview | None) -> None:
        self.outline, arrays = take_apart(block)
        if mapped is not None:
            begins = [_address(array) - _address(mapped) if len(array) else 0 for array in arrays]
            self.spans = [(begin, begin + len(array)) for begin, array in zip(begins, arrays, strict=True)]
            if all(begin >= 0 and end <= len(mapped) for begin, end in self.spans):
                return
        # The task made new arrays. They go to another file, because this one is still mapped.
        with suppress(OSError):
            self.path.unlink()
        self.path = self.path.with_suffix(".b" if self.path.suffix == ".a" else ".a")
        pieces, self.spans = line_up(arrays)
        with self.path.open("wb") as file:
            file.writelines([*pieces, b"\0"])  # an empty file cannot be mapped

    def digest(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(self.outline)).digest()


def _address(buffer: memoryview) -> int:
    return np.frombuffer(buffer, dtype=np.uint8).ctypes.data


class OnDisk(BlockStore):
    """`number` counts the sets of blocks in `folder`, and `seconds` is the least time between checkpoints."""

    def __init__(
        self, blocks: Iterable[Any], threads: Threads, folder: Path, number: int, seconds: float
    ) -> None:
        self._threads, self._seconds = threads, seconds
        self._working = Path(tempfile.mkdtemp(prefix="blocks-", dir=folder))
        self._files = [BlockFile(self._working / str(index), block) for index, block in enumerate(blocks)]
        data = hashlib.sha256(b"".join(threads.stream(BlockFile.digest, self._files))).hexdigest()
        self._kept = folder / f"checkpoint-{__version__}-{number}-{data[:32]}"
        self._kept.mkdir(exist_ok=True)
        index, answers = self._kept / "index", self._kept / "answers"
        self._copies: tuple[str, list[BlockFile]] | None
        ends, self._copies = loads(index.read_bytes()) if index.exists() else ((), None)
        answers.touch()
        self._answers = Log(answers.open("r+b"), ends)
        self._skipped = Log((self._working / "skipped").open("w+b"))
        self._n_calls, self._due = 0, time.monotonic() + seconds

    def __len__(self) -> int:
        return len(self._files)

    def run(self, task: Callable[..., Any], shared: tuple[Any, ...], reduction: TreeReduce) -> Any:
        question, call, answers = joblib.hash((task, shared, reduction)), self._n_calls, self._answers
        self._n_calls += 1
        if call < len(answers):
            asked, answer = loads(answers[call])
            if asked == question:
                self._skipped.append(dumps(task, shared))
                return answer
            del answers.ends[call:]  # another fit of the same data, which went another way from here
            self._copies = None
            self._note()
        self._catch_up()
        answer = self._threads.join(BlockFile.run, self._files, (task, shared), reduction)
        answers.append(dumps(question, answer))
        if time.monotonic() >= self._due:
            self._checkpoint()
        return answer

    def close(self, finished: bool) -> None:
        if finished and not len(self._skipped):
            self._copies = None  # every answer is known, so nothing will need the blocks
            self._note()
        self._answers.file.close()
        self._skipped.file.close()
        shutil.rmtree(self._working, ignore_errors=True)

    def _catch_up(self) -> None:
        """Bring the blocks to the state after the calls that were answered from the checkpoint."""
        if len(self._skipped) and self._copies is not None:
            name, self._files = self._copies
            for file in self._files:
                file.path = Path(
                    shutil.copyfile(self._kept / name / file.path.name, self._working / file.path.name)
                )
        else:
            for call in range(len(self._skipped)):
                list(self._threads.stream(BlockFile.run, self._files, *loads(self._skipped[call])))
        self._skipped.ends.clear()

    def _checkpoint(self) -> None:
        began, copies = time.monotonic(), Path(tempfile.mkdtemp(prefix="copies-", dir=self._kept))
        for file in self._files:
            with file.path.open("rb") as source, (copies / file.path.name).open("wb") as target:
                shutil.copyfileobj(source, target)
                target.flush()
                os.fsync(target.fileno())
        self._copies = copies.name, self._files
        self._note()
        self._due = time.monotonic() + max(self._seconds, _WORK_PER_CHECKPOINT * (time.monotonic() - began))

    def _note(self) -> None:
        """Make the answers and copies so far the checkpoint, in one step, and remove older copies."""
        self._answers.file.flush()
        os.fsync(self._answers.file.fileno())
        (self._kept / "next").write_bytes(dumps(self._answers.ends, self._copies))
        (self._kept / "next").replace(self._kept / "index")
        for copies in self._kept.glob("copies-*"):
            if self._copies is None or copies.name != self._copies[0]:
                shutil.rmtree(copies)

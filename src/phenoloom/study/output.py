"""An output folder that changes whole or not at all, and never at the cost of a user's own files."""

import hashlib
import json
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from phenoloom.core.errors import InputError
from phenoloom.core.scratch import remove_abandoned, scratch_folder

_DRAFT = ".phenoloom-draft-"
_MOVES = "moves.json"  # in a draft that is being published


def heal(folder: str | os.PathLike[str]) -> None:
    """Finish what a killed command was publishing here, and remove the drafts that killed commands left."""
    path = Path(folder).absolute()
    for place in (path, *path.parents):  # a draft lies in the nearest folder that existed
        remove_abandoned(place, _DRAFT, _finish_moves)


class OutputFolder:
    """The files that one command owns in a folder.

    A hidden list records each file written and its digest. A later run of the same command replaces or
    removes just those; one that the user has edited since is kept under another name.
    """

    def __init__(self, path: str | os.PathLike[str], command: str, inputs: Iterable[object] = ()) -> None:
        self.path = Path(path)
        self._command = command
        self._list = f".phenoloom-{command}.json"
        self._inputs = {os.path.realpath(item) for item in inputs if isinstance(item, str | os.PathLike)}

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before any long work, a folder in which these files could not be written safely."""
        heal(self.path)
        nearest = self._nearest_existing(self.path)
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file; --out needs a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"the folder {nearest} cannot be written; choose another --out")
        owned = self._owned()
        for name in names:
            target = self.path / name
            if os.path.realpath(target) in self._inputs:
                raise InputError(f"{target} is an input, and would be overwritten; choose another --out")
            if os.path.lexists(target) and (name not in owned or target.is_dir()):
                raise InputError(
                    f"{target} was not written by `phenoloom {self._command}`, and would be overwritten; "
                    "move it or choose another --out"
                )

    @contextmanager
    def draft(self, *, amend: bool = False) -> Iterator[Path]:
        """A folder to write in. Its files are published if the block ends without an error.

        Earlier files that the draft lacks are removed as stale, unless it is to `amend` them.
        """
        self.check(())
        try:
            with scratch_folder(self._nearest_existing(self.path), _DRAFT) as scratch:
                (scratch / "new").mkdir()
                yield scratch / "new"
                self._publish(scratch, amend)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror or error}") from error

    def _publish(self, scratch: Path, amend: bool) -> None:
        new, old = scratch / "new", scratch / "old"
        digests = {
            file.relative_to(new).as_posix(): _digest(file) for file in new.rglob("*") if file.is_file()
        }
        self.check(digests)
        owned = self._owned()
        kept = {name: digest for name, digest in owned.items() if amend and name not in digests}
        (new / self._list).write_text(json.dumps(digests | kept, indent=1), encoding="utf-8")
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            new.rename(self.path)
            return
        moves = [(self.path / self._list, old / self._list)] if (self.path / self._list).exists() else []
        for name, digest in owned.items():
            file = self.path / name
            if name in kept or not file.is_file() or os.path.realpath(file) in self._inputs:
                continue
            if _digest(file) in (digest, digests.get(name)):
                moves.append((file, old / name))
            elif name in digests:
                moves.append((file, _free_name(file)))
        moves += [(new / name, self.path / name) for name in [*digests, self._list]]
        with _uninterrupted():
            _move_all(moves, scratch)

    def _owned(self) -> dict[str, str]:
        try:
            listed = dict(json.loads((self.path / self._list).read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError):
            return {}
        inside = self.path.resolve()
        return {
            name: digest for name, digest in listed.items() if inside in (inside / name).resolve().parents
        }

    @staticmethod
    def _nearest_existing(path: Path) -> Path:
        path = path.absolute()
        return next(folder for folder in (path, *path.parents) if os.path.lexists(folder))


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _free_name(file: Path) -> Path:
    names = (file.with_stem(f"{file.stem}-edited-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _move_all(moves: list[tuple[Path, Path]], scratch: Path) -> None:
    """Make every move, or take back those made. They are listed first, for `heal` to finish after a kill."""
    listed = [[os.path.relpath(path, scratch.parent) for path in move] for move in moves]
    (scratch / _MOVES).write_text(json.dumps(listed), encoding="utf-8")
    done = []
    try:
        for source, target in moves:
            _move(source, target)
            done.append((source, target))
    except OSError:
        for source, target in reversed(done):
            with suppress(OSError):
                target.replace(source)
        raise
    finally:
        (scratch / _MOVES).unlink()


def _finish_moves(scratch: Path) -> None:
    try:
        listed = json.loads((scratch / _MOVES).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # no move had begun
        return
    for source, target in ([scratch.parent / name for name in move] for move in listed):
        if source.exists() and not target.exists():
            _move(source, target)
    (scratch / _MOVES).unlink()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and termination until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda number, _: caught.append(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])

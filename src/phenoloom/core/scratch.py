"""Scratch folders that do not outlive a killed process past the next one, since they hold patients' rows."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder that only this user can read, locked until it is removed at the end of the block."""
    with _claimed(parent / f"{prefix}{secrets.token_hex(4)}") as folder:
        try:
            folder.mkdir(mode=0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path, prefix: str, first: Callable[[Path], None] = lambda _: None) -> None:
    """Remove this user's scratch folders whose process has died, each after `first` has seen it."""
    for folder in parent.glob(prefix + "[0-9a-f]" * 8):
        with suppress(OSError):  # a folder in use cannot be claimed
            ours = os.name == "nt" or folder.lstat().st_uid == os.getuid()
            if ours and folder.is_dir() and not folder.is_symlink():
                with _claimed(folder):
                    first(folder)
                    shutil.rmtree(folder)


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """The system frees the lock when its process dies, however it does."""
    path = folder.with_name(f"{folder.name}.lock")
    lock = FileLock(path, timeout=0)
    lock.acquire()
    try:
        yield folder
    finally:
        lock.release()
        path.unlink(missing_ok=True)

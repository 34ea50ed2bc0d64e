"""Say where the fits inside a `with` block keep their patients: in memory, on disk, or on a Dask cluster."""

import errno
import getpass
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from phenoloom.core.errors import InputError
from phenoloom.engine.block_store import BlockStore
from phenoloom.engine.threads import Threads

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Backend = Callable[[Iterable[Any], Threads], BlockStore]

backend: ContextVar[Backend | None] = ContextVar("backend", default=None)


@contextmanager
def _using(chosen: Backend) -> Iterator[None]:
    token = backend.set(chosen)
    try:
        yield
    finally:
        backend.reset(token)


@contextmanager
def on_disk(folder: str | os.PathLike[str], checkpoint_seconds: float = 60) -> Iterator[None]:
    """Keep blocks of patients in files under `folder`. After a crash, the same code resumes from there.

    The files hold patient-level data. Only their owner can read them, and they go when the block ends well.
    """
    from filelock import FileLock, Timeout

    from phenoloom.engine.disk import OnDisk

    own = Path(folder) / f"phenoloom-{getpass.getuser()}"
    with ExitStack() as exits:
        try:
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.name == "posix" and (own.lstat().st_uid != os.getuid() or own.lstat().st_mode & 0o077):
                raise PermissionError("other users can reach it")
            exits.enter_context(FileLock(own / "lock", timeout=0))
        except Timeout:
            raise InputError(
                f"another run is using {folder}; give each run a scratch folder of its own"
            ) from None
        except OSError as error:
            raise InputError(f"{own} cannot be used as scratch space: {error}") from error
        for stale in own.glob("blocks-*"):
            shutil.rmtree(stale)
        numbers = count()
        try:
            with _using(
                lambda blocks, threads: OnDisk(blocks, threads, own, next(numbers), checkpoint_seconds)
            ):
                yield
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            for unfinished in own.glob("blocks-*"):
                shutil.rmtree(unfinished, ignore_errors=True)
            raise InputError(
                f"a write failed while {folder} was the scratch space: {error.strerror}. "
                "Make room and run it again, or choose another folder"
            ) from error
    shutil.rmtree(own, ignore_errors=True)


@contextmanager
def on_cluster(scheduler: Any) -> Iterator[None]:
    """Keep blocks of patients on Dask workers. `scheduler` is a `distributed.Client`, or an address."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise InputError(
            "a cluster needs Dask: install phenoloom's `dask` extra, or `distributed`"
        ) from error
    from phenoloom.engine.cluster import OnCluster

    with ExitStack() as exits:
        client = scheduler
        if not isinstance(scheduler, Client):
            try:
                get_address_host_port(scheduler)  # a client with a malformed address takes a minute to close
                client = exits.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            except (OSError, TypeError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        with _using(lambda blocks, _: OnCluster(blocks, client)):
            yield

"""Telling the caller how far the work has come, and where the time went."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

Progress = Callable[[str, float], None]

_running: ContextVar[tuple[dict[str, float], str] | None] = ContextVar("running", default=None)


def quiet(step: str, share: float) -> None:
    """Tell nobody."""


def within(progress: Progress, begin: float, end: float, prefix: str = "") -> Progress:
    """For a part of the work that spans `begin` to `end` of the whole."""
    return lambda step, share: progress(prefix + step, begin + share * (end - begin))


@contextmanager
def timed(step: str) -> Iterator[dict[str, float]]:
    """Count the block's time towards `step`, less that of timed blocks inside it.

    Gives the seconds by step, which all blocks within the outermost share.
    """
    seconds, outer = _running.get() or (defaultdict(float), "")
    token, start = _running.set((seconds, step)), perf_counter()
    try:
        yield seconds
    finally:
        _running.reset(token)
        taken = perf_counter() - start
        seconds[step] += taken
        if outer:
            seconds[outer] -= taken

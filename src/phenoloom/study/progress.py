"""Telling the caller how far the work has come."""

from collections.abc import Callable

Progress = Callable[[str, float], None]


def quiet(step: str, share: float) -> None:
    """Tell nobody."""


def within(progress: Progress, begin: float, end: float) -> Progress:
    """For a part of the work that spans `begin` to `end` of the whole."""
    return lambda step, share: progress(step, begin + share * (end - begin))

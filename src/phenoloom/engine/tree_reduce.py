"""Join the results of blocks in a fixed tree, whose every branch forks into its even and its odd members.

The tree depends on the number of blocks alone. So a worker can add up its own branches, and send only those,
without changing one bit of the sum. A branch reaches across the whole cohort, so all take about as long.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np


class TreeReduce(NamedTuple):
    """A branch is a range of block numbers."""

    leaf: Callable[[Any], Any]
    pair: Callable[[Any, Any], Any]

    def stream(self, results: Iterator[Any], branch: range) -> Any:
        """Join a branch from the next results, which come in the order of its `leaves`."""
        if len(branch) == 1:
            return self.leaf(next(results))
        return self.pair(self.stream(results, branch[::2]), self.stream(results, branch[1::2]))

    def branches(self, joined: Mapping[range, Any], branch: range) -> Any:
        """Join a branch from smaller ones that cover it."""
        if branch in joined:
            return joined[branch]
        return self.pair(self.branches(joined, branch[::2]), self.branches(joined, branch[1::2]))


def leaves(branch: range) -> list[int]:
    return list(branch) if len(branch) <= 2 else leaves(branch[::2]) + leaves(branch[1::2])


def whole_branches(blocks: Collection[int], branch: range) -> list[range]:
    """The largest branches that hold only these blocks."""
    inside = [block for block in blocks if block in branch]
    if len(inside) == len(branch):
        return [branch]
    return whole_branches(inside, branch[::2]) + whole_branches(inside, branch[1::2]) if inside else []


def _alone(result: Any) -> list[Any]:
    return [result]


def _interleaved(even: list[Any], odd: list[Any]) -> list[Any]:
    both = even + odd
    both[::2], both[1::2] = even, odd
    return both


def _added(even: Any, odd: Any) -> list[np.ndarray]:
    return [np.add(*parts, dtype=np.float64) for parts in zip(even, odd, strict=True)]


LISTED, SUMMED = TreeReduce(_alone, _interleaved), TreeReduce(list, _added)
